"""From a Program to Relay text: one operator a line, losing nothing.

Graph bindings are written in the order in which the reader will run them, and no name hides
another, so the text of what is read back is the same text. Only a function stands later than that:
after the arguments of its first call.
"""

import re
from collections.abc import Container, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from itertools import count
from typing import Any

from numpy.typing import NDArray

from relaylite.ir import nodes as ir
from relaylite.ir.attributes import Attributes, Citation, Value
from relaylite.ir.names import Names
from relaylite.ir.nodes import Binding, Block, Function, Pattern, Program, Var
from relaylite.ir.operator import Op, OperandError
from relaylite.ir.traversal import all_bindings, all_variables
from relaylite.ir.types import UNKNOWN, Type, leaves, type_of
from relaylite.limits import collector_paused
from relaylite.ops.foreign import Defined, Foreign
from relaylite.syntax.excerpts import CONSTANT
from relaylite.syntax.graph import Task, finish
from relaylite.syntax.labels import spell_layer, spell_names
from relaylite.syntax.lexer import keywords
from relaylite.syntax.literals import spell_literal
from relaylite.syntax.metadata import cited_nodes, spell_metadata
from relaylite.syntax.spelling import spell_attributes, spell_device, spell_variable
from relaylite.syntax.statements import Statements, is_atom
from relaylite.syntax.templates import shown_templates

_VERSION = '#[version = "0.0.5"]'
_INDENT = "  "
_MAX_INDENT = 120  # columns; beyond them a deep nest would be mostly spaces
_WIDTH = 100  # of a wrapped signature
_NUMBER = re.compile(r"0|[1-9][0-9]{0,8}")  # a name that a graph binding can have
_LARGE = 16  # a constant of more elements is left out when there is to be no metadata
_LARGE_RECORD = 512  # characters of base64, which such a constant may take
KEYWORDS: dict[type, str] = {ir.RefNew: "ref", ir.RefRead: "ref_read", ir.RefWrite: "ref_write"}


@collector_paused()
def print_program(
    program: Program,
    *,
    types: bool = False,
    metadata: bool = True,
    names: bool = False,
    wrap: bool = False,
) -> str:
    """`types` adds `ty=` comments. Without `metadata`, large constants keep only their types.

    With `names` or `types`, values keep the numbers that the user's file gave them, and comments
    give their layers and other names. `wrap` breaks long signatures.
    """
    templates = shown_templates(program)
    taken = Names([*templates, *program.functions])
    # A function may be a template too, and has been typed and transformed since.
    renamed = {name: taken.unused(name) for name in templates if name in program.functions}
    functions = {renamed.get(name, name): f for name, f in program.functions.items()}
    whole = replace(program, functions=templates | functions)
    module = _Module(whole, types, metadata, names or types, wrap)
    parts = [module.type_definition(name, found) for name, found in program.types.items()]
    for name, function in whole.functions.items():
        if (tir := function.tir) is None:
            callees = {} if name in templates else renamed
            parts.append(_FunctionPrinter(module, function, callees).definition(name))
        elif tir:
            parts.append(f"@{name} = {tir}")
    if module.citations or any(array is not None for array in module.table.values()):
        parts.append(spell_metadata(dict.fromkeys(module.omitted) | module.table, module.citations))
    return _VERSION + "\n" + "\n\n".join(parts) + "\n"


