"""Bounds far above real use, past which the answer is an error and not a hang or a crash."""

import gc
import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext

MAX_FILE_BYTES = 2 << 30
MAX_ARCHIVE_MEMBERS = 100_000
MAX_SAVED_GROWTH = 100  # visits for each node and reference of a saved module, which shares nodes
MAX_BRACKET_DEPTH = 20_000
MAX_BLOCK_DEPTH = 1_000  # of functions, branches and match arms, and of patterns
MAX_CALL_DEPTH = 200_000  # tail calls do not count
MAX_TENSOR_BYTES = 64 << 30
MAX_RANK = 32
MAX_SPLIT_PARTS = 100_000
MAX_TYPE_PARTS = 1 << 17  # of one type, written out in full
MAX_DEFINITION_DEPTH = 32  # of operators that are written in Relay, each in terms of the next
MAX_EXPANDED_BINDINGS = 100_000  # that one call of such an operator becomes
MAX_PATTERN_STEPS = 1_000
MAX_BUILT_WEIGHT_MIB = 2000  # linkers reach 2 GiB from the code
MAX_BUILT_SIZE = 2**31 - 1  # the bound of a named size
MAX_BUILT_PLANS = 512  # with the sets of sizes that the program refuses
MAX_TRACED_TURNS = 1_000  # values of one variable that are dumped or compared
MAX_TYPE_DEPTH = 256  # inferring a type takes time quadratic in its depth


class _RaisedSetting:
    """A setting of the whole process that is at least `least` while any thread holds it."""

    def __init__(self, read: Callable[[], int], write: Callable[[int], object], least: int) -> None:
        self._read, self._write, self._least = read, write, least
        self._lock = threading.RLock()  # a signal handler may call the library too
        self._holders: dict[object, int] = {}  # the thread of each hold
        self._usual: int | None = None
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._forget_other_threads)

    @contextmanager
    def held(self) -> Iterator[None]:
        hold = object()
        try:
            with self._lock:
                self._holders[hold] = threading.get_ident()
                if (found := self._read()) < self._least:
                    self._usual = found
                    self._write(self._least)
            yield
        finally:
            with self._lock:
                self._holders.pop(hold, None)
                self._restore_if_free()

    def _restore_if_free(self) -> None:
        if not self._holders and self._usual is not None:
            if self._read() == self._least:  # any other value is the user's own, set meanwhile
                self._write(self._usual)
            self._usual = None

    def _forget_other_threads(self) -> None:
        self._lock, survivor = threading.RLock(), threading.get_ident()
        self._holders = {hold: t for hold, t in self._holders.items() if t == survivor}
        self._restore_if_free()


_STACK = _RaisedSetting(sys.getrecursionlimit, sys.setrecursionlimit, 16 * MAX_BLOCK_DEPTH)
_PAUSE = _RaisedSetting(
    lambda: not gc.isenabled(), lambda paused: gc.disable() if paused else gc.enable(), True
)


@contextmanager
def deep_stack() -> Iterator[None]:
    """Let Python recurse through `MAX_BLOCK_DEPTH` nested blocks, at several frames for each.

    Every way into the library holds it, so the layers below need not.
    """
    with _STACK.held():
        yield


@contextmanager
def collector_paused() -> Iterator[None]:
    """For work that makes millions of objects and little garbage: collecting only costs time."""
    # Joining another thread's pause could keep a busy process from ever collecting.
    with _PAUSE.held() if gc.isenabled() else nullcontext():
        yield
