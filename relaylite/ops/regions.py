"""Pooling over regions of interest."""

import math
from collections.abc import Iterator
from typing import Literal, NamedTuple

from relaylite.ir.operator import Array, ArrayModule, Fusion, Precision
from relaylite.ir.types import TensorType
from relaylite.ops import rules, sampling
from relaylite.ops.arrays import clamp, round_half_away
from relaylite.ops.images import Cropping
from relaylite.ops.registry import operator

# How many interpolated values exist at a time.
_SAMPLE_ELEMENTS = 1 << 22
_MAX_SAMPLE_RATIO = 256


class RegionPool(Cropping):
    """Each row (image, x1, y1, x2, y2) of `rois` is scaled, and cut into `pooled_size` bins."""

    pooled_size: tuple[int, ...]
    spatial_scale: float

    fusion = Fusion.OUT

    def bins(self) -> tuple[int, ...]:
        return self.per_axis("pooled_size", self.pooled_size)

    def pool(
        self, xp: ArrayModule, images: Array, batch: Array, corners: Array, out: Array
    ) -> None:
        """Fill `out` (rois, rows, columns, C), which holds zeros, from images (N, H, W, C)."""
        raise NotImplementedError

    def infer(self, data: TensorType, rois: TensorType) -> TensorType:
        rules.require_float("data", data)
        rules.require_float("rois", rois)
        scale = self.spatial_scale
        rules.require(0 < scale < math.inf, "spatial_scale", f"expected above 0, found {scale}")
        return self.crops(data, rules.same_shape("rois", rois.shape, [None, 5])[0], self.bins())

    def compute(self, xp: ArrayModule, data: Array, rois: Array) -> Array:
        images = xp.ascontiguousarray(self.channels_last(data))
        batch = sampling.image_indices("rois", rois[:, 0], images)
        corners = rois[:, 1:] * float(self.spatial_scale)
        near = bool((xp.abs(corners) < sampling.FAR).all())
        rules.require(near, "rois", "expected finite corners, below 2^40 when scaled")
        result = xp.zeros((rois.shape[0], *self.bins(), images.shape[3]), images.dtype)
        if result.size:
            self.pool(xp, images, batch, corners, result)
        return self.in_layout(result)


class _Samples(NamedTuple):
    """Along one axis. Each array is (rois, bins, samples)."""

    coordinates: Array
    counts: Array  # how many samples a bin has, those far outside the image included
    used: Array  # false where a bin has fewer samples than there is room for
    inside: Array


