"""`relaylite import` and `relaylite export`."""

from pathlib import Path
from typing import Annotated

import typer

from relaylite.cli import options
from relaylite.workbench.converting import export_file, import_file
from relaylite.workbench.loading import STDIN


def import_(
    file: Annotated[str, typer.Argument(metavar="M.onnx", help="An ONNX model.")],
    output: Annotated[str, typer.Option("-o", metavar="M.rly", help="The Relay text.")],
) -> None:
    """Turn an ONNX model into Relay text.

    Its weights go to M.safetensors, where the other commands find them.
    """
    if output == STDIN or Path(output).suffix.lower() in (".onnx", ".safetensors"):
        raise typer.BadParameter(
            f"expected a name such as M.rly, found {output!r}", param_hint="-o"
        )
    import_file(file, output)


def export(
    file: options.File,
    output: Annotated[str, typer.Option("-o", metavar="M.onnx", help="The ONNX model.")],
    params: options.Params = None,
) -> None:
    """Turn a program's @main into an ONNX model."""
    if output == STDIN or Path(output).suffix.lower() in (".rly", ".safetensors"):
        raise typer.BadParameter(
            f"expected a name such as M.onnx, found {output!r}", param_hint="-o"
        )
    export_file(file, params, output)
