"""Launching the kernels that run fused loops: maps, copies and reductions."""

import math
from collections.abc import Sequence

from relaylite.ir.dtypes import DType
from relaylite.ir.types import TensorType
from relaylite.ops.reductions import Reduction
from relaylite.planning.maps import Loop, call_of
from relaylite.planning.stages import Stage
from relaylite.planning.views import View
from relaylite.runtime.backend import Plan
from relaylite.targets.cpu.source import total_dtype
from relaylite.targets.cuda.library import Library
from relaylite.targets.cuda.source import reader
from relaylite.targets.cuda.steps import (
    BATCH,
    BLOCK,
    KernelStep,
    blocks_for,
    divisor,
    loop_over,
    tensor,
)

WARP = 32
# About what a large GPU runs at once. Launches with fewer threads are split further if they can be.
FULL_DEVICE = 1 << 18
_KEPT = 8  # as in rows.cuh
_MIN_PARTS = 4  # fewer do not repay a second launch
_MIN_TERMS = 16  # for each thread of a part


def team_size(rows: int, length: int) -> int:
    """The threads for a row: enough to hold it in registers, and more while the device has room."""
    wanted = max(-(-length // _KEPT), min(length, FULL_DEVICE // rows))
    return min(1 << (wanted - 1).bit_length(), BLOCK)


class Map:
    """The elementwise kernel, for one type of loop."""

    def __init__(self, library: Library, loop: str, dtype: DType) -> None:
        self._library, self._name = library, library.source.kernel("Map", loop, dtype)

    def step(self, operands: Sequence[View], out: View, *, in_place: bool = False) -> KernelStep:
        fields = (loop_over(out.size, operands), tensor(out))
        function, blocks = self._library.function(self._name), blocks_for(out.size, BLOCK * BATCH)
        return KernelStep(function, blocks, fields, [out], operands if in_place else ())


class Copies:
    """Copies move bits, so there is one kernel for each size of element."""

    def __init__(self, library: Library) -> None:
        dtypes = (DType.UINT8, DType.UINT16, DType.UINT32, DType.UINT64)
        self._by_size = {dtype.size: Map(library, reader(dtype), dtype) for dtype in dtypes}

    def step(self, source: View, target: View) -> KernelStep:
        """Neighbouring threads write neighbouring elements."""
        order = sorted(range(len(target.shape)), key=lambda axis: -target.strides[axis])
        copy = self._by_size[target.dtype.size]
        return copy.step([source.transposed(order)], target.transposed(order))


class Conversion:
    """From one float dtype to another. Between equal ones it does nothing."""

    def __init__(self, library: Library, source: DType, target: DType) -> None:
        self.target = target
        self._map = None if source is target else Map(library, reader(source), target)

    def __call__(self, plan: Plan, view: View) -> View:
        if self._map is None or view.dtype is self.target:
            return view
        out = plan.allocate(view.type.with_dtype(self.target))
        plan.steps.append(self._map.step([view], out))
        return out


class LoopLaunch:
    def __init__(self, library: Library, loop: Loop) -> None:
        self._loop = loop
        self._map = Map(library, library.source.loop(loop), loop.root.tensor.dtype)

    def __call__(self, plan: Plan) -> View:
        out = plan.allocate(plan.tensor(self._loop.root))
        plan.steps.append(self._map.step(plan.leaves_of(self._loop), out, in_place=True))
        return out


class ReductionLaunch:
    def __init__(self, library: Library, stage: Stage) -> None:
        assert stage.anchor is not None
        assert stage.before is not None
        op, dtype, source = call_of(stage.anchor).op, stage.result.tensor.dtype, library.source
        assert isinstance(op, Reduction)
        self._library, self._op, self._before, self._result = (
            library,
            op,
            stage.before,
            stage.result,
        )
        self._total, fold = total_dtype(op, dtype), source.fold(op, dtype)
        self._of_terms = source.kernel("Reduce", source.loop(stage.before), fold, dtype)
        self._of_parts = source.kernel("Reduce", reader(self._total), fold, dtype)

    def __call__(self, plan: Plan) -> View:
        shape = plan.tensor(self._before.root).sizes
        folded = self._op.axes(len(shape))
        order = [*(axis for axis in range(len(shape)) if axis not in folded), *folded]
        operands = [view.transposed(order) for view in plan.leaves_of(self._before)]
        out = plan.allocate(plan.tensor(self._result))
        rows, terms = out.size, math.prod(shape) // out.size
        # Where neighbours in memory belong to different results, each thread takes its own.
        is_columns = math.prod(shape[max(folded, default=-1) + 1 :]) >= WARP
        team = 1 if is_columns else team_size(rows, terms)
        parts = min(FULL_DEVICE // (rows * team), terms // (team * _MIN_TERMS))
        if parts < _MIN_PARTS:
            plan.steps.append(self._step(self._of_terms, operands, terms, team, terms, out))
            return out
        parts = -(-terms // -(-terms // parts))  # so that none is empty
        totals = plan.allocate(TensorType((parts, rows), self._total))
        plan.steps.append(self._step(self._of_terms, operands, terms, team, terms, out, totals))
        by_row, team = totals.transposed((1, 0)), team_size(rows, parts)
        plan.steps.append(self._step(self._of_parts, [by_row], parts, team, terms, out))
        return out

    def _step(
        self,
        name: str,
        operands: Sequence[View],
        length: int,
        team: int,
        terms: int,
        out: View,
        totals: View | None = None,
    ) -> KernelStep:
        """A `Reduce` of rows of `length`. It writes `totals` if given, and otherwise `out`."""
        rows, parts = out.size, totals.shape[0] if totals else 1
        fields = (
            loop_over(rows * length, operands),
            *(divisor(rows), length, parts, -(-length // parts), team, terms),
            (totals, 0) if totals else (0, out),
        )
        blocks = blocks_for(rows * parts, BLOCK // team)
        return KernelStep(self._library.function(name), blocks, fields, [totals or out])
