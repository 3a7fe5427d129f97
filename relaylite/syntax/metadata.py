"""The `#[metadata]` section: TVM's JSON graph of the objects that the text refers to."""

import binascii
import json
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, Literal, get_args, get_origin

from numpy.typing import NDArray

from relaylite.formats.records import decode_tensor, encode_tensor
from relaylite.ir.attributes import Citation, Value, Verbatim
from relaylite.ir.devices import Device
from relaylite.ir.operator import REQUIRED, Field
from relaylite.syntax.excerpts import CONSTANT, Excerpt, extend
from relaylite.syntax.spelling import spell_target

_MAX_NESTING = 8  # of arrays and of a target's hosts; it also ends a cycle
_MAX_VALUES = 100_000  # in one attribute; arrays that share arrays could stand for any number
# In a record of attributes, a number is either the value or the position of a node that holds it.
# Lists and strings are never plain numbers. These numbers are held by nodes too.
_ALWAYS_BOXED = ("channels", "units")
_BOXED = {
    "relay.attrs.DFTAttrs": ("inverse",),
    "relay.attrs.GatherAttrs": ("axis",),
    "relay.attrs.GatherNDAttrs": ("batch_dims", "index_rank"),
    "relay.attrs.RepeatAttrs": ("repeats", "axis"),
    "relay.attrs.ReshapeLikeAttrs": ("lhs_end", "rhs_end"),
    "relay.attrs.ReverseAttrs": ("axis",),
    "relay.attrs.ReverseSequenceAttrs": ("seq_axis", "batch_axis"),
    "relay.attrs.SplitAttrs": ("indices_or_sections",),
    "relay.attrs.StackAttrs": ("axis",),
    "relay.attrs.TakeAttrs": ("batch_dims", "axis"),
    "relay.attrs.TopkAttrs": ("k",),
    "relay.attrs.ScanopAttrs": ("axis", "exclusive"),
    "relay.attrs.ScatterElementsAttrs": ("axis",),
    "relay.attrs.GetValidCountsAttrs": ("score_threshold",),
    "relay.attrs.YoloReorgAttrs": ("stride",),
}
# Fields that T-Head's fork of TVM adds, with the values at which they change nothing.
_FORK_DEFAULTS = {
    ("relay.attrs.LRNAttrs", "norm_region"): "ACROSS_CHANNELS",
    ("relay.attrs.SimulatedQuantizeAttrs", "axis"): "-1",
}


class DamagedMetadata(Exception):
    """The section does not hold what the text says that it does."""


@contextmanager
def checked() -> Iterator[None]:
    """JSON of any shape may arrive, so whatever goes wrong while following it is damage."""
    try:
        yield
    except ValueError as error:
        raise DamagedMetadata(str(error)) from None
    except (LookupError, TypeError, AttributeError, OverflowError):
        raise DamagedMetadata("a node or a field is missing, or is of the wrong kind") from None


