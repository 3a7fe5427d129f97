import math

import numpy as np
import pytest

from tests.ops.contract import assert_gives, assert_refuses, call, floats, ints, op, typed
from tests.support import assert_same

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

NAN, INF = math.nan, math.inf
IN_MATH = "exp erf log log2 log10 sqrt sin cos tan sinh cosh tanh asin acos atan asinh acosh atanh"
FUNCTIONS = {name: getattr(math, name) for name in IN_MATH.split()} | {
    "fast_exp": math.exp,
    "fast_erf": math.erf,
    "fast_tanh": math.tanh,
    "rsqrt": lambda x: x**-0.5,
    "sigmoid": lambda x: 1 / (1 + math.exp(-x)),
}


@pytest.mark.parametrize(
    ("dtype", "tolerance"),
    [("float64", 1e-14), ("float32", 1e-6), ("float16", 1e-3), ("bfloat16", 8e-3)],
)
@pytest.mark.parametrize("name", FUNCTIONS)
def test_functions_of_floats(name, dtype, tolerance):
    values, dtype = (
        [x + (name == "acosh") for x in (0.125, 0.5, 0.875)],
        typed(dtype=dtype).dtype.numpy,
    )
    expected = floats([FUNCTIONS[name](x) for x in values], dtype)
    assert_same(call(op(name), floats(values, dtype)), expected, tolerance)


@pytest.mark.parametrize(
    ("operator", "data", "expected"),
    [
        (op("round"), floats([-2.5, 0.5, 0.49999997, 2**23 + 1, INF]), [-3, 1, 0, 2**23 + 1, INF]),
        (op("floor"), floats([-1.5, 1.5]), [-2, 1]),
        (op("ceil"), floats([-1.5, 1.5]), [-1, 2]),
        (op("trunc"), floats([-1.5, 1.5]), [-1, 1]),
        (op("floor"), ints([2**62 + 1], "int64"), [2**62 + 1]),
        (op("round"), ints([2**62 + 1], "int64"), [2**62 + 1]),
        (op("abs"), ints([-128, -3], "int8"), [-128, 3]),
        (op("negative"), ints([0, 1], "uint8"), [0, 255]),
        (op("sign"), floats([-3, 0, INF, NAN]), [-1, 0, 1, NAN]),
        (op("sigmoid"), floats([-1000, 1000, NAN]), [0, 1, NAN]),
        (op("log"), floats([-1, 0]), [NAN, -INF]),
        (op("logical_not"), ints([0, 1], "bool"), [1, 0]),
        (op("bitwise_not"), ints([0, -6]), [-1, 5]),
        (op("nn.relu"), floats([-INF, 2, NAN]), [0, 2, NAN]),
        (op("nn.relu"), ints(-4), 0),
        (op("nn.leaky_relu"), floats([-4, 4]), [-1, 4]),
        (op("nn.leaky_relu", alpha=3), floats([-4, 4]), [-12, 4]),
        (op("clip", a_min=0, a_max=6), floats([-1, 3, INF, NAN]), [0, 3, 6, NAN]),
        (op("clip", a_min=-1.5, a_max=2.9), ints([-5, 5]), [-1, 2]),
        (op("clip", a_min=-INF, a_max=1000), ints([0, 255], "uint8"), [0, 255]),
    ],
)
def test_edge_values(operator, data, expected):
    assert_gives(operator, [data], np.array(expected, data.dtype))


@pytest.mark.parametrize(
    ("name", "expected"), [("isnan", [0, 0, 1]), ("isinf", [0, 1, 0]), ("isfinite", [1, 0, 0])]
)
def test_classes_of_floats(name, expected):
    assert_gives(op(name), [floats([1, -INF, NAN], "float16")], ints(expected, "bool"))
    assert_gives(op(name), [ints([1])], ints(expected[:1], "bool"))


@pytest.mark.parametrize(
    ("operator", "data", "message"),
    [
        (op("exp"), ints(1), "expected floating point"),
        (op("negative"), ints(1, "bool"), "expected numbers"),
        (op("logical_not"), ints(1), "expected bool"),
        (op("bitwise_not"), floats(1), "expected integers"),
        (op("clip", a_min=NAN, a_max=1), floats(1), "a_min: expected a number"),
    ],
)
def test_refusals(operator, data, message):
    assert_refuses(operator, [data], message)
