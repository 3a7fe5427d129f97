"""The norms."""

from collections.abc import Sequence
from typing import Literal

from relaylite.importing.builder import Builder, Refusal
from relaylite.importing.rules import Node, static
from relaylite.ir.builder import Value
from relaylite.ir.dtypes import DType
from relaylite.onnx.importing.rules import imports
from relaylite.ops.rules import normalize_axis

EPSILON = 9.999999747378752e-06  # 1e-5, as an attribute holds it


def _stashed(data: Value, stash_type: DType) -> Value:
    """The data in the dtype of the statistics, which never has less precision than it."""
    wide = data.cast(data.dtype.widened)
    return wide.cast(stash_type) if stash_type is DType.FLOAT64 else wide


def _moments(b: Builder, data: Value, axes: Sequence[int]) -> tuple[Value, Value]:
    mean = b.op("mean", data, axis=axes, keepdims=True)
    return mean, b.op("mean", (data - mean) * (data - mean), axis=axes, keepdims=True)


@imports("BatchNormalization")
def batch_norm(
    b: Builder,
    data: Value,
    scale: Value,
    bias: Value,
    mean: Value,
    variance: Value,
    *,
    node: Node,
    epsilon: float = EPSILON,
    momentum: float = 0.9,
    training_mode: bool = False,
) -> tuple[Value, ...]:
    if node.version < 14 and len(node.used) > 1:
        raise Refusal("training is not supported before opset 14")
    given = [scale, bias, mean, variance]
    is_mixed = training_mode or any(vector.dtype is not data.dtype for vector in given)
    x = data.cast(data.dtype.widened) if is_mixed else data
    vectors, running = [vector.cast(x.dtype) for vector in given], []
    if training_mode:
        moments = _moments(b, x, [0, *range(2, x.rank)])
        measured = [b.op("reshape", moment, newshape=[-1]) for moment in moments]
        pairs = zip(vectors[2:], measured)
        running = [(old * momentum + new * (1 - momentum)).cast(mean.dtype) for old, new in pairs]
        vectors[2:] = measured
    if x.rank == 1:
        result = (x - vectors[2]) / b.op("sqrt", vectors[3] + epsilon) * vectors[0] + vectors[1]
    else:
        result = b.ops("nn.batch_norm", x, *vectors, epsilon=epsilon)[0]
    return result.cast(data.dtype), *running


@imports("LayerNormalization")
def _layer_norm(
    b: Builder,
    data: Value,
    scale: Value,
    bias: Value | None = None,
    *,
    node: Node,
    axis: int = -1,
    epsilon: float = EPSILON,
    stash_type: DType = DType.FLOAT32,
) -> tuple[Value, ...]:
    """ONNX normalizes over all the axes from `axis` on, and Relay over one."""
    axes = range(normalize_axis(axis, data.rank), data.rank)
    are_vectors = all(vector.shape == data.shape[-1:] for vector in (scale, bias or scale))
    if len(axes) == 1 and are_vectors and not node.uses(1):
        operands = data, scale, bias or scale
        return (b.op("nn.layer_norm", *operands, epsilon=epsilon, center=bias is not None),)
    x = _stashed(data, stash_type)
    mean, variance = _moments(b, x, axes)
    factor = b.op("rsqrt", variance + epsilon)
    result = ((x - mean) * factor).cast(data.dtype) * scale
    return result + bias if bias else result, mean.cast(stash_type), factor.cast(stash_type)


@imports("RMSNormalization", "SimplifiedLayerNormalization")
def rms_norm(
    b: Builder,
    data: Value,
    scale: Value,
    *,
    axis: int = -1,
    epsilon: float = EPSILON,
    stash_type: DType = DType.FLOAT32,
) -> Value:
    x, axes = _stashed(data, stash_type), range(normalize_axis(axis, data.rank), data.rank)
    square = b.op("mean", x * x, axis=axes, keepdims=True)
    return (x / b.op("sqrt", square + epsilon)).cast(data.dtype).cast(scale.dtype) * scale


@imports("InstanceNormalization")
def _instance_norm(
    b: Builder, data: Value, scale: Value, bias: Value, *, epsilon: float = EPSILON
) -> Value:
    return b.op("nn.instance_norm", data, scale, bias, epsilon=epsilon)


@imports("GroupNormalization")
def _group_norm(
    b: Builder,
    data: Value,
    scale: Value,
    bias: Value,
    *,
    node: Node,
    num_groups: int,
    epsilon: float = EPSILON,
    stash_type: DType = DType.FLOAT32,
) -> Value:
    if node.version < 21:  # a scale for each group, not for each channel
        each = static(data, 1, "the number of channels") // num_groups
        scale, bias = (b.op("repeat", vector, repeats=each, axis=0) for vector in (scale, bias))
    return b.op("nn.group_norm", data, scale, bias, num_groups=num_groups, epsilon=epsilon)


@imports("LpNormalization", wide=True)
def _lp_norm(b: Builder, x: Value, *, axis: int = -1, p: Literal[1, 2] = 2) -> Value:
    total = b.op("sum", b.op("abs", x) if p == 1 else x * x, axis=[axis], keepdims=True)
    norm = total if p == 1 else b.op("sqrt", total)
    return b.op("where", b.op("equal", norm, 0), 0, x / norm)


@imports("LRN")
def _lrn(
    b: Builder,
    data: Value,
    *,
    size: int,
    alpha: float = 1e-4,
    beta: float = 0.75,
    bias: float = 1.0,
) -> Value:
    return b.op("nn.lrn", data, size=size, alpha=alpha, beta=beta, bias=bias)
