"""Elementwise operators of several operands, which broadcast."""

from typing import ClassVar

from relaylite.ir.dtypes import DType
from relaylite.ir.operator import Array, ArrayModule, Fusion, Precision
from relaylite.ir.scalar import CScalar, c_type
from relaylite.ir.types import TensorType, shapes_equal
from relaylite.ops import rules
from relaylite.ops.arrays import divide_toward_zero
from relaylite.ops.registry import operator
from relaylite.ops.unary import Elementwise


class Binary(Elementwise):
    """Two operands of one dtype. `symbol` is the C operator, where there is one."""

    fusion = Fusion.BROADCAST
    symbol: ClassVar[str]

    def check_dtype(self, lhs: TensorType) -> None:
        """Refuse the dtypes that the operator is not defined on."""

    def infer(self, lhs: TensorType, rhs: TensorType) -> TensorType:
        rules.require_same_dtype("rhs", rhs, lhs)
        self.check_dtype(lhs)
        if not rhs.shape or shapes_equal(lhs.shape, rhs.shape):
            return lhs
        return lhs.with_shape(rules.broadcast_shapes(lhs.shape, rhs.shape))

    def compute(self, xp: ArrayModule, lhs: Array, rhs: Array) -> Array:
        return getattr(xp, self.array_function)(lhs, rhs)

    def scalar(self, c: CScalar, lhs: str, rhs: str) -> str:
        return f"{lhs} {self.symbol} {rhs}"


class Arithmetic(Binary):
    def scalar(self, c: CScalar, lhs: str, rhs: str) -> str:
        return c.wrapping(lhs, self.symbol, rhs)


class NumericBinary(Arithmetic):
    def check_dtype(self, lhs: TensorType) -> None:
        rules.require(lhs.dtype is not DType.BOOL, "lhs", "expected numbers, found bool")


@operator("add")
class Add(Arithmetic):
    """a + b. Integers wrap; on booleans it is `or`."""

    ufunc, symbol = "add", "+"


@operator("subtract")
class Subtract(NumericBinary):
    """a - b. Integers wrap."""

    ufunc, symbol = "subtract", "-"


@operator("multiply")
class Multiply(Arithmetic):
    """a * b. Integers wrap; on booleans it is `and`."""

    ufunc, symbol = "multiply", "*"


class Extreme(Binary):
    def scalar(self, c: CScalar, lhs: str, rhs: str) -> str:
        nan = f" | ({lhs} != {lhs})" if c.dtype.is_float else ""
        return f"(({lhs} {self.symbol} {rhs}){nan}) ? {lhs} : {rhs}"


@operator("maximum")
class Maximum(Extreme):
    """The greater operand; NaN if either is."""

    ufunc, symbol = "maximum", ">"


@operator("minimum")
class Minimum(Extreme):
    """The lesser operand; NaN if either is."""

    ufunc, symbol = "minimum", "<"


@operator("power")
class Power(NumericBinary):
    """a to the power b. For integers a negative power is truncated, as a quotient would be."""

    precision = Precision.NEVER

    def compute(self, xp: ArrayModule, lhs: Array, rhs: Array) -> Array:
        if not DType.of(lhs).is_integer or DType.of(lhs).is_unsigned:
            return xp.power(lhs, rhs)
        unit = xp.where(xp.abs(lhs) == 1, xp.power(lhs, rhs & 1), 0)
        return xp.where(rhs < 0, unit, xp.power(lhs, xp.maximum(rhs, 0)))

    def scalar(self, c: CScalar, lhs: str, rhs: str) -> str:
        if c.dtype.is_float:
            return c.math("pow", lhs, rhs)
        power = f"rl_integer_power({lhs}, {rhs})"
        if c.dtype.is_unsigned:
            return power
        unit = f"{lhs} == 1 || {lhs} == -1 ? (({rhs} & 1) ? {lhs} : 1) : 0"
        return f"{rhs} < 0 ? ({unit}) : ({c_type(c.dtype)}){power}"


def _quotient(c: CScalar, lhs: str, rhs: str) -> str:
    """C's integer quotient, around the two divisors on which it traps."""
    if c.dtype.is_unsigned:
        return f"({rhs} == 0 ? 0 : {lhs} / {rhs})"
    negated = f"({c_type(c.dtype)})({c.wrapping('0', '-', lhs)})"
    return f"({rhs} == 0 ? 0 : {rhs} == -1 ? {negated} : {lhs} / {rhs})"


def _remainder(c: CScalar, lhs: str, rhs: str) -> str:
    if c.dtype.is_float:
        return c.math("fmod", lhs, rhs)
    traps = f"{rhs} == 0" + ("" if c.dtype.is_unsigned else f" || {rhs} == -1")
    return f"({traps} ? 0 : {lhs} % {rhs})"


def _rounded_up(remainder: str, rhs: str) -> str:
    """Whether truncating the quotient rounded it up."""
    return f"({remainder} != 0 && ({remainder} < 0) != ({rhs} < 0))"


@operator("divide")
class Divide(NumericBinary):
    """a / b. Integers are truncated toward zero, and give 0 for a divisor of 0."""

    def compute(self, xp: ArrayModule, lhs: Array, rhs: Array) -> Array:
        return xp.divide(lhs, rhs) if DType.of(lhs).is_float else divide_toward_zero(xp, lhs, rhs)

    def scalar(self, c: CScalar, lhs: str, rhs: str) -> str:
        return f"{lhs} / {rhs}" if c.dtype.is_float else _quotient(c, lhs, rhs)


