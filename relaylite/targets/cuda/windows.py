"""Convolution and pooling: the kernels of window.cuh, which follow any layout's strides."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from relaylite.ops.convolution import Conv
from relaylite.ops.pooling import AvgPool, WindowPool
from relaylite.ops.windows import Slide
from relaylite.planning.draft import Draft
from relaylite.planning.maps import call_of
from relaylite.planning.stages import Stage
from relaylite.planning.target import Unsupported
from relaylite.planning.views import View
from relaylite.targets.cuda import fields
from relaylite.targets.cuda.fields import BLOCK, Walk
from relaylite.targets.cuda.launches import ceil_div, grid_launch
from relaylite.targets.cuda.maps import Epilogue
from relaylite.targets.cuda.products import ProductLauncher
from relaylite.targets.cuda.source import CudaSource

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


class ConvLauncher(ProductLauncher):
    """A product of the filters and the patches, which is a matrix of all windows."""

    op: Conv

    def __init__(self, source: CudaSource, stage: Stage) -> None:
        super().__init__(source, stage)
        self._unfold = source.kernel("Unfold", self.args[0].tensor.dtype)

    def __call__(self, draft: Draft) -> View:
        op, (data_layout, kernel_layout, out_layout) = self.op, self.op.layouts()
        image = Image(draft.view(self.args[0]).transposed(data_layout.permutation), op.slides())
        weight = draft.view(self.args[1]).transposed(kernel_layout.permutation)
        sizes = draft.tensor(self.result).sizes
        batch, outputs, *extents = (sizes[axis] for axis in out_layout.permutation)
        channels, taps = image.across(1, image.view.shape[1]), image.taps(weight.shape[2:])
        windows = [image.across(0, batch), *image.windows(extents)]
        count = batch * math.prod(extents)
        if op.groups == 1 and out_layout.is_channels_last:
            patches = self._patches(draft, image, [*windows, *taps, channels])
            filters = weight.moved_last(1).moved_last(0)
            return draft.reshaped(self.multiply(draft, patches, filters, 1, count, outputs), sizes)
        patches = self._patches(draft, image, [channels, *taps, *windows])
        product = self.multiply(draft, weight, patches, op.groups, outputs // op.groups, count)
        planes = draft.reshaped(product, (outputs, batch, *extents))
        return planes.transposed((1, 0, *range(2, len(sizes)))).transposed(out_layout.inverse)

    def _patches(self, draft: Draft, image: Image, axes: Sequence[Axis]) -> View:
        shape, *_, offsets, _ = zip(*axes)
        if math.prod(shape) > _MAX_PATCHES:
            raise Unsupported(f"its windows have more than {_MAX_PATCHES} elements")
        if not any(slide.begin or slide.end for slide in image.slides):
            return image.view._replace(shape=shape, strides=offsets)
        out = draft.allocate(image.view.type.with_shape(shape))
        unfold = fields.UnfoldFields(image.view, Walk.of(image.origin, axes), image.extents, out)
        blocks = ceil_div(out.size, BLOCK)
        draft.steps.append(grid_launch(self._unfold, blocks, unfold, out.size, [], [out]))
        return out


class WindowLauncher:
    """A depthwise convolution or a pool, and its epilogue, in one kernel."""

    def __init__(self, source: CudaSource, stage: Stage) -> None:
        assert stage.anchor is not None
        call, self._folded = call_of(stage.anchor), stage.anchor.var
        op = call.op
        assert isinstance(op, Conv | WindowPool)
        self._op, self._args, self._after = op, call.args, Epilogue(source, stage)
        kind = "DEPTHWISE" if isinstance(op, Conv) else "AVERAGE" if op.averages else "MAXIMUM"
        self._name = source.kernel(
            "Window",
            *(kind, call.args[0].tensor.dtype, self._folded.tensor.dtype),
            self._after.type,
            stage.result.tensor.dtype,
        )

    def __call__(self, draft: Draft) -> View:
        data_layout, *_, out_layout = self._op.layouts()
        data = draft.view(self._args[0]).transposed(data_layout.permutation)
        image, sizes = Image(data, self._op.slides()), draft.tensor(self._folded).sizes
        batch, outputs, *extents = (sizes[axis] for axis in out_layout.permutation)
        weights, channels, taps = self._weights(draft, image, outputs)
        if math.prod(tap.size for tap in taps) > _MAX_TAPS:
            raise Unsupported(f"its kernel takes windows of up to {_MAX_TAPS} elements")
        out, operands = self._after.out_and_operands(draft)
        canonical = [[image.across(0, batch)], channels, *([a] for a in image.windows(extents))]
        walk = Walk.of(image.origin, [a for index in out_layout.inverse for a in canonical[index]])
        window = fields.WindowFields(data, weights, walk, self._taps(image, taps), out)
        blocks = ceil_div(out.size, BLOCK)
        draft.steps.append(
            grid_launch(self._name, blocks, window, out.size, operands, [out], in_place=True)
        )
        return out

    def _weights(
        self, draft: Draft, image: Image, outputs: int
    ) -> tuple[View | None, list[Axis], list[Axis]]:
        """The weights, and the axes of the channels and of the taps within them."""
        op, channels = self._op, image.across(1, image.view.shape[1])
        if not isinstance(op, Conv):
            return None, [channels], image.taps(op.window())
        weight = draft.view(self._args[1]).transposed(op.layouts()[1].permutation)
        multiplier, kernel = outputs // channels.size, weight.shape[2:]
        weight = draft.reshaped(weight, (channels.size, multiplier, *kernel))
        split = _weighted([channels, Axis(multiplier)], weight.strides)
        return weight, split, _weighted(image.taps(kernel), weight.strides[2:])

    def _taps(self, image: Image, taps: Sequence[Axis]) -> list[fields.Taps]:
        counts_padding = isinstance(self._op, AvgPool) and self._op.count_include_pad
        axes = [fields.Taps(1, 1, 0, 0, 0, 0, 0)] * image.lacking
        for extent, tap, slide in zip(image.view.shape[2:], taps, image.slides):
            counted = (slide.begin, slide.end) if counts_padding else (0, 0)
            axes.append(
                fields.Taps(extent, tap.size, slide.dilation, tap.data, tap.weight, *counted)
            )
        return axes
