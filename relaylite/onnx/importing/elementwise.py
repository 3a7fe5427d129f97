"""Elementwise operators. Those that ONNX defines by a function, such as Elu, need no rule."""

import math
from functools import reduce
from typing import Literal

from relaylite.importing import functions
from relaylite.importing.builder import Builder
from relaylite.importing.rules import Node, constant_of
from relaylite.importing.shaping import scalar
from relaylite.ir.builder import Value
from relaylite.ir.dtypes import DType
from relaylite.onnx.importing.rules import imports
from relaylite.ops.reductions import Sum
from relaylite.ops.unary import Exp, Log

_UNARY = {
    **{kind: kind.lower() for kind in ("Abs", "Ceil", "Erf", "Exp", "Floor", "IsNaN", "Log")},
    **{kind: kind.lower() for kind in ("Sigmoid", "Sign", "Sqrt", "Cos", "Sin", "Tan")},
    **{kind: kind.lower() for kind in ("Acos", "Asin", "Atan", "Acosh", "Asinh", "Atanh")},
    **{kind: kind.lower() for kind in ("Cosh", "Sinh", "Tanh")},
    "BitwiseNot": "bitwise_not",
    "Neg": "negative",
    "Not": "logical_not",
    "Relu": "nn.relu",
}
_BINARY = {
    "Add": "add",
    "And": "logical_and",
    "BitwiseAnd": "bitwise_and",
    "BitwiseOr": "bitwise_or",
    "BitwiseXor": "bitwise_xor",
    "Div": "divide",
    "Equal": "equal",
    "Greater": "greater",
    "GreaterOrEqual": "greater_equal",
    "Less": "less",
    "LessOrEqual": "less_equal",
    "Mul": "multiply",
    "Or": "logical_or",
    "Xor": "logical_xor",
}
_FOLDS = {"Max": "maximum", "Mean": "add", "Min": "minimum", "Sum": "add"}


@imports(*_UNARY)
def _unary(b: Builder, x: Value, *, node: Node) -> Value:
    return b.op(_UNARY[node.kind], x)


@imports(*_BINARY)
def _binary(b: Builder, lhs: Value, rhs: Value, *, node: Node) -> Value:
    return b.op(_BINARY[node.kind], lhs, rhs)


@imports("Sub")
def _sub(b: Builder, lhs: Value, rhs: Value) -> Value:
    """Spelt out as x - log(sum(exp(x))), log-softmax would round what is near 0 to 0."""
    log = b.producer(rhs.var, Log)
    total = b.producer(log[1][0], Sum) if log else None
    powers = b.producer(total[1][0], Exp) if total else None
    if total and powers and powers[1][0] is lhs.var and total[0].keepdims:
        axes = total[0].axes(lhs.rank)
        if len(axes) == 1:
            return b.op("nn.log_softmax", lhs, axis=axes[0])
    return lhs - rhs


@imports(*_FOLDS)
def _fold(b: Builder, first: Value, *others: Value, node: Node) -> Value:
    result = reduce(lambda x, y: b.op(_FOLDS[node.kind], x, y), others, first)
    return result / (1 + len(others)) if node.kind == "Mean" else result


@imports("Where")
def _where(b: Builder, condition: Value, x: Value, y: Value) -> Value:
    return b.op("where", condition, x, y)


@imports("Cast")
def _cast(
    b: Builder, x: Value, *, to: DType, saturate: bool = True, round_mode: str = "up"
) -> Value:
    """The other attributes concern only 8-bit floats."""
    return x.cast(to)


@imports("CastLike")
def _cast_like(
    b: Builder, x: Value, like: Value, *, saturate: bool = True, round_mode: str = "up"
) -> Value:
    return x.cast(like.dtype)


@imports("BitCast")
def _bit_cast(b: Builder, x: Value, *, to: DType) -> Value:
    return b.op("reinterpret", x, dtype=to)


@imports("BitShift")
def _bit_shift(b: Builder, x: Value, y: Value, *, direction: Literal["LEFT", "RIGHT"]) -> Value:
    return b.op(f"{direction.lower()}_shift", x, y)


