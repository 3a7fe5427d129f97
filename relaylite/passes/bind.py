"""Turning parameters of the entry into constants."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from relaylite.errors import Error
from relaylite.interpreter.arguments import Signature
from relaylite.ir.nodes import Binding, Block, Constant, Global, Program
from relaylite.ir.traversal import all_bindings


def bind_params(program: Program, params: Mapping[str, Any], entry: str) -> Program:
    """The program with `params` as constants. It holds copies, so the caller may reuse them."""
    if not params:
        return program
    function = program.function(entry)
    for binding in all_bindings(program):
        if isinstance(binding.expr, Global) and binding.expr.name == entry:
            raise Error(f"cannot bind parameters of @{entry}: it is called here", binding.span)
    values = Signature(function, entry).constants(params)
    constants = tuple(Binding(var, Constant(value), var.span) for var, value in values.items())
    remaining = tuple(param for param in function.params if param not in values)
    body = Block(remaining, constants + function.body.bindings, function.body.result)
    return replace(program, functions={**program.functions, entry: replace(function, body=body)})
