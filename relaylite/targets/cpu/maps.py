"""Launching the kernels of loop.c and stream.c: fused loops, reductions and copies."""

import math
from collections.abc import Sequence

from relaylite.ops.reductions import Reduction
from relaylite.planning.maps import Loop, call_of
from relaylite.planning.stages import Stage
from relaylite.planning.views import View, merged_axes
from relaylite.runtime.backend import Plan
from relaylite.targets.cpu.library import Library
from relaylite.targets.cpu.native import NO_REF, Fields, NativeStep, element_format, layout

_CHUNK = 1024  # as in map.h
# Gathering across rows touches a cache line for each element. Past this many elements the lines
# are gone before their neighbours are wanted, and a blocked transposition first is faster.
_GATHER_LIMIT = 1 << 15
# A reduction keeps at least this many adjacent results in vectors, or else goes along rows.
_MIN_COLUMNS = 16
_CACHE_BYTES = 40 << 20  # more than the last-level cache that one core reaches on most CPUs


class CompiledLoop:
    """A loop with its generated body."""

    def __init__(self, library: Library, loop: Loop) -> None:
        self.library, self.loop = library, loop
        self._body = library.source.body(loop)

    def operands(self, plan: Plan, order: Sequence[int] | None = None) -> list[View]:
        """The leaves in the loop's order, which with `order` is that of the transposed root."""
        views = plan.leaves_of(self.loop)
        if order is not None:
            views = [view.transposed(order) for view in views]
        return [plan.contiguous(view) if _crosses_rows(view) else view for view in views]

    def fields(self, plan: Plan, operands: Sequence[View], out: View | None = None) -> list[Fields]:
        """A `Loop`."""
        root = plan.tensor(self.loop.root)
        periods = [_period(view) for view in operands]
        repeat = max((period for period in periods if period <= _CHUNK), default=1)
        header = (
            self.library.address(self._body),
            math.prod(root.sizes),
            _CHUNK // repeat * repeat,
        )
        return [
            (*header, element_format(root.dtype), out or NO_REF, len(operands)),
            *(
                (view, element_format(view.dtype), period, layout(view.shape, view.strides))
                for view, period in zip(operands, periods)
            ),
        ]

    def __call__(self, plan: Plan) -> View:
        operands, out = self.operands(plan), plan.allocate(plan.tensor(self.loop.root))
        fields = self.fields(plan, operands, out)
        streams = _exceed_the_cache([*operands, out]) and self.loop.is_light
        kernel = self.library.address("rl_stream" if streams else "rl_loop")
        plan.steps.append(NativeStep(kernel, fields, [out], operands))
        return out


def _exceed_the_cache(views: Sequence[View]) -> bool:
    """Whether the views are plain runs of memory, and too long to be in the cache together."""
    is_large = sum(view.size * view.dtype.size for view in views) >= _CACHE_BYTES
    return is_large and all(view.is_contiguous and not view.dtype.is_half for view in views)


def _period(view: View) -> int:
    size, stride = merged_axes(view.shape, view.strides)[0]
    return view.size // size if stride == 0 else view.size


def _crosses_rows(view: View) -> bool:
    strides = [stride for _, stride in merged_axes(view.shape, view.strides)]
    return view.size > _GATHER_LIMIT and strides[-1] >= 16 and 1 in strides and 0 not in strides


class ReductionLaunch:
    def __init__(self, library: Library, stage: Stage) -> None:
        assert stage.anchor is not None
        assert stage.before is not None
        op = call_of(stage.anchor).op
        assert isinstance(op, Reduction)
        self.library, self.op, self.result = library, op, stage.result
        self.before = CompiledLoop(library, stage.before)
        self.fold = library.source.fold(op, stage.result.tensor.dtype)

    def __call__(self, plan: Plan) -> View:
        shape = plan.tensor(self.before.loop.root).sizes
        folded = self.op.axes(len(shape))
        inner = list(range(max(folded, default=-1) + 1, len(shape)))
        if math.prod(shape[axis] for axis in inner) < _MIN_COLUMNS:
            inner = []
        outer = [axis for axis in range(len(shape)) if axis not in (*folded, *inner)]
        loop = self.before.fields(plan, self.before.operands(plan, [*outer, *folded, *inner]))
        sizes = [math.prod(shape[axis] for axis in axes) for axes in (outer, folded, inner)]
        out = plan.allocate(plan.tensor(self.result))
        fields = (loop, self.library.address(self.fold), *sizes, element_format(out.dtype), out)
        plan.steps.append(NativeStep(self.library.address("rl_reduce"), fields, [out]))
        return out


def copy_step(library: Library, source: View, target: View) -> NativeStep:
    """A `Copy`. Its planes hold the innermost axes of both tensors, so that it can transpose."""
    order = sorted(range(len(target.shape)), key=lambda axis: -target.strides[axis])
    source, target = source.transposed(order), target.transposed(order)
    *axes, columns = merged_axes(target.shape, source.strides, target.strides)
    rows = axes[-1] if axes else (1, 0, 0)
    if columns[1] != 1:
        rows = next((axis for axis in axes if axis[1] == 1), rows)
    if axes:
        axes.remove(rows)
    sizes, from_strides, to_strides = zip(*axes) if axes else ((), (), ())
    fields = (
        *(source, target, target.dtype.size, math.prod(sizes), rows[0], columns[0]),
        *(rows[1], columns[1], rows[2], columns[2]),
        *(layout(sizes, from_strides), layout(sizes, to_strides)),
    )
    return NativeStep(library.address("rl_copy"), fields, [target])
