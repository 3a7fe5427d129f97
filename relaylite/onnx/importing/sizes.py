"""Sizes as polynomials in symbols, each of which is some tensor's size and so never negative.

Every function takes None for a number of which nothing is known, and gives None if it cannot tell.
"""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from functools import reduce
from typing import TypeAlias

Symbols: TypeAlias = tuple[str, ...]
_MOST_FACTORS = 32


@dataclass(frozen=True)
class Formula:
    """A sum of terms, each a coefficient times a product of symbols. It is not a plain number."""

    terms: tuple[tuple[Symbols, int], ...]

    @staticmethod
    def of(symbol: str) -> "Formula":
        return Formula((((symbol,), 1),))

    @property
    def symbols(self) -> set[str]:
        return {symbol for symbols, _ in self.terms for symbol in symbols}


Size: TypeAlias = int | Formula | None


def _terms(size: int | Formula) -> tuple[tuple[Symbols, int], ...]:
    return size.terms if isinstance(size, Formula) else (((), size),)


def _summed(terms: Iterable[tuple[Symbols, int]]) -> Size:
    totals = Counter[Symbols]()
    for symbols, coefficient in terms:
        totals[tuple(sorted(symbols))] += coefficient
    kept = sorted((symbols, total) for symbols, total in totals.items() if total)
    if sum(len(symbols) for symbols, _ in kept) > _MOST_FACTORS:
        return None
    if not all(-(2**63) <= total < 2**63 for _, total in kept):
        return None
    return Formula(tuple(kept)) if any(symbols for symbols, _ in kept) else totals[()]


def add(a: Size, b: Size) -> Size:
    return None if a is None or b is None else _summed([*_terms(a), *_terms(b)])


def multiply(a: Size, b: Size) -> Size:
    if a is None or b is None:
        return None
    return _summed((x + y, m * n) for x, m in _terms(a) for y, n in _terms(b))


def subtract(a: Size, b: Size) -> Size:
    return add(a, multiply(b, -1))


def total(sizes: Iterable[Size]) -> Size:
    return reduce(add, [0, *sizes])


def product(sizes: Iterable[Size]) -> Size:
    return reduce(multiply, [1, *sizes])


def quotient(a: Size, b: Size) -> Size:
    """a / b, where that surely leaves no remainder."""
    if a is None or not b or len(_terms(b)) > 1:
        return None
    ((divisors, number),), terms = _terms(b), []
    for symbols, coefficient in _terms(a):
        if coefficient % number or Counter(divisors) - Counter(symbols):
            return None
        terms.append(
            (tuple((Counter(symbols) - Counter(divisors)).elements()), coefficient // number)
        )
    return _summed(terms)


def at_least(a: Size, b: Size) -> bool:
    """Whether a >= b for sure."""
    gap = subtract(a, b)
    return gap is not None and all(coefficient >= 0 for _, coefficient in _terms(gap))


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
