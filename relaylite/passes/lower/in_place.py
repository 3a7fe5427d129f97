"""Sparing a microcontroller the padded and widened copies that quantized operators start with."""

from typing import Any

from relaylite.errors import Span
from relaylite.ir.dtypes import DType
from relaylite.ir.nodes import Block, Program, Var, Vars
from relaylite.ir.operator import Op
from relaylite.ir.types import TensorType
from relaylite.ops.annotations import StopFusion
from relaylite.ops.binary import Multiply
from relaylite.ops.conversion import Cast
from relaylite.ops.convolution import Conv2d
from relaylite.ops.lowered_integers import BYTES
from relaylite.ops.lowered_windows import DoubledAvgPool2d, FilledConv2d
from relaylite.ops.padding import Pad
from relaylite.ops.pooling import AvgPool2d
from relaylite.ops.reductions import Reduction
from relaylite.ops.unary import Elementwise
from relaylite.passes.base import Context, register
from relaylite.passes.lower.quantized import QuantizedLowering


@register("lower.bytes-in-place")
def lower_bytes_in_place(program: Program, context: Context) -> Program:
    """Let operators read 8-bit values where they lie, and not from a padded or a wider copy."""
    return _InPlace().run(program)


def _attributes(op: Op) -> dict[str, Any]:
    return {name: getattr(op, name) for name in op.fields()}


class _InPlace(QuantizedLowering):
    def __init__(self) -> None:
        super().__init__()
        # The parts of one written operator share a widened value, since they fuse as a whole.
        self._widened: dict[tuple[Var, Span | None, bool], Var] = {}

    def block(self, block: Block) -> Block:
        outer, self._widened = self._widened, {}
        rewritten, self._widened = super().block(block), outer
        return rewritten

    def lower(self, op: Op, args: Vars, result: TensorType) -> Var | None:
        if type(op) is Conv2d and args[0].tensor.dtype in BYTES:
            return self._filled(op, *args)
        if type(op) is AvgPool2d and result.dtype is DType.INT16:
            source = self.operand(self.beside(args[0], Multiply, 2), Cast)
            if source and source.tensor.dtype in BYTES:
                return self.apply(DoubledAvgPool2d.from_attributes(_attributes(op)), source)
        if isinstance(op, Elementwise | Reduction):
            own = tuple([self._widened_here(arg, isinstance(op, Reduction)) for arg in args])
            return None if own == args else self.apply(op, *own)
        return None

    def _widened_here(self, var: Var, is_folded: bool) -> Var:
        """Bytes less their zero, worked out again so that the wide values need not be stored."""
        dtype = var.tensor.dtype
        is_stored = dtype not in BYTES and (is_folded or self.use_count[var] > 1)
        found = self.centred(var) if is_stored else None
        if not found or (zero := found.zero.array) is None:
            return var
        if (key := (var, self.span, is_folded)) not in self._widened:
            codes = self.apply(StopFusion(), found.codes) if is_folded else found.codes
            wide = self.wrap(self.apply(Cast(dtype=dtype), codes))
            self._widened[key] = self.var_of(
                wide - self.literal(zero, dtype) if zero.any() else wide
            )
        return self._widened[key]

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
