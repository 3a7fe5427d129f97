"""Undoing what TVM's optimiser did for one processor, so that our own kernels apply.

Products get their plain weights back. An operator on channels in blocks, such as "NCHW8c", is put
between two `layout_transform`s. The one after it is pushed through the operators that follow,
until it meets the next one's and both vanish.
"""

from relaylite.ir.nodes import Apply, Binding, Program, Tuple, Var, Vars
from relaylite.ir.operator import Fusion, Op
from relaylite.ir.traversal import all_operators
from relaylite.ir.types import TensorType, is_number
from relaylite.ops.blocks import LayoutTransform
from relaylite.ops.convolution import Convolution
from relaylite.ops.joining import Concatenate
from relaylite.ops.padding import Pad
from relaylite.ops.pooling import Pool
from relaylite.ops.quantized_pooling import QnnAvgPool2d
from relaylite.ops.quantized_products import QuantizedConvolution
from relaylite.ops.repacked_products import Repacked
from relaylite.ops.resize import Resize
from relaylite.ops.shapes import ExpandDims, Squeeze
from relaylite.ops.unary import Elementwise
from relaylite.ops.upsampling import ByResize
from relaylite.ops.windows import Layout, parse_layout
from relaylite.ops.winograd import TransformedConv
from relaylite.passes.base import Context, register
from relaylite.passes.derived import Deriving
from relaylite.passes.lower.patterns import Lowering

_WITH_LAYOUTS = (Convolution, QuantizedConvolution, Pool, QnnAvgPool2d, Resize, ByResize)


@register("lower.unpack")
def lower_unpack(program: Program, context: Context) -> Program:
    """Turn packed and Winograd products into plain ones, and take channels out of their blocks."""
    ops = all_operators(program)
    if any(isinstance(op, Repacked | LayoutTransform) or _split_layouts(op) for op in ops):
        return _Unpacker().run(program)
    return program


def _layout(text: str) -> Layout:
    return parse_layout("layout", text, "".join(filter(str.isupper, text)))


def _split_layouts(op: Op) -> dict[str, Layout]:
    """By their attributes' names."""
    if not isinstance(op, _WITH_LAYOUTS):
        return {}
    texts = {name: getattr(op, name) for name in op.fields() if name.endswith("layout")}
    return {name: _layout(text) for name, text in texts.items() if text and not text.isalpha()}


