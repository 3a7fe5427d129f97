"""Recognising attention as frontends spell it.

    scores = batch_matmul(q, k)                 (batch x heads, queries, keys)
    p      = softmax(scores * scale + mask)     perhaps seen as (batch, heads, queries, keys)
    result = batch_matmul(p, v)

A mask may also be a `where`, and PyTorch clears the NaN of a query that sees no key. The operands
are taken from before they were scaled, repeated and merged (heads.py), and are transposed into the
layout of `nn.attention`, which costs nothing: its kernel follows strides.

Two open sizes need not be equal, and either may be a 1 that is broadcast. So the result is
`lower.attention`, which broadcasts as these operators do.
"""

from typing import NamedTuple

import numpy as np

from relaylite.ir.dtypes import DType
from relaylite.ir.nodes import Program, Var, Vars
from relaylite.ir.operator import Op, OperandError
from relaylite.ir.refinement import says_more
from relaylite.ir.types import Dim, TensorType
from relaylite.ops.activations import Softmax
from relaylite.ops.binary import Add, Where
from relaylite.ops.lowered import BroadcastAttention, SplitHeads
from relaylite.ops.matmul import BatchMatmul
from relaylite.ops.shapes import Reshape
from relaylite.passes.base import Context, register
from relaylite.passes.lower.heads import HeadFinder, Stack, is_ordinary, splits_heads

_MERGE_HEADS = Reshape(newshape=(-3, -2))
_SWAP_HEADS = (0, 2, 1, 3)
_MOST_MASKS = 3


@register("lower.attention")
def lower_attention(program: Program, context: Context) -> Program:
    """Find attention among batched products and softmax, and make it one operator."""
    return _Recogniser().run(program)


class _Mask(NamedTuple):
    """An `add` or a `where`, and which of its operands the scores are."""

    op: Op
    args: Vars
    position: int


class _Scores(NamedTuple):
    query: Stack
    key: Stack
    scale: float
    masks: tuple[_Mask, ...]  # in the order in which they apply


def _matrices(var: Var, is_transposed: bool) -> Stack:
    return Stack(var, (0, 2, 1) if is_transposed else (0, 1, 2))


