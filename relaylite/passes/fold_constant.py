"""Computing at compile time what does not depend on the inputs."""

from typing import Any

import numpy as np

from relaylite.ir.nodes import Apply, Binding, Constant, If, Program, Var
from relaylite.ir.traversal import all_bindings
from relaylite.ir.types import TensorType, Type, leaves, tensors_in
from relaylite.ops.annotations import Annotation
from relaylite.ops.constructors import ShapeOf
from relaylite.ops.foreign import Foreign
from relaylite.ops.indexing import Take
from relaylite.ops.lowered_integers import Decode
from relaylite.ops.slicing import StridedSlice
from relaylite.passes.base import Context, register
from relaylite.passes.derived import MAX_NEW_ELEMENTS, Deriving, evaluate
from relaylite.passes.sweep import Sweep


@register("fold-constant", "FoldConstant")
def fold_constant(program: Program, context: Context) -> Program:
    """Compute operators on constants and on static shapes, and decide constant conditions.

    What would make weights take more bytes is left as it is written.
    """
    return Folder().run(program)


@register("lower.fold")
def lower_fold(program: Program, context: Context) -> Program:
    """`fold-constant`, which now also widens the weights that no kernel takes narrow."""
    return Folder(widens=True).run(program)


def stand_in(type: Type) -> Any:
    """An array that takes no memory, for an operand of which only the static type is read."""
    if not (isinstance(type, TensorType) and type.is_static):
        return None
    try:
        return np.broadcast_to(np.zeros((), type.dtype.numpy), type.sizes)
    except ValueError:  # more elements than an array can have
        return None


class Folder(Deriving, Sweep):
    def __init__(self, widens: bool = False) -> None:
        super().__init__()
        self._stored, self._widens = 0, widens

    def run(self, program: Program) -> Program:
        expressions = (binding.expr for binding in all_bindings(program))
        self._stored = sum(expr.value.size for expr in expressions if isinstance(expr, Constant))
        return super().run(program)

    def rewrite(self, binding: Binding) -> Var | None:
        expr = binding.expr
        if isinstance(expr, Apply) and not isinstance(expr.op, Annotation | Foreign | Decode):
            return self.fold(expr, binding.var.type) or self._static_sizes(expr)
        if isinstance(expr, If) and (condition := self.value(expr.condition)) is not None:
            taken = expr.then if condition else expr.otherwise
            self.bindings.extend(taken.bindings)
            return taken.result
        return None

    def fold(self, expr: Apply, type: Type) -> Var | None:
        unread = expr.op.type_only_operands
        if not (sources := self.sources(*[a for i, a in enumerate(expr.args) if i not in unread])):
            return None
        grows = sum(tensor.nbytes or 0 for tensor in tensors_in(type)) > sources.nbytes
        if grows and sources.has_weights and not self._widens:
            return None
        # Unfolded calls are worked out only for weights whose result is small again.
        if sources.calls and (grows or not sources.has_weights):
            return None
        values, read = [], 0
        for position, arg in enumerate(expr.args):
            if (value := stand_in(arg.type) if position in unread else self.evaluated(arg)) is None:
                return None
            values.append(value)
            read += 0 if position in unread else sum(leaf.size for leaf in leaves(value))
        # Without the second bound, a chain of concatenations could double a constant for ever.
        result = evaluate(expr.op, values, max(MAX_NEW_ELEMENTS, min(read, self._stored)))
        return None if result is None else self._embed(result)

    def _static_sizes(self, expr: Apply) -> Var | None:
        """Entries picked from a shape that is open only elsewhere."""
        if not isinstance(expr.op, Take | StridedSlice):
            return None
        found, rest = self.producer(expr.args[0], ShapeOf), [self.value(v) for v in expr.args[1:]]
        if found is None or any(value is None for value in rest):
            return None
        sizes = [dim if isinstance(dim, int) else -1 for dim in found[1][0].tensor.shape]
        picked = evaluate(expr.op, [np.array(sizes, "int64"), *rest], MAX_NEW_ELEMENTS)
        if picked is None or (picked < 0).any():
            return None
        return self._embed(picked.astype(expr.args[0].tensor.dtype.numpy))

    def _embed(self, value: Any) -> Var:
        if isinstance(value, tuple):
            return self.pack(*[self._embed(field) for field in value])
        view = value.view()
        view.flags.writeable = False
        return self.constant(view)
