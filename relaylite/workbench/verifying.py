"""Running a program before and after each pass, to find the pass and the line that change it."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from numpy.typing import NDArray

from relaylite.checker.check import check_program
from relaylite.errors import Diagnostic, Error, Span
from relaylite.inputs.drawing import with_stand_ins
from relaylite.inputs.request import CallValues
from relaylite.ir.dtypes import DType
from relaylite.ir.nodes import Apply, Program
from relaylite.ir.traversal import all_bindings, all_variables
from relaylite.ir.types import tensors_in
from relaylite.ops.conversion import Cast
from relaylite.passes.base import Context
from relaylite.passes.mixed_precision import to_mixed_precision
from relaylite.passes.pipeline import PassCall
from relaylite.values.display import show_share
from relaylite.workbench.tracing import Departure, Difference, departures, difference, evaluate

# What rounding may do to a result, as a share of its peak, by the program's coarsest dtype.
_TOLERANCES = {DType.BFLOAT16: 5e-2, DType.FLOAT16: 2e-2, DType.FLOAT32: 1e-4, DType.FLOAT64: 1e-10}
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
        worst, tolerance = self._worst(results), _tolerance(after)
        notes, departure = [], None
        if call.definition.run is to_mixed_precision:
            notes = list(self._on_precision(call, after, worst))
        if _departs(worst, tolerance):
            departure = self._locate(call, after, worst, tolerance)
        self._program, self._results = after, results
        return Verdict(_describe(worst), notes, departure)

    def _run(self, program: Program) -> list[NDArray[Any]]:
        runnable = with_stand_ins(program, self._values.stand_ins)
        return evaluate(runnable, self._entry, self._values.arguments)

    def _worst(self, results: Sequence[NDArray[Any]]) -> Difference:
        found = map(difference, results, self._results)
        return max(found, key=lambda d: (d.is_exact_type, d.share), default=Difference())

    def _departures(self, after: Program) -> list[Departure]:
        before, after = (with_stand_ins(p, self._values.stand_ins) for p in (self._program, after))
        return departures(before, after, self._entry, self._values.arguments)

    def _locate(
        self, call: PassCall, after: Program, worst: Difference, limit: float
    ) -> Diagnostic:
        problem = f"{call.name} is the first pass to change the results"
        for found in self._departures(after):
            if _departs(found.difference, limit):
                where = f"the first value to depart is that of {found.name}, {found.difference}"
                return Diagnostic(f"{problem}; {where}", found.span)
        return Diagnostic(f"{problem}: they are {worst}", after.function(self._entry).span)

    def _on_precision(
        self, call: PassCall, after: Program, worst: Difference
    ) -> Iterator[Diagnostic]:
        culprits = self._culprits(after)
        for found in culprits[:_MOST_LISTED]:
            if _overflows(found):
                fault = f"overflows: it is {found.difference}"
            else:
                fault = f"loses precision: {show_share(_growth(found))} of its peak"
            yield Diagnostic(f"{found.name} {fault}", found.span, "note")
        if culprits:
            keep, left = self._try_keeping(call, culprits)
            if left.share < worst.share:
                yield Diagnostic(f"with keep={keep} {_describe(left)}", severity="note")

    def _culprits(self, after: Program) -> list[Departure]:
        """The narrow operators at which an error arises, the worst first."""
        narrow = _narrow_positions(after) - _narrow_positions(self._program)
        worst: dict[Span, Departure] = {}
        for found in sorted(self._departures(after), key=_growth, reverse=True):
            if found.span in narrow and _growth(found) > 0:
                worst.setdefault(found.span, found)
        return list(worst.values())

    def _try_keeping(self, call: PassCall, culprits: list[Departure]) -> tuple[str, Difference]:
        """A `keep`, and the error with it. One overflow hides the next, so it may take rounds."""
        kept = [name for name in call.options.get("keep", "").split("+") if name]
        for _ in range(_MOST_ROUNDS):
            blamed = [found for found in culprits if _overflows(found)] or culprits[:1]
            kept = list(dict.fromkeys([*kept, *(found.name for found in blamed)]))
            trial = replace(call, options={**call.options, "keep": "+".join(kept)})
            after = trial(self._program, Context(self._entry))
            worst = self._worst(self._run(after))
            if not _departs(worst, _tolerance(after)) or not (culprits := self._culprits(after)):
                break
        return "+".join(kept), worst


def _describe(worst: Difference) -> str:
    return f"the results are {worst if worst.share else 'identical'}"


def _departs(found: Difference, tolerance: float) -> bool:
    return found.is_exact_type or found.share > tolerance


def _overflows(found: Departure) -> bool:
    return math.isinf(found.difference.share)


def _growth(found: Departure) -> float:
    return 0 if math.isinf(found.inherited) else found.difference.share - found.inherited


def _tolerance(program: Program) -> float:
    used = {tensor.dtype for var in all_variables(program) for tensor in tensors_in(var.type)}
    return max((_TOLERANCES[dtype] for dtype in used if dtype.is_float), default=0)


def _narrow_positions(program: Program) -> set[Span | None]:
    return {
        binding.span
        for binding in all_bindings(program)
        if isinstance(expr := binding.expr, Apply) and not isinstance(expr.op, Cast)
        if any(tensor.dtype.is_half for arg in expr.args for tensor in tensors_in(arg.type))
    }
