import numpy as np
import pytest

from tests.ops.contract import DTYPES, assert_gives, assert_refuses, floats, ints, op, ramp


@pytest.mark.parametrize(
    ("operator", "others", "expected"),
    [
        (op("cumsum"), [], [1, 3, 6, 10]),
        (op("cumsum", axis=0, exclusive=None), [], [[1, 2], [4, 6]]),
        (op("cumsum", axis=-1, exclusive=1), [], [[0, 1], [0, 3]]),
        (op("cumprod"), [], [1, 2, 6, 24]),
        (op("cumprod", axis=0, exclusive=True), [], [[1, 1], [1, 2]]),
        (op("collapse_sum_like"), [floats([0, 0])], [4, 6]),
        (op("collapse_sum_like"), [floats(0)], 10),
        (op("collapse_sum_like"), [ramp(2, 2)], [[1, 2], [3, 4]]),
        (op("collapse_sum_to", shape=(2, 1)), [ints([2, 1])], [[3], [7]]),
    ],
)
def test_every_dtype(operator, others, expected):
    for dtype in DTYPES:
        assert_gives(operator, [ramp(2, 2, dtype=dtype), *others], ints(expected).astype(dtype))


@pytest.mark.parametrize(
    ("operator", "data", "expected"),
    [
        (op("cumsum"), ints([100, 100], "int8"), ints([100, -56], "int8")),
        (op("cumsum"), ints([2**63, 2**63 - 1], "uint64"), ints([2**63, 2**64 - 1], "uint64")),
        (op("cumsum", dtype="int32"), floats([0.9, 1.9]), ints([0, 1])),
        (op("cumsum", dtype="int32"), ints([1, 0, 1], "bool"), ints([1, 1, 2])),
        (op("cumsum"), floats([2**24, 1, 1]), floats([2**24, 2**24, 2**24 + 2])),
        (op("cumsum", exclusive=True), floats([1, np.inf]), floats([0, 1])),
        (op("cumsum", exclusive=True), ramp(0), ramp(0)),
        (op("cumprod"), ints(3), ints([3])),
        (op("cumprod", dtype="int32"), ints([100, 3], "int8"), ints([100, 300])),
    ],
)
def test_values(operator, data, expected):
    assert_gives(operator, [data], expected)


def test_collapsing_an_empty_axis_gives_zeros():
    assert_gives(op("collapse_sum_like"), [ramp(0, 2), ramp(1, 2)], ints([[0, 0]]))


def test_refusals():
    assert_refuses(op("cumsum", axis=1), [ramp(2)], "an axis from -1 to 0")
    assert_refuses(op("collapse_sum_like"), [ramp(2, 3), ramp(2)], "broadcasts to (2, 3)")
    assert_refuses(op("collapse_sum_to", shape=(1, 2)), [ramp(2), ramp(2)], "broadcasts to (2)")
