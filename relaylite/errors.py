"""Source positions, and the errors and notices that point at them."""

import sys
import warnings
from bisect import bisect_right
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, NamedTuple

# Dumps have lines of many thousand characters; an excerpt shows this many around the caret.
_EXCERPT_WIDTH = 110


class Source:
    """A program's text as the user has it, and the name to call it by."""

    def __init__(self, name: str, text: str) -> None:
        self.name = name
        self.text = text

    @cached_property
    def _line_starts(self) -> list[int]:
        starts = [0]
        while (end := self.text.find("\n", starts[-1])) >= 0:
            starts.append(end + 1)
        return starts

    def position(self, offset: int) -> tuple[int, int]:
        """The line and column of a character, both counted from 1."""
        line = bisect_right(self._line_starts, offset)
        return line, offset - self._line_starts[line - 1] + 1

    def line_text(self, line: int) -> str:
        start = self._line_starts[line - 1]
        end = self.text.find("\n", start)
        return self.text[start : end if end >= 0 else None].rstrip("\r")


class Span(NamedTuple):
    """The characters `start` up to `end` of a source.

    Where those are a value, `name` is what the user's file calls it, without the `%`, and `layer`
    is the layer that it belongs to. Passes hand spans on, and so these too.
    """

    source: Source
    start: int
    end: int
    name: str | None = None
    layer: str | None = None

    @property
    def label(self) -> str:
        """The name and the layer in words, or nothing."""
        layer = f"layer {self.layer}" if self.layer and self.layer != self.name else None
        return " of ".join(filter(None, [self.name and f"%{self.name}", layer]))

    @property
    def line(self) -> int:
        return self.source.position(self.start)[0]

    @property
    def column(self) -> int:
        return self.source.position(self.start)[1]

    @property
    def position(self) -> str:
        return f"{self.line}:{self.column}"

    def __str__(self) -> str:
        return f"{self.source.name}:{self.position}"

    def excerpt(self) -> str:
        """The span's first line with carets under it, and its label if the line hides that."""
        text, first = self.source.line_text(self.line), self.column - 1
        if len(text) > _EXCERPT_WIDTH and first > _EXCERPT_WIDTH // 2:
            cut = first - _EXCERPT_WIDTH // 2
            text, first = "..." + text[cut:], first - cut + 3
        if len(text) > _EXCERPT_WIDTH:
            text = text[:_EXCERPT_WIDTH] + "..."
        # A control character from the file would move the caret, or drive the terminal.
        text = _printable(text)
        carets = "^" * max(1, min(self.end - self.start, len(text) - first))
        gutter = " " * len(str(self.line))
        lines = f" {self.line} | {text}\n {gutter} | {' ' * first}{carets}"
        if self.layer or (self.name and self.name not in text):
            lines += f"\n {gutter} = in {_printable(self.label)}"
        return lines


def _printable(text: str) -> str:
    return "".join(char if char.isprintable() else " " for char in text)


@dataclass(frozen=True)
class Diagnostic:
    """One message for the user. `related` holds the other places that play a part in it."""

    message: str
    span: Span | None = None
    severity: Literal["error", "warning", "note"] = "error"
    related: tuple["Diagnostic", ...] = ()

    @property
    def line(self) -> int | None:
        return self.span.line if self.span else None

    @property
    def column(self) -> int | None:
        return self.span.column if self.span else None

    def __str__(self) -> str:
        text = f"{self.severity}: {self.message}"
        if self.span:
            text = f"{self.span}: {text}\n{self.span.excerpt()}"
        return "\n".join([text, *map(str, self.related)])


class Error(Exception):
    """A fault in the user's program or data. Any other exception is a bug in relaylite."""

    def __init__(self, problem: str | Iterable[Diagnostic], span: Span | None = None) -> None:
        found = (Diagnostic(problem, span),) if isinstance(problem, str) else tuple(problem)
        super().__init__(found)
        self.diagnostics: tuple[Diagnostic, ...] = found

    @property
    def line(self) -> int | None:
        return self.diagnostics[0].line

    @property
    def column(self) -> int | None:
        return self.diagnostics[0].column

    def __str__(self) -> str:
        return "\n".join(map(str, self.diagnostics))


class Notice(UserWarning):
    """The category of relaylite's warnings."""


_listener: ContextVar[Callable[[Diagnostic], None] | None] = ContextVar("notices", default=None)


def warn(
    message: str, span: Span | None = None, severity: Literal["warning", "note"] = "warning"
) -> None:
    """Tell the user something that does not stop the work."""
    diagnostic = Diagnostic(message, span, severity)
    if (listener := _listener.get()) is None:
        text = f"{span}: {message}" if span else message
        warnings.warn(text, Notice, stacklevel=_levels_to_user())
    else:
        listener(diagnostic)


def _levels_to_user() -> int:
    """The `stacklevel` that makes our caller's warning name the user's line."""
    level, frame = 1, sys._getframe(1)
    ours = ("relaylite", "contextlib")  # the second has the wrappers of our decorators
    while frame.f_back and frame.f_globals.get("__name__", "").partition(".")[0] in ours:
        level, frame = level + 1, frame.f_back
    return level


@contextmanager
def forward_notices(listener: Callable[[Diagnostic], None]) -> Iterator[None]:
    """Hand on what this thread passes to `warn`, in place of issuing Python warnings."""
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)


@contextmanager
def collect_notices() -> Iterator[list[Diagnostic]]:
    """Gather this thread's notices in a list."""
    found: list[Diagnostic] = []
    with forward_notices(found.append):
        yield found


def require_kind(value: object, kind: Any, what: str, expected: str) -> None:
    """For an argument of a public function."""
    if not isinstance(value, kind):
        raise Error(f"{what}: expected {expected}, found {type(value).__name__}")


def describe_raised(error: BaseException) -> str:
    """What a user's function raised, and the last line of that function's file on the way."""
    import traceback

    frames = traceback.extract_tb(error.__traceback__)[1:]  # the first is the caller's, and ours
    own = [frame for frame in frames if frame.filename == frames[0].filename]
    place = f" at {own[-1].filename}:{own[-1].lineno}" if own else ""
    return f"raised {type(error).__name__}{place}" + f": {error}" * bool(str(error))


def did_you_mean(word: str, known: Iterable[str], prefix: str = "") -> str:
    """A clause to append to a message, or nothing if no known word is close."""
    import difflib

    names = list(known)
    close = [name for name in names if name.endswith("." + word)]
    close = close or difflib.get_close_matches(word, names, n=1)
    return f"; did you mean {prefix}{close[0]}?" if close else ""


def hint_among(word: str, known: Collection[str]) -> str:
    """`did_you_mean`, or else a clause that lists the few words that are known."""
    return did_you_mean(word, known) or f" (it has {', '.join(known) or 'none'})"
