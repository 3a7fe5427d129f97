"""Choosing the block that each copy goes in."""

from relaylite.ir.nodes import Block, Function, Program, Var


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
