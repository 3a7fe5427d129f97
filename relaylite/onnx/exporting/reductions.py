"""Reductions, running sums, softmax and the norms."""

import math
from collections.abc import Sequence

from relaylite.ir.dtypes import DType
from relaylite.ir.operator import Op
from relaylite.onnx.exporting.elementwise import convert
from relaylite.onnx.exporting.graph import Graph, Refusal, Tensor, exports, static
from relaylite.onnx.exporting.movement import flattened
from relaylite.ops import accumulation, activations, lowered, normalization, reductions

_WIDEST_WINDOW = 1024


def _count(g: Graph, data: Tensor, axes: Sequence[int], dtype: DType) -> Tensor:
    return g.cast(g.scalar(g.product([g.size(data, axis) for axis in axes])), dtype)


def _total(g: Graph, data: Tensor, axes: Sequence[int], keep: bool) -> Tensor:
    if data.dtype.is_float:
        return g.reduced("Sum", data, axes, keep)
    # ReduceSum may add integers in floating point, or saturate. The low 32 bits are summed apart.
    wide = g.cast(data, DType.INT64)
    if data.dtype.size < 8:
        return g.cast(g.reduced("Sum", wide, axes, keep), data.dtype)
    low = g.op("BitwiseAnd", wide, 2**32 - 1)
    high = g.reduced("Sum", g.op("Div", g.op("Sub", wide, low), 2**32), axes, keep)
    total = g.op("Add", g.op("Mul", high, 2**32), g.reduced("Sum", low, axes, keep))
    return g.cast(total, data.dtype)


def _average(g: Graph, total: Tensor, count: Tensor) -> Tensor:
    if total.dtype.is_float:
        return g.op("Div", total, g.cast(count, total.dtype))
    dtype = total.dtype if total.dtype.size == 8 else DType.INT64
    return g.op("Div", g.cast(total, dtype), g.cast(g.op("Max", count, 1), dtype))


@exports(reductions.Sum)
def _sum(g: Graph, op: reductions.Sum, data: Tensor) -> Tensor:
    return _total(g, data, op.axes(data.rank), op.keepdims)


@exports(reductions.Mean)
def _mean(g: Graph, op: reductions.Mean, data: Tensor) -> Tensor:
    axes = op.axes(data.rank)
    if data.dtype.is_float and all(isinstance(data.shape[a], int) and data.shape[a] for a in axes):
        return g.reduced("Mean", data, axes, op.keepdims)
    return _average(g, _total(g, data, axes, op.keepdims), _count(g, data, axes, DType.INT64))


@exports(reductions.Variance)
def _variance(g: Graph, op: reductions.Variance, data: Tensor, mean: Tensor) -> Tensor:
    axes, gap = op.axes(data.rank), g.op("Sub", data, mean)
    count = _count(g, data, axes, DType.INT64)
    count = g.op("Max", g.op("Sub", count, 1), 0) if op.unbiased else count
    return _average(g, _total(g, g.op("Mul", gap, gap), axes, op.keepdims), count)


@exports(reductions.Prod)
def _prod(g: Graph, op: reductions.Prod, data: Tensor) -> Tensor:
    axes = op.axes(data.rank)
    if not data.dtype.is_integer:
        return g.reduced("Prod", data, axes, op.keepdims)
    for axis in axes:
        data = _multiplied_out(g, data, axis)
    return g.op("Squeeze", data, axes) if axes and not op.keepdims else data