@operator("vision.roi_align")
class RoiAlign(RegionPool):
    """The average or maximum of bilinear samples in each bin of rois (image, x1, y1, x2, y2).

    There is no half-pixel shift, and a scaled roi is at least 1 wide. A bin has `sample_ratio`
    samples on each axis, or if that is not positive, its size rounded up. Samples beyond [-1, n]
    are 0 and the others are clamped.
    """

    sample_ratio: int = -1
    mode: Literal["avg", "max"] = "avg"

    precision = Precision.NEVER

    def infer(self, data: TensorType, rois: TensorType) -> TensorType:
        problem = f"expected at most {_MAX_SAMPLE_RATIO}, found {self.sample_ratio}"
        rules.require(self.sample_ratio <= _MAX_SAMPLE_RATIO, "sample_ratio", problem)
        return super().infer(data, rois)

    def samples(
        self, xp: ArrayModule, start: Array, end: Array, bins: int, extent: int
    ) -> _Samples:
        size = (xp.maximum(end - start, 1) / bins)[:, None, None]
        counts = xp.ceil(size) if self.sample_ratio <= 0 else xp.full_like(size, self.sample_ratio)
        origins = start[:, None, None] + xp.arange(bins)[:, None] * size.astype("float64")
        step, room = size.astype("float64") / counts, int(counts.max())
        numbers = xp.arange(min(room, self.most_samples(extent)))
        if numbers.size < room:  # begin just before the image
            numbers = numbers + xp.maximum(
                xp.minimum(xp.floor((-2 - origins) / step), counts) - 1, 0
            )
        coordinates = origins + (numbers + 0.5) * step
        used = xp.broadcast_to(numbers < counts, coordinates.shape)
        inside = used & (coordinates >= -1) & (coordinates <= extent)
        return _Samples(clamp(xp, coordinates, 0, extent - 1), counts, used, inside)

    def most_samples(self, extent: int) -> int:
        """Enough to cross the image and leave it: if many, they are over half a pixel apart."""
        return self.sample_ratio if self.sample_ratio > 0 else 2 * extent + 10

    def pool(
        self, xp: ArrayModule, images: Array, batch: Array, corners: Array, out: Array
    ) -> None:
        (_, height, width, _), (rows, columns) = images.shape, self.bins()
        all_y = self.samples(xp, corners[:, 1], corners[:, 3], rows, height)
        all_x = self.samples(xp, corners[:, 0], corners[:, 2], columns, width)
        each = out[0].size * all_y.used.shape[2] * all_x.used.shape[2]
        step = max(1, _SAMPLE_ELEMENTS // each)
        for first in range(0, len(out), step):
            some = slice(first, first + step)
            y = _Samples(*(field[some, :, :, None, None] for field in all_y))
            x = _Samples(*(field[some, None, None] for field in all_x))
            out[some] = self.fold(xp, images, batch[some].reshape(-1, 1, 1, 1, 1), y, x)

    def fold(self, xp: ArrayModule, images: Array, batch: Array, y: _Samples, x: _Samples) -> Array:
        """The samples are laid out (rois, rows, samples, columns, samples)."""
        axes = [sampling.linear_taps(xp, y.coordinates), sampling.linear_taps(xp, x.coordinates)]
        values = sampling.sample(xp, images, batch, axes)
        values = xp.where((y.inside & x.inside)[..., None], values, 0)
        if self.mode == "avg":
            return values.sum(axis=(2, 4)) / (y.counts * x.counts)[:, 0]
        return xp.where((y.used & x.used)[..., None], values, -math.inf).max(axis=(2, 4))


@operator("vision.roi_pool")
class RoiPool(RegionPool):
    """The maximum in each bin of rois (image, x1, y1, x2, y2), or 0 in an empty one.

    The scaled corners are rounded, and both belong to the roi.
    """

    def pool(
        self, xp: ArrayModule, images: Array, batch: Array, corners: Array, out: Array
    ) -> None:
        (_, height, width, _), (rows, columns) = images.shape, self.bins()
        corners = round_half_away(xp, corners).astype("int64")
        top, bottom = _bin_edges(xp, corners[:, 1:2], corners[:, 3:4], rows, height)
        left, right = _bin_edges(xp, corners[:, 0:1], corners[:, 2:3], columns, width)
        # Four overlapping blocks whose sides are powers of two cover any bin.
        for tall, strips, fit_y in _blocks(xp, images, 1, bottom - top):
            for wide, blocks, fit_x in _blocks(xp, strips, 2, right - left):
                roi, row, column = xp.nonzero(fit_y[:, :, None] & fit_x[:, None, :])
                ys = top[roi, row], bottom[roi, row] - tall
                xs = left[roi, column], right[roi, column] - wide
                maxima = xp.stack([blocks[batch[roi], y, x] for y in ys for x in xs])
                out[roi, row, column] = maxima.max(axis=0)


def _bin_edges(
    xp: ArrayModule, first: Array, last: Array, bins: int, extent: int
) -> tuple[Array, Array]:
    """Where the bins of each roi start and stop, within the image."""
    edges = xp.arange(bins + 1) * xp.maximum(last - first + 1, 1)
    starts, stops = first + edges[:, :-1] // bins, first + (edges[:, 1:] + bins - 1) // bins
    return xp.clip(starts, 0, extent), xp.clip(stops, 0, extent)


def _blocks(
    xp: ArrayModule, maxima: Array, axis: int, lengths: Array
) -> Iterator[tuple[int, Array, Array]]:
    """For runs of 1, 2, 4, ...: their maxima along one axis, and the lengths that two cover."""
    before, run, longest = (slice(None),) * axis, 1, int(lengths.max())
    while run <= longest:
        yield run, maxima, (run <= lengths) & (lengths < 2 * run)
        maxima = xp.maximum(maxima[(*before, slice(-run))], maxima[(*before, slice(run, None))])
        run *= 2
