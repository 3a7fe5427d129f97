"""Reshaping, broadcasting and slicing by sizes that may be open.

Each takes the static Relay operator where the sizes allow it, and otherwise the dynamic one.
"""

from collections.abc import Callable, Sequence
from itertools import pairwise

from relaylite.importing.builder import Builder, Refusal
from relaylite.ir import sizes
from relaylite.ir.builder import Value
from relaylite.ir.dtypes import DType
from relaylite.ir.sizes import Size
from relaylite.ir.types import TensorType
from relaylite.ops.rules import normalize_axis, require_integer

END = 2**63 - 1
_MOST_ENTRIES = 100_000
# Entries of Relay's `newshape`.
_COPY, _INFER, _MERGE, _SPLIT = 0, -1, -3, -4


def entries(b: Builder, vector: Value) -> list[Value]:
    """The elements of a vector of sizes, axes or the like, as int64 scalars."""
    require_integer("sizes and axes", vector.type)
    count = sizes.product(vector.sizes)
    if not isinstance(count, int) or count > _MOST_ENTRIES:
        raise Refusal("a list of sizes or axes has to be of a fixed length")
    if vector.array is not None:
        return [b.literal(entry) for entry in vector.array.astype("int64").flat]
    flat = reshaped(b, vector.cast(DType.INT64), [count])
    return [element(b, flat, position) for position in range(count)]


def element(b: Builder, data: Value, position: int | Value, axis: int = 0) -> Value:
    index = position if isinstance(position, Value) else b.integers(position, DType.INT32)
    return b.op("take", data, index, axis=axis, mode="fast")


def scalar(b: Builder, value: Value) -> Value:
    """One element of any rank, as a scalar."""
    return b.op("reshape", value, newshape=()) if value.rank else value


def known(value: Value) -> Size:
    """What is known of an integer scalar."""
    size: Size = value.known.item()
    return size


def numbers(values: Sequence[Value]) -> list[int] | None:
    """The values of integer scalars, if all are constants."""
    found = [size for value in values if isinstance(size := known(value), int)]
    return found if len(found) == len(values) else None


def vector_of(b: Builder, scalars: Sequence[Value]) -> Value:
    return b.op("stack", scalars) if scalars else b.integers([])


def reshaped(b: Builder, data: Value, target: Sequence[Size]) -> Value:
    """`data` with these sizes. One may be None, for whatever is left."""
    old, new = data.sizes, list(target)
    if None in new:
        stated = sizes.product(size for size in new if size is not None)
        new[new.index(None)] = sizes.quotient(sizes.product(old), stated)
    if new == old:
        return data
    if all(isinstance(size, int) for size in new):
        return b.op("reshape", data, newshape=new, allowzero=0 in new)
    if (codes := _codes(old, new) or _regrouping(old, new)) is not None:
        return b.with_sizes(b.op("reshape", data, newshape=codes), new)
    if len(new) > 1 and old == [sizes.product(new[:2]), *new[2:]] and (like := _led_by(b, new[:2])):
        return b.with_sizes(b.op("reshape_like", data, like, lhs_end=1, rhs_end=2), new)
    shape = b.integers([_INFER if size is None else size for size in new])
    return b.with_sizes(b.op("dyn.reshape", data, shape, allowzero=True), new)


def _led_by(b: Builder, leading: list[Size]) -> Value | None:
    """The tensor whose first axes are where these sizes first appeared."""
    origins = [b.bearers.get(str(size)) for size in leading]
    if origins[0] is None or origins != [(origins[0][0], axis) for axis in range(len(leading))]:
        return None
    var = origins[0][0]
    return Value(b, var.tensor, var) if isinstance(var.type, TensorType) else None


def _regrouping(old: list[Size], new: list[Size]) -> list[int] | None:
    """A `newshape` that merges two axes of fixed sizes, or splits one, and copies the others."""
    longer, shorter = sorted((old, new), key=len, reverse=True)
    if len(longer) != len(shorter) + 1 or None in new or 0 in new:
        return None
    copies = [size if isinstance(size, int) else _COPY for size in shorter]
    for axis, (first, second) in enumerate(pairwise(longer)):
        if not (isinstance(first, int) and isinstance(second, int)):
            continue
        if [*longer[:axis], first * second, *longer[axis + 2 :]] == shorter:
            step = [_MERGE] if longer is old else [_SPLIT, first, second]
            return copies[:axis] + step + copies[axis + 1 :]
    return None


