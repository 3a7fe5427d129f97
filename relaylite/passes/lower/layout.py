"""Channels last.

Each convolution and pool is put between two transpositions. The one after it is then pushed
through the operators that follow, until it meets the next one's and both vanish. What is left is
one at the network's input and one at its output.
"""

from relaylite.ir.nodes import Program, Tuple, Var, Vars
from relaylite.ir.operator import Op
from relaylite.ir.types import TensorType
from relaylite.ops.convolution import Conv, Convolution
from relaylite.ops.joining import Concatenate
from relaylite.ops.lowered import NonEmpty
from relaylite.ops.padding import Pad
from relaylite.ops.pooling import WindowPool
from relaylite.ops.reductions import Reduction
from relaylite.ops.resize import Resize
from relaylite.ops.shapes import ExpandDims, Transpose
from relaylite.ops.unary import Elementwise
from relaylite.ops.upsampling import ByResize
from relaylite.passes.base import Context, register
from relaylite.passes.lower.patterns import Lowering, inverse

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


class _ChannelsLast(Lowering):
    def __init__(self) -> None:
        super().__init__()
        # For a value that is kept channels last, the transposition that gives it back.
        self._restoring: dict[Var, tuple[int, ...]] = {}

    def lower(self, op: Op, args: Vars, result: TensorType) -> Var | None:
        if isinstance(op, Convolution | WindowPool):
            stays = prefers_planes(op, args[0].tensor, result, is_moved=args[0] in self._restoring)
            return None if stays else self._window(op, args)
        packed = self.definitions.get(args[0]) if isinstance(op, Concatenate) else None
        tensors = packed.args if isinstance(packed, Tuple) else args
        restoring = next(filter(None, map(self._restoring.get, tensors)), None)
        if restoring is None:
            return None
        order = inverse(restoring)
        if isinstance(op, Transpose):
            return self.transposed(args[0], tuple(op.order(result.rank)))
        if len(order) != result.rank or not (moved := self._in_order(op, tensors, order)):
            return None
        return self._restored(moved, restoring)

    def _window(self, op: Convolution | WindowPool, args: Vars) -> Var | None:
        layout, *_, out_layout = op.layouts()
        if layout.is_split or out_layout.is_split:
            return None
        if layout.is_channels_last and out_layout.is_channels_last:
            return None
        into, back = [(p[0], *p[2:], p[1]) for p in (layout.permutation, out_layout.permutation)]
        name = f"N{'DHW'[-op.spatial :]}C"
        op = op.replace(
            out_layout="", **{"data_layout" if isinstance(op, Convolution) else "layout": name}
        )
        return self._restored(
            self.apply(op, self.transposed(args[0], into), *args[1:]), inverse(back)
        )

    def _in_order(self, op: Op, args: Vars, order: tuple[int, ...]) -> Var | None:
        """The operator's result, transposed to `order`, from operands transposed to it."""
        rank = len(order)
        match op:
            case Elementwise() if not op.type_only_operands:
                return self.apply(op, *[self._aligned(arg, order) for arg in args])
            case Concatenate():
                parts = self.pack(*[self.transposed(arg, order) for arg in args])
                return self.apply(op.replace(axis=order.index(op.axis % rank)), parts)
            case Reduction() if op.keepdims:
                axes = tuple(sorted(map(order.index, op.axes(rank))))
                return self.apply(
                    op.replace(axis=axes, exclude=False), self.transposed(args[0], order)
                )
            case NonEmpty():
                axes = tuple(map(order.index, op.axis))
                return self.apply(NonEmpty(axis=axes), self.transposed(args[0], order))
            case Resize() | ByResize() if order == (0, *range(2, rank), 1):
                layout = op.read_layout("layout", op.layout)
                if layout.permutation == tuple(range(rank)) and not layout.is_split:
                    moved = op.replace(layout=f"N{'DHW'[-op.spatial :]}C")
                    return self.apply(moved, self.transposed(args[0], order))
            case Pad():
                widths = tuple(op.pad_width[axis] for axis in order)
                return self.apply(
                    op.replace(pad_width=widths), self.transposed(args[0], order), *args[1:]
                )
        return None

    def _aligned(self, var: Var, order: tuple[int, ...]) -> Var:
        """An operand that is broadcast, transposed as its user is."""
        if var.tensor.rank == 0:
            return var
        if missing := len(order) - var.tensor.rank:
            var = self.apply(ExpandDims(axis=0, num_newaxis=missing), var)
        return self.transposed(var, order)

    def _restored(self, var: Var, restoring: tuple[int, ...]) -> Var:
        if restoring == tuple(sorted(restoring)):
            return var
        restored = self.apply(Transpose(axes=restoring), var)
        self._restoring[restored] = restoring
        return restored
