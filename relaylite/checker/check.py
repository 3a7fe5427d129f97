"""Checking a program: every variable gets its type, or every fault gets a message."""

from collections.abc import Iterator
from dataclasses import replace

from relaylite.checker.devices import contradictions
from relaylite.checker.inference import Inference
from relaylite.checker.terms import HoleKey, TooLargeError
from relaylite.errors import Diagnostic, Error, warn
from relaylite.ir.nodes import Apply, Binding, Block, Expr, Function, Omitted, Program, Var
from relaylite.ir.operator import Op
from relaylite.ir.refinement import fits
from relaylite.ir.traversal import all_bindings, map_functions
from relaylite.ir.types import UNKNOWN, TensorType, Type
from relaylite.limits import MAX_TYPE_DEPTH, MAX_TYPE_PARTS, collector_paused
from relaylite.ops.foreign import Foreign
from relaylite.ops.registered import Registered

# A round is repeated when a size that it relied on turns out to vary. Real programs take two or
# three; only a long chain of unannotated functions, each widening the next, takes more.
_MAX_ROUNDS = 64


def check_program(program: Program) -> Program:
    """A copy of the program with all its types filled in, or an Error with all its faults."""
    with collector_paused():
        typed, errors = infer_types(program)
    if errors := errors or _in_source_order(contradictions(typed)):
        raise Error(dict.fromkeys(each for error in errors for each in _with_related(error)))
    return typed


def _with_related(error: Diagnostic) -> list[Diagnostic]:
    """A fault in a call of an operator is an error in its definition too."""
    if all(other.severity == "error" for other in error.related):
        return [replace(error, related=()), *error.related]
    return [error]


def infer_types(program: Program) -> tuple[Program, list[Diagnostic]]:
    """The program with as many types as could be found, and its type errors in source order."""
    open_axes: dict[HoleKey, set[int]] = {}
    for _ in range(_MAX_ROUNDS):
        inference = Inference(program, open_axes, check_program)
        solver = inference.solver
        try:
            inference.run()
            if not solver.stale:
                typed = map_functions(program, _Annotator(inference).function)
                return typed, _in_source_order(solver.errors or list(_undecided(inference)))
        except TooLargeError:
            limits = f"{MAX_TYPE_PARTS:,} parts and {MAX_TYPE_DEPTH:,} levels"
            problem = f"this type is too large; the limits are {limits}"
            return program, [Diagnostic(problem, solver.site.span)]
    problem = "the sizes do not settle; write the types of the parameters that take several sizes"
    return program, [Diagnostic(problem, solver.site.span)]


def _in_source_order(errors: list[Diagnostic]) -> list[Diagnostic]:
    return sorted(dict.fromkeys(errors), key=lambda error: error.span.start if error.span else -1)


def _undecided(inference: Inference) -> Iterator[Diagnostic]:
    """Errors for the types that are needed to run the program, and that nothing decides."""
    final = inference.solver.types.final
    stuck = [binding for binding, task in inference.calls.delayed.items() if not task.done]
    main = inference.program.functions.get("main")
    needed = list(main.params if main else ())
    if stuck:
        # The blame goes to parameters, not to everything that is computed from them.
        functions = [
            b.expr for b in all_bindings(inference.program) if isinstance(b.expr, Function)
        ]
        needed += [p for f in (*inference.program.functions.values(), *functions) for p in f.params]
    culprits = [var for var in needed if final(inference.types[var]).holes]
    for var in culprits:
        yield Diagnostic(f"cannot infer the type of %{var.name}; write it after the name", var.span)
    if culprits:
        return
    for index, (type, span) in inference.omitted.items():
        if stuck and final(type).holes:
            problem = (
                f"cannot infer the type of meta[relay.Constant][{index}], whose value is omitted"
            )
            yield Diagnostic(f"{problem}; write /* ty=... */ after it", span)
            return
    if stuck:
        problem = "cannot infer the type of an operand; write the result type of its function"
        yield Diagnostic(problem, stuck[0].span)


def _settled(op: Foreign, var: Var, call: Binding) -> Op:
    if isinstance(op, Registered) and var.type != UNKNOWN and not fits(op.result, var.type):
        warn(f"{op.name} gives {var.type} by its infer=, and not {op.result}", call.span)
    return op.settled(var.type)


class _Annotator:
    """Copies functions, with new variables that have the types found."""

    def __init__(self, inference: Inference) -> None:
        self.inference = inference
        self.renamed: dict[Var, Var] = {}
        inference.solver.types.forget_open()

    def _final(self, type: Type) -> Type:
        return (
            type if isinstance(type, TensorType) else self.inference.solver.types.final(type).type
        )

    def _var(self, var: Var) -> Var:
        type = self._final(self.inference.types[var])
        typed = self.renamed[var] = Var(var.name, type, var.device, var.span, var.origins)
        return typed

    def function(self, function: Function) -> Function:
        self.inference.solver.site = function
        result = self._final(self.inference.results[function])
        return replace(function, body=self._block(function.body), result_type=result)

    def _block(self, block: Block) -> Block:
        params = tuple([self._var(param) for param in block.params])
        bindings = []
        for binding in block.bindings:
            self.inference.solver.site = binding
            var = self._var(binding.var)
            expr = self._expression(binding.expr)
            if isinstance(expr, Apply) and isinstance(expr.op, Foreign):
                expr.op = _settled(expr.op, var, binding)
            bindings.append(Binding(var, expr, binding.span))
        return Block(params, tuple(bindings), self.renamed[block.result])

    def _expression(self, expr: Expr) -> Expr:
        if isinstance(expr, Function):
            return self.function(expr)
        if isinstance(expr, Omitted):
            return Omitted(expr.index, self._final(self.inference.omitted[expr.index][0]))
        operands = tuple([self.renamed[var] for var in expr.operands])
        return expr.rebuilt(operands, tuple([self._block(block) for block in expr.blocks]))
