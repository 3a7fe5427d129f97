"""Running a plan so that a read of freed or unwritten memory shows in the results."""

import itertools
from contextlib import contextmanager

import pytest

from relaylite.planning import memory, tracing
from relaylite.planning.steps import Loop, Step, Tally
from relaylite.planning.views import ARENA_SLOT
from relaylite.runtime.linking import Linker

POISON = 0xFF  # NaN in every float dtype, and -1 in every signed integer


class _Poison(Step):
    """Overwrites all of the arena but the `alive` buffers. C takes it as a step of array code."""

    def __init__(self, alive, is_first):
        self.alive, self.is_first = alive, is_first

    def action(self, linker):
        extents = [linker.table.reader([buffer.offset, buffer.nbytes]) for buffer in self.alive]
        results = list(map(linker.opener, linker.plan.results if self.is_first else ()))

        def run(frame):
            arena, free = frame.bases[ARENA_SLOT], 0
            for offset, nbytes in sorted(extent(frame.sizes) for extent in extents):
                arena[free:offset], free = POISON, max(free, offset + nbytes)
            arena[free:] = POISON
            for result in results:
                result(frame).reshape(-1).view("uint8")[...] = POISON

        return run


def _insert_poison(steps):
    """Before every step, and at the end of every turn of a loop."""
    lives, indices = memory.tenancies(steps), itertools.count()

    def poison():
        index = next(indices)
        alive = [life.buffers[0] for life in lives if life.first < index <= life.last]
        return _Poison(alive, index == 0)

    def insert(block):
        original, block[:] = list(block), []
        for step in original:
            before = poison()
            block += [step] if isinstance(step, Tally) and not before.is_first else [before, step]
            for inner in step.blocks:
                insert(inner)
            if isinstance(step, Loop):
                step.body.append(poison())

    insert(steps)


@contextmanager
def poisoned():
    """Plans made in here overwrite, between any two steps, all that is not alive."""
    place, action = tracing.place_in_arena, Linker.action

    def place_and_poison(steps):
        arena = place(steps)
        _insert_poison(steps)
        return arena

    def any_action(linker, step):
        return step.action(linker) if isinstance(step, _Poison) else action(linker, step)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(tracing, "place_in_arena", place_and_poison)
        patch.setattr(Linker, "action", any_action)
        yield
