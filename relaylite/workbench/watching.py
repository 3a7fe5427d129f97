"""Running a pipeline pass by pass, and showing what the user wants to see of each."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Protocol

from relaylite.checker.devices import names_devices
from relaylite.errors import Diagnostic, Error, did_you_mean
from relaylite.formats.files import write_atomically
from relaylite.inputs.request import Request, complete
from relaylite.ir.nodes import Apply, Program
from relaylite.ir.traversal import all_bindings
from relaylite.passes.base import Context
from relaylite.passes.pipeline import (
    SIMPLIFYING,
    PassCall,
    around_planning,
    find_pass,
    parse_pipeline,
    passes,
)
from relaylite.syntax.printer import print_program
from relaylite.values.display import show_seconds, table

if TYPE_CHECKING:
    from relaylite.workbench.verifying import Verifier

EVERY_PASS = "*"
_ENTRY = "main"


class Console(Protocol):
    """Where things are shown, as soon as they are known. The first two take results."""

    def write_relay(self, text: str) -> None: ...
    def write_diff(self, lines: Sequence[str]) -> None: ...
    def remark(self, text: str) -> None: ...
    def report_briefly(self, *diagnostics: Diagnostic) -> None: ...


def standard_pipeline(program: Program) -> list[PassCall]:
    return parse_pipeline(around_planning([SIMPLIFYING], names_devices=names_devices(program)))


def chosen_passes(names: Sequence[str], pipeline: Sequence[PassCall]) -> set[str]:
    """The own names of some passes of a pipeline; Error for one that is not in it."""
    present, chosen = [call.name for call in pipeline], set[str]()
    for name in names:
        if name == EVERY_PASS:
            chosen.update(present)
        elif (found := find_pass(name)) is None:
            raise Error(f"there is no pass {name}{did_you_mean(name, passes())}")
        elif found.name not in present:
            raise Error(f"{name} is not in the pipeline ({','.join(present) or 'empty'})")
        else:
            chosen.add(found.name)
    return chosen


@dataclass(frozen=True)
class Watch:
    """What the user wants to see. With `verify`, the program runs on those values after a pass."""

    console: Console
    before: set[str]
    after: set[str]
    diff: bool
    types: bool
    metadata: bool
    explain: bool
    timed: bool
    verify: Request | None

    def run(self, program: Program, pipeline: Sequence[PassCall], output: str | None) -> None:
        """The result is shown, or goes with all its constants to `output`, where - is stdout."""
        program = self._follow(program, pipeline)
        if self.explain and _ENTRY in program.functions:
            from relaylite.runtime.emit import fallback_notes

            notes = fallback_notes(program, _ENTRY)
            self.console.report_briefly(
                *[replace(n, message=f"at -O2, {n.message}") for n in notes]
            )
        if output == "-":
            self.console.write_relay(print_program(program, types=self.types))
        elif output is not None:
            write_atomically(output, print_program(program, types=self.types).encode())
        elif not (pipeline and pipeline[-1].name in self.after):
            self._show(program, "the result" if self.before or self.after or self.diff else "")

    def _follow(self, program: Program, pipeline: Sequence[PassCall]) -> Program:
        verifier = None
        if self.verify:
            from relaylite.workbench.verifying import Verifier

            verifier = Verifier(program, _ENTRY, complete(program, _ENTRY, self.verify))
        rows = [["pass", "time", "operators"], ["(as read)", "", _count_operators(program)]]
        for call in pipeline:
            program, seconds = self._apply(call, program)
            rows.append([call.name, show_seconds(seconds), _count_operators(program)])
            if verifier:
                self._verify(verifier, call, program)
        if self.timed:
            self.console.remark(table("<>>", rows))
        return program

    def _apply(self, call: PassCall, program: Program) -> tuple[Program, float]:
        """The pass's result, and the seconds that the pass alone took."""
        if call.name in self.before:
            self._show(program, f"before {call.name}")
        context, start = Context(_ENTRY, self.explain), time.perf_counter()
        result = call(program, context)
        seconds = time.perf_counter() - start
        if self.diff:
            from relaylite.workbench.differences import diff_programs

            lines = diff_programs(program, result, call.name, types=self.types)
            self.console.write_diff(lines or [f"// {call.name} changes nothing"])
        if call.name in self.after:
            self._show(result, f"after {call.name}")
        reasons = dict.fromkeys(context.reasons)
        self.console.report_briefly(*sorted(reasons, key=lambda r: r.span.start if r.span else 0))
        return result, seconds

    def _verify(self, verifier: "Verifier", call: PassCall, result: Program) -> None:
        verdict = verifier.verify(call, result)
        self.console.remark(f"verify: after {call.name} {verdict.summary}")
        self.console.report_briefly(*verdict.notes)
        if verdict.departure:
            raise Error([verdict.departure])

    def _show(self, program: Program, title: str) -> None:
        text = print_program(program, types=self.types, metadata=self.metadata)
        self.console.write_relay(f"\n// {title}\n{text}" if title else text)


def _count_operators(program: Program) -> str:
    return f"{sum(isinstance(binding.expr, Apply) for binding in all_bindings(program)):,}"
