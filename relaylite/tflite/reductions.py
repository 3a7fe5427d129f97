"""Operators that fold or normalize along axes."""

import math
from collections.abc import Callable

import numpy as np

from relaylite.importing.builder import Builder, Refusal
from relaylite.importing.rules import Node, static
from relaylite.ir.builder import Value
from relaylite.ir.dtypes import DType
from relaylite.ops import micro_functions
from relaylite.ops.fixed_point import fixed_point, scale_ratio
from relaylite.ops.quantized_steps import saturated
from relaylite.tflite.quantized import (
    centred,
    dequantized,
    is_quantized,
    per_tensor,
    quantized,
    requantized,
    require_alike,
    rescaled,
    summed,
    zero_of,
)
from relaylite.tflite.rules import imports
from relaylite.tflite.tensors import Output, Tensor, axes_in, index_dtype, integer_in, shortest

_LONGEST_NORMALIZED = 8192  # whose sum of squares stays below 2^29


def _reduced(b: Builder, name: str, data: Value, axes: list[int], keep_dims: bool) -> Value:
    return b.op(name, data, axis=axes, keepdims=keep_dims) if axes else data


@imports("REDUCE_PROD", "REDUCE_ANY", "REDUCE_ALL")
def _reduce(
    b: Builder, data: Tensor, axes: Tensor, *, node: Node, keep_dims: bool = False
) -> Value:
    name = node.kind.removeprefix("REDUCE_").lower()
    return _reduced(b, name, data, axes_in(axes, data), keep_dims)


@imports("REDUCE_MAX", "REDUCE_MIN", quantized="own")
def _extreme(
    b: Builder, data: Tensor, axes: Tensor, *, node: Node, out: Output, keep_dims: bool = False
) -> Value:
    require_alike(out, data)
    return _reduce(b, data, axes, node=node, keep_dims=keep_dims)


@imports("SUM", "MEAN", quantized="own")
def _total(
    b: Builder, data: Tensor, axes: Tensor, *, node: Node, out: Output, keep_dims: bool = False
) -> Value:
    if not is_quantized(data, out):
        return _reduce(b, data, axes, node=node, keep_dims=keep_dims)
    listed = axes_in(axes, data)
    total = _reduced(b, "sum", centred(b, data), listed, keep_dims)
    if node.kind == "SUM":
        return requantized(b, total, b.literal(per_tensor(data).scale), 0, out)
    count = math.prod(static(data, axis, "each size of a quantized mean") for axis in listed)
    return _averaged(b, total, count, data, out)


def _averaged(b: Builder, total: Value, count: int, data: Tensor, out: Output) -> Value:
    """Micro divides its multiplier by the count, and leaves it with fewer bits than `qnn` would."""
    ratio = scale_ratio(per_tensor(data).scale, per_tensor(out).scale)
    multiplier, shift = map(int, fixed_point(ratio, "TFLITE"))
    bits = max(min(count.bit_length() - 1, 32, 31 + shift), 0)
    multiplier, shift = (multiplier << bits) // count, shift - bits
    upper = b.op("fixed_point_multiply", total, multiplier=multiplier, shift=max(shift, 0))
    lower = np.float32(2.0 ** min(shift, 0))
    return rescaled(b, upper, lower, out.dtype, zero_of(out), "TONEAREST")


@imports("ARG_MAX", "ARG_MIN", quantized="own")
def _position(
    b: Builder, data: Tensor, axis: Tensor, *, node: Node, out: Output, output_type: int = 0
) -> Value:
    name = node.kind.replace("_", "").lower()
    return b.op(name, data, axis=[integer_in(axis, "the axis")]).cast(index_dtype(out))


@imports("TOPK_V2", quantized="own")
def _top_k(b: Builder, data: Tensor, k: Tensor, *, last: Output) -> tuple[Value, ...]:
    if not 0 < (count := integer_in(k, "k")) <= static(data, -1, "the size of the last axis"):
        raise Refusal(f"expected a k from 1 to the size of the last axis, found {count}")
    return tuple(b.ops("topk", data, k=count, axis=-1, is_ascend=False, dtype=last.dtype))


