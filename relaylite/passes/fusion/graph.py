"""A block's operators as a graph, with the edges that no group may contain marked."""

import math
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass, field
from enum import Enum

from relaylite.ir.nodes import (
    Apply,
    Binding,
    Block,
    Constant,
    Expr,
    Omitted,
    Program,
    Project,
    Tuple,
    Var,
)
from relaylite.ir.operator import Fusion, Movement, Op
from relaylite.ir.refinement import says_more
from relaylite.ir.types import TensorType, TupleType, Type, tensors_in
from relaylite.ops.annotations import Annotation
from relaylite.ops.foreign import Foreign
from relaylite.passes.effects import effectful

# What a group holds besides elementwise operators and reshapes, as bits.
OUT, VIEW, GATHER, REDUCE = 1, 2, 4, 8


class Boundary(Enum):
    """Why a value is stored, and not handed on within a kernel."""

    ESCAPES = "its value is also needed outside any kernel"
    ANNOTATED = "{user} is a barrier"
    DEVICE = "its value is tied to a device"
    CHECKED = "its sizes are checked at run time"
    EFFECT = "a reference may be written before {user} runs"
    ALONE = "it always runs alone"
    USER_ALONE = "{user} always runs alone"
    USER_READS = "{user} reads its operands from memory"
    TYPE_ONLY = "{user} needs only its type"
    REDUCED = "a reduction ends its group"
    FORKS = "its users do not meet in one group"
    TWO_OUT = "{user} is in the group of another convolution, product or pooling"
    EPILOGUE = "only elementwise operators share a kernel with a convolution, product or pooling"
    GATHERED = "only elementwise operators and views may precede a reduction"
    STRETCHED = "its result is broadcast, and would be computed several times"
    MAX_OPS = "the group would have more than max_ops operators"
    MAX_ARGS = "the group would have more than max_args arguments"


def clash(first: int, second: int) -> Boundary | None:
    """Why two groups that hold these things cannot be one."""
    both = first | second
    if first & second & OUT:
        return Boundary.TWO_OUT
    if both & OUT and both != OUT:
        return Boundary.EPILOGUE
    return Boundary.GATHERED if both & GATHER and both & REDUCE else None


@dataclass(frozen=True)
class Limits:
    max_ops: int
    max_args: int | None


@dataclass(eq=False, slots=True)
class Node:
    """One operator. Nodes are also a union-find forest whose roots are the last of their groups.

    In a root, `holds`, `size` and `args` describe the whole group.
    """

    binding: Binding
    op: Op
    position: int
    writes_before: int
    holds: int
    size: int = 1
    # Each tensor that it reads, with the node that computes it. Filled in only under max_args.
    args: dict[Hashable, "Node | None"] = field(default_factory=dict)
    users: list["Node"] = field(default_factory=list)
    boundary: tuple[Boundary, str] | None = None
    joined: "Node | None" = None

    def root(self) -> "Node":
        node = self
        while node.joined is not None:
            node.joined = node.joined.joined or node.joined
            node = node.joined
        return node

    def end(self, reason: Boundary, user: str = "") -> None:
        """Make it the last operator of its group."""
        self.boundary = self.boundary or (reason, user)


def stretches(producer: Node, user: Node) -> bool:
    """Whether broadcasting repeats the producer's elements on their way to a later node."""
    return _volume(producer.binding.var.type) != _volume(user.binding.var.type)


def _volume(type: Type) -> Hashable:
    if not isinstance(type, TensorType):
        return type
    return math.prod([dim for dim in type.shape if isinstance(dim, int)]), type.is_static


def _holds(op: Op) -> int:
    if op.fusion is Fusion.INJECTIVE:
        return {Movement.RESHAPE: 0, Movement.VIEW: VIEW, Movement.NONE: GATHER}[op.movement]
    return {Fusion.OUT: OUT, Fusion.REDUCE: REDUCE}.get(op.fusion, 0)


def _runs_alone(op: Op) -> bool:
    return op.fusion is Fusion.OPAQUE or op.data_dependent or op.host_result


def _is_operator(binding: Binding) -> bool:
    """Whether the binding belongs in a Primitive function."""
    expr = binding.expr
    return isinstance(expr, Apply) and not isinstance(expr.op, Annotation | Foreign)


def checked_type(binding: Binding, scalars: Mapping[Var, Binding]) -> Type | None:
    """The type of an operator, a tuple or a projection, if its annotation says more than that."""
    expr, found = binding.expr, binding.var.type
    if binding.var.name is None:
        return None
    types = [operand.type for operand in expr.operands]
    if isinstance(expr, Apply):
        known = [scalars[arg].expr if arg in scalars else None for arg in expr.args]
        values = [item.value if isinstance(item, Constant) else None for item in known]
        found = expr.op.refine(expr.op.result_type(*types), values)
    elif isinstance(expr, Tuple):
        found = TupleType(tuple(types))
    elif isinstance(expr, Project) and isinstance(types[0], TupleType):
        found = types[0].fields[expr.index]
    return found if says_more(binding.var.type, found) else None


