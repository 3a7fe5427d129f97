"""Sparing a microcontroller the copies that quantized convolutions and pools start with."""

from typing import Any

from relaylite.ir.dtypes import DType
from relaylite.ir.nodes import Program, Var, Vars
from relaylite.ir.operator import Op
from relaylite.ir.types import TensorType
from relaylite.ops.binary import Multiply
from relaylite.ops.conversion import Cast
from relaylite.ops.convolution import Conv2d
from relaylite.ops.lowered_integers import BYTES
from relaylite.ops.lowered_windows import DoubledAvgPool2d, FilledConv2d
from relaylite.ops.padding import Pad
from relaylite.ops.pooling import AvgPool2d
from relaylite.passes.base import Context, register
from relaylite.passes.lower.quantized import QuantizedLowering


@register("lower.windows-in-place")
def lower_windows_in_place(program: Program, context: Context) -> Program:
    """Let convolutions and pools read bytes where they lie, and not from a padded or wider copy."""
    return _InPlace().run(program)


def _attributes(op: Op) -> dict[str, Any]:
    return {name: getattr(op, name) for name in op.fields()}


class _InPlace(QuantizedLowering):
    def lower(self, op: Op, args: Vars, result: TensorType) -> Var | None:
        if type(op) is Conv2d and args[0].tensor.dtype in BYTES:
            return self._filled(op, *args)
        if type(op) is AvgPool2d and result.dtype is DType.INT16:
            source = self.operand(self.beside(args[0], Multiply, 2), Cast)
            if source and source.tensor.dtype in BYTES:
                return self.apply(DoubledAvgPool2d.from_attributes(_attributes(op)), source)
        return None

    def _filled(self, op: Conv2d, data: Var, weight: Var) -> Var | None:
        found, layout = self.producer(data, Pad), op.layouts()[0]
        if not found or found[0].pad_mode != "constant" or len(found[1]) != 2 or layout.is_split:
            return None
        pad, (source, value) = found
        fill = self.number(value) if value.tensor.dtype is source.tensor.dtype else None
        images, channels, (top, bottom), (left, right) = (
            pad.pad_width[axis] for axis in layout.permutation
        )
        padding = top, left, bottom, right
        if fill is None or any(map(any, (images, channels, *op.pads()))) or min(padding) < 0:
            return None
        attributes = {**_attributes(op), "padding": padding, "fill": int(fill)}
        return self.apply(FilledConv2d.from_attributes(attributes), source, weight)
