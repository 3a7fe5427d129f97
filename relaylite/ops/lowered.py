"""Operators that only the `lower.*` passes make."""

from typing import Any, Literal

from relaylite.ir.dtypes import DType
from relaylite.ir.operator import Array, ArrayModule, Fusion, Op, Precision
from relaylite.ir.scalar import CScalar
from relaylite.ir.types import Shape, TensorType, TupleType, is_number
from relaylite.ops import rules, sizes
from relaylite.ops.activations import LogSoftmax, Softmax
from relaylite.ops.arrays import convert
from relaylite.ops.attention import Attention
from relaylite.ops.convolution import Conv1d, Conv2d
from relaylite.ops.joining import Concatenate
from relaylite.ops.normalization import Norm
from relaylite.ops.reductions import accurate_sum
from relaylite.ops.registry import operator
from relaylite.ops.shapes import Reshaping
from relaylite.ops.unary import LeakyRelu, Unary


@operator("lower.winograd_conv2d")
class WinogradConv2d(Conv2d, variant=True):
    """`nn.conv2d`, to be computed in Winograd tiles of `tile` x `tile` results."""

    tile: Literal[2, 4] = 4


@operator("lower.winograd_conv1d")
class WinogradConv1d(Op):
    """`nn.conv1d` of stride 1 with channels last, of the data's `nn.leaky_relu` with `slope`."""

    dilation: int = 1
    padding: tuple[int, ...] = (0, 0)
    slope: float = 1.0

    fusion = Fusion.OUT
    heavy = True

    def convolution(self) -> Conv1d:
        return Conv1d(
            dilation=(self.dilation,), padding=self.padding, data_layout="NWC", kernel_layout="OIW"
        )

    def infer(self, data: TensorType, weight: TensorType) -> TensorType:
        rules.require_dtype("data", data, DType.FLOAT32)
        return self.convolution().infer(data, weight)

    def multiply_adds(self, *types: TensorType) -> int:
        return self.convolution().multiply_adds(*types)

    def compute(self, xp: ArrayModule, data: Array, weight: Array) -> Array:
        return self.convolution().compute(xp, LeakyRelu(alpha=self.slope).compute(xp, data), weight)


@operator("lower.softmax")
class RowSoftmax(Softmax, variant=True):
    """`nn.softmax`, fused with what comes before it rather than with what comes after."""

    fusion = Fusion.REDUCE


@operator("lower.log_softmax")
class RowLogSoftmax(LogSoftmax, variant=True):
    """`nn.log_softmax`, fused with what comes before it rather than with what comes after."""

    fusion = Fusion.REDUCE


@operator("lower.rms_norm")
class RmsNorm(Norm):
    """x / sqrt(mean(x * x) + epsilon) * gamma + beta, over the one axis `axis`."""

    axis: int = -1

    precision = Precision.NEVER

    def infer(self, data: TensorType, gamma: TensorType, beta: TensorType) -> TensorType:
        rules.require_float("data", data)
        return self.with_vectors(data, gamma=gamma, beta=beta)

    def compute(self, xp: ArrayModule, data: Array, gamma: Array, beta: Array) -> Array:
        squares = accurate_sum(xp, xp.square(data), (self.axis % data.ndim,), True)
        spread = xp.sqrt(squares / data.shape[self.axis] + float(self.epsilon))
        return self.adjusted(data / spread.astype(data.dtype), gamma, beta)


@operator("lower.round_to")
class RoundTo(Unary):
    """Round float32 to the nearest value of a half-precision `dtype`, and keep it in float32."""

    dtype: DType

    def infer(self, data: TensorType) -> TensorType:
        rules.require(data.dtype is DType.FLOAT32, "data", f"expected float32, found {data.dtype}")
        rules.require(self.dtype.is_half, "dtype", "expected float16 or bfloat16")
        return data

    def compute(self, xp: ArrayModule, data: Array) -> Array:
        return convert(xp, convert(xp, data, self.dtype), DType.FLOAT32)

    def scalar(self, c: CScalar, data: str) -> str:
        return f"rl_to_{self.dtype}({data})"


@operator("lower.append")
class Append(Op):
    """`concatenate` of what a loop has collected and one more piece, which a plan does in place."""

    axis: int
    in_front: bool = False

    widen = False

    def infer(self, collected: TensorType, piece: TensorType) -> TensorType:
        return Concatenate(axis=self.axis).infer(TupleType(self.in_order(collected, piece)))

    def compute(self, xp: ArrayModule, collected: Array, piece: Array) -> Array:
        return xp.concatenate(self.in_order(collected, piece), axis=self.axis)

    def in_order(self, collected: Any, piece: Any) -> tuple[Any, Any]:
        return (piece, collected) if self.in_front else (collected, piece)