def _codes(old: list[Size], new: list[Size]) -> list[int] | None:
    """A `newshape` that says the new sizes in terms of the old."""
    codes: list[int] = []
    inferred = 0
    while new:
        pair = [size if isinstance(size, int) else _INFER for size in new[:2]]
        splits = len(pair) == 2 and pair.count(_INFER) == 1 and max(pair) > 0
        if old and not isinstance(new[0], int) and sizes.same(new[0], old[0]):
            step, consumed = [_COPY], 1
        elif old and splits and sizes.same(sizes.product(new[:2]), old[0]):
            step, consumed = [_SPLIT, *pair], 1
        elif isinstance(new[0], int):
            step, consumed = [new[0]], 1
        elif len(old) > 1 and sizes.same(new[0], sizes.product(old[:2])):
            step, consumed = [_MERGE], 2
        else:
            step, consumed, inferred = [_INFER], 1, inferred + 1
        if inferred > 1 or new[0] == 0:
            return None
        codes, old, new = codes + step, old[consumed:], new[2 if step[0] == _SPLIT else 1 :]
    return codes


def along(b: Builder, vector: Value, axis: int, rank: int) -> Value:
    """A vector or a scalar, shaped to broadcast along one axis of a tensor of that rank."""
    if sizes.product(vector.sizes) == 1:
        return scalar(b, vector)
    ones = rank - 1 - normalize_axis(axis, rank)
    return b.op("expand_dims", vector, axis=1, num_newaxis=ones) if ones else vector


def transposed(b: Builder, data: Value, order: Sequence[int]) -> Value:
    return data if list(order) == list(range(data.rank)) else b.op("transpose", data, axes=order)


def moved(b: Builder, data: Value, source: int, target: int) -> Value:
    """`data` with one axis in another place."""
    order = list(range(data.rank))
    axis = order.pop(normalize_axis(source, data.rank))
    order.insert(normalize_axis(target, data.rank), axis)
    return transposed(b, data, order)


def broadcast_sizes(b: Builder, first: Sequence[Value], second: Sequence[Value]) -> list[Value]:
    ones = [b.integers(1)] * abs(len(first) - len(second))
    shorter, longer = sorted((first, second), key=len)
    result = []
    for x, y in zip([*ones, *shorter], longer):
        if (both := numbers([x, y])) and len({*both} - {1}) > 1:
            raise Refusal(f"the sizes {both[0]} and {both[1]} do not broadcast")
        if isinstance(known(y), int):
            x, y = y, x
        result.append(b.op("where", b.op("equal", x, 1), y, x))
    return result


def size_values(b: Builder, data: Value) -> list[Value]:
    return [b.integers(size) for size in data.sizes]


def broadcast(b: Builder, data: Value, target: Sequence[Value]) -> Value:
    """`data` repeated to fill a shape that it broadcasts to."""
    wanted = [known(size) for size in target]
    if wanted == data.sizes:
        return data
    if (fixed := numbers(target)) is not None:
        return b.op("broadcast_to", data, shape=fixed)
    for axis, count in enumerate(wanted):
        is_only_axis = data.sizes == [*wanted[:axis], 1, *wanted[axis + 1 :]]
        if is_only_axis and isinstance(count, int) and count > 0:
            return b.with_sizes(b.op("repeat", data, repeats=count, axis=axis), wanted)
    return b.with_sizes(b.op("dyn.broadcast_to", data, vector_of(b, target)), wanted)


def counting(b: Builder, count: Value) -> Value:
    """0, 1, ..., count - 1."""
    steps = b.op("arange", b.integers(0), count, b.integers(1), dtype=DType.INT64)
    return b.with_sizes(steps, [known(count)])


def sliced(
    b: Builder, data: Value, axis: int, start: int | Value, stop: int | Value, step: int | Value = 1
) -> Value:
    """Python's `start:stop:step` on one axis."""
    bounds = [x if isinstance(x, Value) else b.integers(x) for x in (start, stop, step)]
    axis, result = normalize_axis(axis, data.rank), data.sizes
    first, last, stride = map(known, bounds)
    last = result[axis] if last == END else sizes.minimum(last, result[axis])
    is_plain = stride == 1 and sizes.at_least(first, 0) and sizes.at_least(last, first)
    if is_plain and first == 0 and last == result[axis]:
        return data
    if fixed := numbers(bounds):
        begin, end, strides = ([bound] for bound in fixed)
        part = b.op("strided_slice", data, begin=begin, end=end, strides=strides, axes=[axis])
    else:
        part = b.op("dyn.strided_slice", data, *[vector_of(b, [x]) for x in bounds], axes=[axis])
    result[axis] = sizes.subtract(last, first) if is_plain else None
    return b.with_sizes(part, result)


