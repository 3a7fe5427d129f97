"""Operators that read elements at positions that another tensor gives."""

import math
from typing import Literal

import numpy as np

from relaylite.ir.operator import Array, ArrayModule, OperandError
from relaylite.ir.types import Shape, TensorType, TupleType, is_number
from relaylite.ops import positions, rules, sizes
from relaylite.ops.registry import operator
from relaylite.ops.shapes import Moving


@operator("take")
class Take(Moving):
    """The slices at `indices` along an axis; None flattens the tensor first.

    "clip" clamps an index, so -1 reads element 0, and "wrap" takes it modulo the size. With
    "fast" a negative index counts from the end and one out of range is an error. If there is an
    axis, the first `batch_dims` axes of both operands are paired.
    """

    batch_dims: int = 0
    axis: int | None = None
    mode: Literal["clip", "wrap", "fast"] = "clip"

    def paired(self, indices_rank: int) -> int:
        if self.axis is None:
            return 0
        return self.batch_dims + indices_rank if self.batch_dims < 0 else self.batch_dims

    def infer(self, data: TensorType, indices: TensorType) -> TensorType:
        rules.require_integer("indices", indices)
        shape = (rules.product(data.shape),) if self.axis is None else data.shape
        axis, paired = rules.normalize_axis(self.axis or 0, len(shape)), self.paired(indices.rank)
        most = min(axis, indices.rank)
        if not 0 <= paired <= most:
            raise OperandError("batch_dims", f"expected 0 to {most}, found {self.batch_dims}")
        if shape[axis] == 0 and sizes.exceeds(rules.product(indices.shape), 0):
            raise OperandError("data", f"expected elements to take, found {data}")
        batch = rules.same_shape("indices", indices.shape[:paired], shape[:paired])
        taken = sizes.replaced(shape, axis, *indices.shape[paired:])
        return data.with_shape(batch + taken[paired:])

    def _positions(self, xp: ArrayModule, indices: Array, size: int) -> Array:
        if self.mode == "fast" or indices.size == 0:
            return positions.checked(xp, indices, size)
        if self.mode == "clip":
            return positions.clipped(xp, indices, size - 1)
        return positions.wrapped(xp, indices, size)

    def compute(self, xp: ArrayModule, data: Array, indices: Array) -> Array:
        source = data.reshape(data.size) if self.axis is None else data
        axis, paired = (self.axis or 0) % source.ndim, self.paired(indices.ndim)
        where = self._positions(xp, indices, source.shape[axis])
        if not paired:
            return xp.take(source, where, axis=axis)
        # Every axis up to `axis` gets an index over (the leading axes, the indices' own).
        own = indices.shape[paired:]
        leading = [positions.counting(xp, data.shape[:axis] + own, i) for i in range(axis)]
        return data[(*leading, where.reshape(data.shape[:paired] + (1,) * (axis - paired) + own))]

    def compute_into(self, out: Array, data: Array, indices: Array) -> bool:
        if self.axis is None or self.paired(indices.ndim):
            return False
        # The positions are in range. In its default mode NumPy would fill a copy of `out` first.
        np.take(data, self._positions(np, indices, data.shape[self.axis]), self.axis, out, "clip")
        return True

    def identity_by_value(self, data: Array, indices: Array) -> bool:
        size = math.prod(data.shape) if self.axis is None else data.shape[self.axis]
        if size == 0 or math.prod(indices.shape[self.paired(indices.ndim) :]) != size:
            return False
        return bool((indices.reshape(-1, size) == np.arange(size)).all())


@operator("gather")
class Gather(Moving):
    """NumPy's `take_along_axis`: each index replaces its own position on `axis`.

    The operands agree in size on the other axes. None flattens `data` first. A negative index
    counts from the end, and one out of range is an error.
    """

    axis: int | None = None

    def infer(self, data: TensorType, indices: TensorType) -> TensorType:
        rules.require_integer("indices", indices)
        shape = (rules.product(data.shape),) if self.axis is None else data.shape
        axis = rules.normalize_axis(self.axis or 0, len(shape))
        rules.require_rank("indices", indices, len(shape))
        expected = sizes.replaced(shape, axis, indices.shape[axis])
        return data.with_shape(rules.same_shape("indices", indices.shape, expected))

    def compute(self, xp: ArrayModule, data: Array, indices: Array) -> Array:
        source, axis = data.reshape(data.size) if self.axis is None else data, self.axis or 0
        where = positions.checked(xp, indices, source.shape[axis])
        return xp.take_along_axis(source, where, axis)

    def identity_by_value(self, data: Array, indices: Array) -> bool:
        if indices.shape != ((math.prod(data.shape),) if self.axis is None else data.shape):
            return False
        own = positions.counting(np, indices.shape, (self.axis or 0) % indices.ndim)
        return bool((indices == own).all())


