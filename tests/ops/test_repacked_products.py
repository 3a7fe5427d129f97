import numpy as np
import pytest

from tests.ops.contract import assert_gives, assert_refuses, call, floats, ints, op, typed
from tests.ops.test_convolution import conv, small
from tests.support import assert_same, normal

NCHWC = "nn.contrib_conv2d_NCHWc"
GEMM = "nn.contrib_conv2d_gemm_"
WINOGRAD = "nn.contrib_conv2d_winograd_without_weight_transform"


def in_blocks(data, size):
    return np.moveaxis(data.reshape(len(data), -1, size, *data.shape[2:]), 2, -1)


def packed(weight, inputs, outputs, quads=None):
    """As OIHW{inputs}i{outputs}o, element by element, and with `quads` a further {quads}i."""
    count, depth, *kernel = weight.shape
    block = inputs * (quads or 1)
    shape = (count // outputs, depth // block, *kernel, inputs, outputs, quads or 1)
    result = np.zeros(shape, weight.dtype)
    for o, i, y, x, i1, o1, i2 in np.ndindex(shape):
        source = o * outputs + o1, i * block + i1 * (quads or 1) + i2
        result[o, i, y, x, i1, o1, i2] = weight[*source, y, x]
    return result if quads else result[..., 0]


@pytest.mark.parametrize("dtype", ["float32", "float16", "int8"])
@pytest.mark.parametrize(
    ("stated", "blocks", "geometry"),
    [
        ("OIHW4i3o", (4, 3), {"padding": (1, 0, 0, 1)}),
        ("OIHW", (2, 3), {"strides": 2, "dilation": (1, 2)}),
        ("OIHW2i3o2i", (2, 3, 2), {}),
        ("OIHW", (1, 3, 2), {"groups": 2}),
    ],
)
def test_blocks(stated, blocks, geometry, dtype):
    data, weight = small(2, 8, 4, 5), small(6, 8 // geometry.get("groups", 1), 2, 2)
    wide = "int32" if dtype == "int8" else dtype
    layouts = {"data_layout": "NCHW4c", "kernel_layout": stated, "out_layout": "NCHW3c"}
    operands = in_blocks(data, 4).astype(dtype), packed(weight, *blocks).astype(dtype)
    expected = in_blocks(conv(data, weight, **geometry), 3).astype(wide)
    assert_gives(op(NCHWC, **layouts, **geometry, out_dtype=wide), operands, expected)


@pytest.mark.parametrize("multiplier", [1, 2])
def test_depthwise_blocks(multiplier):
    data, weight = small(1, 4, 4, 4), small(4 * multiplier, 1, 3, 3)
    layouts = {"data_layout": "NCHW2c", "kernel_layout": "OIHW1i4o", "out_layout": "NCHW4c"}
    operator = op("nn.contrib_depthwise_conv2d_NCHWc", groups=4, padding=1, **layouts)
    operands = floats(in_blocks(data, 2)), floats(packed(weight, 1, 4))
    assert_gives(operator, operands, floats(in_blocks(conv(data, weight, 4, padding=1), 4)))


@pytest.mark.parametrize(("layout", "quads"), [("NC3n", 0), ("NC", 0), ("NC3n4c", 4)])
def test_dense_in_blocks(layout, quads):
    data, weight = small(2, 8), small(6, 8)
    blocks = weight.reshape(2, 3, 2, 4).swapaxes(1, 2) if quads else weight.reshape(2, 3, 8).mT
    operator = op("nn.contrib_dense_pack", weight_layout=layout)
    assert_gives(operator, [floats(data), floats(blocks)], floats(data @ weight.T))
    zeros, scale = ints([1, -2, 3, 0, 1, 2]), floats(1)
    operands = [ints(data + 9, "uint8"), ints(blocks, "int8"), ints(7), zeros, scale, scale]
    operator = op("qnn.contrib_dense_pack", weight_layout=layout, out_dtype="int32")
    assert_gives(operator, operands, (data + 2) @ (weight - zeros[:, None]).T)


@pytest.mark.parametrize(("dtype", "wide"), [("int8", "int32"), ("float32", "float32")])
def test_gemm(dtype, wide):
    data, weight = small(1, 3, 5, 4), small(5, 3, 2, 3)
    stored = weight.transpose(2, 3, 1, 0).astype(dtype)
    tiles = call(op(f"{GEMM}weight_transform", tile_N=4, tile_K=2), stored)
    expected = np.zeros((2, 12, 2, 4), dtype)
    for (k, n), value in np.ndenumerate(stored.reshape(18, 5)):
        expected[n // 4, k // 2, k % 2, n % 4] = value
    assert_same(tiles, expected.mT if dtype == "int8" else expected)
    geometry = {"strides": (2, 1), "padding": (1, 0)}
    stated = {"channels": 5, "kernel_size": (2, 3), "data_layout": "NHWC", "kernel_layout": "HWIO"}
    operator = op(f"{GEMM}without_weight_transform", out_dtype=wide, **stated, **geometry)
    result = np.moveaxis(conv(data, weight, **geometry), 1, -1).astype(wide)
    assert_gives(operator, [np.moveaxis(data, 1, -1).astype(dtype), tiles], result)


def transformed(weight, tile):
    name = f"nn.contrib_conv{weight.ndim - 2}d_winograd_weight_transform"
    return call(op(name, tile_size=tile), weight)


def test_the_weight_transform_is_lavin_and_grays_in_tvms_order():
    weight = normal(2, 3, 3, 3)
    matrix = np.array([[2, 0, 0], [1, -1, 1], [1, 1, 1], [0, 0, 2]]) / 2
    expected = np.einsum("ah,bw,oihw->aboi", matrix, matrix, weight)
    assert_same(transformed(weight, 2), floats(expected), 1e-6)


@pytest.mark.parametrize(("tile", "taps"), [(2, 3), (4, 3), (6, 3), (2, 5), (4, 7), (8, 7), (5, 6)])
def test_winograd_is_the_convolution(tile, taps):
    data, weight = small(2, 2, 7, 9), small(3, 2, taps, taps)
    operator = op(WINOGRAD, tile_size=tile, channels=3, kernel_size=taps, padding=(1, 2, 0, 1))
    stored = transformed(weight.astype("float64"), tile).mT
    expected = conv(data, weight, padding=(1, 2, 0, 1)).astype("float64")
    assert_same(call(operator, data.astype("float64"), stored), expected, 1e-7)
    assert_same(operator.kernel_of(typed(*data.shape), stored), weight.astype("float64"), 1e-9)


@pytest.mark.parametrize(
    ("attributes", "outputs", "arranged"),
    [
        ({}, 2, lambda w: w.mT),
        ({"weight_layout": "HWOI"}, 2, lambda w: w),
        ({"data_layout": "NHWC", "kernel_layout": "HWIO"}, 2, lambda w: w),
        ({"data_layout": "NHWC", "kernel_layout": "HWIO"}, 3, lambda w: w.mT),
        ({"data_layout": "NHWC", "weight_layout": "HWIO"}, 2, lambda w: w.mT),
        ({}, 4, lambda w: w.reshape(4, 4, 2, 2, 2).mT),
    ],
)
def test_the_orders_of_winograds_weights(attributes, outputs, arranged):
    data, weight = small(1, 2, 5, 5), small(outputs, 2, 3, 3)
    order = (0, 2, 3, 1) if "data_layout" in attributes else (0, 1, 2, 3)
    operator = op(WINOGRAD, tile_size=2, channels=outputs, kernel_size=3, **attributes)
    found = call(operator, floats(data.transpose(order)), arranged(transformed(floats(weight), 2)))
    assert_same(found, floats(conv(data, weight).transpose(order)), 1e-6)


@pytest.mark.parametrize("depth", [3, 2])
def test_winograd_over_three_axes(depth):
    data, weight = small(1, 2, 4, 5, 4), small(3, 2, depth, 3, 3)
    stated = {"tile_size": 2, "channels": 3, "kernel_size": (depth, 3, 3), "padding": 1}
    operator = op(WINOGRAD.replace("2d", "3d"), **stated)
    found = call(operator, floats(data), transformed(floats(weight), 2))
    assert_same(found, floats(conv(data, weight, padding=1)), 1e-6)


def test_weights_that_are_no_transform_have_no_kernel():
    operator = op(WINOGRAD, tile_size=2, channels=3, kernel_size=3)
    assert operator.kernel_of(typed(1, 2, 5, 5), normal(4, 4, 2, 3)) is None


X, STATED = normal(1, 2, 5, 5), {"tile_size": 2, "channels": 3, "kernel_size": 3}


@pytest.mark.parametrize(
    ("operator", "operands", "message"),
    [
        (
            op(NCHWC, data_layout="NCHW4c"),
            [normal(1, 1, 2, 2, 3), normal(1, 4, 1, 1)],
            "blocks of 4",
        ),
        (op("nn.contrib_dense_pack", weight_layout="NC4n"), [X[0, 0], normal(1, 5, 2)], '"NC2n"'),
        (
            op(WINOGRAD, tile_size=2),
            [X, normal(4, 4, 2, 3)],
            "channels: this attribute is required",
        ),
        (op(WINOGRAD, **STATED, strides=2), [X, normal(4, 4, 2, 3)], "strides: expected 1"),
        (op(WINOGRAD, **STATED), [X, normal(6, 6, 2, 3)], "expected shape (4, 4, 2, 3)"),
        (op(WINOGRAD, **STATED), [X, normal(3, 2, 8, 8)], "NNPACK"),
        (op("nn.contrib_conv2d_winograd_weight_transform", tile_size=9), [X], "expected 2 to 8"),
        (
            op(f"{GEMM}without_weight_transform", channels=3, kernel_size=3),
            [X, normal(1, 4, 4, 4)],
            "at least (18, 3)",
        ),
    ],
)
def test_refusals(operator, operands, message):
    assert_refuses(operator, operands, message)
