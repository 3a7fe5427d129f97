"""Attention, MultiHeadAttention and QAttention, which differ in how they get their operands."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Literal

from relaylite.importing import shaping
from relaylite.importing.builder import Builder, Refusal
from relaylite.importing.rules import Ints, Node, static
from relaylite.importing.shaping import counting, element, transposed
from relaylite.ir import sizes
from relaylite.ir.builder import Value
from relaylite.ir.dtypes import DType
from relaylite.onnx.importing.microsoft.checks import refuse_given, required
from relaylite.onnx.importing.microsoft.quantized import scaled_product
from relaylite.onnx.importing.products import SWAP_HEADS, by_head, heads_merged, matmul
from relaylite.onnx.importing.rules import imports

_MASKED = -10000.0


def unpacked(b: Builder, packed: Value, widths: Sequence[int]) -> list[Value]:
    """Query, key and value, which lie side by side along the last axis."""
    total = static(packed, -1, "the hidden size")
    if len(widths) != 3 or min(widths) <= 0 or sum(widths) != total:
        raise Refusal(f"a width of {total} cannot hold query, key and value of {list(widths)}")
    return b.ops("split", packed, indices_or_sections=list(accumulate(widths[:2])), axis=-1)


@dataclass(frozen=True)
class _Heads:
    """The attributes that the three operators share."""

    b: Builder
    count: int
    scale: float
    mask_filter_value: float
    unidirectional: bool

    def attend(
        self, operands: list[Value], past: list[Value], mask: Value | None, bias: Value | None
    ) -> tuple[Value, ...]:
        """The result, and then the keys and the values that follow those of the `past`."""
        b = self.b
        query, *new = (by_head(b, operand, self.count) for operand in operands)
        cache = [transposed(b, x, SWAP_HEADS) for x in new]
        cache = [shaping.joined(b, pair, 2) for pair in zip(past, cache)] if past else cache
        key, value = [transposed(b, x, SWAP_HEADS) for x in cache] if past else new
        terms = [bias] if bias else []
        if mask:
            hidden = b.literal(self.mask_filter_value, query.dtype)
            terms.append(b.op("where", _is_seen(b, mask, key), 0, hidden))
        is_square = sizes.same(query.sizes[1], key.sizes[1])
        if self.unidirectional and not is_square:
            terms.append(_future(b, query, key, b.size(key, 1) - b.size(new[0], 1)))
        total = [sum(terms[1:], terms[0])] if terms else []
        options = {"scale": self.scale or None, "causal": self.unidirectional and is_square}
        return heads_merged(b, b.op("nn.attention", query, key, value, *total, **options)), *cache

    def attend_packed(
        self,
        packed: Value,
        widths: Ints,
        past: Value | None,
        mask: Value | None,
        bias: Value | None,
        node: Node,
    ) -> tuple[Value, ...]:
        """The same for operands in one tensor, and a cache that stacks keys and values."""
        b = self.b
        operands = unpacked(b, packed, widths or [static(packed, -1, "the hidden size") // 3] * 3)
        halves = [element(b, past, half) for half in (0, 1)] if past else []
        result, *cache = self.attend(operands, halves, mask, bias)
        return (result, b.op("stack", cache)) if node.uses(1) else (result,)


def _is_seen(b: Builder, mask: Value, key: Value) -> Value:
    """A vector has where each row's keys end. If twice as long, it then has their starts."""
    if mask.rank in (2, 3):
        return b.op("expand_dims", mask > 0, axis=1, num_newaxis=4 - mask.rank)
    if mask.rank != 1:
        raise Refusal(f"a mask of {mask.rank} axes is not supported")
    batch, places, bounds = b.size(key, 0), counting(b, b.size(key, 1)), mask.cast(DType.INT64)
    rows = b.op("expand_dims", counting(b, batch), axis=1, num_newaxis=3)
    is_seen = places < element(b, bounds, rows)
    if sizes.same(mask.sizes[0], key.sizes[0]):
        return is_seen
    has_starts = b.op("equal", b.size(mask, 0), batch * 2)
    starts = b.op("where", has_starts, b.op("take", bounds, rows + batch, axis=0), 0)
    return b.op("logical_and", is_seen, places >= starts)


