"""`relaylite fmt`, `relaylite view` and `relaylite lsp`."""

import importlib.util
from pathlib import Path
from typing import Annotated

import typer

from relaylite.cli import console, options
from relaylite.errors import Error
from relaylite.workbench.converting import draw_file, format_file
from relaylite.workbench.loading import STDIN, display_name


def fmt(
    files: Annotated[
        list[str], typer.Argument(metavar="FILE...", help="Relay text, or - for stdin to stdout.")
    ],
    check: Annotated[
        bool, typer.Option("--check", help="Change nothing, and fail if a file would change.")
    ] = False,
) -> None:
    """Rewrite files in the canonical style."""
    failed = False
    for file in files:
        try:
            failed |= _format_file(file, check) and check
        except Error as error:
            console.report(*error.diagnostics)
            failed = True
    if failed:
        raise typer.Exit(1)


def _format_file(file: str, check: bool) -> bool:
    """Whether the file was out of style."""
    formatted, differs = format_file(file, rewrite=not check)
    if file == STDIN and not check:
        console.write_exactly(formatted)
    elif differs:
        console.write(f"{display_name(file)}: {'would be formatted' if check else 'formatted'}")
    return differs


def view(
    file: options.File,
    output: Annotated[
        str, typer.Option("-o", metavar="FILE", help="The picture: .svg, .png or .dot.")
    ],
    pipeline: options.Pipeline = None,
    inputs: options.From = None,
    outputs: options.To = None,
    module: options.Module = None,
    plugins: options.Plugins = None,
) -> None:
    """Draw a program's graph or a part of it, as it is written or after some passes."""
    from relaylite.view.dot import FORMATS

    if (format := Path(output).suffix.lower()[1:]) not in FORMATS:
        problem = f"expected a name that ends in .svg, .png or .dot, found {output!r}"
        raise typer.BadParameter(problem, param_hint="-o")
    calls = options.pipeline(pipeline)
    draw_file(file, module, outputs or [], inputs or [], calls, output, format)


def lsp(
    plugins: Annotated[
        list[str] | None,
        typer.Option("--plugin", metavar="FILE", help="A .rly of operators. Repeatable."),
    ] = None,
) -> None:
    """Run the language server, on standard input and output."""
    if importlib.util.find_spec("pygls") is None:
        raise Error("the language server needs pygls; install relaylite[lsp]")
    from relaylite.editor.server.protocol import server
    from relaylite.workbench.plugins import is_python, load_file

    for file in plugins or ():
        if is_python(file):  # an editor takes its flags from whatever folder is opened
            problem = f"the language server runs no Python, so it cannot take {file}"
            raise typer.BadParameter(problem, param_hint="--plugin")
        load_file(file)
    server.start_io()
