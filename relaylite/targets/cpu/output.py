"""What was fused onto a kernel's result: the `Output` of output.h."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

from relaylite.ir.dtypes import DType
from relaylite.ir.nodes import Binding, Var
from relaylite.ir.types import TensorType
from relaylite.ops.binary import Add, Multiply
from relaylite.ops.lowered import RoundTo
from relaylite.ops.unary import Clip, Relu
from relaylite.planning.draft import BROADCAST_LATE, Draft
from relaylite.planning.maps import Map, call_of, is_reshape, values_read
from relaylite.planning.stages import Stage
from relaylite.planning.target import Unsupported
from relaylite.planning.views import View
from relaylite.targets.cpu import fields
from relaylite.targets.cpu.fields import element_format
from relaylite.targets.cpu.library import Library
from relaylite.targets.cpu.maps import MapLauncher

_NO_CLAMP = (-math.inf, math.inf)
# Sees a tensor of a kernel's result's shape as the kernel sees that result.
AsMatrices: TypeAlias = Callable[[View], fields.Matrices]


class Destination(NamedTuple):
    """Where a kernel's results go. `streams` are addends that they could take the place of."""

    output: fields.Output
    result: View
    writes: list[View]
    streams: list[View]


def _matrices(view: View) -> fields.Matrices:
    return fields.Matrices(view, view.strides[0], view.strides[1])


def plain_destination(out: View, result: View) -> Destination:
    """With nothing fused on. `out` is the result as (batch, row, column)."""
    return Destination(fields.Output(_matrices(out), None, None, *_NO_CLAMP, []), result, [out], [])


class Tail:
    """A map over a kernel's own results, which are the values of `source`."""

    def __init__(self, library: Library, map: Map, source: Var) -> None:
        self.compiled, self.source = MapLauncher(library, map), source

    def over(self, draft: Draft, stored: View) -> tuple[fields.Map, View]:
        """The `Map`, and its result. That takes the place of `stored` if it is as large."""
        root = draft.tensor(self.compiled.map.root)
        if math.prod(root.sizes) != stored.size:
            raise Unsupported(BROADCAST_LATE)
        draft.values[self.source] = draft.written_as(stored, draft.tensor(self.source).sizes)
        if root.dtype.size == stored.dtype.size:
            result = draft.written_as(stored, root.sizes)._replace(dtype=root.dtype)
        else:
            result = draft.allocate(root)
        return self.compiled.fields(draft, self.compiled.operands(draft), result), result


def _fits_registers(op: Clip) -> bool:
    """Of the bounds that are zeros, the kernels give the right sign only for a lower one of 0."""
    return op.a_max != 0 and (op.a_min != 0 or math.copysign(1, op.a_min) > 0)


class _Term(NamedTuple):
    """An addition or a multiplication by `operand`, which gives `result`."""

    operand: Var
    result: Var
    multiplies: bool
    rounds: bool = False


@dataclass
class _Phase:
    """Terms and then a clamp. With a `dtype`, it starts by rounding to that: a `Rounded`."""

    dtype: DType | None = None
    terms: list[_Term] = field(default_factory=list)
    clamp: tuple[float, float] = _NO_CLAMP

    def absorb(self, binding: Binding, source: Var, map: Map) -> bool:
        """Take on the operator that reads `source`, if it is of a kind that fits here."""
        call = call_of(binding)
        if self.clamp != _NO_CLAMP:
            return False
        match op := call.op:
            case Relu():
                self.clamp = 0.0, math.inf
            case Clip() if _fits_registers(op):
                self.clamp = float(op.a_min), float(op.a_max)
            case RoundTo() if op.dtype is self.dtype and self.terms:
                self.terms[-1] = self.terms[-1]._replace(rounds=True)
            case Add() | Multiply():
                [other] = [arg for arg in call.args if arg is not source]
                fits = self.dtype or (isinstance(op, Add) and len(self.terms) < fields.MAX_ADDENDS)
                varies_along_rows = other.tensor.shape[-1:] not in ((), (1,))
                if not (fits and varies_along_rows and any(v is other for v, _ in map.leaves)):
                    return False
                self.terms.append(_Term(other, binding.var, isinstance(op, Multiply)))
            case _:
                return False
        return True


class Epilogue:
    """Splits the operators after a stage's anchor into what an `Output` holds."""

    def __init__(self, library: Library, stage: Stage) -> None:
        assert stage.anchor is not None
        self.result, self.anchor, self.reached = stage.result, stage.anchor.var, stage.anchor.var
        self.in_registers = _Phase()
        self.rounded: _Phase | None = None
        self.tail = None
        if stage.after is None:
            return
        rest = list(stage.after.bindings)
        while (binding := self._only_reader(rest)) and self.absorb(binding, stage.after):
            rest.remove(binding)
            self.reached = binding.var
        if rest:
            self.tail = Tail(library, Map(rest, stage.result, stage.after.scalars), self.reached)

    def _only_reader(self, bindings: list[Binding]) -> Binding | None:
        readers = [b for b in bindings for var in values_read(b) if var is self.reached]
        return readers[0] if len(readers) == 1 else None

    def absorb(self, binding: Binding, map: Map) -> bool:
        """Take on the operator that reads what has been reached, if the kernel can."""
        if isinstance(op := call_of(binding).op, RoundTo) and not self.rounded:
            self.rounded = _Phase(op.dtype)
            return True
        phase = self.rounded or self.in_registers
        return is_reshape(binding) or phase.absorb(binding, self.reached, map)

    def requantization(self, draft: Draft, matrices: AsMatrices) -> fields.Requantization | None:
        return None

    def destination(
        self,
        draft: Draft,
        shape: tuple[int, ...],
        order: tuple[int, ...] = (0, 1, 2),
        is_transposed: bool = False,
    ) -> Destination:
        """For results of `shape`, which `order` transposes to (batch, row, column).

        With `is_transposed`, the stage's value is a transposition of what the kernel stores.
        """
        if math.prod(draft.tensor(self.reached).sizes) != math.prod(shape):
            raise Unsupported(BROADCAST_LATE)

        def matrices(view: View) -> View:
            return draft.with_adjacent_columns(draft.reshaped(view, shape)).transposed(order)

        def operand(term: _Term) -> View:
            return matrices(draft.view(term.operand).broadcast_to(draft.tensor(term.result).sizes))

        addends = [operand(term) for term in self.in_registers.terms]
        rounded = None
        if (phase := self.rounded) and phase.dtype:
            terms = [
                fields.Term(s.multiplies, s.rounds, _matrices(operand(s))) for s in phase.terms
            ]
            rounded = fields.Rounded(element_format(phase.dtype), *phase.clamp, terms)
        type = TensorType(draft.tensor(self.reached).shape, self.reached.tensor.dtype)
        if self.tail or is_transposed:
            stored = draft.allocate(type)
        else:
            stored = draft.allocate_result(self.result, shape)
        out = draft.written_as(stored, shape).transposed(order)
        tail, result = self.tail.over(draft, stored) if self.tail else (None, stored)
        output = fields.Output(
            _matrices(out),
            rounded,
            tail,
            *self.in_registers.clamp,
            list(map(_matrices, addends)),
            self.requantization(draft, lambda view: _matrices(matrices(view))),
        )
        if self.tail:
            return Destination(output, result, [out, result], [])
        return Destination(output, result, [out], addends)
