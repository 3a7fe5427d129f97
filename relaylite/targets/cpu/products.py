"""Launching product.c and attention.c."""

import math
from collections.abc import Sequence
from typing import Generic, TypeVar, cast

from relaylite.ir.operator import Op
from relaylite.ops.attention import Attention
from relaylite.ops.lowered import BroadcastAttention
from relaylite.ops.matmul import BatchMatmul, ByMatrix
from relaylite.planning.maps import call_of
from relaylite.planning.stages import Stage
from relaylite.planning.views import Storage, View
from relaylite.runtime.backend import Plan
from relaylite.targets.cpu.library import Library
from relaylite.targets.cpu.native import NO_REF, Fields, NativeStep, layout
from relaylite.targets.cpu.output import Destination, Epilogue
from relaylite.targets.cpu.weights import Weights

OpT = TypeVar("OpT", bound=Op)


class AnchorLaunch(Generic[OpT]):
    """The launch of a hand-written kernel. `needs` names the library that has it."""

    needs = "products"
    op: OpT

    def __init__(self, library: Library, weights: Weights, stage: Stage) -> None:
        assert stage.anchor is not None
        self.library, self.weights, self.stage = library, weights, stage
        call = call_of(stage.anchor)
        self.op, self.args, self.var = call.op, call.args, stage.anchor.var  # type: ignore[assignment]
        library.require(self.needs)

    def operands(self, plan: Plan) -> list[View]:
        return [plan.view(arg) for arg in self.args]

    def add_step(
        self,
        plan: Plan,
        kernel: str,
        fields: Fields,
        writes: Sequence[View],
        streams: Sequence[View] = (),
    ) -> None:
        plan.steps.append(NativeStep(self.library.address(kernel), fields, writes, streams))


class EpilogueLaunch(AnchorLaunch[OpT]):
    """The launch of a kernel that writes to an `Output`."""

    def __init__(self, library: Library, weights: Weights, stage: Stage) -> None:
        super().__init__(library, weights, stage)
        self.epilogue = Epilogue(library, stage)

    def multiply(
        self, plan: Plan, left: View, offsets: Sequence[int], right: View, to: Destination
    ) -> View:
        """A `Product` of (batch, *rows, run), a run at each offset, by (batch, columns, *depth)."""
        (batches, *rows, run), columns = left.shape, right.shape[1]
        if is_packed := right.buffer.storage is Storage.CONSTANT:
            right, strides = self.weights.packed(right), (0, 0)
        else:
            right = plan.reshaped(right, (*right.shape[:2], run * len(offsets)))
            strides = (right.strides[2], right.strides[1])
        fields = (
            *(left, right, batches, math.prod(rows), columns),
            layout([batches], left.strides[:1]),
            layout([batches], right.strides[:1] if right.shape[0] > 1 else [0]),
            layout(rows, left.strides[1:-1]),
            (len(offsets), run, list(offsets)),
            *(is_packed, *strides, to.fields),
        )
        self.add_step(plan, "rl_product", fields, to.writes, to.streams)
        return to.result


def _swapped(view: View, swap: bool) -> View:
    return view.moved_last(-2) if swap else view


class _MatmulLaunch(EpilogueLaunch[OpT]):
    def product(self, plan: Plan, left: View, right: View) -> View:
        """(batch, *rows, depth) by (batch, columns, depth)."""
        batches, rows, depth = left.shape[0], math.prod(left.shape[1:-1]), left.shape[-1]
        columns = right.shape[1]
        if columns == 1 < rows:  # as a row, the same results fill their vectors
            left, right = (
                right.broadcast_to((batches, 1, depth)),
                plan.reshaped(left, (batches, rows, depth)),
            )
            rows, columns = 1, rows
        left = plan.with_adjacent_columns(left)
        to = self.epilogue.destination(plan, (batches, rows, columns))
        return self.multiply(plan, left, [0], right, to)


class DenseLaunch(_MatmulLaunch[ByMatrix]):
    def __call__(self, plan: Plan) -> View:
        (data, weight), (transpose_a, transpose_b) = self.operands(plan), self.op.transposes()
        left, right = _swapped(data, transpose_a), _swapped(weight, not transpose_b)
        return self.product(plan, left.expanded(0), right.expanded(0))


class BatchMatmulLaunch(_MatmulLaunch[BatchMatmul]):
    def __call__(self, plan: Plan) -> View:
        lhs, rhs = self.operands(plan)
        left, right = _swapped(lhs, self.op.transpose_a), _swapped(rhs, not self.op.transpose_b)
        batches = plan.tensor(self.var).sizes[0]
        return self.product(plan, left.broadcast_to((batches, *left.shape[1:])), right)


def _heads(view: View) -> Fields:
    """The `Heads` of a (batch, position, head, feature) tensor."""
    batch, position, head, feature = view.strides
    return (view, batch, head, position, feature)


class AttentionLaunch(AnchorLaunch[Attention]):
    def __call__(self, plan: Plan) -> View:
        query, key, value, *masks = operands = self.operands(plan)
        if isinstance(self.op, BroadcastAttention):
            shapes = self.op.stretched(*[view.type for view in operands])
            query, key, value = map(
                View.broadcast_to, operands, cast(list[tuple[int, ...]], shapes)
            )
        (batches, queries, heads, size), (_, keys, shared, value_size) = query.shape, value.shape
        bias_and_seen: list[Fields] = [(NO_REF, 0, 0, 0, 0)] * 2
        for index, mask in enumerate(masks):
            rows = plan.with_adjacent_columns(mask.broadcast_to((*mask.shape[:-1], keys)))
            rows = rows.broadcast_to((batches, heads, queries, keys))
            bias_and_seen[index] = (rows, *rows.strides)
        clears_nan = isinstance(self.op, BroadcastAttention) and self.op.clears_nan
        out = plan.allocate(plan.tensor(self.var))
        fields = (
            *(
                _heads(plan.with_adjacent_columns(query)),
                _heads(key),
                _heads(value),
                *bias_and_seen,
                _heads(out),
            ),
            *(batches, heads, heads // shared, queries, keys, size, value_size),
            *(len(masks), self.op.causal, clears_nan, self.op.factor(size)),
        )
        self.add_step(plan, "rl_attention", fields, [out])
        return out
