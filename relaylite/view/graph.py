"""From a checked program to the nodes, edges and boxes of its picture.

Tuples, projections and aliases compute nothing, so edges pass through them. A fused group, a
composite and a region are drawn where they are called, wired to the call's own operands.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from itertools import count
from typing import NamedTuple, TypeAlias

from relaylite.ir import nodes as ir
from relaylite.ir.devices import Device
from relaylite.ir.nodes import Binding, Block, Function, Program, Var
from relaylite.ir.traversal import all_bindings
from relaylite.ir.types import Type
from relaylite.ops.annotations import DeviceCopy
from relaylite.ops.conversion import Cast, CastLike
from relaylite.ops.foreign import Foreign
from relaylite.ops.tvm_runtime import CALLERS
from relaylite.passes.placement.showing import shown_devices
from relaylite.syntax.literals import spell_literal
from relaylite.syntax.printer import KEYWORDS
from relaylite.syntax.spelling import spell_attributes, spell_name, spell_variable

_MOST_FIELDS = 256  # a larger tuple is a node, since nesting can double the edges at each level


class NodeKind(Enum):
    PARAMETER = auto()
    CONSTANT = auto()
    OPERATOR = auto()
    HEAVY = auto()
    COPY = auto()
    CAST = auto()
    CONTROL = auto()
    RESULT = auto()


_ENDS = (NodeKind.PARAMETER, NodeKind.CONSTANT, NodeKind.RESULT)


@dataclass(eq=False)
class Box:
    """A frame around a fused group, a function or a branch. `compiler` is that of its region."""

    label: str
    parent: "Box | None"
    is_kernel: bool = False
    marks: Sequence[str] = ()
    compiler: str = ""

    def __post_init__(self) -> None:
        self.compiler = self.compiler or (self.parent.compiler if self.parent else "")


class Weight(NamedTuple):
    """An operand that is written in its user. `derivation` has the nodes that it went through."""

    name: str
    type: Type
    derivation: frozenset[NodeKind] = frozenset()
    role: str = ""


@dataclass(eq=False)
class Node:
    kind: NodeKind
    title: str
    box: Box | None
    inputs: list["Edge"]
    device: Device | None = None
    attributes: Sequence[str] = ()
    weights: list[Weight] = field(default_factory=list)
    name: str = ""  # in the user's file
    layer: str = ""


class Edge(NamedTuple):
    """`path` holds the fields taken of the source's value, such as `.0`.

    `role` says that the user takes it for a scale or a zero point, which look alike otherwise.
    """

    source: Node
    type: Type
    path: str = ""
    role: str = ""


@dataclass
class Graph:
    """`nodes` come after their inputs, but for recursion. `parameters` are those of the entry."""

    nodes: list[Node]
    parameters: list[Node]


_Value: TypeAlias = "Edge | list[_Value]"


def build_graph(program: Program) -> Graph:
    builder, parameters = _Builder(program), []
    in_place = set(builder.kernels.values()).intersection(program.functions.values())
    for name, function in program.functions.items():
        if function.tir == "" or function in in_place:
            continue
        is_framed = _marks(function) or len(program.functions) - len(in_place) > 1
        box = _frame(f"@{name}", None, function) if is_framed else None
        builder.function(function, Node(NodeKind.RESULT, "result", box, []))
        if name == "main" or len(program.functions) == 1:
            parameters = builder.edges(function.params)
    return Graph(builder.nodes, [edge.source for edge in parameters])


class _Builder:
    def __init__(self, program: Program) -> None:
        self.devices = shown_devices(program)
        self.nodes: list[Node] = []
        self.values: dict[Var, _Value] = {}
        self.kernels = _kernels(program)
        # A call of one of these needs no edge to say which function it means.
        self.callee_names: dict[Var, str] = {}
        self.kernel_numbers = count(1)

    def function(self, function: Function, result: Node) -> None:
        self._block(function.body, result.box)
        result.inputs = self.edges([function.body.result])
        result.device = self.devices.get(function.body.result)
        self.nodes.append(result)

    def edges(self, variables: Sequence[Var]) -> list[Edge]:
        return [edge for var in variables for edge in _flattened(self.values[var])]

    def _add(
        self, var: Var, kind: NodeKind, title: str, box: Box | None, operands: Sequence[Var] = ()
    ) -> Node:
        self.nodes.append(node := Node(kind, title, box, self.edges(operands)))
        node.device = self.devices.get(var)
        self.values[var] = Edge(node, var.type)
        return node

    def _block(self, block: Block, box: Box | None) -> None:
        for param in block.params:
            self._add(param, NodeKind.PARAMETER, spell_variable(param.name or "_"), box)
        for binding in block.bindings:
            self._binding(binding, box)

    def _binding(self, binding: Binding, box: Box | None) -> None:
        """The node that gives a value gets its names, also through a kernel's box or a field."""
        self._draw(binding, box)
        if isinstance(edge := self.values.get(binding.var), Edge) and edge.source.kind not in _ENDS:
            node = edge.source
            node.name = node.name or "".join(map(spell_name, binding.var.names[:1]))
            node.layer = node.layer or binding.layer or ""

    def _draw(self, binding: Binding, box: Box | None) -> None:
        var, values = binding.var, self.values
        match expr := binding.expr:
            case ir.Apply(op):
                node = self._add(var, _kind(expr), op.name, box, expr.args)
                given = tuple(pair for pair in op.attributes() if pair[1] is not None)
                node.attributes = [] if op.name in CALLERS else spell_attributes(given)
                node.inputs = [
                    edge._replace(role=role)
                    for arg, role in zip(expr.args, _roles(expr))
                    for edge in self.edges([arg])
                ]
            case ir.Global() if var in self.kernels:
                self.callee_names[var] = f"@{expr.name}"
            case ir.Constant() | ir.Omitted() | ir.Global():
                node = self._add(var, NodeKind.CONSTANT, _constant_name(var, expr), box)
                if isinstance(expr, ir.Global):
                    self.callee_names[var] = node.title
            case ir.Alias():
                values[var] = values[expr.value]
            case ir.Tuple() if 0 < len(self.edges(expr.args)) <= _MOST_FIELDS:
                values[var] = [values[part] for part in expr.args]
            case ir.Project() if isinstance(whole := values[expr.value], Edge):
                values[var] = Edge(whole.source, var.type, f"{whole.path}.{expr.index}")
            case ir.Project() if isinstance(whole := values[expr.value], list):
                values[var] = whole[expr.index]
            case Function():
                if var not in self.kernels:
                    self._closure(var, expr, box)
            case ir.Call():
                self._call(var, expr, box)
            case ir.If() | ir.Match():
                self._branches(var, expr, box)
            case ir.Construct():
                self._add(var, NodeKind.CONTROL, expr.name, box, expr.args)
            case _:
                self._add(
                    var, NodeKind.CONTROL, KEYWORDS.get(type(expr), "tuple"), box, expr.operands
                )

    def _closure(self, var: Var, function: Function, box: Box | None) -> None:
        if var.name:
            self.callee_names[var] = spell_variable(var.name)
        frame = _frame(self.callee_names.get(var, "fn"), box, function)
        result = Node(NodeKind.RESULT, "result", frame, [])
        self.values[var] = Edge(result, var.type)
        self.function(function, result)

    def _call(self, var: Var, call: ir.Call, box: Box | None) -> None:
        if kernel := self.kernels.get(call.callee):
            label = self.callee_names.get(call.callee) or (
                f"kernel {next(self.kernel_numbers)}" if kernel.is_primitive else "composite"
            )
            inside = _frame(label, box, kernel, is_kernel=True)
            self.values.update(zip(kernel.params, [self.values[arg] for arg in call.args]))
            for binding in kernel.body.bindings:
                self._binding(binding, inside)
            self.values[var] = self.values[kernel.body.result]
        elif name := self.callee_names.get(call.callee):
            self._add(var, NodeKind.CONTROL, name, box, call.args)
        else:
            self._add(var, NodeKind.CONTROL, "call", box, (*call.args, call.callee))

    def _branches(self, var: Var, expr: ir.If | ir.Match, box: Box | None) -> None:
        if isinstance(expr, ir.If):
            title, labels = "if", ["then", "else"]
        else:
            title, labels = "match", [_pattern_name(pattern) for pattern in expr.patterns]
        for label, block in zip(labels, expr.blocks):
            self._block(block, Box(label, box))
        node = self._add(var, NodeKind.CONTROL, title, box, expr.operands)
        for label, block in zip(labels, expr.blocks):
            node.inputs += [
                e._replace(path=f"{label}: {e.path}") for e in self.edges([block.result])
            ]


