"""Operators that read or write at positions that a tensor gives, and those that find positions."""

from typing import Literal, TypeAlias

from relaylite.importing import shaping
from relaylite.importing.builder import Builder, Refusal
from relaylite.importing.rules import static
from relaylite.importing.shaping import element, known, moved, reshaped, scalar, sliced
from relaylite.ir.builder import Value
from relaylite.ir.dtypes import DType
from relaylite.onnx.importing.rules import imports
from relaylite.ops.rules import normalize_axis

Reduction: TypeAlias = Literal["none", "add", "mul", "max", "min"]


@imports("Gather")
def _gather(b: Builder, data: Value, indices: Value, *, axis: int = 0) -> Value:
    return element(b, data, indices, axis)


@imports("GatherElements")
def _gather_elements(b: Builder, data: Value, indices: Value, *, axis: int = 0) -> Value:
    """ONNX lets the indices be shorter than the data on the other axes."""
    axis = normalize_axis(axis, data.rank)
    shorter = [i for i, dim in enumerate(data.shape) if i != axis and dim != indices.shape[i]]
    data = b.op("slice_like", data, indices, axes=shorter) if shorter else data
    return b.op("gather", data, indices, axis=axis)


@imports("GatherND")
def _gather_nd(b: Builder, data: Value, indices: Value, *, batch_dims: int = 0) -> Value:
    depth = static(indices, -1, "the last size of the indices")
    return b.op(
        "gather_nd", data, moved(b, indices, -1, 0), batch_dims=batch_dims, index_rank=depth
    )


def _mode(reduction: str) -> str:
    return "update" if reduction == "none" else reduction


@imports("ScatterElements", "Scatter")
def _scatter_elements(
    b: Builder,
    data: Value,
    indices: Value,
    updates: Value,
    *,
    axis: int = 0,
    reduction: Reduction = "none",
) -> Value:
    return b.op("scatter_elements", data, indices, updates, axis=axis, reduction=_mode(reduction))


@imports("ScatterND")
def _scatter_nd(
    b: Builder, data: Value, indices: Value, updates: Value, *, reduction: Reduction = "none"
) -> Value:
    return b.op("scatter_nd", data, moved(b, indices, -1, 0), updates, mode=_mode(reduction))


@imports("TensorScatter")
def _tensor_scatter(
    b: Builder,
    cache: Value,
    update: Value,
    write_indices: Value | None = None,
    *,
    axis: int = -2,
    mode: Literal["linear", "circular"] = "linear",
) -> Value:
    places = shaping.along(b, shaping.counting(b, b.size(update, axis)), axis, cache.rank)
    if write_indices:
        places = places + shaping.along(b, write_indices, 0, cache.rank)
    if mode == "circular":
        places = b.op("floor_mod", places, b.size(cache, axis))
    places = b.op("broadcast_to_like", places, update)
    return b.op("scatter_elements", cache, places, update, axis=axis)


@imports("OneHot")
def _one_hot(b: Builder, indices: Value, depth: Value, values: Value, *, axis: int = -1) -> Value:
    count, indices = scalar(b, depth).cast(DType.INT64), indices.cast(DType.INT64)
    operands = (
        b.op("where", indices < 0, indices + count, indices),
        *[element(b, values, i) for i in (1, 0)],
    )
    if isinstance(fixed := known(count), int):
        return b.op("one_hot", *operands, depth=fixed, axis=axis)
    return b.op("dyn.one_hot", *operands, count, axis=axis)


@imports("Trilu")
def _trilu(b: Builder, data: Value, k: Value | None = None, *, upper: bool = True) -> Value:
    return b.op("trilu", data, k or b.integers(0), upper=upper)


@imports("ReverseSequence")
def _reverse_sequence(
    b: Builder, data: Value, lengths: Value, *, batch_axis: int = 1, time_axis: int = 0
) -> Value:
    return b.op("reverse_sequence", data, lengths, seq_axis=time_axis, batch_axis=batch_axis)


@imports("NonZero")
def _non_zero(b: Builder, data: Value) -> Value:
    if not data.rank:
        raise Refusal("a scalar is not supported")  # runtimes disagree on the result's shape
    return b.op("transpose", b.op("argwhere", data)).cast(DType.INT64)


@imports("Compress")
def _compress(b: Builder, data: Value, condition: Value, *, axis: int | None = None) -> Value:
    places = b.op("squeeze", b.op("argwhere", condition), axis=[1])
    return b.op("take", data, places, axis=axis, mode="fast")


@imports("TopK")
def _top_k(
    b: Builder, data: Value, k: Value, *, axis: int = -1, largest: bool = True, sorted: bool = True
) -> tuple[Value, ...]:
    """Unsorted results may come in any order. For Relay a k of 0 means all."""
    options = {"axis": axis, "is_ascend": not largest, "dtype": DType.INT64}
    count, size = scalar(b, k), data.sizes[normalize_axis(axis, data.rank)]
    if not isinstance(fixed := known(count), int):
        return tuple(
            sliced(b, x, axis, 0, count) for x in b.ops("dyn.topk", data, count, **options)
        )
    if fixed < 0 or (isinstance(size, int) and fixed > size):
        raise Refusal(f"expected a k from 0 to the size of the axis, found {fixed}")
    results = b.ops("topk", data, k=max(fixed, 1), **options)
    return tuple(x if fixed else sliced(b, x, axis, 0, 0) for x in results)


@imports("Unique")
def _unique(
    b: Builder, data: Value, *, axis: int | None = None, sorted: bool = True
) -> tuple[Value, ...]:
    if axis is not None and data.rank > 1:
        raise Refusal("axis: this attribute is not supported")
    flat = reshaped(b, data, [None])
    values, firsts, places, number, counts = b.ops(
        "unique", flat, sorted=sorted, return_counts=True
    )
    count = scalar(b, number).cast(DType.INT64)
    values, firsts, counts = (sliced(b, x, 0, 0, count) for x in (values, firsts, counts))
    return values, *[x.cast(DType.INT64) for x in (firsts, places, counts)]
