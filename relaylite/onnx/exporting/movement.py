"""Operators that make tensors, or that move elements to places that no operand decides."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from relaylite.ir.dtypes import DType
from relaylite.ir.operator import Op
from relaylite.ir.types import tensors_in
from relaylite.onnx.exporting.elementwise import convert
from relaylite.onnx.exporting.graph import Extent, Graph, Refusal, Tensor, exports, static
from relaylite.ops import constructors, conversion, dynamic, joining, padding, shapes
from relaylite.ops import slicing as slices
from relaylite.ops.windows import Layout

_FIRST, _LAST = -(2**63), 2**63 - 1


def to_canonical(g: Graph, layout: Layout, stored: Tensor) -> Tensor:
    moved = g.transposed(stored, layout.permutation)
    if not layout.is_split:
        return moved
    return g.reshaped(moved, [g.product([g.size(stored, a) for a in p]) for p in layout.parts])


def from_canonical(g: Graph, layout: Layout, canonical: Tensor) -> Tensor:
    if layout.is_split:
        sizes: list[Extent] = []
        for size, block in zip(g.sizes(canonical), layout.blocks):
            sizes += [g.quotient(size, math.prod(block)), *block] if block else [size]
        canonical = g.reshaped(canonical, sizes)
    return g.transposed(canonical, layout.inverse)


def flattened(g: Graph, data: Tensor) -> Tensor:
    return g.reshaped(data, [g.product(g.sizes(data))])


@exports(shapes.Reshaping)
def _reshape(g: Graph, op: shapes.Reshaping, data: Tensor, *others: Tensor) -> Tensor:
    [shape] = [x.shape for x in tensors_in(op.infer(*[x.type for x in (data, *others)]))]
    fixed = [dim for dim in shape if isinstance(dim, int)]
    if len(fixed) == len(shape):
        return g.reshaped(data, fixed)
    if len(fixed) == len(shape) - 1 and 0 not in fixed:
        return g.op("Reshape", data, [dim if isinstance(dim, int) else -1 for dim in shape])
    match op:
        case shapes.Squeeze(axis=axes):
            return g.op("Squeeze", data, axes) if axes else data
        case shapes.ExpandDims():
            first = op.axis % (data.rank + 1)
            return g.op("Unsqueeze", data, range(first, first + op.num_newaxis))
        case shapes.BatchFlatten():
            return g.op("Flatten", data)
        case shapes.ReshapeLike():
            own, new = g.sizes(data), g.sizes(others[0])
            own[op.lhs_begin : op.lhs_end] = new[op.rhs_begin : op.rhs_end]
            return g.reshaped(data, own)
    if not isinstance(op, shapes.Reshape | shapes.ReverseReshape):
        raise Refusal("while its sizes are open")
    step = -1 if isinstance(op, shapes.ReverseReshape) or op.reverse else 1
    if step == 1 and min(op.newshape) >= -1:
        return g.op("Reshape", data, op.newshape, allowzero=int(op.allowzero))
    sizes = _read_codes(g, op.newshape[::step], g.sizes(data)[::step], op.allowzero)
    return g.op("Reshape", data, sizes[::step], allowzero=1)


def _read_codes(
    g: Graph, codes: Sequence[int], sizes: list[Extent], allowzero: bool
) -> list[Extent]:
    """A `newshape` with sizes in place of the codes that ONNX lacks."""
    result: list[Extent] = []
    entries = iter(codes)
    for code in entries:
        if code == -2:
            result, sizes = result + sizes, []
        elif code == -3:
            result, sizes = [*result, g.product(sizes[:2])], sizes[2:]
        elif code == -4:
            pair = next(entries), next(entries)
            result += [g.quotient(sizes[0], max(pair)) if n == -1 else n for n in pair]
            sizes = sizes[1:]
        else:
            result, sizes = [*result, sizes[0] if code == 0 and not allowzero else code], sizes[1:]
    return result


@exports(dynamic.DynReshape)
def _dyn_reshape(g: Graph, op: dynamic.DynReshape, data: Tensor, shape: Tensor) -> Tensor:
    return g.op("Reshape", data, g.cast(shape, DType.INT64), allowzero=int(op.allowzero))


@exports(dynamic.DynSqueeze)
def _dyn_squeeze(g: Graph, op: Op, data: Tensor, axes: Tensor) -> Tensor:
    return g.op("Squeeze", data, g.cast(axes, DType.INT64)) if axes.shape[0] else data


@exports(dynamic.DynExpandDims)
def _dyn_expand_dims(g: Graph, op: dynamic.DynExpandDims, data: Tensor, axis: Tensor) -> Tensor:
    first = g.op("Mod", g.reshaped(g.cast(axis, DType.INT64), [1]), data.rank + 1)
    return g.op("Unsqueeze", data, g.op("Add", first, range(op.num_newaxis)))


@exports(shapes.Transpose)
def _transpose(g: Graph, op: shapes.Transpose, data: Tensor) -> Tensor:
    return g.transposed(data, op.order(data.rank))


@exports(shapes.BroadcastTo)
def _broadcast_to(g: Graph, op: shapes.BroadcastTo, data: Tensor) -> Tensor:
    return g.op("Expand", data, op.shape)


@exports(shapes.BroadcastToLike)
def _broadcast_to_like(g: Graph, op: Op, data: Tensor, like: Tensor) -> Tensor:
    return g.op("Expand", data, g.sizes(like))


@exports(dynamic.DynBroadcastTo)
def _dyn_broadcast_to(g: Graph, op: Op, data: Tensor, shape: Tensor) -> Tensor:
    return g.op("Expand", data, g.cast(shape, DType.INT64))


@exports(constructors.UniformLiteral)
def _zeros_or_ones(g: Graph, op: constructors.UniformLiteral) -> Tensor:
    return g.op("Expand", g.constant(op.literal, op.infer().dtype), op.shape)


@exports(dynamic.DynUniformLiteral)
def _dyn_zeros_or_ones(g: Graph, op: dynamic.DynUniformLiteral, shape: Tensor) -> Tensor:
    value = g.constant(op.static.literal, op.dtype or DType.FLOAT32)
    return g.op("Expand", value, g.cast(shape, DType.INT64))


@exports(conversion.ZerosLike, conversion.OnesLike)
def _zeros_or_ones_like(g: Graph, op: Op, like: Tensor) -> Tensor:
    value = g.constant(isinstance(op, conversion.OnesLike), like.dtype)
    return g.op("Expand", value, g.sizes(like))


def as_scalar(g: Graph, value: Tensor, dtype: DType | None) -> Tensor:
    """One element of any rank, as a scalar that is converted as by `cast`."""
    scalar: Tensor = g.apply(conversion.Cast(dtype=dtype or value.dtype), g.reshaped(value, []))
    return scalar


@exports(constructors.Full)
def _full(g: Graph, op: constructors.Full, value: Tensor) -> Tensor:
    return g.op("Expand", as_scalar(g, value, op.dtype), op.shape)


@exports(dynamic.DynFull)
def _dyn_full(g: Graph, op: dynamic.DynFull, value: Tensor, shape: Tensor) -> Tensor:
    return g.op("Expand", as_scalar(g, value, op.dtype), g.cast(shape, DType.INT64))


@exports(constructors.FullLike)
def _full_like(g: Graph, op: Op, like: Tensor, value: Tensor) -> Tensor:
    return g.op("Expand", as_scalar(g, value, like.dtype), g.sizes(like))


@exports(constructors.ShapeOf)
def _shape_of(g: Graph, op: Op, data: Tensor) -> Tensor:
    return g.vector(g.sizes(data)) if data.type.is_static else g.op("Shape", data)


@exports(constructors.NdarraySize)
def _ndarray_size(g: Graph, op: Op, data: Tensor) -> Tensor:
    return g.scalar(g.product(g.sizes(data)))


@exports(constructors.Arange)
def _arange(g: Graph, op: constructors.Arange, *bounds: Tensor) -> Tensor:
    if not any(bound.dtype.is_float for bound in bounds):
        return g.op("Range", *[as_scalar(g, bound, DType.INT64) for bound in bounds])
    # Range adds the step again and again, and its error grows.
    start, stop, step = (as_scalar(g, bound, DType.FLOAT64) for bound in bounds)
    length = g.cast(g.op("Ceil", g.op("Div", g.op("Sub", stop, start), step)), DType.INT64)
    steps = g.cast(g.op("Range", 0, length, 1), DType.FLOAT64)
    return convert(g, g.op("Add", g.op("Mul", steps, step), start), op.dtype)


@exports(joining.Concatenate)
def _concatenate(g: Graph, op: joining.Concatenate, parts: tuple[Tensor, ...]) -> Tensor:
    return g.op("Concat", *parts, axis=op.axis)


@exports(joining.Stack)
def _stack(g: Graph, op: joining.Stack, parts: tuple[Tensor, ...]) -> Tensor:
    return g.op("Concat", *[g.op("Unsqueeze", part, [op.axis]) for part in parts], axis=op.axis)


@exports(joining.Split)
def _split(g: Graph, op: joining.Split, data: Tensor) -> tuple[Tensor, ...]:
    cuts, size = op.indices_or_sections, g.size(data, op.axis)
    if isinstance(cuts, int):
        lengths = [g.quotient(size, cuts)] * cuts
    else:
        edges = [0, *cuts]
        rest = size - edges[-1] if isinstance(size, int) else g.op("Sub", size, edges[-1])
        lengths = [*np.diff(edges).tolist(), rest]
    return tuple(
        g.node("Split", [data, g.vector(lengths)], [data.dtype] * len(lengths), axis=op.axis)
    )


@exports(joining.Tile, dynamic.DynTile)
def _tile(g: Graph, op: Any, data: Tensor, given: Tensor | None = None) -> Tensor:
    reps = g.cast(given, DType.INT64) if given else g.vector(op.reps)
    missing = static(reps.shape, "the repeats")[0] - data.rank
    if missing > 0:
        data = g.op("Unsqueeze", data, range(missing))
    return g.op("Tile", data, g.op("Concat", [1] * -missing, reps, axis=0) if missing < 0 else reps)


@exports(slices.StridedSlice)
def _strided_slice(g: Graph, op: slices.StridedSlice, data: Tensor) -> Tensor:
    rows = []
    for axis, bounds in op.slices(data.rank).items():
        if isinstance(dim := data.shape[axis], int):
            if not (kept := op.kept(bounds, dim)).is_all_of(dim):
                part = kept.as_slice()
                stop = _FIRST if part.stop is None else part.stop
                rows.append((part.start, stop, axis, part.step or 1))
        elif op.slice_mode == "size" or (bounds.step or 1) < 0:
            data = _run_time_slice(g, op.slice_mode, data, axis, bounds)
        else:
            stop = _LAST if bounds.stop is None else bounds.stop
            rows.append((bounds.start or 0, stop, axis, bounds.step or 1))
    columns = [[min(max(n, _FIRST), _LAST) for n in column] for column in zip(*rows)]
    return g.op("Slice", data, *columns) if rows else data


def _run_time_slice(g: Graph, mode: str, data: Tensor, axis: int, bounds: slice) -> Tensor:
    """One axis, for bounds that are numbers, vectors of one element, or None."""
    start, stop, step = (
        g.vector([min(max(bound, -_LAST), _LAST - 1)]) if isinstance(bound, int) else bound
        for bound in (bounds.start, bounds.stop, 1 if bounds.step is None else bounds.step)
    )
    shape = [None if other == axis else dim for other, dim in enumerate(data.shape)]
    if mode == "size":
        rest = g.op("Slice", data, start or [0], [_LAST], [axis])
        length = g.op("Where", g.op("Less", stop, 0), _LAST, stop) if stop else [_LAST]
        return g.op("Slice", rest, [0], length, [axis]).of_shape(shape)
    backwards, size = g.op("Less", step, 0), g.vector([g.size(data, axis)])
    start = start or g.op("Where", backwards, size, 0)
    stop = stop or g.op("Where", backwards, g.vector([_FIRST]), size)
    # Backwards from before the first element there is nothing, but Slice would give that element.
    before = g.op("And", backwards, g.op("Less", start, g.op("Neg", size)))
    stop = g.op("Where", before, 0, g.op("Min", stop, size))
    return g.op("Slice", data, start, stop, [axis], step).of_shape(shape)


@exports(dynamic.DynStridedSlice)
def _dyn_slice(g: Graph, op: dynamic.DynStridedSlice, data: Tensor, *bounds: Tensor) -> Tensor:
    lengths = static([bound.shape[0] for bound in bounds], "the lengths of the bounds")
    wide = [g.cast(bound, DType.INT64) for bound in bounds]
    for i, axis in enumerate(range(max(lengths)) if op.axes is None else op.axes):
        entries = [g.op("Gather", x, [i]) if i < n else None for x, n in zip(wide, lengths)]
        data = _run_time_slice(g, op.slice_mode, data, axis % data.rank, slice(*entries))
    return data


@exports(slices.SliceLike)
def _slice_like(g: Graph, op: slices.SliceLike, data: Tensor, like: Tensor) -> Tensor:
    axes = [axis % data.rank for axis in op.axes or range(min(data.rank, like.rank))]
    return g.op("Slice", data, [0] * len(axes), [g.size(like, axis) for axis in axes], axes)


def reversed_along(g: Graph, data: Tensor, axes: Sequence[int]) -> Tensor:
    count = len(axes)
    return g.op("Slice", data, [-1] * count, [_FIRST] * count, axes, [-1] * count) if axes else data


@exports(slices.Reverse)
def _reverse(g: Graph, op: slices.Reverse, data: Tensor) -> Tensor:
    return reversed_along(g, data, range(data.rank) if op.axis is None else [op.axis])


@exports(padding.Pad)
def _pad(g: Graph, op: padding.Pad, data: Tensor, value: Tensor | None = None) -> Tensor:
    if op.pad_mode != "constant":
        return _copied(g, op, data, op.pad_mode)
    fill = as_scalar(g, value or g.constant(constructors.number(np, op.pad_value)), data.dtype)
    widths = [pair[side] for side in (0, 1) for pair in op.pad_width]
    return g.op("Pad", data, widths, fill) if any(widths) else data


@exports(padding.MirrorPad)
def _mirror_pad(g: Graph, op: padding.MirrorPad, data: Tensor) -> Tensor:
    return _copied(g, op, data, op.mode.lower())


def _copied(g: Graph, op: padding.Padding, data: Tensor, mode: str) -> Tensor:
    widths = [pair[side] for side in (0, 1) for pair in op.pad_width]
    widest = zip(map(max, op.pad_width), data.shape)
    fits = all(width < dim for width, dim in widest if isinstance(dim, int))
    if mode != "symmetric" and fits and min(widths, default=0) >= 0:
        return g.op("Pad", data, widths, mode=mode) if any(widths) else data
    for axis, (dim, pair) in enumerate(zip(data.shape, op.pad_width)):
        if any(pair):
            places = np.arange(static([dim], "the padded sizes")[0])
            sources = op.replace(pad_width=(pair,)).copied(np, places, mode)
            data = g.op("Gather", data, sources.tolist(), axis=axis)
    return data


@exports(dynamic.DynPad)
def _dyn_pad(g: Graph, op: dynamic.DynPad, data: Tensor, widths: Tensor, value: Tensor) -> Tensor:
    pads = flattened(g, g.transposed(g.cast(widths, DType.INT64), (1, 0)))
    return g.op("Pad", data, pads, as_scalar(g, value, data.dtype), mode=op.pad_mode)


@exports(padding.Dilate)
def _dilate(g: Graph, op: padding.Dilate, data: Tensor) -> Tensor:
    """The fill goes behind each axis, and is gathered from there."""
    for axis, (size, stride) in enumerate(zip(static(data.shape, "the sizes"), op.strides)):
        widths = tuple((0, int(other == axis)) for other in range(data.rank))
        padded = g.apply(padding.Pad(pad_width=widths, pad_value=op.dilation_value), data)
        places = [size if i % stride else i // stride for i in range((size - 1) * stride + 1)]
        data = g.op("Gather", padded, places, axis=axis)
        data = data.of_shape(len(places) if i == axis else n for i, n in enumerate(padded.shape))
    return data
