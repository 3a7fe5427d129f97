"""Formulas and the fields of launches, spelled in C."""

import textwrap
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from relaylite.errors import Error
from relaylite.ir import sizes
from relaylite.ir.dtypes import DType
from relaylite.ir.guards import Guard, formula_of
from relaylite.ir.scalar import c_literal
from relaylite.ir.sizes import Atom, Exact, Formula
from relaylite.planning.fields import Kind, kinds_of
from relaylite.planning.views import View
from relaylite.standalone.ranges import Box, range_of

WIDTH, INDENT = 100, "    "
_INNER_WIDTH = 76  # leaves room for the indentation of a record within a few others


def indented(text: str) -> str:
    return textwrap.indent(text, INDENT)


def braced(head: str, items: Sequence[str]) -> str:
    """A list in braces, with short items sharing their lines."""
    if len(whole := f"{head}{{{', '.join(items)}}}") <= _INNER_WIDTH and "\n" not in whole:
        return whole
    lines = [""]
    for item in items:
        if "\n" in lines[-1] + item or len(lines[-1]) + len(item) > _INNER_WIDTH:
            lines.append("")
        lines[-1] += f"{item}, "
    body = "\n".join(line.rstrip() for line in lines if line)
    return f"{head}{{\n{indented(body)}\n}}"


class Speller:
    """`names` are C's for the symbols of `box`, and `place` gives a view's slot and offset.

    `used` gathers the symbols, and `code` the names of functions, that have been spelled.
    """

    def __init__(
        self,
        names: Mapping[str, str],
        box: Box,
        bits: int,
        place: Callable[[View], tuple[str, Exact]],
    ) -> None:
        self._names, self._box, self._bits, self._place = names, box, bits, place
        self.used: list[str] = []
        self.code: set[str] = set()

    def size(self, size: Exact) -> str:
        """A value that a kernel or the caller gets, and so has to fit their integers."""
        low, high = range_of(size, self._box)
        if (extreme := max(-low, high)) >= 2 ** (self._bits - 1):
            raise Error(f"a size may reach {extreme}, but this CPU's have {self._bits} bits")
        return self.formula(size)

    def formula(self, size: Exact) -> str:
        if isinstance(size, int):
            return str(size)
        terms = [(tuple(map(self._factor, factors)), n) for factors, n in size.terms]
        return repr(Formula(tuple(terms)))

    def _factor(self, factor: str) -> str:
        if not isinstance(factor, Atom):
            self.used.append(factor)
            return self._names[factor]
        first, *others = map(self.formula, factor.args)
        for other in others:
            first = f"{'larger' if factor.kind == 'max' else 'floor_div'}({first}, {other})"
        return first

    def guard(self, guard: Guard) -> str:
        terms = guard.formula.terms
        left = self.formula(sizes.summed(term for term in terms if term[1] > 0))
        right = self.formula(sizes.summed((factors, -n) for factors, n in terms if n < 0))
        return f"{left} {guard.relation} {right}"

    def ref(self, view: View) -> str:
        slot, offset = self._place(view)
        return f"{{{slot}, {self.size(offset)}}}"

    def record(self, record: Any, head: str = "") -> str:
        """An initializer, which leaves out the fields that are 0."""
        items = []
        for (name, kind), value in zip(kinds_of(record.__class__).items(), record):
            if (text := self._field(kind, value)) not in ("0", "{}"):
                count = [f".{name}_count = {len(value)}"] if kind.form == "list" else []
                items += [*count, f".{name} = {text}"]
        return braced(head, items)

    def _field(self, kind: Kind, value: Any) -> str:
        if value is None or (kind.form == "list" and not value):
            return "0"
        if kind.form == "code":
            self.code.add(value)
            return f"&{value}"
        if kind.form == "pointer":
            return self.record(value, f"&(const {type(value).__name__})")
        if kind.form == "value":
            return self._value(value)
        head = f"(const {kind.item}[])" if kind.form == "list" else ""
        return braced(head, list(map(self._value, value)))

    def _value(self, value: Any) -> str:
        if isinstance(value, View):
            return self.ref(value)
        if isinstance(value, tuple):
            return self.record(value)
        if isinstance(value, float):
            return c_literal(value, DType.FLOAT64).strip("()")
        return self.size(formula_of(value))
