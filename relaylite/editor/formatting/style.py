"""The rules of the style: what goes between two tokens, and which brackets may break."""

import re
from typing import NamedTuple

from relaylite.editor.formatting.layout import Style
from relaylite.syntax.tree import INFIX, Node

CLOSERS = (")", "]", "}")
TUPLES = ("tuple", "tuple_type", "tuple_pattern")

_LEVELS = {"equal": 0, "not_equal": 0, "add": 2, "subtract": 2, "multiply": 3, "divide": 3}
_PRECEDENCE = {kind: _LEVELS.get(kind, 1) for kind in INFIX}
_REFERENCES = ("ref", "ref_read", "ref_write")
# The nodes whose bracket comes straight after a name.
_APPLIED = (
    *("call", "constructor", "constructor_pattern", "record", "function", *_REFERENCES),
    *("tensor_type", "data_type", "ref_type", "function_type", "type_parameters"),
)
_UNBROKEN = (
    *("tensor_type", "data_type", "ref_type", "function_type", "type_parameters"),
    *("placement", "map"),
)
_VERSION = re.compile(r"#\[\s*version\s*=\s*(.*\S)\s*\]")


class Word(NamedTuple):
    """A token, and the innermost node around it."""

    kind: str
    start: int
    end: int
    owner: Node


class Gap(NamedTuple):
    """What goes between two tokens, as in `LineBreaker.line`. With no `depth` the line goes on."""

    flat: str
    depth: int | None = None
    forced: bool = False
    comma: bool = False


class Bracket(NamedTuple):
    """`style` is that of its own group, if it has one. `padding` lines it while it is unbroken."""

    owner: Node
    style: Style | None = None
    breaks: bool = True
    padding: str = ""
    forced: bool = False
    comma: bool = False  # after the last item, once each has a line of its own


NEW_LINE = Gap("", 1, forced=True)


def spelling(kind: str, text: str) -> str:
    """A token as it is written. A few kinds may have spaces within them."""
    if kind in ("META", "TARGET"):
        return "".join(text.split())
    if kind == "VERSION":
        return _VERSION.sub(r"#[version = \1]", text)
    return text or kind  # old versions leave semicolons out


def is_group(node: Node, parent: Node) -> bool:
    """Whether a node breaks as one: a function, or a whole chain of branches or infix operators."""
    if node.kind in INFIX:
        return _PRECEDENCE[node.kind] != _PRECEDENCE.get(parent.kind)
    if node.kind == "if":
        return not (parent.kind == "if" and parent.end == node.end)
    return node.kind == "function"


def bracket(opener: Word, is_definition: bool) -> Bracket:
    owner = opener.owner
    kind, items = owner.kind, owner.children
    if kind in _UNBROKEN:
        return Bracket(owner, breaks=False)
    if opener.kind == "{":
        if kind in ("match", "partial_match"):
            return Bracket(owner, Style.STACK, forced=len(items) > 1, comma=True)
        if kind == "constructors":
            return Bracket(owner, Style.STACK, padding=" ", comma=True)
        style = Style.STACK if kind == "block" else None  # the others break with their node
        return Bracket(owner, style, padding=" ", forced=is_definition)
    if kind in ("group", "if"):
        if items[0].kind == "sequence":
            return Bracket(owner, Style.STACK)
        return Bracket(owner, breaks=False)
    if kind == "list" and all(item.kind in ("NUMBER", "negative") for item in items):
        return Bracket(owner, Style.FILL, comma=True)
    return Bracket(owner, Style.PACK, comma=kind not in _REFERENCES and not is_single(owner))


def is_single(node: Node) -> bool:
    """Whether it is a tuple of one field, whose comma is more than style."""
    return node.kind in TUPLES and len(node.children) == 1


def gap(before: Word, after: Word, inside: Bracket | None) -> Gap:
    """`inside` is the innermost bracket around the gap."""
    is_first, is_last = before.kind in ("(", "[", "{", "TARGET"), after.kind in CLOSERS
    if inside and (is_first or is_last or before.kind == ","):
        flat = "" if is_first and is_last else inside.padding if is_first or is_last else " "
        if before.kind == "TARGET" and inside.owner.children[0].text.endswith(","):
            flat = " "  # the token holds the target's address as well
        if not inside.breaks or (is_first and is_last):
            return Gap(flat)
        comma = is_last and inside.comma and before.kind != ","
        return Gap(flat, 0 if is_last else 1, inside.forced, comma)
    if before.kind == ";":
        return NEW_LINE
    if INFIX.get(after.owner.kind) == after.kind:
        return Gap(" ", 1)
    return Gap("" if _touch(before, after) else " ")


def _touch(before: Word, after: Word) -> bool:
    if after.kind in (",", ";", ":") or (before.kind, before.owner.kind) == ("-", "negative"):
        return True
    if after.kind == "FIELD":  # `%t .0` is a field, where `%t.0` may be another variable
        return before.kind in (*CLOSERS, "FIELD") or before.end == after.start
    if after.kind in ("(", "[") and after.owner.kind in _APPLIED:
        return before.kind != "fn"
    return any(w.kind == "=" and w.owner.kind in ("attribute", "entry") for w in (before, after))
