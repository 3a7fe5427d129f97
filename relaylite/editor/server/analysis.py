"""All that is known of one version of a text, however broken it is."""

from collections import Counter
from dataclasses import replace
from functools import cached_property

from relaylite.checker.check import infer_types
from relaylite.checker.devices import contradictions
from relaylite.editor.server.names import Kind, Names, Symbol
from relaylite.errors import Diagnostic, Error, Span, collect_notices
from relaylite.ir.devices import Device
from relaylite.ir.nodes import Program, Var
from relaylite.ir.traversal import all_bindings, all_variables
from relaylite.limits import collector_paused
from relaylite.passes.placement.showing import shown_devices
from relaylite.syntax.lowering import lower
from relaylite.syntax.reader import read_tree
from relaylite.syntax.tree import Node, Tree


class Analysis:
    """`diagnostics` are those of `relaylite check`, and of what it would not get to."""

    def __init__(self, text: str, cursor: int | None = None) -> None:
        self.text = text
        with collector_paused(), collect_notices() as notices:
            # The reader would drop a byte order mark, and shift every offset.
            self.tree = read_tree(" " + text[1:] if text.startswith("\ufeff") else text)
            self.names = Names(self.tree, cursor)
            self.program, errors = _checked(self.tree)
            self.diagnostics = [*errors, *notices]
            self._is_sound = not errors
            if unused := self._unused_graph_bindings():
                self._check_unused(unused)

    def _unused_graph_bindings(self) -> set[Node]:
        counts = Counter(mention.symbol for mention in self.names.mentions)
        return {
            s.whole for s, count in counts.items() if count == 1 and s.kind is Kind.GRAPH_BINDING
        }

    def _check_unused(self, unused: set[Node]) -> None:
        """They are no part of the program, but a line that was just typed is one of them."""
        sequences = {
            node: node.children
            for item in self.tree.items
            for node in item.walk()
            if node.kind == "sequence" and not unused.isdisjoint(node.children)
        }
        for sequence, steps in sequences.items():
            sequence.children = [
                new for s in steps for new in ([s, _use(s)] if s in unused else [s])
            ]
        self.program, errors = _checked(self.tree)
        for sequence, steps in sequences.items():
            sequence.children = steps
        self._is_sound = not errors
        known = {diagnostic.span for diagnostic in self.diagnostics}
        self.diagnostics += [replace(e, severity="warning") for e in errors if e.span not in known]

    def is_own(self, span: Span | None) -> bool:
        """Whether a span is of this text, and not of the Prelude."""
        return span is not None and span.source is self.tree.source

    @cached_property
    def _values(self) -> dict[tuple[int, int], Var]:
        """Variables by the place of their names, and of the expressions that they hold."""
        spans = [(binding.span, binding.var) for binding in all_bindings(self.program)]
        spans += [(var.span, var) for var in all_variables(self.program)]
        return {(span.start, span.end): var for span, var in spans if span and self.is_own(span)}

    def value(self, node: Node) -> Var | None:
        """The checked variable that stands for a binder's name or for an expression."""
        while True:
            while node.kind in ("group", "block", "sequence", "statement"):
                node = node.children[-1]
            found = self._values.get((node.start, node.end))
            mention = self.names.at(node.start) if node.kind == "VARIABLE" else None
            if found or not mention or mention.end != node.end:
                return found
            if (named := _named(mention.symbol)) is node:
                return None
            node = named

    def device(self, var: Var) -> Device | None:
        return self._devices.get(var, var.device)

    @cached_property
    def _devices(self) -> dict[Var, Device]:
        try:
            return shown_devices(self.program) if self._is_sound else {}
        except Error:
            return {}

    def path(self, offset: int) -> list[Node]:
        """The nodes around a character, outermost first."""
        found: list[Node] = []
        nodes = list(self.tree.items)
        while inner := [node for node in nodes if node.start <= offset < node.end]:
            found.append(inner[0])
            nodes = list(inner[0].children)
        return found


def _named(symbol: Symbol) -> Node:
    return symbol.whole.children[1] if symbol.kind is Kind.GRAPH_BINDING else symbol.name


def _use(graph_binding: Node) -> Node:
    name = graph_binding.children[0]
    return Node("statement", name.start, name.end, [name])


def _checked(tree: Tree) -> tuple[Program, list[Diagnostic]]:
    """As much of the program as can be read, with as many types as can be found."""
    program, errors = lower(tree)
    typed, faults = infer_types(program)
    if errors:  # what could not be read needs no second message
        places = {error.span.start for error in errors if error.span}
        faults = [
            fault
            for fault in faults
            if fault.span and fault.span.start not in places
            if not fault.message.startswith("cannot infer")
        ]
    return typed, errors + faults or contradictions(typed)
