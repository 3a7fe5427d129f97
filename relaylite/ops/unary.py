"""Elementwise operators of one operand."""

import math
from collections.abc import Sequence
from typing import ClassVar

from relaylite.ir.dtypes import DType
from relaylite.ir.operator import Array, ArrayModule, Fusion, Op, Precision
from relaylite.ir.scalar import CScalar, c_literal
from relaylite.ir.types import TensorType
from relaylite.ops import rules
from relaylite.ops.arrays import round_half_away, special
from relaylite.ops.registry import operator


class Elementwise(Op):
    """An operator whose every element comes from the same position of its operands."""

    fusion = Fusion.ELEMENTWISE


class Unary(Elementwise):
    def infer(self, data: TensorType) -> TensorType:
        return data

    def compute(self, xp: ArrayModule, data: Array) -> Array:
        return getattr(xp, self.array_function)(data)


class FloatFunction(Unary):
    """A function of floats, which C knows by the operator's own name unless `c_name` says more."""

    c_name: ClassVar[str | None] = None

    def infer(self, data: TensorType) -> TensorType:
        rules.require_float("data", data)
        return data

    def scalar(self, c: CScalar, data: str) -> str:
        return c.math(self.c_name or self.name, data)


@operator("exp")
class Exp(FloatFunction):
    """The exponential function."""

    ufunc, c_name, precision = "exp", "exp", Precision.NEVER


@operator("fast_exp")
class FastExp(Exp, variant=True):
    """The same as `exp`; TVM used a rougher approximation."""


@operator("erf")
class Erf(FloatFunction):
    """The error function."""

    c_name, precision = "erf", Precision.NEVER

    def compute(self, xp: ArrayModule, data: Array) -> Array:
        return special(xp).erf(data)


@operator("fast_erf")
class FastErf(Erf, variant=True):
    """The same as `erf`; TVM used a rougher approximation."""

    precision = Precision.FOLLOW


@operator("tanh")
class Tanh(FloatFunction):
    """The hyperbolic tangent."""

    ufunc = c_name = "tanh"


@operator("fast_tanh")
class FastTanh(Tanh, variant=True):
    """The same as `tanh`; TVM used a rougher approximation."""


@operator("log")
class Log(FloatFunction):
    """The natural logarithm."""

    ufunc = "log"


@operator("log2")
class Log2(FloatFunction):
    """The logarithm to base 2."""

    ufunc = "log2"


@operator("log10")
class Log10(FloatFunction):
    """The logarithm to base 10."""

    ufunc = "log10"


@operator("sqrt")
class Sqrt(FloatFunction):
    """The square root."""

    ufunc = "sqrt"


@operator("sin")
class Sin(FloatFunction):
    """The sine."""

    ufunc = "sin"


@operator("cos")
class Cos(FloatFunction):
    """The cosine."""

    ufunc = "cos"


@operator("tan")
class Tan(FloatFunction):
    """The tangent."""

    ufunc = "tan"


@operator("sinh")
class Sinh(FloatFunction):
    """The hyperbolic sine."""

    ufunc, precision = "sinh", Precision.NEVER


@operator("cosh")
class Cosh(FloatFunction):
    """The hyperbolic cosine."""

    ufunc, precision = "cosh", Precision.NEVER


@operator("asin")
class Asin(FloatFunction):
    """The inverse sine."""

    ufunc = "arcsin"


@operator("acos")
class Acos(FloatFunction):
    """The inverse cosine."""

    ufunc = "arccos"


@operator("atan")
class Atan(FloatFunction):
    """The inverse tangent."""

    ufunc = "arctan"


@operator("asinh")
class Asinh(FloatFunction):
    """The inverse hyperbolic sine."""

    ufunc = "arcsinh"


@operator("acosh")
class Acosh(FloatFunction):
    """The inverse hyperbolic cosine."""

    ufunc = "arccosh"


@operator("atanh")
class Atanh(FloatFunction):
    """The inverse hyperbolic tangent."""

    ufunc = "arctanh"


@operator("rsqrt")
class Rsqrt(FloatFunction):
    """1 / sqrt(x)."""

    def compute(self, xp: ArrayModule, data: Array) -> Array:
        return 1 / xp.sqrt(data)

    def scalar(self, c: CScalar, data: str) -> str:
        return f"{c.literal(1)} / {c.math('sqrt', data)}"


@operator("sigmoid")
class Sigmoid(FloatFunction):
    """1 / (1 + exp(-x))."""

    def compute(self, xp: ArrayModule, data: Array) -> Array:
        return 1 / (1 + xp.exp(-data))


class Rounding(Unary):
    def compute(self, xp: ArrayModule, data: Array) -> Array:
        return getattr(xp, self.array_function)(data) if DType.of(data).is_float else data

    def scalar(self, c: CScalar, data: str) -> str:
        return c.math(self.name, data) if c.dtype.is_float else data


@operator("floor")
class Floor(Rounding):
    """Round down. Integers are unchanged."""

    array_function = "floor"


@operator("ceil")
class Ceil(Rounding):
    """Round up. Integers are unchanged."""

    array_function = "ceil"


@operator("trunc")
class Trunc(Rounding):
    """Round toward zero. Integers are unchanged."""

    array_function = "trunc"