def _multiplied_out(g: Graph, data: Tensor, axis: int) -> Tensor:
    """Integers, half by half: ReduceProd need not wrap."""
    (size,), shape = static([data.shape[axis]], "the sizes of integers to multiply"), data.shape
    while size != 1:
        padded = g.padded(data, len(shape), axis, [0, size % 2 if size else 2], 1)
        size = max(-(-size // 2), 1)
        halves = [g.op("Slice", padded, [at], [at + size], [axis]) for at in (0, size)]
        data = g.op("Mul", *halves)
    return data.of_shape(1 if other == axis else dim for other, dim in enumerate(shape))


@exports(reductions.Max, reductions.Min, reductions.All, reductions.AnyOf)
def _extreme(g: Graph, op: reductions.Reduction, data: Tensor) -> Tensor:
    axes = op.axes(data.rank)
    if any(data.shape[axis] == 0 for axis in axes):
        sizes = [1 if axis in axes else size for axis, size in enumerate(g.sizes(data))]
        sizes = [size for axis, size in enumerate(sizes) if op.keepdims or axis not in axes]
        return g.op("Expand", g.constant(op.identity(data.dtype), data.dtype), sizes)
    kind = "Max" if isinstance(op, reductions.Max | reductions.AnyOf) else "Min"
    result = g.reduced(kind, data, axes, op.keepdims)
    if data.dtype.is_float:  # ONNX lets a runtime pass over NaN
        return g.op("Where", _any(g, g.op("IsNaN", data), axes, op.keepdims), math.nan, result)
    if data.dtype.size == 8 or all(isinstance(data.shape[axis], int) for axis in axes):
        return result
    # Of no elements, the reduction in a wider dtype gives a bound of that dtype.
    is_empty = g.op("Equal", _count(g, data, axes, DType.INT64), 0)
    return g.op("Where", is_empty, op.identity(data.dtype), result)


def _any(g: Graph, flags: Tensor, axes: Sequence[int], keep: bool) -> Tensor:
    return g.op("Greater", g.reduced("Max", g.cast(flags, DType.INT32), axes, keep), 0)


@exports(reductions.Position)
def _position(g: Graph, op: reductions.Position, data: Tensor) -> Tensor:
    axes, sizes = op.axes(data.rank), g.sizes(data)
    kept = [axis for axis in range(data.rank) if axis not in axes]
    rows, axis = data, axes[0] if axes else 0
    if len(axes) != 1:
        folded = [*[sizes[axis] for axis in kept], g.product([sizes[axis] for axis in axes])]
        rows, axis = g.reshaped(g.transposed(data, [*kept, *axes]), folded), len(kept)
    options = {"axis": axis, "keepdims": 0, "select_last_index": int(op.select_last_index)}
    found = g.op(type(op).__name__, rows, **options)
    if data.dtype.is_float:
        is_nan = g.op("IsNaN", rows)
        first_nan = g.op("ArgMax", is_nan, **options)
        found = g.op("Where", _any(g, is_nan, [axis], False), first_nan, found)
    return g.op("Unsqueeze", found, axes) if op.keepdims and axes else found


@exports(accumulation.Cumsum)
def _cumsum(g: Graph, op: accumulation.Cumsum, data: Tensor) -> Tensor:
    dtype = op.dtype or data.dtype
    terms = convert(g, flattened(g, data) if op.axis is None else data, dtype)
    wide = g.cast(terms, op.accumulator(dtype))
    return g.op("CumSum", wide, g.scalar(op.axis or 0), exclusive=int(bool(op.exclusive)))


@exports(accumulation.Cumprod)
def _cumprod(g: Graph, op: accumulation.Cumprod, data: Tensor) -> Tensor:
    """Each round doubles the run of factors that an element holds."""
    source, dtype = flattened(g, data) if op.axis is None else data, op.dtype or data.dtype
    axis = (op.axis or 0) % source.rank
    (size,) = static([source.shape[axis]], "the sizes")

    def delayed(terms: Tensor, steps: int) -> Tensor:
        return g.op("Slice", g.padded(terms, source.rank, axis, [steps, 0], 1), [0], [size], [axis])

    running = g.cast(convert(g, source, dtype), DType.FLOAT64 if dtype.is_float else DType.INT64)
    for doubling in range((size - 1).bit_length()):
        running = g.op("Mul", running, delayed(running, 1 << doubling))
    return delayed(running, 1) if op.exclusive else running


@exports(accumulation.Collapsing)
def _collapse(g: Graph, op: Op, data: Tensor, like: Tensor) -> Tensor:
    target = op.shape if isinstance(op, accumulation.CollapseSumTo) else like.shape
    extra = data.rank - len(target)
    static(target, "the sizes of the result")
    total = _total(g, data, [extra + i for i, size in enumerate(target) if size == 1], keep=True)
    return _total(g, total, range(extra), keep=False)


@exports(activations.Softmax, activations.LogSoftmax, keeps_half=True)
def _softmax(g: Graph, op: activations.SoftmaxBase, data: Tensor) -> Tensor:
    kind = "Softmax" if isinstance(op, activations.Softmax) else "LogSoftmax"
    return g.op(kind, data, axis=op.axis)


def _gain_and_offset(
    g: Graph, op: normalization.Norm, gamma: Tensor, beta: Tensor
) -> tuple[Tensor, Tensor]:
    def filled(value: int) -> Tensor:
        return g.op("Expand", g.constant(value, gamma.dtype), g.sizes(gamma)).of_shape(gamma.shape)

    return gamma if op.scale else filled(1), beta if op.center else filled(0)


@exports(normalization.BatchNorm)
def _batch_norm(
    g: Graph, op: normalization.BatchNorm, data: Tensor, *vectors: Tensor
) -> tuple[Tensor, ...]:
    vectors = (*_gain_and_offset(g, op, *vectors[:2]), *vectors[2:])
    if (axis := op.axis % data.rank) and data.dtype is DType.FLOAT32:
        # Runtimes cancel these transposes against a convolution's, and fold the norm into it.
        order = [0, axis, *[other for other in range(1, data.rank) if other != axis]]
        moved = g.transposed(data, order)
        result = g.op("BatchNormalization", moved, *vectors, epsilon=float(op.epsilon))
        result = g.transposed(result, [order.index(other) for other in range(data.rank)])
    else:
        gamma, beta, mean, variance = (g.along(vector, op.axis, data.rank) for vector in vectors)
        factor = g.op("Div", gamma, g.op("Sqrt", g.op("Add", variance, op.epsilon)))
        result = g.op("Add", g.op("Mul", g.op("Sub", data, mean), factor), beta)
    return result, *vectors[2:]


@exports(lowered.RmsNorm)
def _rms_norm(g: Graph, op: lowered.RmsNorm, data: Tensor, gamma: Tensor, beta: Tensor) -> Tensor:
    axis = op.axis % data.rank
    gamma, beta = (g.along(x, axis, data.rank) for x in _gain_and_offset(g, op, gamma, beta))
    square = g.reduced("Mean", g.op("Mul", data, data), [axis])
    result = g.op("Div", data, g.op("Sqrt", g.op("Add", square, op.epsilon)))
    return g.op("Add", g.op("Mul", result, gamma), beta)


@exports(normalization.MeasuredNorm)
def _measured_norm(
    g: Graph, op: normalization.MeasuredNorm, data: Tensor, gamma: Tensor, beta: Tensor
) -> Tensor:
    gamma, beta = _gain_and_offset(g, op, gamma, beta)
    axis, groups, sizes = op.axis % data.rank, data, g.sizes(data)
    is_layer = isinstance(op, normalization.LayerNorm)
    if is_layer and axis == data.rank - 1 and data.dtype is DType.FLOAT32:
        return g.op("LayerNormalization", data, gamma, beta, epsilon=float(op.epsilon))
    if isinstance(op, normalization.GroupNorm):
        parts = [op.num_groups, g.quotient(sizes[axis], op.num_groups)]
        groups = g.reshaped(data, [*sizes[:axis], *parts, *sizes[axis + 1 :]])
    axes = [axis] if is_layer else [other for other in range(1, groups.rank) if other != axis]
    centred = g.op("Sub", groups, g.reduced("Mean", groups, axes))
    variance = g.reduced("Mean", g.op("Mul", centred, centred), axes)
    result = g.op("Div", centred, g.op("Sqrt", g.op("Add", variance, op.epsilon)))
    result = result if groups is data else g.reshaped(result, sizes)
    scaled = g.op("Mul", result, g.along(gamma, axis, data.rank))
    return g.op("Add", scaled, g.along(beta, axis, data.rank))


@exports(normalization.Lrn)
def _lrn(g: Graph, op: normalization.Lrn, data: Tensor) -> Tensor:
    axis, half = op.axis % data.rank, op.size // 2
    if (data.rank, axis, data.dtype) == (4, 1, DType.FLOAT32) and min(op.alpha, op.beta) > 0:
        numbers = {name: float(getattr(op, name)) for name in ("alpha", "beta", "bias")}
        return g.op("LRN", data, size=op.size, **numbers)
    if op.size > _WIDEST_WINDOW:
        raise Refusal(f"with a size above {_WIDEST_WINDOW}")
    squares = g.padded(g.op("Mul", data, data), data.rank, axis, [half, half])
    ends = [start - 2 * half or 2**63 - 1 for start in range(op.size)]
    total = g.op("Sum", *[g.op("Slice", squares, [i], [end], [axis]) for i, end in enumerate(ends)])
    base = g.op("Add", g.op("Mul", total, op.alpha / op.size), op.bias)
    return g.op("Div", data, g.op("Pow", base, op.beta))
