"""Spelling out the norms and dropout in operators that fold and fuse."""

from relaylite.ir.nodes import Apply, Binding, Program, Var
from relaylite.ops.activations import Dropout
from relaylite.ops.normalization import L2Normalize, Norm
from relaylite.passes.base import Context, register
from relaylite.passes.sweep import Sweep


@register("simplify-inference", "SimplifyInference")
def simplify_inference(program: Program, context: Context) -> Program:
    """Remove dropout, and write the batch, layer, instance, group and l2 norms as arithmetic."""
    return _Decomposer().run(program)


class _Decomposer(Sweep):
    def rewrite(self, binding: Binding) -> Var | None:
        call = binding.expr
        if isinstance(call, Apply) and isinstance(call.op, Dropout | Norm | L2Normalize):
            return self.decomposed(call)
        return None
