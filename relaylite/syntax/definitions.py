"""A module's global names: its own, and those of the Prelude that it uses without defining."""

from collections import deque
from collections.abc import Container
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import NamedTuple

from relaylite.errors import Diagnostic, Source
from relaylite.syntax.parser import Parser
from relaylite.syntax.primfns import primfn_name
from relaylite.syntax.tree import Node, Tree

PRELUDE_NAME = "<prelude>"
PRELUDE_PATH = Path(__file__).with_name("prelude.rly")


class Definition(NamedTuple):
    tree: Tree
    node: Node


class Definitions:
    """Asking for a name of the Prelude adds its definition to `pending`, to be lowered in turn."""

    def __init__(self, tree: Tree) -> None:
        self.tree = tree
        self.errors: list[Diagnostic] = []
        self.pending: deque[Definition] = deque()
        self.functions: dict[str, Definition] = {}
        self.types: dict[str, Definition] = {}
        self.constructors: dict[str, Definition] = {}
        self.broken: set[str] = set()  # names whose definitions have syntax errors
        self.outside: Container[str] = ()  # the functions of the program that a snippet is for
        for item in tree.items:
            if item.kind == "broken":
                self.broken.update(name.text for name in item.children)
            elif item.kind in ("definition", "type_definition"):
                self._add(Definition(tree, item))
            elif item.kind == "PRIMFN":
                self._add_primfn(primfn_name(item.text), item)

    def mention_kernel(self, name: Node) -> None:
        """Define a kernel that a lowered call names, if the text has left it out."""
        if name.text not in self.functions and name.text not in self.broken:
            self._add_primfn(name.text, replace(name, kind="PRIMFN", text=""))

    def _add_primfn(self, name: str, node: Node) -> None:
        word = Node("GLOBAL", node.start, min(node.start + len(name), node.end), (), name)
        self._add(Definition(self.tree, Node("definition", node.start, node.end, (word, node))))

    def report(self, message: str, node: Node) -> None:
        self.errors.append(Diagnostic(message, self.tree.span(node)))

    def has_function(self, name: str) -> bool:
        """The name has its `@`."""
        if name in self.outside:
            return True
        if name not in self.functions and name not in self.broken and name in prelude().functions:
            self._add(prelude().functions[name])
        return name in self.functions

    def type_arity(self, name: str) -> int | None:
        if name not in self.types and name not in self.broken and name in prelude().types:
            self._add(prelude().types[name])
        return len(self.types[name].node.children[2].children) if name in self.types else None

    def constructor_arity(self, name: str) -> int | None:
        if name not in self.constructors:
            for owner, definition in prelude().types.items():
                if any(node.children[0].text == name for node in constructors_of(definition.node)):
                    self.type_arity(owner)
        found = self.constructors.get(name)
        return len(found.node.children) - 1 if found else None

    def _add(self, definition: Definition) -> None:
        tree, node = definition
        if node.kind == "definition":
            self._claim(self.functions, node.children[0], definition)
        else:
            self._claim(self.types, node.children[1], definition)
            for constructor in constructors_of(node):
                self._claim(
                    self.constructors, constructor.children[0], Definition(tree, constructor)
                )
        self.pending.append(definition)

    def _claim(self, table: dict[str, Definition], name: Node, definition: Definition) -> None:
        first = table.setdefault(name.text, definition)
        if first is definition:
            return
        if definition.tree is self.tree:
            note = Diagnostic("the first definition is here", self.tree.span(first.node), "note")
            problem = f"{name.text} is defined twice"
            self.errors.append(Diagnostic(problem, self.tree.span(name), related=(note,)))
        else:
            problem = f"{name.text} is also a constructor of a Prelude type that this program uses"
            self.report(problem, first.node)


def constructors_of(type_definition: Node) -> list[Node]:
    return list(type_definition.children[3].children)


@cache
def prelude() -> Definitions:
    text = PRELUDE_PATH.read_text("utf-8")
    return Definitions(Parser(Tree(Source(PRELUDE_NAME, text), text)).read_module())
