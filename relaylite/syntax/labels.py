"""The comments that say which layer a value belongs to, and what else it is called.

    %7 = nn.relu(%6) /* ty=Tensor[(4), float32] span=block1/relu:0:0 */ /* name=%act */;

TVM's frontends write the first. The second is ours, for names that a graph binding cannot have.
"""

import json
import re
from collections.abc import Sequence

from relaylite.errors import Span
from relaylite.syntax.tree import Node, Tree

_COMMENT = re.compile(r"\s*/\*(.*?)\*/", re.DOTALL)
_LAYER = re.compile(r"(?:\A\s*|\A\s*ty=[^=]*?\s)span=(.*)", re.DOTALL)
_POSITION = re.compile(r":[0-9]+:[0-9]+\Z")
_NAME = re.compile(r' name=%(?:("(?:[^"\\\0-\x1f]|\\["\\bfnrt]|\\u[0-9a-f]{4})*")|(\S+)) ')
# The spans of a program that TVM parsed name its text, which is no layer.
_TEXTS = re.compile(r"from_string|GeneratedSource|.*\.rly")


class Labels:
    """Reads those comments in one tree."""

    def __init__(self, tree: Tree) -> None:
        self._tree = tree
        self._has_any = "span=" in tree.text or "/* name=" in tree.text

    def after(self, node: Node) -> tuple[Span, tuple[str, ...]]:
        """An expression's span with its layer, and the names in its comments."""
        layer, names, position = None, list[str](), node.end
        while self._has_any and (comment := _COMMENT.match(self._tree.text, position)):
            if found := _LAYER.match(comment[1]):
                layer = _POSITION.sub("", " ".join(found[1].split()))
            elif found := _NAME.fullmatch(comment[1]):
                names.append(found[2] or json.loads(found[1]))
            position = comment.end()
        if not layer or _TEXTS.fullmatch(layer):
            layer = None
        return Span(self._tree.source, node.start, node.end, None, layer), tuple(names)


def spell_layer(layer: str) -> str:
    """What follows the type in a comment. TVM has no escapes there, so a star is replaced."""
    plain = "".join(char if char.isprintable() and char != "*" else "_" for char in layer)
    return f"span={' '.join(plain.split())}:0:0"


def spell_names(names: Sequence[str]) -> str:
    return "".join(f" /* name=%{_escaped(name)} */" for name in names)


def _escaped(name: str) -> str:
    is_plain = re.fullmatch(r"[\w./:;-]+", name, re.ASCII)
    return name if is_plain else json.dumps(name).replace("*", r"\u002a")
