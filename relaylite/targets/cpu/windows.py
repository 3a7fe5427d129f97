"""Launching convolution and pooling. The kernels take channels last; other layouts are views."""

import math
from collections.abc import Sequence
from typing import TypeVar

import numpy as np

from relaylite.ops.arrays import LONGEST_NARROW_SUM
from relaylite.ops.convolution import Convolution
from relaylite.ops.lowered import WinogradConv2d
from relaylite.ops.pooling import AvgPool, WindowPool
from relaylite.ops.windows import Layout, Slide
from relaylite.planning.views import Storage, View, merged_axes
from relaylite.runtime.backend import Plan, Unsupported
from relaylite.targets.cpu.native import NO_REF, Fields
from relaylite.targets.cpu.output import Destination
from relaylite.targets.cpu.products import EpilogueLaunch

WEIGHTED, _MAXIMUM, _AVERAGE = range(3)  # as in window.h
# An image of this few channels is read plane by plane, as it usually comes, and not transposed.
_MAX_PLANES = 4
_MIN_RUN = 32  # shorter ones cost more in loop overhead than a table of every offset
ZERO = View.of_constant(np.zeros((), "float32"))

_WindowT = TypeVar("_WindowT", bound=Convolution | WindowPool)


def _channels_last(view: View, layout: Layout) -> View:
    return view.transposed(layout.permutation).moved_last(1)


def channels_first(view: View) -> View:
    """Of a view whose channels are last."""
    return view.transposed((0, -1, *range(1, len(view.shape) - 1)))


def _runs(sizes: Sequence[int], strides: Sequence[int]) -> tuple[list[int], int]:
    """A window's elements as the offsets of runs, and their length."""
    *axes, (length, stride) = merged_axes(sizes, strides)
    if stride != 1 or (axes and length < _MIN_RUN):
        axes, length = [*axes, (length, stride)], 1
    offsets = [0]
    for size, step in axes:
        offsets = [offset + index * step for offset in offsets for index in range(size)]
    return offsets, length


def padded(
    plan: Plan, data: View, pads: Sequence[tuple[int, int]], is_planar: bool = False
) -> View:
    """A copy with the padding in it costs far less than testing for it in the inner loop."""
    if not any(map(any, pads)):
        return data
    images, *spatial, channels = data.shape
    spatial = [size + sum(pad) for size, pad in zip(spatial, pads)]
    if is_planar:
        whole = plan.allocate(data.type.with_shape((images, channels, *spatial))).moved_last(1)
    else:
        whole = plan.allocate(data.type.with_shape((images, *spatial, channels)))
    inside = whole
    for axis, (begin, end) in enumerate(pads, 1):
        plan.copy(ZERO, inside.sliced(axis, 0, begin))
        plan.copy(ZERO, inside.sliced(axis, begin + data.shape[axis], end))
        inside = inside.sliced(axis, begin, data.shape[axis])
    plan.copy(data, inside)
    return whole


def unpadded(slides: Sequence[Slide]) -> list[Slide]:
    return [slide._replace(begin=0, end=0) for slide in slides]


def two_axes(
    slides: Sequence[Slide], taps: Sequence[int], extents: Sequence[int], results: Sequence[int]
) -> list[Fields]:
    """An `Axis` for y and one for x."""
    axes = zip(extents, results, taps, slides)
    described: list[Fields] = [(*sizes, s.stride, s.dilation, s.begin) for *sizes, s in axes]
    return [(1, 1, 1, 1, 1, 0), *described][-2:]


def require_short_sums(*counts: int) -> None:
    """window.c and planes.c add a result's terms one after another, in float32."""
    if math.prod(counts) > LONGEST_NARROW_SUM:
        raise Unsupported


def pool_kind(
    op: WindowPool, extents: Sequence[int], results: Sequence[int]
) -> tuple[int, View | None]:
    """With the divisor of each result, for an average."""
    if not isinstance(op, AvgPool):
        return _MAXIMUM, None
    require_short_sums(*op.window())
    counts = [op.counts(*axis) for axis in zip(op.slides(), op.window(), results, extents)]
    return _AVERAGE, View.of_constant(np.maximum(math.prod(np.ix_(*counts)), 1).astype("float32"))


