"""Constants, and the operators that change a tensor's shape, cut it or join it."""

from typing import Any, Literal

import numpy as np

from relaylite.importing import shaping
from relaylite.importing.builder import Builder, Refusal
from relaylite.importing.rules import Ints, Node, constant_of, static
from relaylite.importing.shaping import END, entries, known, numbers, reshaped, scalar, sliced
from relaylite.ir import sizes
from relaylite.ir.builder import Value
from relaylite.ir.dtypes import DType
from relaylite.limits import MAX_SPLIT_PARTS
from relaylite.onnx.importing.rules import imports
from relaylite.ops.rules import normalize_axes, normalize_axis


@imports("Constant")
def _constant(
    b: Builder,
    *,
    value: Value | None = None,
    value_float: float | None = None,
    value_floats: tuple[float, ...] | None = None,
    value_int: int | None = None,
    value_ints: Ints | None = None,
) -> Value:
    given = [b.literal(x, DType.FLOAT32) for x in (value_float, value_floats) if x is not None]
    given += [b.literal(x, DType.INT64) for x in (value_int, value_ints) if x is not None]
    given += [value] if value else []
    if len(given) != 1:
        raise Refusal(f"expected one value, found {len(given)}")
    return given[0]


@imports("Identity")
def _identity(b: Builder, data: Any) -> Any:
    return data


@imports("Shape")
def _shape(b: Builder, data: Value, *, start: int = 0, end: int | None = None) -> Value:
    return b.integers(data.sizes[start:end])


@imports("Size")
def _size(b: Builder, data: Value) -> Value:
    return b.op("prod", b.integers(data.sizes))


@imports("ConstantOfShape")
def _constant_of_shape(b: Builder, shape: Value, *, value: Value | None = None) -> Value:
    fill = scalar(b, value) if value else b.literal(0, DType.FLOAT32)
    return shaping.broadcast(b, fill, entries(b, shape))


@imports("EyeLike")
def _eye_like(b: Builder, data: Value, *, dtype: DType | None = None, k: int = 0) -> Value:
    rows, columns = (shaping.counting(b, size) for size in shaping.size_values(b, data))
    return b.op("equal", b.op("expand_dims", rows + k, axis=1), columns).cast(dtype or data.dtype)


@imports("Range")
def _range(b: Builder, start: Value, limit: Value, delta: Value, *, stash_type: int = 1) -> Value:
    return shaping.stepping(b, start, limit, delta)


@imports("Reshape")
def reshape(b: Builder, data: Value, shape: Value, *, allowzero: bool = False) -> Value:
    given = [known(entry) for entry in entries(b, shape)]
    target = [
        data.sizes[i] if size == 0 and not allowzero else size for i, size in enumerate(given)
    ]
    if target.count(-1) <= 1 and all(size == -1 or sizes.at_least(size, 0) for size in target):
        return reshaped(b, data, [None if size == -1 else size for size in target])
    fixed = [size if isinstance(size, int) else None for size in target]
    return b.with_sizes(b.op("dyn.reshape", data, shape, allowzero=allowzero), fixed)


@imports("Flatten")
def _flatten(b: Builder, data: Value, *, axis: int = 1) -> Value:
    cut = axis if axis == data.rank else normalize_axis(axis, data.rank)
    return reshaped(b, data, [sizes.product(data.sizes[:cut]), sizes.product(data.sizes[cut:])])


def axes_of(b: Builder, given: Value | None, attribute: Ints | None) -> list[Value] | None:
    """Axes as scalars. Old opsets have them in an attribute, and later ones in an input."""
    if given is not None:
        return entries(b, given)
    return None if attribute is None else [b.integers(axis) for axis in attribute]


def from_start(b: Builder, axes: list[Value], rank: int) -> list[Value]:
    if (fixed := numbers(axes)) is not None:
        return [b.integers(axis) for axis in normalize_axes(fixed, rank)]
    return [b.op("where", axis < 0, axis + rank, axis) for axis in axes]


