"""TVM's pipelines ask for type inference between passes. Ours keep programs typed."""

from relaylite.ir.nodes import Program
from relaylite.passes.base import Context, register


@register("infer-type", "InferType")
def infer_type(program: Program, context: Context) -> Program:
    """Do nothing: every pass leaves the program typed."""
    return program
