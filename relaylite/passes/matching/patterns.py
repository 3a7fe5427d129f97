"""A template, read as a pattern."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from typing import Any

from relaylite.checker.instances import constants_for, meaning_of
from relaylite.errors import Error, Span
from relaylite.ir.nodes import (
    Alias,
    Apply,
    Binding,
    Call,
    Constant,
    Expr,
    Function,
    Global,
    Library,
    Program,
    Project,
    Tuple,
    Var,
)
from relaylite.ir.operator import Op, OperandError
from relaylite.ir.types import UNKNOWN, Type
from relaylite.limits import MAX_DEFINITION_DEPTH, MAX_PATTERN_STEPS
from relaylite.ops.annotations import DeviceCopy, OnDevice
from relaylite.ops.foreign import Defined, Foreign, Sketch
from relaylite.ops.registry import operators
from relaylite.syntax.snippets import ENTRY, Snippets


class Pattern:
    """Error, at its place, if the function is no pattern.

    `steps` are the calls, constants, tuples and fields that lead to the `root`, in order. The other
    variables are `params`, which match any value of their `types`. `attributes` has those that are
    written in each call. With `expands`, an operator that is written in Relay stands for its body.
    """

    def __init__(self, library: Library, name: str, *, expands: bool = False) -> None:
        function = library.functions[name]
        self.name, self._expands, self._room = name, expands, MAX_PATTERN_STEPS
        self.steps: dict[Var, Expr] = {}
        self.attributes: dict[Var, dict[str, Any]] = {}
        self.types: list[tuple[Var, Type]] = []
        values = self._add(function, library, function.params, 0)
        self.root = values[function.body.result]
        if not isinstance(self.steps.get(self.root), Apply | Project | Tuple):
            raise Error("expected a pattern with an operator in it", function.span)
        needed = {self.root}
        for var, expr in reversed(self.steps.items()):
            needed.update(expr.operands if var in needed else ())
        self.steps = {var: expr for var, expr in self.steps.items() if var in needed}
        self.types = [(var, type) for var, type in self.types if var in needed]
        self.params = [param for param in function.params if param in needed]
        named = [(n, var) for own, var in values.items() for n in own.names or [own.name or ""]]
        self.names = {name: var for name, var in named if name and var in needed}

    @property
    def root_kind(self) -> object:
        return kind_of(self.steps[self.root])

    @property
    def operators(self) -> list[str]:
        return [expr.op.name for expr in self.steps.values() if isinstance(expr, Apply)]

    def _add(
        self, function: Function, library: Library, args: Sequence[Var], depth: int
    ) -> dict[Var, Var]:
        """What each variable of the function is in the pattern."""
        values, callees = dict(zip(function.params, args)), dict[Var, Function]()
        for binding in function.body.bindings:
            self._room -= 1
            if self._room < 0 or depth > MAX_DEFINITION_DEPTH:
                problem = f"a pattern has at most {MAX_PATTERN_STEPS:,} steps, and no recursion"
                raise Error(problem, binding.span)
            expr = binding.expr
            if isinstance(expr, Global) and expr.name in library.functions:
                callees[binding.var] = library.functions[expr.name]
            elif isinstance(expr, Call) and (callee := callees.get(expr.callee)):
                operands = _looked_up(expr.args, values, binding.span)
                values[binding.var] = self._called(callee, library, operands, depth, binding.span)
            else:
                operands = _looked_up(expr.operands, values, binding.span)
                values[binding.var] = self._step(binding, operands, library, depth)
        _looked_up([function.body.result], values, function.span)
        for own, var in values.items():
            if own.device:
                raise Error("a pattern cannot name a device", own.span)
            self.types += [(var, own.type)] * (own.type != UNKNOWN)
        return values

    def _called(
        self, callee: Function, library: Library, args: list[Var], depth: int, span: Span | None
    ) -> Var:
        if len(args) != len(callee.params):
            raise Error(f"expected {len(callee.params)} arguments, found {len(args)}", span)
        return self._add(callee, library, args, depth + 1)[callee.body.result]

    def _step(self, binding: Binding, operands: list[Var], library: Library, depth: int) -> Var:
        expr, var = binding.expr, Var()
        if isinstance(expr, Alias):
            return operands[0]
        if not isinstance(expr, Apply | Constant | Tuple | Project):
            raise Error(_ONLY_OPERATORS, binding.span)
        if isinstance(expr, Apply):
            op = expr.op
            if self._expands and isinstance(op, Sketch) and op.called not in operators():
                op = meaning_of(op, library)
            if self._expands and isinstance(op, Defined):
                return self._expanded(op, operands, depth, binding.span)
            self.attributes[var] = _written(op, len(operands), binding.span)
        self.steps[var] = expr.rebuilt(tuple(operands))
        return var

    def _expanded(self, op: Defined, operands: list[Var], depth: int, span: Span | None) -> Var:
        callee, remaining = op.library.functions[op.called], iter(operands)
        try:
            constants = constants_for(op, len(operands))
        except Error as error:
            raise Error([replace(d, span=d.span or span) for d in error.diagnostics]) from None
        args = [Var() if param in constants else next(remaining) for param in callee.params]
        for param, arg in zip(callee.params, args):
            if (value := constants.get(param)) is not None:
                self.steps[arg] = Constant(value)
        return self._called(callee, op.library, args, depth, span)


_ONLY_OPERATORS = "a pattern has only operators, constants, tuples and their fields"


def _looked_up(variables: Sequence[Var], values: dict[Var, Var], span: Span | None) -> list[Var]:
    if not all(var in values for var in variables):  # a function is used as a value
        raise Error(_ONLY_OPERATORS, span)
    return [values[var] for var in variables]


def _written(op: Op, count: int, span: Span | None) -> dict[str, Any]:
    """The attributes that a match has to have."""
    assert isinstance(op, Foreign)
    kind = operators().get(op.called)
    if op.draws or (kind and issubclass(kind, OnDevice | DeviceCopy)):
        raise Error(f"{op.name} cannot be in a pattern, which crosses no effect or device", span)
    try:
        if kind:
            kind.check_operands([None] * count)
    except OperandError as error:
        raise Error(f"{op.name}: {error}", span) from None
    return kind.read_attributes(op.settings()) if kind else op.settings()


def kind_of(expr: Expr) -> object:
    """What a step and its match have in common at first sight."""
    return expr.op.name if isinstance(expr, Apply) else type(expr)


@cache
def pattern_in(text: str) -> Pattern:
    """For a built-in pass."""
    return Pattern(Snippets(Program({})).read(text, is_pattern=True), ENTRY)
