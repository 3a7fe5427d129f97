"""A finished plan: every buffer placed and every step linked, ready to be run many times."""

import time
from collections.abc import Sequence
from typing import Any

from relaylite.errors import Error
from relaylite.ir.operator import Array
from relaylite.planning.memory import place_in_arena
from relaylite.planning.planner import Outcome, Planner, map_views
from relaylite.planning.steps import Frame, SkippableStep
from relaylite.planning.views import Storage, View
from relaylite.values.session import KernelRecord, Session


class Schedule:
    """A call's arrays are, by slot: the arena, the inputs, the results, the aliases.

    With `hands_out`, the outputs go to the caller, and so share memory with nothing. Otherwise an
    output may be a view of an input, a constant or another output, but never of the arena.
    """

    def __init__(self, plan: Planner, inputs: Sequence[View], output: Any, hands_out: bool) -> None:
        self._backend, self._hands_out = plan.backend, hands_out
        self._skippable = {s.alias.buffer: s for s in plan.steps if isinstance(s, SkippableStep)}
        self._results: list[View] = []
        self._output = map_views(lambda view: self._as_output(plan, view), output)
        buffers = [*(view.buffer for view in (*inputs, *self._results)), *self._skippable]
        for slot, buffer in enumerate(buffers, 1):
            buffer.slot = slot
        self.steps, self._slot_count = plan.steps, len(buffers) + 1
        self.arena_bytes = place_in_arena(self.steps)
        self._actions = self._backend.link(self.steps, self._slot_count)
        self._allocations = [(view.shape, view.dtype.numpy) for view in self._results]
        self._aliases = [None] * len(self._skippable)
        self._first_result = len(inputs) + 1
        self._is_single = self._results == [self._output]

        self._outcomes = plan.outcomes
        self._undecided = [o for o in plan.outcomes if o.skippable and not o.works]
        self._run_count = sum(o.works for o in plan.outcomes)
        self._skipped_count = sum(
            o.found_no_op and not (o.works or o.skippable) for o in plan.outcomes
        )

    def _as_output(self, plan: Planner, view: View) -> View:
        if (step := self._skippable.get(view.buffer)) and view.fills_buffer:
            view = view._replace(buffer=step.own.buffer)
        storage = view.buffer.storage
        if storage not in (Storage.ARENA, Storage.ALIAS) and not self._hands_out:
            return view
        if storage is not Storage.ARENA or not view.fills_buffer:
            view = plan.copy(view, plan.allocate(view.type))
        view.buffer.storage = Storage.RESULT
        self._results.append(view)
        return view

    def run(self, session: Session, inputs: Sequence[Array]) -> Any:
        backend = self._backend
        empty = backend.space.xp.empty
        try:
            arena = backend.take_arena(self.arena_bytes) if self.arena_bytes else None
            bases: list[Array] = [
                arena,
                *inputs,
                *[empty(*spec) for spec in self._allocations],
                *self._aliases,
            ]
        except MemoryError as error:
            kernel = max(self._outcomes, key=lambda o: (o.works, o.nbytes)).kernel
            raise Error(f"{kernel.name}: out of memory ({error})", kernel.span) from None
        frame = Frame(bases, backend.array)
        try:
            if session.profile is None:
                for action in self._actions:
                    action(frame)
            else:
                self._run_timed(frame, session.profile)
        finally:
            if arena is not None:
                backend.return_arena(arena)
        self._count(session, frame)
        if self._is_single and (only := bases[self._first_result]).shape == self._output.shape:
            return only
        return frame.open(self._output)

    def _count(self, session: Session, frame: Frame) -> None:
        stats = session.stats
        stats.kernels += self._run_count
        stats.skipped += self._skipped_count
        for outcome in self._undecided:
            skipped = _was_skipped(outcome, frame)
            stats.skipped += skipped
            stats.kernels += not skipped
        session.note_peak(self.arena_bytes)
        if not self._hands_out:
            for view in self._results:
                session.allocated(frame.bases[view.buffer.slot])

    def _run_timed(self, frame: Frame, profile: list[KernelRecord]) -> None:
        space, ends = self._backend.space, [o.first for o in self._outcomes[1:]] + [len(self.steps)]
        for outcome, end in zip(self._outcomes, ends):
            actions = self._backend.link(self.steps[outcome.first : end], self._slot_count)
            start = time.perf_counter()
            for action in actions:
                action(frame)
            space.synchronize()
            seconds, kernel = time.perf_counter() - start, outcome.kernel
            if outcome.works or outcome.found_no_op or outcome.skippable:
                skipped = _was_skipped(outcome, frame)
                record = KernelRecord(
                    kernel.name, kernel.span, space.device, seconds, outcome.nbytes, skipped
                )
                profile.append(record)


def _was_skipped(outcome: Outcome, frame: Frame) -> bool:
    return not outcome.works and all(step in frame.skipped for step in outcome.skippable)
