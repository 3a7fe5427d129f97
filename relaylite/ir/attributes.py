"""Attribute values, and their conversion to the types that an operator declares."""

import types
import typing
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal, TypeAlias

from relaylite.ir.devices import Device
from relaylite.ir.dtypes import DType


@dataclass(frozen=True, slots=True)
class Verbatim:
    """A value that means nothing to us (`?`, a map, an expression), kept as Relay text."""

    text: str


@dataclass(frozen=True, slots=True)
class Citation(Verbatim):
    """`meta[key][index]`, which is the node at `position` in an excerpt of the metadata."""

    key: str
    index: int
    position: int = field(repr=False, compare=False)
    excerpt: dict[int, Any] = field(repr=False, compare=False)


Value: TypeAlias = "bool | int | float | str | Device | Verbatim | tuple[Value, ...] | None"
Attributes: TypeAlias = tuple[tuple[str, Value], ...]

# The annotation of an attribute that TVM prints but that has no effect: any value is taken, and
# the default is kept in its place.
Unused: TypeAlias = Annotated[Any, "unused"]


def convert(value: Any, annotation: Any) -> Any:
    """The value as the annotation wants it; ValueError if it is of another kind."""
    origin, args = typing.get_origin(annotation), typing.get_args(annotation)
    if origin in (types.UnionType, typing.Union):
        if type(None) in args and (value is None or (value == "" and DType in args)):
            return None
        return _convert_to_any(value, args)
    if origin is Literal and value in args:
        return args[args.index(value)]
    if origin is tuple:
        # TVM's builders take a lone number for a list of one, and people write it so.
        items = value if isinstance(value, tuple) else (value,)
        return tuple(convert(item, args[0]) for item in items)
    if origin is None:
        return _convert_scalar(value, annotation)
    raise ValueError(value)


def _convert_to_any(value: Any, annotations: tuple[Any, ...]) -> Any:
    for annotation in annotations:
        try:
            return convert(value, annotation)
        except ValueError:
            continue
    raise ValueError(value)


def _convert_scalar(value: Any, annotation: type) -> Any:
    if annotation is bool and isinstance(value, int) and value in (0, 1):
        return bool(value)
    if annotation is int and isinstance(value, int | float) and abs(value) < 2**64:
        if value == int(value):
            return int(value)
    elif annotation is float and isinstance(value, int) and abs(value) < 2**64:
        return value if float(value) != value else float(value)  # a large integer stays exact
    elif annotation is DType and isinstance(value, str):
        return DType(value)
    elif annotation is Device and isinstance(value, str):
        return Device.parse(value)
    elif annotation is not int and isinstance(value, annotation):
        return value
    raise ValueError(value)


def plain(value: Any) -> Any:
    """A value as users get it: in Python's own types."""
    if isinstance(value, tuple):
        return tuple(map(plain, value))
    if isinstance(value, Verbatim):
        return value.text
    return str(value) if isinstance(value, DType | Device) else value


def describe(annotation: Any) -> str:
    """What an annotation takes, in words."""
    origin, args = typing.get_origin(annotation), typing.get_args(annotation)
    if origin in (types.UnionType, typing.Union):
        return " or ".join(describe(arg) for arg in args)
    if origin is Literal:
        return " or ".join(show(arg) for arg in args)
    if origin is tuple:
        return "a list of " + _PLURALS.get(args[0], "lists of integers")
    return _WORDS.get(annotation, "anything")


def show(value: Any) -> str:
    """A value for a message. The printer has the exact spelling."""
    if isinstance(value, tuple):
        return f"[{', '.join(map(show, value))}]"
    if isinstance(value, Verbatim):
        return value.text
    return f'"{value}"' if isinstance(value, str | Device) else str(value)


_PLURALS: dict[Any, str] = {
    int: "integers",
    int | None: "integers",
    float: "numbers",
    str: "strings",
}
_WORDS: dict[Any, str] = {
    bool: "True or False",
    int: "an integer",
    float: "a number",
    str: "a string",
    DType: 'a dtype such as "float32"',
    Device: 'a device such as "cuda:0"',
    type(None): "None",
}
