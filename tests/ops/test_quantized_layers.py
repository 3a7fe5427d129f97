"""Quantized pools and softmax, simulated quantization, and zeros by input channel."""

import math
from fractions import Fraction

import numpy as np
import pytest

from tests.ops.contract import assert_gives, assert_refuses, call, floats, ints, op, ramp
from tests.ops.test_convolution import conv, small
from tests.support import assert_same, normal


def rounded(x):
    return np.sign(x) * np.floor(np.abs(x) + 0.5)


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16"])
@pytest.mark.parametrize("counts_padding", [False, True])
def test_average_pool(dtype, counts_padding):
    data, info = (ramp(1, 2, 4, 5) * 37).astype(dtype), np.iinfo(dtype)
    wide = np.floor((data.astype("int64") - 10) * 1.5 + 0.5) - 3
    expected = np.zeros((1, 2, 2, 3), dtype)
    for n, c, y, x in np.ndindex(expected.shape):
        window = wide[n, c, max(2 * y - 1, 0) : 2 * y + 2, max(2 * x - 1, 0) : 2 * x + 2]
        mean = math.trunc(window.sum() / (9 if counts_padding else window.size))
        expected[n, c, y, x] = min(max(mean, info.min), info.max)
    geometry = {"pool_size": (3, 3), "strides": (2, 2), "padding": (1, 1)}
    operator = op("qnn.avg_pool2d", **geometry, count_include_pad=counts_padding)
    scales = [floats(0.75), ints(10), floats(0.5), ints(-3)]
    assert_gives(operator, [data, *scales], expected)
    last = [np.moveaxis(x, 1, -1) for x in (data, expected)]
    assert_gives(operator.replace(layout="NHWC"), [last[0], *scales], last[1])


def shift_softmax(row, one):
    """I-ViT's, in Python's integers. The result has the scale 1/256 and the zero -128."""
    logs = [x + x // 2 - x // 16 for x in (int(q) - int(row.max()) for q in row)]
    wholes = [min(math.floor(Fraction(-x, one)), 20) for x in logs]
    powers = [((x + q * one) // 2 + one) * 2 ** (max(wholes) - q) for x, q in zip(logs, wholes)]
    return [min(max(2**30 // sum(powers) * p // 2**23 * 2 - 128, -128), 127) for p in powers]


@pytest.mark.parametrize(("scale", "axis"), [(1 / 16, -1), (1 / 64, 0), (1.0, 1)])
def test_softmax(scale, axis):
    data = (ramp(3, 7) * 37).astype("int8")
    operands = [data, floats(scale), ints(3), floats(1 / 256), ints(-128)]
    found = call(op("qnn.softmax", axis=axis), *operands)
    assert_same(
        found, np.apply_along_axis(shift_softmax, axis, data, round(1 / scale)).astype("int8")
    )
    powers = np.exp(data * np.float64(scale))
    assert np.abs((found + 128.0) / 256 - powers / powers.sum(axis, keepdims=True)).max() < 0.1


@pytest.mark.parametrize(("code", "bounds"), [(1, "int8"), (2, "uint8"), (3, "int32"), (0, None)])
@pytest.mark.parametrize(
    ("axis", "count", "dtype"), [(-1, 1, "float32"), (0, 3, "float32"), (1, 4, "float64")]
)
def test_simulated_conversions(code, bounds, axis, count, dtype):
    data, scale, zero = normal(3, 4, dtype=dtype) * 50, 2 ** -floats(range(count)) / 4, ramp(count)
    s, z = (x.reshape((-1, 1) if axis == 0 else -1) for x in (scale, zero))
    codes, reals = data, data
    if bounds:
        codes = (rounded(data / s) + z).clip(np.iinfo(bounds).min, np.iinfo(bounds).max)
        reals = (data - z.astype(dtype)) * s
    for name, expected in (("quantize", codes), ("dequantize", reals)):
        operands = [data, ints([code]), scale, zero]
        assert_gives(op(f"qnn.simulated_{name}", axis=axis), operands, expected.astype(dtype))


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize(("kind", "expected"), [(1, [-1, -0.25, 0.25, 0.75]), (0, None)])
def test_the_quantizers_mark(kind, expected, dtype):
    data, operator = floats([-9, -0.125, 0.3, 9], dtype), "relay.op.annotation.simulated_quantize"
    operands = [data, floats(0.25), floats(-4), floats(3)]
    assert_gives(op(operator, kind=kind), operands, floats(expected, dtype) if kind else data)


@pytest.mark.parametrize("layout", ["OIHW", "HWOI"])
def test_a_zero_for_each_input_channel_of_a_depthwise_convolution(layout):
    data, weight, zeros = small(1, 3, 4, 4), small(6, 1, 2, 2), ints([1, -2, 3])
    expected = conv(data - 1, weight - zeros.repeat(2).reshape(6, 1, 1, 1), groups=3)
    stored = weight if layout == "OIHW" else weight.reshape(3, 2, 2, 2).transpose(2, 3, 0, 1)
    operator = op("qnn.conv2d", groups=3, channels=6, kernel_size=(2, 2), kernel_layout=layout)
    operands = [ints(data, "int8"), ints(stored, "int8"), ints(1), zeros, floats(1), floats(1)]
    assert_gives(operator, operands, expected)


@pytest.mark.parametrize(
    ("name", "operands", "message"),
    [
        ("qnn.softmax", [ramp(2, dtype="int8"), *[floats(2), ints(0)] * 2], "to 1, found 2"),
        ("qnn.softmax", [ramp(2, dtype="uint8"), *[floats(1), ints(0)] * 2], "expected int8"),
        ("qnn.simulated_quantize", [normal(3), ints(1), normal(2), ints(0)], "expected shape (3)"),
    ],
)
def test_refusals(name, operands, message):
    assert_refuses(op(name), operands, message)
