import itertools
import math

import numpy as np
import pytest

from tests.ops.contract import DTYPES, assert_gives, assert_refuses, floats, ints, op

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

NAN, INF = math.nan, math.inf


def test_every_dtype_converts_to_every_other():
    for source, target in itertools.product(DTYPES, repeat=2):
        data, expected = (np.array([0, 1]).astype(dtype) for dtype in (source, target))
        assert_gives(op("cast", dtype=target.name), [data], expected)
        assert_gives(op("cast_like"), [data, np.zeros((3, 0), target)], expected)


@pytest.mark.parametrize(
    ("data", "dtype", "expected"),
    [
        (floats([-1.9, 1.9, NAN]), "int32", [-1, 1, 0]),
        (floats([-INF, 2**31, 1e30]), "int32", [-(2**31), 2**31 - 1, 2**31 - 1]),
        (floats([-1e30, 2**63]), "int64", [-(2**63), 2**63 - 1]),
        (floats([-1, 2**63, INF]), "uint64", [0, 2**63, 2**64 - 1]),
        (floats([-1, 300], "float16"), "uint8", [255, 44]),
        (floats(-1), "uint32", 2**32 - 1),
        (ints([200, -129]), "int8", [-56, 127]),
        (ints([0, 256]), "bool", [0, 1]),
        (floats([-0.0, 0.1, NAN]), "bool", [0, 1, 1]),
        (floats([2049, 70000]), "float16", [2048, INF]),
        (floats([1 + 2**-11 + 2**-40], "float64"), "float16", [1 + 2**-10]),  # rounded once
    ],
)
def test_cast(data, dtype, expected):
    assert_gives(op("cast", dtype=dtype), [data], np.array(expected, dtype))


def test_reinterpret():
    assert_gives(op("reinterpret", dtype="uint32"), [floats([1])], ints([0x3F800000], "uint32"))
    assert_gives(op("reinterpret", dtype="float16"), [ints(0x3C00, "int16")], floats(1, "float16"))
    assert_refuses(op("reinterpret", dtype="int8"), [floats([1])], "as wide as float32")
    assert_refuses(op("reinterpret", dtype="bool"), [ints([2], "int8")], "a numeric dtype")


@pytest.mark.parametrize(
    ("name", "expected"), [("copy", [NAN, INF]), ("zeros_like", [0, 0]), ("ones_like", [1, 1])]
)
def test_values_that_are_kept_or_ignored(name, expected):
    assert_gives(op(name), [floats([NAN, INF], "float16")], floats(expected, "float16"))
