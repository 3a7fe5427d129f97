import numpy as np
import pytest

from relaylite.ops import convolution
from tests.ops.contract import assert_gives, assert_refuses, call, op, ramp, typed
from tests.support import assert_same


def small(*shape):
    return ramp(*shape) * 7 % 11 - 5


def geometry(rank, strides=1, dilation=1, padding=0):
    """Strides, dilation, beginnings and ends, as vectors."""
    sides = np.resize(padding, 2 * rank)
    return np.resize(strides, rank), np.resize(dilation, rank), sides[:rank], sides[rank:]


def conv(data, weight, groups=1, **attributes):
    stride, dilation, begin, end = geometry(data.ndim - 2, **attributes)
    extents, kernel = np.array(data.shape[2:]), np.array(weight.shape[2:])
    sizes = (extents + begin + end - (kernel - 1) * dilation - 1) // stride + 1
    result = np.zeros((len(data), len(weight), *sizes), "int32")
    for o, c, *tap in np.ndindex(weight.shape):
        channel = o * groups // len(weight) * weight.shape[1] + c
        for at in np.ndindex(*sizes):
            source = at * stride + tap * dilation - begin
            if all(source >= 0) and all(source < extents):
                result[:, o, *at] += data[:, channel, *source] * weight[o, c, *tap]
    return result


def conv_transpose(data, weight, groups=1, output_padding=0, **attributes):
    stride, dilation, begin, end = geometry(data.ndim - 2, **attributes)
    extents, kernel = np.array(data.shape[2:]), np.array(weight.shape[2:])
    sizes = (extents - 1) * stride + (kernel - 1) * dilation + 1 - begin - end + output_padding
    result = np.zeros((len(data), weight.shape[1] * groups, *sizes), "int32")
    for c, o, *tap in np.ndindex(weight.shape):
        channel = c * groups // len(weight) * weight.shape[1] + o
        for at in np.ndindex(*extents):
            target = at * stride + tap * dilation - begin
            if all(target >= 0) and all(target < sizes):
                result[:, channel, *target] += data[:, c, *at] * weight[c, o, *tap]
    return result


PLAIN = [
    ((2, 2, 7), (3, 2, 3), {"strides": 2, "padding": (2, 1), "dilation": 2}),
    ((2, 2, 4, 5), (3, 2, 2, 3), {"padding": (1, 0, 0, 2)}),
    ((1, 2, 4, 5), (2, 2, 1, 1), {"strides": (2, 3)}),
    ((1, 4, 5, 4), (6, 2, 2, 2), {"groups": 2, "dilation": (2, 1), "padding": (0, 1)}),
    ((2, 3, 4, 4), (3, 1, 3, 3), {"groups": 3, "padding": 1, "strides": 2}),
    ((1, 2, 3, 3), (4, 1, 2, 2), {"groups": 2}),
    ((1, 2, 3, 3, 4), (2, 2, 2, 1, 2), {"padding": (1, 0, 0, 0, 1, 0), "strides": (1, 2, 2)}),
    ((0, 2, 3, 3), (2, 2, 2, 2), {}),
    ((1, 0, 3, 3), (2, 0, 2, 2), {}),
    ((1, 1, 0), (1, 1, 3), {"padding": 1}),
]
TRANSPOSED = [
    ((2, 2, 3), (2, 3, 3), {"strides": 2, "padding": (1, 0), "output_padding": 1}),
    ((1, 1, 3), (1, 1, 2), {"padding": (-1, -2)}),
    ((1, 4, 3, 2), (4, 3, 2, 2), {"groups": 2, "strides": (3, 1), "dilation": (1, 2)}),
    ((1, 2, 4, 4), (2, 1, 2, 2), {"padding": (2, 0, 1, 3)}),
    ((1, 2, 2, 2, 2), (2, 2, 1, 2, 2), {"strides": 2, "output_padding": (1, 0, 1)}),
    ((0, 2, 3, 3), (2, 2, 2, 2), {}),
]


@pytest.mark.parametrize("patch_elements", [1, 200, 1 << 20])
@pytest.mark.parametrize(("data", "weight", "attributes"), PLAIN)
def test_against_loops(data, weight, attributes, patch_elements, monkeypatch):
    monkeypatch.setattr(convolution, "_PATCH_ELEMENTS", patch_elements)
    operands = small(*data), small(*weight)
    operator = op(f"nn.conv{len(data) - 2}d", **attributes)
    assert_gives(operator, operands, conv(*operands, **attributes))


@pytest.mark.parametrize(("data", "weight", "attributes"), TRANSPOSED)
def test_transposed_against_loops(data, weight, attributes):
    operands = small(*data), small(*weight)
    operator = op(f"nn.conv{len(data) - 2}d_transpose", **attributes)
    assert_gives(operator, operands, conv_transpose(*operands, **attributes))


