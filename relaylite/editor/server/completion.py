"""Completion.

Text that is being typed rarely parses. So the parser reads it up to the cursor, and its state says
what may come there. For the variables in scope and their types, the parser's tables also supply
the shortest ending of the definition, and the text so mended is analysed like any other.
"""

import re
import typing
from collections.abc import Iterator
from contextlib import suppress
from itertools import pairwise
from typing import Literal, NamedTuple

from relaylite.editor.lexer import public_operators
from relaylite.editor.server.analysis import Analysis
from relaylite.editor.server.describing import type_of
from relaylite.editor.signatures import effective_fields
from relaylite.errors import Error, Source
from relaylite.ir.attributes import describe, show
from relaylite.ir.devices import Device
from relaylite.ir.dtypes import DType
from relaylite.ir.operator import Op
from relaylite.ir.types import UNKNOWN
from relaylite.ops.registry import ADDED
from relaylite.syntax.calls import find_operator
from relaylite.syntax.definitions import prelude
from relaylite.syntax.lexer import NESTING, Token, keywords
from relaylite.syntax.parser import Parser
from relaylite.syntax.tables import END
from relaylite.syntax.tree import Tree

_TYPED = re.compile(r'(?:%[\w./:-]*|@[\w./]*|(?<==)"[\w:]*|[^\W\d][\w.]*)?\Z')
_ITEM = re.compile(r"^[^\S\n]*(?:def\s+@|(?:extern\s+)?type\s+\w|#\[metadata\])", re.MULTILINE)
_VARIABLE = re.compile(r"%\w+")
_ENDINGS = (")", "]", "}", ",", ";", "else", "NUMBER", "{")  # the first that fits is taken
_LONGEST_ENDING = 8  # tokens that one token can call for
_LONGEST_NAME = 400

Sort = Literal["variable", "function", "operator", "attribute", "value", "type", "keyword"]


class Suggestion(NamedTuple):
    text: str
    sort: Sort
    detail: str = ""


def complete(analysis: Analysis, offset: int) -> tuple[int, list[Suggestion]]:
    """Where the word being typed starts, and what could replace it, the likeliest first."""
    text = analysis.tree.text
    typed = _TYPED.search(text, max(0, offset - _LONGEST_NAME), offset)
    start = typed.start() if typed else offset
    if _is_outside_code(analysis.tree, offset):
        return start, []
    found = list(_suggestions(analysis, _Context(text, start)))
    if (mark := text[start:offset][:1]) in ("%", "@", '"'):
        found = [suggestion for suggestion in found if suggestion.text.startswith(mark)]
    return start, found


def _is_outside_code(tree: Tree, offset: int) -> bool:
    if tree.metadata_start is not None and offset > tree.metadata_start:
        return True
    if "//" in tree.text[tree.text.rfind("\n", 0, offset) + 1 : offset]:
        return True
    return any(start < offset < end for start, end in tree.comments)


class _Context(Parser):
    """What stands before a cursor, from the start of its definition."""

    def __init__(self, text: str, cursor: int) -> None:
        super().__init__(Tree(Source("", text), text[:cursor]))
        self.cursor = cursor
        self.start = max([0, *(found.start() for found in _ITEM.finditer(text, 0, cursor))])
        self.words: list[str] = []
        self.brackets: list[int] = []  # those still open, as indices of `words`
        self.expected: set[str] | None = None  # unless there is a mistake before the cursor
        self.ending = ""
        with suppress(Error):
            self.run("module", self.start)

    def tokens(self, position: int) -> Iterator[Token]:
        for kind, start, end in super().tokens(position):
            if kind == END:
                break
            yield kind, start, end
            if NESTING.get(kind, 0) > 0:
                self.brackets.append(len(self.words))
            elif kind in NESTING:
                self.brackets.pop()
            self.words.append(self.tree.text[start:end])
        kinds = (*keywords(), "NUMBER", "STRING", "VARIABLE", "WORD")
        self.expected = {kind for kind in kinds if self.accepts(kind)}
        kind = "NUMBER"
        for _ in range(_LONGEST_ENDING * (len(self.words) + 1)):
            if not self.accepts(kind):
                break
            self.ending += "0 " if kind == "NUMBER" else kind + " "
            yield kind, self.cursor, self.cursor
            kind = "" if self.accepts(END) else next(filter(self.accepts, _ENDINGS), "")
        yield END, self.cursor, self.cursor

    @property
    def operator(self) -> type[Op] | None:
        """The one whose call the cursor is directly in."""
        if self.brackets and self.words[self.brackets[-1]] == "(":
            return find_operator(self.words[self.brackets[-1] - 1])
        return None

    @property
    def given(self) -> set[str]:
        """The attributes that the innermost bracket has already."""
        words = self.words[self.brackets[-1] :]
        return {key for key, following in pairwise(words) if following == "="}


