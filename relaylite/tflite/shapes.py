"""Operators that only move elements, whatever those stand for."""

from typing import Literal

import numpy as np

from relaylite.importing import shaping
from relaylite.importing.builder import Builder, Refusal
from relaylite.importing.rules import Ints, Node
from relaylite.importing.shaping import entries, known, scalar
from relaylite.ir import sizes
from relaylite.ir.builder import Value
from relaylite.ir.dtypes import DType
from relaylite.ops.arrays import round_half_away
from relaylite.ops.rules import normalize_axis
from relaylite.tflite.quantized import (
    every_value,
    is_alike,
    looked_up,
    per_tensor,
    require_alike,
    zero_of,
)
from relaylite.tflite.rules import imports
from relaylite.tflite.tensors import Output, Tensor, axes_in, index_dtype, integer_in, integers_in


@imports("RESHAPE", quantized="own")
def _reshape(
    b: Builder, data: Tensor, shape: Tensor | None = None, *, new_shape: Ints = ()
) -> Value:
    if shape is None or shape.rank != 1:
        # Old converters write [0] for a scalar.
        shape = Tensor.of(b.integers([] if new_shape == (0,) else list(new_shape)), None)
    target = [shaping.known(entry) for entry in shaping.entries(b, shape)]
    if None in target:
        return b.op("dyn.reshape", data, shape, allowzero=True)
    return shaping.reshaped(b, data, [None if size == -1 else size for size in target])


@imports("SQUEEZE", quantized="own")
def _squeeze(b: Builder, data: Tensor, *, squeeze_dims: Ints = ()) -> Value:
    if not squeeze_dims and not data.type.is_static:
        raise Refusal("with no axes the sizes have to be fixed, since they decide the rank")
    axes = sorted({normalize_axis(axis, data.rank) for axis in squeeze_dims})
    return b.op("squeeze", data, axis=axes or None)


@imports("EXPAND_DIMS", quantized="own")
def _expand_dims(b: Builder, data: Tensor, axis: Tensor) -> Value:
    return b.op("expand_dims", data, axis=integer_in(axis, "the axis"))


@imports("TRANSPOSE", quantized="own")
def _transpose(b: Builder, data: Tensor, order: Tensor) -> Value:
    if len(axes := np.ravel(integers_in(order, "the order")).tolist()) != data.rank:
        raise Refusal(f"expected an order of {data.rank} axes, found {len(axes)}")
    return shaping.transposed(b, data, axes)


@imports("REVERSE_V2", quantized="own")
def _reverse(b: Builder, data: Tensor, axes: Tensor) -> Value:
    result: Value = data
    for axis in axes_in(axes, data):
        result = b.op("reverse", result, axis=axis)
    return result


@imports("SHAPE", quantized="own")
def _shape(b: Builder, data: Tensor, *, out: Output, out_type: int = 0) -> Value:
    return b.integers(data.sizes).cast(index_dtype(out))


@imports("BROADCAST_ARGS")
def _broadcast_args(b: Builder, first: Tensor, second: Tensor) -> Value:
    common = shaping.broadcast_sizes(b, entries(b, first), entries(b, second))
    return shaping.vector_of(b, common).cast(first.dtype)


@imports("BROADCAST_TO", quantized="own")
def _broadcast_to(b: Builder, data: Tensor, shape: Tensor) -> Value:
    return shaping.broadcast(b, data, entries(b, shape))


@imports("FILL", quantized="own")
def _fill(b: Builder, shape: Tensor, value: Tensor) -> Value:
    return shaping.broadcast(b, scalar(b, value), entries(b, shape))


@imports("ZEROS_LIKE", quantized="own")
def _zeros_like(b: Builder, data: Tensor) -> Value:
    """Runtimes write the integer 0, whatever that stands for."""
    return b.op("zeros_like", data)


@imports("RANGE")
def _range(b: Builder, start: Tensor, limit: Tensor, delta: Tensor) -> Value:
    return shaping.stepping(b, start, limit, delta)


@imports("TILE", quantized="own")
def _tile(b: Builder, data: Tensor, repeats: Tensor) -> Value:
    return shaping.tiled(b, data, repeats)


@imports("CONCATENATION", quantized="own")
def _concatenation(b: Builder, first: Tensor, *others: Tensor, out: Output, axis: int = 0) -> Value:
    parts = [_in_scale_of(b, part, out) for part in (first, *others)]
    return shaping.joined(b, parts, normalize_axis(axis, first.rank))


