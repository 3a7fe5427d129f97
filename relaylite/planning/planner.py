"""Choosing the steps of a run of kernels, for one set of input shapes.

Operators that only rearrange data become views and cost nothing here; whoever reads the view
follows its strides. The others get a generated kernel, or else a call of their array code.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import numpy as np

from relaylite.errors import Error, Span
from relaylite.interpreter.operators import failure
from relaylite.ir.devices import HOST
from relaylite.ir.nodes import Alias, Apply, Binding, Constant, Project, Tuple, Var
from relaylite.ir.operator import Movement, Op, OperandError, require_allocatable
from relaylite.ir.types import TensorType, TupleType, Type, tensors_in, type_of
from relaylite.ops.annotations import Annotation
from relaylite.ops.joining import Concatenate
from relaylite.ops.sizes import replaced
from relaylite.ops.specialise import DynamicOp
from relaylite.planning.groups import Kernel
from relaylite.planning.joins import Join, Share
from relaylite.planning.stages import Stage
from relaylite.planning.steps import LibraryStep, SkippableStep
from relaylite.planning.views import Storage, View, views_in
from relaylite.runtime.backend import Backend, Launch, Plan, Unsupported
from relaylite.values.sizes import size_mismatch


@dataclass(eq=False)
class Outcome:
    """What became of one kernel: its steps are those from `first` up to the next kernel's."""

    kernel: Kernel
    first: int
    nbytes: int = 0
    works: bool = False  # whether it has anything to do, other than its skippable steps
    found_no_op: bool = False
    skippable: list[SkippableStep] = field(default_factory=list)


def map_views(change: Any, value: Any) -> Any:
    """Apply `change` to the views, or to the tensor types, within tuples."""
    if isinstance(value, View | TensorType):
        return change(value)
    fields = value.fields if isinstance(value, TupleType) else value
    return tuple([map_views(change, inner) for inner in fields])


def _placeholder(type: TensorType) -> Any:
    """An array of that type which takes no memory."""
    return np.broadcast_to(np.zeros((), type.dtype.numpy), type.sizes)


def _as_constants(value: Any) -> Any:
    if isinstance(value, tuple):
        return tuple([_as_constants(inner) for inner in value])
    return View.of_constant(value)


@lru_cache(maxsize=256)
def _result_type(op: Op, *operands: Type) -> Type:
    """Layers repeat, so a plan asks the same few questions many times."""
    require_allocatable(result := op.result_type(*operands))
    return result


