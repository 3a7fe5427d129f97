import numpy as np
import pytest
import scipy.special

from tests.ops.contract import assert_gives, assert_refuses, call, floats, ints, op, ramp
from tests.support import assert_same, normal


@pytest.mark.parametrize("axis", [0, 1, -1])
@pytest.mark.parametrize("name", ["softmax", "fast_softmax", "log_softmax"])
def test_softmax(name, axis):
    data = normal(2, 3, 4) * 5
    expected = getattr(scipy.special, name.removeprefix("fast_"))(data, axis=axis)
    assert_same(call(op(f"nn.{name}", axis=axis), data), expected, 1e-6)


@pytest.mark.parametrize(
    ("name", "data", "expected"),
    [
        ("nn.softmax", [1e30, 1e30, -np.inf], [0.5, 0.5, 0]),
        ("nn.softmax", [1, np.nan], [np.nan, np.nan]),
        ("nn.softmax", [], []),
        ("nn.log_softmax", [1000, 0], [0, -1000]),
        ("nn.log_softmax", [], []),
    ],
)
def test_softmax_at_the_extremes(name, data, expected):
    assert_gives(op(name), [floats(data)], floats(expected))


def test_log_softmax_keeps_what_is_near_zero():
    found = call(op("nn.log_softmax"), np.array([0.0, -40, -40]))
    np.testing.assert_allclose(found[0], -2 * np.exp(-40), rtol=1e-12)


def test_vectors_lie_along_the_axis():
    data, vector = ints([[1, -2], [-3, 4]]), ints([10, 100])
    assert_gives(op("nn.bias_add"), [data, vector], ints([[11, 98], [7, 104]]))
    assert_gives(op("nn.bias_add", axis=-2), [data, vector], ints([[11, 8], [97, 104]]))
    assert_gives(op("nn.prelu", axis=0), [data, vector], ints([[1, -20], [-300, 4]]))


def test_dropout_drops_nothing():
    assert_gives(op("nn.dropout", rate=0.9), [ramp(3)], (ramp(3), ints([1, 1, 1])))


@pytest.mark.parametrize(
    ("operator", "operands", "message"),
    [
        (op("nn.softmax"), [ramp(2)], "expected floating point"),
        (op("nn.log_softmax", axis=1), [normal(2)], "an axis from -1 to 0"),
        (op("nn.bias_add"), [ramp(2, 3), ramp(2)], "bias: expected shape (3), found (2)"),
        (op("nn.prelu"), [normal(2, 3), ramp(3)], "use cast"),
        (op("nn.dropout", rate=1.5), [ramp(2)], "expected 0 to 1"),
    ],
)
def test_refusals(operator, operands, message):
    assert_refuses(operator, operands, message)


def test_one_bias_or_slope_serves_all_channels():
    data, one = np.float32([[-2, 1, -4]]), np.float32([0.5])
    assert_same(call(op("nn.bias_add"), data, one), np.float32([[-1.5, 1.5, -3.5]]))
    assert_same(call(op("nn.prelu"), data, one), np.float32([[-1, 1, -2]]))
