"""Launching gathers and scatters."""

import math
from typing import Any

from relaylite.ir.guards import surely_equal
from relaylite.ir.operator import Op
from relaylite.ops import indexing, scattering
from relaylite.planning.draft import Draft
from relaylite.planning.maps import call_of
from relaylite.planning.stages import Stage
from relaylite.planning.steps import Launch
from relaylite.planning.target import Unsupported
from relaylite.planning.views import View, merged_axes
from relaylite.targets.addressing import Addressing, in_elements, in_slices, of_gather, rows_of
from relaylite.targets.cpu import fields
from relaylite.targets.cpu.fields import CHECK, CLIP, WRAP, Layout
from relaylite.targets.cpu.library import Library
from relaylite.targets.cpu.maps import plain_map
from relaylite.targets.cpu.products import AnchorLauncher

_MODES = {"clip": CLIP, "wrap": WRAP, "fast": CHECK}


def _indexing(addressing: Addressing, dense: View) -> fields.Indexing:
    shape, given, mode = dense.shape, addressing.indices, _MODES[addressing.mode]
    axes = merged_axes(shape, addressing.strides(), *[i.broadcast_to(shape).strides for i in given])
    run, planes = _take_unindexed(axes, -1), _take_unindexed(axes, 0)
    sizes, starts, *steps = zip(*axes or [(1,) * (2 + len(given))])
    indices = [
        _index(view._replace(shape=sizes, strides=own), mode, *axis)
        for view, own, axis in zip(given, steps, addressing.axes())
    ]
    size, runs, layout = dense.dtype.size, math.prod(sizes), Layout.of(sizes, starts)
    return fields.Indexing(addressing.indexed, dense, size, *planes, runs, *run, layout, indices)


def _take_unindexed(axes: list[tuple[int, ...]], end: int) -> tuple[int, int]:
    """Remove the axis at one end if no index changes along it. Gives its size and its stride."""
    if not axes or not all(surely_equal(stride, 0) for stride in axes[end][2:]):
        return 1, 1
    size, stride, *_ = axes.pop(end)
    return size, stride


def _index(view: View, mode: int = CHECK, extent: int = 0, stride: int = 0) -> fields.Index:
    return fields.Index(plain_map(view), not view.dtype.is_unsigned, mode, extent, stride)


def gather(draft: Draft, addressing: Addressing, out: View) -> Launch:
    return draft.launch("rl_gather", _indexing(addressing, out), [out])


class IndexingLauncher(AnchorLauncher[Op]):
    needs = "gathers"

    def __init__(self, library: Library, stage: Stage) -> None:
        super().__init__(library, stage)
        assert stage.anchor is not None
        self.binding = stage.anchor


class GatherLauncher(IndexingLauncher):
    def __call__(self, draft: Draft) -> View:
        out = draft.allocate(draft.tensor(self.var))
        addressing = of_gather(draft, call_of(self.binding), len(out.shape))
        launch = gather(draft, addressing, out)
        if addressing.mode == "fast":
            draft.name_faults(launch, self.binding)
        return out


class ScatterLauncher(IndexingLauncher):
    """The copy of the data costs nothing where the data dies with it, as a loop's state does."""

    def __call__(self, draft: Draft) -> View:
        data, indices, updates = self.operands(draft)
        out = draft.copy(data, draft.allocate(data.type))
        if isinstance(self.op, scattering.AlongAxis):
            updates = draft.contiguous(updates._replace(shape=indices.shape))
            addressing = in_elements(out, self.op.axis, indices)
        else:
            rank = len(indices.shape) - 1 + len(data.shape) - indices.shape[0]
            read = updates._replace(shape=updates.shape[:rank], strides=updates.strides[:rank])
            updates = draft.contiguous(read)
            addressing = in_slices(out, 0, rows_of(indices), len(updates.shape))
        launch = draft.launch("rl_scatter", _indexing(addressing, updates), [out])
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
