"""Folding the per-channel scale of a norm into the weights before it.

This is one of the documented changes of rounding. It is kept to what a norm leaves behind, a
vector of finite scales after a convolution or a dense layer with constant float32 weights.
"""

import numpy as np

from relaylite.ir.nodes import Program, Var
from relaylite.ops.convolution import Conv1d
from relaylite.ops.matmul import Product
from relaylite.passes.base import Context, register
from relaylite.passes.fold_scale_axis import Array, Passed, ScaleFolder


@register("lower.fold-scales")
def lower_fold_scales(program: Program, context: Context) -> Program:
    """Multiply the weights of a convolution or a dense layer by the per-channel scale after it."""
    return _NormFolder().run(program)


class _NormFolder(ScaleFolder):
    def repeated(self, steps: list[Passed], data: Var, scale: Array) -> Var | None:
        """A norm's shift is as long as its scale."""
        fits = all(step.bias is not None and step.bias.size == scale.size for step in steps)
        return super().repeated(steps, data, scale) if fits else None

    def scaled_weights(self, op: Product, weight: Var, scale: Array) -> Var | None:
        if scale.size == 1 or scale.dtype != "float32" or (weights := self.value(weight)) is None:
            return None
        if isinstance(op, Conv1d) and all((np.rint(part) == part).all() for part in weights):
            return None  # lower.winograd-1d comes later, and has to see that they are whole
        return super().scaled_weights(op, weight, scale)
