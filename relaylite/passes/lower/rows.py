"""Recognising norms and softmax where they are spelled out, so that each is one kernel."""

from typing import TypeVar

import numpy as np

from relaylite.ir.dtypes import DType
from relaylite.ir.nodes import Program, Var, Vars
from relaylite.ir.operator import Op
from relaylite.ir.types import TensorType
from relaylite.ops.activations import LogSoftmax, Softmax
from relaylite.ops.binary import Add, Divide, Multiply, Power, Subtract
from relaylite.ops.lowered import RmsNorm, RowLogSoftmax, RowSoftmax
from relaylite.ops.normalization import LayerNorm, Norm
from relaylite.ops.reductions import Max, Mean, Reduction, Sum
from relaylite.ops.unary import Exp, Rsqrt, Sqrt
from relaylite.passes.base import Context, register
from relaylite.passes.lower.patterns import Lowering, either_way

ReductionT = TypeVar("ReductionT", bound=Reduction)
_NORMS: tuple[type[Norm], ...] = (LayerNorm, RmsNorm)


@register("lower.recognise-rows")
def lower_recognise_rows(program: Program, context: Context) -> Program:
    """Find layer norm, RMS norm and softmax in their decomposed forms."""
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
            return self._softmax(*args) or self._normalised(args[0], self._under_root(args[1]))
        for left, right in either_way(args) if isinstance(op, Multiply | Add) else ():
            radicand = self._under_inverse_root(right) if isinstance(op, Multiply) else None
            if found := self._normalised(left, radicand) or self._with_vector(op, left, right):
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

    def _under_root(self, var: Var) -> Var | None:
        found = self.producer(var, Sqrt)
        return found[1][0] if found else None

    def _under_inverse_root(self, var: Var) -> Var | None:
        """x, if the value is rsqrt(x), 1 / sqrt(x) or power(x, -0.5)."""
        if divided := self.producer(var, Divide):
            one, root = divided[1]
            return self._under_root(root) if self.number(one, root.tensor.rank) == 1 else None
        if raised := self.producer(var, Power):
            base, exponent = raised[1]
            return base if self.number(exponent, base.tensor.rank) == -0.5 else None
        found = self.producer(var, Rsqrt)
        return found[1][0] if found else None

    def _normalised(self, data: Var, radicand: Var | None) -> Var | None:
        """`data` over the root of mean(data^2) + epsilon: a layer norm if it is x - mean(x)."""
        added = self.producer(radicand, Add) if radicand else None
        for mean, addend in either_way(added[1]) if added else ():
            epsilon, reduced = self.number(addend, mean.tensor.rank), self._reduced(mean, Mean)
            square = self.producer(reduced[0], Multiply) if reduced else None
            if epsilon is not None and reduced and square:
                return self._norm(data, square[1], reduced[1], epsilon)
        return None

    def _norm(self, data: Var, factors: Vars, axis: int, epsilon: float) -> Var | None:
        kind: type[Norm]
        source = self._less_its_own(data, Mean)
        is_centred = all(self._less_its_own(factor, Mean) == source for factor in factors)
        if source and source[1] == axis and is_centred:
            kind, data = LayerNorm, source[0]
        elif all(factor is data for factor in factors):
            kind = RmsNorm
        else:
            return None
        if not isinstance(length := data.tensor.shape[axis], int):
            return None
        unused = self.constant(np.broadcast_to(np.float32(0), length))
        norm = kind(axis=axis, epsilon=epsilon, scale=False, center=False)
        return self.apply(norm, data, unused, unused)

    def _with_vector(self, op: Op, normalised: Var, vector: Var) -> Var | None:
        """Take a gain, and then an offset, into the norm before them."""
        found = self.any_producer(normalised, _NORMS)
        if not found or self.use_count[normalised] > 1:
            return None
        norm, (data, gamma, beta) = found
        is_last = norm.axis in (-1, data.tensor.rank - 1)
        if norm.center or not is_last or vector.type != gamma.type or not vector.tensor.is_static:
            return None
        if isinstance(op, Add):
            return self.apply(norm.replace(center=True), data, gamma, vector)
        return None if norm.scale else self.apply(norm.replace(scale=True), data, vector, beta)
