"""Launching direct.c, which takes products, convolutions and pools of any dtype as they lie."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from relaylite.ir.dtypes import DType
from relaylite.ir.nodes import Binding
from relaylite.ir.scalar import CScalar, c_literal, c_type
from relaylite.ir.types import TensorType
from relaylite.ops.binary import Maximum
from relaylite.ops.convolution import Convolution, ConvTranspose
from relaylite.ops.lowered_windows import DoubledAvgPool2d, FilledConv2d
from relaylite.ops.matmul import BatchMatmul, ByMatrix
from relaylite.ops.pooling import AvgPool, WindowPool
from relaylite.planning.draft import BROADCAST_LATE, Draft
from relaylite.planning.maps import call_of
from relaylite.planning.stages import Stage
from relaylite.planning.target import Unsupported
from relaylite.planning.views import View
from relaylite.targets.cpu import fields
from relaylite.targets.cpu.library import Library
from relaylite.targets.cpu.maps import MapLauncher
from relaylite.targets.cpu.windows import as_stored, axes_of, channels_last, require_short_sums
from relaylite.targets.rules import unusual_window


def direct_refusal(binding: Binding) -> str | None:
    """Why direct.c does not take a call."""
    dtypes, result = [arg.tensor.dtype for arg in call_of(binding).args], binding.var.tensor.dtype
    if half := next((dtype for dtype in (*dtypes, result) if dtype.is_half), None):
        return f"its kernel does not take {half}"
    if not result.is_float and any(dtype.is_float for dtype in dtypes):
        return "its kernel does not convert floats to integers"
    is_window = isinstance(call_of(binding).op, Convolution | WindowPool)
    return unusual_window(binding) if is_window else None


def _average_dtype(op: AvgPool, dtype: DType) -> DType:
    """What holds the sum of a window. 64 bits would cost a small CPU a library's division."""
    if dtype.is_float:
        return dtype
    if dtype.size <= 2 and math.prod(op.window()) <= 1 << 14:
        return DType.INT32
    return DType.UINT64 if dtype.is_unsigned else DType.INT64


def _summing(binding: Binding) -> str:
    """The C that defines a call's `Summing`, with @ for its name."""
    op, result = call_of(binding).op, binding.var.tensor.dtype
    data, *others = [arg.tensor.dtype for arg in call_of(binding).args]
    if isinstance(op, AvgPool):
        types = ", ".join(map(c_type, (data, _average_dtype(op, data), result)))
        return f"DEFINE_AVERAGE(@, {types}, {1 + isinstance(op, DoubledAvgPool2d)});"
    if isinstance(op, WindowPool):
        greater = Maximum().scalar(CScalar((data, data), data), "a", "b")
        return f"DEFINE_MAXIMUM(@, {c_type(data)}, {c_literal(data.bounds[0], data)}, {greater});"
    wide = result if result.is_float else DType.UINT64 if result.size == 8 else DType.UINT32
    return f"DEFINE_WEIGHING(@, {', '.join(map(c_type, (data, *others, result, wide)))});"


class _Work(NamedTuple):
    """Data is (images, *spatial, channels), and weights (images, groups, outputs, *taps, inputs).

    Weights that are the same for all images have 1 as their first size.
    """

    data: View
    weights: View | None
    axes: Sequence[fields.Axis]
    padding: View | None = None


