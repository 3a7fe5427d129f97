"""GroupQueryAttention.

Its cache is a buffer, of which each row of the batch fills a part. The new keys go after that
part, so they are gathered into place, and a bias hides what lies beyond them.
"""

import math
from dataclasses import dataclass
from typing import Literal

from relaylite.importing import shaping
from relaylite.importing.builder import Builder, Refusal
from relaylite.importing.rules import static
from relaylite.importing.shaping import counting, scalar, transposed
from relaylite.ir.builder import Value
from relaylite.ir.dtypes import DType
from relaylite.onnx.importing.microsoft.attention import unpacked
from relaylite.onnx.importing.microsoft.checks import checked, refuse_given, required
from relaylite.onnx.importing.microsoft.rotary import require_positions, rotated
from relaylite.onnx.importing.products import SWAP_HEADS, by_head, heads_merged, mask_bias, matmul
from relaylite.onnx.importing.rules import imports


@dataclass(frozen=True)
class _Cache:
    """Scalars for the lengths of buffers, and columns with an entry for each row of the batch."""

    b: Builder
    old: Value  # the past buffer's length
    new: Value  # the number of tokens in this call
    length: Value  # the present buffer's
    is_prompt: Value  # whether the past is to be ignored, and the rows may end in padding
    starts: Value  # where the new tokens go
    lasts: Value  # where the last one goes that is no padding

    @property
    def places(self) -> Value:
        return self.starts + counting(self.b, self.new)

    def positions(self, given: Value) -> Value:
        """A prompt counts on from the first of those that are given."""
        first = self.b.op("take", given, self.b.integers(0))
        return self.b.op("where", self.is_prompt, first + counting(self.b, self.new), given)

    def updated(self, past: Value | None, fresh: Value) -> Value:
        """The present buffer. It ends in zeros, since a NaN there would get through the bias."""
        b, none = self.b, self.b.integers(0)
        widths = [(none, none), (none, none), (none, b.integers(1)), (none, none)]
        tail = shaping.padded(
            b, transposed(b, fresh, SWAP_HEADS), widths, b.literal(0, fresh.dtype)
        )
        slots = counting(b, self.length)
        later = b.op("minimum", slots - self.starts, self.new) + self.old
        sources = b.op("where", slots < self.starts, slots, later)
        both = shaping.joined(b, [past, tail] if past else [tail], 2)
        present = b.op("take", both, sources, axis=2, batch_dims=1, mode="fast")
        return b.with_sizes(present, [*tail.sizes[:2], slots.sizes[0], tail.sizes[3]])

    def fitted(self, bias: Value) -> Value:
        """A bias for the keys so far, as long as the present buffer."""
        b = self.b
        reaches = b.op("all", self.lasts < b.size(bias, -1))
        return mask_bias(b, bias, checked(b, self.length, reaches))

    def is_seen(self, causal: bool, window: int) -> Value:
        """For (batch, query, key). The window includes the query's own key."""
        b, slots = self.b, counting(self.b, self.length)
        places, lasts = (b.op("expand_dims", x, axis=2) for x in (self.places, self.lasts))
        # Padding looks from the last real token, so that its window is never empty.
        ends = b.op("minimum", places, lasts) if causal else lasts
        if window == -1:
            return slots <= ends
        if window <= 0 or not causal:
            raise Refusal("local_window_size: expected -1, or a positive size with causal")
        return b.op("logical_and", slots <= ends, slots > ends - window)


def _cache(
    b: Builder, operands: list[Value], past: list[Value], seqlens_k: Value, total: Value
) -> _Cache:
    """Lengths that the buffers cannot hold are an error at run time."""
    query, total = operands[0], scalar(b, total).cast(DType.INT64)
    old, new = b.size(past[0], 2) if past else b.integers(0), b.size(query, 1)
    length, is_prompt = b.op("maximum", old, total), b.op("equal", total, new)
    lasts = b.op("reshape", seqlens_k.cast(DType.INT64), newshape=(-1, 1))
    starts = b.op("where", is_prompt, 0, lasts + 1 - new)
    pairs = [(b.size(x, 1), new) for x in operands] + [(b.size(x, 2), old) for x in past]
    agree = [b.op("equal", *pair) for pair in [*pairs, (b.size(lasts, 0), b.size(query, 0))]]
    starts = checked(b, starts, *agree, starts >= 0, starts <= old, lasts >= 0, lasts < length)
    starts, lasts = (b.with_sizes(x, [query.sizes[0], 1]) for x in (starts, lasts))
    return _Cache(b, old, new, length, is_prompt, starts, lasts)


