"""Tracing sizes through code that was written for numbers.

A `Traced` size is a formula together with its value in one example. Arithmetic builds the formula.
A comparison gives the example's answer, and records it as a guard unless it holds anyway. Whatever
else needs a real number, such as `range` or NumPy, gets the example's and a guard that pins it. So
all that the code decided holds for any sizes that pass the guards.

Code that asks `isinstance(size, int)` would slip past that: it asks `is_number` instead. For type
checkers a traced size is an `int`.
"""

import math
import operator
from collections.abc import Callable
from functools import lru_cache
from typing import Any, Literal, NamedTuple, cast

import numpy as np

from relaylite.ir import sizes
from relaylite.ir.sizes import Atom, Exact, Formula, Size, Terms

# Sizes of 0 and 1 are traced as those numbers, since they empty and broadcast tensors.
LEAST_SYMBOL = 2


class Guard(NamedTuple):
    """`formula`, compared with 0. Its text is Python."""

    formula: Formula
    relation: Literal["==", "!=", ">="]

    def __str__(self) -> str:
        terms = self.formula.terms
        left = sizes.summed(term for term in terms if term[1] > 0)
        right = sizes.summed((factors, -n) for factors, n in terms if n < 0)
        if isinstance(left, int):
            return f"{right} {self.relation.replace('>', '<')} {left}"
        return f"{left} {self.relation} {right}"


class Tracer:
    """The symbols of one example, and the guards met so far, in the order to check them."""

    def __init__(self) -> None:
        self.example: dict[str, int] = {}
        # An inequality is filed under its terms without the constant, so that the tightest one
        # takes the place of the others. Any other guard is filed under itself.
        self._guards: dict[Guard | Terms, Guard] = {}
        # Symbols that a guard has made equal to something else, in terms of those that remain.
        self._solved: dict[str, Exact] = {}
        self._zeros: list[Formula] = []  # from the equations that no symbol was solved for
        self._simplified: dict[Formula, Exact] = {}
        self.is_closed = False

    @property
    def guards(self) -> dict[Guard, None]:
        """An ordered set. A guard may divide by what an earlier one keeps from being 0."""
        return dict.fromkeys(self._guards.values())

    def symbol(self, name: str, value: int) -> int:
        """A new size, whose value in the example is `value`. The name is a Python identifier."""
        self.example[name], formula = value, Formula.of(name)
        if value < LEAST_SYMBOL:
            self._record(_shifted(formula, -value), "==")
            return value
        self._record(_shifted(formula, -LEAST_SYMBOL), ">=")
        return self.traced(formula, value)

    def traced(self, formula: Exact, example: int) -> int:
        formula = self.simplified(formula)
        return formula if isinstance(formula, int) else cast(int, Traced(self, formula, example))

    def simplified(self, size: Exact) -> Exact:
        """The size without the symbols that guards have solved for."""
        if not self._solved or isinstance(size, int):
            return size
        if size not in self._simplified:
            found = sizes.substituted(size, self._solved)
            self._simplified[size] = size if found is None else found
        return self._simplified[size]

    def note_sign(self, size: Exact, is_negative: bool) -> None:
        size = self.simplified(size)
        if isinstance(size, Formula):
            size = _shifted(_negated(size), -1) if is_negative else size
            if not self._is_at_least(size, 0):
                self._record(_reduced(size), ">=")

    def note_zero(self, size: Exact, is_zero: bool) -> None:
        if not isinstance(size := self.simplified(size), Formula):
            return
        if not is_zero and (self._is_at_least(size, 1) or self._is_at_least(_negated(size), 1)):
            return
        if is_zero and any(sizes.quotient(size, zero) is not None for zero in self._zeros):
            return
        if _constant(size) % _common_factor(size) == 0:
            size = _reduced(size if size.terms[-1][1] > 0 else _negated(size))
            self._record(size, "==" if is_zero else "!=")
            if is_zero:
                self._solve(size)

    def _is_at_least(self, size: Formula, number: int) -> bool:
        """Whether that follows from one of the guards, or from the least value of symbols."""
        gap = _reduced(_shifted(size, -number))
        known = self._guards.get(_varying(gap))
        return bool(known and _constant(known.formula) <= _constant(gap)) or _never_negative(gap)

    def _record(self, formula: Formula, relation: Literal["==", "!=", ">="]) -> None:
        guard = Guard(formula, relation)
        key = _varying(formula) if relation == ">=" else guard
        if key not in self._guards or _constant(formula) < _constant(self._guards[key].formula):
            assert not self.is_closed, "a finished plan decides nothing more"
            self._guards[key] = guard

    def _solve(self, zero: Formula) -> None:
        """Replace a symbol that stands alone in an equation; that with the simplest sign first."""
        for (name, *others), sign in sorted(
            (term for term in zero.terms if term[0] and abs(term[1]) == 1),
            key=lambda term: sum(n * term[1] > 0 for _, n in zero.terms),
        ):
            rest = sizes.summed((f, -n * sign) for f, n in zero.terms if f != (name,))
            if others or isinstance(name, Atom) or name in getattr(rest, "symbols", ()):
                continue
            solved = {k: sizes.substituted(v, {name: rest}) for k, v in self._solved.items()}
            self._solved = {k: v for k, v in solved.items() if v is not None} | {name: rest}
            self._simplified.clear()
            return
        self._zeros.append(zero)


