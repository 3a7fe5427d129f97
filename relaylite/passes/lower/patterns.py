"""What the lowering passes share: a rewriter that tidies up, and small questions about values."""

import re
from collections.abc import Container, Iterable
from functools import cache, cached_property

from relaylite.ir.builder import OpT
from relaylite.ir.dtypes import DType
from relaylite.ir.nodes import Apply, Binding, Program, Var, Vars
from relaylite.ir.operator import Op
from relaylite.ir.rewrite import Rewriter
from relaylite.ir.traversal import all_operators
from relaylite.ir.types import TensorType
from relaylite.ops.conversion import Cast
from relaylite.ops.shapes import ExpandDims, Squeeze, Transpose
from relaylite.passes.dead_code import without_dead_code
from relaylite.passes.matching.matcher import Matcher
from relaylite.passes.matching.patterns import pattern_in
from relaylite.passes.sweep import has_check, pinned_values, sealed_values


class Lowering(Rewriter):
    """Rewrites calls of operators on tensors. A subclass overrides `lower`.

    Unlike the simplifying passes it never changes a type. Unless it `is_public`, it also works
    inside fused functions, and on values that `on_device` speaks of.
    """

    is_public = False
    kept: Container[Var] = ()

    def lower(self, op: Op, args: Vars, result: TensorType) -> Var | None:
        raise NotImplementedError

    def lower_call(self, binding: Binding, call: Apply) -> Var | None:
        """`lower`, for a subclass that needs the binding, or also takes results that are tuples."""
        result = binding.var.type
        return self.lower(call.op, call.args, result) if isinstance(result, TensorType) else None

    def rewrite(self, binding: Binding) -> Var | None:
        var, expr = binding.var, binding.expr
        if not isinstance(expr, Apply):
            return None
        if var.device is None and var not in self.kept and not has_check(binding):
            return self.lower_call(binding, expr)
        self.keep(binding)
        del self.definitions[var]  # so that no pattern reaches through the annotation
        return var

    def run(self, program: Program) -> Program:
        self._program = program
        if self.is_public:
            self.kept = pinned_values(program) | sealed_values(program)
        rewritten = super().run(program)
        return without_dead_code(rewritten) if self.replaced else program

    def matched(self, pattern: str, var: Var) -> dict[str, Var] | None:
        """The values that a pattern in Relay names, if it matches what gave `var`."""
        if not self._called.issuperset(_operators_in(pattern)):
            return None  # reading the first pattern loads the grammar, which a model may not need
        wanted = pattern_in(pattern)
        found = Matcher(self.definitions).match(wanted, var)
        return {name: found[own] for name, own in wanted.names.items()} if found else None

    @cached_property
    def _called(self) -> set[str]:
        return {op.name for op in all_operators(self._program)}

    def sole_producer(self, var: Var | None, kind: type[OpT]) -> tuple[OpT, Vars] | None:
        """`producer`, if nothing else uses the value."""
        return self.producer(var, kind) if var and self.use_count[var] <= 1 else None

    def any_producer(self, var: Var, kinds: Iterable[type[OpT]]) -> tuple[OpT, Vars] | None:
        return next(filter(None, (self.producer(var, kind) for kind in kinds)), None)

    def operand(self, var: Var | None, kind: type[Op]) -> Var | None:
        """The first operand of the operator that gave a value, if it is of that class."""
        found = self.producer(var, kind)
        return found[1][0] if found else None

    def number(self, var: Var, rank: int = 0) -> float | None:
        """The value of a constant of one element, and of no more axes than `rank`."""
        value = self.value(var)
        is_single = value is not None and value.size == 1 and value.ndim <= rank
        return float(value.item()) if value is not None and is_single else None

    def cast(self, var: Var, dtype: DType) -> Var:
        return var if var.tensor.dtype is dtype else self.apply(Cast(dtype=dtype), var)

    def transposed(self, var: Var, order: tuple[int, ...]) -> Var:
        """A transposition, merged with one that gave the operand."""
        if found := self.producer(var, Transpose):
            inner = found[0].order(len(order))
            var, order = found[1][0], tuple(inner[axis] for axis in order)
        return var if order == tuple(sorted(order)) else self.apply(Transpose(axes=order), var)

    def squeezed(self, var: Var, axis: int) -> Var:
        """The value without an axis of size 1, from before it got that if possible."""
        found = self.producer(var, ExpandDims)
        if found and found[0].num_newaxis == 1 and found[0].axis % var.tensor.rank == axis:
            return found[1][0]
        return self.apply(Squeeze(axis=(axis,)), var)


def are_single(*parameters: Var) -> bool:
    """Whether each of some scales and zeros is one for all channels."""
    return all(parameter.tensor.shape in ((), (1,)) for parameter in parameters)


def either_way(args: Vars) -> tuple[Vars, Vars]:
    """The operands of a commutative operator, in both orders."""
    return args, args[::-1]


def inverse(order: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(map(order.index, range(len(order))))


@cache
def _operators_in(pattern: str) -> list[str]:
    return re.findall(r"([\w.]+)\(", pattern)
