"""Resizing images, with positions rounded as the runtimes round them."""

from functools import reduce
from typing import NamedTuple

import numpy as np

from relaylite.importing import shaping
from relaylite.importing.builder import Builder, Refusal
from relaylite.importing.shaping import known, numbers
from relaylite.ir import sizes
from relaylite.ir.builder import Value
from relaylite.ir.dtypes import DType
from relaylite.tflite.quantized import rescaled
from relaylite.tflite.rules import imports
from relaylite.tflite.tensors import Tensor

_UNIT = 1 << 10  # of the positions between int8 pixels


class _Axis(NamedTuple):
    """A spatial axis, with its sizes before and after."""

    b: Builder
    number: int
    old: Value
    new: Value
    align_corners: bool
    half_pixel_centers: bool

    def _spans(self) -> list[Value]:
        """The step between outputs is the first over the second."""
        if not self.align_corners:
            return [self.old, self.new]
        return [self.b.op("where", self.new > 1, n - 1, n) for n in (self.old, self.new)]

    def centres(self) -> Value:
        """Where each output lies, in float32, before any half pixel is taken off."""
        outputs = shaping.counting(self.b, self.new).cast(DType.FLOAT32)
        old, new = (span.cast(DType.FLOAT32) for span in self._spans())
        return (outputs + 0.5 if self.half_pixel_centers else outputs) * (old / new)

    def pixel(self, position: Value) -> Value:
        """A whole position as an index, within the image."""
        index = self.b.op("minimum", position.cast(DType.INT64), self.old - 1)
        return self.b.op("maximum", index, 0)

    def nearest(self) -> Value:
        return self.pixel(self.b.op("round" if self.align_corners else "floor", self.centres()))

    def real_taps(self) -> list[tuple[Value, Value]]:
        """The pixels on either side of each output, with their weights."""
        at = self.centres() - 0.5 if self.half_pixel_centers else self.centres()
        lower, upper = (self.pixel(self.b.op(name, at)) for name in ("floor", "ceil"))
        share = (at - lower.cast(DType.FLOAT32)).along(self.number, 4)
        return [(lower, 1 - share), (upper, share)]

    def fixed_taps(self) -> list[tuple[Value, Value]]:
        """`real_taps`, with weights that add up to `_UNIT`."""
        old, new = self._spans()
        step = (old * _UNIT + new // 2) // new
        at = shaping.counting(self.b, self.new) * step
        at = at + (step // 2 - _UNIT // 2) if self.half_pixel_centers else at
        lower, upper = self.pixel(at // _UNIT), self.pixel((at + (_UNIT - 1)) // _UNIT)
        share = (at - lower * _UNIT).cast(DType.INT32).along(self.number, 4)
        return [(lower, _UNIT - share), (upper, share)]

    def read(self, data: Value, pixels: Value) -> Value:
        result = data.sizes
        result[self.number] = known(self.new)
        return self.b.with_sizes(self.b.op("take", data, pixels, axis=self.number), result)


def _axes(b: Builder, data: Value, size: Value, aligned: bool, centred: bool) -> list[_Axis]:
    new = shaping.entries(b, size)
    if data.rank != 4 or len(new) != 2 or any(sizes.less(known(n), 1) for n in new):
        raise Refusal("expected an input of 4 axes, and a height and a width of 1 or more")
    return [_Axis(b, i, b.size(data, i), n, aligned, centred) for i, n in enumerate(new, 1)]


def _resized(b: Builder, data: Value, axes: list[_Axis], **attributes: str) -> Value:
    new = [axis.new for axis in axes]
    if fixed := numbers(new):
        return b.op("image.resize2d", data, size=fixed, layout="NHWC", **attributes)
    operands = (data, shaping.vector_of(b, new), b.literal([0, 0, 1, 1], DType.FLOAT32))
    result = b.op("dyn.image.resize2d", *operands, layout="NHWC", **attributes)
    return b.with_sizes(result, [data.sizes[0], *map(known, new), data.sizes[3]])


def _repeats(axis: _Axis) -> bool:
    """Whether each pixel surely becomes as many as every other."""
    pixels, both = axis.nearest().array, numbers([axis.old, axis.new])
    if pixels is None or both is None or not both[0] or both[1] % both[0]:
        return False
    return np.array_equal(pixels, np.arange(both[0]).repeat(both[1] // both[0]))


@imports("RESIZE_NEAREST_NEIGHBOR", quantized="own")
def _nearest(
    b: Builder,
    data: Tensor,
    size: Tensor,
    *,
    align_corners: bool = False,
    half_pixel_centers: bool = False,
) -> Value:
    rows, columns = axes = _axes(b, data, size, align_corners, half_pixel_centers)
    if all(map(_repeats, axes)):
        mode = {"coordinate_transformation_mode": "asymmetric", "rounding_method": "floor"}
        return _resized(b, data, axes, method="nearest_neighbor", **mode)
    return rows.read(columns.read(data, columns.nearest()), rows.nearest())


@imports("RESIZE_BILINEAR", quantized="own")
def _bilinear(
    b: Builder,
    data: Tensor,
    size: Tensor,
    *,
    align_corners: bool = False,
    half_pixel_centers: bool = False,
) -> Value:
    if align_corners and half_pixel_centers:
        raise Refusal("align_corners and half_pixel_centers exclude each other")
    axes = _axes(b, data, size, align_corners, half_pixel_centers)
    if data.dtype is DType.INT8:
        return _in_fixed_point(b, data, axes)
    if data.dtype is DType.UINT8:
        return _in_floats(data, *axes)
    if not data.dtype.is_float:
        raise Refusal(f"expected floats, int8 or uint8, found {data.dtype}")
    mode = (
        "align_corners" if align_corners else "half_pixel" if half_pixel_centers else "asymmetric"
    )
    return _resized(b, data, axes, coordinate_transformation_mode=mode)


def _in_fixed_point(b: Builder, data: Value, axes: list[_Axis]) -> Value:
    for axis in axes[::-1]:
        lower, upper = (
            axis.read(data, pixels).cast(DType.INT32) * weight
            for pixels, weight in axis.fixed_taps()
        )
        data = lower + upper
    return rescaled(b, data, np.float32(_UNIT**-2), DType.INT8, rounding="TONEAREST")


def _in_floats(data: Value, rows: _Axis, columns: _Axis) -> Value:
    """The order of these float32 steps decides the ties, and is LiteRT's."""
    terms = [
        rows.read(columns.read(data, x), y).cast(DType.FLOAT32) * down * across
        for x, across in columns.real_taps()
        for y, down in rows.real_taps()
    ]
    return (reduce(Value.__add__, terms) + 0.5).cast(DType.UINT8)
