"""Opening the functions that are meant for another compiler, since here they run on our own."""

from dataclasses import replace

from relaylite.ir.nodes import OFFLOAD_MARKS, Binding, Function, Program, Var
from relaylite.ir.rewrite import Rewriter
from relaylite.ir.traversal import all_bindings
from relaylite.passes.base import Context, register


@register("lower.unseal")
def lower_unseal(program: Program, context: Context) -> Program:
    """Remove `Composite=` and `Compiler=`, so that such functions are inlined and fused."""
    exprs = [*program.functions.values(), *(binding.expr for binding in all_bindings(program))]
    if any(isinstance(expr, Function) and _unsealed(expr) is not expr for expr in exprs):
        return _Unsealer().run(program)
    return program


def _unsealed(function: Function) -> Function:
    kept = tuple(pair for pair in function.attributes if pair[0] not in OFFLOAD_MARKS)
    return function if len(kept) == len(function.attributes) else replace(function, attributes=kept)


class _Unsealer(Rewriter):
    def function(self, function: Function) -> Function:
        return _unsealed(super().function(function))

    def rewrite(self, binding: Binding) -> Var | None:
        if isinstance(binding.expr, Function):
            return self.keep(replace(binding, expr=_unsealed(binding.expr)))
        return None
