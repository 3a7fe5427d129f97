"""Operators that make a tensor from attributes, from scalars, or from another's shape."""

import math
from collections.abc import Sequence
from typing import ClassVar

from relaylite.ir.attributes import Unused
from relaylite.ir.builder import Builder, Value
from relaylite.ir.dtypes import DType
from relaylite.ir.operator import (
    Array,
    ArrayModule,
    Fusion,
    Op,
    OperandError,
    Precision,
    printed,
    require_allocatable,
)
from relaylite.ir.scalar import CScalar
from relaylite.ir.types import TensorType, Type
from relaylite.ops import positions, rules, sizes
from relaylite.ops.arrays import convert
from relaylite.ops.conversion import c_convert
from relaylite.ops.registry import operator


def filled(xp: ArrayModule, shape: Sequence[int], value: Array, dtype: DType) -> Array:
    """A new tensor whose every element is the one of `value`, converted as by `cast`."""
    result = xp.empty(tuple(shape), dtype.numpy)
    result[...] = convert(xp, value.reshape(()), dtype)
    return result


def number(xp: ArrayModule, value: float) -> Array:
    """An attribute as a scalar tensor. An integer too long for a float stays exact."""
    if isinstance(value, int) and value >= -(2**63):
        return xp.asarray(value, dtype="int64" if value < 0 else "uint64")
    return xp.asarray(float(value), dtype="float64")


class Uniform(Op):
    shape: tuple[int, ...]
    dtype: DType | None = None

    fusion = Fusion.ELEMENTWISE
    widen = False

    def typed(self, default: DType) -> TensorType:
        sizes.require_at_least("shape", self.shape, 0)
        return TensorType(self.shape, self.dtype or default)


class UniformLiteral(Uniform):
    literal: ClassVar[int]

    def infer(self) -> TensorType:
        return self.typed(DType.FLOAT32)

    def compute(self, xp: ArrayModule) -> Array:
        return getattr(xp, self.array_function)(self.shape, self.infer().dtype.numpy)

    def scalar(self, c: CScalar) -> str:
        return c.literal(self.literal)


@operator("zeros")
class Zeros(UniformLiteral):
    """A tensor of zeros, float32 unless `dtype` is set."""

    literal, array_function = 0, "zeros"


@operator("ones")
class Ones(UniformLiteral):
    """A tensor of ones, float32 unless `dtype` is set."""

    literal, array_function = 1, "ones"


@operator("full")
class Full(Uniform):
    """A tensor filled with a scalar, which is converted to `dtype` if that is set."""

    precision = Precision.NEVER

    def infer(self, value: TensorType) -> TensorType:
        rules.require_rank("value", value, 0)
        return self.typed(value.dtype)

    def compute(self, xp: ArrayModule, value: Array) -> Array:
        return filled(xp, self.shape, value, self.dtype or DType.of(value))

    def scalar(self, c: CScalar, value: str) -> str:
        return c_convert(value, c.dtype, c.result)


@operator("full_like")
class FullLike(Op):
    """A tensor of the type of `like`, filled with a scalar that is converted to its dtype."""

    fusion = Fusion.ELEMENTWISE
    widen = False
    type_only_operands = (0,)

    def infer(self, like: TensorType, value: TensorType) -> TensorType:
        rules.require_rank("value", value, 0)
        return like

    def compute(self, xp: ArrayModule, like: Array, value: Array) -> Array:
        return filled(xp, like.shape, value, DType.of(like))

    def scalar(self, c: CScalar, like: str, value: str) -> str:
        return c_convert(value, c.operands[1], c.result)


class Measure(Op):
    dtype: DType | None = None

    widen = False
    host_result = True
    type_only_operands = (0,)


@operator("shape_of")
class ShapeOf(Measure):
    """The vector of the operand's sizes, int32 unless `dtype` is set."""

    def infer(self, data: TensorType) -> TensorType:
        dtype = self.dtype or DType.INT32
        for dim in data.shape:
            sizes.require_holds("dtype", dtype, dim)
        return TensorType((data.rank,), dtype)

    def compute(self, xp: ArrayModule, data: Array) -> Array:
        return xp.asarray(data.shape, dtype="int64")


@operator("ndarray_size")
class NdarraySize(Measure):
    """The number of elements as a scalar, int32 unless `dtype` is set."""

    fusion = Fusion.INJECTIVE

    def infer(self, data: TensorType) -> TensorType:
        dtype = self.dtype or DType.INT32
        sizes.require_holds("dtype", dtype, rules.product(data.shape))
        return TensorType((), dtype)

    def compute(self, xp: ArrayModule, data: Array) -> Array:
        return xp.asarray(math.prod(data.shape), dtype="int64")


