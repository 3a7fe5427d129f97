"""`relaylite passes`."""

import os
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated

import typer

from relaylite.checker.devices import names_devices
from relaylite.cli import console, options
from relaylite.errors import Error, did_you_mean
from relaylite.formats.files import write_atomically
from relaylite.ir.devices import HOST
from relaylite.ir.nodes import Apply, Program
from relaylite.ir.traversal import all_bindings
from relaylite.passes import pipeline as pipelines
from relaylite.passes.base import Context
from relaylite.syntax.printer import print_program
from relaylite.values.display import show_seconds, table
from relaylite.workbench.loading import load_program

if TYPE_CHECKING:
    from relaylite.workbench.verifying import Verifier

_EVERY_PASS = "*"
_ENTRY = "main"


def mend_optional_values(words: Sequence[str]) -> list[str]:
    """Give each bare --print-after and --print-before a value: Typer has no optional ones."""
    mended = list(words)
    for position, word in enumerate(words):
        following = words[position + 1 : position + 2]
        if word == "--":
            break
        if word in ("--print-after", "--print-before") and not any(map(_means_a_pass, following)):
            mended[position] = f"{word}={_EVERY_PASS}"
    return mended


def _means_a_pass(word: str) -> bool:
    """A misspelt one counts too, so that it gets a hint and is not taken for a file."""
    could_be_other = word.startswith("-") or "/" in word or os.path.exists(word)
    is_near = not could_be_other and not word.endswith((".rly", ".onnx"))
    return bool(pipelines.find_pass(word) or (is_near and did_you_mean(word, pipelines.passes())))


def _list_passes(wanted: bool) -> None:
    if wanted:
        from relaylite.workbench.catalogue import describe_passes

        console.write(describe_passes())
        raise typer.Exit


def _switch(flag: str, help: str) -> object:
    return typer.Option(flag, help=help)


def _moment(when: str) -> object:
    help = f"Print the program {when} this pass, or {when} every pass. Repeatable."
    return typer.Option(f"--print-{when}", metavar="[PASS]", help=help)


def passes(
    file: options.File,
    pipeline: options.Pipeline = None,
    params: options.Params = None,
    print_after: Annotated[list[str] | None, _moment("after")] = None,
    print_before: Annotated[list[str] | None, _moment("before")] = None,
    diff: Annotated[bool, _switch("--diff", "Show what each pass changes.")] = False,
    types: Annotated[bool, _switch("--types", "Print the type of every value.")] = False,
    metadata: Annotated[bool, _switch("--metadata", "Print large constants too.")] = False,
    explain: Annotated[
        bool, _switch("--explain", "Give the reason for each copy, wide operator and boundary.")
    ] = False,
    timed: Annotated[bool, _switch("--time", "Show how long each pass takes.")] = False,
    output: Annotated[
        str | None,
        typer.Option("-o", metavar="FILE", help="Write the result here, with all its constants."),
    ] = None,
    verify: Annotated[
        bool, _switch("--verify", "Run the program after each pass, with these inputs:")
    ] = False,
    input: options.Input = None,
    inputs: options.Inputs = None,
    random: options.Random = False,
    seed: options.Seed = 0,
    shape: options.Shape = None,
    _: Annotated[
        bool,
        typer.Option("--list", help="List the passes.", callback=_list_passes, is_eager=True),
    ] = False,
) -> None:
    """Run passes on a program and print the result.

    With no -p, the standard pipeline runs.
    """
    from relaylite.inputs.request import Request, complete, read_values

    texts, shapes = options.assignments("--input", input), options.shapes(shape)
    with options.faults_in("--verify"):
        if not verify and (texts or inputs is not None or random or seed or shapes):
            raise ValueError("it is needed with --input, --inputs, --random, --seed and --shape")
    with options.faults_in("-p"):
        steps = pipelines.parse_pipeline(pipeline or "")
    given = read_values(texts, inputs)
    program = load_program(file, params, _ENTRY, inputs=given)
    if pipeline is None:
        standard = pipelines.pipeline_for(1, HOST, names_devices=names_devices(program))
        steps = pipelines.parse_pipeline(standard)
    before = _chosen("--print-before", print_before, steps)
    after = _chosen("--print-after", print_after, steps)
    watch = _Watch(before, after, diff, types, metadata, explain)
    if verify:
        from relaylite.workbench.verifying import Verifier

        request = Request(given, shapes, random or not (texts or inputs is not None), seed)
        watch.verifier = Verifier(program, _ENTRY, complete(program, _ENTRY, request))
    rows = [["pass", "time", "operators"], ["(as read)", "", _count_operators(program)]]
    for step in steps:
        program, seconds = watch.apply(step, program)
        rows.append([step.name, show_seconds(seconds), _count_operators(program)])
    if timed:
        console.remark(table("<>>", rows))
    if output not in (None, "-"):
        write_atomically(output or "", print_program(program, types=types).encode())
    elif output:
        console.write_relay(print_program(program, types=types))
    elif not (steps and steps[-1].name in after):
        watch.show(program, "the result" if before or after or diff else "")


def _chosen(flag: str, names: list[str] | None, steps: Sequence[pipelines.PassCall]) -> set[str]:
    present, chosen = [step.name for step in steps], set[str]()
    with options.faults_in(flag):
        for name in names or ():
            if name == _EVERY_PASS:
                chosen.update(present)
            elif (found := pipelines.find_pass(name)) is None:
                raise ValueError(f"there is no pass {name}{did_you_mean(name, pipelines.passes())}")
            elif found.name not in present:
                raise ValueError(f"{name} is not in the pipeline ({','.join(present) or 'empty'})")
            else:
                chosen.add(found.name)
    return chosen


def _count_operators(program: Program) -> str:
    return f"{sum(isinstance(binding.expr, Apply) for binding in all_bindings(program)):,}"


@dataclass
class _Watch:
    """What the user wants to see of each pass."""

    before: set[str]
    after: set[str]
    diff: bool
    types: bool
    metadata: bool
    explain: bool
    verifier: "Verifier | None" = None

    def apply(self, step: pipelines.PassCall, program: Program) -> tuple[Program, float]:
        """The step's result, and the seconds that the step alone took."""
        if step.name in self.before:
            self.show(program, f"before {step.name}")
        context, start = Context(_ENTRY, self.explain), time.perf_counter()
        result = step(program, context)
        seconds = time.perf_counter() - start
        if self.diff:
            from relaylite.workbench.differences import diff_programs

            lines = diff_programs(program, result, step.name, types=self.types)
            console.write_diff(lines or [f"// {step.name} changes nothing"])
        if step.name in self.after:
            self.show(result, f"after {step.name}")
        reasons = dict.fromkeys(context.reasons)
        console.report_briefly(*sorted(reasons, key=lambda r: r.span.start if r.span else 0))
        if self.verifier:
            verdict = self.verifier.verify(step, result)
            console.remark(f"verify: after {step.name} {verdict.summary}")
            console.report_briefly(*verdict.notes)
            if verdict.departure:
                raise Error([verdict.departure])
        return result, seconds

    def show(self, program: Program, title: str) -> None:
        text = print_program(program, types=self.types, metadata=self.metadata)
        console.write_relay(f"\n// {title}\n{text}" if title else text)
