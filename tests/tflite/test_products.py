"""Transposed and 3D convolutions, matrix products, LSTM, and narrow weights."""

from dataclasses import replace

import numpy as np
import pytest

import relaylite
from tests.tflite.models import (
    LEVELS,
    NUMBERS,
    Model,
    Tensor,
    activations,
    assert_imports,
    check,
    constant,
    drawn,
    imported,
    in_litert,
    ints,
    layer_tensors,
    one_node,
    slow,
)


@pytest.mark.parametrize("numbers", NUMBERS)
@pytest.mark.parametrize(
    ("padding", "kernel", "strides", "size", "level"),
    [
        ("SAME", (3, 4), (2, 2), (10, 12), 0),
        slow("VALID", (3, 2), (2, 3), (12, 18), 0),
        slow("SAME", (5, 1), (3, 2), (13, 11), 0),
        slow("SAME", (2, 3), (2, 1), (9, 6), 0),
        slow("SAME", (3, 4), (2, 2), (10, 12), 2),
    ],
)
def test_transpose_conv(padding, kernel, strides, size, level, numbers):
    (data, weight, bias), out = layer_tensors(numbers, (2, 5, 6, 4), (7, *kernel, 4))
    fields = {"padding": padding, "stride_h": strides[0], "stride_w": strides[1]}
    fields["fused_activation_function"] = "RELU6" if padding == "SAME" else "NONE"
    inputs = [ints(2, *size, 7), weight, data, bias]
    check(one_node("TRANSPOSE_CONV", inputs, out, "TransposeConv", **fields), numbers, level=level)


@pytest.mark.parametrize("padding", ["SAME", "VALID"])
def test_conv_3d(padding):
    tensors = layer_tensors("float32", (2, 5, 6, 7, 3), (2, 3, 2, 3, 4), 4)
    fields = {"stride_d": 2, "stride_h": 1, "stride_w": 3, "dilation_h_factor": 2}
    model = one_node("CONV_3D", *tensors, "Conv3D", padding=padding, **fields)
    assert_imports(model, reference=in_litert)


@pytest.mark.parametrize("level", LEVELS)
@pytest.mark.parametrize("numbers", ["float32", "int8"])
@pytest.mark.parametrize(
    ("left", "right", "adj_x", "adj_y"),
    [
        ((2, 3, 5, 8), (2, 3, 8, 6), False, False),
        ((2, 1, 8, 5), (3, 6, 8), True, True),
        ((3, 8, 5), (8, 6), True, False),
        ((5, 8), (3, 6, 8), False, True),
    ],
)
def test_batch_matmul(left, right, adj_x, adj_y, numbers, level):
    inputs = [activations(numbers, left), activations(numbers, right, 0.02, 11)]
    out = activations(numbers, (), 0.3)
    model = one_node("BATCH_MATMUL", inputs, out, "BatchMatMul", adj_x=adj_x, adj_y=adj_y)
    assert_imports(model, level=level)


@pytest.mark.parametrize("numbers", ["int8", slow("int8 per channel"), slow("uint8")])
@pytest.mark.parametrize("kind", ["CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED"])
def test_the_product_of_scales_is_exact(kind, numbers):
    """The sums lie around ties, at a ratio so small that its last bits decide many of them."""
    dtype, scales = numbers.split()[0], (0.0003, 0.0007, 2.1)
    shape = {"CONV_2D": (16, 1, 1, 1), "DEPTHWISE_CONV_2D": (1, 1, 1, 16)}.get(kind, (16, 1))
    middle, scale = 128 * (dtype == "uint8"), np.full(16 if "channel" in numbers else (), scales[1])
    weight = constant(np.full(shape, middle + 1), dtype, scale, middle, shape.index(16))
    ties = (np.arange(-120, 120, 15) + 0.5) * scales[2] / scales[0] / scales[1]
    data = activations(dtype, (1, 16, 16, 1), scales[0], 0)
    inputs = [data, weight, constant(ties, "int32", scale * scales[0])]
    options = {"options": kind.title().replace("_", ""), "stride_h": 1, "stride_w": 1}
    options |= {"depth_multiplier": 16} if "DEPTHWISE" in kind else {}
    options = {"options": "FullyConnected"} if kind == "FULLY_CONNECTED" else options
    model = one_node(kind, inputs, activations(dtype, (), scales[2], 0), **options)
    check(model, numbers, [np.arange(256).astype(dtype).reshape(data.shape)])


@pytest.mark.parametrize("scales", [(0.35, 0.17, 0.22), (0.5, 0.25, 0.5)])
@pytest.mark.parametrize(
    ("kind", "options", "dtype"),
    [
        ("BATCH_MATMUL", {"options": "BatchMatMul", "adj_y": True}, "int8"),
        ("FULLY_CONNECTED", {"options": "FullyConnected"}, "int8"),
        ("FULLY_CONNECTED", {"options": "FullyConnected"}, "uint8"),
    ],
)
def test_every_product_of_two_values(kind, options, dtype, scales):
    values = np.arange(256).astype(dtype)[:, None]
    data, weight, out = map(activations, [dtype] * 3, [(256, 1), (256, 1), ()], scales, [0] * 3)
    check(one_node(kind, [data, replace(weight, data=values)], out, **options), dtype, [values])