class Planner(Plan):
    def __init__(self, backend: Backend, shares: Mapping[Var, Share]) -> None:
        super().__init__(backend)
        self._shares = shares
        self._joined: dict[Join, View] = {}  # concatenations that have some parts in place
        self.outcomes: list[Outcome] = []
        self._calls: dict[Var, Apply] = {}  # with dynamic operators made static

    def give(self, var: Var, value: Any) -> None:
        self.values[var], self.types[var] = value, _type_of_views(value)

    def add(self, kernel: Kernel) -> None:
        self.outcomes.append(outcome := Outcome(kernel, len(self.steps)))
        names: dict[str, int] = {}
        for param, arg in zip(kernel.params, kernel.args):
            if param is not arg:
                self.values[param], self.types[param] = self.values[arg], self.types[arg]
                self._require(param, param.type, kernel.span, names)
        for binding in kernel.bindings:
            self.types[binding.var] = self._infer(binding)
            self._require(binding.var, binding.var.type, binding.span)
            if kernel.is_known:
                self._compute_now(binding)
        for stage, launch in () if kernel.is_known else kernel.stages:
            self._add_stage(stage, launch, outcome)
        var = kernel.var
        self.values[var], self.types[var] = self.values[kernel.result], self.types[kernel.result]
        self._require(var, kernel.result_type, kernel.span)
        self._require(var, var.type, kernel.span)
        touched = [self.types[other] for other in (*kernel.args, var)]
        outcome.nbytes = sum(tensor.nbytes or 0 for type in touched for tensor in tensors_in(type))

    def allocate_result(self, var: Var, matrices: tuple[int, ...]) -> View:
        """Its place within the concatenation that it is a part of, if the kernel can go there."""
        kernel, type = self.outcomes[-1].kernel, self.tensor(var)
        if var is not kernel.result or (share := self._shares.get(kernel.var)) is None:
            return self.allocate(type)
        whole = type.with_shape(replaced(type.shape, share.axis, share.total))
        joined = self._joined.setdefault(share.join, self.allocate(whole))
        part = joined.sliced(share.axis, share.start, type.sizes[share.axis])
        seen = part.reshaped(matrices) if joined.type == whole else None
        return part if seen and seen.strides[-1] == 1 else self.allocate(type)

    def _require(
        self, var: Var, promised: Type, span: Span | None, names: dict[str, int] | None = None
    ) -> None:
        if problem := size_mismatch(self.types[var], promised, names):
            raise Error(f"{f'%{var.name}' if var.name else 'this value'}: {problem}", span)

    def _infer(self, binding: Binding) -> Type:
        match expr := binding.expr:
            case Apply():
                try:
                    return self._infer_call(binding.var, expr)
                except OperandError as error:
                    raise failure(expr.op, error, binding.span) from None
            case Constant():
                self.values[binding.var] = self.backend.constant(expr.value)
                return type_of(expr.value)
            case Tuple():
                return TupleType(tuple([self.types[arg] for arg in expr.args]))
            case Project() if isinstance(packed := self.types[expr.value], TupleType):
                return packed.fields[expr.index]
        return self.types[expr.operands[0]]

    def _infer_call(self, var: Var, call: Apply) -> Type:
        op, args = call.op, call.args
        result = _result_type(op, *[self.types[arg] for arg in args])
        if isinstance(op, DynamicOp):
            static = op.specialise(*[self.view(args[i]).constant() for i in op.host_operands])
            return self._infer_call(var, Apply(static, tuple(op.remaining(args))))
        if op.data_dependent:
            known = [
                self.view(a).constant() if i in op.host_operands else None
                for i, a in enumerate(args)
            ]
            require_allocatable(result := op.refine(result, known))
        self._calls[var] = call
        return result

    def _operands(self, call: Apply, known: bool = False) -> list[Any]:
        """Views, or arrays for what is not read from the device's memory."""
        operands = []
        for index, arg in enumerate(call.args):
            if index in call.op.type_only_operands:
                operands.append(map_views(_placeholder, self.types[arg]))
            elif known or index in call.op.host_operands:
                operands.append(map_views(View.constant, self.values[arg]))
            else:
                operands.append(self.values[arg])
        return operands

    def _compute_now(self, binding: Binding) -> None:
        if (call := self._calls.get(binding.var)) is None:
            self._forward(binding)
            return
        try:
            with np.errstate(all="ignore"):
                value = call.op.evaluate(np, *self._operands(call, known=True))
        except OperandError as error:
            raise failure(call.op, error, binding.span) from None
        self.values[binding.var] = _as_constants(value)

    def _forward(self, binding: Binding) -> None:
        match expr := binding.expr:
            case Tuple():
                self.values[binding.var] = tuple([self.values[arg] for arg in expr.args])
            case Project():
                self.values[binding.var] = self.values[expr.value][expr.index]
            case Alias():
                self.values[binding.var] = self.values[expr.value]

    def _add_stage(self, stage: Stage, launch: Launch | None, outcome: Outcome) -> None:
        if launch and self._suits_a_kernel(stage):
            count = len(self.steps)
            try:
                self.values[stage.result] = launch(self)
                outcome.works = True
                return
            except Unsupported:
                del self.steps[count:]
        for binding in stage.bindings:
            if call := self._calls.get(binding.var):
                self.values[binding.var] = self._library_value(binding, call, outcome)
            else:
                self._forward(binding)

    def _suits_a_kernel(self, stage: Stage) -> bool:
        """Generated kernels are spared empty tensors, and operators that have nothing to do."""
        involved = [var for b in stage.bindings for var in (b.var, *b.expr.operands)]
        if any(0 in tensor.shape for var in involved for tensor in tensors_in(self.types[var])):
            return False
        return any(self._repeated(self._calls[b.var]) is None for b in stage.bindings)

    def _repeated(self, call: Apply) -> int | None:
        if call.op.movement is Movement.RESHAPE:
            return 0
        return call.op.identity_by_shape(*[self.types[arg] for arg in call.args])

    def _library_value(self, binding: Binding, call: Apply, outcome: Outcome) -> Any:
        op, type = call.op, self.types[binding.var]
        if isinstance(op, Annotation):
            return self.values[call.args[0]]
        operands = self._operands(call)
        if (index := self._repeated(call)) is None and self._repeats_for_sure(op, operands, type):
            index = 0
        if index is not None:
            outcome.found_no_op |= op.movement is not Movement.RESHAPE
            source = views_in(tuple(operands))[index]
            return map_views(lambda tensor: self.reshaped(source, tensor.sizes), type)
        if op.movement is Movement.VIEW:
            outcome.works = True
            return _derived_views(op, operands)
        result = map_views(self.allocate, type)
        if isinstance(op, Concatenate):
            result = self._joined.get((outcome.kernel.var, binding.var), result)
            return self._join(operands[0], op.axis % len(result.shape), result, outcome)
        step = LibraryStep(self.backend.space.xp, op, operands, result, type, binding.span)
        if self._may_repeat(op, operands, type) and self.backend.space.device == HOST:
            outcome.skippable.append(skippable := SkippableStep(step))
            self.steps.append(skippable)
            return skippable.alias
        outcome.works = True
        self.steps.append(step)
        return result

    def _may_repeat(self, op: Op, operands: Sequence[Any], type: Type) -> bool:
        if op.__class__.identity_by_value is Op.identity_by_value:
            return False
        return bool(operands[0].is_contiguous and operands[0].type.nbytes == _nbytes(type))

    def _repeats_for_sure(self, op: Op, operands: Sequence[Any], type: Type) -> bool:
        """Constant indices are inspected once, for any device."""
        if not self._may_repeat(op, operands, type):
            return False
        if any(view.buffer.storage is not Storage.CONSTANT for view in operands[1:]):
            return False
        indices = [view.constant() for view in operands[1:]]
        return op.identity_by_value(_placeholder(operands[0].type), *indices)

    def _join(self, parts: Sequence[View], axis: int, result: View, outcome: Outcome) -> View:
        start = 0
        for part in parts:
            if part != (place := result.sliced(axis, start, part.shape[axis])):
                outcome.works = True
                self.copy(part, place)
            start += part.shape[axis]
        return result


def _type_of_views(value: Any) -> Type:
    if isinstance(value, View):
        return value.type
    return TupleType(tuple([_type_of_views(inner) for inner in value]))


def _nbytes(type: Type) -> int | None:
    return type.nbytes if isinstance(type, TensorType) else None


def _derived_views(op: Op, operands: Sequence[Any]) -> Any:
    """Run a view operator's own array code on a stand-in, and read the strides off the result."""
    source, *others = operands
    stand_in = source.stand_in()
    derived = op.compute(np, stand_in, *others)
    if isinstance(derived, tuple | list):
        return tuple([source.like(part, stand_in) for part in derived])
    return source.like(derived, stand_in)
