"""Rebuilding typed blocks, one binding at a time."""

from collections import Counter
from dataclasses import replace

from relaylite.errors import Span
from relaylite.ir.builder import Builder
from relaylite.ir.decomposition import expand
from relaylite.ir.nodes import Apply, Binding, Block, Expr, Function, Program, Var
from relaylite.ir.traversal import count_uses, map_functions
from relaylite.ir.types import UNKNOWN, Type


class Heirs:
    """The origins that a pass gives to other variables, since it drops those that had them."""

    def __init__(self) -> None:
        self.fresh: set[Var] = set()  # made by this pass, and so in no program yet
        self._gained: dict[Var, dict[Span, None]] = {}

    def hand_on(self, dropped: Var, heir: Var) -> None:
        if dropped.origins and dropped.origins is not heir.origins:
            if heir in self.fresh and not heir.origins:
                heir.origins = dropped.origins
            else:
                self._gained.setdefault(heir, {}).update(dict.fromkeys(dropped.origins))

    def settled(self, function: Function) -> Function:
        """The function with those origins. It is a copy, as another program has its variables."""
        if not self._gained:
            return function
        copies: dict[Var, Var] = {}
        body = clone(function.body, copies)
        for heir, origins in self._gained.items():
            if heir in copies:
                copies[heir].origins = tuple(dict.fromkeys(heir.origins) | origins)
        self._gained = {}
        return replace(function, body=body)


class Rewriter(Builder):
    """One sweep over a checked program. A subclass overrides `rewrite`.

    Bindings that a rewrite leaves unused stay until dead code is eliminated.
    """

    def __init__(self) -> None:
        super().__init__()
        self.replaced: dict[Var, Var] = {}
        # Uses in the function being rewritten. A replacement inherits those of what it replaces.
        self.use_count: Counter[Var] = Counter()
        self.heirs = Heirs()

    def emit(self, expr: Expr, type: Type = UNKNOWN) -> Var:
        self.heirs.fresh.add(var := super().emit(expr, type))
        return var

    def substitute(self, old: Var, new: Var) -> None:
        """Let one variable stand for another from here on."""
        self.replaced[old] = new
        self.use_count[new] += self.use_count[old]
        self.heirs.hand_on(old, new)

    def rewrite(self, binding: Binding) -> Var | None:
        """Emit what is to stand for a binding and return its variable, or None to keep it.

        The binding's operands and blocks have been rewritten already.
        """
        return None

    def decomposed(self, call: Apply) -> Var | None:
        """Emit the operator's decomposition, rewritten in turn, if it has one for the operands."""
        block = expand(self, call)
        return None if block is None else self.splice(block)

    def run(self, program: Program) -> Program:
        return map_functions(program, self.function)

    def function(self, function: Function) -> Function:
        self.use_count = count_uses(function.body)
        return self.heirs.settled(replace(function, body=self.block(function.body)))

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
                self.substitute(binding.var, var)
        return replaced.get(block.result, block.result)


def _copy(var: Var) -> Var:
    return Var(var.name, var.type, var.device, var.span, var.origins)  # `replace` is much slower


def clone(block: Block, renamed: dict[Var, Var]) -> Block:
    """A copy in which every bound variable is new. `renamed` maps free variables, and grows."""
    for param in block.params:
        renamed[param] = _copy(param)
    bindings = []
    for binding in block.bindings:
        expr = binding.expr
        renamed[binding.var] = _copy(binding.var)
        operands = tuple([renamed.get(var, var) for var in expr.operands])
        blocks = tuple([clone(inner, renamed) for inner in expr.blocks])
        bindings.append(Binding(renamed[binding.var], expr.rebuilt(operands, blocks), binding.span))
    params = tuple(renamed[param] for param in block.params)
    return Block(params, tuple(bindings), renamed.get(block.result, block.result))
