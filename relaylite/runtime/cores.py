"""How many threads this process can keep running at once."""

import math
import numbers
import os
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path, PurePosixPath

from relaylite.errors import Error


def thread_count(threads: int | None) -> int | None:
    """A user's `threads` option, checked."""
    if threads is not None and not (isinstance(threads, numbers.Integral) and threads >= 1):
        raise Error(f"threads: expected 1 or more, found {threads!r}")
    return threads and min(int(threads), 1 << 16)


def available_cores() -> int:
    """Threads past a container's quota would spend it on spinning, and then all be stopped."""
    has_affinity = hasattr(os, "sched_getaffinity")
    cores = len(os.sched_getaffinity(0)) if has_affinity else os.cpu_count() or 1
    return max(1, int(min(cores, cpu_quota())))


@cache
def cpu_quota(root: Path = Path("/")) -> float:
    """In cores: the tightest quota of the process's cgroup and of those around it."""
    try:
        memberships = (root / "proc/self/cgroup").read_bytes()
    except OSError:
        return math.inf
    quotas = [math.inf]
    for line in os.fsdecode(memberships).splitlines():
        controllers, _, group = line.partition(":")[2].partition(":")
        if not controllers or "cpu" in controllers.split(","):
            for mount in {controllers, controllers and "cpu"}:
                quotas += _quotas(root / "sys/fs/cgroup" / mount, PurePosixPath(group.lstrip("/")))
    return min(quotas)


def _quotas(mount: Path, group: PurePosixPath) -> Iterator[float]:
    """Version 2 has the two numbers in one file. "max" and -1 stand for no quota."""
    for folder in (group, *group.parents):
        for names in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
            with suppress(OSError, ValueError):
                text = b" ".join((mount / folder / name).read_bytes() for name in names)
                quota, period = map(int, text.split())
                if quota > 0 and period > 0:
                    yield quota / period
