"""From the syntax tree of a module to a Program."""

from contextlib import suppress
from functools import cached_property

from relaylite.errors import Diagnostic, Error
from relaylite.ir.nodes import Block, Function, Program, TypeDefinition, Var
from relaylite.ir.types import UNKNOWN
from relaylite.syntax.definitions import Definitions, constructors_of, prelude
from relaylite.syntax.expressions import Expressions, TooManyErrors
from relaylite.syntax.graph import Region, Vertex, finish, schedule
from relaylite.syntax.primfns import primfn_function
from relaylite.syntax.tree import Node, Tree

_NOT_EXPRESSIONS = ("VERSION", "definition", "type_definition", "PRIMFN", "broken")


def lower(tree: Tree) -> tuple[Program, list[Diagnostic]]:
    """The program and its errors, syntax errors included, in the order of the text.

    With errors, the program is as much as could be read: an editor may still check it. What was
    wrong is an opaque call of unknown type.
    """
    module = _Module(tree)
    errors = module.definitions.errors
    try:
        with suppress(TooManyErrors):
            module.lower_all()
    except Error as error:
        errors += error.diagnostics
    errors = sorted(tree.errors + errors, key=lambda error: error.span.start if error.span else 0)
    return Program(module.functions, module.types), errors


class _Module:
    def __init__(self, tree: Tree) -> None:
        self.tree = tree
        self.definitions = Definitions(tree)
        self.functions: dict[str, Function] = {}
        self.types: dict[str, TypeDefinition] = {}

    @cached_property
    def own(self) -> Expressions:
        return Expressions(self.tree, self.definitions)

    @cached_property
    def borrowed(self) -> Expressions:
        return Expressions(prelude().tree, self.definitions)

    def lower_all(self) -> None:
        self._lower_pending()
        for item in self.tree.items:
            if item.kind not in _NOT_EXPRESSIONS:
                self._lower_bare(item)
        self._lower_pending()

    def _lower_pending(self) -> None:
        while self.definitions.pending:
            tree, node = self.definitions.pending.popleft()
            expressions = self.own if tree is self.tree else self.borrowed
            if node.kind == "type_definition":
                self.types[node.children[1].text] = _type_definition(node, expressions)
                continue
            name, function = node.children
            if function.kind == "PRIMFN":
                kernel = primfn_function(function.text, tree.span(name))
                self.functions.setdefault(name.text[1:], kernel)
                continue
            vertex = finish(expressions.function(function, node))
            self._add(name.text[1:], _with_free_variables(vertex, expressions), expressions)

    def _add(self, name: str, vertex: Vertex, expressions: Expressions) -> None:
        if function := expressions.attempt(None, schedule, vertex):
            self.functions.setdefault(name, function)

    def _lower_bare(self, node: Node) -> None:
        """An expression outside any definition is @main, or its body."""
        if "@main" in self.definitions.functions:
            self.definitions.report("expected a definition, found an expression after @main", node)
            return
        term = finish(self.own.lower(node))
        if not (isinstance(term, Vertex) and isinstance(term.expr, Function)):
            span = self.tree.span(node)
            function = Function(Block((), (), Var()), span=span)
            term = Vertex(function, (), span, [Region((), term)])
        self._add("main", _with_free_variables(term, self.own), self.own)


def _with_free_variables(function: Vertex, expressions: Expressions) -> Vertex:
    """What `free_var` declared becomes the function's last parameters."""
    body, free = function.regions[0], expressions.scope.free
    body.params = [*body.params, *expressions.scope.still_free(body.result)]
    free.clear()
    return function


def _type_definition(node: Node, expressions: Expressions) -> TypeDefinition:
    annotations = expressions.annotations
    params = annotations.declare(node.children[2])
    constructors = {}
    for constructor in constructors_of(node):
        name, *fields = constructor.children
        types = [expressions.attempt(UNKNOWN, annotations.type, field) for field in fields]
        constructors[name.text] = tuple(types)
    annotations.forget(params)
    extern = node.children[0].kind == "true"
    return TypeDefinition(params, constructors, extern, expressions.span(node))
