"""Launching attention.cuh."""

from collections.abc import Sequence
from typing import NamedTuple

from relaylite.ir.dtypes import DType
from relaylite.ir.guards import surely_equal
from relaylite.ir.types import TensorType, is_number
from relaylite.ops.attention import Attention
from relaylite.ops.lowered import BroadcastAttention
from relaylite.planning.draft import Draft
from relaylite.planning.maps import call_of
from relaylite.planning.stages import Stage
from relaylite.planning.views import View
from relaylite.targets.cuda.fields import (
    BLOCK,
    SIDE,
    TILE_KEYS,
    AttentionFields,
    Divisor,
    Mixture,
    positions,
)
from relaylite.targets.cuda.launches import ceil_div, grid_launch
from relaylite.targets.cuda.source import CudaSource
from relaylite.targets.operands import NO_MASK, Heads, attention_operands

# About the blocks that a large GPU runs at once. Work is cut finer until there are so many.
ENOUGH_BLOCKS = 256
_TALL = 4  # rows for each thread, where that leaves enough blocks; otherwise one
_LEAST_SHARE = 4 * TILE_KEYS  # of the keys for a part, where even that does not


class _Cut(NamedTuple):
    """How attention is cut into blocks."""

    own_rows: int  # of a thread
    row_tiles: int
    value_tiles: int
    parts: int  # of the keys
    blocks: int

    @classmethod
    def of(cls, query: View, value: View, own_columns: int) -> "_Cut":
        (batches, queries, heads, _), (_, keys, shared, width) = query.shape, value.shape
        rows, value_tiles = heads // shared * queries, ceil_div(width, SIDE * own_columns)
        stacks = batches * shared * value_tiles
        is_tall = rows > SIDE and stacks * ceil_div(rows, SIDE * _TALL) >= ENOUGH_BLOCKS
        own_rows = _TALL if is_tall else 1
        row_tiles = ceil_div(rows, SIDE * own_rows)
        blocks, parts = stacks * row_tiles, 1
        if keys >= 2 * _LEAST_SHARE and blocks < ENOUGH_BLOCKS:
            parts = min(keys // _LEAST_SHARE, 2 * ENOUGH_BLOCKS // blocks)
        return cls(own_rows, row_tiles, value_tiles, parts, blocks * parts)


def _columns(value: TensorType) -> int:
    """The features of a value for each thread. Wider values take several blocks."""
    width = value.shape[-1]
    return next((n for n in (2, 4) if width <= n * SIDE), 8) if is_number(width) else 4


class AttentionLauncher:
    """One kernel; and a second that merges the parts, if few queries go over many keys."""

    def __init__(self, source: CudaSource, stage: Stage) -> None:
        assert stage.anchor is not None
        call, self._result = call_of(stage.anchor), stage.result
        assert isinstance(call.op, Attention)
        self._op, self._args, self._columns = call.op, call.args, _columns(call.args[2].tensor)
        stored, _, _, *masks = (arg.tensor.dtype for arg in call.args)
        bias, seen, *_ = *masks, stored, stored
        out = stage.result.tensor.dtype
        self._by_rows = {
            rows: source.kernel("Attention", stored, bias, seen, out, rows, self._columns)
            for rows in (1, _TALL)
        }
        self._merge = source.kernel("MergeParts", out)

    def __call__(self, draft: Draft) -> View:
        operands = attention_operands(self._op, list(map(draft.view, self._args)))
        cut = _Cut.of(operands[0], operands[2], self._columns)
        out = draft.allocate(draft.tensor(self._result))
        *rows, width = out.shape
        sums = TensorType((*rows, cut.parts, width + 2), DType.FLOAT32)
        partial = None if surely_equal(cut.parts, 1) else draft.allocate(sums)
        clears_nan = isinstance(self._op, BroadcastAttention) and self._op.clears_nan
        mixture = Mixture(Divisor.of(width), Divisor.of(cut.parts), clears_nan, partial, out)
        given = self._fields(operands, cut, mixture._replace(out=None) if partial else mixture)
        name, written = self._by_rows[cut.own_rows], partial or out
        draft.steps.append(grid_launch(name, cut.blocks, given, out.size, [], [written]))
        if partial:
            blocks = ceil_div(out.size, BLOCK)
            draft.steps.append(grid_launch(self._merge, blocks, mixture, out.size, [], [out]))
        return out

    def _fields(self, operands: Sequence[View], cut: _Cut, mixture: Mixture) -> AttentionFields:
        query, key, value, *masks = operands
        (batches, queries, heads, size), (_, keys, shared, _) = query.shape, key.shape
        spread = [mask.broadcast_to((batches, heads, queries, keys)) for mask in masks]
        bias, seen, *_ = *[Heads(mask, *mask.strides) for mask in spread], NO_MASK, NO_MASK
        return AttentionFields(
            query=Heads.of(query),
            key=Heads.of(key),
            value=Heads.of(value),
            bias=bias,
            seen=seen,
            mixture=mixture,
            shared_heads=Divisor.of(shared),
            heads_per_key=Divisor.of(heads // shared),
            row_tiles=Divisor.of(cut.row_tiles),
            value_tiles=Divisor.of(cut.value_tiles),
            queries=queries,
            keys=positions(keys),
            share=ceil_div(keys, cut.parts),
            size=positions(size),
            causal=self._op.causal,
            scale=self._op.factor(size),
        )
