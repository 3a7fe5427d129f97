import math
import statistics

import numpy as np
import pytest

from tests.ops.contract import assert_gives, assert_refuses, call, floats, ints, op, ramp
from tests.support import assert_same

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

NAN, INF = math.nan, math.inf
DATA = ramp(2, 3, 4) * 5 % 7 - 3
AXES = [
    ({}, (0, 1, 2)),
    ({"axis": -2}, (1,)),
    ({"axis": (2, 0)}, (0, 2)),
    ({"axis": 1, "exclude": True}, (0, 2)),
    ({"axis": (0, 1, 2), "exclude": True}, ()),
]


def folded(data, axes, fold, keepdims):
    """`fold` of the list of elements that go into each result, in row-major order."""
    shape = [1 if axis in axes else size for axis, size in enumerate(data.shape)]
    results = [
        fold(
            data[*(slice(None) if axis in axes else i for axis, i in enumerate(at))]
            .ravel()
            .tolist()
        )
        for at in np.ndindex(*shape)
    ]
    return np.reshape(results, shape) if keepdims else np.reshape(results, shape).squeeze(axes)


@pytest.mark.parametrize("keepdims", [False, True])
@pytest.mark.parametrize(("attributes", "axes"), AXES)
@pytest.mark.parametrize(
    ("name", "extra", "fold"),
    [
        ("sum", {}, sum),
        ("mean", {}, lambda items: int(statistics.mean(items))),
        ("prod", {}, math.prod),
        ("max", {}, max),
        ("min", {}, min),
        ("all", {}, all),
        ("any", {}, any),
        ("argmax", {}, lambda items: items.index(max(items))),
        ("argmin", {}, lambda items: items.index(min(items))),
        ("argmax", {"select_last_index": True}, lambda items: max(zip(items, range(99)))[1]),
    ],
)
def test_against_lists(name, extra, fold, attributes, axes, keepdims):
    data = DATA > 0 if name in ("all", "any") else DATA
    expected = folded(data, axes, fold, keepdims).astype(data.dtype)
    assert_gives(op(name, keepdims=keepdims, **attributes, **extra), [data], expected)


@pytest.mark.parametrize(("attributes", "axes"), AXES[:-1])
@pytest.mark.parametrize(
    ("unbiased", "fold"), [(0, statistics.pvariance), (1, statistics.variance)]
)
def test_variance(attributes, axes, unbiased, fold):
    data = DATA.astype("float64")
    operator = op("variance", unbiased=unbiased, **attributes)
    found = call(operator, data, folded(data, axes, statistics.mean, True))
    assert_same(found, folded(data, axes, fold, False), 1e-14)


@pytest.mark.parametrize(
    ("name", "data", "expected"),
    [
        ("sum", ints([100, 100], "int8"), ints(-56, "int8")),
        ("prod", ints([16, 17], "uint8"), ints(16, "uint8")),
        ("mean", ints([2**62 + 2, 1], "int64"), ints(2**61 + 1, "int64")),
        ("mean", floats([60000, 60000], "float16"), floats(60000, "float16")),
        ("max", floats([1, NAN, 2]), floats(NAN)),
        ("argmax", floats([1, NAN, 2]), ints(1)),
        ("argmax", ints([0, 0], "uint8"), ints(0)),
        ("argmin", floats([INF, INF]), ints(0)),
        ("sum", floats([]), floats(0)),
        ("mean", floats([]), floats(NAN)),
        ("max", floats([]), floats(-INF)),
        ("min", ints([], "int8"), ints(127, "int8")),
    ],
)
def test_edge_values(name, data, expected):
    assert_gives(op(name), [data], expected)


def test_a_sum_down_columns_loses_no_small_terms():
    data = floats([[2**24] * 2] + [[1, 1]] * 100)
    assert_same(op("sum", axis=0).evaluate(np, data), floats([2**24 + 100] * 2))


@pytest.mark.parametrize(
    ("operator", "operands", "message"),
    [
        (op("sum", axis=3), [DATA], "an axis from -3 to 2"),
        (op("sum", axis=(0, -3)), [DATA], "distinct axes"),
        (op("all"), [DATA], "expected bool"),
        (op("argmax", axis=0), [DATA[:0]], "expected elements to choose from"),
        (op("variance", axis=0), [DATA, DATA[0]], "mean: expected shape (1, 3, 4)"),
    ],
)
def test_refusals(operator, operands, message):
    assert_refuses(operator, operands, message)
