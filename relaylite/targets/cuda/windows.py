"""Convolution and pooling: the kernels of window.cuh, which follow any layout's strides."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from relaylite.ops.convolution import Conv
from relaylite.ops.pooling import AvgPool, WindowPool
from relaylite.ops.windows import Slide
from relaylite.planning.maps import Loop, call_of
from relaylite.planning.stages import Stage
from relaylite.planning.views import View, dense_strides
from relaylite.runtime.backend import Plan, Unsupported
from relaylite.targets.cuda.library import Library
from relaylite.targets.cuda.products import Pack, ProductLaunch
from relaylite.targets.cuda.steps import Fields, KernelStep, blocks_for, layout, loop_over

_UNFOLD_AXES, _WINDOW_AXES = 9, 6  # as in window.cuh
# Past this many elements of patches, the operator's array code takes them a block at a time.
_MAX_PATCHES = 1 << 30
_MAX_TAPS = 1 << 16  # for one thread


class Axis(NamedTuple):
    """An axis that a kernel counts along, and how far one step moves each of its places."""

    size: int
    z: int = 0
    y: int = 0
    x: int = 0
    data: int = 0
    weight: int = 0


class Image:
    """A (batch, channel, *spatial) view, and the slides of the windows over it."""

    def __init__(self, view: View, slides: Sequence[Slide]) -> None:
        self.view, self.slides = view, slides
        self.lacking = 3 - len(slides)
        self.extents = [1] * self.lacking + list(view.shape[2:])
        begins = [-slide.begin for slide in slides]
        offset = sum(begin * stride for begin, stride in zip(begins, view.strides[2:]))
        self.origin = [0] * self.lacking + [*begins, offset]

    def across(self, axis: int, size: int) -> Axis:
        """Along the batch (0) or the channels (1)."""
        return Axis(size, data=self.view.strides[axis])

    def windows(self, counts: Sequence[int]) -> list[Axis]:
        return self._spatial(counts, [slide.stride for slide in self.slides])

    def taps(self, counts: Sequence[int]) -> list[Axis]:
        return self._spatial(counts, [slide.dilation for slide in self.slides])

    def _spatial(self, counts: Sequence[int], steps: Sequence[int]) -> list[Axis]:
        axes = zip("zyx"[self.lacking :], counts, steps, self.view.strides[2:])
        return [Axis(n, **{name: step}, data=step * stride) for name, n, step, stride in axes]


def _weighted(axes: Sequence[Axis], strides: Sequence[int]) -> list[Axis]:
    return [axis._replace(weight=stride) for axis, stride in zip(axes, strides)]


class ConvLaunch(ProductLaunch):
    """A product of the filters and the patches, which is a matrix of all windows."""

    def __init__(self, library: Library, pack: Pack, stage: Stage, op: Conv) -> None:
        super().__init__(library, pack, stage, is_stacked=op.groups > 1)
        self._op = op
        self._unfold = library.source.kernel("Unfold", self.args[0].tensor.dtype, self.dtype)

    def __call__(self, plan: Plan) -> View:
        op, (data_layout, kernel_layout, out_layout) = self._op, self._op.layouts()
        image = Image(plan.view(self.args[0]).transposed(data_layout.permutation), op.slides())
        weight = plan.view(self.args[1]).transposed(kernel_layout.permutation)
        sizes = plan.tensor(self.result).sizes
        batch, outputs, *extents = (sizes[axis] for axis in out_layout.permutation)
        channels, taps = image.across(1, image.view.shape[1]), image.taps(weight.shape[2:])
        windows = [image.across(0, batch), *image.windows(extents)]
        count, depth = batch * math.prod(extents), weight.size // outputs
        if op.groups > 1:
            filters = plan.reshaped(
                self.dense(plan, weight), (op.groups, outputs // op.groups, depth)
            )
            patches = self.dense(plan, self._patches(plan, image, [channels, *taps, *windows]))
            product = self.multiply(
                plan, filters, plan.reshaped(patches, (op.groups, depth, count))
            )
        elif out_layout.is_channels_last:
            patches = self._patches(plan, image, [*windows, *taps, channels])
            filters = self.matrix(plan, weight.moved_last(1), (outputs, depth)).moved_last(0)
            product = self.multiply(plan, self.matrix(plan, patches, (count, depth)), filters)
            return self.narrowed(plan, plan.reshaped(product, sizes))
        else:
            patches = self._patches(plan, image, [channels, *taps, *windows])
            filters = self.matrix(plan, weight, (outputs, depth))
            product = self.multiply(plan, filters, self.matrix(plan, patches, (depth, count)))
        planes = plan.reshaped(product, (outputs, batch, *extents))
        canonical = planes.transposed((1, 0, *range(2, len(sizes))))
        return self.narrowed(plan, canonical.transposed(out_layout.inverse))

    def _patches(self, plan: Plan, image: Image, axes: Sequence[Axis]) -> View:
        shape, *places, offsets, _ = zip(*axes)
        if math.prod(shape) > _MAX_PATCHES:
            raise Unsupported
        if not any(slide.begin or slide.end for slide in image.slides):
            return image.view._replace(shape=shape, strides=offsets)
        out = plan.allocate(image.view.type.with_shape(shape).with_dtype(self.dtype))
        walk = layout(_UNFOLD_AXES, shape, *places, offsets)
        fields = (out.size, image.view, image.origin, walk, image.extents, out)
        function = self.library.function(self._unfold)
        plan.steps.append(KernelStep(function, blocks_for(out.size), fields, [out]))
        return out


class WindowLaunch:
    """A depthwise convolution or a pool, and its epilogue, in one kernel."""

    def __init__(self, library: Library, stage: Stage) -> None:
        assert stage.anchor is not None
        call, self._folded = call_of(stage.anchor), stage.anchor.var
        op = call.op
        assert isinstance(op, Conv | WindowPool)
        self._library, self._op, self._args = library, op, call.args
        self._after = stage.after or Loop([], self._folded, {})
        dtype = call.args[0].tensor.dtype
        kind = "DEPTHWISE" if isinstance(op, Conv) else "AVERAGE" if op.averages else "MAXIMUM"
        self._name = library.source.kernel(
            "Window",
            *(kind, dtype, dtype if isinstance(op, Conv) else dtype.widened),
            self._folded.tensor.dtype,
            library.source.loop(self._after, self._folded),
            stage.result.tensor.dtype,
        )

    def __call__(self, plan: Plan) -> View:
        data_layout, *_, out_layout = self._op.layouts()
        data = plan.view(self._args[0]).transposed(data_layout.permutation)
        image, sizes = Image(data, self._op.slides()), plan.tensor(self._folded).sizes
        batch, outputs, *extents = (sizes[axis] for axis in out_layout.permutation)
        weights, channels, windows, taps = self._weights(plan, image, outputs, extents)
        out = plan.allocate(plan.tensor(self._after.root))
        if out.size != math.prod(sizes) or math.prod(tap.size for tap in taps) > _MAX_TAPS:
            raise Unsupported  # the epilogue broadcasts its operand, or a window is huge
        canonical = [[image.across(0, batch)], channels, *([axis] for axis in windows)]
        stored = [axis for index in out_layout.inverse for axis in canonical[index]]
        operands = self._epilogue_operands(plan, out)
        fields = (
            *(loop_over(out.size, operands), data, weights or 0, image.origin, 0),
            layout(_WINDOW_AXES, *zip(*stored)),
            _window_axes(image, taps),
            out,
        )
        function = self._library.function(self._name)
        plan.steps.append(KernelStep(function, blocks_for(out.size), fields, [out], operands))
        return out

    def _epilogue_operands(self, plan: Plan, out: View) -> list[View]:
        views = [
            plan.view(var).broadcast_to(plan.tensor(frame).sizes)
            for var, frame in self._after.leaves
            if var is not self._folded
        ]
        if any(view.size != out.size for view in views):
            raise Unsupported  # an open size has turned out to be broadcast, after a reshape
        return views

    def _weights(
        self, plan: Plan, image: Image, outputs: int, extents: Sequence[int]
    ) -> tuple[View | None, list[Axis], list[Axis], list[Axis]]:
        """The weights, and the axes of the channels, the windows and the taps within them."""
        op, channels = self._op, image.across(1, image.view.shape[1])
        windows = image.windows(extents)
        if isinstance(op, Conv):
            weight = plan.view(self._args[1]).transposed(op.layouts()[1].permutation)
            multiplier, kernel = outputs // channels.size, weight.shape[2:]
            weight = plan.reshaped(weight, (channels.size, multiplier, *kernel))
            split = _weighted([channels, Axis(multiplier)], weight.strides)
            return weight, split, windows, _weighted(image.taps(kernel), weight.strides[2:])
        divisors = None
        if isinstance(op, AvgPool):
            axes = zip(image.slides, op.window(), extents, image.view.shape[2:])
            counts = np.maximum(math.prod(np.ix_(*[op.counts(*axis) for axis in axes])), 1)
            divisors = View.of_constant(counts.astype(image.view.dtype.widened.numpy))
            windows = _weighted(windows, dense_strides(extents))
        return divisors, [channels], windows, image.taps(op.window())


def _window_axes(image: Image, taps: Sequence[Axis]) -> Fields:
    """The `axis` of a `Window`."""
    present = [
        (extent, tap.size, slide.dilation, tap.data, tap.weight)
        for extent, tap, slide in zip(image.view.shape[2:], taps, image.slides)
    ]
    return [(1, 1, 0, 0, 0)] * image.lacking + present