@operator("arange")
class Arange(Op):
    """start, start + step, ...: ceil((stop - start) / step) elements, converted to `dtype`.

    The length is static if all three operands are constants.
    """

    start: Unused = printed(None)
    stop: Unused = printed(None)
    step: Unused = printed(None)
    dtype: DType

    precision = Precision.NEVER
    widen = False
    data_dependent = True
    host_operands = (0, 1, 2)

    def infer(self, start: TensorType, stop: TensorType, step: TensorType) -> TensorType:
        for subject, operand in (("start", start), ("stop", stop), ("step", step)):
            sizes.require_single(subject, operand)
        return TensorType((None,), self.dtype)

    def refine(self, result: Type, constants: Sequence[Array | None]) -> Type:
        numbers = [constant.item() for constant in constants if constant is not None]
        if len(numbers) < len(constants):
            return result
        return TensorType((_length(*numbers),), self.dtype)

    def compute(self, xp: ArrayModule, start: Array, stop: Array, step: Array) -> Array:
        first, end, stride = start.item(), stop.item(), step.item()
        length = _length(first, end, stride)
        require_allocatable(TensorType((length,), self.dtype))
        if isinstance(first, float) or isinstance(stride, float):
            values = xp.arange(length, dtype="float64") * float(stride) + float(first)
        else:
            # Modulo 2^64 every integer dtype is exact, whatever the sign of the step.
            values = xp.arange(length, dtype="uint64") * (stride % 2**64) + first % 2**64
            values = values if max(first, end) >= 2**63 else values.view("int64")
        return convert(xp, values, self.dtype)


def _length(start: float, stop: float, step: float) -> int:
    rules.require(step != 0, "step", "expected a step other than 0")
    numbers = start, stop, step
    # Whole floats are counted as integers are, which keeps a traced size from being pinned.
    if not any(isinstance(n, float) for n in numbers) or all(map(sizes.is_exact_in_float, numbers)):
        return sizes.steps_between(*[int(n) if isinstance(n, float) else n for n in numbers])
    steps = (stop - start) / step
    if not (math.isfinite(steps) and math.isfinite(step)):
        raise OperandError("", f"expected a finite range, found {start} to {stop} by {step}")
    return max(math.ceil(steps), 0)


@operator("one_hot")
class OneHot(Op):
    """A new axis of size `depth` that holds `on` at each index and `off` elsewhere.

    An index out of range, or a negative one, gives only `off`. Both scalars are converted to
    `dtype`, by default that of `on`.
    """

    depth: int = 1
    axis: int = -1
    dtype: DType | None = None

    fusion = Fusion.OUT
    precision = Precision.NEVER
    widen = False

    def infer(self, indices: TensorType, on: TensorType, off: TensorType) -> TensorType:
        rules.require_integer("indices", indices)
        sizes.require_single("on", on)
        sizes.require_single("off", off)
        sizes.require_at_least("depth", self.depth, 0)
        axis = rules.normalize_axis(self.axis, indices.rank + 1)
        shape = (*indices.shape[:axis], self.depth, *indices.shape[axis:])
        return TensorType(shape, self.dtype or on.dtype)

    def compute(self, xp: ArrayModule, indices: Array, on: Array, off: Array) -> Array:
        axis, dtype = self.axis % (indices.ndim + 1), self.dtype or DType.of(on)
        wanted = xp.expand_dims(indices.astype("int64", copy=False), axis)
        classes = positions.counting(xp, (self.depth,) * wanted.ndim, axis)
        return xp.where(wanted == classes, filled(xp, (), on, dtype), filled(xp, (), off, dtype))

    def decompose(self, b: Builder, indices: Value, on: Value, off: Value) -> Value | None:
        return self.among(
            b,
            b.op("arange", 0, b.literal(self.depth, DType.INT64), 1, dtype=DType.INT64),
            indices,
            on,
            off,
        )

    def among(self, b: Builder, classes: Value, indices: Value, on: Value, off: Value) -> Value:
        """The result, given the int64 vector of all classes."""
        dtype = self.dtype or on.dtype
        on, off = (b.op("reshape", value, newshape=()).cast(dtype) for value in (on, off))
        wanted = b.op("expand_dims", indices.cast(DType.INT64), axis=self.axis)
        return b.op("where", b.op("equal", wanted, classes.along(self.axis, wanted.rank)), on, off)
