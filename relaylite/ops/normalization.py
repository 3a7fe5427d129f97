"""Operators that scale a tensor by statistics, given or its own."""

import math

from relaylite.ir.builder import Builder, Value
from relaylite.ir.operator import Array, ArrayModule, Fusion, Op, Precision, printed
from relaylite.ir.types import TensorType, TupleType
from relaylite.ops import rules, sizes
from relaylite.ops.activations import PerChannel
from relaylite.ops.arrays import along
from relaylite.ops.reductions import Mean, accurate_sum
from relaylite.ops.registry import operator
from relaylite.ops.shapes import COPY, COPY_REST, MERGE, SPLIT
from relaylite.ops.windows import Slide, fold_windows


class Norm(PerChannel):
    """`scale=False` ignores gamma and `center=False` ignores beta."""

    epsilon: float = 1e-5
    center: bool = True
    scale: bool = True

    def adjusted(self, result: Array, gamma: Array, beta: Array) -> Array:
        """`result`, scaled and shifted in place."""
        if self.scale:
            result *= along(gamma, self.axis, result.ndim)
        if self.center:
            result += along(beta, self.axis, result.ndim)
        return result


@operator("nn.batch_norm")
class BatchNorm(Norm):
    """(x - mean) / sqrt(variance + epsilon) * gamma + beta, with vectors along `axis`.

    The result is that, the mean and the variance. `scale=False` ignores gamma and `center=False`
    ignores beta, here and in the other norms.
    """

    fusion = Fusion.OUT

    def infer(
        self,
        data: TensorType,
        gamma: TensorType,
        beta: TensorType,
        mean: TensorType,
        variance: TensorType,
    ) -> TupleType:
        rules.require_float("data", data)
        result = self.with_vectors(data, gamma=gamma, beta=beta, mean=mean, variance=variance)
        vector = result.with_shape([result.shape[self.axis]])
        return TupleType((result, vector, vector))

    def compute(
        self, xp: ArrayModule, data: Array, gamma: Array, beta: Array, mean: Array, variance: Array
    ) -> tuple[Array, Array, Array]:
        factor = (gamma if self.scale else 1) / xp.sqrt(variance + float(self.epsilon))
        result = data - along(mean, self.axis, data.ndim)
        result *= along(factor, self.axis, data.ndim)
        if self.center:
            result += along(beta, self.axis, data.ndim)
        return result, mean, variance

    def decompose(self, b: Builder, data: Value, *vectors: Value) -> tuple[Value, ...] | None:
        if not self.has_fixed_lengths(data, *vectors):
            return None
        wide, gamma, beta, mean, variance = (value.widened() for value in (data, *vectors))
        scale = (gamma if self.scale else 1) / b.op("sqrt", variance + self.epsilon)
        shift = (beta if self.center else 0) - mean * scale
        scale, shift = (vector.along(self.axis, data.rank) for vector in (scale, shift))
        return (wide * scale + shift).cast(data.dtype), *vectors[2:]


class MeasuredNorm(Norm):
    """A norm by the mean and the biased variance of the data itself."""

    precision = Precision.NEVER

    def grouped(self, data: Array, axis: int) -> Array:
        """The data in the shape in which it is measured."""
        return data

    def measured_axes(self, axis: int, rank: int) -> tuple[int, ...]:
        """The axes of the grouped data over which statistics are taken."""
        return tuple(other for other in range(1, rank) if other != axis)

    def infer(self, data: TensorType, gamma: TensorType, beta: TensorType) -> TensorType:
        rules.require_float("data", data)
        return self.with_vectors(data, gamma=gamma, beta=beta)

    def compute(self, xp: ArrayModule, data: Array, gamma: Array, beta: Array) -> Array:
        if not data.size:
            return data
        groups = self.grouped(data, self.axis % data.ndim)
        axes = self.measured_axes(self.axis % data.ndim, groups.ndim)
        count = math.prod(groups.shape[axis] for axis in axes)
        result = groups - (accurate_sum(xp, groups, axes, True) / count).astype(data.dtype)
        variance = accurate_sum(xp, xp.square(result), axes, True) / count
        result /= xp.sqrt(variance + float(self.epsilon)).astype(data.dtype)
        return self.adjusted(result.reshape(data.shape), gamma, beta)

    def decompose(self, b: Builder, data: Value, gamma: Value, beta: Value) -> Value | None:
        if not self.has_fixed_lengths(data, gamma, beta):
            return None
        axis, dtype = self.axis % data.rank, data.dtype
        data, gamma, beta = data.widened(), gamma.widened(), beta.widened()
        result = self.standardized(b, data, axis)
        if self.scale:
            result *= gamma.along(axis, data.rank)
        if self.center:
            result += beta.along(axis, data.rank)
        return result.cast(dtype)

    def standardized(self, b: Builder, data: Value, axis: int) -> Value:
        """The data less its mean, over its deviation."""
        mean = Mean(axis=self.measured_axes(axis, data.rank), keepdims=True)
        centred = data - b.op(mean, data)
        return centred / b.op("sqrt", b.op(mean, centred * centred) + self.epsilon)