@imports("Squeeze")
def _squeeze(
    b: Builder, data: Value, given: Value | None = None, *, axes: Ints | None = None
) -> Value:
    listed = axes_of(b, given, axes)
    if not listed:
        if not data.type.is_static:
            raise Refusal("with no axes the sizes have to be fixed, since they decide the rank")
        return b.op("squeeze", data)
    if fixed := numbers(listed):
        return b.op("squeeze", data, axis=fixed)
    return b.op("dyn.squeeze", data, shaping.vector_of(b, listed))


@imports("Unsqueeze")
def _unsqueeze(
    b: Builder, data: Value, given: Value | None = None, *, axes: Ints | None = None
) -> Value:
    if (listed := axes_of(b, given, axes)) is None:
        raise Refusal("the axes are missing")
    places = shaping.vector_of(b, from_start(b, listed, data.rank + len(listed)))
    for axis in entries(b, b.op("sort", places)):
        if isinstance(place := known(axis), int):
            data = b.op("expand_dims", data, axis=place)
        else:
            data = b.op("dyn.expand_dims", data, axis)
    return data


@imports("Transpose")
def _transpose(b: Builder, data: Value, *, perm: Ints | None = None) -> Value:
    return shaping.transposed(b, data, range(data.rank)[::-1] if perm is None else perm)


@imports("Expand")
def _expand(b: Builder, data: Value, shape: Value) -> Value:
    target = shaping.broadcast_sizes(b, shaping.size_values(b, data), entries(b, shape))
    return shaping.broadcast(b, data, target)


@imports("Tile")
def _tile(b: Builder, data: Value, repeats: Value) -> Value:
    return shaping.tiled(b, data, repeats)


@imports("Concat")
def _concat(b: Builder, first: Value, *others: Value, axis: int) -> Value:
    return shaping.joined(b, [first, *others], normalize_axis(axis, first.rank))


@imports("Split")
def _split(
    b: Builder,
    data: Value,
    given: Value | None = None,
    *,
    node: Node,
    axis: int = 0,
    split: Ints | None = None,
    num_outputs: int | None = None,
) -> tuple[Value, ...]:
    axis, count = normalize_axis(axis, data.rank), len(node.used)
    if not (lengths := axes_of(b, given, split)):
        size = b.size(data, axis)
        if num_outputs is None:
            return tuple(b.ops("split", data, indices_or_sections=count, axis=axis))
        is_even = sizes.quotient(known(size), count) is not None
        each = (size if is_even else size + (count - 1)) // count
        lengths = [each] * (num_outputs - 1) + [size - each * (count - 1)]
    if len(lengths) != count:
        raise Refusal(f"expected as many parts as outputs ({count}), found {len(lengths)}")
    return tuple(shaping.cut(b, data, axis, lengths))


def _by_axis(
    b: Builder, axes: list[Value], values: list[Value], rank: int, default: int
) -> list[Value]:
    """One value for each axis of a tensor, from those for the listed axes."""
    result = [b.integers(default)] * rank
    for listed, value in zip(from_start(b, axes, rank), values, strict=True):
        for axis in range(rank):
            if (hit := b.op("equal", listed, axis)).array is None:
                result[axis] = b.op("where", hit, value, result[axis])
            elif hit.array:
                result[axis] = value
    return result


@imports("Slice")
def _slice(
    b: Builder,
    data: Value,
    starts: Value,
    ends: Value,
    axes: Value | None = None,
    steps: Value | None = None,
) -> Value:
    begins = entries(b, starts)
    listed = entries(b, axes or b.integers(list(range(len(begins)))))
    bounds = begins, entries(b, ends), entries(b, steps or b.integers([1] * len(begins)))
    columns = [
        _by_axis(b, listed, x, data.rank, default) for x, default in zip(bounds, (0, END, 1))
    ]
    for axis, (start, stop, step) in enumerate(zip(*columns)):
        if not sizes.at_least(known(step), 1) and not sizes.at_least(known(start), -1):
            # Going backwards, ONNX starts at the first element where Python would take none.
            start = b.op("maximum", start, -b.size(data, axis))
        data = sliced(b, data, axis, start, stop, step)
    return data


