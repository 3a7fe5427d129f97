"""What cannot be built, each at its line: all that level 2 would leave to Python."""

from collections.abc import Iterable, Iterator

from relaylite.errors import Diagnostic
from relaylite.ir import nodes
from relaylite.ir.nodes import Binding
from relaylite.ir.traversal import all_bindings
from relaylite.ops.annotations import Annotation
from relaylite.ops.lowered import Append
from relaylite.planning import steps
from relaylite.planning.catalog import Catalog
from relaylite.planning.segments import Segment, Segmenter
from relaylite.planning.steps import ArrayCode, Copy, Plan
from relaylite.runtime.eager import why_unplanned
from relaylite.runtime.emit import plans_of

_ARRAY_CODE, _INTERPRETED = " runs on array code: ", " is interpreted: "
_CANNOT = " cannot be built: "
_GROWS = f"this loop{_CANNOT}how much it collects depends on data"
_REASONS: dict[type, str] = {
    nodes.Function: f"this closure{_CANNOT}only a function that is inlined, or is a loop, can",
    nodes.Call: f"this call{_CANNOT}it is neither inlined nor a loop whose types stay the same",
    **dict.fromkeys((nodes.Construct, nodes.Match), f"a data type{_CANNOT}it needs a heap"),
    **dict.fromkeys(
        (nodes.RefNew, nodes.RefRead, nodes.RefWrite), f"a reference{_CANNOT}it needs a heap"
    ),
}


def as_refusal(note: Diagnostic) -> Diagnostic:
    """The error for a note on what level 2 does in Python."""
    message = note.message.replace(_ARRAY_CODE, _CANNOT, 1).replace(_INTERPRETED, _CANNOT, 1)
    return Diagnostic(message, note.span)


def in_plan(plan: Plan) -> Iterator[Diagnostic]:
    for step in steps.walk(plan.steps):
        if isinstance(step, ArrayCode):
            assert step.origin is not None
            own = (n for n in step.origin.fallbacks if n.span == step.span)
            yield as_refusal(next(n for n in own if n.message.startswith(f"{step.op.name} ")))
        elif isinstance(step, Copy):
            assert step.origin is not None
            is_cast = step.writes[0].dtype is not step.streams[0].dtype
            cause = f"gives no {step.writes[0].dtype}" if is_cast else "copies over fewer axes"
            yield Diagnostic(f"{step.origin.name}{_CANNOT}its kernel {cause}", step.origin.span)


def _reason(binding: Binding, catalog: Catalog) -> str | None:
    """Why a binding of a segmented function keeps it from being one plan, if it is a cause."""
    expr = binding.expr
    if isinstance(expr, Segment):
        return _GROWS if expr.in_chunks else None
    if binding.var in catalog.alone or (
        isinstance(expr, nodes.Call) and expr.callee in catalog.loops
    ):
        return None
    group = catalog.group_of(binding)
    if not (ops := [call.op for _, call in group.calls]):
        return _REASONS.get(type(expr))
    if any(isinstance(op, Append) for op in ops):
        return None  # it is interpreted only because its loop is
    if any(isinstance(op, Annotation) for op in ops):
        return f"{group.name}{_CANNOT}a built model has one device"
    sized = [op for op in ops if op.data_dependent or op.host_operands]
    return f"{group.name}{_CANNOT}{why_unplanned(sized[0])}" if sized else None


def _is_planned(binding: Binding, catalog: Catalog) -> bool:
    if isinstance(expr := binding.expr, Segment):
        return not expr.in_chunks
    return binding.var in catalog.alone or isinstance(
        expr, nodes.Tuple | nodes.Project | nodes.Alias
    )


def interpreted(segmenter: Segmenter, entry: str) -> list[Diagnostic]:
    """Empty if all of the entry can be one segment."""
    program, catalog = segmenter.program, segmenter.catalog
    left = [b for b in program.functions[entry].body.bindings if not _is_planned(b, catalog)]
    reasons = [(_reason(b, catalog), b.span) for b in all_bindings(program)] if left else []
    found = [Diagnostic(reason, span) for reason, span in reasons if reason]
    cause = "it nests too deep, or holds more than tensors"
    return found or [Diagnostic(f"this{_CANNOT}{cause}", binding.span) for binding in left]


def in_examples(segmenter: Segmenter, entry: str) -> Iterator[Diagnostic]:
    """What is in the way within each segment, as far as made-up sizes show."""
    for _, found in plans_of(segmenter, entry):
        if not isinstance(found, Diagnostic):
            yield from in_plan(found[1])
        elif _INTERPRETED in found.message:
            yield as_refusal(found)


def in_order(problems: Iterable[Diagnostic]) -> list[Diagnostic]:
    """By line, and each message once for a line."""
    unique = {(problem.line or 0, problem.message): problem for problem in reversed([*problems])}
    return [unique[key] for key in sorted(unique)]
