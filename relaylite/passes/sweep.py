"""The sweep that the simplifying passes share. It keeps their rewrites safe.

A pass says what may stand for a binding. The sweep sees to the rest:

- Aliases and projections of tuples are forwarded, so that rules see the operator behind them.
- An annotation that is a run-time check survives its binding, and rules do not see through it.
- A value that is tied to a device, and the inside of a sealed function, are left alone.
- A replacement may know sizes that were open. They flow on through operators and tuples. Other
  users, and an operator that the sizes would make ill-typed, get the value under its old type:
  what was an error at run time, perhaps in a branch that is never taken, stays one.
"""

from dataclasses import replace
from operator import attrgetter

from relaylite.ir.nodes import (
    Alias,
    Apply,
    Binding,
    Block,
    Expr,
    Function,
    Program,
    Project,
    Tuple,
    Var,
    Vars,
)
from relaylite.ir.operator import OperandError
from relaylite.ir.propagation import type_of_expr
from relaylite.ir.refinement import contradicts, opened, says_more, sharpened
from relaylite.ir.rewrite import Rewriter
from relaylite.ir.traversal import all_bindings, count_uses, walk
from relaylite.ir.types import Type
from relaylite.ops.annotations import DeviceCopy, OnDevice
from relaylite.ops.conversion import Copy
from relaylite.passes.dead_code import without_dead_code


def pinned_values(program: Program) -> set[Var]:
    """The variables that a device annotation speaks of, through tuples and branches."""
    pending = [f.body.result for f in program.functions.values() if f.result_device is not None]
    sources: dict[Var, Vars] = {}
    for binding in all_bindings(program):
        var, expr = binding.var, binding.expr
        if var.device is not None:
            pending.append(var)
        if isinstance(expr, Apply):
            if isinstance(expr.op, OnDevice | DeviceCopy):
                pending.extend(expr.args)
        elif isinstance(expr, Function):
            if expr.result_device is not None:
                pending.append(expr.body.result)
        elif isinstance(expr, Alias | Tuple | Project):
            sources[var] = expr.operands
        elif expr.blocks:
            sources[var] = tuple(block.result for block in expr.blocks)
    pinned = set[Var]()
    while pending:
        pinned.add(var := pending.pop())
        pending.extend(sources.pop(var, ()))
    return pinned


def sealed_values(program: Program) -> set[Var]:
    """The variables that are bound within sealed functions."""
    sealed = set[Var]()
    local = [(b.var, b.expr) for b in all_bindings(program) if isinstance(b.expr, Function)]
    for var, function in [*((None, f) for f in program.functions.values()), *local]:
        if function.is_sealed and var not in sealed:
            sealed.update(binding.var for binding in walk(function.body))
    return sealed


def has_check(binding: Binding) -> bool:
    """Whether the variable's annotation fixes a size that its expression leaves to run time."""
    if binding.var.name is None:
        return False
    found = type_of_expr(binding.expr, attrgetter("type"), lambda _: None)
    return found is not None and says_more(binding.var.type, found)