@imports("Mod")
def _mod(b: Builder, lhs: Value, rhs: Value, *, fmod: bool = False) -> Value:
    return b.op("mod" if fmod else "floor_mod", lhs, rhs)


@imports("Pow")
def _pow(b: Builder, base: Value, exponent: Value) -> Value:
    if base.dtype is exponent.dtype or (exponent.array is not None and _fits(exponent, base.dtype)):
        return b.op("power", base, exponent.cast(base.dtype))
    dtype = DType.FLOAT64 if base.dtype.is_float or exponent.dtype.is_float else DType.INT64
    return b.op("power", base.cast(dtype), exponent.cast(dtype)).cast(base.dtype)


def _fits(constant: Value, dtype: DType) -> bool:
    """Whether a constant keeps its value in another dtype."""
    converted = constant.cast(dtype).array
    return converted is not None and converted.tolist() == constant_of(constant, "it").tolist()


@imports("Reciprocal")
def _reciprocal(b: Builder, x: Value) -> Value:
    return 1 / x


@imports("Round")
def _round(b: Builder, x: Value) -> Value:
    return functions.round_to_even(b, x)


@imports("IsInf")
def _is_inf(
    b: Builder, x: Value, *, detect_negative: bool = True, detect_positive: bool = True
) -> Value:
    if detect_negative and detect_positive:
        return b.op("isinf", x)
    wanted = math.inf if detect_positive else -math.inf if detect_negative else math.nan
    return b.op("equal", x, wanted)


@imports("Clip")
def clip(b: Builder, x: Value, low: Value | None = None, high: Value | None = None) -> Value:
    """Where the bounds cross, ONNX gives the upper one and Relay's `clip` the lower."""
    if low and high and low.array is not None and high.array is not None and x.dtype.is_float:
        least, most = float(low.array.item()), float(high.array.item())
        if least <= most:
            return b.op("clip", x, a_min=least, a_max=most)
    x = b.op("maximum", x, scalar(b, low)) if low else x
    return b.op("minimum", x, scalar(b, high)) if high else x


@imports("LeakyRelu")
def _leaky_relu(b: Builder, x: Value, *, alpha: float = 0.009999999776482582) -> Value:
    return b.op("nn.leaky_relu", x, alpha=alpha)


@imports("PRelu")
def prelu(b: Builder, x: Value, slope: Value) -> Value:
    return b.op("where", x < 0, x * slope, x)


@imports("HardSigmoid", wide=True)
def hard_sigmoid(b: Builder, x: Value, *, alpha: float = 0.2, beta: float = 0.5) -> Value:
    return b.op("clip", x * alpha + beta, a_min=0, a_max=1)


@imports("Gelu", wide=True)
def gelu(b: Builder, x: Value, *, approximate: Literal["none", "tanh"] = "none") -> Value:
    return functions.gelu(b, x, approximate == "tanh")


@imports("Log1p", wide=True)
def _log1p(b: Builder, x: Value) -> Value:
    """Kahan's way: the rounding of 1 + x cancels in the quotient."""
    rounded = x + 1
    is_exact = b.op("logical_or", b.op("equal", rounded, 1), b.op("equal", x, math.inf))
    return b.op("where", is_exact, x, b.op("log", rounded) * (x / (rounded - 1)))


@imports("Expm1", wide=True)
def _expm1(b: Builder, x: Value) -> Value:
    """Near 0, exp(x) - 1 is 2t / (1 - t) for t = tanh(x / 2), in which nothing cancels."""
    half = b.op("tanh", x * 0.5)
    near = b.op("where", b.op("abs", x) < 1e-18, x, half * 2 / (1 - half))
    return b.op("where", b.op("abs", x) < 0.5, near, b.op("exp", x) - 1)


@imports("Softplus", wide=True)
def softplus(b: Builder, x: Value) -> Value:
    """ONNX's own function overflows for large inputs."""
    return b.op("nn.relu", x) + _log1p(b, b.op("exp", -b.op("abs", x)))
