"""Sizes as formulas: polynomials in symbols, with floor division.

A symbol is some tensor's size, and so never negative. The functions that compare take None for a
number of which nothing is known, and give None where they cannot tell.
"""

import math
from collections import Counter
from collections.abc import Iterable, Mapping
from functools import lru_cache, reduce
from typing import Any, Literal, Self, TypeAlias

Factors: TypeAlias = tuple[str, ...]  # symbols and atoms, sorted
Terms: TypeAlias = tuple[tuple[Factors, int], ...]
# Past this many characters a formula is given up, since products of sums can double at each step.
_LONGEST = 600


class Atom(str):
    """A factor that is no polynomial. Its text, which is Python, tells it from others."""

    kind: Literal["//", "max"]
    args: tuple["Exact", ...]

    def __new__(cls, kind: Literal["//", "max"], *args: "Exact") -> Self:
        if kind == "max":
            text = f"max({', '.join(map(str, args))})"
        else:
            text = f"({' // '.join(map(_enclosed, args))})"
        atom = super().__new__(cls, text)
        atom.kind, atom.args = kind, args
        return atom

    def __getnewargs__(self) -> tuple[Any, ...]:
        return self.kind, *self.args


def _enclosed(size: "Exact") -> str:
    return text if (text := str(size)).isidentifier() or text.isdigit() else f"({text})"


class Formula:
    """A sum of terms, each a coefficient times a product of factors. It is not a plain number."""

    __slots__ = ("_hash", "terms")

    def __init__(self, terms: Terms) -> None:
        self.terms, self._hash = terms, hash(terms)

    @staticmethod
    def of(factor: str) -> "Formula":
        return Formula((((factor,), 1),))

    @property
    def symbols(self) -> set[str]:
        found = set[str]()
        for factor in {factor for factors, _ in self.terms for factor in factors}:
            if isinstance(factor, Atom):
                found.update(*[arg.symbols for arg in factor.args if isinstance(arg, Formula)])
            else:
                found.add(factor)
        return found

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Formula) and self.terms == other.terms

    def __hash__(self) -> int:
        return self._hash

    def __repr__(self) -> str:
        text = ""
        for factors, coefficient in sorted(self.terms, key=lambda term: (term[1] < 0, not term[0])):
            number = [str(abs(coefficient))] if abs(coefficient) != 1 or not factors else []
            text += f" {'-' if coefficient < 0 else '+'} {' * '.join([*number, *factors])}"
        return text[3:] if text[1] == "+" else f"-{text[3:]}"


Exact: TypeAlias = int | Formula
Size: TypeAlias = Exact | None


def terms_of(size: Exact) -> Terms:
    return size.terms if isinstance(size, Formula) else (((), size),) if size else ()


def summed(terms: Iterable[tuple[Factors, int]]) -> Exact:
    totals: dict[Factors, int] = {}
    for factors, coefficient in terms:
        totals[factors] = totals.get(factors, 0) + coefficient
    kept = sorted(term for term in totals.items() if term[1])
    return Formula(tuple(kept)) if kept and kept[-1][0] else totals.get((), 0)


def _if_short(size: Exact) -> Size:
    terms = terms_of(size)
    fits = all(-(2**63) <= coefficient < 2**63 for _, coefficient in terms)
    length = sum(len(factor) + 3 for factors, _ in terms for factor in factors)
    return size if fits and length <= _LONGEST else None


@lru_cache(maxsize=4096)
def _sum(a: Exact, b: Exact) -> Size:
    return _if_short(summed([*terms_of(a), *terms_of(b)]))


@lru_cache(maxsize=4096)
def _product(a: Exact, b: Exact) -> Size:
    pairs = [(tuple(sorted(x + y)), m * n) for x, m in terms_of(a) for y, n in terms_of(b)]
    return _if_short(summed(pairs))


def add(a: Size, b: Size) -> Size:
    return None if a is None or b is None else _sum(a, b)


def multiply(a: Size, b: Size) -> Size:
    return None if a is None or b is None else _product(a, b)


def subtract(a: Size, b: Size) -> Size:
    return add(a, multiply(b, -1))


def total(sizes: Iterable[Size]) -> Size:
    return reduce(add, [0, *sizes])


def product(sizes: Iterable[Size]) -> Size:
    return reduce(multiply, [1, *sizes])


