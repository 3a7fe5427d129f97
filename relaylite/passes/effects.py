"""Which bindings may touch a reference."""

from collections import defaultdict

from relaylite.ir.nodes import Block, Call, Expr, Function, Global, Program, RefWrite, Var
from relaylite.ir.traversal import all_bindings


def effectful(program: Program, kinds: tuple[type[Expr], ...] = (RefWrite,)) -> set[Var]:
    """The variables whose bindings may run an expression of these kinds, in calls and branches too.

    Making a closure runs nothing. A call of an unknown function may run anything.
    """
    if not any(isinstance(binding.expr, kinds) for binding in all_bindings(program)):
        return set()
    functions: dict[Var, Function] = {}
    runs_in: defaultdict[Var | Function, list[Var | Function]] = defaultdict(list)
    pending: list[Var | Function] = []

    def visit(block: Block, owner: Var | Function) -> None:
        for binding in block.bindings:
            var, expr = binding.var, binding.expr
            runs_in[var].append(owner)
            if isinstance(expr, Function):
                functions[var] = expr
            elif isinstance(expr, Global):
                functions[var] = program.functions[expr.name]
            elif isinstance(expr, Call) and expr.callee in functions:
                runs_in[functions[expr.callee]].append(var)
            elif isinstance(expr, (Call, *kinds)):
                pending.append(var)
            for inner in expr.blocks:
                visit(inner, expr if isinstance(expr, Function) else var)

    for function in program.functions.values():
        visit(function.body, function)
    reached = set(pending)
    while pending:
        fresh = set(runs_in[pending.pop()]) - reached
        reached |= fresh
        pending.extend(fresh)
    return {item for item in reached if isinstance(item, Var)}
