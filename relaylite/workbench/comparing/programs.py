"""`relaylite compare`: a program against another, against itself at another level, or a board."""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from relaylite.errors import Error, warn
from relaylite.inputs.request import CallValues, Request, complete, input_names
from relaylite.ir.nodes import Program, Var
from relaylite.ir.refinement import contradicts, opened
from relaylite.ir.types import Type, type_of
from relaylite.passes.bind import omitted_constants, omitted_name, weight_names, with_constants
from relaylite.runtime.runner import Options
from relaylite.values.display import counted, listed
from relaylite.workbench.comparing.departures import Judge, Row, recorded
from relaylite.workbench.comparing.measuring import Tolerance, rounding_in
from relaylite.workbench.comparing.partners import Partners
from relaylite.workbench.listing import Listing
from relaylite.workbench.structure.matching import inputs_by_name
from relaylite.workbench.tracing import Subject

_ENTRY = "main"


class Side(NamedTuple):
    """A checked program, what to call it, and how to run it."""

    name: str
    program: Program
    options: Options


class Outcome(NamedTuple):
    """`alone` has the titles of what found no partner, for each of the two `names`."""

    names: tuple[str, str]
    rows: list[Row]
    alone: Sequence[Sequence[str]]
    remarks: Sequence[str] = ()


def compare_programs(first: Side, second: Side, request: Request, tolerance: Tolerance) -> Outcome:
    ours, theirs, inputs = _with_same_inputs(first, second, request)
    partners = Partners(ours.listing, theirs.listing, inputs)
    judge = Judge(ours, tolerance._replace(rounding=rounding_in([first.program, second.program])))
    with recorded(theirs, partners.rows) as fetch:
        rows = partners.confirmed(measured := judge.measure(partners.rows, fetch))
        require_some(rows, f"no value of {first.name} has a partner in {second.name}")
        if any(row.departs for row in rows):
            judge.blame(rows, fetch)
    _note_result_counts(first.name, second.name, ours.listing, theirs.listing)
    _note_dropped(measured, set(rows))
    remarks, is_fused = [], first.options.opt_level or second.options.opt_level
    may_hide = is_fused and not any(row.departs for row in rows)
    if may_hide and (found := _Unwatched(judge, theirs, rows).first_departure()):
        rows = [found if row.item is found.item else row for row in rows]
        remarks.append("it departs only when it is fused with the operators before it")
    alone = [[item.title for item in items] for items in partners.alone(rows)]
    return Outcome((first.name, second.name), rows, alone, remarks)


def _note_result_counts(first: str, second: str, ours: Listing, theirs: Listing) -> None:
    if len(ours.results) != len(theirs.results):
        counts = f"{first} has {counted(len(ours.results), 'result')}"
        counts += f", {second} {len(theirs.results)}"
        warn(f"{counts}; they are matched as other values are, and not by their order")


def _note_dropped(measured: Sequence[Row], kept: set[Row]) -> None:
    if dropped := [row.title for row in measured if row not in kept]:
        reason = "they differ from their likely partners, but that does not reach the next values"
        warn(f"not counted: {listed(dropped)}; {reason}", severity="note")


def require_some(rows: Sequence[Row], reason: str) -> None:
    """Inputs and weights that agree say nothing of a computation, unless they are its results."""
    if not any(row.departs or row.item.is_computed or "out.0" in row.item.keys for row in rows):
        raise Error(f"nothing was compared: {reason}")


def _with_same_inputs(
    first: Side, second: Side, request: Request
) -> tuple[Subject, Subject, list[tuple[Var, Var]]]:
    """Parameters are paired by name, or else by position, and omitted constants by number."""
    mains = [side.program.function(_ENTRY) for side in (first, second)]
    pairs = _paired_inputs(*[main.params for main in mains])
    only_theirs = {*input_names(mains[1]), *weight_names(second.program, _ENTRY)}
    only_theirs -= {*input_names(mains[0]), *weight_names(first.program, _ENTRY)}
    values = {name: x for name, x in request.values.items() if name not in only_theirs}
    ours = complete(first.program, _ENTRY, replace(request, values=values))
    arguments = dict(zip(mains[0].params, ours.arguments))
    shared = {theirs.name or "": _as_given(arguments[own]) for own, theirs in pairs}
    for binding, omitted in omitted_constants(second.program):
        array = ours.stand_ins.get(omitted.index)
        if array is not None and _fit(type_of(array), binding.var.type):
            shared[omitted_name(omitted.index)] = array
    shared |= {name: x for name, x in request.values.items() if name in only_theirs}
    try:
        theirs = complete(second.program, _ENTRY, replace(request, values=shared, shapes={}))
    except Error as error:
        prefix = f"{second.name} cannot take the inputs of {first.name}"
        raise Error(
            replace(d, message=f"{prefix}: {d.message}") for d in error.diagnostics
        ) from None
    subjects = [subject_of(first, ours), subject_of(second, theirs)]
    copies = [dict(zip(main.params, s.listing.inputs)) for main, s in zip(mains, subjects)]
    return subjects[0], subjects[1], [(copies[0][a], copies[1][b]) for a, b in pairs]


def subject_of(side: Side, values: CallValues) -> Subject:
    listing = Listing(with_constants(side.program, values.stand_ins))
    return Subject.of(listing, values.arguments, side.options)


def _as_given(value: Any) -> Any:
    return list(map(_as_given, value)) if isinstance(value, tuple) else value


def _paired_inputs(ours: Sequence[Var], theirs: Sequence[Var]) -> list[tuple[Var, Var]]:
    pairs = inputs_by_name(ours, theirs).items()
    return [(a, b) for a, b in pairs if a.name == b.name or _fit(a.type, b.type)]


def _fit(one: Type, other: Type) -> bool:
    return opened(one) == opened(other) and not contradicts(one, other)


class _Unwatched:
    """Looking at every value keeps operators from being fused, and so could hide a fault.

    So the results are compared again with nothing else looked at. If one departs then, the values
    that lead to it are searched by halves, one in each run.
    """

    def __init__(self, judge: Judge, other: Subject, rows: Sequence[Row]) -> None:
        self._judge, self._other = judge, other
        self._listing = judge.reference.listing
        self._rows = {row.item.var: row for row in rows if row.item.is_computed}
        self._departed: dict[Row, Row | None] = {}

    def first_departure(self) -> Row | None:
        results = [self._rows[var] for var in self._listing.results if var in self._rows]
        found = self._departing(results) if results else None
        while found:
            nearest = self._before(found.item.var, only_nearest=True)
            if (operand := next(filter(self._alone, nearest), None)) is None:
                return found
            earlier = [*self._before(operand.item.var, only_nearest=False), operand]
            first = bisect_left(earlier, True, key=lambda row: bool(self._alone(row)))
            found = self._alone(earlier[first])
        return None

    def _alone(self, row: Row) -> Row | None:
        if row not in self._departed:
            self._departed[row] = self._departing([row])
        return self._departed[row]

    def _departing(self, rows: Sequence[Row]) -> Row | None:
        fresh = [replace(row, whole=None) for row in rows]
        with recorded(self._other, fresh) as fetch:
            return next((row for row in self._judge.measure(fresh, fetch) if row.departs), None)

    def _before(self, var: Var, *, only_nearest: bool) -> list[Row]:
        """The rows that a value is computed from, in order."""
        seen, pending = set[Var](), [var]
        while pending:
            for source in set(self._listing.read_by(self._listing.items[pending.pop()])) - seen:
                seen.add(source)
                pending += [source] * (not only_nearest or source not in self._rows)
        return [row for source, row in self._rows.items() if source in seen and source is not var]