class _Module:
    """What the functions of a program share: the constants' table, and the graph's numbers."""

    def __init__(
        self, program: Program, types: bool, metadata: bool, names: bool, wrap: bool
    ) -> None:
        self.types, self.metadata, self.names, self.wrap = types, metadata, names, wrap
        self.library = program.library
        exprs = [binding.expr for binding in all_bindings(program)]
        self.ordered = any(isinstance(expr, ir.RefWrite) or ir.draws(expr) for expr in exprs)
        # An omitted constant keeps its number, which is what its stand-in is drawn from.
        self.omitted = {expr.index for expr in exprs if isinstance(expr, ir.Omitted)}
        cited = _citations([*program.functions.values(), *exprs])
        taken = self.omitted | {citation.index for citation in cited if citation.key == CONSTANT}
        self.citations = cited if metadata or not _cites_weights(cited) else set()
        self.free_indices = (index for index in count() if index not in taken)
        self.table: dict[int, NDArray[Any] | None] = {}
        given = [name for var in all_variables(program) for name in var.names] if names else []
        self.reserved = set(filter(_NUMBER.fullmatch, given))
        self.numbers = count(max(map(int, self.reserved), default=-1) + 1)
        self.spelt_constants: dict[int, str] = {}  # these two by identity
        self.spelt_attributes: dict[int, list[str]] = {}
        # A constructor would hide the operator of its name.
        declared = {name for found in program.types.values() for name in found.constructors}
        called = {expr.op.name for expr in exprs if isinstance(expr, ir.Apply)}
        self.constructors = {name: name for name in declared}
        for name in sorted(declared & called):
            self.constructors[name] = _unused(
                name, {*self.constructors.values(), *called}, count(1)
            )

    def number_for(self, var: Var) -> str:
        """Its own, unless another value has had that. Graph bindings have no scope."""
        for name in var.names if self.reserved else ():
            if name in self.reserved:
                self.reserved.remove(name)
                return f"%{name}"
        return f"%{next(self.numbers)}"

    def type_definition(self, name: str, definition: ir.TypeDefinition) -> str:
        head = f"{'extern ' * definition.extern}type {name}{_generic(definition.params)}"
        if definition.extern and not definition.constructors:
            return head
        lines = [
            f"{_INDENT}{self.construct(constructor, map(str, fields))},"
            for constructor, fields in definition.constructors.items()
        ]
        return "\n".join([head + " {", *lines, "}"])

    def construct(self, name: str, fields: Iterable[str]) -> str:
        listed = ", ".join(fields)
        return self.constructors.get(name, name) + (f"({listed})" if listed else "")

    def attributes(self, op: Op) -> list[str]:
        if id(op) not in self.spelt_attributes:
            self.spelt_attributes[id(op)] = spell_attributes(attributes_of(op))
        return self.spelt_attributes[id(op)]

    def states_type_of(self, op: Foreign) -> bool:
        """With its type, a call checks even where its operator is unknown."""
        is_own = isinstance(op, Defined) and op.is_settled and op.library is self.library
        return op.result != UNKNOWN and not is_own

    def constant(self, array: NDArray[Any]) -> str:
        if id(array) not in self.spelt_constants:
            text, kept = spell_literal(array, portable=self.metadata), True
            if text is None:
                index, kept = next(self.free_indices), self.metadata or array.size <= _LARGE
                self.table[index] = array if kept else None
                text = f"meta[{CONSTANT}][{index}]"
            self.spelt_constants[id(array)] = text + _comment(
                type_of(array), self.types or not kept
            )
        return self.spelt_constants[id(array)]