def _kernels(program: Program) -> dict[Var, Function]:
    """The sealed functions that are drawn at their calls, by the variables that hold them.

    They hold only operators and each other, and are not used but by calling them. One that calls
    others, or is global, has to be called once, or the picture could double at each level.
    """
    calls, as_values = Counter[Var](), {f.body.result for f in program.functions.values()}
    for expr in (binding.expr for binding in all_bindings(program)):
        calls.update(expr.operands[: isinstance(expr, ir.Call)])
        as_values.update(expr.args if isinstance(expr, ir.Call) else expr.operands)
        as_values.update(block.result for block in expr.blocks)
    bindings = [b for b in all_bindings(program) if isinstance(b.expr, Function | ir.Global)]
    named = Counter(b.expr.name for b in bindings if isinstance(b.expr, ir.Global))
    found: dict[Var, Function] = {}

    def admit(var: Var, function: Function, is_single: bool) -> None:
        inner = [(b.var, b.expr) for b in function.body.bindings]
        callees = [expr.callee for _, expr in inner if isinstance(expr, ir.Call)]
        nested = [*callees, *(own for own, expr in inner if expr.blocks)]
        if var not in as_values and (is_single or not callees) and found.keys() >= set(nested):
            found[var] = function

    for binding in reversed(bindings):  # inner functions before outer ones
        if isinstance(expr := binding.expr, Function) and expr.is_sealed:
            admit(binding.var, expr, calls[binding.var] == 1)
    for binding in bindings:
        if isinstance(expr := binding.expr, ir.Global) and expr.name != "main":
            function = program.functions[expr.name]
            if _compiler(function) and named[expr.name] == calls[binding.var] == 1:
                admit(binding.var, function, True)
    return found


