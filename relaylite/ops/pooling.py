"""The maximum or the average of windows: sliding, adaptive or global."""

import math
from typing import ClassVar

import numpy as np

from relaylite.ir.builder import Builder, Value
from relaylite.ir.dtypes import DType
from relaylite.ir.operator import Array, ArrayModule, Fusion, Precision
from relaylite.ir.types import Shape, TensorType, is_number
from relaylite.ops import rules
from relaylite.ops.arrays import divide_toward_zero
from relaylite.ops.reductions import accurate_sum
from relaylite.ops.registry import operator
from relaylite.ops.windows import Layout, Slide, Spatial, Windowed, fold_windows


class Pool(Spatial):
    """Subclasses see the canonical layout only."""

    layout: str
    out_layout: str = ""

    fusion = Fusion.OUT
    averages: ClassVar[bool] = False

    def layouts(self) -> tuple[Layout, Layout]:
        """Those of the data and of the result, relative to NC...."""
        stored = self.read_layout("layout", self.layout)
        return stored, self.read_layout("out_layout", self.out_layout or self.layout)

    def out_extents(self, extents: Shape) -> Shape:
        """The spatial sizes of the result, from those of the data."""
        raise NotImplementedError

    def pool(self, xp: ArrayModule, data: Array, sizes: tuple[int, ...]) -> Array:
        """The result, whose spatial sizes are given. It is not empty."""
        raise NotImplementedError

    def infer(self, data: TensorType) -> TensorType:
        numeric = not self.averages or data.dtype is not DType.BOOL
        rules.require(numeric, "data", "expected numbers, found bool")
        layout, out_layout = self.layouts()
        shape = layout.canonical_shape("data", data)
        shape = (*shape[:2], *self.out_extents(shape[2:]))
        return data.with_shape(out_layout.stored_shape("out_layout", shape))

    def compute(self, xp: ArrayModule, data: Array) -> Array:
        layout, out_layout = self.layouts()
        data = layout.to_canonical(data)
        sizes = tuple(size for size in self.out_extents(data.shape[2:]) if isinstance(size, int))
        if 0 in (shape := (*data.shape[:2], *sizes)):
            return out_layout.from_canonical(xp.zeros(shape, data.dtype))
        if self.averages and (dtype := DType.of(data)).is_integer:
            data = data.astype("uint64" if dtype.is_unsigned else "int64", copy=False)
        return out_layout.from_canonical(self.pool(xp, data, sizes))


def _average(xp: ArrayModule, totals: Array, counts: list[Array]) -> Array:
    """Sums over their numbers of terms, given as a vector for each spatial axis."""
    divisors = xp.maximum(math.prod(xp.ix_(*counts)), 1).astype(totals.dtype)
    return (
        totals / divisors if DType.of(totals).is_float else divide_toward_zero(xp, totals, divisors)
    )


class WindowPool(Pool, Windowed):
    """Windows of `pool_size`. With `ceil_mode` a last window may hang over the padding's end."""

    pool_size: tuple[int, ...]
    ceil_mode: bool = False

    def window(self) -> tuple[int, ...]:
        """The number of taps on each spatial axis."""
        return self.per_axis("pool_size", self.pool_size)

    def out_extents(self, extents: Shape) -> Shape:
        axes = zip(self.slides(), extents, self.window())
        return tuple(slide.positions(extent, taps, self.ceil_mode) for slide, extent, taps in axes)

    def pool(self, xp: ArrayModule, data: Array, sizes: tuple[int, ...]) -> Array:
        lowest = None if self.averages else DType.of(data).bounds[0]
        for axis, (slide, taps, size) in enumerate(zip(self.slides(), self.window(), sizes), 2):
            data = fold_windows(xp, data, axis, slide, taps, size, lowest)
        return data


class MaxPool(WindowPool):
    """The maximum of each window."""


@operator("nn.max_pool1d")
class MaxPool1d(MaxPool):
    """`nn.max_pool2d` over one spatial axis."""

    spatial, layout = 1, "NCW"


