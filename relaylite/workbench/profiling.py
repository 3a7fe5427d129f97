"""Where one call of a program spends its time."""

import time
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from relaylite.errors import Span
from relaylite.inputs.roles import Roles
from relaylite.ir.devices import Device
from relaylite.ir.nodes import Program
from relaylite.runtime.runner import Runner
from relaylite.values.display import show_bytes, show_seconds, table
from relaylite.values.session import KernelRecord, Session, Stats

_LONGEST_NAME = 50
_MOST_CALLS, _ENOUGH_SECONDS = 10, 1


def profile(runner: Runner, arguments: Sequence[Any]) -> str:
    """The fastest of a few more calls. Make one before: the first also plans and packs."""
    calls, deadline = list[tuple[list[KernelRecord], Stats]](), time.monotonic() + _ENOUGH_SECONDS
    while len(calls) < _MOST_CALLS and (not calls or time.monotonic() < deadline):
        records: list[KernelRecord] = []
        session = Session(records)
        runner.call(arguments, {}, session)
        calls.append((records, session.stats))
    records, stats = min(calls, key=lambda call: _seconds(call[0]))
    return f"{_kernel_table(records)}\n\n{_totals(records, stats)}"


def unbound_weights(program: Program, entry: str) -> list[str | None]:
    """The parameters that a convolution or a product uses as weights, and so packs at each call."""
    roles = Roles(program, lambda var: var.type)
    params = program.function(entry).params
    return [param.name for param in params if (role := roles.of(param)) and role.is_weight]


def _seconds(records: Sequence[KernelRecord]) -> float:
    return sum(record.seconds for record in records)


def _kernel_table(records: Sequence[KernelRecord]) -> str:
    """In the order of first use. A kernel that a loop repeats has one row."""
    kernels: defaultdict[tuple[str, Span | None, Device], list[KernelRecord]] = defaultdict(list)
    for record in records:
        kernels[record.name, record.span, record.device].append(record)
    total = _seconds(records) or 1
    rows = [["line", "kernel", "device", "calls", "time", "share", "bytes", "skipped"]]
    for (name, span, device), calls in kernels.items():
        seconds, skipped = _seconds(calls), sum(call.skipped for call in calls)
        rows.append(
            [
                _line(span),
                name if len(name) <= _LONGEST_NAME else f"{name[: _LONGEST_NAME - 3]}...",
                str(device),
                f"{len(calls):,}",
                show_seconds(seconds),
                f"{seconds / total:.1%}",
                show_bytes(sum(call.bytes for call in calls)),
                {0: "no", len(calls): "yes"}.get(skipped, f"{skipped:,} of {len(calls):,}"),
            ]
        )
    return table("><<>>>><", rows)


def _line(span: Span | None) -> str:
    return "-" if span is None else str(span.line)


def _totals(records: Sequence[KernelRecord], stats: Stats) -> str:
    taken = show_seconds(_seconds(records))
    return (
        f"kernels: {stats.kernels:,} run, {stats.skipped:,} skipped, in {taken}\n"
        f"copies: {stats.copies:,} ({show_bytes(stats.copied_bytes)})\n"
        f"peak memory: {show_bytes(stats.peak_bytes)}"
    )
