"""The steps of a schedule, and the state of one call that they work on."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from relaylite.errors import Span
from relaylite.interpreter.operators import failure
from relaylite.ir.operator import Array, ArrayModule, Op, OperandError
from relaylite.ir.types import Type, leaves
from relaylite.ops.unary import Elementwise
from relaylite.planning.views import Storage, View, views_in
from relaylite.values.session import is_whole, owner


class Frame:
    """One call's arrays, by slot. It is dropped after the call, and every alias with it."""

    __slots__ = ("array", "bases", "skipped")

    def __init__(self, bases: list[Array], array: Callable[[list[Array], View], Array]) -> None:
        self.bases, self.array = bases, array
        self.skipped: list[Step] = []

    def open(self, value: Any) -> Any:
        """The arrays for a view, or for tuples of views. An array stands for itself."""
        if isinstance(value, View):
            return self.array(self.bases, value)
        return tuple([self.open(field) for field in value]) if isinstance(value, tuple) else value


Action = Callable[[Frame], None]


class Step:
    """Work on views. The memory plan knows a step only by these three lists.

    `streams` are further reads, which the step's one write may take the place of: the step is
    done with each of their positions before it writes that position.
    """

    def __init__(
        self, reads: Sequence[View], writes: Sequence[View], streams: Sequence[View] = ()
    ) -> None:
        self.reads, self.writes, self.streams = reads, writes, streams

    def run(self, frame: Frame) -> None:
        raise NotImplementedError


class CopyStep(Step):
    def __init__(self, source: View, target: View) -> None:
        super().__init__([source], [target])

    def run(self, frame: Frame) -> None:
        frame.open(self.writes[0])[...] = frame.open(self.reads[0])


class LibraryStep(Step):
    """An operator's array code. `operands` are views, or arrays that are known beforehand."""

    def __init__(
        self,
        xp: ArrayModule,
        op: Op,
        operands: Sequence[Any],
        result: Any,
        type: Type,
        span: Span | None,
    ) -> None:
        reads = views_in(tuple(operands))
        if isinstance(op, Elementwise):
            super().__init__([], views_in(result), streams=reads)
        else:
            super().__init__(reads, views_in(result))
        self.xp, self.op, self.operands, self.type, self.span = xp, op, tuple(operands), type, span
        exact = not any(view.dtype.is_half for view in reads)
        self._ufunc = op.ufunc if isinstance(op, Elementwise) and exact else None
        self._tries_in_place = xp is np and op.__class__.compute_into is not Op.compute_into

    def run(self, frame: Frame) -> None:
        operands = frame.open(self.operands)
        try:
            with np.errstate(all="ignore"):
                if self._ufunc:
                    getattr(self.xp, self._ufunc)(*operands, out=frame.open(self.writes[0]))
                elif not (self._tries_in_place and self._wrote_in_place(frame, operands)):
                    self._store(frame, self.op.evaluate_as(self.type, self.xp, *operands), operands)
        except (OperandError, MemoryError) as error:
            raise failure(self.op, error, self.span) from None

    def _wrote_in_place(self, frame: Frame, operands: Any) -> bool:
        return self.op.compute_into(frame.open(self.writes[0]), *operands)

    def _store(self, frame: Frame, result: Any, operands: Any) -> None:
        taken = leaves(operands)
        for view, array in zip(self.writes, leaves(result)):
            if view.buffer.storage is Storage.RESULT and _is_new(array, taken):
                frame.bases[view.buffer.slot] = array
                taken.append(array)
            else:
                frame.open(view)[...] = array


def _is_new(array: Array, others: Sequence[Array]) -> bool:
    """Whether an array is contiguous and has its memory to itself, so that it can be handed out."""
    return is_whole(array) and all(owner(array) is not owner(other) for other in others)


class SkippableStep(Step):
    """A step that may turn out to repeat its first operand. Later steps read `alias`.

    The step writes only ever to its own buffer, and later steps only ever read through the alias,
    which this step sets anew in every call. So no call can write to what an earlier one borrowed.
    """

    def __init__(self, step: LibraryStep) -> None:
        super().__init__(step.reads, step.writes)
        self.step, (self.source, self.own) = step, (step.reads[0], step.writes[0])
        self.alias = View.whole(Storage.ALIAS, self.own.type)
        self.alias.buffer.sources = (self.source.buffer, self.own.buffer)

    def run(self, frame: Frame) -> None:
        data, *others = frame.open(self.step.operands)
        if not self.step.op.identity_by_value(data, *others):
            self.step.run(frame)
            data = frame.open(self.own)
        else:
            frame.skipped.append(self)
            if self.own.buffer.storage is Storage.RESULT:  # which must not alias anything
                frame.open(self.own)[...] = data.reshape(self.own.shape)
        frame.bases[self.alias.buffer.slot] = data
