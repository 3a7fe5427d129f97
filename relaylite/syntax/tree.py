"""The syntax tree: the text's structure as written, with every position and comment.

grammar/relay.lark says which kinds of node there are and what children each has.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any

from relaylite.errors import Diagnostic, Source, Span

# The kinds of node that call an operator of the same name, and their symbols.
INFIX = {
    "equal": "==",
    "not_equal": "!=",
    "less": "<",
    "less_equal": "<=",
    "greater": ">",
    "greater_equal": ">=",
    "add": "+",
    "subtract": "-",
    "multiply": "*",
    "divide": "/",
}


class Dialect(IntEnum):
    """What a text may leave out or spell otherwise. Each allows all that the one before does."""

    CURRENT = 0
    UNMARKED = 1  # it has no version line; `#` starts a comment, and `free_var` needs no `;`
    UNPUNCTUATED = 2  # no statement needs a `;`
    OLD = 3  # surely from before version 0.0.5, so operators have the defaults of that time


@dataclass(eq=False, repr=False, slots=True)
class Node:
    """The characters `start` up to `end`. A leaf has `text`, and its kind is in capitals.

    One kind is not in the grammar: `broken` is a definition with a syntax error, and its child, if
    it got that far, is its name.
    """

    kind: str
    start: int
    end: int
    children: Sequence["Node"] = ()
    text: str = ""

    def walk(self) -> Iterator["Node"]:
        """This node and all below it, in the order of the text."""
        pending = [self]
        while pending:
            yield (node := pending.pop())
            pending.extend(reversed(node.children))


@dataclass(eq=False)
class Tree:
    """One module.

    `text` is the source's text with whatever surrounded a pasted module blanked out, so the same
    offsets hold for both. `metadata` is the decoded JSON, and `metadata_start` where its marker is.
    """

    source: Source
    text: str
    items: list[Node] = field(default_factory=list)
    comments: list[tuple[int, int]] = field(default_factory=list)
    errors: list[Diagnostic] = field(default_factory=list)
    metadata: Any = None
    metadata_start: int | None = None
    end: int = 0
    dialect: Dialect = Dialect.CURRENT
    pasted: bool = False  # whether the source holds more than this module

    def span(self, node: Node) -> Span:
        return Span(self.source, node.start, node.end)
