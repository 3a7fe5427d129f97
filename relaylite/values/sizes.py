"""Holding run-time values to the sizes that their types promise."""

from typing import Any

from relaylite.ir.nodes import Program
from relaylite.ir.traversal import all_variables
from relaylite.ir.types import (
    TensorType,
    TupleType,
    Type,
    format_shape,
    is_number,
    shapes_equal,
    tensors_in,
)


def has_open_sizes(program: Program) -> bool:
    """Whether any size is left to run time. If none is, the checker has proved them all."""
    variables = all_variables(program)
    return any(not tensor.is_static for var in variables for tensor in tensors_in(var.type))


def size_mismatch(value: Any, type: Type, names: dict[str, int] | None = None) -> str | None:
    """What is wrong with the shapes in a value, if anything.

    With `names`, named sizes have to agree with those in it, and new ones are added.
    """
    if isinstance(type, TupleType):
        fields = value.fields if isinstance(value, TupleType) else value
        for field, field_type in zip(fields, type.fields):
            if problem := size_mismatch(field, field_type, names):
                return problem
    if not isinstance(type, TensorType) or shapes_equal(value.shape, type.shape):
        return None
    if len(value.shape) != type.rank:
        return _expected(type, value)
    for size, dim in zip(value.shape, type.shape):
        if is_number(dim) and size != dim:
            return _expected(type, value)
        if isinstance(dim, str) and names is not None and names.setdefault(dim, size) != size:
            return f"{_expected(type, value)}, but {dim} is already {names[dim]}"
    return None


def _expected(type: TensorType, value: Any) -> str:
    return f"expected shape {format_shape(type.shape)}, found {format_shape(value.shape)}"
