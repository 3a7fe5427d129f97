"""Placing a schedule's buffers in an arena, by when they are alive."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from relaylite.planning.steps import Step
from relaylite.planning.views import Buffer, Storage, View

ALIGNMENT = 64  # a cache line


@dataclass(eq=False)
class Tenancy:
    """Buffers that use the same bytes one after another, from step `first` to step `last`."""

    buffers: list[Buffer]
    first: int
    last: int

    @property
    def nbytes(self) -> int:
        return -(-self.buffers[0].nbytes // ALIGNMENT) * ALIGNMENT


def _behind(buffer: Buffer) -> Iterator[Buffer]:
    """A buffer, and all that it may be an alias of."""
    pending = [buffer]
    while pending:
        yield (buffer := pending.pop())
        pending.extend(buffer.sources)


def tenancies(steps: Sequence[Step]) -> list[Tenancy]:
    """The lifetimes of the arena's buffers. A use of an alias is a use of all its sources."""
    lives: dict[Buffer, Tenancy] = {}
    for index, step in enumerate(steps):
        for view in (*step.reads, *step.streams, *step.writes):
            for buffer in _behind(view.buffer):
                if buffer.storage is Storage.ARENA:
                    lives.setdefault(buffer, Tenancy([buffer], index, index)).last = index
    for index, step in enumerate(steps):
        for dying in step.streams:
            old, new = lives.get(dying.buffer), lives.get(step.writes[0].buffer)
            if old and new and old.last == index == new.first and _can_replace(step, dying):
                old.buffers, old.last = old.buffers + new.buffers, new.last
                lives[step.writes[0].buffer] = old
                break
    return list(dict.fromkeys(lives.values()))


def _can_replace(step: Step, dying: View) -> bool:
    """Whether the step reads each of the buffer's bytes only for the result that goes there."""
    written = step.writes[0]
    if not (written.fills_buffer and written.buffer.nbytes == dying.buffer.nbytes):
        return False
    if any(dying.buffer in _behind(view.buffer) for view in step.reads):
        return False
    return all(
        view.buffer is dying.buffer and view.fills_buffer and view.size == written.size
        for view in step.streams
        if dying.buffer in _behind(view.buffer)
    )


def place_in_arena(steps: Sequence[Step]) -> int:
    """Give each of the arena's buffers its offset, and return the arena's size.

    The largest go first, each into the lowest gap between those whose lives overlap its own.
    """
    order = sorted(tenancies(steps), key=lambda tenancy: -tenancy.nbytes)
    first, last, start, end = np.zeros((4, len(order)), "int64")
    for count, tenancy in enumerate(order):
        offset = 0
        met = np.flatnonzero((first[:count] <= tenancy.last) & (last[:count] >= tenancy.first))
        for other_start, other_end in sorted(zip(start[met].tolist(), end[met].tolist())):
            if other_start - offset >= tenancy.nbytes:
                break
            offset = max(offset, other_end)
        first[count], last[count] = tenancy.first, tenancy.last
        start[count], end[count] = offset, offset + tenancy.nbytes
        for buffer in tenancy.buffers:
            buffer.slot, buffer.offset = 0, offset
    return int(end.max(initial=0))
