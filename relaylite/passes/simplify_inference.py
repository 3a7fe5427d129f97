"""Spelling out the norms and dropout in operators that fold and fuse."""

import numpy as np

from relaylite.ir.dtypes import DType
from relaylite.ir.nodes import Apply, Binding, Program, Var, Vars
from relaylite.ir.operator import OperandError
from relaylite.ops.activations import Dropout
from relaylite.ops.binary import Add, Divide, Maximum, Multiply, Subtract
from relaylite.ops.conversion import Cast, OnesLike
from relaylite.ops.normalization import (
    BatchNorm,
    GroupNorm,
    L2Normalize,
    LayerNorm,
    MeasuredNorm,
    Norm,
)
from relaylite.ops.reductions import Mean, Sum
from relaylite.ops.shapes import Reshape
from relaylite.ops.unary import Sqrt
from relaylite.passes.base import Context, register
from relaylite.passes.sweep import Sweep

# Entries of `newshape` that keep open sizes open.
_COPY, _COPY_REST, _MERGE, _SPLIT = 0, -2, -3, -4


@register("simplify-inference", "SimplifyInference")
def simplify_inference(program: Program, context: Context) -> Program:
    """Remove dropout, and write the batch, layer, instance, group and l2 norms as arithmetic."""
    return _Decomposer().run(program)


def _has_known_channels(op: Norm, args: Vars) -> bool:
    """A norm checks the lengths of its vectors, where arithmetic would broadcast a length of 1."""
    data, *vectors = [arg.tensor for arg in args]
    return isinstance(data.shape[op.axis], int) and all(vector.is_static for vector in vectors)


class _Decomposer(Sweep):
    def rewrite(self, binding: Binding) -> Var | None:
        try:
            return self._decompose(binding.expr) if isinstance(binding.expr, Apply) else None
        except OperandError:
            return None  # a group norm of no channels, or of the greatest rank

    def _decompose(self, expr: Apply) -> Var | None:
        match op := expr.op:
            case Dropout():
                return self.pack(expr.args[0], self.apply(OnesLike(), expr.args[0]))
            case BatchNorm() if _has_known_channels(op, expr.args):
                result = self._batch_norm(op, *map(self._widened, expr.args))
                return self.pack(self._like(result, expr.args[0]), *expr.args[3:])
            case MeasuredNorm() if _has_known_channels(op, expr.args):
                result = self._measured_norm(op, *map(self._widened, expr.args))
                return self._like(result, expr.args[0])
            case L2Normalize():
                return self._like(self._l2_norm(op, self._widened(expr.args[0])), expr.args[0])
        return None

    def _batch_norm(
        self, op: BatchNorm, data: Var, gamma: Var, beta: Var, mean: Var, variance: Var
    ) -> Var:
        gain = gamma if op.scale else self._number(1, data)
        scale = self.apply(Divide(), gain, self._deviation(variance, op.epsilon))
        offset = beta if op.center else self._number(0, data)
        shift = self.apply(Subtract(), offset, self.apply(Multiply(), mean, scale))
        scale, shift = self._along(scale, op.axis, data), self._along(shift, op.axis, data)
        return self.apply(Add(), self.apply(Multiply(), data, scale), shift)

    def _measured_norm(self, op: MeasuredNorm, data: Var, gamma: Var, beta: Var) -> Var:
        axis = op.axis % data.tensor.rank
        if isinstance(op, GroupNorm):
            leading = (_COPY,) * axis
            split = Reshape(newshape=(*leading, _SPLIT, op.num_groups, -1, _COPY_REST))
            groups = self._standardized(op, self.apply(split, data), axis)
            result = self.apply(Reshape(newshape=(*leading, _MERGE, _COPY_REST)), groups)
        else:
            result = self._standardized(op, data, axis)
        if op.scale:
            result = self.apply(Multiply(), result, self._along(gamma, axis, data))
        return self.apply(Add(), result, self._along(beta, axis, data)) if op.center else result

    def _standardized(self, op: MeasuredNorm, data: Var, axis: int) -> Var:
        others = tuple(other for other in range(1, data.tensor.rank) if other != axis)
        mean = Mean(axis=(axis,) if isinstance(op, LayerNorm) else others, keepdims=True)
        centred = self.apply(Subtract(), data, self.apply(mean, data))
        variance = self.apply(mean, self.apply(Multiply(), centred, centred))
        return self.apply(Divide(), centred, self._deviation(variance, op.epsilon))

    def _l2_norm(self, op: L2Normalize, data: Var) -> Var:
        total = Sum(axis=op.axes(data.tensor.rank), keepdims=True)
        squares = self.apply(total, self.apply(Multiply(), data, data))
        length = self.apply(Sqrt(), self.apply(Maximum(), squares, self._number(op.eps, data)))
        return self.apply(Divide(), data, length)

    def _deviation(self, variance: Var, epsilon: float) -> Var:
        return self.apply(Sqrt(), self.apply(Add(), variance, self._number(epsilon, variance)))

    def _along(self, vector: Var, axis: int, data: Var) -> Var:
        """The vector, shaped to broadcast along one axis of the data."""
        ones = (1,) * (data.tensor.rank - 1 - axis % data.tensor.rank)
        return self.apply(Reshape(newshape=(-1, *ones)), vector) if ones else vector

    def _number(self, value: float, like: Var) -> Var:
        with np.errstate(over="ignore"):
            return self.constant(np.array(float(value), like.tensor.dtype.numpy))

    def _widened(self, var: Var) -> Var:
        return self._as(var, var.tensor.dtype.widened)

    def _like(self, var: Var, like: Var) -> Var:
        return self._as(var, like.tensor.dtype)

    def _as(self, var: Var, dtype: DType) -> Var:
        return var if var.tensor.dtype is dtype else self.apply(Cast(dtype=dtype), var)
