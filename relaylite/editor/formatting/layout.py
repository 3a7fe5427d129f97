"""Breaking a stream of text into lines, in the manner of Oppen's pretty-printer.

A group stays on one line if it fits there, with whatever follows it up to the next possible break.
Otherwise its breaks are taken, and the groups within it decide for themselves. One sweep measures
and one writes, so the time is linear and nothing recurses.
"""

from dataclasses import dataclass
from enum import Enum, auto

WIDTH = 100
_INDENT = 2
_MAX_INDENT = 80  # deeper nesting would make the text grow with its square


class Style(Enum):
    """What a group does if it does not fit on its line."""

    STACK = auto()  # take every break
    PACK = auto()  # take only the first and the last, if all between them then fits on one line
    FILL = auto()  # take the first and the last, and others as the lines fill up


@dataclass(slots=True)
class _Group:
    style: Style
    start: int  # this and the like are columns, were the whole text one line
    reach: int = 0  # of the first break after it
    first_break: int | None = None
    last_break: int = 0
    forced: bool = False
    # These are settled when the text before it has been written.
    indent: int = 0
    broken: bool = False
    packed: bool = False


@dataclass(slots=True)
class _Break:
    group: _Group
    flat: str
    depth: int
    blank: bool
    comma: bool
    at: int
    reach: int = 0


@dataclass(slots=True)
class _Aside:
    text: str


class LineBreaker:
    def __init__(self) -> None:
        self._open = [_Group(Style.STACK, 0, indent=-_INDENT, broken=True)]
        self._pieces: list[str | _Aside | _Group | _Break] = []
        self._column = 0
        self._unmeasured: list[_Group | _Break] = []

    def text(self, text: str) -> None:
        self._pieces.append(text)
        self._column += len(text)

    def aside(self, text: str) -> None:
        """Text that has no say in where lines break."""
        self._pieces.append(_Aside(text))

    def open(self, style: Style = Style.STACK) -> None:
        self._open.append(group := _Group(style, self._column))
        self._pieces.append(group)

    def close(self) -> None:
        self._unmeasured.append(group := self._open.pop())
        self._open[-1].forced |= group.forced

    def line(
        self,
        flat: str = "",
        depth: int = 1,
        *,
        forced: bool = False,
        blank: bool = False,
        comma: bool = False,
    ) -> None:
        """A place to break the innermost group; `flat` is written if the line goes on instead.

        `depth` counts indents from the line on which the group began. With `comma`, one is written
        before the break, unless the group is packed.
        """
        group = self._open[-1]
        group.forced |= forced
        if group.first_break is None:
            group.first_break = self._column
        group.last_break = self._column
        self._measure(self._column + comma)
        self._pieces.append(piece := _Break(group, flat, depth, blank, comma, self._column))
        self._unmeasured.append(piece)
        self._column += len(flat)

    def _measure(self, reach: int) -> None:
        for piece in self._unmeasured:
            piece.reach = reach
        self._unmeasured.clear()

    def render(self) -> str:
        self._measure(self._column)
        written: list[str] = []
        column = indent = 0
        for piece in self._pieces:
            if isinstance(piece, str):
                written.append(piece)
                column += len(piece)
            elif isinstance(piece, _Aside):
                written.append(piece.text)
            elif isinstance(piece, _Group):
                _settle(piece, column, indent)
            elif _is_taken(piece, column):
                column = indent = min(piece.group.indent + piece.depth * _INDENT, _MAX_INDENT)
                comma = "," * (piece.comma and not piece.group.packed)
                written.append(comma + "\n" * (1 + piece.blank) + " " * indent)
            else:
                written.append(piece.flat)
                column += len(piece.flat)
        return "".join(written)


def _settle(group: _Group, column: int, indent: int) -> None:
    group.indent = indent
    group.broken = group.forced or column + group.reach - group.start > WIDTH
    if group.style is not Style.STACK and not group.forced:
        inside = group.last_break - (group.first_break or 0)
        group.packed = indent + _INDENT + inside < WIDTH


def _is_taken(piece: _Break, column: int) -> bool:
    group = piece.group
    if not group.broken or group.forced or piece.at in (group.first_break, group.last_break):
        return group.broken
    if group.style is Style.FILL:
        return column + piece.reach - piece.at > WIDTH
    return not group.packed
