"""A program's values in order, the keys that they have in files, and the words that find them.

| Key | Value |
|---|---|
| `37`, `conv1` | One that the user's file names so |
| `37#2` | The second of that name, as in a function that is called twice |
| `12:8` | One with no name, by its line and column; `12:8-30` if two start there |
| `37.0` | A field of a tuple |
| `out.0` | A result |
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

from relaylite.errors import Error, Span, did_you_mean
from relaylite.ir import nodes as ir
from relaylite.ir.nodes import Binding, Block, Program, Var
from relaylite.ir.traversal import uses
from relaylite.ir.types import TensorType, TupleType, leaves
from relaylite.values.display import listed
from relaylite.workbench.opening import Path, opened

_MOST_CANDIDATES = 12
_MOST_SUGGESTED = 20_000  # words to compare a misspelt one with
_FIELDS = re.compile(r"(.+?)((?:\.[0-9]{1,9})+)")
_WIRES = (ir.Alias, ir.Tuple, ir.Project)


@dataclass(eq=False)
class Item:
    """One value. `binding` is None for a parameter.

    `parts` are its tensors, in its tuples: each is the variable that first held that tensor, or
    None for what is no tensor. A field that only the listing takes has its tuple as `whole`.
    """

    var: Var
    binding: Binding | None
    parts: Any = None
    whole: "Item | None" = None
    is_input: bool = False  # of the entry
    borrowed: str = ""  # if it has no name: the key of an alias or a field that is the same tensor
    keys: list[str] = field(default_factory=list)

    @property
    def expr(self) -> ir.Expr | None:
        return self.binding.expr if self.binding else None

    @property
    def names(self) -> list[str]:
        """An imported model's inputs have no origins of their own, whether bound or not."""
        names, own = self.var.names, self.var.name
        is_input = self.is_input or isinstance(self.expr, ir.Constant)
        is_new = own and own not in names and own.removeprefix("v") not in names
        return [own, *names] if own and is_input and is_new else names

    @property
    def layer(self) -> str | None:
        return self.binding.layer if self.binding else None

    @property
    def span(self) -> Span | None:
        return self.binding.span if self.binding else self.var.span

    @property
    def kind(self) -> str:
        """Its operator, or a word for what else makes it."""
        if self.whole:
            return self.whole.kind
        if isinstance(self.expr, ir.Apply):
            return self.expr.op.name
        return "input" if self.is_input else _KINDS.get(type(self.expr), "reference")

    @property
    def is_computed(self) -> bool:
        maker = self.whole or self
        return not (maker.is_input or isinstance(maker.expr, ir.Constant | ir.Omitted))

    @property
    def title(self) -> str:
        """The word that finds it. A step that an importer or a pass has made has none."""
        if self.borrowed:
            return f"%{self.borrowed}"
        if self.keys:
            return "%" * bool((self.whole or self).names) + self.keys[0]
        if self.span and self.span.name:
            return f"part of %{self.span.name}"
        return f"part of {self.span.position}" if self.span else "-"

    @property
    def own_layer(self) -> str:
        """Its layer, unless that only repeats its name."""
        layer, name = self.layer or "", self.title.partition("%")[2]
        return "" if name == layer or name.startswith(f"{layer}_output_") else layer


_KINDS: dict[type, str] = {
    **dict.fromkeys([ir.Constant, ir.Omitted], "constant"),
    **dict.fromkeys([ir.Function, ir.Global], "function"),
    **{kind: kind.__name__.lower() for kind in (ir.If, ir.Match, ir.Call, ir.Tuple, ir.Alias)},
    type(None): "parameter",
    ir.Project: "field",
    ir.Construct: "constructor",
}


class Found(NamedTuple):
    """What a word stands for: a value, or the field of it that `fields` lead to."""

    item: Item
    fields: tuple[int, ...] = ()

    @property
    def parts(self) -> Any:
        parts = self.item.parts
        for index in self.fields:
            parts = parts[index]
        return parts

    def title_for(self, word: str) -> str:
        """By the name that the user chose, where it has several."""
        bare = word.removeprefix("%")
        title = f"%{bare}" if bare in self.item.names else self.item.title
        return title + "".join(f".{index}" for index in self.fields)


