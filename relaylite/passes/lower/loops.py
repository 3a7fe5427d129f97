"""Giving each call of a loop a local function of its own, which a plan can take in whole.

What a loop only hands on from turn to turn, such as weights and bounds, becomes a free variable,
so that other passes see the constants and the sizes behind it.
"""

from collections import Counter
from dataclasses import replace

from relaylite.ir.nodes import Alias, Binding, Block, Call, Function, Global, Program, Var
from relaylite.ir.rewrite import Rewriter, clone
from relaylite.ir.traversal import all_bindings, walk
from relaylite.ir.types import tensors_in
from relaylite.passes.base import Context, register
from relaylite.passes.dead_code import without_dead_code
from relaylite.passes.lower.recursion import is_invariant, self_calls

# Loops that call loops can double a program at each level, so the copies are limited.
_MOST_COPIED_PER_BINDING, _SPARE_BINDINGS = 4, 10_000
_MAX_NESTING = 8


@register("lower.loops")
def lower_loops(program: Program, context: Context) -> Program:
    """Copy each function that calls itself last to its call, without what it only hands on."""
    if not any(isinstance(binding.expr, Call) for binding in all_bindings(program)):
        return program
    copier = _Copier(program, context.entry)
    rewritten = copier.run(program)
    return without_dead_code(rewritten) if copier.replaced else program


def _names_of(function: Function, name: str) -> set[Var]:
    bindings = walk(function.body)
    return {b.var for b in bindings if isinstance(b.expr, Global) and b.expr.name == name}


def _droppable(function: Function, position: int) -> bool:
    """Whether no other parameter has to agree with this one about a named size."""
    names = [
        [dim for tensor in tensors_in(param.type) for dim in tensor.shape if isinstance(dim, str)]
        for param in function.params
    ]
    counts = Counter(name for own in names for name in own)
    return all(counts[name] == 1 for name in names[position])


class _Copier(Rewriter):
    def __init__(self, program: Program, entry: str) -> None:
        super().__init__()
        self._globals, self._entry = program.functions, program.functions.get(entry)
        size = sum(1 for _ in all_bindings(program))
        self._budget = _MOST_COPIED_PER_BINDING * size + _SPARE_BINDINGS
        self._within: list[Function] = []
        self._again: dict[Var, tuple[Var, dict[int, Var | None]]] = {}

    def function(self, function: Function) -> Function:
        """The entry has no call of its own to be copied to, so its second turn serves."""
        self._within = [] if function is self._entry else [function]
        return super().function(function)

    def rewrite(self, binding: Binding) -> Var | None:
        if not isinstance(call := binding.expr, Call):
            return None
        if call.callee in self._again:
            return self._call(binding, call, *self._again[call.callee])
        match callee := self.definitions.get(call.callee):
            case Global():
                function = self._globals[callee.name]
                itself = _names_of(function, callee.name)
            case Function():
                function, itself = callee, {call.callee}
            case _:
                return None
        if function in self._within or len(self._within) > _MAX_NESTING or self._budget < 0:
            return None
        calls = self_calls(function, itself)
        return self._copy(binding, call, function, calls) if calls else None

    def _copy(self, binding: Binding, call: Call, function: Function, calls: list[Call]) -> Var:
        self._budget -= sum(1 for _ in walk(function.body))
        renamed = {again.callee: replace(again.callee) for again in calls}
        body = clone(function.body, renamed)
        handed_on: dict[int, Var | None] = {}  # None for a parameter that goes
        for position, (param, arg) in enumerate(zip(body.params, call.args)):
            if param.device is None and is_invariant(function, calls, position):
                self.replaced[param] = self.keep(Binding(replace(param), Alias(arg), self.span))
                handed_on[position] = None if _droppable(function, position) else param
        params = tuple(filter(None, [handed_on.get(*pair) for pair in enumerate(body.params)]))
        copy = replace(function, body=Block(params, body.bindings, body.result))
        local = Var("loop", copy.type, span=function.span)
        self._again.update({renamed[again.callee]: (local, handed_on) for again in calls})
        self._within.append(function)
        self.keep(Binding(local, replace(copy, body=self.block(copy.body)), binding.span))
        self._within.pop()
        return self._call(binding, call, local, {k: v for k, v in handed_on.items() if not v})

    def _call(self, binding: Binding, call: Call, loop: Var, changed: dict[int, Var | None]) -> Var:
        args = tuple(filter(None, [changed.get(*pair) for pair in enumerate(call.args)]))
        return self.keep(Binding(replace(binding.var), Call(loop, args), binding.span))
