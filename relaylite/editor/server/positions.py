"""Between offsets into a text and the protocol's lines and columns."""

import re
from bisect import bisect_right
from collections.abc import Callable

from lsprotocol.types import Position, Range


class Positions:
    """`units` measures a string as the client does: most count UTF-16's units, some UTF-8's.

    pygls has conversions too, but they end a line wherever Python does, as at a form feed.
    """

    def __init__(self, text: str, units: Callable[[str], int]) -> None:
        self._text, self._units = text, units
        breaks = list(re.finditer(r"\r\n?|\n", text))
        self._starts = [0, *(found.end() for found in breaks)]
        self._ends = [*(found.start() for found in breaks), len(text)]

    def position(self, offset: int) -> Position:
        line = bisect_right(self._starts, offset) - 1
        before = self._text[self._starts[line] : min(offset, self._ends[line])]
        return Position(line, len(before) if before.isascii() else self._units(before))

    def range(self, start: int, end: int) -> Range:
        return Range(self.position(start), self.position(end))

    def offset(self, position: Position) -> int:
        """A position past the end of its line means that end."""
        if position.line >= len(self._starts):
            return len(self._text)
        offset, left = self._starts[position.line], position.character
        while left > 0 and offset < self._ends[position.line]:
            left -= self._units(self._text[offset])
            offset += 1
        return offset
