"""A module from `tvm.ir.save_json`, spelt as the text that TVM would have printed.

Constants, attributes and devices stay in the JSON, which becomes the text's metadata. So the
one reader decides what a program means, whichever form it came in.
"""

import json
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from typing import Any

from relaylite.errors import Error, Source, Span
from relaylite.limits import MAX_BLOCK_DEPTH
from relaylite.syntax.calls import find_operator
from relaylite.syntax.excerpts import references
from relaylite.syntax.graph import Task, finish
from relaylite.syntax.labels import spell_layer
from relaylite.syntax.metadata import DamagedMetadata, checked
from relaylite.syntax.parser import Parser
from relaylite.syntax.saved_graph import SavedGraph
from relaylite.syntax.spelling import spell_variable
from relaylite.syntax.tree import Tree

_REFERENCES = {
    "RefCreate": ("ref", "value"),
    "RefRead": ("ref_read", "ref"),
    "RefWrite": ("ref_write", "ref", "value"),
}


def saved_tree(source: Source) -> Tree:
    """The tree's source is the spelt text, so that messages show Relay and not JSON."""
    graph = _decoded(source)
    try:
        with checked():
            saved = SavedGraph(graph)
            text = "\n".join(_Speller(saved).module()) + "\n"
            metadata = saved.as_metadata()
    except DamagedMetadata as damage:
        raise Error(f"cannot read {source.name} as a saved module: {damage}") from None
    tree = Parser(Tree(Source(f"{source.name} (as text)", text), text)).read_module()
    tree.metadata, tree.metadata_start = metadata, len(text)
    return tree


def _decoded(source: Source) -> Any:
    text = source.text.rstrip().removesuffix("```")
    try:
        graph = json.loads(text[text.index("{") :].rjust(len(text)))
    except json.JSONDecodeError as error:
        problem = f"this JSON is damaged or cut short: {error.msg.removesuffix(' at')}"
        raise Error(problem, Span(source, error.pos, error.pos + 1)) from None
    except (ValueError, RecursionError):
        raise Error(f"{source.name} is not JSON as TVM writes it") from None
    if "heads" in graph:
        problem = "is the JSON of TVM's graph executor, which holds no Relay"
        raise Error(f"{source.name} {problem}; save the module with tvm.ir.save_json")
    return graph


