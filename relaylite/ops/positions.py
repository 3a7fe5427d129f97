"""Index tensors made safe to use.

NumPy raises on an index out of range where CuPy wraps it, so every index is checked, clipped or
wrapped here first. What comes out is int64 and never negative.
"""

from collections.abc import Sequence

import numpy as np

from relaylite.ir.dtypes import DType
from relaylite.ir.operator import Array, ArrayModule, OperandError
from relaylite.ops.sizes import along

DTYPE = DType.INT64


def checked(
    xp: ArrayModule, indices: Array, size: int, subject: str = "indices", *, from_end: bool = True
) -> Array:
    """Positions on an axis of `size`, or OperandError."""
    if indices.size == 0:
        return indices.astype("int64")
    first = -size if from_end else 0
    least, greatest = _bounds(xp, indices, first, size)
    if least < first or greatest >= size:
        expected = f"an index from {first} to {size - 1}" if size else "no index into an empty axis"
        found = least if least < first else greatest
        raise OperandError(subject, f"expected {expected}, found {found}")
    wide = indices.astype("int64", copy=False)
    return xp.where(wide < 0, wide + size, wide) if least < 0 else wide


def _bounds(xp: ArrayModule, indices: Array, first: int, size: int) -> tuple[int, int]:
    """Bounds on the indices, which are exact unless they are within the range.

    The host waits for a GPU here, once, unless it uploaded the indices itself.
    """
    if xp is np:
        return int(indices.min()), int(indices.max())
    known = xp.known_bounds(indices)
    if not (known and first <= known[0] and known[1] < size):
        known = xp.stack([indices.min(), indices.max()]).tolist()
    return known[0], known[1]


def whole(xp: ArrayModule, numbers: Array, subject: str) -> Array:
    """Integers or whole floats as int64, or OperandError."""
    if DType.of(numbers).is_float:
        numbers = numbers.astype("float64")
        is_whole = (xp.trunc(numbers) == numbers) & (xp.abs(numbers) < 2.0**63)
        if not is_whole.all():
            found = numbers[~is_whole][0].item()
            raise OperandError(subject, f"expected whole numbers, found {found:g}")
    return numbers.astype("int64")


def coordinates(
    xp: ArrayModule, indices: Array, shape: Sequence[int], *, from_end: bool = True
) -> list[Array]:
    """The checked positions on the leading axes of `shape`, one for each row of `indices`."""
    return [
        checked(xp, indices[axis, ...], shape[axis], from_end=from_end)
        for axis in range(indices.shape[0])
    ]


def clipped(xp: ArrayModule, indices: Array, last: int) -> Array:
    """The nearest positions from 0 to `last`."""
    return xp.minimum(xp.maximum(_wide(indices), 0), last).astype("int64", copy=False)


def wrapped(xp: ArrayModule, indices: Array, size: int) -> Array:
    """The positions modulo `size`."""
    return xp.remainder(_wide(indices), size).astype("int64", copy=False)


def _wide(indices: Array) -> Array:
    """The same numbers in a dtype that also holds any size."""
    return indices if DType.of(indices).size == 8 else indices.astype("int64")


def counting(xp: ArrayModule, shape: Sequence[int], axis: int) -> Array:
    """Each element's own position on one axis, in a shape that broadcasts to `shape`."""
    return xp.arange(shape[axis], dtype="int64").reshape(along(axis, len(shape), shape[axis]))


def flattened(
    xp: ArrayModule, places: Sequence[Array], sizes: Sequence[int], shape: Sequence[int]
) -> Array:
    """The row-major positions within `sizes` of coordinates that broadcast to `shape`."""
    flat = xp.zeros(tuple(shape), dtype="int64")
    for coordinate, size in zip(places, sizes, strict=True):
        flat *= size
        flat += coordinate
    return flat.reshape(flat.size)
