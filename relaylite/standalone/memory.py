"""A built model's memory: the one file of its weights, and its workspace at the greatest sizes."""

import hashlib
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from relaylite.errors import Error
from relaylite.ir.guards import Traced, formula_of
from relaylite.limits import MAX_BUILT_WEIGHT_MIB, MAX_TENSOR_BYTES
from relaylite.planning.memory import ALIGNMENT
from relaylite.planning.steps import Launch, Plan, walk
from relaylite.planning.views import Buffer, View
from relaylite.standalone.model import Model
from relaylite.standalone.ranges import Box, range_of
from relaylite.targets.cpu.scratch import kernel_scratch, map_scratch
from relaylite.values.display import show_bytes

_SMALL_ALIGNMENT = 8


class WeightFile:
    """Constants in the order of their first use. Equal ones are stored once."""

    def __init__(self, is_small: bool) -> None:
        self.alignment = _SMALL_ALIGNMENT if is_small else ALIGNMENT
        self.pieces: list[bytes | memoryview] = []
        self.nbytes = 0
        self._offsets: dict[Buffer | bytes, int] = {}  # also by the digest of the values

    def offset_of(self, buffer: Buffer) -> int:
        if buffer not in self._offsets:
            data = np.ascontiguousarray(buffer.values()).reshape(-1).view("uint8").data
            digest = hashlib.sha256(data).digest()
            self._offsets[buffer] = self._offsets.setdefault(digest, self.nbytes)
            if self._offsets[buffer] == self.nbytes:
                self._append(data)
        return self._offsets[buffer]

    def _append(self, data: memoryview) -> None:
        self.pieces += [data, padding := bytes(-len(data) % self.alignment)]
        self.nbytes += len(data) + len(padding)
        if self.nbytes > MAX_BUILT_WEIGHT_MIB << 20:
            limit = f"{MAX_BUILT_WEIGHT_MIB:,} MiB"
            raise Error(f"the packed weights take more than {limit}, which linkers cannot reach")


class Workspace(NamedTuple):
    """The bytes of its three parts, which lie in this order."""

    arena: int
    kernel_scratch: int
    map_scratch: int


def box_of(model: Model, plan: Plan) -> Box:
    """The range of each name in a plan's formulas."""
    box = {symbol: (0, size.most) for symbol, size in zip(model.symbols, model.interface.sizes)}
    for name, offset in plan.rooms:
        box[name] = range_of(offset, box)
    return box


def _at_most(value: Any, box: Box) -> Any:
    """Fields, with each size as large as it gets."""
    if isinstance(value, Traced):
        return range_of(formula_of(value), box)[1]  # type: ignore[arg-type]
    if isinstance(value, View) or not isinstance(value, tuple | list):
        return value
    parts = [_at_most(part, box) for part in value]
    return value._make(parts) if hasattr(value, "_make") else parts


def _needs(model: Model) -> Iterator[tuple[int, int, int]]:
    panel, chunk = model.library.weights.panel_width, model.library.chunk
    for plan in model.plans:
        box = box_of(model, plan)
        yield range_of(plan.arena_bytes, box)[1], 0, 0
        for step in walk(plan.steps):
            if isinstance(step, Launch):
                fields = _at_most(step.fields, box)
                yield 0, kernel_scratch(fields, panel), map_scratch(fields, chunk)


def workspace_of(model: Model) -> Workspace:
    """It is never empty, so that C can declare it."""
    parts = [max(part) for part in zip((1, 0, 0), *_needs(model))]
    limit = 2**31 - 1 if model.machine.is_small else MAX_TENSOR_BYTES
    if sum(parts) > limit:
        raise Error(
            f"the workspace would take {show_bytes(sum(parts))}, of {show_bytes(limit)} at most"
        )
    return Workspace(*[part + -part % ALIGNMENT for part in parts])
