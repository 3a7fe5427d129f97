"""What level 2 makes of a program. Nothing is compiled, and no GPU is needed."""

from collections.abc import Iterable, Iterator

from relaylite.errors import Diagnostic, Error, warn
from relaylite.ir.devices import HOST, Device
from relaylite.ir.nodes import Apply, Binding, Block, Program
from relaylite.ir.scalar import in_comment
from relaylite.ir.traversal import walk
from relaylite.ir.types import tensors_in
from relaylite.passes.expansion import expanded
from relaylite.planning import steps
from relaylite.planning.examples import example_plan
from relaylite.planning.planner import fallback_note
from relaylite.planning.printing import print_plan
from relaylite.planning.segments import Segment, Segmenter, whole_segment
from relaylite.planning.steps import Plan
from relaylite.planning.target import Target
from relaylite.planning.tracing import Refusal
from relaylite.runtime.eager import why_unplanned
from relaylite.runtime.preparation import optimised, target_class


def _segmented(program: Program, device: Device, entry: str) -> tuple[Segmenter, Target]:
    """As if all of the program ran on that device."""
    program.function(entry)
    target = target_class(2, device)(device)
    return Segmenter(optimised(expanded(program), 2, device, entry), lambda _: target), target


def emit_source(program: Program, device: Device, entry: str = "main") -> str:
    """One file with the kernels of a checked program. What has none is noted, and listed in it."""
    segmenter, target = _segmented(program, device, entry)
    source, notes = target.source(), _notes(plans_of(segmenter, entry))
    for note in notes:
        warn(note.message, note.span, "note")
    lines = [f" *   {f'line {n.line}: ' * bool(n.span)}{in_comment(n.message)}\n" for n in notes]
    return f"/* These are not in this file:\n{''.join(lines)} */\n" * bool(lines) + source


def emit_plans(program: Program, entry: str = "main") -> str:
    """The CPU's plan for each segment, at sizes that are made up, and what is in none."""
    sections = []
    for name, found in plans_of(_segmented(program, HOST, entry)[0], entry):
        if isinstance(found, Diagnostic):
            sections.append(
                f"// @{name}{f', line {found.line}' * bool(found.span)}: {found.message}"
            )
            continue
        segment, plan = found
        names = [
            f"%{var.name or index}{f'.{field}' * (var.type is not tensor)}"
            for index, var in enumerate(segment.inputs)
            for field, tensor in enumerate(tensors_in(var.type))
        ]
        sections.append(f"// a segment of @{name}\n{print_plan(plan, names)}")
    return "\n\n".join(sections) or "// there is nothing to plan"


def kernel_notes(program: Program, entry: str = "main") -> list[Diagnostic]:
    """The CPU's kernel for each group at level 2; and what has none, with the reason."""
    plans = list(plans_of(_segmented(program, HOST, entry)[0], entry))
    launches = [
        Diagnostic(
            f"the kernel {step.kernel} runs", origin.span, "note", (Diagnostic(origin.name),)
        )
        for _, found in plans
        if not isinstance(found, Diagnostic)
        for step in steps.walk(found[1].steps)
        if isinstance(step, steps.Launch) and (origin := step.origin)
    ]
    return [*launches, *_notes(plans)]


def _notes(plans: "Iterable[tuple[str, _Found]]") -> list[Diagnostic]:
    notes = []
    for _, found in plans:
        if isinstance(found, Diagnostic):
            notes.append(found)
        else:
            origins = {step.origin: None for step in steps.walk(found[1].steps) if step.origin}
            notes += [note for origin in origins for note in origin.fallbacks]
    return list(dict.fromkeys(notes))


_Found = tuple[Segment, Plan] | Diagnostic


def plans_of(segmenter: Segmenter, entry: str) -> Iterator[tuple[str, _Found]]:
    """For each function, a plan for each segment at made-up sizes, and notes on what has none."""
    whole = whole_segment(segmenter.program.functions[entry])

    def within(block: Block) -> Iterator[_Found]:
        for binding in walk(block):
            if isinstance(expr := binding.expr, Segment):
                yield from planned(expr, binding)
            elif isinstance(expr, Apply) and expr.op.data_dependent:
                yield fallback_note(binding, why_unplanned(expr.op))

    def planned(segment: Segment, binding: Binding) -> Iterator[_Found]:
        try:
            plan = example_plan(segment, segmenter.catalog, hands_out=segment is whole)
        except Error as error:
            [fault, *_] = error.diagnostics
            problem = f"there is no plan to show, for want of sizes that fit: {fault.message}"
            yield Diagnostic(problem, fault.span or binding.span, "note")
            return
        if not isinstance(plan, Refusal):
            yield segment, plan
            return
        yield plan.cause.note
        if not segment.in_chunks:
            yield from within(segmenter.without(segment, plan.cause.binding.var).body)

    for name, function in segmenter.program.functions.items():
        yield from ((name, found) for found in within(function.body))