def joined(b: Builder, parts: Sequence[Value], axis: int) -> Value:
    if len(parts) == 1:
        return parts[0]
    whole = b.op("concatenate", parts, axis=axis)
    result = whole.sizes
    result[axis] = sizes.total(part.sizes[axis] for part in parts)
    return b.with_sizes(whole, result)


def padded(
    b: Builder, data: Value, widths: Sequence[Sequence[Value]], fill: Value, mode: str = "constant"
) -> Value:
    """`widths` has a pair of scalars for each axis."""
    flat = [width for pair in widths for width in pair]
    if (fixed := numbers(flat)) is None:
        table = b.op("reshape", vector_of(b, flat), newshape=(-1, 2))
        result = b.op("dyn.nn.pad", data, table, fill, pad_mode=mode)
    elif any(fixed):
        pairs = list(zip(fixed[::2], fixed[1::2]))
        result = b.op("nn.pad", data, fill, pad_width=pairs, pad_mode=mode)
    else:
        return data
    grown = [sizes.total([size, *map(known, pair)]) for size, pair in zip(data.sizes, widths)]
    return b.with_sizes(result, grown)


def cut(b: Builder, data: Value, axis: int, lengths: list[Value]) -> list[Value]:
    size, edges = data.sizes[axis], [b.integers(0)]
    for length in lengths:
        edges.append(edges[-1] + length)
    if sizes.equal(known(edges[-1]), size) is False or any(
        sizes.less(known(n), 0) for n in lengths
    ):
        raise Refusal("the lengths of the parts do not add up to the axis")
    if (cuts := numbers(edges[1:-1])) and isinstance(size, int):
        return b.ops("split", data, indices_or_sections=cuts, axis=axis)
    parts = [sliced(b, data, axis, start, stop) for start, stop in pairwise(edges)]
    shapes = [[*data.sizes[:axis], known(length), *data.sizes[axis + 1 :]] for length in lengths]
    return list(map(b.with_sizes, parts, shapes))


def tiled(b: Builder, data: Value, repeats: Value) -> Value:
    counts = entries(b, repeats)
    grown = [sizes.multiply(size, known(n)) for size, n in zip(data.sizes, counts, strict=True)]
    fixed = numbers(counts)
    whole = b.op("dyn.tile", data, repeats) if fixed is None else b.op("tile", data, reps=fixed)
    return b.with_sizes(whole, grown)


def stepping(b: Builder, start: Value, limit: Value, delta: Value) -> Value:
    """start, start + delta, ..., short of the limit."""
    start, limit, delta = (scalar(b, bound) for bound in (start, limit, delta))
    steps = b.op("arange", start, limit, delta, dtype=start.dtype)
    is_counting = start.dtype.is_integer and known(delta) == 1
    return b.with_sizes(
        steps, [sizes.subtract(known(limit), known(start)) if is_counting else None]
    )


def batched(b: Builder, lhs: Value, rhs: Value, multiply: Callable[[Value, Value], Value]) -> Value:
    """A product of stacks of matrices that broadcast, by one that takes a single axis of them."""
    extents = [size_values(b, operand) for operand in (lhs, rhs)]
    batch = broadcast_sizes(b, extents[0][:-2], extents[1][:-2])
    stacks, leading = [], [known(size) for size in batch]
    for operand, own in zip((lhs, rhs), extents):
        if sizes.product(operand.sizes[:-2]) != 1 and len(batch) > 1:
            operand = broadcast(b, operand, [*batch, *own[-2:]])
            leading = [mine or its for mine, its in zip(leading, operand.sizes)]
        stacks.append(
            reshaped(b, operand, [sizes.product(operand.sizes[:-2]), *operand.sizes[-2:]])
        )
    result = multiply(*stacks)
    return reshaped(b, result, [*leading, *result.sizes[1:]]) if len(batch) > 1 else result
