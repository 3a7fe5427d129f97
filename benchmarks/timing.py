"""Timing rivals fairly on a machine whose speed drifts: in turns, keeping each one's best."""

import math
import os
import time
from collections.abc import Callable, Mapping
from typing import TypeVar

Key = TypeVar("Key")

SETTLING_SECONDS = 0.05  # for the last rival's threads to stop spinning


def keep_to_cores(count: int) -> None:
    """Libraries size their thread pools by this, so it comes before they are imported."""
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:count])


def best_times(
    rivals: Mapping[Key, Callable[[], object]], rounds: int = 15, calls: int = 4
) -> dict[Key, float]:
    """The shortest call of each, in seconds."""
    best = dict.fromkeys(rivals, math.inf)
    for _ in range(rounds):
        for key, call in rivals.items():
            time.sleep(SETTLING_SECONDS)
            for _ in range(calls):
                start = time.perf_counter()
                call()
                best[key] = min(best[key], time.perf_counter() - start)
    return best
