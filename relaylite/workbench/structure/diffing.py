"""`relaylite diff`: the lines in which two programs differ in structure."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from relaylite.checker.sizes import names_in, rename
from relaylite.errors import Span, warn
from relaylite.ir import nodes as ir
from relaylite.ir.attributes import Attributes
from relaylite.ir.nodes import Function, Program
from relaylite.ir.types import Type, tensors_in
from relaylite.passes.bind import omitted_constants, omitted_name
from relaylite.syntax.literals import spell_literal
from relaylite.syntax.printer import attributes_of
from relaylite.syntax.spelling import spell_attributes, spell_device, spell_value
from relaylite.syntax.templates import needed_templates
from relaylite.values.display import listed
from relaylite.workbench.comparing.measuring import Tolerance, difference
from relaylite.workbench.structure.graphs import Graph, Node
from relaylite.workbench.structure.matching import Matching, Pair, inputs_by_name

_MOST_OPERANDS = 16


class _Change(NamedTuple):
    """Either node is None where the other has no partner."""

    old: Node | None
    new: Node | None
    shows_types: bool = False


def structural_diff(old: Program, new: Program) -> list[str]:
    """No lines, if they are the same. Inputs go by position, or by name if that is closer."""
    graphs = Graph(_with_templates(old)), Graph(_with_templates(new))
    inputs = [graph.inputs for graph in graphs]
    ways = [list(zip(*inputs))] if len(inputs[0]) == len(inputs[1]) else []
    ways += [by_name] if (by_name := _by_name(*inputs)) not in ways else []
    changes = min((_Differ(graphs, way).changes() for way in ways), key=len)
    if omitted_constants(old) and omitted_constants(new):
        warn("omitted constants are compared by their types alone", severity="note")
    return [*_type_lines(old, new), *(line for change in changes for line in _lines(change))]


def _with_templates(program: Program) -> Program:
    return replace(program, functions={**needed_templates(program), **program.functions})


def _by_name(old: Sequence[Node], new: Sequence[Node]) -> list[Pair]:
    nodes = {node.var: node for node in new}
    pairs = inputs_by_name([node.var for node in old], list(nodes))
    return [(node, nodes[pairs[node.var]]) for node in old if node.var in pairs]


class _Differ:
    def __init__(self, graphs: tuple[Graph, Graph], inputs: list[Pair]) -> None:
        self._old, self._new = old, new = graphs
        self._matching = Matching(old, new, inputs)
        common = [name for name in old.functions if name in new.functions]
        self._matching.complete((old.functions[name], new.functions[name]) for name in common)
        self._partners, self._inputs = self._matching.partners, set(old.inputs)
        self._sizes = [_size_numbers(graph) for graph in graphs]

    def changes(self) -> list[_Change]:
        """In the order of the new program. What it lacks stands before its next old line."""
        before: dict[Node | None, list[_Change]] = {}
        removed: list[_Change] = []
        for node in self._old.nodes:
            if node in self._partners:
                before[node], removed = removed, []
            else:
                removed.append(_Change(node, None))
        found = []
        for node in self._new.nodes:
            found += before.get(partner := self._partners.get(node), [])
            found += self._of_pair(partner, node) if partner else [_Change(None, node)]
        return found + removed or self._annotations()

    def _of_pair(self, old: Node, new: Node) -> list[_Change]:
        """A type counts only where it changes, and not in all that follows from that."""
        is_same = (old.kind, old.detail) == (new.kind, new.detail) and self._keeps_order(old)
        if not (is_same and self._matching.operands_agree(old, new, by_value=True)):
            return [_Change(old, new)]
        is_own = old in self._inputs or (
            isinstance(old.expr, ir.Apply | ir.Alias | ir.Tuple)
            and all(map(self._same_type, old.operands, new.operands))
        )
        return [_Change(old, new, True)] if is_own and not self._same_type(old, new) else []

    def _annotations(self) -> list[_Change]:
        """Where nothing else differs, the first type that does was written so."""
        pairs = [(node, self._partners[node]) for node in self._old.nodes]
        return [_Change(*pair, True) for pair in pairs if not self._same_type(*pair)][:1]

    def _keeps_order(self, old: Node) -> bool:
        """For @main: whether the inputs that both have stand in the same order."""
        if old is not self._old.functions.get("main"):
            return True
        theirs = [self._partners[node] for node in self._new.inputs if node in self._partners]
        return theirs == [node for node in self._old.inputs if node in self._partners]

    def _same_type(self, old: Node, new: Node) -> bool:
        return _nameless(old.var.type, self._sizes[0]) == _nameless(new.var.type, self._sizes[1])


def _size_numbers(graph: Graph) -> dict[str, str]:
    """The named sizes of the inputs by their order, so that what they are called is no matter."""
    dims = [
        d for node in graph.inputs for tensor in tensors_in(node.var.type) for d in tensor.shape
    ]
    return {
        dim: str(n) for n, dim in enumerate(dict.fromkeys(d for d in dims if isinstance(d, str)))
    }


def _nameless(type: Type, numbers: dict[str, str]) -> Type:
    return rename(type, {name: numbers.get(name) for name in names_in([type])})


def _type_lines(old: Program, new: Program) -> Iterator[str]:
    for name in {**old.types, **new.types}:
        sides = [program.types.get(name) for program in (old, new)]
        texts = [side and _definition(name, side) for side in sides]
        for sign, side, text in zip("-+", sides, texts) if texts[0] != texts[1] else ():
            if side:
                yield f"{sign}{_place(side.span)}{text}"


def _definition(name: str, type: ir.TypeDefinition) -> str:
    cases = [f"{case}({', '.join(map(str, fields))})" for case, fields in type.constructors.items()]
    return f"type {name}[{', '.join(type.params)}] {{ {', '.join(sorted(cases))} }}"


def _lines(change: _Change) -> Iterator[str]:
    old, new, shows_types = change
    for sign, node in (("-", old), ("+", new)):
        if node:
            type = f" /* ty={node.var.type} */" if shows_types and node.expr else ""
            yield f"{sign}{_place(node.span)}{_statement(node)}{type}{_turn(node)}"
    if old and new and old.kind == new.kind:
        yield from (f"  {remark}" for remark in _remarks(old, new))


def _place(span: Span | None) -> str:
    return f"{span.source.name}:{span.line}: " if span else ""


def _remarks(old: Node, new: Node) -> Iterator[str]:
    """What is hard to spot in a long line, or is not in it at all."""
    ours, theirs = (dict(_attributes(node)) for node in (old, new))
    for name in {**ours, **theirs}:
        texts = [
            spell_value(side[name]) if name in side else "the default" for side in (ours, theirs)
        ]
        if texts[0] != texts[1]:
            yield f"{name}: {texts[0]} -> {texts[1]}"
    for number, (a, b) in enumerate(zip(old.operands, new.operands), 1):
        if a.detail != b.detail and (how := _changed_values(a, b)):
            yield f"operand {number}: {how}"


def _changed_values(old: Node, new: Node) -> str:
    """For two constants of one type, unless the line shows them."""
    if not (isinstance(old.expr, ir.Constant) and isinstance(new.expr, ir.Constant)):
        return ""
    ours, theirs = old.expr.value, new.expr.value
    if old.var.type != new.var.type or not ours.ndim:
        return ""
    count = np.count_nonzero(ours != theirs)
    return f"{count:,} of {ours.size:,} elements differ; {difference(theirs, ours, Tolerance())}"


def _turn(node: Node) -> str:
    earlier = node.operands[len(node.operands) - _effects(node) :]
    return "".join(f"  // after {_statement(effect)}" for effect in earlier)


def _effects(node: Node) -> int:
    """How many of a node's operands are only there to come before it."""
    blocks = node.expr.blocks if node.expr else ()
    if node.var.name == "@main":
        return len(node.operands) - 1
    read = len(node.expr.operands) if node.expr else 0
    return len(node.operands) - read - sum(len(block.params) + 1 for block in blocks)


