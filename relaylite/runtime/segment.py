"""Calling a segment: finding a plan for its inputs' sizes, or making one."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from relaylite.errors import Diagnostic, Error
from relaylite.interpreter.machine import Action
from relaylite.ir.nodes import Call, Var
from relaylite.ir.operator import Array, OperandError
from relaylite.ir.types import leaves, map_leaves, tensors_in
from relaylite.limits import collector_paused
from relaylite.ops.lowered import Append
from relaylite.planning.catalog import Catalog
from relaylite.planning.segments import Segment
from relaylite.planning.steps import Plan
from relaylite.planning.tracing import Refusal, plan_segment
from relaylite.runtime.executor import Executor
from relaylite.runtime.linked import LinkedPlan
from relaylite.runtime.linking import Linker
from relaylite.runtime.sizes import Evaluator, Sizes, SizeTable
from relaylite.values.session import Session
from relaylite.values.spaces import bare, to_host

# Few programs need more than a few plans. Past this many, the one used longest ago makes room.
_KEPT_PLANS = 64


class Engine(NamedTuple):
    """What runs the plans of one device."""

    executor: Executor
    linker: Callable[[Any, Plan, bool], Linker]


class Unplanned(NamedTuple):
    """Stands for a plan where a branch or a loop is left to the interpreter."""

    evaluate: Evaluator
    refused: Var
    note: Diagnostic


class SegmentCall:
    """`interpreted` gives an action that runs the segment without planning one binding."""

    def __init__(
        self,
        segment: Segment,
        catalog: Catalog,
        engine: Engine,
        interpreted: Callable[[Var], Action],
    ) -> None:
        self.segment, self.hands_out = segment, False
        self._catalog, self._engine, self._interpreted = catalog, engine, interpreted
        self._space, self.readable = engine.executor.space, engine.executor.readable
        # A tensor of which only the shape matters may be on another device.
        read = set(catalog.taken_by(segment.bindings, only_read=True))
        self._is_read = [var in read for var in segment.inputs for _ in tensors_in(var.type)]
        self.plans: tuple[LinkedPlan | Unplanned, ...] = ()  # the latest first
        self._timed: tuple[LinkedPlan, LinkedPlan] | None = None

    def run(self, session: Session, values: Sequence[Any]) -> Any:
        with self._space.activate():
            result = self.run_arrays(session, list(self._opened(leaves(tuple(values)))))
        if isinstance(result, Unplanned):
            return self._interpreted(result.refused)(session, values)
        return map_leaves(self._space.wrap, result)

    def run_arrays(self, session: Session, arrays: Sequence[Array]) -> Any:
        """`run`, on arrays as kernels read them. It gives an `Unplanned` if there is no plan."""
        for plan in self.plans:
            if (sizes := plan.evaluate(arrays)) is not None:
                if plan is not self.plans[0]:
                    self._remember(plan)
                break
        else:
            plan, sizes = self._plan(arrays)
        if isinstance(plan, Unplanned):
            if session.profile is not None and plan.note not in session.notes:
                session.notes += (plan.note,)
            return plan
        if session.profile is not None:
            sizes = (plan := self._with_clocks(plan)).evaluate(arrays) or ()
        return plan.run(session, arrays, sizes)

    def _opened(self, tensors: Sequence[Any]) -> Iterator[Array]:
        try:
            for tensor, is_read in zip(tensors, self._is_read):
                yield self.readable(self._space.open(tensor)) if is_read else bare(tensor)
        except OperandError as error:
            raise Error(str(error), self.segment.bindings[0].span) from None

    def _remember(self, plan: LinkedPlan | Unplanned) -> None:
        self.plans = (plan, *[other for other in self.plans if other is not plan])[:_KEPT_PLANS]

    @collector_paused()
    def _plan(self, arrays: Sequence[Array]) -> tuple[LinkedPlan | Unplanned, Sizes]:
        shapes = [array.shape for array in arrays]
        plan: LinkedPlan | Unplanned
        found = plan_segment(self.segment, self._catalog, shapes, hands_out=self.hands_out)
        if isinstance(found, Refusal):
            evaluate = SizeTable().evaluator(found.symbols, found.guards)
            plan = Unplanned(evaluate, found.cause.binding.var, found.cause.note)
        else:
            plan = self._linked(found, False)
        self._remember(plan)
        sizes = plan.evaluate(arrays)
        assert sizes is not None, "a plan fits its own example"
        return plan, sizes

    def _linked(self, plan: Plan, is_timed: bool) -> LinkedPlan:
        executor, linker = self._engine
        return LinkedPlan(linker(executor, plan, is_timed), self.hands_out)

    def _with_clocks(self, plan: LinkedPlan) -> LinkedPlan:
        if self._timed is None or self._timed[0] is not plan:
            self._timed = plan, self._linked(plan.linker.plan, True)
        return self._timed[1]


class ChunkedCall(SegmentCall):
    """A loop that collects for as long as its data says. Its plan takes some turns at a time."""

    def run(self, session: Session, values: Sequence[Any]) -> Any:
        [binding], space = self.segment.bindings, self._space
        call = binding.expr
        assert isinstance(call, Call)
        collected, state = (
            self._catalog.loops[call.callee].collected,
            list(values[: len(call.args)]),
        )
        pieces: dict[int, list[Array]] = {position: [] for position in collected}
        with space.activate():
            while True:
                arrays = list(self._opened(leaves((*state, *values[len(state) :]))))
                if isinstance(result := self.run_arrays(session, arrays), Unplanned):
                    break
                room, taken, *last = result
                room, taken = int(to_host(room)), int(to_host(taken))
                for position, value in enumerate(last):
                    if position in pieces:
                        pieces[position].append(_used(collected[position].op, value, taken, room))
                    else:
                        state[position] = map_leaves(space.wrap, value)
                if taken < room:
                    break
            for position, new in pieces.items():
                append, parts = collected[position].op, [space.open(state[position]), *new]
                whole = space.xp.concatenate(parts[:: -1 if append.in_front else 1], append.axis)
                session.allocated(whole)
                state[position] = space.wrap(whole)
        return tuple(state)


def _used(append: Append, pieces: Array, taken: int, room: int) -> Array:
    length = pieces.shape[append.axis]
    used = length // room * taken
    part = slice(length - used, None) if append.in_front else slice(used)
    return pieces[(*[slice(None)] * (append.axis % pieces.ndim), part)]
