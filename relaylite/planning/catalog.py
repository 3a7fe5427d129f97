"""What segmenting and planning look up about a fused program."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from numpy.typing import NDArray

from relaylite.errors import Span
from relaylite.ir.nodes import Apply, Binding, Call, Constant, Function, Global, Program, Var, Vars
from relaylite.ir.traversal import all_bindings, count_uses, free_vars, uses
from relaylite.ir.types import is_number, tensors_in
from relaylite.ops.lowered import Append
from relaylite.passes.lower.recursion import Count, While, count_of, self_calls
from relaylite.planning.groups import Group


class Collected(NamedTuple):
    """The `lower.append` that makes a parameter longer."""

    var: Var
    op: Append
    args: Vars
    span: Span | None


class Recursion(NamedTuple):
    """A local function that calls itself last, and is called from one place outside.

    If it has one test, `form` is that. `collected` then has the parameters that only grow, by
    position.
    """

    function: Function
    calls: list[Call]
    form: While | None
    count: Count | None  # type: ignore[assignment]
    collected: Mapping[int, Collected]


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
            counts = sum((count_uses(f.body) for f in program.functions.values()), Counter[Var]())
            for binding in functions.values():
                self._note_loop(binding, counts[binding.var])

    def group_of(self, binding: Binding) -> Group:
        if binding.var not in self.groups:
            self.groups[binding.var] = Group.of_binding(binding)
        return self.groups[binding.var]

    def loop_of(self, binding: Binding) -> Recursion | None:
        """The loop that a binding starts."""
        loop = self.loops.get(binding.expr.callee) if isinstance(binding.expr, Call) else None
        return loop if loop and binding.expr not in loop.calls else None

    def taken_by(self, bindings: Sequence[Binding], *, only_read: bool = False) -> list[Var]:
        """What some bindings, and the loops that they start, take from outside.

        With `only_read`, that leaves out the variables of which just the type matters.
        """
        seen, taken = {binding.var for binding in bindings}, []
        pending = [var for binding in bindings for var in self._uses(binding, only_read)][::-1]
        while pending:
            if (var := pending.pop()) in seen:
                continue
            seen.add(var)
            if var in self.loops:
                pending += reversed(uses(self.alone[var]))
            elif var not in self.alone:
                taken.append(var)
        return taken

    def _uses(self, binding: Binding, only_read: bool) -> Sequence[Var]:
        is_group = not (binding.expr.blocks or self.loop_of(binding))
        return self.group_of(binding).reads() if only_read and is_group else uses(binding)

    def _note_loop(self, binding: Binding, mentions: int) -> None:
        function = binding.expr
        assert isinstance(function, Function)
        calls = self_calls(function, {binding.var})
        if not calls or mentions != len(calls) + 1:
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


def _collected(loop: While, calls: Mapping[Var, Apply | None]) -> dict[int, Collected]:
    counts, params, found = loop.uses(), loop.function.params, {}
    dims = [dim for param in params for tensor in tensors_in(param.type) for dim in tensor.shape]
    spans = {binding.var: binding.span for binding in loop.turn.bindings}
    for position, (param, following) in enumerate(zip(params, loop.again.args)):
        call = calls.get(following) if following in spans else None
        if call and isinstance(call.op, Append) and call.args[0] is param:
            # A size that is fixed, or tied to another, would have to be checked in every turn.
            grows = [var.tensor.shape[call.op.axis] for var in (param, following)]
            is_free = not any(map(is_number, grows)) and dims.count(grows[0] or "") <= 1
            if is_free and counts[param] == counts[following] == 1:
                found[position] = Collected(following, call.op, call.args, spans[following])
    return found