@imports("CUMSUM", quantized="own")
def _cumsum(
    b: Builder,
    data: Tensor,
    axis: Tensor,
    *,
    out: Output,
    exclusive: bool = False,
    reverse: bool = False,
) -> Value:
    along = integer_in(axis, "the axis")

    def run(x: Value) -> Value:
        x = b.op("reverse", x, axis=along) if reverse else x
        x = b.op("cumsum", x, axis=along, exclusive=exclusive)
        return b.op("reverse", x, axis=along) if reverse else x

    return summed(b, run(centred(b, data)), data, out) if is_quantized(data, out) else run(data)


def _in_floats(b: Builder, data: Tensor, out: Output, function: Callable[[Value], Value]) -> Value:
    """For the kinds of softmax that may be a step away from Micro's."""
    if not is_quantized(data, out):
        return function(data)
    per_tensor(data)
    return quantized(b, function(dequantized(b, data)), out)


@imports("SOFTMAX", quantized="own")
def _softmax(b: Builder, data: Tensor, *, out: Output, beta: float) -> Value:
    beta = shortest(beta)
    is_usual = out.quantization and (out.quantization.scale == 1 / 256).all()
    if is_usual and out.dtype is data.dtype and zero_of(out) == out.dtype.bounds[0]:
        return b.op("qnn.micro_softmax", data, scale=shortest(per_tensor(data).scale), beta=beta)
    return _in_floats(b, data, out, lambda x: b.op("nn.softmax", x if beta == 1 else x * beta))


@imports("LOG_SOFTMAX", quantized="own")
def _log_softmax(b: Builder, data: Tensor, *, out: Output) -> Value:
    return _in_floats(b, data, out, lambda x: b.op("nn.log_softmax", x))


@imports("LOCAL_RESPONSE_NORMALIZATION")
def _local_response(
    b: Builder, data: Tensor, *, radius: int, bias: float, alpha: float, beta: float
) -> Value:
    size = 2 * min(radius, static(data, -1, "the number of channels")) + 1
    return b.op("nn.lrn", data, size=size, axis=-1, bias=bias, alpha=alpha * size, beta=beta)


@imports("L2_NORMALIZATION", quantized="own")
def _l2_normalization(b: Builder, data: Tensor, *, out: Output) -> Value:
    if not is_quantized(data, out):
        return b.op("nn.l2_normalize", data, eps=1e-12, axis=[-1])
    middle = 128 * (data.dtype is DType.UINT8)
    if per_tensor(out).scale != 1 / 128 or zero_of(out) != middle:
        raise Refusal(f"its output has to have the scale 1/128 and the zero point {middle}")
    if static(data, -1, "the size of the last axis") > _LONGEST_NORMALIZED:
        raise Refusal(f"its quantized rows may have at most {_LONGEST_NORMALIZED:,} elements")
    return saturated(b, _normalized(b, data) + middle, data.dtype)


def _normalized(b: Builder, data: Tensor) -> Value:
    """Rows of length 128, in fixed point. The two dtypes round at different bits."""
    x = centred(b, data).cast(DType.INT64)
    squares = b.op("sum", x * x, axis=[-1], keepdims=True)
    is_below = squares < b.literal(micro_functions.ROOT_THRESHOLDS)
    fours = b.op("sum", is_below.cast(DType.INT64), axis=[-1], keepdims=True)
    root = micro_functions.inverse_root(b.op("left_shift", squares, fours * 2))
    right = b.op("maximum", (4 if data.dtype is DType.INT8 else 11) - fours, 0)
    upper = micro_functions.product(b.op("left_shift", x, fours + right - 4), root)
    unit = b.op("left_shift", 1, right)
    return b.op("sign", upper) * ((b.op("abs", upper) + unit // 2) // unit)
