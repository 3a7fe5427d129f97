"""Resizing of spatial axes."""

import math
from typing import Literal, TypeAlias

from relaylite.ir.attributes import Unused, show
from relaylite.ir.dtypes import DType
from relaylite.ir.operator import Array, ArrayModule, Fusion, Op
from relaylite.ir.types import Shape, TensorType
from relaylite.ops import rules, sampling
from relaylite.ops.arrays import along, round_half_away
from relaylite.ops.registry import operator
from relaylite.ops.sampling import Tap
from relaylite.ops.specialise import DynamicOp
from relaylite.ops.windows import Spatial

Method: TypeAlias = Literal["nearest_neighbor", "linear", "cubic"]
Transformation: TypeAlias = Literal[
    "half_pixel",
    "pytorch_half_pixel",
    "asymmetric",
    "align_corners",
    "tf_half_pixel_for_nn",
    "tf_crop_and_resize",
]
Rounding: TypeAlias = Literal[
    "round", "round_prefer_floor", "round_prefer_ceil", "floor", "ceil", ""
]
_ROUNDINGS = {
    "round": ("round", 0.0),
    "round_prefer_floor": ("ceil", -0.5),
    "round_prefer_ceil": ("floor", 0.5),
    "floor": ("floor", 1e-5),
    "ceil": ("ceil", -1e-5),
}


class Resampling(Spatial):
    """An operator that gives its spatial axes new sizes."""

    layout: str

    fusion = Fusion.INJECTIVE

    def resized(self, data: TensorType, sizes: Shape) -> TensorType:
        layout = self.read_layout("layout", self.layout)
        shape = layout.canonical_shape("data", data)
        empty = any(old == 0 and new not in (0, None) for old, new in zip(shape[2:], sizes))
        rules.require(not empty, "data", f"expected pixels to resize, found {data}")
        return data.with_shape(layout.stored_shape("layout", (*shape[:2], *sizes)))


class ResizeAttributes(Resampling):
    """What the static and the dynamic resize share."""

    method: Method = "linear"
    coordinate_transformation_mode: Transformation = "half_pixel"
    rounding_method: Rounding = "round"
    cubic_alpha: float = -0.5
    cubic_exclude: bool = False
    extrapolation_value: float = 0.0
    out_dtype: DType | None = None


