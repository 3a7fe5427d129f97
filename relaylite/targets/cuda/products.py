"""Matrix products, by cuBLAS. What is fused onto one is the next stage: one kernel, in place."""

import math
from collections.abc import Callable
from typing import TypeAlias

from relaylite.ir.dtypes import DType
from relaylite.ir.types import TensorType
from relaylite.ops.matmul import BatchMatmul, ByMatrix
from relaylite.planning.maps import call_of
from relaylite.planning.stages import Stage
from relaylite.planning.views import View, dense_strides
from relaylite.runtime.backend import Plan, Unsupported
from relaylite.targets.cuda.library import Library
from relaylite.targets.cuda.maps import Conversion
from relaylite.targets.cuda.steps import MatmulStep, positions

# Gives a constant's view as a contiguous constant of a dtype, or None for any other view.
Pack: TypeAlias = Callable[[View, DType], View | None]


class ProductLaunch:
    """It multiplies in `dtype`. Only single float16 matrices are not widened first.

    cuBLAS sums those in float32, as operators are defined to. CuPy would widen a stack of them
    itself, outside the arena.
    """

    def __init__(self, library: Library, pack: Pack, stage: Stage, *, is_stacked: bool) -> None:
        assert stage.anchor is not None
        self.library, self._pack, self.result = library, pack, stage.result
        self.args = call_of(stage.anchor).args
        given, wanted = self.args[0].tensor.dtype, stage.result.tensor.dtype
        self.dtype = wanted if wanted is DType.FLOAT16 and not is_stacked else wanted.widened
        self._into = Conversion(library, given, self.dtype)
        self.narrowed = Conversion(library, self.dtype, wanted)

    def dense(self, plan: Plan, view: View) -> View:
        """The view as a contiguous tensor of `dtype`. Weights are made so only once."""
        if not (view.is_contiguous and view.dtype is self.dtype):
            view = self._pack(view, self.dtype) or plan.contiguous(self._into(plan, view))
        # CuPy gives cuBLAS a stride even if its axis has size 1.
        return view._replace(strides=dense_strides(view.shape))

    def matrix(self, plan: Plan, view: View, shape: tuple[int, int]) -> View:
        """The view as a matrix, which cuBLAS reads in place by rows or by columns."""
        if (seen := view.reshaped(shape)) and seen.moved_last(0).is_contiguous:
            return self.dense(plan, seen.moved_last(0)).moved_last(0)
        return plan.reshaped(self.dense(plan, view), shape)

    def multiply(self, plan: Plan, left: View, right: View) -> View:
        out = plan.allocate(TensorType((*left.shape[:-1], right.shape[-1]), self.dtype))
        if out.size == 1 and self.dtype.is_half:
            raise Unsupported  # CuPy would round each term of a lone dot product
        positions(max(*left.shape, *right.shape))  # cuBLAS takes sizes of 32 bits
        plan.steps.append(MatmulStep(self.library.space.xp, left, right, out))
        return out

    def by_matrix(self, plan: Plan, data: View, weight: View) -> View:
        """(..., depth) by (depth, columns)."""
        depth, columns = weight.shape
        left = self.matrix(plan, data, (math.prod(data.shape[:-1]), depth))
        product = self.multiply(plan, left, self.matrix(plan, weight, (depth, columns)))
        return self.narrowed(plan, plan.reshaped(product, plan.tensor(self.result).sizes))


def _swapped(view: View, swap: bool) -> View:
    return view.moved_last(-2) if swap else view


class DenseLaunch(ProductLaunch):
    def __init__(self, library: Library, pack: Pack, stage: Stage, op: ByMatrix) -> None:
        super().__init__(library, pack, stage, is_stacked=False)
        self._transposes = op.transposes()

    def __call__(self, plan: Plan) -> View:
        data, weight = map(_swapped, map(plan.view, self.args), self._transposes)
        return self.by_matrix(plan, data, weight)


class BatchMatmulLaunch(ProductLaunch):
    def __init__(self, library: Library, pack: Pack, stage: Stage, op: BatchMatmul) -> None:
        super().__init__(library, pack, stage, is_stacked=True)
        self._transposes = op.transpose_a, op.transpose_b

    def __call__(self, plan: Plan) -> View:
        left, right = map(_swapped, map(plan.view, self.args), self._transposes)
        if right.shape[0] == 1:
            return self.by_matrix(plan, left, plan.reshaped(right, right.shape[1:]))
        left = left.broadcast_to((right.shape[0], *left.shape[1:]))
        product = self.multiply(plan, self.dense(plan, left), self.dense(plan, right))
        return self.narrowed(plan, product)