@operator("nn.layer_norm")
class LayerNorm(MeasuredNorm):
    """Normalize by the mean and the biased variance over the one axis `axis`."""

    axis: int = -1

    def measured_axes(self, axis: int, rank: int) -> tuple[int, ...]:
        return (axis,)


@operator("nn.instance_norm")
class InstanceNorm(MeasuredNorm):
    """Normalize by the mean and the biased variance over all axes but the first and `axis`."""


@operator("nn.group_norm")
class GroupNorm(MeasuredNorm):
    """Normalize each of `num_groups` groups of adjacent channels, for each batch entry."""

    num_groups: int = 0

    def infer(self, data: TensorType, gamma: TensorType, beta: TensorType) -> TensorType:
        result, groups = super().infer(data, gamma, beta), self.num_groups
        sizes.require_at_least("num_groups", groups, 1)
        sizes.quotient("channels of data", result.shape[self.axis], groups)
        return result

    def grouped(self, data: Array, axis: int) -> Array:
        return data.reshape(*data.shape[:axis], self.num_groups, -1, *data.shape[axis + 1 :])

    def standardized(self, b: Builder, data: Value, axis: int) -> Value:
        leading = (COPY,) * axis
        groups = b.op("reshape", data, newshape=(*leading, SPLIT, self.num_groups, -1, COPY_REST))
        groups = super().standardized(b, groups, axis)
        return b.op("reshape", groups, newshape=(*leading, MERGE, COPY_REST))


@operator("nn.l2_normalize")
class L2Normalize(Op):
    """x / sqrt(max(sum of x^2, eps)), summed over the list `axis`; None means every axis."""

    eps: float
    axis: tuple[int, ...] | None = printed(None)

    precision = Precision.NEVER

    def axes(self, rank: int) -> tuple[int, ...]:
        return rules.normalize_axes(range(rank) if self.axis is None else self.axis, rank)

    def infer(self, data: TensorType) -> TensorType:
        rules.require_float("data", data)
        self.axes(data.rank)
        return data

    def compute(self, xp: ArrayModule, data: Array) -> Array:
        total = accurate_sum(xp, xp.square(data), self.axes(data.ndim), keepdims=True)
        return data / xp.sqrt(xp.maximum(total, float(self.eps))).astype(data.dtype)

    def decompose(self, b: Builder, data: Value) -> Value:
        wide = data.widened()
        squares = b.op("sum", wide * wide, axis=self.axes(data.rank), keepdims=True)
        return (wide / b.op("sqrt", b.op("maximum", squares, self.eps))).cast(data.dtype)


@operator("nn.lrn")
class Lrn(Op):
    """x / (bias + alpha / size * sum of x^2)^beta, over a centred window of odd `size`."""

    size: int = 5
    axis: int = 1
    bias: float = 2.0
    alpha: float = 0.0001
    beta: float = 0.75

    precision = Precision.NEVER

    def infer(self, data: TensorType) -> TensorType:
        rules.require_float("data", data)
        rules.normalize_axis(self.axis, data.rank)
        odd = self.size > 0 and self.size % 2 == 1
        rules.require(odd, "size", f"expected a positive odd number, found {self.size}")
        return data

    def compute(self, xp: ArrayModule, data: Array) -> Array:
        axis, slide = self.axis % data.ndim, Slide(1, 1, self.size // 2, self.size // 2)
        total = fold_windows(xp, xp.square(data), axis, slide, self.size, data.shape[axis], None)
        return data / (float(self.bias) + self.alpha / self.size * total) ** float(self.beta)
