"""Turning operands back into attributes, where their values are known."""

from relaylite.ir.nodes import Apply, Program, Var
from relaylite.ir.operator import OperandError
from relaylite.ir.types import Type
from relaylite.ops.specialise import DynamicOp
from relaylite.passes.base import Context, register
from relaylite.passes.fold_constant import Folder


@register("dynamic-to-static", "DynamicToStatic")
def dynamic_to_static(program: Program, context: Context) -> Program:
    """Replace dyn.* operators whose sizes are constants by their static forms."""
    return _Specialiser().run(program)


class _Specialiser(Folder):
    """It folds as it goes, since each shape that becomes static may decide the next operator."""

    def fold(self, expr: Apply, type: Type) -> Var | None:
        return super().fold(expr, type) or self._specialise(expr)

    def _specialise(self, expr: Apply) -> Var | None:
        if not isinstance(op := expr.op, DynamicOp):
            return None
        values = [self.value(expr.args[position]) for position in op.host_operands]
        if any(value is None for value in values):
            return None
        try:
            return self.apply(op.resolved(expr.args[0].type, values), *op.remaining(expr.args))
        except OperandError:
            return None
