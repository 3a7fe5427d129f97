"""Local rewrites that are exact for every value: -0, NaN, infinities and integers that wrap.

A rule gets an operator and its operands, and returns what stands for the result, or None. It
builds through `simplified`, so that what it makes is simplified in turn.
"""

from collections.abc import Callable

import numpy as np

from relaylite.ir.dtypes import DType
from relaylite.ir.nodes import Apply, Binding, Program, Tuple, Var, Vars
from relaylite.ir.operator import Array, Movement, Op
from relaylite.ir.refinement import is_static
from relaylite.ir.types import TensorType
from relaylite.ops.accumulation import CollapseSumLike, CollapseSumTo
from relaylite.ops.annotations import Annotation
from relaylite.ops.binary import Add, Divide, Multiply, Power, Subtract
from relaylite.ops.blocks import LayoutTransform
from relaylite.ops.constructors import Full, FullLike, Ones, UniformLiteral, Zeros
from relaylite.ops.conversion import Cast, CastLike, Copy, OnesLike, ZerosLike
from relaylite.ops.convolution import Conv
from relaylite.ops.foreign import Foreign
from relaylite.ops.padding import Pad
from relaylite.ops.shapes import BroadcastTo, BroadcastToLike, Reshape, Transpose
from relaylite.ops.slicing import SliceLike, StridedSlice
from relaylite.ops.unary import BitwiseNot, LogicalNot, Negative
from relaylite.passes.base import Context, register
from relaylite.passes.derived import element_count
from relaylite.passes.fold_constant import stand_in
from relaylite.passes.sweep import Sweep

_SIGNIFICANT_BITS = {DType.BFLOAT16: 8, DType.FLOAT16: 11, DType.FLOAT32: 24, DType.FLOAT64: 53}


@register("simplify-expr", "SimplifyExpr")
def simplify_expr(program: Program, context: Context) -> Program:
    """Remove identities, and merge chains of reshapes, transposes and lossless casts."""
    return _Simplifier().run(program)


def _holds(wide: DType, narrow: DType) -> bool:
    """Whether every value of `narrow` is one of `wide`."""
    if narrow.is_float:
        return wide is narrow or (wide.is_float and wide.size > narrow.size)
    low, high = narrow.bounds
    if wide.is_float:
        return bool(max(-low, high) <= 2 ** _SIGNIFICANT_BITS[wide])
    return wide.bounds[0] <= low and high <= wide.bounds[1]


def _can_skip(source: DType, middle: DType, target: DType) -> bool:
    # Out of range, an integer wraps where a float stops at the bounds.
    saturates = middle.is_float and target.is_integer and not source.is_float
    return _holds(middle, source) and (not saturates or _holds(target, source))


def _is_everywhere(array: Array, number: float) -> bool:
    """Whether every element is the number, and for a float zero has its sign."""
    if not array.size or array.flat[0] != number or not (array == number).all():
        return False
    signed_zero = number == 0 and DType.of(array).is_float
    return not signed_zero or bool((np.signbit(array) == np.signbit(number)).all())


def _absorbs(data: TensorType, other: TensorType) -> bool:
    """Whether broadcasting against `other` neither stretches the data nor checks its sizes."""
    pairs = zip(reversed(data.shape), reversed(other.shape))
    return other.rank <= data.rank and all(theirs in (1, mine) for mine, theirs in pairs)


def _may_be_identity(kind: type[Op]) -> bool:
    by_shape, by_value = kind.identity_by_shape, kind.identity_by_value
    return by_shape is not Op.identity_by_shape or by_value is not Op.identity_by_value


