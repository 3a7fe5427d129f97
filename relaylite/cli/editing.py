"""`relaylite fmt`, `relaylite view` and `relaylite lsp`."""

import importlib.util
from pathlib import Path
from typing import Annotated

import typer

from relaylite.checker.check import check_program
from relaylite.cli import console, options
from relaylite.errors import Error
from relaylite.formats.files import write_atomically
from relaylite.passes.base import Context
from relaylite.passes.pipeline import parse_pipeline, run_pipeline
from relaylite.syntax.reader import read_bytes
from relaylite.workbench.loading import STDIN, display_name, load_program, read_stdin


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
    from relaylite.editor.formatting.formatter import format_bytes

    name, data = display_name(file), read_stdin() if file == STDIN else read_bytes(file)
    formatted = format_bytes(data, name)
    if file == STDIN and not check:
        console.write_exactly(formatted)
    elif formatted != data:
        if not check:
            write_atomically(file, formatted)
        console.write(f"{name}: {'would be formatted' if check else 'formatted'}")
    return formatted != data


def view(
    file: options.File,
    output: Annotated[
        str, typer.Option("-o", metavar="FILE", help="The picture: .svg, .png or .dot.")
    ],
    pipeline: options.Pipeline = None,
) -> None:
    """Draw a program's graph, as it is written or after some passes."""
    from relaylite.view.dot import FORMATS, draw

    if (format := Path(output).suffix.lower()[1:]) not in FORMATS:
        problem = f"expected a name that ends in .svg, .png or .dot, found {output!r}"
        raise typer.BadParameter(problem, param_hint="-o")
    with options.faults_in("-p"):
        steps = parse_pipeline(pipeline or "")
    program = check_program(run_pipeline(load_program(file), steps, Context()))
    write_atomically(output, draw(program, format))


def lsp() -> None:
    """Run the language server, on standard input and output."""
    if importlib.util.find_spec("pygls") is None:
        raise Error("the language server needs pygls; install relaylite[lsp]")
    from relaylite.editor.server.protocol import server

    server.start_io()
