"""Choosing the steps of straight runs of groups.

Operators that only rearrange data become views and cost nothing here; whoever reads the view
follows its strides. Arithmetic on shapes becomes formulas. The others get a kernel, or else a call
of their array code.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from relaylite.errors import Diagnostic, Error, Span
from relaylite.interpreter.operators import failure
from relaylite.ir import elements
from relaylite.ir.dtypes import DType
from relaylite.ir.nodes import Apply, Binding, Constant, Project, Tuple, Var
from relaylite.ir.operator import Movement, Op, OperandError, require_allocatable
from relaylite.ir.propagation import type_of_expr
from relaylite.ir.types import (
    TensorType,
    TupleType,
    Type,
    leaves,
    map_leaves,
    nested_like,
    tensors_in,
)
from relaylite.ops.annotations import Annotation
from relaylite.ops.constructors import Arange, Measure, ShapeOf
from relaylite.ops.conversion import Cast
from relaylite.ops.joining import Concatenate
from relaylite.ops.sizes import is_exact_in_float, replaced
from relaylite.ops.specialise import DynamicOp
from relaylite.planning.catalog import Catalog
from relaylite.planning.draft import Draft
from relaylite.planning.groups import Group
from relaylite.planning.joins import Join, Share
from relaylite.planning.maps import call_of
from relaylite.planning.moves import MOVES, join
from relaylite.planning.segments import Segment
from relaylite.planning.stages import Stage
from relaylite.planning.steps import ArrayCode, Branch, Launch, Origin, Point, Tally, walk
from relaylite.planning.target import Choice, Unsupported, one_by_one
from relaylite.planning.views import Buffer, Known, Storage, View, views_in
from relaylite.values.sizes import size_mismatch

# A use of an alias keeps all that it may stand for alive, so chains of them are cut short.
_MOST_BEHIND = 8
EMPTY = "a tensor is empty"


def type_of_value(value: Any) -> Type:
    """The type of a view or a `Known`, or of tuples of them."""
    if type(value) is tuple:
        return TupleType(tuple([type_of_value(field) for field in value]))
    tensor: TensorType = value.type
    return tensor


def fallback_note(binding: Binding, reason: str) -> Diagnostic:
    text = f"{call_of(binding).op.name} runs on array code: {reason}"
    return Diagnostic(text, binding.span, "note")


class Planner(Draft):
    def __init__(self, segment: Segment, catalog: Catalog) -> None:
        super().__init__(segment.target)
        self.segment, self.catalog = segment, catalog
        self.shares: Mapping[Var, Share] = {}  # of the block at hand
        self.skippable: dict[Buffer, tuple[Branch, View]] = {}  # by alias, with its own result
        self._joined: dict[Join, View] = {}  # concatenations that have some parts in place
        # Of the group at hand: what it has turned out to do, other than its skippable steps.
        self._group: Group
        self._origin: Origin
        self._works = self._found_no_op = False

    def give(self, var: Var, value: Any) -> None:
        self.values[var], self.types[var] = value, type_of_value(value)

    def value(self, var: Var) -> Any:
        if var not in self.values:
            self.give(var, self.target.constant(self.catalog.constants[var]))
        return self.values[var]

    def require(
        self, var: Var, promised: Type, span: Span | None, names: dict[str, int] | None = None
    ) -> None:
        if problem := size_mismatch(self.types[var], promised, names):
            raise Error(f"{f'%{var.name}' if var.name else 'this value'}: {problem}", span)

    def add_group(self, group: Group) -> None:
        names: dict[str, int] = {}
        for param, arg in zip(group.params, group.args):
            self.values[param], self.types[param] = self.value(arg), self.types[arg]
            if param is not arg:
                self.require(param, param.type, group.span, names)
        is_known = group.var in self.segment.known
        for binding in group.bindings:
            self._infer(binding)
            if is_known or not group.calls:
                self._work_out(binding)
        if group.calls and not is_known:
            self._add_stages(group)
        var = group.var
        self.values[var], self.types[var] = self.values[group.result], self.types[group.result]
        if var is not group.result:
            self.require(var, group.result_type, group.span)
            self.require(var, var.type, group.span)

    def allocate_result(self, var: Var, matrices: tuple[int, ...]) -> View:
        """Its place within the concatenation that it is a part of, if the kernel can go there."""
        group, type = self._group, self.tensor(var)
        if var is not group.result or (share := self.shares.get(group.var)) is None:
            return self.allocate(type)
        whole = type.with_shape(replaced(type.shape, share.axis, share.total))
        joined = self._joined.setdefault(share.join, self.allocate(whole))
        part = joined.sliced(share.axis, share.start, type.sizes[share.axis])
        seen = part.reshaped(matrices) if joined.type == whole else None
        return part if seen and seen.strides[-1] == 1 else self.allocate(type)

    def _infer(self, binding: Binding) -> None:
        var, expr = binding.var, binding.expr
        if isinstance(expr, Constant):
            self.give(var, self.target.constant(expr.value))
        elif isinstance(expr, Apply):
            try:
                self.types[var] = self._infer_call(var, expr)
            except OperandError as error:
                raise failure(expr.op, error, binding.span) from None
        else:
            self.types[var] = type_of_expr(expr, self.types.__getitem__, lambda _: None) or var.type
        self.require(var, var.type, binding.span)

    def _infer_call(self, var: Var, call: Apply) -> Type:
        op = call.op
        read = [call.args[index] for index in op.host_operands]
        opened = _objects if isinstance(op, Arange) else self.on_host  # which need pin no float
        on_host = {var: map_leaves(opened, self.values[var]) for var in read}
        result = type_of_expr(call, self.types.__getitem__, on_host.get)
        assert result is not None
        if isinstance(op, DynamicOp):
            static = op.resolved(self.types[call.args[0]], [on_host[var] for var in read])
            return self._infer_call(var, Apply(static, tuple(op.remaining(call.args))))
        require_allocatable(result)
        self.calls[var] = call
        return result

    def _work_out(self, binding: Binding) -> None:
        """Give a binding its value without a step."""
        match expr := binding.expr:
            case Constant():
                return
            case Apply():
                try:
                    value = self._known_result(self.calls[binding.var], self.types[binding.var])
                except OperandError as error:
                    raise failure(expr.op, error, binding.span) from None
            case Tuple():
                value = tuple([self.values[arg] for arg in expr.args])
            case Project():
                value = self.values[expr.value][expr.index]
            case _:
                value = self.values[expr.operands[0]]
        self.values[binding.var] = value

    def _known_result(self, call: Apply, result: Type) -> Any:
        op, types = call.op, [self.types[arg] for arg in call.args]
        if isinstance(op, Measure):
            shape = self.tensor(call.args[0]).sizes
            found = elements.elements_of(shape if isinstance(op, ShapeOf) else math.prod(shape))
        elif elements.can_follow(op, types, result):
            found = elements.follow(op, self._known_operands(call, _objects), result)
        elif isinstance(op, Cast) and _stays_whole(self.values[call.args[0]], op.dtype):
            found = _objects(self.values[call.args[0]])
        else:
            with np.errstate(all="ignore"):
                found = op.evaluate(np, *self._known_operands(call, _pinned))
        return nested_like(result, list(map(self.known, leaves(found), tensors_in(result))))

    def _known_operands(self, call: Apply, read: Callable[[Any], Any]) -> list[Any]:
        return [
            nested_like(self.types[arg], [_placeholder(t) for t in tensors_in(self.types[arg])])
            if index in call.op.type_only_operands
            else map_leaves(read, self.values[arg])
            for index, arg in enumerate(call.args)
        ]

    def _add_stages(self, group: Group) -> None:
        operands, first = [self.types[arg] for arg in group.args], len(self.steps)
        origin = self._origin = Origin(group.name, group.span, operands, self.types[group.result])
        self._group, self._works, self._found_no_op = group, False, False
        reason = "its operands were to follow from shapes"
        for choice in (
            one_by_one(group.bindings, reason) if group.choices is None else group.choices
        ):
            self._add_stage(choice)
        branches = [step for step in self.steps[first:] if isinstance(step, Branch)]
        if len(branches) == 1 and not self._works:
            branches[0].then.append(Tally(True))
            branches[0].otherwise.append(Tally(False))
        elif branches or self._works or self._found_no_op:
            self.steps.append(Tally(not (branches or self._works)))
        for step in walk(self.steps[first:]):
            step.origin = origin

    def _add_stage(self, choice: Choice) -> None:
        [binding, *others] = choice.stage.bindings
        call = self.calls.get(binding.var)
        if others or call is None or not self._may_repeat(call, self.types[binding.var]):
            self._add_work(choice)
            return
        source, *indices = operands = tuple([self.view(arg) for arg in call.args])
        if all(view.is_constant for view in indices):  # inspected once, for any device
            if call.op.identity_by_value(source.type, *map(View.constant, indices)):
                self.values[binding.var] = self.reshaped(source, self.tensor(binding.var).sizes)
                self._found_no_op = True
                return
        elif self.target.inspects_indices and len(list(source.buffer.behind())) < _MOST_BEHIND:
            self._add_skippable(choice, call.op, operands)
            return
        self._add_work(choice)

    def _may_repeat(self, call: Apply, result: Type) -> bool:
        if type(call.op).identity_by_value is Op.identity_by_value:
            return False
        assert isinstance(result, TensorType)
        source = self.view(call.args[0])
        return source.is_contiguous and source.type.nbytes == result.nbytes != 0

    def _add_skippable(self, choice: Choice, op: Op, operands: tuple[View, ...]) -> None:
        """An operator that may turn out to repeat its first operand. Later steps read an alias.

        The operator writes only ever to its own buffer, and later steps only ever read through the
        alias, which every call sets anew. So no call can write to what an earlier one borrowed.
        """
        var, works = choice.stage.result, self._works
        flag = self.allocate(TensorType((), DType.BOOL))
        self.steps.append(self.target.inspect(op, operands, flag))
        with self.block() as otherwise:
            self._add_work(choice)
            own = self.contiguous(self.view(var))
        self.values[var] = alias = View.whole(Storage.ALIAS, own.type)
        alias.buffer.sources = (operands[0].buffer, own.buffer)
        otherwise.append(Point(alias.buffer, own))
        self.steps.append(branch := Branch(flag, [Point(alias.buffer, operands[0])], otherwise))
        self.skippable[alias.buffer], self._works = (branch, own), works

    def _add_work(self, choice: Choice) -> None:
        (stage, launcher), count = choice, len(self.steps)
        try:
            if isinstance(launcher, str):
                raise Unsupported(launcher)
            self._require_work(stage)
            self.values[stage.result], self._works = launcher(self), True
        except Unsupported as reason:
            del self.steps[count:]
            for binding in stage.bindings:
                if binding.var in self.calls:
                    self.values[binding.var] = self._without_kernel(binding, str(reason))
                else:
                    self._work_out(binding)

    def _require_work(self, stage: Stage) -> None:
        """Kernels are spared empty tensors, and operators that have nothing to do."""
        involved = [var for b in stage.bindings for var in (b.var, *b.expr.operands)]
        if any(0 in tensor.shape for var in involved for tensor in tensors_in(self.types[var])):
            raise Unsupported(EMPTY)
        if all(self._repeated(self.calls[b.var]) is not None for b in stage.bindings):
            raise Unsupported("it has nothing to do")

    def _repeated(self, call: Apply) -> int | None:
        if call.op.movement is Movement.RESHAPE:
            return 0
        return call.op.identity_by_shape(*[self.types[arg] for arg in call.args])

    def _without_kernel(self, binding: Binding, reason: str) -> Any:
        call, result = self.calls[binding.var], self.types[binding.var]
        op = call.op
        if isinstance(op, Annotation):
            return self.values[call.args[0]]
        if isinstance(op, Measure):
            return self._known_result(call, result)
        operands = self._operands(call)
        if (index := self._repeated(call)) is not None:
            self._found_no_op |= op.movement is not Movement.RESHAPE
            source = views_in(operands)[index]
            return nested_like(result, [self.reshaped(source, t.sizes) for t in tensors_in(result)])
        if joined := self._joined.pop((self._group.var, binding.var), None):
            assert isinstance(op, Concatenate)
            if joined.type == result:
                count = len(self.steps)
                join(self, operands[0], op.axis, joined)
                self._works |= len(self.steps) > count
                return joined
        self._works = True
        if move := MOVES.get(type(op)):
            try:
                return move(self, op, result, *operands)
            except Unsupported as refusal:
                reason = str(refusal)
        if (value := self.target.last_resort(self, binding)) is not None:
            return value
        self._origin.fallbacks.append(fallback_note(binding, reason))
        written = nested_like(result, list(map(self.allocate, tensors_in(result))))
        self.steps.append(ArrayCode(op, operands, written, result, binding.span))
        return written

    def name_faults(self, launch: Launch, binding: Binding, unread: Sequence[int] = ()) -> None:
        call, result = self.calls[binding.var], self.types[binding.var]
        launch.fault = ArrayCode(call.op, self._operands(call, unread), (), result, binding.span)
        launch.reads = [*launch.reads, *launch.fault.reads]

    def _operands(self, call: Apply, unread: Sequence[int] = ()) -> tuple[Any, ...]:
        """As array code takes them: views, but for what is not read from the device's memory."""
        operands = []
        for index, arg in enumerate(call.args):
            if index in (*call.op.type_only_operands, *unread):
                operands.append(nested_like(self.types[arg], list(tensors_in(self.types[arg]))))
            elif index in call.op.host_operands:
                operands.append(map_leaves(_for_host, self.values[arg]))
            else:
                operands.append(map_leaves(self.in_memory, self.values[arg]))
        return tuple(operands)


def _for_host(value: View | Known) -> Any:
    return value if isinstance(value, Known) else value.constant()


def _objects(value: View | Known) -> Any:
    return value.elements if isinstance(value, Known) else value.constant().astype(object)


def _stays_whole(value: View | Known, dtype: DType) -> bool:
    """Whether a cast makes floats of sizes that are small enough to be exact in them."""
    if not (isinstance(value, Known) and dtype.is_float) or dtype.is_half:
        return False
    return all(map(is_exact_in_float, value.elements.flat))


def _pinned(value: View | Known) -> Any:
    return Draft.on_host(value).astype(value.dtype.numpy)


def _placeholder(type: TensorType) -> Any:
    """An array of that type which takes no memory."""
    return np.broadcast_to(np.zeros((), type.dtype.numpy), tuple(map(int, type.sizes)))
