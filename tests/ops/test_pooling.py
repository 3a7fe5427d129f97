import itertools
import math

import numpy as np
import pytest

from tests.ops.contract import assert_gives, assert_refuses, call, floats, ints, op
from tests.support import assert_same, normal


def windows(extent, taps, stride, dilation, begin, end, ceil_mode):
    """For each window along one axis: the positions inside the data, and their padded count."""
    steps = (extent + begin + end - (taps - 1) * dilation - 1) / stride
    for window in range((math.ceil if ceil_mode else math.floor)(steps) + 1):
        positions = [window * stride - begin + tap * dilation for tap in range(taps)]
        yield [p for p in positions if 0 <= p < extent], sum(p < extent + end for p in positions)


def reference(data, axes, kind):
    result = np.zeros((*data.shape[:2], *map(len, axes)), "float32")
    for at in np.ndindex(result.shape[2:]):
        positions, counts = zip(*(axis[i] for axis, i in zip(axes, at)))
        values = np.array([data[:, :, *place] for place in itertools.product(*positions)])
        count = math.prod(counts) if kind == "padded" else len(values)
        result[:, :, *at] = values.max(axis=0) if kind == "max" else values.sum(axis=0) / count
    return result


@pytest.mark.parametrize("ceil_mode", [False, True])
@pytest.mark.parametrize("kind", ["max", "avg", "padded"])
@pytest.mark.parametrize(
    "axes",  # extent, taps, stride, dilation, begin, end
    [
        [(7, 3, 2, 1, 1, 0)],
        [(9, 6, 2, 1, 2, 1)],
        [(6, 3, 2, 1, 1, 1), (7, 2, 3, 2, 0, 1)],
        [(4, 2, 1, 1, 0, 1), (5, 3, 3, 1, 1, 0), (3, 3, 1, 1, 0, 0)],
    ],
)
def test_windows_against_loops(axes, kind, ceil_mode):
    extents, taps, strides, dilation, begin, end = zip(*axes)
    attributes = {"pool_size": taps, "strides": strides, "dilation": dilation}
    attributes |= {"count_include_pad": True} if kind == "padded" else {}
    name = f"nn.{'max' if kind == 'max' else 'avg'}_pool{len(axes)}d"
    operator = op(name, padding=begin + end, ceil_mode=ceil_mode, **attributes)
    data = normal(2, 2, *extents) - 3
    expected = reference(data, [list(windows(*axis, ceil_mode)) for axis in axes], kind)
    assert_same(call(operator, data), expected, 1e-6)


@pytest.mark.parametrize("kind", ["max", "avg"])
@pytest.mark.parametrize(
    ("extents", "sizes"), [((7,), (3,)), ((6, 2), (3, 5)), ((5, 4, 11), (1, 4, 4))]
)
def test_adaptive_against_loops(extents, sizes, kind):
    data = normal(2, 2, *extents)
    axes = [
        [(range(i * n // m, math.ceil((i + 1) * n / m)), 0) for i in range(m)]
        for n, m in zip(extents, sizes)
    ]
    operator = op(f"nn.adaptive_{kind}_pool{len(sizes)}d", output_size=sizes)
    assert_same(call(operator, data), reference(data, axes, kind), 1e-6)


@pytest.mark.parametrize("output_size", [None, ()])
def test_no_output_size_keeps_the_data(output_size):
    data = normal(1, 2, 3, 4)
    assert_gives(op("nn.adaptive_avg_pool2d", output_size=output_size), [data], data)


@pytest.mark.parametrize(("kind", "fold"), [("max", np.max), ("avg", np.mean)])
@pytest.mark.parametrize(
    ("layout", "shape", "axes"),
    [
        ("NCHW", (0, 2, 3, 4), (2, 3)),
        ("NHWC", (2, 3, 4, 5), (1, 2)),
        ("NCHW4c", (1, 2, 3, 3, 4), (2, 3)),
    ],
)
def test_global_pools_in_any_layout(kind, fold, layout, shape, axes):
    found = call(op(f"nn.global_{kind}_pool2d", layout=layout), data := normal(*shape))
    assert_same(found, fold(data, axis=axes, keepdims=True), 1e-6)


@pytest.mark.parametrize(
    ("name", "attributes", "data", "expected"),
    [
        ("nn.avg_pool1d", {}, ints([-4, -3, 2, 5]), [-3, 3]),
        ("nn.avg_pool1d", {}, ints([200, 201], "uint8"), [200]),
        ("nn.avg_pool1d", {}, floats([60000, 60000], "float16"), [60000]),
        ("nn.max_pool1d", {"padding": 1}, ints([-128, -7], "int8"), [-128, -7]),
        ("nn.max_pool1d", {}, floats([1, np.nan, -np.inf, -np.inf]), [np.nan, -np.inf]),
        # The last window starts in the padding.
        ("nn.max_pool1d", {"padding": (0, 1), "ceil_mode": True}, floats([1, 2]), [2, -np.inf]),
        ("nn.avg_pool1d", {"padding": (0, 1), "ceil_mode": True}, floats([1, 2]), [1.5, 0]),
    ],
)
def test_edge_values(name, attributes, data, expected):
    operator = op(name, pool_size=2, strides=2, **attributes)
    assert_gives(operator, [data[None, None]], np.array([[expected]], data.dtype))


@pytest.mark.parametrize(
    ("operator", "shape", "message"),
    [
        (op("nn.max_pool2d", pool_size=0), (1, 1, 4, 4), "pool_size: expected 1 or more"),
        (op("nn.max_pool2d", pool_size=9), (1, 1, 4, 4), "expected room for a window of 9"),
        (op("nn.avg_pool2d", pool_size=2), (1, 4, 4), "expected rank 4"),
        (op("nn.adaptive_max_pool2d", output_size=(1, 1, 1)), (1, 1, 4, 4), "a list of 1 or 2"),
        (op("nn.global_max_pool2d"), (1, 1, 0, 4), "expected elements to pool"),
    ],
)
def test_refusals(operator, shape, message):
    assert_refuses(operator, [normal(*shape)], message)
