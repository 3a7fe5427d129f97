"""What was fused onto a kernel's result: the `Output` of output.h."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from relaylite.codegen.loops import Loop, call_of, is_reshape, values_read
from relaylite.codegen.stages import Stage
from relaylite.ir.nodes import Binding, Var
from relaylite.ir.types import TensorType
from relaylite.ops.binary import Add
from relaylite.ops.unary import Clip, Relu
from relaylite.runtime.backend import Plan, Unsupported
from relaylite.runtime.cpu.library import Library
from relaylite.runtime.cpu.loops import CompiledLoop
from relaylite.runtime.cpu.native import NO_REF, Fields
from relaylite.runtime.views import View

_MAX_ADDENDS = 3  # as in output.h
_NO_CLAMP = (-math.inf, math.inf)


class Destination(NamedTuple):
    """Where a kernel's results go. `streams` are addends that they could take the place of."""

    fields: Fields
    result: View
    writes: list[View]
    streams: list[View]


def _output(
    out: View, tail: Fields | int, clamp: tuple[float, float], addends: Sequence[View]
) -> Fields:
    return (
        *((out, *out.strides[:2]), tail, *clamp, len(addends)),
        *((addend, *addend.strides[:2]) for addend in addends),
        *[(NO_REF, 0, 0)] * (_MAX_ADDENDS - len(addends)),
    )


def plain_destination(out: View, result: View) -> Destination:
    """With nothing fused on. `out` is the result as (batch, row, column)."""
    return Destination(_output(out, 0, _NO_CLAMP, []), result, [out], [])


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


class Epilogue:
    """Splits the operators after a stage's anchor into addends, a clamp and a tail."""

    def __init__(self, library: Library, stage: Stage) -> None:
        assert stage.anchor is not None
        self.result, self.reached = stage.result, stage.anchor.var
        self.addends: list[tuple[Var, Var]] = []  # each with the sum that it goes into
        self.clamp = _NO_CLAMP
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
        call = call_of(binding)
        if is_reshape(binding):
            return True
        if self.clamp != _NO_CLAMP:
            return False
        if isinstance(call.op, Relu | Clip):
            low, high = (
                (0, math.inf) if isinstance(call.op, Relu) else (call.op.a_min, call.op.a_max)
            )
            self.clamp = float(low), float(high)
            return True
        if not isinstance(call.op, Add) or len(self.addends) == _MAX_ADDENDS:
            return False
        [other] = [arg for arg in call.args if arg is not self.reached]
        varies_along_rows = other.tensor.shape[-1:] not in ((), (1,))
        if varies_along_rows and any(leaf.var is other for leaf in loop.leaves):
            self.addends.append((other, binding.var))
            return True
        return False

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

        addends = [
            matrices(plan.view(var).broadcast_to(plan.tensor(total).sizes))
            for var, total in self.addends
        ]
        type = TensorType(plan.tensor(self.reached).shape, self.reached.tensor.dtype)
        if self.tail or is_transposed:
            stored = plan.allocate(type)
        else:
            stored = plan.allocate_result(self.result, shape)
        out = matrices(stored)
        tail, result = self.tail.over(plan, stored) if self.tail else (0, stored)
        fields = _output(out, tail, self.clamp, addends)
        if self.tail:
            return Destination(fields, result, [out, result], [])
        return Destination(fields, result, [out], addends)
