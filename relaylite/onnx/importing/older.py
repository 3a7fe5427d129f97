"""Forms from before opset 11 that `onnx.version_converter` refuses, or gives another meaning."""

from typing import Literal

import numpy as np

from relaylite.importing.builder import Builder, Refusal
from relaylite.importing.rules import Ints, Node
from relaylite.importing.shaping import along, reshaped
from relaylite.ir.builder import Value
from relaylite.onnx.importing.elementwise import clip, prelu
from relaylite.onnx.importing.norms import EPSILON, batch_norm
from relaylite.onnx.importing.products import gemm
from relaylite.onnx.importing.resize import resize
from relaylite.onnx.importing.rules import RULES, imports
from relaylite.onnx.importing.shapes import pad, reshape
from relaylite.ops.rules import normalize_axis

_LARGEST = float(np.finfo(np.float32).max)


@imports(*[f"{kind}-{opset}" for kind in ("Add", "Sub", "Mul", "Div") for opset in (1, 6)])
@imports(*[f"{kind}-1" for kind in ("And", "Or", "Xor", "Equal", "Greater", "Less", "Pow")])
def _binary(
    b: Builder,
    lhs: Value,
    rhs: Value,
    *,
    node: Node,
    axis: int | None = None,
    broadcast: bool = False,
    consumed_inputs: Ints = (),  # a hint about memory
) -> Value:
    """The axes of `rhs` line up with those from `axis` on, and not with the last ones."""
    if broadcast and axis is not None:
        if (ones := lhs.rank - normalize_axis(axis, lhs.rank) - rhs.rank) < 0:
            raise Refusal(f"axis: {rhs.rank} axes do not fit from axis {axis} on")
        rhs = reshaped(b, rhs, rhs.sizes + [1] * ones)
    rule = RULES[node.kind]
    result: Value = rule(b, [lhs, rhs], rule.read(node, {})[0])[0]
    return result


@imports("Gemm-1", "Gemm-6")
def _gemm(
    b: Builder,
    lhs: Value,
    rhs: Value,
    addend: Value,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    broadcast: bool = False,  # it only allows what is now always allowed
    transA: bool = False,
    transB: bool = False,
) -> Value:
    return gemm(b, lhs, rhs, addend, alpha=alpha, beta=beta, transA=transA, transB=transB)


@imports("PRelu-1", "PRelu-6")
def _prelu(b: Builder, x: Value, slope: Value, *, consumed_inputs: Ints = ()) -> Value:
    """A vector has a slope for each channel."""
    return prelu(b, x, along(b, slope, 1, x.rank) if slope.rank == 1 < x.rank else slope)


@imports("Clip-6")
def _clip(b: Builder, x: Value, *, min: float = -_LARGEST, max: float = _LARGEST) -> Value:
    return clip(b, x, b.literal(min, x.dtype), b.literal(max, x.dtype))


@imports("Pad-2")
def _pad(
    b: Builder,
    data: Value,
    *,
    pads: Ints,
    mode: Literal["constant", "reflect", "edge"] = "constant",
    value: float = 0.0,
) -> Value:
    return pad(b, data, b.integers(list(pads)), b.literal(value, data.dtype), mode=mode)


@imports("Reshape-1")
def _reshape(b: Builder, data: Value, *, shape: Ints, consumed_inputs: Ints = ()) -> Value:
    """The converter of onnx 1.19 writes a damaged constant for the shape."""
    return reshape(b, data, b.integers(list(shape)))


def _require_inference(node: Node, is_test: bool) -> None:
    if node.version < 7 and not is_test:
        raise Refusal("training is not supported (is_test is 0)")


@imports("Dropout-1", "Dropout-6", "Dropout-7")
def _dropout(
    b: Builder,
    data: Value,
    *,
    node: Node,
    consumed_inputs: Ints = (),
    is_test: bool = False,
    ratio: float = 0.5,
) -> Value:
    """Outside training these leave the mask undefined."""
    _require_inference(node, is_test)
    return data


@imports("BatchNormalization-1", "BatchNormalization-6", "BatchNormalization-7")
def _batch_norm(
    b: Builder,
    data: Value,
    scale: Value,
    bias: Value,
    mean: Value,
    variance: Value,
    *,
    node: Node,
    consumed_inputs: Ints = (),
    epsilon: float = EPSILON,
    is_test: bool = False,
    momentum: float = 0.9,
    spatial: bool = True,
) -> Value:
    """Unless it is `spatial`, each position of each channel has statistics of its own."""
    _require_inference(node, is_test)
    vectors = [scale, bias, mean, variance]
    is_flat = not spatial and scale.rank > 1
    rows = reshaped(b, data, [data.sizes[0], None]) if is_flat else data
    vectors = [reshaped(b, vector, [None]) for vector in vectors] if is_flat else vectors
    return reshaped(b, batch_norm(b, rows, *vectors, node=node, epsilon=epsilon)[0], data.sizes)


@imports("Upsample-7", "Upsample-9", "Resize-10")
def _resize(
    b: Builder,
    data: Value,
    given: Value | None = None,
    *,
    node: Node,
    mode: Literal["nearest", "linear"] = "nearest",
    scales: tuple[float, ...] = (),
) -> Value:
    """As in ONNX Runtime, the nearest element is the next one on an axis that shrinks."""

    def scaled(x: Value, factors: Value, rounding: Literal["floor", "ceil"]) -> Value:
        return resize(
            b,
            x,
            scales=factors,
            coordinate_transformation_mode="asymmetric",
            mode=mode,
            nearest_mode=rounding,
        )

    factors = given or b.literal(np.array(scales, np.float32))
    if node.kind == "Resize" and mode == "nearest":
        data = scaled(data, b.op("minimum", factors, 1), "ceil")
        factors = b.op("maximum", factors, 1)
    return scaled(data, factors, "floor")
