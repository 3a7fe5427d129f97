"""What was fused onto a kernel's result: the `Output` of output.h."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from relaylite.ir.dtypes import DType
from relaylite.ir.nodes import Binding, Var
from relaylite.ir.types import TensorType
from relaylite.ops.binary import Add, Multiply
from relaylite.ops.lowered import RoundTo
from relaylite.ops.unary import Clip, Relu
from relaylite.planning.maps import Loop, call_of, is_reshape, values_read
from relaylite.planning.stages import Stage
from relaylite.planning.views import View
from relaylite.runtime.backend import Plan, Unsupported
from relaylite.targets.cpu.library import Library
from relaylite.targets.cpu.maps import CompiledLoop
from relaylite.targets.cpu.native import NO_REF, Fields, element_format

_MAX_ADDENDS = 3  # as in output.h
_NO_CLAMP = (-math.inf, math.inf)


class Destination(NamedTuple):
    """Where a kernel's results go. `streams` are addends that they could take the place of."""

    fields: Fields
    result: View
    writes: list[View]
    streams: list[View]


def _matrices(view: View) -> Fields:
    return (view, *view.strides[:2])


def _output(
    out: View,
    rounded: Fields | int = 0,
    tail: Fields | int = 0,
    clamp: tuple[float, float] = _NO_CLAMP,
    addends: Sequence[View] = (),
) -> Fields:
    unused = [(NO_REF, 0, 0)] * (_MAX_ADDENDS - len(addends))
    return (_matrices(out), rounded, tail, *clamp, len(addends), *map(_matrices, addends), *unused)


def plain_destination(out: View, result: View) -> Destination:
    """With nothing fused on. `out` is the result as (batch, row, column)."""
    return Destination(_output(out), result, [out], [])


class Tail:
    """A loop over a kernel's own float32 results, which are the values of `source`."""

    def __init__(self, library: Library, loop: Loop, source: Var) -> None:
        self.compiled, self.source = CompiledLoop(library, loop), source

    def over(self, plan: Plan, stored: View) -> tuple[list[Fields], View]:
        """The `Loop`, and its result. That takes the place of `stored` if it is as large."""
        root = plan.tensor(self.compiled.loop.root)
        if math.prod(root.sizes) != stored.size:
            raise Unsupported
        plan.values[self.source] = plan.reshaped(stored, plan.tensor(self.source).sizes)
        if root.dtype.size == stored.dtype.size:
            result = plan.reshaped(stored, root.sizes)._replace(dtype=root.dtype)
        else:
            result = plan.allocate(root)
        return self.compiled.fields(plan, self.compiled.operands(plan), result), result


def _fits_registers(op: Clip) -> bool:
    """Of the bounds that are zeros, the kernels give the right sign only for a lower one of 0."""
    return op.a_max != 0 and (op.a_min != 0 or math.copysign(1, op.a_min) > 0)


class _Step(NamedTuple):
    """An addition or a multiplication by `operand`, which gives `result`."""

    operand: Var
    result: Var
    multiplies: bool
    rounds: bool = False


@dataclass
class _Phase:
    """Steps and then a clamp. With a `dtype`, it starts by rounding to that: a `Rounded`."""

    dtype: DType | None = None
    steps: list[_Step] = field(default_factory=list)
    clamp: tuple[float, float] = _NO_CLAMP

    def absorb(self, binding: Binding, source: Var, loop: Loop) -> bool:
        """Take on the operator that reads `source`, if it is of a kind that fits here."""
        call = call_of(binding)
        if self.clamp != _NO_CLAMP:
            return False
        match op := call.op:
            case Relu():
                self.clamp = 0.0, math.inf
            case Clip() if _fits_registers(op):
                self.clamp = float(op.a_min), float(op.a_max)
            case RoundTo() if op.dtype is self.dtype and self.steps:
                self.steps[-1] = self.steps[-1]._replace(rounds=True)
            case Add() | Multiply():
                [other] = [arg for arg in call.args if arg is not source]
                fits = self.dtype or (isinstance(op, Add) and len(self.steps) < _MAX_ADDENDS)
                varies_along_rows = other.tensor.shape[-1:] not in ((), (1,))
                if not (fits and varies_along_rows and any(v is other for v, _ in loop.leaves)):
                    return False
                self.steps.append(_Step(other, binding.var, isinstance(op, Multiply)))
            case _:
                return False
        return True


class Epilogue:
    """Splits the operators after a stage's anchor into what an `Output` holds."""

    def __init__(self, library: Library, stage: Stage) -> None:
        assert stage.anchor is not None
        self.result, self.reached = stage.result, stage.anchor.var
        self.in_registers = _Phase()
        self.rounded: _Phase | None = None
        self.tail = None
        if stage.after is None:
            return
        rest = list(stage.after.bindings)
        while (binding := self._only_reader(rest)) and self._absorb(binding, stage.after):
            rest.remove(binding)
            self.reached = binding.var
        if rest:
            self.tail = Tail(library, Loop(rest, stage.result, stage.after.scalars), self.reached)

    def _only_reader(self, bindings: list[Binding]) -> Binding | None:
        readers = [b for b in bindings for var in values_read(b) if var is self.reached]
        return readers[0] if len(readers) == 1 else None

    def _absorb(self, binding: Binding, loop: Loop) -> bool:
        if isinstance(op := call_of(binding).op, RoundTo) and not self.rounded:
            self.rounded = _Phase(op.dtype)
            return True
        phase = self.rounded or self.in_registers
        return is_reshape(binding) or phase.absorb(binding, self.reached, loop)

    def destination(
        self,
        plan: Plan,
        shape: tuple[int, ...],
        order: tuple[int, ...] = (0, 1, 2),
        is_transposed: bool = False,
    ) -> Destination:
        """For results of `shape`, which `order` transposes to (batch, row, column).

        With `is_transposed`, the stage's value is a transposition of what the kernel stores.
        """
        if math.prod(plan.tensor(self.reached).sizes) != math.prod(shape):
            raise Unsupported  # an open size has turned out to be broadcast

        def matrices(view: View) -> View:
            return plan.with_adjacent_columns(plan.reshaped(view, shape)).transposed(order)

        def operand(step: _Step) -> View:
            return matrices(plan.view(step.operand).broadcast_to(plan.tensor(step.result).sizes))

        addends = [operand(step) for step in self.in_registers.steps]
        rounded: Fields | int = 0
        if (phase := self.rounded) and phase.dtype:
            steps = [(s.multiplies, s.rounds, _matrices(operand(s))) for s in phase.steps]
            rounded = [element_format(phase.dtype), *phase.clamp, len(steps), *steps]
        type = TensorType(plan.tensor(self.reached).shape, self.reached.tensor.dtype)
        if self.tail or is_transposed:
            stored = plan.allocate(type)
        else:
            stored = plan.allocate_result(self.result, shape)
        out = matrices(stored)
        tail, result = self.tail.over(plan, stored) if self.tail else (0, stored)
        fields = _output(out, rounded, tail, self.in_registers.clamp, addends)
        if self.tail:
            return Destination(fields, result, [out, result], [])
        return Destination(fields, result, [out], addends)
