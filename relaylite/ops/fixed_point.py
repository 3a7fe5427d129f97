"""Multiplying integers by a ratio in fixed point: as array code, and in other operators."""

from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray

from relaylite.ir.builder import Builder, Value
from relaylite.ir.dtypes import DType
from relaylite.ir.operator import Array, ArrayModule, OperandError
from relaylite.ops.arrays import round_half_away

# Halves go up, or away from zero. "TFLITE" rounds twice: up, to the upper 32 bits of the doubled
# product, and then away from zero as that is shifted right.
Rounding: TypeAlias = Literal["UPWARD", "TONEAREST", "TFLITE"]

MAX_SHIFT = 30
# Up to this magnitude, a value times either half of a multiplier fits 32 bits.
_MOST_FOR_HALVES = 1 << 14


def nudges(xp: ArrayModule, shift: Array | int, rounding: Rounding) -> tuple[Array, Array]:
    """What makes rounding a product up round it so: add the first, less the second if negative."""
    if rounding != "TFLITE":
        return 0, int(rounding == "TONEAREST")
    first_half = xp.where(shift < 0, 1 << 30, 0).astype("int64")
    return first_half, 2 * first_half


def round_and_shift(
    xp: ArrayModule, product: Array, shift: Array | int, rounding: Rounding = "UPWARD"
) -> Array:
    """(product + 2^(n - 1)) >> n for n = 31 - shift, in a way that cannot overflow."""
    if rounding != "UPWARD":
        more, less = nudges(xp, shift, rounding)
        product = product + more - (product < 0) * less
    return ((product >> xp.minimum(30 - shift, 63)) + 1) >> 1


def scale_ratio(scale: Array, out_scale: Array) -> Array:
    """The float64 quotient of scales on the host, if fixed point can hold it."""
    with np.errstate(all="ignore"):
        ratio = np.asarray(scale, "float64") / np.asarray(out_scale, "float64")
    if not (np.abs(ratio) < 2**MAX_SHIFT - 1).all():
        problem = f"expected scales whose ratio is below 2^{MAX_SHIFT}"
        raise OperandError("", f"{problem}, found {np.abs(ratio).max():g}")
    return ratio


def fixed_point(
    ratio: Array, rounding: Rounding = "UPWARD"
) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """The multiplier and the shift that stand for a ratio, as multiplier * 2^(shift - 31)."""
    fraction, shift = np.frexp(ratio)
    multiplier = round_half_away(np, fraction * 2**31).astype("int64")
    # Only where it decides the place of a first rounding does the shift of 2^31 matter.
    carry = (multiplier == 2**31) & (rounding == "TFLITE")
    return np.asarray(multiplier >> carry), np.asarray(shift + carry, "int64")


def rescale(xp: ArrayModule, values: Array, ratio: Array, rounding: Rounding = "UPWARD") -> Array:
    """int64 values times a ratio on the host, of which 31 bits are kept."""
    multiplier, shift = map(xp.asarray, fixed_point(ratio, rounding))
    return round_and_shift(xp, values * multiplier, shift, rounding)


def rescaled(
    b: Builder,
    values: Value,
    bound: float,
    ratio: NDArray[Any],
    rounding: Rounding = "UPWARD",
    left: int = 0,
) -> Value:
    """`rescale` of `values << left`, for values of up to `bound`.

    It stays in int32 if it can, which vectors prefer.
    """
    multiplier, shift = fixed_point(ratio, rounding)

    def shifted(value: Value, bits: Any) -> Value:
        counts = b.literal(np.minimum(bits, 8 * value.dtype.size - 1), value.dtype)
        return b.op("right_shift", value, counts)

    def times_multiplier(bits: int, addend: int = 0) -> Value:
        """(values * multiplier + addend) >> bits, in int32."""
        high, low = (b.literal(half, DType.INT32) for half in np.divmod(multiplier, 1 << bits))
        narrow = values.cast(DType.INT32)
        if not (multiplier % (1 << bits)).any():
            return narrow * high
        return narrow * high + shifted(narrow * low + addend if addend else narrow * low, bits)

    if rounding == "UPWARD" and not left and bound <= _MOST_FOR_HALVES and (shift <= 14).all():
        return shifted(shifted(times_multiplier(16), 14 - shift) + 1, 1)
    product = values.cast(DType.INT64) * b.literal(multiplier << left, DType.INT64)
    if rounding == "TFLITE" and bound * 2**left < 2**31 and (not shift.any() or (shift < 0).all()):
        if left and bound * 2 ** (31 - left) < 2**30:
            upper = times_multiplier(31 - left, 1 << 30 - left)
        else:
            upper = shifted(product + (1 << 30), 31).cast(DType.INT32)
        if not shift.any():
            return upper
        return shifted(shifted(upper + shifted(upper, 31), -1 - shift) + 1, 1)
    if rounding != "UPWARD":
        more, less = (b.literal(n, DType.INT64) for n in nudges(np, shift, rounding))
        product = product + more + shifted(product, 63) * less
    return shifted(shifted(product, 30 - shift) + 1, 1)
