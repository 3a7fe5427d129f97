"""Arithmetic, comparisons and choices, on tensors that broadcast."""

from functools import reduce

import numpy as np

from relaylite.importing.builder import Builder, Refusal
from relaylite.importing.rules import Node
from relaylite.ir.builder import Value
from relaylite.ops import micro_functions
from relaylite.tflite.quantized import (
    Activation,
    activated,
    centred,
    every_value,
    is_alike,
    is_quantized,
    looked_up,
    per_tensor,
    requantized,
    rescaled,
    scalings,
    summed,
    zero_of,
)
from relaylite.tflite.rules import imports
from relaylite.tflite.tensors import Output, Tensor

_ARITHMETIC = {
    "ADD": ("add", "qnn.add"),
    "SUB": ("subtract", "qnn.subtract"),
    "MUL": ("multiply", "qnn.mul"),
}
_PLAIN = {
    **{kind: kind.lower() for kind in ("FLOOR_MOD", "LOGICAL_AND", "LOGICAL_OR")},
    "FLOOR_DIV": "floor_divide",
    "POW": "power",
}
_COMPARISONS = ("EQUAL", "NOT_EQUAL", "LESS", "LESS_EQUAL", "GREATER", "GREATER_EQUAL")


@imports(*_ARITHMETIC, quantized="own")
def _arithmetic(
    b: Builder,
    lhs: Tensor,
    rhs: Tensor,
    *,
    node: Node,
    out: Output,
    fused_activation_function: Activation = "NONE",
    pot_scale_int16: bool = True,  # for quantized int16, which is refused
) -> Value:
    plain, in_integers = _ARITHMETIC[node.kind]
    if is_quantized(lhs, rhs, out):
        result = b.op(in_integers, lhs, rhs, *scalings(b, lhs, rhs, out), rounding="TFLITE")
    else:
        result = b.op(plain, lhs, rhs)
    return activated(b, result, fused_activation_function, out)


@imports("DIV", quantized="own")
def _div(
    b: Builder,
    lhs: Tensor,
    rhs: Tensor,
    *,
    out: Output,
    fused_activation_function: Activation = "NONE",
) -> Value:
    if not is_quantized(lhs, rhs, out):
        return activated(b, lhs / rhs, fused_activation_function, out)
    ratio = per_tensor(lhs).scale / (np.float64(per_tensor(rhs).scale) * per_tensor(out).scale)
    above, below = (every_value(x) - zero_of(x) for x in (lhs, rhs))
    table = micro_functions.quotient(above[:, None], below, ratio) + zero_of(out)
    return activated(b, looked_up(b, table, out, lhs, rhs), fused_activation_function, out)


@imports(*_PLAIN)
def _plain(b: Builder, lhs: Tensor, rhs: Tensor, *, node: Node) -> Value:
    return b.op(_PLAIN[node.kind], lhs, rhs)


@imports("MAXIMUM", "MINIMUM", quantized="own")
def _extreme(b: Builder, lhs: Tensor, rhs: Tensor, *, node: Node) -> Value:
    """Runtimes compare the integers, whatever those stand for."""
    return b.op(node.kind.lower(), lhs, rhs)


@imports(*_COMPARISONS, quantized="own")
def _compare(b: Builder, lhs: Tensor, rhs: Tensor, *, node: Node) -> Value:
    if not is_quantized(lhs, rhs):
        return b.op(node.kind.lower(), lhs, rhs)
    sides = [rescaled(b, centred(b, x) * 256, per_tensor(x).scale) for x in (lhs, rhs)]
    return b.op(node.kind.lower(), *sides)


@imports("SQUARED_DIFFERENCE", quantized="own")
def _squared_difference(b: Builder, lhs: Tensor, rhs: Tensor, *, out: Output) -> Value:
    if not is_quantized(lhs, rhs, out):
        return (lhs - rhs) * (lhs - rhs)
    common = 2 * np.float64(max(per_tensor(lhs).scale, per_tensor(rhs).scale))
    left, right = (
        rescaled(b, centred(b, x) * 128, per_tensor(x).scale / common) for x in (lhs, rhs)
    )
    return requantized(b, (left - right) * (left - right), b.literal(common**2 / 128**2), 0, out)


@imports("PRELU", quantized="own")
def _prelu(b: Builder, x: Tensor, slope: Tensor, *, out: Output) -> Value:
    if not is_quantized(x, slope, out):
        return b.op("where", x < 0, x * slope, x)
    leaked = b.op("qnn.mul", x, slope, *scalings(b, x, slope, out), rounding="TFLITE")
    kept = requantized(b, x, b.literal(per_tensor(x).scale), zero_of(x), out)
    return b.op("where", x < zero_of(x), leaked, kept)


@imports("ADD_N", quantized="own")
def _add_n(b: Builder, first: Tensor, *others: Tensor, out: Output) -> Value:
    terms: list[Value] = [first, *others]
    if not is_quantized(first, *others, out):
        return reduce(Value.__add__, terms)
    if not all(is_alike(first, other) for other in others):
        raise Refusal("its inputs have to have the same scale and zero point")
    return summed(b, reduce(Value.__add__, [centred(b, x) for x in (first, *others)]), first, out)


@imports("SELECT", "SELECT_V2", quantized="own")
def _select(b: Builder, condition: Tensor, x: Tensor, y: Tensor, *, node: Node) -> Value:
    picks_rows = node.kind == "SELECT" and condition.rank == 1 < x.rank
    return b.op("where", condition.along(0, x.rank) if picks_rows else condition, x, y)
