"""Which bindings the printer must write as statements, and which may be graph bindings.

A graph binding runs when it is first needed, in the innermost block that holds all its uses. That
is harmless for a pure value that stays in its block, and reads best. Anything else is a `let`.
"""

from collections import Counter

from relaylite.ir.nodes import (
    Alias,
    Binding,
    Block,
    Call,
    Constant,
    Construct,
    Expr,
    Function,
    Global,
    If,
    Match,
    Omitted,
    RefRead,
    RefWrite,
    Var,
    draws,
)


def is_atom(expr: Expr) -> bool:
    """Whether an expression is written out at each use."""
    nullary = isinstance(expr, Construct) and not expr.args
    return nullary or isinstance(expr, Constant | Omitted | Global)


class Statements:
    """The analysis of one global function.

    `ordered` says that the program writes references or draws, so that those, reads and calls must
    keep their turn.
    """

    def __init__(self, function: Function, ordered: bool) -> None:
        self.ordered = ordered
        self.uses: Counter[Var] = Counter()
        self.bindings: dict[Var, Binding] = {}
        self._path: list[Block] = []
        self._depths: dict[Var, int] = {}
        self._held: set[Var] = set()  # used in its own block, or in two of that block's children
        self._used_within: dict[Var, Block] = {}
        self._open: set[Var] = set()
        self._recursive: set[Var] = set()
        self._visit(function.body)

    def of(self, block: Block) -> list[Binding]:
        """The bindings of a block that are statements, in order."""
        statements = [b for b in block.bindings if self.needs_let(b) or self._needs_turn(b)]
        # The result is computed last anyway, and a call there has to stay a tail call.
        last = statements[-1] if statements and statements[-1].var is block.result else None
        if last and not self.needs_let(last) and self.uses[last.var] == 1:
            statements.pop()
        return statements

    def needs_let(self, binding: Binding) -> bool:
        var, expr = binding.var, binding.expr
        if var.name is not None or var.device or isinstance(expr, Alias) or var in self._recursive:
            return True
        return var in self._used_within and var not in self._held and not is_atom(expr)

    def _needs_turn(self, binding: Binding) -> bool:
        expr = binding.expr
        if not self.uses[binding.var]:
            return not is_atom(expr)
        may_act = isinstance(expr, RefRead | RefWrite | Call | If | Match) or draws(expr)
        return self.ordered and may_act

    def _visit(self, block: Block) -> None:
        depth = len(self._path)
        self._path.append(block)
        for binding in block.bindings:
            var = binding.var
            self.bindings[var], self._depths[var] = binding, depth
            for operand in binding.expr.operands:
                self._use(operand, depth)
            for inner in binding.expr.blocks:
                self._open.add(var)
                self._visit(inner)
                self._open.remove(var)
        self._use(block.result, depth)
        self._path.pop()

    def _use(self, var: Var, depth: int) -> None:
        self.uses[var] += 1
        if (home := self._depths.get(var)) is None:
            return
        if var in self._open:
            self._recursive.add(var)
        elif home == depth:
            self._held.add(var)
        else:
            child = self._path[home + 1]
            if self._used_within.setdefault(var, child) is not child:
                self._held.add(var)
