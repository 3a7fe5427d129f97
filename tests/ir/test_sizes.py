import copy
import operator
import pickle
import random

import pytest

from relaylite.ir import sizes
from relaylite.ir.sizes import Formula
from tests.ir.symbols import evaluated

A, B = Formula.of("a"), Formula.of("b")
STEPS = [
    (sizes.add, operator.add),
    (sizes.subtract, operator.sub),
    (sizes.multiply, operator.mul),
    (sizes.floor_quotient, operator.floordiv),
    (lambda a, b: sizes.greatest([a, b]), max),
]


def drawn(rng, points):
    """Random formulas, each with its values at some points as Python's integers give them."""
    pool = [(Formula.of(name), [point[name] for point in points]) for name in "abc"]
    pool += [(n, [n] * len(points)) for n in rng.sample(range(-4, 9), 4)]
    for _ in range(25):
        (on_formulas, on_numbers), (a, xs), (b, ys) = rng.choice(STEPS), *rng.choices(pool, k=2)
        if on_numbers is operator.floordiv and 0 in ys:
            continue
        if (size := on_formulas(a, b)) is not None:
            pool.append((size, list(map(on_numbers, xs, ys))))
    return pool


@pytest.mark.parametrize("seed", range(40))
def test_formulas_agree_with_integers(seed):
    rng = random.Random(seed)
    points = [{name: rng.randrange(seed % 2, 7) for name in "abc"} for _ in range(6)]
    pool = drawn(rng, points)
    for size, values in pool:
        assert [evaluated(size, point) for point in points] == values
        assert sizes.substituted(size, points[0]) == values[0]
        assert (bound := sizes.lower_bound(size, seed % 2)) is None or bound <= min(values)
    for (a, xs), (b, ys) in zip(pool, rng.choices(pool, k=len(pool))):
        for decide, on_numbers in [(sizes.less, operator.lt), (sizes.equal, operator.eq)]:
            assert (said := decide(a, b)) is None or set(map(on_numbers, xs, ys)) == {said}
        for find, on_numbers in [(sizes.maximum, max), (sizes.minimum, min)]:
            if (found := find(a, b)) is not None:
                assert [evaluated(found, p) for p in points] == list(map(on_numbers, xs, ys))
        if (found := sizes.quotient(a, b)) is not None:
            assert [evaluated(found, p) * y for p, y in zip(points, ys)] == xs
        if b and (both := sizes.multiply(a, b)) is not None:
            assert sizes.quotient(both, b) in (a, None)


@pytest.mark.parametrize(
    ("size", "text"),
    [
        (sizes.subtract(3, A), "3 - a"),
        (sizes.multiply(sizes.add(A, B), sizes.subtract(A, B)), "a * a - b * b"),
        (sizes.quotient(sizes.product([A, B, 6]), sizes.multiply(B, 2)), "3 * a"),
        (sizes.floor_quotient(sizes.add(sizes.multiply(A, 2), 7), 4), "((a + 1) // 2) + 1"),
        (sizes.greatest([A, sizes.add(A, 1), 0, B]), "max(a + 1, b)"),
        (sizes.substituted(sizes.floor_quotient(A, 2), {"a": sizes.multiply(B, 4)}), "2 * b"),
        (sizes.subtract(A, A), "0"),
        (sizes.quotient(A, 2), "None"),
        (sizes.add(A, None), "None"),
    ],
)
def test_spelling(size, text):
    assert str(size) == text


def test_a_formula_that_keeps_growing_is_given_up():
    size = sizes.add(A, B)
    for _ in range(100):
        size = sizes.multiply(size, size)
    assert size is None


def test_a_copy_keeps_its_atoms():
    size = sizes.greatest([sizes.floor_quotient(A, 2), B])
    for twin in (copy.deepcopy(size), pickle.loads(pickle.dumps(size))):
        assert twin == size
        assert sizes.substituted(twin, {"a": 9, "b": 1}) == 4
