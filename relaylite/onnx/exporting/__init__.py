"""From Relay to ONNX: `model.py` walks the program, and each family has its rules."""