class _Speller:
    """Methods that give a string give an operand, once the lines that it needs are written."""

    def __init__(self, graph: SavedGraph) -> None:
        self.graph = graph
        self.lines = ['#[version = "0.0.5"]']
        self.uses = Counter(at for node in graph.nodes for at in references(node))
        self.numbers = count()
        self.spelt: dict[int, str] = {}  # graph bindings, by their node's position
        self.variables: dict[int, str] = {}
        self.taken: Counter[str] = Counter()
        self.open: set[int] = set()

    def module(self) -> list[str]:
        graph = self.graph
        kind, fields = graph.node(graph.root)
        if kind == "Function":
            finish(self._function(graph.root, "def @main", ""))
        elif kind in ("IRModule", "Module"):
            self.lines += [graph.data_type(at) for _, at in graph.pairs(fields["type_definitions"])]
            for name, at in graph.pairs(fields["functions"]):
                self.spelt, self.variables, self.taken = {}, {}, Counter()
                if graph.node(at)[0] != "tir.PrimFunc":
                    finish(self._function(at, f"def {graph.global_name(name)}", ""))
        else:
            finish(self._block(graph.root))
        return self.lines

    def _operands(self, positions: list[int]) -> Task[list[str]]:
        operands = []
        for at in positions:
            operands.append(self.spelt.get(at) or self._atom(at) or (yield self._named(at)))
        return operands

    def _atom(self, at: int) -> str | None:
        match self.graph.node(at)[0]:
            case "Var":
                if at not in self.variables:
                    self.lines.append(f"  free_var {self._binder(at)};")
                return self.variables[at]
            case "Constant":
                return self.graph.cite(at)
            case "GlobalVar":
                return self.graph.global_name(at)
            case "Op" | "Constructor":
                return self.graph.word(at)
        return None

    def _named(self, at: int) -> Task[str]:
        self.spelt[at] = name = yield from self._write(at, None)
        return name

    def _write(self, at: int, binder: str | None) -> Task[str]:
        """Bind a node's value by a `let`, or else to the graph binding that is returned."""
        if at in self.open:
            raise ValueError(f"node {at} is a part of itself")
        self.open.add(at)
        kind, fields = self.graph.node(at)
        operands = yield from self._operands(self._inputs(kind, fields))
        name = f"let {binder}" if binder else f"%{next(self.numbers)}"
        head = f"  {name} = "
        if kind == "Function":
            yield self._function(at, f"{head}fn ", ";")
        elif kind in ("Let", "If", "Match"):
            yield self._nested(at, head, operands)
        else:
            self.lines.append(f"{head}{self._flat(kind, fields, operands)};")
        self.open.remove(at)
        return name

    def _inputs(self, kind: str, fields: Any) -> list[int]:
        if kind == "Call":
            return [int(fields["op"]), *self.graph.items(fields["args"])]
        if kind == "Tuple":
            return self.graph.items(fields["fields"])
        own = {"TupleGetItem": ["tuple_value"], "If": ["cond"], "Match": ["data"]}
        if kind not in (*own, *_REFERENCES, "Function", "Let"):
            raise ValueError(f"expected a Relay module or expression, found {kind or 'nothing'}")
        return [int(fields[name]) for name in own.get(kind) or _REFERENCES.get(kind, ())[1:]]

    def _flat(self, kind: str, fields: Any, operands: list[str]) -> str:
        graph, notes = self.graph, []
        if kind == "Call":
            callee, *arguments = operands
            if graph.node(fields["op"])[0] == "Op":
                arguments += [graph.cite(fields["attrs"])] if int(fields["attrs"]) else []
                if not find_operator(callee) and int(fields["_checked_type_"]):
                    notes.append(f"ty={graph.type(fields['_checked_type_'])}")
            text = f"{callee}({', '.join(arguments)})"
        elif kind == "Tuple":
            text = f"({', '.join(operands)}{',' * (len(operands) == 1)})"
        elif kind == "TupleGetItem":
            text = f"({operands[0]}).{int(fields['index'])}"
        else:
            text = f"{_REFERENCES[kind][0]}({', '.join(operands)})"
        notes += [spell_layer(layer)] if (layer := graph.layer(fields)) else []
        return f"{text} /* {' '.join(notes)} */" if notes else text

    def _nested(self, at: int, head: str, operands: list[str]) -> Task[None]:
        graph, lines = self.graph, self.lines
        kind, fields = graph.node(at)
        if kind == "Let":
            lines.append(f"{head}{{")
            yield self._block(at)
        elif kind == "If":
            lines.append(f"{head}if ({operands[0]}) {{")
            yield self._block(int(fields["true_branch"]))
            lines.append("} else {")
            yield self._block(int(fields["false_branch"]))
        else:
            lines.append(f"{head}match{'?' * (fields.get('complete') == '0')} ({operands[0]}) {{")
            for clause in graph.items(fields["clauses"]):
                with self._scope():
                    arm = graph.node(clause)[1]
                    lines.append(f"{self._pattern(int(arm['lhs']), 0)} => {{")
                    yield self._block(int(arm["rhs"]))
                lines.append("},")
        lines.append("};")

    def _block(self, at: int) -> Task[None]:
        with self._scope():
            while (node := self.graph.node(at))[0] == "Let":
                var, value, at = (int(node[1][name]) for name in ("var", "value", "body"))
                is_own = self.uses[value] == 1 and not self._atom(value)
                if self.graph.node(value)[0] == "Function" or (
                    is_own and var not in self.variables
                ):
                    yield self._write(value, self._binder(var))
                else:
                    [operand] = yield from self._operands([value])
                    self.lines.append(f"  let {self._binder(var)} = {operand};")
            [result] = yield from self._operands([at])
        self.lines.append(f"  {result}")

    def _function(self, at: int, opening: str, closing: str) -> Task[None]:
        graph = self.graph
        kind, fields = graph.node(at)
        if kind != "Function":
            raise ValueError(f"expected a Relay function, found {kind or 'nothing'}")
        with self._scope():
            params = [self._binder(param) for param in graph.items(fields["params"])]
            params += graph.attributes(fields["attrs"]) + graph.placement(fields)
            result = f" -> {graph.type(fields['ret_type'])}" if int(fields["ret_type"]) else ""
            generic = graph.type_parameters(fields["type_params"])
            self.lines.append(f"{opening}{generic}({', '.join(params)}){result} {{")
            yield self._block(int(fields["body"]))
        self.lines.append(f"}}{closing}")

    @contextmanager
    def _scope(self) -> Iterator[None]:
        outer = self.spelt, self.variables
        yield
        self.spelt, self.variables = outer

    def _binder(self, at: int) -> str:
        """If a variable is bound again, whatever may depend on it is spelt again in its scope."""
        fields = self.graph.node(at)[1]
        if at in self.variables:
            self.graph.spend(len(self.variables))
            self.spelt, self.variables = {}, dict(self.variables)
        name = stem = self.graph.text(self.graph.node(fields["vid"])[1]["name_hint"]) or "v"
        while self.taken[name]:
            name = f"{stem}_{self.taken[stem]}"
            self.taken[stem] += 1
        self.taken[name] += 1
        self.variables[at] = spelt = spell_variable(name)
        spelt += "".join(f" {{{device}}}" for device in self.graph.placement(fields))
        annotation = int(fields["type_annotation"])
        return f"{spelt}: {self.graph.type(annotation)}" if annotation else spelt

    def _pattern(self, at: int, depth: int) -> str:
        kind, fields = self.graph.node(at)
        if depth > MAX_BLOCK_DEPTH:
            raise ValueError(f"patterns are nested more than {MAX_BLOCK_DEPTH:,} deep")
        if kind == "PatternWildcard":
            return "_"
        if kind == "PatternVar":
            return self._binder(int(fields["var"]))
        parts = [self._pattern(part, depth + 1) for part in self.graph.items(fields["patterns"])]
        name = self.graph.word(fields["constructor"]) if kind == "PatternConstructor" else ""
        return f"{name}({', '.join(parts)})"
