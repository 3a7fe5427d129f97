"""Operators that read or write at positions that a tensor gives, and those that find positions."""

import math
from typing import Any

import numpy as np

from relaylite.ir.dtypes import DType
from relaylite.ir.operator import Op
from relaylite.ir.types import is_number
from relaylite.onnx.exporting.graph import Extent, Graph, Refusal, Tensor, exports, static
from relaylite.onnx.exporting.movement import as_scalar, flattened
from relaylite.ops import constructors, dynamic, indexing, masking, scattering, slicing, sorting


def _wide(g: Graph, indices: Tensor) -> Tensor:
    return g.cast(indices, DType.INT64)


def _coordinates_last(g: Graph, indices: Tensor) -> Tensor:
    if indices.shape[0] == 0:
        raise Refusal("with no coordinates")
    return g.transposed(_wide(g, indices), [*range(1, indices.rank), 0])


def _within(g: Graph, indices: Tensor, size: Extent, mode: str) -> Tensor:
    """Positions as `take` reads them."""
    if mode == "fast":
        return _wide(g, indices)
    given = indices.value
    if given is not None and isinstance(size, int) and np.all((given >= 0) & (given < size)):
        return _wide(g, indices)
    dtype = indices.dtype if indices.dtype is DType.UINT64 else DType.INT64
    indices, count = g.cast(indices, dtype), g.cast(g.scalar(size), dtype)
    if mode == "wrap":
        return _wide(g, g.op("Mod", indices, count))
    return _wide(g, g.op("Clip", indices, 0, g.op("Sub", count, 1)))


@exports(indexing.Take)
def _take(g: Graph, op: indexing.Take, data: Tensor, indices: Tensor) -> Tensor:
    source = flattened(g, data) if op.axis is None else data
    axis = (op.axis or 0) % source.rank
    places = _within(g, indices, g.size(source, axis), op.mode)
    paired = op.batch_dims + indices.rank * (op.batch_dims < 0)
    if op.axis is None or not paired:
        return g.op("Gather", source, places, axis=axis)
    # GatherND reads the axis right after the paired ones, and puts the indices' axes there.
    order = [*range(paired), axis, *range(paired, axis), *range(axis + 1, data.rank)]
    coordinates = g.op("Unsqueeze", places, [-1])
    taken = g.op("GatherND", g.transposed(data, order), coordinates, batch_dims=paired)
    own, between = indices.rank, indices.rank + axis - paired
    rest = range(between, between + data.rank - axis - 1)
    return g.transposed(taken, [*range(paired), *range(own, between), *range(paired, own), *rest])


@exports(indexing.Gather)
def _gather(g: Graph, op: indexing.Gather, data: Tensor, indices: Tensor) -> Tensor:
    source = flattened(g, data) if op.axis is None else data
    return g.op("GatherElements", source, _wide(g, indices), axis=op.axis or 0)


@exports(indexing.GatherNd)
def _gather_nd(g: Graph, op: indexing.GatherNd, data: Tensor, indices: Tensor) -> Tensor:
    return g.op("GatherND", data, _coordinates_last(g, indices), batch_dims=op.batch_dims)


@exports(indexing.AdvIndex)
def _adv_index(g: Graph, op: Op, tensors: tuple[Tensor, ...]) -> Tensor:
    data, *indices = tensors
    if not indices:
        return data
    wide = [_wide(g, index) for index in indices]
    grid = g.op("Shape", g.op("Max", *wide))
    columns = [g.op("Unsqueeze", g.op("Expand", index, grid), [-1]) for index in wide]
    return g.op("GatherND", data, g.op("Concat", *columns, axis=-1))


@exports(indexing.InvertPermutation)
def _invert_permutation(g: Graph, op: Op, data: Tensor) -> Tensor:
    places = g.counting(g.size(data, 0))
    return g.op("ScatterElements", places, _wide(g, data), places)


def _reduction(mode: str) -> dict[str, str]:
    if mode == "mean":
        raise Refusal('with the reduction "mean"')
    return {} if mode == "update" else {"reduction": mode}


@exports(scattering.AlongAxis)
def _scatter(g: Graph, op: scattering.AlongAxis, data: Tensor, at: Tensor, new: Tensor) -> Tensor:
    data, new = (g.cast(operand, operand.dtype.widened) for operand in (data, new))
    if None in at.shape or at.shape != new.shape:
        new = g.apply(slicing.SliceLike(), new, at)
    mode = _reduction(op.combination)
    return g.op("ScatterElements", data, _wide(g, at), new, axis=op.axis, **mode)


