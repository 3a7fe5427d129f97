"""Running sums and products, and sums that undo a broadcast."""

from typing import ClassVar

from relaylite.ir.attributes import Unused
from relaylite.ir.dtypes import DType
from relaylite.ir.operator import Array, ArrayModule, Fusion, Op, Precision
from relaylite.ir.types import TensorType
from relaylite.ops import rules, sizes
from relaylite.ops.arrays import convert
from relaylite.ops.reductions import accurate_sum
from relaylite.ops.registry import operator


class Scan(Op):
    axis: int | None = None
    dtype: DType | None = None
    exclusive: bool | None = False

    precision = Precision.NEVER
    widen = False
    identity: ClassVar[int]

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
        shifted = xp.full(running.shape, self.identity, running.dtype)
        shifted[(*before, slice(1, None))] = running[(*before, slice(None, -1))]
        return shifted


@operator("cumsum")
class Cumsum(Scan):
    """Running sums along an axis; None flattens the tensor first. Integers wrap.

    The operand is first converted to `dtype`, if that is set. With `exclusive` each sum leaves
    out its own element, so the first is 0.
    """

    identity, array_function = 0, "cumsum"

    def accumulator(self, dtype: DType) -> DType:
        # In float32 a running sum of ones would stop growing at 2^24.
        return DType.FLOAT64 if dtype.is_float else DType.INT64


@operator("cumprod")
class Cumprod(Scan):
    """Running products, as `cumsum` gives sums. With `exclusive` the first is 1."""

    identity, array_function = 1, "cumprod"


class Collapsing(Op):
    fusion = Fusion.REDUCE
    precision = Precision.NEVER
    type_only_operands = (1,)

    def identity_by_shape(self, data: TensorType, other: TensorType) -> int | None:
        result = self.infer(data, other)
        assert isinstance(result, TensorType)
        return 0 if result.nbytes == data.nbytes else None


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
