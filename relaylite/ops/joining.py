"""Operators that join tensors, cut one into parts, or repeat it."""

from collections.abc import Sequence
from functools import reduce
from itertools import accumulate, pairwise
from typing import Literal

from relaylite.ir.attributes import show
from relaylite.ir.builder import Builder, Value
from relaylite.ir.dtypes import DType
from relaylite.ir.operator import Array, ArrayModule, Fusion, Movement, OperandError
from relaylite.ir.types import Dim, TensorType, TupleType, tensors_in
from relaylite.limits import MAX_SPLIT_PARTS
from relaylite.ops import rules, sizes
from relaylite.ops.axes import broadcast
from relaylite.ops.registry import operator
from relaylite.ops.shapes import COPY, COPY_REST, MERGE, Moving, Resizing


def _of_one_dtype(tensors: TupleType) -> list[TensorType]:
    parts = rules.tensor_fields("tensors", tensors)
    for part in parts:
        rules.require_same_dtype("tensors", part, parts[0])
    return parts


@operator("concatenate")
class Concatenate(Moving):
    """Join tensors along an axis. They agree in dtype, and in size on the other axes."""

    axis: int = 0

    def infer(self, tensors: TupleType) -> TensorType:
        parts = _of_one_dtype(tensors)
        shape = parts[0].shape
        axis = rules.normalize_axis(self.axis, len(shape))
        for part in parts[1:]:
            rules.require_rank("tensors", part, len(shape))
            expected = sizes.replaced(shape, axis, part.shape[axis])
            shape = rules.same_shape("tensors", part.shape, expected)
        length = sizes.total(part.shape[axis] for part in parts)
        return parts[0].with_shape(sizes.replaced(shape, axis, length))

    def compute(self, xp: ArrayModule, tensors: tuple[Array, ...]) -> Array:
        return xp.concatenate(tensors, axis=self.axis)

    def identity_by_shape(self, tensors: TupleType) -> int | None:
        filled = [i for i, part in enumerate(tensors_in(tensors)) if part.shape[self.axis] != 0]
        return filled[0] if len(filled) == 1 else None


@operator("stack")
class Stack(Moving):
    """Join tensors of one type along a new axis."""

    axis: int = 0

    def infer(self, tensors: TupleType) -> TensorType:
        parts = _of_one_dtype(tensors)
        shape = parts[0].shape
        axis = rules.normalize_axis(self.axis, len(shape) + 1)
        for part in parts[1:]:
            shape = rules.same_shape("tensors", part.shape, shape)
        return parts[0].with_shape((*shape[:axis], len(parts), *shape[axis:]))

    def compute(self, xp: ArrayModule, tensors: tuple[Array, ...]) -> Array:
        return xp.stack(tensors, axis=self.axis)

    def identity_by_shape(self, tensors: TupleType) -> int | None:
        return 0 if len(tensors.fields) == 1 else None

    def decompose(self, b: Builder, tensors: Sequence[Value]) -> Value:
        parts = [b.op("expand_dims", part, axis=self.axis) for part in tensors]
        return b.op("concatenate", parts, axis=self.axis)


@operator("split")
class Split(Moving):
    """Cut along an axis into a number of equal parts, or at a list of ascending positions.

    The result is a tuple even if there is one part.
    """

    indices_or_sections: int | tuple[int, ...]
    axis: int = 0

    movement = Movement.VIEW

    def lengths(self, size: Dim) -> list[Dim]:
        """The sizes of the parts into which an axis of `size` is cut."""
        subject, cuts = "indices_or_sections", self.indices_or_sections
        if not isinstance(cuts, tuple):
            if not 1 <= cuts <= MAX_SPLIT_PARTS:
                raise OperandError(subject, f"expected 1 to {MAX_SPLIT_PARTS} parts, found {cuts}")
            return [sizes.quotient(subject, size, cuts)] * cuts
        edges = (0, *cuts)
        if any(a > b for a, b in pairwise(edges)) or sizes.exceeds(edges[-1], size):
            expected = f"ascending positions from 0 to {'the size' if size is None else size}"
            raise OperandError(subject, f"expected {expected}, found {show(cuts)}")
        return [*(b - a for a, b in pairwise(edges)), sizes.total([size, -edges[-1]])]

    def infer(self, data: TensorType) -> TupleType:
        axis = rules.normalize_axis(self.axis, data.rank)
        shapes = [sizes.replaced(data.shape, axis, n) for n in self.lengths(data.shape[axis])]
        return TupleType(tuple(map(data.with_shape, shapes)))

    def compute(self, xp: ArrayModule, data: Array) -> tuple[Array, ...]:
        before = (slice(None),) * (self.axis % data.ndim)
        edges = accumulate(self.lengths(data.shape[self.axis]), initial=0)
        return tuple(data[(*before, slice(start, stop))] for start, stop in pairwise(edges))


