"""The variables and graph bindings that a name in the text can refer to."""

import json
import re
from collections.abc import Iterable, Sequence

from relaylite.errors import Span, did_you_mean
from relaylite.ir.nodes import Var
from relaylite.ir.types import UNKNOWN
from relaylite.limits import MAX_TYPE_DEPTH
from relaylite.syntax.graph import Term, variables_in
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
        self.unmarked: dict[str, Var] = {}  # the last of each name whose binder lacks MALFORMED
        self.foreseen: dict[str, Var] = {}  # parameters that are used before their function starts
        self.rebound: set[Var] = set()

    def bind(self, text: str, var: Var) -> None:
        key = _key(text)
        self.variables.setdefault(key, []).append(var)
        self.order.append(key)
        if not text.endswith(MALFORMED):
            self.unmarked[key] = var

    def foresee(self, text: str, span: Span) -> Var:
        return self.foreseen.setdefault(text, Var(text[1:], span=span))

    def share(self, texts: Sequence[str], params: Sequence[Var]) -> dict[Var, Var]:
        """For parameters just bound: the earlier variables that are these too, by identity.

        TVM lets two functions bind one variable, and marks the second binder. It prints what they
        have in common only once, so within the second function the name is the earlier variable.
        """
        shared = {}
        for text, param in zip(texts, params):
            if text[1] == '"':
                continue
            key = _key(text)
            marked = self.unmarked.get(key) if text.endswith(MALFORMED) else None
            if earlier := self.foreseen.pop(key, None) or marked:
                param.type = earlier.type if param.type == UNKNOWN else param.type
                self.variables[key][-1] = self.unmarked[key] = earlier
                shared[earlier] = param
        self.rebound.update(shared)
        return shared

    def still_free(self, body: Term) -> list[Var]:
        """What `free_var` declared, less what proved to be only an inner function's parameter."""
        free = list(self.free.values())
        if self.rebound.isdisjoint(free):
            return free
        used = variables_in(body)
        return [var for var in free if var in used or var not in self.rebound]

    def bind_free(self, text: str, var: Var) -> bool:
        """False if there already is a free variable of that name."""
        self.unmarked[_key(text)] = var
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