def _future(b: Builder, query: Value, key: Value, past: Value) -> Value:
    """The bias that hides later keys. The last query sees all, however many they are."""
    queries, keys = b.size(query, 1), b.size(key, 1)
    numbers = counting(b, queries)
    places = b.op("where", numbers < queries - 1, numbers + past, keys)
    is_later = counting(b, keys) > b.op("expand_dims", places, axis=1)
    return b.op("where", is_later, b.literal(-math.inf, query.dtype), 0)


@imports("com.microsoft.Attention", wide=True)
def _attention(
    b: Builder,
    data: Value,
    weights: Value,
    bias: Value | None = None,
    mask_index: Value | None = None,
    past: Value | None = None,
    attention_bias: Value | None = None,
    past_sequence_length: Value | None = None,
    *,
    node: Node,
    num_heads: int,
    do_rotary: Literal[0] = 0,
    mask_filter_value: float = _MASKED,
    past_present_share_buffer: Literal[0] = 0,
    qkv_hidden_sizes: Ints = (),
    rotary_embedding_dim: int = 0,  # for do_rotary
    scale: float = 0.0,
    unidirectional: bool = False,
) -> tuple[Value, ...]:
    refuse_given(past_sequence_length=past_sequence_length)
    packed = matmul(b, data, weights) + bias if bias else matmul(b, data, weights)
    heads = _Heads(b, num_heads, scale, mask_filter_value, unidirectional)
    return heads.attend_packed(packed, qkv_hidden_sizes, past, mask_index, attention_bias, node)


@imports("com.microsoft.QAttention")
def _quantized_attention(
    b: Builder,
    data: Value,
    weights: Value,
    bias: Value,
    data_scale: Value,
    weight_scale: Value,
    mask_index: Value | None = None,
    data_zero: Value | None = None,
    weight_zero: Value | None = None,
    past: Value | None = None,
    *,
    node: Node,
    num_heads: int,
    do_rotary: Literal[0] = 0,
    mask_filter_value: float = _MASKED,
    past_present_share_buffer: Literal[0] = 0,
    scale: float = 0.0,
    unidirectional: bool = False,
) -> tuple[Value, ...]:
    packed = scaled_product(
        b, data, weights, data_scale, weight_scale, data_zero, weight_zero, bias
    )
    heads = _Heads(b, num_heads, scale, mask_filter_value, unidirectional)
    return heads.attend_packed(packed, (), past, mask_index, None, node)


@imports("com.microsoft.MultiHeadAttention", wide=True)
def _multi_head_attention(
    b: Builder,
    query: Value,
    key: Value | None = None,
    value: Value | None = None,
    bias: Value | None = None,
    key_padding_mask: Value | None = None,
    attention_bias: Value | None = None,
    past_key: Value | None = None,
    past_value: Value | None = None,
    past_sequence_length: Value | None = None,
    cache_indirection: Value | None = None,
    *,
    num_heads: int,
    mask_filter_value: float = _MASKED,
    scale: float = 0.0,
    unidirectional: bool = False,
) -> tuple[Value, ...]:
    """Keys and values of four axes come from a cache, and so have had their bias."""
    refuse_given(past_sequence_length=past_sequence_length, cache_indirection=cache_indirection)
    if query.rank != 3 or (key and key.rank > 4):
        raise Refusal("packed queries, keys and values are not supported")
    operands = [query, *required(key=key, value=value)]
    if bias:
        width, total = (static(x, -1, "the hidden size") for x in (query, bias))
        parts = unpacked(b, bias, [width, width, total - 2 * width])
        operands = [x + part if x.rank == 3 else x for x, part in zip(operands, parts)]
    past = required(past_key=past_key, past_value=past_value) if past_key or past_value else []
    heads = _Heads(b, num_heads, scale, mask_filter_value, unidirectional)
    return heads.attend(operands, past, key_padding_mask, attention_bias)
