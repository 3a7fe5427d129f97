"""A straight run of kernels, whose sizes all follow from those of its inputs."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from relaylite.errors import Error
from relaylite.ir.nodes import Var
from relaylite.ir.operator import Array, OperandError
from relaylite.ir.types import TensorType, leaves, map_leaves, tensors_in, type_of
from relaylite.planning.groups import Kernel
from relaylite.planning.joins import find_shares
from relaylite.planning.planner import Planner, map_views
from relaylite.planning.views import Storage, View, views_in
from relaylite.runtime.backend import Backend
from relaylite.runtime.schedule import Schedule
from relaylite.values.session import Session
from relaylite.values.spaces import bare, to_host

# Schedules for this many sets of shapes are kept; the oldest makes room.
_KEPT_SCHEDULES = 128


class Segment:
    """Its value is that of its one output, or the tuple of several."""

    def __init__(
        self,
        backend: Backend,
        kernels: Sequence[Kernel],
        outputs: Sequence[Var],
        constants: Mapping[Var, NDArray[Any]],
    ) -> None:
        self.backend, self.kernels, self.outputs = backend, kernels, outputs
        self.hands_out = False
        defined = {kernel.var for kernel in kernels}
        taken = [arg for kernel in kernels for arg in kernel.args if arg not in defined]
        self.constants = {var: constants[var] for var in taken if var in constants}
        self.inputs = tuple(dict.fromkeys(var for var in taken if var not in constants))
        read = {var for kernel in kernels for var in kernel.reads()}
        self._is_read = [var in read for var in self.inputs for _ in tensors_in(var.type)]
        self._shares = find_shares(kernels)
        self._schedules: dict[object, Schedule] = {}
        self._static: Schedule | None = None
        for kernel in kernels:
            if not kernel.is_known:
                kernel.stages = backend.prepare(kernel.bindings, kernel.result)

    @property
    def is_flat(self) -> bool:
        """Whether the inputs are tensors, with no tuples among them."""
        return all(isinstance(var.type, TensorType) for var in self.inputs)

    def run(self, session: Session, values: Sequence[Any]) -> Any:
        space = self.backend.space
        try:
            with space.activate():
                arrays = list(self._opened(leaves(tuple(values))))
                result = self.schedule_for(values, arrays).run(session, arrays)
        except OperandError as error:
            raise Error(f"{self.kernels[0].name}: {error}", self.kernels[0].span) from None
        return map_leaves(space.wrap, result)

    def run_on_host(self, session: Session, arrays: list[Array]) -> Any:
        """`run`, for a flat segment with static shapes: as short a way as there is."""
        for index, array in enumerate(arrays):
            if type(array) is not np.ndarray or not array.flags.carray:
                arrays[index] = self.backend.readable(to_host(array))
        if self._static is None:
            self._static = self._plan(arrays)
        return self._static.run(session, arrays)

    def run_on_device(self, session: Session, tensors: list[Array]) -> Any:
        """`run_on_host`, for a GPU."""
        backend = self.backend
        with backend.space.activate():
            arrays = [backend.readable(backend.space.adopt(tensor)) for tensor in tensors]
            if self._static is None:
                self._static = self._plan(arrays)
            return self._static.run(session, arrays)

    def _opened(self, tensors: Sequence[Any]) -> Iterator[Array]:
        backend = self.backend
        for tensor, is_read in zip(tensors, self._is_read):
            yield backend.readable(backend.space.open(tensor)) if is_read else bare(tensor)

    def schedule_for(self, values: Sequence[Any], arrays: Sequence[Array]) -> Schedule:
        """`arrays` are the tensors within `values`."""
        key = tuple([array.shape for array in arrays])
        if (schedule := self._schedules.get(key)) is None:
            schedule = self._schedules[key] = self._plan(values)
            for oldest in list(self._schedules)[:-_KEPT_SCHEDULES]:
                self._schedules.pop(oldest, None)
        return schedule

    def _plan(self, values: Sequence[Any]) -> Schedule:
        plan = Planner(self.backend, self._shares)
        inputs = map_views(lambda type: View.whole(Storage.INPUT, type), type_of(tuple(values)))
        for var, value in zip(self.inputs, inputs):
            plan.give(var, value)
        for var, array in self.constants.items():
            plan.give(var, self.backend.constant(array))
        for kernel in self.kernels:
            plan.add(kernel)
        outputs = tuple(plan.values[var] for var in self.outputs)
        output = outputs[0] if len(outputs) == 1 else outputs
        return Schedule(plan, views_in(inputs), output, self.hands_out)
