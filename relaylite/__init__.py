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
        build,
        check,
        compile,
        extract,
        from_onnx,
        from_tflite,
        load,
        load_params,
        parse,
        quantize,
        rewrite,
        to_onnx,
        to_text,
        trace,
        transform,
    )
    from relaylite.api.extending import load_plugin, register_operator, register_pass
    from relaylite.errors import Error
    from relaylite.standalone.loading import load_library
    from relaylite.workbench.values import Value
else:

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module 'relaylite' has no attribute {name!r}")
        from importlib import import_module

        # A program that only calls a built library loads neither the parser nor the passes.
        homes = {
            "Error": "errors",
            "Value": "workbench.values",
            "load_library": "standalone.loading",
            **dict.fromkeys(["load_plugin", "register_operator", "register_pass"], "api.extending"),
        }
        home = homes.get(name, "api")
        return globals().setdefault(name, getattr(import_module(f"relaylite.{home}"), name))

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})


__all__ = [
    "Error",
    "Executable",
    "Module",
    "Value",
    "build",
    "check",
    "compile",
    "extract",
    "from_onnx",
    "from_tflite",
    "load",
    "load_library",
    "load_params",
    "load_plugin",
    "parse",
    "quantize",
    "register_operator",
    "register_pass",
    "rewrite",
    "to_onnx",
    "to_text",
    "trace",
    "transform",
]
