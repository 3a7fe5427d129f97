"""A .tflite file as plain records. Nothing else touches the flatbuffer, which checks no offset."""

import re
import struct
from collections.abc import Mapping, Sized
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple, TypeVar

import flatbuffers
import numpy as np
import tflite
from numpy.typing import NDArray

from relaylite.errors import Error
from relaylite.importing.report import MAX_NODES
from relaylite.limits import MAX_RANK

SizedT = TypeVar("SizedT", bound=Sized)

_IDENTIFIER, _VERSION = b"TFL3", 3
# Tables may share what they point to, so a small file could otherwise stand for an endless one.
_MOST_READ_PER_BYTE = 8
_ITEM_BYTES = 4  # the least that an entry of a list of tables takes
_DAMAGE = (struct.error, IndexError, TypeError, ValueError, OverflowError)
_ENUMS = {"padding": "Padding", "fused_activation_function": "ActivationFunctionType"}


class Quantization(NamedTuple):
    """Integers q stand for (q - zero) * scale. Both are scalars, or one lies along `axis`."""

    scale: NDArray[np.float32]
    zero: NDArray[Any]
    axis: int = -1


@dataclass(frozen=True)
class Declared:
    """What the file says of a tensor. `unsupported` says why it cannot be imported."""

    name: str
    type_number: int
    shape: tuple[int, ...]
    signature: tuple[int, ...]  # has -1 for the sizes that may change, or is empty
    quantization: Quantization | None
    data: NDArray[np.uint8] | None
    is_variable: bool
    unsupported: str | None


@dataclass(frozen=True)
class Operator:
    """Tensors go by their numbers, with -1 for none. `defaults` are those of the `options`."""

    kind: str
    version: int
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    options: Mapping[str, Any]
    defaults: Mapping[str, Any]


@dataclass(frozen=True)
class Graph:
    tensors: list[Declared]
    operators: list[Operator]
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]


@cache
def names_in(enum: str) -> dict[int, str]:
    """The names of one of the schema's enumerations."""
    return {n: name for name, n in vars(getattr(tflite, enum)).items() if isinstance(n, int)}


def read_graph(content: NDArray[np.uint8], name: str) -> Graph:
    """The model's first subgraph. Its constants are views of `content`."""
    if content[4:8].tobytes() != _IDENTIFIER:
        raise Error(f"cannot read {name}: it is not a TensorFlow Lite model")
    try:
        model = tflite.Model.GetRootAs(content, 0)
        if (version := model.Version()) != _VERSION:
            raise Error(f"cannot read {name}: its schema has version {version}, not {_VERSION}")
        return _Reader(model, content).graph()
    except _DAMAGE:
        raise Error(f"cannot read {name}: the model is damaged or cut short") from None


