"""Lowering of operator calls and constants: attributes, old spellings, and what a dump omits."""

import re
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from relaylite.errors import did_you_mean, warn
from relaylite.ir.attributes import Attributes, Value
from relaylite.ir.devices import Device
from relaylite.ir.nodes import Apply, Binding, Constant, Expr, Library, Omitted, Program
from relaylite.ir.operator import Op, OperandError
from relaylite.ir.traversal import all_bindings, map_blocks
from relaylite.ir.types import UNKNOWN, TensorType, Type
from relaylite.ops import tvm_runtime
from relaylite.ops.annotations import NO_SUCH_OPERATOR, Opaque
from relaylite.ops.foreign import Defined, Sketch
from relaylite.ops.registered import Registered, UserFunction
from relaylite.ops.registry import ADDED, operators
from relaylite.syntax.annotations import Annotations
from relaylite.syntax.excerpts import CONSTANT
from relaylite.syntax.literals import frozen, read_literal
from relaylite.syntax.metadata import DamagedMetadata
from relaylite.syntax.tree import Dialect, Node

# Operators that only changed their names.
_FORMER_NAMES = {
    "contrib.adaptive_avg_pool2d": "nn.adaptive_avg_pool2d",
    "contrib.adaptive_max_pool2d": "nn.adaptive_max_pool2d",
    "contrib.ndarray_size": "ndarray_size",
    "_contrib_reverse_reshape": "contrib_reverse_reshape",
    "image.resize": "image.resize2d",
    "dyn.image.resize": "dyn.image.resize2d",
}
# Attributes that only changed their names. At first a device was just the number of its kind.
_FORMER_ATTRIBUTES = {
    "on_device": {
        "device_type": "virtual_device",
        "se_scope": "virtual_device",
        "is_fixed": "constrain_result",
    },
    "nn.contrib_conv2d_gemm_weight_transform": {"tile_rows": "tile_N", "tile_cols": "tile_K"},
    "device_copy": {
        "src_dev_type": "src_virtual_device",
        "src_se_scope": "src_virtual_device",
        "dst_dev_type": "dst_virtual_device",
        "dst_se_scope": "dst_virtual_device",
    },
}
_WINOGRAD = "nn.contrib_conv2d_winograd_without_weight_transform"


def find_operator(name: str) -> type[Op] | None:
    return operators().get(_FORMER_NAMES.get(name, name))


def is_built_in(name: str) -> bool:
    return bool(find_operator(name)) or name in tvm_runtime.RULES


def _call_of(source: Library | UserFunction, **call: Any) -> Op:
    if isinstance(source, Library):
        return Defined(library=source, **call)
    return Registered(function=source, **call)


def with_added_operators(program: Program) -> Program:
    """For a program that was read before its operators were added; any other is left as it is."""

    def known(binding: Binding) -> Binding:
        call = binding.expr
        if not (isinstance(call, Apply) and isinstance(op := call.op, Opaque) and op.name in ADDED):
            return binding
        if "" in dict(op.written):  # a record of attributes
            return binding
        found = _call_of(ADDED[op.name], called=op.name, written=op.written, result=op.result)
        return replace(binding, expr=Apply(found, call.args))

    if not ADDED or all(known(binding) is binding for binding in all_bindings(program)):
        return program
    return map_blocks(program, lambda b: replace(b, bindings=tuple(map(known, b.bindings))))