@operator("round")
class Round(Rounding):
    """Round to the nearest whole number, halves away from zero. Integers are unchanged."""

    def compute(self, xp: ArrayModule, data: Array) -> Array:
        return round_half_away(xp, data) if DType.of(data).is_float else data


class Numeric(Unary):
    def infer(self, data: TensorType) -> TensorType:
        rules.require(data.dtype is not DType.BOOL, "data", "expected numbers, found bool")
        return data


@operator("abs")
class Abs(Unary):
    """The magnitude. The most negative integer wraps to itself."""

    ufunc = "absolute"

    def scalar(self, c: CScalar, data: str) -> str:
        if c.dtype.is_float:
            return c.math("fabs", data)
        return f"{data} < 0 ? {c.wrapping('0', '-', data)} : {data}"


@operator("negative")
class Negative(Numeric):
    """-x. Integers wrap."""

    ufunc = "negative"

    def scalar(self, c: CScalar, data: str) -> str:
        return f"-{data}" if c.dtype.is_float else c.wrapping("0", "-", data)


@operator("sign")
class Sign(Numeric):
    """-1, 0 or 1; NaN for NaN."""

    ufunc = "sign"

    def scalar(self, c: CScalar, data: str) -> str:
        return f"{data} > 0 ? 1 : {data} < 0 ? -1 : {data} == 0 ? 0 : {data}"


@operator("logical_not")
class LogicalNot(Unary):
    """The negation of booleans."""

    ufunc = "logical_not"

    def infer(self, data: TensorType) -> TensorType:
        rules.require_dtype("data", data, DType.BOOL)
        return data

    def scalar(self, c: CScalar, data: str) -> str:
        return f"!{data}"


@operator("bitwise_not")
class BitwiseNot(Unary):
    """Every bit of an integer or a boolean, flipped."""

    ufunc = "invert"

    def infer(self, data: TensorType) -> TensorType:
        if data.dtype is not DType.BOOL:
            rules.require_integer("data", data)
        return data

    def scalar(self, c: CScalar, data: str) -> str:
        return f"!{data}" if c.dtype is DType.BOOL else f"~{data}"


class Classification(Unary):
    def infer(self, data: TensorType) -> TensorType:
        return data.with_dtype(DType.BOOL)


@operator("isnan")
class IsNan(Classification):
    """Whether each element is NaN."""

    ufunc = "isnan"

    def scalar(self, c: CScalar, data: str) -> str:
        return f"{data} != {data}" if c.dtype.is_float else "0"


@operator("isinf")
class IsInf(Classification):
    """Whether each element is infinite."""

    ufunc = "isinf"

    def scalar(self, c: CScalar, data: str) -> str:
        return f"{c.math('fabs', data)} == INFINITY" if c.dtype.is_float else "0"


@operator("isfinite")
class IsFinite(Classification):
    """Whether each element is neither infinite nor NaN."""

    ufunc = "isfinite"

    def scalar(self, c: CScalar, data: str) -> str:
        return f"{c.math('fabs', data)} < INFINITY" if c.dtype.is_float else "1"


@operator("nn.relu")
class Relu(Numeric):
    """max(x, 0); 0 for -0, and NaN for NaN."""

    def compute(self, xp: ArrayModule, data: Array) -> Array:
        return xp.maximum(data, 0)

    def scalar(self, c: CScalar, data: str) -> str:
        return f"{data} <= {c.literal(0)} ? {c.literal(0)} : {data}"


@operator("nn.leaky_relu")
class LeakyRelu(FloatFunction):
    """Keep positive elements and scale the others by `alpha`."""

    alpha: float = 0.25  # the default in Relay text; TVM's Python builder used 0.01

    def compute(self, xp: ArrayModule, data: Array) -> Array:
        return xp.where(data > 0, data, data * float(self.alpha))

    def scalar(self, c: CScalar, data: str) -> str:
        return f"{data} > 0 ? {data} : {data} * {c.literal(self.alpha)}"


@operator("clip")
class Clip(Numeric):
    """Limit to [`a_min`, `a_max`], both converted to the dtype of the data; NaN for NaN."""

    a_min: float
    a_max: float

    def infer(self, data: TensorType) -> TensorType:
        for name, bound in (("a_min", self.a_min), ("a_max", self.a_max)):
            rules.require(not math.isnan(bound), name, "expected a number, found NaN")
        return super().infer(data)

    def bounds(self, dtype: DType) -> Sequence[float]:
        """The two bounds, within the range of `dtype`."""
        if dtype.is_float:
            return float(self.a_min), float(self.a_max)
        least, most = dtype.bounds
        return [int(min(max(bound, least), most)) for bound in (self.a_min, self.a_max)]

    def compute(self, xp: ArrayModule, data: Array) -> Array:
        low, high = map(data.dtype.type, self.bounds(DType.of(data)))
        return xp.maximum(xp.minimum(data, high), low)

    def scalar(self, c: CScalar, data: str) -> str:
        low, high = (c_literal(bound, c.dtype) for bound in self.bounds(c.dtype))
        capped = f"({data} >= {high} ? {high} : {data})"
        return f"{capped} <= {low} ? {low} : {capped}"
