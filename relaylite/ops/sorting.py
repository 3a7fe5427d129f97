"""Operators that sort and search.

They all compare `_keys`, integers in the order wanted, so that one ascending stable sort serves
every dtype and both directions on both libraries.
"""

from typing import Any, Literal

import numpy as np

from relaylite.ir.attributes import Unused
from relaylite.ir.dtypes import DType
from relaylite.ir.operator import (
    Array,
    ArrayModule,
    Op,
    OperandError,
    Precision,
    require_allocatable,
)
from relaylite.ir.types import Dim, TensorType, TupleType
from relaylite.ops import rules, sizes
from relaylite.ops.registry import operator

# A key of 32 bits, signed or not, and a position of this many fit an int64 together.
_POSITION_BITS = 31


def _keys(xp: ArrayModule, data: Array, ascending: bool = True) -> Array:
    """Integers that compare as the elements do, with -0 equal to 0 and NaN above all else."""
    dtype = DType.of(data)
    keys = data.astype("uint8") if dtype is DType.BOOL else data
    if dtype.is_float:
        signed = DType(f"int{8 * dtype.size}")
        bits, greatest = data.view(signed.numpy), signed.bounds[1]
        infinity = np.array(np.inf, dtype.numpy).view(signed.numpy).item()
        magnitude = bits & greatest
        sign = bits >> (8 * dtype.size - 1)  # -1 or 0, so that the next line negates or keeps
        keys = (magnitude ^ sign) - sign
        keys = xp.where(magnitude > infinity, signed.numpy.type(greatest), keys)
    # Unlike negation, the complement reverses unsigned integers and the least signed one too.
    return keys if ascending else ~keys


def _order(xp: ArrayModule, keys: Array) -> Array:
    """The positions that sort the last axis, ties in their original order."""
    size = keys.shape[-1]
    if keys.dtype.itemsize != 4 or size > 2**_POSITION_BITS:
        return xp.argsort(keys, axis=-1, kind="stable")
    # With its position attached no key ties, and NumPy's vectorised sort is much the faster.
    tagged = (keys.astype("int64") << _POSITION_BITS) | xp.arange(size, dtype="int64")
    return xp.sort(tagged, axis=-1) & (2**_POSITION_BITS - 1)


def _least(xp: ArrayModule, keys: Array, count: int) -> Array:
    """The first `count` positions of `_order`, found without sorting the rest."""
    size = keys.shape[-1]
    # On a GPU, finding the chosen keys would make the host wait, and a sort does not.
    if 4 * count > size or keys.size == 0 or xp is not np:
        return _order(xp, keys)[..., :count]
    cutoff = xp.partition(keys, count - 1, axis=-1)[..., count - 1 : count]
    chosen = xp.flatnonzero(keys <= cutoff)
    if chosen.size > cutoff.size * count:
        below, tied = keys < cutoff, keys == cutoff
        room = count - xp.sum(below, axis=-1, keepdims=True)
        chosen = xp.flatnonzero(below | (tied & (xp.cumsum(tied, axis=-1) <= room)))
    chosen = (chosen % size).reshape(*keys.shape[:-1], count)
    return xp.take_along_axis(chosen, _order(xp, xp.take_along_axis(keys, chosen, -1)), -1)


def _index_dtype(dtype: DType | None, size: Dim) -> DType:
    sizes.require_holds("dtype", dtype or DType.INT32, sizes.total([size, -1]))
    return dtype or DType.INT32


class Sorting(Op):
    axis: int = -1
    is_ascend: bool = True

    widen = False

    def first(self, xp: ArrayModule, data: Array, count: int) -> Array:
        """The positions along `axis` of the first `count` elements in sorted order."""
        keys = _keys(xp, xp.moveaxis(data, self.axis, -1), self.is_ascend)
        return xp.moveaxis(_least(xp, keys, count), -1, self.axis)


@operator("sort")
class Sort(Sorting):
    """The elements in order along an axis. Ties keep their order, and NaN is the greatest."""

    dtype: Unused = None

    def infer(self, data: TensorType) -> TensorType:
        rules.normalize_axis(self.axis, data.rank)
        return data

    def compute(self, xp: ArrayModule, data: Array) -> Array:
        return xp.take_along_axis(data, self.first(xp, data, data.shape[self.axis]), self.axis)


@operator("argsort")
class Argsort(Sorting):
    """The positions from which `sort` takes its elements, int32 unless `dtype` is set."""

    dtype: DType | None = None

    precision = Precision.NEVER

    def infer(self, data: TensorType) -> TensorType:
        axis = rules.normalize_axis(self.axis, data.rank)
        return data.with_dtype(_index_dtype(self.dtype, data.shape[axis]))

    def compute(self, xp: ArrayModule, data: Array) -> Array:
        return self.first(xp, data, data.shape[self.axis])


Returned = Literal["both", "values", "indices"]


