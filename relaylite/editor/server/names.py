"""Which definition each name in a syntax tree refers to, by the scoping rules of lowering."""

from bisect import bisect_right
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple

from relaylite.ir.dtypes import DType
from relaylite.ir.nodes import Var
from relaylite.syntax.calls import find_operator
from relaylite.syntax.definitions import Definition, Definitions
from relaylite.syntax.graph import Task, Term, finish
from relaylite.syntax.scope import Scope
from relaylite.syntax.tree import Node, Tree


class Kind(Enum):
    VARIABLE = auto()
    GRAPH_BINDING = auto()
    FUNCTION = auto()
    TYPE = auto()
    TYPE_PARAMETER = auto()
    CONSTRUCTOR = auto()


@dataclass(eq=False)
class Symbol:
    """`name` is where it is defined, within `whole`. The tree is the module's or the Prelude's."""

    kind: Kind
    name: Node
    whole: Node
    tree: Tree


class Mention(NamedTuple):
    """A definition or a use. Projections after a variable are not part of it."""

    start: int
    end: int
    symbol: Symbol


class Names:
    """`visible` are the variables in scope at the expression that starts at `cursor`."""

    def __init__(self, tree: Tree, cursor: int | None = None) -> None:
        self.tree = tree
        self.definitions = Definitions(tree)
        self.mentions: list[Mention] = []
        self.visible: list[Symbol] = []
        self._cursor = cursor
        self._scope = Scope()
        self._locals: dict[Term, Symbol] = {}
        self._globals: dict[Node, Symbol] = {}
        self._type_parameters: list[Symbol] = []
        self._broken = {
            item.children[0].text: item
            for item in tree.items
            if item.kind == "broken" and item.children
        }
        for item in tree.items:
            self._item = item
            finish(self._visit(item))
            self._scope.free.clear()
        self.mentions.sort(key=lambda mention: mention.start)

    def at(self, offset: int) -> Mention | None:
        """The name that a cursor is in, or at the end of."""
        index = bisect_right(self.mentions, offset, key=lambda mention: mention.start) - 1
        return self.mentions[index] if index >= 0 and offset <= self.mentions[index].end else None

    def of(self, symbol: Symbol) -> list[Mention]:
        return [mention for mention in self.mentions if mention.symbol is symbol]

    def _visit(self, node: Node) -> Task[None]:
        scope, parts = self._scope, node.children
        mark, generic = scope.mark(), len(self._type_parameters)
        match node.kind:
            case "attribute" | "tensor_type" | "placement":
                return
            case "type_definition":
                self._type(parts[1])
                parts = parts[2:]
            case "named_type" | "data_type":
                self._type(parts[0])
                parts = parts[1:]
            case "broken" if parts and parts[0].kind == "WORD":
                return self._type(parts[0])
            case "type_parameters":
                self._type_parameters += [self._define(Kind.TYPE_PARAMETER, w, w) for w in parts]
                return
            case "let":
                parts = parts if _is_closure(parts[1]) else parts[::-1]
            case "graph_binding":
                yield from self._all(parts[1:])
                scope.graph[parts[0].text] = self._local(Kind.GRAPH_BINDING, parts[0], node)
                return
            case "binder" | "free_var":
                binder = node if node.kind == "binder" else parts[0]
                name, *parts = binder.children
                bind = scope.bind if node is binder else scope.bind_free
                with suppress(ValueError):  # a bad escape, which lowering reports
                    bind(name.text, self._local(Kind.VARIABLE, name, binder))
        yield from self._all(parts)
        if node.kind in ("function", "sequence", "arm"):
            scope.release(mark)
        if node.kind in ("function", "function_type", "type_definition"):
            del self._type_parameters[generic:]

    def _all(self, nodes: Sequence[Node]) -> Task[None]:
        for node in nodes:
            if not node.text:
                yield self._visit(node)
            elif node.kind == "VARIABLE":
                self._variable(node)
            elif node.kind == "GLOBAL":
                self.definitions.has_function(node.text)
                self._global(Kind.FUNCTION, node, self.definitions.functions)
            elif node.kind == "WORD":
                self._word(node)
            elif node.start == self._cursor:
                self._look_around()

    def _define(self, kind: Kind, name: Node, whole: Node) -> Symbol:
        symbol = Symbol(kind, name, whole, self.tree)
        self.mentions.append(Mention(name.start, name.end, symbol))
        return symbol

    def _local(self, kind: Kind, name: Node, whole: Node) -> Var:
        """A stand-in for the scope to hold."""
        self._locals[var := Var()] = self._define(kind, name, whole)
        return var

    def _variable(self, node: Node) -> None:
        with suppress(ValueError):
            if found := self._scope.resolve(node.text):
                name = node.text.rsplit(".", len(found[1]))[0]
                symbol = self._locals[found[0]]
                self.mentions.append(Mention(node.start, node.start + len(name), symbol))

    def _word(self, word: Node) -> None:
        """A constructor, or an operator that the file defines."""
        definitions = self.definitions
        if not find_operator(word.text) and definitions.constructor_arity(word.text) is None:
            found = definitions.functions.get(f"@{word.text}")
            if found and found.tree is self.tree:
                return self._global(Kind.FUNCTION, word, {word.text: found})
        self._global(Kind.CONSTRUCTOR, word, definitions.constructors)

    def _type(self, word: Node) -> None:
        if declared := [s for s in self._type_parameters if s.name.text == word.text]:
            self.mentions.append(Mention(word.start, word.end, declared[-1]))
        elif word.text not in list(DType):
            self.definitions.type_arity(word.text)
            self._global(Kind.TYPE, word, self.definitions.types)

    def _global(self, kind: Kind, use: Node, table: dict[str, Definition]) -> None:
        found = table.get(use.text)
        if not found and kind is not Kind.CONSTRUCTOR and use.text in self._broken:
            found = Definition(self.tree, self._broken[use.text])
        if found:
            tree, whole = found
            name = whole.children[whole.kind == "type_definition"]
            symbol = self._globals.setdefault(whole, Symbol(kind, name, whole, tree))
            self.mentions.append(Mention(use.start, use.end, symbol))

    def _look_around(self) -> None:
        scope = self._scope
        innermost = [bound[-1] for bound in scope.variables.values() if bound]
        symbols = [
            self._locals[t] for t in (*innermost, *scope.free.values(), *scope.graph.values())
        ]
        self.visible = [symbol for symbol in symbols if symbol.name.start >= self._item.start]


def _is_closure(value: Node) -> bool:
    """Whether the value of a `let` sees the variable that it is bound to."""
    while value.kind == "group":
        value = value.children[0]
    return value.kind == "closure"