class Metadata:
    """Looks up `meta[key][index]`. Every method may raise DamagedMetadata."""

    def __init__(self, graph: Any) -> None:
        self.graph = graph
        self.arrays: dict[int, NDArray[Any]] = {}
        self.budget = 0
        self.excerpt: Excerpt = {}
        with checked():
            root = self._node(graph["root"])
            arrays = zip(root.get("keys", ()), root.get("data", ()), strict=True)
            self.table = {key: list(self._node(at).get("data", ())) for key, at in arrays}
            self.root, self.lists = int(graph["root"]), set(root.get("data", ()))

    def has(self, key: str) -> bool:
        return key in self.table

    def constant(self, index: int) -> NDArray[Any] | None:
        """None if the entry is null, which is how we leave out a large constant."""
        with checked():
            if (node := self._entry(CONSTANT, index)) is None:
                return None
            if (at := int(node["attrs"]["data"])) not in self.arrays:
                self.arrays[at] = decode_tensor(_from_base64(item(self.graph["b64ndarrays"], at)))
            return self.arrays[at]

    def size_name(self, key: str, index: int) -> str:
        with checked():
            name = self._fields(key, index)["name"]
            return str(self._value(name) if str(name).isdigit() else name)

    def value(self, key: str, index: int) -> Value:
        with checked():
            self._entry(key, index)
            return self._value(self.table[key][index])

    def device(self, key: str, index: int) -> Device:
        with checked():
            return self._device(self._fields(key, index))

    def citation(self, key: str, index: int) -> Citation | None:
        """An entry that we cannot interpret, with what it takes to write it again."""
        with checked():
            if index >= len(self.table[key]) or not (position := int(self.table[key][index])):
                return None
            extend(self.excerpt, [position], self._citable)
        if position not in self.excerpt:
            return None
        return Citation(f"meta[{key}][{index}]", key, index, position, self.excerpt)

    def record(self, key: str, index: int, declared: Mapping[str, Field]) -> dict[str, Value]:
        """The attributes in a record, for an operator that declares these."""
        attributes: dict[str, Value] = {}
        with checked():
            for name, text in self._fields(key, index).items():
                if name.endswith(("se_scope", "virtual_device")):
                    attributes[name] = self._device(self._node(text)["attrs"])
                elif name in declared:
                    is_number = _is_numeric(declared[name].annotation)
                    boxed = name in _ALWAYS_BOXED + _BOXED.get(key, ()) or not is_number
                    value = self._value(text) if boxed and text.isdigit() else _plain(text)
                    if value is not None or declared[name].default is REQUIRED:
                        attributes[name] = value
                elif text not in ("", "0", _FORK_DEFAULTS.get((key, name))):  # a spare field
                    attributes[name] = _plain(text)
        return attributes

    def _device(self, fields: Any) -> Device:
        kind = int(fields.get("device_type_int", fields.get("device_type")))
        number, scope = int(fields["virtual_device_id"]), self._value(fields["memory_scope"])
        return Device(
            kind if kind > 0 else None,
            number if number >= 0 else None,
            self._target(fields["target"], 0),
            _text(scope) or None,
        )

    def _citable(self, position: int) -> Any:
        """No record refers to the root or its lists, nor to what `spell_metadata` puts after it."""
        end = self.root if self.root > 1 else len(self.graph["nodes"])
        if not 1 < position < end or position in self.lists:
            return None
        if (node := self._node(position))["type_key"] != CONSTANT:
            return node if node["type_key"] else None
        tensor = item(self.graph["b64ndarrays"], int(node["attrs"]["data"]))
        return node | {"attrs": node["attrs"] | {"data": _text(tensor)}}

    def _node(self, position: Any) -> Any:
        return item(self.graph["nodes"], int(position))

    def _entry(self, key: str, index: int) -> Any:
        if index >= (count := len(self.table.get(key, ()))):
            raise ValueError(f"it has {count} of {key}, so there is no number {index}")
        node = self._node(self.table[key][index])
        if node["type_key"] not in (key, ""):
            raise ValueError(f"expected a {key}, found a {node['type_key']}")
        return node if node["type_key"] else None

    def _fields(self, key: str, index: int) -> Any:
        return self._entry(key, index).get("attrs", {})

    def _value(self, position: Any, depth: int = 0) -> Value:
        self.budget = self.budget - 1 if depth else _MAX_VALUES
        if depth > _MAX_NESTING or self.budget < 0:
            raise ValueError("an attribute's value is endless")
        node = self._node(position)
        match node["type_key"]:
            case "":
                return None
            case "Array":
                return tuple([self._value(at, depth + 1) for at in node.get("data", ())])
            case "runtime.String" if "repr_b64" in node:
                return _from_base64(node["repr_b64"]).decode(errors="replace")
            case "runtime.String":
                return _text(node.get("repr_str"))
            case "IntImm":
                return int(node["attrs"]["value"])
            case "FloatImm":
                return float(node["attrs"]["value"])
            case "runtime.BoxInt" | "runtime.BoxBool" | "runtime.BoxFloat":
                return _plain(node["repr_str"])
        return Verbatim("?")

    def _target(self, position: Any, depth: int) -> str | None:
        if not (node := self._node(position))["type_key"]:
            return None
        if depth > _MAX_NESTING:
            raise ValueError("a target is its own host")
        fields = node["attrs"]
        options = self._node(fields["attrs"])
        pairs = zip(options.get("keys", ()), options.get("data", ()))
        kind = self._value(self._node(fields["kind"])["attrs"]["name"])
        keys = self._value(fields["keys"])
        return spell_target(
            _text(kind),
            [_text(key) for key in keys] if isinstance(keys, tuple) else [],
            {_text(name): self._value(at) for name, at in pairs},
            self._target(fields.get("host", 0), depth + 1),
        )


