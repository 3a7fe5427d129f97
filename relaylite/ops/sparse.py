"""Sparse tensors, given by the values and the places of their elements."""

import math
from collections.abc import Sequence

import numpy as np

from relaylite.ir.builder import Builder, Value
from relaylite.ir.dtypes import DType
from relaylite.ir.operator import (
    Array,
    ArrayModule,
    Fusion,
    Op,
    OperandError,
    Precision,
    require_allocatable,
)
from relaylite.ir.types import TensorType, TupleType, is_number
from relaylite.ops import positions, rules, sizes
from relaylite.ops.axes import regrouped, split
from relaylite.ops.matmul import multiply_matrices
from relaylite.ops.registry import operator

_MOST_PADDING = 4  # rows that are filled up to the longest may hold so many times their blocks


def _row_lengths(starts: Array, stored: int) -> Array:
    """How many blocks each row has, from `indptr` on the host."""
    bounds = starts.astype("int64")
    lengths = np.diff(bounds)
    is_ordered = bounds[0] >= 0 and (lengths >= 0).all() and bounds[-1] <= stored
    rules.require(bool(is_ordered), "indptr", f"expected it to rise from 0 to at most {stored}")
    return lengths


@operator("nn.sparse_dense")
class SparseDense(Op):
    """Data (m, k) times the transpose of a sparse matrix, or with `sparse_lhs` that transposed.

    The matrix is in CSR form, or BSR if `values` are blocks (count, r, c): row i has those from
    `indptr[i]` up to `indptr[i + 1]`, in the columns `indices`. One out of range is an error.
    """

    sparse_lhs: bool = False

    fusion = Fusion.OUT
    precision = Precision.NEVER
    heavy = True
    host_operands = (3,)

    def infer(
        self, data: TensorType, values: TensorType, indices: TensorType, indptr: TensorType
    ) -> TensorType:
        rules.require_rank("data", data, 2)
        rules.require(data.dtype is not DType.BOOL, "data", "expected numbers, found bool")
        rules.require_rank("values", values, 1, 3)
        rules.require_same_dtype("values", values, data)
        sizes.require_integer_vector("indices", indices)
        sizes.require_integer_vector("indptr", indptr)
        stored, height, width = (*values.shape, 1, 1)[:3]
        rules.same_dim("indices", indices.shape[0], stored)
        rules.require(
            0 not in (height, width), "values", f"expected no empty block, found {values}"
        )
        rules.require(indptr.shape != (0,), "indptr", "expected an entry more than there are rows")
        if is_number(width):
            sizes.quotient("data", data.shape[1], width)
        shape = data.shape[0], rules.product([sizes.total([indptr.shape[0], -1]), height])
        return data.with_shape(shape[::-1] if self.sparse_lhs else shape)

    def multiply_adds(self, result: TensorType, *operands: TensorType) -> int:
        return operands[0].sizes[0] * math.prod(operands[1].sizes)

    def compute(
        self, xp: ArrayModule, data: Array, values: Array, indices: Array, indptr: Array
    ) -> Array:
        (count, depth), (stored, height, width) = data.shape, (*values.shape, 1, 1)[:3]
        lengths = _row_lengths(indptr, stored)
        columns = positions.checked(xp, indices, depth // width, from_end=False)
        blocks = values.reshape(stored, height, width)
        parts = xp.ascontiguousarray(data.T).reshape(depth // width, width, count)
        result = xp.zeros((len(lengths), height, count), data.dtype)
        for row in np.flatnonzero(lengths).tolist():
            own = slice(int(indptr[row]), int(indptr[row + 1]))
            weights = blocks[own].swapaxes(0, 1).reshape(height, -1)
            met = parts[columns[own]].reshape(weights.shape[1], count)
            result[row] = multiply_matrices(xp, weights, met)
        result = result.reshape(len(lengths) * height, count)
        return result if self.sparse_lhs else result.T

    def decompose(
        self, b: Builder, data: Value, values: Value, indices: Value, indptr: Value
    ) -> Value | None:
        """For a constant pattern: a product for each row, with all rows filled up to the longest.

        A dense matrix would be simpler, but its zeros would turn an infinity in the data into NaN.
        """
        if indices.array is None or indptr.array is None or not values.type.is_static:
            return None
        (stored, height, width), depth = (*values.type.sizes, 1, 1)[:3], data.shape[1]
        lengths = _row_lengths(indptr.array, stored)
        longest = int(lengths.max(initial=0))
        if not (is_number(depth) and 0 < longest * len(lengths) <= _MOST_PADDING * stored):
            return None
        columns = positions.checked(np, indices.array, depth // width, from_end=False)
        slots = np.arange(longest)
        starts = indptr.array[:-1, None].astype("int64")
        places = np.where(slots < lengths[:, None], starts + slots, stored)

        def gathered(blocks: Value, table: Array) -> Value:
            """A spare place takes a block of zeros from past the end."""
            blocks = b.op("nn.pad", blocks, pad_width=[(0, 1), (0, 0), (0, 0)])
            return b.op("take", blocks, b.literal(table, DType.INT64), axis=0)

        weights = gathered(b.op("reshape", values, newshape=(stored, height, width)), places)
        parts = split(b, b.op("transpose", data), 0, [-1, width])
        met = gathered(parts, np.append(columns, depth // width)[places])
        factors = regrouped(b, weights, [[0], [2], [1, 3]]), regrouped(b, met, [[0], [1, 2], [3]])
        order = [[0, 1], [2]]
        product = b.op("nn.batch_matmul", *factors)
        return regrouped(b, product, order if self.sparse_lhs else order[::-1])


def _require_coordinates(indices: TensorType, subject: str, shape: TensorType) -> None:
    rules.require_integer("indices", indices)
    rules.require_rank("indices", indices, 2)
    sizes.require_integer_vector(subject, shape)
    rules.same_dim(subject, shape.shape[0], indices.shape[1], "a length of")


def _coordinates(
    xp: ArrayModule, indices: Array, subject: str, shape: Sequence[int]
) -> list[Array]:
    sizes.require_at_least(subject, tuple(shape), 0)
    return list(positions.coordinates(xp, indices.T, shape, from_end=False))


@operator("sparse_reshape")
class SparseReshape(Op):
    """The coordinates (n, rank) of a sparse tensor after a reshape, and `new_shape` without its -1.

    A coordinate out of range is an error.
    """

    fusion = Fusion.INJECTIVE
    host_operands = (1, 2)

    def infer(self, indices: TensorType, shape: TensorType, new_shape: TensorType) -> TupleType:
        _require_coordinates(indices, "shape", shape)
        sizes.require_integer_vector("new_shape", new_shape)
        return TupleType((indices.with_shape((indices.shape[0], *new_shape.shape)), new_shape))

    def compute(
        self, xp: ArrayModule, indices: Array, shape: Array, new_shape: Array
    ) -> tuple[Array, Array]:
        old, wanted = shape.tolist(), new_shape.tolist()
        places = _coordinates(xp, indices, "shape", old)
        total, stated = math.prod(old), math.prod(size for size in wanted if size != -1)
        new = [total // max(stated, 1) if size == -1 else size for size in wanted]
        if wanted.count(-1) > 1 or min(new, default=0) < 0 or math.prod(new) != total:
            problem = f"expected {total} elements like {old}, with one -1 at most, found {wanted}"
            raise OperandError("new_shape", problem)
        rules.require(total < 2**63, "shape", f"expected fewer than 2^63 elements, found {old}")
        for subject, array in (("indices", indices), ("new_shape", new_shape)):
            sizes.require_holds(subject, DType.of(array), max(new, default=0))
        flat = positions.flattened(xp, places, old, indices.shape[:1])
        result = xp.zeros((len(indices), len(new)), "int64")
        for axis in reversed(range(len(new) if total else 0)):
            flat, result[:, axis] = flat // new[axis], flat % new[axis]
        return result, xp.asarray(new, dtype="int64")


@operator("sparse_fill_empty_rows")
class SparseFillEmptyRows(Op):
    """A sparse tensor in order of its rows, with `default` at the start of each that was empty.

    The result is its coordinates, its values, and for each row whether that was empty. As in TVM
    all three are int64, so a value that is not whole is an error.
    """

    data_dependent = True
    host_operands = (2,)
    widen = False

    def infer(
        self, indices: TensorType, values: TensorType, shape: TensorType, default: TensorType
    ) -> TupleType:
        _require_coordinates(indices, "shape", shape)
        rules.require(indices.shape[1] != 0, "indices", "expected a rank of 1 or more")
        rules.same_shape("values", values.shape, indices.shape[:1])
        sizes.require_single("default", default)
        vector = TensorType((None,), DType.INT64)
        return TupleType((vector.with_shape((None, indices.shape[1])), vector, vector))

    def compute(
        self, xp: ArrayModule, indices: Array, values: Array, shape: Array, default: Array
    ) -> tuple[Array, ...]:
        rows = _coordinates(xp, indices, "shape", shape.tolist())[0]
        require_allocatable(TensorType((int(shape[0]), indices.shape[1]), DType.INT64))
        is_empty = xp.ones(int(shape[0]), "int64")
        is_empty[rows] = 0
        [empty] = xp.nonzero(is_empty)
        added = xp.zeros((len(empty), indices.shape[1]), "int64")
        added[:, 0] = empty
        places = xp.concatenate([indices.astype("int64"), added])
        filling = xp.broadcast_to(positions.whole(xp, default, "default").reshape(()), empty.shape)
        held = xp.concatenate([positions.whole(xp, values, "values"), filling])
        order = xp.argsort(places[:, 0], kind="stable") if len(places) else empty
        return places[order], held[order], is_empty
