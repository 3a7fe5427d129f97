"""The rules that have to wait for their operands' types: operators, calls and projections."""

from collections.abc import Callable, Sequence

from relaylite.checker.declarations import counted
from relaylite.checker.instances import Check, instance_of
from relaylite.checker.sizes import SizeConflictError, names_in, rename, sizes_at_call
from relaylite.checker.solver import Solver
from relaylite.checker.terms import Guess, Hole, Task, follow
from relaylite.ir.nodes import Apply, Binding, Call, Project, Var
from relaylite.ir.operator import Array, OperandError
from relaylite.ir.types import UNKNOWN, FunctionType, TensorType, TupleType, Type
from relaylite.ops.annotations import Annotation, Opaque
from relaylite.ops.foreign import Defined, Foreign


class CallRules:
    """Each rule returns the result's type: a derived hole if it has to wait, or if it fails."""

    def __init__(self, solver: Solver, types: dict[Var, Type], check: Check) -> None:
        self.solver, self._check = solver, check
        self.types = types
        self.constants: dict[Var, Array] = {}
        self.global_names: dict[Var, str] = {}
        # Bindings that cannot be run unless their task is done in the end.
        self.delayed: dict[Binding, Task] = {}

    def alias(self, var: Var, value: Var) -> Type:
        if value in self.constants:
            self.constants[var] = self.constants[value]
        return self.types[value]

    def apply(self, binding: Binding, expr: Apply) -> Type:
        solver, op = self.solver, expr.op
        if isinstance(op, Annotation) and len(expr.args) == 1:
            return self.alias(binding.var, expr.args[0])
        has_no_rule = isinstance(op, Opaque) and not op.is_lowered
        if has_no_rule and op.result_type() == UNKNOWN:  # it stands for what could not be read
            return solver.hole(derived=True)
        operands = [self.types[arg] for arg in expr.args]
        if has_no_rule or all(isinstance(type, TensorType) for type in operands):
            return self._type_rule(expr, operands) or solver.hole(derived=True)
        resolved = [solver.types.resolve(type) for type in operands]
        if not any(operand.holes for operand in resolved):
            known = [operand.type for operand in resolved]
            return self._type_rule(expr, known) or solver.hole(derived=True)
        return self._apply_later(binding, expr)

    def _type_rule(self, expr: Apply, operands: Sequence[Type]) -> Type | None:
        try:
            if isinstance(expr.op, Defined):
                return instance_of(expr.op, operands, self._check).type
            result = expr.op.result_type(*operands)
            return expr.op.refine(result, [self.constants.get(arg) for arg in expr.args])
        except OperandError as error:
            self.solver.fail(f"{expr.op.name}: {error}", related=error.related)
            return None

    def _apply_later(self, binding: Binding, expr: Apply) -> Type:
        solver, result = self.solver, self.solver.hole(derived=True)
        operands = [self.types[arg] for arg in expr.args]

        def attempt() -> Sequence[Hole]:
            resolved = [solver.types.resolve(type) for type in operands]
            # Holes tend to be filled in order, so the last of a long tuple is the one to wait for.
            holes = [operand.holes[-1] for operand in resolved if operand.holes]
            if not holes and (found := self._type_rule(expr, [known.type for known in resolved])):
                solver.flow(found, result, f"the result of {expr.op.name}")
            return holes

        def guess() -> None:
            try:
                self._infer_operands(expr, operands)
            except OperandError as error:
                solver.fail(f"{expr.op.name}: {error}")
                self.delayed[binding].done = True

        self.delayed[binding] = solver.schedule(attempt, guess, Guess.FROM_OPERATOR)
        return result

    def _infer_operands(self, expr: Apply, operands: Sequence[Type]) -> None:
        if isinstance(expr.op, Foreign):  # it declares no operands
            return
        resolved = [self.solver.types.resolve(type) for type in operands]
        known = [None if operand.holes else operand.type for operand in resolved]
        expr.op.check_operands(known)
        for operand, found in zip(operands, expr.op.infer_operands(known)):
            if found is not None and isinstance(hole := follow(operand), Hole) and not hole.derived:
                self.solver.flow(found, hole, expr.op.name)

    def project(self, binding: Binding, expr: Project) -> Type:
        solver, value = self.solver, self.types[expr.value]
        if not isinstance(known := follow(value), Hole):
            return self._field(known, expr.index)
        result = solver.hole(derived=True)

        def attempt() -> Sequence[Hole]:
            if isinstance(known := follow(value), Hole):
                return (known,)
            field = self._field(known, expr.index)
            if isinstance(still_open := follow(field), Hole) and not still_open.derived:
                solver.let_uses_decide(result)
            solver.flow(field, result, f"field {expr.index}")
            return ()

        self.delayed[binding] = solver.schedule(attempt)
        return result

    def _field(self, type: Type, index: int) -> Type:
        if isinstance(type, TupleType) and index < len(type.fields):
            return type.fields[index]
        expected = f"a tuple of {counted(index + 1, 'field')} or more"
        self.solver.fail(
            f"field {index}: expected {expected}, found {self.solver.types.show(type)}"
        )
        return self.solver.hole(derived=True)

    def call(self, binding: Binding, expr: Call) -> Type:
        solver, callee = self.solver, self.types[expr.callee]
        if not isinstance(known := follow(callee), Hole):
            return self._call(known, expr)
        result = solver.hole()

        def attempt() -> Sequence[Hole]:
            if isinstance(known := follow(callee), Hole):
                return (known,)
            solver.flow(self._call(known, expr), result, f"the result of {self._name(expr)}")
            return ()

        def guess() -> None:
            if not known.derived:
                solver.expand(known, FunctionType((UNKNOWN,) * len(expr.args), UNKNOWN))

        solver.schedule(attempt, guess)
        return result

    def _name(self, expr: Call) -> str:
        if expr.callee.name:
            return f"%{expr.callee.name}"
        name = self.global_names.get(expr.callee)
        return f"@{name}" if name else "the call"

    def _call(self, callee: Type, expr: Call) -> Type:
        solver, name = self.solver, self._name(expr)
        if not isinstance(callee, FunctionType):
            solver.fail(f"{name}: expected a function to call, found {solver.types.show(callee)}")
            return solver.hole(derived=True)
        if len(expr.args) != len(callee.params):
            expected = counted(len(callee.params), "argument")
            solver.fail(f"{name}: expected {expected}, found {len(expr.args)}")
            return solver.hole(derived=True)
        names = names_in(callee.params)
        if not callee.type_params:
            return self._pass_arguments(callee, expr, names)
        return self._once_known(
            callee, lambda: self._pass_arguments(solver.instantiate(callee), expr, names), name
        )

    def _once_known(self, needed: Type, result_type: Callable[[], Type], name: str) -> Type:
        """The result of a call that can be worked out only when `needed` is known."""
        solver = self.solver
        if not solver.types.resolve(needed).holes:
            return result_type()
        result = solver.hole()
        solver.when_known(
            needed, lambda: solver.flow(result_type(), result, f"the result of {name}")
        )
        return result

    def _pass_arguments(self, callee: FunctionType, expr: Call, names: frozenset[str]) -> Type:
        solver, name = self.solver, self._name(expr)
        args = tuple([self.types[arg] for arg in expr.args])
        for number, (arg, param) in enumerate(zip(args, callee.params), 1):
            solver.flow(arg, param, f"{name}: argument {number}")
        if not names:
            return callee.result

        def renamed_result() -> Type:
            try:
                sizes = sizes_at_call(callee.params, [solver.types.resolve(a).type for a in args])
            except SizeConflictError as error:
                solver.fail(f"{name}: {error}")
                return solver.hole(derived=True)
            return rename(callee.result, sizes)

        return self._once_known(TupleType((*args, callee.result)), renamed_result, name)
