"""Arithmetic on shapes: following the elements of small integer and boolean tensors.

Elements are held in arrays of objects. While importing they are numbers, formulas, or None where
nothing is known. While planning they are all numbers, of which some are traced (guards.py), and
the results are exactly those of `Op.evaluate`.
"""

import math
import operator
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from relaylite.ir import sizes
from relaylite.ir.dtypes import DType
from relaylite.ir.operator import Op
from relaylite.ir.sizes import Formula, Size
from relaylite.ir.types import TensorType, Type, is_plain, map_leaves, tensors_in

Elements: TypeAlias = NDArray[Any]

_FOLLOWED_DTYPES = (DType.BOOL, DType.INT32, DType.INT64)
_MOST_ELEMENTS = 64


class _Rule(NamedTuple):
    """One element of an operator's result, before it is fitted to the dtype."""

    on_numbers: Callable[..., int]
    on_formulas: Callable[..., Size] = lambda *operands: None

    def apply(self, *operands: Size) -> Size:
        is_open = any(x is None or isinstance(x, Formula) for x in operands)
        return (self.on_formulas if is_open else self.on_numbers)(*operands)


def _negated(truth: Size) -> Size:
    return None if truth is None else not truth


def _truncated_quotient(a: int, b: int) -> int:
    if not b:
        return 0
    return abs(a) // abs(b) if (a < 0) == (b < 0) else -(abs(a) // abs(b))


def _no_remainder(a: Size, b: Size) -> Size:
    return None if sizes.quotient(a, b) is None else 0


def _chosen(condition: Size, a: Size, b: Size) -> Size:
    return a if a == b else (a if condition else b) if isinstance(condition, int) else None