def _shifted(size: Formula, by: int) -> Formula:
    return cast(Formula, sizes.summed([*size.terms, ((), by)]))


def _negated(size: Formula) -> Formula:
    return Formula(tuple([(factors, -n) for factors, n in size.terms]))


def _constant(size: Formula) -> int:
    return sum(n for factors, n in size.terms if not factors)


def _varying(size: Formula) -> Terms:
    return tuple([term for term in size.terms if term[0]])


@lru_cache(maxsize=4096)
def _never_negative(size: Formula) -> bool:
    if (bound := sizes.lower_bound(size, LEAST_SYMBOL)) is not None:
        return bound >= 0
    # Counting symbols from their least value cancels negative terms, such as that of a * b - b.
    raised = {name: _shifted(Formula.of(name), LEAST_SYMBOL) for name in size.symbols}
    return sizes.at_least(sizes.substituted(size, raised), 0)


def _common_factor(size: Formula) -> int:
    return math.gcd(*[n for factors, n in size.terms if factors])


def _reduced(size: Formula) -> Formula:
    """A formula of the same sign, with coefficients as small as can be."""
    common = _common_factor(size)
    return cast(Formula, sizes.summed([(factors, n // common) for factors, n in size.terms]))


def _remainder(a: Exact, b: Exact) -> Size:
    return sizes.subtract(a, sizes.multiply(sizes.floor_quotient(a, b), b))


_Method = Callable[["Traced", Any], Any]


def _arithmetic(
    on_numbers: Callable[[Any, Any], Any], on_formulas: Callable[[Exact, Exact], Size] | None
) -> tuple[_Method, _Method]:
    """An operator's method and its reflection. Where there is no formula, they pin the size."""

    def apply(tracer: Tracer, a: Any, b: Any) -> Any:
        if on_formulas and _is_whole(_unboxed(a)) and _is_whole(_unboxed(b)):
            a, b = _unboxed(a), _unboxed(b)
            if on_numbers in (operator.floordiv, operator.mod) and b == 0:
                raise ZeroDivisionError("a size was divided by 0")
            if (formula := on_formulas(formula_of(a), formula_of(b))) is not None:
                return tracer.traced(formula, on_numbers(example_of(a), example_of(b)))
        return on_numbers(*[int(x) if isinstance(x, Traced) else x for x in (a, b)])

    return (lambda a, b: apply(a.tracer, a, b)), (lambda a, b: apply(a.tracer, b, a))


def _unboxed(value: Any) -> Any:
    """A NumPy scalar as a Python number."""
    return value.item() if isinstance(value, np.generic | np.ndarray) and not value.ndim else value


def _is_whole(value: Any) -> bool:
    return isinstance(value, int | Traced)


def _comparison(flips: bool, negates: bool) -> _Method:
    """One of the four orderings, from `<`."""

    def compare(size: Any, other: Any) -> Any:
        if isinstance(other := _unboxed(other), float):
            if not math.isfinite(other):
                return other == other and (other > 0) ^ flips ^ negates
            other = math.floor(other) if flips else math.ceil(other)
        if not _is_whole(other):
            return NotImplemented
        a, b = (other, size) if flips else (size, other)
        size.tracer.note_sign(_gap(a, b), is_less := example_of(a) < example_of(b))
        return is_less ^ negates

    return compare


def _gap(a: int, b: int) -> Exact:
    negative = [(factors, -n) for factors, n in sizes.terms_of(formula_of(b))]
    return sizes.summed([*sizes.terms_of(formula_of(a)), *negative])


class Traced:
    """A size that varies. It has no hash, since a set would compare it without a guard."""

    __slots__ = ("example", "formula", "tracer")

    def __init__(self, tracer: Tracer, formula: Formula, example: int) -> None:
        self.tracer, self.formula, self.example = tracer, formula, example

    __add__, __radd__ = _arithmetic(operator.add, sizes.add)
    __sub__, __rsub__ = _arithmetic(operator.sub, sizes.subtract)
    __mul__, __rmul__ = _arithmetic(operator.mul, sizes.multiply)
    __floordiv__, __rfloordiv__ = _arithmetic(operator.floordiv, sizes.floor_quotient)
    __mod__, __rmod__ = _arithmetic(operator.mod, _remainder)
    __truediv__, __rtruediv__ = _arithmetic(operator.truediv, None)
    __pow__, __rpow__ = _arithmetic(operator.pow, None)
    __lshift__, __rlshift__ = _arithmetic(operator.lshift, None)
    __rshift__, __rrshift__ = _arithmetic(operator.rshift, None)
    __and__, __rand__ = _arithmetic(operator.and_, None)
    __or__, __ror__ = _arithmetic(operator.or_, None)
    __lt__, __ge__ = _comparison(False, False), _comparison(False, True)
    __gt__, __le__ = _comparison(True, False), _comparison(True, True)

    def __eq__(self, other: Any) -> bool:
        if isinstance(other := _unboxed(other), float) and other.is_integer():
            other = int(other)
        if not _is_whole(other):
            return NotImplemented
        is_equal = self.example == example_of(other)
        self.tracer.note_zero(_gap(cast(int, self), other), is_equal)
        return is_equal

    def __neg__(self) -> Any:
        return 0 - self

    def __abs__(self) -> Any:
        return -self if self < 0 else self

    def __divmod__(self, other: Any) -> tuple[Any, Any]:
        return self // other, self % other

    def __rdivmod__(self, other: Any) -> tuple[Any, Any]:
        return other // self, other % self

    def __bool__(self) -> bool:
        return self != 0

    def __index__(self) -> int:
        self.tracer.note_zero(_shifted(self.formula, -self.example), True)
        return self.example

    def __repr__(self) -> str:
        return str(self.tracer.simplified(self.formula))

    def __format__(self, spec: str) -> str:
        return format(self.example, spec) if spec else repr(self)


def formula_of(size: int) -> Exact:
    """A size as data: equal ones are equal, and comparing them records nothing."""
    return size.tracer.simplified(size.formula) if isinstance(size, Traced) else int(size)


def example_of(size: int) -> int:
    """The size in the example, with no guard: for a choice that is right at any size."""
    return size.example if isinstance(size, Traced) else int(size)


def is_fixed(size: int) -> bool:
    """Whether it is the same number wherever the guards so far hold."""
    return type(size) is int or isinstance(formula_of(size), int)


def surely_equal(a: int, b: int) -> bool:
    """Whether two sizes are equal wherever the guards so far hold. It adds no guard."""
    return a == b if type(a) is type(b) is int else formula_of(a) == formula_of(b)
