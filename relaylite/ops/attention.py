"""Scaled dot-product attention."""

import math

from relaylite.ir.dtypes import DType
from relaylite.ir.operator import Array, ArrayModule, OperandError
from relaylite.ir.types import Dim, Shape, TensorType, format_shape, is_number
from relaylite.ops import rules
from relaylite.ops.activations import softmax
from relaylite.ops.arrays import convert
from relaylite.ops.matmul import Product, multiply_matrices
from relaylite.ops.registry import operator

# How many scores exist at a time.
_SCORE_ELEMENTS = 1 << 24


@operator("nn.attention")
class Attention(Product):
    """softmax(query . key * scale + bias) . value, laid out (batch, sequence, heads, head size).

    `scale=None` is 1 / sqrt(head size). Key and value may have fewer heads, each shared by a run
    of adjacent query heads. The bias broadcasts to (batch, heads, queries, keys), and may be
    float32 beside half operands. With `causal`, query i sees keys 0 to i.
    """

    scale: float | None = None
    causal: bool = False

    wide_operands = (3,)

    def factor(self, head_size: int) -> float:
        """What the scores are multiplied by."""
        return 1 / math.sqrt(head_size or 1) if self.scale is None else float(self.scale)

    def infer(
        self, query: TensorType, key: TensorType, value: TensorType, bias: TensorType | None = None
    ) -> TensorType:
        for name, operand in (("query", query), ("key", key), ("value", value)):
            rules.require_rank(name, operand, 4)
            rules.require_float(name, operand)
            rules.require_same_dtype(name, operand, query)
        batch, queries, heads, size = query.shape
        batch = rules.same_dim("key", key.shape[0], batch, "a batch of")
        rules.same_dim("key", key.shape[3], size, "a head size of")
        batch = rules.same_dim("value", value.shape[0], batch, "a batch of")
        keys = rules.same_dim("value", value.shape[1], key.shape[1], "a sequence of")
        _require_sharing(heads, rules.same_dim("value", value.shape[2], key.shape[2], "heads ="))
        if bias is not None:
            if not (query.dtype.is_half and bias.dtype is DType.FLOAT32):
                rules.require_same_dtype("bias", bias, query)
            _require_broadcast(bias.shape, (batch, heads, queries, keys))
        result = TensorType((batch, queries, heads, value.shape[3]), self.out_dtype or query.dtype)
        rules.require_float("out_dtype", result)
        return result

    def multiply_adds(self, result: TensorType, query: TensorType, *others: TensorType) -> int:
        """Those of both products, whether or not a mask hides some."""
        return (math.prod(query.sizes) + math.prod(result.sizes)) * others[0].sizes[1]

    def compute(
        self, xp: ArrayModule, query: Array, key: Array, value: Array, bias: Array | None = None
    ) -> Array:
        return self.attend(xp, query, key, value, bias)

    def weights(self, xp: ArrayModule, scores: Array) -> Array:
        return softmax(xp, scores, -1)

    def attend(
        self,
        xp: ArrayModule,
        query: Array,
        key: Array,
        value: Array,
        bias: Array | None = None,
        seen: Array | None = None,
    ) -> Array:
        """Where `seen` is 0, the bias alone is the score."""
        query, key, value = self.factors(xp, query, key, value)
        (batch, queries, heads, size), (_, keys, shared, width) = query.shape, value.shape
        result = xp.zeros((batch, queries, heads, width), query.dtype)
        if not (result.size and keys):
            return result
        if bias is not None:
            bias = xp.broadcast_to(
                convert(xp, bias, DType.of(query)), (batch, heads, queries, keys)
            )
        if seen is not None:
            seen = xp.broadcast_to(seen != 0, (batch, heads, queries, keys))
        key, value = key.transpose(0, 2, 3, 1), value.transpose(0, 2, 1, 3)
        step = max(1, _SCORE_ELEMENTS // (batch * heads * keys))
        for start in range(0, queries, step):
            stop = min(start + step, queries)
            # The queries of all heads that share a key are the rows of one matrix.
            stacked = (batch, shared, heads // shared * (stop - start))
            rows = query[:, start:stop].transpose(0, 2, 1, 3).reshape(*stacked, size)
            scores = multiply_matrices(xp, rows, key).reshape(batch, heads, stop - start, keys)
            scores *= self.factor(size)
            if seen is not None:
                scores = xp.where(seen[:, :, start:stop], scores, 0)
            if bias is not None:
                scores += bias[:, :, start:stop]
            if self.causal:
                is_past = xp.arange(keys) <= xp.arange(start, stop)[:, None]
                scores = xp.where(is_past, scores, -math.inf)
            mixed = multiply_matrices(xp, self.weights(xp, scores).reshape(*stacked, keys), value)
            result[:, start:stop] = mixed.reshape(batch, heads, -1, width).transpose(0, 2, 1, 3)
        return result


def _require_sharing(heads: Dim, shared: Dim) -> None:
    if is_number(heads) and is_number(shared) and heads != shared:
        problem = f"expected a number of heads that divides the query's {heads}, found {shared}"
        rules.require(shared > 0 and heads % shared == 0, "key", problem)


def _require_broadcast(bias: Shape, scores: Shape) -> None:
    pairs = zip(reversed(bias), reversed(scores))
    clash = any(is_number(a) and is_number(b) and a not in (1, b) for a, b in pairs)
    if clash or len(bias) > len(scores):
        wanted = f"a shape that broadcasts to {format_shape(scores)}"
        raise OperandError("bias", f"expected {wanted}, found {format_shape(bias)}")
