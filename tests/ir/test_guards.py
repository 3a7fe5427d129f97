import itertools
import math
import operator
import random

import numpy as np
import pytest

from relaylite.ir.guards import Tracer, example_of, formula_of, is_fixed, surely_equal
from tests.ir.symbols import decisions, passes, value_at

STEPS = [
    *(operator.add, operator.sub, operator.mul, operator.floordiv, operator.mod) * 3,
    *(operator.lt, operator.le, operator.gt, operator.ge, operator.eq, operator.ne, min, max),
    lambda a, b: abs(a) - b,
    lambda a, b: -a if b else a,
    lambda a, b: a < b / 2,
    lambda a, b: divmod(a, b)[1],
    lambda a, b: int(a),
]


def run(seed, *sizes):
    """Every value of a random program."""
    rng = random.Random(seed)
    pool = [*sizes, *sizes, *rng.sample(range(-3, 7), 3)]
    for _ in range(10):
        try:
            pool.append(rng.choice(STEPS)(*rng.choices(pool, k=2)))
        except ZeroDivisionError:
            pool.append(0)
    return pool


@pytest.mark.parametrize("batch", range(10))
def test_a_trace_holds_wherever_its_guards_do(batch):
    points = [dict(zip("abc", point)) for point in itertools.product(range(7), repeat=3)]
    others = 0
    for seed in range(25 * batch, 25 * batch + 25):
        tracer, example = Tracer(), random.Random(-seed).choice(points)
        traced = run(seed, *[tracer.symbol(*pair) for pair in example.items()])
        assert list(map(example_of, traced)) == run(seed, *example.values())
        assert passes(tracer, example)
        for point in points:
            if passes(tracer, point):
                assert value_at(traced, point) == run(seed, *point.values()), (seed, point)
                others += point != example
    assert others > 50


@pytest.mark.parametrize(
    ("ask", "answer", "guards"),
    [
        (lambda a, b: a > 1 and a * b != b and a + b > 3 and bool(a), True, []),
        (lambda a, b: 2 * a == 2 * b + 1, False, []),
        (lambda a, b: a * b // b == a, True, []),
        (lambda a, b: a < b, False, ["a >= b"]),
        (lambda a, b: 4 * a <= 50, True, ["a <= 12"]),
        (lambda a, b: a < 90 and a < 20 and a < 50 and a != 30, True, ["a <= 19"]),
        (lambda a, b: a != b and b != a, True, ["b != a"]),
        (lambda a, b: a % 3, 0, ["a == 3 * (a // 3)"]),
        (lambda a, b: a == 2 * b and a + a == 4 * b, True, ["2 * b == a"]),
        (lambda a, b: len(range(a)) == a, True, ["a == 6"]),
        (lambda a, b: (a / 4, a >> 1, math.sqrt(b + 1)), (1.5, 3, 2), ["a == 6", "b == 3"]),
        (lambda a, b: a < math.inf and not a >= math.nan and a != 6.5, True, []),
        (lambda a, b: a in (None, "a"), False, []),
        (lambda a, b: a < np.float32(6.5), True, ["a <= 6"]),
        (lambda a, b: a == np.float32(6), True, ["a == 6"]),
        (lambda a, b: a * np.array(0.5), 3, ["a == 6"]),
        (lambda a, b: str(np.int64(2) * a + np.int32(1) + np.True_), "2 * a + 2", []),
        (lambda a, b: (a < np.array([1, 9])).tolist(), [False, True], ["a <= 8"]),
    ],
)
def test_guards(ask, answer, guards):
    tracer = Tracer()
    assert ask(tracer.symbol("a", 6), tracer.symbol("b", 3)) == answer
    assert sorted(decisions(tracer)) == guards


def test_sizes_of_0_and_1_are_numbers():
    tracer = Tracer()
    assert [type(tracer.symbol(name, n)) for n, name in enumerate("ab")] == [int, int]
    assert decisions(tracer) == ["a == 0", "b == 1"]


def test_questions_that_add_no_guard():
    tracer = Tracer()
    a, b = tracer.symbol("a", 4), tracer.symbol("b", 4)
    assert not surely_equal(a, b)
    assert not is_fixed(a)
    assert (example_of(a + b), str(formula_of(a + b)), decisions(tracer)) == (8, "a + b", [])
    assert a == b
    assert surely_equal(a, b)
    assert int(a) == 4
    assert is_fixed(b)


def test_a_traced_size_has_no_hash():
    with pytest.raises(TypeError):
        hash(Tracer().symbol("a", 2))


def test_a_closed_tracer_answers_only_what_its_guards_decide():
    tracer = Tracer()
    a = tracer.symbol("a", 6)
    assert a < 9
    tracer.is_closed = True
    assert a < 10
    with pytest.raises(AssertionError, match="decides nothing more"):
        _ = a < 8
