"""Taking out of a loop what does not depend on its turn, and marking what it collects.

A product of the turn's own slice of an input, as a recurrent layer has, becomes a slice of one
large product. Only work that cannot fail is moved, since the loop may take no turn at all.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from numpy.typing import NDArray

from relaylite.ir.builder import Builder
from relaylite.ir.nodes import (
    Apply,
    Binding,
    Block,
    Constant,
    Function,
    If,
    Program,
    Project,
    Tuple,
    Var,
)
from relaylite.ir.operator import Fusion, Movement
from relaylite.ir.refinement import is_static
from relaylite.ir.rewrite import Rewriter
from relaylite.ir.traversal import all_bindings
from relaylite.ir.types import Dim, is_number, tensors_in
from relaylite.ops.binary import Add, Subtract
from relaylite.ops.constructors import Measure
from relaylite.ops.indexing import Take
from relaylite.ops.joining import Concatenate
from relaylite.ops.lowered import Append
from relaylite.ops.matmul import ByMatrix
from relaylite.ops.shapes import ExpandDims, Reshape, Transpose
from relaylite.ops.unary import Elementwise
from relaylite.passes.base import Context, register
from relaylite.passes.dead_code import without_dead_code
from relaylite.passes.lower.recursion import Count, While, count_of, self_calls
from relaylite.passes.sweep import pinned_values

# One large product is so much faster that it may do this many times the work of the turns.
_MOST_WASTE = 4


@register("lower.hoist")
def lower_hoist(program: Program, context: Context) -> Program:
    """Move what does not depend on a loop's turn in front of it, and mark what it collects."""
    if not any(isinstance(binding.expr, Function) for binding in all_bindings(program)):
        return program
    return without_dead_code(_Hoister(pinned_values(program)).run(program))


def _open_sizes(var: Var) -> list[Dim]:
    return [dim for tensor in tensors_in(var.type) for dim in tensor.shape if not is_number(dim)]


def _cannot_fail(binding: Binding, builder: Builder) -> bool:
    if binding.var.name is not None and not is_static(binding.var.type):
        return False  # its annotation may be a check
    if not isinstance(call := binding.expr, Apply):
        return isinstance(call, Constant | Tuple | Project) and binding.var.name is None
    if (op := call.op).data_dependent or op.host_operands or op.draws:
        return False
    if all(is_static(arg.type) for arg in call.args):
        if type(op) is Take:
            index = builder.value(call.args[1])
            return op.mode != "fast" or (index is not None and _is_within(op, call.args[0], index))
        reads_no_index = op.fusion <= Fusion.BROADCAST or op.movement is not Movement.NONE
        return reads_no_index or op.heavy or op.fusion is Fusion.REDUCE or type(op) is Concatenate
    # Open sizes are safe where they pass through from one operand, and so meet no other size.
    passes = isinstance(op, Elementwise | ByMatrix | Transpose | ExpandDims)
    opened = [dim for arg in call.args for dim in _open_sizes(arg)]
    is_sole = sum(not is_static(arg.type) for arg in call.args) == 1
    return isinstance(op, Measure) or (passes and is_sole and opened == _open_sizes(binding.var))


def _is_within(take: Take, data: Var, index: NDArray[Any]) -> bool:
    sizes = data.tensor.sizes
    size = math.prod(sizes) if take.axis is None else sizes[take.axis]
    return all(-size <= position < size for position in index.ravel().tolist())


