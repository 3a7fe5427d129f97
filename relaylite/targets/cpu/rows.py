"""Launching rows.c and top_k.c, which work along one axis."""

import numpy as np

from relaylite.ir.dtypes import DType
from relaylite.ir.types import TensorType, tensors_in
from relaylite.ops.activations import LogSoftmax, SoftmaxBase
from relaylite.ops.lowered import RmsNorm
from relaylite.ops.normalization import LayerNorm
from relaylite.ops.sorting import TopK
from relaylite.planning.stages import Stage
from relaylite.planning.steps import CopyStep
from relaylite.planning.views import View
from relaylite.runtime.backend import Plan, Unsupported
from relaylite.targets.cpu.library import Library
from relaylite.targets.cpu.maps import CompiledLoop
from relaylite.targets.cpu.native import NO_REF, Fields
from relaylite.targets.cpu.output import Tail
from relaylite.targets.cpu.products import AnchorLaunch
from relaylite.targets.cpu.weights import Weights

_SOFTMAX, _LOG_SOFTMAX, _LAYER_NORM, _RMS_NORM = range(4)  # as in rows.c
_MAX_K = 64  # as in top_k.c


def _with_last(rank: int, axis: int) -> tuple[list[int], list[int]]:
    """The transposition that moves an axis to the end, and its inverse."""
    order = [*(other for other in range(rank) if other != axis % rank), axis % rank]
    return order, [order.index(other) for other in range(rank)]


class RowsLaunch(AnchorLaunch[SoftmaxBase | LayerNorm | RmsNorm]):
    needs = "rows"

    def __init__(self, library: Library, weights: Weights, stage: Stage) -> None:
        super().__init__(library, weights, stage)
        assert stage.before is not None
        self.before = CompiledLoop(library, stage.before)
        self.tail = Tail(library, stage.after, self.var) if stage.after else None

    def __call__(self, plan: Plan) -> View:
        type = plan.tensor(self.var)
        order, inverse = _with_last(type.rank, self.op.axis)
        operands = self.before.operands(plan, order)
        out = plan.allocate(type.with_shape(type.shape[axis] for axis in order))
        tail, result = self.tail.over(plan, out) if self.tail else (0, out.transposed(inverse))
        length = out.shape[-1]
        kind, *norm = self._kind(plan, length)
        fields = (
            self.before.fields(plan, operands),
            tail,
            out,
            kind,
            out.size // length,
            length,
            *norm,
        )
        if self.tail:
            self.add_step(plan, "rl_rows", fields, [out, result])
        else:
            self.add_step(plan, "rl_rows", fields, [out], operands)
        return result

    def _kind(self, plan: Plan, length: int) -> Fields:
        if not isinstance(op := self.op, LayerNorm | RmsNorm):
            return (_LOG_SOFTMAX if isinstance(op, LogSoftmax) else _SOFTMAX, 0.0, NO_REF, NO_REF)
        gamma, beta = (
            plan.contiguous(plan.view(arg))
            if used
            else View.of_constant(np.full(length, fill, "float32"))
            for arg, used, fill in zip(self.args[1:], (op.scale, op.center), (1.0, -0.0))
        )
        return (
            _RMS_NORM if isinstance(op, RmsNorm) else _LAYER_NORM,
            float(op.epsilon),
            gamma,
            beta,
        )


class TopKLaunch(AnchorLaunch[TopK]):
    needs = "rows"

    def __call__(self, plan: Plan) -> View | tuple[View, View]:
        [data], wanted = self.operands(plan), list(tensors_in(plan.types[self.var]))
        order, inverse = _with_last(len(data.shape), self.op.axis)
        k, length = wanted[0].sizes[order[-1]], data.shape[order[-1]]
        # Up to about 5k elements are inserted, at k steps each; NumPy takes 8 such steps for each.
        if k > _MAX_K or length >= 2**31 or k * min(length, 5 * k) > 8 * length:
            raise Unsupported
        data = plan.contiguous(data.transposed(order))
        values = plan.allocate(TensorType((*data.shape[:-1], k), DType.FLOAT32))
        indices = plan.allocate(values.type.with_dtype(DType.INT32))
        fields = (data, values, indices, data.size // length, length, k, self.op.is_ascend)
        self.add_step(plan, "rl_top_k", fields, [values, indices])
        if self.op.ret_type == "values":
            return values.transposed(inverse)
        indices = indices.transposed(inverse)
        if wanted[-1].dtype is not DType.INT32:
            plan.steps.append(CopyStep(indices, indices := plan.allocate(wanted[-1])))
        return indices if self.op.ret_type == "indices" else (values.transposed(inverse), indices)
