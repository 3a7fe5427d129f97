"""Ranges of formulas, and covering sizes with guards, against trying every size."""

import itertools
import random

import pytest

from relaylite.errors import Error
from relaylite.ir import sizes
from relaylite.ir.guards import Tracer
from relaylite.ir.sizes import Formula
from relaylite.standalone import ranges

BOX = {"a": (0, 23), "b": (0, 17)}
POINTS = [{"a": a, "b": b} for a, b in itertools.product(range(24), range(18))]


def drawn(rng, depth):
    if not depth:
        return rng.choice([Formula.of("a"), Formula.of("b"), rng.randint(-5, 9)])
    left, right = drawn(rng, depth - 1), drawn(rng, depth - 1)
    combine = rng.choice([sizes.add, sizes.subtract, sizes.multiply, sizes.floor_quotient, None])
    if combine is sizes.floor_quotient and right == 0:
        return left
    return combine(left, right) if combine else sizes.greatest([left, right])


@pytest.mark.parametrize("seed", range(40))
def test_a_formula_keeps_to_its_range(seed):
    size = drawn(random.Random(seed), 3)
    (low, high), code = ranges.range_of(size, BOX), compile(str(size), "", "eval")
    for point in POINTS:
        try:
            assert low <= eval(code, dict(point)) <= high
        except ZeroDivisionError:
            continue


def covering(box, decide):
    regions, outcomes = [], []
    for point in ranges.gaps(box, regions):
        tracer = Tracer()
        outcomes.append(decide(*[tracer.symbol(*pair) for pair in point.items()]))
        regions.append(list(tracer.guards))
    return list(zip(regions, outcomes))


def awkward(a, b):
    return a == b + 3, a % 4 == 1, b > 0 and a // b > 2, a * b > 200


@pytest.mark.parametrize("grid", [1, 30, 1 << 16])
def test_every_size_is_in_a_region_that_decides_as_it_does(grid, monkeypatch):
    monkeypatch.setattr(ranges, "_GRID", grid)
    found = covering(BOX, awkward)
    tests = [(compile(" and ".join(map(str, g)), "", "eval"), outcome) for g, outcome in found]
    for point in POINTS:
        assert {outcome for test, outcome in tests if eval(test, dict(point))} == {awkward(**point)}


def test_large_bounds_take_few_steps():
    box = dict.fromkeys("abc", (0, 10**6))
    assert len(covering(box, lambda a, b, c: a > 512)) == 4 * 3 * 3
    with pytest.raises(Error, match="would pass 64 bits"):
        covering(box, lambda a, b, c: a * a * b * c % 7 > 3)
