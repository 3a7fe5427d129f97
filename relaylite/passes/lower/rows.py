"""Recognising norms and softmax where they are spelled out, so that each is one kernel."""

import numpy as np

from relaylite.ir.dtypes import DType
from relaylite.ir.nodes import Program, Var, Vars
from relaylite.ir.operator import Op
from relaylite.ir.types import TensorType
from relaylite.ops.activations import LogSoftmax, Softmax
from relaylite.ops.binary import Add, Divide, Multiply
from relaylite.ops.lowered import RmsNorm, RowLogSoftmax, RowSoftmax
from relaylite.ops.normalization import LayerNorm, Norm
from relaylite.ops.reductions import Reduction
from relaylite.ops.unary import Exp, Sqrt
from relaylite.passes.base import Context, register
from relaylite.passes.lower.patterns import Lowering, either_way

_INVERSE_ROOTS = ("rsqrt(%x)", "1f / sqrt(%x)", "power(%x, -0.5f)")
_CENTRED = "%mean = mean(%x, keepdims=True); %x - %mean"
_RADICAND = "%mean = mean(%a * %b, keepdims=True); %mean + %epsilon"
_LESS_ITS_PEAK = "%peak = max(%x, keepdims=True); %x - %peak"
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
            return self._softmax(*args) or self._normalised(args[0], self.operand(args[1], Sqrt))
        for left, right in either_way(args) if isinstance(op, Multiply | Add) else ():
            radicand = self._under_inverse_root(right) if isinstance(op, Multiply) else None
            if found := self._normalised(left, radicand) or self._with_vector(op, left, right):
                return found
        return None

    def _axis(self, var: Var) -> int | None:
        """That of the reduction that gave a value, if it has just one."""
        found = self.producer(var, Reduction)
        axes = found[0].axes(var.tensor.rank) if found else ()
        return axes[0] if len(axes) == 1 else None

    def _softmax(self, powers: Var, total: Var) -> Var | None:
        exponent = self.operand(powers, Exp)  # a pattern goes by name, and would miss `fast_exp`
        if not (exponent and (found := self.matched(_LESS_ITS_PEAK, exponent))):
            return None
        summed, axis = self.matched("sum(%powers, keepdims=True)", total), self._axis(found["peak"])
        if axis is None or not summed or (summed["powers"], self._axis(total)) != (powers, axis):
            return None
        return self.apply(Softmax(axis=axis), found["x"])

    def _under_inverse_root(self, var: Var) -> Var | None:
        matches = (self.matched(pattern, var) for pattern in _INVERSE_ROOTS)
        return next((found["x"] for found in matches if found), None)

    def _before_centring(self, var: Var, axis: int) -> Var | None:
        found = self.matched(_CENTRED, var)
        return found["x"] if found and self._axis(found["mean"]) == axis else None

    def _normalised(self, data: Var, radicand: Var | None) -> Var | None:
        """`data` over the root of mean(data^2) + epsilon: a layer norm if it is x - mean(x)."""
        if not (radicand and (found := self.matched(_RADICAND, radicand))):
            return None
        epsilon, axis = self.number(found["epsilon"], data.tensor.rank), self._axis(found["mean"])
        if epsilon is None or axis is None:
            return None
        kind: type[Norm] = RmsNorm
        factors, source = (found["a"], found["b"]), self._before_centring(data, axis)
        if source and all(self._before_centring(factor, axis) is source for factor in factors):
            kind, data = LayerNorm, source
        elif not all(factor is data for factor in factors):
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