def _attributes(node: Node) -> Attributes:
    if isinstance(node.expr, ir.Apply):
        return attributes_of(node.expr.op)
    return node.expr.attributes if isinstance(node.expr, Function | ir.Call) else ()


def _statement(node: Node) -> str:
    """A node as Relay, with its operands under the names that its file gives them."""
    var, expr = node.var, node.expr
    device = f" {{virtual_device={spell_device(var.device)}}}" if var.device else ""
    if expr is None:
        return f"parameter {_name(node)}{device}: {var.type}"
    words = [_name(operand) for operand in node.operands[: len(node.operands) - _effects(node)]]
    settings = spell_attributes(_attributes(node))
    if isinstance(expr, Function):
        params = listed([f"%{param.name}" for param in expr.params], _MOST_OPERANDS)
        if expr.result_device:
            settings.append(f"virtual_device={spell_device(expr.result_device)}")
        result = words[-1]
        text = f"({', '.join(filter(None, [params, *settings]))}) {{ ... {result} }}"
        if var.name and var.name.startswith("@") and not var.origins:
            return f"def {var.name}{text}"
        text = f"fn {text}"
    else:
        head = words.pop(0) if isinstance(expr, ir.Call) else node.kind
        text = f"{head}({', '.join(filter(None, [listed(words, _MOST_OPERANDS), *settings]))})"
        text = f"{words[0]}{head}" if isinstance(expr, ir.Project) else text
    return f"%{var.names[0]}{device} = {text}" if var.names else text + device


def _name(node: Node) -> str:
    var, expr = node.var, node.expr
    if isinstance(expr, ir.Constant) and (literal := spell_literal(expr.value, portable=False)):
        return literal
    if name := next(iter(var.names), var.name):
        return name if isinstance(expr, Function) and name.startswith("@") else f"%{name}"
    if node.is_constant:
        word = omitted_name(expr.index) if isinstance(expr, ir.Omitted) else "constant"
        return f"{word} /* {var.type} */"
    return f"{node.kind}(...)"
