"""Matrix products and attention."""

import math
from functools import partial

from relaylite.importing import shaping
from relaylite.importing.builder import Builder, Refusal
from relaylite.importing.rules import Node
from relaylite.importing.shaping import reshaped, transposed
from relaylite.ir import sizes
from relaylite.ir.builder import Value
from relaylite.ir.dtypes import DType
from relaylite.onnx.importing.rules import Expand, imports

SWAP_HEADS = (0, 2, 1, 3)


@imports("MatMul")
def matmul(b: Builder, lhs: Value, rhs: Value) -> Value:
    """NumPy's `matmul`. Relay's products take one matrix, or batches along one axis."""
    if not (lhs.rank and rhs.rank):
        raise Refusal("expected vectors or matrices, found a scalar")
    if rhs.rank == 1:
        return b.op("squeeze", matmul(b, lhs, b.op("expand_dims", rhs, axis=1)), axis=[-1])
    if rhs.rank == 2:
        return b.op("nn.matmul", lhs, rhs)
    if lhs.rank == 1:
        return b.op("squeeze", matmul(b, b.op("expand_dims", lhs, axis=0), rhs), axis=[-2])
    return shaping.batched(b, lhs, rhs, partial(b.op, "nn.batch_matmul"))


@imports("Gemm")
def gemm(
    b: Builder,
    lhs: Value,
    rhs: Value,
    addend: Value | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: bool = False,
    transB: bool = False,
) -> Value:
    lhs = shaping.moved(b, lhs, -1, -2) if transA and lhs.rank > 1 else lhs
    result = b.op("nn.dense" if transB else "nn.matmul", lhs, rhs)
    result = result if alpha == 1 else result * alpha
    if addend is None or beta == 0:
        return result
    return result + (addend if beta == 1 else addend * beta)


@imports("Einsum")
def _einsum(b: Builder, *operands: Value, equation: str) -> Value:
    return b.op("einsum", operands, equation=equation)


@imports("Attention")
def _attention(
    b: Builder,
    query: Value,
    key: Value,
    value: Value,
    mask: Value | None = None,
    past_key: Value | None = None,
    past_value: Value | None = None,
    nonpad_kv_seqlen: Value | None = None,
    *,
    node: Node,
    is_causal: bool = False,
    kv_num_heads: int | None = None,
    q_num_heads: int | None = None,
    scale: float | None = None,
    softcap: float = 0.0,
    softmax_precision: DType | None = None,
    qk_matmul_output_mode: int = 0,
    left_window_size: int = -1,
    right_window_size: int = -1,
) -> tuple[Value, ...]:
    """The usual forms become `nn.attention`."""
    unusual = softcap or nonpad_kv_seqlen or (left_window_size, right_window_size) != (-1, -1)
    is_float32 = {query.dtype, value.dtype, softmax_precision or query.dtype} == {DType.FLOAT32}
    if unusual or node.uses(3) or not is_float32 or bool(past_key) != bool(past_value):
        raise Expand
    heads = zip((query, key, value), (q_num_heads, kv_num_heads, kv_num_heads))
    queries, keys, values = (by_head(b, *pair) for pair in heads)
    if past_key and past_value:
        keys = shaping.joined(b, [transposed(b, past_key, SWAP_HEADS), keys], 1)
        values = shaping.joined(b, [transposed(b, past_value, SWAP_HEADS), values], 1)
    bias = mask_bias(b, mask, b.size(keys, 1)) if mask else None
    if is_causal and (bias or past_key):
        places = shaping.counting(b, b.size(queries, 1)) + (b.size(past_key, 2) if past_key else 0)
        is_later = shaping.counting(b, b.size(keys, 1)) > b.op("expand_dims", places, axis=1)
        future = b.op("where", is_later, b.literal(-math.inf, query.dtype), 0)
        bias, is_causal = bias + future if bias else future, False
    operands = [queries, keys, values, *([bias] if bias else [])]
    result = b.op("nn.attention", *operands, scale=scale, causal=is_causal)
    if mask and bias:  # a query that sees no key gives zeros, not NaN
        peak = b.op("max", bias, axis=[-1], keepdims=True)
        peak = transposed(b, reshaped(b, peak, [1] * (4 - peak.rank) + peak.sizes), SWAP_HEADS)
        result = b.op("where", b.op("equal", peak, -math.inf), 0, result)
    result = heads_merged(b, result) if query.rank == 3 else transposed(b, result, SWAP_HEADS)
    return result, transposed(b, keys, SWAP_HEADS), transposed(b, values, SWAP_HEADS)


def by_head(b: Builder, operand: Value, heads: int | None) -> Value:
    """The layout (batch, sequence, heads, head size)."""
    if operand.rank != 3:
        return transposed(b, operand, SWAP_HEADS)
    if not heads or heads < 0:
        raise Refusal("inputs of rank 3 need q_num_heads and kv_num_heads")
    return reshaped(b, operand, [*operand.sizes[:2], heads, None])


def heads_merged(b: Builder, data: Value) -> Value:
    return reshaped(b, data, [*data.sizes[:2], sizes.product(data.sizes[2:])])


def mask_bias(b: Builder, mask: Value, keys: Value) -> Value:
    """Keys beyond the end of a mask are masked."""
    hidden = b.literal(-math.inf, DType.FLOAT32)
    bias = b.op("where", mask, 0, hidden) if mask.dtype is DType.BOOL else mask.cast(hidden.dtype)
    none = b.integers(0)
    widths = [(none, none)] * (bias.rank - 1) + [(none, keys - b.size(bias, -1))]
    return shaping.padded(b, bias, widths, hidden)
