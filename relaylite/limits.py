"""Bounds far above real use, past which the answer is an error and not a hang or a crash."""

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager

MAX_FILE_BYTES = 2 << 30
MAX_BRACKET_DEPTH = 20_000
MAX_BLOCK_DEPTH = 1_000  # of functions, branches and match arms, and of patterns
MAX_CALL_DEPTH = 200_000  # tail calls do not count
MAX_TENSOR_BYTES = 64 << 30
MAX_RANK = 32
MAX_SPLIT_PARTS = 100_000
MAX_TYPE_PARTS = 1 << 17  # of one type, written out in full
MAX_TYPE_DEPTH = 256  # inferring a type takes time quadratic in its depth


def reserve_stack() -> None:
    """Let Python recurse through `MAX_BLOCK_DEPTH` nested blocks, at several frames for each."""
    sys.setrecursionlimit(max(sys.getrecursionlimit(), 16 * MAX_BLOCK_DEPTH))


@contextmanager
def collector_paused() -> Iterator[None]:
    """For steps that make millions of objects and little garbage: collecting only costs time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
