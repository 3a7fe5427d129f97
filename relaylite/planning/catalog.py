"""What segmenting and planning look up about a fused program."""

from collections import Counter
from collections.abc import Mapping
from typing import Any, NamedTuple

from numpy.typing import NDArray

from relaylite.ir.nodes import Apply, Binding, Call, Constant, Function, Global, Program, Var
from relaylite.ir.traversal import all_bindings, count_uses, free_vars
from relaylite.ir.types import is_number, tensors_in
from relaylite.ops.lowered import Append
from relaylite.passes.lower.recursion import Count, While, count_of, self_calls
from relaylite.planning.groups import Group


class Recursion(NamedTuple):
    """A local function that calls itself last, and is called from one place outside.

    If it has one test, `form` is that. `collected` then has the variable of the `lower.append`
    for each position of a parameter that only grows.
    """

    function: Function
    calls: list[Call]
    form: While | None
    count: Count | None  # type: ignore[assignment]
    collected: Mapping[int, Var]


class Catalog:
    """Constants, fused functions and loops stand alone: whatever uses one holds it."""

    def __init__(self, program: Program) -> None:
        self.constants: dict[Var, NDArray[Any]] = {}
        self.alone: dict[Var, Binding] = {}
        self.groups: dict[Var, Group] = {}
        self.loops: dict[Var, Recursion] = {}
        functions, fused = {}, {}
        for binding in all_bindings(program):
            var, expr = binding.var, binding.expr
            if isinstance(expr, Constant):
                self.constants[var] = expr.value
            elif isinstance(expr, Function) and expr.is_primitive and not free_vars(expr.body):
                fused[var] = expr
            elif isinstance(expr, Function):
                functions[var] = binding
            elif isinstance(expr, Call) and expr.callee in fused:
                self.groups[var] = Group.of_call(var, expr, fused[expr.callee])
            if isinstance(expr, Constant | Global) or var in fused:
                self.alone[var] = binding
        if functions:
            uses = sum((count_uses(f.body) for f in program.functions.values()), Counter[Var]())
            for binding in functions.values():
                self._note_loop(binding, uses[binding.var])

    def group_of(self, binding: Binding) -> Group:
        if binding.var not in self.groups:
            self.groups[binding.var] = Group.of_binding(binding)
        return self.groups[binding.var]

    def loop_of(self, binding: Binding) -> Recursion | None:
        """The loop that a binding starts."""
        loop = self.loops.get(binding.expr.callee) if isinstance(binding.expr, Call) else None
        return loop if loop and binding.expr not in loop.calls else None

    def _note_loop(self, binding: Binding, uses: int) -> None:
        assert isinstance(function := binding.expr, Function)
        calls = self_calls(function, {binding.var})
        if not calls or uses != len(calls) + 1:
            return
        form, count, collected = While.of(function, calls), None, {}
        if form:
            inner = {b.var: self.group_of(b) for b in (*form.head, *form.turn.bindings)}
            sole = {var: group.sole_call for var, group in inner.items()}
            count, collected = count_of(form, sole.get, self.constants.get), _collected(form, sole)
            if count and count.bound not in self.constants:
                count = None if count.bound in inner or count.bound in function.params else count
        self.loops[binding.var] = Recursion(function, calls, form, count, collected)
        self.alone[binding.var] = binding


def _collected(loop: While, calls: Mapping[Var, Apply | None]) -> dict[int, Var]:
    uses, params, found = loop.uses(), loop.function.params, {}
    dims = [dim for param in params for tensor in tensors_in(param.type) for dim in tensor.shape]
    in_turn = {binding.var for binding in loop.turn.bindings}
    for position, (param, following) in enumerate(zip(params, loop.again.args)):
        call = calls.get(following) if following in in_turn else None
        if call and isinstance(call.op, Append) and call.args[0] is param:
            # A size that is fixed, or tied to another, would have to be checked in every turn.
            grows = [var.tensor.shape[call.op.axis] for var in (param, following)]
            is_free = not any(map(is_number, grows)) and dims.count(grows[0] or "") <= 1
            if is_free and uses[param] == uses[following] == 1:
                found[position] = following
    return found
