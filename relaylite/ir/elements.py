"""Arithmetic on shapes, done while importing.

The elements of a small integer or boolean tensor are followed as an array of `Size` objects.
"""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from relaylite.ir import sizes
from relaylite.ir.dtypes import DType
from relaylite.ir.operator import Op
from relaylite.ir.sizes import Size
from relaylite.ir.types import TensorType

Elements: TypeAlias = NDArray[Any]

_FOLLOWED_DTYPES = (DType.BOOL, DType.INT32, DType.INT64)
_MOST_ELEMENTS = 64


def _negated(truth: Size) -> Size:
    return None if truth is None else not truth


_ELEMENTWISE: dict[str, Callable[..., Size]] = {
    "add": sizes.add,
    "subtract": sizes.subtract,
    "multiply": sizes.multiply,
    "divide": sizes.quotient,
    "floor_divide": sizes.quotient,
    "floor_mod": lambda a, b: None if sizes.quotient(a, b) is None else 0,
    "negative": lambda a: sizes.multiply(a, -1),
    "abs": lambda a: sizes.maximum(a, sizes.multiply(a, -1)),
    "maximum": sizes.maximum,
    "minimum": sizes.minimum,
    "equal": sizes.equal,
    "less": sizes.less,
    "greater": lambda a, b: sizes.less(b, a),
    "less_equal": lambda a, b: _negated(sizes.less(b, a)),
    "greater_equal": lambda a, b: _negated(sizes.less(a, b)),
    "logical_not": _negated,
    "where": lambda c, a, b: a if a == b else (a if c else b) if isinstance(c, int) else None,
}
# Each element of the result is one of the first operand, which may be a tuple.
_MOVING = {
    *("broadcast_to", "concatenate", "expand_dims", "reshape", "reverse", "squeeze", "stack"),
    *("strided_slice", "take", "tile", "transpose"),
}


def is_followed(type: TensorType) -> bool:
    size = type.nbytes
    small = size is not None and size <= _MOST_ELEMENTS * type.dtype.size
    return small and type.dtype in _FOLLOWED_DTYPES


def elements_of(entries: Any) -> Elements:
    return np.asarray(entries, dtype=object)


def follow(op: Op, operands: Sequence[Any], result: TensorType) -> Elements | None:
    """What is known of a result, from the `Elements` of the operands (or tuples of them)."""
    if op.name in _ELEMENTWISE:
        return elements_of(np.frompyfunc(_ELEMENTWISE[op.name], len(operands), 1)(*operands))
    if op.name == "cast":
        return elements_of(np.frompyfunc(lambda x: _cast(x, result.dtype), 1, 1)(*operands))
    if op.name in ("sum", "prod") and result.nbytes == result.dtype.size:
        fold = sizes.total if op.name == "sum" else sizes.product
        return np.full(result.sizes, fold(operands[0].flat), object)
    if op.name in _MOVING and all(isinstance(x, int) for rest in operands[1:] for x in rest.flat):
        return _moved(op, operands[0], *[rest.astype("int64") for rest in operands[1:]])
    return None


def _cast(size: Size, dtype: DType) -> Size:
    if dtype is DType.BOOL:
        return _negated(sizes.equal(size, 0))
    if isinstance(size, int):
        return int(size) if dtype.bounds[0] <= size <= dtype.bounds[1] else None
    return size


def _moved(op: Op, data: Any, *others: NDArray[Any]) -> Elements:
    """The operator moves positions in a pool, which are then looked up."""
    pool: list[Size] = []

    def positions(part: Elements) -> NDArray[Any]:
        pool.extend(part.flat)
        return np.arange(len(pool) - part.size, len(pool)).reshape(part.shape)

    first = tuple(map(positions, data)) if isinstance(data, tuple) else positions(data)
    return elements_of(elements_of(pool)[op.evaluate(np, first, *others)])
