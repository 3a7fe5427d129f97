"""What ONNX Runtime's quantizer writes. All but the products are computed in float32."""

from dataclasses import replace
from typing import Literal

from relaylite.importing import shaping
from relaylite.importing.builder import Builder, Refusal
from relaylite.importing.rules import Ints, Node, static
from relaylite.importing.shaping import element, moved, reshaped
from relaylite.ir.builder import Value
from relaylite.ir.dtypes import DType
from relaylite.onnx.importing.microsoft.checks import refuse_given, required
from relaylite.onnx.importing.quantized import (
    dequantize,
    dynamic_quantize,
    matmul_integer,
    quantize,
    requantized,
)
from relaylite.onnx.importing.recurrent import recurrent
from relaylite.onnx.importing.reductions import softmax
from relaylite.onnx.importing.rules import Nibbles, imports
from relaylite.onnx.importing.windows import AutoPad, average_pool, global_pool
from relaylite.ops.rules import normalize_axis


@imports("com.microsoft.MatMulIntegerToFloat")
def scaled_product(
    b: Builder,
    lhs: Value,
    rhs: Value,
    lhs_scale: Value,
    rhs_scale: Value,
    lhs_zero: Value | None = None,
    rhs_zero: Value | None = None,
    bias: Value | None = None,
) -> Value:
    sums = matmul_integer(b, lhs, rhs, lhs_zero and shaping.scalar(b, lhs_zero), rhs_zero)
    result = sums.cast(DType.FLOAT32) * (lhs_scale.widened() * rhs_scale.widened())
    return (result + bias.widened() if bias else result).cast(lhs_scale.dtype)


@imports("com.microsoft.DynamicQuantizeMatMul")
def _dynamic_quantize_matmul(
    b: Builder,
    lhs: Value,
    rhs: Value,
    rhs_scale: Value,
    rhs_zero: Value | None = None,
    bias: Value | None = None,
) -> Value:
    codes, scale, zero = dynamic_quantize(b, lhs)
    return scaled_product(b, codes, rhs, scale, rhs_scale, zero, rhs_zero, bias)


@imports("com.microsoft.DynamicQuantizeLSTM")
def _dynamic_quantize_lstm(
    b: Builder,
    data: Value,
    weight: Value,
    recurrence: Value,
    bias: Value | None = None,
    sequence_lens: Value | None = None,
    initial_h: Value | None = None,
    initial_c: Value | None = None,
    peepholes: Value | None = None,
    weight_scale: Value | None = None,
    weight_zero: Value | None = None,
    recurrence_scale: Value | None = None,
    recurrence_zero: Value | None = None,
    *,
    node: Node,
    activation_alpha: tuple[float, ...] = (),
    activation_beta: tuple[float, ...] = (),
    activations: tuple[str, ...] = (),
    clip: float | None = None,
    direction: Literal["forward", "reverse", "bidirectional"] = "forward",
    hidden_size: int | None = None,
    input_forget: bool = False,
) -> tuple[Value, ...]:
    """The input is quantized as a whole, and the hidden state in each step."""
    refuse_given(sequence_lens=sequence_lens)  # the scales would depend on rows that have ended
    scales = required(W_scale=weight_scale, R_scale=recurrence_scale)
    zeros = required(W_zero_point=weight_zero, R_zero_point=recurrence_zero)

    def product(side: int, is_hidden: bool, rows: Value, matrix: Value) -> Value:
        scale, zero = (element(b, pair[is_hidden], side) for pair in (scales, zeros))
        return _dynamic_quantize_matmul(b, rows, moved(b, matrix, 0, 1), scale, zero)

    matrices = moved(b, weight, 1, 2), moved(b, recurrence, 1, 2)
    return recurrent(
        b,
        data,
        *matrices,
        *(bias, None, initial_h, initial_c, peepholes),
        node=replace(node, kind="LSTM"),
        activation_alpha=activation_alpha,
        activation_beta=activation_beta,
        activations=activations,
        clip=clip,
        direction=direction,
        hidden_size=hidden_size,
        input_forget=input_forget,
        product=product,
    )


