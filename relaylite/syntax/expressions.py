"""Lowering of expressions: from the syntax tree to a graph in which every name is resolved.

Expressions nest far deeper than Python may recurse, so the methods are tasks (see graph.py). An
error is noted and lowering goes on with a stand-in, so that one run reports them all.
"""

from bisect import bisect
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import TypeVar

from relaylite.errors import Error, did_you_mean
from relaylite.ir import nodes as ir
from relaylite.ir.nodes import Expr, Pattern, Var
from relaylite.ir.types import UNKNOWN
from relaylite.limits import MAX_BLOCK_DEPTH
from relaylite.ops.annotations import Opaque
from relaylite.ops.tvm_runtime import CALLERS
from relaylite.syntax.annotations import Annotations
from relaylite.syntax.calls import Calls, find_operator
from relaylite.syntax.definitions import Definitions, prelude
from relaylite.syntax.graph import Region, Task, Term, Vertex, reachable, rebound
from relaylite.syntax.labels import Labels
from relaylite.syntax.parser import MAX_ERRORS
from relaylite.syntax.scope import Scope, variable_name
from relaylite.syntax.spelling import MALFORMED
from relaylite.syntax.tree import INFIX, Node, Tree
from relaylite.syntax.values import ValueReader

T = TypeVar("T")
Fallback = TypeVar("Fallback")
_FREE_COPIES = 100_000

# An expression is made over these, and gets its real operands and blocks when it is scheduled.
_VAR = Var()
_BLOCK = ir.Block((), (), _VAR)
_INVALID = ir.Apply(Opaque(called="invalid", written=(), result=UNKNOWN, reason="it is wrong"), ())
_PLAIN: dict[str, Expr] = {
    "tuple": ir.Tuple(()),
    "ref": ir.RefNew(_VAR),
    "ref_read": ir.RefRead(_VAR),
    "ref_write": ir.RefWrite(()),
}


class TooManyErrors(Exception):
    """Ends lowering, since each "did you mean" takes time."""


def _give_name(term: Term, name: str) -> None:
    """A sequence has the value of its last step."""
    while isinstance(term, Vertex) and term.expr is None:
        term = term.inputs[-1]
    if isinstance(term, Vertex):
        term.named(name)
    elif term.span:
        term.origins += (term.span._replace(name=name),)