class DirectLauncher:
    def __init__(self, library: Library, stage: Stage) -> None:
        assert stage.anchor is not None
        self.var, self.call = stage.anchor.var, call_of(stage.anchor)
        self.weights = library.weights
        self.summing = library.source.summing(_summing(stage.anchor))
        self.tail = stage.after and MapLauncher(library, stage.after)

    def __call__(self, draft: Draft) -> View:
        op, operands = self.call.op, [draft.view(arg) for arg in self.call.args]
        type = draft.tensor(self.var)
        if not isinstance(op, Convolution | WindowPool):
            assert isinstance(op, ByMatrix | BatchMatmul)
            return self._launch(draft, _product(draft, op, type, *operands), type)
        layout, *_, out_layout = op.layouts()
        images, channels, *extents = (type.sizes[axis] for axis in out_layout.permutation)
        data, shape = channels_last(operands[0], layout), (images, *extents, channels)
        if isinstance(op, WindowPool):
            work = _pool(op, data, shape)
        else:
            work = _convolution(draft, op, data, operands[1], shape)
        return as_stored(
            draft, self._launch(draft, work, type.with_shape(shape)), shape, out_layout
        )

    def _launch(self, draft: Draft, work: _Work, type: TensorType) -> View:
        """With a tail, the kernel's own results are kept for one pixel only."""
        op, data, channels = self.call.op, draft.with_adjacent_columns(work.data), type.sizes[-1]
        out = draft.allocate(type.with_shape((channels,)) if self.tail else type)
        totals = None
        if isinstance(op, AvgPool):
            totals = draft.allocate(TensorType((channels,), _average_dtype(op, data.dtype)))
        weights = work.weights and self._contiguous(draft, work.weights)
        tail, result, streams = self._tail(draft, out.broadcast_to(type.sizes))
        data_bytes = [stride * data.dtype.size for stride in data.strides]
        weight_bytes = [0] * (len(work.axes) + 3)
        if weights:
            spread = weights.broadcast_to((data.shape[0], *weights.shape[1:]))
            weight_bytes = [stride * weights.dtype.size for stride in spread.strides]
        direct = fields.Direct(
            summing=self.summing,
            data=data,
            weights=weights,
            padding=work.padding,
            totals=totals,
            out=out,
            pixels=math.prod(type.sizes[:-1]),
            groups=weights.shape[1] if weights else channels,
            inputs=weights.shape[-1] if weights else 1,
            outputs=weights.shape[2] if weights else 1,
            output_stride=weights.strides[2] if weights else 0,
            data_bytes=data_bytes[0],
            weight_bytes=weight_bytes[0],
            out_bytes=0 if tail else channels * type.dtype.size,
            has_padding=work.padding is not None,
            is_transposed=isinstance(op, ConvTranspose),
            sweeps=list(map(fields.Sweep, work.axes, data_bytes[1:], weight_bytes[3:])),
            tail=tail,
        )
        writes = [view for view in (result, out, totals) if view]
        draft.launch("rl_direct", direct, writes, streams)
        return result or out

    def _contiguous(self, draft: Draft, weights: View) -> View:
        return (
            self.weights.contiguous(weights) if weights.is_constant else draft.contiguous(weights)
        )

    def _tail(self, draft: Draft, own: View) -> tuple[fields.Map | None, View | None, list[View]]:
        """The map, its result, and the operands which that result may take the place of."""
        if not self.tail:
            return None, None, []
        root = draft.tensor(self.tail.map.root)
        if math.prod(root.sizes) != own.size:
            raise Unsupported(BROADCAST_LATE)
        draft.values[self.var] = own
        operands, result = self.tail.operands(draft), draft.allocate(root)
        streams = [view for view in operands if view.buffer is not own.buffer]
        return self.tail.fields(draft, operands, result), result, streams


def _product(draft: Draft, op: ByMatrix | BatchMatmul, type: TensorType, *operands: View) -> _Work:
    """A row is a pixel, under a window of one tap."""
    swaps = (op.transpose_a, op.transpose_b) if isinstance(op, BatchMatmul) else op.transposes()
    left, right = (
        view.moved_last(-2) if swap else view
        for view, swap in zip(operands, (swaps[0], not swaps[1]))
    )
    if isinstance(op, ByMatrix):
        rows = draft.reshaped(left, (math.prod(left.shape[:-1]), left.shape[-1]))
        return _Work(rows, right.expanded(0).expanded(0), [])
    _, count, depth = left.shape
    axis = fields.Axis(count, count, 1, 1, 1, 0, 0, 0)
    return _Work(
        left.broadcast_to((type.sizes[0], count, depth)), right.expanded(1).expanded(3), [axis]
    )


def _pool(op: WindowPool, data: View, shape: tuple[int, ...]) -> _Work:
    if isinstance(op, AvgPool) and data.dtype is DType.FLOAT32:
        require_short_sums(*op.window())
    counts_padding = isinstance(op, AvgPool) and op.count_include_pad
    return _Work(
        data, None, axes_of(op.slides(), op.window(), data.shape[1:], shape[1:], counts_padding)
    )


def _convolution(
    draft: Draft, op: Convolution, data: View, weight: View, shape: tuple[int, ...]
) -> _Work:
    weight, groups = weight.transposed(op.layouts()[1].permutation), op.groups
    taps, inputs, outputs = weight.shape[2:], data.shape[-1] // groups, shape[-1] // groups
    if data.dtype is DType.FLOAT32:
        require_short_sums(*taps)
    padding: Any = None
    if isinstance(op, ConvTranspose):
        by_group = draft.reshaped(weight, (outputs, groups, inputs, *taps))
        filters = by_group.transposed((1, 0, *range(2, len(taps) + 3)))
    else:
        filters = draft.reshaped(weight, (groups, outputs, inputs, *taps))
        if any(map(any, op.pads())):
            fill = op.fill if isinstance(op, FilledConv2d) else 0
            padding = View.of_constant(np.full(int(data.shape[-1]), fill, data.dtype.numpy))
    axes = axes_of(op.slides(), taps, data.shape[1:], shape[1:])
    return _Work(data, filters.moved_last(2).expanded(0), axes, padding)
