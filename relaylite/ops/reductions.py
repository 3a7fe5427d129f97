"""Operators that fold some axes of a tensor."""

import math
from typing import ClassVar

from relaylite.ir.builder import Builder, Value
from relaylite.ir.dtypes import DType
from relaylite.ir.operator import Array, ArrayModule, Fusion, Op, Precision
from relaylite.ir.types import Shape, TensorType
from relaylite.ops import rules
from relaylite.ops.binary import Add, Binary, LogicalAnd, LogicalOr, Maximum, Minimum, Multiply
from relaylite.ops.registry import operator


class OverAxes(Op):
    """`axis` lists the axes, None meaning all; `exclude` takes those not listed instead."""

    axis: tuple[int, ...] | None = None
    keepdims: bool = False
    exclude: bool = False

    fusion = Fusion.REDUCE

    def axes(self, rank: int) -> tuple[int, ...]:
        """The axes that are folded, in ascending order."""
        if self.axis is None:
            return tuple(range(rank))
        listed = rules.normalize_axes(self.axis, rank)
        return tuple(axis for axis in range(rank) if (axis in listed) != self.exclude)

    def reduced(self, shape: Shape) -> Shape:
        axes = self.axes(len(shape))
        if self.keepdims:
            return tuple(1 if axis in axes else dim for axis, dim in enumerate(shape))
        return tuple(dim for axis, dim in enumerate(shape) if axis not in axes)

    def count(self, data: Array) -> int:
        """How many elements are folded into each result."""
        return math.prod(data.shape[axis] for axis in self.axes(data.ndim))

    def require_elements(self, data: TensorType) -> None:
        empty = any(data.shape[axis] == 0 for axis in self.axes(data.rank))
        rules.require(not empty, "data", f"expected elements to choose from, found {data}")


class Reduction(OverAxes):
    """A fold with `combine`, from `identity`."""

    combine: ClassVar[type[Binary]]
    averages: ClassVar[bool] = False

    def identity(self, dtype: DType) -> float:
        return 0

    def infer(self, data: TensorType) -> TensorType:
        return data.with_shape(self.reduced(data.shape))

    def compute(self, xp: ArrayModule, data: Array) -> Array:
        return getattr(xp, self.array_function)(
            data, axis=self.axes(data.ndim), keepdims=self.keepdims
        )


def accurate_sum(xp: ArrayModule, data: Array, axes: tuple[int, ...], keepdims: bool) -> Array:
    """A sum whose error does not grow with the length of an axis that is not the last."""
    dtype = "float64" if DType.of(data).is_float else data.dtype
    return xp.sum(data, axis=axes, keepdims=keepdims, dtype=dtype)


@operator("sum")
class Sum(Reduction):
    """The sum, in the operand's dtype: integers wrap."""

    combine, precision = Add, Precision.NEVER

    def compute(self, xp: ArrayModule, data: Array) -> Array:
        return accurate_sum(xp, data, self.axes(data.ndim), self.keepdims)


@operator("mean")
class Mean(Reduction):
    """The sum divided by the count. For integers the sum wraps and the quotient is truncated."""

    combine, precision, averages = Add, Precision.NEVER, True

    def infer(self, data: TensorType) -> TensorType:
        rules.require(data.dtype is not DType.BOOL, "data", "expected numbers, found bool")
        return super().infer(data)

    def compute(self, xp: ArrayModule, data: Array) -> Array:
        total = accurate_sum(xp, data, self.axes(data.ndim), self.keepdims)
        return _divide_by_count(xp, total, self.count(data))


def _divide_by_count(xp: ArrayModule, total: Array, count: int) -> Array:
    if DType.of(total).is_float:
        return total / count
    wide = total if DType.of(total).size == 8 else total.astype("int64")
    return (wide - xp.fmod(wide, count)) // count


@operator("prod")
class Prod(Reduction):
    """The product, in the operand's dtype: integers wrap."""

    combine, array_function, precision = Multiply, "prod", Precision.NEVER

    def identity(self, dtype: DType) -> float:
        return 1


