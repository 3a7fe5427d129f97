"""Where one call of a program spends its time."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from relaylite.errors import Span
from relaylite.interpreter.session import KernelRecord, Session, Stats
from relaylite.ir.devices import Device
from relaylite.runtime.runner import Runner
from relaylite.tools.display import show_bytes, show_seconds, table

_LONGEST_NAME = 60


def profile(runner: Runner, arguments: Sequence[Any]) -> str:
    """The report on one more call. Make one before it: the first plans memory and packs weights."""
    records: list[KernelRecord] = []
    session = Session(records)
    runner.call(arguments, {}, session)
    return f"{_kernel_table(records)}\n\n{_totals(records, session.stats)}"


def _kernel_table(records: Sequence[KernelRecord]) -> str:
    """In the order of first use. A kernel that a loop repeats has one row."""
    kernels: defaultdict[tuple[str, Span | None, Device], list[KernelRecord]] = defaultdict(list)
    for record in records:
        kernels[record.name, record.span, record.device].append(record)
    total = sum(record.seconds for record in records) or 1
    rows = [["line", "kernel", "device", "calls", "time", "share", "bytes", "skipped"]]
    for (name, span, device), calls in kernels.items():
        seconds, skipped = sum(c.seconds for c in calls), sum(c.skipped for c in calls)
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
    time = show_seconds(sum(record.seconds for record in records))
    return (
        f"kernels: {stats.kernels:,} run, {stats.skipped:,} skipped, in {time}\n"
        f"copies: {stats.copies:,}, of {show_bytes(stats.copied_bytes)} in all\n"
        f"peak memory: {show_bytes(stats.peak_bytes)}"
    )
