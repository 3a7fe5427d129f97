"""Launching the kernels of rows.cuh, which work along one axis."""

import math
from collections.abc import Sequence

from relaylite.ir.dtypes import DType
from relaylite.ir.types import tensors_in
from relaylite.ops.activations import LogSoftmax, SoftmaxBase
from relaylite.ops.lowered import RmsNorm
from relaylite.ops.normalization import LayerNorm
from relaylite.ops.sorting import TopK
from relaylite.planning.maps import call_of
from relaylite.planning.stages import Stage
from relaylite.planning.views import View
from relaylite.runtime.backend import Plan, Unsupported
from relaylite.targets.cuda.library import Library
from relaylite.targets.cuda.maps import FULL_DEVICE, WARP, team_size
from relaylite.targets.cuda.steps import BLOCK, Fields, KernelStep, blocks_for, loop_over, tensor

# The kernel goes over a row once for each result. Past this many, sorting the row is faster.
_MAX_K = 64


def _rows(shape: Sequence[int], axis: int, operands: Sequence[View]) -> tuple[Fields, int]:
    """A `Rows` of operands that have the axis last, and the blocks that it takes."""
    length = shape[axis]
    rows = math.prod(shape) // length
    is_columns = math.prod(shape[axis % len(shape) + 1 :]) >= WARP and rows >= FULL_DEVICE // 8
    team = 1 if is_columns else team_size(rows, length)
    return (loop_over(rows * length, operands), rows, length, team), blocks_for(rows, BLOCK // team)


class RowsLaunch:
    """Softmax, layer norm or RMS norm, of what a loop computes."""

    def __init__(self, library: Library, stage: Stage) -> None:
        assert stage.anchor is not None
        assert stage.before is not None
        call, dtype, source = call_of(stage.anchor), stage.result.tensor.dtype, library.source
        assert isinstance(call.op, SoftmaxBase | LayerNorm | RmsNorm)
        self._library, self._op, self._args = library, call.op, call.args
        self._before, self._result = stage.before, stage.result
        loop = source.loop(stage.before)
        if isinstance(call.op, LayerNorm | RmsNorm):
            self._name = source.kernel("LayerNorm", loop, dtype, isinstance(call.op, LayerNorm))
        else:
            self._name = source.kernel("Softmax", loop, dtype, isinstance(call.op, LogSoftmax))

    def __call__(self, plan: Plan) -> View:
        result, axis = plan.allocate(plan.tensor(self._result)), self._op.axis
        operands = [view.moved_last(axis) for view in plan.leaves_of(self._before)]
        (rows, blocks), out = _rows(result.shape, axis, operands), result.moved_last(axis)
        fields = (rows, tensor(out), self._norm(plan))
        function = self._library.function(self._name)
        plan.steps.append(KernelStep(function, blocks, fields, [out], operands))
        return result

    def _norm(self, plan: Plan) -> Fields:
        if not isinstance(op := self._op, LayerNorm | RmsNorm):
            return ()
        vectors = zip(self._args[1:], (op.scale, op.center))
        return float(op.epsilon), [used and plan.contiguous(plan.view(v)) for v, used in vectors]


class TopKLaunch:
    def __init__(self, library: Library, stage: Stage) -> None:
        assert stage.anchor is not None
        call = call_of(stage.anchor)
        op = call.op
        assert isinstance(op, TopK)
        self._library, self._op, self._data, self._result = library, op, call.args[0], stage.result
        self._index = DType.INT32 if op.ret_type == "values" else op.dtype or DType.INT32
        dtype = self._data.tensor.dtype
        self._name = library.source.kernel("TopK", dtype, self._index, bool(op.is_ascend))

    def __call__(self, plan: Plan) -> View | tuple[View, View]:
        data, axis = plan.view(self._data), self._op.axis
        type, *_ = tensors_in(plan.types[self._result])
        if (k := type.sizes[axis]) > _MAX_K:
            raise Unsupported
        values, indices = (plan.allocate(type.with_dtype(d)) for d in (data.dtype, self._index))
        rows, blocks = _rows(data.shape, axis, [data.moved_last(axis)])
        written = [values.moved_last(axis), indices.moved_last(axis)]
        fields = (rows, k, [tensor(view) for view in written])
        plan.steps.append(KernelStep(self._library.function(self._name), blocks, fields, written))
        choices = {"values": values, "indices": indices}
        return choices.get(self._op.ret_type) or (values, indices)
