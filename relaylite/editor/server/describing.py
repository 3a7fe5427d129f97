"""What an editor shows about a text: hover, type hints and the outline."""

from collections.abc import Iterator
from typing import NamedTuple

from relaylite.editor.server.analysis import Analysis
from relaylite.editor.server.names import Kind, Symbol
from relaylite.editor.signatures import description, signature
from relaylite.errors import Span
from relaylite.ir.attributes import describe
from relaylite.ir.nodes import Library, Var
from relaylite.ir.operator import Op
from relaylite.ir.types import UNKNOWN, FunctionType, Type
from relaylite.ops.registry import ADDED
from relaylite.syntax.annotations import commented_text
from relaylite.syntax.calls import find_operator
from relaylite.syntax.definitions import constructors_of
from relaylite.syntax.spelling import spell_name
from relaylite.syntax.tree import INFIX, Node

_LONGEST_HINT = 60
_LONGEST_CODE = 2_000


class Hover(NamedTuple):
    start: int
    end: int
    markdown: str


class Entry(NamedTuple):
    """A line of the outline."""

    kind: Kind
    name: Node
    whole: Node
    detail: str
    children: list["Entry"]


def hover(analysis: Analysis, offset: int) -> Hover | None:
    if (mention := analysis.names.at(offset)) and offset < mention.end:
        return Hover(mention.start, mention.end, _about_symbol(analysis, mention.symbol))
    path = analysis.path(offset)
    in_comment = any(start <= offset < end for start, end in analysis.tree.comments)
    if not path or in_comment or analysis.tree.text[offset].isspace():
        return None
    parts = _about_node(analysis, path)
    return Hover(path[-1].start, path[-1].end, "\n\n---\n\n".join(parts)) if parts else None


def type_of(analysis: Analysis, symbol: Symbol) -> Type:
    if symbol.kind is Kind.FUNCTION:
        function = analysis.program.functions.get(symbol.name.text[1:])
        return function.type if function else UNKNOWN
    var = analysis.value(symbol.name) if symbol.name.kind == "VARIABLE" else None
    return var.type if var else UNKNOWN


def about_operator(op: type[Op]) -> str:
    return f"{_code(signature(op))}\n\n{description(op)}"


def added_definition(word: Node) -> Span | None:
    """Where a plugin defines the operator of this name."""
    library = ADDED.get(word.text) if word.kind == "WORD" else None
    return library.functions[word.text].span if isinstance(library, Library) else None


def _code(text: str) -> str:
    return f"```relay\n{_cut(text, _LONGEST_CODE)}\n```"


def _cut(text: str, most: int) -> str:
    return text if len(text) <= most else text[: most - 1] + "\N{HORIZONTAL ELLIPSIS}"


def _about_symbol(analysis: Analysis, symbol: Symbol) -> str:
    is_template = symbol.kind is Kind.FUNCTION and type_of(analysis, symbol) == UNKNOWN
    if symbol.name.kind == "WORD" or (is_template and symbol.whole.kind == "definition"):
        return _code(symbol.tree.text[symbol.whole.start : symbol.whole.end])
    var = analysis.value(symbol.name) if symbol.name.kind == "VARIABLE" else None
    return _code(f"{symbol.name.text}: {type_of(analysis, symbol)}") + _where(analysis, var)


def _where(analysis: Analysis, var: Var | None) -> str:
    device = analysis.device(var) if var else None
    layer = next((origin.layer for origin in var.origins if origin.layer), None) if var else None
    return f"\n\non `{device}`" * bool(device) + (f"\n\nin layer {_inline(layer)}" if layer else "")


def _inline(text: str) -> str:
    """As code in Markdown, which a backtick of the user's would end."""
    return "`" + _cut(text, _LONGEST_CODE).replace("`", "'") + "`"


