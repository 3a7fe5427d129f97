"""Launching product.c and attention.c."""

import math
from collections.abc import Sequence
from typing import Generic, TypeVar

from relaylite.ir.operator import Op
from relaylite.ops.attention import Attention
from relaylite.ops.lowered import BroadcastAttention
from relaylite.ops.matmul import BatchMatmul, ByMatrix
from relaylite.planning.draft import Draft
from relaylite.planning.maps import call_of
from relaylite.planning.stages import Stage
from relaylite.planning.views import View
from relaylite.targets.cpu import fields
from relaylite.targets.cpu.fields import Layout
from relaylite.targets.cpu.library import Library
from relaylite.targets.cpu.output import Destination, Epilogue
from relaylite.targets.operands import NO_MASK, Heads, attention_operands, swapped

OpT = TypeVar("OpT", bound=Op)


class AnchorLauncher(Generic[OpT]):
    """The launcher of a hand-written kernel. `needs` names the library that has it."""

    needs = "products"
    op: OpT

    def __init__(self, library: Library, stage: Stage) -> None:
        assert stage.anchor is not None
        self.weights = library.weights
        call = call_of(stage.anchor)
        self.op, self.args, self.var = call.op, call.args, stage.anchor.var  # type: ignore[assignment]
        library.require(self.needs)

    def operands(self, draft: Draft) -> list[View]:
        return [draft.view(arg) for arg in self.args]


def product_fields(
    left: View,
    right: View,
    columns: int,
    depth: fields.Depth,
    strides: tuple[int, int] | None,
    output: fields.Output,
) -> fields.Product:
    """`strides` are those of the depth and the columns of `right`, unless it is packed."""
    batches, *rows, _ = left.shape
    return fields.Product(
        left=left,
        right=right,
        batches=batches,
        rows=math.prod(rows),
        columns=columns,
        left_batches=Layout.of([batches], left.strides[:1]),
        right_batches=Layout.of([batches], right.strides[:1] if right.shape[0] > 1 else [0]),
        left_rows=Layout.of(rows, left.strides[1:-1]),
        depth=depth,
        is_packed=strides is None,
        depth_stride=strides[0] if strides else 0,
        column_stride=strides[1] if strides else 0,
        format=fields.FLOATS_32,
        block=0,
        output=output,
    )


class EpilogueLauncher(AnchorLauncher[OpT]):
    """The launcher of a kernel that writes to an `Output`."""

    epilogue_type = Epilogue

    def __init__(self, library: Library, stage: Stage) -> None:
        super().__init__(library, stage)
        self.epilogue = self.epilogue_type(library, stage)

    def multiply(
        self, draft: Draft, left: View, offsets: Sequence[int], right: View, to: Destination
    ) -> View:
        """A `Product` of (batch, *rows, run), a run at each offset, by (batch, columns, *depth)."""
        columns, depth = right.shape[1], fields.Depth(list(offsets), left.shape[-1])
        if right.is_constant:
            panels, format, block = self.weights.packed(right)
            product = product_fields(left, panels, columns, depth, None, to.output)
            product = product._replace(format=format, block=block)
        else:
            right = draft.reshaped(right, (*right.shape[:2], depth.run_length * len(offsets)))
            strides = right.strides[2], right.strides[1]
            product = product_fields(left, right, columns, depth, strides, to.output)
        draft.launch("rl_product", product, to.writes, to.streams)
        return to.result


class _MatmulLauncher(EpilogueLauncher[OpT]):
    turns_a_column = True  # into a row, in which the same results fill their vectors

    def product(self, draft: Draft, left: View, right: View) -> View:
        """(batch, *rows, depth) by (batch, columns, depth)."""
        batches, rows, depth = left.shape[0], math.prod(left.shape[1:-1]), left.shape[-1]
        columns = right.shape[1]
        if self.turns_a_column and columns == 1 < rows:
            left, right = (
                right.broadcast_to((batches, 1, depth)),
                draft.reshaped(left, (batches, rows, depth)),
            )
            rows, columns = 1, rows
        left = draft.with_adjacent_columns(left)
        to = self.epilogue.destination(draft, (batches, rows, columns))
        return self.multiply(draft, left, [0], right, to)


class DenseLauncher(_MatmulLauncher[ByMatrix]):
    def __call__(self, draft: Draft) -> View:
        (data, weight), (transpose_a, transpose_b) = self.operands(draft), self.op.transposes()
        left, right = swapped(data, transpose_a), swapped(weight, not transpose_b)
        return self.product(draft, left.expanded(0), right.expanded(0))


class BatchMatmulLauncher(_MatmulLauncher[BatchMatmul]):
    def __call__(self, draft: Draft) -> View:
        lhs, rhs = self.operands(draft)
        left, right = swapped(lhs, self.op.transpose_a), swapped(rhs, not self.op.transpose_b)
        batches = draft.tensor(self.var).sizes[0]
        return self.product(draft, left.broadcast_to((batches, *left.shape[1:])), right)


class AttentionLauncher(AnchorLauncher[Attention]):
    def __call__(self, draft: Draft) -> View:
        query, key, value, *masks = attention_operands(self.op, self.operands(draft))
        (batches, queries, heads, size), (_, keys, shared, value_size) = query.shape, value.shape
        bias_and_seen = [NO_MASK] * 2
        for index, mask in enumerate(masks):
            rows = draft.with_adjacent_columns(mask.broadcast_to((*mask.shape[:-1], keys)))
            rows = rows.broadcast_to((batches, heads, queries, keys))
            bias_and_seen[index] = Heads(rows, *rows.strides)
        out = draft.allocate(draft.tensor(self.var))
        attention = fields.Attention(
            query=Heads.of(draft.with_adjacent_columns(query)),
            key=Heads.of(key),
            value=Heads.of(value),
            bias=bias_and_seen[0],
            seen=bias_and_seen[1],
            out=Heads.of(out),
            batches=batches,
            heads=heads,
            heads_per_key=heads // shared,
            queries=queries,
            keys=keys,
            size=size,
            value_size=value_size,
            masks=len(masks),
            causal=self.op.causal,
            clears_nan=isinstance(self.op, BroadcastAttention) and self.op.clears_nan,
            scale=self.op.factor(size),
        )
        draft.launch("rl_attention", attention, [out])
        return out
