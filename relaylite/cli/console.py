"""Everything that the commands write: results to stdout, the rest to stderr.

Text may hold names from a program, so no control character is let through as it is.
"""

import os
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TextIO

import typer

from relaylite.errors import Diagnostic, Error

_NOT_PLAIN_ASCII = re.compile(r"[^\n -~]")
_SEVERITY_COLOURS = {"error": "red", "warning": "yellow", "note": "cyan"}
_DIFF_COLOURS = {"+": "green", "-": "red"}
_MOST_HIGHLIGHTED = 1 << 20  # characters; more take seconds, and nobody reads them on a terminal


class ClosedPipe(Exception):
    """Nobody reads the results any more, as after `| head`."""


def write(text: str) -> None:
    """A result, with a line break after it."""
    _write_result(_harmless(text))


def write_relay(text: str) -> None:
    """Relay text, highlighted on a terminal."""
    text = _harmless(text.removesuffix("\n"))
    if _takes_colour(sys.stdout) and len(text) <= _MOST_HIGHLIGHTED:
        from pygments import highlight
        from pygments.formatters.terminal import TerminalFormatter

        from relaylite.editor.lexer import RelayLexer

        text = highlight(text, RelayLexer(stripnl=False), TerminalFormatter()).removesuffix("\n")
    _write_result(text)


def write_exactly(data: bytes) -> None:
    """Relay text that an editor puts in place of its buffer, so only a terminal gets it escaped."""
    with _results() as stream:
        if stream.isatty():
            write_relay(data.decode().replace("\r\n", "\n"))
        else:
            stream.buffer.write(data)
            stream.buffer.flush()


def write_diff(lines: Sequence[str]) -> None:
    lines = [_harmless(line) for line in lines]
    if _takes_colour(sys.stdout):
        colours = [_DIFF_COLOURS.get(line[:1]) for line in lines]
        lines = [typer.style(line, fg=fg) if fg else line for line, fg in zip(lines, colours)]
    _write_result("\n".join(lines))


def remark(text: str) -> None:
    """Something that is not a result, such as a table of times."""
    _write_message(_harmless(text))


def report(*diagnostics: Diagnostic) -> None:
    for diagnostic in diagnostics:
        excerpt = f"\n{diagnostic.span.excerpt()}" if diagnostic.span else ""
        _write_message(_headline(diagnostic) + excerpt)
        report(*diagnostic.related)


def report_briefly(*diagnostics: Diagnostic) -> None:
    """One line for each, without the source."""
    for diagnostic in diagnostics:
        _write_message(_headline(diagnostic))


def _headline(diagnostic: Diagnostic) -> str:
    # A line break in a name must not start what looks like another message.
    message = _harmless(diagnostic.message).replace("\n", "\n  ")
    label, span = f"{diagnostic.severity}:", diagnostic.span
    if _takes_colour(sys.stderr):
        label = typer.style(label, fg=_SEVERITY_COLOURS[diagnostic.severity], bold=True)
    return f"{_harmless(str(span))}: {label} {message}" if span else f"{label} {message}"


def reporter() -> Callable[[Diagnostic], None]:
    """A `report` that says each thing once, however often a program is checked or compiled."""
    said: set[Diagnostic] = set()

    def report_once(diagnostic: Diagnostic) -> None:
        if diagnostic not in said:
            said.add(diagnostic)
            report(diagnostic)

    return report_once


def drop_unwritten() -> None:
    for stream in filter(None, (sys.stdout, sys.stderr)):
        try:
            stream.flush()
        except OSError:
            _abandon(stream)


def _harmless(text: str) -> str:
    def spell(found: re.Match[str]) -> str:
        return found[0] if found[0].isprintable() else ascii(found[0])[1:-1]

    return _NOT_PLAIN_ASCII.sub(spell, text)


def _takes_colour(stream: TextIO | None) -> bool:
    is_terminal = stream is not None and stream.isatty()
    return is_terminal and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"


def _write_message(text: str) -> None:
    """If it cannot be written there is nowhere to say so, and the work may still be of use."""
    if sys.stderr is not None:
        try:
            _send(sys.stderr, text)
        except OSError:
            _abandon(sys.stderr)


def _write_result(text: str) -> None:
    with _results() as stream:
        _send(stream, text)


@contextmanager
def _results() -> Iterator[TextIO]:
    if sys.stdout is None:
        raise Error("cannot write the results: standard output is closed")
    try:
        yield sys.stdout
    except OSError as error:
        _abandon(sys.stdout)
        if isinstance(error, BrokenPipeError):
            raise ClosedPipe from None  # Typer would take the OSError for a failure
        raise Error(f"cannot write the results: {error.strerror or error}") from None


def _abandon(stream: TextIO) -> None:
    """Python flushes once more as it exits, and would complain."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def _send(stream: TextIO, text: str) -> None:
    try:
        stream.write(text + "\n")
    except UnicodeEncodeError:
        stream.write(text.encode("ascii", "backslashreplace").decode() + "\n")
    stream.flush()
