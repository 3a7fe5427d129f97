"""The steps in which `qnn` operators decompose: zeros, rescaling and saturation."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from relaylite.ir.builder import Builder, Value
from relaylite.ir.dtypes import DType
from relaylite.ir.types import Dim, TensorType, is_number
from relaylite.ops import rules
from relaylite.ops.arrays import along
from relaylite.ops.fixed_point import (
    Rounding,
    fixed_point,
    rescaled,
)
from relaylite.ops.lowered_integers import MOST_ZERO


def channels_along(data: TensorType, axis: int, subject: str = "axis") -> Dim:
    shape = data.shape or (1,)
    return shape[rules.normalize_axis(axis, len(shape), subject)]


def fit_surely(data: Value, axis: int, *parameters: Value) -> bool:
    """Whether the types show that scales and zeros fit. Arithmetic would not check an open size."""
    lengths = {parameter.shape for parameter in parameters} - {(), (1,)}
    channels = channels_along(data.type, axis)
    return not lengths or (is_number(channels) and lengths == {(channels,)})


def laid_along(b: Builder, parameter: Value, axis: int, rank: int) -> Value:
    """`along`, for a scale or a zero in a decomposition."""
    if parameter.array is not None:
        return b.literal(constant_along(parameter.array, axis, rank))
    if set(parameter.shape) <= {1}:
        return b.op("reshape", parameter, newshape=[]) if parameter.rank else parameter
    return parameter.along(axis, rank)


def constant_along(array: NDArray[Any], axis: int, rank: int) -> NDArray[Any]:
    """`along`, but a scalar for a vector that repeats one value."""
    is_single = array.size and array.tobytes() == array.flat[:1].tobytes() * array.size
    return np.asarray(array.flat[0] if is_single else along(array, axis, rank))


def is_moderate(zero: Value) -> bool:
    array = zero.array
    return array is not None and bool((np.abs(array.astype("int64")) <= MOST_ZERO).all())


def less_zero(b: Builder, data: Value, zero: Value, axis: int = -1) -> tuple[Value, float]:
    """`centred`, in int32 if that surely holds it, and a bound on its magnitude."""
    low, high = data.dtype.bounds
    if zero.array is not None and not zero.array.any():
        return data.cast(DType.INT32), max(-low, high)
    spread = laid_along(b, zero, axis, data.rank)
    if data.dtype.size < 4 and zero.array is not None and is_moderate(zero):
        bound = max(high - int(zero.array.min()), int(zero.array.max()) - low)
        return data.cast(DType.INT32) - spread, bound
    return data.cast(DType.INT64) - spread.cast(DType.INT64), 2**32


def saturated(b: Builder, values: Value, dtype: DType) -> Value:
    return b.op("clip", values, a_min=dtype.bounds[0], a_max=dtype.bounds[1]).cast(dtype)


def plus_zero(b: Builder, values: Value, zero: Value, axis: int = -1) -> Value:
    """For the values that `rescaled` gives, or the sum of two, which leave room for a zero."""
    wide = values if is_moderate(zero) else values.cast(DType.INT64)
    return wide + laid_along(b, zero, axis, values.rank).cast(wide.dtype)


def requantized(
    b: Builder,
    centred: tuple[Value, float],
    ratio: NDArray[Any],
    zero: Value,
    dtype: DType,
    axis: int = -1,
    rounding: Rounding = "UPWARD",
) -> Value:
    """Values with a bound, as from `less_zero`, times a ratio, plus a zero, saturated."""
    (values, bound), (multiplier, shift) = centred, fixed_point(ratio, rounding)
    is_plain = is_moderate(zero) and zero.type.sizes in ((), (1,)) and (multiplier < 2**31).all()
    if is_plain and zero.array is not None and values.dtype is DType.INT32 and bound >= 1 << 9:
        factors = [b.literal(factor, DType.INT32) for factor in (multiplier, shift)]
        ends = dict(zip(("low", "high"), dtype.bounds), zero=zero.array.item(), dtype=dtype)
        return b.op("lower.requantize", values, *factors, rounding=rounding, **ends)
    moved = rescaled(b, values, bound, ratio, rounding)
    return saturated(b, plus_zero(b, moved, zero, axis), dtype)