@imports("com.microsoft.QGemm")
def _gemm(
    b: Builder,
    lhs: Value,
    lhs_scale: Value,
    lhs_zero: Value,
    rhs: Value,
    rhs_scale: Value,
    rhs_zero: Value,
    addend: Value | None = None,
    scale: Value | None = None,
    zero: Value | None = None,
    *,
    alpha: float = 1.0,
    transA: bool = False,
    transB: bool = False,
) -> Value:
    """The addend is in the scale of the sums. With no scale of its own the result is in floats."""
    lhs, rhs = (moved(b, x, 1, 0) if flag else x for x, flag in ((lhs, transA), (rhs, transB)))
    sums = matmul_integer(b, lhs, rhs, shaping.scalar(b, lhs_zero), rhs_zero)
    sums, factor = sums + addend if addend else sums, lhs_scale * alpha
    if not (scale or zero):
        return sums.cast(DType.FLOAT32) * (factor * rhs_scale)
    scale, zero = required(y_scale=scale, y_zero_point=zero)
    return requantized(b, sums, [factor, rhs_scale, scale], zero)


def _real(b: Builder, codes: Value, scale: Value, zero: Value | None) -> Value:
    return dequantize(b, codes, shaping.scalar(b, scale), zero and shaping.scalar(b, zero))


def _codes(b: Builder, x: Value, scale: Value | None, zero: Value | None, like: Value) -> Value:
    factor = shaping.scalar(b, *required(y_scale=scale))
    return quantize(b, x, factor, zero and shaping.scalar(b, zero), output_dtype=like.dtype)


@imports("com.microsoft.QLinearAdd", "com.microsoft.QLinearMul")
def _binary(
    b: Builder,
    lhs: Value,
    lhs_scale: Value,
    lhs_zero: Value | None = None,
    rhs: Value | None = None,
    rhs_scale: Value | None = None,
    rhs_zero: Value | None = None,
    scale: Value | None = None,
    zero: Value | None = None,
    *,
    node: Node,
) -> Value:
    rhs, rhs_scale = required(B=rhs, B_scale=rhs_scale)
    x, y = _real(b, lhs, lhs_scale, lhs_zero), _real(b, rhs, rhs_scale, rhs_zero)
    return _codes(b, x + y if node.kind.endswith("Add") else x * y, scale, zero, lhs)


@imports("com.microsoft.QLinearSigmoid")
def _sigmoid(
    b: Builder,
    x: Value,
    x_scale: Value,
    x_zero: Value | None = None,
    scale: Value | None = None,
    zero: Value | None = None,
) -> Value:
    return _codes(b, b.op("sigmoid", _real(b, x, x_scale, x_zero)), scale, zero, x)


@imports("com.microsoft.QLinearLeakyRelu")
def _leaky_relu(
    b: Builder,
    x: Value,
    x_scale: Value,
    x_zero: Value | None = None,
    scale: Value | None = None,
    zero: Value | None = None,
    *,
    alpha: float = 0.009999999776482582,
) -> Value:
    result = b.op("nn.leaky_relu", _real(b, x, x_scale, x_zero), alpha=alpha)
    return _codes(b, result, scale, zero, x)


@imports("com.microsoft.QLinearSoftmax")
def _softmax(
    b: Builder,
    x: Value,
    x_scale: Value,
    x_zero: Value | None = None,
    scale: Value | None = None,
    zero: Value | None = None,
    *,
    opset: int,
    axis: int = -1,
) -> Value:
    """ONNX Runtime rounds the number of steps from 0 to 1 down to a whole one."""
    node, (scale,) = Node("Softmax", opset, (True,)), required(y_scale=scale)
    result = softmax(b, _real(b, x, x_scale, x_zero), node=node, axis=axis)
    return _codes(b, result, 1 / b.op("floor", 1 / scale), zero, x)


