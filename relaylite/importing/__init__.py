"""What the importers of ONNX and of TensorFlow Lite share."""
