"""The formats in which the weights of float products are packed. narrow.h decodes them.

Each gives back exactly the float32 values that it was given, so no result depends on the choice.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from relaylite.ops.lowered_integers import block_along
from relaylite.targets.cpu import fields

Values: TypeAlias = NDArray[Any]
_SHORTEST_BLOCK = 8  # with fewer rows, their scales would take most of the room
_LOW_BITS_OF_FLOAT16 = (1 << 13) - 1  # of a float32 that is one


class Format(NamedTuple):
    """`holds` says whether some values fit, and `rows` encodes rows of a panel's width."""

    number: int
    bits: int
    holds: Callable[[Values], bool]
    rows: Callable[[Values], Values]

    @property
    def has_scales(self) -> bool:
        return self.bits <= 8


def _bits(values: Values) -> Values:
    return values.astype("float32", copy=False).view("uint32")


def _is_bfloat16(values: Values) -> bool:
    return not np.bitwise_or.reduce(_bits(values), axis=None) & 0xFFFF


def _is_float16(values: Values) -> bool:
    if values.dtype == np.float16:
        return True
    if np.bitwise_or.reduce(bits := _bits(values), axis=None) & _LOW_BITS_OF_FLOAT16:
        return False
    with np.errstate(all="ignore"):
        return np.array_equal(_bits(values.astype("float16")), bits)


def _bfloat16_rows(rows: Values) -> Values:
    first, second = np.split(_bits(rows), 2, -1)
    return np.asarray(first >> 16 | second)


def _nibble_rows(rows: Values) -> Values:
    first, second = np.split(rows, 2, -1)
    return np.asarray(first | second << 4)


FLOAT32 = Format(
    fields.FLOATS_32, 32, lambda _: True, lambda rows: rows.astype("float32", copy=False)
)
# The narrowest first. Those with scales are for codes from 0 up, and the others for floats.
FORMATS = (
    Format(fields.CODES_4, 4, lambda codes: bool(codes.max() < 16), _nibble_rows),
    Format(fields.CODES_8, 8, lambda _: True, lambda rows: rows),
    Format(fields.BFLOATS_16, 16, _is_bfloat16, _bfloat16_rows),
    Format(fields.FLOATS_16, 16, _is_float16, lambda rows: rows.astype("float16")),
    FLOAT32,
)


class Blocks(NamedTuple):
    """(batch, columns, depth) codes from 0 up, and a zero and a scale for each `length` of them."""

    codes: Values
    zeros: Values
    scales: Values
    length: int

    @classmethod
    def of(cls, codes: Values, zeros: Values, scales: Values) -> "Blocks | None":
        """From (batch, columns, *depth) arrays. None if the scales change too often."""
        codes, zeros, scales = (a.reshape(*a.shape[:2], -1) for a in (codes, zeros, scales))
        length = block_along(2, zeros, scales)
        if length < min(_SHORTEST_BLOCK, codes.shape[2]):
            return None
        zeros, scales = zeros[..., ::length], scales[..., ::length]
        least = min(codes.min(), zeros.min()).view("uint8")
        return cls(codes.view("uint8") - least, zeros.view("uint8") - least, scales, length)
