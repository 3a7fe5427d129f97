"""Whether the patterns of a match cover every value, and an example if they do not.

This is Maranget's test of usefulness ("Warnings for pattern matching", 2007), on a stack.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import TypeAlias

from relaylite.ir.nodes import Destructure, Pattern, TypeDefinition, Wildcard

# The question is NP-hard. This many cells of pattern matrices take a second or two.
_MAX_WORK = 5_000_000

Row: TypeAlias = tuple[Pattern, ...]
# A constructor (None for a tuple, "_" for anything) and its number of fields.
Head: TypeAlias = tuple[str | None, int]
# The heads chosen so far, as a linked list with the last one first.
Trail: TypeAlias = "tuple[Head, Trail] | None"

_ANYTHING: Head = ("_", 0)


class TooIntricateError(Exception):
    """The patterns would take too long to check."""


def missing_case(patterns: Sequence[Pattern], owners: Mapping[str, TypeDefinition]) -> str | None:
    """A value that none of these well-typed patterns fits. `owners` has each constructor's type."""
    pending: list[tuple[list[Row], Trail]] = [([(pattern,) for pattern in patterns], None)]
    work = 0
    while pending:
        rows, trail = pending.pop()
        if not rows:
            return _spell(_unwind(trail))
        if any(not any(isinstance(cell, Destructure) for cell in row) for row in rows):
            continue
        for head in reversed(_heads_to_try(rows, owners)):
            if (work := work + len(rows) + (len(rows[0]) + head[1]) * len(rows) // 8) > _MAX_WORK:
                raise TooIntricateError
            pending.append((_specialise(rows, head), (head, trail)))
    return None


def _heads_to_try(rows: list[Row], owners: Mapping[str, TypeDefinition]) -> list[Head]:
    """All constructors of the first column, or one that it lacks: no other can be covered less."""
    named = {row[0].constructor: row[0] for row in rows if isinstance(row[0], Destructure)}
    if not named:
        return [_ANYTHING]
    name, first = next(iter(named.items()))
    if name is None:
        return [(None, len(first.fields))]
    heads: list[Head] = [(c, len(fields)) for c, fields in owners[name].constructors.items()]
    return [head for head in heads if head[0] not in named][:1] or heads


def _specialise(rows: list[Row], head: Head) -> list[Row]:
    """What is left to match of the rows that fit a value with this head."""
    name, count = head
    kept = []
    for row in rows:
        if not isinstance(first := row[0], Destructure):
            kept.append((Wildcard(),) * count + row[1:])
        elif first.constructor == name:
            kept.append(first.fields + row[1:])
    return kept


def _unwind(trail: Trail) -> Iterator[Head]:
    heads = []
    while trail:
        head, trail = trail
        heads.append(head)
    return reversed(heads)


def _spell(heads: Iterator[Head]) -> str:
    name, count = next(heads, _ANYTHING)
    fields = ", ".join([_spell(heads) for _ in range(count)])
    if name is None:
        return f"({fields}{',' * (count == 1)})"
    return f"{name}({fields})" if count else name
