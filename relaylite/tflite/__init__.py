"""TensorFlow Lite in. Importing this package without the `tflite` extra is an Error."""

from importlib.util import find_spec

from relaylite.errors import Error

if find_spec("tflite") is None:
    raise Error("TensorFlow Lite models need the tflite package: pip install 'relaylite[tflite]'")