@operator("gather_nd")
class GatherNd(Moving):
    """The slices at the coordinates that lie along the first axis of `indices`.

    Indices (M, B..., Y...) and data (B..., M axes, R...) give (B..., Y..., R...), with
    `batch_dims` axes in B. `index_rank` is M, and is needed if that size is open. A negative
    index counts from the end, and one out of range is an error.
    """

    batch_dims: int = 0
    index_rank: int | None = None

    def infer(self, data: TensorType, indices: TensorType) -> TensorType:
        rules.require_integer("indices", indices)
        paired = self.batch_dims
        sizes.require_at_least("batch_dims", paired, 0)
        sizes.require_at_least("index_rank", self.index_rank or 0, 0)
        rules.require_min_rank("indices", indices, 1 + paired)
        depth = rules.same_dim("index_rank", self.index_rank, indices.shape[0], "the first size")
        if not is_number(depth):
            problem = f"this attribute is required, since the first size of {indices} is open"
            raise OperandError("index_rank", problem)
        rules.require_min_rank("data", data, paired + depth)
        batch = rules.same_shape("indices", indices.shape[1 : 1 + paired], data.shape[:paired])
        return data.with_shape(batch + indices.shape[1 + paired :] + data.shape[paired + depth :])

    def compute(self, xp: ArrayModule, data: Array, indices: Array) -> Array:
        grid, paired = indices.shape[1:], self.batch_dims
        if indices.shape[0] == 0:
            spread = data.shape[:paired] + (1,) * (len(grid) - paired) + data.shape[paired:]
            return xp.broadcast_to(data.reshape(spread), self.result_shape(data, indices))
        batch = [positions.counting(xp, grid, axis) for axis in range(paired)]
        return data[(*batch, *positions.coordinates(xp, indices, data.shape[paired:]), ...)]


@operator("adv_index")
class AdvIndex(Moving):
    """`data[i, j, ...]` for a tuple (data, i, j, ...), whose index tensors broadcast.

    A negative index counts from the end, and one out of range is an error.
    """

    def infer(self, tensors: TupleType) -> TensorType:
        data, *indices = rules.tensor_fields("tensors", tensors)
        rules.require_min_rank("data", data, len(indices))
        for index in indices:
            rules.require_integer("indices", index)
        grid: Shape = rules.broadcast_shapes(*(i.shape for i in indices)) if indices else ()
        return data.with_shape(grid + data.shape[len(indices) :])

    def compute(self, xp: ArrayModule, tensors: tuple[Array, ...]) -> Array:
        data, *indices = tensors
        where = [positions.checked(xp, index, size) for index, size in zip(indices, data.shape)]
        return data[(*where, ...)]


@operator("unravel_index")
class UnravelIndex(Moving):
    """The coordinates, along a new first axis, of row-major positions in a tensor of `shape`.

    A position that is negative or out of range is an error.
    """

    host_operands = (1,)

    def infer(self, indices: TensorType, shape: TensorType) -> TensorType:
        rules.require_integer("indices", indices)
        sizes.require_integer_vector("shape", shape)
        return indices.with_shape(shape.shape + indices.shape)

    def compute(self, xp: ArrayModule, indices: Array, shape: Array) -> Array:
        extents = tuple(shape.tolist())
        sizes.require_at_least("shape", extents, 0)
        count = math.prod(extents)
        sizes.require_holds("shape", positions.DTYPE, max((count, *extents)))
        rest = positions.checked(xp, indices, count, from_end=False)
        result = xp.empty((len(extents), *indices.shape), indices.dtype)
        for axis in reversed(range(len(extents))):
            result[axis] = rest % extents[axis]
            rest = rest // extents[axis]
        return result


@operator("invert_permutation")
class InvertPermutation(Moving):
    """The vector with `result[data[i]] = i`. Anything but a permutation is an error."""

    def infer(self, data: TensorType) -> TensorType:
        sizes.require_integer_vector("data", data)
        sizes.require_holds("data", data.dtype, sizes.total([data.shape[0], -1]))
        return data

    def compute(self, xp: ArrayModule, data: Array) -> Array:
        result = xp.full(data.shape, -1, dtype="int64")
        result[positions.checked(xp, data, data.size, "data")] = xp.arange(data.size)
        if data.size and int(result.min()) < 0:
            problem = f"expected a permutation, found one that lacks {int(result.argmin())}"
            raise OperandError("data", problem)
        return result
