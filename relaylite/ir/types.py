"""Relay's types. `str` of a type is its spelling in Relay text."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias, TypeGuard, cast

from relaylite.ir.dtypes import DType

# A size: a number, a name, or None for `?`. Names and `?` are known only at run time.
Dim: TypeAlias = int | str | None
Shape: TypeAlias = tuple[Dim, ...]


def is_number(dim: Dim) -> TypeGuard[int]:
    """Whether a size is given. While a plan is made, that may be as a traced one (guards.py)."""
    return dim is not None and not isinstance(dim, str)


def shapes_equal(a: Shape, b: Shape) -> bool:
    """`a == b`, but ranks first: Python would compare, and so guard, sizes of unrelated axes."""
    return len(a) == len(b) and a == b


def format_shape(shape: Iterable[Dim]) -> str:
    return f"({', '.join('?' if dim is None else str(dim) for dim in shape)})"


def _listed(types: Iterable["Type"]) -> str:
    return ", ".join([str(item) for item in types])


@dataclass(frozen=True, slots=True)
class TensorType:
    shape: Shape
    dtype: DType

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def is_static(self) -> bool:
        return all(map(is_number, self.shape))

    @property
    def sizes(self) -> tuple[int, ...]:
        """The shape of a type that is known to be static."""
        return cast(tuple[int, ...], self.shape)

    @property
    def nbytes(self) -> int | None:
        return math.prod(self.sizes) * self.dtype.size if self.is_static else None

    def with_shape(self, shape: Iterable[Dim]) -> "TensorType":
        return TensorType(tuple(shape), self.dtype)

    def with_dtype(self, dtype: DType) -> "TensorType":
        return TensorType(self.shape, dtype)

    def __str__(self) -> str:
        return (
            f"Tensor[{format_shape(self.shape)}, {self.dtype}]" if self.shape else self.dtype.value
        )


@dataclass(frozen=True, slots=True)
class TupleType:
    fields: tuple["Type", ...]

    def __str__(self) -> str:
        return f"({_listed(self.fields)}{',' * (len(self.fields) == 1)})"


@dataclass(frozen=True, slots=True)
class FunctionType:
    params: tuple["Type", ...]
    result: "Type"
    type_params: tuple[str, ...] = ()

    def __str__(self) -> str:
        generic = f"[{', '.join(self.type_params)}]" if self.type_params else ""
        return f"fn {generic}({_listed(self.params)}) -> {self.result}"


@dataclass(frozen=True, slots=True)
class RefType:
    value: "Type"

    def __str__(self) -> str:
        return f"ref({self.value})"


@dataclass(frozen=True, slots=True)
class DataType:
    """A type declared with `type`, applied to its arguments."""

    name: str
    args: tuple["Type", ...] = ()

    def __str__(self) -> str:
        return f"{self.name}[{_listed(self.args)}]"


@dataclass(frozen=True, slots=True)
class TypeParam:
    """A parameter of an enclosing generic function or data type."""

    name: str

    def __str__(self) -> str:
        return self.name


@dataclass(frozen=True, slots=True)
class Unknown:
    """A type left to inference. After checking it remains only where nothing depends on it."""

    def __str__(self) -> str:
        return "_"


Type: TypeAlias = TensorType | TupleType | FunctionType | RefType | DataType | TypeParam | Unknown
UNKNOWN = Unknown()


def type_of(value: Any) -> Type:
    """The static type of an array, or of nested tuples of arrays."""
    if isinstance(value, tuple):
        return TupleType(tuple([type_of(field) for field in value]))
    return TensorType(value.shape, DType.of(value))


def parts(type: Type) -> tuple[Type, ...]:
    """The types directly within a type."""
    match type:
        case TupleType():
            return type.fields
        case FunctionType():
            return (*type.params, type.result)
        case RefType():
            return (type.value,)
        case DataType():
            return type.args
    return ()


def tensors_in(type: Type) -> Iterator[TensorType]:
    """The tensor types within nested tuples, left to right."""
    if isinstance(type, TensorType):
        yield type
    elif isinstance(type, TupleType):
        for field in type.fields:
            yield from tensors_in(field)


def is_plain(type: Type) -> bool:
    """Whether the type is made of tensors and tuples alone."""
    if isinstance(type, TupleType):
        return all(is_plain(field) for field in type.fields)
    return isinstance(type, TensorType)


def leaves(value: Any) -> list[Any]:
    """What nested Python tuples hold, left to right. A NamedTuple is a leaf."""
    if type(value) is tuple:
        return [leaf for field in value for leaf in leaves(field)]
    return [value]


def map_leaves(change: Callable[[Any], Any], value: Any) -> Any:
    """The same nested Python tuples, with `change` applied to each of their `leaves` in order."""
    if type(value) is tuple:
        return tuple([map_leaves(change, field) for field in value])
    return change(value)


def nested_like(type: Type, items: Sequence[Any]) -> Any:
    """One item for each tensor of a type, in that type's tuples."""
    remaining = iter(items)

    def nest(part: Type) -> Any:
        return tuple(map(nest, part.fields)) if isinstance(part, TupleType) else next(remaining)

    return nest(type)
