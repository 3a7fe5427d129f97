"""The steps of quantized operators, in the arithmetic of TensorFlow Lite Micro."""

from dataclasses import replace
from functools import reduce
from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray

from relaylite.importing.builder import Builder, Refusal
from relaylite.ir.builder import Value
from relaylite.ir.dtypes import DType
from relaylite.ops.arrays import round_half_away
from relaylite.ops.fixed_point import Rounding, scale_ratio
from relaylite.ops.lowered_integers import BYTES
from relaylite.tflite.reading import Quantization
from relaylite.tflite.tensors import Output, Tensor

Activation: TypeAlias = Literal["NONE", "RELU", "RELU6", "RELU_N1_TO_1"]

_RANGES = {"RELU": (0, np.inf), "RELU6": (0, 6), "RELU_N1_TO_1": (-1, 1), "RELU_0_TO_1": (0, 1)}
_SUM_FACTOR = 1 << 19


def is_quantized(*tensors: Tensor | Output) -> bool:
    """Whether arithmetic on them goes by scales. For 8 bits it does, even if they lack one."""
    return any(tensor.quantization or tensor.dtype in BYTES for tensor in tensors)


def per_tensor(tensor: Tensor | Output) -> Quantization:
    """The one scale and zero of a tensor of 8 bits."""
    found = tensor.quantization
    if found is None or tensor.dtype not in BYTES:
        kind = f"quantized {tensor.dtype}" if found else f"{tensor.dtype} with no scale"
        raise Refusal(f"expected quantized int8 or uint8, found {kind}")
    if found.scale.ndim or found.zero.ndim:
        raise Refusal("only weights may have a scale for each channel")
    return found


def is_alike(tensor: Tensor | Output, other: Tensor | Output) -> bool:
    """Whether the same integers stand for the same numbers in both."""
    own, theirs = tensor.quantization, other.quantization
    if not (own and theirs):
        return own is theirs
    return np.array_equal(own.scale, theirs.scale) and np.array_equal(own.zero, theirs.zero)


def require_alike(out: Output, *tensors: Tensor) -> None:
    if not all(is_alike(tensor, out) for tensor in tensors):
        raise Refusal("its inputs have to have the scale and the zero point of its output")


def zero_of(tensor: Tensor | Output) -> int:
    """The integer that stands for 0."""
    if tensor.quantization and tensor.quantization.zero.ndim:
        raise Refusal("only weights may have a zero point for each channel")
    return int(tensor.quantization.zero) if tensor.quantization else 0


def every_value(tensor: Tensor) -> NDArray[np.int64]:
    """All that a tensor of 8 bits may hold, in the order of the bits, as `looked_up` has it."""
    return np.arange(256).astype(tensor.dtype.numpy).astype("int64")


def looked_up(b: Builder, table: NDArray[Any], out: Output, *tensors: Tensor) -> Value:
    """The entries of a table with an axis for each of some 8-bit tensors, saturated."""
    places = [tensor.cast(DType.UINT8).cast(DType.INT32) for tensor in tensors]
    entries = b.literal(np.clip(table, *out.dtype.bounds).ravel(), out.dtype, f"{out.name}/table")
    return b.op("take", entries, reduce(lambda high, low: high * 256 + low, places), axis=0)


def centred(b: Builder, tensor: Tensor) -> Value:
    """The integers less their zero, in int32."""
    wide, zero = tensor.cast(DType.INT32), int(per_tensor(tensor).zero)
    return wide - zero if zero else wide


def parameters(b: Builder, quantization: Quantization) -> list[Value]:
    """The scale and the zero, as operands of a `qnn` operator."""
    return [b.literal(quantization.scale), b.literal(quantization.zero)]


def scalings(b: Builder, *tensors: Tensor | Output) -> list[Value]:
    return [operand for tensor in tensors for operand in parameters(b, per_tensor(tensor))]


def _scaling(tensor: Tensor | Output) -> Quantization:
    if not tensor.quantization:
        raise Refusal(f"expected quantized integers, found {tensor.dtype} with no scale")
    return tensor.quantization


def dequantized(b: Builder, tensor: Tensor) -> Value:
    """The real numbers that a tensor stands for. Floats stand for themselves."""
    if tensor.dtype.is_float:
        return tensor
    found = _scaling(tensor)
    return b.op("qnn.dequantize", tensor, *parameters(b, found), axis=found.axis)


def real_weights(b: Builder, weight: Tensor, dtype: DType) -> Value:
    """Weights for a layer of floats. LiteRT takes any integers for int8 with no zero point."""
    if weight.dtype is DType.UINT8 or (weight.quantization and weight.quantization.zero.any()):
        raise Refusal("the quantized weights of a float layer have to be signed and symmetric")
    return replace(dequantized(b, weight).cast(dtype), name=weight.name)


def quantized(b: Builder, real: Value, out: Output) -> Value:
    found = _scaling(out)
    return b.op("qnn.quantize", real, *parameters(b, found), out_dtype=out.dtype, axis=found.axis)


def rescaled(
    b: Builder,
    data: Value,
    ratio: Any,
    dtype: DType = DType.INT32,
    zero: int = 0,
    rounding: Rounding = "TFLITE",
) -> Value:
    """Integers times a ratio, plus a zero; saturated."""
    scale_ratio(ratio, 1)  # refuses one that is too large
    scaling = [b.literal(x) for x in (ratio, np.int32(0), np.float32(1), np.int32(zero))]
    return b.op("qnn.requantize", data, *scaling, rounding=rounding, out_dtype=dtype)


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
    if not is_quantized(out):
        is_relu = activation == "RELU"
        return b.op("nn.relu", result) if is_relu else b.op("clip", result, a_min=low, a_max=high)
    scale, zero, _ = per_tensor(out)
    steps = round_half_away(np, np.array([low, high], "float32") / scale).astype("float64")
    low, high = np.clip(steps + zero, *out.dtype.bounds).tolist()
    is_idle = (low, high) == out.dtype.bounds
    return result if is_idle else b.op("clip", result, a_min=low, a_max=high)


def summed(b: Builder, total: Value, term: Tensor, out: Output) -> Value:
    """The result of ADD_N or CUMSUM, from the sum of its int8 terms less their zero.

    Micro starts such a sum at the integer 0, and not at the zero point.
    """
    if term.dtype is not DType.INT8:
        raise Refusal(f"no runtime takes quantized {term.dtype}")
    scale = b.literal(per_tensor(term).scale.astype("float64") / _SUM_FACTOR)
    return requantized(b, (total - zero_of(term)) * _SUM_FACTOR, scale, 0, out)