def _about_node(analysis: Analysis, path: list[Node]) -> list[str]:
    *_, grandparent, parent, node = [path[0], path[0], *path]
    if parent.kind == "attribute":
        op = _called(grandparent)
        field = op.fields().get(node.text) if op and node is parent.children[0] else None
        return [f"`{node.text}` is {describe(field.annotation)}."] if field else []
    op = find_operator(node.kind) if node.kind in INFIX else None
    if node.kind == "FIELD":
        node = parent
    elif parent.kind == "call" and node is parent.children[0] and node.kind == "WORD":
        op, node = _called(parent), parent
    parts = [about_operator(op)] if op else []
    if span := added_definition(path[-1]):
        parts.append(_code(span.source.text[span.start : span.end]))
    if (var := analysis.value(node)) and var.type != UNKNOWN:
        named = "".join(f"{spell_name(name)}: " for name in var.names[:1])
        parts.insert(0, _code(f"{named}{var.type}") + _where(analysis, var))
    return parts


def _called(call: Node) -> type[Op] | None:
    return find_operator(call.children[0].text) if call.kind == "call" else None


def hints(analysis: Analysis, start: int, end: int) -> Iterator[tuple[int, str]]:
    """The types that the text does not give, each with the place where it would stand."""
    for item in analysis.tree.items:
        if item.start <= end and start <= item.end:
            for offset, mark, type in _unwritten_types(analysis, item):
                if start <= offset <= end and type != UNKNOWN:
                    yield offset, _cut(f"{mark} {type}", _LONGEST_HINT)


def _unwritten_types(analysis: Analysis, item: Node) -> Iterator[tuple[int, str, Type]]:
    for node in item.walk():
        parts = node.children
        if node.kind in ("definition", "closure") and not parts[-1].children[2].children:
            yield parts[-1].children[2].end, " ->", _result_type(analysis, node)
        # A closure has hints of its own, and a dump has its types in comments.
        elif node.kind in ("let", "graph_binding") and (
            parts[1].kind == "closure" or commented_text(analysis.tree, parts[1])
        ):
            continue
        elif node.kind == "graph_binding" and (var := analysis.value(parts[0])):
            yield parts[0].end, ":", var.type
        else:
            for binder in [part for part in parts if part.kind == "binder"]:
                name, _, annotation = binder.children
                if not annotation.children and (var := analysis.value(name)):
                    yield binder.end, ":", var.type


def _result_type(analysis: Analysis, node: Node) -> Type:
    if node.kind == "definition":
        function = analysis.program.functions.get(node.children[0].text[1:])
        return function.result_type if function else UNKNOWN
    var = analysis.value(node)
    return var.type.result if var and isinstance(var.type, FunctionType) else UNKNOWN


def outline(analysis: Analysis) -> list[Entry]:
    """Types with their constructors, and functions with their `let`s."""
    entries = []
    for item in analysis.tree.items:
        if item.kind == "type_definition":
            inner = [
                Entry(Kind.CONSTRUCTOR, node.children[0], node, "", [])
                for node in constructors_of(item)
            ]
            entries.append(Entry(Kind.TYPE, item.children[1], item, "", inner))
        elif item.kind == "definition":
            result = _result_type(analysis, item)
            lets = [_let_entry(analysis, node) for node in item.walk() if node.kind == "let"]
            entries.append(Entry(Kind.FUNCTION, item.children[0], item, f"-> {result}", lets))
        elif item.kind == "broken" and item.children:
            name = item.children[0]
            kind = Kind.FUNCTION if name.kind == "GLOBAL" else Kind.TYPE
            entries.append(Entry(kind, name, item, "", []))
    return entries


def _let_entry(analysis: Analysis, node: Node) -> Entry:
    binder, value = node.children
    var = analysis.value(name := binder.children[0])
    kind = Kind.FUNCTION if value.kind == "closure" else Kind.VARIABLE
    return Entry(kind, name, node, _cut(str(var.type), _LONGEST_HINT) if var else "", [])