@operator("nn.max_pool2d")
class MaxPool2d(MaxPool):
    """The maximum of each window; NaN if it holds one. Padding never wins.

    Windows move as for `nn.conv2d`; with `ceil_mode` their number is rounded up. One that lies
    wholly in the padding gives the dtype's least value.
    """

    spatial, layout = 2, "NCHW"
    strides = dilation = (1, 1)
    padding = (0, 0)


@operator("nn.max_pool3d")
class MaxPool3d(MaxPool):
    """`nn.max_pool2d` over three spatial axes."""

    spatial, layout = 3, "NCDHW"
    strides = dilation = (1, 1, 1)
    padding = (0, 0, 0)


class AvgPool(WindowPool):
    count_include_pad: bool = False

    averages, precision = True, Precision.NEVER

    def counts(self, slide: Slide, taps: int, windows: int, extent: int) -> Array:
        """How many taps of each window along one axis count towards the divisor."""
        if self.count_include_pad:
            extent, slide = extent + slide.begin + slide.end, slide._replace(begin=0)
        starts = np.arange(windows) * float(slide.stride) - slide.begin
        first = np.maximum(np.ceil(-starts / slide.dilation), 0)
        stop = np.minimum(np.ceil((extent - starts) / slide.dilation), taps)
        return np.maximum(stop - first, 0)

    def pool(self, xp: ArrayModule, data: Array, sizes: tuple[int, ...]) -> Array:
        axes = zip(self.slides(), self.window(), sizes, data.shape[2:])
        counts = [xp.asarray(self.counts(*axis)) for axis in axes]
        return _average(xp, super().pool(xp, data, sizes), counts)


@operator("nn.avg_pool1d")
class AvgPool1d(AvgPool):
    """`nn.avg_pool2d` over one spatial axis."""

    spatial, layout = 1, "NCW"


@operator("nn.avg_pool2d")
class AvgPool2d(AvgPool):
    """The average of each window. Integers are summed in 64 bits, and the quotient is truncated.

    The divisor counts the taps inside the data, and with `count_include_pad` those in the padding,
    but never the overhang that `ceil_mode` adds.
    """

    spatial, layout = 2, "NCHW"
    strides = dilation = (1, 1)
    padding = (0, 0)


@operator("nn.avg_pool3d")
class AvgPool3d(AvgPool):
    """`nn.avg_pool2d` over three spatial axes."""

    spatial, layout = 3, "NCDHW"
    strides = dilation = (1, 1, 1)
    padding = (0, 0, 0)


