"""Lowering of attribute values and devices."""

import math
import re
from collections.abc import Sequence
from typing import Any

from relaylite.errors import Error, Span, warn
from relaylite.ir.attributes import Value, Verbatim, show
from relaylite.ir.devices import Device
from relaylite.ir.dtypes import SPELLINGS
from relaylite.syntax.literals import read_number
from relaylite.syntax.metadata import DamagedMetadata, Metadata
from relaylite.syntax.spelling import spell_target, spell_value
from relaylite.syntax.tree import Node, Tree

_MAX_NESTING = 32
_MAX_INDEX_DIGITS = 7
_REFERENCE = re.compile(r"meta\W+([\w.]+)\D+([0-9]+)")
_WORDS: dict[str, Value] = {"None": None, "nullptr": None, "inf": math.inf, "nan": math.nan}
_FIXED: dict[str, Value] = {"true": True, "false": False, "any": Verbatim("?")}
_DEVICE_KEYS = ("VirtualDevice", "SEScope")  # the second is the name that it had at first
_BOXES = ("runtime.BoxInt", "runtime.BoxBool", "runtime.BoxFloat")
_PLAIN_KEYS = ("IntImm", "FloatImm", "runtime.String", "Array", *_BOXES)
_DEVICE_PARTS = {
    "device_type": int,
    "virtual_device_id": int,
    "target": Verbatim,
    "memory_scope": str,
}


