"""Launching the kernels of rows.cuh, which work along one axis."""

import math
from collections.abc import Sequence

from relaylite.ir.dtypes import DType
from relaylite.ir.types import tensors_in
from relaylite.ops.activations import LogSoftmax, SoftmaxBase
from relaylite.ops.lowered import RmsNorm
from relaylite.ops.normalization import LayerNorm
from relaylite.ops.sorting import TopK
from relaylite.planning.draft import Draft
from relaylite.planning.maps import call_of
from relaylite.planning.stages import Stage
from relaylite.planning.target import Unsupported
from relaylite.planning.views import View
from relaylite.targets.cuda import fields
from relaylite.targets.cuda.fields import BLOCK, WARP, Tensor
from relaylite.targets.cuda.launches import ceil_div, grid_launch
from relaylite.targets.cuda.maps import FULL_DEVICE, team_size
from relaylite.targets.cuda.source import CudaSource

# The kernel goes over a row once for each result. Past this many, sorting the row is faster.
_MAX_K = 64


def _rows(shape: Sequence[int], axis: int) -> tuple[fields.Rows, int]:
    """The rows along an axis, and the blocks that they take."""
    before, after = math.prod(shape[:axis]), math.prod(shape[axis % len(shape) + 1 :])
    rows, length = before * after, shape[axis]
    team = 1 if after >= WARP and rows >= FULL_DEVICE // 8 else team_size(rows, length)
    return fields.Rows(rows, length, team), ceil_div(rows, BLOCK // team)


class RowsLauncher:
    """Softmax, layer norm or RMS norm, of what a map computes."""

    def __init__(self, source: CudaSource, stage: Stage) -> None:
        assert stage.anchor is not None
        assert stage.before is not None
        call, dtype = call_of(stage.anchor), stage.result.tensor.dtype
        assert isinstance(call.op, SoftmaxBase | LayerNorm | RmsNorm)
        self._op, self._args = call.op, call.args
        self._before, self._result, map = stage.before, stage.result, source.map(stage.before)
        if isinstance(call.op, LayerNorm | RmsNorm):
            self._name = source.kernel("LayerNorm", map, dtype, not isinstance(call.op, RmsNorm))
        else:
            self._name = source.kernel("Softmax", map, dtype, isinstance(call.op, LogSoftmax))

    def __call__(self, draft: Draft) -> View:
        result, axis = draft.allocate(draft.tensor(self._result)), self._op.axis
        operands = [view.moved_last(axis) for view in draft.leaves_of(self._before)]
        (rows, blocks), out = _rows(result.shape, axis), result.moved_last(axis)
        given = fields.RowsFields(rows, Tensor.of(out), *self._norm(draft))
        draft.steps.append(
            grid_launch(self._name, blocks, given, out.size, operands, [out], in_place=True)
        )
        return result

    def _norm(self, draft: Draft) -> tuple[float, View | None, View | None]:
        if not isinstance(op := self._op, LayerNorm | RmsNorm):
            return 0.0, None, None
        vectors = zip(self._args[1:], (op.scale, op.center))
        gamma, beta = (draft.contiguous(draft.view(v)) if used else None for v, used in vectors)
        return float(op.epsilon), gamma, beta


class TopKLauncher:
    def __init__(self, source: CudaSource, stage: Stage) -> None:
        assert stage.anchor is not None
        call = call_of(stage.anchor)
        op = call.op
        assert isinstance(op, TopK)
        self._op, self._data, self._result = op, call.args[0], stage.result
        self._index = DType.INT32 if op.ret_type == "values" else op.dtype or DType.INT32
        dtype = self._data.tensor.dtype
        self._name = source.kernel("TopK", dtype, self._index, bool(op.is_ascend))

    def __call__(self, draft: Draft) -> View | tuple[View, View]:
        data, axis = draft.view(self._data), self._op.axis
        type, *_ = tensors_in(draft.types[self._result])
        if (k := type.sizes[axis]) > _MAX_K:
            raise Unsupported("sorting is faster for so large a k")
        values, indices = (draft.allocate(type.with_dtype(d)) for d in (data.dtype, self._index))
        rows, blocks = _rows(data.shape, axis)
        written = [values.moved_last(axis), indices.moved_last(axis)]
        top_k = fields.TopKFields(rows, k, *map(Tensor.of, written))
        draft.steps.append(
            grid_launch(self._name, blocks, top_k, data.size, [data.moved_last(axis)], written)
        )
        choices = {"values": values, "indices": indices}
        return choices.get(self._op.ret_type) or (values, indices)
