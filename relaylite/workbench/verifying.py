"""Running a program before and after each pass, to find the pass and the line that change it."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from relaylite.checker.check import check_program
from relaylite.errors import Diagnostic, Error, Span
from relaylite.inputs.request import CallValues
from relaylite.interpreter.machine import Machine
from relaylite.ir.devices import HOST
from relaylite.ir.nodes import Apply, Program, Var
from relaylite.ir.traversal import all_bindings
from relaylite.ir.types import leaves, tensors_in
from relaylite.ops.conversion import Cast
from relaylite.ops.randomness import drawing
from relaylite.passes.base import Context
from relaylite.passes.bind import with_constants
from relaylite.passes.expansion import expanded
from relaylite.passes.mixed_precision import to_mixed_precision
from relaylite.passes.pipeline import PassCall
from relaylite.values.display import show_share
from relaylite.values.session import Session
from relaylite.values.sizes import has_open_sizes
from relaylite.values.spaces import Space
from relaylite.workbench.comparing.departures import Judge, Row, recorded
from relaylite.workbench.comparing.measuring import Difference, Tolerance, difference, rounding_in
from relaylite.workbench.listing import Item, Listing
from relaylite.workbench.tracing import Subject

_MOST_LISTED = 5
_MOST_ROUNDS = 6  # of keeping more operators wide


class Verdict(NamedTuple):
    """`departure` says where the pass went wrong, if it did."""

    summary: str
    notes: list[Diagnostic]
    departure: Diagnostic | None


class Verifier:
    """It follows one program through a pipeline. Each version is held to the one before it."""

    def __init__(self, program: Program, entry: str, values: CallValues) -> None:
        self._entry, self._values = entry, values
        self._program, self._results = program, self._run(program)

    def verify(self, call: PassCall, after: Program) -> Verdict:
        """`after` is what the call made of the last version."""
        try:
            results = self._run(check_program(after))
        except Error as error:
            first = error.diagnostics[0]
            problem = f"after {call.name} the program fails: {first.message}"
            return Verdict("the program fails", [], replace(first, message=problem))
        worst, notes, departure = self._worst(results, after), [], None
        if call.definition.run is to_mixed_precision:
            notes = list(self._on_precision(call, after, worst))
        if worst.departs:
            departure = self._locate(call, after, worst)
        self._program, self._results = after, results
        return Verdict(_describe(worst), notes, departure)

    def _run(self, program: Program) -> list[NDArray[Any]]:
        """On the reference interpreter, with every device taken for the host and the same draws."""
        program, host = expanded(with_constants(program, self._values.stand_ins)), Space(HOST)
        with np.errstate(all="ignore"), drawing(0, 0):
            machine = Machine(program, lambda _: host, check_sizes=has_open_sizes(program))
            return leaves(machine.call(self._entry, self._values.arguments, Session()))

    def _worst(self, results: Sequence[NDArray[Any]], after: Program) -> Difference:
        tolerance = Tolerance(rounding_in([after]))
        found = [difference(*pair, tolerance) for pair in zip(results, self._results)]
        return max(found, default=Difference())

    def _rows(self, after: Program) -> list[Row]:
        """The values that both versions have, with their whole errors and their own."""
        old, new = (Subject(Listing(p, self._entry), self._run) for p in (self._program, after))
        rows, judge = (
            _same_origins(old.listing, new.listing),
            Judge(old, Tolerance(rounding_in([after]))),
        )
        with recorded(new, rows) as fetch:
            judge.blame(rows := judge.measure(rows, fetch), fetch)
        return rows

    def _locate(self, call: PassCall, after: Program, worst: Difference) -> Diagnostic:
        problem = f"{call.name} is the first pass to change the results"
        if row := next((row for row in self._rows(after) if row.departs), None):
            where = f"the first value to depart is that of {row.item.kind}, {row.whole}"
            return Diagnostic(f"{problem}; {where}", row.item.span)
        return Diagnostic(f"{problem}: they are {worst}", after.function(self._entry).span)

    def _on_precision(
        self, call: PassCall, after: Program, worst: Difference
    ) -> Iterator[Diagnostic]:
        culprits = self._culprits(after)
        for row in culprits[:_MOST_LISTED]:
            if math.isinf(_loss(row)):
                fault = f"overflows: it is {row.own}"
            else:
                fault = f"loses precision: {show_share(_loss(row))} of its peak"
            yield Diagnostic(f"{row.item.kind} {fault}", row.item.span, "note")
        if culprits:
            keep, left = self._try_keeping(call, culprits)
            if left.share < worst.share:
                yield Diagnostic(f"with keep={keep} {_describe(left)}", severity="note")

    def _culprits(self, after: Program) -> list[Row]:
        """The narrow operators at which an error arises, the worst first."""
        narrow = _narrow_positions(after) - _narrow_positions(self._program)
        worst: dict[Span | None, Row] = {}
        for row in sorted(self._rows(after), key=_loss, reverse=True):
            if row.item.span in narrow and _loss(row) > 0:
                worst.setdefault(row.item.span, row)
        return list(worst.values())

    def _try_keeping(self, call: PassCall, culprits: list[Row]) -> tuple[str, Difference]:
        """A `keep`, and the error with it. One overflow hides the next, so it may take rounds."""
        kept = [name for name in call.options.get("keep", "").split("+") if name]
        for _ in range(_MOST_ROUNDS):
            blamed = [row for row in culprits if math.isinf(_loss(row))] or culprits[:1]
            kept = list(dict.fromkeys([*kept, *(row.item.kind for row in blamed)]))
            trial = replace(call, options={**call.options, "keep": "+".join(kept)})
            after = trial(self._program, Context(self._entry))
            worst = self._worst(self._run(after), after)
            if not worst.departs or not (culprits := self._culprits(after)):
                break
        return "+".join(kept), worst


def _describe(worst: Difference) -> str:
    return f"the results are {worst if worst.share else 'identical'}"


def _loss(row: Row) -> float:
    return row.own.share if row.own else 0


def _same_origins(old: Listing, new: Listing) -> list[Row]:
    """A function that is called twice has each origin twice, and those are taken in order."""
    holders = defaultdict[Span, tuple[list[Item], list[Item]]](lambda: ([], []))
    for side, listing in enumerate((old, new)):
        for item in listing.items.values():
            if isinstance(item.parts, Var) and item.expr:
                for origin in item.var.origins:
                    holders[origin][side].append(listing.items[item.parts])
    pairs = [pair for a, b in holders.values() if len(a) == len(b) for pair in zip(a, b)]
    return [Row(item, item.title, partner) for item, partner in dict.fromkeys(pairs)]


def _narrow_positions(program: Program) -> set[Span | None]:
    return {
        binding.span
        for binding in all_bindings(program)
        if isinstance(expr := binding.expr, Apply) and not isinstance(expr.op, Cast)
        if any(tensor.dtype.is_half for arg in expr.args for tensor in tensors_in(arg.type))
    }