@exports(scattering.ScatterNd)
def _scatter_nd(
    g: Graph, op: scattering.ScatterNd, data: Tensor, at: Tensor, new: Tensor
) -> Tensor:
    data, new = (g.cast(operand, operand.dtype.widened) for operand in (data, new))
    depth = at.shape[0]
    if is_number(depth) and (spare := range(at.rank - 1 + data.rank - depth, new.rank)):
        new = g.op("Squeeze", new, list(spare))
    return g.op("ScatterND", data, _coordinates_last(g, at), new, **_reduction(op.mode))


@exports(constructors.OneHot, dynamic.DynOneHot)
def _one_hot(
    g: Graph, op: Any, indices: Tensor, on: Tensor, off: Tensor, depth: Tensor | None = None
) -> Tensor:
    """OneHot would count a negative index from the end."""
    size = g.reshaped(_wide(g, depth), [1]) if depth else op.depth
    hits = g.op(
        "Equal",
        g.op("Unsqueeze", _wide(g, indices), [op.axis]),
        g.counting(size, op.axis, indices.rank + 1),
    )
    return g.op("Where", hits, *[as_scalar(g, x, op.dtype or on.dtype) for x in (on, off)])


@exports(masking.Trilu)
def _trilu(g: Graph, op: masking.Trilu, data: Tensor, k: Tensor) -> Tensor:
    return g.op("Trilu", data, as_scalar(g, k, DType.INT64), upper=int(op.upper))


@exports(masking.SequenceMask)
def _sequence_mask(g: Graph, op: masking.SequenceMask, data: Tensor, lengths: Tensor) -> Tensor:
    steps = g.counting(g.size(data, op.axis), op.axis, data.rank)
    ends = g.along(lengths, 1 - op.axis, data.rank)
    past = g.op("GreaterOrEqual", g.cast(steps, DType.FLOAT64), g.cast(ends, DType.FLOAT64))
    fill = as_scalar(g, g.constant(constructors.number(np, op.mask_value)), data.dtype)
    return g.op("Where", past, fill, data)


@exports(masking.ReverseSequence)
def _reverse_sequence(g: Graph, op: masking.ReverseSequence, data: Tensor, ends: Tensor) -> Tensor:
    size = g.size(data, op.seq_axis)
    steps = g.counting(size, op.seq_axis, data.rank)
    ends = g.op("Min", _wide(g, g.along(ends, op.batch_axis, data.rank)), g.scalar(size))
    mirrored = g.op("Sub", g.op("Sub", ends, 1), steps)
    places = g.op(
        "Expand", g.op("Where", g.op("Less", steps, ends), mirrored, steps), g.sizes(data)
    )
    return g.op("GatherElements", data, places, axis=op.seq_axis)


@exports(sorting.Argwhere)
def _argwhere(g: Graph, op: Op, data: Tensor) -> Tensor:
    if not data.rank:
        raise Refusal("for a scalar")
    return g.transposed(g.op("NonZero", g.cast(data, DType.BOOL)), (1, 0))


def _first(g: Graph, keys: Tensor, count: Extent, axis: int, ascending: bool) -> Tensor:
    inputs = [keys, g.vector([count])]
    return g.node("TopK", inputs, [keys.dtype, DType.INT64], axis=axis, largest=int(not ascending))[
        1
    ]


def _sorted_places(g: Graph, data: Tensor, count: Extent, axis: int, ascending: bool) -> Tensor:
    if count == 0:  # which TopK does not take
        return g.op("Slice", _wide(g, data), [0], [0], [axis])
    if not data.dtype.is_float:
        keys = g.cast(data, DType.INT64)
        if data.dtype is DType.UINT64:
            keys = g.op("BitwiseXor", keys, -(2**63))
        return _first(g, keys, count, axis, ascending)
    # TopK has no place for NaN. It is stable, so NaN stays behind infinity if it starts there.
    real, size = g.cast(data, data.dtype.widened), g.size(data, axis)
    is_nan = g.op("IsNaN", real)
    order = _first(g, g.cast(is_nan, DType.INT32), size, axis, ascending)
    keys = g.op("GatherElements", g.op("Where", is_nan, math.inf, real), order, axis=axis)
    return g.op("GatherElements", order, _first(g, keys, count, axis, ascending), axis=axis)


