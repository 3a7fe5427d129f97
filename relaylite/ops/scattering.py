"""Operators that write elements at positions that another tensor gives."""

import math
from typing import Literal, TypeAlias

import numpy as np

from relaylite.ir.dtypes import DType
from relaylite.ir.operator import Array, ArrayModule, Op, OperandError
from relaylite.ir.types import TensorType, format_shape, is_number
from relaylite.ops import positions, rules, sizes
from relaylite.ops.constructors import filled
from relaylite.ops.registry import operator

Mode: TypeAlias = Literal["update", "add", "mul", "min", "max"]
_UFUNCS = {"add": "add", "mul": "multiply", "min": "minimum", "max": "maximum"}


def _scattered(xp: ArrayModule, data: Array, where: Array, updates: Array, mode: str) -> Array:
    """A copy of `data` in which each of the rows `where` is combined with a row of `updates`."""
    dtype = DType.of(data) if mode == "update" else DType.of(data).widened
    result = data.astype(dtype.numpy, order="C")
    updates = updates.astype(dtype.numpy, copy=False)
    if where.size == 0:
        return result
    if mode == "mean":
        return _averaged(xp, result, where, updates)
    if xp is not np:
        _scatter_in_order(xp, result, where, updates, mode)
    elif mode == "update":
        result[where] = updates
    else:
        getattr(np, _UFUNCS[mode]).at(result, where, updates)
    return result


def _runs(xp: ArrayModule, where: Array) -> tuple[Array, Array, Array]:
    """The stable order of the positions, and for each in that order its run's start and end."""
    order = xp.argsort(where, kind="stable")
    ordered = where[order]
    return order, xp.searchsorted(ordered, ordered), xp.searchsorted(ordered, ordered, side="right")


def _scatter_in_order(
    xp: ArrayModule, result: Array, where: Array, updates: Array, mode: str
) -> None:
    """For CuPy, where repeated positions race and `ufunc.at` lacks most ufuncs and dtypes.

    The updates of each position are combined first, so that they all write the same row.
    """
    order, starts, ends = _runs(xp, where)
    where, updates = where[order], updates[order]
    if mode == "update":
        result[where] = updates[ends - 1]
        return
    combine = getattr(xp, _UFUNCS[mode])
    earlier = (xp.arange(where.size) - starts)[:, None]
    # As often as the longest possible run needs: asking for the real one would make the host wait.
    for doubling in range((where.size - 1).bit_length()):
        reach = 1 << doubling
        joined = combine(updates[:-reach], updates[reach:])
        updates[reach:] = xp.where(earlier[reach:] >= reach, joined, updates[reach:])
    result[where] = combine(result[where], updates[ends - 1])


def _averaged(xp: ArrayModule, result: Array, where: Array, updates: Array) -> Array:
    """(old + update) / 2 in turn: a term is halved once for each update from its own on."""
    order, starts, ends = _runs(xp, where)
    where = where[order]
    result[where] = result[where] * xp.exp2(starts - ends)[:, None]
    weighted = updates[order] * xp.exp2(xp.arange(where.size) - ends)[:, None]
    return _scattered(xp, result, where, weighted, "add")


class Scattering(Op):
    widen = False

    @property
    def combination(self) -> str:
        return "update"

    def identity_by_shape(
        self, data: TensorType, indices: TensorType, updates: TensorType
    ) -> int | None:
        return 0 if updates.nbytes == indices.nbytes == 0 else None


class AlongAxis(Scattering):
    axis: int = 0

    def infer(self, data: TensorType, indices: TensorType, updates: TensorType) -> TensorType:
        axis = rules.normalize_axis(self.axis, data.rank)
        rules.require_integer("indices", indices)
        rules.require_rank("indices", indices, data.rank)
        rules.require_same_dtype("updates", updates, data)
        if self.combination == "mean":
            rules.require_float("data", data)
        if updates.rank != data.rank or any(map(sizes.exceeds, indices.shape, updates.shape)):
            problem = f"expected at least the shape {format_shape(indices.shape)}, found {updates}"
            raise OperandError("updates", problem)
        for other, dim in enumerate(indices.shape):
            if other != axis and sizes.exceeds(dim, data.shape[other]):
                problem = f"expected at most {data.shape[other]} on axis {other}, found {dim}"
                raise OperandError("indices", problem)
        return data

    def compute(self, xp: ArrayModule, data: Array, indices: Array, updates: Array) -> Array:
        places = [positions.counting(xp, indices.shape, axis) for axis in range(data.ndim)]
        places[self.axis] = positions.checked(xp, indices, data.shape[self.axis])
        where = positions.flattened(xp, places, data.shape, indices.shape)
        updates = updates[tuple(map(slice, indices.shape))]
        rows, new = data.reshape(data.size, 1), updates.reshape(updates.size, 1)
        return _scattered(xp, rows, where, new, self.combination).reshape(data.shape)