class _Unpacker(Deriving, Lowering):
    def lower_call(self, binding: Binding, call: Apply) -> Var | None:
        value = super().lower_call(binding, call)
        if value and value.type != binding.var.type:  # the steps know other sizes
            return self.annotated("unpacked", value, binding.var.type)
        return value

    def lower(self, op: Op, args: Vars, result: TensorType) -> Var | None:
        if isinstance(op, TransformedConv) and (plain := self._from_winograd(op, *args)):
            return plain
        if isinstance(op, Repacked):
            return self.decomposed(Apply(op, args))
        if isinstance(op, LayoutTransform):
            merges = self._source(args[0], op.src_layout)
            return self._relaid(args[0], op.src_layout, op.dst_layout) if merges else None
        if layouts := _split_layouts(op):
            return self._window(op, args, layouts)
        return self._pushed_through(op, args, result)

    def _from_winograd(self, op: TransformedConv, data: Var, weight: Var) -> Var | None:
        stored = self.evaluated(weight)
        if stored is None or (kernel := op.kernel_of(data.tensor, stored)) is None:
            return None
        plain, args = op.plain(), (data, self.constant(kernel))
        layouts = _split_layouts(plain)
        return self._window(plain, args, layouts) if layouts else self.apply(plain, *args)

    def _window(self, op: Op, args: Vars, layouts: dict[str, Layout]) -> Var:
        operands, own = list(args), "data_layout" if "data_layout" in op.fields() else "layout"
        for position, name in enumerate((own, "kernel_layout")):
            if layout := layouts.get(name):
                operands[position] = self._relaid(args[position], layout.text, layout.unsplit)
        whole = self.apply(op.replace(**{n: at.unsplit for n, at in layouts.items()}), *operands)
        out = layouts.get("out_layout" if getattr(op, "out_layout", "") else own)
        return self._relaid(whole, out.unsplit, out.text) if out else whole

    def _source(self, var: Var, layout: str | None = None) -> tuple[Var, LayoutTransform] | None:
        """What a value is a mere rearrangement of: no block of it has been filled with zeros."""
        if not (found := self.producer(var, LayoutTransform)):
            return None
        op, (data,) = found
        source, target = op.layouts()
        before = source.canonical_shape("", data.tensor)
        after = target.canonical_shape("", var.tensor)
        pairs = zip(before, after, source.blocks, target.blocks)
        is_exact = all(a == b and is_number(a) for a, b, *blocks in pairs if any(blocks))
        return (data, op) if is_exact and layout in (None, op.dst_layout) else None

    def _relaid(self, var: Var, source: str, target: str) -> Var:
        if found := self._source(var, source):
            var, source = found[0], found[1].src_layout
        if source == target:
            return var
        return self.apply(LayoutTransform(src_layout=source, dst_layout=target), var)

    def _pushed_through(self, op: Op, args: Vars, result: TensorType) -> Var | None:
        packed = self.definitions.get(args[0]) if isinstance(op, Concatenate) else None
        tensors = packed.args if isinstance(packed, Tuple) else args
        sources = (self._source(var) for var in tensors)
        texts = (found[1].dst_layout for found in sources if found)
        layout = next((_layout(text) for text in texts if not text.isalpha()), None)
        if layout is None or len(layout.permutation) != result.rank:
            return None
        if op.fusion <= Fusion.BROADCAST and not isinstance(op, Elementwise):
            return self.decomposed(Apply(op, args))
        whole = self._unsplit_call(op, tensors, layout, result)
        return whole and self._relaid(whole, layout.unsplit, layout.text)

    def _unsplit_call(self, op: Op, args: Vars, layout: Layout, result: TensorType) -> Var | None:
        """The operator's result with whole axes, from operands in blocks."""
        outer, cut = [part[0] for part in layout.parts], _cut_axes(layout)
        if not all(is_number(result.shape[axis]) for axis in cut):
            return None
        match op:
            case Elementwise() if not op.type_only_operands:
                operands = [self._unsplit_operand(arg, layout, result) for arg in args]
                return self.apply(op, *filter(None, operands)) if all(operands) else None
            case Concatenate() if (axis := op.axis % result.rank) in outer:
                parts = [self._relaid(arg, layout.text, layout.unsplit) for arg in args]
                return self.apply(op.replace(axis=outer.index(axis)), self.pack(*parts))
            case Pad() if not any(any(op.pad_width[axis]) for axis in cut):
                unsplit = op.replace(pad_width=tuple(op.pad_width[axis] for axis in outer))
                data = self._relaid(args[0], layout.text, layout.unsplit)
                return self.apply(unsplit, data, *args[1:])
        return None

    def _unsplit_operand(self, var: Var, layout: Layout, result: TensorType) -> Var | None:
        """None if it is broadcast along only a part of an axis."""
        if var.tensor.rank == 0:
            return var
        if missing := result.rank - var.tensor.rank:
            var = self.apply(ExpandDims(axis=0, num_newaxis=missing), var)
        shape, cut = var.tensor.shape, _cut_axes(layout)
        if all(shape[axis] == result.shape[axis] for axis in cut):
            return self._relaid(var, layout.text, layout.unsplit)
        if all(shape[axis] == 1 for axis in cut):
            inner = tuple(axis for part in layout.parts for axis in part[1:])
            return self.apply(Squeeze(axis=inner), var)
        return None


def _cut_axes(layout: Layout) -> list[int]:
    """The stored axes that are parts of a split one."""
    return [axis for part in layout.parts if part[1:] for axis in part]
