"""`relaylite check`."""

from typing import Annotated

import typer

from relaylite.cli import console, options
from relaylite.errors import Error
from relaylite.workbench.loading import check_file, display_name


def check(
    files: Annotated[
        list[str],
        typer.Argument(metavar="FILE...", help="Relay text, .onnx models, or - for stdin."),
    ],
    module: options.Module = None,
    plugins: options.Plugins = None,
    list_modules: Annotated[
        bool,
        typer.Option("--list-modules", help="Show each module in a log, and whether it checks."),
    ] = False,
) -> None:
    """Check the syntax, types and devices of programs."""
    if list_modules and module is not None:
        raise typer.BadParameter(
            "it lists every module, so it takes no --module", param_hint="--list-modules"
        )
    failed = False
    for file in files:
        try:
            if list_modules:
                console.write(f"{display_name(file)}:\n" * (len(files) > 1) + _modules_of(file))
                continue
            check_file(file, module)
        except Error as error:
            console.report(*error.diagnostics)
            failed = True
        else:
            console.write(f"{display_name(file)}: ok")
    if failed:
        raise typer.Exit(1)


def _modules_of(file: str) -> str:
    from relaylite.workbench.logs import describe_modules

    return describe_modules(file)
