"""Matrix products, attention and convolutions."""

import math
from typing import Any

from relaylite.ir.dtypes import DType
from relaylite.onnx.exporting.elementwise import convert
from relaylite.onnx.exporting.graph import Graph, Refusal, Tensor, exports, static
from relaylite.onnx.exporting.movement import from_canonical, to_canonical
from relaylite.ops import attention, convolution, lowered, matmul
from relaylite.ops.joining import Repeat
from relaylite.ops.windows import Windowed

_BYTES = (DType.INT8, DType.UINT8)


def _factors(g: Graph, op: matmul.Product, *operands: Tensor) -> list[Tensor]:
    return [convert(g, x, op.out_dtype or operands[0].dtype).of_shape(x.shape) for x in operands]


def _swapped(g: Graph, matrices: Tensor, swaps: bool) -> Tensor:
    rank = matrices.rank
    return g.transposed(matrices, [*range(rank - 2), rank - 1, rank - 2]) if swaps else matrices


@exports(matmul.ByMatrix, matmul.BatchMatmul)
def _matmul(g: Graph, op: Any, lhs: Tensor, rhs: Tensor) -> Tensor:
    swaps = op.transposes() if isinstance(op, matmul.ByMatrix) else (op.transpose_a, op.transpose_b)
    return g.op("MatMul", *map(_swapped, [g, g], _factors(g, op, lhs, rhs), swaps))


@exports(matmul.Einsum)
def _einsum(g: Graph, op: matmul.Einsum, tensors: tuple[Tensor, ...]) -> Tensor:
    inputs, output = op.terms()
    return g.op("Einsum", *tensors, equation=f"{','.join(inputs)}->{output}")


@exports(attention.Attention)
def _attention(g: Graph, op: attention.Attention, *operands: Tensor) -> Tensor:
    query, key, value = (g.cast(x, x.dtype.widened) for x in _factors(g, op, *operands[:3]))
    if isinstance(op, lowered.BroadcastAttention):  # MatMul broadcasts too
        repeats = op.repeats
    elif query.shape[2] != key.shape[2] or key.shape[2] is None:
        heads, shared = static([query.shape[2], key.shape[2]], "the numbers of heads")
        repeats = heads // shared
    else:
        repeats = 1
    if repeats != 1:
        key, value = (g.apply(Repeat(repeats=repeats, axis=2), x) for x in (key, value))
    size = static(query.shape[3:], "the sizes of heads")[0] if op.scale is None else 0
    scores = g.op("MatMul", g.transposed(query, (0, 2, 1, 3)), g.transposed(key, (0, 2, 3, 1)))
    scores = g.op("Mul", scores, op.factor(size))
    for seen in operands[4:]:
        scores = g.op("Where", g.cast(seen, DType.BOOL), scores, 0)
    for bias in operands[3:4]:
        scores = g.op("Add", scores, g.cast(bias, query.dtype))
    if op.causal:
        seen = g.op("LessOrEqual", g.counting(g.size(key, 1)), g.counting(g.size(query, 1), 0, 2))
        scores = g.op("Where", seen, scores, -math.inf)
    weights = g.op("Softmax", scores, axis=-1)
    if isinstance(op, lowered.BroadcastAttention) and op.clears_nan:
        weights = g.op("Where", g.op("Equal", weights, weights), weights, 0)
    mixed = g.op("MatMul", weights, g.transposed(value, (0, 2, 1, 3)))
    return g.transposed(mixed, (0, 2, 1, 3))


def window_attributes(op: Windowed) -> dict[str, list[int]]:
    strides, dilations, begins, ends = map(list, zip(*op.slides()))
    return {"strides": strides, "dilations": dilations, "pads": begins + ends}


def _filters(g: Graph, op: convolution.Convolution, data: Tensor, weight: Tensor) -> Tensor:
    """The weights as (O, I/groups, ...), whether or not the I axis held a channel multiplier."""
    weight = to_canonical(g, op.layouts()[1], weight)
    if op.groups == 1 or weight.shape[1] == 1:
        return weight
    channels, outputs, inputs = static([data.shape[1], *weight.shape[:2]], "the channels")
    if not channels == outputs == op.groups:
        return weight
    return g.reshaped(weight, [outputs * inputs, 1, *g.sizes(weight)[2:]])


def _stored(g: Graph, op: convolution.Convolution, result: Tensor, shape: Any) -> Tensor:
    return from_canonical(g, op.layouts()[2], result.of_shape(shape))


def convolve(
    g: Graph, op: convolution.Conv, data: Tensor, weight: Tensor, *zeros: Tensor
) -> Tensor:
    """Conv, or ConvInteger less `zeros` if the operands are bytes."""
    data_layout, kernel_layout, _ = op.layouts()
    data = to_canonical(g, data_layout, data)
    shape = op.out_shape(data.shape, kernel_layout.canonical_shape("weight", weight.type))
    inputs = [data, _filters(g, op, data, weight), *zeros]
    attributes = {"group": op.groups, **window_attributes(op)}
    if data.dtype.is_float:
        return _stored(g, op, g.op("Conv", *inputs, **attributes), shape)
    return _stored(g, op, g.node("ConvInteger", inputs, [DType.INT32], **attributes)[0], shape)


@exports(convolution.Conv)
def _conv(g: Graph, op: convolution.Conv, data: Tensor, weight: Tensor) -> Tensor:
    dtype = op.out_dtype or data.dtype
    if dtype.is_float:
        return convolve(g, op, *_factors(g, op, data, weight))
    if data.dtype not in _BYTES or weight.dtype not in _BYTES or dtype.size > 4:
        raise Refusal("for integers, unless they have 8 bits and the result at most 32")
    return convolve(g, op, data, weight)


@exports(convolution.ConvTranspose)
def _conv_transpose(g: Graph, op: convolution.ConvTranspose, *operands: Tensor) -> Tensor:
    data, weight = map(to_canonical, [g, g], op.layouts(), _factors(g, op, *operands))
    if not data.dtype.is_float:
        raise Refusal("for integers")
    shape, attributes = op.out_shape(data.shape, weight.shape), window_attributes(op)
    filters = g.transposed(weight, [1, 0, *range(2, weight.rank)])
    extra, pads = op.extras(), attributes.pop("pads")
    pads = [pad - more for pad, more in zip(pads, [0] * op.spatial + list(extra))]
    # What ConvTranspose cannot add by its attributes is zeros.
    kept, zeros = [max(pad, 0) for pad in pads], [max(-pad, 0) for pad in pads]
    result = g.op("ConvTranspose", data, filters, group=op.groups, pads=kept, **attributes)
    return _stored(g, op, g.padded(result, data.rank, 2, zeros), shape)
