"""Shape, slicing and sorting operators whose attributes arrive as operands.

A type rule here has the static operator check all that it can, with stand-ins for the attributes
that are not known yet, and then leaves open the sizes that depend on them.
"""

from collections.abc import Sequence
from typing import ClassVar, Literal

import numpy as np

from relaylite.ir.attributes import Unused
from relaylite.ir.builder import Builder, Value
from relaylite.ir.dtypes import DType
from relaylite.ir.operator import Array, Op, OperandError, Precision, printed
from relaylite.ir.types import Shape, TensorType, TupleType, Type, is_number
from relaylite.limits import MAX_RANK
from relaylite.ops import positions, rules, sizes
from relaylite.ops.axes import counting
from relaylite.ops.constructors import Full, OneHot, Ones, UniformLiteral, Zeros
from relaylite.ops.joining import Tile
from relaylite.ops.padding import Pad, PadMode
from relaylite.ops.registry import operator
from relaylite.ops.scattering import SparseToDense
from relaylite.ops.shapes import COPY_REST, SPLIT, BroadcastTo, ExpandDims, Reshape, Squeeze
from relaylite.ops.slicing import StridedSlice, require_bounds
from relaylite.ops.sorting import Returned, TopK
from relaylite.ops.specialise import DynamicOp


def _length(subject: str, vector: TensorType) -> int:
    """The length of a vector of integers that decides the result's rank."""
    sizes.require_integer_vector(subject, vector)
    length = vector.shape[0]
    if not is_number(length) or length > MAX_RANK:
        problem = f"expected a static length of at most {MAX_RANK}, since it decides a rank"
        raise OperandError(subject, f"{problem}, found {vector}")
    return length


def _open_shape(subject: str, vector: TensorType) -> Shape:
    return (None,) * _length(subject, vector)


def _require_one_integer(subject: str, tensor: TensorType) -> None:
    rules.require_integer(subject, tensor)
    sizes.require_single(subject, tensor)


def _whole(subject: str, numbers: Array) -> Array:
    """Integers stay as they are, since they may be traced sizes."""
    return numbers if numbers.dtype.kind in "iuO" else positions.whole(np, numbers, subject)


def _listed(vector: Array) -> tuple[int, ...]:
    return tuple(vector.tolist())


@operator("dyn.reshape")
class DynReshape(DynamicOp):
    """`reshape`, with a vector for `newshape`. The result has as many axes as that has entries."""

    newshape: Unused = printed(())
    allowzero: bool = False

    host_operands = (1,)

    def infer(self, data: TensorType, newshape: TensorType) -> TensorType:
        shape = _open_shape("newshape", newshape)
        return data.with_shape((rules.product(data.shape),) if len(shape) == 1 else shape)

    def specialise(self, newshape: Array) -> Op:
        return Reshape(newshape=_listed(newshape), allowzero=self.allowzero)

    def resolved(self, first: Type, values: Sequence[Array]) -> Op:
        static, entries = self.specialise(*values), _listed(values[0])
        if COPY_REST in entries or SPLIT in entries:
            result = static.result_type(first)
            if isinstance(result, TensorType) and result.rank != len(entries):
                problem = f"expected it to give {len(entries)} axes, one for each entry"
                raise OperandError("newshape", f"{problem}, but {list(entries)} gives {result}")
        return static


@operator("dyn.broadcast_to")
class DynBroadcastTo(DynamicOp):
    """`broadcast_to`, with a vector for `shape`."""

    shape: Unused = printed(None)
    dtype: Unused = None

    host_operands = (1,)

    def infer(self, data: TensorType, shape: TensorType) -> TensorType:
        return data.with_shape(sizes.stretched("data", data.shape, _open_shape("shape", shape)))

    def specialise(self, shape: Array) -> Op:
        return BroadcastTo(shape=_listed(shape))


class DynUniform(DynamicOp):
    shape: Unused = printed(None)
    dtype: DType | None = None


class DynUniformLiteral(DynUniform):
    static: ClassVar[type[UniformLiteral]]

    host_operands = (0,)

    def infer(self, shape: TensorType) -> TensorType:
        scalar = self.static(shape=(), dtype=self.dtype).infer()
        return scalar.with_shape(_open_shape("shape", shape))

    def specialise(self, shape: Array) -> Op:
        return self.static(shape=_listed(shape), dtype=self.dtype)


@operator("dyn.zeros")
class DynZeros(DynUniformLiteral):
    """`zeros`, with a vector for `shape`."""

    static = Zeros


@operator("dyn.ones")
class DynOnes(DynUniformLiteral):
    """`ones`, with a vector for `shape`."""

    static = Ones


@operator("dyn.full")
class DynFull(DynUniform):
    """`full`, with a vector for `shape`."""

    precision = Precision.NEVER
    host_operands = (1,)

    def infer(self, value: TensorType, shape: TensorType) -> TensorType:
        return Full(shape=(), dtype=self.dtype).infer(value).with_shape(_open_shape("shape", shape))

    def specialise(self, shape: Array) -> Op:
        return Full(shape=_listed(shape), dtype=self.dtype)


@operator("dyn.tile")
class DynTile(DynamicOp):
    """`tile`, with a vector of integers or whole floats for `reps`."""

    reps: Unused = printed(())

    host_operands = wide_operands = (1,)

    def infer(self, data: TensorType, reps: TensorType) -> TensorType:
        sizes.require_numbers("reps", reps)
        tiled = _open_shape("reps", reps.with_dtype(DType.INT64))
        return data.with_shape(data.shape[: max(data.rank - len(tiled), 0)] + tiled)

    def specialise(self, reps: Array) -> Op:
        return Tile(reps=_listed(_whole("reps", reps)))


