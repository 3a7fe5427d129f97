"""From the syntax tree of a module to a Program."""

from contextlib import suppress
from functools import cached_property

from relaylite.errors import Diagnostic, Error
from relaylite.ir.nodes import Block, Function, Library, Program, TypeDefinition, Var
from relaylite.ir.traversal import callees_of
from relaylite.ir.types import UNKNOWN
from relaylite.syntax.definitions import Definition, Definitions, constructors_of, prelude
from relaylite.syntax.expressions import Expressions, TooManyErrors
from relaylite.syntax.graph import Region, Vertex, finish, schedule
from relaylite.syntax.primfns import primfn_function
from relaylite.syntax.templates import drawing_in, templates_in
from relaylite.syntax.tree import Node, Tree

_NOT_EXPRESSIONS = ("VERSION", "definition", "type_definition", "PRIMFN", "broken")


def lower(tree: Tree, *, is_plugin: bool = False) -> tuple[Program, list[Diagnostic]]:
    """The program and its errors, syntax errors included, in the order of the text.

    With errors, the program is as much as could be read: an editor may still check it. What was
    wrong is an opaque call of unknown type. The `patterns` of a plugin are the operators it offers.
    """
    return ModuleReader(tree, is_plugin).read()


class ModuleReader:
    def __init__(self, tree: Tree, is_plugin: bool = False) -> None:
        self.tree = tree
        self.definitions = Definitions(tree)
        self.functions: dict[str, Function] = {}
        self.types: dict[str, TypeDefinition] = {}
        self.templates = templates_in(self.definitions, is_plugin)
        self.library = Library({}, self.types)

    @cached_property
    def own(self) -> Expressions:
        own = Expressions(self.tree, self.definitions)
        own.calls.library = self.library
        own.calls.own_operators = set(self.templates.operators)
        return own

    @cached_property
    def borrowed(self) -> Expressions:
        return Expressions(prelude().tree, self.definitions)

    def read(self) -> tuple[Program, list[Diagnostic]]:
        errors = self.definitions.errors
        try:
            with suppress(TooManyErrors):
                self._lower_all()
        except Error as error:
            errors += error.diagnostics
        errors = list(dict.fromkeys(self.tree.errors + errors))
        errors.sort(key=lambda error: error.span.start if error.span else 0)
        library = self.library if self.templates.operators else None
        return Program(self.functions, self.types, None, library, self.templates.patterns), errors

    def _lower_all(self) -> None:
        self._lower_pending()
        for item in self.tree.items:
            if item.kind not in _NOT_EXPRESSIONS:
                self._lower_bare(item)
        self._lower_pending()
        if self.templates.operators:
            self._lower_templates()
            self._lower_pending(only_types=True)

    def _lower_pending(self, only_types: bool = False) -> None:
        while self.definitions.pending:
            tree, node = definition = self.definitions.pending.popleft()
            if node.kind == "type_definition":
                self.types[node.children[1].text] = _type_definition(node, self._reader_of(tree))
            elif not (only_types or (name := node.children[0].text[1:]) in self.templates.apart):
                self._add(name, self._function(definition))

    def _lower_templates(self) -> None:
        self.own.calls.is_sketching = True
        functions = self.library.functions = dict[str, Function]()
        seen = {"main", *(names := list(self.templates.operators))}
        for name in names:  # which grows
            definition = self.definitions.functions.get(f"@{name}")
            if definition and (function := self._function(definition)):
                functions[name] = function
                names += (new := sorted(callees_of(function) - seen))
                seen.update(new)
        self.library.drawing = drawing_in(functions)

    def _reader_of(self, tree: Tree) -> Expressions:
        return self.own if tree is self.tree else self.borrowed

    def _function(self, definition: Definition) -> Function | None:
        tree, node = definition
        (name, function), expressions = node.children, self._reader_of(tree)
        if function.kind == "PRIMFN":
            return primfn_function(function.text, tree.span(name))
        return _scheduled(finish(expressions.function(function, node)), expressions)

    def _add(self, name: str, function: Function | None) -> None:
        if function:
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
        self._add("main", _scheduled(term, self.own))


def _scheduled(function: Vertex, expressions: Expressions) -> Function | None:
    """What `free_var` declared becomes the function's last parameters."""
    body, free = function.regions[0], expressions.scope.free
    body.params = [*body.params, *expressions.scope.still_free(body.result)]
    free.clear()
    return expressions.attempt(None, schedule, function)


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