@imports("Pad")
def pad(
    b: Builder,
    data: Value,
    pads: Value,
    constant_value: Value | None = None,
    axes: Value | None = None,
    *,
    mode: Literal["constant", "reflect", "edge", "wrap"] = "constant",
) -> Value:
    listed, flat = entries(b, axes or b.integers(list(range(data.rank)))), entries(b, pads)
    sides = flat[: len(listed)], flat[len(listed) :]
    widths = list(zip(*[_by_axis(b, listed, side, data.rank, 0) for side in sides]))
    has_fill = constant_value and 0 not in constant_value.shape
    fill = scalar(b, constant_value) if constant_value and has_fill else b.literal(0, data.dtype)
    for axis, pair in enumerate(widths if mode != "constant" else ()):
        # What a negative width crops is not there to be copied.
        before, after = (b.op("maximum", -width, 0) for width in pair)
        data = sliced(b, data, axis, before, b.size(data, axis) - after)
        before, after = widths[axis] = pair[0] + before, pair[1] + after
        if mode == "wrap" and numbers([before, after]) != [0, 0]:
            places = shaping.counting(b, b.size(data, axis) + before + after) - before
            data = b.op("take", data, places, axis=axis, mode="wrap")
    return data if mode == "wrap" else shaping.padded(b, data, widths, fill, mode)


@imports("DepthToSpace")
def _depth_to_space(
    b: Builder, data: Value, *, blocksize: int, mode: Literal["DCR", "CRD"] = "DCR"
) -> Value:
    return b.op("nn.depth_to_space", data, block_size=blocksize, mode=mode)


@imports("SpaceToDepth")
def _space_to_depth(
    b: Builder, data: Value, *, blocksize: int, mode: Literal["DCR", "CRD"] = "DCR"
) -> Value:
    result = b.op("nn.space_to_depth", data, block_size=blocksize)
    if mode == "DCR":
        return result
    order = np.arange(static(result, 1, "the number of channels")).reshape(blocksize**2, -1)
    return shaping.element(b, result, b.literal(order.T.ravel()), axis=1)


# A sequence exists only while importing, as a list, so its length has to be known.
@imports("SequenceConstruct")
def _sequence_construct(b: Builder, *tensors: Value) -> list[Value]:
    return list(tensors)


@imports("SequenceEmpty")
def _sequence_empty(b: Builder, *, dtype: DType | None = None) -> list[Value]:
    return []


@imports("SequenceLength")
def _sequence_length(b: Builder, sequence: list[Value]) -> Value:
    return b.integers(len(sequence))


def _position(position: Value, least: int, greatest: int) -> int:
    place = int(constant_of(position, "the position").item())
    if not least <= place <= greatest:
        raise Refusal(f"expected a position from {least} to {greatest}, found {place}")
    return place


@imports("SequenceAt")
def _sequence_at(b: Builder, sequence: list[Value], position: Value) -> Value:
    return sequence[_position(position, -len(sequence), len(sequence) - 1)]


@imports("SequenceInsert")
def _sequence_insert(
    b: Builder, sequence: list[Value], tensor: Value, position: Value | None = None
) -> list[Value]:
    place = _position(position, -len(sequence), len(sequence)) if position else len(sequence)
    return [*sequence[:place], tensor, *sequence[place:]]


@imports("ConcatFromSequence")
def _concat_from_sequence(
    b: Builder, sequence: list[Value], *, axis: int, new_axis: bool = False
) -> Value:
    return b.op("stack" if new_axis else "concatenate", sequence, axis=axis)


@imports("SplitToSequence")
def _split_to_sequence(
    b: Builder, data: Value, split: Value | None = None, *, axis: int = 0, keepdims: bool = True
) -> list[Value]:
    axis = normalize_axis(axis, data.rank)
    if split and split.rank:
        return shaping.cut(b, data, axis, entries(b, split))
    each = int(constant_of(split, "the length of the parts").item()) if split else 1
    cuts = range(0, static(data, axis, "the size to split"), each)
    if not 0 < len(cuts) <= MAX_SPLIT_PARTS:
        raise Refusal(f"expected 1 to {MAX_SPLIT_PARTS:,} parts, found {len(cuts):,}")
    parts = b.ops("split", data, indices_or_sections=cuts[1:] or 1, axis=axis)
    return parts if split or keepdims else [b.op("squeeze", part, axis=[axis]) for part in parts]
