"""Removing what the result does not need."""

from dataclasses import replace

from relaylite.ir.nodes import Binding, Block, Function, Program, Var
from relaylite.ir.traversal import map_functions
from relaylite.passes.base import Context, register
from relaylite.passes.effects import effectful


@register("eliminate-dead-code", "DeadCodeElimination")
def eliminate_dead_code(program: Program, context: Context) -> Program:
    """Remove bindings that feed no result, write no reference and draw nothing."""
    return without_dead_code(program)


def without_dead_code(program: Program) -> Program:
    needed = effectful(program)
    return map_functions(program, lambda function: prune(function, needed))


def prune(function: Function, needed: set[Var]) -> Function:
    """The function without the bindings that neither its result nor `needed` asks for."""
    return replace(function, body=_live(function.body, needed))


def _live(block: Block, needed: set[Var]) -> Block:
    needed.add(block.result)
    kept = []
    for binding in reversed(block.bindings):
        if binding.var in needed:
            expr = binding.expr
            needed.update(expr.operands)
            if expr.blocks:
                blocks = tuple([_live(inner, needed) for inner in expr.blocks])
                binding = Binding(binding.var, expr.rebuilt(expr.operands, blocks), binding.span)
            kept.append(binding)
    return Block(block.params, tuple(reversed(kept)), block.result)
