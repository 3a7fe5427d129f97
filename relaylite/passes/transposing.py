"""Changing the layout of a network.

Each convolution and pool is put between two transpositions. The one after it is then pushed
through the operators that follow, until it meets the next one's and both vanish. What is left is
one at the network's input and one at its output.
"""

from typing import Any

from relaylite.ir.nodes import Tuple, Var, Vars
from relaylite.ir.operator import Op
from relaylite.ir.types import TensorType
from relaylite.ops.joining import Concatenate
from relaylite.ops.padding import Pad
from relaylite.ops.reductions import Reduction
from relaylite.ops.shapes import ExpandDims, Transpose
from relaylite.ops.unary import Elementwise
from relaylite.ops.windows import Layout
from relaylite.passes.lower.patterns import Lowering, inverse

Order = tuple[int, ...]  # as the `axes` of a transposition


class Transposer(Lowering):
    """A subclass puts the operators of its choice `in_layout`, and leaves others to `following`."""

    def __init__(self) -> None:
        super().__init__()
        # For a value that is kept in another layout, the transposition that gives it back.
        self.restoring: dict[Var, Order] = {}

    def in_layout(self, op: Op, args: Vars, layouts: tuple[Layout, Layout], to: Layout) -> Var:
        """`layouts` are those that the call has for its data and its result."""
        into, back = (order_between(layout, to) for layout in layouts)
        changes: dict[str, Any] = {"layout": to.text, "data_layout": to.text, "out_layout": ""}
        op = op.replace(**{name: text for name, text in changes.items() if name in op.fields()})
        moved = self.apply(op, self.transposed(args[0], into), *args[1:])
        return self.restored(moved, inverse(back))

    def following(self, op: Op, args: Vars, result: TensorType) -> Var | None:
        """The call in the layout that one of its operands is kept in, if it can be."""
        if (order := self.order_of(args)) is None:
            return None
        if isinstance(op, Transpose):
            return self.transposed(args[0], tuple(op.order(result.rank)))
        moved = self.in_order(op, args, order) if len(order) == result.rank else None
        return moved and self.restored(moved, inverse(order))

    def order_of(self, args: Vars) -> Order | None:
        tensors = [*self.fields_of(args[0]), *args] if args else []
        restoring = next(filter(None, map(self.restoring.get, tensors)), None)
        return restoring and inverse(restoring)

    def fields_of(self, var: Var) -> Vars:
        return packed.args if isinstance(packed := self.definitions.get(var), Tuple) else ()

    def in_order(self, op: Op, args: Vars, order: Order) -> Var | None:
        """The operator's result, transposed to `order`, from operands transposed to it."""
        match op:
            case Elementwise() if not op.type_only_operands:
                return self.apply(op, *[self.aligned(arg, order) for arg in args])
            case Concatenate():
                return self.joined(op, args, order)
            case Reduction() if op.keepdims:
                return self.reduced(op, args[0], order)
            case Pad():
                widths = tuple(op.pad_width[axis] for axis in order)
                return self.on_moved(op.replace(pad_width=widths), args, order)
        return None

    def on_moved(self, op: Op, args: Vars, order: Order) -> Var:
        return self.apply(op, self.transposed(args[0], order), *args[1:])

    def joined(self, op: Any, args: Vars, order: Order) -> Var:
        parts = self.pack(*[self.transposed(part, order) for part in self.fields_of(args[0])])
        return self.apply(op.replace(axis=order.index(op.axis % len(order))), parts, *args[1:])

    def reduced(self, op: Reduction, data: Var, order: Order) -> Var:
        axes = tuple(sorted(map(order.index, op.axes(len(order)))))
        return self.on_moved(op.replace(axis=axes, exclude=False), (data,), order)

    def aligned(self, var: Var, order: Order) -> Var:
        """An operand that is broadcast, transposed as its user is."""
        if var.tensor.rank == 0:
            return var
        if missing := len(order) - var.tensor.rank:
            var = self.apply(ExpandDims(axis=0, num_newaxis=missing), var)
        return self.transposed(var, order)

    def restored(self, var: Var, restoring: Order) -> Var:
        if restoring == tuple(sorted(restoring)):
            return var
        restored = self.apply(Transpose(axes=restoring), var)
        self.restoring[restored] = restoring
        return restored


def order_between(source: Layout, target: Layout) -> Order:
    return tuple([source.permutation[axis] for axis in target.inverse])