def _in_scale_of(b: Builder, part: Tensor, out: Output) -> Value:
    """LiteRT moves uint8 to the scale of a concatenation, in float32. No runtime moves int8."""
    if part.dtype is not DType.UINT8 or is_alike(part, out):
        require_alike(out, part)
        return part
    ratio = per_tensor(part).scale * (1 / per_tensor(out).scale)
    real = every_value(part).astype("float32") * ratio - np.float32(zero_of(part)) * ratio
    return looked_up(b, round_half_away(np, real) + zero_of(out), out, part)


@imports("PACK", quantized="own")
def _pack(b: Builder, *parts: Tensor, values_count: int, axis: int) -> Value:
    if values_count != len(parts):
        raise Refusal(f"expected {values_count} inputs, found {len(parts)}")
    return b.op("stack", parts, axis=axis)


@imports("UNPACK", quantized="own")
def _unpack(b: Builder, data: Tensor, *, node: Node, num: int, axis: int) -> tuple[Value, ...]:
    _require_outputs(node, num)
    parts = b.ops("split", data, indices_or_sections=num, axis=axis)
    return tuple(b.op("squeeze", part, axis=[axis]) for part in parts)


@imports("SPLIT", quantized="own")
def _split(
    b: Builder, axis: Tensor, data: Tensor, *, node: Node, num_splits: int
) -> tuple[Value, ...]:
    _require_outputs(node, num_splits)
    along = integer_in(axis, "the axis")
    return tuple(b.ops("split", data, indices_or_sections=num_splits, axis=along))


@imports("SPLIT_V", quantized="own")
def _split_v(
    b: Builder, data: Tensor, lengths: Tensor, axis: Tensor, *, node: Node, num_splits: int
) -> tuple[Value, ...]:
    """A length of -1 is for what the others leave."""
    along, given = normalize_axis(integer_in(axis, "the axis"), data.rank), entries(b, lengths)
    _require_outputs(node, len(given))
    rest = b.size(data, along) - sum(given, b.integers(1))
    chosen = [b.op("where", b.op("equal", length, -1), rest, length) for length in given]
    return tuple(shaping.cut(b, data, along, chosen))


def _require_outputs(node: Node, count: int) -> None:
    if count != len(node.used):
        raise Refusal(f"expected as many parts as outputs ({len(node.used)}), found {count}")


@imports("PAD", "PADV2", quantized="own")
def _pad(
    b: Builder, data: Tensor, widths: Tensor, value: Tensor | None = None, *, out: Output
) -> Value:
    flat = entries(b, widths)
    if len(flat) != 2 * data.rank or any(sizes.less(known(width), 0) for width in flat):
        raise Refusal("expected two widths for each axis, of 0 or more")
    fill = scalar(b, value) if value else b.literal(zero_of(out), out.dtype)
    return shaping.padded(b, data, list(zip(flat[::2], flat[1::2])), fill)


@imports("MIRROR_PAD", quantized="own")
def _mirror_pad(b: Builder, data: Tensor, widths: Tensor, *, mode: Literal[0, 1]) -> Value:
    pairs = integers_in(widths, "the table of widths")
    for size, pair in zip(data.sizes, np.reshape(pairs, (data.rank, 2)).tolist()):
        if min(pair) < 0 or (any(pair) and sizes.less(size, max(pair) + 1 - mode)):
            raise Refusal(f"expected widths that the data can mirror, found {pair}")
    return b.op("nn.mirror_pad", data, pad_width=pairs, mode=("REFLECT", "SYMMETRIC")[mode])


@imports("SPACE_TO_DEPTH", "DEPTH_TO_SPACE", quantized="own")
def _depth_and_space(b: Builder, data: Tensor, *, node: Node, block_size: int) -> Value:
    return b.op(f"nn.{node.kind.lower()}", data, block_size=block_size, layout="NHWC")


@imports("SPACE_TO_BATCH_ND", quantized="own")
def _space_to_batch(
    b: Builder, data: Tensor, block: Tensor, widths: Tensor, *, out: Output
) -> Value:
    shape, pairs = integers_in(block, "the block"), integers_in(widths, "the table of widths")
    return b.op(
        "nn.space_to_batch_nd", data, block_shape=shape, paddings=pairs, pad_value=zero_of(out)
    )


@imports("BATCH_TO_SPACE_ND", quantized="own")
def _batch_to_space(b: Builder, data: Tensor, block: Tensor, crops: Tensor) -> Value:
    shape, pairs = integers_in(block, "the block"), integers_in(crops, "the table of crops")
    return b.op("nn.batch_to_space_nd", data, block_shape=shape, crops=pairs)
