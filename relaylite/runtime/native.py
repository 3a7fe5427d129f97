"""Linking a plan for C: its steps become an image of words, which one call of C runs."""

import ctypes
import struct
import sys
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from relaylite.planning import steps as plans
from relaylite.planning.fields import Packer, Ref
from relaylite.planning.steps import Plan, Step
from relaylite.planning.views import ARENA_SLOT, CONSTANT_SLOT, Storage, View
from relaylite.runtime.cores import available_cores
from relaylite.runtime.executor import Executor
from relaylite.runtime.linking import Action, Frame, Linker, is_tally, tallies
from relaylite.runtime.toolchain import Toolchain, Unit
from relaylite.targets.cpu import fields
from relaylite.targets.cpu.source import LIBRARIES, amalgamate
from relaylite.targets.cpu.target import CpuTarget
from relaylite.values.spaces import Space

_OUT_OF_MEMORY = 2  # as in call.h
_FOR_EVER = 2**63 - 1
# What lies at an alias or a cursor, whose end only the views that are opened on it know.
_MEMORY = ctypes.c_char * (sys.maxsize >> 8)


def _address_of(function: Any) -> int:
    return ctypes.cast(function, ctypes.c_void_p).value or 0


@cache
def _python_api() -> bytes:
    """The `Api` of python.c. Reading addresses in C saves microseconds for each array."""
    offset, probe, api = object.__basicsize__, np.empty(1), ctypes.pythonapi
    assert ctypes.c_void_p.from_address(id(probe) + offset).value == probe.ctypes.data
    locks = api.PyEval_SaveThread, api.PyEval_RestoreThread
    functions = *locks, api.PyErr_CheckSignals, api.PyObject_CallFunction, api.Py_DecRef
    return struct.pack("6q", *map(_address_of, functions), offset)


class NativeExecutor(Executor):
    target: CpuTarget

    def __init__(self, space: Space, target: CpuTarget, threads: int | None) -> None:
        super().__init__(space, target)
        self.threads = threads
        self.libraries: list[ctypes.PyDLL] = []  # the core first
        self._addresses: dict[str | None, int] = {None: 0}

    def build(self) -> None:
        source = self.target.library.source
        core, *others = [files for name, files in LIBRARIES.items() if name in source.libraries]
        units = [
            Unit(amalgamate(files), contracts=True) for files in ([*core, "python.c"], *others)
        ]
        if generated := source.generated():
            units.append(Unit(generated, contracts=False))
        self.libraries = Toolchain().load(units)
        self.libraries[0].rl_start(_python_api())
        weights, traits = self.target.library.weights, ("rl_panel_width", "rl_quads")
        weights.panel_width, weights.quads = (
            ctypes.c_int64.in_dll(self.libraries[0], name).value for name in traits
        )

    def address(self, symbol: str | None) -> int:
        if symbol is not None and symbol not in self._addresses:
            owner = next(library for library in self.libraries if hasattr(library, symbol))
            self._addresses[symbol] = _address_of(getattr(owner, symbol))
        return self._addresses[symbol]


class _Image(Packer):
    def __init__(self, executor: NativeExecutor) -> None:
        super().__init__()
        self._executor = executor
        self.kept: list[Any] = []  # the constants that its words point to

    def ref(self, view: Ref) -> None:
        self.words.append(view.buffer.slot if view else CONSTANT_SLOT)
        if view is None:
            self.words.append(0)
        elif view.buffer.slot == CONSTANT_SLOT:
            self.kept.append(constant := self._executor.resident(view.buffer))
            self.number(constant.ctypes.data + view.offset * view.dtype.size)
        else:
            self.exact(view.byte_offset)

    def code(self, symbol: str | None) -> None:
        self.words.append(self._executor.address(symbol))


class _Instance:
    """A copy of an image, for one call at a time. C calls it to take a step of array code."""

    def __init__(self, linker: "NativeLinker") -> None:
        image, program = linker.image, linker.position
        self.words: NDArray[np.int64] = np.array(image.words, "int64")
        first = image.words[program + fields.Program._fields.index("slots") + 1]
        self._slots, self._linker = self.words[first:], linker
        self.words[image.pointers] = self.words.ctypes.data + 8 * self.words[image.pointers]
        self.program = ctypes.c_void_p(self.words.ctypes.data + 8 * program)
        self.counts = self.words[program:].data
        self.frame: Any = None

    def __call__(self, number: int) -> None:
        action, pointers, results = self._linker.host_steps[number]
        for slot in pointers:
            self.frame.bases[slot] = _MEMORY.from_address(int(self._slots[slot]))
        action(self.frame)
        for slot in results:  # array code may have put its own array there
            self._slots[slot] = self.frame.bases[slot].ctypes.data