class _Reader:
    def __init__(self, model: Any, content: NDArray[np.uint8]) -> None:
        self._model, self._content = model, content
        self._left = _MOST_READ_PER_BYTE * len(content)

    def graph(self) -> Graph:
        main = _entry(self._model, "Subgraphs", 0)
        if main.OperatorsLength() > MAX_NODES and self._list(main, "Operators"):
            raise Error(f"cannot import the model: the limit is {MAX_NODES:,} nodes")
        tensors = [self._tensor(main.Tensors(i), i) for i in self._list(main, "Tensors")]
        operators = [self._operator(main.Operators(i)) for i in self._list(main, "Operators")]
        inputs, outputs = self._numbers(main, "Inputs"), self._numbers(main, "Outputs")
        ends = [*inputs, *outputs, *[n for operator in operators for n in operator.outputs]]
        read = [n for operator in operators for n in operator.inputs if n != -1]
        if not outputs or not all(0 <= number < len(tensors) for number in [*ends, *read]):
            raise IndexError
        if len({*inputs}) < len(inputs):
            raise ValueError
        return Graph(tensors, operators, inputs, outputs)

    def _counted(self, part: SizedT) -> SizedT:
        self._left -= len(part)
        if self._left < 0:
            raise ValueError
        return part

    def _list(self, table: Any, field: str) -> range:
        if (length := getattr(table, f"{field}Length")()) * _ITEM_BYTES > len(self._content):
            raise ValueError
        return range(length)

    def _numbers(self, table: Any, field: str) -> tuple[int, ...]:
        return tuple(self._counted(_vector(table, field)).tolist())

    def _text(self, data: bytes | None) -> str:
        return self._counted(data or b"").decode(errors="replace")

    def _tensor(self, tensor: Any, number: int) -> Declared:
        shape, signature = self._numbers(tensor, "Shape"), self._numbers(tensor, "ShapeSignature")
        unsupported, scaling = None, tensor.Quantization()
        if len(shape) > MAX_RANK:
            unsupported = f"the limit is {MAX_RANK} axes"
        elif tensor.Sparsity():
            unsupported = "sparse tensors are not supported"
        elif scaling and scaling.DetailsType():
            unsupported = "only scales for a whole tensor or along one axis are supported"
        return Declared(
            name=self._text(tensor.Name()) or f"tensor_{number}",
            type_number=tensor.Type(),
            shape=shape,
            signature=signature if len(signature) == len(shape) else (),
            quantization=scaling and self._quantization(scaling),
            data=self._data(tensor.Buffer()),
            is_variable=tensor.IsVariable(),
            unsupported=unsupported,
        )

    def _quantization(self, scaling: Any) -> Quantization | None:
        scale, zero = (self._counted(_vector(scaling, f)) for f in ("Scale", "ZeroPoint"))
        if not len(scale) or (len(scale) == 1 and scale[0] == 0):
            return None
        zero = zero[:1] if (zero == zero[:1]).all() else zero
        scale, zero = (v.reshape(()) if len(v) == 1 else v for v in (scale, zero))
        return Quantization(scale, zero if zero.size else np.array(0), scaling.QuantizedDimension())

    def _data(self, number: int) -> NDArray[np.uint8] | None:
        if number == 0 and not self._model.BuffersLength():
            return None
        buffer = _entry(self._model, "Buffers", number)
        if (offset := buffer.Offset()) > 1:  # past the flatbuffer, as large models have it
            return np.frombuffer(self._content, "uint8", buffer.Size(), offset)
        return data if len(data := _vector(buffer, "Data")) else None

    def _operator(self, operator: Any) -> Operator:
        code = _entry(self._model, "OperatorCodes", operator.OpcodeIndex())
        number = max(code.BuiltinCode(), code.DeprecatedBuiltinCode())
        kind = names_in("BuiltinOperator").get(number, f"builtin {number}")
        if kind == "CUSTOM":
            kind = f"custom {self._text(code.CustomCode())[:100]!r}"
        options, defaults = {}, {}
        if (table := operator.BuiltinOptions()) and (found := operator.BuiltinOptionsType()):
            schema = _options_schema(names_in("BuiltinOptions").get(found, ""))
            options, defaults = schema.read(table), schema.defaults
            for value in options.values():
                self._counted(value if isinstance(value, Sized) else ())
        inputs, outputs = self._numbers(operator, "Inputs"), self._numbers(operator, "Outputs")
        return Operator(kind, code.Version(), inputs, outputs, options, defaults)


def _entry(table: Any, field: str, index: int) -> Any:
    if index >= getattr(table, f"{field}Length")():
        raise IndexError
    return getattr(table, field)(index)


def _vector(table: Any, field: str) -> NDArray[Any]:
    if getattr(table, f"{field}IsNone")():
        return np.empty(0, "int32")
    return np.asarray(getattr(table, f"{field}AsNumpy")())


class _OptionsSchema:
    """Reader of one kind of options, by the names that its generated class has for them."""

    def __init__(self, name: str) -> None:
        self._class, self._slots, self.defaults = getattr(tflite, name, None), 0, {}
        if self._class:
            builder = flatbuffers.Builder()
            getattr(tflite, f"{name}Start")(builder)
            self._slots = len(builder.current_vtable)
            builder.Finish(builder.EndObject())
            self.defaults = self._fields(self._class.GetRootAs(builder.Output(), 0))

    def read(self, table: Any) -> dict[str, Any]:
        """A field that the installed schema lacks comes by its number, which no rule names."""
        slots = range(self._slots, self._slots + 8)
        newer = {f"option {slot}": True for slot in slots if table.Offset(4 + 2 * slot)}
        if not self._class:
            return newer
        (options := self._class()).Init(table.Bytes, table.Pos)
        return self._fields(options) | newer

    def _fields(self, options: Any) -> dict[str, Any]:
        fields, members = {}, vars(self._class)
        for field, member in members.items():
            if not callable(member) or re.fullmatch(r"_.*|Init|.*(AsNumpy|Length|IsNone)", field):
                continue
            name = re.sub(r"(?<=.)(?=[A-Z])", "_", field).lower()
            is_vector = f"{field}AsNumpy" in members
            value: Any = tuple(_vector(options, field).tolist()) if is_vector else member(options)
            fields[name] = names_in(_ENUMS[name]).get(value, value) if name in _ENUMS else value
        return fields


_options_schema = cache(_OptionsSchema)
