"""Matrix products, by cuBLAS. What is fused onto one is the next stage: one kernel, in place."""

import math

import numpy as np

from relaylite.ir.dtypes import DType
from relaylite.ir.guards import surely_equal
from relaylite.ir.types import TensorType
from relaylite.ops.matmul import BatchMatmul, ByMatrix
from relaylite.planning.draft import Draft
from relaylite.planning.maps import call_of
from relaylite.planning.stages import Stage
from relaylite.planning.views import View
from relaylite.targets.cuda.fields import positions
from relaylite.targets.cuda.launches import Matmul, Matrices
from relaylite.targets.cuda.maps import Conversion
from relaylite.targets.cuda.source import CudaSource


class ProductLauncher:
    """Operands go to cuBLAS as `dtype`, and are summed in float32 at least.

    bfloat16 is widened first, since cuBLAS takes it only on recent GPUs.
    """

    def __init__(self, source: CudaSource, stage: Stage) -> None:
        assert stage.anchor is not None
        self.result = stage.result
        self.op, self.args = call_of(stage.anchor).op, call_of(stage.anchor).args
        given, wanted = self.args[0].tensor.dtype, stage.result.tensor.dtype
        self.dtype, self._product = (
            DType.FLOAT32 if dtype is DType.BFLOAT16 else dtype for dtype in (given, wanted)
        )
        self._into = Conversion(source, given, self.dtype)
        self.narrowed = Conversion(source, self._product, wanted)

    def _dense(self, draft: Draft, view: View) -> View:
        """The view as a contiguous tensor of `dtype`. Weights are made so only once."""
        if view.is_constant:
            return view.packed(self.dtype, lambda w: np.ascontiguousarray(w, self.dtype.numpy))
        return draft.contiguous(self._into(draft, view))

    def _matrices(self, draft: Draft, view: View, shape: tuple[int, int, int]) -> Matrices:
        """A view with the elements of `shape`, where it lies if cuBLAS can read it there."""
        seen = view.reshaped(shape) if view.dtype is self.dtype else None
        if seen and (found := _in_place(seen, False) or _in_place(seen.moved_last(1), True)):
            return found
        return Matrices(self._dense(draft, view), False, shape[2], shape[1] * shape[2])

    def multiply(
        self, draft: Draft, left: View, right: View, batches: int, rows: int, columns: int
    ) -> View:
        """Of views with the elements of (batches, rows, depth) and (batches, depth, columns)."""
        depth = left.size // (batches * rows)
        out = draft.allocate(TensorType((batches, rows, columns), self._product))
        matmul = Matmul(
            self._matrices(draft, left, (batches, rows, depth)),
            self._matrices(draft, right, (batches, depth, columns)),
            out,
            *map(positions, (batches, rows, columns, depth)),  # cuBLAS takes sizes of 32 bits
        )
        draft.launch("matmul", matmul, [out])
        return out

    def by_matrix(self, draft: Draft, data: View, weight: View) -> View:
        """(..., depth) by (..., depth, columns), which is one matrix."""
        product = self.multiply(
            draft, data, weight, 1, math.prod(data.shape[:-1]), weight.shape[-1]
        )
        return self.narrowed(draft, draft.reshaped(product, draft.tensor(self.result).sizes))


def _in_place(view: View, is_transposed: bool) -> Matrices | None:
    (batches, rows, columns), (batch_step, step, stride) = view.shape, view.strides
    batch_step = 0 if surely_equal(batches, 1) else batch_step
    step = columns if surely_equal(rows, 1) else step
    if (
        (surely_equal(stride, 1) or surely_equal(columns, 1))
        and step >= columns
        and batch_step >= 0
    ):
        return Matrices(view, is_transposed, positions(step), batch_step)
    return None


def _swapped(view: View, swap: bool) -> View:
    return view.moved_last(-2) if swap else view


class DenseLauncher(ProductLauncher):
    op: ByMatrix

    def __call__(self, draft: Draft) -> View:
        data, weight = map(_swapped, map(draft.view, self.args), self.op.transposes())
        return self.by_matrix(draft, data, weight)


class BatchMatmulLauncher(ProductLauncher):
    op: BatchMatmul

    def __call__(self, draft: Draft) -> View:
        transposes = self.op.transpose_a, self.op.transpose_b
        left, right = map(_swapped, map(draft.view, self.args), transposes)
        if right.shape[0] == 1:
            return self.by_matrix(draft, left, right)
        batches, rows, columns = draft.tensor(self.result).sizes
        left = left.broadcast_to((batches, *left.shape[1:]))
        return self.narrowed(draft, self.multiply(draft, left, right, batches, rows, columns))
