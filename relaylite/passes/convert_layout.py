"""Giving convolutions, pools and resizes one layout, as TVM's ConvertLayout does."""

from typing import Any, Literal

import numpy as np

from relaylite.ir.nodes import Apply, Binding, Block, Program, Project, Var, Vars
from relaylite.ir.operator import Op
from relaylite.ir.types import TensorType, TupleType
from relaylite.ops.activations import BiasAdd, Dropout, Prelu, SoftmaxBase
from relaylite.ops.convolution import Conv, ConvTranspose
from relaylite.ops.joining import Split
from relaylite.ops.normalization import BatchNorm, InstanceNorm, LayerNorm, Lrn
from relaylite.ops.pooling import Pool
from relaylite.ops.quantization import QnnDequantize, QnnQuantize, QnnRequantize
from relaylite.ops.quantized_arithmetic import QnnConcatenate, QuantizedBinary
from relaylite.ops.quantized_functions import QuantizedUnary
from relaylite.ops.quantized_pooling import QnnAvgPool2d
from relaylite.ops.quantized_products import QuantizedConvolution
from relaylite.ops.reductions import Reduction
from relaylite.ops.repacked_products import Repacked
from relaylite.ops.resize import Resize
from relaylite.ops.shapes import ExpandDims, Transpose
from relaylite.ops.upsampling import ByResize
from relaylite.ops.windows import Layout, parse_layout
from relaylite.passes.base import Context, register
from relaylite.passes.lower.patterns import are_single, inverse
from relaylite.passes.sweep import Sweep, has_check
from relaylite.passes.transposing import Order, Transposer, order_between

_WITH_LAYOUTS = (Conv, ConvTranspose, QuantizedConvolution, Pool, QnnAvgPool2d, Resize, ByResize)
# Of their first operand, these single out only their `axis`.
_ALONG_AXIS = (BiasAdd, Prelu, SoftmaxBase, BatchNorm, LayerNorm, Lrn, Split)


@register("convert-layout", "ConvertLayout")
def convert_layout(
    program: Program,
    context: Context,
    *,
    layout: Literal["NHWC", "NCHW", "NWC", "NCW", "NDHWC", "NCDHW"] = "NHWC",
) -> Program:
    """Give convolutions, pools and resizes this layout, and remove the transposes between them."""
    return _Converter(context, layout).run(Sweep().run(program))


def _layout(text: str, leading: str = "NC") -> Layout:
    return parse_layout("", text, leading + "DHW"[2 - sum(map(str.isupper, text)) :])


class _Converter(Transposer):
    is_public = True

    def __init__(self, context: Context, layout: str) -> None:
        super().__init__()
        self._context, self._target = context, _layout(layout)
        self._made: dict[tuple[Op, Var], Var] = {}  # the rearrangements that are in scope

    def block(self, block: Block) -> Block:
        visible, rewritten = len(self._made), super().block(block)
        while len(self._made) > visible:
            self._made.popitem()
        return rewritten

    def apply(self, op: Op, *args: Var) -> Var:
        """Each value is rearranged once, and a constant at once."""
        if not isinstance(op, Transpose | ExpandDims):
            return super().apply(op, *args)
        if (op, args[0]) not in self._made:
            value = self.value(args[0])
            self._made[op, args[0]] = (
                super().apply(op, *args) if value is None else self.constant(op.evaluate(np, value))
            )
        return self._made[op, args[0]]

    def rewrite(self, binding: Binding) -> Var | None:
        if not (isinstance(expr := binding.expr, Project) and expr.value in self.heirs.fresh):
            return super().rewrite(binding)
        stays = binding.var in self.kept or has_check(binding)
        return None if stays else self.project(expr.value, expr.index)

    def lower_call(self, binding: Binding, call: Apply) -> Var | None:
        op, args, result = call.op, call.args, binding.var.type
        if isinstance(op, _WITH_LAYOUTS) and not isinstance(op, Repacked):
            return self._window(op, args)
        if (order := self.order_of(args)) is None:
            return None
        if isinstance(op, Reduction) and not op.keepdims:
            left = [axis for axis in order if axis not in op.axes(len(order))]
            return self.restored(self.reduced(op, args[0], order), tuple(np.argsort(left).tolist()))
        if isinstance(result, TensorType):
            moved = self.following(op, args, result)
        else:
            moved = self._fields(self.in_order(op, args, order), order)
        if moved is None:
            self._context.explain(self.span, f"{op.name} takes its data in the old layout")
        return moved

    def _window(self, op: Any, args: Vars) -> Var | None:
        own = getattr(op, "data_layout", None) or op.layout
        texts = [own, getattr(op, "out_layout", "") or own, getattr(op, "kernel_layout", "")]
        if not "".join(texts).isalpha() or len(own) != len(self._target.text):
            self._context.explain(self.span, f"{op.name} keeps the layout {own}")
            return None
        kernel = texts[2] and self._kernel_layout(op, args[0].tensor)
        if texts == [self._target.text, self._target.text, kernel]:
            return None
        if kernel:
            order = order_between(_layout(texts[2], "OI"), _layout(kernel, "OI"))
            args = (args[0], self.transposed(args[1], order), *args[2:])
            op = op.replace(kernel_layout=kernel)
        return self.in_layout(op, args, (_layout(texts[0]), _layout(texts[1])), self._target)

    def _kernel_layout(self, op: Op, data: TensorType) -> str:
        """What TVM takes by default beside that layout of the data."""
        plain = op.product() if isinstance(op, QuantizedConvolution) else op
        spatial = self._target.text.strip("NC")
        if not self._target.is_channels_last:
            return ("IO" if isinstance(plain, ConvTranspose) else "OI") + spatial
        return spatial + ("OI" if isinstance(plain, Conv) and plain.is_depthwise(data) else "IO")

    def _fields(self, packed: Var | None, order: Order) -> Var | None:
        """A batch norm's vectors have no layout."""
        if packed is None or not isinstance(packed.type, TupleType):
            return None
        fields = [self.project(packed, index) for index in range(len(packed.type.fields))]
        return self.pack(
            *[
                self.restored(v, inverse(order)) if v.tensor.rank == len(order) else v
                for v in fields
            ]
        )

    def in_order(self, op: Op, args: Vars, order: Order) -> Var | None:
        if isinstance(op, _ALONG_AXIS) or (isinstance(op, InstanceNorm) and order[0] == 0):
            return self._along(op, args, order)
        match op:
            case QnnQuantize() | QnnDequantize() | QnnRequantize() if not are_single(*args[1:]):
                return self._along(op, args, order)
            case QnnQuantize() | QnnDequantize() | QnnRequantize() | QuantizedUnary() | Dropout():
                return self.on_moved(op, args, order)
            case QnnConcatenate():
                return self.joined(op, args, order)
            case QuantizedBinary():
                return self._quantized_binary(op, args, order)
        return super().in_order(op, args, order)

    def _along(self, op: Any, args: Vars, order: Order) -> Var:
        return self.on_moved(op.replace(axis=order.index(op.axis % len(order))), args, order)

    def _quantized_binary(self, op: QuantizedBinary, args: Vars, order: Order) -> Var:
        axes = {}
        for name, data, own in zip(("lhs_axis", "rhs_axis"), args, (args[2:4], args[4:6])):
            if (rank := data.tensor.rank) and not are_single(*own):
                axes[name] = order.index(getattr(op, name) % rank + len(order) - rank)
        operands = [self.aligned(arg, order) for arg in args[:2]]
        return self.apply(op.replace(**axes), *operands, *args[2:])