@operator("trunc_divide")
class TruncDivide(NumericBinary):
    """a / b, rounded toward zero."""

    def compute(self, xp: ArrayModule, lhs: Array, rhs: Array) -> Array:
        return xp.trunc(lhs / rhs) if DType.of(lhs).is_float else divide_toward_zero(xp, lhs, rhs)

    def scalar(self, c: CScalar, lhs: str, rhs: str) -> str:
        return c.math("trunc", f"{lhs} / {rhs}") if c.dtype.is_float else _quotient(c, lhs, rhs)


@operator("floor_divide")
class FloorDivide(NumericBinary):
    """a / b, rounded down."""

    def compute(self, xp: ArrayModule, lhs: Array, rhs: Array) -> Array:
        return xp.floor(lhs / rhs) if DType.of(lhs).is_float else xp.floor_divide(lhs, rhs)

    def scalar(self, c: CScalar, lhs: str, rhs: str) -> str:
        if c.dtype.is_float:
            return c.math("floor", f"{lhs} / {rhs}")
        return f"{_quotient(c, lhs, rhs)} - {_rounded_up(_remainder(c, lhs, rhs), rhs)}"


@operator("mod")
class Mod(NumericBinary):
    """The remainder, with the sign of a."""

    ufunc = "fmod"

    def scalar(self, c: CScalar, lhs: str, rhs: str) -> str:
        return _remainder(c, lhs, rhs)


@operator("trunc_mod")
class TruncMod(Mod, variant=True):
    """The same as `mod`."""


@operator("floor_mod")
class FloorMod(NumericBinary):
    """The remainder, with the sign of b."""

    ufunc = "remainder"

    def scalar(self, c: CScalar, lhs: str, rhs: str) -> str:
        rest = _remainder(c, lhs, rhs)
        exact = (
            f"{rest} == 0 ? {c.math('copysign', c.literal(0), rhs)} : " if c.dtype.is_float else ""
        )
        return f"{_rounded_up(rest, rhs)} ? {rest} + {rhs} : {exact}{rest}"


class Comparison(Binary):
    def infer(self, lhs: TensorType, rhs: TensorType) -> TensorType:
        return super().infer(lhs, rhs).with_dtype(DType.BOOL)


class Logical(Binary):
    def check_dtype(self, lhs: TensorType) -> None:
        rules.require_dtype("lhs", lhs, DType.BOOL)


class Bitwise(Binary):
    def check_dtype(self, lhs: TensorType) -> None:
        if lhs.dtype is not DType.BOOL:
            rules.require_integer("lhs", lhs)


@operator("equal")
class Equal(Comparison):
    """a == b."""

    ufunc, symbol = "equal", "=="


@operator("not_equal")
class NotEqual(Comparison):
    """a != b."""

    ufunc, symbol = "not_equal", "!="


@operator("less")
class Less(Comparison):
    """a < b."""

    ufunc, symbol = "less", "<"


@operator("less_equal")
class LessEqual(Comparison):
    """a <= b."""

    ufunc, symbol = "less_equal", "<="


@operator("greater")
class Greater(Comparison):
    """a > b."""

    ufunc, symbol = "greater", ">"


@operator("greater_equal")
class GreaterEqual(Comparison):
    """a >= b."""

    ufunc, symbol = "greater_equal", ">="


@operator("logical_and")
class LogicalAnd(Logical):
    """The `and` of booleans."""

    ufunc, symbol = "logical_and", "&"


@operator("logical_or")
class LogicalOr(Logical):
    """The `or` of booleans."""

    ufunc, symbol = "logical_or", "|"


@operator("logical_xor")
class LogicalXor(Logical):
    """The `xor` of booleans."""

    ufunc, symbol = "logical_xor", "^"


@operator("bitwise_and")
class BitwiseAnd(Bitwise):
    """The `and` of each pair of bits."""

    ufunc, symbol = "bitwise_and", "&"


@operator("bitwise_or")
class BitwiseOr(Bitwise):
    """The `or` of each pair of bits."""

    ufunc, symbol = "bitwise_or", "|"


@operator("bitwise_xor")
class BitwiseXor(Bitwise):
    """The `xor` of each pair of bits."""

    ufunc, symbol = "bitwise_xor", "^"


class Shift(Binary):
    def check_dtype(self, lhs: TensorType) -> None:
        rules.require_integer("lhs", lhs)

    def in_range(self, c: CScalar, count: str) -> str:
        """C leaves a shift by a negative count, or by the width or more, undefined."""
        return f"(uint64_t){count} < {8 * c.dtype.size}"


@operator("left_shift")
class LeftShift(Shift):
    """a << b; 0 for a count outside the width."""

    ufunc = "left_shift"

    def scalar(self, c: CScalar, lhs: str, rhs: str) -> str:
        return f"{self.in_range(c, rhs)} ? {c.wrapping(lhs, '<<', rhs)} : 0"


@operator("right_shift")
class RightShift(Shift):
    """a >> b, keeping the sign; only the sign for a count outside the width."""

    ufunc = "right_shift"

    def scalar(self, c: CScalar, lhs: str, rhs: str) -> str:
        return f"{self.in_range(c, rhs)} ? {lhs} >> {rhs} : {lhs} < 0 ? -1 : 0"


@operator("where")
class Where(Elementwise):
    """`x` where the condition is not zero, `y` elsewhere. All three broadcast."""

    fusion = Fusion.BROADCAST
    widen = False

    def infer(self, condition: TensorType, x: TensorType, y: TensorType) -> TensorType:
        rules.require_same_dtype("y", y, x)
        return x.with_shape(rules.broadcast_shapes(condition.shape, x.shape, y.shape))

    def compute(self, xp: ArrayModule, condition: Array, x: Array, y: Array) -> Array:
        return xp.where(condition.astype(bool, copy=False), x, y)

    def scalar(self, c: CScalar, condition: str, x: str, y: str) -> str:
        return f"{condition} != 0 ? {x} : {y}"
