"""Planning a segment that has not been called, for sizes that are made up."""

from relaylite.errors import Error
from relaylite.ir.guards import LEAST_SYMBOL, Tracer
from relaylite.ir.sizes import substituted
from relaylite.ir.types import is_number
from relaylite.planning.catalog import Catalog
from relaylite.planning.segments import Segment
from relaylite.planning.steps import Plan
from relaylite.planning.tracing import Refusal, input_types, plan_segment, trace, with_symbols

_GUESSES = (48, 2, 1)  # the first has many divisors, and room for most windows
_MOST_REPAIRS = 8


def example_plan(segment: Segment, catalog: Catalog, *, hands_out: bool) -> Plan | Refusal:
    """Error if no sizes are found that the segment takes."""
    types = input_types(segment)
    for guess in _GUESSES:
        shapes = [[dim if is_number(dim) else guess for dim in type.shape] for type in types]
        for _ in range(_MOST_REPAIRS):
            try:
                return trace(segment, catalog, shapes, tracer := Tracer(), hands_out)
            except Error:
                if not (repair := _repair(tracer)):
                    break
            for name, input, axis in with_symbols(types, shapes, Tracer())[0]:
                shapes[input][axis] = repair.get(name, shapes[input][axis])
    shapes = [[dim if is_number(dim) else _GUESSES[0] for dim in type.shape] for type in types]
    return plan_segment(segment, catalog, shapes, hands_out=hands_out)


def _repair(tracer: Tracer) -> dict[str, int] | None:
    """A size for one symbol that makes the last two sizes equal which were found to differ."""
    differences = [guard.formula for guard in tracer.guards if guard.relation == "!="]
    for difference in differences[-1:]:
        for name in sorted(difference.symbols):
            at_0, at_1 = (substituted(difference, tracer.example | {name: n}) for n in (0, 1))
            if isinstance(at_0, int) and isinstance(at_1, int) and at_0 != at_1:
                root, remainder = divmod(at_0, at_0 - at_1)
                if root >= LEAST_SYMBOL and not remainder:
                    return {name: root}
    return None
