"""Folding the per-channel scale of a norm into the weights before it.

This is one of the documented changes of rounding. It is kept to what a norm leaves behind, a
vector of finite scales after a convolution or a dense layer with constant float32 weights.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from relaylite.errors import Span
from relaylite.ir.dtypes import DType
from relaylite.ir.nodes import Apply, Binding, Program, Var, Vars
from relaylite.ir.operator import Op
from relaylite.ir.types import TensorType
from relaylite.ops.binary import Add, Multiply
from relaylite.ops.convolution import Conv, Conv1d
from relaylite.ops.matmul import ByMatrix, Product
from relaylite.passes.base import Context, register
from relaylite.passes.lower.patterns import Lowering, either_way

# Scales within these bounds move no ordinary weight out of float32's normal range.
_SMALLEST_SCALE, _LARGEST_SCALE = 1e-15, 1e6


@register("lower.fold-scales")
def lower_fold_scales(program: Program, context: Context) -> Program:
    """Multiply the weights of a convolution or a dense layer by the per-channel scale after it."""
    return _ScaleFolder().run(program)


def _channel_axes(op: Product, rank: int) -> tuple[int, int] | None:
    """The axis of the output channels in the result, and in the weights."""
    if isinstance(op, ByMatrix):
        return rank - 1, 0 if op.transposes()[1] else 1
    if isinstance(op, Conv) and not any(layout.is_split for layout in op.layouts()):
        _, kernel, out = op.layouts()
        return out.permutation[1], kernel.permutation[0]
    return None


def _vector_along(array: NDArray[Any], axis: int, type: TensorType) -> NDArray[Any] | None:
    """The array as a vector, if it has one element for each position along that axis alone."""
    wanted = tuple(size if other == axis else 1 for other, size in enumerate(type.shape))
    fits = (1,) * (type.rank - array.ndim) + array.shape == wanted and array.size > 1
    return array.reshape(-1) if fits else None


class _ScaleFolder(Lowering):
    def __init__(self) -> None:
        super().__init__()
        self._spans: dict[Var, Span | None] = {}

    def keep(self, binding: Binding) -> Var:
        self._spans[binding.var] = binding.span
        return super().keep(binding)

    def lower(self, op: Op, args: Vars, result: TensorType) -> Var | None:
        if not isinstance(op, Multiply) or result.dtype is not DType.FLOAT32:
            return None
        for data, factor in either_way(args):
            scale = self.value(factor)
            if scale is not None and data.type == result and _is_moderate(scale):
                return self._scaled(data, scale) or self._scaled_with_bias(data, scale)
        return None

    def _scaled_with_bias(self, var: Var, scale: NDArray[Any]) -> Var | None:
        found = self.sole_producer(var, Add)
        for data, addend in either_way(found[1]) if found else ():
            bias = self.value(addend)
            if bias is None or bias.size != scale.size or data.type != var.type:
                continue
            with np.errstate(all="ignore"):
                bias = (
                    bias * scale if bias.shape[-scale.ndim :] == scale.shape[-bias.ndim :] else None
                )
            if (
                bias is not None
                and np.isfinite(bias).all()
                and (scaled := self._scaled(data, scale))
            ):
                return self.apply(Add(), scaled, self.constant(bias))
        return None

    def _scaled(self, var: Var, scale: NDArray[Any]) -> Var | None:
        if not (found := self.sole_producer(var, Product)):
            return None
        op, (data, weight, *_) = found
        weights, axes = self.value(weight), _channel_axes(op, var.tensor.rank)
        if weights is None or axes is None or weight.tensor.dtype is not DType.FLOAT32:
            return None
        if isinstance(op, Conv1d) and all((np.rint(part) == part).all() for part in weights):
            return None  # lower.winograd-1d comes later, and has to see that they are whole
        vector = _vector_along(scale, axes[0], var.tensor)
        if vector is None or len(vector) != weights.shape[axes[1]]:
            return None
        with np.errstate(all="ignore"):
            scaled = weights * vector.reshape(-1, *(1,) * (weights.ndim - 1 - axes[1]))
        if not np.isfinite(scaled).all():
            return None
        product = Apply(op, (data, self.constant(scaled)))
        return self.keep(Binding(Var(None, var.type), product, self._spans[var]))


def _is_moderate(scale: NDArray[Any]) -> bool:
    magnitude = np.abs(scale)
    return bool(((magnitude >= _SMALLEST_SCALE) & (magnitude <= _LARGEST_SCALE)).all())
