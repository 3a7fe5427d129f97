"""Which definitions of a file are templates: operators, patterns, and the functions they call.

A template takes its types from each call, and so is kept apart from the functions that are checked.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from relaylite.ir.nodes import Apply, Function, Program, draws
from relaylite.ir.operator import REQUIRED
from relaylite.ir.traversal import all_operators, callees_of, walk
from relaylite.ops.foreign import Defined, Sketch
from relaylite.syntax.calls import find_operator, is_built_in
from relaylite.syntax.definitions import PRELUDE_NAME, Definitions
from relaylite.syntax.tree import Node


class Templates(NamedTuple):
    """Names have no `@`. A function that is not `apart` may be a template as well."""

    operators: tuple[str, ...] = ()
    patterns: tuple[str, ...] = ()
    apart: frozenset[str] = frozenset()


def templates_in(definitions: Definitions, is_plugin: bool) -> Templates:
    own = {name[1:]: found.node for name, found in definitions.functions.items()}
    others = [n for n, node in own.items() if n != "main" and node.children[1].kind != "PRIMFN"]
    if not others:
        return Templates()
    words, mentions = _mentions(definitions.tree.items)
    if is_plugin:  # a plain name that the plugin calls with its @ is a helper of its own
        named = {name for names in mentions.values() for name in names}
        offered = [name for name in others if "." in name or name in words or name not in named]
        return Templates(tuple(offered), tuple(offered), frozenset(others))
    operators = [n for n in others if ("." in n or n in words) and not is_built_in(n)]
    patterns = [name for name in operators if "." in name and _is_incomplete(own[name])]
    needed = _closure([*patterns, *words.intersection(operators)], mentions)
    ordinary = _closure(["", "main", *(own.keys() - needed)], mentions)
    apart = frozenset(needed - ordinary)
    return Templates(tuple(operators), tuple([name for name in patterns if name in apart]), apart)


def _mentions(items: Iterable[Node]) -> tuple[set[str], dict[str, set[str]]]:
    """The words that are called, and the globals that each definition names; "" has the rest."""
    words, mentions = set[str](), defaultdict[str, set[str]](set)
    for item in items:
        is_definition = item.kind == "definition"
        named = mentions[item.children[0].text[1:] if is_definition else ""]
        for node in (item.children[1] if is_definition else item).walk():
            if node.kind == "call" and node.children[0].kind == "WORD":
                words.add(node.children[0].text)
            elif node.kind == "GLOBAL":
                named.add(node.text[1:])
    return words, mentions


def _is_incomplete(definition: Node) -> bool:
    """Whether it lacks the type of a parameter, or an attribute that one of its calls requires."""
    parameters = definition.children[1].children[1].children
    if any(p.kind == "binder" and not p.children[2].children for p in parameters):
        return True
    for callee, *arguments in (node.children for node in definition.walk() if node.kind == "call"):
        kind = find_operator(callee.text)
        if kind and not any("Attrs" in argument.text for argument in arguments):
            required = {name for name, field in kind.fields().items() if field.default is REQUIRED}
            if required - {node.children[0].text for node in arguments if node.kind == "attribute"}:
                return True
    return False


def _closure(roots: Iterable[str], edges: Mapping[str, Iterable[str]]) -> set[str]:
    pending = list(found := set(roots))
    while pending:
        pending += (new := set(edges.get(pending.pop(), ())) - found)
        found |= new
    return found


def templates_named(function: Function) -> list[str]:
    """The functions of its library that a template calls, with an `@` or as operators."""
    exprs = [binding.expr for binding in walk(function.body)]
    called = [e.op.name for e in exprs if isinstance(e, Apply) and isinstance(e.op, Sketch)]
    return [*callees_of(function), *[name for name in called if not is_built_in(name)]]


def drawing_in(functions: Mapping[str, Function]) -> tuple[str, ...]:
    """The templates that may draw random numbers."""
    callers, direct = defaultdict[str, list[str]](list), []
    for name, function in functions.items():
        for callee in templates_named(function):
            callers[callee].append(name)
        if any(draws(binding.expr) for binding in walk(function.body)):
            direct.append(name)
    return tuple(sorted(_closure(direct, callers)))


def needed_templates(program: Program) -> dict[str, Function]:
    """A program's patterns, its own operators that it calls, and what those call."""
    if (library := program.library) is None:
        return {}
    ops = all_operators(program)
    called = [op.called for op in ops if isinstance(op, Defined) and op.library is library]
    edges = {name: templates_named(function) for name, function in library.functions.items()}
    needed = _closure([*program.patterns, *called], edges)
    return {name: function for name, function in library.functions.items() if name in needed}


def shown_templates(program: Program) -> dict[str, Function]:
    """Those that its text has. The Prelude's go without saying."""
    return {name: f for name, f in needed_templates(program).items() if not _is_borrowed(f)}


def _is_borrowed(function: Function) -> bool:
    return function.span is not None and function.span.source.name == PRELUDE_NAME
