"""Launching convolution and pooling. The kernels take channels last; other layouts are views."""

import math
from collections.abc import Sequence
from functools import cache
from typing import TypeVar

import numpy as np

from relaylite.ir.dtypes import DType
from relaylite.ir.guards import surely_equal
from relaylite.ops.arrays import LONGEST_NARROW_SUM
from relaylite.ops.convolution import Convolution
from relaylite.ops.lowered import WinogradConv2d
from relaylite.ops.pooling import AvgPool, WindowPool
from relaylite.ops.windows import Layout, Slide
from relaylite.planning.draft import Draft
from relaylite.planning.target import Unsupported
from relaylite.planning.views import View, merged_axes
from relaylite.targets.cpu import fields
from relaylite.targets.cpu.fields import AVERAGE, MAXIMUM, WEIGHTED
from relaylite.targets.cpu.output import Destination
from relaylite.targets.cpu.products import EpilogueLauncher

# An image of this few channels is read plane by plane, as it usually comes, and not transposed.
_MAX_PLANES = 4
HIDDEN_MULTIPLIER = "it has a channel multiplier, which its types did not show"

_WindowT = TypeVar("_WindowT", bound=Convolution | WindowPool)


@cache
def zero_of(dtype: DType) -> View:
    return View.of_constant(np.zeros((), dtype.numpy))


def channels_last(view: View, layout: Layout) -> View:
    return view.transposed(layout.permutation).moved_last(1)


def channels_first(view: View) -> View:
    """Of a view whose channels are last."""
    return view.transposed((0, -1, *range(1, len(view.shape) - 1)))


def as_stored(draft: Draft, result: View, shape: tuple[int, ...], layout: Layout) -> View:
    """A kernel's result of that shape, whose channels are last, in the operator's layout."""
    if layout.is_channels_last:
        return result
    return channels_first(draft.reshaped(result, shape)).transposed(layout.inverse)


def _runs(sizes: Sequence[int], strides: Sequence[int], shortest: int) -> tuple[list[int], int]:
    """A window's elements as the offsets of runs, and their length."""
    *axes, (length, stride) = merged_axes(sizes, strides)
    if not surely_equal(stride, 1) or (axes and length < shortest):
        axes, length = [*axes, (length, stride)], 1
    offsets = [0]
    for size, step in axes:
        offsets = [offset + index * step for offset in offsets for index in range(size)]
    return offsets, length


def padded(
    draft: Draft, data: View, pads: Sequence[tuple[int, int]], is_planar: bool = False
) -> View:
    """A copy with the padding in it costs far less than testing for it in the inner loop."""
    if not any(map(any, pads)):
        return data
    images, *spatial, channels = data.shape
    spatial = [size + sum(pad) for size, pad in zip(spatial, pads)]
    if is_planar:
        whole = draft.allocate(data.type.with_shape((images, channels, *spatial))).moved_last(1)
    else:
        whole = draft.allocate(data.type.with_shape((images, *spatial, channels)))
    inside = whole
    for axis, (begin, end) in enumerate(pads, 1):
        draft.copy(zero_of(data.dtype), inside.sliced(axis, 0, begin))
        draft.copy(zero_of(data.dtype), inside.sliced(axis, begin + data.shape[axis], end))
        inside = inside.sliced(axis, begin, data.shape[axis])
    draft.copy(data, inside)
    return whole


def unpadded(slides: Sequence[Slide]) -> list[Slide]:
    return [slide._replace(begin=0, end=0) for slide in slides]


def axes_of(
    slides: Sequence[Slide],
    taps: Sequence[int],
    extents: Sequence[int],
    results: Sequence[int],
    counts_padding: bool = False,
) -> list[fields.Axis]:
    axes = []
    for *sizes, (stride, dilation, begin, end) in zip(extents, results, taps, slides):
        counted = (begin, end) if counts_padding else (0, 0)
        axes.append(fields.Axis._make([*sizes, stride, dilation, begin, *counted]))
    return axes


