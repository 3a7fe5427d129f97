"""The variables and graph bindings that a name in the text can refer to."""

import json
import re
from collections.abc import Iterable

from relaylite.errors import did_you_mean
from relaylite.ir.nodes import Var
from relaylite.limits import MAX_TYPE_DEPTH
from relaylite.syntax.graph import Term
from relaylite.syntax.spelling import MALFORMED, spell_variable

_LAST_FIELD = re.compile(r"\.([0-9]{1,9})\Z")
_MAX_SUGGESTED = 2_000  # names to compare a misspelt one with


def variable_name(text: str) -> str:
    """The name that a binder gives; ValueError if it is in quotes and has a bad escape."""
    if text.startswith('%"'):
        return str(json.loads(text[1:], strict=False))
    return text[1:].removesuffix(MALFORMED)


class Scope:
    """Names are kept as the printer would spell them, so `%"0"` is not the graph binding `%0`."""

    def __init__(self) -> None:
        self.variables: dict[str, list[Var]] = {}  # the innermost of each name comes last
        self.order: list[str] = []
        self.graph: dict[str, Term] = {}  # these names have no scope
        self.free: dict[str, Var] = {}  # nor have these

    def bind(self, text: str, var: Var) -> None:
        key = _key(text)
        self.variables.setdefault(key, []).append(var)
        self.order.append(key)

    def bind_free(self, text: str, var: Var) -> bool:
        """False if there already is a free variable of that name."""
        return self.free.setdefault(_key(text), var) is var

    def mark(self) -> int:
        return len(self.order)

    def release(self, mark: int) -> None:
        """End the scope of what was bound since `mark`."""
        while len(self.order) > mark:
            self.variables[self.order.pop()].pop()

    def resolve(self, text: str) -> tuple[Term, list[int]] | None:
        """The longest name in scope, and the fields that the rest of the text projects."""
        fields: list[int] = []
        name = _key(text) if text[1] == '"' else text
        while len(fields) <= MAX_TYPE_DEPTH:  # tuples nest no deeper
            bound = self.variables.get(name)
            if term := (bound[-1] if bound else self.graph.get(name) or self.free.get(name)):
                return term, fields[::-1]
            if not (last := _LAST_FIELD.search(name, max(0, len(name) - 10))):
                break
            name = name[: last.start()]
            fields.append(int(last[1]))
        return None

    def complaint(self, text: str) -> str:
        """Why a name does not resolve."""
        if re.fullmatch(r"%[0-9.]+", text):
            return f"{text.partition('.')[0]} is not defined before this use"
        if text in self.variables:
            return f"{text} is not in scope here"
        visible: Iterable[str] = [*self.free, *self.order[-_MAX_SUGGESTED:]]
        return f"unknown variable {text}{did_you_mean(text, visible)}"


def _key(text: str) -> str:
    name = variable_name(text)
    return spell_variable(name) if text[1] == '"' else f"%{name}"