def _capped_attention(
    b: Builder, operands: list[Value], bias: Value, scale: float, softcap: float
) -> Value:
    """`nn.attention` has no cap on its scores."""
    query, key, value = (transposed(b, x, SWAP_HEADS) for x in operands)
    repeats = static(query, 1, "num_heads") // static(key, 1, "kv_num_heads")
    key, value = (b.op("repeat", x, repeats=repeats, axis=1) for x in (key, value))
    factor = (scale or 1 / math.sqrt(static(query, 3, "the head size"))) / softcap
    scores = b.op("tanh", matmul(b, query, shaping.moved(b, key, 2, 3)) * factor) * softcap
    weights = b.op("nn.softmax", b.with_sizes(scores + bias, scores.sizes), axis=-1)
    return transposed(b, matmul(b, weights, value), SWAP_HEADS)


def _by_heads(
    b: Builder, query: Value, key: Value | None, value: Value | None, heads: int, shared: int
) -> list[Value]:
    if query.rank != 3 or min(heads, shared) <= 0 or heads % shared:
        raise Refusal("expected a query of 3 axes, and num_heads a multiple of kv_num_heads")
    counts = heads, shared, shared
    if key or value:
        operands = [query, *required(key=key, value=value)]
    else:
        size = static(query, 2, "the hidden size") // sum(counts)
        operands = unpacked(b, query, [count * size for count in counts])
    return [by_head(b, *pair) for pair in zip(operands, counts)]


@imports("com.microsoft.GroupQueryAttention", wide=True)
def _group_query_attention(
    b: Builder,
    query: Value,
    key: Value | None = None,
    value: Value | None = None,
    past_key: Value | None = None,
    past_value: Value | None = None,
    seqlens_k: Value | None = None,
    total_sequence_length: Value | None = None,
    cos_cache: Value | None = None,
    sin_cache: Value | None = None,
    position_ids: Value | None = None,
    attention_bias: Value | None = None,
    head_sink: Value | None = None,
    k_scale: Value | None = None,
    v_scale: Value | None = None,
    q_norm_weight: Value | None = None,
    k_norm_weight: Value | None = None,
    query_seqlens: Value | None = None,
    *,
    num_heads: int,
    kv_num_heads: int,
    causal: bool = True,
    do_rotary: bool = False,
    k_quant_type: Literal["NONE"] = "NONE",
    kv_cache_bit_width: Literal[0] = 0,
    local_window_size: int = -1,
    qk_norm_epsilon: float = 1e-6,  # for q_norm_weight and k_norm_weight
    qk_output: Literal[0] = 0,
    rotary_interleaved: bool = False,
    scale: float = 0.0,
    sliding_window_cache: Literal[0] = 0,
    smooth_softmax: Literal[-1, 0] = -1,
    softcap: float = 0.0,
    v_quant_type: Literal["NONE"] = "NONE",
) -> tuple[Value, ...]:
    refuse_given(head_sink=head_sink, k_scale=k_scale, v_scale=v_scale, query_seqlens=query_seqlens)
    refuse_given(q_norm_weight=q_norm_weight, k_norm_weight=k_norm_weight)
    operands = _by_heads(b, query, key, value, num_heads, kv_num_heads)
    past = required(past_key=past_key, past_value=past_value) if past_key or past_value else []
    lengths = required(seqlens_k=seqlens_k, total_sequence_length=total_sequence_length)
    cache = _cache(b, operands, past, *lengths)
    if do_rotary:
        cos, sin = required(cos_cache=cos_cache, sin_cache=sin_cache)
        given = position_ids and require_positions(b, position_ids, query)
        positions = cache.positions(given) if given else cache.places
        operands[:2] = [
            rotated(b, x, positions, cos, sin, rotary_interleaved) for x in operands[:2]
        ]
    present = [cache.updated(past_key, operands[1]), cache.updated(past_value, operands[2])]
    operands[1:] = [transposed(b, x, SWAP_HEADS) for x in present]
    is_seen = cache.is_seen(causal, local_window_size)
    added = cache.fitted(attention_bias) if attention_bias else b.literal(0, query.dtype)
    bias = b.op("where", b.op("expand_dims", is_seen, axis=1), added, -math.inf)
    if softcap > 0:
        result = _capped_attention(b, operands, bias, scale, softcap)
    else:
        result = b.op("nn.attention", *operands, bias, scale=scale or None)
    return heads_merged(b, b.with_sizes(result, operands[0].sizes)), *present
