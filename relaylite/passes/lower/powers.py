"""Cubes as products, which vectorise. `simplify-expr` does squares, since those are exact."""

from relaylite.ir.dtypes import DType
from relaylite.ir.nodes import Program, Var, Vars
from relaylite.ir.operator import Op
from relaylite.ir.types import TensorType
from relaylite.ops.binary import Multiply, Power
from relaylite.passes.base import Context, register
from relaylite.passes.lower.patterns import Lowering


@register("lower.powers")
def lower_powers(program: Program, context: Context) -> Program:
    """Write a cube as two products."""
    return _Multiplier().run(program)


class _Multiplier(Lowering):
    def lower(self, op: Op, args: Vars, result: TensorType) -> Var | None:
        # In half precision a second rounding would show.
        if not isinstance(op, Power) or result.dtype not in (DType.FLOAT32, DType.FLOAT64):
            return None
        base, exponent = args
        if self.number(exponent, base.tensor.rank) != 3:
            return None
        return self.apply(Multiply(), self.apply(Multiply(), base, base), base)
