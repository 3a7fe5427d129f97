"""Making the plan of a segment, from one example of its inputs' sizes."""

import keyword
from collections.abc import Sequence
from typing import Any, NamedTuple

from relaylite.errors import Error
from relaylite.ir.guards import Guard, Tracer
from relaylite.ir.types import Dim, TensorType, is_number, map_leaves, nested_like, tensors_in
from relaylite.limits import collector_paused
from relaylite.planning.catalog import Catalog
from relaylite.planning.control import BlockPlanner, Refused
from relaylite.planning.memory import place_in_arena
from relaylite.planning.segments import Segment
from relaylite.planning.steps import Loop, Origin, Plan, Point, Symbol, walk
from relaylite.planning.views import ARENA_SLOT, Known, Storage, View

Shapes = Sequence[Sequence[int]]


class Refusal(NamedTuple):
    """For sizes that pass the guards, one of a segment's branches or loops has no plan."""

    symbols: Sequence[Symbol]
    guards: Sequence[Guard]
    cause: Refused


def input_types(segment: Segment) -> list[TensorType]:
    return [tensor for var in segment.inputs for tensor in tensors_in(var.type)]


def plan_segment(
    segment: Segment, catalog: Catalog, shapes: Shapes, *, hands_out: bool = False
) -> Plan | Refusal:
    """`shapes` are those of the tensors among its inputs. Error if an operator refuses them.

    With `hands_out`, the outputs go to the caller, and so share memory with nothing. Otherwise an
    output may be a view of an input, a constant or another output, but never of the arena.
    """
    try:
        return trace(segment, catalog, shapes, Tracer(), hands_out)
    except Error:
        trace(segment, catalog, shapes, None, hands_out)  # fails alike, with numbers in its message
        raise


@collector_paused()
def trace(
    segment: Segment, catalog: Catalog, shapes: Shapes, tracer: Tracer | None, hands_out: bool
) -> Plan | Refusal:
    symbols, types = with_symbols(input_types(segment), shapes, tracer)
    inputs, planner = [View.whole(Storage.INPUT, t) for t in types], BlockPlanner(segment, catalog)
    remaining = iter(inputs)
    for var in segment.inputs:
        planner.give(var, nested_like(var.type, [next(remaining) for _ in tensors_in(var.type)]))
    try:
        output = _planned_output(planner, segment)
    except Refused as cause:
        return Refusal(symbols, list(tracer.guards) if tracer else [], cause.with_traceback(None))
    results = _Results(planner, hands_out)
    output = map_leaves(results.place, output)
    return _finished(planner, symbols, tracer or Tracer(), inputs, results.views, output)


def with_symbols(
    types: Sequence[TensorType], shapes: Shapes, tracer: Tracer | None
) -> tuple[list[Symbol], list[TensorType]]:
    """Sizes that have one name, and are equal in the example, get one symbol."""
    symbols, traced = list[Symbol](), dict[object, tuple[str, int]]()

    def size(dim: Dim, value: int, input: int, axis: int) -> int:
        if tracer is None or is_number(dim):
            return value
        if (key := (dim, value) if dim else (input, axis)) not in traced:
            name = dim if isinstance(dim, str) and _is_free(dim, tracer) else f"_size{len(traced)}"
            traced[key] = name, tracer.symbol(name, value)
        symbols.append(Symbol(traced[key][0], input, axis))
        return traced[key][1]

    return symbols, [
        type.with_shape(
            size(*pair, input, axis) for axis, pair in enumerate(zip(type.shape, shape))
        )
        for input, (type, shape) in enumerate(zip(types, shapes))
    ]


def _is_free(name: str, tracer: Tracer) -> bool:
    """Whether a user's name for a size can stand in generated code as it is."""
    is_plain = (
        name.isascii() and name.isidentifier() and not name.startswith("_") and len(name) < 40
    )
    return is_plain and not (keyword.iskeyword(name) or name == "max" or name in tracer.example)


def _planned_output(planner: BlockPlanner, segment: Segment) -> Any:
    planner.add_all(segment.borrowed)
    if segment.in_chunks:
        return planner.add_chunk(segment.bindings[0])
    planner.add_all(segment.bindings)
    outputs = tuple(map(planner.value, segment.outputs))
    return outputs[0] if len(outputs) == 1 else outputs


class _Results:
    """Takes outputs out of the arena."""

    def __init__(self, planner: BlockPlanner, hands_out: bool) -> None:
        self._planner, self._hands_out = planner, hands_out
        self.views: list[View] = []

    def place(self, value: View | Known) -> View:
        planner, first = self._planner, len(self._planner.steps)
        view = planner.in_memory(value)
        if view.buffer in planner.skippable and view.fills_buffer:
            view = self._unaliased(view)
        storage = view.buffer.storage
        if storage not in (Storage.ARENA, Storage.ALIAS) and not self._hands_out:
            return view
        if storage is not Storage.ARENA or not view.fills_buffer:
            view = planner.copy(view, planner.allocate(view.type))
        for step in planner.steps[first:]:
            step.origin = Origin("copy of a result", None, [view.type], view.type)
        view.buffer.storage = Storage.RESULT
        self.views.append(view)
        return view

    def _unaliased(self, alias: View) -> View:
        """A skipped operator copies its operand to its own buffer; one that runs need not."""
        branch, own = self._planner.skippable.pop(alias.buffer)
        if not own.fills_buffer:
            return alias
        with self._planner.block() as copies:
            self._planner.copy(own._replace(buffer=alias.buffer), own)
        for step in copies:
            step.origin = branch.origin
        branch.then += copies
        return alias._replace(buffer=own.buffer)


def _finished(
    planner: BlockPlanner,
    symbols: Sequence[Symbol],
    tracer: Tracer,
    inputs: Sequence[View],
    results: Sequence[View],
    output: Any,
) -> Plan:
    steps = [*planner.fills, *planner.steps]
    pointers = [step.buffer for step in walk(steps) if isinstance(step, Point)]
    pointers += [c.buffer for step in walk(steps) if isinstance(step, Loop) for c in step.cursors]
    pointers = list(dict.fromkeys(pointers))
    outside = [*(view.buffer for view in (*inputs, *results)), *pointers]
    for slot, buffer in enumerate(outside, ARENA_SLOT + 1):
        buffer.slot = slot
    arena = place_in_arena(steps)
    for buffer in {buffer for step in walk(steps) for buffer in step.buffers() if buffer.home}:
        home = next(other for other in buffer.behind() if other.home is None)
        buffer.slot, buffer.offset = home.slot, home.offset
    tracer.is_closed = True
    return Plan(symbols, list(tracer.guards), *arena, inputs, results, pointers, steps, output)