@operator("lower.nonempty")
class NonEmpty(Reshaping):
    """The operand of a global pool, which unlike a reduction refuses an empty `axis`."""

    axis: tuple[int, ...]

    def infer(self, data: TensorType) -> TensorType:
        extents = [data.shape[axis] for axis in rules.normalize_axes(self.axis, data.rank)]
        rules.require(
            0 not in extents, "data", "expected elements to pool, found an axis of size 0"
        )
        return data


@operator("lower.split_heads")
class SplitHeads(Reshaping):
    """A stack of matrices as (batch, `heads`, rows, columns). A lone one is left to broadcast."""

    heads: int

    def infer(self, data: TensorType) -> TensorType:
        rules.require_rank("data", data, 3)
        sizes.require_at_least("heads", self.heads, 1)
        count, *matrix = data.shape
        if not is_number(count):
            return data.with_shape((None, 1 if self.heads == 1 else None, *matrix))
        heads = 1 if count == 1 else self.heads
        return data.with_shape((sizes.quotient("data", count, heads), heads, *matrix))


@operator("lower.attention")
class BroadcastAttention(Attention, variant=True):
    """`nn.attention` of `heads` heads, which stretches a size of 1 as its spelled-out form does.

    So it takes whatever the batched products and the sum with the bias take, at any open size.
    Each head of key and value stands for `repeats` adjacent ones. Where `seen` is 0, the bias alone
    is the score. With `clears_nan`, weights that are NaN count as 0.
    """

    heads: int
    repeats: int = 1
    clears_nan: bool = False

    def stretched(self, *operands: TensorType) -> tuple[Shape, Shape, Shape]:
        """The shapes of query, key and value, once they are broadcast."""
        for name, operand in zip(("query", "key", "value"), operands):
            rules.require_rank(name, operand, 4)
        sizes.require_at_least("repeats", self.repeats, 1)
        query, key, value, *masks = (operand.shape for operand in operands)
        products = _stacks(query, self._repeated(key))
        rules.same_dim("key", products[1], self.heads, "heads =")
        scores = (products[0], self.heads, query[1], key[1])
        *_, batch, _, queries, keys = rules.broadcast_shapes(scores, *masks)
        batch, _ = _stacks((batch, queries, self.heads, keys), self._repeated(value))
        shared = sizes.quotient("heads", self.heads, self.repeats)
        return (
            (batch, queries, self.heads, query[3]),
            (batch, keys, shared, key[3]),
            (batch, value[1], shared, value[3]),
        )

    def _repeated(self, shape: Shape) -> Shape:
        return (*shape[:2], rules.product((shape[2], self.repeats)), shape[3])

    def infer(
        self,
        query: TensorType,
        key: TensorType,
        value: TensorType,
        bias: TensorType | None = None,
        seen: TensorType | None = None,
    ) -> TensorType:
        masks = [mask for mask in (bias, seen) if mask]
        shapes = self.stretched(query, key, value, *masks)
        query, key, value = map(TensorType.with_shape, (query, key, value), shapes)
        if seen:
            super().infer(query, key, value, seen)
        return super().infer(query, key, value, bias)

    def compute(
        self,
        xp: ArrayModule,
        query: Array,
        key: Array,
        value: Array,
        bias: Array | None = None,
        seen: Array | None = None,
    ) -> Array:
        given = [array for array in (query, key, value, bias, seen) if array is not None]
        shapes = self.stretched(*[TensorType(array.shape, DType.of(array)) for array in given])
        query, key, value = map(xp.broadcast_to, given, shapes)
        return self.attend(xp, query, key, value, bias, seen)

    def weights(self, xp: ArrayModule, scores: Array) -> Array:
        weights = super().weights(xp, scores)
        return xp.where(xp.isnan(weights), 0, weights) if self.clears_nan else weights


def _stacks(lhs: Shape, rhs: Shape) -> Shape:
    """The batch and the heads of a product. Only a stack of one matrix is stretched."""
    counts = [rules.product(shape[:3:2]) for shape in (lhs, rhs)]
    rules.broadcast_shapes(*[(count,) for count in counts])
    return rules.broadcast_shapes(lhs[:3:2], rhs[:3:2])
