"""Running sums and products, and sums that undo a broadcast."""

from typing import ClassVar

from relaylite.ir.attributes import Unused
from relaylite.ir.builder import Builder, Value
from relaylite.ir.dtypes import DType
from relaylite.ir.operator import Array, ArrayModule, Fusion, Op, Precision
from relaylite.ir.types import TensorType, is_number
from relaylite.ops import rules, sizes
from relaylite.ops.arrays import convert
from relaylite.ops.reductions import Prod, Reduction, Sum, accurate_sum
from relaylite.ops.registry import operator


class Scan(Op):
    axis: int | None = None
    dtype: DType | None = None
    exclusive: bool | None = False

    precision = Precision.NEVER
    widen = False
    reduction: ClassVar[type[Reduction]]  # whose partial results it gives

    def infer(self, data: TensorType) -> TensorType:
        shape = (rules.product(data.shape),) if self.axis is None else data.shape
        rules.normalize_axis(self.axis or 0, len(shape))
        return TensorType(shape, self.dtype or data.dtype)

    def accumulator(self, dtype: DType) -> DType:
        """The dtype that the running value is kept in."""
        return dtype.widened if dtype.is_float else DType.INT64

    def compute(self, xp: ArrayModule, data: Array) -> Array:
        dtype = self.dtype or DType.of(data)
        terms = convert(xp, convert(xp, data, dtype), self.accumulator(dtype))
        terms = terms.reshape(terms.size) if self.axis is None else terms
        axis = (self.axis or 0) % terms.ndim
        running = getattr(xp, self.array_function)(terms, axis=axis)
        if not self.exclusive:
            return running
        before = (slice(None),) * axis
        shifted = xp.full(running.shape, self.reduction().identity(dtype), running.dtype)
        shifted[(*before, slice(1, None))] = running[(*before, slice(None, -1))]
        return shifted

    def decompose(self, b: Builder, data: Value) -> Value | None:
        return b.op(self, data.cast(self.dtype)) if self.dtype not in (None, data.dtype) else None


@operator("cumsum")
class Cumsum(Scan):
    """Running sums along an axis; None flattens the tensor first. Integers wrap.

    The operand is first converted to `dtype`, if that is set. With `exclusive` each sum leaves
    out its own element, so the first is 0.
    """

    reduction, array_function = Sum, "cumsum"

    def accumulator(self, dtype: DType) -> DType:
        # In float32 a running sum of ones would stop growing at 2^24.
        return DType.FLOAT64 if dtype.is_float else DType.INT64


@operator("cumprod")
class Cumprod(Scan):
    """Running products, as `cumsum` gives sums. With `exclusive` the first is 1."""

    reduction, array_function = Prod, "cumprod"


class Collapsing(Op):
    fusion = Fusion.REDUCE
    precision = Precision.NEVER
    type_only_operands = (1,)

    def identity_by_shape(self, data: TensorType, other: TensorType) -> int | None:
        result = self.infer(data, other)
        assert isinstance(result, TensorType)
        return 0 if result.nbytes == data.nbytes else None

    def decompose(self, b: Builder, data: Value, other: Value) -> Value | None:
        result = self.infer(data.type, other.type)
        assert isinstance(result, TensorType)
        aligned = (1,) * (data.rank - result.rank) + result.shape
        kept = [dim for dim, size in zip(data.shape, aligned) if size != 1]
        axes = [axis for axis, size in enumerate(aligned) if size == 1 != data.shape[axis]]
        if not (axes and other.type.is_static and all(map(is_number, kept))):
            return None  # open sizes decide at run time what is summed, and whether that fits
        total = b.op("sum", data, axis=axes, keepdims=True)
        return b.op("reshape", total, newshape=result.shape, allowzero=True)


def _collapsed(xp: ArrayModule, data: Array, shape: tuple[int, ...]) -> Array:
    aligned = (1,) * (data.ndim - len(shape)) + shape
    axes = tuple(axis for axis, size in enumerate(aligned) if size != data.shape[axis])
    return accurate_sum(xp, data, axes, keepdims=True).reshape(shape)


@operator("collapse_sum_like")
class CollapseSumLike(Collapsing):
    """Sum over the axes along which `like` would be broadcast, which leaves its shape."""

    def infer(self, data: TensorType, like: TensorType) -> TensorType:
        sizes.stretched("like", like.shape, data.shape)
        return data.with_shape(like.shape)

    def compute(self, xp: ArrayModule, data: Array, like: Array) -> Array:
        return _collapsed(xp, data, like.shape)


@operator("collapse_sum_to")
class CollapseSumTo(Collapsing):
    """`collapse_sum_like` for a tensor of `shape`. The operand `shape` repeats the attribute."""

    shape: tuple[int, ...]
    dtype: Unused = None

    def infer(self, data: TensorType, shape: TensorType) -> TensorType:
        sizes.require_at_least("shape", self.shape, 0)
        rules.same_shape("shape", shape.shape, (len(self.shape),))
        sizes.stretched("shape", self.shape, data.shape)
        return data.with_shape(self.shape)

    def compute(self, xp: ArrayModule, data: Array, shape: Array) -> Array:
        return _collapsed(xp, data, self.shape)
