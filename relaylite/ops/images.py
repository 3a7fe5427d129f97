"""Sampling images on grids and in boxes."""

from typing import Literal

from relaylite.ir.dtypes import DType
from relaylite.ir.operator import Array, ArrayModule, Fusion, Op
from relaylite.ir.types import Dim, Shape, TensorType
from relaylite.ops import rules, sampling
from relaylite.ops.arrays import clamp, round_half_away
from relaylite.ops.registry import operator
from relaylite.ops.sampling import FAR, Tap
from relaylite.ops.windows import Layout, Spatial, parse_layout


def _require_pixels(data: TensorType, extents: Shape) -> None:
    rules.require(0 not in extents, "data", f"expected pixels to sample, found {data}")


@operator("image.grid_sample")
class GridSample(Op):
    """PyTorch's `grid_sample`, but the grid is (N, 2, H, W) or (N, 3, D, H, W), x first.

    "nearest" rounds halves to even, and "bicubic" has alpha -0.75.
    """

    method: Literal["bilinear", "nearest", "bicubic"] = "bilinear"
    layout: str = "NCHW"
    padding_mode: Literal["zeros", "border", "reflection"] = "zeros"
    align_corners: bool = True

    fusion = Fusion.INJECTIVE
    wide_operands = (1,)

    def data_layout(self, grid_rank: int) -> Layout:
        # The default is left standing in calls on volumes.
        canonical = "NCHW" if grid_rank == 4 else "NCDHW"
        return parse_layout(
            "layout", canonical if self.layout == "NCHW" else self.layout, canonical
        )

    def infer(self, data: TensorType, grid: TensorType) -> TensorType:
        rules.require_rank("grid", grid, 4, 5)
        rules.require_float("grid", grid)
        rules.same_dim("grid", grid.shape[1], grid.rank - 2, "coordinates on axis 1:")
        layout = self.data_layout(grid.rank)
        shape = layout.canonical_shape("data", data)
        _require_pixels(data, shape[2:])
        batch = rules.same_dim("grid", grid.shape[0], shape[0], "a batch of")
        return data.with_shape(layout.stored_shape("layout", (batch, shape[1], *grid.shape[2:])))

    def padded(self, xp: ArrayModule, coordinate: Array, extent: int) -> Array:
        """A coordinate moved into the image, unless the image is padded with zeros."""
        if self.padding_mode == "zeros":
            return coordinate
        edge, width = (0, extent - 1) if self.align_corners else (-0.5, extent)
        if self.padding_mode == "reflection" and width:
            coordinate = edge + width - xp.abs((coordinate - edge) % (2 * width) - width)
        return clamp(xp, coordinate, 0, extent - 1)

    def taps(self, xp: ArrayModule, unit: Array, extent: int) -> list[Tap]:
        """For coordinates that run from -1 to 1 across the image."""
        unit = clamp(xp, unit.astype("float64"), -FAR, FAR)
        coordinate = (unit * (extent - self.align_corners) + (extent - 1)) / 2
        if self.method == "bicubic":
            taps = sampling.cubic_taps(xp, coordinate, -0.75)
            return [Tap(self.padded(xp, position, extent), weight) for position, weight in taps]
        coordinate = self.padded(xp, coordinate, extent)
        if self.method == "nearest":
            return [Tap(xp.rint(coordinate))]
        return sampling.linear_taps(xp, coordinate)

    def compute(self, xp: ArrayModule, data: Array, grid: Array) -> Array:
        layout = self.data_layout(grid.ndim)
        images = xp.moveaxis(layout.to_canonical(data), 1, -1)
        extents = images.shape[1:-1]
        axes = [self.taps(xp, grid[:, -axis], extent) for axis, extent in enumerate(extents, 1)]
        batch = xp.arange(grid.shape[0]).reshape(grid.shape[0], *(1,) * len(extents))
        values = sampling.sample(xp, images, batch, axes, zeros=self.padding_mode == "zeros")
        pixels = sampling.as_pixels(xp, values, DType.of(data))
        return layout.from_canonical(xp.moveaxis(pixels, -1, 1))