class ValueReader:
    """Reads the values of one tree. A bad one is an Error at its position."""

    def __init__(self, tree: Tree) -> None:
        self.tree = tree
        self.metadata: Metadata | None = None
        self.lost_devices = False
        if tree.metadata_start is not None and (tree.metadata or not tree.errors):
            try:
                self.metadata = Metadata(tree.metadata)
            except DamagedMetadata as damage:
                marker = Span(tree.source, tree.metadata_start, tree.metadata_start + 1)
                raise Error(f"the metadata is damaged: {damage}", marker) from None

    def error(self, message: str, node: Node) -> Error:
        return Error(message, self.tree.span(node))

    def damaged(self, damage: DamagedMetadata, node: Node) -> Error:
        return self.error(f"the metadata is damaged at {node.text}: {damage}", node)

    def reference(self, node: Node) -> tuple[str, int]:
        """The key and the index of `meta[key][index]`."""
        found = _REFERENCE.match(node.text)
        if not found or len(found[2]) > _MAX_INDEX_DIGITS:
            raise self.error("this reference is past the end of any metadata", node)
        return found[1], int(found[2])

    def table_with(self, key: str) -> Metadata | None:
        """The metadata, unless entries of this kind were omitted."""
        return self.metadata if self.metadata and self.metadata.has(key) else None

    def attributes(self, nodes: list[Node], depth: int = 0) -> dict[str, Value]:
        found: dict[str, Value] = {}
        for node in nodes:
            key, value = node.children
            if key.text in found:
                raise self.error(f"the attribute {key.text} is given twice", key)
            found[key.text] = self.value(value, depth)
        return found

    def value(self, node: Node, depth: int = 0) -> Value:
        if depth > _MAX_NESTING:
            raise self.error(f"this value is nested more than {_MAX_NESTING} deep", node)
        match node.kind:
            case "NUMBER":
                try:
                    return read_number(node.text)[0]
                except ValueError as problem:
                    raise self.error(str(problem), node) from None
            case "list" | "tuple":
                return tuple([self.value(item, depth + 1) for item in node.children])
            case "STRING":
                return node.text[1:-1]
            case "WORD" | "GLOBAL":
                return self._word(node.text)
            case "negative":
                if not isinstance(number := self.value(node.children[0]), int | float):
                    raise self.error(f"expected a number after `-`, found {show(number)}", node)
                return -number
            case "group" | "cast":  # the second is `(bool)0`, as a target's options are printed
                return self.value(node.children[-1], depth + 1)
            case "META":
                return self._looked_up(node)
            case "record":
                return self._record(node, depth + 1)
            case "map":
                entries = [self._spelt(entry.children, "=", depth + 1) for entry in node.children]
                return Verbatim(f"{{{', '.join(entries)}}}")
        return _FIXED[node.kind]

    def device(self, attribute: Node) -> Device | None:
        """The device of `virtual_device=...`, or None if it is wholly open."""
        key, node = attribute.children
        if key.text != "virtual_device":
            raise self.error(f"expected virtual_device, found {key.text}", key)
        value = self.value(node)
        if isinstance(value, str):
            try:
                value = Device.parse(value)
            except ValueError as problem:
                raise self.error(str(problem), node) from None
        if not isinstance(value, Device):
            raise self.error(f'expected a device such as "cuda:0", found {show(value)}', node)
        return None if value == Device() else value

    def _word(self, word: str) -> Value:
        if word in _WORDS:
            return _WORDS[word]
        return word if word in SPELLINGS else Verbatim(word)

    def _spelt(self, nodes: Sequence[Node], joint: str, depth: int) -> str:
        return joint.join([spell_value(self.value(node, depth)) for node in nodes])

    def unread(self, node: Node) -> Verbatim:
        """A reference to something that means nothing to us."""
        key, index = self.reference(node)
        table = self.table_with(key)
        try:
            return (table and table.citation(key, index)) or Verbatim(f"meta[{key}][{index}]")
        except DamagedMetadata as damage:
            raise self.damaged(damage, node) from None

    def _looked_up(self, node: Node) -> Value:
        key, index = self.reference(node)
        table = self.table_with(key)
        try:
            if key in _DEVICE_KEYS:
                return table.device(key, index) if table else self._lost_device(node)
            if key in _PLAIN_KEYS and table:
                return table.value(key, index)
        except DamagedMetadata as damage:
            raise self.damaged(damage, node) from None
        return self.unread(node)

    def _lost_device(self, node: Node) -> Device:
        if not self.lost_devices:
            problem = "the devices were in the omitted metadata, so they are left open"
            warn(problem, self.tree.span(node))
        self.lost_devices = True
        return Device()

    def _record(self, node: Node, depth: int) -> Value:
        head, *fields = node.children
        named = [field for field in fields if field.kind == "attribute"]
        unnamed = [field for field in fields if field.kind != "attribute"]
        if head.kind == "TARGET" and not unnamed:
            return self._target(node, named, depth)
        if head.text in _DEVICE_KEYS and all(field.kind == "any" for field in unnamed):
            return self._spelt_device(named, depth)
        if head.text.removeprefix("T.") in SPELLINGS and len(unnamed) == len(fields) == 1:
            return self.value(fields[0], depth)  # `int64(2)` or `T.bool(False)`
        if head.kind == "TARGET" or head.text in _DEVICE_KEYS:
            raise self.error("expected key=value", unnamed[0])
        parts = [
            self._spelt(field.children if field in named else [field], "=", depth)
            for field in fields
        ]
        return Verbatim(f"{head.text}({', '.join(parts)})")

    def _spelt_device(self, fields: list[Node], depth: int) -> Device:
        parts: dict[str, Any] = self.attributes(fields, depth)
        for field, (key, part) in zip(fields, parts.items()):
            if key not in _DEVICE_PARTS:
                raise self.error(f"expected one of {', '.join(_DEVICE_PARTS)}, found {key}", field)
            if isinstance(part, bool) or not isinstance(part, _DEVICE_PARTS[key]):
                raise self.error(f"{show(part)} cannot be the {key} of a device", field)
        kind, index = parts.get("device_type", -1), parts.get("virtual_device_id", -1)
        return Device(
            kind if kind > 0 else None,
            index if index >= 0 else None,
            parts["target"].text if "target" in parts else None,
            parts.get("memory_scope") or None,
        )

    def _target(self, node: Node, fields: list[Node], depth: int) -> Verbatim:
        parts = self.attributes(fields, depth)
        if not isinstance(kind := parts.get("kind"), str):
            raise self.error("expected a target with a kind, such as kind='llvm'", node)
        maps = {
            field.children[0].text: [
                [self.value(part, depth) for part in entry.children]
                for entry in field.children[1].children
            ]
            for field in fields
            if field.children[1].kind == "map"
        }
        keys = [str(entry[0]) for entry in maps.get("keys", ())]
        options = {str(entry[0]): entry[-1] for entry in maps.get("attrs", ())}
        host = parts.get("host")
        return Verbatim(spell_target(kind, keys, options, spell_value(host) if host else None))