def two_axes(axes: Sequence[fields.Axis]) -> tuple[fields.Axis, fields.Axis]:
    """One for y and one for x."""
    return axes[0] if len(axes) > 1 else fields.Axis(1, 1, 1, 1, 1, 0, 0, 0), axes[-1]


def require_short_sums(*counts: int) -> None:
    """window.c, planes.c and direct.c add a result's terms one after another, in float32."""
    if math.prod(counts) > LONGEST_NARROW_SUM:
        raise Unsupported(f"its kernel sums up to {LONGEST_NARROW_SUM} terms")


def pooled(
    op: WindowPool, extents: Sequence[int], results: Sequence[int]
) -> tuple[int, tuple[fields.Axis, fields.Axis]]:
    """A pool's kind and axes."""
    if averages := isinstance(op, AvgPool):
        require_short_sums(*op.window())
    counts_padding = isinstance(op, AvgPool) and op.count_include_pad
    axes = two_axes(axes_of(op.slides(), op.window(), extents, results, counts_padding))
    return AVERAGE if averages else MAXIMUM, axes


class _WindowLauncher(EpilogueLauncher[_WindowT]):
    """Shapes here are (images, *spatial, channels)."""

    def out_shape(self, draft: Draft, layout: Layout) -> tuple[int, ...]:
        images, channels, *spatial = (draft.tensor(self.var).sizes[i] for i in layout.permutation)
        return (images, *spatial, channels)

    def destination(self, draft: Draft, shape: Sequence[int], groups: int = 1) -> Destination:
        matrices = (math.prod(shape[:-1]), groups, shape[-1] // groups)
        is_transposed = not self.op.layouts()[-1].is_channels_last
        return self.epilogue.destination(draft, matrices, (1, 0, 2), is_transposed)

    def fold(
        self,
        draft: Draft,
        kind: int,
        data: View,
        weights: View | None,
        axes: tuple[fields.Axis, fields.Axis],
        shape: tuple[int, ...],
    ) -> View:
        data, to = draft.contiguous(data), self.destination(draft, shape)
        window = fields.Window(data, weights, kind, shape[0], shape[-1], *axes, to.output)
        self.launch(draft, window, data.dtype, to)
        return to.result

    @staticmethod
    def launch(draft: Draft, window: fields.Window, dtype: DType, to: Destination) -> None:
        draft.launch("rl_window", window, to.writes)


class PoolLauncher(_WindowLauncher[WindowPool]):
    needs = "windows"

    def __call__(self, draft: Draft) -> View:
        op, (layout, out_layout) = self.op, self.op.layouts()
        data = channels_last(draft.view(self.args[0]), layout)
        shape = self.out_shape(draft, out_layout)
        kind, axes = pooled(op, data.shape[1:-1], shape[1:-1])
        result = self.fold(draft, kind, data, None, axes, shape)
        return as_stored(draft, result, shape, out_layout)


class ConvolutionLauncher(_WindowLauncher[Convolution]):
    def convolve(self, draft: Draft, data: View, weight: View, shape: tuple[int, ...]) -> View:
        """`weight` is (O, I, *taps)."""
        raise NotImplementedError

    def __call__(self, draft: Draft) -> View:
        (data, weight), (layout, kernel_layout, out_layout) = (
            self.operands(draft),
            self.op.layouts(),
        )
        data, weight = channels_last(data, layout), weight.transposed(kernel_layout.permutation)
        shape = self.out_shape(draft, out_layout)
        return as_stored(draft, self.convolve(draft, data, weight, shape), shape, out_layout)


class DepthwiseLauncher(ConvolutionLauncher):
    needs = "windows"

    def convolve(self, draft: Draft, data: View, weight: View, shape: tuple[int, ...]) -> View:
        slides = self.op.slides()
        require_short_sums(*weight.shape[2:])
        if not self.weights.can_skip_padding(weight, self.op.pads()):
            data, slides = padded(draft, data, self.op.pads()), unpadded(slides)
        if (multiplier := shape[-1] // data.shape[-1]) > 1:
            repeated = data.expanded(len(shape)).broadcast_to((*data.shape, multiplier))
            data = draft.reshaped(repeated, (*data.shape[:-1], shape[-1]))
        by_tap = self.taps(draft, weight.moved_last(0).moved_last(0))
        axes = two_axes(axes_of(slides, weight.shape[2:], data.shape[1:-1], shape[1:-1]))
        return self.fold(draft, WEIGHTED, data, by_tap, axes, shape)

    def taps(self, draft: Draft, by_tap: View) -> View:
        """The weights as the kernel reads them, from (*taps, channels)."""
        return self.weights.contiguous(by_tap) if by_tap.is_constant else draft.contiguous(by_tap)


class ConvLauncher(ConvolutionLauncher):
    """A product whose rows are the windows, read in place."""

    shortest_run = 32  # shorter ones cost more in loop overhead than a table of every offset

    def readable(self, draft: Draft, data: View) -> View:
        """The data with its padding, in a layout that the kernel reads."""
        is_planar = not surely_equal(data.strides[-1], 1) and data.shape[-1] <= _MAX_PLANES
        data = padded(draft, data, self.op.pads(), is_planar)
        return data if is_planar else draft.with_adjacent_columns(data)

    def convolve(self, draft: Draft, data: View, weight: View, shape: tuple[int, ...]) -> View:
        groups, (outputs, inputs, *taps) = self.op.groups, weight.shape
        if outputs != shape[-1]:
            raise Unsupported(HIDDEN_MULTIPLIER)
        filters = draft.reshaped(weight, (groups, outputs // groups, inputs, *taps)).moved_last(2)
        to = self.destination(draft, shape, groups)
        if self._is_tiled(filters) and self.winograd(draft, data, filters, shape, to):
            return to.result
        data, slides = self.readable(draft, data), self.op.slides()
        steps = [stride * slide.dilation for stride, slide in zip(data.strides[1:], slides)]
        offsets, run = _runs([*taps, inputs], [*steps, data.strides[-1]], self.shortest_run)
        moves = [stride * slide.stride for stride, slide in zip(data.strides[1:], slides)]
        strides = (inputs * data.strides[-1], data.strides[0], *moves, 1)
        rows = data._replace(shape=(groups, *shape[:-1], run), strides=strides)
        return self.multiply(draft, rows, offsets, filters, to)

    def _is_tiled(self, filters: View) -> bool:
        """Whether Winograd's algorithm applies."""
        plain = all(slide.stride == slide.dilation == 1 for slide in self.op.slides())
        groups, _, *taps, _ = filters.shape
        return plain and filters.is_constant and groups == 1 and taps == [3, 3]

    def winograd(
        self, draft: Draft, data: View, filters: View, shape: tuple[int, ...], to: Destination
    ) -> bool:
        """Launch Winograd's kernel, if that was chosen."""
        op = self.op
        if not isinstance(op, WinogradConv2d) or 2 * data.shape[-1] < self.weights.panel_width:
            return False
        winograd = self.tiles(
            draft, data, self.weights.transformed(filters, op.tile), op.tile, shape, to
        )
        direct = self.weights.packed_wide(filters)
        draft.launch("rl_winograd", winograd._replace(direct_weights=direct), to.writes)
        return True

    def tiles(
        self,
        draft: Draft,
        data: View,
        weights: View,
        size: int,
        shape: tuple[int, ...],
        to: Destination,
    ) -> fields.Winograd:
        (top, _), (left, _) = self.op.pads()
        (images, height, width, channels), (_, out_height, out_width, outputs) = data.shape, shape
        return fields.Winograd(
            data=draft.contiguous(data),
            weights=weights,
            direct_weights=None,
            size=size,
            group_width=self.weights.group_width(outputs),
            images=images,
            height=height,
            width=width,
            channels=channels,
            top=top,
            left=left,
            out_height=out_height,
            out_width=out_width,
            out_channels=outputs,
            output=to.output,
        )
