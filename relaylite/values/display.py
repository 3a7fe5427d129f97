"""Values, quantities and tables as people read them."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from relaylite.ir.dtypes import DType
from relaylite.ir.types import type_of

_SHOWN_WHOLE = 200  # elements
_WIDTH = 100


def show_tensor(name: str, array: NDArray[Any]) -> str:
    """Its type and its values. Of a large one: the corners, and a summary of the rest."""
    lines = [f"{name}: {type_of(array)}"]
    if DType.of(array) is DType.BFLOAT16:
        array = array.astype(np.float32)
    if array.size <= _SHOWN_WHOLE:
        lines.append(np.array2string(array, _WIDTH, separator=", "))
        return "\n".join(lines)
    corners = array
    if not (edge := next((n for n in (3, 2, 1) if _corners(array, n) <= _SHOWN_WHOLE // 2), 0)):
        lines[0] += ", flattened"
        corners, edge = array.reshape(-1), 3
    # Beside large values, the exponent of a small one is only noise.
    plain = bool(np.any(np.abs(array) >= 0.1))
    style: dict[str, Any] = {"separator": ", ", "threshold": 0, "edgeitems": edge}
    lines.append(np.array2string(corners, _WIDTH, 6, suppress_small=plain, **style))
    return "\n".join([*lines, _summary(array)])


def _corners(array: NDArray[Any], edge: int) -> int:
    return math.prod(min(size, 2 * edge) for size in array.shape)


def _summary(array: NDArray[Any]) -> str:
    if array.dtype == bool:
        return f"{np.count_nonzero(array):,} of {array.size:,} are True"
    finite = np.isfinite(array)
    numbers, parts = array if finite.all() else array[finite], []
    if numbers.size:
        spelling = "d" if DType.of(array).is_integer else ".6g"
        parts += [f"min {numbers.min():{spelling}}", f"max {numbers.max():{spelling}}"]
        with np.errstate(over="ignore", invalid="ignore"):
            parts.append(f"mean {numbers.mean(dtype=np.float64):.6g}")
    for what, test in (("NaN", np.isnan), ("infinite", np.isinf)):
        if numbers is not array and (count := np.count_nonzero(test(array))):
            parts.append(f"{count:,} {what}")
    return ", ".join(parts)


def counted(count: int, noun: str, plural: str = "") -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def listed(words: Sequence[str], most: int = 6) -> str:
    return ", ".join(words[:most]) + f" and {len(words) - most:,} more" * (len(words) > most)


def show_bytes(count: int) -> str:
    for shift, unit in ((30, "GiB"), (20, "MiB"), (10, "KiB")):
        if count >> shift:
            return f"{count / (1 << shift):.1f} {unit}"
    return f"{count} B"


def show_seconds(seconds: float) -> str:
    return f"{seconds * 1e3:,.3f} ms"


def show_share(share: float) -> str:
    return f"{share:.2%}" if share >= 1e-4 else f"{share:.1e}"


def table(alignments: str, rows: Sequence[Sequence[str]]) -> str:
    """`alignments` has a `<` or a `>` for each column."""
    widths = [max(map(len, column)) for column in zip(*rows)]
    return "\n".join(
        "  ".join(f"{cell:{a}{width}}" for cell, a, width in zip(row, alignments, widths)).rstrip()
        for row in rows
    )