class _WindowLaunch(EpilogueLaunch[_WindowT]):
    """Shapes here are (images, *spatial, channels)."""

    def out_shape(self, plan: Plan, layout: Layout) -> tuple[int, ...]:
        images, channels, *spatial = (plan.tensor(self.var).sizes[i] for i in layout.permutation)
        return (images, *spatial, channels)

    def destination(self, plan: Plan, shape: Sequence[int], groups: int = 1) -> Destination:
        matrices = (math.prod(shape[:-1]), groups, shape[-1] // groups)
        is_transposed = not self.op.layouts()[-1].is_channels_last
        return self.epilogue.destination(plan, matrices, (1, 0, 2), is_transposed)

    def as_stored(self, plan: Plan, result: View, shape: tuple[int, ...], layout: Layout) -> View:
        if layout.is_channels_last:
            return result
        return channels_first(plan.reshaped(result, shape)).transposed(layout.inverse)

    def fold(
        self,
        plan: Plan,
        kind: int,
        data: View,
        weights: View | None,
        axes: Sequence[Fields],
        shape: tuple[int, ...],
    ) -> View:
        """A `Window`."""
        data, to = plan.contiguous(data), self.destination(plan, shape)
        fields = (data, weights or NO_REF, kind, shape[0], shape[-1], *axes, to.fields)
        self.add_step(plan, "rl_window", fields, to.writes)
        return to.result


class PoolLaunch(_WindowLaunch[WindowPool]):
    needs = "windows"

    def __call__(self, plan: Plan) -> View:
        op, (layout, out_layout) = self.op, self.op.layouts()
        data = _channels_last(plan.view(self.args[0]), layout)
        shape = self.out_shape(plan, out_layout)
        kind, divisors = pool_kind(op, data.shape[1:-1], shape[1:-1])
        axes = two_axes(op.slides(), op.window(), data.shape[1:-1], shape[1:-1])
        result = self.fold(plan, kind, data, divisors, axes, shape)
        return self.as_stored(plan, result, shape, out_layout)


class ConvolutionLaunch(_WindowLaunch[Convolution]):
    def convolve(self, plan: Plan, data: View, weight: View, shape: tuple[int, ...]) -> View:
        """`weight` is (O, I, *taps)."""
        raise NotImplementedError

    def __call__(self, plan: Plan) -> View:
        (data, weight), (layout, kernel_layout, out_layout) = self.operands(plan), self.op.layouts()
        data, weight = _channels_last(data, layout), weight.transposed(kernel_layout.permutation)
        shape = self.out_shape(plan, out_layout)
        return self.as_stored(plan, self.convolve(plan, data, weight, shape), shape, out_layout)


class DepthwiseLaunch(ConvolutionLaunch):
    needs = "windows"

    def convolve(self, plan: Plan, data: View, weight: View, shape: tuple[int, ...]) -> View:
        slides = self.op.slides()
        require_short_sums(*weight.shape[2:])
        if not self.weights.can_skip_padding(weight, self.op.pads()):
            data, slides = padded(plan, data, self.op.pads()), unpadded(slides)
        if (multiplier := shape[-1] // data.shape[-1]) > 1:
            repeated = data.expanded(len(shape)).broadcast_to((*data.shape, multiplier))
            data = plan.reshaped(repeated, (*data.shape[:-1], shape[-1]))
        by_tap = weight.moved_last(0).moved_last(0)
        if by_tap.buffer.storage is Storage.CONSTANT:
            by_tap = self.weights.contiguous(by_tap)
        axes = two_axes(slides, weight.shape[2:], data.shape[1:-1], shape[1:-1])
        return self.fold(plan, WEIGHTED, data, plan.contiguous(by_tap), axes, shape)


class ConvLaunch(ConvolutionLaunch):
    """A product whose rows are the windows, read in place."""

    def convolve(self, plan: Plan, data: View, weight: View, shape: tuple[int, ...]) -> View:
        groups, (outputs, inputs, *taps) = self.op.groups, weight.shape
        if outputs != shape[-1]:
            raise Unsupported  # a channel multiplier, where the types did not show one
        filters = plan.reshaped(weight, (groups, outputs // groups, inputs, *taps)).moved_last(2)
        to = self.destination(plan, shape, groups)
        if isinstance(self.op, WinogradConv2d) and self._suits_winograd(filters):
            return self._winograd(plan, self.op, plan.contiguous(data), filters, shape, to)
        is_planar = data.strides[-1] != 1 and data.shape[-1] <= _MAX_PLANES
        data, slides = padded(plan, data, self.op.pads(), is_planar), self.op.slides()
        data = data if is_planar else plan.with_adjacent_columns(data)
        steps = [stride * slide.dilation for stride, slide in zip(data.strides[1:], slides)]
        offsets, run = _runs([*taps, inputs], [*steps, data.strides[-1]])
        moves = [stride * slide.stride for stride, slide in zip(data.strides[1:], slides)]
        strides = (inputs * data.strides[-1], data.strides[0], *moves, 1)
        rows = data._replace(shape=(groups, *shape[:-1], run), strides=strides)
        return self.multiply(plan, rows, offsets, filters, to)

    def _suits_winograd(self, filters: View) -> bool:
        plain = all(slide.stride == slide.dilation == 1 for slide in self.op.slides())
        groups, _, *taps, channels = filters.shape
        fits = groups == 1 and taps == [3, 3] and 2 * channels >= self.library.panel_width
        return plain and fits and filters.buffer.storage is Storage.CONSTANT

    def _winograd(
        self,
        plan: Plan,
        op: WinogradConv2d,
        data: View,
        filters: View,
        shape: tuple[int, ...],
        to: Destination,
    ) -> View:
        (top, _), (left, _) = op.pads()
        fields = (
            *(data, self.weights.transformed(filters, op.tile), self.weights.packed(filters)),
            *(op.tile, self.weights.group_width(shape[-1]), *data.shape, top, left, *shape[1:]),
            to.fields,
        )
        self.add_step(plan, "rl_winograd", fields, to.writes)
        return to.result
