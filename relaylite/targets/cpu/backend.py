"""Level 2 on the host: which kernel runs each stage."""

import itertools
from collections.abc import Container, Sequence
from typing import Any

from relaylite.ir.dtypes import DType
from relaylite.ir.nodes import Apply, Binding, Var
from relaylite.ir.types import TensorType
from relaylite.ops.activations import SoftmaxBase
from relaylite.ops.attention import Attention
from relaylite.ops.convolution import Conv, Convolution, ConvTranspose
from relaylite.ops.lowered import RmsNorm
from relaylite.ops.matmul import BatchMatmul, ByMatrix
from relaylite.ops.normalization import LayerNorm
from relaylite.ops.pooling import WindowPool
from relaylite.ops.reductions import Reduction
from relaylite.ops.sorting import TopK
from relaylite.passes.lower.layout import prefers_planes
from relaylite.planning.stages import Stage, cut_into_stages
from relaylite.planning.steps import Action, Step
from relaylite.planning.views import View
from relaylite.runtime.backend import Backend, Launch, Unsupported
from relaylite.runtime.cores import available_cores
from relaylite.targets.cpu.library import Library
from relaylite.targets.cpu.maps import CompiledLoop, ReductionLaunch, copy_step
from relaylite.targets.cpu.native import NativeRun, NativeStep
from relaylite.targets.cpu.planes import PlanesLaunch
from relaylite.targets.cpu.products import AttentionLaunch, BatchMatmulLaunch, DenseLaunch
from relaylite.targets.cpu.rows import RowsLaunch, TopKLaunch
from relaylite.targets.cpu.source import scalar_functions
from relaylite.targets.cpu.transposed import ConvTransposeLaunch
from relaylite.targets.cpu.weights import Weights
from relaylite.targets.cpu.windows import ConvLaunch, DepthwiseLaunch, PoolLaunch
from relaylite.values.spaces import Space

_FLOAT32_KERNELS: list[tuple[Any, Any]] = [
    (ByMatrix, DenseLaunch),
    (BatchMatmul, BatchMatmulLaunch),
    (Attention, AttentionLaunch),
    (Conv, ConvLaunch),
    (ConvTranspose, ConvTransposeLaunch),
    (WindowPool, PoolLaunch),
    (SoftmaxBase | LayerNorm | RmsNorm, RowsLaunch),
    (TopK, TopKLaunch),
]
# Far past any real window, and small enough that the kernels' index arithmetic cannot overflow.
_MAX_WINDOW_ATTRIBUTE = 1 << 20


def _launcher(binding: Binding) -> Any:
    """The class that launches a hand-written kernel for an operator call, if there is one."""
    if not isinstance(call := binding.expr, Apply):
        return None
    if isinstance(op := call.op, Reduction):
        return ReductionLaunch
    launcher = next((launcher for kind, launcher in _FLOAT32_KERNELS if isinstance(op, kind)), None)
    involved = call.args if launcher is TopKLaunch else (*call.args, binding.var)
    if launcher is None or not all(map(_is_float32, involved)):
        return None
    if not isinstance(op, Convolution | WindowPool):
        return launcher
    if not _is_ordinary(op):
        return None
    if prefers_planes(op, call.args[0].tensor, binding.var.tensor):
        return PlanesLaunch
    if isinstance(op, Conv) and op.is_depthwise(call.args[0].tensor):
        launcher = DepthwiseLaunch
    return None if launcher in (DepthwiseLaunch, PoolLaunch) and op.spatial > 2 else launcher


def _is_ordinary(op: Convolution | WindowPool) -> bool:
    numbers = [*itertools.chain(*op.slides()), *(op.window() if isinstance(op, WindowPool) else ())]
    is_split = any(layout.is_split for layout in op.layouts())
    return not is_split and max(map(abs, numbers)) <= _MAX_WINDOW_ATTRIBUTE


def _is_float32(var: Var) -> bool:
    return isinstance(var.type, TensorType) and var.type.dtype is DType.FLOAT32


class CpuBackend(Backend):
    def __init__(self, space: Space, threads: int | None) -> None:
        super().__init__(space)
        self.library = Library()
        self._weights, self._threads = Weights(self.library), threads

    @property
    def functions(self) -> Container[str]:
        return scalar_functions()

    def takes_prologue(self, binding: Binding) -> bool:
        return _launcher(binding) in (ReductionLaunch, RowsLaunch)

    def takes_epilogue(self, binding: Binding) -> bool:
        launcher, call = _launcher(binding), binding.expr
        if launcher in (None, PlanesLaunch) or not isinstance(call, Apply):
            return False
        if isinstance(op := call.op, Conv | WindowPool):
            return op.layouts()[-1].is_channels_last
        if isinstance(call.op, SoftmaxBase | LayerNorm | RmsNorm):
            return call.op.axis in (-1, binding.var.tensor.rank - 1)
        return launcher in (DenseLaunch, BatchMatmulLaunch)

    def prepare(
        self, bindings: Sequence[Binding], result: Var
    ) -> list[tuple[Stage, Launch | None]]:
        return [(stage, self._launch(stage)) for stage in cut_into_stages(bindings, result, self)]

    def _launch(self, stage: Stage) -> Launch | None:
        if stage.anchor is None:
            assert stage.after is not None
            return CompiledLoop(self.library, stage.after)
        launcher = _launcher(stage.anchor)
        if launcher is ReductionLaunch:
            return ReductionLaunch(self.library, stage)
        return launcher(self.library, self._weights, stage) if launcher else None

    def build(self) -> None:
        self.library.build()

    def source(self) -> str:
        return self.library.source.whole()

    def copy_step(self, source: View, target: View) -> Step:
        try:
            return copy_step(self.library, source, target)
        except Unsupported:
            return super().copy_step(source, target)

    def link(self, steps: Sequence[Step], slot_count: int) -> list[Action]:
        actions: list[Action] = []
        threads = self._threads or available_cores()
        for is_native, run in itertools.groupby(steps, lambda step: isinstance(step, NativeStep)):
            if is_native:
                native = [step for step in run if isinstance(step, NativeStep)]
                actions.append(
                    NativeRun(self.library.core, native, threads, slot_count, self.resident)
                )
            else:
                actions += [step.run for step in run]
        return actions
