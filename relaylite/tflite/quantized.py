"""The steps of quantized operators, in the arithmetic of TensorFlow Lite Micro."""

from typing import Any, Literal, TypeAlias

import numpy as np

from relaylite.importing.builder import Builder, Refusal
from relaylite.ir.builder import Value
from relaylite.ir.dtypes import DType
from relaylite.ops.arrays import round_half_away
from relaylite.ops.fixed_point import Rounding
from relaylite.ops.lowered_integers import BYTES
from relaylite.tflite.reading import Quantization
from relaylite.tflite.tensors import Output, Tensor

Activation: TypeAlias = Literal["NONE", "RELU", "RELU6", "RELU_N1_TO_1"]

_RANGES = {"RELU": (0, np.inf), "RELU6": (0, 6), "RELU_N1_TO_1": (-1, 1), "RELU_0_TO_1": (0, 1)}


def per_tensor(tensor: Tensor | Output) -> Quantization:
    """The one scale and zero of a tensor of 8 bits."""
    found = tensor.quantization
    if found is None or tensor.dtype not in BYTES:
        kind = f"quantized {tensor.dtype}" if found else f"{tensor.dtype} with no scale"
        raise Refusal(f"expected quantized int8 or uint8, found {kind}")
    if found.scale.ndim or found.zero.ndim:
        raise Refusal("only weights may have a scale for each channel")
    return found


def parameters(b: Builder, quantization: Quantization) -> list[Value]:
    """The scale and the zero, as operands of a `qnn` operator."""
    return [b.literal(quantization.scale), b.literal(quantization.zero)]


def dequantized(b: Builder, tensor: Tensor) -> Value:
    """The real numbers that a tensor stands for, whether or not it is quantized."""
    if not (found := tensor.quantization):
        return tensor
    return b.op("qnn.dequantize", tensor, *parameters(b, found), axis=found.axis)


def quantized(b: Builder, real: Value, out: Output) -> Value:
    if not (found := out.quantization):
        return real
    return b.op("qnn.quantize", real, *parameters(b, found), out_dtype=out.dtype, axis=found.axis)


def requantized(
    b: Builder, data: Value, scale: Value, zero: Any, out: Output, rounding: Rounding = "TFLITE"
) -> Value:
    """Integers of that scale, which may lie along the last axis, in the output's."""
    own = [scale, b.literal(zero, DType.INT32), *parameters(b, per_tensor(out))]
    return b.op("qnn.requantize", data, *own, rounding=rounding, out_dtype=out.dtype)


def activated(b: Builder, result: Value, activation: str, out: Output) -> Value:
    """An operator's result, after the activation that was fused into it."""
    if activation == "NONE":
        return result
    low, high = _RANGES[activation]
    if out.quantization is None:
        is_relu = activation == "RELU"
        return b.op("nn.relu", result) if is_relu else b.op("clip", result, a_min=low, a_max=high)
    scale, zero, _ = per_tensor(out)
    steps = round_half_away(np, np.array([low, high], "float32") / scale).astype("float64")
    low, high = np.clip(steps + zero, *out.dtype.bounds).tolist()
    is_idle = (low, high) == out.dtype.bounds
    return result if is_idle else b.op("clip", result, a_min=low, a_max=high)