def item(items: Sequence[Any], position: int) -> Any:
    if not 0 <= position < len(items):
        raise ValueError(f"it refers to entry {position} of a list of {len(items)}")
    return items[position]


def _text(value: object) -> str:
    if not isinstance(value, str | None):
        raise TypeError(value)
    return value or ""


def _from_base64(text: str) -> bytes:
    return binascii.a2b_base64(text, strict_mode=True)


def _plain(text: str) -> Value:
    for number in (int, float):
        try:
            return number(_text(text))
        except ValueError:
            continue
    return text


def _is_numeric(annotation: Any) -> bool:
    if get_origin(annotation) is tuple:
        return False
    if get_origin(annotation) is Literal:
        return isinstance(get_args(annotation)[0], int)
    return annotation in (bool, int, float) or any(map(_is_numeric, get_args(annotation)))


def cited_nodes(citations: Iterable[Citation]) -> Excerpt:
    nodes: Excerpt = {}
    for citation in citations:
        extend(nodes, [citation.position], citation.excerpt.get)
    return nodes


def spell_metadata(
    constants: Mapping[int, NDArray[Any] | None], citations: Collection[Citation]
) -> str:
    """The section for these entries, by their indices, in TVM's layout. None leaves one null."""
    cited, tensors = cited_nodes(citations), list[str]()

    def numbered(node: Any) -> Any:
        if node["type_key"] != CONSTANT:
            return node
        tensors.append(node["attrs"]["data"])
        return node | {"attrs": node["attrs"] | {"data": str(len(tensors) - 1)}}

    root = max(cited, default=0) + 1
    table: dict[str, dict[int, int]] = {CONSTANT: dict.fromkeys(constants, 0)} if constants else {}
    for citation in citations:
        table.setdefault(citation.key, {})[citation.index] = citation.position
    device = root + len(table) + 1
    anywhere = {"device_type_int": "-1", "memory_scope": str(device + 1), "target": "0"}
    common = {"_checked_type_": "0", "span": "0", "virtual_device_": str(device)}
    own: list[Any] = [
        {"type_key": "VirtualDevice", "attrs": {**anywhere, "virtual_device_id": "-1"}},
        {"type_key": "runtime.String"},
    ]
    for index, array in sorted(constants.items()):
        if array is not None:
            table[CONSTANT][index] = device + len(own)
            tensor = binascii.b2a_base64(encode_tensor(array), newline=False).decode()
            own.append({"type_key": CONSTANT, "attrs": {**common, "data": tensor}})
    nodes = [
        *(cited.get(position, {"type_key": ""}) for position in range(root)),
        {"type_key": "Map", "keys": sorted(table), "data": list(range(root + 1, device))},
        *({"type_key": "Array", "data": _as_list(table[key])} for key in sorted(table)),
        *own,
    ]
    lines = [
        f'#[metadata]\n{{\n  "root": {root},\n  "nodes": [',
        ",\n".join(f"    {json.dumps(numbered(node))}" for node in nodes),
        '  ],\n  "b64ndarrays": [',
        ",\n".join(f"    {json.dumps(tensor)}" for tensor in tensors),
        '  ],\n  "attrs": {"tvm_version": "0.19.0"}\n}',
    ]
    return "\n".join(lines)


def _as_list(positions: Mapping[int, int]) -> list[int]:
    return [positions.get(index, 0) for index in range(max(positions) + 1)]
