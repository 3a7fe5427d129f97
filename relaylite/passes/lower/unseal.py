"""Opening the functions that are meant for another compiler, since here they run on our own."""

from dataclasses import replace

from relaylite.ir.nodes import OFFLOAD_MARKS, Apply, Binding, Expr, Function, Program, Var
from relaylite.ir.rewrite import Rewriter
from relaylite.ir.traversal import all_bindings
from relaylite.ops.repacked_products import Repacked
from relaylite.passes.base import Context, register


@register("lower.unseal")
def lower_unseal(program: Program, context: Context) -> Program:
    """Remove `Composite=` and `Compiler=`, so that such functions are inlined and fused.

    `Primitive=` goes too from a region, and where TVM has fused for its own kernels.
    """
    exprs = [*program.functions.values(), *(binding.expr for binding in all_bindings(program))]
    unsealer = _Unsealer({*OFFLOAD_MARKS, *["Primitive"] * any(map(_is_for_tvm, exprs))})
    if any(isinstance(expr, Function) and unsealer.opened(expr) is not expr for expr in exprs):
        return unsealer.run(program)
    return program


def _is_for_tvm(expr: Expr) -> bool:
    if isinstance(expr, Function):
        return expr.is_primitive and "hash" in dict(expr.attributes)
    return isinstance(expr, Apply) and isinstance(expr.op, Repacked)


class _Unsealer(Rewriter):
    def __init__(self, marks: set[str]) -> None:
        super().__init__()
        self._marks = marks

    def opened(self, function: Function) -> Function:
        marks = self._marks | {"Primitive" for key, _ in function.attributes if key == "Compiler"}
        kept = tuple(pair for pair in function.attributes if pair[0] not in marks)
        is_same = len(kept) == len(function.attributes)
        return function if is_same else replace(function, attributes=kept)

    def function(self, function: Function) -> Function:
        return self.opened(super().function(function))

    def rewrite(self, binding: Binding) -> Var | None:
        if isinstance(binding.expr, Function):
            return self.keep(replace(binding, expr=self.opened(binding.expr)))
        return None
