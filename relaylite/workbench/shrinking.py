"""The ways in which `reduce` makes a program smaller.

Each has a function that lists what it could do away with, and one that does so for some of those.
The second may give an ill-typed program, which is then passed over.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from relaylite.ir import nodes as ir
from relaylite.ir.names import Names
from relaylite.ir.nodes import Binding, Block, Function, Program, Var
from relaylite.ir.refinement import is_static
from relaylite.ir.rewrite import Rewriter
from relaylite.ir.traversal import all_bindings, callees_of, count_uses, reached, walk
from relaylite.ir.types import UNKNOWN, TensorType, TupleType, Type, is_plain, tensors_in
from relaylite.ops.constructors import Full, Zeros
from relaylite.passes.dead_code import prune
from relaylite.passes.derived import element_count
from relaylite.syntax.printer import print_program
from relaylite.workbench.extracting import input_for
from relaylite.workbench.opening import opened

_ENTRY = "main"
_PASSIVE = (ir.Constant, ir.Omitted, ir.Global, ir.Function, ir.Alias, ir.Tuple, ir.Project)
_SIZE_ATTRIBUTES = ("channels", "units", "groups", "shape", "newshape")
_MOST_FEEDS = 4


class Way(NamedTuple):
    targets: Callable[[Program], Sequence[Any]]
    without: Callable[[Program, set[Any]], Program]


def size_of(program: Program) -> tuple[int, ...]:
    """What has to shrink, the weightiest first. That is why reducing comes to an end."""
    bindings = list(all_bindings(program))
    main = program.functions.get(_ENTRY)
    return (
        len(program.types) + len(program.functions) + sum(len(b.expr.blocks) for b in bindings),
        sum(bool(b.expr.operands) for b in bindings if not isinstance(b.expr, _PASSIVE)),
        sum(element_count(b.var.type) for b in bindings if _is_stored(b)),
        sum(1 + len(b.expr.operands) for b in bindings) + len(main.params if main else ()),
        sum(element_count(param.type) for param in (main.params if main else ())),
    )


def _is_stored(binding: Binding) -> bool:
    return isinstance(binding.expr, ir.Constant | ir.Omitted) and bool(binding.var.tensor.rank)


def _work(program: Program) -> list[Var]:
    """From the end, so that the tail goes first."""
    return [b.var for b in all_bindings(program) if not isinstance(b.expr, _PASSIVE)][::-1]


def _constants(program: Program) -> list[Var]:
    return [binding.var for binding in all_bindings(program) if _is_stored(binding)]


class _Pruner(Rewriter):
    """Rewriter that gives @main new inputs, and makes results of values that lose their users."""

    def __init__(self, chosen: set[Any]) -> None:
        super().__init__()
        self.chosen, self.gone, self.adds_weights = chosen, set[Var](), False
        self._inputs: list[Var] = []
        self._names, self._open = Names(), set[Var]()

    def run(self, program: Program) -> Program:
        if main := program.functions.get(_ENTRY):
            self._names = Names(param.name or "" for param in main.params)
            self._open = set(_unsealed(main.body))
        functions = {name: self.function(f) for name, f in program.functions.items()}
        for name, function in functions.items():
            kept = {b.var for b in walk(function.body) if not isinstance(b.expr, _PASSIVE)}
            functions[name] = prune(function, kept - self.gone)
        if main:
            functions[_ENTRY] = self._with_new_ends(functions[_ENTRY])
        return replace(program, functions=functions, ends=None)

    def substitute(self, old: Var, new: Var) -> None:
        """The stand-in is another value, and so it does not inherit the name."""
        self.replaced[old] = new

    def stand_in(self, var: Var, is_seen_by: Var) -> Var | None:
        """An input, if the place of `is_seen_by` can see those of @main; or else zeros."""
        if is_plain(var.type) and is_seen_by in self._open:
            self._inputs.append(input_for(var, self._names))
            return self._inputs[-1]
        return self._zeros(var.type) if is_plain(var.type) and is_static(var.type) else None

    def _zeros(self, type: Type) -> Var:
        if isinstance(type, TupleType):
            return self.pack(*map(self._zeros, type.fields))
        assert isinstance(type, TensorType)
        self.gone.add(zeros := self.apply(Zeros(shape=type.sizes, dtype=type.dtype)))
        return zeros

    def _with_new_ends(self, main: Function) -> Function:
        body, new = main.body, set(self._inputs)
        uses, results = count_uses(body), _results(body)
        loose = [
            binding.var
            for binding in body.bindings
            if not uses[binding.var]
            and is_plain(binding.var.type)
            and element_count(binding.var.type)
        ]
        kept = [var for var in results if var not in new and (var not in body.params or not loose)]
        if loose or kept != results:
            main = _giving(main, list(dict.fromkeys([*kept, *loose])))
        uses = count_uses(main.body)
        added = [var for var in self._inputs if uses[var]]
        params = (*main.params, *added) if self.adds_weights else (*added, *main.params)
        return replace(main, body=replace(main.body, params=params))


def _unsealed(block: Block) -> Iterator[Var]:
    """The variables that are bound in a block, but for those within sealed functions."""
    for binding in block.bindings:
        yield binding.var
        if not (isinstance(binding.expr, Function) and binding.expr.is_sealed):
            yield from (var for inner in binding.expr.blocks for var in _unsealed(inner))


def _results(body: Block) -> list[Var]:
    packed = next((b.expr for b in reversed(body.bindings) if b.var is body.result), None)
    return list(packed.args) if isinstance(packed, ir.Tuple) else [body.result]


def _giving(main: Function, results: Sequence[Var]) -> Function:
    body, packed = main.body, Binding(Var(), ir.Tuple(tuple(results)), main.span)
    result = results[0] if len(results) == 1 else packed.var
    body = Block(body.params, (*body.bindings, packed), result)
    kept = {b.var for b in walk(body) if not isinstance(b.expr, _PASSIVE) and b.expr.operands}
    return prune(replace(main, body=body, result_type=UNKNOWN), kept)


class _Dropper(_Pruner):
    """A value that goes is replaced by an input or, if `bridges`, by one that it came from."""

    def __init__(self, chosen: set[Var], bridges: bool) -> None:
        super().__init__(chosen)
        self._bridges, self._feeds = bridges, dict[Var, list[Var]]()
        self._wholes: set[Var] = set()  # what stands for the tuples that have gone

    def rewrite(self, binding: Binding) -> Var | None:
        var, expr = binding.var, binding.expr
        if var not in self.chosen and not (
            isinstance(expr, ir.Project) and expr.value in self._wholes
        ):
            return None
        self.gone.add(var)
        self.adds_weights = _is_stored(binding)
        feeds = [feed for operand in expr.operands for feed in self._feeds.get(operand, [operand])]
        feeds = [feed for feed in feeds if self.value(feed) is None][:_MOST_FEEDS]
        bridge = next((feed for feed in feeds if feed.type == var.type and self._bridges), None)
        if bridge is None and (bridge := self.stand_in(var, var)):
            self._feeds[bridge] = feeds
            self._wholes.add(bridge)
        return bridge


def _dropped(program: Program, chosen: set[Var], bridges: bool) -> Program:
    return _Dropper(chosen, bridges).run(program)


class _Decider(_Pruner):
    """Puts one arm in the place of a branch or a match."""

    def __init__(self, chosen: set[Var], arm: int) -> None:
        super().__init__(chosen)
        self._arm = arm

    def rewrite(self, binding: Binding) -> Var | None:
        if binding.var not in self.chosen:
            return None
        arm = binding.expr.blocks[self._arm]
        given = [self.stand_in(param, binding.var) for param in arm.params]
        used = count_uses(arm)
        if any(used[param] and not value for param, value in zip(arm.params, given)):
            return None
        self.replaced.update({param: value for param, value in zip(arm.params, given) if value})
        return self.splice(arm)


def _branches(program: Program, arm: int) -> list[Var]:
    choices = (b for b in all_bindings(program) if isinstance(b.expr, ir.If | ir.Match))
    return [binding.var for binding in choices if arm < len(binding.expr.blocks)]


def _decided(program: Program, chosen: set[Var], arm: int) -> Program:
    return _Decider(chosen, arm).run(program)


class _Leveller(_Pruner):
    """Gives all the elements of a constant the value of its first."""

    def rewrite(self, binding: Binding) -> Var | None:
        if (
            binding.var in self.chosen
            and isinstance(expr := binding.expr, ir.Constant)
            and expr.value.size
        ):
            type, first = binding.var.tensor, self.constant(np.array(expr.value.flat[0]))
            return self.apply(Full(shape=type.sizes, dtype=type.dtype), first)
        return None


def _calls(program: Program) -> list[Var]:
    main = program.functions.get(_ENTRY)
    return [b.var for b in walk(main.body) if isinstance(b.expr, ir.Call)] if main else []


def _opened(program: Program, chosen: set[Var]) -> Program:
    return opened(program, _ENTRY, {(var,) for var in chosen}).program


def _without_functions(program: Program, chosen: set[str]) -> Program:
    """Those that the others name stay. So do the data types that those mention."""
    kept = [name for name in program.functions if name not in chosen]
    functions = reached(program, *kept).functions
    text = (
        print_program(replace(program, functions=functions, types={}), metadata=False)
        if program.types
        else ""
    )
    words = set(re.findall(r"\w+", text))
    is_used = any(words & {name, *type.constructors} for name, type in program.types.items())
    types = program.types if is_used else {}
    return replace(program, functions=functions or program.functions, types=types, ends=None)


def _others(program: Program) -> list[str]:
    """The functions that @main does not reach."""
    needed = reached(program, _ENTRY).functions if _ENTRY in program.functions else {}
    return [name for name in program.functions if name not in needed]


def _promoted(program: Program, chosen: set[str]) -> Program:
    """With one of the other functions as @main, unless something calls that."""
    name, functions = min(chosen), dict(program.functions)
    if any({name, _ENTRY} & callees_of(function) for function in functions.values()):
        return program
    functions[_ENTRY] = replace(functions.pop(name), attributes=())
    return replace(program, functions=functions, ends=None)


def _ends(program: Program) -> list[tuple[str, Var]]:
    """The unused parameters of @main, and its results if it has several."""
    if (main := program.functions.get(_ENTRY)) is None:
        return []
    uses, results = count_uses(main.body), _results(main.body)
    unused = [("input", param) for param in main.params if not uses[param]]
    return unused + [("result", var) for var in results if uses[var] > 1 or var in main.params] * (
        len(results) > 1
    )


def _without_ends(program: Program, chosen: set[tuple[str, Var]]) -> Program:
    main = program.functions[_ENTRY]
    results = _results(main.body)
    if (kept := [var for var in results if ("result", var) not in chosen]) != results:
        main = _giving(main, kept or results[-1:])
    params = tuple([param for param in main.params if ("input", param) not in chosen])
    main = replace(main, body=replace(main.body, params=params))
    return replace(program, functions={**program.functions, _ENTRY: main}, ends=None)


def _sizes(program: Program) -> list[int]:
    main = program.functions.get(_ENTRY)
    tensors = [
        t
        for v in (*(main.params if main else ()), *_constants(program))
        for t in tensors_in(v.type)
    ]
    return sorted(
        {d for t in tensors for d in t.shape if isinstance(d, int) and d > 1}, reverse=True
    )


class _Narrower(Rewriter):
    """Makes some sizes smaller wherever they stand: in inputs, in constants and in attributes."""

    def __init__(self, sizes: dict[Any, int]) -> None:
        super().__init__()
        self._sizes = sizes

    def function(self, function: Function) -> Function:
        return replace(super().function(function), result_type=UNKNOWN)

    def block(self, block: Block) -> Block:
        params = tuple([replace(param, type=self._type(param.type)) for param in block.params])
        self.replaced.update(zip(block.params, params))
        return replace(super().block(block), params=params)

    def rewrite(self, binding: Binding) -> Var | None:
        var, expr = binding.var, binding.expr
        if isinstance(expr, Function):  # its variable stays, since its body may refer to that
            return (
                None
                if var.name
                else self.keep(replace(binding, expr=replace(expr, result_type=UNKNOWN)))
            )
        if isinstance(expr, ir.Constant):
            expr = ir.Constant(
                np.array(expr.value[tuple([slice(self._sizes.get(n)) for n in expr.value.shape])])
            )
        elif isinstance(expr, ir.Omitted):
            expr = ir.Omitted(expr.index, self._type(var.type))
        elif isinstance(expr, ir.Apply):
            given = {
                name: getattr(expr.op, name)
                for name in _SIZE_ATTRIBUTES
                if name in expr.op.fields()
            }
            expr = ir.Apply(
                expr.op.replace(**{name: self._value(x) for name, x in given.items()}), expr.args
            )
        return self.keep(Binding(replace(var, type=UNKNOWN), expr, binding.span))

    def _value(self, value: Any) -> Any:
        return (
            tuple(map(self._value, value))
            if isinstance(value, tuple)
            else self._sizes.get(value, value)
        )

    def _type(self, type: Type) -> Type:
        if isinstance(type, TupleType):
            return TupleType(tuple(map(self._type, type.fields)))
        return type.with_shape(self._value(type.shape)) if isinstance(type, TensorType) else type


def _narrowed(program: Program, chosen: set[int], factor: int) -> Program:
    return _Narrower({size: max(size // factor, 1) for size in chosen}).run(program)


def ways_for(program: Program) -> list[list[Way]]:
    """In the order to try them in. The ways of one list are alternatives, for the same targets."""
    arms = max([1, *(len(binding.expr.blocks) for binding in all_bindings(program))])
    unused = Way(lambda p: _others(p) or [*p.types], _without_functions)
    return [
        [unused, Way(_others, _promoted)],
        [Way(lambda p: _calls(p)[:1], lambda p, _: opened(p, _ENTRY).program)],  # all at once
        [Way(partial(_branches, arm=arm), partial(_decided, arm=arm)) for arm in range(arms)],
        [Way(_work, partial(_dropped, bridges=bridges)) for bridges in (True, False)],
        [Way(_calls, _opened)],
        [Way(_ends, _without_ends)],
        [Way(_constants, partial(_dropped, bridges=False))],
        [Way(_sizes, partial(_narrowed, factor=factor)) for factor in (1 << 62, 2)],
        [Way(_constants, lambda p, chosen: _Leveller(chosen).run(p))],
    ]
