"""Reading images at coordinates between their pixels."""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

from relaylite.ir.dtypes import DType
from relaylite.ir.operator import Array, ArrayModule, OperandError
from relaylite.ops.arrays import clamp, convert

# Beyond every image, and still a whole number of pixels from its neighbours in float64.
FAR = 2.0**40


class Tap(NamedTuple):
    """Along one axis: whole positions (as floats, perhaps outside the image) and their weights."""

    position: Array
    weight: Array | None = None


def to_index(xp: ArrayModule, position: Array, extent: int) -> Array:
    """The nearest index that is inside the image; 0 for NaN."""
    return xp.fmin(xp.fmax(position, 0), extent - 1).astype("int64")


def linear_taps(xp: ArrayModule, coordinate: Array) -> list[Tap]:
    left = xp.floor(coordinate)
    return [Tap(left, 1 - (coordinate - left)), Tap(left + 1, coordinate - left)]


def cubic_taps(xp: ArrayModule, coordinate: Array, alpha: float) -> list[Tap]:
    """Keys' cubic convolution."""

    def near(distance: Array) -> Array:
        return ((alpha + 2) * distance - (alpha + 3)) * distance * distance + 1

    def far(distance: Array) -> Array:
        return alpha * (distance - 1) * (distance - 2) ** 2

    left = xp.floor(coordinate)
    part = coordinate - left
    weights = [far(1 + part), near(part), near(1 - part), far(2 - part)]
    return [Tap(left + offset, weight) for offset, weight in enumerate(weights, -1)]


def is_inside(position: Array, extent: int) -> Array:
    return (position >= 0) & (position <= extent - 1)


def as_floats(data: Array) -> Array:
    """The data in a dtype in which it can be interpolated."""
    return data if DType.of(data).is_float else data.astype("float64")


def as_pixels(xp: ArrayModule, values: Array, dtype: DType) -> Array:
    """Interpolated values as `dtype`: for integers they are saturated and truncated."""
    if DType.of(values).is_float and dtype.is_integer:
        # Weights do not sum to 1 exactly, and a flat image of 200 must not become 199.
        whole = xp.rint(values)
        values = xp.where(xp.abs(values - whole) < 1e-6, whole, values)
        values = clamp(xp, values, *map(float, dtype.bounds))
    return convert(xp, values, dtype)


def sample(
    xp: ArrayModule, images: Array, batch: Array, axes: Sequence[list[Tap]], zeros: bool = False
) -> Array:
    """Weighted sums of the pixels of `images` (N, ..., C), with taps for each spatial axis.

    The indices in `batch` and all the taps broadcast, and the channels become a last axis.
    A position outside the image reads the nearest pixel, or with `zeros` gives 0.
    """
    total = None
    for taps in itertools.product(*axes):
        places = [(tap.position, extent) for tap, extent in zip(taps, images.shape[1:])]
        term = images[(batch, *(to_index(xp, *place) for place in places))]
        if zeros:
            inside = xp.stack([is_inside(*place) for place in places]).all(axis=0)
            term = xp.where(inside[..., None], term, term.dtype.type(0))
        if weights := [tap.weight for tap in taps if tap.weight is not None]:
            term = as_floats(term)
            term *= xp.asarray(math.prod(weights), term.dtype)[..., None]
        total = term if total is None else total + term
    return total


def image_indices(subject: str, indices: Array, images: Array) -> Array:
    """The image that each box lies in, checked against the batch."""
    wrong = ~is_inside(indices, images.shape[0])
    if wrong.any():
        problem = f"expected an image of a batch of {images.shape[0]}"
        raise OperandError(subject, f"{problem}, found index {indices[wrong][0].item():g}")
    return indices.astype("int64")


def crop_coordinates(xp: ArrayModule, start: Array, end: Array, old: int, new: int) -> Array:
    """`new` coordinates on a last axis, from `start` to `end`, which are fractions of old - 1."""
    part = xp.arange(new) / (new - 1) if new > 1 else xp.full(new, 0.5)
    return clamp(xp, (start + part * (end - start)) * (old - 1), -FAR, FAR)


def is_cropped_away(coordinates: Array, extent: int) -> Array:
    """Whether samples are outside the image by more than the rounding of their coordinates."""
    return (coordinates < -1e-9) | (coordinates > extent - 1 + 1e-9)


def extrapolate(xp: ArrayModule, pixels: Array, outside: Array, value: float) -> Array:
    fill = as_pixels(xp, xp.full((), float(value)), DType.of(pixels))
    return xp.where(outside, fill, pixels)
