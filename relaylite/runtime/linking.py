"""Turning a plan's steps into actions that Python takes, with NumPy or CuPy."""

import itertools
import time
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from relaylite.interpreter.operators import failure
from relaylite.ir.guards import Traced
from relaylite.ir.operator import Array, Op, OperandError
from relaylite.ir.types import TensorType, leaves
from relaylite.ops.unary import Elementwise
from relaylite.planning import steps as plans
from relaylite.planning.steps import ArrayCode, Plan, Step
from relaylite.planning.views import CONSTANT_SLOT, Known, Storage, View
from relaylite.runtime.executor import Executor
from relaylite.runtime.sizes import Sizes, SizeTable
from relaylite.values.session import Stats, is_whole, owner
from relaylite.values.spaces import to_host


class Frame:
    """One call's arrays, by slot. It is dropped after the call, and every alias with it."""

    __slots__ = ("bases", "sizes", "stats")

    def __init__(self, bases: list[Array], sizes: Sizes, stats: Stats) -> None:
        self.bases, self.sizes, self.stats = bases, sizes, stats


# An action gives True to leave the innermost loop.
Action: TypeAlias = Callable[[Frame], bool | None]
Opener: TypeAlias = Callable[[Frame], Any]


class Linker:
    """With `is_timed`, each step but a branch or a loop adds to its row of `clocks`.

    That row has its seconds, and how often it was taken.
    """

    def __init__(self, executor: Executor, plan: Plan, is_timed: bool = False) -> None:
        self.executor, self.plan, self.table = executor, plan, SizeTable()
        walked = plans.walk(plan.steps) if is_timed else ()
        self.timed = {step: row for row, step in enumerate(s for s in walked if not s.blocks)}
        self.clocks = np.zeros((len(self.timed), 2))

    def link(self) -> Action:
        return self._block(self.plan.steps)

    def launch(self, step: plans.Launch) -> Action:
        raise NotImplementedError

    def opener(self, value: Any) -> Opener:
        """What gives a call's array for a view, a `Known` or a type; or tuples, for tuples.

        Traced sizes become numbers, and anything else stands for itself.
        """
        if type(value) is tuple:
            parts = list(map(self.opener, value))
            return lambda frame: tuple([part(frame) for part in parts])
        if isinstance(value, View):
            return self._view_opener(value)
        if isinstance(value, Known):
            read, dtype = self.table.reader(list(value.elements.flat)), value.dtype.numpy
            return lambda frame: np.array(read(frame.sizes), dtype).reshape(value.elements.shape)
        if isinstance(value, TensorType):
            shape, zero = self.table.reader(value.shape), np.zeros((), value.dtype.numpy)
            return lambda frame: np.broadcast_to(zero, shape(frame.sizes))
        if isinstance(value, Traced):
            number = self.table.reader([value])
            return lambda frame: number(frame.sizes)[0]
        return lambda _: value

    def _view_opener(self, view: View) -> Opener:
        array, dtype, slot = self.executor.array, view.dtype.numpy, view.buffer.slot
        shape, offset = self.table.reader(view.shape), self.table.reader([view.byte_offset])
        strides = self.table.reader([stride * dtype.itemsize for stride in view.strides])
        constant = self.executor.resident(view.buffer) if slot == CONSTANT_SLOT else None

        def open_view(frame: Frame) -> Array:
            base, sizes = frame.bases[slot] if constant is None else constant, frame.sizes
            return array(base, dtype, shape(sizes), strides(sizes), offset(sizes)[0])

        return open_view

    def _block(self, steps: Sequence[Step]) -> Action:
        ran, skipped = tallies(steps)
        actions = [self._timed(step) for step in steps if step in self.timed or not is_tally(step)]

        def run(frame: Frame) -> bool:
            frame.stats.kernels += ran
            frame.stats.skipped += skipped
            return any(action(frame) for action in actions)

        return run

    def _timed(self, step: Step) -> Action:
        action, synchronize = self.action(step), self.executor.space.synchronize
        if step not in self.timed:
            return action
        clock = self.clocks[self.timed[step]]

        def run(frame: Frame) -> bool | None:
            start = time.perf_counter()
            leaves_loop = action(frame)
            synchronize()
            clock[:] += (0 if is_tally(step) else time.perf_counter() - start), 1
            return leaves_loop

        return run

    def action(self, step: Step) -> Action:
        match step:
            case plans.Launch():
                return self.launch(step)
            case ArrayCode():
                return self._array_code(step)
            case plans.Copy():
                return _assigning(self.opener(step.writes[0]), self.opener(step.streams[0]))
            case plans.Fill():
                known, xp = self.opener(step.known), self.executor.space.xp
                return _assigning(self.opener(step.writes[0]), lambda f: xp.asarray(known(f)))
            case plans.Inspect():
                operands, op = self.opener(step.operands), step.op
                flag = self.opener(step.writes[0])
                return _assigning(flag, lambda frame: op.identity_by_value(*operands(frame)))
            case plans.Point():
                slot, target = step.buffer.slot, self.opener(step.reads[0])
                return lambda frame: frame.bases.__setitem__(slot, target(frame))
            case plans.Branch():
                holds, then, otherwise = self.opener(step.reads[0]), *map(self._block, step.blocks)
                return lambda frame: (then if to_host(holds(frame)) else otherwise)(frame)
            case plans.Loop():
                return self._loop(step)
        return lambda _: isinstance(step, plans.Leave)

    def _loop(self, loop: plans.Loop) -> Action:
        body, limit = self._block(loop.body), self.opener(loop.turns)
        taken, cursors = list(map(self.opener, loop.writes)), list(map(self._cursor, loop.cursors))

        def run(frame: Frame) -> None:
            turns = limit(frame)
            for turn in itertools.count():
                if turn == turns:
                    break
                for cursor in cursors:
                    cursor(frame, turn)
                if body(frame):
                    break
            for count in taken:
                count(frame)[...] = turn

        return run

    def _cursor(self, cursor: plans.Cursor) -> Callable[[Frame, int], None]:
        whole, array, byte = cursor.start.buffer, self.executor.array, np.dtype("uint8")
        read = self.table.reader(
            [whole.offset, whole.nbytes, cursor.start.byte_offset, cursor.stride]
        )

        def move(frame: Frame, turn: int) -> None:
            begin, nbytes, start, stride = read(frame.sizes)
            start += turn * stride
            rest = array(frame.bases[whole.slot], byte, (begin + nbytes - start,), (1,), start)
            frame.bases[cursor.buffer.slot] = rest

        return move

    def _array_code(self, step: ArrayCode) -> Action:
        xp, operands, operator = (
            self.executor.space.xp,
            self.opener(step.operands),
            self._op(step.op),
        )
        outs = list(map(self.opener, step.writes))
        ufunc = _ufunc(step)
        tries_in_place = outs and xp is np and type(step.op).compute_into is not Op.compute_into

        def run(frame: Frame) -> None:
            op, arrays = operator(frame), operands(frame)
            try:
                with np.errstate(all="ignore"):
                    if ufunc:
                        getattr(xp, ufunc)(*arrays, out=outs[0](frame))
                    elif not (tries_in_place and op.compute_into(outs[0](frame), *arrays)):
                        store(frame, op.evaluate_as(step.type, xp, *arrays), leaves(arrays))
            except (OperandError, MemoryError) as error:
                raise failure(op, error, step.span) from None

        def store(frame: Frame, result: Any, taken: list[Array]) -> None:
            for view, out, array in zip(step.writes, outs, leaves(result)):
                if view.buffer.storage is Storage.RESULT and _is_new(array, taken):
                    shape = frame.bases[view.buffer.slot].shape
                    frame.bases[view.buffer.slot] = (
                        array if array.shape == shape else array.reshape(shape)
                    )
                    taken.append(array)
                else:
                    out(frame)[...] = array

        return run

    def _op(self, op: Op) -> Callable[[Frame], Op]:
        """The operator with a call's numbers for its traced attributes."""
        attributes = {name: getattr(op, name) for name in op.fields()}
        traced = {
            name: self.opener(value)
            for name, value in attributes.items()
            if any(isinstance(leaf, Traced) for leaf in leaves(value))
        }
        if not traced:
            return lambda _: op
        return lambda frame: op.replace(**{name: value(frame) for name, value in traced.items()})


def is_tally(step: Step) -> bool:
    return isinstance(step, plans.Tally)


def tallies(steps: Sequence[Step]) -> tuple[int, int]:
    """The groups that a block runs, and those that it skips."""
    found = [step.is_skipped for step in steps if isinstance(step, plans.Tally)]
    return found.count(False), found.count(True)


def _assigning(target: Opener, source: Opener) -> Action:
    def assign(frame: Frame) -> None:
        target(frame)[...] = source(frame)

    return assign


def _ufunc(step: ArrayCode) -> str | None:
    """Half precision is computed in float32, which takes `evaluate`."""
    is_exact = not any(view.dtype.is_half for view in (*step.reads, *step.streams))
    return step.op.ufunc if isinstance(step.op, Elementwise) and is_exact else None


def _is_new(array: Array, others: Sequence[Array]) -> bool:
    """Whether an array is contiguous and has its memory to itself, so that it can be handed out."""
    return is_whole(array) and all(owner(array) is not owner(other) for other in others)
