"""Quantized operators, in the same integer arithmetic as ours: ONNX's own ones round otherwise."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from relaylite.ir.dtypes import DType
from relaylite.ir.operator import Op
from relaylite.onnx.exporting.elementwise import rounded
from relaylite.onnx.exporting.graph import Graph, Refusal, Tensor, exports, known, static
from relaylite.onnx.exporting.products import convolve
from relaylite.ops import quantization, quantized_products
from relaylite.ops import quantized_arithmetic as arithmetic
from relaylite.ops.arrays import along
from relaylite.ops.convolution import Conv
from relaylite.ops.fixed_point import Rounding, fixed_point, nudges, scale_ratio
from relaylite.ops.joining import Concatenate, Repeat
from relaylite.ops.quantized_functions import QuantizedUnary


def _centred(g: Graph, data: Tensor, zero: Tensor, axis: int = -1) -> Tensor:
    zero = g.along(zero, axis, data.rank)
    return g.op("Sub", g.cast(data, DType.INT64), g.cast(zero, DType.INT64)).of_shape(data.shape)


def _saturated(g: Graph, values: Tensor, zero: Tensor, dtype: DType) -> Tensor:
    total = g.op("Add", values, g.cast(zero, values.dtype))
    return g.cast(g.op("Clip", total, *dtype.bounds), dtype)


def _shifted_right(g: Graph, values: Tensor, bits: Any) -> Tensor:
    divisor = g.constant(np.int64(1) << bits, DType.INT64)
    return g.op("Div", g.op("Sub", values, g.op("Mod", values, divisor)), divisor)


def _fixed_point(
    g: Graph, values: Tensor, multiplier: Any, shift: Any, rounding: Rounding
) -> Tensor:
    bits = 30 - np.asarray(shift, "int64")
    product = g.op("Mul", values, g.constant(np.where(bits > 62, 0, multiplier), DType.INT64))
    if rounding != "UPWARD":
        more, less = (g.constant(n, DType.INT64) for n in nudges(np, shift, rounding))
        is_negative = g.cast(g.op("Less", product, 0), DType.INT64)
        product = g.op("Sub", g.op("Add", product, more), g.op("Mul", is_negative, less))
    return _shifted_right(g, g.op("Add", _shifted_right(g, product, np.minimum(bits, 62)), 1), 1)


def _rescaled(g: Graph, values: Tensor, ratio: NDArray[Any], rounding: Rounding) -> Tensor:
    return _fixed_point(g, values, *fixed_point(ratio, rounding), rounding)


@exports(quantization.FixedPointMultiply)
def _fixed_point_multiply(g: Graph, op: quantization.FixedPointMultiply, data: Tensor) -> Tensor:
    return _fixed_point(g, g.cast(data, DType.INT64), op.multiplier, op.shift, "UPWARD")


@exports(quantization.QnnQuantize)
def _quantize(
    g: Graph, op: quantization.QnnQuantize, data: Tensor, scale: Tensor, zero: Tensor
) -> Tensor:
    scale, zero = (g.along(vector, op.axis, data.rank) for vector in (scale, zero))
    steps = g.cast(rounded(g, g.op("Div", data, g.cast(scale, data.dtype))), DType.FLOAT64)
    total = g.op("Add", steps, g.cast(zero, DType.FLOAT64))
    return g.op("Clip", g.op("Where", g.op("IsNaN", total), 0, total), *op.out_dtype.bounds)


@exports(quantization.QnnDequantize)
def _dequantize(
    g: Graph, op: quantization.QnnDequantize, data: Tensor, scale: Tensor, zero: Tensor
) -> Tensor:
    dtype = op.out_dtype.widened
    steps = g.cast(_centred(g, data, zero, op.axis), dtype)
    return g.op("Mul", steps, g.cast(g.along(scale, op.axis, data.rank), dtype))


@exports(quantization.QnnRequantize)
def _requantize(g: Graph, op: quantization.QnnRequantize, data: Tensor, *others: Tensor) -> Tensor:
    scale, zero, out_scale, out_zero = others
    ratio = scale_ratio(known(scale, "each scale"), known(out_scale, "each scale"))
    ratio, out_zero = along(ratio, op.axis, data.rank), g.along(out_zero, op.axis, data.rank)
    values, dtype = _centred(g, data, zero, op.axis), op.out_dtype or data.dtype
    if not op.compute_dtype.startswith("float"):
        return _saturated(g, _rescaled(g, values, ratio, op.integer_rounding), out_zero, dtype)
    via = DType(op.compute_dtype)
    real = g.op("Mul", g.cast(values, via), g.constant(ratio, via))
    real = g.op("Add", real, g.cast(out_zero, via))
    whole = (
        rounded(g, real) if op.rounding == "TONEAREST" else g.op("Floor", g.op("Add", real, 0.5))
    )
    return g.op("Clip", g.cast(whole, DType.FLOAT64), *dtype.bounds)


@exports(arithmetic.QuantizedBinary)
def _binary(
    g: Graph, op: arithmetic.QuantizedBinary, lhs: Tensor, rhs: Tensor, *others: Tensor
) -> Tensor:
    lhs_scale, rhs_scale, out_scale = (known(scale, "each scale") for scale in others[::2])
    a, b = _centred(g, lhs, others[1], op.lhs_axis), _centred(g, rhs, others[3], op.rhs_axis)
    scales = [along(lhs_scale, op.lhs_axis, lhs.rank), along(rhs_scale, op.rhs_axis, rhs.rank)]
    scales.append(out_scale.reshape(()))
    if isinstance(op, arithmetic.QuantizedSum):
        left, ratios, last = op.steps(scales)
        shifted = [g.op("Mul", x, 1 << left) if left else x for x in (a, b)]
        terms = [_rescaled(g, x, ratio, op.rounding) for x, ratio in zip(shifted, ratios)]
        result = g.op("Add" if op.sign > 0 else "Sub", *terms)
        result = result if last is None else _rescaled(g, result, last, op.rounding)
    else:
        assert isinstance(op, arithmetic.QnnMul)
        product = g.op("Mul", g.cast(a, DType.FLOAT64), g.cast(b, DType.FLOAT64))
        product = g.cast(g.op("Clip", product, 1 - 2**32, 2**32 - 1), DType.INT64)
        result = _rescaled(g, product, op.ratio(scales), op.rounding)
    return _saturated(g, result, g.reshaped(others[5], []), lhs.dtype)


@exports(arithmetic.QnnConcatenate)
def _concatenate(g: Graph, op: arithmetic.QnnConcatenate, *operands: Any) -> Any:
    requantize = quantization.QnnRequantize()
    parts = [g.apply(requantize, *part, *operands[3:]) for part in zip(*operands[:3])]
    return g.apply(Concatenate(axis=op.axis), tuple(parts))


@exports(QuantizedUnary)
def _by_table(g: Graph, op: Op, data: Tensor, *others: Tensor) -> Tensor:
    if data.dtype.size > 2:
        raise Refusal("for integers of over 16 bits")
    low, high = data.dtype.bounds
    parameters = [known(other, "each scale and zero") for other in others]
    with np.errstate(all="ignore"):
        table = op.evaluate(np, np.arange(low, high + 1).astype(data.dtype.numpy), *parameters)
    return g.op("Gather", g.constant(table), g.op("Sub", g.cast(data, DType.INT64), low))


@exports(quantized_products.QuantizedProduct)
def _product(
    g: Graph, op: quantized_products.QuantizedProduct, data: Tensor, weight: Tensor, *others: Tensor
) -> Any:
    plain, (data_zero, zeros) = op.product(), others[:2]
    if isinstance(op, quantized_products.QnnDense | quantized_products.QnnBatchMatmul):
        transposed = isinstance(op, quantized_products.QnnDense) or op.transpose_b
        centred = _centred(g, weight, zeros, -2 if transposed else -1)
        return g.apply(plain, _centred(g, data, g.reshaped(data_zero, [])), centred)
    if not isinstance(plain, Conv) or max(data.dtype.size, weight.dtype.size) > 1:
        raise Refusal("unless it is a plain convolution of 8-bit integers")
    return _convolution(g, plain, data, weight, data_zero, zeros)


def _convolution(
    g: Graph, op: Conv, data: Tensor, weight: Tensor, data_zero: Tensor, zeros: Tensor
) -> Tensor:
    """Runtimes take one zero for all weights, so the others' share is a convolution with ones."""
    low, high = data.dtype.bounds
    zero = known(data_zero, "the zero of the data").item()
    if not low <= zero <= high or op.out_dtype is DType.INT64:
        raise Refusal(f"unless the zero of the data is a {data.dtype} and the result has 32 bits")
    own = g.constant(zero, data.dtype)
    result = convolve(g, op, data, weight, own)
    if zeros.value is not None and not zeros.value.any():
        return result
    ones = g.op("Expand", g.constant(1, weight.dtype), g.sizes(weight)).of_shape(weight.shape)
    layout = op.layouts()[2]
    if layout.is_split:
        raise Refusal("with a split layout")
    if op.groups > 1 and zeros.shape == (op.groups,):  # a depthwise one's, by input channel
        [outputs] = static([result.shape[layout.permutation[1]]], "the channels")
        zeros = g.apply(Repeat(repeats=outputs // op.groups, axis=0), zeros)
    factor = g.along(zeros, layout.permutation[1], result.rank)
    return g.op("Sub", result, g.op("Mul", convolve(g, op, data, ones, own), factor))