def _suggestions(analysis: Analysis, context: _Context) -> Iterator[Suggestion]:
    expected, words, op = context.expected, context.words, context.operator
    definitions = analysis.names.definitions
    constructors = {**definitions.constructors, **prelude().constructors}
    if expected is None:
        names = _VARIABLE.findall(context.tree.text, context.start)
        yield from (Suggestion(name, "variable") for name in dict.fromkeys(reversed(names)))
        yield from _globals(analysis)
        return
    if "STRING" in expected:
        if words[-1] == "=":
            field = op.fields().get(words[-2]) if op else None
            annotation = Device if words[-2] == "virtual_device" else field and field.annotation
            yield from (Suggestion(value, "value") for value in _choices(annotation))
        return
    if "NUMBER" in expected:
        if op and words[-1] in ("(", ","):
            for name, field in effective_fields(op).items():
                if name not in context.given:
                    yield Suggestion(f"{name}=", "attribute", describe(field.annotation))
            if context.given:  # no operand may follow an attribute
                return
        yield from _variables(analysis, context)
        yield from _globals(analysis)
    elif "Tensor" in expected:
        types = dict.fromkeys([*map(str, DType), *definitions.types, *prelude().types])
        yield from (Suggestion(name, "type") for name in types)
    elif expected == {"WORD"} and words[-2:] == [")", ","]:
        yield from (Suggestion(str(dtype), "type") for dtype in DType)
    if "NUMBER" in expected or {"_", "VARIABLE"} <= expected:
        yield from (Suggestion(name, "value") for name in constructors)
    yield from (Suggestion(word, "keyword") for word in sorted(expected & keywords()))


def _variables(analysis: Analysis, context: _Context) -> Iterator[Suggestion]:
    text, cursor = analysis.tree.text, context.cursor
    following = _ITEM.search(text, cursor + 1)
    rest = text[following.start() :] if following else ""
    mended = Analysis(f"{text[:cursor]} {context.ending}\n{rest}", cursor + 1)
    for symbol in sorted(mended.names.visible, key=lambda symbol: -symbol.name.start):
        type = type_of(mended, symbol)
        yield Suggestion(symbol.name.text, "variable", "" if type == UNKNOWN else str(type))


def _globals(analysis: Analysis) -> Iterator[Suggestion]:
    definitions = analysis.names.definitions
    broken = sorted(name for name in definitions.broken if name.startswith("@"))
    for name in dict.fromkeys([*definitions.functions, *broken, *prelude().functions]):
        function = analysis.program.functions.get(name[1:])
        yield Suggestion(name, "function", str(function.type) if function else "")
    own = [name for name in analysis.program.templates if "." in name]
    operators = dict.fromkeys([*own, *ADDED, *public_operators()])
    yield from (Suggestion(name, "operator") for name in operators)


def _choices(annotation: object) -> list[str]:
    """The values that an attribute takes, if they are few."""
    if typing.get_origin(annotation) is Literal:
        return [show(value) for value in typing.get_args(annotation)]
    if typing.get_origin(annotation) not in (None, tuple):
        return [choice for part in typing.get_args(annotation) for choice in _choices(part)]
    known: dict[object, list[str]] = {
        bool: ["True", "False"],
        type(None): ["None"],
        DType: [f'"{dtype}"' for dtype in DType],
        Device: ['"cpu:0"', '"cuda:0"'],
    }
    return known.get(annotation, [])