def _compiler(function: Function) -> str:
    return str(function.attribute("Compiler") or "")


def _frame(label: str, parent: Box | None, function: Function, is_kernel: bool = False) -> Box:
    return Box(label, parent, is_kernel, _marks(function), _compiler(function))


def _marks(function: Function) -> list[str]:
    return spell_attributes(
        tuple([pair for pair in function.attributes if pair[0] in ir.OFFLOAD_MARKS])
    )


def _roles(call: ir.Apply) -> list[str]:
    """For each operand, "weight scale", "out zero point" and the like, or nothing."""
    names = (
        [operand.name for operand in call.op.operands()]
        if call.op.name.startswith("qnn.") and not isinstance(call.op, Foreign)
        else []
    )
    words = [
        n.replace("_", " ").replace("zero", "zero point") * ("scale" in n or "zero" in n)
        for n in names
    ]
    return [*words, *[""] * len(call.args)]


def _flattened(value: _Value) -> Iterator[Edge]:
    if isinstance(value, Edge):
        yield value
    else:
        for part in value:
            yield from _flattened(part)


def _kind(call: ir.Apply) -> NodeKind:
    if isinstance(call.op, DeviceCopy):
        return NodeKind.COPY
    if isinstance(call.op, Cast | CastLike):
        return NodeKind.CAST
    return NodeKind.HEAVY if call.op.heavy else NodeKind.OPERATOR


def _constant_name(var: Var, expr: ir.Expr) -> str:
    if isinstance(expr, ir.Global):
        return f"@{expr.name}"
    if isinstance(expr, ir.Constant) and (literal := spell_literal(expr.value, portable=False)):
        return literal
    return spell_variable(var.name) if var.name else "constant"


def _pattern_name(pattern: ir.Pattern) -> str:
    if not isinstance(pattern, ir.Destructure):
        return "_"
    fields = ", ".join(map(_pattern_name, pattern.fields))
    return (pattern.constructor or "") + (f"({fields})" if fields else "")
