"""Read, check, optimise and run Relay programs.

The names in `__all__` are the whole public interface. Every submodule is internal.
"""

from relaylite.api import (
    Executable,
    Module,
    check,
    compile,
    from_onnx,
    load,
    load_params,
    parse,
    to_onnx,
    to_text,
    transform,
)
from relaylite.errors import Error

__all__ = [
    "Error",
    "Executable",
    "Module",
    "check",
    "compile",
    "from_onnx",
    "load",
    "load_params",
    "parse",
    "to_onnx",
    "to_text",
    "transform",
]
