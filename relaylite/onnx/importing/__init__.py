"""From ONNX to Relay: `graphs.py` walks the nodes, and each family has its rules."""