class _Simplifier(Sweep):
    def __init__(self) -> None:
        super().__init__()
        self._rules: tuple[Callable[[Op, Vars], Var | None], ...] = (
            self._identity,
            self._static_like,
            self._reshapes,
            self._transposes,
            self._layouts,
            self._casts,
            self._arithmetic,
            self._involutions,
            self._padded_convolution,
        )

    def rewrite(self, binding: Binding) -> Var | None:
        expr = binding.expr
        if isinstance(expr, Apply) and not isinstance(expr.op, Annotation | Foreign):
            return self._by_rules(expr.op, expr.args)
        return None

    def _by_rules(self, op: Op, args: Vars) -> Var | None:
        for rule in self._rules:
            if (result := rule(op, args)) is not None:
                return result
        return None

    def simplified(self, op: Op, *args: Var) -> Var:
        return self._by_rules(op, args) or self.apply(op, *args)

    def _reshaped(self, data: Var, to: TensorType) -> Var:
        if data.type == to:
            return data
        return self.simplified(Reshape(newshape=to.sizes, allowzero=0 in to.sizes), data)

    def _identity(self, op: Op, args: Vars) -> Var | None:
        """What the operator itself declares to be no work."""
        if isinstance(op, Copy):
            return args[0]
        types = [arg.type for arg in args]
        if not _may_be_identity(type(op)) or not all(map(is_static, types)):
            return None
        result, tensors = op.result_type(*types), self._tensors(args)
        if tensors is None or not isinstance(result, TensorType) or not result.is_static:
            return None
        position = op.identity_by_shape(*types)
        if position is None and element_count(result) == element_count(types[0]):
            values = [stand_in(types[0]), *[self.value(arg) for arg in args[1:]]]
            if all(value is not None for value in values) and op.identity_by_value(*values):
                position = 0
        return None if position is None else self._reshaped(tensors[position], result)

    def _tensors(self, args: Vars) -> list[Var] | None:
        """The tensors among operands, if any tuple is made of variables that we can name."""
        found: list[Var] = []
        for arg in args:
            packed = self.definitions.get(arg)
            found += packed.args if isinstance(packed, Tuple) else [arg]
        return found if all(isinstance(var.type, TensorType) for var in found) else None

    def _static_like(self, op: Op, args: Vars) -> Var | None:
        """An operand of which only the type matters need not be computed, if that is known."""
        if not op.type_only_operands:
            return None
        if isinstance(op, CastLike):
            return self.simplified(Cast(dtype=args[1].tensor.dtype), args[0])
        if not all(is_static(arg.type) for arg in args):
            return None
        result = op.result_type(*[arg.type for arg in args])
        assert isinstance(result, TensorType)
        shape, dtype = result.sizes, result.dtype
        match op:
            case ZerosLike():
                return self.apply(Zeros(shape=shape, dtype=dtype))
            case OnesLike():
                return self.apply(Ones(shape=shape, dtype=dtype))
            case FullLike():
                return self.apply(Full(shape=shape, dtype=dtype), args[1])
            case BroadcastToLike():
                return self.simplified(BroadcastTo(shape=shape), args[0])
            case CollapseSumLike():
                target = self.constant(np.array(shape, "int64"))
                return self.apply(CollapseSumTo(shape=shape), args[0], target)
            case SliceLike():
                return self.simplified(StridedSlice(begin=(0,) * len(shape), end=shape), args[0])
        return self._reshaped(args[0], result) if op.movement is Movement.RESHAPE else None

    def _reshapes(self, op: Op, args: Vars) -> Var | None:
        """Only over static shapes: otherwise each reshape checks sizes."""
        if op.movement is not Movement.RESHAPE or len(args) != 1 or not args[0].tensor.is_static:
            return None
        result = op.result_type(args[0].type)
        assert isinstance(result, TensorType)
        if result == args[0].type:
            return args[0]
        match self.producer(args[0], Op):
            case (inner, (origin,)) if inner.movement is Movement.RESHAPE:
                if not isinstance(inner, Annotation) and origin.tensor.is_static:
                    return self._reshaped(origin, result)
        return None

    def _transposes(self, op: Op, args: Vars) -> Var | None:
        if not isinstance(op, Transpose):
            return None
        rank = args[0].tensor.rank
        if (order := op.order(rank)) == tuple(range(rank)):
            return args[0]
        if (found := self.producer(args[0], Transpose)) is None:
            return None
        inner = found[0].order(rank)
        return self.simplified(Transpose(axes=tuple(inner[axis] for axis in order)), *found[1])

    def _layouts(self, op: Op, args: Vars) -> Var | None:
        """There and back again, unless a block that is not full was padded on the way."""
        if not isinstance(op, LayoutTransform):
            return None
        match self.producer(args[0], LayoutTransform):
            case (inner, (origin,)) if origin.tensor.is_static:
                undoes = (op.src_layout, op.dst_layout) == (inner.dst_layout, inner.src_layout)
                if undoes and op.result_type(args[0].type) == origin.type:
                    return origin
        return None

    def _casts(self, op: Op, args: Vars) -> Var | None:
        if not isinstance(op, Cast):
            return None
        if args[0].tensor.dtype is op.dtype:
            return args[0]
        match self.producer(args[0], Cast):
            case (inner, (origin,)) if _can_skip(origin.tensor.dtype, inner.dtype, op.dtype):
                return self.simplified(op, origin)
        return None

    def _arithmetic(self, op: Op, args: Vars) -> Var | None:
        """The float that adds nothing is -0, since -0 + 0 is 0."""
        match op:
            case Add():
                return self._unless(-0.0, *args) or self._unless(-0.0, *args[::-1])
            case Multiply():
                return self._unless(1, *args) or self._unless(1, *args[::-1])
            case Subtract():
                return self._unless(0.0, *args)
            case Divide():
                return self._unless(1, *args)
            case Power():
                base = self._unless(2, *args)
                return self.apply(Multiply(), base, base) if base else self._unless(1, *args)
        return None

    def _unless(self, number: float, data: Var, other: Var) -> Var | None:
        """`data`, if the other operand is that number throughout and leaves its shape alone."""
        value = self.value(other)
        if value is None and (found := self.producer(other, UniformLiteral)):
            value = np.array(found[0].literal, other.tensor.dtype.numpy)
        if value is None or not _absorbs(data.tensor, other.tensor):
            return None
        return data if _is_everywhere(value, number) else None

    def _involutions(self, op: Op, args: Vars) -> Var | None:
        if isinstance(op, Negative | LogicalNot | BitwiseNot):
            found = self.producer(args[0], type(op))
            return found[1][0] if found else None
        return None

    def _padded_convolution(self, op: Op, args: Vars) -> Var | None:
        if not isinstance(op, Conv) or len(args) != 2:
            return None
        layout = op.layouts()[0]
        if (found := self.producer(args[0], Pad)) is None or layout.is_split:
            return None
        pad, (data, *operand) = found
        fill = self.value(operand[0]) if operand else np.array(float(pad.pad_value))
        if pad.pad_mode != "constant" or fill is None or not _is_everywhere(fill, 0.0):
            return None
        batch, channels, *widths = [pad.pad_width[axis] for axis in layout.permutation]
        if any(batch + channels) or min(map(min, widths)) < 0:
            return None
        padding = [
            own[side] + more[side] for side in (0, 1) for own, more in zip(op.pads(), widths)
        ]
        return self.apply(op.replace(padding=tuple(padding)), data, args[1])