class Facts:
    """What fusing one block needs to know about the whole program."""

    def __init__(self, program: Program) -> None:
        self.writes = effectful(program)
        self.scalars: dict[Var, Binding] = {}  # the constants that kernels have inside them
        self.literals: dict[Var, Binding] = {}  # all constants, and tuples of nothing else
        self.captured: set[Var] = set()  # used in a block within the one that binds them
        for function in program.functions.values():
            self._visit(function.body)

    def _visit(self, block: Block) -> None:
        used, bound = {block.result}, set(block.params)
        for binding in block.bindings:
            var, expr = binding.var, binding.expr
            bound.add(var)
            used.update(expr.operands)
            if var.device is None and self._is_literal(expr):
                self.literals[var] = binding
                if isinstance(expr, Constant) and not expr.value.ndim:
                    self.scalars[var] = binding
            for inner in expr.blocks:
                self._visit(inner)
        self.captured |= used - bound

    def _is_literal(self, expr: Expr) -> bool:
        if isinstance(expr, Tuple):
            return all(field in self.literals for field in expr.args)
        return isinstance(expr, Constant | Omitted)


class Graph:
    """Tuples and projections are not nodes: edges run through them."""

    def __init__(self, block: Block, facts: Facts, limits: Limits) -> None:
        self.nodes: list[Node] = []
        self.source: dict[Var, Node] = {}  # of an operator's result, and of its projections
        self.wiring: dict[Var, Binding] = {}  # the tuples and projections that edges run through
        self.scalars, self.literals, self._limits = facts.scalars, facts.literals, limits
        writes_before = 0
        for binding in block.bindings:
            if _is_operator(binding):
                self._add(binding, writes_before)
            elif not self._wire(binding):
                self._use_outside(binding)
                writes_before += binding.var in facts.writes
            if binding.var in facts.captured:
                self._escape(binding.var, Boundary.ESCAPES)
        self._escape(block.result, Boundary.ESCAPES)

    def inputs(self, var: Var) -> Iterator[Var]:
        """What an operator reads when `var` is its operand."""
        if (wire := self.wiring.get(var)) is not None and isinstance(wire.expr, Tuple):
            for item in wire.expr.args:
                yield from self.inputs(item)
        elif var not in self.scalars:
            yield var

    def literal_operands(self, expr: Expr) -> list[int]:
        """The positions of the operands that are copied into the group, whatever their size."""
        wanted = expr.op.literal_operands() if isinstance(expr, Apply) else ()
        return [position for position in wanted if expr.operands[position] in self.literals]

    def _add(self, binding: Binding, writes_before: int) -> None:
        expr = binding.expr
        assert isinstance(expr, Apply)
        op = expr.op
        node = Node(binding, op, len(self.nodes), writes_before, _holds(op))
        self.nodes.append(node)
        self.source[binding.var] = node
        if _runs_alone(op):
            node.end(Boundary.ALONE)
        elif binding.var.device is not None:
            node.end(Boundary.DEVICE)
        elif checked_type(binding, self.scalars):
            node.end(Boundary.CHECKED)
        elif node.holds == REDUCE:
            node.end(Boundary.REDUCED)
        elif node.holds == OUT and not isinstance(binding.var.type, TensorType):
            node.end(Boundary.ALONE)
        inside = self.literal_operands(expr)
        for position, operand in enumerate(expr.args):
            for var in () if position in inside else self.inputs(operand):
                self._connect(var, node, position)

    def _connect(self, var: Var, user: Node, position: int) -> None:
        producer, op = self.source.get(var), user.op
        if self._limits.max_args is not None:
            user.args.update({(var, i): producer for i, _ in enumerate(tensors_in(var.type))})
        if producer is None:
            return
        if not producer.users or producer.users[-1] is not user:
            producer.users.append(user)
        if _runs_alone(op):
            producer.end(Boundary.USER_ALONE, op.name)
        elif op.fusion is Fusion.OUT or position in op.host_operands:
            producer.end(Boundary.USER_READS, op.name)
        elif position in op.type_only_operands:
            producer.end(Boundary.TYPE_ONLY, op.name)
        elif producer.writes_before != user.writes_before:
            producer.end(Boundary.EFFECT, op.name)

    def _wire(self, binding: Binding) -> bool:
        var, expr = binding.var, binding.expr
        projects = isinstance(expr, Project) and expr.value in self.source
        if not (projects or isinstance(expr, Tuple)):
            return False
        if var.device is not None or checked_type(binding, self.scalars):
            return False
        self.wiring[var] = binding
        if projects:
            self.source[var] = self.source[expr.operands[0]]
        return True

    def _use_outside(self, binding: Binding) -> None:
        expr = binding.expr
        for var in expr.operands:
            if isinstance(expr, Apply) and isinstance(expr.op, Annotation):
                self._escape(var, Boundary.ANNOTATED, expr.op.name)
            else:
                self._escape(var, Boundary.ESCAPES)

    def _escape(self, var: Var, reason: Boundary, user: str = "") -> None:
        for item in self.inputs(var):
            if (producer := self.source.get(item)) is not None:
                producer.end(reason, user)
