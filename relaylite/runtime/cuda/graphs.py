"""Replaying a static plan as one CUDA graph, since Python starts small kernels too slowly.

A graph holds addresses, so it has arrays of its own: a call copies its inputs to them and its
results from them. Each thread has its own graph, for one stream, so calls need no lock.
"""

import threading
from typing import Any

from relaylite.planning.steps import Launch, Plan, Tally
from relaylite.planning.views import ARENA_SLOT
from relaylite.runtime.cuda import cublas
from relaylite.runtime.linking import Action, Frame, tallies
from relaylite.targets.cuda.launches import Matmul
from relaylite.values.session import Stats
from relaylite.values.spaces import Space

_FEWEST_LAUNCHES = 6
# A GPU moves about this much while Python starts one launch. With more, it is not kept waiting.
_BYTES_PER_LAUNCH = 4 << 20


def is_worth_replaying(plan: Plan) -> bool:
    if plan.symbols or not all(isinstance(step, Launch | Tally) for step in plan.steps):
        return False
    assert isinstance(plan.arena_bytes, int)
    launches = sum(isinstance(step, Launch) for step in plan.steps)
    nbytes = plan.arena_bytes + sum(view.buffer.nbytes for view in (*plan.inputs, *plan.results))
    return launches >= _FEWEST_LAUNCHES and nbytes <= launches * _BYTES_PER_LAUNCH


class Replay(threading.local):
    """A thread's first call launches the steps, which loads what they need. Its second records."""

    def __init__(self, space: Space, plan: Plan, steps: Action) -> None:
        self._space, self._steps, self._tallies = space, steps, tallies(plan.steps)
        used = {buffer.slot for step in plan.steps for buffer in step.buffers()}
        self._inputs, self._results = (
            [(view.buffer.slot, view.buffer.nbytes) for view in views if view.buffer.slot in used]
            for views in (plan.inputs, plan.results)
        )
        self._multiplies = any(
            isinstance(step, Launch) and isinstance(step.fields, Matmul) for step in plan.steps
        )
        self._stream: Any = None
        self._graph: Any = None
        self._arrays: dict[int, Any] = {}  # by slot
        self._workspace: Any = None

    def __call__(self, frame: Frame) -> bool | None:
        stream = self._space.xp.cuda.get_current_stream()
        if self._stream is None or self._stream.ptr != stream.ptr:
            self._stream = self._stream if self._graph else stream
            return self._steps(frame)
        if self._graph is None:
            self._record(frame)
        for slot, nbytes in self._inputs:
            self._arrays[slot].data.copy_from_device_async(frame.bases[slot].data, nbytes, stream)
        self._graph.launch(stream)
        for slot, nbytes in self._results:
            frame.bases[slot].data.copy_from_device_async(self._arrays[slot].data, nbytes, stream)
        frame.stats.kernels += self._tallies[0]
        frame.stats.skipped += self._tallies[1]
        return None

    def _record(self, frame: Frame) -> None:
        xp, handle = self._space.xp, None
        self._arrays = {slot: xp.empty(n, "uint8") for slot, n in (*self._inputs, *self._results)}
        self._arrays[ARENA_SLOT] = frame.bases[ARENA_SLOT]
        bases = [self._arrays.get(slot) for slot in range(len(frame.bases))]
        stream = xp.cuda.Stream(non_blocking=True)
        if self._multiplies:  # cuBLAS would otherwise allocate within the graph
            handle = cublas.Handle.of(self._space.device.index or 0)
            self._workspace = xp.empty(cublas.WORKSPACE_BYTES, "uint8")
            handle.use(stream.ptr, self._workspace.data.ptr)
        with stream:
            stream.begin_capture()
            try:
                self._steps(Frame(bases, frame.sizes, Stats()))
            finally:
                graph = stream.end_capture()
                if handle:
                    handle.use(self._stream.ptr)
        self._graph = graph
