"""Matrix products, by cuBLAS. What is fused onto one is the next stage: one kernel, in place."""

import math

import numpy as np

from relaylite.ir.dtypes import DType
from relaylite.ir.types import TensorType
from relaylite.ops.matmul import BatchMatmul, ByMatrix
from relaylite.planning.draft import Draft
from relaylite.planning.maps import call_of
from relaylite.planning.stages import Stage
from relaylite.planning.target import Unsupported
from relaylite.planning.views import View, dense_strides
from relaylite.targets.cuda.fields import positions
from relaylite.targets.cuda.launches import Matmul
from relaylite.targets.cuda.maps import Conversion
from relaylite.targets.cuda.source import CudaSource


class ProductLauncher:
    """Products are taken in `dtype`. Only single float16 matrices are not widened first.

    cuBLAS sums those in float32, as operators are defined to. CuPy would widen a stack of them
    itself, outside the arena.
    """

    def __init__(self, source: CudaSource, stage: Stage, *, is_stacked: bool) -> None:
        assert stage.anchor is not None
        self.result = stage.result
        self.op, self.args = call_of(stage.anchor).op, call_of(stage.anchor).args
        given, wanted = self.args[0].tensor.dtype, stage.result.tensor.dtype
        self.dtype = wanted if wanted is DType.FLOAT16 and not is_stacked else wanted.widened
        self._into = Conversion(source, given, self.dtype)
        self.narrowed = Conversion(source, self.dtype, wanted)

    def dense(self, draft: Draft, view: View) -> View:
        """The view as a contiguous tensor of `dtype`. Weights are made so only once."""
        if not (view.is_contiguous and view.dtype is self.dtype):
            if view.is_constant:
                view = view.packed(self.dtype, lambda w: np.ascontiguousarray(w, self.dtype.numpy))
            else:
                view = draft.contiguous(self._into(draft, view))
        # CuPy gives cuBLAS a stride even if its axis has size 1.
        return view._replace(strides=dense_strides(view.shape))

    def matrix(self, draft: Draft, view: View, shape: tuple[int, int]) -> View:
        """The view as a matrix, which cuBLAS reads in place by rows or by columns."""
        if (seen := view.reshaped(shape)) and seen.moved_last(0).is_contiguous:
            return self.dense(draft, seen.moved_last(0)).moved_last(0)
        return draft.reshaped(self.dense(draft, view), shape)

    def multiply(self, draft: Draft, left: View, right: View) -> View:
        out = draft.allocate(TensorType((*left.shape[:-1], right.shape[-1]), self.dtype))
        if self.dtype.is_half and out.size == 1:
            raise Unsupported("CuPy would round each term of a lone dot product")
        for size in (*left.shape, *right.shape):
            positions(size)  # cuBLAS takes sizes of 32 bits
        draft.launch("matmul", Matmul(left, right, out), [out])
        return out

    def by_matrix(self, draft: Draft, data: View, weight: View) -> View:
        """(..., depth) by (depth, columns)."""
        depth, columns = weight.shape
        left = self.matrix(draft, data, (math.prod(data.shape[:-1]), depth))
        product = self.multiply(draft, left, self.matrix(draft, weight, (depth, columns)))
        return self.narrowed(draft, draft.reshaped(product, draft.tensor(self.result).sizes))


def _swapped(view: View, swap: bool) -> View:
    return view.moved_last(-2) if swap else view


class DenseLauncher(ProductLauncher):
    op: ByMatrix

    def __init__(self, source: CudaSource, stage: Stage) -> None:
        super().__init__(source, stage, is_stacked=False)

    def __call__(self, draft: Draft) -> View:
        data, weight = map(_swapped, map(draft.view, self.args), self.op.transposes())
        return self.by_matrix(draft, data, weight)


class BatchMatmulLauncher(ProductLauncher):
    op: BatchMatmul

    def __init__(self, source: CudaSource, stage: Stage) -> None:
        super().__init__(source, stage, is_stacked=True)

    def __call__(self, draft: Draft) -> View:
        transposes = self.op.transpose_a, self.op.transpose_b
        left, right = map(_swapped, map(draft.view, self.args), transposes)
        if right.shape[0] == 1:
            return self.by_matrix(draft, left, draft.reshaped(right, right.shape[1:]))
        left = left.broadcast_to((right.shape[0], *left.shape[1:]))
        product = self.multiply(draft, self.dense(draft, left), self.dense(draft, right))
        return self.narrowed(draft, product)
