"""Gradients are held to differences of the forward operators, and losses to loops."""

import numpy as np
import pytest

from tests.ops.contract import assert_gives, assert_refuses, call, floats, ints, op, ramp
from tests.ops.test_convolution import conv, small
from tests.support import assert_same, normal

TOLERANCES = {"float16": 2e-3, "float32": 1e-6, "float64": 1e-12}
NHWC = (0, 2, 3, 1)


def slopes(forward, at, grad, step=1):
    """How much sum(forward * grad) grows with each element. All these are piecewise linear."""
    result, base = np.zeros(at.shape), forward(at)
    for index in np.ndindex(at.shape):
        moved = at.copy()
        moved[index] += step
        result[index] = ((forward(moved) - base) * grad).sum() / step
    return result


@pytest.mark.parametrize(
    "geometry",
    [{}, {"strides": 2, "padding": (1, 0, 1, 1)}, {"dilation": (2, 1), "groups": 2}, {"groups": 4}],
)
def test_weights_of_a_convolution(geometry):
    data, weight = small(2, 4, 4, 3), small(4, 4 // geometry.get("groups", 1), 2, 1)
    grad = small(*conv(data, weight, **geometry).shape)
    expected = floats(slopes(lambda w: conv(data, w, **geometry), weight, grad))
    operator = op("nn.conv2d_backward_weight", kernel_size=(2, 1), **geometry)
    assert_gives(operator, [floats(grad), floats(data)], expected)
    operator = operator.replace(data_layout="NHWC", kernel_layout="NHWC", out_layout="OHWI")
    operands = [x.transpose(NHWC).astype("float64") for x in (grad, data)]
    assert_gives(operator, operands, expected.transpose(NHWC).astype("float64"))


@pytest.mark.parametrize("kind", ["max", "avg"])
@pytest.mark.parametrize(
    ("attributes", "dtype"),
    [
        ({"pool_size": (2, 2), "strides": (2, 2)}, "float32"),
        ({"pool_size": (3, 2), "padding": (1, 0, 1, 1)}, "float64"),
        ({"pool_size": (3, 3), "strides": (2, 2), "ceil_mode": True}, "float32"),
        ({"pool_size": (1, 2), "strides": (2, 3), "layout": "NHWC"}, "float16"),
    ],
)
def test_data_of_a_pool(kind, attributes, dtype):
    data, pool = ramp(1, 2, 4, 5, dtype="float64") * 7 % 41, op(f"nn.{kind}_pool2d", **attributes)
    grad = small(*pool.evaluate(np, data).shape)
    expected = slopes(lambda x: pool.evaluate(np, x), data, grad, step=0.25).astype(dtype)
    found = call(op(f"nn.{kind}_pool2d_grad", **attributes), grad.astype(dtype), data.astype(dtype))
    assert_same(found, expected, TOLERANCES[dtype])


def test_counted_padding_and_equal_maxima():
    ones, window = np.ones((1, 1, 2, 2), "float32"), {"pool_size": 2, "strides": 2}
    operator = op("nn.avg_pool2d_grad", **window, padding=1, count_include_pad=True)
    assert_gives(operator, [ones, ones], ones / 4)
    first = floats([[[[1, 0], [0, 0]]]])
    assert_gives(op("nn.max_pool2d_grad", **window), [ones[..., :1, :1], ones], first)


@pytest.mark.parametrize("dtype", TOLERANCES)
def test_cross_entropies(dtype):
    x, y = np.abs(normal(3, 4, dtype=dtype)), normal(3, 4, dtype=dtype, seed=1)
    for name, logs in (("", np.log(x.astype("float64"))), ("_with_logits", x.astype("float64"))):
        expected = np.array(-(logs * y).sum() / 3, dtype)
        assert_same(call(op(f"nn.cross_entropy{name}"), x, y), expected, 4 * TOLERANCES[dtype])


@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
@pytest.mark.parametrize(
    ("shape", "dtype"), [((), "float32"), ((5,), "float64"), ((2, 3), "float16")]
)
def test_negative_log_likelihood(reduction, shape, dtype):
    targets, weights = ramp(*shape, dtype="int64") % 4, floats([1, 2, 0.5, 3], dtype)
    x = normal(*shape[:1], 4, *shape[1:], dtype=dtype)
    terms, shares = np.zeros(shape), np.zeros(shape)
    for index, target in np.ndenumerate(targets):
        if target != 2:
            shares[index] = weights[target]
            terms[index] = -shares[index] * x[*index[:1], target, *index[1:]]
    expected = {"none": terms, "sum": terms.sum(), "mean": terms.sum() / shares.sum()}[reduction]
    found = call(
        op("nn.nll_loss", reduction=reduction, ignore_index=2), x, np.array(targets), weights
    )
    assert_same(found, np.array(expected, dtype), TOLERANCES[dtype])


@pytest.mark.parametrize(
    "operator", [op("annotation.checkpoint"), op("annotation.cast_hint", dtype="int8")]
)
def test_marks_change_nothing(operator):
    assert_gives(operator, [normal(2, 3)], normal(2, 3))


X = normal(1, 1, 4, 4)


@pytest.mark.parametrize(
    ("operator", "operands", "message"),
    [
        (op("nn.conv2d_backward_weight", kernel_size=2), [X, X], "expected shape (1, 1, 3, 3)"),
        (op("nn.max_pool2d_grad", pool_size=2), [X, X], "expected shape (1, 1, 3, 3)"),
        (op("nn.avg_pool2d_grad", pool_size=1, dilation=2), [X, X], "dilation"),
        (op("nn.cross_entropy"), [normal(2, 3), normal(1, 3)], "expected shape (2, 3)"),
        (op("nn.nll_loss"), [normal(1, 3), ints([3]), normal(3)], "found 3"),
        (op("nn.nll_loss"), [normal(1, 3), ints([-1]), normal(3)], "expected an index"),
    ],
)
def test_refusals(operator, operands, message):
    assert_refuses(operator, operands, message)
