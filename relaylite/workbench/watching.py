"""Running a pipeline pass by pass, and showing what the user wants to see of each."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Protocol

from relaylite.checker.devices import names_devices
from relaylite.errors import Diagnostic, Error, did_you_mean
from relaylite.formats.files import write_atomically
from relaylite.inputs.request import Request, complete
from relaylite.ir.nodes import Program
from relaylite.ir.traversal import count_operators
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


@dataclass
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
    _printed: str = ""  # the text that was shown last

    def run(self, program: Program, pipeline: Sequence[PassCall], output: str | None) -> None:
        """The result is shown, or goes with all its constants to `output`, where - is stdout."""
        program = self._follow(program, pipeline)
        if self.explain and _ENTRY in program.functions:
            from relaylite.runtime.emit import kernel_notes

            notes = kernel_notes(program, _ENTRY)
            self._explain([replace(note, message=f"at -O2, {note.message}") for note in notes])
        if output == "-":
            self.console.write_relay(print_program(program, types=self.types))
        elif output is not None:
            write_atomically(output, print_program(program, types=self.types, names=True).encode())
        elif not (self.before or self.after or self.diff):
            self.console.write_relay(
                print_program(program, types=self.types, metadata=self.metadata)
            )
        elif self.diff or self._text(program) != self._printed:
            self._show(program, "the result", is_needed=True)

    def _follow(self, program: Program, pipeline: Sequence[PassCall]) -> Program:
        verifier = None
        if self.verify:
            from relaylite.workbench.verifying import Verifier

            verifier = Verifier(program, _ENTRY, complete(program, _ENTRY, self.verify))
        rows = [["pass", "time", "operators"], ["(as read)", "", f"{count_operators(program):,}"]]
        for call in pipeline:
            program, seconds = self._apply(call, program)
            rows.append([call.name, show_seconds(seconds), f"{count_operators(program):,}"])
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
            from relaylite.workbench.text_diff import diff_programs

            lines = diff_programs(program, result, call.name, types=self.types)
            self.console.write_diff(lines or [f"// {call.name} changes nothing"])
        if call.name in self.after:
            is_idle = not self._printed and self._text(result) == self._text(program)
            self._show(result, f"after {call.name}" + "\n// unchanged by that pass" * is_idle)
        self._explain(context.reasons)
        return result, seconds

    def _explain(self, reasons: Sequence[Diagnostic]) -> None:
        self.console.report_briefly(*grouped(reasons))

    def _verify(self, verifier: "Verifier", call: PassCall, result: Program) -> None:
        verdict = verifier.verify(call, result)
        self.console.remark(f"verify: after {call.name} {verdict.summary}")
        self.console.report_briefly(*verdict.notes)
        if verdict.departure:
            raise Error([verdict.departure])

    def _text(self, program: Program) -> str:
        return print_program(
            program, types=self.types, metadata=self.metadata, names=True, wrap=True
        )

    def _show(self, program: Program, title: str, is_needed: bool = False) -> None:
        if (text := self._text(program)) == self._printed and not is_needed:
            self.console.write_relay(f"// {title}: unchanged")
        else:
            self.console.write_relay(f"\n// {title}\n{text}")
        self._printed = text


def grouped(reasons: Sequence[Diagnostic]) -> list[Diagnostic]:
    """One note for equal reasons, at the first. It lists their values, by the kernel of each."""
    groups: dict[str, list[Diagnostic]] = {}
    for reason in sorted(dict.fromkeys(reasons), key=lambda r: r.span.start if r.span else 0):
        groups.setdefault(reason.message, []).append(reason)
    return [Diagnostic(text + _places(same), same[0].span, "note") for text, same in groups.items()]


def _places(reasons: Sequence[Diagnostic]) -> str:
    kernels: dict[str, dict[str, None]] = {}
    for reason in reasons:
        places = kernels.setdefault("".join(kernel.message for kernel in reason.related), {})
        if (span := reason.span) and (span.label or len(reasons) > 1):
            places[span.label or f"line {span.line}"] = None
    parts = [" at ".join(filter(None, [kernel, ", ".join(at)])) for kernel, at in kernels.items()]
    return f" [{'; '.join(parts)}]" if any(parts) else ""
