"""A plan while its steps are being chosen, as launchers see it."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import NDArray

from relaylite.ir.guards import Traced, surely_equal
from relaylite.ir.nodes import Apply, Binding, Var
from relaylite.ir.types import TensorType, Type
from relaylite.planning.maps import Map
from relaylite.planning.steps import Launch, Origin, Step, walk
from relaylite.planning.target import Target, Unsupported
from relaylite.planning.views import Buffer, Known, Storage, View

BROADCAST_LATE = "an open size turned out to be broadcast, in the middle of its group"


class Draft:
    """`types` has the shapes of all variables so far, whose sizes may be traced.

    `values` has a view, a `Known` or tuples of them for those that are not inside a map. `calls`
    has the operator calls, with dynamic operators made static.
    """

    def __init__(self, target: Target) -> None:
        self.target = target
        self.steps: list[Step] = []  # of the innermost block
        self.fills: list[Step] = []  # these go first, so that every block can rely on them
        self.types: dict[Var, Type] = {}
        self.values: dict[Var, Any] = {}
        self.calls: dict[Var, Apply] = {}
        self._fresh: set[Buffer] = set()  # allocated in the innermost block
        self._filled: dict[int, tuple[Known, View]] = {}

    def tensor(self, var: Var) -> TensorType:
        type = self.types[var]
        assert isinstance(type, TensorType)
        return type

    def view(self, var: Var) -> View:
        return self.in_memory(self.values[var])

    def in_memory(self, value: View | Known) -> View:
        if isinstance(value, View):
            return value
        if id(value) not in self._filled:
            self._filled[id(value)] = value, (view := View.whole(Storage.ARENA, value.type))
            origin = Origin("sizes", None, [], view.type)
            for step in self.target.fill(value, view):
                step.origin = origin
                self.fills.append(step)
        return self._filled[id(value)][1]

    @staticmethod
    def on_host(value: View | Known) -> NDArray[Any]:
        """The elements of a constant or of a `Known`, as objects if any is traced.

        Floats are pinned, since arithmetic on traced sizes is that of integers.
        """
        if isinstance(value, View):
            return value.constant()
        return value.elements.astype(value.dtype.numpy) if value.dtype.is_float else value.elements

    @staticmethod
    def known(elements: NDArray[Any], type: TensorType) -> View | Known:
        if any(isinstance(element, Traced) for element in elements.flat):
            return Known(elements, type.dtype)
        return View.of_constant(np.asarray(elements).astype(type.dtype.numpy))

    def allocate(self, type: TensorType) -> View:
        self._fresh.add((view := View.whole(Storage.ARENA, type)).buffer)
        return view

    def allocate_result(self, var: Var, matrices: tuple[int, ...]) -> View:
        """Room for a stage's result, seen as `matrices` by a kernel that can skip between rows."""
        return self.allocate(self.tensor(var))

    def name_faults(self, launch: Launch, binding: Binding, unread: Sequence[int] = ()) -> None:
        """If the kernel reports a fault, have the operator's array code say what is wrong.

        Of the `unread` operands that gets only the types, so that they need not be kept.
        """
        raise NotImplementedError

    def launch(
        self, kernel: str, fields: Any, writes: Sequence[View], streams: Sequence[View] = ()
    ) -> Launch:
        self.steps.append(launch := Launch(kernel, fields, writes, streams))
        return launch

    def copy(self, source: View, target: View) -> View:
        if target.size:
            self.steps.append(self.target.copy(source.broadcast_to(target.shape), target))
        return target

    def contiguous(self, view: View) -> View:
        return view if view.is_contiguous else self.copy(view, self.allocate(view.type))

    def reshaped(self, view: View, shape: tuple[int, ...]) -> View:
        """A view if strides can say it, and otherwise a copy."""
        result = view.reshaped(shape) or self.contiguous(view).reshaped(shape)
        assert result is not None
        return result

    @staticmethod
    def written_as(view: View, shape: tuple[int, ...]) -> View:
        """`reshaped`, for what a kernel is yet to write: a copy would not get the results."""
        if (result := view.reshaped(shape)) is None:
            raise Unsupported("its result does not lie as its kernel writes it")
        return result

    def with_adjacent_columns(self, view: View) -> View:
        """The view if its last axis has stride 1, and otherwise a copy."""
        is_adjacent = surely_equal(view.strides[-1], 1) or surely_equal(view.shape[-1], 1)
        return view if is_adjacent else self.contiguous(view)

    def leaves_of(self, map: Map) -> list[View]:
        """A map's operands, each with as many elements as its root and in the same order."""
        size = math.prod(self.tensor(map.root).sizes)
        views = [self.view(var).broadcast_to(self.tensor(frame).sizes) for var, frame in map.leaves]
        if any(view.size != size for view in views):
            raise Unsupported(BROADCAST_LATE)
        return views

    @contextmanager
    def block(self) -> Iterator[list[Step]]:
        """Collect the steps of a branch or of a loop's body."""
        outer = self.steps, self._fresh
        self.steps, self._fresh = [], set()
        try:
            yield self.steps
        finally:
            self.steps, self._fresh = outer

    def deliver(self, pairs: Sequence[tuple[View, View]]) -> None:
        """End the block by giving each target its source's value, all at once.

        A source that this block computes is computed in its target instead, if nothing reads the
        target's old value by then.
        """
        pairs = [(source, target) for source, target in pairs if not source.coincides(target)]
        targets = {target.buffer for _, target in pairs}
        pairs = [
            (source, target)
            if targets.isdisjoint(source.buffer.behind())
            else (self.copy(source, self.allocate(source.type)), target)
            for source, target in pairs
        ]
        first, last = dict[Buffer, int](), dict[Buffer, int]()
        for index, step in enumerate(self.steps):
            for buffer in (buffer for inner in walk([step]) for buffer in inner.buffers()):
                first.setdefault(buffer, index)
                last[buffer] = index
        for source, target in pairs:
            born, read = first.get(source.buffer), last.get(target.buffer, -1)
            if born is not None and self._can_move(source, target, born, read):
                source.buffer.home = target.buffer
            else:
                self.copy(source, target)

    def _can_move(self, source: View, target: View, born: int, read: int) -> bool:
        buffer = source.buffer
        if buffer not in self._fresh or buffer.home or not source.fills_buffer:
            return False
        if not (target.fills_buffer and read <= born):
            return False
        step = self.steps[born]
        is_written = bool(step.writes) and step.writes[0].buffer is buffer and not step.blocks
        return read < born or (is_written and step.can_overwrite(target.buffer))