class _FunctionPrinter:
    """Writes one global function. Methods that write a line leave it open, as `lines[-1]`."""

    def __init__(self, module: _Module, function: Function, renamed: Mapping[str, str]) -> None:
        self.module, self.renamed = module, renamed
        self.function = function
        self.statements = Statements(function, module.ordered)
        self.names: dict[Var, str] = {}
        self.in_scope: dict[str, None] = {}  # in the order in which they were bound
        self.suffixes: dict[str, Iterator[int]] = {}
        # The lines and the indent of the block that each variable is bound in.
        self.homes: dict[Var, tuple[list[str], str]] = {}

    def definition(self, name: str) -> str:
        return finish(self._function(self.function, "", f"def @{name}"))

    def _function(self, function: Function, indent: str, opening: str) -> Task[str]:
        mark = len(self.in_scope)
        exact = function is self.function  # callers pass arguments by these names
        params = [self._binder(param, exact) for param in function.params]
        params += spell_attributes(function.attributes)
        if function.result_device:
            params.append(f"virtual_device={spell_device(function.result_device)}")
        result = "" if function.result_type == UNKNOWN else f" -> {function.result_type}"
        body = yield self._block(function.body, indent, mark)
        opening += f"{_generic(function.type_params)}("
        if self.module.wrap:
            return f"{_filled(opening, params, f'){result}', indent)} {body}"
        return f"{opening}{', '.join(params)}){result} {body}"

    def _block(self, block: Block, outer: str, mark: int) -> Task[str]:
        """The block in its braces. The names bound since `mark` end with it."""
        indent, lines = (outer + _INDENT)[:_MAX_INDENT], ["{"]
        self.homes.update(dict.fromkeys([b.var for b in block.bindings], (lines, indent)))
        for statement in self.statements.of(block):
            operands = yield from self._operands_of(statement.expr)
            bound = self.statements.uses[statement.var] or self.statements.needs_let(statement)
            head = f"let {self._binder(statement.var)} = " if bound else ""
            text = yield from self._expr(statement, operands, indent)
            text += self._other_names(statement)
            lines.append(f"{indent}{head}{_as_value(statement, text)};")
        last = self.statements.bindings.get(block.result)
        if (
            last
            and last.var not in self.names
            and self.statements.uses[last.var] == 1
            and (self.homes[last.var][0] is lines)
            and self.module.reserved.isdisjoint(last.var.names)
        ):
            result = yield from self._expr(last, (yield from self._operands_of(last.expr)), indent)
            result += self._other_names(last)
        else:
            (result,) = yield from self._operands([block.result])
        while len(self.in_scope) > mark:
            self.in_scope.popitem()
        return "\n".join([*lines, indent + result, outer + "}"])

    def _operands_of(self, expr: ir.Expr) -> Task[list[str]]:
        callee = self.statements.bindings.get(expr.callee) if isinstance(expr, ir.Call) else None
        if callee and isinstance(callee.expr, Function):
            args = yield from self._operands(expr.operands[1:])
            return [*(yield from self._operands([callee.var])), *args]
        return (yield from self._operands(expr.operands))

    def _operands(self, variables: Iterable[Var]) -> Task[list[str]]:
        """How to refer to each variable, once the graph bindings that it needs are written."""
        texts = []
        for var in variables:
            texts.append(self.names.get(var) or (yield self._graph_binding(var)))
        return texts

    def _graph_binding(self, var: Var) -> Task[str]:
        binding = self.statements.bindings[var]
        lines, indent = self.homes[var]
        operands = yield from self._operands_of(binding.expr)
        text = yield from self._expr(binding, operands, indent)
        if is_atom(binding.expr) and not (self.module.names and var.names):
            return text
        name = self.names[var] = self.module.number_for(var)
        lines.append(f"{indent}{name} = {_as_value(binding, text + self._other_names(binding))};")
        return name

    def _other_names(self, binding: Binding) -> str:
        """Comments with those names of a value that it is not printed under."""
        expr, own = binding.expr, self.names.get(binding.var)
        is_word = is_atom(expr) and not isinstance(expr, ir.Constant | ir.Omitted)
        if not self.module.names or is_word or isinstance(expr, ir.Alias | Function):
            return ""  # no comment is read after those
        return spell_names([name for name in binding.var.names if f"%{name}" != own])

    def _expr(self, binding: Binding, operands: list[str], indent: str) -> Task[str]:
        expr, mark = binding.expr, len(self.in_scope)
        if isinstance(expr, Function):
            return str((yield self._function(expr, indent, "fn ")))
        if isinstance(expr, ir.If):
            then = yield self._block(expr.then, indent, mark)
            otherwise = yield self._block(expr.otherwise, indent, mark)
            return f"if ({operands[0]}) {then} else {otherwise}"
        if isinstance(expr, ir.Match):
            lines = [f"match{'?' * (not expr.complete)} ({operands[0]}) {{"]
            for pattern, arm in zip(expr.patterns, expr.arms):
                written = self._pattern(pattern, iter(arm.params))
                body = yield self._block(arm, indent + _INDENT, mark)
                lines.append(f"{indent}{_INDENT}{written} => {body},")
            return "\n".join([*lines, indent + "}"])
        return self._flat_expr(binding, operands)

    def _flat_expr(self, binding: Binding, operands: list[str]) -> str:
        module, type, listed = self.module, binding.var.type, ", ".join(operands)
        layer = binding.layer if module.names else None
        match expr := binding.expr:
            case ir.Apply(op):
                text = f"{op.name}({', '.join(operands + module.attributes(op))})"
                if isinstance(op, Foreign) and module.states_type_of(op):
                    return text + _commented([f"ty={op.result}"], layer)
            case ir.Constant(value):
                return module.constant(value)
            case ir.Omitted(index, written):
                return (
                    f"meta[{CONSTANT}][{index}]{_comment(type if written == UNKNOWN else written)}"
                )
            case ir.Global(name):
                return f"@{self.renamed.get(name, name)}"
            case ir.Alias():
                return listed
            case ir.Call():
                arguments = operands[1:] + spell_attributes(expr.attributes)
                callee = operands[0] if operands[0][0] in "%@" else f"({operands[0]})"
                text = f"{callee}({', '.join(arguments)})"
            case ir.Tuple():
                text = _tuple(operands)
            case ir.Construct():
                text = module.construct(expr.name, operands)
            case ir.Project():
                text = f"{listed}.{expr.index}"
                if text in self.in_scope or not listed.startswith("%"):
                    text = f"({listed}).{expr.index}"
            case ir.RefNew() | ir.RefRead() | ir.RefWrite():
                text = f"{KEYWORDS[expr.__class__]}({listed})"
        return text + _comment(type, module.types, layer)

    def _pattern(self, pattern: Pattern, params: Iterator[Var]) -> str:
        if isinstance(pattern, ir.Wildcard):
            return "_"
        if isinstance(pattern, ir.Capture):
            return self._binder(next(params))
        fields = [self._pattern(field, params) for field in pattern.fields]
        if pattern.constructor is None:
            return _tuple(fields)
        return self.module.construct(pattern.constructor, fields)

    def _binder(self, var: Var, exact: bool = False) -> str:
        """Give a variable a name that is not in scope, and which TVM reads unless it is `exact`."""
        name = spell_variable(var.name) if exact and var.name is not None else _portable(var.name)
        if name in self.in_scope:
            stem = _portable(var.name)
            name = _unused(stem, self.in_scope, self.suffixes.setdefault(stem, count(1)))
        self.names[var] = name
        self.in_scope[name] = None
        device = f" {{virtual_device={spell_device(var.device)}}}" if var.device else ""
        return name + device + ("" if var.type == UNKNOWN else f": {var.type}")


