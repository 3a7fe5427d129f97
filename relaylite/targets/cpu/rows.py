"""Launching rows.c and top_k.c, which work along one axis."""

import math

import numpy as np

from relaylite.ir.dtypes import DType
from relaylite.ir.guards import is_fixed
from relaylite.ir.types import TensorType, tensors_in
from relaylite.ops.activations import LogSoftmax, SoftmaxBase
from relaylite.ops.dynamic import DynTopK
from relaylite.ops.lowered import RmsNorm
from relaylite.ops.normalization import LayerNorm
from relaylite.ops.sorting import TopK
from relaylite.planning.draft import Draft
from relaylite.planning.stages import Stage
from relaylite.planning.steps import Copy
from relaylite.planning.target import Unsupported
from relaylite.planning.views import View
from relaylite.targets.cpu import fields
from relaylite.targets.cpu.library import Library
from relaylite.targets.cpu.maps import MapLauncher
from relaylite.targets.cpu.output import Tail
from relaylite.targets.cpu.products import AnchorLauncher


def _with_last(rank: int, axis: int) -> tuple[list[int], list[int]]:
    """The transposition that moves an axis to the end, and its inverse."""
    order = [*(other for other in range(rank) if other != axis % rank), axis % rank]
    return order, [order.index(other) for other in range(rank)]


def _uniform(value: float, length: int) -> View:
    stored = length if is_fixed(length) else 1
    return View.of_constant(np.full(stored, value, "float32")).broadcast_to((length,))


class RowsLauncher(AnchorLauncher[SoftmaxBase | LayerNorm | RmsNorm]):
    needs = "rows"

    def __init__(self, library: Library, stage: Stage) -> None:
        super().__init__(library, stage)
        assert stage.before is not None
        self.before = MapLauncher(library, stage.before)
        self.tail = Tail(library, stage.after, self.var) if stage.after else None

    def __call__(self, draft: Draft) -> View:
        type = draft.tensor(self.var)
        order, inverse = _with_last(type.rank, self.op.axis)
        operands = self.before.operands(draft, order)
        out = draft.allocate(type.with_shape(type.shape[axis] for axis in order))
        tail, result = self.tail.over(draft, out) if self.tail else (None, out.transposed(inverse))
        *leading, length = out.shape
        kind, epsilon, gamma, beta = self._kind(draft, length)
        rows = fields.Rows(
            map=self.before.fields(draft, operands),
            tail=tail,
            out=out,
            kind=kind,
            rows=math.prod(leading),
            length=length,
            epsilon=epsilon,
            gamma=gamma,
            beta=beta,
        )
        if self.tail:
            draft.launch("rl_rows", rows, [out, result])
        else:
            draft.launch("rl_rows", rows, [out], operands)
        return result

    def _kind(self, draft: Draft, length: int) -> tuple[int, float, View | None, View | None]:
        if not isinstance(op := self.op, LayerNorm | RmsNorm):
            kind = fields.LOG_SOFTMAX if isinstance(op, LogSoftmax) else fields.SOFTMAX
            return kind, 0.0, None, None
        gamma, beta = (
            self._vector(draft, draft.view(arg) if used else _uniform(fill, length))
            for arg, used, fill in zip(self.args[1:], (op.scale, op.center), (1.0, -0.0))
        )
        kind = fields.RMS_NORM if isinstance(op, RmsNorm) else fields.LAYER_NORM
        return kind, float(op.epsilon), gamma, beta

    def _vector(self, draft: Draft, view: View) -> View:
        """Every row reads it again, so it pays to have a constant aligned."""
        return self.weights.contiguous(view) if view.is_constant else draft.contiguous(view)


class TopKLauncher(AnchorLauncher[TopK | DynTopK]):
    needs = "rows"

    def __call__(self, draft: Draft) -> View | tuple[View, View]:
        data, wanted = draft.view(self.args[0]), list(tensors_in(draft.types[self.var]))
        order, inverse = _with_last(len(data.shape), self.op.axis)
        k, length = wanted[0].sizes[order[-1]], data.shape[order[-1]]
        # Up to about 5k elements are inserted, at k steps each; NumPy takes 8 such steps for each.
        if k > fields.MAX_K or length >= 2**31 or k * min(length, 5 * k) > 8 * length:
            raise Unsupported("sorting is faster for so large a k")
        data = draft.contiguous(data.transposed(order))
        values = draft.allocate(TensorType((*data.shape[:-1], k), DType.FLOAT32))
        is_wide, rows = wanted[-1].dtype is DType.INT64, math.prod(data.shape[:-1])
        indices = draft.allocate(values.type.with_dtype(DType.INT64 if is_wide else DType.INT32))
        top_k = fields.TopK(data, values, indices, rows, length, k, self.op.is_ascend, is_wide)
        draft.launch("rl_top_k", top_k, [values, indices])
        if self.op.ret_type == "values":
            return values.transposed(inverse)
        indices = indices.transposed(inverse)
        if wanted[-1].dtype is not indices.dtype:
            draft.steps.append(Copy(indices, indices := draft.allocate(wanted[-1])))
        return indices if self.op.ret_type == "indices" else (values.transposed(inverse), indices)
