"""A kernel's fields, declared once: the C struct and the words that fill it both come from that.

A record is a `NamedTuple`. Each field takes whole words of 8 bytes, as its annotation says:

    int, bool                       idx, which may be a traced size
    float                           double
    Ref                             where a view starts
    a record R                      the struct itself
    R | None                        a pointer to it, or NULL
    list[T]                         `<name>_count`, and a pointer to so many
    Annotated[Sequence[T], Room(n)] an array of n, filled up with zeros
    Annotated[str | None, Code(c)]  the address of a symbol, whose C type is c
    Annotated[Any, Opaque]          a pointer to any record
"""

import struct
import types
import typing
from collections.abc import Callable, Iterable
from functools import cache
from typing import Any, Literal, NamedTuple, TypeAlias

from relaylite.ir.guards import formula_of
from relaylite.ir.sizes import Exact, Formula
from relaylite.planning.views import View

Ref: TypeAlias = View | None


class Room(NamedTuple):
    count: int  # type: ignore[assignment]


class Code(NamedTuple):
    c_type: str


Opaque = object()


class Kind(NamedTuple):
    """How one annotation is declared and written. `declaration` has {} for the field's name."""

    declaration: str
    write: Callable[["Packer", Any], None]
    blank: Any  # a value that stands for nothing
    form: Literal["value", "array", "list", "pointer", "code"] = "value"
    item: str = ""  # the C type of what a list holds


class Packer:
    """Writes records as words. A subclass says what a view and a symbol become.

    `sizes` are the positions of words that each call fills in, and `pointers` those of words that
    hold another position.
    """

    def __init__(self) -> None:
        self.words: list[int] = []
        self.sizes: list[tuple[int, Formula]] = []
        self.pointers: list[int] = []
        self._pending: list[tuple[int, Iterable[Any], Kind]] = []

    def ref(self, view: Ref) -> None:
        raise NotImplementedError

    def code(self, symbol: str | None) -> None:
        raise NotImplementedError

    def place(self, record: Any) -> int:
        """Write a record, and then all that it points to. Returns its position."""
        position = len(self.words)
        _kind_of(type(record)).write(self, record)
        while self._pending:
            pointer, items, kind = self._pending.pop()
            self.words[pointer] = len(self.words)
            for item in items:
                kind.write(self, item)
        return position

    def exact(self, size: Exact) -> None:
        if isinstance(size, Formula):
            self.sizes.append((len(self.words), size))
            size = 0
        self.words.append(size)

    def number(self, size: int) -> None:
        if type(size) is int:
            self.words.append(size)
        else:
            self.exact(formula_of(size))

    def real(self, value: float) -> None:
        self.words.extend(struct.unpack("q", struct.pack("d", value)))

    def pointer(self, items: Iterable[Any], kind: Kind) -> None:
        self.pointers.append(len(self.words))
        self._pending.append((len(self.words), items, kind))
        self.words.append(0)


def _fields_of(record: type) -> dict[str, Any]:
    return typing.get_type_hints(record, include_extras=True)


def _write_pointer(packer: Packer, record: Any) -> None:
    if record is None:
        packer.words.append(0)
    else:
        packer.pointer([record], _kind_of(type(record)))


def _record(record: Any) -> Kind:
    kinds = kinds_of(record).values()
    writers = [kind.write for kind in kinds]

    def write(packer: Packer, value: Any) -> None:
        for writer, field in zip(writers, value, strict=True):
            writer(packer, field)

    return Kind(f"{record.__name__} {{0}}", write, record(*[kind.blank for kind in kinds]))


def _array(item: Kind, room: int) -> Kind:
    def write(packer: Packer, values: Any) -> None:
        assert len(values) <= room
        for value in (*values, *[item.blank] * (room - len(values))):
            item.write(packer, value)

    return Kind(f"{item.declaration}[{room}]", write, (), "array")


def _list(item: Kind) -> Kind:
    def write(packer: Packer, values: Any) -> None:
        packer.words.append(len(values))
        packer.pointer(values, item)

    declaration = f"idx {{0}}_count; const {item.declaration.format('*{0}')}"
    return Kind(declaration, write, (), "list", item.declaration.format("").strip())


def _read_kind(annotation: Any) -> Kind:
    origin, args = typing.get_origin(annotation), typing.get_args(annotation)
    if annotation in (int, bool):
        return Kind("idx {0}", Packer.number, 0)
    if annotation is float:
        return Kind("double {0}", Packer.real, 0.0)
    if annotation in (View, Ref):
        return Kind("Ref {0}", lambda packer, view: packer.ref(view), None)
    if origin is list:
        return _list(_kind_of(args[0]))
    if origin is types.UnionType or origin is typing.Union:
        return Kind(f"const {args[0].__name__} *{{0}}", _write_pointer, None, "pointer")
    if origin is not typing.Annotated:
        return _record(annotation)
    if isinstance(note := args[1], Room):
        return _array(_kind_of(typing.get_args(args[0])[0]), note.count)
    if isinstance(note, Code):
        return Kind(
            f"{note.c_type} *{{0}}", lambda packer, symbol: packer.code(symbol), None, "code"
        )
    return Kind("const void *{0}", _write_pointer, None, "pointer")


_kind_of: Callable[[Any], Kind] = cache(_read_kind)


@cache
def kinds_of(record: type) -> dict[str, Kind]:
    """Those of a record's fields, by name."""
    return {name: _kind_of(annotation) for name, annotation in _fields_of(record).items()}


class _Counter(Packer):
    def ref(self, view: Ref) -> None:
        self.words += 0, 0

    def code(self, symbol: str | None) -> None:
        self.words.append(0)

    def real(self, value: float) -> None:
        self.words += 0, 0, 0


def words_in(record: Any) -> int:
    """Of a record and all that it points to, where a double with its alignment takes three."""
    (counter := _Counter()).place(record)
    return len(counter.words)


def _declaration(record: type) -> str:
    """The record's C struct. Those that it names have to come before it."""
    lines = [f"    {kind.declaration.format(name)};" for name, kind in kinds_of(record).items()]
    name, purpose = record.__name__, " ".join((record.__doc__ or "").split())
    return "\n".join([f"/* {purpose} */", f"typedef struct {name} {{", *lines, f"}} {name};"])


def header(module: types.ModuleType, **constants: int) -> str:
    """The constants and the records that a module names, in C. Some may get other values."""
    lines = []
    for name, value in vars(module).items():
        if name.isupper() and isinstance(value, int):
            lines.append(f"enum {{ {name} = {constants.get(name, value)} }};")
        elif hasattr(value, "_fields") and value not in (View, Room, Code):  # which say kinds
            lines.append(_declaration(value))
    return "\n".join([*lines, ""])
