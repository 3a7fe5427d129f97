"""The nodes that `tvm.ir.save_json` writes, and how those that are no expressions are spelt."""

import binascii
import re
from collections.abc import Mapping
from typing import Any

from relaylite.limits import MAX_SAVED_GROWTH, MAX_TYPE_DEPTH
from relaylite.syntax.lexer import keywords
from relaylite.syntax.metadata import item
from relaylite.syntax.tables import tables


class SavedGraph:
    """Positions may be numbers or their text. Damage raises what `metadata.checked` catches."""

    def __init__(self, graph: Any) -> None:
        self._graph, self.nodes, self.root = graph, graph["nodes"], int(graph["root"])
        self._cited: dict[str, dict[int, int]] = {}
        self._budget = MAX_SAVED_GROWTH * sum(1 + len(n.get("data", ())) for n in self.nodes)

    def spend(self, visits: int) -> None:
        """Shared nodes are spelt at each use, so that a few could stand for any amount of text."""
        self._budget -= visits
        if self._budget < 0:
            raise ValueError("its nodes refer to each other without end")

    def node(self, at: Any) -> tuple[str, Mapping[str, Any]]:
        """Its class, without the `relay.` that versions differ in, and its fields."""
        self.spend(1)
        node = item(self.nodes, int(at))
        return node["type_key"].removeprefix("relay."), node.get("attrs", {})

    def items(self, at: Any) -> list[int]:
        positions = [int(position) for position in item(self.nodes, int(at)).get("data", ())]
        self.spend(len(positions))
        return positions

    def pairs(self, at: Any) -> list[tuple[int, int]]:
        """The entries of a map whose keys are nodes."""
        positions = self.items(at)
        return list(zip(positions[::2], positions[1::2], strict=True))

    def text(self, field: str) -> str:
        """A name. Old versions hold it in the field itself."""
        if not field.isdigit():
            return field
        node = item(self.nodes, int(field))
        if "repr_b64" in node:
            return binascii.a2b_base64(node["repr_b64"]).decode(errors="replace")
        return str(node.get("repr_str") or node.get("global_key", ""))

    def word(self, at: Any) -> str:
        """The name of an operator, a constructor or a type."""
        kind, fields = self.node(at)
        name = self.text(str(at) if kind == "Op" else fields["name_hint"])
        if kind == "TypeVar":  # two in one scope may have one name
            return f"{re.sub('[^A-Za-z]', '', name) or 't'}{int(at)}"
        return _word(name, is_key=False)

    def global_name(self, at: Any) -> str:
        name = self.text(self.node(at)[1]["name_hint"])
        is_plain = re.fullmatch(tables().patterns["GLOBAL"], f"@{name}")
        return "@" + (name if is_plain else re.sub(r"\W|^$", "_", name))

    def cite(self, at: Any) -> str:
        """A reference to a node, which `as_metadata` will hold."""
        key = item(self.nodes, int(at))["type_key"]
        cited = self._cited.setdefault(_word(key), {})
        return f"meta[{key}][{cited.setdefault(int(at), len(cited))}]"

    def as_metadata(self) -> Any:
        lists = [{"type_key": "Array", "data": list(cited)} for cited in self._cited.values()]
        root = len(self.nodes)
        places = list(range(root + 1, root + 1 + len(lists)))
        table = {"type_key": "Map", "keys": list(self._cited), "data": places}
        return self._graph | {"root": root, "nodes": [*self.nodes, table, *lists]}

    def attributes(self, at: Any) -> list[str]:
        """Those of a function."""
        held = self.node(at)[1].get("__dict__", 0)
        pairs = zip(item(self.nodes, int(held)).get("keys", ()), self.items(held), strict=True)
        return [f"{_word(key)}={self.cite(to) if to else None}" for key, to in pairs]

    def placement(self, fields: Mapping[str, Any]) -> list[str]:
        """The attribute for the device of a variable or a function, unless that is wholly open."""
        device = self.node(at := fields.get("virtual_device_", 0))[1]
        is_open = device.get("device_type_int", "-1") == "-1" and device.get("target", "0") == "0"
        return [] if is_open else [f"virtual_device={self.cite(at)}"]

    def layer(self, fields: Mapping[str, Any]) -> str:
        """The name in a node's span, or in the first of several."""
        span = self.node(fields.get("span", 0))[1]
        if spans := self.items(span.get("spans", 0)):
            span = self.node(spans[0])[1]
        return self.text(span.get("source_name", ""))

    def type(self, at: Any, depth: int = 0) -> str:
        if depth > MAX_TYPE_DEPTH:
            raise ValueError(f"types are nested more than {MAX_TYPE_DEPTH:,} deep")
        kind, fields = self.node(at)

        def listed(field: str) -> str:
            return ", ".join([self.type(part, depth + 1) for part in self.items(fields[field])])

        match kind:
            case "TensorType":
                sizes = ", ".join(map(self._size, self.items(fields["shape"])))
                return f"Tensor[({sizes}), {_word(fields['dtype'])}]"
            case "TupleType":
                return f"({listed('fields')},)" if self.items(fields["fields"]) else "()"
            case "FuncType":
                head = f"fn {self.type_parameters(fields['type_params'])}({listed('arg_types')})"
                return f"{head} -> {self.type(fields['ret_type'], depth + 1)}"
            case "RefType" | "RelayRefType":
                return f"ref({self.type(fields['value'], depth + 1)})"
            case "TypeCall":
                return f"{self.word(fields['func'])}[{listed('args')}]"
            case "TypeVar" | "GlobalTypeVar":
                return self.word(at)
            case "IncompleteType" | "":
                return "_"
        raise ValueError(f"expected a Relay type, found {kind}")

    def _size(self, at: int) -> str:
        kind, fields = self.node(at)
        return str(int(fields["value"])) if kind == "IntImm" else self.cite(at)

    def type_parameters(self, at: Any) -> str:
        names = ", ".join(map(self.word, self.items(at)))
        return f"[{names}]" if names else ""

    def data_type(self, at: int) -> str:
        fields = self.node(at)[1]
        constructors = [
            f"{self.word(c)}({', '.join(map(self.type, self.items(self.node(c)[1]['inputs'])))})"
            for c in self.items(fields["constructors"])
        ]
        name = self.word(fields["header"]) + self.type_parameters(fields["type_vars"])
        return f"type {name} {{ {', '.join(constructors)} }}"


def _word(text: str, is_key: bool = True) -> str:
    """Text that is sure to be read as one token, and so cannot change what is around it."""
    if not re.fullmatch(tables().patterns["WORD"], text) or (text in keywords() and not is_key):
        raise ValueError(f"{text[:60]!r} cannot be a name in Relay text")
    return text