@operator("dyn.expand_dims")
class DynExpandDims(DynamicOp):
    """`expand_dims`, with a scalar for `axis`."""

    num_newaxis: int = 1

    host_operands = (1,)

    def infer(self, data: TensorType, axis: TensorType) -> TensorType:
        _require_one_integer("axis", axis)
        first = ExpandDims(axis=0, num_newaxis=self.num_newaxis).infer(data)
        return data.with_shape((None,) * first.rank) if self.num_newaxis else data

    def specialise(self, axis: Array) -> Op:
        return ExpandDims(axis=axis.item(), num_newaxis=self.num_newaxis)


@operator("dyn.squeeze")
class DynSqueeze(DynamicOp):
    """`squeeze`, with a vector for the axes."""

    axis: Unused = None

    host_operands = (1,)

    def infer(self, data: TensorType, axes: TensorType) -> TensorType:
        count = _length("axes", axes)
        rules.require_min_rank("data", data, count)
        return data.with_shape((None,) * (data.rank - count)) if count else data

    def specialise(self, axes: Array) -> Op:
        return Squeeze(axis=_listed(axes))


@operator("dyn.strided_slice")
class DynStridedSlice(DynamicOp):
    """`strided_slice`, with vectors for `begin`, `end` and `strides`."""

    begin: Unused = printed(None)
    end: Unused = printed(None)
    strides: Unused = printed(None)
    slice_mode: Literal["end", "size"] = "end"
    axes: tuple[int, ...] | None = printed(None)

    host_operands = (1, 2, 3)

    def infer(
        self, data: TensorType, begin: TensorType, end: TensorType, strides: TensorType
    ) -> TensorType:
        require_bounds(data.rank, begin, end, strides)
        if self.axes is None:
            lengths = [vector.shape[0] for vector in (begin, end, strides)]
            axes = tuple(range(max(n if is_number(n) else data.rank for n in lengths)))
        else:
            axes = rules.normalize_axes(self.axes, data.rank, "axes")
            rules.same_dim("begin", begin.shape[0], len(axes))
            rules.same_dim("end", end.shape[0], len(axes))
        return data.with_shape(None if i in axes else dim for i, dim in enumerate(data.shape))

    def specialise(self, begin: Array, end: Array, strides: Array) -> Op:
        return StridedSlice(
            begin=_listed(begin),
            end=_listed(end),
            strides=_listed(strides),
            slice_mode=self.slice_mode,
            axes=self.axes,
        )


@operator("dyn.topk")
class DynTopK(DynamicOp):
    """`topk`, with a scalar or a vector of one for `k`, which may be a whole float."""

    k: Unused = printed(None)
    axis: int = -1
    ret_type: Returned = "both"
    is_ascend: bool = False
    dtype: DType | None = None

    precision = Precision.NEVER
    host_operands = (1,)

    def _static(self, k: int) -> TopK:
        return TopK(
            k=k, axis=self.axis, ret_type=self.ret_type, is_ascend=self.is_ascend, dtype=self.dtype
        )

    def infer(self, data: TensorType, k: TensorType) -> TensorType | TupleType:
        sizes.require_numbers("k", k)
        sizes.require_single("k", k)
        return self._static(0).typed(data, None)

    def specialise(self, k: Array) -> Op:
        return self._static(_whole("k", k).item())


@operator("dyn.one_hot")
class DynOneHot(DynamicOp):
    """`one_hot`, with a scalar for `depth`."""

    depth: Unused = None
    axis: int = -1
    dtype: DType | None = None

    precision = Precision.NEVER
    host_operands = (3,)

    def infer(
        self, indices: TensorType, on: TensorType, off: TensorType, depth: TensorType
    ) -> TensorType:
        _require_one_integer("depth", depth)
        result = OneHot(axis=self.axis, dtype=self.dtype).infer(indices, on, off)
        return result.with_shape(sizes.replaced(result.shape, self.axis % result.rank, None))

    def specialise(self, depth: Array) -> Op:
        return OneHot(depth=depth.item(), axis=self.axis, dtype=self.dtype)

    def decompose(self, b: Builder, indices: Value, on: Value, off: Value, depth: Value) -> Value:
        # Unlike `arange`, `dyn.zeros` refuses a negative depth.
        room = b.op(DynZeros, b.op("reshape", depth, newshape=(1,)), dtype=DType.INT64)
        static = OneHot(axis=self.axis, dtype=self.dtype)
        return static.among(b, counting(b, room, 0), indices, on, off)


@operator("dyn.sparse_to_dense")
class DynSparseToDense(DynamicOp):
    """`sparse_to_dense`, with a vector for `output_shape`."""

    host_operands = (3,)

    def infer(
        self, indices: TensorType, values: TensorType, default: TensorType, shape: TensorType
    ) -> TensorType:
        static = SparseToDense(output_shape=(1,) * _length("shape", shape))
        return static.infer(indices, values, default).with_shape(_open_shape("shape", shape))

    def specialise(self, shape: Array) -> Op:
        return SparseToDense(output_shape=_listed(shape))


@operator("dyn.nn.pad")
class DynPad(DynamicOp):
    """`nn.pad`, with a tensor of shape (rank, 2) for `pad_width`."""

    pad_width: Unused = printed(())
    pad_mode: PadMode = "constant"

    host_operands = (1,)

    def infer(self, data: TensorType, widths: TensorType, value: TensorType) -> TensorType:
        rules.require_integer("widths", widths)
        rules.same_shape("widths", widths.shape, (data.rank, 2))
        sizes.require_single("value", value)
        return data.with_shape((None,) * data.rank)

    def specialise(self, widths: Array) -> Op:
        return Pad(pad_width=tuple(map(_listed, widths)), pad_mode=self.pad_mode)