@operator("scatter_elements")
class ScatterElements(AlongAxis):
    """A copy of `data` with each update put at its own position, but at its index on `axis`.

    Updates of one element apply in row-major order, so with "update" the last wins; "mean", for
    floats, is (old + update) / 2 each time. A negative index counts from the end, and one out of
    range is an error. Updates beyond the shape of the indices are not read.
    """

    reduction: Literal[Mode, "mean"] = "update"

    @property
    def combination(self) -> str:
        return self.reduction


@operator("scatter")
class Scatter(AlongAxis):
    """The name of `scatter_elements` in old versions of TVM."""


@operator("scatter_add")
class ScatterAdd(AlongAxis):
    """The name of `scatter_elements` with `reduction="add"` in old versions of TVM."""

    @property
    def combination(self) -> str:
        return "add"


@operator("scatter_nd")
class ScatterNd(Scattering):
    """A copy of `data` with slices updated at the coordinates along the first axis of `indices`.

    Updates of one slice accumulate, and with "update" the last wins. A negative index counts from
    the end, and one out of range is an error. The updates may end in spare axes of size 1.
    """

    mode: Mode = "update"

    @property
    def combination(self) -> str:
        return self.mode

    def infer(self, data: TensorType, indices: TensorType, updates: TensorType) -> TensorType:
        rules.require_integer("indices", indices)
        rules.require_min_rank("indices", indices, 1)
        rules.require_same_dtype("updates", updates, data)
        if not is_number(depth := indices.shape[0]):
            rules.same_shape("updates", updates.shape[: indices.rank - 1], indices.shape[1:])
            return data
        rules.require_min_rank("data", data, depth)
        shape = indices.shape[1:] + data.shape[depth:]
        rules.same_shape("updates", updates.shape, shape + (1,) * (updates.rank - len(shape)))
        return data

    def compute(self, xp: ArrayModule, data: Array, indices: Array, updates: Array) -> Array:
        indexed, row = data.shape[: indices.shape[0]], math.prod(data.shape[indices.shape[0] :])
        places = positions.coordinates(xp, indices, indexed)
        where = positions.flattened(xp, places, indexed, indices.shape[1:])
        rows, new = data.reshape(math.prod(indexed), row), updates.reshape(where.size, row)
        return _scattered(xp, rows, where, new, self.mode).reshape(data.shape)


@operator("sparse_to_dense")
class SparseToDense(Op):
    """A tensor of `default` with `values`, a vector or one scalar for all, at `indices`.

    Indices are (n, rank), or for a vector (n) or a scalar. Of repeated ones the last wins, and
    one that is negative or out of range is an error. A default of another integer dtype is cast.
    """

    output_shape: tuple[int, ...]

    widen = False

    def infer(self, indices: TensorType, values: TensorType, default: TensorType) -> TensorType:
        rules.require_integer("indices", indices)
        rules.require_rank("indices", indices, 0, 1, 2)
        rules.require_rank("values", values, 0, 1)
        sizes.require_single("default", default)
        if not (default.dtype.is_integer and values.dtype.is_integer):
            rules.require_same_dtype("default", default, values)
        sizes.require_at_least("output_shape", self.output_shape, 0)
        count, depth = (*indices.shape, 1, 1)[:2]
        rules.same_dim("indices", depth, len(self.output_shape), "a coordinate count of")
        if values.rank:
            rules.same_dim("values", values.shape[0], count)
        return values.with_shape(self.output_shape)

    def compute(self, xp: ArrayModule, indices: Array, values: Array, default: Array) -> Array:
        shape, (count, depth) = self.output_shape, (*indices.shape, 1, 1)[:2]
        places = positions.coordinates(xp, indices.reshape(count, depth).T, shape, from_end=False)
        where = positions.flattened(xp, places, shape, (count,))
        rows = filled(xp, (math.prod(shape), 1), default, DType.of(values))
        new = xp.broadcast_to(values, (count,))[:, None]
        return _scattered(xp, rows, where, new, "update").reshape(shape)