@pytest.mark.parametrize("out_dtype", ["", "int8", "int64", "float16", "float32"])
@pytest.mark.parametrize("dtype", ["int8", "int64", "float16", "bfloat16", "float32", "float64"])
def test_dtypes(dtype, out_dtype):
    data, weight = small(1, 2, 3, 3), small(2, 2, 2, 2)
    stored = typed(dtype=dtype).dtype.numpy
    found = call(op("nn.conv2d", out_dtype=out_dtype), data.astype(stored), weight.astype(stored))
    assert_same(found, conv(data, weight).astype(out_dtype or stored))


def test_the_input_axis_of_depthwise_weights_may_hold_a_multiplier():
    data, weight = small(1, 3, 4, 4), small(3, 2, 2, 2)
    expected = conv(data, weight.reshape(6, 1, 2, 2), groups=3)
    assert_gives(op("nn.conv2d", groups=3, channels=6), [data, weight], expected)


def test_permuted_layouts():
    data, weight = small(2, 3, 4, 5), small(4, 3, 2, 3)
    operator = op("nn.conv2d", data_layout="WNCH", kernel_layout="HWIO", out_layout="NHWC")
    operands = [data.transpose(3, 0, 1, 2), weight.transpose(2, 3, 1, 0)]
    assert_gives(operator, operands, conv(data, weight).transpose(0, 2, 3, 1))


def test_split_layouts():
    data, weight = small(1, 4, 3, 3), small(6, 4, 2, 2)
    operator = op("nn.conv2d", data_layout="NCHW2c", kernel_layout="OIHW2i3o", out_layout="NCHW3c")
    operands = [
        data.reshape(1, 2, 2, 3, 3).transpose(0, 1, 3, 4, 2),
        weight.reshape(2, 3, 2, 2, 2, 2).transpose(0, 2, 4, 5, 3, 1),
    ]
    expected = conv(data, weight).reshape(1, 2, 3, 2, 2).transpose(0, 1, 3, 4, 2)
    assert_gives(operator, operands, expected)


def test_a_name_survives_where_the_size_does():
    operator = op("nn.conv2d", padding=(2, 1, 0, 0))
    assert operator.infer(typed("n", 3, "h", "w"), typed(8, 3, 3, 3)) == typed("n", 8, "h", None)


@pytest.mark.parametrize(
    ("name", "attributes", "weight"),
    [
        ("nn.conv2d", {"groups": 2}, (8, 3, 3, 2)),
        ("nn.conv2d", {"kernel_layout": "HWIO"}, (3, 2, 6, 8)),
        ("nn.conv2d_transpose", {"groups": 2}, (6, 4, 3, 2)),
    ],
)
def test_weights_are_inferred(name, attributes, weight):
    operator = op(name, channels=8, kernel_size=(3, 2), **attributes)
    assert operator.infer_operands([typed(1, 6, 9, 9), None])[1] == typed(*weight)


@pytest.mark.parametrize(
    ("attributes", "message"),
    [
        ({"strides": (1, 0)}, "strides: expected 1 or more"),
        ({"dilation": (1, 1, 1)}, "dilation: expected a list of 1 or 2"),
        ({"padding": (1, 1, 1)}, "padding: expected a list of 1 or 2 or 4"),
        ({"padding": -1}, "padding: expected 0 or more"),
        ({"groups": 0}, "groups: expected 1 or more"),
        ({"groups": 3}, "divisible by 3, found 4"),
        ({"groups": 2}, "input channels (of a group) = 2, found 4"),
        ({"channels": 5}, "expected channels = 5, found 6"),
        ({"kernel_size": (3, 5)}, "expected kernel_size 5, found 3"),
        ({"dilation": 4}, "expected room for a window of 9"),
        ({"data_layout": "NCXY"}, 'expected the letters of "NCHW"'),
        ({"data_layout": "NCHW4c"}, "expected rank 5"),
        ({"out_layout": "NCHW4c"}, "divisible by 4, found 6"),
        ({"padding": 2**40, "strides": 2**40}, "the limit is"),
    ],
)
def test_refusals(attributes, message):
    assert_refuses(op("nn.conv2d", **attributes), [small(1, 4, 5, 5), small(6, 4, 3, 3)], message)


def test_a_spare_entry_of_output_padding_is_ignored():
    operands = small(1, 2, 3), small(2, 1, 2)
    expected = conv_transpose(*operands, strides=2, output_padding=1)
    assert_gives(op("nn.conv1d_transpose", strides=2, output_padding=(1, 0)), operands, expected)
