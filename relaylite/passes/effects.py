"""Which bindings may touch a reference, or draw random numbers."""

from collections import defaultdict

from relaylite.ir.nodes import Block, Call, Expr, Function, Global, Program, RefWrite, Var, draws
from relaylite.ir.traversal import all_bindings


def effectful(program: Program, kinds: tuple[type[Expr], ...] = (RefWrite,)) -> set[Var]:
    """The variables whose bindings may draw or run one of these kinds, in calls and branches too.

    Making a closure runs nothing. A call of an unknown function may run anything.
    """
    if not any(isinstance(b.expr, kinds) or draws(b.expr) for b in all_bindings(program)):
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
            elif isinstance(expr, (Call, *kinds)) or draws(expr):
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


def may_draw(program: Program) -> set[Var]:
    """The variables whose bindings may draw, and so must not run a second time."""
    return effectful(program, ())
