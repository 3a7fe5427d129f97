"""Launching gathers and scatters. An operator only says which axes its indices stand for."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from relaylite.ir.guards import surely_equal
from relaylite.ir.operator import Op
from relaylite.ops import indexing, scattering
from relaylite.planning.draft import Draft
from relaylite.planning.stages import Stage
from relaylite.planning.steps import Launch
from relaylite.planning.target import Unsupported
from relaylite.planning.views import View, merged_axes
from relaylite.targets.cpu import fields
from relaylite.targets.cpu.fields import CHECK, CLIP, WRAP, Layout
from relaylite.targets.cpu.library import Library
from relaylite.targets.cpu.maps import plain_map
from relaylite.targets.cpu.products import AnchorLauncher


class Addressing(NamedTuple):
    """How the elements of a dense tensor lie in `indexed`.

    The `indices` stand for the axes of `indexed` from `first` on, and broadcast to the dense
    tensor. Each of that one's axes moves along the axis of `indexed` that `follows` names, if any.
    """

    indexed: View
    first: int
    indices: Sequence[View]
    follows: Sequence[int | None]
    mode: int = CHECK

    def fields(self, dense: View) -> fields.Indexing:
        indexed, shape = self.indexed, dense.shape
        strides = [0 if axis is None else indexed.strides[axis] for axis in self.follows]
        axes = merged_axes(shape, strides, *[i.broadcast_to(shape).strides for i in self.indices])
        run, planes = _take_unindexed(axes, -1), _take_unindexed(axes, 0)
        sizes, starts, *steps = zip(*axes or [(1,) * (2 + len(self.indices))])
        places = zip(
            self.indices, steps, indexed.shape[self.first :], indexed.strides[self.first :]
        )
        indices = [
            _index(view._replace(shape=sizes, strides=own), self.mode, extent, stride)
            for view, own, extent, stride in places
        ]
        size, runs, layout = dense.dtype.size, math.prod(sizes), Layout.of(sizes, starts)
        return fields.Indexing(indexed, dense, size, *planes, runs, *run, layout, indices)


def _take_unindexed(axes: list[tuple[int, ...]], end: int) -> tuple[int, int]:
    """Remove the axis at one end if no index changes along it. Gives its size and its stride."""
    if not axes or not all(surely_equal(stride, 0) for stride in axes[end][2:]):
        return 1, 1
    size, stride, *_ = axes.pop(end)
    return size, stride


def _index(view: View, mode: int = CHECK, extent: int = 0, stride: int = 0) -> fields.Index:
    return fields.Index(plain_map(view), not view.dtype.is_unsigned, mode, extent, stride)


def in_slices(
    data: View, first: int, indices: Sequence[View], rank: int, paired: int = 0
) -> Addressing:
    """Whole slices, in a dense tensor of `rank` axes.

    The indices' own axes take the place of the indexed ones, but for their first `paired`, which
    are the first of the data too.
    """
    after = range(first + len(indices), len(data.shape))
    spread = []
    for index in indices:
        for axis in [*[paired] * (first - paired), *[None] * len(after)]:
            index = index.expanded(len(index.shape) if axis is None else axis)
        spread.append(index)
    follows = [*range(first), *[None] * (rank - first - len(after)), *after]
    return Addressing(data, first, spread, follows)


def _in_elements(data: View, axis: int, indices: View) -> Addressing:
    axes = range(len(data.shape))
    return Addressing(data, axes[axis], [indices], [None if a == axes[axis] else a for a in axes])


def _rows_of(indices: View) -> list[View]:
    """Coordinates lie along the first axis. How many there are is a rank, and so is pinned."""
    rows = [indices.sliced(0, row, 1) for row in range(indices.shape[0])]
    return [row._replace(shape=row.shape[1:], strides=row.strides[1:]) for row in rows]


def gather(draft: Draft, addressing: Addressing, out: View) -> Launch:
    return draft.launch("rl_gather", addressing.fields(out), [out])


class IndexingLauncher(AnchorLauncher[Op]):
    needs = "gathers"

    def __init__(self, library: Library, stage: Stage) -> None:
        super().__init__(library, stage)
        assert stage.anchor is not None
        self.binding = stage.anchor


class GatherLauncher(IndexingLauncher):
    def __call__(self, draft: Draft) -> View:
        out = draft.allocate(draft.tensor(self.var))
        addressing = self._addressing(draft, len(out.shape))
        launch = gather(draft, addressing, out)
        if addressing.mode == CHECK:
            draft.name_faults(launch, self.binding)
        return out

    def _addressing(self, draft: Draft, rank: int) -> Addressing:
        if isinstance(op := self.op, indexing.AdvIndex):
            data, *several = map(draft.in_memory, draft.values[self.args[0]])
            return in_slices(data, 0, several, rank)
        data, indices = self.operands(draft)
        if isinstance(op, indexing.GatherNd):
            return in_slices(data, op.batch_dims, _rows_of(indices), rank, op.batch_dims)
        assert isinstance(op, indexing.Take | indexing.Gather)
        data = draft.reshaped(data, (data.size,)) if op.axis is None else data
        axis = (op.axis or 0) % len(data.shape)
        if isinstance(op, indexing.Gather):
            return _in_elements(data, axis, indices)
        slices = in_slices(data, axis, [indices], rank, op.paired(len(indices.shape)))
        return slices._replace(mode={"clip": CLIP, "wrap": WRAP, "fast": CHECK}[op.mode])


class ScatterLauncher(IndexingLauncher):
    """The copy of the data costs nothing where the data dies with it, as a loop's state does."""

    def __call__(self, draft: Draft) -> View:
        data, indices, updates = self.operands(draft)
        out = draft.copy(data, draft.allocate(data.type))
        if isinstance(self.op, scattering.AlongAxis):
            updates = draft.contiguous(updates._replace(shape=indices.shape))
            addressing = _in_elements(out, self.op.axis, indices)
        else:
            rank = len(indices.shape) - 1 + len(data.shape) - indices.shape[0]
            read = updates._replace(shape=updates.shape[:rank], strides=updates.strides[:rank])
            updates = draft.contiguous(read)
            addressing = in_slices(out, 0, _rows_of(indices), len(updates.shape))
        launch = draft.launch("rl_scatter", addressing.fields(updates), [out])
        draft.name_faults(launch, self.binding, unread=[0])
        return out


def order_launch(op: Op, operands: tuple[Any, ...], flag: View) -> Launch:
    """`identity_by_value`, for a result that is as large as the data."""
    data, indices = operands[0], operands[-1]
    if type(op) is indexing.Take:
        extent = data.size if op.axis is None else data.shape[op.axis]
        positions = Layout.of(
            (math.prod(indices.shape[: op.paired(len(indices.shape))]), extent), (0, 1)
        )
    elif type(op) is indexing.Gather:
        axes = range(len(indices.shape))
        positions = Layout.of(indices.shape, [int(a == axes[op.axis or 0]) for a in axes])
    else:
        raise Unsupported("it has no kernel")
    return Launch("rl_in_order", fields.InOrder(_index(indices), positions, flag), [flag])
