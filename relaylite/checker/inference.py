"""One round of inference: the typing rule of each kind of expression."""

from collections.abc import Iterator, Sequence

from relaylite.checker.calls import CallRules
from relaylite.checker.coverage import TooIntricateError, missing_case
from relaylite.checker.declarations import Declarations, holds_only_values
from relaylite.checker.instances import Check
from relaylite.checker.sizes import NO_NAMES, forget, names_in
from relaylite.checker.solver import Solver, same_structure
from relaylite.checker.terms import Hole, HoleKey, follow
from relaylite.errors import Span
from relaylite.ir.dtypes import DType
from relaylite.ir.nodes import (
    Alias,
    Apply,
    Binding,
    Block,
    Call,
    Capture,
    Constant,
    Construct,
    Destructure,
    Expr,
    Function,
    Global,
    If,
    Match,
    Omitted,
    Pattern,
    Program,
    Project,
    RefNew,
    RefRead,
    Tuple,
    Var,
)
from relaylite.ir.types import (
    UNKNOWN,
    DataType,
    FunctionType,
    RefType,
    TensorType,
    TupleType,
    Type,
    Unknown,
    parts,
    type_of,
)

_CONDITION = TensorType((), DType.BOOL)


class Inference:
    """After `run`, `types`, `results` and `omitted` hold what was found, still in its holes."""

    def __init__(self, program: Program, open_axes: dict[HoleKey, set[int]], check: Check) -> None:
        self.program = program
        self.solver = Solver(open_axes, holds_only_values(program.types))
        self.declared = Declarations(program.types, self.solver)
        self.types: dict[Var, Type] = {}
        self.results: dict[Function, Type] = {}
        self.omitted: dict[int, tuple[Type, Span | None]] = {}
        self.calls = CallRules(self.solver, self.types, check)
        self._globals: dict[str, FunctionType] = {}
        self._scope = NO_NAMES  # the named sizes of the enclosing functions
        self._scopes: dict[Function, frozenset[str]] = {}

    def run(self) -> None:
        self.declared.check_definitions()
        for name, function in self.program.functions.items():
            self._globals[name] = self._signature(function)
        for name, function in self.program.functions.items():
            self._body(function, f"@{name}")
        self.solver.finish()

    def _signature(self, function: Function) -> FunctionType:
        """The type that callers see. Their named sizes do not come in, nor its private ones out."""
        self.solver.site = function
        annotation = self.declared.annotation
        params = tuple([annotation(p.type, NO_NAMES) for p in function.params])
        self.types.update(zip(function.params, params))
        scope = self._scopes[function] = self._scope | names_in(params)
        result = self.results[function] = annotation(function.result_type, scope)
        return FunctionType(
            params, forget(result, names_in([result]) - scope), function.type_params
        )

    def _body(self, function: Function, name: str) -> None:
        outer, body, result = self._scope, function.body, self.results[function]
        self._scope = self._scopes[function]
        found = self._block(body, result)
        self._scope = outer
        self.solver.site = function
        self.solver.flow(found, result, f"the result of {name}", _result_span(body))

    def _block(self, block: Block, goal: Type) -> Type:
        """The type of a block's result. `goal` is where that will flow."""
        solver, types = self.solver, self.types
        for binding in block.bindings:
            solver.site = binding
            var, written = binding.var, None
            if var.name is not None and not isinstance(var.type, Unknown):
                written = types[var] = self.declared.annotation(var.type)
            is_last = var is block.result and binding is block.bindings[-1]
            found = self._expression(binding, written or (goal if is_last else None))
            if written is None:
                types[var] = found
            else:
                solver.site = binding
                solver.flow(found, written, f"the value of %{var.name}")
            solver.propagate()
        return types[block.result]

    def _expression(self, binding: Binding, goal: Type | None) -> Type:
        solver, types = self.solver, self.types
        match expr := binding.expr:
            case Apply():
                return self.calls.apply(binding, expr)
            case Constant():
                self.calls.constants[binding.var] = expr.value
                return type_of(expr.value)
            case Function():
                return self._local_function(binding, expr)
            case Call():
                return self.calls.call(binding, expr)
            case Tuple():
                packed = TupleType(tuple([types[field] for field in expr.args]))
                solver.types.resolve(packed)  # only to hold it to the limits
                return packed
            case Project():
                return self.calls.project(binding, expr)
            case Alias():
                return self.calls.alias(binding.var, expr.value)
            case Omitted():
                return self._omitted(expr, binding.span)
            case Global():
                self.calls.global_names[binding.var] = expr.name
                return self._globals.get(expr.name) or solver.hole(derived=True)  # if partly read
            case If():
                solver.flow(types[expr.condition], _CONDITION, "the condition")
                return self._join(binding, goal, "branch")
            case Match():
                self._patterns(expr)
                return self._join(binding, goal, "arm")
            case Construct():
                return self._construct(expr)
        return self._reference(expr)

    def _local_function(self, binding: Binding, function: Function) -> Type:
        signature = self._signature(function)
        self.types.setdefault(binding.var, signature)
        self._body(function, f"%{binding.var.name}" if binding.var.name else "the function")
        return signature

    def _omitted(self, expr: Omitted, span: Span | None) -> Type:
        written = self.declared.annotation(expr.type, NO_NAMES)
        known = self.omitted.setdefault(expr.index, (written, span))[0]
        if not isinstance(expr.type, Unknown):
            self.solver.flow(written, known, f"meta[relay.Constant][{expr.index}]")
        return known

    def _join(self, binding: Binding, goal: Type | None, what: str) -> Type:
        """The type of an `if` or a match. Where it is written, each block is held to that alone."""
        solver = self.solver
        if goal and not isinstance(goal, Hole) and not solver.types.resolve(goal).holes:
            joined, subject = goal, f"the value of this {what}"
        else:
            joined, subject = solver.hole(), f"every {what} has to give the same type"
        blocks = binding.expr.blocks
        results = [self._block(block, joined) for block in blocks]
        solver.site = binding
        for block, found in zip(blocks, results):
            solver.flow(found, joined, subject, _result_span(block, binding.span))
        return joined

    def _construct(self, expr: Construct) -> Type:
        if not self.declared.has_fields(expr.name, len(expr.args), None):
            return self.solver.hole(derived=True)
        args = tuple([self.solver.hole() for _ in self.declared.owners[expr.name].params])
        fields = self.declared.fields(expr.name, args)
        for number, (value, field) in enumerate(zip(expr.args, fields), 1):
            self.solver.flow(self.types[value], field, f"{expr.name}: field {number}")
        return DataType(self.declared.type_names[expr.name], args)

    def _patterns(self, expr: Match) -> None:
        errors = len(self.solver.errors)
        for pattern, arm in zip(expr.patterns, expr.arms):
            self._pattern(pattern, self.types[expr.value], iter(arm.params))
        if not expr.complete or len(self.solver.errors) > errors:
            return
        try:
            if missing := missing_case(expr.patterns, self.declared.owners):
                hint = "add an arm, or write match? to fail at run time"
                self.solver.fail(
                    f"expected an arm for every value, found none for {missing}; {hint}"
                )
        except TooIntricateError:
            self.solver.fail(
                "there are too many cases to check; end with a `_` arm, or write match?"
            )

    def _pattern(self, pattern: Pattern, type: Type, captures: Iterator[Var]) -> None:
        if isinstance(pattern, Capture):
            var = next(captures)
            self.types[var] = type
            if not isinstance(var.type, Unknown):
                written = self.types[var] = self.declared.annotation(var.type)
                self.solver.flow(type, written, f"the value of %{var.name}", var.span)
        elif isinstance(pattern, Destructure):
            for field, inner in zip(pattern.fields, self._fields(pattern, type)):
                self._pattern(field, inner, captures)

    def _fields(self, pattern: Destructure, type: Type) -> Sequence[Type]:
        """The types of the fields that a pattern takes out of a value."""
        name, count = pattern.constructor, len(pattern.fields)
        if name is None:
            return self._take_apart(
                type, TupleType((UNKNOWN,) * count), "the pattern", pattern.span
            )
        if not self.declared.has_fields(name, count, pattern.span):
            return [self.solver.hole(derived=True) for _ in range(count)]
        definition = self.declared.owners[name]
        model = DataType(self.declared.type_names[name], (UNKNOWN,) * len(definition.params))
        args = self._take_apart(type, model, f"the pattern {name}", pattern.span)
        return self.declared.fields(name, args)

    def _take_apart(
        self, type: Type, model: Type, subject: str, span: Span | None = None
    ) -> Sequence[Type]:
        """The parts of a type that has to have the structure of `model`."""
        known = follow(type)
        if isinstance(known, Hole):
            return parts(self.solver.expand(known, model))
        if same_structure(known, model):
            return parts(known)
        self.solver.fail(
            f"{subject}: expected {model}, found {self.solver.types.show(known)}", span
        )
        return [self.solver.hole(derived=True) for _ in parts(model)]

    def _reference(self, expr: Expr) -> Type:
        first = self.types[expr.operands[0]]
        if isinstance(expr, RefNew):
            cell = self.solver.hole(NO_NAMES)  # any function may write to it
            self.solver.flow(first, cell, "ref")
            return RefType(cell)
        if isinstance(expr, RefRead):
            return self._take_apart(first, RefType(UNKNOWN), "ref_read")[0]
        (content,) = self._take_apart(first, RefType(UNKNOWN), "ref_write")
        self.solver.flow(self.types[expr.operands[1]], content, "ref_write: value")
        return TupleType(())


def _result_span(block: Block, otherwise: Span | None = None) -> Span | None:
    if block.bindings and (last := block.bindings[-1]).var is block.result and not last.var.name:
        return last.span
    return otherwise
