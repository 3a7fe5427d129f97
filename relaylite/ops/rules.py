"""Pieces of type rules that many operators share. Each raises OperandError.

A size that is open (`?` or a name) is given the benefit of the doubt, since the rule runs again
on the real sizes.
"""

import math
from collections.abc import Iterable, Sequence

from relaylite.ir.dtypes import DType
from relaylite.ir.operator import OperandError
from relaylite.ir.types import (
    Dim,
    Shape,
    TensorType,
    TupleType,
    format_shape,
    is_number,
    shapes_equal,
)


def require(condition: bool, subject: str, problem: str) -> None:
    if not condition:
        raise OperandError(subject, problem)


def require_float(subject: str, tensor: TensorType) -> None:
    if not tensor.dtype.is_float:
        raise OperandError(subject, f"expected floating point, found {tensor.dtype}")


def require_integer(subject: str, tensor: TensorType) -> None:
    if not tensor.dtype.is_integer:
        raise OperandError(subject, f"expected integers, found {tensor.dtype}")


def require_dtype(subject: str, tensor: TensorType, *dtypes: DType) -> None:
    if tensor.dtype not in dtypes:
        raise OperandError(subject, f"expected {' or '.join(dtypes)}, found {tensor.dtype}")


def require_same_dtype(subject: str, tensor: TensorType, other: TensorType) -> None:
    if tensor.dtype is not other.dtype:
        problem = f"expected {other.dtype} like the other operand, found {tensor.dtype}"
        raise OperandError(subject, f"{problem} (nothing converts implicitly; use cast)")


def require_rank(subject: str, tensor: TensorType, *ranks: int) -> None:
    if tensor.rank not in ranks:
        raise OperandError(subject, f"expected rank {' or '.join(map(str, ranks))}, found {tensor}")


def require_min_rank(subject: str, tensor: TensorType, rank: int) -> None:
    if tensor.rank < rank:
        raise OperandError(subject, f"expected rank {rank} or more, found {tensor}")


def tensor_fields(subject: str, operand: TupleType) -> list[TensorType]:
    """The fields of a tuple that has to hold one tensor or more, and nothing else."""
    tensors = [field for field in operand.fields if isinstance(field, TensorType)]
    if not tensors or len(tensors) != len(operand.fields):
        raise OperandError(subject, f"expected a tuple of tensors, found {operand}")
    return tensors


def normalize_axis(axis: int, rank: int, subject: str = "axis") -> int:
    if not -rank <= axis < rank:
        expected = f"an axis from {-rank} to {rank - 1}" if rank else "no axis for a scalar"
        raise OperandError(subject, f"expected {expected}, found {axis}")
    return int(axis) % rank


def normalize_axes(axes: Iterable[int], rank: int, subject: str = "axis") -> tuple[int, ...]:
    found = tuple(normalize_axis(axis, rank, subject) for axis in axes)
    if len(set(found)) < len(found):
        raise OperandError(subject, f"expected distinct axes, found {list(found)}")
    return found


def same_dim(subject: str, found: Dim, expected: Dim, what: str = "size") -> Dim:
    """The more precise of two sizes that have to be equal."""
    if is_number(found) and is_number(expected) and found != expected:
        raise OperandError(subject, f"expected {what} {expected}, found {found}")
    return found if is_number(found) or expected is None else expected


def same_shape(subject: str, found: Sequence[Dim], expected: Sequence[Dim]) -> Shape:
    """The more precise of two shapes that have to be equal."""
    try:
        return tuple(same_dim(subject, a, b) for a, b in zip(found, expected, strict=True))
    except (OperandError, ValueError):
        problem = f"expected shape {format_shape(expected)}, found {format_shape(found)}"
        raise OperandError(subject, problem) from None


def product(dims: Iterable[Dim]) -> Dim:
    """The number of elements, as far as it is known."""
    factors = list(dims)
    numbers = [dim for dim in factors if is_number(dim)]
    if len(numbers) == len(factors) or 0 in numbers:
        return math.prod(numbers)
    factors = [dim for dim in factors if dim != 1]
    return factors[0] if len(factors) == 1 else None


def broadcast_shapes(*shapes: Shape) -> Shape:
    """NumPy's rule. An open size may turn out to be 1, so a name survives only against 1."""
    if all(shapes_equal(shape, shapes[0]) for shape in shapes[1:]):
        return shapes[0]
    result: list[Dim] = []
    for axis in range(-max(map(len, shapes)), 0):
        dims = [shape[axis] for shape in shapes if len(shape) >= -axis]
        if len(dims) > 1:
            dims = [dim for dim in dims if dim != 1] or [1]
        first, *others = [dim for dim in dims if is_number(dim)] or dims
        agree = all(other == first for other in others)
        if is_number(first) and not agree:
            found = " and ".join(map(format_shape, shapes))
            raise OperandError("", f"expected shapes that broadcast, found {found}")
        result.append(first if agree else None)
    return tuple(result)
