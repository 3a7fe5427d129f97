"""The back end of level 1, which only calls the array library, and the base of the others."""

import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from relaylite.ir.nodes import Binding, Constant, Var
from relaylite.ir.operator import Array
from relaylite.ir.types import TensorType, Type
from relaylite.planning.maps import Loop
from relaylite.planning.memory import ALIGNMENT
from relaylite.planning.stages import Stage
from relaylite.planning.steps import Action, CopyStep, Step
from relaylite.planning.views import Buffer, Storage, View
from relaylite.values.spaces import Space, bare


class Unsupported(Exception):
    """A generated kernel cannot take these shapes. The array library runs the stage instead."""


class Unavailable(Exception):
    """Kernels cannot be generated on this machine. The message says why."""


class Plan:
    """The steps for one set of input shapes, while they are being chosen.

    `types` has the real shapes of all variables so far, and `values` the views (or tuples of
    views) of those that are in memory.
    """

    def __init__(self, backend: "Backend") -> None:
        self.backend = backend
        self.steps: list[Step] = []
        self.types: dict[Var, Type] = {}
        self.values: dict[Var, Any] = {}

    def tensor(self, var: Var) -> TensorType:
        type = self.types[var]
        assert isinstance(type, TensorType)
        return type

    def view(self, var: Var) -> View:
        view = self.values[var]
        assert isinstance(view, View)
        return view

    def allocate(self, type: TensorType) -> View:
        return View.whole(Storage.ARENA, type)

    def copy(self, source: View, target: View) -> View:
        if target.size:
            self.steps.append(self.backend.copy_step(source.broadcast_to(target.shape), target))
        return target

    def contiguous(self, view: View) -> View:
        return view if view.is_contiguous else self.copy(view, self.allocate(view.type))

    def reshaped(self, view: View, shape: tuple[int, ...]) -> View:
        """A view if strides can say it, and otherwise a copy."""
        result = view.reshaped(shape) or self.contiguous(view).reshaped(shape)
        assert result is not None
        return result

    def with_adjacent_columns(self, view: View) -> View:
        """The view if its last axis has stride 1, and otherwise a copy."""
        return view if view.strides[-1] == 1 or view.shape[-1] == 1 else self.contiguous(view)

    def allocate_result(self, var: Var, matrices: tuple[int, ...]) -> View:
        """Room for a stage's result, seen as `matrices` by a kernel that can skip between rows."""
        return self.allocate(self.tensor(var))

    def leaves_of(self, loop: Loop) -> list[View]:
        """A loop's operands, each with as many elements as its root and in the same order."""
        size = math.prod(self.tensor(loop.root).sizes)
        views = [
            self.view(var).broadcast_to(self.tensor(frame).sizes) for var, frame in loop.leaves
        ]
        if any(view.size != size for view in views):
            raise Unsupported  # an open size has turned out to be broadcast, after a reshape
        return views


# Adds the steps of one stage to a plan, and returns the view (or views) of the stage's result.
Launch: TypeAlias = Callable[[Plan], Any]


class Backend:
    """Runs the segments of one executable in one memory space, and keeps their memory."""

    def __init__(self, space: Space) -> None:
        self.space = space
        self._constants: dict[int, View] = {}
        # One for each call that has been under way at the same time.
        self._arenas: list[Array] = []

    def prepare(
        self, bindings: Sequence[Binding], result: Var
    ) -> list[tuple[Stage, Launch | None]]:
        """A fused function's stages, each with its generated kernel if it has one."""
        return [(Stage([b], b), None) for b in bindings if not isinstance(b.expr, Constant)]

    def build(self) -> None:
        """Compile what `prepare` has generated."""

    def source(self) -> str:
        """What `prepare` has generated, as one file."""
        return ""

    def copy_step(self, source: View, target: View) -> Step:
        return CopyStep(source, target)

    def link(self, steps: Sequence[Step], slot_count: int) -> list[Action]:
        """What a call runs, now that every buffer has its place."""
        return [step.run for step in steps]

    def constant(self, array: NDArray[Any]) -> View:
        """The view of one of the program's constants, which all schedules share."""
        known = self._constants.get(id(array))
        return known or self._constants.setdefault(id(array), View.of_constant(array))

    def resident(self, buffer: Buffer) -> Array:
        """A constant as kernels read it. It is uploaded once."""
        if buffer.resident is None:
            assert buffer.constant is not None
            contiguous = np.require(buffer.constant, requirements=["C", "A"])
            buffer.resident = bare(self.space.keep(contiguous))
        return buffer.resident

    def array(self, bases: list[Array], view: View) -> Array:
        """A view as an array, given a call's arrays."""
        buffer = view.buffer
        return view.over(bases[buffer.slot] if buffer.slot >= 0 else self.resident(buffer))

    def readable(self, array: Array) -> Array:
        """An input as kernels read it."""
        flags = array.flags
        return array if flags.c_contiguous and flags.aligned else np.array(array, order="C")

    def new_arena(self, nbytes: int) -> Array:
        raw = np.empty(nbytes + ALIGNMENT, "uint8")
        return raw[-raw.ctypes.data % ALIGNMENT :][:nbytes]

    def take_arena(self, nbytes: int) -> Array:
        """An arena that no other call is using. Arenas grow, and are kept."""
        try:
            arena = self._arenas.pop()
        except IndexError:
            return self.new_arena(nbytes)
        if arena.size >= nbytes:
            return arena
        del arena
        return self.new_arena(nbytes)

    def return_arena(self, arena: Array) -> None:
        self._arenas.append(arena)
