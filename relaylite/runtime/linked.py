"""A plan that is ready to be called, many times and at many sizes."""

import math
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

from relaylite.errors import Error
from relaylite.ir.guards import example_of
from relaylite.ir.operator import Array
from relaylite.ir.types import TensorType, tensors_in
from relaylite.planning.steps import Origin, Step, Tally, walk
from relaylite.planning.views import View
from relaylite.runtime.linking import Frame, Linker
from relaylite.runtime.sizes import Sizes
from relaylite.values.session import KernelRecord, Session


class LinkedPlan:
    """`evaluate` gives the sizes to `run` it with, or None if it is not for those inputs."""

    def __init__(self, linker: Linker, hands_out: bool) -> None:
        self.linker, self._hands_out = linker, hands_out
        plan, table, self._executor = linker.plan, linker.table, linker.executor
        self._steps, self._output = linker.link(), linker.opener(plan.output)
        self._arena_bytes = table.reader([plan.arena_bytes])
        self._results = [(table.reader(view.shape), view.dtype.numpy) for view in plan.results]
        self._pointers = [None] * len(plan.pointers)
        self._first_result = len(plan.inputs) + 2
        self._is_direct = _are_whole(plan.output, plan.results)
        self._is_single = isinstance(plan.output, View)
        self._empty = self._executor.space.xp.empty
        self._timed: defaultdict[Origin, list[Step]] = defaultdict(list)
        for step in linker.timed:
            if step.origin:
                self._timed[step.origin].append(step)
        self._types = {origin: self._tensors(origin) for origin in self._timed}
        self.evaluate = table.evaluator(plan.symbols, plan.guards, plan.rooms)

    def run(self, session: Session, inputs: Sequence[Array], sizes: Sizes) -> Any:
        executor, empty, (arena_bytes,) = self._executor, self._empty, self._arena_bytes(sizes)
        try:
            results = [empty(shape(sizes), dtype) for shape, dtype in self._results]
            arena = executor.take_arena(arena_bytes)
        except MemoryError as error:
            raise self._out_of_memory(error) from None
        frame = Frame([None, arena, *inputs, *results, *self._pointers], sizes, session.stats)
        try:
            self._steps(frame)
        finally:
            executor.return_arena(arena)
        session.note_peak(arena_bytes)
        if self._is_single and self._is_direct and self._hands_out and session.profile is None:
            return frame.bases[self._first_result]
        results = frame.bases[self._first_result :][: len(results)]
        if not self._hands_out:
            for array in results:
                session.allocated(array)
        if session.profile is not None:
            start = time.perf_counter()
            session.profile += self._records(sizes)
            session.recording_seconds += time.perf_counter() - start
        if not self._is_direct:
            return self._output(frame)
        return results[0] if self._is_single else tuple(results)

    def _out_of_memory(self, error: MemoryError) -> Error:
        """Blames the group with the largest result."""
        origins = {step.origin: None for step in walk(self.linker.plan.steps) if step.origin}
        origin = max(origins, key=_result_bytes)
        return Error(f"{origin.name}: out of memory ({error})", origin.span)

    def _tensors(self, origin: Origin) -> list[list[tuple[TensorType, Callable[[Sizes], Any]]]]:
        """Those among its operands and those of its result, each with what gives its shape."""
        sides = [t for type in origin.operands for t in tensors_in(type)], tensors_in(origin.result)
        read = self.linker.table.reader
        return [[(t, read(t.shape)) for t in side if t.is_static] for side in sides]

    def _records(self, sizes: Sizes) -> list[KernelRecord]:
        linker, records = self.linker, []
        for origin, steps in self._timed.items():
            seconds, counts = linker.clocks[[linker.timed[step] for step in steps]].T
            tallies = [
                (s.is_skipped, int(n)) for s, n in zip(steps, counts) if isinstance(s, Tally)
            ]
            calls = sum(count for _, count in tallies) if tallies else int(counts.max())
            operands, results = (
                tuple(t.with_shape(shape(sizes)) for t, shape in side)
                for side in self._types[origin]
            )
            record = KernelRecord(
                name=origin.name,
                span=origin.span,
                device=self._executor.space.device,
                seconds=float(seconds.sum()),
                operands=operands,
                results=results,
                calls=calls,
                skipped=sum(count for is_skipped, count in tallies if is_skipped),
                fallbacks=tuple(origin.fallbacks),
            )
            records += [record] if calls else []
        linker.clocks[...] = 0
        return records


def _result_bytes(origin: Origin) -> int:
    tensors = [tensor for tensor in tensors_in(origin.result) if tensor.is_static]
    return sum(math.prod(map(example_of, t.sizes)) * t.dtype.size for t in tensors)


def _are_whole(output: Any, results: Sequence[View]) -> bool:
    """Whether the output is just the results' arrays, or the one."""
    views = output if type(output) is tuple else [output]
    return len(views) == len(results) and all(a is b for a, b in zip(views, results))