@lru_cache(maxsize=4096)
def quotient(a: Size, b: Size) -> Size:
    """a / b, where that surely leaves no remainder. This is long division."""
    if a is None or not b:
        return None
    (divisors, number), result = _leading(b), []
    while a:
        factors, coefficient = _leading(a)
        if coefficient % number or Counter(divisors) - Counter(factors):
            return None
        rest = tuple((Counter(factors) - Counter(divisors)).elements())
        result.append(term := (rest, coefficient // number))
        a = subtract(a, multiply(summed([term]), b))
    return None if a is None else summed(result)


def _leading(size: Exact) -> tuple[Factors, int]:
    return max(terms_of(size), key=lambda term: (len(term[0]), term[0]))


@lru_cache(maxsize=4096)
def floor_quotient(a: Exact, b: Exact) -> Size:
    """a // b, for a `b` that is not 0."""
    if isinstance(a, int) and isinstance(b, int):
        return a // b
    if (exact := quotient(a, b)) is not None:
        return exact
    if isinstance(b, Formula) or b < 0:
        return _if_short(Formula.of(Atom("//", a, b)))
    # What divides evenly is taken out, so that equal quotients are spelled alike.
    whole = [(factors, n // b) for factors, n in terms_of(a) if not (factors and n % b)]
    rest = [(factors, n if factors else n % b) for factors, n in terms_of(a) if n % b]
    common = math.gcd(b, *[n for factors, n in rest if factors])
    inner = summed([(factors, n // common) for factors, n in rest])
    atom = Formula.of(Atom("//", inner, b // common)) if isinstance(inner, Formula) else 0
    return add(summed(whole), atom)


def greatest(sizes: Iterable[Exact]) -> Exact:
    """The maximum of one size or more, without those that another surely covers."""
    kept: list[Exact] = []
    for size in sizes:
        if not any(at_least(other, size) for other in kept):
            kept = [*(other for other in kept if not at_least(size, other)), size]
    return kept[0] if len(kept) == 1 else Formula.of(Atom("max", *kept))


def substituted(size: Exact, values: Mapping[str, Exact]) -> Size:
    """The size with some symbols replaced. With a number for each, that is its value."""
    if not isinstance(size, Formula):
        return size
    return total(
        product([coefficient, *[_factor_with(factor, values) for factor in factors]])
        for factors, coefficient in size.terms
    )


def _factor_with(factor: str, values: Mapping[str, Exact]) -> Size:
    if not isinstance(factor, Atom):
        return values[factor] if factor in values else Formula.of(factor)
    args = [new for arg in factor.args if (new := substituted(arg, values)) is not None]
    if len(args) < len(factor.args):
        return None
    return greatest(args) if factor.kind == "max" else floor_quotient(*args)


@lru_cache(maxsize=4096)
def lower_bound(size: Exact, least: int = 0) -> int | None:
    """A number that the size never goes under, if no symbol goes under `least`."""
    bound = 0
    for factors, term in terms_of(size):
        for factor in factors:
            low = _atom_bound(factor, least) if isinstance(factor, Atom) else least
            if low is None or term < 0:
                return None
            term *= low
        bound += term
    return bound


def _atom_bound(atom: Atom, least: int) -> int | None:
    bounds = [low for arg in atom.args if (low := lower_bound(arg, least)) is not None and low >= 0]
    if atom.kind == "max":
        return max(bounds, default=None)
    if len(bounds) < 2:
        return None
    return bounds[0] // divisor if isinstance(divisor := atom.args[1], int) else 0


def at_least(a: Size, b: Size) -> bool:
    """Whether a >= b for sure."""
    gap = subtract(a, b)
    return gap is not None and (bound := lower_bound(gap)) is not None and bound >= 0


def less(a: Size, b: Size) -> bool | None:
    return False if at_least(a, b) else True if at_least(b, add(a, 1)) else None


def equal(a: Size, b: Size) -> bool | None:
    return True if same(a, b) else False if less(a, b) or less(b, a) else None


def same(a: Size, b: Size) -> bool:
    """Whether a == b for sure."""
    return a is not None and a == b


def maximum(a: Size, b: Size) -> Size:
    return a if at_least(a, b) else b if at_least(b, a) else None


def minimum(a: Size, b: Size) -> Size:
    return b if at_least(a, b) else a if at_least(b, a) else None