class Calls:
    """Makes the operators and constants of one tree. A bad one is an Error at its position.

    The tree's `own_operators` are in its `library`, and come before those that plugins have
    `added`. In a template it `is_sketching`.
    """

    def __init__(self, annotations: Annotations) -> None:
        self.own_operators, self.library = set[str](), Library({}, {})
        self.added: Mapping[str, Library | UserFunction] = ADDED
        self.is_sketching = False
        self.annotations = annotations
        self.values = annotations.values
        self.tree = self.values.tree
        # Deep networks repeat themselves, and both kinds of value are immutable.
        self.made: dict[tuple[str, str], Op] = {}
        self.literals: dict[str, NDArray[Any]] = {}
        self.omitted: dict[int, Type] = {}
        self.warned: set[str] = set()

    def literal(self, text: str, node: Node) -> Expr:
        if text not in self.literals:
            try:
                self.literals[text] = read_literal(text)
            except ValueError as problem:
                raise self.values.error(str(problem), node) from None
        return Constant(self.literals[text])

    def constant(self, node: Node) -> Expr:
        """The value of a `meta[...]` that stands as an expression."""
        key, index = self.values.reference(node)
        if key != CONSTANT:
            raise self.values.error(f"expected meta[{CONSTANT}][...], found {node.text}", node)
        try:
            array = self.values.metadata.constant(index) if self.values.metadata else None
        except DamagedMetadata as damage:
            raise self.values.damaged(damage, node) from None
        if array is not None:
            return Constant(array)
        type = self.annotations.commented(node) or self.omitted.get(index, UNKNOWN)
        if type != UNKNOWN and not isinstance(type, TensorType):
            raise self.values.error(f"a constant is a tensor, but its `ty=` says {type}", node)
        self.omitted[index] = type
        return Omitted(index, type)

    def is_record(self, argument: Node) -> bool:
        """Whether an argument is a whole record of attributes."""
        return argument.kind == "META" and "Attrs" in argument.text

    def operator(self, call: Node, word: Node, settings: list[Node]) -> Op:
        """The operator of a call. `settings` are its attributes, and records of them."""
        written = self.tree.text[settings[0].start : settings[-1].end] if settings else ""
        if not self.is_sketching and (op := self.made.get((word.text, written))):
            return op
        named = [node for node in settings if node.kind == "attribute"]
        records = [node for node in settings if node.kind != "attribute"]
        attributes = self.values.attributes(named)
        if word.text in tvm_runtime.RULES:
            return self._lowered(call, word, attributes, records)
        if (cls := find_operator(word.text)) is None:
            return self._foreign(call, word, attributes, records)
        for record in records:
            if (fields := self._record(record, cls)) is None:
                reason = "its attributes were in the omitted metadata"
                return self._opaque(call, word, attributes, records, reason)
            attributes = fields | attributes
        try:
            attributes = self._modernised(cls.name, attributes)
            if self.is_sketching:
                cls.read_attributes(attributes)
                return Sketch(called=cls.name, written=tuple(attributes.items()))
            op = cls.from_attributes(attributes)
        except OperandError as error:
            former = _FORMER_ATTRIBUTES.get(cls.name, {})
            keys = {former.get(key := node.children[0].text, key): node for node in named}
            at = keys.get(error.subject, word)
            raise self.values.error(f"{word.text}: {error}", at) from None
        self.made[word.text, written] = op
        return op

    def padding(self, settings: list[Node]) -> tuple[Expr, list[Node]]:
        """The operand of an `nn.pad` from when it was an attribute, and the other attributes."""
        given = [s for s in settings if s.children and s.children[0].text == "pad_value"]
        value = self.values.attributes(given).get("pad_value", 0)
        if not isinstance(value, int | float):
            raise self.values.error("nn.pad: pad_value: expected a number", given[0])
        with np.errstate(over="ignore"):
            narrow = np.array(float(value), np.float32)
        array = narrow if float(narrow) == value else np.array(float(value))
        return Constant(frozen(array)), [node for node in settings if node not in given]

    def _modernised(self, name: str, attributes: dict[str, Value]) -> dict[str, Value]:
        if name == "nn.upsampling" and "scale" in attributes:
            scale = attributes.pop("scale")
            return {"scale_h": scale, "scale_w": scale} | attributes
        if name == "nn.batch_matmul" and self.tree.dialect is Dialect.OLD:  # it had no choice then
            return {"transpose_b": True, **attributes}
        if name == "nn.batch_matmul" and self.tree.dialect and "transpose_b" not in attributes:
            problem = "this text may be from before version 0.0.5, when it was always True"
            raise OperandError("transpose_b", f"{problem}; write it, or a version line")
        if name == _WINOGRAD and self._is_for_bifrost:
            return {"weight_layout": "HWOI", **attributes}
        for former, current in _FORMER_ATTRIBUTES.get(name, {}).items():
            if former in attributes:
                if current in attributes:
                    raise OperandError(current, f"it is also given as {former}")
                value = attributes.pop(former)
                if former.endswith("_type") and isinstance(value, int):
                    value = Device(value if value > 0 else None)
                attributes[current] = value
        return attributes

    @cached_property
    def _is_for_bifrost(self) -> bool:
        """Whether a target names the one GPU whose schedules order Winograd's weights that way."""
        return bool(re.search(r"""(?:-device=|['"])bifrost\b(?!_)""", self.tree.text))

    def _record(self, node: Node, cls: type[Op]) -> dict[str, Value] | None:
        key, index = self.values.reference(node)
        table = self.values.table_with(key)
        try:
            return table.record(key, index, cls.fields()) if table else None
        except DamagedMetadata as damage:
            raise self.values.damaged(damage, node) from None

    def _foreign(
        self, call: Node, word: Node, attributes: dict[str, Value], records: list[Node]
    ) -> Op:
        is_own = word.text in self.own_operators
        if (source := self.library if is_own else self.added.get(word.text)) is None:
            return self._opaque(call, word, attributes, records, NO_SUCH_OPERATOR)
        if records:
            reason = "its attributes are in a record that relaylite does not know"
            return self._opaque(call, word, attributes, records, reason)
        result, written = self.annotations.commented(call) or UNKNOWN, tuple(attributes.items())
        if is_own and self.is_sketching:
            return Sketch(called=word.text, written=written, result=result)
        return _call_of(source, called=word.text, written=written, result=result)

    def _opaque(
        self, call: Node, word: Node, attributes: dict[str, Value], records: list[Node], reason: str
    ) -> Op:
        name, result = word.text, self.annotations.commented(call)
        is_known = reason != NO_SUCH_OPERATOR
        hint = "" if is_known or name in self.warned else self.suggestion(name)
        if result is None and is_known:
            raise self.values.error(f"{name}: {reason}, and it has no `ty=` comment", word)
        if result is None:
            raise self.values.error(f"unknown operator {name}{self.suggestion(name)}", word)
        if name not in self.warned:
            self.warned.add(name)
            problem = f"{name} has the type in its `ty=` comment, but cannot be run: {reason}"
            warn(problem + hint, self.tree.span(word))
        written = self._written(attributes, records)
        return Opaque(called=name, written=written, result=result, reason=reason)

    def _lowered(
        self, call: Node, word: Node, attributes: dict[str, Value], records: list[Node]
    ) -> Op:
        if word.text.startswith("memory."):
            self.annotations.definitions.type_arity(tvm_runtime.STORAGE.name)
        result, written = self.annotations.commented(call), self._written(attributes, records)
        reason = tvm_runtime.REASON
        return Opaque(called=word.text, written=written, result=result or UNKNOWN, reason=reason)

    def _written(self, attributes: dict[str, Value], records: list[Node]) -> Attributes:
        return (*[("", self.values.unread(record)) for record in records], *attributes.items())

    def suggestion(self, name: str) -> str:
        """A "did you mean" for a word that is neither an operator nor a constructor."""
        public = [known for known in operators() if not known.startswith("lower.")]
        others = [*self.own_operators, *self.added, *self.annotations.definitions.constructors]
        if name.title() in ("True", "False"):
            return f"; did you mean {name.title()}?"
        return did_you_mean(name, [*public, *others])
