"""The command line: it finds the command, and gives each way of ending a message and a status."""

import sys
import traceback
from collections.abc import Sequence
from typing import Annotated

import typer

from relaylite.cli import (
    building,
    checking,
    console,
    debugging,
    editing,
    emitting,
    exchange,
    quantizing,
    running,
    transforming,
)
from relaylite.errors import Diagnostic, Error, forward_notices
from relaylite.limits import deep_stack

FAULT = 1  # in the user's program or data; Typer ends a wrong call with 2
BUG = 70  # EX_SOFTWARE
INTERRUPTED, PIPE_CLOSED = 130, 141  # what a shell reports for SIGINT and SIGPIPE

app = typer.Typer(
    help="Read, check, optimise and run Relay programs.",
    add_completion=False,
    no_args_is_help=True,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
# Start-up counts, so a command imports what only it needs within its body.
app.command("run")(running.run)
app.command("check")(checking.check)
app.command("passes")(transforming.passes)
app.command("compare")(debugging.compare)
app.command("diff")(debugging.diff)
app.command("extract")(debugging.extract)
app.command("reduce")(debugging.reduce)
app.command("stats")(debugging.stats)
app.command("emit")(emitting.emit)
app.command("quantize")(quantizing.quantize)
app.command("build")(building.build)
app.command("fmt")(editing.fmt)
app.command("view")(editing.view)
app.command("lsp")(editing.lsp)
app.command("import")(exchange.import_)
app.command("export")(exchange.export)


def _show_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        console.write(f"relaylite {version('relaylite')}")
        raise typer.Exit


@app.callback()
def _common_flags(
    _: Annotated[
        bool,
        typer.Option("--version", help="Show the version.", callback=_show_version, is_eager=True),
    ] = False,
) -> None:
    """Declares the flags that come before a command."""


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command and return its exit status."""
    with deep_stack(), forward_notices(console.reporter()):
        return _dispatch(list(sys.argv[1:] if argv is None else argv))


def _dispatch(words: list[str]) -> int:
    try:
        if words[:1] == ["passes"]:
            words = transforming.mend_optional_values(words)
        if words[:1] == ["quantize"]:
            words = quantizing.mend_file_lists(words)
        if words[:1] in (["extract"], ["view"]):
            words = debugging.mend_value_lists(words)
        typer.main.get_group(app).main(words, prog_name="relaylite")
    except SystemExit as ending:
        return int(ending.code or 0)
    except KeyboardInterrupt:
        return INTERRUPTED
    except console.ClosedPipe:
        return PIPE_CLOSED
    except Error as error:
        console.report(*error.diagnostics)
        return FAULT
    except OSError as error:  # Typer writes the help itself, perhaps to a full disk
        console.report(Diagnostic(str(error)))
        console.drop_unwritten()
        return FAULT
    except MemoryError:
        console.report(Diagnostic("out of memory"))
        return FAULT
    except Exception:
        console.remark(traceback.format_exc().rstrip())
        problem = "this is a bug in relaylite; please report it with the command and the program"
        console.report(Diagnostic(problem))
        return BUG
    return 0
