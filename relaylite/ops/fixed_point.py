"""Multiplying integers by a ratio in fixed point: as array code, and in other operators."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from relaylite.ir.builder import Builder, Value
from relaylite.ir.dtypes import DType
from relaylite.ir.operator import Array, ArrayModule, OperandError
from relaylite.ops.arrays import round_half_away

MAX_SHIFT = 30
# Up to this magnitude, a value times either half of a multiplier fits 32 bits.
_MOST_FOR_HALVES = 1 << 14


def round_and_shift(
    xp: ArrayModule, product: Array, shift: Array | int, halves_away: bool = False
) -> Array:
    """(product + 2^(n - 1)) >> n for n = 31 - shift, in a way that cannot overflow."""
    if halves_away:  # rounding up from just below a negative half rounds it away from zero
        product = product - (product < 0)
    return ((product >> xp.minimum(30 - shift, 63)) + 1) >> 1


def scale_ratio(scale: Array, out_scale: Array) -> Array:
    """The float64 quotient of scales on the host, if fixed point can hold it."""
    with np.errstate(all="ignore"):
        ratio = np.asarray(scale, "float64") / np.asarray(out_scale, "float64")
    if not (np.abs(ratio) < 2**MAX_SHIFT - 1).all():
        problem = f"expected scales whose ratio is below 2^{MAX_SHIFT}"
        raise OperandError("", f"{problem}, found {np.abs(ratio).max():g}")
    return ratio


def fixed_point(ratio: Array) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """The multiplier and the shift that stand for a ratio, as multiplier * 2^(shift - 31)."""
    fraction, shift = np.frexp(ratio)
    return round_half_away(np, fraction * 2**31).astype("int64"), np.asarray(shift, "int64")


def rescale(xp: ArrayModule, values: Array, ratio: Array, halves_away: bool = False) -> Array:
    """int64 values times a ratio on the host, of which 31 bits are kept."""
    multiplier, shift = map(xp.asarray, fixed_point(ratio))
    return round_and_shift(xp, values * multiplier, shift, halves_away)


def rescaled(
    b: Builder, values: Value, bound: float, ratio: NDArray[Any], halves_away: bool = False
) -> Value:
    """`rescale` for values of up to `bound`. It stays in int32 if it can, which vectors prefer."""
    multiplier, shift = fixed_point(ratio)

    def shifted(value: Value, bits: Any) -> Value:
        counts = b.literal(np.minimum(bits, 8 * value.dtype.size - 1), value.dtype)
        return b.op("right_shift", value, counts)

    if bound <= _MOST_FOR_HALVES and not halves_away and (shift <= 14).all():
        high, low = (b.literal(half, DType.INT32) for half in np.divmod(multiplier, 1 << 16))
        values = values.cast(DType.INT32)
        return shifted(shifted(values * high + shifted(values * low, 16), 14 - shift) + 1, 1)
    product = values.cast(DType.INT64) * b.literal(multiplier, DType.INT64)
    product = product + shifted(product, 63) if halves_away else product
    return shifted(shifted(product, 30 - shift) + 1, 1)
