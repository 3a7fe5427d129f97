"""Formulas over ranges of sizes, and finding the sizes that no plan is for yet."""

import math
from collections.abc import Iterator, Mapping, Sequence
from functools import reduce
from typing import Any, TypeAlias

import numpy as np

from relaylite.errors import Error
from relaylite.ir.guards import LEAST_SYMBOL, Guard
from relaylite.ir.sizes import Atom, Exact, terms_of

Range: TypeAlias = tuple[int, int]  # both ends included
Box: TypeAlias = Mapping[str, Range]

_GRID = 1 << 16  # a box with no more points is tried at each of them
_MOST_BOXES = 20_000


def range_of(size: Exact, box: Box) -> Range:
    """Bounds that the size keeps to wherever it has a value. It need not reach them."""
    low = high = 0
    for factors, coefficient in terms_of(size):
        term = reduce(_times, [_factor_range(f, box) for f in factors], (coefficient, coefficient))
        low, high = low + term[0], high + term[1]
    return low, high


def _times(a: Range, b: Range) -> Range:
    corners = [x * y for x in a for y in b]
    return min(corners), max(corners)


def _factor_range(factor: str, box: Box) -> Range:
    if not isinstance(factor, Atom):
        return box[factor]
    ranges = [range_of(arg, box) for arg in factor.args]
    if factor.kind == "max":
        return max(low for low, _ in ranges), max(high for _, high in ranges)
    dividends, (low, high) = ranges
    divisors = [n for n in (low, high, -1, 1) if n and low <= n <= high] or [1]
    corners = [x // y for x in dividends for y in divisors]
    return min(corners), max(corners)


def _values(size: Exact, grid: Mapping[str, Any]) -> Any:
    def factor_values(factor: str) -> Any:
        if not isinstance(factor, Atom):
            return grid[factor]
        combine = np.maximum if factor.kind == "max" else np.floor_divide
        return reduce(combine, [_values(arg, grid) for arg in factor.args])

    return sum(math.prod(map(factor_values, factors), start=n) for factors, n in terms_of(size))


def verdict_on(guard: Guard, box: Box) -> bool | None:
    """Whether it holds in all of the box, or nowhere in it; None if its range does not tell."""
    low, high = range_of(guard.formula, box)
    if max(-low, high) >= 2**63:
        raise Error("with such bounds, arithmetic on the sizes would pass 64 bits")
    if guard.relation == ">=":
        return True if low >= 0 else False if high < 0 else None
    if low == high or not low <= 0 <= high:
        return (low == 0) == (guard.relation == "==")
    return None


def _undecided(regions: Sequence[Sequence[Guard]], box: Box) -> Iterator[list[Guard]]:
    """For each region that may reach into the box, the guards that it still depends on there."""
    for guards in regions:
        left = []
        for guard in guards:
            if (verdict := verdict_on(guard, box)) is False:
                break
            left += [guard] * (verdict is None)
        else:
            yield left


def _last_outside(regions: list[list[Guard]], box: Box) -> dict[str, int] | None:
    grid = dict(zip(box, np.ix_(*[np.arange(low, high + 1) for low, high in box.values()])))
    outside = np.ones([high + 1 - low for low, high in box.values()], bool)
    compare = {"==": np.equal, "!=": np.not_equal, ">=": np.greater_equal}
    with np.errstate(all="ignore"):  # an earlier guard rules out what divides by 0
        for guards in regions:
            holds = [compare[guard.relation](_values(guard.formula, grid), 0) for guard in guards]
            outside &= ~reduce(np.logical_and, holds)
    if not outside.any():
        return None
    return {name: box[name][0] + int(at) for name, at in zip(box, np.argwhere(outside)[-1])}


def _halves(box: Box, names: Sequence[str]) -> list[Box]:
    """Sizes of 0 and 1 are cut off first, since they always have plans of their own."""
    name = max(names, key=lambda n: (box[n][0] < LEAST_SYMBOL <= box[n][1], box[n][1] - box[n][0]))
    low, high = box[name]
    middle = LEAST_SYMBOL if low < LEAST_SYMBOL <= high else (low + high + 1) // 2
    return [{**box, name: (low, middle - 1)}, {**box, name: (middle, high)}]


def gaps(whole: Box, regions: Sequence[Sequence[Guard]]) -> Iterator[dict[str, int]]:
    """Sizes that pass the guards of no region, the largest first, until there are none.

    The caller adds a region for each before it asks for the next.
    """
    pending = [whole]
    for _ in range(_MOST_BOXES):
        if not pending:
            return
        box = pending.pop()
        if not all(near := list(_undecided(regions, box))):
            continue
        names = sorted({name for guards in near for g in guards for name in g.formula.symbols})
        if math.prod(box[name][1] + 1 - box[name][0] for name in names) > _GRID:
            pending += _halves(box, names)
        elif (found := _last_outside(near, {name: box[name] for name in names})) is not None:
            yield {name: high for name, (_, high) in box.items()} | found
            pending.append(box)
    raise Error("there are too many sizes to make sure that each has a plan: lower their bounds")