class Expressions:
    """Lowers the expressions of one tree, in the order of the text."""

    def __init__(self, tree: Tree, definitions: Definitions) -> None:
        self.span = tree.span
        self.labels = Labels(tree)
        self.definitions = definitions
        self.values = ValueReader(tree)
        self.annotations = Annotations(self.values, definitions)
        self.calls = Calls(self.annotations)
        self.scope = Scope()
        self.shared: set[Term] = set()  # what has a name, and so may have several users
        self.graph_block: Node | None = None  # the one whose graph binding is being lowered
        self.room_to_copy = len(tree.text) + _FREE_COPIES
        self.is_snippet = False  # a pattern or a replacement, whose graph bindings take any name

    def attempt(self, fallback: Fallback, read: Callable[..., T], *args: object) -> T | Fallback:
        """`read(*args)`, or the fallback once its Error has been noted."""
        try:
            return read(*args)
        except Error as error:
            self.note(error)
            return fallback

    def note(self, error: Error) -> None:
        self.definitions.errors += error.diagnostics
        if len(self.definitions.errors) >= MAX_ERRORS:
            raise TooManyErrors from None

    def invalid(self, message: str, node: Node) -> Vertex:
        self.note(self.values.error(message, node))
        return Vertex(_INVALID, (), self.span(node))

    def vertex(
        self, expr: Expr, inputs: Sequence[Term], node: Node, regions: Sequence[Region] = ()
    ) -> Vertex:
        """An operation, with what the comments after it say."""
        span, names = self.labels.after(node)
        return Vertex(expr, inputs, span, regions, other_names=names)

    def lower(self, node: Node) -> Task[Term]:
        kind, parts = node.kind, node.children
        if kind == "call":
            return (yield from self._call(node))
        if kind == "sequence":
            return (yield from self._sequence(node))
        if kind in ("group", "block", "statement"):
            return (yield from self._all(parts))[0]
        if kind == "closure":
            return (yield from self.function(parts[0], node))
        if kind == "if":
            return (yield from self._if(node))
        if kind in ("match", "partial_match"):
            return (yield from self._match(node))
        if kind == "negative" and parts[0].kind == "NUMBER":
            return self._leaf(self.calls.literal, "-" + parts[0].text, node)
        if kind in INFIX or kind == "negative":
            op = self.calls.operator(node, Node("WORD", node.start, node.end, (), kind), [])
            return self.vertex(ir.Apply(op, ()), (yield from self._all(parts)), node)
        if kind == "projection" and len(parts[1].text) <= 10:
            field = ir.Project(_VAR, int(parts[1].text[1:]))
            return self.vertex(field, (yield from self._all(parts[:1])), node)
        if kind in _PLAIN:
            return self.vertex(_PLAIN[kind], (yield from self._all(parts)), node)
        return self._atom(node)

    def _all(self, nodes: Sequence[Node]) -> Task[list[Term]]:
        terms = []
        for node in nodes:
            terms.append(self._atom(node) if node.text else (yield self.lower(node)))
        return terms

    def _atom(self, node: Node) -> Term:
        match node.kind:
            case "VARIABLE":
                return self._variable(node)
            case "NUMBER":
                return self._leaf(self.calls.literal, node.text, node)
            case "true" | "false":
                return self._leaf(self.calls.literal, node.kind.title(), node)
            case "META":
                return self._leaf(self.calls.constant, node)
            case "GLOBAL":
                return self._global(node)
            case "WORD":
                return self._word(node)
            case "projection":
                return self.invalid("no tuple has so many fields", node.children[1])
        return self.invalid("expected an expression, found a type", node)

    def _leaf(self, read: Callable[..., Expr], *args: str | Node) -> Vertex:
        node = args[-1]
        assert isinstance(node, Node)
        return self.vertex(self.attempt(_INVALID, read, *args), (), node)

    def _variable(self, node: Node) -> Term:
        try:
            found = self.scope.resolve(node.text)
        except ValueError:
            found = None
        if found is None and self._is_bound_later(node):
            return self.scope.foresee(node.text, self.span(node))
        if found is None:
            return self.invalid(self.scope.complaint(node.text), node)
        term, fields = found
        for index in fields[:-1]:
            term = Vertex(ir.Project(_VAR, index), [term], self.span(node))
        return self.vertex(ir.Project(_VAR, fields[-1]), [term], node) if fields else term

    def _is_bound_later(self, use: Node) -> bool:
        """Whether a graph binding stands before a function of its block, and uses its parameter."""
        if not self.graph_block or use.text[1] == '"':
            return False
        starts = self._closure_parameters.get(use.text[1:], [])
        return bisect(starts, use.start) < bisect(starts, self.graph_block.end)

    @cached_property
    def _closure_parameters(self) -> dict[str, list[int]]:
        """Where each name is bound as a parameter of a `fn`."""
        found: dict[str, list[int]] = {}
        nodes = (node for item in self.values.tree.items for node in item.walk())
        for function in (node.children[0] for node in nodes if node.kind == "closure"):
            for part in function.children[1].children:
                if part.kind == "binder":
                    name = part.children[0].text[1:].removesuffix(MALFORMED)
                    found.setdefault(name, []).append(part.start)
        return found

    def _global(self, node: Node) -> Vertex:
        if self.definitions.has_function(node.text):
            return Vertex(ir.Global(node.text[1:]), (), self.span(node))
        if node.text in self.definitions.broken:
            return Vertex(_INVALID, (), self.span(node))
        hint = did_you_mean(node.text, [*self.definitions.functions, *prelude().functions])
        return self.invalid(f"unknown function {node.text}{hint}", node)

    def _constructor_arity(self, word: str) -> int | None:
        if word not in self.definitions.constructors and find_operator(word):
            return None  # and the Prelude need not be read
        return self.definitions.constructor_arity(word)

    def _word(self, node: Node) -> Vertex:
        """A constructor or an operator as a value: the function that applies it."""
        span, arity = self.span(node), self._constructor_arity(node.text)
        expr: Expr = ir.Construct((), node.text)
        if arity == 0:
            return Vertex(expr, (), span)
        if arity is None:
            if node.text in self.calls.own_operators or node.text in self.calls.added:
                return self.invalid(f"{node.text} can only be called; wrap it in a fn", node)
            if (cls := find_operator(node.text)) is None:
                forgot = self.scope.resolve(f"%{node.text}")
                hint = (
                    f"; did you mean %{node.text}?" if forgot else self.calls.suggestion(node.text)
                )
                return self.invalid(f"unknown name {node.text}{hint}", node)
            arity = sum(not operand.optional for operand in cls.operands())
            expr = self._operator(node, node, [])
        params = [Var(f"x{position}", span=span) for position in range(arity)]
        body = Region(params, Vertex(expr, params, span))
        return Vertex(ir.Function(_BLOCK, span=span), (), span, [body])

    def _operator(self, call: Node, word: Node, settings: list[Node]) -> Expr:
        op = self.attempt(_INVALID.op, self.calls.operator, call, word, settings)
        return ir.Apply(op, ())

    def _call(self, node: Node) -> Task[Term]:
        callee, *arguments = node.children
        operands, settings = self._split(arguments)
        if callee.kind != "WORD":
            inputs = yield from self._all([callee, *operands])
            named = [setting for setting in settings if setting.kind == "attribute"]
            attributes = self.attempt(None, self.values.attributes, named) or {}
            return self.vertex(ir.Call(_VAR, (), tuple(attributes.items())), inputs, node)
        if callee.text in CALLERS and operands and operands[0].kind == "GLOBAL":
            self.definitions.mention_kernel(operands[0])
        inputs = yield from self._all(operands)
        if self._constructor_arity(callee.text) is not None:
            if settings:
                return self.invalid("a constructor has no attributes", settings[0])
            return self.vertex(ir.Construct((), callee.text), inputs, node)
        if callee.text == "nn.pad" and len(inputs) == 1:
            value, settings = self.attempt((_INVALID, settings), self.calls.padding, settings)
            inputs.append(Vertex(value, (), self.span(node)))
        return self.vertex(self._operator(node, callee, settings), inputs, node)

    def _split(self, arguments: list[Node]) -> tuple[list[Node], list[Node]]:
        """A call's operands, and its attributes. Types after the operands are dropped."""
        operands: list[Node] = []
        settings: list[Node] = []
        for argument in arguments:
            if argument.kind == "attribute" or self.calls.is_record(argument):
                settings.append(argument)
            elif settings:
                self.invalid("operands come before attributes; expected key=value", argument)
            else:
                operands.append(argument)
        while operands and self.annotations.is_type(operands[-1]):
            operands.pop()
        return operands, settings

    def _sequence(self, node: Node) -> Task[Term]:
        mark, steps = self.scope.mark(), list[Term]()
        for item in node.children[:-1]:
            if item.kind == "graph_binding":
                name, value = item.children
                outer, self.graph_block = self.graph_block, node
                term = yield self.lower(value)
                self.graph_block = outer
                if not (name.text[1:].isdigit() or self.is_snippet):
                    self.invalid(
                        f"expected `let {name.text} =`; only %0, %1, ... need no let", name
                    )
                _give_name(term, name.text[1:])
                self.scope.graph[name.text] = term
                self.shared.add(term)
            elif item.kind == "let":
                steps.append((yield from self._let(item)))
            elif item.kind == "statement":
                steps += yield from self._all(item.children)
            else:
                name = item.children[0].children[0]
                written, var = self._binder(item.children[0])
                _give_name(var, var.name or "_")
                if not self.scope.bind_free(written, var):
                    self.invalid(f"{name.text} is declared twice", name)
        steps += yield from self._all(node.children[-1:])
        self.scope.release(mark)
        return Vertex(None, steps, self.span(node)) if len(steps) > 1 else steps[0]

    def _let(self, node: Node) -> Task[Term]:
        binder, value = node.children
        name, var = self._binder(binder)
        while value.kind == "group":
            value = value.children[0]
        if value.kind == "closure":  # it sees itself
            self.scope.bind(name, var)
        term: Term = yield self.lower(value)
        if value.kind != "closure":
            self.scope.bind(name, var)
        # The variable names the operation itself, which is the last of a sequence.
        last = term
        while isinstance(last, Vertex) and last.expr is None and last not in self.shared:
            last = last.inputs[-1]
        if isinstance(last, Var) or last in self.shared:
            term = last = Vertex(ir.Alias(_VAR), [term], self.span(node))
        last.var = var
        last.named(var.name or "_")
        return term

    def _binder(self, node: Node) -> tuple[str, Var]:
        """The name as written, and its new variable."""
        name, placement, annotation = node.children
        type = self.attempt(UNKNOWN, self.annotations.optional, annotation)
        device = (
            self.attempt(None, self.values.device, *placement.children)
            if placement.children
            else None
        )
        try:
            return name.text, Var(variable_name(name.text), type, device, self.span(name))
        except ValueError:
            self.invalid("this name has a bad escape; they are those of JSON", name)
            return "%_", Var("_")

    def _bind_all(self, binders: Sequence[Node]) -> list[Var]:
        variables: dict[str | None, Var] = {}
        for binder in binders:
            name, var = self._binder(binder)
            if var.name in variables:
                self.invalid(f"{name} is bound twice", binder.children[0])
                var.name = f"{var.name} {len(variables)}"
            variables[var.name] = var
            _give_name(var, var.name or "_")
            self.scope.bind(name, var)
        return list(variables.values())

    def function(self, node: Node, whole: Node) -> Task[Vertex]:
        """`whole` is the `def` or the `fn` that the function is part of."""
        generic, parameters, result, body = node.children
        mark, type_params = self.scope.mark(), self.annotations.declare(generic)
        binders = [p for p in parameters.children if p.kind == "binder"]
        params = self._bind_all(binders)
        shared = self.scope.share([binder.children[0].text for binder in binders], params)
        settings = [p for p in parameters.children if p.kind == "attribute"]
        attributes = self.attempt(None, self.values.attributes, settings) or {}
        device = None
        if attributes.pop("virtual_device", None) is not None:
            setting = next(s for s in settings if s.children[0].text == "virtual_device")
            device = self.attempt(None, self.values.device, setting)
        result_type = self.attempt(UNKNOWN, self.annotations.optional, result)
        region = Region(params, self._rebound((yield self.lower(body)), shared, whole))
        self.scope.release(mark)
        self.annotations.forget(type_params)
        span, written = self.span(whole), tuple(attributes.items())
        function = ir.Function(_BLOCK, result_type, type_params, written, device, span)
        return Vertex(function, (), span, [region])

    def _rebound(self, body: Term, shared: dict[Var, Var], function: Node) -> Term:
        """Each function copies what it shares, so a few could stand for a graph of any size."""
        if not shared:
            return body
        self.room_to_copy -= len(reached := reachable(body))
        if self.room_to_copy < 0:
            problem = "functions that bind the same variables share too many graph bindings"
            raise self.values.error(problem, function)
        return rebound(body, reached, shared)

    def _if(self, node: Node) -> Task[Term]:
        condition, *branches = yield from self._all(node.children)
        regions = [Region((), branch) for branch in branches]
        return self.vertex(ir.If(_VAR, _BLOCK, _BLOCK), [condition], node, regions)

    def _match(self, node: Node) -> Task[Term]:
        subject = yield from self._all(node.children[:1])
        patterns, regions = [], []
        for arm in node.children[1:]:
            mark, binders = self.scope.mark(), list[Node]()
            patterns.append(self._pattern(arm.children[0], binders, 0))
            regions.append(Region(self._bind_all(binders), (yield self.lower(arm.children[1]))))
            self.scope.release(mark)
        match = ir.Match(_VAR, tuple(patterns), (), complete=node.kind == "match")
        return self.vertex(match, subject, node, regions)

    def _pattern(self, node: Node, binders: list[Node], depth: int) -> Pattern:
        if depth > MAX_BLOCK_DEPTH:
            raise self.values.error(f"patterns are nested more than {MAX_BLOCK_DEPTH:,} deep", node)
        if node.kind == "wildcard":
            return ir.Wildcard()
        if node.kind == "binder":
            binders.append(node)
            return ir.Capture()
        parts, name = node.children, None
        if node.kind == "constructor_pattern":
            name, parts = parts[0].text, parts[1:]
            if self.definitions.constructor_arity(name) is None:
                hint = did_you_mean(name, [*self.definitions.constructors, *prelude().constructors])
                self.invalid(f"unknown constructor {name}{hint}", node.children[0])
        fields = tuple([self._pattern(part, binders, depth + 1) for part in parts])
        return ir.Destructure(name, fields, self.span(node))
