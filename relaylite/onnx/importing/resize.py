"""Resize. Relay's own has no scales, axes or antialiasing, so most forms are gathers by axis."""

import math
from dataclasses import dataclass
from functools import reduce
from typing import Literal, TypeAlias

from relaylite.importing import shaping
from relaylite.importing.builder import Builder, Refusal
from relaylite.importing.rules import Ints, constant_of
from relaylite.importing.shaping import along, element, known, numbers
from relaylite.ir import sizes
from relaylite.ir.builder import Value
from relaylite.ir.dtypes import DType
from relaylite.onnx.importing.rules import imports
from relaylite.ops.rules import normalize_axes

Transformation: TypeAlias = Literal[
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "align_corners",
    "asymmetric",
    "tf_half_pixel_for_nn",
    "tf_crop_and_resize",
]
Rounding: TypeAlias = Literal["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]

_CROP = "tf_crop_and_resize"
_MOST_TAPS = 512


@dataclass(frozen=True)
class _Axis:
    """Scalars. `scale` is a numerator and a denominator; `roi` is a start and an end, or empty."""

    axis: int
    old: Value
    new: Value
    scale: tuple[Value, Value]
    roi: list[Value]

    def unscaled(self, distance: Value) -> Value:
        """A distance in the result as one in the data. Dividing last keeps a tie exact."""
        numerator, denominator = (part.cast(DType.FLOAT64) for part in self.scale)
        return distance * denominator / numerator

    @property
    def factor(self) -> Value:
        return self.scale[0].cast(DType.FLOAT64) / self.scale[1].cast(DType.FLOAT64)

    @property
    def is_exact(self) -> bool:
        """Whether the scale is sure to be new / old."""
        if self.scale == (self.new, self.old):
            return True
        numerator, denominator = (
            math.nan if x.array is None else x.array.item() for x in self.scale
        )
        old, new = known(self.old), known(self.new)
        is_whole = numerator % denominator == 0 if denominator else False
        return is_whole or (
            isinstance(old, int) and isinstance(new, int) and numerator * old == new * denominator
        )


@imports("Resize")
def resize(
    b: Builder,
    data: Value,
    roi: Value | None = None,
    scales: Value | None = None,
    given_sizes: Value | None = None,
    *,
    antialias: bool = False,
    axes: Ints | None = None,
    coordinate_transformation_mode: Transformation = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: bool = False,
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: Literal["stretch", "not_larger", "not_smaller"] = "stretch",
    mode: Literal["nearest", "linear", "cubic"] = "nearest",
    nearest_mode: Rounding = "round_prefer_floor",
) -> Value:
    transformation, is_nearest = coordinate_transformation_mode, mode == "nearest"
    if not (is_nearest or data.dtype.is_float):
        raise Refusal("interpolating integers is not supported")  # runtimes round them differently
    listed = normalize_axes(range(data.rank) if axes is None else axes, data.rank)
    crop = _present(roi) if transformation == _CROP else None
    if transformation == _CROP and crop is None:
        raise Refusal("the input roi is missing")
    plans = _plan(
        b, data, listed, crop, _present(scales), _present(given_sizes), keep_aspect_ratio_policy
    )
    if transformation not in (_CROP, "tf_half_pixel_for_nn"):
        plans = [p for p in plans if not (p.is_exact and sizes.same(known(p.old), known(p.new)))]
    is_plain = data.rank == 4 and not antialias and all(p.axis >= 2 and p.is_exact for p in plans)
    target = {p.axis: p.new for p in plans}
    fixed = numbers([target.get(axis, b.size(data, axis)) for axis in range(2, data.rank)])
    if (
        is_plain
        and fixed
        and not is_nearest
        and transformation not in (_CROP, "half_pixel_symmetric")
    ):
        cubic = {"cubic_alpha": cubic_coeff_a, "cubic_exclude": exclude_outside}
        options = {
            "coordinate_transformation_mode": transformation,
            **(cubic if mode == "cubic" else {}),
        }
        return b.op("image.resize2d", data, size=fixed, method=mode, **options)
    result, outside = data if is_nearest else data.cast(data.dtype.widened), []
    for plan in plans:
        at = _coordinates(b, plan, transformation, is_nearest)
        if is_nearest:
            result = b.op("take", result, _nearest(b, at, nearest_mode), axis=plan.axis)
        else:
            kernel = _Filter(mode == "cubic", cubic_coeff_a, exclude_outside, antialias)
            result = kernel.interpolated(b, result, plan, at)
        if crop:
            is_outside = b.op("logical_or", at < 0, at > (plan.old - 1).cast(at.dtype))
            outside.append(along(b, is_outside, plan.axis, data.rank))
    for mask in outside:
        result = b.op("where", mask, extrapolation_value, result)
    return result.cast(data.dtype)


def _present(value: Value | None) -> Value | None:
    """Opset 11 has an empty tensor for an input that is left out."""
    return value if value and 0 not in value.shape else None


def _plan(
    b: Builder,
    data: Value,
    axes: Ints,
    roi: Value | None,
    scales: Value | None,
    given: Value | None,
    policy: str,
) -> list[_Axis]:
    olds, count = [b.size(data, axis) for axis in axes], len(axes)
    rois = [[element(b, roi, i), element(b, roi, count + i)] if roi else [] for i in range(count)]
    if scales and not given and scales.shape == (count,):
        if roi:  # runtimes and the standard disagree on the size
            raise Refusal(f"{_CROP} is supported with sizes, but not with scales")
        factors = [(element(b, scales, i), b.integers(1)) for i in range(count)]
        news = [_scaled(b, old, element(b, scales, i)) for i, old in enumerate(olds)]
    elif given and not scales and given.shape == (count,):
        news = shaping.entries(b, given)
        factors = list(zip(news, olds))
    else:
        raise Refusal(f"expected either scales or sizes, for {count} axes")
    if given and policy != "stretch":
        numerator, denominator = _common_scale(b, factors, policy == "not_larger")
        news = [(old * numerator * 2 + denominator) // (denominator * 2) for old in olds]
        factors = [(numerator, denominator)] * count
    return list(map(_Axis, axes, olds, news, factors, rois))


def _common_scale(
    b: Builder, fractions: list[tuple[Value, Value]], is_least: bool
) -> tuple[Value, Value]:
    """The least or the greatest of some fractions."""
    top, bottom = fractions[0]
    for numerator, denominator in fractions[1:]:
        wins = b.op("less" if is_least else "greater", numerator * bottom, top * denominator)
        top, bottom = b.op("where", wins, numerator, top), b.op("where", wins, denominator, bottom)
    return top, bottom


def _scaled(b: Builder, size: Value, scale: Value) -> Value:
    if scale.array is not None and scale.array.item() % 1 == 0:
        return size * int(scale.array.item())
    return (size.cast(scale.dtype) * scale).cast(DType.INT64)


def _coordinates(b: Builder, plan: _Axis, transformation: str, is_nearest: bool) -> Value:
    """Where along the axis each output reads, in float64. Whole and half numbers are exact."""
    outputs = shaping.counting(b, plan.new).cast(DType.FLOAT64)
    old, new = plan.old.cast(DType.FLOAT64), plan.new.cast(DType.FLOAT64)

    def settled(at: Value) -> Value:
        # A float such as 0.6 is off in its last place. Runtimes see the tie that was meant.
        is_inexact = plan.roi or plan.scale[0].dtype.is_float
        return at.cast(DType.FLOAT32).cast(at.dtype) if is_nearest and is_inexact else at

    centred = settled(plan.unscaled(outputs + 0.5))
    match transformation:
        case "asymmetric":
            return settled(plan.unscaled(outputs))
        case "align_corners":
            return outputs * (old - 1) / b.op("maximum", new - 1, 1)
        case "tf_half_pixel_for_nn":
            return centred
        case "pytorch_half_pixel":
            return b.op("where", new > 1, centred - 0.5, 0)
        case "half_pixel_symmetric":
            return plan.unscaled(outputs + 0.5 - new / 2) + (old - 1) / 2
        case "half_pixel":
            return centred - 0.5
    start, end = (bound.cast(DType.FLOAT64) for bound in plan.roi)
    spread = (start * (new - 1) + outputs * (end - start)) * (old - 1) / (new - 1)
    return settled(b.op("where", new > 1, spread, (start + end) * 0.5 * (old - 1)))


def _nearest(b: Builder, at: Value, rounding: str) -> Value:
    shift = {"round_prefer_floor": -0.5, "round_prefer_ceil": 0.5}.get(rounding, 0)
    name = "ceil" if rounding in ("round_prefer_floor", "ceil") else "floor"
    return b.op(name, at + shift).cast(DType.INT64)


@dataclass(frozen=True)
class _Filter:
    is_cubic: bool
    alpha: float
    excludes_outside: bool
    antialias: bool

    def _weight(self, b: Builder, distance: Value) -> Value:
        if not self.is_cubic:
            return b.op("maximum", 1 - distance, 0)
        near = (distance * (self.alpha + 2) - (self.alpha + 3)) * distance * distance + 1
        far = (distance - 1) * (distance - 2) * (distance - 2) * self.alpha
        return b.op("where", distance < 1, near, b.op("where", distance < 2, far, 0))

    def interpolated(self, b: Builder, data: Value, plan: _Axis, at: Value) -> Value:
        """Antialiasing widens the kernel by as much as the axis shrinks."""
        shrink = 1.0
        if self.antialias:
            shrink = min(constant_of(plan.factor, "a scale with antialias").item(), 1)
        reach = math.ceil((1 + self.is_cubic) / shrink)
        if not 0 < 2 * reach <= _MOST_TAPS:
            raise Refusal(f"antialias: a scale of {shrink:g} is not supported")
        places = [b.op("floor", at) + offset for offset in range(1 - reach, reach + 1)]
        weights = [self._weight(b, b.op("abs", place - at) * shrink) for place in places]
        if self.excludes_outside:
            last = (plan.old - 1).cast(at.dtype)
            masks = [b.op("logical_or", place < 0, place > last) for place in places]
            weights = [b.op("where", mask, 0, weight) for mask, weight in zip(masks, weights)]
        total = reduce(Value.__add__, weights)
        terms = [
            b.op("take", data, place.cast(DType.INT64), axis=plan.axis)
            * along(b, (weight / total).cast(data.dtype), plan.axis, data.rank)
            for place, weight in zip(places, weights)
        ]
        return reduce(Value.__add__, terms)
