"""ONNX in and out. Importing this package without the `onnx` extra is an Error that says so."""

from importlib.util import find_spec

from relaylite.errors import Error

if find_spec("onnx") is None:
    raise Error("ONNX models need the onnx package: pip install 'relaylite[onnx]'")
