"""Launching the kernels of map.cuh and reduction.cuh: maps, copies and reductions."""

import math
from collections.abc import Sequence

from relaylite.ir.dtypes import DType
from relaylite.ir.guards import example_of, is_fixed
from relaylite.ir.types import TensorType
from relaylite.ops.reductions import Reduction
from relaylite.planning.draft import BROADCAST_LATE, Draft
from relaylite.planning.maps import Map, call_of, total_dtype
from relaylite.planning.stages import Stage
from relaylite.planning.steps import Launch
from relaylite.planning.target import Unsupported
from relaylite.planning.views import View
from relaylite.targets.cuda import fields
from relaylite.targets.cuda.fields import BATCH, BLOCK, KEPT, WARP
from relaylite.targets.cuda.launches import ceil_div, grid_launch
from relaylite.targets.cuda.source import CudaSource, reader

# About what a large GPU runs at once. Launches with fewer threads are split further if they can be.
FULL_DEVICE = 1 << 18
_MIN_PARTS = 4  # fewer do not repay a second launch
_MIN_TERMS = 16  # for each thread of a part


def team_size(rows: int, length: int) -> int:
    """The threads for a row: enough to hold it in registers, and more while the device has room.

    Each choice is a guard, so a length that varies has only two.
    """
    for team in [1 << n for n in range(BLOCK.bit_length() - 1)] if is_fixed(length) else [WARP]:
        if team * KEPT >= length and (team >= length or team * rows >= FULL_DEVICE):
            return team
    return BLOCK


class MapKernel:
    """The elementwise kernel, for one type of map."""

    def __init__(self, source: CudaSource, map_type: str, dtype: DType) -> None:
        self._name = source.kernel("Map", map_type, dtype)

    def launch(self, operands: Sequence[View], out: View, *, in_place: bool = False) -> Launch:
        blocks, to = ceil_div(out.size, BLOCK * BATCH), fields.MapFields(fields.Tensor.of(out))
        return grid_launch(self._name, blocks, to, out.size, operands, [out], in_place=in_place)


class Copies:
    """Copies move bits, so there is one kernel for each size of element."""

    def __init__(self, source: CudaSource) -> None:
        dtypes = (DType.UINT8, DType.UINT16, DType.UINT32, DType.UINT64)
        self._by_size = {dtype.size: MapKernel(source, reader(dtype), dtype) for dtype in dtypes}

    def launch(self, source: View, target: View) -> Launch:
        """Neighbouring threads write neighbouring elements."""
        order = sorted(range(len(target.shape)), key=lambda axis: -example_of(target.strides[axis]))
        copy = self._by_size[target.dtype.size]
        return copy.launch([source.transposed(order)], target.transposed(order))


class MapLauncher:
    def __init__(self, source: CudaSource, map: Map) -> None:
        self._map = map
        self._kernel = MapKernel(source, source.map(map), map.root.tensor.dtype)

    def __call__(self, draft: Draft) -> View:
        out = draft.allocate(draft.tensor(self._map.root))
        draft.steps.append(self._kernel.launch(draft.leaves_of(self._map), out, in_place=True))
        return out


class Epilogue:
    """The map that a kernel runs over each result of its anchor, position by position."""

    def __init__(self, source: CudaSource, stage: Stage) -> None:
        assert stage.anchor is not None
        self._given = stage.anchor.var
        self._map = stage.after or Map([], self._given, {})
        self.type = source.map(self._map, self._given)

    def out_and_operands(self, draft: Draft) -> tuple[View, list[View]]:
        out = draft.allocate(draft.tensor(self._map.root))
        operands = [
            draft.view(var).broadcast_to(draft.tensor(frame).sizes)
            for var, frame in self._map.leaves
            if var is not self._given
        ]
        size = math.prod(draft.tensor(self._given).sizes)
        if any(view.size != size for view in (out, *operands)):
            raise Unsupported(BROADCAST_LATE)
        return out, operands


class ReductionLauncher:
    def __init__(self, source: CudaSource, stage: Stage) -> None:
        assert stage.anchor is not None
        assert stage.before is not None
        op, dtype = call_of(stage.anchor).op, stage.result.tensor.dtype
        assert isinstance(op, Reduction)
        self._op, self._before, self._result = op, stage.before, stage.result
        self._total, fold = total_dtype(op, dtype), source.fold(op, dtype)
        self._of_terms = source.kernel("Reduce", source.map(stage.before), fold, dtype)
        self._of_parts = source.kernel("Reduce", reader(self._total), fold, dtype)

    def __call__(self, draft: Draft) -> View:
        shape = draft.tensor(self._before.root).sizes
        folded = self._op.axes(len(shape))
        order = [*(axis for axis in range(len(shape)) if axis not in folded), *folded]
        operands = [view.transposed(order) for view in draft.leaves_of(self._before)]
        out = draft.allocate(draft.tensor(self._result))
        rows, terms = out.size, math.prod(shape[axis] for axis in folded)
        # Where neighbours in memory belong to different results, each thread takes its own.
        is_columns = math.prod(shape[max(folded, default=-1) + 1 :]) >= WARP
        team = 1 if is_columns else team_size(rows, terms)
        if terms < _MIN_PARTS * team * _MIN_TERMS or _MIN_PARTS * rows * team > FULL_DEVICE:
            draft.steps.append(_reduce(self._of_terms, operands, terms, team, terms, out))
            return out
        parts = min(FULL_DEVICE // (rows * team), terms // (team * _MIN_TERMS))
        totals = draft.allocate(TensorType((parts, rows), self._total))
        draft.steps.append(_reduce(self._of_terms, operands, terms, team, terms, out, totals))
        by_row, team = totals.transposed((1, 0)), team_size(rows, parts)
        draft.steps.append(_reduce(self._of_parts, [by_row], parts, team, terms, out))
        return out


def _reduce(
    kernel: str,
    operands: Sequence[View],
    length: int,
    team: int,
    terms: int,
    out: View,
    totals: View | None = None,
) -> Launch:
    """A `Reduce` of rows of `length`. It writes `totals` if given, and otherwise `out`."""
    rows, parts = out.size, totals.shape[0] if totals else 1
    reduce = fields.ReduceFields(
        rows=fields.Divisor.of(rows),
        length=length,
        parts=parts,
        share=ceil_div(length, parts),
        team_size=team,
        terms=terms,
        totals=totals,
        out=None if totals else out,
    )
    blocks = ceil_div(rows * parts, BLOCK // team)
    return grid_launch(kernel, blocks, reduce, rows * length, operands, [totals or out])
