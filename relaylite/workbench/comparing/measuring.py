"""How far one array is from another, and whether that is more than rounding."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from relaylite.ir.dtypes import DType
from relaylite.ir.nodes import Program, Scale
from relaylite.ir.traversal import all_variables
from relaylite.ir.types import tensors_in
from relaylite.values.display import show_share

# What rounding may do to a value, as a share of its peak, by the coarsest dtype on the way to it.
_ROUNDING = {DType.BFLOAT16: 5e-2, DType.FLOAT16: 2e-2, DType.FLOAT32: 1e-4, DType.FLOAT64: 1e-10}


class Tolerance(NamedTuple):
    """An element may be off by `atol + rtol * |expected|`.

    With no `atol`, floats have for that a share of their peak: `rounding`, or `rtol` if less.
    """

    rounding: float = 0
    atol: float | None = None
    rtol: float | None = None

    def limit(self, expected: NDArray[Any], peak: float, is_float: bool) -> Any:
        share = self.rounding if self.rtol is None else min(self.rounding, self.rtol)
        least = share * peak * is_float if self.atol is None else self.atol
        return least + self.rtol * np.abs(expected) if self.rtol else least


def rounding_in(programs: Iterable[Program], others: Iterable[DType] = ()) -> float:
    variables = (var for program in programs for var in all_variables(program))
    used = {tensor.dtype for var in variables for tensor in tensors_in(var.type)}
    return max((_ROUNDING[dtype] for dtype in (*used, *others) if dtype.is_float), default=0)


@dataclass(frozen=True, order=True)
class Difference:
    """`size` is the largest error, and `share` is that over the peak of the expected values."""

    departs: bool = False
    share: float = 0
    size: float = 0
    cosine: float = field(default=1, compare=False)
    steps: float | None = field(default=None, compare=False)  # of quantized values and integers
    mismatch: str = ""  # what differs, if it is more than a number can say

    def __str__(self) -> str:
        if self.mismatch:
            return self.mismatch
        steps = f", {self.steps:.3g} step{'s' * (self.steps != 1)}" if self.steps else ""
        return f"off by up to {self.size:.3g} ({show_share(self.share)} of the peak{steps})"


def difference(
    found: NDArray[Any], expected: NDArray[Any], tolerance: Tolerance, scale: Scale | None = None
) -> Difference:
    """`scale` is the step of a quantized value, whether the arrays hold codes or real numbers."""
    if found.shape != expected.shape:
        return _mismatch(f"of shape {found.shape}, not {expected.shape}")
    is_float = DType.of(expected).is_float
    if found.dtype != expected.dtype:
        found = found.astype("float64")
    differs = (found != expected) & ((found == found) | (expected == expected))
    if not differs.any():
        return Difference(steps=0 if scale or not is_float else None)
    ours, theirs = found.astype("float64"), expected.astype("float64")
    finite = np.isfinite(ours) & np.isfinite(theirs)
    if (lost := np.flatnonzero(differs & ~finite)).size:
        example = f"{ours.flat[lost[0]]:g} for {theirs.flat[lost[0]]:g}"
        return _mismatch(f"wrong in {lost.size:,} of {found.size:,} elements ({example})")
    ours, theirs, zero = ours[finite], theirs[finite], scale.zero if scale and not is_float else 0
    with np.errstate(over="ignore"):
        errors = np.abs(ours - theirs)
    if not DType.of(found).is_float:
        errors = np.maximum(errors, differs[finite])  # float64 may hide a 1
    size, peak = float(errors.max()), float(np.abs(theirs - zero).max())
    departs = bool((errors > tolerance.limit(theirs - zero, peak, is_float)).any())
    share, cosine = size / (peak or size), _cosine(ours - zero, theirs - zero)
    if is_float:
        return Difference(departs, share, size, cosine, size / scale.scale if scale else None)
    return Difference(departs, share, size * (scale.scale if scale else 1), cosine, size)


def _mismatch(text: str) -> Difference:
    return Difference(True, math.inf, math.inf, math.nan, None, text)


def _cosine(one: NDArray[Any], other: NDArray[Any]) -> float:
    """Each is brought to a peak of 1 first, so that no square overflows or vanishes."""
    if not (one.any() and other.any()):
        return 0
    one, other = one / np.abs(one).max(), other / np.abs(other).max()
    return float((one * other).sum() / math.sqrt((one * one).sum() * (other * other).sum()))


def fitted(array: NDArray[Any], shape: tuple[int, ...]) -> tuple[NDArray[Any], str]:
    """An array in the shape of a value, if it plainly is that in another; and how."""
    if array.shape == shape or array.size != np.prod(shape):
        return array, ""
    if array.ndim == 1 or array.squeeze().shape == tuple(size for size in shape if size != 1):
        return array.reshape(shape), "reshaped, with their elements in order"
    for source, target, end in ((-1, 1, "last"), (1, -1, "first")) if array.ndim > 2 else ():
        if (moved := np.moveaxis(array, source, target)).shape == shape:
            return np.ascontiguousarray(moved), f"taken to have their channels {end}"
    return array, ""


def real_values(array: NDArray[Any], scale: Scale | None) -> NDArray[Any]:
    if scale is None or DType.of(array).is_float:
        return array
    return np.asarray((array.astype("float64") - scale.zero) * scale.scale)


def stored_as(array: NDArray[Any], dtype: DType, scale: Scale | None) -> NDArray[Any]:
    """The nearest values of a dtype. With a `scale`, real numbers become codes."""
    if array.dtype == dtype.numpy:
        return array
    with np.errstate(all="ignore"):
        if dtype.is_integer:
            array = array / scale.scale + scale.zero if scale else array.astype("float64")
            array = np.clip(np.rint(np.nan_to_num(array)), *dtype.bounds)
        return np.asarray(array).astype(dtype.numpy)
