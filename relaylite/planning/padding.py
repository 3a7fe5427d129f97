"""Padding as copies: the data goes to the middle of the result, and then each border is filled."""

import numpy as np

from relaylite.ir.types import TensorType
from relaylite.ops.constructors import filled, number
from relaylite.ops.padding import MirrorPad, Pad, Widths
from relaylite.planning.draft import Draft
from relaylite.planning.target import Unsupported
from relaylite.planning.views import View


def pad(
    draft: Draft, op: Pad | MirrorPad, result: TensorType, data: View, value: View | None = None
) -> View:
    mode = op.pad_mode if isinstance(op, Pad) else op.mode.lower()
    if mode != "constant" and any(min(pair) < 0 < max(pair) for pair in op.pad_width):
        raise Unsupported("it copies along an axis that it crops")
    fill = _fill(op, data, value) if isinstance(op, Pad) and mode == "constant" else None
    if (kept := _cropped(data, op.pad_width)) is None:
        return fill.broadcast_to(result.sizes) if fill else draft.allocate(result)
    if not any(width > 0 for pair in op.pad_width for width in pair):
        return kept
    # Each is as wide as the result on the axes before its own, and as the data on the others.
    parts, starts = [draft.allocate(result)], [max(before, 0) for before, _ in op.pad_width]
    for axis in reversed(range(result.rank)):
        parts.insert(0, parts[0].sliced(axis, starts[axis], kept.shape[axis]))
    draft.copy(kept, parts[0])
    for axis, part in enumerate(parts[1:]):
        start, size, total = starts[axis], kept.shape[axis], part.shape[axis]
        _extend(draft, part.sliced(axis, start, total - start), axis, size, fill or mode)
        _extend(
            draft, part.sliced(axis, start + size - 1, start + size, -1), axis, size, fill or mode
        )
    return parts[-1]


def _fill(op: Pad, data: View, value: View | None) -> View:
    if value and value.dtype is data.dtype:
        return value._replace(shape=(), strides=())
    if value and not value.is_constant:
        raise Unsupported("its value has to be converted")
    given = value.constant() if value else number(np, op.pad_value)
    with np.errstate(all="ignore"):
        return View.of_constant(filled(np, (), given, data.dtype))


def _cropped(data: View, widths: Widths) -> View | None:
    """What negative widths leave, if that is anything."""
    for axis, (before, after) in enumerate(widths):
        start, stop = max(-before, 0), data.shape[axis] + min(after, 0)
        if start >= stop:
            return None
        data = data.sliced(axis, start, stop - start)
    return data


def _extend(draft: Draft, line: View, axis: int, size: int, how: View | str) -> None:
    """Fill all of a view after its first `size` positions on an axis, with a value or in a mode."""
    missing = line.shape[axis] - size
    if missing and (isinstance(how, View) or how == "edge" or size == 1):
        source = how if isinstance(how, View) else line.sliced(axis, size - 1, 1)
        draft.copy(source, line.sliced(axis, size, missing))
        return
    # A whole mirror image ends at another mirror, so what is there doubles each time.
    while missing:
        available = size - (how == "reflect")
        some = min(available, missing)
        draft.copy(line.sliced(axis, available - 1, some, -1), line.sliced(axis, size, some))
        size, missing = size + some, missing - some
