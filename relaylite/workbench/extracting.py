"""The part of a program between some of its values, as a program of its own."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from relaylite.checker.check import check_program
from relaylite.errors import Error
from relaylite.ir import nodes as ir
from relaylite.ir.builder import Builder
from relaylite.ir.names import Names
from relaylite.ir.nodes import Binding, Block, Function, Program, Var
from relaylite.ir.rewrite import clone
from relaylite.ir.traversal import all_bindings, all_variables, reached, uses
from relaylite.ir.types import is_plain
from relaylite.passes.effects import effectful
from relaylite.workbench.listing import Found, Listing
from relaylite.workbench.opening import opened

_ENTRY = "main"


def extract(program: Program, outputs: Sequence[str], inputs: Sequence[str] = ()) -> Program:
    """`inputs` become its first parameters. With no `outputs`, it ends where the program does.

    A fused or partitioned function stays whole, unless the cut goes through it.
    """
    listing = Listing(program)
    words = [*inputs, *outputs]
    found = [_written(listing, listing.find(word)) for word in words]
    paths = [listing.paths[item.var] for item, _ in found]
    calls = {path[:length] for path in paths for length in range(1, len(path))}
    program, variables = opened(program, _ENTRY, calls)
    if not all(path in variables for path in paths):  # as when a call gives the function to call
        program, variables = listing.opened
    places = [(variables[path], fields) for path, (_, fields) in zip(paths, found)]
    cutter = _Cutter(program)
    for word, (var, fields) in zip(inputs, places):
        cutter.cut(word, var, fields)
    part = cutter.part(places[len(inputs) :] or [(program.functions[_ENTRY].body.result, ())])
    functions = {**program.functions, _ENTRY: part}
    return check_program(
        reached(replace(program, functions=functions, ends=None, patterns=()), _ENTRY)
    )


def _written(listing: Listing, found: Found) -> Found:
    """The same in terms of the program's own values: a field as one of its tuple."""
    item, fields = found
    while item.whole and isinstance(taken := item.expr, ir.Project):
        item, fields = listing.items[taken.value], (taken.index, *fields)
    return Found(item, fields)


def input_for(var: Var, names: Names) -> Var:
    """A parameter to stand for a value. TVM reads no name that starts with a digit."""
    stem = next(iter(var.names), None) or var.name or "input"
    name = names.unused(f"v{stem}" if stem[0].isdigit() else stem)
    return Var(name, var.type, var.device, var.span or next(iter(var.origins), None), var.origins)


class _Cutter:
    def __init__(self, program: Program) -> None:
        self._program = program
        self._bindings = {binding.var: binding for binding in all_bindings(program)}
        self._order = {var: position for position, var in enumerate(all_variables(program))}
        self._cuts: dict[Var, str] = {}  # with the user's word
        self._same: dict[Var, Var] = {}  # the other places where a field that is cut is taken

    def cut(self, word: str, var: Var, fields: tuple[int, ...]) -> None:
        found = [var]
        for index in fields:
            found = [
                binding.var
                for binding in self._bindings.values()
                if isinstance(expr := binding.expr, ir.Project)
                if expr.value in found and expr.index == index
            ]
        if not found:
            raise Error(f"{word} cannot be an input: nothing takes that field on its own")
        if found[0] in self._cuts:
            raise Error(f"{word} is given twice as an input")
        self._cuts[found[0]] = word
        self._same.update(dict.fromkeys(found, found[0]))

    def part(self, outputs: Sequence[tuple[Var, tuple[int, ...]]]) -> Function:
        needed = self._needed([var for var, _ in outputs])
        for var, word in self._cuts.items():
            if var not in needed:
                raise Error(f"{word} cannot be an input: the outputs do not depend on it")
        ordered = sorted(needed - self._cuts.keys(), key=self._order.__getitem__)
        free = [var for var in ordered if var not in self._bindings]
        renamed = self._parameters(list(self._cuts), free)
        params = tuple(renamed.values())
        renamed |= {var: renamed[first] for var, first in self._same.items()}
        builder = Builder()
        for var in ordered:
            if binding := self._bindings.get(var):
                builder.keep(_apart(binding))
        results = [_field(builder, var, fields) for var, fields in outputs]
        result = results[0] if len(results) == 1 else builder.pack(*results)
        body = clone(Block((), tuple(builder.bindings), result), renamed)
        return Function(replace(body, params=params), span=self._program.functions[_ENTRY].span)

    def _parameters(self, cuts: list[Var], free: list[Var]) -> dict[Var, Var]:
        """The entry's own parameters keep their names, whatever else is called so."""
        own = set(self._program.functions[_ENTRY].params)
        names = Names([var.name or "" for var in (*cuts, *free) if var in own])
        for var in (*cuts, *free):
            if not is_plain(var.type):
                subject = self._cuts.get(var) or f"%{var.name}"
                problem = f"{subject} would be an input, but it is {var.type}"
                raise Error(f"{problem}; only tensors and tuples can be", var.span)
        return {v: replace(v) if v in own else input_for(v, names) for v in (*cuts, *free)}

    def _needed(self, outputs: list[Var]) -> set[Var]:
        """What the outputs are computed from. If that has effects, so are the earlier effects."""
        needed = self._closure(outputs)
        acting = effectful(self._program, (ir.RefRead, ir.RefWrite))
        if not (own := acting & needed - self._cuts.keys()):
            return needed
        outermost = [binding.var for binding in self._program.functions[_ENTRY].body.bindings]
        if inner := own.difference(outermost):
            problem = "this draws or uses a reference within a branch or a loop"
            span = self._bindings[min(inner, key=self._order.__getitem__)].span
            raise Error(f"{problem}, so it cannot be taken out of that", span)
        last = max(map(self._order.__getitem__, own))
        return self._closure(
            [*outputs, *(v for v in outermost if v in acting and self._order[v] < last)]
        )

    def _closure(self, outputs: Iterable[Var]) -> set[Var]:
        needed, pending = set[Var](), list(outputs)
        while pending:
            var = pending.pop()
            if (var := self._same.get(var, var)) not in needed:
                needed.add(var)
                if var not in self._cuts and var in self._bindings:
                    pending += uses(self._bindings[var])
        return needed


def _apart(binding: Binding) -> Binding:
    """With copies of its blocks, since an output within them is bound again outside."""
    expr = binding.expr
    blocks = tuple([clone(block, {}) for block in expr.blocks])
    return replace(binding, expr=expr.rebuilt(expr.operands, blocks)) if blocks else binding


def _field(builder: Builder, var: Var, fields: tuple[int, ...]) -> Var:
    for index in fields:
        var = builder.project(var, index)
    return var