class Resize(ResizeAttributes):
    size: tuple[int, ...] | None = None
    roi: tuple[float, ...] | None = None

    @property
    def crops(self) -> bool:
        return self.coordinate_transformation_mode == "tf_crop_and_resize"

    @property
    def keeps_equal_sizes(self) -> bool:
        """Whether resizing an axis to its own size reads each pixel where it is."""
        return not self.crops and self.coordinate_transformation_mode != "tf_half_pixel_for_nn"

    def sizes(self) -> tuple[int, ...]:
        return self.per_axis("size", self.size or (), least=0)

    def infer(self, data: TensorType) -> TensorType:
        if self.roi or self.crops:
            roi = self.roi or ()
            valid = len(roi) == 2 * self.spatial and all(map(math.isfinite, roi))
            problem = f"expected {2 * self.spatial} finite numbers, found {show(self.roi)}"
            rules.require(valid, "roi", problem)
        return self.resized(data, self.sizes()).with_dtype(self.out_dtype or data.dtype)

    def identity_by_shape(self, data: TensorType) -> int | None:
        return 0 if self.keeps_equal_sizes and self.infer(data) == data else None

    def mapping(self, old: int, new: int) -> tuple[float, int, int, float]:
        """Unless it crops, output i reads at (i + a) * b / c + d. This gives those four numbers.

        Dividing last makes whole and half coordinates exact.
        """
        match self.coordinate_transformation_mode:
            case "asymmetric":
                return 0.0, old, new, 0.0
            case "align_corners":
                return 0.0, old - 1, max(new - 1, 1), 0.0
            case "tf_half_pixel_for_nn":
                return 0.5, old, new, 0.0
            case "pytorch_half_pixel" if new == 1:
                return 0.0, 1, 1, 0.0
        return 0.5, old, new, -0.5

    def rounding(self) -> tuple[str, float]:
        """How the nearest pixel is found: "floor", "ceil" or "round", after adding a number."""
        aligned = self.coordinate_transformation_mode == "align_corners"
        return _ROUNDINGS[self.rounding_method or ("round" if aligned else "floor")]

    def coordinates(self, xp: ArrayModule, axis: int, old: int, new: int) -> Array:
        """Where each output reads."""
        if self.crops:
            start, end = map(float, (self.roi or ())[axis :: self.spatial])
            return sampling.crop_coordinates(xp, start, end, old, new)
        shift, numerator, denominator, offset = self.mapping(old, new)
        return (xp.arange(new, dtype="float64") + shift) * numerator / denominator + offset

    def nearest(self, xp: ArrayModule, coordinates: Array) -> Array:
        name, bias = self.rounding()
        if name == "round":
            return round_half_away(xp, coordinates)
        return getattr(xp, name)(coordinates + bias)

    def taps(self, xp: ArrayModule, coordinates: Array, extent: int) -> list[Tap]:
        if self.method == "linear":
            return sampling.linear_taps(xp, coordinates)
        taps = sampling.cubic_taps(xp, coordinates, float(self.cubic_alpha))
        if not self.cubic_exclude:
            return taps
        weights = [xp.where(sampling.is_inside(at, extent), weight, 0) for at, weight in taps]
        return [Tap(tap.position, weight / sum(weights)) for tap, weight in zip(taps, weights)]

    def resize_axis(self, xp: ArrayModule, data: Array, axis: int, coordinates: Array) -> Array:
        def read(position: Array) -> Array:
            return xp.take(data, sampling.to_index(xp, position, data.shape[axis]), axis=axis)

        if self.method == "nearest_neighbor":
            return read(self.nearest(xp, coordinates))
        data = sampling.as_floats(data)
        return sum(
            read(position) * along(xp.asarray(weight, data.dtype), axis, data.ndim)
            for position, weight in self.taps(xp, coordinates, data.shape[axis])
        )

    def compute(self, xp: ArrayModule, data: Array) -> Array:
        layout, dtype = self.read_layout("layout", self.layout), self.out_dtype or DType.of(data)
        if 0 in (shape := self.resized(TensorType(data.shape, dtype), self.sizes()).sizes):
            return xp.zeros(shape, data.dtype)
        # Axes stay where they are stored, so that channels that come last are copied in runs.
        axes = range(2, 2 + self.spatial) if layout.is_split else layout.permutation[2:]
        data, outside = layout.to_canonical(data) if layout.is_split else data, []
        for index, (axis, new) in enumerate(zip(axes, self.sizes())):
            old = data.shape[axis]
            if old != new or not self.keeps_equal_sizes:
                coordinates = self.coordinates(xp, index, old, new)
                data = self.resize_axis(xp, data, axis, coordinates)
                outside.append(along(sampling.is_cropped_away(coordinates, old), axis, data.ndim))
        result = sampling.as_pixels(xp, data, dtype)
        for mask in outside if self.crops else ():
            result = sampling.extrapolate(xp, result, mask, self.extrapolation_value)
        return layout.from_canonical(result) if layout.is_split else result


@operator("image.resize1d")
class Resize1d(Resize):
    """`image.resize2d` over one spatial axis."""

    spatial, layout = 1, "NCW"


@operator("image.resize2d")
class Resize2d(Resize):
    """Resize each spatial axis to its `size`, with no antialiasing.

    Coordinates and methods are those of ONNX Resize; `roi` holds the starts, then the ends, for
    "tf_crop_and_resize". A `rounding_method` of "" is "round" with "align_corners" and "floor"
    otherwise. Interpolated integers are saturated and truncated.
    """

    spatial, layout = 2, "NCHW"


@operator("image.resize3d")
class Resize3d(Resize):
    """`image.resize2d` over three spatial axes."""

    spatial, layout = 3, "NCDHW"


@operator("dyn.image.resize2d")
class DynResize2d(DynamicOp, ResizeAttributes):
    """`image.resize2d` with `size` and `roi` as operands."""

    size: Unused = None
    roi: Unused = None

    spatial, layout = 2, "NCHW"
    fusion = DynamicOp.fusion
    host_operands = wide_operands = (1, 2)

    def infer(self, data: TensorType, size: TensorType, roi: TensorType) -> TensorType:
        rules.require_integer("size", size)
        rules.same_shape("size", size.shape, [2])
        rules.require_rank("roi", roi, 1)
        return self.resized(data, (None, None)).with_dtype(self.out_dtype or data.dtype)

    def specialise(self, size: Array, roi: Array) -> Op:
        shared = {name: getattr(self, name) for name in ResizeAttributes.fields()}
        return Resize2d(size=tuple(size.tolist()), roi=tuple(map(float, roi)), **shared)
