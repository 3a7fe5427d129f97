import math

import numpy as np
import pytest

from tests.ops.contract import assert_gives, assert_refuses, call, op
from tests.ops.test_convolution import geometry, small
from tests.support import assert_same, normal

NHWC = (0, 2, 3, 1)


def windows(data, kernel, **attributes):
    """The result's extents, and a function from a window and a tap to its place in the data."""
    stride, dilation, begin, end = geometry(2, **attributes)
    span = (np.array(kernel) - 1) * dilation + 1
    extents = (data.shape[2:] + begin + end - span) // stride + 1
    return extents, lambda at, tap: np.array(at) * stride + np.array(tap) * dilation - begin


def pixel(image, y, x):
    return float(image[y, x]) if 0 <= y < image.shape[0] and 0 <= x < image.shape[1] else 0


@pytest.mark.parametrize("dtype", ["float32", "int32", "float16"])
@pytest.mark.parametrize("given", [{}, {"strides": (2, 1), "padding": (1, 0, 0, 2), "dilation": 2}])
def test_dilation(given, dtype):
    data, weight = small(2, 3, 5, 6), small(3, 2, 3)
    extents, place = windows(data, (2, 3), **given)
    expected = np.zeros((2, 3, *extents), dtype)
    for n, c, *at in np.ndindex(expected.shape):
        sums = [pixel(data[n, c], *place(at, tap)) + w for tap, w in np.ndenumerate(weight[c])]
        expected[n, c, *at] = max(sums)
    operator = op("image.dilation2d", **{k.replace("ion", "ions"): v for k, v in given.items()})
    data, weight = data.astype(dtype), weight.astype(dtype)
    assert_gives(operator, [data, weight], expected)
    last = operator.replace(data_layout="NHWC", kernel_layout="HWI")
    assert_gives(last, [data.transpose(NHWC), weight.transpose(1, 2, 0)], expected.transpose(NHWC))


def bilinear(image, y, x):
    if not (0 <= y < image.shape[0] and 0 <= x < image.shape[1]):
        return 0
    around = [(math.floor(y) + i, math.floor(x) + j) for i, j in np.ndindex(2, 2)]
    return sum(pixel(image, i, j) * (1 - abs(y - i)) * (1 - abs(x - j)) for i, j in around)


@pytest.mark.parametrize(
    ("given", "sets", "groups", "dtype"),
    [
        ({"padding": 1}, 1, 1, "float32"),
        ({"strides": 2, "dilation": (1, 2)}, 2, 1, "float64"),
        ({}, 4, 2, "float32"),
    ],
)
def test_deformable_convolution(given, sets, groups, dtype):
    data, weight = normal(2, 4, 3, 4, dtype=dtype), normal(2, 4 // groups, 2, 2, dtype=dtype)
    extents, place = windows(data, (2, 2), **given)
    offsets, expected = normal(2, sets * 8, *extents, dtype=dtype), np.zeros((2, 2, *extents))
    moves = offsets.reshape(2, sets, 2, 2, 2, *extents)
    for n, o, *at in np.ndindex(expected.shape):
        for (i, *tap), w in np.ndenumerate(weight[o]):
            c = o * groups // 2 * weight.shape[1] + i
            moved = place(at, tap) + moves[n, c * sets // 4, *tap, :, *at]
            expected[n, o, *at] += w * bilinear(data[n, c], *moved)
    stated = {"deformable_groups": sets, "groups": groups, "channels": 2, "kernel_size": (2, 2)}
    operator, expected = op("nn.deformable_conv2d", **stated, **given), expected.astype(dtype)
    assert_same(call(operator, data, offsets, weight), expected, 1e-5)
    last = operator.replace(data_layout="NHWC", kernel_layout="HWIO")
    operands = data.transpose(NHWC), offsets.transpose(NHWC), weight.transpose(2, 3, 1, 0)
    assert_same(call(last, *operands), expected.transpose(NHWC), 1e-5)


@pytest.mark.parametrize(
    ("size", "reach", "stride", "step", "padding", "multiplies", "dtype"),
    [
        (1, 1, 1, 1, 1, True, "float32"),
        (3, 2, 2, 2, 2, False, "float64"),
        (1, 3, 1, 2, 2, True, "float16"),
    ],
)
def test_correlation(size, reach, stride, step, padding, multiplies, dtype):
    images = [normal(2, 3, 5, 6, dtype=dtype, seed=seed) for seed in (0, 1)]
    first, second = (
        np.pad(x.astype("float64"), [(0, 0)] * 2 + [(padding,) * 2] * 2) for x in images
    )
    shifts = [step * n for n in range(-(reach // step), reach // step + 1)]
    ys, xs = (range(reach, n - reach - size + 1, stride) for n in first.shape[2:])

    def compared(y, x, dy, dx):
        a = first[..., y : y + size, x : x + size]
        b = second[..., y + dy : y + dy + size, x + dx : x + dx + size]
        return (a * b if multiplies else abs(a - b)).mean((1, 2, 3))

    planes = [[[compared(y, x, dy, dx) for x in xs] for y in ys] for dy in shifts for dx in shifts]
    moves = {"max_displacement": reach, "stride1": stride, "stride2": step, "padding": padding}
    operator = op("nn.correlation", kernel_size=size, is_multiply=multiplies, **moves)
    expected = np.moveaxis(np.array(planes), -1, 0).astype(dtype)
    assert_same(call(operator, *images), expected, 1e-3 if dtype == "float16" else 1e-6)


X = normal(1, 2, 3, 3)


@pytest.mark.parametrize(
    ("operator", "operands", "message"),
    [
        (op("image.dilation2d"), [X, normal(3, 2, 2)], "channels = 2, found 3"),
        (op("nn.deformable_conv2d"), [X, X, normal(1, 2, 2, 2)], "expected shape (1, 8, 2, 2)"),
        (op("nn.correlation", kernel_size=2), [X, X], "an odd number"),
        (op("nn.correlation"), [X, X[:, :1]], "second: expected shape (1, 2, 3, 3)"),
    ],
)
def test_refusals(operator, operands, message):
    assert_refuses(operator, operands, message)
