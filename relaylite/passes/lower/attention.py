"""Recognising attention as frontends spell it.

    scores = batch_matmul(q, k)                 (batch x heads, queries, keys)
    p      = softmax(scores * scale + mask)     perhaps seen as (batch, heads, queries, keys)
    result = batch_matmul(p, v)

The operands are reshaped and transposed into the layout of `nn.attention`. That undoes what the
frontend did to them, and costs nothing either way: its kernel follows strides.

Two open sizes need not be equal, and either may be a 1 that is broadcast. So the result is
`lower.attention`, which broadcasts as these operators do.
"""

import math
from typing import NamedTuple

from relaylite.ir.dtypes import DType
from relaylite.ir.nodes import Program, Var, Vars
from relaylite.ir.operator import Op, OperandError
from relaylite.ir.types import TensorType
from relaylite.ops.activations import Softmax
from relaylite.ops.binary import Add, Divide, Multiply
from relaylite.ops.lowered import BroadcastAttention, SplitHeads
from relaylite.ops.matmul import BatchMatmul
from relaylite.ops.shapes import Reshape
from relaylite.passes.base import Context, register
from relaylite.passes.lower.patterns import Lowering, either_way
from relaylite.passes.refinement import says_more

# Entries of `newshape` that keep open sizes open.
_COPY_REST, _MERGE, _SPLIT = -2, -3, -4
_SWAP_HEADS = (0, 2, 1, 3)


@register("lower.attention")
def lower_attention(program: Program, context: Context) -> Program:
    """Find attention among batched products and softmax, and make it one operator."""
    return _Recogniser().run(program)


class _Scores(NamedTuple):
    product: BatchMatmul
    query: Var
    key: Var
    scale: float
    bias: Var | None


class _Recogniser(Lowering):
    def lower(self, op: Op, args: Vars, result: TensorType) -> Var | None:
        if not isinstance(op, BatchMatmul) or op.transpose_a or not _all_float32(result, *args):
            return None
        weights = self._ungrouped(args[0])
        softmax = self.sole_producer(weights, Softmax)
        if not softmax or softmax[0].axis not in (-1, weights.tensor.rank - 1):
            return None
        heads = weights.tensor.shape[-3]
        scores = self._scores(softmax[1][0])
        if scores is None or not isinstance(heads, int) or heads == 0:
            return None
        try:
            mixed = self._attention(scores, args[1], op.transpose_b, heads)
        except OperandError:
            return None  # a fixed size does not fit the heads, which the run time will say
        # A reshape may have fixed a size that the operands leave open, and so has to check it.
        return None if says_more(result, mixed.type) else mixed

    def _attention(self, scores: _Scores, value: Var, is_transposed: bool, heads: int) -> Var:
        operands = [
            self._by_head(scores.query, heads, scores.product.transpose_a),
            self._by_head(scores.key, heads, not scores.product.transpose_b),
            self._by_head(value, heads, is_transposed),
        ]
        bias = [scores.bias] if scores.bias else []
        mixed = self.apply(BroadcastAttention(scale=scores.scale, heads=heads), *operands, *bias)
        return self.apply(
            Reshape(newshape=(_MERGE, _COPY_REST)), self.transposed(mixed, _SWAP_HEADS)
        )

    def _ungrouped(self, var: Var) -> Var:
        """The value, from before any reshape that only splits or merges batch and heads."""
        found = self.sole_producer(var, Reshape)
        if not found:
            return var
        (op, (operand,)), shape = found, var.tensor.shape
        if {operand.tensor.rank, len(shape)} != {3, 4}:
            return var
        by_sizes = operand.tensor.shape[-2:] == shape[-2:] and all(
            isinstance(d, int) for d in shape[-2:]
        )
        return operand if by_sizes or _groups_only(op.newshape) else var

    def _scores(self, var: Var) -> _Scores | None:
        added = self.sole_producer(var, Add)
        if not added:
            return self._scaled(var, None)
        for scores, bias in either_way(added[1]):
            has_every_head = scores.tensor.shape[-3:-2] == var.tensor.shape[-3:-2]
            fits = has_every_head and scores.tensor.rank == var.tensor.rank
            if fits and (found := self._scaled(scores, bias)):
                return found
        return None

    def _scaled(self, var: Var, bias: Var | None) -> _Scores | None:
        var, scale = self._unscaled(var)
        var, inner_scale = self._unscaled(self._ungrouped(var))
        product = self.sole_producer(var, BatchMatmul)
        if not product or not _all_float32(var.tensor, *product[1]):
            return None
        return _Scores(product[0], product[1][0], product[1][1], scale * inner_scale, bias)

    def _unscaled(self, var: Var) -> tuple[Var, float]:
        """The value from before it was scaled by an ordinary number, and that factor."""
        divided, multiplied = self.sole_producer(var, Divide), self.sole_producer(var, Multiply)
        for data, operand in (
            [divided[1]] if divided else either_way(multiplied[1]) if multiplied else ()
        ):
            number = self.number(operand)
            if number and math.isfinite(number) and 1e-6 < abs(number) < 1e6:
                return data, 1 / number if divided else number
        return var, 1.0

    def _by_head(self, var: Var, heads: int, is_transposed: bool) -> Var:
        """(batch x heads, positions, features) as (batch, positions, heads, features)."""
        if is_transposed:
            var = self.transposed(var, (0, 2, 1))
        return self.transposed(self.apply(SplitHeads(heads=heads), var), _SWAP_HEADS)


def _groups_only(codes: tuple[int, ...]) -> bool:
    """Whether reshape codes merge or split the first axis, and copy the others."""
    rest = codes[1:] if codes[0] == _MERGE else codes[3:] if codes[0] == _SPLIT else None
    return rest in ((0, 0), (_COPY_REST,))


def _all_float32(result: TensorType, *operands: Var) -> bool:
    return all(type.dtype is DType.FLOAT32 for type in (result, *(var.tensor for var in operands)))
