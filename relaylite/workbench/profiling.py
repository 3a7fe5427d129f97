"""Where one call of a program spends its time."""

import time
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from relaylite.errors import Span
from relaylite.ir.devices import Device
from relaylite.ir.types import TensorType, format_shape
from relaylite.ops.registry import operators
from relaylite.runtime.runner import Runner
from relaylite.values.display import show_bytes, show_seconds, table
from relaylite.values.session import KernelRecord, Session, Stats

_LONGEST_NAME = 50
_MOST_CALLS, _ENOUGH_SECONDS = 10, 1


def profile(runner: Runner, arguments: Sequence[Any]) -> str:
    """The fastest of a few more calls. Make one before: the first also plans and packs."""
    calls, deadline = list[tuple[float, Session]](), time.monotonic() + _ENOUGH_SECONDS
    while len(calls) < 2 or (len(calls) < _MOST_CALLS and time.monotonic() < deadline):
        session, start = Session([]), time.perf_counter()
        runner.call(arguments, {}, session)
        calls.append((time.perf_counter() - start - session.recording_seconds, session))
    seconds, session = min(calls, key=lambda call: call[0])
    records = session.profile or []
    tables = [_kernel_table(records), _operator_table(records)]
    reasons = _reasons(session) if runner.options.opt_level == 2 else ""
    return "\n\n".join(filter(None, [*tables, reasons, _totals(records, session.stats, seconds)]))


def _seconds(records: Sequence[KernelRecord]) -> float:
    return sum(record.seconds for record in records)


def _kernel_table(records: Sequence[KernelRecord]) -> str:
    """In the order of first use. A kernel in a loop has one row, with its first shapes."""
    kernels: defaultdict[tuple[str, Span | None, Device], list[KernelRecord]] = defaultdict(list)
    for record in records:
        kernels[record.name, record.span, record.device].append(record)
    total = _seconds(records) or 1
    rows = [
        [
            "line",
            "kernel",
            "device",
            "calls",
            "time",
            "share",
            "bytes",
            "skipped",
            "shapes",
            "value",
        ]
    ]
    for (name, span, device), parts in kernels.items():
        calls, skipped = sum(part.calls for part in parts), sum(part.skipped for part in parts)
        rows.append(
            [
                "-" if span is None else str(span.line),
                _shortened(name),
                str(device),
                f"{calls:,}",
                show_seconds(_seconds(parts)),
                f"{_seconds(parts) / total:.1%}",
                show_bytes(sum(map(_bytes, parts))),
                {0: "no", calls: "yes"}.get(skipped, f"{skipped:,} of {calls:,}"),
                f"{_shapes(parts[0].operands)} -> {_shapes(parts[0].results)}".lstrip(),
                span.label if span and span.label else "-",
            ]
        )
    return table("><<>>>><<<", rows)


def _operator_table(records: Sequence[KernelRecord]) -> str:
    """The slowest first. A kernel counts for the heaviest of its operators."""
    known, grouped = operators(), defaultdict[str, list[KernelRecord]](list)
    for record in records:
        names = record.name.split("+")
        grouped[max(names, key=lambda n: known[n].fusion if n in known else 0)].append(record)
    total, rows = _seconds(records) or 1, [["operator", "calls", "time", "share"]]
    for name, parts in sorted(grouped.items(), key=lambda pair: -_seconds(pair[1])):
        seconds, calls = _seconds(parts), sum(part.calls for part in parts)
        rows.append([name, f"{calls:,}", show_seconds(seconds), f"{seconds / total:.1%}"])
    return table("<>>>", rows)


def _reasons(session: Session) -> str:
    notes = [
        *session.notes,
        *(note for record in session.profile or () for note in record.fallbacks),
    ]
    lines = [f"{f'line {note.line}: ' * bool(note.span)}{note.message}" for note in notes]
    return "\n".join(dict.fromkeys(lines))


def _shortened(text: str) -> str:
    return text if len(text) <= _LONGEST_NAME else f"{text[: _LONGEST_NAME - 3]}..."


def _shapes(tensors: Sequence[TensorType]) -> str:
    return _shortened(" ".join(format_shape(tensor.shape) for tensor in tensors))


def _bytes(record: KernelRecord) -> int:
    return record.calls * sum(tensor.nbytes or 0 for tensor in (*record.operands, *record.results))


def _totals(records: Sequence[KernelRecord], stats: Stats, seconds: float) -> str:
    inside = _seconds(records)
    return (
        f"kernels: {stats.kernels:,} run, {stats.skipped:,} skipped, in {show_seconds(inside)}\n"
        f"outside kernels: {show_seconds(max(seconds - inside, 0))}\n"
        f"copies: {stats.copies:,} ({show_bytes(stats.copied_bytes)})\n"
        f"peak memory: {show_bytes(stats.peak_bytes)}"
    )
