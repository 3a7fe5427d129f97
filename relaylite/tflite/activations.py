"""Functions of one tensor, element by element."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from relaylite.errors import warn
from relaylite.importing.builder import Builder
from relaylite.importing.functions import gelu, round_to_even
from relaylite.importing.report import quoted
from relaylite.importing.rules import Node
from relaylite.ir.builder import Value
from relaylite.ir.dtypes import DType
from relaylite.tflite.quantized import (
    activated,
    is_alike,
    is_quantized,
    per_tensor,
    requantized,
    scalings,
    zero_of,
)
from relaylite.tflite.reading import Quantization
from relaylite.tflite.rules import imports
from relaylite.tflite.tensors import Output, Tensor, shortest

_PLAIN = {
    **{kind: kind.lower() for kind in ("CEIL", "COS", "FLOOR", "LOGICAL_NOT", "SIGN", "SIN")},
    "NEG": "negative",
}
# Each of these has a `qnn` operator of the same name.
_TABULATED = {
    **{kind: kind.lower() for kind in ("ABS", "EXP", "LOG", "RSQRT", "SQRT", "TANH")},
    "LOGISTIC": "sigmoid",
}
# What Micro's results stand for, whatever the model says.
_PRESCRIBED = {"TANH": (1 / 128, 0), "LOGISTIC": (1 / 256, -128)}


@imports(*_PLAIN)
def _plain(b: Builder, x: Tensor, *, node: Node) -> Value:
    return b.op(_PLAIN[node.kind], x)


@imports("SQUARE")
def _square(b: Builder, x: Tensor) -> Value:
    return x * x


@imports("ROUND")
def _round(b: Builder, x: Tensor) -> Value:
    return round_to_even(b, x)


def _function(
    b: Builder, name: str, x: Tensor, out: Output, real: Callable[[], Value], **attributes: Any
) -> Value:
    """`qnn.name` of a quantized tensor, or else what `real` writes."""
    if not is_quantized(x, out):
        return real()
    return b.op(f"qnn.{name}", x, *scalings(b, x, out), rounding="TFLITE", **attributes)


def _as_in_micro(kind: str, out: Output, scaling: Quantization) -> Output:
    """The output, with the scale that Micro gives it in place of its own."""
    given = replace(out, quantization=scaling)
    if not is_alike(given, out):
        found = f"scale {scaling.scale:g} and zero point {scaling.zero}"
        warn(f"{kind} gives {quoted(out.name)} the {found} as Micro does, not those it declares")
    return given


@imports(*_TABULATED, quantized="own")
def _tabulated(b: Builder, x: Tensor, *, node: Node, out: Output) -> Value:
    if node.kind in _PRESCRIBED and out.dtype is DType.INT8:
        scale, zero = _PRESCRIBED[node.kind]
        out = _as_in_micro(
            node.kind, out, Quantization(np.array(scale, "f4"), np.array(zero, "i4"))
        )
    name = _TABULATED[node.kind]
    return _function(b, name, x, out, lambda: b.op(name, x))


@imports("HARD_SWISH", quantized="own")
def _hard_swish(b: Builder, x: Tensor, *, out: Output) -> Value:
    return _function(b, "hardswish", x, out, lambda: x * b.op("clip", x + 3, a_min=0, a_max=6) / 6)


@imports("ELU", quantized="own")
def _elu(b: Builder, x: Tensor, *, out: Output) -> Value:
    return _function(b, "elu", x, out, lambda: b.op("where", x < 0, b.op("exp", x) - 1, x))


@imports("GELU", quantized="own")
def _gelu(b: Builder, x: Tensor, *, out: Output, approximate: bool = False) -> Value:
    return _function(b, "gelu", x, out, lambda: gelu(b, x, approximate), approximate=approximate)


@imports("LEAKY_RELU", quantized="own")
def _leaky_relu(b: Builder, x: Tensor, *, out: Output, alpha: float = 0.0) -> Value:
    alpha = shortest(alpha)
    return _function(
        b, "leaky_relu", x, out, lambda: b.op("nn.leaky_relu", x, alpha=alpha), alpha=alpha
    )


@imports("RELU", "RELU6", "RELU_N1_TO_1", "RELU_0_TO_1", quantized="own")
def _relu(b: Builder, x: Tensor, *, node: Node, out: Output) -> Value:
    if node.kind == "RELU6" and x.dtype is DType.INT8:
        out = _as_in_micro(node.kind, out, per_tensor(x))
    if not is_quantized(x, out) or is_alike(x, out):
        return activated(b, x, node.kind, out)
    moved = requantized(b, x, b.literal(per_tensor(x).scale), zero_of(x), out)
    return activated(b, moved, node.kind, out)
