"""Values that follow from constants alone, whether or not they have been folded."""

import math
from typing import Any, NamedTuple

import numpy as np

from relaylite.formats.store import let_go
from relaylite.ir.nodes import Apply, Binding, Constant, Tuple, Var, draws
from relaylite.ir.operator import Op, OperandError
from relaylite.ir.rewrite import Rewriter
from relaylite.ir.types import Type, leaves, tensors_in, type_of
from relaylite.ops.annotations import Annotation
from relaylite.ops.foreign import Foreign
from relaylite.ops.specialise import DynamicOp

# A fold may make a tensor of this many elements out of nothing. A larger one is cheaper to
# compute where it is used than to store, unless its operands were as large.
MAX_NEW_ELEMENTS = 1 << 18
_MOST_CALLS = 32  # from stored constants to what is made of them
_MOST_IN_NO_WEIGHT = 32  # elements


def element_count(type: Type) -> int:
    """The elements of those tensors of a type whose size is known."""
    return sum(math.prod(tensor.sizes) for tensor in tensors_in(type) if tensor.is_static)


def is_weight(value: Any) -> bool:
    """Whether a constant is more than a vector or a small table."""
    return bool(value.size > max(_MOST_IN_NO_WEIGHT, *value.shape, 0))


def evaluate(op: Op, values: list[Any], max_elements: int) -> Any:
    """The operator's result, or None if it draws, is too large, or fails: the run time says why."""
    if op.draws:
        return None
    try:
        with np.errstate(all="ignore"):
            if isinstance(op, DynamicOp):
                static = op.resolved(type_of(values[0]), [values[i] for i in op.host_operands])
                return evaluate(static, op.remaining(values), max_elements)
            type = op.refine(op.result_type(*map(type_of, values)), values)
            if element_count(type) > max_elements:
                return None
            result = op.evaluate(np, *values)
    except (OperandError, MemoryError):
        return None
    finally:
        for leaf in leaves(tuple(values)):
            let_go(leaf)
    return result if element_count(type_of(result)) <= max_elements else None


class Sources(NamedTuple):
    """The stored constants behind some values, and the calls that lie between."""

    nbytes: int
    has_weights: bool
    calls: int


class Deriving(Rewriter):
    """Rewriter that can work out such values."""

    def __init__(self) -> None:
        super().__init__()
        self._sources: dict[Var, Sources] = {}

    def keep(self, binding: Binding) -> Var:
        expr = binding.expr
        if isinstance(expr, Constant):
            self._sources[binding.var] = Sources(expr.value.nbytes, is_weight(expr.value), 0)
        elif isinstance(expr, Apply | Tuple) and expr.args and (found := self.sources(*expr.args)):
            is_call = isinstance(expr, Apply)
            is_barrier = isinstance(expr, Apply) and isinstance(expr.op, Annotation | Foreign)
            if found.calls < _MOST_CALLS and not (is_barrier or draws(expr)):
                self._sources[binding.var] = found._replace(calls=found.calls + is_call)
        return super().keep(binding)

    def sources(self, *variables: Var) -> Sources | None:
        """None unless all of them follow from constants."""
        nbytes, has_weights, calls = 0, False, 0
        for var in variables:
            if (found := self._sources.get(var)) is None:
                return None
            nbytes, calls = nbytes + found.nbytes, calls + found.calls
            has_weights |= found.has_weights
        return Sources(nbytes, has_weights, calls)

    def evaluated(self, var: Var) -> Any:
        """None if it does not follow from constants, fails, or grows far on the way."""
        if var not in self._sources:
            return None
        return self._evaluated(var, max(MAX_NEW_ELEMENTS, 2 * element_count(var.type)))

    def _evaluated(self, var: Var, most: int) -> Any:
        if not isinstance(expr := self.definitions.get(var), Apply | Tuple):
            return self.value(var)
        values = [self._evaluated(arg, most) for arg in expr.args]
        if any(value is None for value in values):
            return None
        if isinstance(expr, Tuple):
            return tuple(values)
        return evaluate(expr.op, values, max(most, *[leaf.size for leaf in leaves(tuple(values))]))
