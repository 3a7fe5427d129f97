"""Elementwise operators, with the answers that Relay defines where ONNX defines none."""

import math
from typing import Any

import numpy as np

from relaylite.ir.dtypes import DType
from relaylite.ir.operator import Op
from relaylite.onnx.exporting.graph import Graph, Refusal, Tensor, exports, known
from relaylite.ops import activations, annotations, binary, conversion, unary
from relaylite.ops.arrays import saturation_dtype

_SAME: dict[type[Op], str] = {
    unary.Acos: "Acos",
    unary.Acosh: "Acosh",
    unary.Asin: "Asin",
    unary.Asinh: "Asinh",
    unary.Atan: "Atan",
    unary.Atanh: "Atanh",
    unary.Cos: "Cos",
    unary.Cosh: "Cosh",
    unary.Erf: "Erf",
    unary.Exp: "Exp",
    unary.Log: "Log",
    unary.LogicalNot: "Not",
    unary.Sigmoid: "Sigmoid",
    unary.Sin: "Sin",
    unary.Sinh: "Sinh",
    unary.Sqrt: "Sqrt",
    unary.Tan: "Tan",
    unary.Tanh: "Tanh",
    binary.Add: "Add",
    binary.Equal: "Equal",
    binary.Greater: "Greater",
    binary.GreaterEqual: "GreaterOrEqual",
    binary.Less: "Less",
    binary.LessEqual: "LessOrEqual",
    binary.LogicalAnd: "And",
    binary.LogicalOr: "Or",
    binary.LogicalXor: "Xor",
    binary.Maximum: "Max",
    binary.Minimum: "Min",
    binary.Multiply: "Mul",
    binary.Subtract: "Sub",
}
_MOST_MULTIPLIED = 64


@exports(*_SAME, keeps_half=True)
def _same(g: Graph, op: Op, *operands: Tensor) -> Tensor:
    return g.op(str(op.rule_in(_SAME)), *operands)


@exports(annotations.Annotation, conversion.Copy)
def _unchanged(g: Graph, op: Op, data: Any) -> Any:
    return data


@exports(activations.Dropout)
def _dropout(g: Graph, op: Op, data: Tensor) -> tuple[Tensor, Tensor]:
    return data, g.apply(conversion.OnesLike(), data)


def convert(g: Graph, data: Tensor, target: DType) -> Tensor:
    """Relay's `cast`."""
    if not (data.dtype.is_float and target.is_integer):
        return g.cast(data, target)
    via, real = saturation_dtype(target), g.cast(data, data.dtype.widened)
    low, high = via.bounds
    above, below = g.op("GreaterOrEqual", real, high + 1), g.op("LessOrEqual", real, low)
    undefined = g.op("Or", g.op("Or", above, below), g.op("IsNaN", real))
    whole = g.cast(g.op("Where", undefined, 0, real), via)
    for outside, bound in ((above, high), (below, low)):
        whole = g.op("Add", whole, g.op("Mul", g.cast(outside, via), bound))
    return g.cast(whole, target)


@exports(conversion.Cast)
def _cast(g: Graph, op: conversion.Cast, data: Tensor) -> Tensor:
    return convert(g, data, op.dtype)


@exports(conversion.CastLike)
def _cast_like(g: Graph, op: Op, data: Tensor, like: Tensor) -> Tensor:
    return convert(g, data, like.dtype)


@exports(conversion.Reinterpret)
def _reinterpret(g: Graph, op: conversion.Reinterpret, data: Tensor) -> Tensor:
    if data.dtype is not op.dtype and (data.dtype.is_float or op.dtype.is_float):
        raise Refusal("for floats")
    return data


@exports(unary.Abs, keeps_half=True)
def _abs(g: Graph, op: Op, data: Tensor) -> Tensor:
    return g.op("Abs", data)


@exports(unary.Negative, keeps_half=True)
def _negative(g: Graph, op: Op, data: Tensor) -> Tensor:
    return g.op("Sub", 0, data) if data.dtype.is_unsigned else g.op("Neg", data)


@exports(unary.Sign)
def _sign(g: Graph, op: Op, data: Tensor) -> Tensor:
    sign = g.op("Sign", data)
    return g.op("Where", g.op("IsNaN", data), data, sign) if data.dtype.is_float else sign


