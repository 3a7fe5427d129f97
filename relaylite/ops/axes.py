"""Steps that decompositions share: cutting, joining and stretching axes whose sizes may be open."""

from collections.abc import Sequence

import numpy as np

from relaylite.ir.builder import Builder, Value
from relaylite.ir.dtypes import DType
from relaylite.ir.types import is_number
from relaylite.ops.shapes import COPY, COPY_REST, MERGE, SPLIT

# A longer table of positions would swell the program more than its operator is worth.
LONGEST_TABLE = 1 << 20


def split(b: Builder, data: Value, axis: int, parts: Sequence[int]) -> Value:
    """The data with one axis cut into `parts`, of which one is -1 for whatever is left."""
    if len(parts) == 1:
        return data
    is_last = parts[0] == -1
    pair = (-1, parts[-1]) if is_last else (parts[0], -1)
    data = b.op("reshape", data, newshape=(*[COPY] * axis, SPLIT, *pair, COPY_REST))
    return split(b, data, axis, parts[:-1]) if is_last else split(b, data, axis + 1, parts[1:])


def regrouped(b: Builder, data: Value, groups: Sequence[Sequence[int]]) -> Value:
    """A tensor with an axis for each group of the data's axes. The last of a group runs fastest."""
    order = [axis for group in groups for axis in group]
    if order != sorted(order):
        data = b.op("transpose", data, axes=order)
    for done in range(1, max(map(len, groups), default=1)):
        codes = []
        for group in groups:
            left = len(group) - done - 1
            codes += [COPY] if left < 0 else [MERGE, *[COPY] * left]
        data = b.op("reshape", data, newshape=codes)
    return data


def broadcast(b: Builder, data: Value, mask: Value) -> Value:
    """The data, stretched to the shape that it and a mask broadcast to."""
    # `broadcast_to` cannot leave a size open, and arithmetic would change -0 or a NaN's bits.
    return b.op("where", mask, data, data)


def unfolded(
    b: Builder, data: Value, axis: int, windows: int, taps: int, stride: int, dilation: int = 1
) -> Value:
    """The data with the axes (windows, taps) in place of one, which has room for them."""
    starts = b.op("expand_dims", steps(b, windows, stride), axis=1)
    return b.op("take", data, starts + steps(b, taps, dilation), axis=axis)


def steps(b: Builder, count: int, step: int = 1) -> Value:
    """The int64 vector 0, step, ... of that length."""
    step = step if count > 1 else 1  # one that is never taken may be past int64
    if count <= LONGEST_TABLE:
        return b.literal(np.arange(count) * step, DType.INT64)
    bounds = [b.literal(bound, DType.INT64) for bound in (0, count * step, step)]
    return b.op("arange", *bounds, dtype=DType.INT64)


def counting(b: Builder, data: Value, axis: int) -> Value:
    """The int64 vector 0, 1, ... that is as long as one axis of the data."""
    if is_number(size := data.shape[axis]):
        return steps(b, size)
    shape = b.op("shape_of", data, dtype=DType.INT64)
    stop = b.op("take", shape, b.literal(axis % data.rank, DType.INT32), axis=0)
    return b.op("arange", 0, stop, 1, dtype=DType.INT64)