class Listing:
    """The values of a checked program's entry, with its calls opened, and of what it still calls.

    `program` computes the same, and binds every tensor of a tuple to a variable of its own.
    """

    def __init__(self, program: Program, entry: str = "main") -> None:
        self.items: dict[Var, Item] = {}
        self.opened = flat, variables = opened(program, entry)
        self.paths: dict[Var, Path] = {var: path for path, var in variables.items()}
        functions = {
            name: replace(function, body=self._block(function.body, name == entry))
            for name, function in flat.functions.items()
        }
        self.program = replace(flat, functions=functions)
        self.inputs = functions[entry].params
        self.results = leaves(self.items[functions[entry].body.result].parts)
        self._named: defaultdict[str, list[Item]] = defaultdict(list)
        self._keyed: dict[str, Found] = {}
        self._give_keys()

    def _block(self, block: Block, is_outermost: bool = False) -> Block:
        bindings: list[Binding] = []
        for param in block.params:
            self._add(Item(param, None, is_input=is_outermost), bindings)
        for binding in block.bindings:
            item, expr = Item(binding.var, binding), binding.expr
            if isinstance(expr, ir.Function):
                self.items[binding.var] = item  # its body may refer to it
            if expr.blocks:
                blocks = tuple([self._block(inner) for inner in expr.blocks])
                item.binding = binding = replace(binding, expr=expr.rebuilt(expr.operands, blocks))
            bindings.append(binding)
            may_be_tail_call = binding.var is block.result and not (is_outermost or item.names)
            if may_be_tail_call and isinstance(expr, ir.Call | ir.If | ir.Match):
                self.items[binding.var] = item  # looking at it would give a loop a stack
            else:
                self._add(item, bindings)
        return Block(block.params, tuple(bindings), block.result)

    def _add(self, item: Item, bindings: list[Binding]) -> None:
        var, expr = item.var, item.expr
        self.items[var] = item
        if isinstance(expr, _WIRES) and not item.whole:
            operands = tuple([self.items[operand].parts for operand in expr.operands])
            item.parts = operands if isinstance(expr, ir.Tuple) else operands[0]
            if isinstance(expr, ir.Project):
                item.parts = item.parts and item.parts[expr.index]
        elif isinstance(var.type, TupleType):
            fields = []
            for index, type in enumerate(var.type.fields):
                taken = Binding(Var(None, type), ir.Project(var, index), item.span)
                bindings.append(taken)
                fields.append(Item(taken.var, taken, whole=item.whole or item))
                self._add(fields[-1], bindings)
            item.parts = tuple([inner.parts for inner in fields])
        elif isinstance(var.type, TensorType):
            item.parts = var

    def _give_keys(self) -> None:
        """The entry's own values come first, so that they have the plain names."""
        items = [item for item in self.items.values() if not item.whole]
        for item in sorted(items, key=lambda item: len(self.paths.get(item.var, ())) > 1):
            for name in item.names:
                self._named[name].append(item)
        for name, bearers in self._named.items():
            self._give_key(name, bearers[0])
        for index, var in enumerate(self.results):
            if var:
                self._give_key(f"out.{index}", self.items[var])
        for name, bearers in self._named.items():
            for number, item in enumerate(bearers[1:], 2):
                self._give_key(f"{name}#{number}", item)
        self._key_by_position([item for item in items if item.var.origins])
        for item in items:
            if item.names and isinstance(item.parts, Var):
                source = self.items[item.parts]
                if not (source.borrowed or (source.whole or source).names):
                    source.borrowed = item.keys[0]
            if isinstance(item.var.type, TupleType) and not isinstance(item.expr, _WIRES):
                for suffix, var in named_parts("", item.parts):
                    self.items[var].keys[:0] = [key + suffix for key in item.keys]

    def _key_by_position(self, items: list[Item]) -> None:
        items = [
            item for item in items if item.expr and not isinstance(item.expr, _WIRES) and item.parts
        ]
        spans = {item: item.var.origins[0] for item in items}
        starts = Counter(span.position for span in set(spans.values()))
        seen = Counter[str]()
        for item, span in [pair for pair in spans.items() if not pair[0].keys]:
            key = span.position
            key += f"-{span.source.position(span.end)[1]}" * (starts[key] > 1)
            seen[key] += 1
            self._give_key(key + f"#{seen[key]}" * (seen[key] > 1), item)

    def _give_key(self, key: str, item: Item) -> None:
        while key in self._keyed:  # a name in quotes can look like any other key
            key += "'"
        self._keyed[key] = Found(item)
        item.keys.append(key)

    @cached_property
    def tensors(self) -> dict[str, Var]:
        """Every tensor that has a key. One that is only packed into a tuple gets no other."""
        found: dict[str, Var] = {}
        for item in self.items.values():
            if not isinstance(item.expr, ir.Tuple):
                for key in item.keys:
                    found.update(named_parts(key, item.parts))
        own = {key: named.parts for key, named in self._keyed.items()}  # a name beats a field
        return found | {key: parts for key, parts in own.items() if isinstance(parts, Var)}

    def sources(self, var: Var) -> list[Var]:
        """The variables that first held what a variable holds."""
        item = self.items[var]
        return [part for part in leaves(item.parts) if part] or [var]

    def read_by(self, item: Item) -> list[Var]:
        """The `sources` of all that goes into a value."""
        binding = (item.whole or item).binding
        return [
            source for var in (uses(binding) if binding else ()) for source in self.sources(var)
        ]

    def find(self, word: str) -> Found:
        """The value that a VALUE stands for; Error if there is none, or several."""
        candidates = self.candidates(word)
        if len(candidates) == 1:
            return candidates[0]
        if candidates:
            raise self._ambiguous(word, [found.item for found in candidates])
        known = [*(f"%{name}" for name in self._named), *self._layers][:_MOST_SUGGESTED]
        hint = did_you_mean(word, known) or did_you_mean(f"%{word}", known)
        if not hint and word.removeprefix("%").isdigit():
            hint = " (a graph binding that nothing uses is no part of the program)"
        raise Error(f"there is no value or layer {word}{hint}")

    def keyed(self, word: str) -> list[Found]:
        """`candidates` for the name of an array in a file, where a key is never ambiguous."""
        found = self._keyed.get(word.removeprefix("%"))
        return [found] if found else self.candidates(word)

    def candidates(self, word: str) -> list[Found]:
        bare = word.removeprefix("%")
        name = bare[1:-1] if re.fullmatch(r'".*"', bare) else bare
        if found := self._exactly(name) or self._layers.get(word) or self._layers.get(name):
            return found
        if (split := _FIELDS.fullmatch(name)) is None:
            return []
        # A name may itself end in a dot and a number, so the longest one is taken.
        indices = split[2][1:].split(".")[-64:]
        for count in range(1, len(indices) + 1):
            stem, fields = name.rsplit(".", count)[0], tuple(map(int, indices[-count:]))
            if wholes := self._exactly(stem):
                return [Found(w.item, fields) for w in wholes if _has_field(w.item.parts, fields)]
        return []

    def _exactly(self, name: str) -> list[Found]:
        if name in self._named:
            return [Found(item) for item in self._named[name]]
        if name in self._keyed:
            return [self._keyed[name]]
        if name.endswith("#1") and name[:-2] in self._named:
            return [Found(self._named[name[:-2]][0])]
        # A value that `extract` has made an input cannot keep a mere number as its name.
        inputs = self._named.get(f"v{name}", []) if name[:1].isdigit() else []
        return [Found(item) for item in inputs if item.is_input] or self._at.get(name, [])

    @cached_property
    def _at(self) -> Mapping[str, list[Found]]:
        found = defaultdict[str, list[Found]](list)
        for item in self.items.values():
            for position in {origin.position for origin in item.var.origins}:
                found[position].append(Found(item))
        return dict(found)

    @cached_property
    def _layers(self) -> Mapping[str, list[Found]]:
        """What each layer hands on: those of its values that the result or another layer takes."""
        layers: defaultdict[Var, set[str | None]] = defaultdict(set)
        for item in self.items.values():
            if not isinstance(item.expr, ir.Tuple | ir.Constant | ir.Omitted):
                own = {origin.layer for origin in item.var.origins}
                for var in self.sources(item.var):
                    layers[var] |= own
        found: defaultdict[str, dict[Var, Found]] = defaultdict(dict)
        for var, user_layer in self._uses():
            for layer in layers[var] - {None, user_layer}:
                found[layer or ""].setdefault(var, Found(self.items[var]))
        return {layer: list(outputs.values()) for layer, outputs in found.items()}

    @property
    def layer_outputs(self) -> dict[str, Var]:
        """For each layer that hands on one value."""
        return {name: found[0].item.var for name, found in self._layers.items() if len(found) == 1}

    def _uses(self) -> Iterator[tuple[Var, str | None]]:
        """Each value that is read, with the layer of its reader."""
        for item in self.items.values():
            if item.expr and not isinstance(item.expr, _WIRES):
                read = [*item.expr.operands, *(block.result for block in item.expr.blocks)]
                yield from ((source, item.layer) for var in read for source in self.sources(var))
        for function in self.program.functions.values():
            yield from ((source, None) for source in self.sources(function.body.result))

    def _ambiguous(self, word: str, items: list[Item]) -> Error:
        bare = word.removeprefix("%")
        titles = [
            next((f"%{key}" for key in item.keys if key.startswith(f"{bare}#")), item.title)
            for item in items
        ]
        titles = [f"{title}#1" if title == f"%{bare}" else title for title in titles]
        lines = [f" (line {item.span.line})" if item.span else "" for item in items]
        choices = listed([title + line for title, line in zip(titles, lines)], _MOST_CANDIDATES)
        return Error(f"{word} is ambiguous; choose among {choices}")


def named_parts(name: str, parts: Any) -> Iterator[tuple[str, Var]]:
    """The tensors among an item's parts, each under the name and its fields."""
    if isinstance(parts, tuple):
        for index, inner in enumerate(parts):
            yield from named_parts(f"{name}.{index}", inner)
    elif parts is not None:
        yield name, parts


def _has_field(parts: Any, fields: tuple[int, ...]) -> bool:
    for index in fields:
        if not isinstance(parts, tuple) or index >= len(parts):
            return False
        parts = parts[index]
    return True
