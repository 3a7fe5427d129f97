"""Keeping `fork` apart from NumPy's matrix products.

If one thread forks while another is inside OpenBLAS, both processes can hang for good. So a fork
waits for the products under way. Each thread has a lock of its own: threads do not wait for each
other, and unlike a count of them, a lock is released whenever Ctrl-C strikes.
"""

import os
import threading
import weakref
from contextlib import AbstractContextManager, ExitStack

_own = threading.local()
_locks: weakref.WeakSet[AbstractContextManager[bool]] = weakref.WeakSet()
_enrolment = threading.RLock()
_held = ExitStack()


def no_fork() -> AbstractContextManager[bool]:
    """To be held around whatever may call BLAS."""
    if (lock := getattr(_own, "lock", None)) is None:
        with _enrolment:
            _locks.add(lock := threading.RLock())
            _own.lock = lock
    return lock


def _hold_all() -> None:
    _enrolment.acquire()
    for lock in list(_locks):
        _held.enter_context(lock)


def _release_all() -> None:
    _held.close()
    _enrolment.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_hold_all, after_in_parent=_release_all, after_in_child=_release_all)
