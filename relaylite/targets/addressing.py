"""Where gathers and scatters find their elements. An operator only says what its indices mean."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from relaylite.ir.nodes import Apply
from relaylite.ops import indexing
from relaylite.planning.draft import Draft
from relaylite.planning.views import View

GATHERS = (indexing.Take, indexing.Gather, indexing.GatherNd, indexing.AdvIndex)


class Addressing(NamedTuple):
    """How the elements of a dense tensor lie in `indexed`.

    The `indices` stand for the axes of `indexed` from `first` on, and broadcast to the dense
    tensor. Each of that one's axes moves along the axis of `indexed` that `follows` names, if any.
    """

    indexed: View
    first: int
    indices: Sequence[View]
    follows: Sequence[int | None]
    mode: Literal["clip", "wrap", "fast"] = "fast"  # as for `take`

    def strides(self) -> list[int]:
        """How far each axis of the dense tensor moves in `indexed`, apart from the indices."""
        return [0 if axis is None else self.indexed.strides[axis] for axis in self.follows]

    def axes(self) -> list[tuple[int, int]]:
        """The extent and the stride of the axis that each index stands for."""
        own = slice(self.first, self.first + len(self.indices))
        return list(zip(self.indexed.shape[own], self.indexed.strides[own]))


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


def in_elements(data: View, axis: int, indices: View) -> Addressing:
    axes = range(len(data.shape))
    return Addressing(data, axes[axis], [indices], [None if a == axes[axis] else a for a in axes])


def rows_of(indices: View) -> list[View]:
    """Coordinates lie along the first axis. How many there are is a rank, and so is pinned."""
    rows = [indices.sliced(0, row, 1) for row in range(indices.shape[0])]
    return [row._replace(shape=row.shape[1:], strides=row.strides[1:]) for row in rows]


def of_gather(draft: Draft, call: Apply, rank: int) -> Addressing:
    """For a call of one of `GATHERS`, whose result has `rank` axes."""
    if isinstance(op := call.op, indexing.AdvIndex):
        data, *several = map(draft.in_memory, draft.values[call.args[0]])
        return in_slices(data, 0, several, rank)
    data, indices = map(draft.view, call.args)
    if isinstance(op, indexing.GatherNd):
        return in_slices(data, op.batch_dims, rows_of(indices), rank, op.batch_dims)
    assert isinstance(op, indexing.Take | indexing.Gather)
    data = draft.reshaped(data, (data.size,)) if op.axis is None else data
    axis = (op.axis or 0) % len(data.shape)
    if isinstance(op, indexing.Gather):
        return in_elements(data, axis, indices)
    slices = in_slices(data, axis, [indices], rank, op.paired(len(indices.shape)))
    return slices._replace(mode=op.mode)
