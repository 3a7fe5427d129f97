"""Levels 1 and 2 on a GPU: its memory, and which kernel runs each stage."""

import itertools
from collections.abc import Container, Sequence

import numpy as np

from relaylite.ir.dtypes import DType
from relaylite.ir.nodes import Apply, Binding, Var
from relaylite.ir.operator import Array, Op
from relaylite.ops.activations import SoftmaxBase
from relaylite.ops.convolution import Conv
from relaylite.ops.lowered import RmsNorm
from relaylite.ops.matmul import BatchMatmul, ByMatrix
from relaylite.ops.normalization import LayerNorm
from relaylite.ops.pooling import WindowPool
from relaylite.ops.reductions import Reduction
from relaylite.ops.sorting import TopK
from relaylite.planning.maps import call_of
from relaylite.planning.stages import Stage, cut_into_stages
from relaylite.planning.steps import Action, Step
from relaylite.planning.views import View
from relaylite.runtime.backend import Backend, Launch, Unsupported
from relaylite.targets.cuda.library import Library
from relaylite.targets.cuda.maps import Copies, LoopLaunch, ReductionLaunch
from relaylite.targets.cuda.products import BatchMatmulLaunch, DenseLaunch
from relaylite.targets.cuda.rows import RowsLaunch, TopKLaunch
from relaylite.targets.cuda.source import scalar_functions
from relaylite.targets.cuda.steps import MAX_TENSORS, GpuStep, opener
from relaylite.targets.cuda.windows import ConvLaunch, WindowLaunch
from relaylite.values.spaces import Space

# Far past any real window, and small enough that the kernels' offsets cannot overflow.
_MAX_WINDOW_ATTRIBUTE = 1 << 20


class CupyBackend(Backend):
    """Level 1. An arena comes from CuPy's pool for each call, and goes back to it.

    A call returns while its kernels still run, so its arena is free only for later work on the
    same stream. The pool knows that.
    """

    def array(self, bases: list[Array], view: View) -> Array:
        xp, buffer, dtype = self.space.xp, view.buffer, view.dtype.numpy
        if 0 in view.shape:
            return xp.empty(view.shape, dtype)
        base = bases[buffer.slot] if buffer.slot >= 0 else self.resident(buffer)
        if base.dtype == dtype and base.size == view.size and view.is_contiguous:
            return base.reshape(view.shape)  # which, unlike a bare address, knows its owner
        return opener(xp, view, self.resident)(bases)

    def readable(self, array: Array) -> Array:
        return array if array.flags.c_contiguous else array.copy()

    def take_arena(self, nbytes: int) -> Array:
        """Sizes are rounded up by at most an eighth, so that the pool's blocks fit again."""
        unit = 1 << max(nbytes.bit_length() - 4, 0)
        return self.space.xp.empty(-(-nbytes // unit) * unit, "uint8")

    def return_arena(self, arena: Array) -> None:
        """It goes back to the pool with the call's frame."""


def _op_with_kernel(binding: Binding) -> Op | None:
    """The binding's operator, if a hand-written kernel or cuBLAS takes its dtypes."""
    if not isinstance(call := binding.expr, Apply):
        return None
    if isinstance(op := call.op, Reduction):
        return op
    if not isinstance(
        op, ByMatrix | BatchMatmul | Conv | WindowPool | SoftmaxBase | LayerNorm | RmsNorm | TopK
    ):
        return None
    if not (dtype := call.args[0].tensor.dtype).is_float:
        return None
    if isinstance(op, TopK):
        return op if dtype.widened is DType.FLOAT32 else None
    if binding.var.tensor.dtype not in (dtype, dtype.widened):
        return None
    return None if isinstance(op, Conv | WindowPool) and not _is_ordinary(op) else op


def _is_ordinary(op: Conv | WindowPool) -> bool:
    is_split = any(layout.is_split for layout in op.layouts())
    return not is_split and max(itertools.chain(*op.slides())) <= _MAX_WINDOW_ATTRIBUTE


class CudaBackend(CupyBackend):
    """Level 2. Nothing before `build` needs CuPy."""

    def __init__(self, space: Space) -> None:
        super().__init__(space)
        self._library = Library(space)
        self._copies = Copies(self._library)
        self._packed: dict[tuple[View, DType], View] = {}

    @property
    def functions(self) -> Container[str]:
        return scalar_functions()

    def takes_prologue(self, binding: Binding) -> bool:
        return isinstance(_op_with_kernel(binding), Reduction | SoftmaxBase | LayerNorm | RmsNorm)

    def takes_epilogue(self, binding: Binding) -> bool:
        if isinstance(op := _op_with_kernel(binding), Conv):
            return op.is_depthwise(call_of(binding).args[0].tensor)
        return isinstance(op, WindowPool)

    def prepare(
        self, bindings: Sequence[Binding], result: Var
    ) -> list[tuple[Stage, Launch | None]]:
        return [(stage, self._launch(stage)) for stage in cut_into_stages(bindings, result, self)]

    def _launch(self, stage: Stage) -> Launch | None:
        library = self._library
        if any(loop and len(loop.leaves) > MAX_TENSORS for loop in (stage.before, stage.after)):
            return None
        if stage.anchor is None:
            assert stage.after is not None
            return LoopLaunch(library, stage.after)
        if self.takes_epilogue(stage.anchor):
            return WindowLaunch(library, stage)
        match op := _op_with_kernel(stage.anchor):
            case Reduction():
                return ReductionLaunch(library, stage)
            case SoftmaxBase() | LayerNorm() | RmsNorm():
                return RowsLaunch(library, stage)
            case TopK():
                return TopKLaunch(library, stage)
            case ByMatrix():
                return DenseLaunch(library, self._pack, stage, op)
            case BatchMatmul():
                return BatchMatmulLaunch(library, self._pack, stage, op)
            case Conv():
                return ConvLaunch(library, self._pack, stage, op)
        return None

    def _pack(self, view: View, dtype: DType) -> View | None:
        """Only whole constants of the program: the views of their parts may never repeat."""
        is_whole = view.size * view.dtype.size == view.buffer.nbytes
        if not is_whole or id(view.buffer.constant) not in self._constants:
            return None
        if (view, dtype) not in self._packed:
            packed = np.ascontiguousarray(view.constant(), dtype.numpy)
            self._packed.setdefault((view, dtype), View.of_constant(packed))
        return self._packed[view, dtype]

    def build(self) -> None:
        self._library.build()

    def source(self) -> str:
        return self._library.source.whole()

    def copy_step(self, source: View, target: View) -> Step:
        try:
            return self._copies.step(source, target)
        except Unsupported:
            return super().copy_step(source, target)

    def link(self, steps: Sequence[Step], slot_count: int) -> list[Action]:
        return [s.linked(self.resident) if isinstance(s, GpuStep) else s.run for s in steps]