class _Recogniser(HeadFinder):
    def lower(self, op: Op, args: Vars, result: TensorType) -> Var | None:
        if isinstance(op, Reshape):
            found = self._split_again(op, args[0])
        elif isinstance(op, BatchMatmul) and not op.transpose_a and _all_float32(result, *args):
            found = self._mixed(args[0], _matrices(args[1], op.transpose_b))
        else:
            return None
        # A reshape may have fixed a size that the operands leave open, and so has to check it.
        return None if found is None or says_more(result, found.type) else found

    def _split_again(self, op: Reshape, merged: Var) -> Var | None:
        """Merging a batch with heads that lie apart would be a copy."""
        data = self.unmerged(merged) if merged.tensor.rank == 3 else None
        heads = data.tensor.shape[1] if data else None
        fits = isinstance(heads, int) and heads > 0 and splits_heads(op, merged.tensor, heads)
        return data if fits else None

    def _mixed(self, weights: Var, value: Stack) -> Var | None:
        weights = self._by_heads(weights)
        uncleared = self._before_clearing(weights)
        softmax = self.producer(uncleared or weights, Softmax)
        if not softmax or softmax[0].axis not in (-1, weights.tensor.rank - 1):
            return None
        masked = self._by_heads(softmax[1][0])
        heads = self._heads(masked)
        if self.use_count[weights] > 1 or not isinstance(heads, int) or heads == 0:
            return None
        if (scores := self._scores(masked, heads, ())) is None:
            return None
        try:
            mixed = self._attention(scores, value, heads, clears_nan=uncleared is not None)
        except OperandError:
            return None  # a fixed size does not fit the heads, which the run time will say
        return self.apply(_MERGE_HEADS, self.transposed(mixed, _SWAP_HEADS))

    def _heads(self, scores: Var) -> Dim:
        """Unmasked scores of rank 3 do not show where the batch ends, but the query may."""
        bare = self._product(scores, 1, ()) if scores.tensor.rank == 3 else None
        query = self.unmerged(bare.query.var) if bare else None
        if query and isinstance(query.tensor.shape[1], int):
            return query.tensor.shape[1]
        return scores.tensor.shape[-3]

    def _attention(self, scores: _Scores, value: Stack, heads: int, clears_nan: bool) -> Var:
        query = self.stack(scores.query, heads, scales=True, shares=False)
        for shares in (True, False):
            keys = self.stack(scores.key, heads, scales=True, shares=shares)
            values = self.stack(value, heads, scales=False, shares=shares)
            if keys.repeats == values.repeats:
                break
        scale = scores.scale * query.scale * keys.scale
        op = BroadcastAttention(
            scale=scale, heads=heads, repeats=keys.repeats, clears_nan=clears_nan
        )
        operands = [self._operand(stack, heads) for stack in (query, keys, values)]
        return self.apply(op, *operands, *self._bias(scores.masks), *self._seen(scores.masks))

    def _operand(self, stack: Stack, heads: int) -> Var:
        """The matrices as (batch, positions, heads, features)."""
        var = self.transposed(stack.var, stack.order)
        if len(stack.order) == 3:
            var = self.apply(SplitHeads(heads=heads), var)
        return self.transposed(var, _SWAP_HEADS)

    def _by_heads(self, var: Var) -> Var:
        """The value, from before a reshape that only merged batch and heads for one user."""
        is_merged = var.tensor.rank == 3 and self.use_count[var] <= 1
        return (self.unmerged(var) if is_merged else None) or var

    def _before_clearing(self, var: Var) -> Var | None:
        """p, if the value is where(isnan(p), 0, p) and nothing else uses p."""
        found = self.matched("%test = isnan(%p); where(%test, 0f, %p)", var)
        is_sole = found and self.use_count[found["test"]] <= 1 and self.use_count[found["p"]] <= 2
        return found["p"] if found and is_sole else None

    def _scores(self, var: Var, heads: int, later: tuple[_Mask, ...]) -> _Scores | None:
        """Only one mask may be added, since a sum of two would round otherwise."""
        if self.use_count[var] > 1 or len(later) > _MOST_MASKS:
            return None
        is_added = any(isinstance(mask.op, Add) for mask in later)
        if not (found := self.any_producer(var, (Where,) if is_added else (Where, Add))):
            return self._product(var, heads, later)
        op, args = found
        for position in (len(args) - 2, len(args) - 1):
            inner = args[position].tensor
            has_every_head = inner.rank == var.tensor.rank and inner.shape[-3] == heads
            masks = (_Mask(op, args, position), *later)
            if has_every_head and (scores := self._scores(args[position], heads, masks)):
                return scores
        return None

    def _product(self, var: Var, heads: int, masks: tuple[_Mask, ...]) -> _Scores | None:
        scale = 1.0
        while self.use_count[var] <= 1 and is_ordinary(scale):
            if scaled := self.unscaled(var):
                var, scale = scaled[0], scale * scaled[1]
            elif merged := self.unsplit(var, heads):
                var = merged
            elif (found := self.producer(var, BatchMatmul)) and _all_float32(var.tensor, *found[1]):
                op, (query, key) = found
                stacks = _matrices(query, op.transpose_a), _matrices(key, not op.transpose_b)
                return _Scores(*stacks, scale, masks)
            else:
                break
        return None

    def _bias(self, masks: tuple[_Mask, ...]) -> list[Var]:
        """What the masks make of scores of 0, if there are any."""
        bias = None
        for op, args, position in masks:
            if bias is None and isinstance(op, Add):
                bias = args[1 - position]
            else:
                scores = bias or self.constant(np.float32(0))
                bias = self.apply(op, *args[:position], scores, *args[position + 1 :])
        return [bias] if bias else []

    def _seen(self, masks: tuple[_Mask, ...]) -> list[Var]:
        """1 where every `where` keeps the score and 0 elsewhere, if there are any."""
        seen = None
        for op, args, position in masks:
            if isinstance(op, Where):
                choices = seen or self.constant(np.float32(1)), self.constant(np.float32(0))
                seen = self.apply(op, args[0], *(choices if position == 1 else choices[::-1]))
        return [seen] if seen else []


def _all_float32(result: TensorType, *operands: Var) -> bool:
    return all(type.dtype is DType.FLOAT32 for type in (result, *(var.tensor for var in operands)))
