"""Operators that treat the elements of a triangle, a band or a sequence apart from the rest."""

from typing import Literal

import numpy as np

from relaylite.ir.dtypes import DType
from relaylite.ir.operator import Array, ArrayModule, Fusion, OperandError
from relaylite.ir.types import Dim, TensorType, is_number
from relaylite.ops import positions, rules, sizes
from relaylite.ops.constructors import filled, number
from relaylite.ops.registry import operator
from relaylite.ops.shapes import Moving


def _diagonal_numbers(xp: ArrayModule, rows: int, columns: int) -> Array:
    """For each element of a matrix its diagonal: 0 is the main one, and those above count up."""
    return xp.arange(columns, dtype="int64") - xp.arange(rows, dtype="int64")[:, None]


@operator("trilu")
class Trilu(Moving):
    """Zero all below diagonal `k` of the last two axes, or unless `upper` all above it."""

    upper: bool = True

    fusion = Fusion.ELEMENTWISE

    def infer(self, data: TensorType, k: TensorType) -> TensorType:
        rules.require_min_rank("data", data, 2)
        rules.require_integer("k", k)
        sizes.require_single("k", k)
        return data

    def compute(self, xp: ArrayModule, data: Array, k: Array) -> Array:
        diagonals, edge = _diagonal_numbers(xp, *data.shape[-2:]), k.reshape(())
        kept = diagonals >= edge if self.upper else diagonals <= edge
        return xp.where(kept, data, xp.zeros((), data.dtype))


@operator("matrix_set_diag")
class MatrixSetDiag(Moving):
    """Replace the diagonals `k1` to `k2` of the last two axes.

    Several diagonals are the rows of a matrix, the uppermost first. The alignments say whether
    the shorter ones, above and below the main diagonal, lie at the right end of their row.
    """

    k1: int = 0
    k2: int = 0
    super_diag_right_align: bool = True
    sub_diag_right_align: bool = False

    def _longest(self, rows: Dim, columns: Dim) -> Dim:
        if not (is_number(rows) and is_number(columns)):
            return None
        return min(rows + min(self.k2, 0), columns - max(self.k1, 0))

    def infer(self, data: TensorType, diagonal: TensorType) -> TensorType:
        rules.require_min_rank("data", data, 2)
        rules.require_same_dtype("diagonal", diagonal, data)
        *batch, rows, columns = data.shape
        below = self.k1 < 0 and sizes.exceeds(1 - self.k1, rows)
        above = self.k2 > 0 and sizes.exceeds(1 + self.k2, columns)
        if self.k1 > self.k2 or below or above:
            problem = f"expected a range of the diagonals of {data}, found {self.k1} to {self.k2}"
            raise OperandError("k1 and k2", problem)
        count = [self.k2 - self.k1 + 1] if self.k1 != self.k2 else []
        rules.same_shape("diagonal", diagonal.shape, (*batch, *count, self._longest(rows, columns)))
        return data

    def compute(self, xp: ArrayModule, data: Array, diagonal: Array) -> Array:
        *batch, rows, columns = data.shape
        count, longest = self.k2 - self.k1 + 1, diagonal.shape[-1]
        # The places follow from sizes alone. Finding them on a GPU would make the host wait.
        band = np.arange(self.k2, self.k1 - 1, -1, dtype="int64")[:, None]
        top, left = np.maximum(-band, 0), np.maximum(band, 0)
        length = np.minimum(rows - top, columns - left)
        right = np.where(band >= 0, self.super_diag_right_align, self.sub_diag_right_align)
        step = np.arange(longest, dtype="int64") - np.where(right, longest - length, 0)
        used = np.flatnonzero((step >= 0) & (step < length))
        where = ((top + step) * columns + left + step).reshape(count * longest)[used]
        where, used = xp.asarray(where), xp.asarray(used)
        result = data.copy().reshape(*batch, rows * columns)
        result[..., where] = diagonal.reshape(*batch, count * longest)[..., used]
        return result.reshape(data.shape)


def _with_lengths(data: TensorType, lengths: TensorType, batch_axis: int) -> TensorType:
    rules.require_rank("lengths", lengths, 1)
    batch = rules.same_dim("lengths", lengths.shape[0], data.shape[batch_axis])
    return data.with_shape(sizes.replaced(data.shape, batch_axis, batch))


@operator("sequence_mask")
class SequenceMask(Moving):
    """For batch entry b, replace the items from `lengths[b]` on by `mask_value`.

    `axis` is time, and the other of the first two axes is the batch.
    """

    mask_value: float = 0.0
    axis: Literal[0, 1] = 0

    def infer(self, data: TensorType, lengths: TensorType) -> TensorType:
        rules.require_min_rank("data", data, 2)
        return _with_lengths(data, lengths, 1 - self.axis)

    def compute(self, xp: ArrayModule, data: Array, lengths: Array) -> Array:
        ends = lengths.astype(DType.of(lengths).widened.numpy, copy=False)
        ends = ends.reshape(sizes.along(1 - self.axis, data.ndim, lengths.size))
        mask = filled(xp, (), number(xp, self.mask_value), DType.of(data))
        return xp.where(positions.counting(xp, data.shape, self.axis) >= ends, mask, data)


@operator("reverse_sequence")
class ReverseSequence(Moving):
    """For batch entry b, reverse the first `lengths[b]` items. Lengths are clamped."""

    seq_axis: int = 1
    batch_axis: int = 0

    def infer(self, data: TensorType, lengths: TensorType) -> TensorType:
        rules.require_integer("lengths", lengths)
        both = (self.seq_axis, self.batch_axis)
        _, batch_axis = rules.normalize_axes(both, data.rank, "seq_axis and batch_axis")
        return _with_lengths(data, lengths, batch_axis)

    def compute(self, xp: ArrayModule, data: Array, lengths: Array) -> Array:
        time, batch = self.seq_axis % data.ndim, self.batch_axis % data.ndim
        ends = positions.clipped(xp, lengths, data.shape[time])
        ends = ends.reshape(sizes.along(batch, data.ndim, lengths.size))
        steps = positions.counting(xp, data.shape, time)
        return xp.take_along_axis(data, xp.where(steps < ends, ends - 1 - steps, steps), time)
