"""Rebuilding typed blocks, one binding at a time."""

from collections import Counter
from dataclasses import replace

from relaylite.ir.builder import Builder
from relaylite.ir.nodes import Binding, Block, Function, Program, Var
from relaylite.ir.traversal import count_uses, map_functions


class Rewriter(Builder):
    """One sweep over a checked program. A subclass overrides `rewrite`.

    Bindings that a rewrite leaves unused stay until dead code is eliminated.
    """

    def __init__(self) -> None:
        super().__init__()
        self.replaced: dict[Var, Var] = {}
        # Uses in the function being rewritten. A replacement inherits those of what it replaces.
        self.use_count: Counter[Var] = Counter()

    def rewrite(self, binding: Binding) -> Var | None:
        """Emit what is to stand for a binding and return its variable, or None to keep it.

        The binding's operands and blocks have been rewritten already.
        """
        return None

    def run(self, program: Program) -> Program:
        return map_functions(program, self.function)

    def function(self, function: Function) -> Function:
        self.use_count = count_uses(function.body)
        return replace(function, body=self.block(function.body))

    def block(self, block: Block) -> Block:
        with self.nested() as inner:
            result = self.splice(block)
        return Block(block.params, tuple(inner), result)

    def splice(self, block: Block) -> Var:
        """Rewrite a block's bindings into the block under construction; return its result."""
        replaced = self.replaced
        for binding in block.bindings:
            expr = binding.expr
            operands = tuple([replaced.get(var, var) for var in expr.operands])
            if expr.blocks or operands != expr.operands:
                blocks = tuple([self.block(inner) for inner in expr.blocks])
                binding = Binding(binding.var, expr.rebuilt(operands, blocks), binding.span)
            self.span = binding.span
            if (var := self.rewrite(binding)) is None:
                self.keep(binding)
            elif var is not binding.var:
                replaced[binding.var] = var
                self.use_count[var] += self.use_count[binding.var]
        return replaced.get(block.result, block.result)


def clone(block: Block, renamed: dict[Var, Var]) -> Block:
    """A copy in which every bound variable is new. `renamed` maps free variables, and grows."""
    for param in block.params:
        renamed[param] = replace(param)
    bindings = []
    for binding in block.bindings:
        expr = binding.expr
        renamed[binding.var] = replace(binding.var)
        operands = tuple([renamed.get(var, var) for var in expr.operands])
        blocks = tuple([clone(inner, renamed) for inner in expr.blocks])
        bindings.append(Binding(renamed[binding.var], expr.rebuilt(operands, blocks), binding.span))
    params = tuple(renamed[param] for param in block.params)
    return Block(params, tuple(bindings), renamed.get(block.result, block.result))