@operator("max")
class Max(Reduction):
    """The greatest element: NaN if any is, and the dtype's least value if there is none."""

    combine, array_function = Maximum, "max"

    def identity(self, dtype: DType) -> float:
        return dtype.bounds[0]

    def compute(self, xp: ArrayModule, data: Array) -> Array:
        return super().compute(xp, data) if data.size else _of_nothing(self, xp, data)


@operator("min")
class Min(Reduction):
    """The least element: NaN if any is, and the dtype's greatest value if there is none."""

    combine, array_function = Minimum, "min"

    def identity(self, dtype: DType) -> float:
        return dtype.bounds[1]

    def compute(self, xp: ArrayModule, data: Array) -> Array:
        return super().compute(xp, data) if data.size else _of_nothing(self, xp, data)


def _of_nothing(op: Reduction, xp: ArrayModule, data: Array) -> Array:
    return xp.full(op.reduced(data.shape), op.identity(DType.of(data)), data.dtype)


class LogicalReduction(Reduction):
    def infer(self, data: TensorType) -> TensorType:
        rules.require_dtype("data", data, DType.BOOL)
        return super().infer(data)


@operator("all")
class All(LogicalReduction):
    """Whether every element is true."""

    combine, array_function = LogicalAnd, "all"

    def identity(self, dtype: DType) -> float:
        return 1


@operator("any")
class AnyOf(LogicalReduction):
    """Whether some element is true."""

    combine, array_function = LogicalOr, "any"


class Position(OverAxes):
    select_last_index: bool = False

    extreme: ClassVar[type[Reduction]]

    def infer(self, data: TensorType) -> TensorType:
        self.require_elements(data)
        return TensorType(self.reduced(data.shape), DType.INT32)

    def compute(self, xp: ArrayModule, data: Array) -> Array:
        axes, count = self.axes(data.ndim), self.count(data)
        kept = [axis for axis in range(data.ndim) if axis not in axes]
        rows = data.transpose(*kept, *axes).reshape(data.size // count, count)
        find = getattr(xp, self.array_function)
        found = count - 1 - find(rows[:, ::-1], axis=1) if self.select_last_index else find(rows, 1)
        return found.reshape(self.reduced(data.shape))


@operator("argmax")
class ArgMax(Position):
    """The int32 position of the greatest element, counted row by row over the folded axes.

    Ties give the first, or with `select_last_index` the last. NaN counts as the greatest.
    """

    extreme, array_function = Max, "argmax"


@operator("argmin")
class ArgMin(Position):
    """The int32 position of the least element, as for `argmax`. NaN counts as the least."""

    extreme, array_function = Min, "argmin"


@operator("variance")
class Variance(OverAxes):
    """The sum of (data - mean)^2 over the count, or over one less if `unbiased`."""

    unbiased: bool = False

    precision = Precision.NEVER

    def infer(self, data: TensorType, mean: TensorType) -> TensorType:
        rules.require(data.dtype is not DType.BOOL, "data", "expected numbers, found bool")
        rules.require_same_dtype("mean", mean, data)
        rules.same_shape("mean", mean.shape, self.replace(keepdims=True).reduced(data.shape))
        return data.with_shape(self.reduced(data.shape))

    def compute(self, xp: ArrayModule, data: Array, mean: Array) -> Array:
        total = accurate_sum(xp, xp.square(data - mean), self.axes(data.ndim), self.keepdims)
        return _divide_by_count(xp, total, max(self.count(data) - self.unbiased, 0))

    def decompose(self, b: Builder, data: Value, mean: Value) -> Value | None:
        if self.unbiased or not (data.dtype.is_float and self._fits(b, data, mean)):
            return None
        gap = data.widened() - mean.widened()
        average = Mean(axis=self.axis, keepdims=self.keepdims, exclude=self.exclude)
        return b.op(average, gap * gap).cast(data.dtype)

    def _fits(self, b: Builder, data: Value, mean: Value) -> bool:
        """Whether `mean` surely has the shape that `infer` checks it to have."""
        found = b.producer(mean.var, Mean)
        if found and found[1][0] is data.var and found[0].axes(data.rank) == self.axes(data.rank):
            return True
        return data.type.is_static and mean.type.is_static
