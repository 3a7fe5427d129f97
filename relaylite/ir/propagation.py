"""Forward type propagation: the type of one expression, from what is known of its operands.

Builders, sweeps and the planner each keep their own record of types and constants, and hand in
functions that read it. Nothing is cached here, since traced sizes (guards.py) cannot be hashed.
"""

from collections.abc import Callable

from relaylite.ir.nodes import Alias, Apply, Constant, Expr, Project, Tuple, Var
from relaylite.ir.operator import Array, Op
from relaylite.ir.types import TupleType, Type, type_of


def type_of_expr(
    expr: Expr, type_of_var: Callable[[Var], Type], constant_of_var: Callable[[Var], Array | None]
) -> Type | None:
    """The type that follows from the operands; OperandError if an operator refuses them.

    None is for expressions that only the checker can type, such as calls and branches.
    `constant_of_var` is asked only for the operands of an operator that has a `refine`.
    """
    match expr:
        case Apply(op=op, args=args):
            result = op.result_type(*[type_of_var(arg) for arg in args])
            if type(op).refine is Op.refine:
                return result
            return op.refine(result, [constant_of_var(arg) for arg in args])
        case Constant():
            return type_of(expr.value)
        case Tuple():
            return TupleType(tuple([type_of_var(field) for field in expr.args]))
        case Project() if isinstance(packed := type_of_var(expr.value), TupleType):
            return packed.fields[expr.index]
        case Alias():
            return type_of_var(expr.value)
    return None
