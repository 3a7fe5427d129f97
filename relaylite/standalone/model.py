"""From a program to the plans that between them take every size up to its bound."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from relaylite.errors import Diagnostic, Error, Span, warn
from relaylite.ir.guards import LEAST_SYMBOL, Guard, Tracer
from relaylite.ir.nodes import Alias, Binding, Program, Var
from relaylite.ir.types import is_number
from relaylite.limits import MAX_BUILT_PLANS
from relaylite.planning.catalog import Catalog
from relaylite.planning.planner import EMPTY
from relaylite.planning.segments import Segment, Segmenter
from relaylite.planning.steps import Plan
from relaylite.planning.tracing import Refusal, input_types, trace, with_symbols
from relaylite.runtime.preparation import lowered, runnable_part
from relaylite.standalone import refusals
from relaylite.standalone.interface import ENTRY, Interface, interface_of, size_problems
from relaylite.standalone.ranges import gaps
from relaylite.targets.cpu.built import target_for
from relaylite.targets.cpu.library import Library
from relaylite.targets.cpu.machines import Machine

_MOST_VALUES = 64  # of one size, each with a plan of its own


class Model(NamedTuple):
    """`symbols` are what the plans call the interface's sizes. The first plan takes `example`."""

    interface: Interface
    machine: Machine
    library: Library
    symbols: Sequence[str]
    plans: Sequence[Plan]
    example: Sequence[int]


def planned(program: Program, name: str, machine: Machine, bounds: Mapping[str, int]) -> Model:
    """For a checked program. The Error lists all that cannot be built."""
    program, target = runnable_part(program, ENTRY), target_for(machine)
    fused = lowered(program, target, ENTRY)
    segmenter, function = Segmenter(fused, lambda _: target), program.function(ENTRY)
    if problems := size_problems(function, bounds) + refusals.interpreted(segmenter, ENTRY):
        raise Error(refusals.in_order([*problems, *refusals.in_examples(segmenter, ENTRY)]))
    interface = interface_of(program, name, bounds)
    cover = _Cover(_as_one_segment(fused, segmenter, Segment(target)), segmenter.catalog, interface)
    if problems := cover.complete():
        lines = {problem.line for problem in problems}
        others = [p for p in refusals.in_examples(segmenter, ENTRY) if p.line not in lines]
        raise Error(refusals.in_order([*problems, *others]))
    return Model(interface, machine, target.library, cover.symbols, cover.plans, cover.examples[0])


def _as_one_segment(fused: Program, segmenter: Segmenter, whole: Segment) -> Segment:
    """All of the entry, with parameters that it ignores and results that it only repeats."""
    function = fused.functions[ENTRY]
    for binding in segmenter.program.functions[ENTRY].body.bindings:
        if isinstance(binding.expr, Segment):
            whole.known |= binding.expr.known
    result = Binding(Var(None, function.result_type), Alias(function.body.result), function.span)
    whole.bindings = [*function.body.bindings, result]
    whole.inputs, whole.outputs = function.params, (result.var,)
    return whole


class _Cover:
    """Traces the segment at sizes that no earlier trace's guards admit, until there are none."""

    def __init__(self, segment: Segment, catalog: Catalog, interface: Interface) -> None:
        self._segment, self._catalog, self._sizes = segment, catalog, interface.sizes
        self._types, self._span = [end.type for end in interface.inputs], interface.function.span
        anywhere = self._shapes([LEAST_SYMBOL] * len(self._sizes))
        symbols = with_symbols(input_types(segment), anywhere, Tracer())[0]
        self.symbols = list(dict.fromkeys(symbol.name for symbol in symbols))
        self.plans: list[Plan] = []
        self.examples: list[list[int]] = []
        self._problems: list[Diagnostic] = []
        self._left_out: list[Diagnostic] = []

    def complete(self) -> list[Diagnostic]:
        """Gives what cannot be built, at the first sizes where there is any."""
        box = {symbol: (0, size.most) for symbol, size in zip(self.symbols, self._sizes)}
        _require_few(
            math.prod(min(size.most, LEAST_SYMBOL) + 1 for size in self._sizes), {}, self._span
        )
        regions: list[Sequence[Guard]] = []
        seen = defaultdict[str, set[int]](set)
        for point in gaps(box, regions):
            example = [point[symbol] for symbol in self.symbols]
            regions.append(self._try(example))
            if self._problems:
                return self._problems
            for size, value in zip(self._sizes, example):
                seen[size.name].add(value)
            _require_few(len(regions), seen, self._span)
        if not self.plans:
            greatest = self._shapes([size.most for size in self._sizes])
            trace(self._segment, self._catalog, greatest, None, True)  # raises, with numbers
            return self._left_out
        for note in self._left_out[:1]:
            warn(f"{note.message}; the model refuses such sizes", note.span, "note")
        return []

    def _shapes(self, example: Sequence[int]) -> list[list[int]]:
        values: dict[object, int] = {size.name: n for size, n in zip(self._sizes, example)}
        return [[dim if is_number(dim) else values[dim] for dim in t.shape] for t in self._types]

    def _try(self, example: list[int]) -> Sequence[Guard]:
        """Gives the guards of the sizes that fare alike."""
        try:
            found = trace(
                self._segment, self._catalog, self._shapes(example), tracer := Tracer(), True
            )
        except Error:
            return list(tracer.guards)
        if isinstance(found, Refusal):
            problems = [refusals.as_refusal(found.cause.note)]
        else:
            problems = list(refusals.in_plan(found))
        if self.plans and problems:
            sizes = ", ".join(f"{size.name} = {n}" for size, n in zip(self._sizes, example))
            problems = [Diagnostic(f"where {sizes}, {p.message}", p.span) for p in problems]
        (self._left_out if _is_marginal(found, problems, example) else self._problems).extend(
            problems
        )
        if isinstance(found, Plan) and not problems:
            self.plans.append(found)
            self.examples.append(example)
        return found.guards


def _is_marginal(found: Plan | Refusal, problems: list[Diagnostic], example: list[int]) -> bool:
    """Whether the problems are no reason to refuse all other sizes too.

    They are not if a tensor is empty, or if the sizes do not suit a branch or the body of a loop.
    """
    if isinstance(found, Refusal) and found.cause.is_fault:
        return True
    return 0 in example or all(problem.message.endswith(EMPTY) for problem in problems)


def _require_few(regions: int, values: Mapping[str, set[int]], span: Span | None) -> None:
    for name, seen in values.items():
        if len(seen) > _MOST_VALUES:
            cause = f"the program needs another plan for each {name}"
            raise Error(f"{cause}, so its bound can be at most {_MOST_VALUES - 1}", span)
    if regions > MAX_BUILT_PLANS:
        hint = "fix some, or give equal ones one name"
        raise Error(f"the sizes need more than {MAX_BUILT_PLANS} plans: {hint}", span)
