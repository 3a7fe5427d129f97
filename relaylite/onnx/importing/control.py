"""If, Loop and Scan."""

from typing import Any

from relaylite.importing import flow
from relaylite.importing.builder import Builder, Refusal
from relaylite.importing.rules import Ints
from relaylite.importing.shaping import element, moved, scalar
from relaylite.ir.builder import Value
from relaylite.onnx.importing.rules import Subgraph, imports


@imports("If")
def _if(
    b: Builder, cond: Value, *, then_branch: Subgraph, else_branch: Subgraph
) -> tuple[Any, ...]:
    return tuple(flow.branch(b, cond, then_branch, else_branch))


@imports("Loop")
def _loop(
    b: Builder, count: Value | None = None, cond: Value | None = None, *state: Any, body: Subgraph
) -> tuple[Any, ...]:
    """With no `cond` the standard ignores the body's condition, but runtimes heed it."""
    holds = b.literal(True)

    def step(number: Value, current: list[Any]) -> tuple[Value, list[Any], list[Value]]:
        goes_on, *results = body(number, holds, *current)
        if len(results) < len(state) or not isinstance(goes_on, Value):
            raise Refusal("the body has to give a condition and each variable of the loop")
        return scalar(b, goes_on), results[: len(state)], results[len(state) :]

    first = scalar(b, cond) if cond else holds
    last, stacked = flow.repeat(b, count and scalar(b, count), first, list(state), step)
    return *last, *stacked


@imports("Scan")
def _scan(
    b: Builder,
    *inputs: Value,
    body: Subgraph,
    num_scan_inputs: int,
    scan_input_axes: Ints = (),
    scan_input_directions: Ints = (),
    scan_output_axes: Ints = (),
    scan_output_directions: Ints = (),
) -> tuple[Any, ...]:
    if not 0 < num_scan_inputs <= len(inputs):
        raise Refusal(f"num_scan_inputs: expected 1 to {len(inputs)}, found {num_scan_inputs}")
    state, scanned = inputs[:-num_scan_inputs], inputs[-num_scan_inputs:]
    sources = [
        b.op("reverse", moved(b, x, axis, 0), axis=0) if backwards else moved(b, x, axis, 0)
        for x, axis, backwards in _with_options(scanned, scan_input_axes, scan_input_directions)
    ]

    def step(number: Value, current: list[Any]) -> tuple[None, list[Any], list[Value]]:
        results = body(*current, *[element(b, source, number) for source in sources])
        return None, results[: len(state)], results[len(state) :]

    last, stacked = flow.repeat(b, b.size(sources[0], 0), None, list(state), step)
    outputs = [
        moved(b, b.op("reverse", x, axis=0) if backwards else x, 0, axis)
        for x, axis, backwards in _with_options(stacked, scan_output_axes, scan_output_directions)
    ]
    return *last, *outputs


def _with_options(values: Any, axes: Ints, directions: Ints) -> list[tuple[Value, int, int]]:
    zeros = (0,) * len(values)
    return list(zip(values, axes or zeros, directions or zeros, strict=True))