def in_4_bits(weight):
    low, high = (weight.data.ravel()[first::2].view("uint8") for first in (0, 1))
    return replace(weight, dtype="int4", data=low & 15 | high << 4)


@pytest.mark.parametrize("numbers", NUMBERS[1:3])
def test_weights_of_4_bits(numbers):
    (data, weight, bias), out = layer_tensors(numbers, (1, 6, 6, 4), (10, 3, 3, 4))
    inputs = [data, in_4_bits(replace(weight, data=weight.data >> 4)), bias]
    out.scale /= 16
    assert_imports(one_node("CONV_2D", inputs, out, "Conv2D", stride_h=1, stride_w=1))


FLOAT_LAYERS = {
    "CONV_2D": ((1, 4, 4, 64), (32, 3, 3, 64), {"options": "Conv2D", "stride_h": 2, "stride_w": 2}),
    "FULLY_CONNECTED": ((2, 128), (160, 128), {"options": "FullyConnected"}),
    "BATCH_MATMUL": ((2, 2, 128), (160, 128), {"options": "BatchMatMul", "adj_y": True}),
}


def float_layer(kind, weight):
    (shape, _, options), model = FLOAT_LAYERS[kind], Model()
    if weight.dtype == "float16":
        weight = model.add("DEQUANTIZE", [weight], Tensor(weight.shape))
    bias = [constant(np.ones(weight.shape[0]), "float32")] * (kind != "BATCH_MATMUL")
    model.add(kind, [Tensor(shape), weight, *bias], Tensor(), **options)
    return model


@pytest.mark.parametrize("level", LEVELS)
@pytest.mark.parametrize(
    ("kind", "numbers"),
    [slow(kind, numbers) for kind in FLOAT_LAYERS for numbers in ("float16", "int8")]
    + [("CONV_2D", "int8 per channel"), ("FULLY_CONNECTED", "int8 per channel")],
)
def test_narrow_weights_of_a_float_layer(kind, numbers, level):
    """LiteRT quantizes the input of such a layer too, which costs it a few hundredths."""
    shape = FLOAT_LAYERS[kind][1]
    if numbers == "float16":
        weight = constant(drawn(np.random.default_rng(0), shape, numbers))
    else:
        weight = layer_tensors(numbers, (), shape)[0][1]
        weight.data = np.maximum(weight.data, -127)  # as converters leave them, and LiteRT needs
    real = (weight.data.T * np.float32(1 if weight.scale is None else weight.scale)).T
    model, widened = float_layer(kind, weight), float_layer(kind, constant(real))
    assert_imports(model, reference=lambda _, given: in_litert(widened, given), level=level)
    assert_imports(model, reference=in_litert, tolerance=0.03)
    lowered = relaylite.transform(imported(model.content()), "lower.arithmetic,lower.narrow")
    assert "lower.decode" in relaylite.to_text(lowered)


def lstm(shape, coupled=False, peepholes=False, projects=False, **fields):
    random, cells, outputs = np.random.default_rng(0), 6, 4 if projects else 6

    def weights(count, *size):
        return [constant(drawn(random, size, "float32") / 2) for _ in range(count)]

    def gates(count, *size):
        return [None, *weights(count - 1, *size)] if coupled else weights(count, *size)

    batch = shape[fields.get("time_major", False)]
    inputs = [Tensor(shape), *gates(4, cells, shape[2]), *gates(4, cells, outputs)]
    inputs += [*(gates(3, cells) if peepholes else [None] * 3), *gates(4, cells)]
    inputs += weights(1, outputs, cells) + weights(1, outputs) if projects else [None] * 2
    inputs += [Tensor((batch, size), extra={"isVariable": True}) for size in (outputs, cells)]
    fields = {"fused_activation_function": "TANH"} | fields
    kind, options = "UNIDIRECTIONAL_SEQUENCE_LSTM", "UnidirectionalSequenceLSTM"
    return one_node(kind, inputs + [None] * 4, Tensor(), options, **fields)


@pytest.mark.parametrize("level", LEVELS)
@pytest.mark.parametrize(
    ("shape", "options"),
    [
        ((2, 12, 5), {"cell_clip": 0.8}),
        ((2, 3, 5), {"time_major": True, "coupled": True, "fused_activation_function": "RELU"}),
        ((1, 9, 5), {"peepholes": True, "projects": True, "proj_clip": 0.7}),
    ],
)
def test_lstm(shape, options, level):
    with pytest.warns(UserWarning, match="starts each call at zero"):
        assert_imports(lstm(shape, **options), reference=in_litert, level=level)