@exports(unary.Rsqrt)
def _rsqrt(g: Graph, op: Op, data: Tensor) -> Tensor:
    return g.op("Reciprocal", g.op("Sqrt", data))


@exports(unary.Log2, unary.Log10)
def _logarithm(g: Graph, op: Op, data: Tensor) -> Tensor:
    return g.op("Div", g.op("Log", data), math.log(2 if isinstance(op, unary.Log2) else 10))


def truncated(g: Graph, data: Tensor) -> Tensor:
    return g.op("Mul", g.op("Floor", g.op("Abs", data)), g.op("Sign", data))


def rounded(g: Graph, data: Tensor) -> Tensor:
    """Halves go away from zero, where ONNX's Round takes them to the even neighbour."""
    whole = truncated(g, data)
    is_half = g.op("Equal", g.op("Abs", g.op("Sub", data, whole)), 0.5)
    return g.op("Where", is_half, g.op("Add", whole, g.op("Sign", data)), g.op("Round", data))


@exports(unary.Rounding)
def _rounding(g: Graph, op: Op, data: Tensor) -> Tensor:
    if not data.dtype.is_float:
        return data
    if isinstance(op, unary.Floor | unary.Ceil):
        return g.op(op.name.title(), data)
    return rounded(g, data) if isinstance(op, unary.Round) else truncated(g, data)


@exports(unary.Classification)
def _classification(g: Graph, op: Op, data: Tensor) -> Tensor:
    real = data if data.dtype.is_float else g.cast(data, DType.FLOAT32)
    if isinstance(op, unary.IsFinite):
        return g.op("Less", g.op("Abs", real), math.inf)
    return g.op("IsNaN" if isinstance(op, unary.IsNan) else "IsInf", real)


@exports(unary.Relu, keeps_half=True)
def _relu(g: Graph, op: Op, data: Tensor) -> Tensor:
    return g.op("Relu", data) if data.dtype.is_float else g.op("Max", data, 0)


@exports(unary.LeakyRelu)
def _leaky_relu(g: Graph, op: unary.LeakyRelu, data: Tensor) -> Tensor:
    if data.dtype is DType.FLOAT64:  # an attribute holds only a float32
        return g.op("Where", g.op("Greater", data, 0), data, g.op("Mul", data, op.alpha))
    return g.op("LeakyRelu", data, alpha=float(op.alpha))


@exports(unary.Clip, keeps_half=True)
def _clip(g: Graph, op: unary.Clip, data: Tensor) -> Tensor:
    low, high = op.bounds(data.dtype)
    return g.op("Clip", data, low, max(low, high))


@exports(activations.BiasAdd, keeps_half=True)
def _bias_add(g: Graph, op: activations.BiasAdd, data: Tensor, bias: Tensor) -> Tensor:
    return g.op("Add", data, g.along(bias, op.axis, data.rank))


@exports(activations.Prelu, keeps_half=True)
def _prelu(g: Graph, op: activations.Prelu, data: Tensor, alpha: Tensor) -> Tensor:
    slopes = g.along(alpha, op.axis, data.rank)
    if data.dtype.widened is DType.FLOAT32:
        return g.op("PRelu", data, slopes)
    return g.op("Where", g.op("Greater", data, 0), data, g.op("Mul", data, slopes))


@exports(binary.NotEqual, keeps_half=True)
def _not_equal(g: Graph, op: Op, lhs: Tensor, rhs: Tensor) -> Tensor:
    return g.op("Not", g.op("Equal", lhs, rhs))


@exports(binary.Where, keeps_half=True)
def _where(g: Graph, op: Op, condition: Tensor, x: Tensor, y: Tensor) -> Tensor:
    return g.op("Where", g.cast(condition, DType.BOOL), x, y)


@exports(unary.BitwiseNot)
def _bitwise_not(g: Graph, op: Op, data: Tensor) -> Tensor:
    return g.op("Not" if data.dtype is DType.BOOL else "BitwiseNot", data)


@exports(binary.BitwiseAnd, binary.BitwiseOr, binary.BitwiseXor)
def _bitwise(g: Graph, op: Op, lhs: Tensor, rhs: Tensor) -> Tensor:
    return g.op(type(op).__name__, lhs, rhs)


