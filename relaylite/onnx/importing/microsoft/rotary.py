"""Rotary position embedding."""

from typing import Literal

from relaylite.importing import shaping
from relaylite.importing.builder import Builder, Refusal
from relaylite.importing.rules import static
from relaylite.importing.shaping import END, element, reshaped, sliced, transposed
from relaylite.ir.builder import Value
from relaylite.ir.dtypes import DType
from relaylite.onnx.importing.microsoft.checks import checked
from relaylite.onnx.importing.products import SWAP_HEADS, by_head, heads_merged
from relaylite.onnx.importing.rules import imports


def rotated(
    b: Builder, data: Value, positions: Value, cos: Value, sin: Value, interleaved: bool
) -> Value:
    """For (batch, sequence, heads, head size). The tables' width is the number of pairs turned."""
    pairs, size = static(cos, 1, "the width of cos_cache"), static(data, 3, "the head size")
    if 2 * pairs > size:
        raise Refusal(f"cos_cache: expected a width of at most {size // 2}, found {pairs}")
    rows = checked(b, positions, positions >= 0)
    cos, sin = (b.op("expand_dims", element(b, table, rows), axis=-2) for table in (cos, sin))
    bounds = (
        [(0, 2 * pairs, 2), (1, 2 * pairs, 2)] if interleaved else [(0, pairs), (pairs, 2 * pairs)]
    )
    x, y = (sliced(b, data, 3, *bound) for bound in bounds)
    parts = [b.with_sizes(part, x.sizes) for part in (x * cos - y * sin, y * cos + x * sin)]
    if interleaved:
        parts = [reshaped(b, b.op("stack", parts, axis=4), [*data.sizes[:3], 2 * pairs])]
    rest = [sliced(b, data, 3, 2 * pairs, END)] if 2 * pairs < size else []
    return shaping.joined(b, parts + rest, 3)


def require_positions(b: Builder, positions: Value, data: Value) -> Value:
    """A position for each token of `data`, in one row or in a row for each of its batch."""
    if positions.rank != 2:
        raise Refusal(f"position_ids: expected 2 axes, found {positions.rank}")
    rows, fits = b.size(positions, 0), b.op("equal", b.size(positions, 1), b.size(data, 1))
    positions = positions.cast(DType.INT64)
    return checked(b, positions, fits, rows <= b.op("maximum", b.size(data, 0), 1))


@imports("com.microsoft.RotaryEmbedding", wide=True)
def _rotary_embedding(
    b: Builder,
    data: Value,
    position_ids: Value,
    cos_cache: Value,
    sin_cache: Value,
    *,
    interleaved: bool = False,
    is_packed_batching: Literal[0] = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    scale: float = 1.0,
) -> Value:
    """One number for `position_ids` is the position of the first token."""
    if scale != 1:
        raise Refusal(f"scale: expected 1, found {scale:g}")
    turned = 2 * static(cos_cache, 1, "the width of cos_cache")
    heads = by_head(b, data, num_heads or static(data, -1, "the hidden size") // turned)
    if turned != (expected := rotary_embedding_dim or static(heads, 3, "the head size")):
        raise Refusal(f"cos_cache: expected a width of {expected // 2}, found {turned // 2}")
    if position_ids.rank < 2:
        positions = shaping.scalar(b, position_ids) + shaping.counting(b, b.size(heads, 1))
    else:
        positions = require_positions(b, position_ids, heads)
    result = rotated(b, heads, positions, cos_cache, sin_cache, interleaved)
    return heads_merged(b, result) if data.rank == 3 else transposed(b, result, SWAP_HEADS)
