"""`relaylite check`."""

from typing import Annotated

import typer

from relaylite.cli import console
from relaylite.errors import Error
from relaylite.workbench.loading import check_file, display_name


def check(
    files: Annotated[
        list[str],
        typer.Argument(metavar="FILE...", help="Relay text, .onnx models, or - for stdin."),
    ],
) -> None:
    """Check the syntax, types and devices of programs."""
    failed = False
    for file in files:
        try:
            check_file(file)
        except Error as error:
            console.report(*error.diagnostics)
            failed = True
        else:
            console.write(f"{display_name(file)}: ok")
    if failed:
        raise typer.Exit(1)
