"""Softmax, and the operators that apply a vector along one axis."""

from collections.abc import Sequence
from typing import ClassVar

from relaylite.ir.builder import Builder, Value
from relaylite.ir.dtypes import DType
from relaylite.ir.operator import Array, ArrayModule, Fusion, Op, Precision
from relaylite.ir.types import TensorType, TupleType, Type, is_number
from relaylite.ops import rules
from relaylite.ops.arrays import along
from relaylite.ops.reductions import accurate_sum
from relaylite.ops.registry import operator


def softmax(xp: ArrayModule, data: Array, axis: int) -> Array:
    if not data.size:
        return data
    powers = xp.exp(data - xp.max(data, axis=axis, keepdims=True))
    powers /= accurate_sum(xp, powers, (axis,), keepdims=True).astype(data.dtype)
    return powers


class SoftmaxBase(Op):
    axis: int = -1

    fusion = Fusion.OUT
    precision = Precision.NEVER

    def infer(self, data: TensorType) -> TensorType:
        rules.require_float("data", data)
        rules.normalize_axis(self.axis, data.rank)
        return data


@operator("nn.softmax")
class Softmax(SoftmaxBase):
    """exp(x) over its sum along one axis. Large inputs do not overflow."""

    def compute(self, xp: ArrayModule, data: Array) -> Array:
        return softmax(xp, data, self.axis)


@operator("nn.fast_softmax")
class FastSoftmax(Softmax, variant=True):
    """The same as `nn.softmax`; TVM used a rougher approximation."""


@operator("nn.log_softmax")
class LogSoftmax(SoftmaxBase):
    """The logarithm of `nn.softmax`, accurate where that rounds to 0."""

    def compute(self, xp: ArrayModule, data: Array) -> Array:
        if not data.size:
            return data
        shifted = data - xp.max(data, axis=self.axis, keepdims=True)
        # The peak's own 1 is kept out of the sum, where it would swallow small terms.
        is_peak = shifted == 0
        rest = accurate_sum(xp, xp.where(is_peak, 0, xp.exp(shifted)), (self.axis,), keepdims=True)
        ties = xp.sum(is_peak, axis=self.axis, keepdims=True) - 1
        return shifted - xp.log1p(rest + ties).astype(data.dtype)


class PerChannel(Op):
    """Every operand but the first is a vector along `axis` of the first."""

    axis: int = 1

    may_share: ClassVar[bool] = False  # whether a vector of one serves all channels

    def with_vectors(self, data: TensorType, **vectors: TensorType) -> TensorType:
        """The type of the data, made more precise by those of the vectors."""
        axis = rules.normalize_axis(self.axis, data.rank)
        length = data.shape[axis]
        for name, vector in vectors.items():
            rules.require_same_dtype(name, vector, data)
            if not (self.may_share and vector.shape == (1,)):
                [agreed] = rules.same_shape(name, vector.shape, [length])
                length = length if self.may_share and not vector.is_static else agreed
        return data.with_shape((*data.shape[:axis], length, *data.shape[axis + 1 :]))

    def has_fixed_lengths(self, data: Value, *vectors: Value) -> bool:
        """Otherwise the run time checks the lengths, where arithmetic would broadcast a 1."""
        return is_number(data.shape[self.axis]) and all(v.type.is_static for v in vectors)

    def infer_operands(self, operands: Sequence[Type | None]) -> Sequence[Type | None]:
        match operands:
            case [TensorType() as data, *vectors] if -data.rank <= self.axis < data.rank:
                vector = data.with_shape([data.shape[self.axis]])
                return [data, *(known or vector for known in vectors)]
        return operands


@operator("nn.bias_add")
class BiasAdd(PerChannel):
    """Add a vector along `axis`. One of size 1 is added to all."""

    fusion = Fusion.BROADCAST
    may_share = True

    def infer(self, data: TensorType, bias: TensorType) -> TensorType:
        return self.with_vectors(data, bias=bias)

    def compute(self, xp: ArrayModule, data: Array, bias: Array) -> Array:
        return data + along(bias, self.axis, data.ndim)

    def decompose(self, b: Builder, data: Value, bias: Value) -> Value | None:
        if not self.has_fixed_lengths(data, bias):
            return None
        return data + bias.along(self.axis, data.rank)


@operator("nn.prelu")
class Prelu(PerChannel):
    """Keep positive elements and scale the others by slopes along `axis`, or by one for all."""

    fusion = Fusion.BROADCAST
    may_share = True

    def infer(self, data: TensorType, alpha: TensorType) -> TensorType:
        rules.require(data.dtype is not DType.BOOL, "data", "expected numbers, found bool")
        return self.with_vectors(data, alpha=alpha)

    def compute(self, xp: ArrayModule, data: Array, alpha: Array) -> Array:
        return xp.where(data > 0, data, data * along(alpha, self.axis, data.ndim))

    def decompose(self, b: Builder, data: Value, alpha: Value) -> Value | None:
        if not self.has_fixed_lengths(data, alpha):
            return None
        slopes = alpha.along(self.axis, data.rank)
        return b.op("where", data > 0, data, data * slopes)


@operator("nn.dropout")
class Dropout(Op):
    """Dropout at inference: the data unchanged, and a mask of ones."""

    rate: float = 0.5

    widen = False

    def infer(self, data: TensorType) -> TupleType:
        rules.require(0 <= self.rate <= 1, "rate", f"expected 0 to 1, found {self.rate}")
        return TupleType((data, data))

    def compute(self, xp: ArrayModule, data: Array) -> tuple[Array, Array]:
        return data, xp.ones(data.shape, data.dtype)

    def decompose(self, b: Builder, data: Value) -> tuple[Value, Value]:
        return data, b.op("ones_like", data)