class _Hoister(Rewriter):
    def __init__(self, pinned: set[Var]) -> None:
        super().__init__()
        self._pinned = pinned
        self._varying: set[Var] = set()  # in the loop at hand

    def rewrite(self, binding: Binding) -> Var | None:
        if not isinstance(function := binding.expr, Function):
            return None
        if not (loop := While.of(function, self_calls(function, {binding.var}))):
            return None
        self._varying = {binding.var, *function.params}
        count = count_of(loop, self._call_of, self.value)
        head, turn = (self._sifted(part, loop, count) for part in (loop.head, loop.turn.bindings))
        last, turn = function.body.bindings[-1], self._with_appends(turn, loop)
        blocks = Block((), tuple(turn), loop.turn.result), loop.exit
        test = If(loop.condition, *blocks[:: 1 if loop.goes_on else -1])
        body = Block(function.params, (*head, replace(last, expr=test)), last.var)
        return self.keep(replace(binding, expr=replace(function, body=body)))

    def _call_of(self, var: Var) -> Apply | None:
        return expr if isinstance(expr := self.definitions.get(var), Apply) else None

    def _sifted(
        self, bindings: Sequence[Binding], loop: While, count: Count | None
    ) -> list[Binding]:
        """The bindings that stay. The others go to the block under construction."""
        staying: list[Binding] = []
        for binding in bindings:
            self.span, is_free = binding.span, binding.var not in self._pinned
            if (
                is_free
                and self._varying.isdisjoint(binding.expr.operands)
                and _cannot_fail(binding, self)
            ):
                self.keep(binding)
                continue
            sliced = self._as_slice(binding, loop, count) if count and is_free else None
            staying += sliced or [binding]
            self._varying.update(inner.var for inner in sliced or [binding])
        return staying

    def _as_slice(self, binding: Binding, loop: While, count: Count) -> list[Binding] | None:
        """For dense(take(xs, i), w), with or without a reshape between: take(dense(xs, w), i)."""
        if not isinstance(call := binding.expr, Apply) or not isinstance(call.op, ByMatrix):
            return None
        (row, weight), result = call.args, binding.var.tensor
        if call.op.transposes()[0] or weight in self._varying or not weight.tensor.is_static:
            return None
        if (between := self._call_of(row)) and between.op.movement is Movement.RESHAPE:
            source = between.args[0].tensor
            if source.is_static and result.is_static and source.shape[-1:] == row.tensor.shape[-1:]:
                row = between.args[0]
        if not (taken := self.producer(row, Take)) or not self._walks(*taken, loop, count):
            return None
        take, (rows, index) = taken
        whole = self.apply(call.op, rows, weight)
        picked = Apply(take, (whole, index))
        if row is call.args[0]:
            return [replace(binding, expr=picked)]
        part = Var(None, take.result_type(whole.type, index.type))
        reshaped = Apply(Reshape(newshape=result.sizes, allowzero=True), (part,))
        return [Binding(part, picked, binding.span), replace(binding, expr=reshaped)]

    def _walks(self, take: Take, args: Sequence[Var], loop: While, count: Count) -> bool:
        """Whether the counter takes the rows of an invariant tensor in turn, and most of them."""
        (rows, index), counter = args, loop.function.params[count.position]
        *leading, depth = rows.tensor.shape or (None,)
        if rows in self._varying or not is_number(depth) or take.batch_dims or take.axis is None:
            return False
        if (axis := take.axis % rows.tensor.rank) == len(leading):
            return False
        shift = self._call_of(index)
        terms = shift.args if shift and isinstance(shift.op, Add | Subtract) else [index]
        varying = [arg for arg in terms if arg in self._varying]
        if index.tensor.shape or varying != [counter] or abs(count.step) > _MOST_WASTE:
            return False
        bound, length = self.value(count.bound), leading[axis]
        if bound is None or count.step < 0 or not is_number(length):
            return True
        return int(bound) * _MOST_WASTE >= length

    def _with_appends(self, turn: list[Binding], loop: While) -> list[Binding]:
        """`lower.append` for each concatenation that only makes a parameter longer."""
        uses, marked = loop.uses(), list[Binding]()
        follows = dict(zip(loop.again.args, loop.function.params))
        for binding in turn:
            joined, param = self.producer(binding.var, Concatenate), follows.get(binding.var)
            packed = self.definitions.get(joined[1][0]) if joined else None
            if joined and isinstance(packed, Tuple) and len(packed.args) > 1:
                is_alone = uses[binding.var] == uses[joined[1][0]] == 1
                if is_alone and param in (packed.args[0], packed.args[-1]) and uses[param] == 1:
                    marked += self._append(binding, joined[0], packed.args, param)
                    continue
            marked.append(binding)
        return marked

    def _append(
        self, binding: Binding, join: Concatenate, parts: Sequence[Var], param: Var
    ) -> list[Binding]:
        outer, self.bindings, self.span = self.bindings, [], binding.span
        others = [part for part in parts if part is not param]
        piece = others[0] if len(others) == 1 else self.apply(join, self.pack(*others))
        append = Append(axis=join.axis, in_front=param is not parts[0])
        self.keep(replace(binding, expr=Apply(append, (param, piece))))
        written, self.bindings = self.bindings, outer
        return written