_COPY = _Rule(lambda a: a, lambda a: a)
_DIVIDE = _Rule(_truncated_quotient, sizes.quotient)
_MOD = _Rule(lambda a, b: a - _truncated_quotient(a, b) * b if b else 0, _no_remainder)
_ELEMENTWISE = {
    **dict.fromkeys(("cast", "cast_like", "copy", "floor", "ceil", "trunc", "round"), _COPY),
    **dict.fromkeys(("divide", "trunc_divide"), _DIVIDE),
    **dict.fromkeys(("mod", "trunc_mod"), _MOD),
    "add": _Rule(operator.add, sizes.add),
    "subtract": _Rule(operator.sub, sizes.subtract),
    "multiply": _Rule(operator.mul, sizes.multiply),
    "floor_divide": _Rule(lambda a, b: a // b if b else 0, sizes.quotient),
    "floor_mod": _Rule(lambda a, b: a % b if b else 0, _no_remainder),
    "negative": _Rule(operator.neg, lambda a: sizes.multiply(a, -1)),
    "abs": _Rule(abs, lambda a: sizes.maximum(a, sizes.multiply(a, -1))),
    "sign": _Rule(lambda a: 1 if a > 0 else -1 if a < 0 else 0),
    "maximum": _Rule(max, sizes.maximum),
    "minimum": _Rule(min, sizes.minimum),
    "clip": _Rule(lambda a, low, high: max(min(a, high), low)),
    "equal": _Rule(operator.eq, sizes.equal),
    "not_equal": _Rule(operator.ne, lambda a, b: _negated(sizes.equal(a, b))),
    "less": _Rule(operator.lt, sizes.less),
    "greater": _Rule(operator.gt, lambda a, b: sizes.less(b, a)),
    "less_equal": _Rule(operator.le, lambda a, b: _negated(sizes.less(b, a))),
    "greater_equal": _Rule(operator.ge, lambda a, b: _negated(sizes.less(a, b))),
    "logical_not": _Rule(operator.not_),
    "logical_and": _Rule(operator.and_),
    "logical_or": _Rule(operator.or_),
    "logical_xor": _Rule(operator.xor),
    "where": _Rule(lambda condition, a, b: a if condition else b, _chosen),
}
_REDUCING = {"sum", "prod", "max", "min", "all", "any"}
# Each element of the result is one of the first operand, which may be a tuple.
_MOVING = {
    *("broadcast_to", "concatenate", "contrib_reverse_reshape", "expand_dims", "gather"),
    *("gather_nd", "nn.batch_flatten", "repeat", "reshape", "reverse", "split", "squeeze"),
    *("stack", "strided_slice", "take", "tile", "transpose"),
}
_FOLLOWED_OPERATORS = {*_ELEMENTWISE, *_REDUCING, *_MOVING}


def is_followed(type: TensorType) -> bool:
    if type.dtype not in _FOLLOWED_DTYPES or (size := type.nbytes) is None:
        return False
    return size <= _MOST_ELEMENTS * type.dtype.size


def elements_of(entries: Any) -> Elements:
    return np.asarray(entries, dtype=object)


def can_follow(op: Op, operands: Sequence[Type], result: Type) -> bool:
    """Whether `follow` gives all of the result when the operands' elements are all numbers."""
    return _exact_name(op) in _FOLLOWED_OPERATORS and all(
        is_plain(type) and all(map(is_followed, tensors_in(type)))
        for type in (result, *_read(op, operands))
    )


def follow(op: Op, operands: Sequence[Any], result: Type) -> Any:
    """The `Elements` of a result (a tuple of them for a tuple), or None if nothing is known.

    The operands are `Elements` or tuples of them; those of which only the type matters are ignored.
    """
    name, (first, *others) = _exact_name(op), _read(op, operands) or [None]
    if name in _MOVING:
        if any(x is None or isinstance(x, Formula) for other in others for x in other.flat):
            return None
        return _moved(op, first, *[other.astype("int64") for other in others])
    if not isinstance(result, TensorType):
        return None
    if name in _ELEMENTWISE:
        bounds = op.bounds(result.dtype) if name == "clip" else ()  # type: ignore[attr-defined]
        found = _mapped(_ELEMENTWISE[name].apply, first, *others, *bounds)
    elif name in _REDUCING:
        found = _reduced(op, first, result)
    else:
        return None
    return _mapped(partial(_fitted, dtype=result.dtype), found)


def _exact_name(op: Op) -> Any:
    """The name, but not an inherited one: a subclass may compute something else."""
    return vars(type(op)).get("name")


def _read(op: Op, operands: Sequence[Any]) -> list[Any]:
    return [operand for i, operand in enumerate(operands) if i not in op.type_only_operands]


def _mapped(function: Callable[..., Size], *operands: Any) -> Elements:
    return elements_of(np.frompyfunc(function, len(operands), 1)(*operands))


def _fitted(element: Size, dtype: DType) -> Size:
    """The element as the dtype holds it. A formula is taken to fit, as sizes do."""
    if dtype is DType.BOOL:
        return _ELEMENTWISE["not_equal"].apply(element, 0)
    if element is None or isinstance(element, Formula):
        return element
    low, high = map(int, dtype.bounds)
    if low <= element <= high:
        return element + 0  # a bool becomes an int
    return (int(element) - low) % (high - low + 1) + low


def _reduced(op: Any, data: Elements, result: TensorType) -> Elements:
    axes, combine = op.axes(data.ndim), _ELEMENTWISE[op.combine.name].apply
    kept = [axis for axis in range(data.ndim) if axis not in axes]
    count = math.prod(data.shape[axis] for axis in axes)
    rows = data.transpose([*kept, *axes]).reshape(math.prod(result.sizes), count)
    folded = [reduce(combine, row) if count else op.identity(result.dtype) for row in rows]
    return elements_of(folded).reshape(result.sizes)


def _moved(op: Op, data: Any, *others: NDArray[Any]) -> Any:
    """The operator moves positions in a pool, which are then looked up."""
    pool: list[Size] = []

    def positions(part: Elements) -> NDArray[Any]:
        pool.extend(part.flat)
        return np.arange(len(pool) - part.size, len(pool)).reshape(part.shape)

    moved = op.evaluate(np, map_leaves(positions, data), *others)
    elements = elements_of(pool)
    return map_leaves(lambda where: elements_of(elements[where]), moved)
