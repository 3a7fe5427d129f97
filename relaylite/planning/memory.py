"""Placing a plan's buffers in an arena, by when they are alive.

The largest buffers of a fixed size are packed tightly. The others share rooms, each as large as
its largest tenant, so their offsets are formulas and one layout serves every size.
"""

import bisect
import heapq
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from relaylite.ir import sizes
from relaylite.ir.guards import example_of, formula_of, is_fixed
from relaylite.ir.sizes import Atom, Exact, Formula
from relaylite.planning.steps import Loop, Step
from relaylite.planning.views import ARENA_SLOT, Buffer, Storage

ALIGNMENT = 64  # a cache line
_MOST_PACKED = 400  # packing takes quadratic time


@dataclass(eq=False)
class Tenancy:
    """Buffers that use the same bytes one after another, from step `first` to step `last`."""

    buffers: list[Buffer]
    first: int
    last: int

    @property
    def nbytes(self) -> int:
        """In the example that the plan was traced with."""
        return -(-example_of(self.buffers[0].nbytes) // ALIGNMENT) * ALIGNMENT


class Arena(NamedTuple):
    rooms: list[tuple[str, Exact]]
    nbytes: Exact


def in_order(steps: Sequence[Step]) -> Iterator[Step]:
    """The steps as lifetimes count them: a loop stands both before its body and after it."""
    for step in steps:
        yield step
        for block in step.blocks:
            yield from in_order(block)
        if isinstance(step, Loop):
            yield step


def tenancies(steps: Sequence[Step]) -> list[Tenancy]:
    """The lifetimes of the arena's buffers. A use of an alias is a use of all its sources."""
    lives = _lives(order := list(in_order(steps)))
    for index, step in enumerate(order):
        for dying in step.streams:
            old, new = lives.get(dying.buffer), lives.get(step.writes[0].buffer)
            if old and new and old.last == index == new.first and step.can_overwrite(dying.buffer):
                old.buffers.extend(new.buffers)
                old.last, lives[step.writes[0].buffer] = new.last, old
                break
    return list(dict.fromkeys(lives.values()))


def _lives(order: Sequence[Step]) -> dict[Buffer, Tenancy]:
    lives: dict[Buffer, Tenancy] = {}
    loops: list[tuple[Step, int, set[Tenancy]]] = []  # each with its start, and what it has used
    for index, step in enumerate(order):
        used = [
            lives.setdefault(buffer, Tenancy([buffer], index, index))
            for buffer in step.buffers()
            if buffer.storage is Storage.ARENA and buffer.home is None
        ]
        if loops and step is loops[-1][0]:  # the next turn needs all that is older than the loop
            _, start, inside = loops.pop()
            used += [life for life in inside if life.first < start]
        elif isinstance(step, Loop):
            loops.append((step, index, set()))
        for life in used:
            life.last = index
        if loops:
            loops[-1][2].update(used)
    return lives


def place_in_arena(steps: Sequence[Step]) -> Arena:
    """Give each of the arena's buffers its offset."""
    lives = tenancies(steps)
    fixed = [life for life in lives if is_fixed(life.buffers[0].nbytes)]
    packed = sorted(fixed, key=lambda life: -life.nbytes)[:_MOST_PACKED]
    end: Exact = _pack(packed)
    offsets, placed = list[tuple[str, Exact]](), set(packed)
    for room in _rooms([life for life in lives if life not in placed]):
        for life in room:
            _settle(life, end)
        end = sizes.summed([*sizes.terms_of(end), *sizes.terms_of(_room_size(room))])
        if isinstance(end, Formula):
            offsets.append((f"_room{len(offsets) + 1}", end))
            end = Formula.of(offsets[-1][0])
    return Arena(offsets, end)


def _settle(life: Tenancy, offset: Exact) -> None:
    for buffer in life.buffers:
        buffer.slot, buffer.offset = ARENA_SLOT, offset


def _pack(lives: Sequence[Tenancy]) -> int:
    """Each goes into the lowest gap between those whose lives overlap its own."""
    placed: list[tuple[int, int, int, int]] = []
    for life in lives:
        offset, size = 0, life.nbytes
        for start, end, first, last in placed:
            if first <= life.last and last >= life.first:
                if start - offset >= size:
                    break
                offset = max(offset, end)
        bisect.insort(placed, (offset, offset + size, life.first, life.last))
        _settle(life, offset)
    return max((end for _, end, _, _ in placed), default=0)


def _rooms(lives: Sequence[Tenancy]) -> list[list[Tenancy]]:
    """In order of birth, each takes the smallest free room that fits, or else the largest."""
    rooms: list[list[Tenancy]] = []
    free: list[tuple[int, int]] = []  # (size, room), sorted
    busy: list[tuple[int, int, int]] = []  # (last step, size, room), a heap
    for life in sorted(lives, key=lambda life: life.first):
        while busy and busy[0][0] < life.first:
            bisect.insort(free, heapq.heappop(busy)[1:])
        if free:
            size, room = free.pop(min(bisect.bisect(free, (life.nbytes, -1)), len(free) - 1))
        else:
            size, room = 0, len(rooms)
            rooms.append([])
        rooms[room].append(life)
        heapq.heappush(busy, (life.last, max(size, life.nbytes), room))
    return rooms


def _room_size(room: Sequence[Tenancy]) -> Exact:
    wanted = dict.fromkeys(formula_of(life.buffers[0].nbytes) for life in room)
    fixed = max((size for size in wanted if isinstance(size, int)), default=0)
    varying = [size for size in wanted if isinstance(size, Formula)]
    # Dropping covered sizes takes quadratic time, so it is done for a few at a time.
    batches = [varying[start : start + 16] for start in range(0, len(varying), 16)]
    kept = [sizes.greatest(itertools.chain(batch, [fixed])) for batch in batches] or [fixed]
    size = kept[0] if len(kept) == 1 else Formula.of(Atom("max", *kept))
    if isinstance(size, int):
        return -(-size // ALIGNMENT) * ALIGNMENT
    if all(coefficient % ALIGNMENT == 0 for _, coefficient in size.terms):
        return size
    lines = Atom("//", sizes.summed([*size.terms, ((), ALIGNMENT - 1)]), ALIGNMENT)
    return Formula((((lines,), ALIGNMENT),))
