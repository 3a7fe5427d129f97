"""Folding the per-channel scale of a norm into the weights before it.

This is one of the documented changes of rounding. It is kept to what a norm leaves behind, a
vector of finite scales after a convolution or a dense layer with constant float32 weights.
"""

import numpy as np

from relaylite.ir.nodes import Program, Var
from relaylite.ops.convolution import Conv1d
from relaylite.ops.matmul import Product
from relaylite.passes.base import Context, register
from relaylite.passes.fold_scale_axis import Array, ScaleFolder


@register("lower.fold-scales")
def lower_fold_scales(program: Program, context: Context) -> Program:
    """Multiply the weights of a convolution or a dense layer by the per-channel scale after it."""
    return _NormFolder().run(program)


class _NormFolder(ScaleFolder):
    def scaled_weights(self, op: Product, weight: Var, scale: Array) -> Var | None:
        if scale.size == 1 or scale.dtype != "float32" or (weights := self.value(weight)) is None:
            return None
        if isinstance(op, Conv1d) and all((np.rint(part) == part).all() for part in weights):
            return None  # lower.winograd-1d comes later, and has to see that they are whole
        return super().scaled_weights(op, weight, scale)
