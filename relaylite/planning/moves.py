"""Operators that only move data, as views and copies. They need no kernel on any target."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from relaylite.ir.guards import surely_equal
from relaylite.ir.nodes import Apply, Binding
from relaylite.ir.operator import Op
from relaylite.ir.types import TensorType
from relaylite.ops.constructors import Full, Ones, UniformLiteral, Zeros
from relaylite.ops.joining import Concatenate, Repeat, Split, Tile
from relaylite.ops.lowered import Append
from relaylite.ops.padding import MirrorPad, Pad
from relaylite.ops.shapes import BroadcastTo, BroadcastToLike, Transpose
from relaylite.ops.slicing import Reverse, SliceLike, StridedSlice
from relaylite.planning.draft import Draft
from relaylite.planning.padding import pad
from relaylite.planning.target import Unsupported
from relaylite.planning.views import View


def _transpose(draft: Draft, op: Transpose, result: TensorType, data: View) -> View:
    return data.transposed(op.order(result.rank))


def _broadcast(draft: Draft, op: Op, result: TensorType, data: View, *like: Any) -> View:
    if data.dtype is not result.dtype:
        raise Unsupported("its value has to be converted")
    return data.broadcast_to(result.sizes)


def _uniform(draft: Draft, op: UniformLiteral, result: TensorType) -> View:
    return View.of_constant(np.array(op.literal, result.dtype.numpy)).broadcast_to(result.sizes)


def _slice(draft: Draft, op: StridedSlice, result: TensorType, data: View) -> View:
    for axis, bounds in op.slices(result.rank).items():
        start, step, length = op.kept(bounds, data.shape[axis])
        # A step past the end is never taken, and might overflow as a stride.
        is_taken = surely_equal(abs(step), 1) or length > 1
        data = data.sliced(axis, start if length else 0, length, step if is_taken else 1)
    return data


def _slice_like(draft: Draft, op: Op, result: TensorType, data: View, like: Any) -> View:
    return data._replace(shape=result.sizes)


def _reverse(draft: Draft, op: Reverse, result: TensorType, data: View) -> View:
    for axis in range(result.rank) if op.axis is None else [op.axis % result.rank]:
        data = data.sliced(axis, data.shape[axis] - 1, data.shape[axis], -1)
    return data


def _split(draft: Draft, op: Split, result: Any, data: View) -> tuple[View, ...]:
    axis, parts, start = op.axis % len(data.shape), [], 0
    for part in result.fields:
        parts.append(data.sliced(axis, start, part.shape[axis]))
        start += part.shape[axis]
    return tuple(parts)


def join(draft: Draft, parts: Sequence[View], axis: int, result: View) -> View:
    """Copy those parts of a concatenation that are not in their places already."""
    axis, start = axis % len(result.shape), 0
    for part in parts:
        if not part.coincides(place := result.sliced(axis, start, part.shape[axis])):
            draft.copy(part, place)
        start += part.shape[axis]
    return result


def _concatenate(draft: Draft, op: Concatenate, result: TensorType, parts: Sequence[View]) -> View:
    return join(draft, parts, op.axis, draft.allocate(result))


def _append(draft: Draft, op: Append, result: TensorType, collected: View, piece: View) -> View:
    return join(draft, op.in_order(collected, piece), op.axis, draft.allocate(result))


def _tile(draft: Draft, op: Tile, result: TensorType, data: View) -> View:
    data = data.broadcast_to((1,) * (result.rank - len(data.shape)) + data.shape)
    reps = (1,) * (result.rank - len(op.reps)) + op.reps
    for axis in reversed(range(result.rank)):
        data = _repeated(data, axis, reps[axis])
    return draft.reshaped(data, result.sizes)


def _repeat(draft: Draft, op: Repeat, result: TensorType, data: View) -> View:
    after = len(data.shape) if op.axis is None else op.axis % result.rank + 1
    return draft.reshaped(_repeated(data, after, op.repeats), result.sizes)


def _repeated(data: View, axis: int, count: int) -> View:
    """With a new axis along which nothing changes, unless it would have size 1."""
    if surely_equal(count, 1):
        return data
    return data.expanded(axis)._replace(shape=(*data.shape[:axis], count, *data.shape[axis:]))


# Each takes the draft, the operator, the result's type and the operands, and gives the result.
MOVES: dict[type[Op], Callable[..., Any]] = {
    Append: _append,
    BroadcastTo: _broadcast,
    BroadcastToLike: _broadcast,
    Concatenate: _concatenate,
    Full: _broadcast,
    MirrorPad: pad,
    Ones: _uniform,
    Pad: pad,
    Repeat: _repeat,
    Reverse: _reverse,
    SliceLike: _slice_like,
    Split: _split,
    StridedSlice: _slice,
    Tile: _tile,
    Transpose: _transpose,
    Zeros: _uniform,
}


def is_move(binding: Binding) -> bool:
    return isinstance(binding.expr, Apply) and type(binding.expr.op) in MOVES
