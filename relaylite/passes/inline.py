"""Replacing calls by the bodies of their functions, so that other passes see across them."""

from collections import Counter
from dataclasses import replace

from relaylite.ir.nodes import (
    Apply,
    Binding,
    Block,
    Call,
    Function,
    Global,
    If,
    Match,
    Program,
    RefWrite,
    Var,
    Vars,
    draws,
)
from relaylite.ir.refinement import says_more
from relaylite.ir.rewrite import clone
from relaylite.ir.traversal import all_bindings, count_uses, walk
from relaylite.ir.types import Dim, tensors_in
from relaylite.limits import MAX_BLOCK_DEPTH
from relaylite.ops.annotations import Annotation
from relaylite.passes.base import Context, register
from relaylite.passes.dead_code import prune
from relaylite.passes.effects import effectful
from relaylite.passes.sweep import Sweep, pinned_values

# A function is small if it has this many bindings at most, with those of the functions it names.
_SMALL = 32
# Calls within inlined bodies are inlined to this depth, which bounds our own recursion.
_MAX_NESTING = 64


@register("inline", "Inline")
def inline(program: Program, context: Context) -> Program:
    """Replace calls of small or once-used functions, recursive ones apart, by their bodies."""
    if not any(isinstance(binding.expr, Call) for binding in all_bindings(program)):
        return program
    return _Inliner(program, context.entry).run(program)


def _global_uses(function: Function) -> Counter[str]:
    counts, uses = count_uses(function.body), Counter[str]()
    for binding in walk(function.body):
        if isinstance(binding.expr, Global) and counts[binding.var]:
            uses[binding.expr.name] += counts[binding.var]
    return uses


def _callees(block: Block) -> list[Var]:
    return [binding.expr.callee for binding in walk(block) if isinstance(binding.expr, Call)]


def _tidy(function: Function) -> Function:
    """Without the functions that have been inlined into it, which would double with each copy."""
    kinds = Call | RefWrite | If | Match
    steps = [b.var for b in walk(function.body) if isinstance(b.expr, kinds) or draws(b.expr)]
    return prune(function, set(steps))


def _depth(block: Block) -> int:
    inner = [_depth(nested) for binding in block.bindings for nested in binding.expr.blocks]
    return 1 + max(inner, default=0)


def _is_plain(function: Function) -> bool:
    """Whether it is neither sealed, nor generic, nor tied to devices."""
    devices = [function.result_device, *[param.device for param in function.params]]
    return not (function.is_sealed or function.type_params or any(devices))


def checks_sizes(params: Vars, args: Vars) -> bool:
    """Whether a call has to compare sizes at run time, with numbers or with each other."""
    if any(says_more(param.type, arg.type) for param, arg in zip(params, args)):
        return True
    sizes: dict[Dim, Dim] = {}
    for param, arg in zip(params, args):
        for declared, found in zip(tensors_in(param.type), tensors_in(arg.type)):
            for name, dim in zip(declared.shape, found.shape):
                if name in sizes and not (isinstance(dim, int) and dim == sizes[name]):
                    return True
                if isinstance(name, str):
                    sizes[name] = dim
    return False


class _Inliner(Sweep):
    """Works down from the functions that nothing calls, so that no body is copied in vain."""

    def __init__(self, program: Program, entry: str) -> None:
        super().__init__()
        self._globals, self._entry = program.functions, entry
        self._uses = Counter[str]()
        for function in program.functions.values():
            self._uses.update(_global_uses(function))
        self._callees = {var for f in program.functions.values() for var in _callees(f.body)}
        self._deferring = False
        self._active: list[Function] = []
        self._inlined: set[Function] = set()

    def run(self, program: Program) -> Program:
        """Global functions that are inlined at every use go; those that had no use stay."""
        self.pinned = pinned_values(program)
        done: dict[str, Function] = {}
        for root in sorted(self._globals, key=lambda f: f != self._entry and f in self._uses):
            gone = root != self._entry and self._globals[root] in self._inlined
            pending = [] if gone else [root]
            while pending:
                if (name := pending.pop()) not in done:
                    self._active = [self._globals[name]]
                    done[name] = self.function(self._globals[name])
                    pending.extend(_global_uses(done[name]))
        needed = effectful(replace(program, functions={**self._globals, **done}))
        kept = {name: prune(done[name], needed) for name in self._globals if name in done}
        return replace(program, functions=kept)

    def visit(self, original: Binding) -> Var:
        """Calls within a local function that is called once are inlined when it is."""
        var, outer = original.var, self._deferring
        if isinstance(original.expr, Function) and var in self._callees:
            self._deferring = outer or (self.use_count[var] == 1 and _is_plain(original.expr))
        if hands_on_pin := var in self.pinned and self._ends_in_operator(original):
            self.pinned.remove(var)
        result = super().visit(original)
        if hands_on_pin:
            self.pinned.add(result)
        self._deferring = outer
        return result

    def _ends_in_operator(self, binding: Binding) -> bool:
        """Whether it calls a function whose last operator can take the call's place on a device."""
        if binding.var.device is not None or not isinstance(call := binding.expr, Call):
            return False
        function = self.definitions.get(self.replaced.get(call.callee, call.callee))
        if not (isinstance(function, Function) and function.body.bindings):
            return False
        last = function.body.bindings[-1]
        is_operator = isinstance(last.expr, Apply) and not isinstance(last.expr.op, Annotation)
        return is_operator and last.var is function.body.result and last.var.device is None

    def rewrite(self, binding: Binding) -> Var | None:
        if self._deferring or not isinstance(call := binding.expr, Call):
            return None
        function = self.definitions.get(call.callee)
        once = self.use_count[call.callee] == 1
        if isinstance(function, Global):
            once = once and self._uses[function.name] == 1 and function.name != self._entry
            function = self._globals[function.name]
        if not (isinstance(function, Function) and _is_plain(function)):
            return None
        worthwhile = once or self._room_left(function, call.callee, _SMALL) >= 0
        if not (worthwhile and self._is_safe(function, call)):
            return None
        return self._expand(function, call.args, once)

    def _room_left(self, function: Function, itself: Var, room: int) -> int:
        """`room` less the function's size. Recursion uses up any amount."""
        for binding in walk(function.body):
            room -= 1
            if isinstance(binding.expr, Global) and room >= 0:
                room = self._room_left(self._globals[binding.expr.name], itself, room)
            if room < 0 or itself in binding.expr.operands:
                return -1
        return -1 if function.body.result is itself else room

    def _is_safe(self, function: Function, call: Call) -> bool:
        """Whether the call does nothing but run the body, and the body fits in here."""
        return not (
            function in self._active
            or len(self._active) > _MAX_NESTING
            or checks_sizes(function.params, call.args)
            or says_more(function.result_type, function.body.result.type)
            or self.depth + _depth(function.body) > MAX_BLOCK_DEPTH // 2
        )

    def _expand(self, function: Function, args: Vars, once: bool) -> Var:
        renamed: dict[Var, Var] = {}
        body = clone(_tidy(function).body, renamed)
        self.pinned |= pinned_values(Program({"": Function(body)}))
        self._callees.update(_callees(body))
        uses = count_uses(body)
        # What a function captures gains no use if the function merely moves.
        self.use_count.update({var: uses[var] for var in renamed.values()} if once else uses)
        for param, arg in zip(body.params, args):
            self.replaced[param] = arg
            self.use_count[arg] += uses[param] - 1
        span = self.span
        self._inlined.add(function)
        self._active.append(function)
        result = self.splice(body)
        self._active.pop()
        self.span = span
        return result
