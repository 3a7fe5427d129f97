"""A line on the terminal that says how far a long job is, and goes when the job is done."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_ERASE = "\r\033[K"
_PAUSE_SECONDS = 0.1


@contextmanager
def progress(job: str) -> Iterator[Callable[[str], None]]:
    """Gives the function that shows a state. Unless stderr is a terminal, nothing is written."""
    is_shown = bool(sys.stderr and sys.stderr.isatty())
    start = due = time.monotonic()

    def show(state: str) -> None:
        nonlocal due
        if is_shown and (now := time.monotonic()) >= due:
            due = now + _PAUSE_SECONDS
            line = f"{_ERASE}{job}: {state}, {now - start:.0f} s"
            print(line, end="", file=sys.stderr, flush=True)

    try:
        yield show
    finally:
        if is_shown:
            print(_ERASE, end="", file=sys.stderr, flush=True)