class Sweep(Rewriter):
    """A subclass overrides `rewrite`. As it is, the sweep only forwards values."""

    def __init__(self) -> None:
        super().__init__()
        self.pinned: set[Var] = set()
        self.depth = 0  # of the block under construction
        self._in_sealed = False

    def run(self, program: Program) -> Program:
        self.pinned = pinned_values(program)
        rewritten = super().run(program)
        return without_dead_code(rewritten) if self.replaced else program

    def function(self, function: Function) -> Function:
        self.use_count = count_uses(function.body)
        return self.heirs.settled(self._function(function))

    def _function(self, function: Function) -> Function:
        outer, self._in_sealed = self._in_sealed, self._in_sealed or function.is_sealed
        body = self.typed_block(function.body, function.result_type)
        self._in_sealed = outer
        return replace(function, body=body)

    def typed_block(self, block: Block, declared: Type) -> Block:
        """`declared` is the type of the function's result, or of the `if` or the match."""
        outer, self.bindings = self.bindings, []
        self.depth += 1
        result = self.splice(block)
        self.depth -= 1
        if contradicts(result.type, declared):
            result = self._as_before(result, block.result)
        inner, self.bindings = self.bindings, outer
        return Block(block.params, tuple(inner), result)

    def splice(self, block: Block) -> Var:
        for binding in block.bindings:
            self.span = binding.span
            var = self.visit(binding)
            if var is not binding.var:
                self.substitute(binding.var, var)
        return self.replaced.get(block.result, block.result)

    def visit(self, original: Binding) -> Var:
        """Emit what stands for a binding, and return its variable."""
        binding, found = self._rebuild(original)
        var = binding.var
        if not (self._in_sealed or original.var in self.pinned):
            value = self._forward(binding) or self.rewrite(binding)
            if value is not None:
                return self._checked(value, var)
        self.keep(binding)
        if var.device is not None or says_more(var.type, found):
            del self.definitions[var]
        return var

    def _rebuild(self, binding: Binding) -> tuple[Binding, Type]:
        """The binding over rewritten operands and blocks, and the type of its expression alone."""
        var, expr = binding.var, binding.expr
        before = expr.operands
        operands = tuple([self.replaced.get(operand, operand) for operand in before])
        if operands == before and var.name is None and not expr.blocks:
            return binding, var.type
        if isinstance(expr, Function):
            return Binding(var, self._function(expr), binding.span), var.type
        if expr.blocks:
            return self._rebuild_branches(binding, self._all_as_before(operands, before)), var.type
        found = self._infer(rebuilt := expr.rebuilt(operands))
        if found is None or contradicts(found, var.type):
            rebuilt = self._cautious(expr, self._all_as_before(operands, before))
            found = self._infer(rebuilt) or var.type
        if found != var.type and var.name is None and not says_more(var.type, found):
            var = replace(var, type=found)
        elif says_more(found, var.type):
            var = replace(var, type=sharpened(var.type, found))
        return Binding(var, rebuilt, binding.span), found

    def _rebuild_branches(self, binding: Binding, operands: Vars) -> Binding:
        var = binding.var
        blocks = tuple([self.typed_block(inner, var.type) for inner in binding.expr.blocks])
        if var.name is None and any(block.result.type != var.type for block in blocks):
            var = replace(var, name="joined")  # the branches alone no longer give its type
        self.span = binding.span
        return Binding(var, binding.expr.rebuilt(operands, blocks), binding.span)

    def _cautious(self, expr: Expr, operands: Vars) -> Expr:
        """The type rule of an operator such as `arange` also reads constants, so hide those."""
        if isinstance(expr, Apply) and expr.op.data_dependent:
            hide = [self.value(operand) is not None for operand in operands]
            operands = tuple([self.apply(Copy(), v) if h else v for v, h in zip(operands, hide)])
        return expr.rebuilt(operands)

    def _infer(self, expr: Expr) -> Type | None:
        """The type that follows from the operands, if the expression has a rule that takes them."""
        try:
            return self.type_of(expr)
        except OperandError:
            return None

    def _forward(self, binding: Binding) -> Var | None:
        expr = binding.expr
        if isinstance(expr, Alias) and not says_more(binding.var.type, expr.value.type):
            return expr.value
        if isinstance(expr, Project) and isinstance(self.definitions.get(expr.value), Tuple):
            return self.project(expr.value, expr.index)
        return None

    def _checked(self, value: Var, var: Var) -> Var:
        """`value`, held to whatever the type of `var` says beyond its own."""
        if not says_more(var.type, value.type):
            return value
        if contradicts(value.type, var.type):
            value = self.annotated("open", value, opened(value.type))
        return self.annotated(var.name or "checked", value, var.type)

    def _all_as_before(self, values: Vars, originals: Vars) -> Vars:
        return tuple([self._as_before(*pair) for pair in zip(values, originals)])

    def _as_before(self, value: Var, original: Var) -> Var:
        if says_more(value.type, original.type):
            return self.annotated(original.name or "open", value, original.type)
        return value