@exports(sorting.Sort, sorting.Argsort)
def _sort(g: Graph, op: sorting.Sorting, data: Tensor) -> Tensor:
    places = _sorted_places(g, data, g.size(data, op.axis), op.axis, op.is_ascend)
    if isinstance(op, sorting.Argsort):
        return places
    return g.op("GatherElements", data, places, axis=op.axis)


@exports(sorting.TopK, dynamic.DynTopK)
def _topk(g: Graph, op: Any, data: Tensor, k: Tensor | None = None) -> Any:
    count = g.size(data, op.axis)
    if k is None and isinstance(count, int):
        count = min(op.k, count) if op.k >= 1 else count
    else:
        asked, size = g.reshaped(_wide(g, k), [1]) if k else g.vector([op.k]), g.vector([count])
        count = g.op("Where", g.op("Less", asked, 1), size, g.op("Min", asked, size))
    places = _sorted_places(g, data, count, op.axis, op.is_ascend)
    values = g.op("GatherElements", data, places, axis=op.axis)
    return {"both": (values, places), "values": values, "indices": places}[op.ret_type]


def _numbered(g: Graph, data: Tensor) -> Tensor:
    """Each element's row-major position."""
    sizes = g.sizes(data)
    return g.reshaped(g.counting(g.product(sizes)), sizes).of_shape(data.shape)


@exports(slicing.StridedSet)
def _strided_set(g: Graph, op: Op, data: Tensor, value: Tensor, *bounds: Tensor) -> Tensor:
    places = g.apply(dynamic.DynStridedSlice(), _numbered(g, data), *bounds)
    updates = g.op("Reshape", g.op("Expand", value, g.sizes(places)), [-1])
    result = g.op("ScatterElements", flattened(g, data), flattened(g, places), updates)
    return g.reshaped(result, g.sizes(data))


@exports(slicing.SlidingWindow)
def _sliding_window(g: Graph, op: slicing.SlidingWindow, data: Tensor) -> Tensor:
    first = op.axis % data.rank
    covered = static(data.shape[first:], "the sizes under the windows")
    places = op.replace(axis=0).compute(np, np.arange(math.prod(covered)).reshape(covered))
    rows = g.reshaped(data, [*g.sizes(data)[:first], math.prod(covered)])
    return g.op("Gather", rows, g.constant(places, DType.INT64), axis=first)


@exports(scattering.SparseToDense, dynamic.DynSparseToDense)
def _sparse_to_dense(
    g: Graph, op: Any, indices: Tensor, values: Tensor, default: Tensor, shape: Tensor | None = None
) -> Tensor:
    dense = g.op(
        "Expand", as_scalar(g, default, values.dtype), _wide(g, shape) if shape else op.output_shape
    )
    count, depth = [*g.sizes(indices), 1, 1][:2]
    places = g.reshaped(_wide(g, indices), [count, depth])
    return g.op("ScatterND", dense, places, g.op("Expand", values, [count]))


@exports(indexing.UnravelIndex)
def _unravel_index(g: Graph, op: Op, indices: Tensor, shape: Tensor) -> Tensor:
    rest, rows = _wide(g, indices), list[Tensor]()
    for axis in reversed(range(static(shape.shape, "the length of the shape")[0])):
        size = g.op("Gather", _wide(g, shape), g.scalar(axis))
        rows.insert(0, g.op("Unsqueeze", g.op("Mod", rest, size), [0]))
        rest = g.op("Div", rest, size)
    if not rows:
        raise Refusal("with no coordinates")
    return g.op("Concat", *rows, axis=0)


@exports(sorting.Searchsorted)
def _searchsorted(g: Graph, op: sorting.Searchsorted, sequence: Tensor, values: Tensor) -> Tensor:
    """By counting the elements that go first."""
    items, wanted = sequence, g.op("Unsqueeze", values, [-1])
    if sequence.rank > 1:
        items = g.op("Unsqueeze", sequence, [-2])
    goes_first = g.op("LessOrEqual" if op.right else "Less", items, wanted)
    if sequence.dtype.is_float:
        is_last = g.op("IsNaN", wanted)
        is_last = is_last if op.right else g.op("And", is_last, g.op("Not", g.op("IsNaN", items)))
        goes_first = g.op("Or", goes_first, is_last)
    return g.reduced("Sum", _wide(g, goes_first), [-1], keep=False)
