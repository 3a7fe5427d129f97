"""Which block a copy goes in, and whether it may run many times there."""

from collections import Counter

from relaylite.ir.nodes import Block, Call, Function, Global, Program, Var
from relaylite.ir.traversal import all_bindings, count_uses


class Scopes:
    """The nesting of a program's blocks, and the block that binds each variable."""

    def __init__(self, program: Program) -> None:
        self._binder: dict[Var, Block] = {}
        self._parent: dict[Block, Block] = {}
        self._depth: dict[Block, int] = {}
        self._bodies: set[Block] = set()
        for function in program.functions.values():
            self._visit(function.body, 0)

    def _visit(self, block: Block, depth: int) -> None:
        self._depth[block] = depth
        self._binder.update(dict.fromkeys(block.params, block))
        for binding in block.bindings:
            self._binder[binding.var] = block
            for inner in binding.expr.blocks:
                self._parent[inner] = block
                if isinstance(binding.expr, Function):
                    self._bodies.add(inner)
                self._visit(inner, depth + 1)

    def binder(self, value: Var) -> Block:
        return self._binder[value]

    def home(self, value: Var, users: list[Block]) -> Block:
        """The innermost block around all users, short of a function that captures the value.

        So a branch that is not taken copies nothing, and a loop does not copy at every turn.
        """
        common = users[0]
        for block in users[1:]:
            common = self._around(common, block)
        home = common
        while common is not self._binder[value]:
            is_body, common = common in self._bodies, self._parent[common]
            if is_body:
                home = common
        return home

    def _around(self, a: Block, b: Block) -> Block:
        while a is not b:
            if self._depth[a] >= self._depth[b]:
                a = self._parent[a]
            else:
                b = self._parent[b]
        return a


def blocks_run_once(program: Program, entry: str) -> set[Block]:
    """The blocks that a call of the entry runs once at most, as far as direct calls show."""
    functions: dict[Var, Function] = {}
    for binding in all_bindings(program):
        if isinstance(binding.expr, Function):
            functions[binding.var] = binding.expr
        elif isinstance(binding.expr, Global):
            functions[binding.var] = program.functions[binding.expr.name]
    # The caller's own use of the entry counts too.
    roots = [function for name, function in program.functions.items() if name == entry]
    mentions = Counter(roots)
    for function in program.functions.values():
        for var, count in count_uses(function.body).items():
            if var in functions:
                mentions[functions[var]] += count
    once, pending = set[Block](), [root.body for root in roots if mentions[root] == 1]
    while pending:
        once.add(block := pending.pop())
        for expr in [binding.expr for binding in block.bindings]:
            if not isinstance(expr, Function):
                pending.extend(expr.blocks)
            callee = functions.get(expr.callee) if isinstance(expr, Call) else None
            if callee and mentions[callee] == 1:
                pending.append(callee.body)
    return once