def attributes_of(op: Op) -> Attributes:
    """As they read back. A pass may give 0 where reading gives 0.0 or False."""
    if (attributes := op.attributes()) and not isinstance(op, Foreign):
        with suppress(OperandError):
            return op.from_attributes(dict(attributes)).attributes()
    return attributes


def _citations(exprs: Iterable[ir.Expr]) -> set[Citation]:
    """The references to the metadata that attributes hold. Operators that we know have none."""
    values: list[Value] = []
    for expr in exprs:
        if isinstance(expr, Function | ir.Call):
            values.append(expr.attributes)
        elif isinstance(expr, ir.Apply) and isinstance(expr.op, Foreign):
            values.append(expr.op.written)
    return {value for value in leaves(tuple(values)) if isinstance(value, Citation)}


def _cites_weights(citations: Iterable[Citation]) -> bool:
    tensors = [
        n["attrs"]["data"] for n in cited_nodes(citations).values() if n["type_key"] == CONSTANT
    ]
    return max(map(len, tensors), default=0) > _LARGE_RECORD


def _portable(name: str | None) -> str:
    word = re.sub(r"[^A-Za-z0-9_]", "_", name or "v")
    return f"%v{word}" if word[0].isdigit() else f"%{word}{'_' * (word in keywords())}"


def _unused(stem: str, taken: Container[str], numbers: Iterator[int]) -> str:
    return next(name for number in numbers if (name := f"{stem}_{number}") not in taken)


def _as_value(binding: Binding, text: str) -> str:
    """TVM reads a match that is not a block's result only in brackets."""
    return f"({text})" if isinstance(binding.expr, ir.Match) else text


def _comment(type: Type, wanted: bool = True, layer: str | None = None) -> str:
    return _commented([f"ty={type}"] if wanted and type != UNKNOWN else [], layer)


def _commented(parts: list[str], layer: str | None) -> str:
    parts = [*parts, spell_layer(layer)] if layer else parts
    return f" /* {' '.join(parts)} */" if parts else ""


def _filled(opening: str, items: list[str], closing: str, indent: str) -> str:
    """A list between commas, with as many items on each line as fit."""
    words = [f"{item}," for item in items[:-1]] + ["".join(items[-1:]) + closing]
    lines = [indent + opening + words[0]]
    for word in words[1:]:
        if len(lines[-1]) + 1 + len(word) <= _WIDTH:
            lines[-1] += f" {word}"
        else:
            lines.append(indent + 2 * _INDENT + word)
    return "\n".join(lines).removeprefix(indent)


def _generic(params: tuple[str, ...]) -> str:
    return f"[{', '.join(params)}]" if params else ""


def _tuple(fields: list[str]) -> str:
    return f"({', '.join(fields)}{',' * (len(fields) == 1)})"