@exports(binary.Shift)
def _shift(g: Graph, op: Op, lhs: Tensor, rhs: Tensor) -> Tensor:
    """BitShift takes only unsigned integers, so a negative one is complemented around it."""
    bits, count = (g.cast(operand, DType.UINT64) for operand in (lhs, rhs))
    in_range = g.cast(g.op("Less", count, 8 * lhs.dtype.size), DType.UINT64)
    count = g.op("Mul", count, in_range)
    if isinstance(op, binary.LeftShift):
        return g.op("Mul", g.op("BitShift", bits, count, direction="LEFT"), in_range)
    signs = g.op("Mul", g.cast(g.op("Less", lhs, 0), DType.UINT64), 2**64 - 1)
    shifted = g.op("BitShift", g.op("BitwiseXor", bits, signs), count, direction="RIGHT")
    return g.op("BitwiseXor", g.op("Mul", shifted, in_range), signs)


@exports(binary.Power, keeps_half=True)
def _power(g: Graph, op: Op, base: Tensor, exponent: Tensor) -> Tensor:
    if base.dtype.is_float:
        return g.op("Pow", base, exponent)
    # Runtimes work out Pow in floating point, which neither is exact nor wraps.
    times = known(exponent, "the exponent of integers")
    if times.ndim or not 1 <= times <= _MOST_MULTIPLIED:
        raise Refusal(f"for integers, unless the exponent is a scalar of 1 to {_MOST_MULTIPLIED}")
    result = base
    for _ in range(int(times) - 1):
        result = g.op("Mul", result, base)
    return result


def _whole_quotient(g: Graph, lhs: Tensor, rhs: Tensor) -> Tensor:
    """Toward zero, and around the divisors 0 and -1, on which a runtime may trap."""
    if rhs.value is not None and np.all(rhs.value > 0):
        return g.op("Div", lhs, rhs)
    traps = g.op("Equal", rhs, 0)
    if not rhs.dtype.is_unsigned:
        traps = g.op("Or", traps, g.op("Equal", rhs, -1))
    quotient = g.op("Div", lhs, g.op("Where", traps, 1, rhs))
    return g.op("Mul", quotient, g.op("Where", traps, rhs, 1))


def _remainder(g: Graph, lhs: Tensor, rhs: Tensor) -> Tensor:
    if lhs.dtype.is_float:
        return g.op("Mod", lhs, rhs, fmod=1)
    rest = g.op("Sub", lhs, g.op("Mul", _whole_quotient(g, lhs, rhs), rhs))
    return g.op("Where", g.op("Equal", rhs, 0), 0, rest)


def _opposes(g: Graph, remainder: Tensor, divisor: Tensor) -> Tensor:
    """Where rounding down differs from rounding toward zero."""
    signs = g.op("Xor", g.op("Less", remainder, 0), g.op("Less", divisor, 0))
    return g.op("And", signs, g.op("Not", g.op("Equal", remainder, 0)))


@exports(binary.Divide, keeps_half=True)
def _divide(g: Graph, op: Op, lhs: Tensor, rhs: Tensor) -> Tensor:
    return g.op("Div", lhs, rhs) if lhs.dtype.is_float else _whole_quotient(g, lhs, rhs)


@exports(binary.TruncDivide)
def _trunc_divide(g: Graph, op: Op, lhs: Tensor, rhs: Tensor) -> Tensor:
    quotient = _divide(g, op, lhs, rhs)
    return truncated(g, quotient) if lhs.dtype.is_float else quotient


@exports(binary.FloorDivide)
def _floor_divide(g: Graph, op: Op, lhs: Tensor, rhs: Tensor) -> Tensor:
    quotient = _divide(g, op, lhs, rhs)
    if lhs.dtype.is_float:
        return g.op("Floor", quotient)
    return g.op("Sub", quotient, g.cast(_opposes(g, _remainder(g, lhs, rhs), rhs), lhs.dtype))


@exports(binary.Mod)
def _mod(g: Graph, op: Op, lhs: Tensor, rhs: Tensor) -> Tensor:
    return _remainder(g, lhs, rhs)


@exports(binary.FloorMod)
def _floor_mod(g: Graph, op: Op, lhs: Tensor, rhs: Tensor) -> Tensor:
    rest = _remainder(g, lhs, rhs)
    return g.op("Where", _opposes(g, rest, rhs), g.op("Add", rest, rhs), rest)