@operator("image.affine_grid")
class AffineGrid(Spatial):
    """A grid (N, 2, H, W): theta (N, 2, 3) times (x, y, 1), for x and y from -1 to 1 inclusive."""

    target_shape: tuple[int, ...]

    fusion = Fusion.INJECTIVE
    spatial = 2

    def infer(self, theta: TensorType) -> TensorType:
        rules.require_float("theta", theta)
        batch = rules.same_shape("theta", theta.shape, [None, 2, 3])[0]
        return theta.with_shape((batch, 2, *self.per_axis("target_shape", self.target_shape)))

    def compute(self, xp: ArrayModule, theta: Array) -> Array:
        # A single row or column lies in the middle, as in PyTorch.
        y, x = (
            ((2 * xp.arange(size) - (size - 1)) / max(size - 1, 1)).astype(theta.dtype)
            for size in self.per_axis("target_shape", self.target_shape)
        )
        by_x, by_y, offset = (theta[:, :, column, None, None] for column in range(3))
        return by_x * x + by_y * y[:, None] + offset


class Cropping(Spatial):
    """An operator that makes an image of one size from each of several boxes."""

    layout: str = "NCHW"

    spatial = 2
    wide_operands = (1,)

    def crops(self, data: TensorType, boxes: Dim, size: tuple[int, ...]) -> TensorType:
        layout = self.read_layout("layout", self.layout)
        shape = layout.canonical_shape("data", data)
        _require_pixels(data, shape[2:])
        return data.with_shape(layout.stored_shape("layout", (boxes, shape[1], *size)))

    def channels_last(self, data: Array) -> Array:
        return self.read_layout("layout", self.layout).to_canonical(data).transpose(0, 2, 3, 1)

    def in_layout(self, crops: Array) -> Array:
        return self.read_layout("layout", self.layout).from_canonical(crops.transpose(0, 3, 1, 2))


@operator("image.crop_and_resize")
class CropAndResize(Cropping):
    """TensorFlow's: boxes (y1, x1, y2, x2), as fractions of n - 1, each resized to `crop_size`.

    `box_indices` names the image of each box. Samples outside it are `extrapolation_value`.
    """

    crop_size: tuple[int, ...] | None = None
    method: Literal["bilinear", "nearest_neighbor"] = "bilinear"
    extrapolation_value: float = 0.0
    out_dtype: DType | None = None

    fusion = Fusion.INJECTIVE

    def sizes(self) -> tuple[int, ...]:
        return self.per_axis("crop_size", self.crop_size or ())

    def infer(self, data: TensorType, boxes: TensorType, box_indices: TensorType) -> TensorType:
        rules.require_float("boxes", boxes)
        rules.require_integer("box_indices", box_indices)
        count = rules.same_shape("boxes", boxes.shape, [None, 4])[0]
        [count] = rules.same_shape("box_indices", box_indices.shape, [count])
        return self.crops(data, count, self.sizes()).with_dtype(self.out_dtype or data.dtype)

    def compute(self, xp: ArrayModule, data: Array, boxes: Array, box_indices: Array) -> Array:
        images, boxes = self.channels_last(data), boxes.astype("float64")
        batch = sampling.image_indices("box_indices", box_indices, images)
        (_, height, width, _), (rows, columns) = images.shape, self.sizes()
        y = sampling.crop_coordinates(xp, boxes[:, 0:1], boxes[:, 2:3], height, rows)[:, :, None]
        x = sampling.crop_coordinates(xp, boxes[:, 1:2], boxes[:, 3:4], width, columns)[:, None]
        if self.method == "bilinear":
            axes = [sampling.linear_taps(xp, y), sampling.linear_taps(xp, x)]
        else:
            axes = [[Tap(round_half_away(xp, y))], [Tap(round_half_away(xp, x))]]
        values = sampling.sample(xp, images, batch[:, None, None], axes)
        pixels = sampling.as_pixels(xp, values, self.out_dtype or DType.of(data))
        outside = sampling.is_cropped_away(y, height) | sampling.is_cropped_away(x, width)
        filled = sampling.extrapolate(xp, pixels, outside[..., None], self.extrapolation_value)
        return self.in_layout(filled)
