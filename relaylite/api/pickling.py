"""What a pickle of a module or an executable holds: a table of plain values and arrays.

The table names no class, so the IR's classes are free to move and to be renamed. A row is a plain
value, or a tuple of a kind and the numbers of the earlier rows that are its parts. What the
program shares has one row, and nothing nests, however deep the program is. Arrays are left to
NumPy, which under protocol 5 hands over their memory without a copy.

The kinds and the names of their fields are the format. A new field needs a default, for the
tables that lack it. Any other change needs a new `VERSION`, and code that reads the older ones.
Version 1 was the IR's objects themselves; `tests/api/pickles/` has samples of each.
"""

import inspect
from collections.abc import Mapping, Sequence
from itertools import chain
from typing import Any, TypeAlias

import numpy as np

from relaylite.errors import Error, Source, Span
from relaylite.ir import attributes, nodes, types
from relaylite.ir.devices import Device
from relaylite.ir.dtypes import DType
from relaylite.ir.operator import Op
from relaylite.limits import collector_paused
from relaylite.ops.annotations import NO_SUCH_OPERATOR, Opaque
from relaylite.ops.foreign import Defined, Sketch
from relaylite.ops.registered import Registered, UserFunction
from relaylite.ops.registry import ADDED, operators

VERSION = 2

# The version, the names of each kind's fields, and the rows. The last row is the whole.
Table: TypeAlias = tuple[int, Mapping[str, Sequence[str]], list[Any]]

# Each of these keeps its constructor's arguments as attributes of the same names.
RECORDS: dict[str, type] = {
    "source": Source,
    "span": Span,
    "device": Device,
    "verbatim": attributes.Verbatim,
    "citation": attributes.Citation,
    "tensor type": types.TensorType,
    "tuple type": types.TupleType,
    "function type": types.FunctionType,
    "reference type": types.RefType,
    "data type": types.DataType,
    "type parameter": types.TypeParam,
    "unknown type": types.Unknown,
    "variable": nodes.Var,
    "binding": nodes.Binding,
    "block": nodes.Block,
    "constant": nodes.Constant,
    "omitted": nodes.Omitted,
    "global": nodes.Global,
    "apply": nodes.Apply,
    "call": nodes.Call,
    "pack": nodes.Tuple,
    "construct": nodes.Construct,
    "project": nodes.Project,
    "alias": nodes.Alias,
    "ref": nodes.RefNew,
    "ref_read": nodes.RefRead,
    "ref_write": nodes.RefWrite,
    "if": nodes.If,
    "wildcard": nodes.Wildcard,
    "capture": nodes.Capture,
    "destructure": nodes.Destructure,
    "match": nodes.Match,
    "function": nodes.Function,
    "type definition": nodes.TypeDefinition,
    "scale": nodes.Scale,
    "ends": nodes.Ends,
    "library": nodes.Library,
    "program": nodes.Program,
}
_KINDS = {record: kind for kind, record in RECORDS.items()}
_FIELDS = {kind: tuple(inspect.signature(record).parameters) for kind, record in RECORDS.items()}
_CALLS: dict[str, type[Op]] = {"defined call": Defined, "sketched call": Sketch}
_PLAIN = {type(None), bool, int, float, str, bytes}


@collector_paused()
def pack(whole: Any) -> Table:
    """The table of a program, or of plain containers that hold one."""
    rows: list[Any] = []
    numbers: dict[int, int] = {}  # of rows, by the id of their object
    pending: list[tuple[Any, str | None, Sequence[Any]]] = [(whole, None, ())]
    while pending:
        value, kind, parts = pending.pop()
        if id(value) in numbers:
            continue
        if kind is None and not _is_plain(value):
            kind, parts = _taken_apart(value)
            pending.append((value, kind, parts))
            pending += [(part, None, ()) for part in parts if id(part) not in numbers]
            continue
        numbers[id(value)] = len(rows)
        rows.append(value if kind is None else (kind, *[numbers[id(part)] for part in parts]))
    return VERSION, _FIELDS, rows


@collector_paused()
def unpack(table: Table) -> Any:
    if table[0] != VERSION:
        problem = f"this pickle has format {table[0]}, and this relaylite reads up to {VERSION}"
        raise Error(f"{problem}; use the relaylite that wrote it, or a later one")
    _, fields, rows = table
    values: list[Any] = []
    for row in rows:
        if type(row) is tuple:
            row = _put_together(row[0], [values[number] for number in row[1:]], fields)
        values.append(row)
    return values[-1]


def _is_plain(value: Any) -> bool:
    if isinstance(value, np.ndarray):
        return DType.of(value) is not DType.BFLOAT16
    return type(value) in _PLAIN or isinstance(value, np.generic)


def _taken_apart(value: Any) -> tuple[str, Sequence[Any]]:
    if kind := _KINDS.get(type(value)):
        return kind, [getattr(value, name) for name in _FIELDS[kind]]
    match value:
        case tuple() | list() if type(value) in (tuple, list):
            return type(value).__name__, value
        case dict():
            return "dict", list(chain(*value.items()))
        case DType():
            return "dtype", [value.value]
        case np.ndarray():  # NumPy would copy an array of a dtype that is not its own
            return "bfloat16", [value.view(np.uint16)]
        case Registered():  # code is never stored
            return "registered call", [value.called, value.written, value.result]
        case Op():
            pairs = chain(*[(field, getattr(value, field)) for field in value.fields()])
            if kind := next((k for k, call in _CALLS.items() if isinstance(value, call)), None):
                return kind, list(pairs)
            return "operator", [None if type(value) is Opaque else value.name, *pairs]
    raise TypeError(f"pickles have no kind for {type(value).__name__}")


def _put_together(kind: str, parts: list[Any], fields: Mapping[str, Sequence[str]]) -> Any:
    match kind:
        case "tuple":
            return tuple(parts)
        case "list":
            return parts
        case "dict":
            return dict(zip(parts[::2], parts[1::2]))
        case "dtype":
            return DType(parts[0])
        case "bfloat16":
            return parts[0].view(DType.BFLOAT16.numpy)
        case "operator":
            return _operator(parts[0])(**dict(zip(parts[1::2], parts[2::2])))
        case "registered call":
            return _registered(*parts)
        case _ if kind in _CALLS:
            return _CALLS[kind](**dict(zip(parts[::2], parts[1::2])))
    return RECORDS[kind](**dict(zip(fields[kind], parts)))


def _registered(called: str, written: attributes.Attributes, result: types.Type) -> Op:
    if isinstance(function := ADDED.get(called), UserFunction):
        return Registered(called=called, written=written, result=result, function=function)
    return Opaque(called=called, written=written, result=result, reason=NO_SUCH_OPERATOR)


def _operator(name: str | None) -> type[Op]:
    if name is not None and name not in operators():
        raise Error(f"this pickle uses the operator {name}, which this relaylite lacks")
    return Opaque if name is None else operators()[name]