@operator("topk")
class TopK(Sorting):
    """The first `k` results of `sort` and of `argsort`; all of them if `k` is less than 1.

    "both" gives the tuple (values, indices), and "values" or "indices" that tensor alone.
    """

    k: int
    ret_type: Returned = "both"
    is_ascend: bool = False
    dtype: DType | None = None

    precision = Precision.NEVER

    def infer(self, data: TensorType) -> TensorType | TupleType:
        size = data.shape[rules.normalize_axis(self.axis, data.rank)]
        if sizes.exceeds(self.k, size):
            raise OperandError("k", f"expected at most the axis's size {size}, found {self.k}")
        return self.typed(data, self.k if self.k >= 1 else size)

    def typed(self, data: TensorType, count: Dim) -> TensorType | TupleType:
        """The result's type if it has `count` elements along the axis."""
        axis = rules.normalize_axis(self.axis, data.rank)
        values = data.with_shape(sizes.replaced(data.shape, axis, count))
        if self.ret_type == "values":
            return values
        indices = values.with_dtype(_index_dtype(self.dtype, data.shape[axis]))
        return indices if self.ret_type == "indices" else TupleType((values, indices))

    def compute(self, xp: ArrayModule, data: Array) -> Any:
        indices = self.first(xp, data, self.k if self.k >= 1 else data.shape[self.axis])
        if self.ret_type == "indices":
            return indices
        values = xp.take_along_axis(data, indices, self.axis)
        return values if self.ret_type == "values" else (values, indices)


@operator("argwhere")
class Argwhere(Op):
    """The int32 coordinates of the elements that are not 0, one to a row, in row-major order."""

    data_dependent = True

    def infer(self, data: TensorType) -> TensorType:
        for dim in data.shape:
            _index_dtype(DType.INT32, dim)
        return TensorType((None, data.rank), DType.INT32)

    def compute(self, xp: ArrayModule, data: Array) -> Array:
        found = data != 0
        shape = (int(xp.count_nonzero(found)), data.ndim)
        require_allocatable(TensorType(shape, DType.INT32))
        return xp.empty(shape, "int32") if 0 in shape else xp.argwhere(found)


@operator("unique")
class Unique(Op):
    """The distinct elements of a vector, ascending or else in order of first appearance.

    The result is (values, where each first appears, each element's place among the values, their
    number as shape (1)), and with `return_counts` how often each appears. All but the values are
    int32. The vectors are as long as the operand, and padded with 0. All NaNs count as one value.
    """

    sorted: bool = True
    return_counts: bool = False

    widen = False

    def infer(self, data: TensorType) -> TupleType:
        rules.require_rank("data", data, 1)
        sizes.require_holds("data", DType.INT32, data.shape[0])
        indices, number = data.with_dtype(DType.INT32), TensorType((1,), DType.INT32)
        return TupleType((data, indices, indices, number) + (indices,) * self.return_counts)

    def compute(self, xp: ArrayModule, data: Array) -> tuple[Array, ...]:
        _, first, inverse, counts = xp.unique(
            _keys(xp, data), return_index=True, return_inverse=True, return_counts=True
        )
        if not self.sorted:
            order = xp.argsort(first)
            first, inverse, counts = first[order], xp.argsort(order)[inverse], counts[order]

        def padded(vector: Array) -> Array:
            return xp.concatenate((vector, xp.zeros(data.size - vector.size, vector.dtype)))

        result = (padded(data[first]), padded(first), inverse, xp.full((1,), first.size, "int32"))
        return (*result, padded(counts)) if self.return_counts else result


@operator("searchsorted")
class Searchsorted(Op):
    """Where each value would go in an ascending sequence: before its equals, or `right` after.

    A sequence of rank 2 or more is searched along its last axis, and has the same leading sizes
    as the values. NaN is the greatest.
    """

    right: bool = False
    dtype: DType = DType.INT32

    precision = Precision.NEVER
    widen = False

    def infer(self, sequence: TensorType, values: TensorType) -> TensorType:
        rules.require_min_rank("sequence", sequence, 1)
        rules.require_same_dtype("values", values, sequence)
        sizes.require_holds("dtype", self.dtype, sequence.shape[-1])
        if sequence.rank == 1:
            return values.with_dtype(self.dtype)
        rules.require_rank("values", values, sequence.rank)
        expected = (*sequence.shape[:-1], values.shape[-1])
        return TensorType(rules.same_shape("values", values.shape, expected), self.dtype)

    def compute(self, xp: ArrayModule, sequence: Array, values: Array) -> Array:
        rows, wanted = _keys(xp, sequence), _keys(xp, xp.atleast_1d(values))
        if sequence.ndim == 1:
            side = "right" if self.right else "left"
            return xp.searchsorted(rows, wanted, side=side).reshape(values.shape)
        # Bisect every row at once, settling one bit of the answers at a time.
        size, found = rows.shape[-1], xp.zeros(values.shape, "int64")
        for bit in reversed(range(size.bit_length())):
            further = xp.minimum(found + (1 << bit), size)
            last = xp.take_along_axis(rows, further - 1, -1)
            found = xp.where(last <= wanted if self.right else last < wanted, further, found)
        return found
