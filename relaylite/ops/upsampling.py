"""Operators that are other ways to write a resize."""

from typing import ClassVar, Literal, TypeAlias

import numpy as np

from relaylite.ir.attributes import Unused
from relaylite.ir.dtypes import DType
from relaylite.ir.operator import Array, ArrayModule, Op, printed
from relaylite.ir.types import Dim, Shape, TensorType, is_number
from relaylite.ops import rules
from relaylite.ops.registry import operator
from relaylite.ops.resize import (
    Method,
    Resampling,
    Resize,
    Resize2d,
    Resize3d,
    Rounding,
    Transformation,
)
from relaylite.ops.sizes import require_single
from relaylite.ops.specialise import DynamicOp

# Upsampling, and resizing in old versions, name a method for its number of axes.
MethodName: TypeAlias = Literal[
    "nearest_neighbor", "linear", "bilinear", "trilinear", "cubic", "bicubic"
]


def _method(name: MethodName) -> Method:
    if name == "nearest_neighbor":
        return name
    return "linear" if name.endswith("linear") else "cubic"


class ByResize(Resampling):
    """Another way to write a resize."""

    def as_resize(self, sizes: tuple[int, ...]) -> Resize:
        raise NotImplementedError

    def out_extents(self, extents: Shape) -> Shape:
        raise NotImplementedError

    def sizes(self, data: TensorType) -> Shape:
        layout = self.read_layout("layout", self.layout)
        return self.out_extents(layout.canonical_shape("data", data)[2:])

    def resize_for(self, data: TensorType) -> Resize:
        """The resize that this is for data of a static type."""
        return self.as_resize(data.with_shape(self.sizes(data)).sizes)

    def infer(self, data: TensorType) -> TensorType:
        resize = self.as_resize((0,) * self.spatial)
        rules.require(not resize.crops, "coordinate_transformation_mode", "there is no roi to crop")
        return self.resized(data, self.sizes(data)).with_dtype(resize.out_dtype or data.dtype)

    def identity_by_shape(self, data: TensorType) -> int | None:
        return self.resize_for(data).identity_by_shape(data)

    def compute(self, xp: ArrayModule, data: Array) -> Array:
        return self.resize_for(TensorType(data.shape, DType.of(data))).compute(xp, data)


@operator("image.resize")
class OldResize(ByResize):
    """`image.resize2d` as TVM 0.7 wrote it."""

    size: tuple[int, ...]
    method: MethodName = "bilinear"
    coordinate_transformation_mode: Transformation = "half_pixel"
    rounding_method: Rounding = ""
    out_dtype: DType | None = None

    spatial, layout = 2, "NCHW"

    def out_extents(self, extents: Shape) -> Shape:
        return self.per_axis("size", self.size, least=0)

    def as_resize(self, sizes: tuple[int, ...]) -> Resize:
        shared = {name: getattr(self, name) for name in self.fields()}
        return Resize2d(**shared).replace(size=sizes, method=_method(self.method))


class Scaling(ByResize):
    """A resize to round(n * scale)."""

    scale_names: ClassVar[tuple[str, ...]]

    def out_extents(self, extents: Shape) -> Shape:
        pairs = zip(self.scale_names, extents)
        return tuple(_scaled(name, extent, getattr(self, name)) for name, extent in pairs)


def _scaled(subject: str, extent: Dim, scale: float) -> Dim:
    rules.require(0 < scale < 2**31, subject, f"expected a positive factor, found {scale}")
    if scale == 1 or not is_number(extent):
        return extent if scale == 1 else None
    if scale == int(scale) and extent * int(scale) <= 2**24:
        return extent * int(scale)  # exact in float32, and a traced extent stays a formula
    # In float32, as TVM has it, so that 5 * 0.7f is 3.5 whether the scale is attribute or operand.
    return round(float(np.float32(extent * float(np.float32(scale)))))


class Upsampling2dAttributes(Resampling):
    method: MethodName = "nearest_neighbor"
    align_corners: bool = False

    spatial, layout = 2, "NCHW"


class Upsampling3dAttributes(Resampling):
    method: MethodName = "nearest_neighbor"
    coordinate_transformation_mode: Transformation = "half_pixel"

    spatial, layout = 3, "NCDHW"


@operator("nn.upsampling")
class Upsampling(Upsampling2dAttributes, Scaling):
    """`image.resize2d` to n * scale, halves rounded to even; "asymmetric" unless `align_corners`.

    "nearest_neighbor" rounds coordinates down, or with `align_corners` to the nearest.
    """

    scale_h: float
    scale_w: float

    scale_names = ("scale_h", "scale_w")

    def as_resize(self, sizes: tuple[int, ...]) -> Resize:
        return Resize2d(
            size=sizes,
            layout=self.layout,
            method=_method(self.method),
            coordinate_transformation_mode="align_corners" if self.align_corners else "asymmetric",
            rounding_method="",
        )


@operator("nn.upsampling3d")
class Upsampling3d(Upsampling3dAttributes, Scaling):
    """`image.resize3d` to n * scale, halves rounded to even."""

    scale_d: float
    scale_h: float
    scale_w: float

    scale_names = ("scale_d", "scale_h", "scale_w")

    def as_resize(self, sizes: tuple[int, ...]) -> Resize:
        return Resize3d(
            size=sizes,
            layout=self.layout,
            method=_method(self.method),
            coordinate_transformation_mode=self.coordinate_transformation_mode,
            rounding_method="",
        )


class DynScaling(DynamicOp, Resampling):
    scale_h: Unused = printed(0.0)
    scale_w: Unused = printed(0.0)

    fusion = DynamicOp.fusion
    static: ClassVar[type[Scaling]]

    def scaled(self, data: TensorType, *scales: TensorType) -> TensorType:
        for name, scale in zip(self.static.scale_names, scales):
            require_single(name, scale)
        self.specialise(*[np.ones(())] * self.spatial).infer(data)
        return self.resized(data, (None,) * self.spatial)

    def specialise(self, *scales: Array) -> Op:
        shared = {name: getattr(self, name) for name in self.fields()}
        values = {name: float(scale.item()) for name, scale in zip(self.static.scale_names, scales)}
        return self.static(**shared).replace(**values)


@operator("dyn.nn.upsampling")
class DynUpsampling(DynScaling, Upsampling2dAttributes):
    """`nn.upsampling` with the scales as operands."""

    static = Upsampling
    host_operands = wide_operands = (1, 2)

    def infer(self, data: TensorType, scale_h: TensorType, scale_w: TensorType) -> TensorType:
        return self.scaled(data, scale_h, scale_w)


@operator("dyn.nn.upsampling3d")
class DynUpsampling3d(DynScaling, Upsampling3dAttributes):
    """`nn.upsampling3d` with the scales as operands."""

    scale_d: Unused = printed(0.0)

    static = Upsampling3d
    host_operands = wide_operands = (1, 2, 3)

    def infer(
        self, data: TensorType, scale_d: TensorType, scale_h: TensorType, scale_w: TensorType
    ) -> TensorType:
        return self.scaled(data, scale_d, scale_h, scale_w)
