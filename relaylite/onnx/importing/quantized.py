"""Quantized operators, spelt out: Relay's `qnn` ones round halves otherwise."""

from relaylite.importing import shaping
from relaylite.importing.builder import Builder, Refusal
from relaylite.importing.functions import round_to_even
from relaylite.importing.rules import Ints
from relaylite.importing.shaping import along
from relaylite.ir import sizes
from relaylite.ir.builder import Value
from relaylite.ir.dtypes import DType
from relaylite.onnx.importing.products import matmul
from relaylite.onnx.importing.rules import imports
from relaylite.onnx.importing.windows import AutoPad, convolved, kernel_of, window_of


def _spread(b: Builder, parameter: Value, data: Value, axis: int, block_size: int) -> Value:
    """A scale or a zero that is one for all, one for each slice or one for each block."""
    if not block_size or sizes.product(parameter.sizes) == 1:
        if parameter.rank > 1 and sizes.product(parameter.sizes) != 1:
            raise Refusal("expected a scalar or a vector for the scale and the zero, or block_size")
        return along(b, parameter, axis, data.rank)
    repeated = b.op("repeat", parameter, repeats=block_size, axis=axis)
    return shaping.sliced(b, repeated, axis, 0, b.size(data, axis))


def _quantized(b: Builder, steps: Value, zero: Value | None, dtype: DType) -> Value:
    if not dtype.is_integer or dtype.size > 2:
        raise Refusal(f"quantizing to {dtype} is not supported")
    whole = round_to_even(b, steps.cast(steps.dtype.widened))
    whole = whole + zero.cast(whole.dtype) if zero else whole
    return b.op("clip", whole, a_min=dtype.bounds[0], a_max=dtype.bounds[1]).cast(dtype)


def _noted(b: Builder, codes: Value, scale: Value, zero: Value | None) -> Value:
    """The codes, after telling the builder their scale, which the program will not show."""
    b.note_scale(codes, scale.array, zero.array if zero else 0)
    return codes


def _centred(data: Value, zero: Value | None) -> Value:
    if not data.dtype.is_integer:
        raise Refusal(f"expected integers, found {data.dtype}")
    return data.cast(DType.INT32) - zero.cast(DType.INT32) if zero else data.cast(DType.INT32)


@imports("QuantizeLinear", "com.microsoft.QuantizeLinear")
def quantize(
    b: Builder,
    x: Value,
    scale: Value,
    zero: Value | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: DType | None = None,
    precision: DType | None = None,
    saturate: bool = True,  # for 8-bit floats
) -> Value:
    dtype, via = zero.dtype if zero else output_dtype or DType.UINT8, precision or scale.dtype
    via = via if via.is_float else DType.FLOAT64
    steps = x.cast(via) / _spread(b, scale, x, axis, block_size).cast(via)
    codes = _quantized(b, steps, zero and _spread(b, zero, x, axis, block_size), dtype)
    return _noted(b, codes, scale, zero)


@imports("DequantizeLinear", "com.microsoft.DequantizeLinear", nibbles=(0, 2))
def dequantize(
    b: Builder,
    x: Value,
    scale: Value,
    zero: Value | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: DType | None = None,
) -> Value:
    _noted(b, x, scale, zero)
    steps = _centred(x, zero and _spread(b, zero, x, axis, block_size)).cast(DType.FLOAT32)
    factor = _spread(b, scale, x, axis, block_size).cast(DType.FLOAT32)
    return (steps * factor).cast(output_dtype or scale.dtype)


@imports("DynamicQuantizeLinear")
def dynamic_quantize(b: Builder, x: Value) -> tuple[Value, Value, Value]:
    low, high = b.op("minimum", b.op("min", x), 0), b.op("maximum", b.op("max", x), 0)
    scale = b.op("where", b.op("equal", high, low), 1, (high - low) / 255)
    zero = _quantized(b, -low / scale, None, DType.UINT8)
    return _quantized(b, x / scale, zero, DType.UINT8), scale, zero


def _by_row(b: Builder, parameter: Value) -> Value:
    return along(b, parameter, 0, 2) if parameter.rank == 1 else parameter


@imports("MatMulInteger")
def matmul_integer(
    b: Builder, lhs: Value, rhs: Value, lhs_zero: Value | None = None, rhs_zero: Value | None = None
) -> Value:
    return matmul(b, _centred(lhs, lhs_zero and _by_row(b, lhs_zero)), _centred(rhs, rhs_zero))


def requantized(b: Builder, sums: Value, scales: list[Value], zero: Value) -> Value:
    first, second, out = (scale.cast(DType.FLOAT32) for scale in scales)
    codes = _quantized(b, sums.cast(DType.FLOAT32) * (first * second / out), zero, zero.dtype)
    return _noted(b, codes, out, zero)


@imports("QLinearMatMul")
def _qlinear_matmul(
    b: Builder,
    lhs: Value,
    lhs_scale: Value,
    lhs_zero: Value,
    rhs: Value,
    rhs_scale: Value,
    rhs_zero: Value,
    scale: Value,
    zero: Value,
) -> Value:
    lhs, rhs = _noted(b, lhs, lhs_scale, lhs_zero), _noted(b, rhs, rhs_scale, rhs_zero)
    sums = matmul_integer(b, lhs, rhs, lhs_zero, rhs_zero)
    scales = [_by_row(b, lhs_scale), rhs_scale, _by_row(b, scale)]
    return requantized(b, sums, scales, _by_row(b, zero))


def _less_zeros(
    b: Builder, data: Value, weight: Value, data_zero: Value | None, weight_zero: Value | None
) -> tuple[Value, Value]:
    return (
        _centred(data, data_zero and shaping.scalar(b, data_zero)),
        _centred(weight, weight_zero and along(b, weight_zero, 0, weight.rank)),
    )


@imports("ConvInteger")
def _conv_integer(
    b: Builder,
    data: Value,
    weight: Value,
    data_zero: Value | None = None,
    weight_zero: Value | None = None,
    *,
    auto_pad: AutoPad = "NOTSET",
    dilations: Ints = (),
    group: int = 1,
    kernel_shape: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Value:
    window = window_of(data, kernel_of(weight, kernel_shape), strides, dilations, pads, auto_pad)
    return convolved(b, *_less_zeros(b, data, weight, data_zero, weight_zero), window, group)


@imports("QLinearConv")
def _qlinear_conv(
    b: Builder,
    data: Value,
    data_scale: Value,
    data_zero: Value,
    weight: Value,
    weight_scale: Value,
    weight_zero: Value,
    scale: Value,
    zero: Value,
    bias: Value | None = None,
    *,
    auto_pad: AutoPad = "NOTSET",
    dilations: Ints = (),
    group: int = 1,
    kernel_shape: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Value:
    window = window_of(data, kernel_of(weight, kernel_shape), strides, dilations, pads, auto_pad)
    _noted(b, data, data_scale, data_zero)
    _noted(b, weight, weight_scale, weight_zero)
    sums = convolved(b, *_less_zeros(b, data, weight, data_zero, weight_zero), window, group)
    sums = b.op("nn.bias_add", sums, bias) if bias else sums
    return requantized(b, sums, [data_scale, along(b, weight_scale, 1, sums.rank), scale], zero)
