"""Reading the pattern or the replacement of a rewrite: an expression whose variables are free."""

import re
from contextlib import suppress
from dataclasses import replace

from relaylite.errors import Error, Span
from relaylite.ir.nodes import Block, Library, Program, Var
from relaylite.ir.traversal import all_operators, count_uses
from relaylite.ops.foreign import Foreign
from relaylite.syntax.lowering import ModuleReader
from relaylite.syntax.parser import Parser
from relaylite.syntax.reader import source_of
from relaylite.syntax.scope import Scope, variable_name
from relaylite.syntax.tree import Tree

ENTRY = "main"


class Snippets:
    """Reads expressions that may call the functions and the operators of one program."""

    def __init__(self, program: Program) -> None:
        self._globals = {f"@{name}" for name in program.functions if name != ENTRY}
        self._added = program.templates
        self._foreign = {op.called for op in all_operators(program) if isinstance(op, Foreign)}

    def read(self, text: str, *, is_pattern: bool) -> Library:
        """Its function `ENTRY` has a parameter for each variable that the expression uses."""
        source = source_of(text, "<pattern>" if is_pattern else "<replacement>")
        parser = Parser(Tree(source, source.text))
        parser.lexer.binders.update(re.findall(r"%\w+", source.text))  # so that %a-%b is two
        if (tree := parser.read_module(recover=False)).errors:
            raise Error(tree.errors)
        reader = ModuleReader(tree)
        reader.definitions.outside = self._globals
        reader.own.is_snippet, calls = True, reader.own.calls
        calls.is_sketching, calls.added = True, {**calls.added, **self._added}
        calls.own_operators |= self._foreign if is_pattern else set()
        _declare_variables(tree, reader.own.scope)
        program, errors = reader.read()
        if errors or ENTRY not in program.functions:
            raise Error(errors or "expected a Relay expression, found none", Span(source, 0, 0))
        body = (function := program.functions[ENTRY]).body
        uses = count_uses(body)
        body = Block(tuple(p for p in body.params if uses[p]), body.bindings, body.result)
        functions = {**reader.library.functions, **program.functions}
        return Library(functions | {ENTRY: replace(function, body=body)}, program.types)


def _declare_variables(tree: Tree, scope: Scope) -> None:
    """Every name becomes free, unless `free_var` will see to that. A binding then hides it."""
    nodes = [node for item in tree.items for node in item.walk()]
    declared = {node.children[0].children[0].text for node in nodes if node.kind == "free_var"}
    for node in nodes:
        if node.kind == "VARIABLE" and node.text not in declared:
            text = re.sub(r"(?:\.[0-9]+)++\Z", "", node.text)
            with suppress(ValueError):  # a bad escape, which lowering reports
                scope.bind_free(text, Var(variable_name(text), span=tree.span(node)))