@operator("tile")
class Tile(Resizing):
    """Repeat the whole tensor `reps[i]` times along axis i. The two are aligned at their ends."""

    reps: tuple[int, ...]

    fusion = Fusion.BROADCAST

    def infer(self, data: TensorType) -> TensorType:
        sizes.require_at_least("reps", self.reps, 0)
        shape = (1,) * (len(self.reps) - data.rank) + data.shape
        reps = (1,) * (data.rank - len(self.reps)) + self.reps
        return data.with_shape(map(rules.product, zip(shape, reps)))

    def compute(self, xp: ArrayModule, data: Array) -> Array:
        shape = self.result_shape(data)
        return xp.empty(shape, data.dtype) if 0 in shape else xp.tile(data, self.reps)


@operator("repeat")
class Repeat(Resizing):
    """Repeat each element `repeats` times along an axis. None flattens the tensor first."""

    repeats: int
    axis: int | None = None

    fusion = Fusion.BROADCAST

    def infer(self, data: TensorType) -> TensorType:
        sizes.require_at_least("repeats", self.repeats, 0)
        shape = (rules.product(data.shape),) if self.axis is None else data.shape
        axis = rules.normalize_axis(self.axis or 0, len(shape))
        length = rules.product((shape[axis], self.repeats))
        return data.with_shape(sizes.replaced(shape, axis, length))

    def compute(self, xp: ArrayModule, data: Array) -> Array:
        shape = self.result_shape(data)
        return (
            xp.empty(shape, data.dtype) if 0 in shape else xp.repeat(data, self.repeats, self.axis)
        )

    def decompose(self, b: Builder, data: Value) -> Value:
        if self.axis is None:
            data = b.op("reshape", data, newshape=[-1])
        axis, rank = (self.axis or 0) % data.rank, data.rank + 1
        mask = b.op("ones", shape=sizes.along(axis + 1, rank, self.repeats), dtype=DType.BOOL)
        spread = broadcast(b, b.op("expand_dims", data, axis=axis + 1), mask)
        return b.op("reshape", spread, newshape=(*[COPY] * axis, MERGE, COPY_REST))


@operator("meshgrid")
class Meshgrid(Moving):
    """Each vector spread over the grid that they span. "xy" swaps the grid's first two axes."""

    indexing: Literal["ij", "xy"] = "ij"

    def _axes(self, count: int) -> list[int]:
        """The axis of the grid that each vector lies along, and equally the reverse."""
        swapped = self.indexing == "xy" and count > 1
        return [1, 0, *range(2, count)] if swapped else list(range(count))

    def infer(self, tensors: TupleType) -> TupleType:
        vectors = _of_one_dtype(tensors)
        for vector in vectors:
            rules.require_rank("tensors", vector, 0, 1)
        shape = [rules.product(vectors[i].shape) for i in self._axes(len(vectors))]
        return TupleType((vectors[0].with_shape(shape),) * len(vectors))

    def compute(self, xp: ArrayModule, tensors: tuple[Array, ...]) -> tuple[Array, ...]:
        axes = self._axes(len(tensors))
        grid = tuple(tensors[i].size for i in axes)
        return tuple(
            xp.broadcast_to(vector.reshape(sizes.along(axis, len(grid), vector.size)), grid)
            for axis, vector in zip(axes, tensors)
        )

    def decompose(self, b: Builder, tensors: Sequence[Value]) -> list[Value]:
        lines = [
            b.op("reshape", vector, newshape=sizes.along(axis, len(tensors), -1))
            for axis, vector in zip(self._axes(len(tensors)), tensors)
        ]
        masks = [b.op("ones_like", line).cast(DType.BOOL) for line in lines]
        grid = reduce(lambda lhs, rhs: b.op("logical_and", lhs, rhs), masks)
        return [broadcast(b, line, grid) for line in lines]
