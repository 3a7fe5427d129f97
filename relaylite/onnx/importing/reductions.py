"""Reductions, running sums and softmax."""

import math
from collections.abc import Callable, Sequence
from functools import partial

from relaylite.importing import flow, shaping
from relaylite.importing.builder import Builder
from relaylite.importing.rules import Ints, Node
from relaylite.importing.shaping import numbers, reshaped
from relaylite.ir import sizes
from relaylite.ir.builder import Value
from relaylite.ir.dtypes import DType
from relaylite.onnx.importing.rules import Expand, imports
from relaylite.onnx.importing.shapes import axes_of, from_start
from relaylite.ops.rules import normalize_axis

_PLAIN = {f"Reduce{kind}": kind.lower() for kind in ("Max", "Mean", "Min", "Prod", "Sum")}
_FLOAT16_MAX = 65504
_SPELT = ("ReduceL1", "ReduceL2", "ReduceLogSum", "ReduceLogSumExp", "ReduceSumSquare")


def _on_axes(
    b: Builder, data: Value, axes: Sequence[Value], change: Callable[[Value, int], Value]
) -> Value:
    """`change` for each of some axes that are known only at run time. It keeps the rank."""
    listed = shaping.vector_of(b, from_start(b, list(axes), data.rank))
    for axis in range(data.rank):
        is_listed = b.op("any", b.op("equal", listed, axis))
        changed = partial(lambda x, i: [change(x, i)], data, axis)
        (data,) = flow.branch(b, is_listed, changed, partial(list, [data]))
    return data


def _reduced(b: Builder, name: str, data: Value, axes: list[Value], keepdims: bool) -> Value:
    if not axes:
        return data
    if fixed := numbers(axes):
        return b.op(name, data, axis=fixed, keepdims=keepdims)
    if name == "mean" and not data.dtype.is_float:  # which would be truncated axis by axis
        count = b.op("prod", shaping.element(b, b.integers(data.sizes), shaping.vector_of(b, axes)))
        return _reduced(b, "sum", data, axes, keepdims) / count.cast(data.dtype)
    kept = _on_axes(b, data, axes, lambda x, axis: b.op(name, x, axis=[axis], keepdims=True))
    return kept if keepdims else b.op("dyn.squeeze", kept, shaping.vector_of(b, axes))


def _listed(
    b: Builder, data: Value, given: Value | None, axes: Ints | None, none_if_empty: bool
) -> list[Value]:
    everything = [] if none_if_empty else [b.integers(axis) for axis in range(data.rank)]
    return axes_of(b, given, axes) or everything


@imports(*_PLAIN)
def _reduce(
    b: Builder,
    data: Value,
    given: Value | None = None,
    *,
    node: Node,
    axes: Ints | None = None,
    keepdims: bool = True,
    noop_with_empty_axes: bool = False,
) -> Value:
    listed = _listed(b, data, given, axes, noop_with_empty_axes)
    if node.kind == "ReduceMean" and data.dtype.is_integer and data.dtype.size < 8:
        return _reduced(b, "mean", data.cast(DType.INT64), listed, keepdims).cast(data.dtype)
    return _reduced(b, _PLAIN[node.kind], data, listed, keepdims)


@imports(*_SPELT, wide=True)
def _reduce_in_steps(
    b: Builder,
    data: Value,
    given: Value | None = None,
    *,
    node: Node,
    axes: Ints | None = None,
    keepdims: bool = True,
    noop_with_empty_axes: bool = False,
) -> Value:
    listed = _listed(b, data, given, axes, noop_with_empty_axes)
    total = partial(_reduced, b, "sum", axes=listed, keepdims=keepdims)
    if node.kind in ("ReduceL1", "ReduceSumSquare"):
        return total(b.op("abs", data) if node.kind == "ReduceL1" else data * data)
    x = data if data.dtype.is_float else data.cast(DType.FLOAT64)
    if node.kind == "ReduceL2":
        return b.op("sqrt", total(x * x)).cast(data.dtype)
    if node.kind == "ReduceLogSum":
        return b.op("log", total(x)).cast(data.dtype)
    peak = _reduced(b, "max", x, listed, keepdims=True)
    shift = b.op("where", b.op("abs", peak) < math.inf, peak, 0)
    return (b.op("log", total(b.op("exp", x - shift))) + total(shift)).cast(data.dtype)


@imports("ArgMax", "ArgMin")
def _position(
    b: Builder,
    data: Value,
    *,
    node: Node,
    axis: int = 0,
    keepdims: bool = True,
    select_last_index: bool = False,
) -> Value:
    options = {"keepdims": keepdims, "select_last_index": select_last_index}
    return b.op(node.kind.lower(), data, axis=[axis], **options).cast(DType.INT64)


@imports("CumSum", "CumProd")
def _running(
    b: Builder,
    data: Value,
    axis: Value,
    *,
    node: Node,
    exclusive: bool = False,
    reverse: bool = False,
) -> Value:
    def run(x: Value, along: int) -> Value:
        x = b.op("reverse", x, axis=along) if reverse else x
        x = b.op(node.kind.lower(), x, axis=along, exclusive=exclusive)
        return b.op("reverse", x, axis=along) if reverse else x

    axes = [shaping.scalar(b, axis).cast(DType.INT64)]
    return run(data, fixed[0]) if (fixed := numbers(axes)) else _on_axes(b, data, axes, run)


@imports("Softmax", "LogSoftmax", "Hardmax")
def softmax(b: Builder, data: Value, *, node: Node, axis: int | None = None) -> Value:
    """Before opset 13 they work on all the axes from `axis` on, as if those were one."""
    is_old, rows = node.version < 13, data
    axis = normalize_axis((1 if is_old else -1) if axis is None else axis, data.rank)
    sum_fits = data.dtype is DType.FLOAT16 and sizes.at_least(_FLOAT16_MAX, data.sizes[axis])
    if node.kind == "Softmax" and sum_fits and not is_old:
        raise Expand  # the standard rounds each of its steps to float16, and Relay only the last
    if is_old:
        rows = reshaped(b, data, [*data.sizes[:axis], sizes.product(data.sizes[axis:])])
    if node.kind == "Hardmax":
        places = shaping.along(b, shaping.counting(b, b.size(rows, axis)), axis, rows.rank)
        first = b.op("argmax", rows, axis=[axis], keepdims=True).cast(DType.INT64)
        result = b.op("equal", places, first).cast(data.dtype)
    else:
        result = b.op("nn.softmax" if node.kind == "Softmax" else "nn.log_softmax", rows, axis=axis)
    return reshaped(b, result, data.sizes)
