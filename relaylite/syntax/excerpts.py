"""The parts of a metadata section that mean nothing to us, kept so that TVM can read them again.

Only the class of a record knows which of its numbers are the positions of other nodes. So every
node that a number could stand for is kept, and at the position that it had.
"""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeAlias

CONSTANT = "relay.Constant"

# Nodes by their positions. The `data` of a constant is its tensor in base64.
Excerpt: TypeAlias = dict[int, Any]

_PLAIN_FIELDS = {
    CONSTANT: ("data",),
    "IntImm": ("value",),
    "FloatImm": ("value",),
    "Span": ("line", "column", "end_line", "end_column"),
    "VirtualDevice": ("device_type_int", "virtual_device_id"),
}


def extend(excerpt: Excerpt, positions: Iterable[int], node_at: Callable[[int], Any]) -> None:
    """Add the nodes at some positions, and all that those may refer to. `node_at` may give None."""
    pending = list(positions)
    while pending:
        if (position := pending.pop()) not in excerpt and (node := node_at(position)):
            excerpt[position] = node
            pending += references(node)


def references(node: Any) -> Iterator[int]:
    plain = _PLAIN_FIELDS.get(node["type_key"], ())
    fields = [text for name, text in node.get("attrs", {}).items() if name not in plain]
    for item in (*fields, *node.get("data", ())):
        if (text := str(item)).isdecimal() and len(text) < 10:
            yield int(text)
