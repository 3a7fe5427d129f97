"""Writing a product of integers less their zeros as a plain one, whose operands stay narrow."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from relaylite.ir.builder import Builder, Value
from relaylite.ir.dtypes import DType
from relaylite.ir.types import TensorType
from relaylite.ops.arrays import along
from relaylite.ops.conversion import Cast
from relaylite.ops.convolution import Conv
from relaylite.ops.lowered_integers import BYTES, FACTORS
from relaylite.ops.matmul import BatchMatmul, ByMatrix, Product


def narrowest(values: NDArray[Any]) -> NDArray[Any] | None:
    """Whole numbers as int8, or else as int16, if they fit."""
    low, high = int(values.min(initial=0)), int(values.max(initial=0))
    fitting = (d for d in (DType.INT8, DType.INT16) if d.bounds[0] <= low and high <= d.bounds[1])
    return next((values.astype(dtype.numpy, copy=False) for dtype in fitting), None)


def within_range(b: Builder, zero: Value, dtype: DType) -> Value | None:
    """A zero as a value of `dtype`, if it is surely one."""
    if zero.array is not None:
        with np.errstate(invalid="ignore"):
            is_whole = zero.array % 1 == 0
        fits = (dtype.bounds[0] <= zero.array) & (zero.array <= dtype.bounds[1])
        return b.literal(zero.array, dtype) if (fits & is_whole).all() else None
    if zero.dtype is not dtype and (found := b.producer(b.var_of(zero), Cast)):
        zero = b.wrap(found[1][0])
    return zero if zero.dtype is dtype else None


def centred_short(b: Builder, data: Value, zero: Value) -> Value | None:
    """Data less a zero that broadcasts, in at most 16 bits."""
    if zero.array is not None and not zero.array.any():
        return data if data.dtype in FACTORS else None
    if data.dtype not in BYTES or not (own := within_range(b, zero, data.dtype)):
        return None
    return data.cast(DType.INT16) - own.cast(DType.INT16)


def by_channel(
    op: Product, weights: NDArray[Any], result: TensorType, fold: Callable[..., Any]
) -> NDArray[Any] | None:
    """`fold` over each output channel's weights, shaped to broadcast against the result.

    None for a split layout, and where the I axis of depthwise weights may hold a multiplier.
    """
    if isinstance(op, ByMatrix):
        return np.asarray(fold(weights, int(op.transposes()[1])))
    if isinstance(op, BatchMatmul):
        return np.asarray(fold(weights, 1 + op.transpose_b))[:, None]
    if not isinstance(op, Conv) or any(layout.is_split for layout in op.layouts()):
        return None
    _, kernel, out = op.layouts()
    folded = fold(kernel.to_canonical(weights), tuple(range(1, result.rank)))
    fits = len(folded) == result.shape[axis := out.permutation[1]]
    return np.asarray(along(folded, axis, result.rank)) if fits else None


def centred_product(
    b: Builder, op: Product, data: Value, zero: Value, weight: Value
) -> Value | None:
    """An int32 product of the data less a scalar zero, on operands that stay narrow.

    With constant weights the zero is a bias, and the data is padded with it.
    """
    op = op.replace(out_dtype=DType.INT32)
    result = op.result_type(data.type, weight.type)
    assert isinstance(result, TensorType)
    if zero.array is not None and not zero.array.any():
        return b.op(op, data, weight)
    sums = None if weight.array is None else by_channel(op, weight.array, result, np.sum)
    if sums is not None and (padded := _padded_with(b, op, data, zero)):
        if zero.array is None:
            bias = zero.cast(DType.INT32) * b.literal((-sums.astype("int64")).astype("int32"))
        else:
            bias = b.literal((-sums.astype("int64") * int(zero.array)).astype("int32"))
        return b.op(padded[0], padded[1], weight) + bias
    short = centred_short(b, data, zero)
    return short and b.op(op, short, weight)


def _padded_with(b: Builder, op: Product, data: Value, zero: Value) -> tuple[Product, Value] | None:
    """The operator without its padding, and the data with it."""
    if not isinstance(op, Conv) or not any(map(any, op.pads())):
        return op, data
    if min(map(min, op.pads())) < 0 or not (own := within_range(b, zero, data.dtype)):
        return None
    widths = [(0, 0), (0, 0), *op.pads()]
    widths = [widths[axis] for axis in op.layouts()[0].inverse]
    return op.replace(padding=(0,) * 2 * op.spatial), b.op("nn.pad", data, own, pad_width=widths)
