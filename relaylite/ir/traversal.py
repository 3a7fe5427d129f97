"""Questions about blocks that every layer asks."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

from relaylite.ir.nodes import (
    Apply,
    Binding,
    Block,
    Destructure,
    Function,
    Global,
    Match,
    Program,
    Var,
)
from relaylite.ir.operator import Op
from relaylite.ir.types import parts


def walk(block: Block) -> Iterator[Binding]:
    """Every binding of a block and of those nested in it, each before its own blocks."""
    pending = [iter(block.bindings)]
    while pending:
        for binding in pending[-1]:
            yield binding
            if nested := binding.expr.blocks:
                pending.extend(iter(inner.bindings) for inner in reversed(nested))
                break
        else:
            pending.pop()


def all_bindings(program: Program) -> Iterator[Binding]:
    for function in program.functions.values():
        yield from walk(function.body)


def all_operators(program: Program) -> Iterator[Op]:
    """That of each call."""
    return (b.expr.op for b in all_bindings(program) if isinstance(b.expr, Apply))


def count_operators(program: Program) -> int:
    return sum(isinstance(binding.expr, Apply) for binding in all_bindings(program))


def all_variables(program: Program) -> Iterator[Var]:
    """Every variable that a program binds, parameters included."""
    for function in program.functions.values():
        yield from function.params
    for binding in all_bindings(program):
        yield binding.var
        for inner in binding.expr.blocks:
            yield from inner.params


def free_vars(block: Block) -> list[Var]:
    """The variables that a block takes from outside, in order of first use."""
    if block.free is not None:
        return list(block.free)
    unknown = [block]
    for outer in unknown:  # grows as it is read, so that every block comes before those within it
        unknown += [inner for b in outer.bindings for inner in b.expr.blocks if inner.free is None]
    for inner in reversed(unknown):
        bound = {*inner.params, *[binding.var for binding in inner.bindings]}
        used = [*[var for binding in inner.bindings for var in uses(binding)], inner.result]
        inner.free = tuple(dict.fromkeys([var for var in used if var not in bound]))
    return list(block.free or ())


def uses(binding: Binding) -> tuple[Var, ...]:
    """A binding's operands, and what its blocks capture other than the binding itself."""
    expr = binding.expr
    if not expr.blocks:
        return expr.operands
    captured = [var for inner in expr.blocks for var in free_vars(inner) if var is not binding.var]
    return (*expr.operands, *captured)


def count_uses(block: Block) -> Counter[Var]:
    """How often each variable is an operand or a result, nested blocks included."""
    counts = Counter([block.result])
    for binding in walk(block):
        counts.update(binding.expr.operands)
        for inner in binding.expr.blocks:
            counts[inner.result] += 1
    return counts


def callees_of(function: Function) -> set[str]:
    """The global functions that it names."""
    return {b.expr.name for b in walk(function.body) if isinstance(b.expr, Global)}


def reached(program: Program, *roots: str) -> Program:
    """With only those functions, and the ones that they name, directly or not."""
    found, pending = set(roots), list(roots)
    while pending:
        pending += (new := callees_of(program.functions[pending.pop()]) - found)
        found |= new
    return replace(program, functions={n: f for n, f in program.functions.items() if n in found})


def nests_deeper(program: Program, depth: int) -> bool:
    """Whether blocks, and the types and patterns within them, nest more than `depth` deep."""
    level = [function.body for function in program.functions.values()]
    for _ in range(depth):
        # Types share their parts, and would be exponentially many if each use counted.
        level = list({id(inner): inner for outer in level for inner in _within(outer)}.values())
    return bool(level)


def _within(outer: Any) -> Iterator[Any]:
    if not isinstance(outer, Block):
        yield from outer.fields if isinstance(outer, Destructure) else parts(outer)
        return
    yield from [param.type for param in outer.params]
    for binding in outer.bindings:
        yield binding.var.type
        yield from binding.expr.blocks
        if isinstance(binding.expr, Match):
            yield from binding.expr.patterns


def map_functions(program: Program, change: Callable[[Function], Function]) -> Program:
    return replace(program, functions={name: change(f) for name, f in program.functions.items()})


def map_blocks(program: Program, change: Callable[[Block], Block]) -> Program:
    """Apply `change` to every block, innermost first."""

    def visit(block: Block) -> Block:
        bindings = list(block.bindings)
        for position, binding in enumerate(bindings):
            if (expr := binding.expr).blocks:
                inner = tuple([visit(nested) for nested in expr.blocks])
                bindings[position] = replace(binding, expr=expr.rebuilt(expr.operands, inner))
        return change(Block(block.params, tuple(bindings), block.result))

    return map_functions(program, lambda function: replace(function, body=visit(function.body)))
