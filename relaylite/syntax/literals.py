"""Numbers in the text: scalar constants, and the plain numbers of attributes."""

import re
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from relaylite.ir.dtypes import DType

_NUMBER = re.compile(r"(-?(?:inf|nan|[0-9.]+(?:[eE][-+]?[0-9]+)?))(\w*)")
_SUFFIXES = {
    "i16": DType.INT16,
    "i32": DType.INT32,
    "i64": DType.INT64,
    "f16": DType.FLOAT16,
    "f32": DType.FLOAT32,
    "f64": DType.FLOAT64,
    "f": DType.FLOAT32,
}
_SUFFIX_OF = {dtype: suffix for suffix, dtype in _SUFFIXES.items()} | {DType.INT32: ""}
_MAX_DIGITS = 40  # of an integer; far past 64 bits, and short of what int() refuses


@lru_cache(maxsize=1024)
def read_number(text: str) -> tuple[int | float, DType | None]:
    """The value as written, and the dtype that a suffix gives it; ValueError if it is malformed."""
    found = _NUMBER.fullmatch(text)
    if not found or (found[2] and found[2] not in _SUFFIXES):
        raise ValueError(
            f"expected a number with one of the suffixes {', '.join(_SUFFIXES)} or none, "
            f"found {text[:_MAX_DIGITS]}; other dtypes need `cast`"
        )
    digits, dtype = found[1], _SUFFIXES.get(found[2])
    whole = digits.lstrip("-").isdigit()
    if dtype and dtype.is_integer and not whole:
        raise ValueError(f"expected a whole number before {found[2]}, found {digits}")
    if not whole or (dtype and dtype.is_float):
        return float(digits), dtype
    if len(digits) > _MAX_DIGITS:
        raise ValueError("this number does not fit in int64")
    return int(digits), dtype


def read_literal(text: str) -> NDArray[Any]:
    """The read-only scalar that a literal stands for; ValueError if its dtype cannot hold it."""
    if text in ("True", "False"):
        return frozen(np.array(text == "True"))
    value, dtype = read_number(text)
    if dtype is None and isinstance(value, int):
        dtype = DType.INT32 if -(2**31) <= value < 2**31 else DType.INT64
    dtype = dtype or DType.FLOAT32
    if dtype.is_integer and not dtype.bounds[0] <= value <= dtype.bounds[1]:
        raise ValueError(f"{value} does not fit in {dtype}")
    with np.errstate(over="ignore"):
        array = np.array(value, dtype.numpy)
    if np.isinf(array) and "inf" not in text:
        raise ValueError(f"{text[:_MAX_DIGITS]} does not fit in {dtype}; infinity is `inff`")
    return frozen(array)


def frozen(array: NDArray[Any]) -> NDArray[Any]:
    array.flags.writeable = False
    return array


def spell_literal(array: NDArray[Any], portable: bool) -> str | None:
    """The shortest literal that reads back to the same bits, or None if there is none.

    A `portable` one is also read by TVM, which has no NaN and only float32's infinity.
    """
    dtype = DType.of(array)
    if array.ndim or (dtype is not DType.BOOL and dtype not in _SUFFIX_OF):
        return None
    if not dtype.is_float:
        return f"{array.item()}{_SUFFIX_OF.get(dtype, '')}"
    if portable and (np.isnan(array) or (np.isinf(array) and dtype is not DType.FLOAT32)):
        return None
    # NumPy's digits are the fewest that tell the value from its neighbours. Rounding them twice,
    # through a double, changes a very few; the double's own digits are safe.
    shortest = float(np.format_float_scientific(array.flat[0], unique=True))
    for value in (shortest, float(array)):
        text = spell_float(value, _SUFFIX_OF[dtype])
        if read_literal(text).tobytes() == array.tobytes():
            return text
    return None


def spell_float(value: float, suffix: str = "f") -> str:
    sign = "-" if np.isnan(value) and np.signbit(value) else ""
    return sign + repr(float(value)).removesuffix(".0") + suffix
