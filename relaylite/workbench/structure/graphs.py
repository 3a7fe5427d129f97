"""A program as a bare graph: without names, numbers, lets or the order of its lines."""

import hashlib
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from relaylite.errors import Span
from relaylite.ir import nodes as ir
from relaylite.ir.attributes import Attributes
from relaylite.ir.nodes import Binding, Block, Function, Program, Var
from relaylite.ir.refinement import says_more
from relaylite.passes.effects import effectful
from relaylite.syntax.printer import KEYWORDS, attributes_of


@dataclass(eq=False)
class Node:
    """A value, or a global function. `kind` and `detail` are all that it says of itself.

    Its operands are what it reads; then the parameters and the result of each of its blocks; and
    the effects that have to come before it. A constant is no one's partner: its `detail` counts.
    """

    kind: str
    detail: Hashable
    var: Var
    expr: ir.Expr | None = None
    span: Span | None = None
    operands: list["Node"] = field(default_factory=list)
    users: list[tuple["Node", int]] = field(default_factory=list)  # with the operand's position

    @property
    def is_constant(self) -> bool:
        return self.kind == "constant"


class Graph:
    """`nodes` come after their operands, but for recursion. Constants are not among them.

    `source` gives the variable that holds a value in the place of an alias or a field. Without it,
    only plain aliases are seen through, and the order of effects counts.
    """

    def __init__(self, program: Program, source: Callable[[Var], Var] | None = None) -> None:
        self.program, self.nodes, self.of = program, list[Node](), dict[Var, Node]()
        self._source = source
        self._acting = set() if source else effectful(program, (ir.RefRead, ir.RefWrite))
        self._digests: dict[int, Hashable] = {}
        self.functions = {
            name: Node(
                *_described(function), Var(f"@{name}", function.type), function, function.span
            )
            for name, function in program.functions.items()
        }
        for name in sorted(program.functions, key=lambda name: name == "main"):
            function = program.functions[name]
            ends = self._block(function.body)
            # The parameters of the entry get their partners before all else does.
            self._add(self.functions[name], ends[len(function.params) * (name == "main") :])

    @property
    def inputs(self) -> list[Node]:
        main = self.program.functions.get("main")
        return [self.of[param] for param in main.params] if main else []

    def _block(self, block: Block) -> list[Node]:
        for param in block.params:
            self.of[param] = Node("parameter", param.device, param, None, param.span)
            self.nodes.append(self.of[param])
        effect: list[Node] = []
        for binding in block.bindings:
            if binding.var in self._acting:
                effect = [self._binding(binding, effect)]
            else:
                self._binding(binding, [])
        return [*(self.of[var] for var in (*block.params, block.result)), *effect]

    def _binding(self, binding: Binding, earlier: list[Node]) -> Node:
        var, expr = binding.var, binding.expr
        if (same := self._same(binding)) is not None:
            return self.of.setdefault(var, same)
        if isinstance(expr, ir.Constant | ir.Omitted):
            content = self._digest(expr.value) if isinstance(expr, ir.Constant) else None
            constant = Node("constant", (var.type, var.device, content), var, expr, binding.span)
            return self.of.setdefault(var, constant)
        kind, detail = _described(expr)
        node = self.of[var] = Node(kind, (detail, var.device), var, expr, binding.span)
        if isinstance(expr, Function):  # the same, whether it is local or global
            node.detail = detail
        inner = [end for block in expr.blocks for end in self._block(block)]
        self._add(node, [*(self.of[operand] for operand in expr.operands), *inner, *earlier])
        return node

    def _same(self, binding: Binding) -> Node | None:
        var, expr = binding.var, binding.expr
        if isinstance(expr, ir.Global):
            return self.functions[expr.name]
        if self._source and (source := self._source(var)) is not var:
            return self.of[source]
        is_plain = isinstance(expr, ir.Alias) and not (
            var.device or says_more(var.type, expr.value.type)
        )
        return self.of[expr.operands[0]] if is_plain else None

    def _add(self, node: Node, operands: list[Node]) -> None:
        node.operands = operands
        self.nodes.append(node)
        for position, operand in enumerate(operands):
            operand.users.append((node, position))

    def _digest(self, array: NDArray[Any]) -> Hashable:
        if id(array) not in self._digests:
            content = np.ascontiguousarray(array).reshape(-1).view("uint8")
            self._digests[id(array)] = hashlib.sha256(content.data).digest()
        return self._digests[id(array)]


def _described(expr: ir.Expr) -> tuple[str, Hashable]:
    """Attributes go by their `repr`, which tells 0.0 from -0.0 and makes NaN equal to itself."""
    match expr:
        case ir.Apply(op):
            return op.name, _unordered(attributes_of(op))
        case Function():
            return "fn", (_unordered(expr.attributes), expr.result_device, len(expr.type_params))
        case ir.Call():
            return "call", _unordered(expr.attributes)
        case ir.Project():
            return f".{expr.index}", None
        case ir.Construct():
            return expr.name, None
        case ir.Match():
            return "match", (expr.patterns, expr.complete)
    return KEYWORDS.get(type(expr), type(expr).__name__.lower()), None


def _unordered(attributes: Attributes) -> Hashable:
    return frozenset([(name, repr(value)) for name, value in attributes])
