"""Recognising layer norm and softmax where they are spelled out, so that each is one kernel."""

from typing import TypeVar

import numpy as np

from relaylite.ir.dtypes import DType
from relaylite.ir.nodes import Program, Var, Vars
from relaylite.ir.operator import Op
from relaylite.ir.types import TensorType
from relaylite.ops.activations import LogSoftmax, Softmax
from relaylite.ops.binary import Add, Divide, Multiply, Subtract
from relaylite.ops.lowered import RowLogSoftmax, RowSoftmax
from relaylite.ops.normalization import LayerNorm
from relaylite.ops.reductions import Max, Mean, Reduction, Sum
from relaylite.ops.unary import Exp, Rsqrt, Sqrt
from relaylite.passes.base import Context, register
from relaylite.passes.lower.patterns import Lowering, either_way

ReductionT = TypeVar("ReductionT", bound=Reduction)


@register("lower.recognise-rows")
def lower_recognise_rows(program: Program, context: Context) -> Program:
    """Find layer norm and softmax in their decomposed forms."""
    return _Recogniser().run(program)


@register("lower.softmax")
def lower_softmax(program: Program, context: Context) -> Program:
    """Let softmax fuse with the scaling and the masking before it."""
    return _SoftmaxMarker().run(program)


class _SoftmaxMarker(Lowering):
    def lower(self, op: Op, args: Vars, result: TensorType) -> Var | None:
        if isinstance(op, Softmax):
            return self.apply(RowSoftmax(axis=op.axis), *args)
        return (
            self.apply(RowLogSoftmax(axis=op.axis), *args) if isinstance(op, LogSoftmax) else None
        )


class _Recogniser(Lowering):
    def lower(self, op: Op, args: Vars, result: TensorType) -> Var | None:
        if result.dtype is not DType.FLOAT32:
            return None  # in half precision each of the steps rounds
        if isinstance(op, Divide):
            return self._softmax(*args) or self._normalised(args[0], args[1], Sqrt)
        for left, right in either_way(args) if isinstance(op, Multiply | Add) else ():
            found = self._normalised(left, right, Rsqrt) if isinstance(op, Multiply) else None
            if found := found or self._with_vector(op, left, right):
                return found
        return None

    def _reduced(self, var: Var, kind: type[ReductionT]) -> tuple[Var, int] | None:
        """The operand and the axis, if the value is that reduction over one axis, which stays."""
        found = self.producer(var, kind)
        if not found or not found[0].keepdims:
            return None
        axes = found[0].axes(var.tensor.rank)
        return (found[1][0], axes[0]) if len(axes) == 1 else None

    def _less_its_own(self, var: Var, kind: type[ReductionT]) -> tuple[Var, int] | None:
        """x and the axis, if the value is x - reduction(x)."""
        found = self.producer(var, Subtract)
        reduced = self._reduced(found[1][1], kind) if found else None
        return reduced if found and reduced and reduced[0] is found[1][0] else None

    def _softmax(self, powers: Var, total: Var) -> Var | None:
        exp = self.producer(powers, Exp)
        source = self._less_its_own(exp[1][0], Max) if exp else None
        if source is None or self._reduced(total, Sum) != (powers, source[1]):
            return None
        return self.apply(Softmax(axis=source[1]), source[0])

    def _normalised(self, centred: Var, spread: Var, root: type[Sqrt | Rsqrt]) -> Var | None:
        """(x - mean(x)) with root(mean((x - mean(x))^2) + epsilon)."""
        source, rooted = self._less_its_own(centred, Mean), self.producer(spread, root)
        added = self.producer(rooted[1][0], Add) if rooted else None
        if source is None or added is None:
            return None
        data, axis = source
        length = data.tensor.shape[axis]
        for variance, addend in either_way(added[1]):
            epsilon = self.number(addend)
            if (
                epsilon is not None
                and isinstance(length, int)
                and self._is_variance(variance, source)
            ):
                unused = self.constant(np.broadcast_to(np.float32(0), length))
                norm = LayerNorm(axis=axis, epsilon=epsilon, scale=False, center=False)
                return self.apply(norm, data, unused, unused)
        return None

    def _is_variance(self, var: Var, source: tuple[Var, int]) -> bool:
        reduced = self._reduced(var, Mean)
        square = self.producer(reduced[0], Multiply) if reduced else None
        if not (reduced and square) or reduced[1] != source[1]:
            return False
        return all(self._less_its_own(factor, Mean) == source for factor in square[1])

    def _with_vector(self, op: Op, normalised: Var, vector: Var) -> Var | None:
        """Take a gain, and then an offset, into the layer norm before them."""
        if not (found := self.sole_producer(normalised, LayerNorm)):
            return None
        norm, (data, gamma, beta) = found
        is_last = norm.axis in (-1, data.tensor.rank - 1)
        if norm.center or not is_last or vector.type != gamma.type or not vector.tensor.is_static:
            return None
        if isinstance(op, Add):
            return self.apply(norm.replace(center=True), data, gamma, vector)
        return None if norm.scale else self.apply(norm.replace(scale=True), data, vector, beta)