class BinPool(Pool):
    """Each axis is cut into as many bins as the result has elements. Neighbours may overlap."""

    def bins(self, extents: Shape) -> Shape:
        raise NotImplementedError

    def out_extents(self, extents: Shape) -> Shape:
        sizes = self.bins(extents)
        empty = any(extent == 0 and size != 0 for extent, size in zip(extents, sizes))
        rules.require(not empty, "data", "expected elements to pool, found an axis of size 0")
        return sizes

    def fold(self, xp: ArrayModule, data: Array, axes: tuple[int, ...]) -> Array:
        if self.averages:
            return accurate_sum(xp, data, axes, keepdims=False)
        return xp.max(data, axis=axes)

    def pool(self, xp: ArrayModule, data: Array, sizes: tuple[int, ...]) -> Array:
        counts = []
        for axis, size in enumerate(sizes, 2):
            extent, edges = data.shape[axis], xp.arange(size + 1) * data.shape[axis]
            starts, stops = edges[:-1] // size, (edges[1:] + size - 1) // size
            counts.append(stops - starts)
            if extent % size == 0:
                binned = data.reshape(*data.shape[:axis], size, -1, *data.shape[axis + 1 :])
            else:
                binned = self.gather(xp, data, axis, starts, stops)
            data = self.fold(xp, binned, (axis + 1,))
        return _average(xp, data, counts) if self.averages else data

    def gather(self, xp: ArrayModule, data: Array, axis: int, starts: Array, stops: Array) -> Array:
        """Uneven bins along a new axis, filled up with values that change nothing."""
        indices = starts[:, None] + xp.arange(data.shape[axis] // starts.size + 2)
        binned = xp.take(data, xp.minimum(indices, stops[:, None] - 1), axis=axis)
        if not self.averages:
            return binned
        inside = indices < stops[:, None]
        return xp.where(inside.reshape(*inside.shape, *(1,) * (data.ndim - axis - 1)), binned, 0)

    def decompose(self, b: Builder, data: Value) -> Value | None:
        """With one bin on each axis, the pool is a reduction."""
        layout, out_layout = self.layouts()
        if layout != out_layout or layout.is_split or data.dtype is DType.BOOL:
            return None
        extents = layout.canonical_shape("data", data.type)[2:]
        if any(count != 1 for count in self.bins(extents)):
            return None
        axes = sorted(layout.permutation[2:])
        if not all(map(is_number, extents)):
            data = b.op("lower.nonempty", data, axis=axes)
        if self.averages and data.dtype.is_integer and data.dtype.size < 8:
            return b.op("mean", data.cast(DType.INT64), axis=axes, keepdims=True).cast(data.dtype)
        return b.op("mean" if self.averages else "max", data, axis=axes, keepdims=True)


class AdaptivePool(BinPool):
    output_size: tuple[int, ...] | None = ()

    def bins(self, extents: Shape) -> Shape:
        return self.per_axis("output_size", self.output_size) if self.output_size else extents


class AdaptiveAvgPool(AdaptivePool):
    averages, precision = True, Precision.NEVER


@operator("nn.adaptive_max_pool1d")
class AdaptiveMaxPool1d(AdaptivePool):
    """`nn.adaptive_max_pool2d` over one spatial axis."""

    spatial, layout = 1, "NCW"


@operator("nn.adaptive_max_pool2d")
class AdaptiveMaxPool2d(AdaptivePool):
    """Output i of m is the maximum over [floor(i * n / m), ceil((i + 1) * n / m)) on each axis.

    One `output_size` serves all axes; an empty list or None keeps the sizes of the data.
    """

    spatial, layout = 2, "NCHW"


@operator("nn.adaptive_max_pool3d")
class AdaptiveMaxPool3d(AdaptivePool):
    """`nn.adaptive_max_pool2d` over three spatial axes."""

    spatial, layout = 3, "NCDHW"


@operator("nn.adaptive_avg_pool1d")
class AdaptiveAvgPool1d(AdaptiveAvgPool):
    """`nn.adaptive_avg_pool2d` over one spatial axis."""

    spatial, layout = 1, "NCW"


@operator("nn.adaptive_avg_pool2d")
class AdaptiveAvgPool2d(AdaptiveAvgPool):
    """The average over the same bins as `nn.adaptive_max_pool2d`. Integers are truncated."""

    spatial, layout = 2, "NCHW"


@operator("nn.adaptive_avg_pool3d")
class AdaptiveAvgPool3d(AdaptiveAvgPool):
    """`nn.adaptive_avg_pool2d` over three spatial axes."""

    spatial, layout = 3, "NCDHW"


class GlobalPool(BinPool):
    spatial, layout = 2, "NCHW"

    def bins(self, extents: Shape) -> Shape:
        return 1, 1

    def pool(self, xp: ArrayModule, data: Array, sizes: tuple[int, ...]) -> Array:
        folded = self.fold(xp, data, (2, 3))[:, :, None, None]
        counts = [xp.full(1, extent) for extent in data.shape[2:]]
        return _average(xp, folded, counts) if self.averages else folded


@operator("nn.global_max_pool2d")
class GlobalMaxPool2d(GlobalPool):
    """The maximum over H and W, which stay with size 1."""


@operator("nn.global_avg_pool2d")
class GlobalAvgPool2d(GlobalPool):
    """The average over H and W, which stay with size 1. Integers are truncated."""

    averages, precision = True, Precision.NEVER
