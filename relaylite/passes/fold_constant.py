"""Computing at compile time what does not depend on the inputs."""

import math
from typing import Any

import numpy as np

from relaylite.formats.store import let_go
from relaylite.ir.nodes import Apply, Binding, Constant, If, Program, Tuple, Var
from relaylite.ir.operator import Op, OperandError
from relaylite.ir.traversal import all_bindings
from relaylite.ir.types import TensorType, Type, leaves, tensors_in, type_of
from relaylite.ops.annotations import Annotation, Opaque
from relaylite.ops.constructors import ShapeOf
from relaylite.ops.indexing import Take
from relaylite.ops.lowered_integers import Decode
from relaylite.ops.slicing import StridedSlice
from relaylite.ops.specialise import DynamicOp
from relaylite.passes.base import Context, register
from relaylite.passes.sweep import Sweep

# A fold may make a tensor of this many elements out of nothing. A larger one is cheaper to
# compute where it is used than to store, unless its operands were as large.
MAX_NEW_ELEMENTS = 1 << 18
_MOST_IN_NO_WEIGHT = 32  # elements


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


def is_weight(value: Any) -> bool:
    """Whether it is more than a vector."""
    return bool(value.size > max(_MOST_IN_NO_WEIGHT, *value.shape, 0))


def element_count(type: Type) -> int:
    """The elements of those tensors of a type whose size is known."""
    return sum(math.prod(tensor.sizes) for tensor in tensors_in(type) if tensor.is_static)


def stand_in(type: Type) -> Any:
    """An array that takes no memory, for an operand of which only the static type is read."""
    if not (isinstance(type, TensorType) and type.is_static):
        return None
    try:
        return np.broadcast_to(np.zeros((), type.dtype.numpy), type.sizes)
    except ValueError:  # more elements than an array can have
        return None


def evaluate(op: Op, values: list[Any], max_elements: int) -> Any:
    """The operator's result, or None if it is too large or fails: the run time will say why."""
    try:
        with np.errstate(all="ignore"):
            if isinstance(op, DynamicOp):
                static = op.specialise(*[values[i] for i in op.host_operands])
                return evaluate(static, op.remaining(values), max_elements)
            type = op.refine(op.result_type(*map(type_of, values)), values)
            if element_count(type) > max_elements:
                return None
            result = op.evaluate(np, *values)
    except (OperandError, MemoryError):
        return None
    return result if element_count(type_of(result)) <= max_elements else None


class Folder(Sweep):
    def __init__(self, widens: bool = False) -> None:
        super().__init__()
        self._stored, self._widens = 0, widens

    def run(self, program: Program) -> Program:
        expressions = (binding.expr for binding in all_bindings(program))
        self._stored = sum(expr.value.size for expr in expressions if isinstance(expr, Constant))
        return super().run(program)

    def rewrite(self, binding: Binding) -> Var | None:
        expr = binding.expr
        if isinstance(expr, Apply) and not isinstance(expr.op, Annotation | Opaque | Decode):
            return self.fold(expr, binding.var.type) or self._static_sizes(expr)
        if isinstance(expr, If) and (condition := self.value(expr.condition)) is not None:
            taken = expr.then if condition else expr.otherwise
            self.bindings.extend(taken.bindings)
            return taken.result
        return None

    def fold(self, expr: Apply, type: Type) -> Var | None:
        values, read = [], []
        for position, arg in enumerate(expr.args):
            type_only = position in expr.op.type_only_operands
            if (value := stand_in(arg.type) if type_only else self._known(arg)) is None:
                return None
            values.append(value)
            read += [] if type_only else leaves(value)
        grows = sum(t.nbytes or 0 for t in tensors_in(type)) > sum(leaf.nbytes for leaf in read)
        if grows and not self._widens and any(map(is_weight, read)):
            return None
        # Without the second bound, a chain of concatenations could double a constant for ever.
        most = max(MAX_NEW_ELEMENTS, min(sum(leaf.size for leaf in read), self._stored))
        result = evaluate(expr.op, values, most)
        for leaf in read:
            let_go(leaf)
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

    def _known(self, var: Var) -> Any:
        """The value of a constant, or of a tuple of constants."""
        if isinstance(packed := self.definitions.get(var), Tuple):
            fields = tuple([self._known(field) for field in packed.args])
            return None if any(field is None for field in fields) else fields
        return self.value(var)

    def _embed(self, value: Any) -> Var:
        if isinstance(value, tuple):
            return self.pack(*[self._embed(field) for field in value])
        view = value.view()
        view.flags.writeable = False
        return self.constant(view)
