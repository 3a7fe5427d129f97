"""Planning blocks, with their branches and loops.

Both need sizes that do not depend on the way taken. Where they do, or where some way ends in an
error that a call may never meet, the branch or the loop is `Refused`, and left to the interpreter.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from relaylite.errors import Diagnostic, Error
from relaylite.ir.dtypes import DType
from relaylite.ir.guards import example_of
from relaylite.ir.nodes import Binding, Block, Call, If, Var
from relaylite.ir.operator import OperandError, require_allocatable
from relaylite.ir.traversal import count_uses
from relaylite.ir.types import TensorType, Type, leaves, map_leaves
from relaylite.ops.lowered import Append
from relaylite.ops.sizes import replaced
from relaylite.passes.lower.recursion import While, is_invariant, last_binding
from relaylite.planning.catalog import Recursion
from relaylite.planning.joins import find_shares
from relaylite.planning.planner import Planner, type_of_value
from relaylite.planning.segments import is_counted
from relaylite.planning.steps import Branch, Cursor, Leave, Loop, Origin, Step, Tally, walk
from relaylite.planning.views import Storage, View
from relaylite.values.sizes import size_mismatch

# A loop of unknown length collects for so many turns at a time, or for so many bytes.
_CHUNK_TURNS, _CHUNK_BYTES = 1024, 1 << 20


class Refused(Exception):
    """A branch or a loop cannot be planned, for the reason in the message."""

    binding: Binding
    is_fault = False  # whether some way through it ends in an error, at these sizes

    @property
    def note(self) -> Diagnostic:
        what = "branch" if isinstance(self.binding.expr, If) else "loop"
        return Diagnostic(f"this {what} is interpreted: {self}", self.binding.span, "note")


@dataclass
class _Exit:
    """The views in which the ways through a branch, or out of a loop, leave its value."""

    value: Any = None


@dataclass
class _Turns:
    """A loop that is being planned. The keys are positions of its parameters."""

    loop: Recursion
    count: int | None
    promises: list[Type]  # of its result
    carried: dict[int, Any] = field(default_factory=dict)
    collected: dict[int, View] = field(default_factory=dict)
    cursors: list[Cursor] = field(default_factory=list)
    beginnings: list[tuple[View, View]] = field(default_factory=list)  # to copy before the loop


class BlockPlanner(Planner):
    def add_all(self, bindings: Sequence[Binding]) -> None:
        catalog, outer = self.catalog, self.shares
        bindings = [binding for binding in bindings if binding.var not in catalog.alone]
        groups = [catalog.groups[b.var] for b in bindings if b.var in catalog.groups]
        self.shares = find_shares(groups)
        for binding in bindings:
            if isinstance(expr := binding.expr, If):
                with self._control(binding, "if"):
                    self._bind(binding, self._branch(expr))
            elif isinstance(expr, Call) and (loop := catalog.loop_of(binding)):
                with self._control(binding, "loop"):
                    self._bind(binding, self._loop(expr, loop))
            else:
                self.add_group(catalog.group_of(binding))
        self.shares = outer

    def add_chunk(self, binding: Binding) -> tuple[Any, ...]:
        """Some turns of a collecting loop.

        Gives the turns that there is room for, those taken, and each parameter after them. One
        that collects has only the new pieces, and then unused room.
        """
        loop, call = self.catalog.loop_of(binding), binding.expr
        assert isinstance(call, Call)
        assert loop is not None
        form = loop.form
        assert form is not None
        with self._control(binding, "loop"):
            turns = self._enter(call, loop, None)
            with self.block() as body:
                self.add_all(form.head)
                with self.block() as turn:
                    self._turn(form, turns)
                leave: list[Step] = [Leave()]
                sides = (turn, leave) if form.goes_on else (leave, turn)
                self.steps.append(Branch(self._condition(form.condition), *sides))
            taken = self.allocate(TensorType((), DType.INT64))
            self.steps.append(Loop(body, turns.count, turns.cursors, taken))
        last = [self.values[param] for param in loop.function.params]
        room = View.of_constant(np.array(turns.count, "int64"))
        return room, taken, *[turns.collected.get(*pair) for pair in enumerate(last)]

    @contextmanager
    def _control(self, binding: Binding, name: str) -> Iterator[None]:
        """Steps that belong to no group are put down to the branch or the loop."""
        first = len(self.steps)
        try:
            yield
        except (Error, OperandError, Refused) as error:
            cause = error.diagnostics[0].message if isinstance(error, Error) else error
            (refusal := Refused(str(cause))).binding = binding
            refusal.is_fault = not isinstance(error, Refused) or error.is_fault
            raise refusal from None
        origin = Origin(name, binding.span, [], self.types.get(binding.var, binding.var.type))
        for step in walk(self.steps[first:]):
            step.origin = step.origin or origin

    def _bind(self, binding: Binding, value: Any) -> None:
        self.give(binding.var, value)
        self.require(binding.var, binding.var.type, binding.span)

    def _value_of(self, block: Block) -> Any:
        self.add_all(block.bindings)
        return self.value(block.result)

    def _condition(self, var: Var) -> View:
        return self.in_memory(self.value(var))

    def _decided(self, expr: If) -> Block | None:
        """The way that the sizes alone choose."""
        if expr.condition in self.segment.known or expr.condition in self.catalog.constants:
            return expr.then if self.on_host(self.value(expr.condition)).item() else expr.otherwise
        return None

    def _branch(self, expr: If) -> Any:
        if chosen := self._decided(expr):
            return self._value_of(chosen)
        exit, sides = _Exit(), []
        for block in expr.blocks:
            with self.block() as steps:
                self._leave(self._value_of(block), exit)
            sides.append(steps)
        self.steps.append(Branch(self._condition(expr.condition), *sides))
        return exit.value

    def _leave(self, value: Any, exit: _Exit) -> None:
        if exit.value is None:  # not by `allocate`, since these outlive the block at hand
            exit.value = map_leaves(lambda leaf: View.whole(Storage.ARENA, leaf.type), value)
        if type_of_value(value) != type_of_value(exit.value):
            raise Refused("the sizes of its result depend on the way taken")
        self.deliver(list(zip(map(self.in_memory, leaves(value)), leaves(exit.value))))

    def _loop(self, call: Call, loop: Recursion) -> Any:
        turns = self._enter(call, loop, self._count(call, loop))
        if loop.form and turns.count is not None:
            value = self._counted(loop.form, turns, turns.count)
        elif loop.collected:
            raise Refused("its counter does not reach its bound")
        else:
            with self.block() as body:
                self._tail(loop.function.body, turns, exit := _Exit())
            self.steps.append(Loop(body))
            if (value := exit.value) is None:
                raise Refused("it never ends")
        for promised in turns.promises:
            if problem := size_mismatch(type_of_value(value), promised):
                raise Refused(problem)
        return value

    def _count(self, call: Call, loop: Recursion) -> int | None:
        """The number of turns, if sizes decide it."""
        if loop.count is None or not is_counted(loop, call, self.catalog, self.segment.known):
            return None
        counter = call.args[loop.count.position]
        start, bound = (self.on_host(self.value(v)).item() for v in (counter, loop.count.bound))
        if (turns := loop.count.turns(start, bound)) is None:
            return None
        low, high = counter.tensor.dtype.bounds
        return turns if low <= start + turns * loop.count.step <= high and turns < 2**63 else None

    def _enter(self, call: Call, loop: Recursion, count: int | None) -> _Turns:
        function, names = loop.function, dict[str, int]()
        turns = _Turns(loop, count, [function.result_type, function.body.result.type])
        for position, (param, arg) in enumerate(zip(function.params, call.args)):
            value = self.value(arg)
            if not (position in loop.collected or is_invariant(function, loop.calls, position)):
                value = turns.carried[position] = map_leaves(self._own_copy, value)
            self.give(param, value)
            self.require(param, param.type, None, names)
        return turns

    def _own_copy(self, value: Any) -> View:
        return self.copy(self.in_memory(value), self.allocate(value.type))

    def _counted(self, form: While, turns: _Turns, count: int) -> Any:
        """The test is left out, and the way out follows the loop."""
        is_idle = count_uses(form.function.body)[form.condition] == 1
        head = [b for b in form.head if not (is_idle and b.var is form.condition)]
        if count > 0:
            with self.block() as body:
                self.add_all(head)
                self._turn(form, turns)
            for pair in turns.beginnings:
                self.copy(*pair)
            self.steps.append(Loop(body, count, turns.cursors))
            for position, whole in turns.collected.items():
                self.give(form.function.params[position], whole)
        self.add_all(head)
        return self._value_of(form.exit)

    def _tail(self, block: Block, turns: _Turns, exit: _Exit) -> None:
        """A block in tail position of a loop: each way through it goes round again, or leaves."""
        expr = last.expr if (last := last_binding(block)) else None
        if not (isinstance(expr, If) or expr in turns.loop.calls):
            self._leave(self._value_of(block), exit)
            self.steps.append(Leave())
            return
        self.add_all(block.bindings[:-1])
        turns.promises.append(block.result.type)
        if isinstance(expr, Call):
            self._go_round(expr, turns)
        elif isinstance(expr, If) and (chosen := self._decided(expr)):
            self._tail(chosen, turns, exit)
        elif isinstance(expr, If):
            sides = []
            for inner in expr.blocks:
                with self.block() as steps:
                    self._tail(inner, turns, exit)
                sides.append(steps)
            self.steps.append(Branch(self._condition(expr.condition), *sides))

    def _turn(self, form: While, turns: _Turns) -> None:
        appends = [collected.var for collected in turns.loop.collected.values()]
        self.add_all([b for b in form.turn.bindings[:-1] if b.var not in appends])
        turns.promises.append(form.turn.result.type)
        self._go_round(form.again, turns, self._collect(turns))

    def _go_round(
        self, call: Call, turns: _Turns, pieces: Sequence[tuple[View, View]] = ()
    ) -> None:
        pairs = list[tuple[View, View]]()
        for position, views in turns.carried.items():
            following = self.value(call.args[position])
            if type_of_value(following) != type_of_value(views):
                name = turns.loop.function.params[position].name
                raise Refused(f"the sizes of %{name} change from turn to turn")
            pairs += zip(map(self.in_memory, leaves(following)), leaves(views))
        self.deliver([*pairs, *pieces])

    def _collect(self, turns: _Turns) -> list[tuple[View, View]]:
        """Make room for all that the loop collects. Gives each turn's pieces, and their cursors."""
        found = {}
        for position, (_, append, args, span) in turns.loop.collected.items():
            start, piece = (self.in_memory(self.value(arg)) for arg in args)
            append.infer(start.type, piece.type)
            found[position] = append, start, piece
            self.steps.append(tally := Tally(False))
            tally.origin = Origin("concatenate", span, [], piece.type)
        is_whole = turns.count is not None
        if turns.count is None:
            nbytes = sum(example_of(piece.size * piece.dtype.size) for *_, piece in found.values())
            turns.count = max(1, min(_CHUNK_TURNS, _CHUNK_BYTES // max(nbytes, 1)))
        return [
            (piece, self._cursor(turns, position, op, start if is_whole else None, piece))
            for position, (op, start, piece) in found.items()
        ]

    def _cursor(
        self, turns: _Turns, position: int, append: Append, start: View | None, piece: View
    ) -> View:
        assert turns.count is not None
        axis = append.axis % len(piece.shape)
        had, length = start.shape[axis] if start else 0, piece.shape[axis]
        added = turns.count * length
        require_allocatable(type := piece.type.with_shape(replaced(piece.shape, axis, had + added)))
        whole = turns.collected[position] = View.whole(Storage.ARENA, type)
        if start:
            turns.beginnings.append((start, whole.sliced(axis, added * append.in_front, had)))
        first = whole.sliced(axis, added - length if append.in_front else had, length)
        (cursor := View.whole(Storage.CURSOR, piece.type)).buffer.sources = (whole.buffer,)
        stride = length * whole.strides[axis] * piece.dtype.size
        turns.cursors.append(Cursor(cursor.buffer, first, -stride if append.in_front else stride))
        return cursor._replace(strides=whole.strides)
