"""Channels last, for the convolutions and pools whose kernels are faster so."""

from relaylite.ir.nodes import Program, Var, Vars
from relaylite.ir.operator import Op
from relaylite.ir.types import TensorType
from relaylite.ops.convolution import Conv, Convolution
from relaylite.ops.lowered import NonEmpty
from relaylite.ops.pooling import WindowPool
from relaylite.ops.resize import Resize
from relaylite.ops.upsampling import ByResize
from relaylite.ops.windows import Layout, Spatial
from relaylite.passes.base import Context, register
from relaylite.passes.transposing import Order, Transposer

_FEW_CHANNELS = 8  # fewer do not fill a vector
_SHORTEST_LINE = 32
_FEW_FILTERS = 2  # each reads the data again, where a product reads it once for all


@register("lower.layout")
def lower_layout(program: Program, context: Context) -> Program:
    """Give convolutions and pools their channels last, and remove the transposes between them."""
    return _ChannelsLast().run(program)


def prefers_planes(
    op: Convolution | WindowPool, data: TensorType, result: TensorType, *, is_moved: bool = False
) -> bool:
    """Whether vectors are better laid along its lines than across its channels.

    `is_moved` says that the data is at hand with its channels last, whatever its layout.
    """
    if not data.dtype.is_float:  # planes.c takes no integers
        return False
    layout, *_, out_layout = op.layouts()
    inputs = layout.canonical_shape("", data)[1]
    _, outputs, *_, width = out_layout.canonical_shape("", result)
    if op.spatial > 2 or not (isinstance(inputs, int) and isinstance(outputs, int)):
        return False
    has_long_lines = not isinstance(width, int) or width >= _SHORTEST_LINE
    saves_moving = has_long_lines and not (is_moved or layout.is_channels_last)
    if isinstance(op, WindowPool):
        return inputs < _FEW_CHANNELS or saves_moving
    if not isinstance(op, Conv):
        return False
    if op.is_depthwise(data):
        return outputs < _FEW_CHANNELS
    return outputs <= _FEW_FILTERS and (inputs < _FEW_CHANNELS or saves_moving)


class _ChannelsLast(Transposer):
    def lower(self, op: Op, args: Vars, result: TensorType) -> Var | None:
        if not isinstance(op, Convolution | WindowPool):
            return self.following(op, args, result)
        layout, *_, out_layout = op.layouts()
        if prefers_planes(op, args[0].tensor, result, is_moved=args[0] in self.restoring):
            return None
        if layout.is_split or out_layout.is_split:
            return None
        if layout.is_channels_last and out_layout.is_channels_last:
            return None
        return self.in_layout(op, args, (layout, out_layout), _channels_last(op))

    def in_order(self, op: Op, args: Vars, order: Order) -> Var | None:
        rank = len(order)
        match op:
            case NonEmpty():
                return self.on_moved(NonEmpty(axis=tuple(map(order.index, op.axis))), args, order)
            case Resize() | ByResize() if order == (0, *range(2, rank), 1):
                layout = op.read_layout("layout", op.layout)
                if layout.permutation == tuple(range(rank)) and not layout.is_split:
                    return self.on_moved(op.replace(layout=_channels_last(op).text), args, order)
        return super().in_order(op, args, order)


def _channels_last(op: Spatial) -> Layout:
    return op.read_layout("layout", f"N{'DHW'[-op.spatial :]}C")
