"""Array routines that NumPy and CuPy lack, or spell differently."""

from typing import Any

import numpy as np

from relaylite.ir.dtypes import DType
from relaylite.ir.operator import Array, ArrayModule

# A float32 sum drifts as it grows, by up to 0.025% over this many terms. As in product.h.
LONGEST_NARROW_SUM = 1 << 13


def for_sum_of(terms: int, array: Array) -> Array:
    """The array in a dtype in which so many terms can be added one after another."""
    drifts = terms > LONGEST_NARROW_SUM and array.dtype == np.float32
    return array.astype("float64") if drifts else array


def special(xp: ArrayModule) -> Any:
    """SciPy's special functions, or CuPy's. They are slow to import, so this waits for a use."""
    if xp is np:
        import scipy.special

        return scipy.special
    import cupyx.scipy.special

    return cupyx.scipy.special


def round_half_away(xp: ArrayModule, x: Array) -> Array:
    """C's `round`. Adding a half first would be wrong just below one half, and above 2^23."""
    whole = xp.trunc(x)
    return xp.where(xp.abs(x - whole) >= 0.5, whole + xp.sign(x), whole)


def clamp(xp: ArrayModule, x: Array, low: float, high: float) -> Array:
    """`clip` that is sure to keep NaN."""
    return xp.maximum(xp.minimum(x, high), low)


def along(vector: Array, axis: int, rank: int) -> Array:
    """A vector or a scalar, shaped to broadcast along one axis of a tensor of that rank."""
    if not (vector.ndim and rank):
        return vector.reshape(())
    return vector.reshape(vector.size, *(1,) * (rank - 1 - axis % rank))


def divide_toward_zero(xp: ArrayModule, a: Array, b: Array) -> Array:
    """Integer division as in C, but 0 for a divisor of 0."""
    return xp.floor_divide(xp.subtract(a, xp.fmod(a, b)), b)


def saturation_dtype(target: DType) -> DType:
    """The integer dtype at whose bounds a float stops on its way to `target`."""
    if target.size < 4:
        return DType.INT32
    return DType.INT64 if target is DType.UINT32 else target


def convert(xp: ArrayModule, x: Array, target: DType) -> Array:
    """Relay's `cast`, with one answer on every machine where C leaves it undefined."""
    source = DType.of(x)
    if source is target:
        return x
    if source.is_half or (target is DType.BFLOAT16 and source is not DType.FLOAT32):
        x = x.astype("float32")
    if not (source.is_float and target.is_integer):
        return x.astype(target.numpy, copy=False)
    via = saturation_dtype(target)
    low, high = via.bounds
    below, above = x <= float(low), x >= float(high + 1)
    whole = xp.where(below | above | xp.isnan(x), 0, x).astype(via.numpy)
    whole = xp.where(above, via.numpy.type(high), xp.where(below, via.numpy.type(low), whole))
    return whole.astype(target.numpy, copy=False)
