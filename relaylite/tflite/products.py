"""Convolutions and matrix products: of floats, of floats by quantized weights, and of integers."""

from typing import Any

from relaylite.importing.builder import Builder, Refusal
from relaylite.importing.rules import Node, static
from relaylite.importing.shaping import reshaped
from relaylite.ir.builder import Value
from relaylite.ir.dtypes import DType
from relaylite.ops.lowered_integers import BYTES
from relaylite.tflite.quantized import (
    Activation,
    activated,
    dequantized,
    per_tensor,
    requantized,
)
from relaylite.tflite.rules import imports
from relaylite.tflite.tensors import Output, Tensor
from relaylite.tflite.windows import Padding, Window

_ROLES = ("input_zero", "zero", "input_scale", "scale")


def _layer(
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
        result = b.op(f"nn.{name}", data, dequantized(b, weight).cast(data.dtype), **attributes)
        return _biased(b, result, bias and dequantized(b, bias).cast(data.dtype))
    own, theirs = per_tensor(data), weight.quantization
    if not theirs or weight.dtype not in BYTES or theirs.axis not in (-1, outputs_axis):
        raise Refusal("expected weights of 8 bits, with one scale or one for each output channel")
    scaling = [own.zero, theirs.zero, own.scale, theirs.scale]
    named = [b.literal(x, name=f"{weight.name}/{role}") for x, role in zip(scaling, _ROLES)]
    sums = _biased(b, b.op(f"qnn.{name}", data, weight, *named, **attributes), bias)
    # Micro has dropped uint8, which therefore goes by LiteRT: its dense layers round once. Kernels
    # that predate scales for each channel round the product of the scales to float32.
    is_dense, is_unsigned = name == "dense", data.dtype is DType.UINT8
    is_rounded = not theirs.scale.ndim and is_dense != is_unsigned
    scale = own.scale * (theirs.scale if is_rounded else theirs.scale.astype("float64"))
    named_scale = b.literal(scale, name=f"{weight.name}/sums_scale")
    return requantized(
        b, sums, named_scale, 0, out, "TONEAREST" if is_dense and is_unsigned else "TFLITE"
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
    return _layer(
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
    result = _layer(b, "dense", (data, weight, bias), out, units=units)
    return activated(b, result, fused_activation_function, out)
