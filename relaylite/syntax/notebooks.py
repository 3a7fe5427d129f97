"""The text in a Jupyter notebook's cells and outputs, at the offsets that it has in the file."""

import json
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from relaylite.errors import Error, Source, Span

_BEGINNING = r'\s*\{\s*"(?:cells|metadata|nbformat|nbformat_minor)"\s*:'
_STRING = r'"((?:[^"\\]++|\\.)*+)"(\s*:)?'
# Characters up to a space, which a quoted string may hold, or up to the end of a line.
_WORD = r'(?:\\"(?:[^\\]++|\\[^"n])*+\\"|[^\s\\]++|\\[^n])++|\\n'


class Section(NamedTuple):
    """A cell's source, or all that it printed. Spaces fill what JSON's syntax took."""

    offset: int
    text: str


def is_notebook(text: str) -> bool:
    return bool(re.match(_BEGINNING, text))


def sections(source: Source) -> list[Section]:
    """In the order in which the notebook shows them, which is not that of the file."""
    text = source.text
    try:
        json.loads(text)
        cells = json.loads(re.sub(_STRING, _as_place, text))["cells"]
        parts = [part for cell in cells for part in (_places(cell.get("source")), _outputs(cell))]
        return [_section(text, places) for part in parts if (places := sorted(part))]
    except json.JSONDecodeError as error:
        problem = f"this notebook is damaged or cut short: {error.msg.removesuffix(' at')}"
        raise Error(problem, Span(source, error.pos, error.pos + 1)) from None
    except (LookupError, TypeError, AttributeError, ValueError, RecursionError):
        problem = "expected a Relay program or a Jupyter notebook, found other JSON"
        raise Error(problem, Span(source, 0, 1)) from None


def _as_place(string: re.Match[str]) -> str:
    """A key stays, and any other string becomes where it stands: `json` keeps no positions."""
    return string[0] if string[2] else f'"{string.start(1)} {string.end(1)}"'


def _places(strings: Any) -> Iterator[tuple[int, int]]:
    for string in [strings] if isinstance(strings, str) else strings or ():
        start, end = string.split()
        yield int(start), int(end)


def _outputs(cell: Any) -> Iterator[tuple[int, int]]:
    for output in cell.get("outputs", ()):
        yield from _places(output.get("text") or output.get("data", {}).get("text/plain"))


def _section(text: str, places: list[tuple[int, int]]) -> Section:
    pieces, reached = [], places[0][0]
    for start, end in places:
        pieces += [" " * (start - reached), re.sub(_WORD, _decoded, text[start:end])]
        reached = end
    return Section(places[0][0], "".join(pieces))


def _decoded(word: re.Match[str]) -> str:
    plain: str = json.loads(f'"{word[0]}"') if "\\" in word[0] else word[0]
    return plain.rjust(len(word[0])) if plain == "\n" else plain.ljust(len(word[0]))
