"""Read, check, optimise and run Relay programs.

The names in `__all__` are the whole public interface. Every submodule is internal.
"""

# The names are loaded on first use, so that the command can see to Ctrl-C before NumPy is
# imported. For the same reason this is not the constant from `typing`.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from relaylite.api import (
        Executable,
        Module,
        check,
        compile,
        from_onnx,
        from_tflite,
        load,
        load_params,
        parse,
        quantize,
        to_onnx,
        to_text,
        transform,
    )
    from relaylite.errors import Error
else:

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module 'relaylite' has no attribute {name!r}")
        import relaylite.api

        return globals().setdefault(name, getattr(relaylite.api, name))

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})


__all__ = [
    "Error",
    "Executable",
    "Module",
    "check",
    "compile",
    "from_onnx",
    "from_tflite",
    "load",
    "load_params",
    "parse",
    "quantize",
    "to_onnx",
    "to_text",
    "transform",
]
