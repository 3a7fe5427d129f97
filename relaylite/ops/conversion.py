"""Elementwise operators that change the dtype, or that ignore their operand's values."""

from relaylite.ir.dtypes import DType
from relaylite.ir.operator import Array, ArrayModule, Precision
from relaylite.ir.scalar import CScalar, c_type
from relaylite.ir.types import TensorType
from relaylite.ops import rules
from relaylite.ops.arrays import convert, saturation_dtype
from relaylite.ops.registry import operator
from relaylite.ops.unary import Elementwise, Unary


def c_convert(data: str, source: DType, target: DType) -> str:
    """`arrays.convert` in C."""
    if source is DType.FLOAT64 and target is DType.FLOAT16:
        return f"rl_round_to_odd({data})"  # a plain `float` would be rounded twice
    if not (source.is_float and target.is_integer):
        return data
    via = saturation_dtype(target)
    low, high = via.bounds
    floats, integers = CScalar((source,), source), CScalar((via,), via)
    return (
        f"{data} >= {floats.literal(high + 1)} ? {integers.literal(high)} : "
        f"{data} > {floats.literal(low)} ? ({c_type(via)}){data} : "
        f"{data} == {data} ? {integers.literal(low)} : {integers.literal(0)}"
    )


@operator("cast")
class Cast(Unary):
    """Convert to `dtype`. Floats are truncated, integers wrap, and bool is `x != 0`.

    NaN becomes 0. A float out of range stops at the bounds of the integer dtype; for dtypes
    narrower than 32 bits it stops at those of int32, and for uint32 at those of int64, and wraps.
    """

    dtype: DType

    widen = False

    def infer(self, data: TensorType) -> TensorType:
        return data.with_dtype(self.dtype)

    def compute(self, xp: ArrayModule, data: Array) -> Array:
        return convert(xp, data, self.dtype)

    def scalar(self, c: CScalar, data: str) -> str:
        return c_convert(data, c.dtype, c.result)

    def identity_by_shape(self, data: TensorType) -> int | None:
        return 0 if data.dtype is self.dtype else None


@operator("cast_like")
class CastLike(Elementwise):
    """`cast` to the dtype of `like`, whose shape is ignored."""

    widen = False
    type_only_operands = (1,)

    def infer(self, data: TensorType, like: TensorType) -> TensorType:
        return data.with_dtype(like.dtype)

    def compute(self, xp: ArrayModule, data: Array, like: Array) -> Array:
        return convert(xp, data, DType.of(like))

    def scalar(self, c: CScalar, data: str, like: str) -> str:
        return c_convert(data, c.dtype, c.result)


@operator("reinterpret")
class Reinterpret(Unary):
    """The same bits as another dtype of the same width."""

    dtype: DType

    precision = Precision.NEVER
    widen = False

    def infer(self, data: TensorType) -> TensorType:
        same = data.dtype.size == self.dtype.size and self.dtype is not DType.BOOL
        problem = f"expected a numeric dtype as wide as {data.dtype}, found {self.dtype}"
        rules.require(same or data.dtype is self.dtype, "dtype", problem)
        return data.with_dtype(self.dtype)

    def compute(self, xp: ArrayModule, data: Array) -> Array:
        return data.view(self.dtype.numpy)

    def scalar(self, c: CScalar, data: str) -> str | None:
        if c.dtype.is_half or c.result.is_half:
            return None  # a local holds a half as `float`, which loses the bits of a NaN
        bits = f"rl_bits_of_{c.dtype}({data})" if c.dtype.is_float else data
        return f"rl_{c.result}_of_bits({bits})" if c.result.is_float else bits


@operator("copy")
class Copy(Unary):
    """The operand, unchanged."""

    widen = False

    def compute(self, xp: ArrayModule, data: Array) -> Array:
        return data

    def scalar(self, c: CScalar, data: str) -> str:
        return data

    def identity_by_shape(self, data: TensorType) -> int:
        return 0


@operator("zeros_like")
class ZerosLike(Unary):
    """Zeros of the operand's type."""

    widen = False
    type_only_operands = (0,)

    def compute(self, xp: ArrayModule, data: Array) -> Array:
        return xp.zeros(data.shape, data.dtype)

    def scalar(self, c: CScalar, data: str) -> str:
        return c.literal(0)


@operator("ones_like")
class OnesLike(Unary):
    """Ones of the operand's type."""

    widen = False
    type_only_operands = (0,)

    def compute(self, xp: ArrayModule, data: Array) -> Array:
        return xp.ones(data.shape, data.dtype)

    def scalar(self, c: CScalar, data: str) -> str:
        return c.literal(1)
