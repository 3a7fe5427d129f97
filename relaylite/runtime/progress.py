"""A line on the terminal that says how far a long job is, and goes when the job is done."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_ERASE = "\r\033[K"
_PAUSE_SECONDS = 0.1


@contextmanager
def progress(job: str, quiet_seconds: float = 0) -> Iterator[Callable[[str], None]]:
    """Gives the function that shows a state, on a terminal and once `quiet_seconds` have passed."""
    is_terminal, was_shown = bool(sys.stderr and sys.stderr.isatty()), False
    start = time.monotonic()
    due = start + quiet_seconds

    def show(state: str) -> None:
        nonlocal due, was_shown
        if is_terminal and (now := time.monotonic()) >= due:
            due, was_shown = now + _PAUSE_SECONDS, True
            line = f"{_ERASE}{job}: {state}, {now - start:.0f} s"
            print(line, end="", file=sys.stderr, flush=True)

    try:
        yield show
    finally:
        if was_shown:
            print(_ERASE, end="", file=sys.stderr, flush=True)
