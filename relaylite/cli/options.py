"""Arguments that several commands take."""

from typing import Annotated

import typer

File = Annotated[
    str,
    typer.Argument(metavar="FILE", help="Relay text, an .onnx model, or - for standard input."),
]
Params = Annotated[
    str | None,
    typer.Option(
        "--params",
        metavar="FILE",
        help="Parameters to make constants (.npz, .safetensors or TVM's .params). "
        "The default for M.rly is M.safetensors, if it exists.",
    ),
]