class NativeLinker(Linker):
    executor: NativeExecutor

    def __init__(self, executor: NativeExecutor, plan: Plan, is_timed: bool = False) -> None:
        super().__init__(executor, plan, is_timed)
        self.image, self.position = _Image(executor), 0
        # Each with the slots of the aliases and cursors that it uses, and of its results.
        self.host_steps: list[tuple[Action, set[int], list[int]]] = []

    def link(self) -> Action:
        plan, image = self.plan, self.image
        block = image.place(self._native_block(plan.steps))
        arrays = ARENA_SLOT + 1 + len(plan.inputs) + len(plan.results)
        patches = [fields.Patch(word, self.table.position(size)) for word, size in image.sizes]
        slots, threads = [0] * (arrays + len(plan.pointers)), self.executor.threads
        self.position = len(image.words)
        image.place(
            fields.Program(
                0, 0, self.position, block, threads or available_cores(), arrays, slots, patches
            )
        )
        wanted = 1 + max((patch.size for patch in patches), default=-1)
        call, pack = self.executor.libraries[0].rl_call, struct.Struct(f"{arrays + wanted}q").pack
        instances = [_Instance(self)]

        def run(frame: Frame) -> None:
            try:
                instance = instances.pop()
            except IndexError:
                instance = _Instance(self)
            instance.frame = frame
            try:
                objects = map(id, frame.bases[ARENA_SLOT:arrays])
                status = call(instance.program, pack(id(instance), *objects, *frame.sizes[:wanted]))
                frame.stats.kernels += instance.counts[0]
                frame.stats.skipped += instance.counts[1]
            finally:
                instance.frame = None
                instances.append(instance)
            if status == _OUT_OF_MEMORY:
                raise MemoryError("no room for a kernel's scratch memory")
            assert not status, "a kernel found a fault that array code does not"

        return run

    def _native_block(self, steps: Sequence[Step]) -> fields.Block:
        kept = [step for step in steps if step in self.timed or not is_tally(step)]
        return fields.Block(*tallies(steps), list(map(self._timed_step, kept)))

    def _timed_step(self, step: Step) -> fields.Step:
        if step not in self.timed:
            return self._native_step(step)
        totals = View.of_constant(self.clocks[self.timed[step]])
        return fields.Step("rl_timed", fields.Timed(self._native_step(step), totals))

    def _native_step(self, step: Step) -> fields.Step:
        match step:
            case plans.Launch():
                launch = fields.Step(step.kernel, step.fields)
                if step.fault is None:
                    return launch
                return fields.Step("rl_checked", fields.Checked(launch, self._for_host(step.fault)))
            case plans.Point():
                return fields.Step("rl_point", fields.Point(step.buffer.slot, step.reads[0]))
            case plans.Branch():
                then, otherwise = map(self._native_block, step.blocks)
                return fields.Step("rl_branch", fields.Branch(step.reads[0], then, otherwise))
            case plans.Loop():
                turns = _FOR_EVER if step.turns is None else step.turns
                cursors = [fields.Cursor(c.buffer.slot, c.start, c.stride) for c in step.cursors]
                body, taken = self._native_block(step.body), next(iter(step.writes), None)
                return fields.Step("rl_loop", fields.Loop(body, turns, taken, cursors))
            case plans.Leave():
                return fields.Step("rl_leave", None)
            case plans.Tally():
                return fields.Step(None, None)
        return fields.Step("rl_host", self._for_host(step))

    def _for_host(self, step: Step) -> fields.HostStep:
        moving = (Storage.ALIAS, Storage.CURSOR)
        pointers = {buffer.slot for buffer in step.buffers() if buffer.storage in moving}
        results = [v.buffer.slot for v in step.writes if v.buffer.storage is Storage.RESULT]
        self.host_steps.append((self.action(step), pointers, results))
        return fields.HostStep(len(self.host_steps) - 1)
