import itertools
import math
import operator
from fractions import Fraction

import numpy as np
import pytest

from tests.ops.contract import assert_gives, assert_refuses, floats, ints, op, ramp, typed

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

NAN, INF = math.nan, math.inf


def truncated(a, b):
    return int(Fraction(a, b)) if b else 0


# On Python's own integers, before wrapping.
EXACT = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "maximum": max,
    "minimum": min,
    "divide": truncated,
    "trunc_divide": truncated,
    "floor_divide": lambda a, b: a // b if b else 0,
    "mod": lambda a, b: a - b * truncated(a, b) if b else 0,
    "trunc_mod": lambda a, b: a - b * truncated(a, b) if b else 0,
    "floor_mod": lambda a, b: a % b if b else 0,
    "power": lambda a, b: pow(a, b, 2**64) if b >= 0 else a ** (b % 2) * (abs(a) == 1),
    "bitwise_and": operator.and_,
    "bitwise_or": operator.or_,
    "bitwise_xor": operator.xor,
    "left_shift": lambda a, b: a << b if 0 <= b < 64 else 0,
    "right_shift": lambda a, b: a >> (b if 0 <= b < 64 else 64),
}
COMPARISONS = {
    "equal": operator.eq,
    "not_equal": operator.ne,
    "less": operator.lt,
    "less_equal": operator.le,
    "greater": operator.gt,
    "greater_equal": operator.ge,
}


def table(function, values):
    return [[function(a, b) for b in values] for a in values]


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int32", "int64", "uint64"])
@pytest.mark.parametrize("name", EXACT)
def test_integers_are_exact_and_wrap(name, dtype):
    info = np.iinfo(dtype)
    values = [x for x in (info.min, -7, -2, -1, 0, 1, 2, 7, 40, info.max) if x >= info.min]
    wrapped = table(lambda a, b: EXACT[name](a, b) % 2**64, values)
    vector = ints(values, dtype)
    assert_gives(op(name), [vector[:, None], vector], ints(wrapped, "uint64").astype(dtype))


@pytest.mark.parametrize("name", COMPARISONS)
def test_comparisons(name):
    values = [-INF, -0.0, 0.0, 1.5, NAN]
    expected = ints(table(COMPARISONS[name], values), "bool")
    assert_gives(op(name), [floats(values)[:, None], floats(values)], expected)


@pytest.mark.parametrize("name", ["and", "or", "xor"])
def test_logic(name):
    values = ints([0, 1], "bool")
    expected = ints(table(EXACT[f"bitwise_{name}"], [0, 1]), "bool")
    assert_gives(op(f"logical_{name}"), [values[:, None], values], expected)


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
@pytest.mark.parametrize(
    ("name", "lhs", "rhs", "expected"),
    [
        ("divide", [7, -1, 0], [2, 0, 0], [3.5, -INF, NAN]),
        ("trunc_divide", [7, -7], [2, 2], [3, -3]),
        ("floor_divide", [7, -7], [2, 2], [3, -4]),
        ("mod", [-7.5, 7.5], [2, -2], [-1.5, 1.5]),
        ("floor_mod", [-7.5, 7.5], [2, -2], [0.5, -0.5]),
        ("power", [4, -2, -2], [-0.5, 3, 0.5], [0.5, -8, NAN]),
        ("maximum", [1, NAN, 1], [2, 1, NAN], [2, NAN, NAN]),
        ("minimum", [1, NAN, 1], [2, 1, NAN], [1, NAN, NAN]),
        ("multiply", [INF, 1.5], [0, 2], [NAN, 3]),
    ],
)
def test_floats(name, lhs, rhs, expected, dtype):
    assert_gives(op(name), [floats(lhs, dtype), floats(rhs, dtype)], floats(expected, dtype))


def test_where_broadcasts_all_three_and_takes_integer_conditions():
    operands = [ints([[0], [256]]), floats([1, 2]), floats(NAN)]
    assert_gives(op("where"), operands, floats([[NAN, NAN], [1, 2]]))


@pytest.mark.parametrize(
    ("a", "b", "result"),
    [
        ("n", "n", "n"),
        ("n", 1, "n"),
        ("n", "m", None),
        ("n", None, None),
        ("n", 3, 3),
        (None, 0, 0),
    ],
)
def test_open_sizes_broadcast(a, b, result):
    for lhs, rhs in itertools.permutations([typed(2, a), typed(b)]):
        assert op("add").infer(lhs, rhs) == typed(2, result)


@pytest.mark.parametrize(
    ("name", "lhs", "rhs", "message"),
    [
        ("add", ramp(2), ramp(3), "expected shapes that broadcast, found (2) and (3)"),
        ("add", floats(1), ints(1), "use cast"),
        ("subtract", ints(1, "bool"), ints(1, "bool"), "expected numbers"),
        ("logical_and", ints(1), ints(1), "expected bool"),
        ("left_shift", floats(1), floats(1), "expected integers"),
    ],
)
def test_refusals(name, lhs, rhs, message):
    assert_refuses(op(name), [lhs, rhs], message)
