"""Building typed blocks, and rebuilding them one binding at a time."""

from collections import Counter
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from relaylite.errors import Span
from relaylite.ir.nodes import (
    Apply,
    Binding,
    Block,
    Constant,
    Expr,
    Function,
    Program,
    Project,
    Tuple,
    Var,
)
from relaylite.ir.operator import Op
from relaylite.ir.traversal import count_uses, map_functions
from relaylite.ir.types import TupleType, Type, type_of

OpT = TypeVar("OpT", bound=Op)


class Builder:
    """Appends typed bindings to a block under construction. They get the current `span`."""

    def __init__(self) -> None:
        self.bindings: list[Binding] = []
        self.definitions: dict[Var, Expr] = {}
        self.span: Span | None = None

    def keep(self, binding: Binding) -> Var:
        self.bindings.append(binding)
        self.definitions[binding.var] = binding.expr
        return binding.var

    def emit(self, expr: Expr, type: Type) -> Var:
        return self.keep(Binding(Var(None, type), expr, self.span))

    def apply(self, op: Op, *args: Var) -> Var:
        """Call an operator; OperandError if it refuses the operands."""
        result = op.result_type(*[arg.type for arg in args])
        return self.emit(Apply(op, args), op.refine(result, [self.value(arg) for arg in args]))

    def constant(self, value: NDArray[Any] | np.generic) -> Var:
        array = np.asarray(value)
        return self.emit(Constant(array), type_of(array))

    def pack(self, *fields: Var) -> Var:
        return self.emit(Tuple(fields), TupleType(tuple(field.type for field in fields)))

    def project(self, value: Var, index: int) -> Var:
        if isinstance(packed := self.definitions.get(value), Tuple):
            return packed.args[index]
        assert isinstance(value.type, TupleType)
        return self.emit(Project(value, index), value.type.fields[index])

    def value(self, var: Var) -> NDArray[Any] | None:
        """The array of a variable that is bound to a constant."""
        expr = self.definitions.get(var)
        return expr.value if isinstance(expr, Constant) else None

    def producer(self, var: Var, kind: type[OpT]) -> tuple[OpT, tuple[Var, ...]] | None:
        """The operator and the operands that gave `var`, if it is an operator of that class."""
        expr = self.definitions.get(var)
        if isinstance(expr, Apply) and isinstance(expr.op, kind):
            return expr.op, expr.args
        return None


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
        outer, self.bindings = self.bindings, []
        result = self.splice(block)
        inner, self.bindings = self.bindings, outer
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
