"""Convolutions and matrix products: of floats, of floats by quantized weights, and of integers."""

from dataclasses import replace
from functools import partial
from typing import Any

from relaylite.importing.builder import Builder, Refusal
from relaylite.importing.rules import Node, static
from relaylite.importing.shaping import batched, moved, reshaped
from relaylite.ir.builder import Value
from relaylite.ir.dtypes import DType
from relaylite.tflite.quantized import (
    Activation,
    activated,
    per_tensor,
    real_weights,
    requantized,
)
from relaylite.tflite.rules import imports
from relaylite.tflite.tensors import Output, Tensor
from relaylite.tflite.windows import Padding, Window

_ROLES = ("input_zero", "zero", "input_scale", "scale")


def layer(
    b: Builder,
    name: str,
    operands: tuple[Tensor, Tensor, Tensor | None],
    out: Output,
    outputs_axis: int = 0,
    **attributes: Any,
) -> Value:
    """`nn.name` or `qnn.name` of data and weights, plus a bias. Channels come last."""
    data, weight, bias = operands
    if data.dtype.is_float:
        result = b.op(f"nn.{name}", data, real_weights(b, weight, data.dtype), **attributes)
        return _biased(b, result, bias and real_weights(b, bias, data.dtype))
    own, theirs = per_tensor(data), weight.quantization
    if not theirs or weight.dtype is not data.dtype or theirs.axis not in (-1, outputs_axis):
        raise Refusal(
            f"expected {data.dtype} weights, with one scale or one for each output channel"
        )
    is_dense, is_unsigned = name in ("dense", "batch_matmul"), data.dtype is DType.UINT8
    if theirs.zero.any() and (theirs.axis >= 0 or not (is_dense or is_unsigned)):
        raise Refusal("its weights have to have a zero point of 0, since runtimes ignore another")
    scaling = [own.zero, theirs.zero, own.scale, theirs.scale]
    named = [b.literal(x, name=f"{weight.name}/{role}") for x, role in zip(scaling, _ROLES)]
    sums = _biased(b, b.op(f"qnn.{name}", data, weight, *named, **attributes), bias)
    scale = b.literal(own.scale * theirs.scale.astype("float64"), name=f"{weight.name}/sums_scale")
    # Micro has dropped uint8, which therefore goes by LiteRT: its dense layers round once.
    return requantized(
        b, sums, scale, 0, out, "TONEAREST" if is_dense and is_unsigned else "TFLITE"
    )


def _biased(b: Builder, result: Value, bias: Value | None) -> Value:
    if bias is None:
        return result
    return b.op("nn.bias_add", result, reshaped(b, bias, [None]), axis=-1)


def _convolved(
    b: Builder,
    operands: tuple[Tensor, Tensor, Tensor | None],
    out: Output,
    window: Window,
    layout: str,
) -> Value:
    data, weight, bias = operands
    zero = 0 if data.dtype.is_float else int(per_tensor(data).zero)
    padded, pads = window.padded(b, data, zero)
    channels = static(data, 3, "the number of channels")
    return layer(
        b,
        "conv2d",
        (Tensor.of(padded, data.quantization), weight, bias),
        out,
        layout.index("O"),
        strides=window.strides,
        padding=pads,
        dilation=window.dilations,
        groups=channels // static(weight, layout.index("I"), "the number of channels"),
        channels=static(weight, layout.index("O"), "the number of channels"),
        kernel_size=window.kernel,
        data_layout="NHWC",
        kernel_layout=layout,
    )


@imports("CONV_2D", "DEPTHWISE_CONV_2D", quantized="own")
def _conv(
    b: Builder,
    data: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    node: Node,
    out: Output,
    padding: Padding,
    stride_h: int,
    stride_w: int,
    dilation_h_factor: int,
    dilation_w_factor: int,
    fused_activation_function: Activation,
    depth_multiplier: int = 0,  # the shapes say it, and runtimes go by them
    quantized_bias_type: int = 0,  # the bias's own dtype says it
) -> Value:
    kernel = tuple([static(weight, axis, "a kernel's size") for axis in (1, 2)])
    window = Window(kernel, (stride_h, stride_w), (dilation_h_factor, dilation_w_factor), padding)
    layout = "OHWI" if node.kind == "CONV_2D" else "IHWO"
    result = _convolved(b, (data, weight, bias), out, window, layout)
    return activated(b, result, fused_activation_function, out)


@imports("FULLY_CONNECTED", quantized="own")
def _fully_connected(
    b: Builder,
    data: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    out: Output,
    fused_activation_function: Activation = "NONE",
    keep_num_dims: bool = False,
    asymmetric_quantize_inputs: bool = False,  # float inputs stay so here
    quantized_bias_type: int = 0,
) -> Value:
    if not keep_num_dims:
        rows = reshaped(b, data, [None, static(weight, 1, "the number of inputs")])
        data = Tensor.of(rows, data.quantization)
    units = static(weight, 0, "the number of outputs")
    result = layer(b, "dense", (data, weight, bias), out, units=units)
    return activated(b, result, fused_activation_function, out)


@imports("CONV_3D")
def _conv_3d(
    b: Builder,
    data: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    out: Output,
    padding: Padding,
    stride_d: int,
    stride_h: int,
    stride_w: int,
    dilation_d_factor: int,
    dilation_h_factor: int,
    dilation_w_factor: int,
    fused_activation_function: Activation,
) -> Value:
    kernel = tuple([static(weight, axis, "a kernel's size") for axis in range(3)])
    dilations = (dilation_d_factor, dilation_h_factor, dilation_w_factor)
    window = Window(kernel, (stride_d, stride_h, stride_w), dilations, padding)
    padded, pads = window.padded(b, data, 0)
    sliding: dict[str, Any] = {"strides": window.strides, "padding": pads, "dilation": dilations}
    sliding |= {"data_layout": "NDHWC", "kernel_layout": "DHWIO"}
    result = layer(b, "conv3d", (Tensor.of(padded, None), weight, bias), out, **sliding)
    return activated(b, result, fused_activation_function, out)


@imports("BATCH_MATMUL", quantized="own")
def _batch_matmul(
    b: Builder,
    lhs: Tensor,
    rhs: Tensor,
    *,
    out: Output,
    adj_x: bool = False,
    adj_y: bool = False,
    asymmetric_quantize_inputs: bool = False,
) -> Value:
    if min(lhs.rank, rhs.rank) < 2 or lhs.dtype is DType.UINT8:
        raise Refusal("expected matrices, or stacks of them, of floats or int8")
    if lhs.dtype.is_float:
        rhs = Tensor.of(real_weights(b, rhs, lhs.dtype), None)
    else:
        per_tensor(rhs)

    def multiply(name: str, left: Value, right: Value, **attributes: Any) -> Value:
        weight = Tensor.of(replace(right, name=rhs.name), rhs.quantization)
        return layer(b, name, (Tensor.of(left, lhs.quantization), weight, None), out, **attributes)

    if rhs.rank == 2:
        rows = moved(b, lhs, -1, -2) if adj_x else lhs
        return multiply("dense", rows, rhs if adj_y else moved(b, rhs, -1, -2))
    each = partial(multiply, "batch_matmul", transpose_a=adj_x, transpose_b=adj_y)
    return batched(b, lhs, rhs, each)
