"""`relaylite import` and `relaylite export`."""

from pathlib import Path
from typing import Annotated

import typer

from relaylite.cli import options
from relaylite.workbench.converting import export_file, import_file
from relaylite.workbench.loading import MODEL_SUFFIXES, STDIN


def import_(
    file: Annotated[str, typer.Argument(metavar="MODEL", help="An .onnx or a .tflite file.")],
    output: Annotated[str, typer.Option("-o", metavar="M.rly", help="The Relay text.")],
) -> None:
    """Turn an ONNX or a TensorFlow Lite model into Relay text.

    Its weights go to M.safetensors, where the other commands find them.
    """
    if output == STDIN or Path(output).suffix.lower() in (*MODEL_SUFFIXES, ".safetensors"):
        raise typer.BadParameter(
            f"expected a name such as M.rly, found {output!r}", param_hint="-o"
        )
    import_file(file, output)


def export(
    file: options.File,
    output: Annotated[str, typer.Option("-o", metavar="M.onnx", help="The ONNX model.")],
    params: options.Params = None,
    module: options.Module = None,
    plugins: options.Plugins = None,
) -> None:
    """Turn a program's @main into an ONNX model."""
    if output == STDIN or Path(output).suffix.lower() in (".rly", ".safetensors", ".tflite"):
        raise typer.BadParameter(
            f"expected a name such as M.onnx, found {output!r}", param_hint="-o"
        )
    export_file(file, params, output, module)
