"""Matrix products, by cuBLAS. What is fused onto one is the next stage: one kernel, in place.

Operands keep their dtype, so half precision reaches the tensor cores and weights are stored once.
"""

import math

import numpy as np

from relaylite.ir.guards import surely_equal
from relaylite.ir.types import TensorType
from relaylite.ops.matmul import BatchMatmul, ByMatrix
from relaylite.planning.draft import Draft
from relaylite.planning.maps import call_of
from relaylite.planning.stages import Stage
from relaylite.planning.views import View
from relaylite.targets.cuda.fields import positions
from relaylite.targets.cuda.launches import Matmul, Matrices
from relaylite.targets.cuda.source import CudaSource
from relaylite.targets.operands import swapped


class ProductLauncher:
    def __init__(self, source: CudaSource, stage: Stage) -> None:
        assert stage.anchor is not None
        self.result = stage.result
        self.op, self.args = call_of(stage.anchor).op, call_of(stage.anchor).args

    def multiply(
        self, draft: Draft, left: View, right: View, batches: int, rows: int, columns: int
    ) -> View:
        """Of views with the elements of (batches, rows, depth) and (batches, depth, columns)."""
        depth = left.size // (batches * rows)
        out = draft.allocate(TensorType((batches, rows, columns), self.result.tensor.dtype))
        matmul = Matmul(
            _matrices(draft, left, (batches, rows, depth)),
            _matrices(draft, right, (batches, depth, columns)),
            out,
            *map(positions, (batches, rows, columns, depth)),  # cuBLAS takes sizes of 32 bits
        )
        draft.launch("matmul", matmul, [out])
        return out

    def by_matrix(self, draft: Draft, data: View, weight: View) -> View:
        """(..., depth) by (..., depth, columns), which is one matrix."""
        rows, columns = math.prod(data.shape[:-1]), weight.shape[-1]
        product = self.multiply(draft, data, weight, 1, rows, columns)
        return draft.reshaped(product, draft.tensor(self.result).sizes)


def _matrices(draft: Draft, view: View, shape: tuple[int, int, int]) -> Matrices:
    """A view with the elements of `shape`: where it lies, if cuBLAS can read it there."""
    seen = view.reshaped(shape)
    if seen and (found := _in_place(seen, False) or _in_place(seen.moved_last(1), True)):
        return found
    if view.is_constant and view.size * view.dtype.size <= view.buffer.nbytes:
        view = view.packed("contiguous", np.ascontiguousarray)
    return Matrices(draft.contiguous(view), False, shape[2], shape[1] * shape[2])


def _in_place(view: View, is_transposed: bool) -> Matrices | None:
    """A repeated matrix is refused: some releases of cuBLAS 13 mishandle a batch step of 0."""
    (batches, rows, columns), (batch_step, step, stride) = view.shape, view.strides
    step = columns if surely_equal(rows, 1) else step
    batch_step = rows * step if surely_equal(batches, 1) else batch_step
    is_adjacent = surely_equal(stride, 1) or surely_equal(columns, 1)
    if is_adjacent and step >= columns and batch_step > 0:
        return Matrices(view, is_transposed, positions(step), batch_step)
    return None


class DenseLauncher(ProductLauncher):
    op: ByMatrix

    def __call__(self, draft: Draft) -> View:
        data, weight = map(swapped, map(draft.view, self.args), self.op.transposes())
        return self.by_matrix(draft, data, weight)


class BatchMatmulLauncher(ProductLauncher):
    op: BatchMatmul

    def __call__(self, draft: Draft) -> View:
        transposes = self.op.transpose_a, self.op.transpose_b
        left, right = map(swapped, map(draft.view, self.args), transposes)
        if right.shape[0] == 1:
            return self.by_matrix(draft, left, right)
        batches, rows, columns = draft.tensor(self.result).sizes
        left = left.broadcast_to((batches, *left.shape[1:]))
        return self.multiply(draft, left, right, batches, rows, columns)