@imports("com.microsoft.QLinearAveragePool")
def _average_pool(
    b: Builder,
    x: Value,
    x_scale: Value,
    x_zero: Value | None = None,
    scale: Value | None = None,
    zero: Value | None = None,
    *,
    kernel_shape: Ints,
    auto_pad: AutoPad = "NOTSET",
    ceil_mode: bool = False,
    channels_last: bool = False,
    count_include_pad: bool = False,
    pads: Ints = (),
    strides: Ints = (),
) -> Value:
    if ceil_mode and count_include_pad:  # it counts the overhang, which AveragePool does not
        raise Refusal("ceil_mode together with count_include_pad is not supported")
    channels = -1 if channels_last else 1
    result = average_pool(
        b,
        _real(b, moved(b, x, channels, 1), x_scale, x_zero),
        kernel_shape=kernel_shape,
        auto_pad=auto_pad,
        ceil_mode=ceil_mode,
        count_include_pad=count_include_pad,
        pads=pads,
        strides=strides,
    )
    return moved(b, _codes(b, result, scale, zero, x), 1, channels)


@imports("com.microsoft.QLinearGlobalAveragePool")
def _global_average_pool(
    b: Builder,
    x: Value,
    x_scale: Value,
    x_zero: Value,
    scale: Value,
    zero: Value,
    *,
    node: Node,
    channels_last: bool = False,
) -> Value:
    channels = -1 if channels_last else 1
    data = _real(b, moved(b, x, channels, 1), x_scale, x_zero)
    result = global_pool(b, data, node=replace(node, kind="GlobalAveragePool"))
    return moved(b, _codes(b, result, scale, zero, x), 1, channels)


def _rescaled(b: Builder, given: tuple[Value, ...], scale: Value, zero: Value) -> Value:
    """Codes with their scale and their zero, in another scale and zero."""
    codes, *own = given
    is_same = all(
        old.array is not None and new.array is not None and old.array.item() == new.array.item()
        for old, new in zip(own, (scale, zero), strict=True)
    )
    return codes if is_same else _codes(b, _real(b, *given), scale, zero, codes)


@imports("com.microsoft.QLinearConcat")
def _concat(b: Builder, scale: Value, zero: Value, *inputs: Value, axis: int) -> Value:
    parts = [_rescaled(b, inputs[i : i + 3], scale, zero) for i in range(0, len(inputs), 3)]
    return shaping.joined(b, parts, normalize_axis(axis, parts[0].rank))


@imports("com.microsoft.QLinearWhere")
def _where(b: Builder, condition: Value, *inputs: Value) -> Value:
    """Each of the two choices has its scale and its zero, and those of the result come last."""
    if len(inputs) != 8:
        raise Refusal(f"expected 9 inputs, found {len(inputs) + 1}")
    return b.op("where", condition, *[_rescaled(b, inputs[i : i + 3], *inputs[6:]) for i in (0, 3)])


def _unpacked(b: Builder, packed: Value, bits: int) -> Value:
    """Bytes that each hold several codes along the last axis, from the low bits up."""
    if bits == 8:
        return packed
    shifts = b.literal(range(0, 8, bits), packed.dtype)
    codes = b.op("right_shift", b.op("expand_dims", packed, axis=-1), shifts)
    width = static(packed, -1, "the last size") * (8 // bits)
    return reshaped(b, b.op("bitwise_and", codes, 2**bits - 1), [*packed.sizes[:-1], width])


@imports("com.microsoft.GatherBlockQuantized", nibbles=(0, 3))
def _gather_block_quantized(
    b: Builder,
    data: Value,
    indices: Value,
    scales: Value,
    zeros: Value | None = None,
    *,
    bits: Literal[2, 4, 8] = 4,
    block_size: int = 128,
    gather_axis: Literal[0] = 0,
    quantize_axis: int = 1,
) -> Value:
    """Only the rows that are taken are widened."""
    if not 0 < normalize_axis(quantize_axis, data.rank) == data.rank - 1 or block_size <= 0:
        raise Refusal("only blocks along the last of several axes are supported")
    codes, scales = element(b, data, indices), element(b, scales, indices)
    zeros = zeros and element(b, zeros, indices)
    if not isinstance(data, Nibbles):
        codes, count = _unpacked(b, codes, bits), b.size(scales, -1)
        zeros = zeros and shaping.sliced(b, _unpacked(b, zeros, bits), -1, 0, count)
        zeros = zeros or b.literal(2 ** (bits - 1), codes.dtype)
    return dequantize(b, codes, scales, zeros, axis=-1, block_size=block_size)
