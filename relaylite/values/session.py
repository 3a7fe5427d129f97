"""What one call of a program counts and records."""

import weakref
from dataclasses import dataclass
from typing import Any, NamedTuple

from relaylite.errors import Diagnostic, Span
from relaylite.ir.devices import Device
from relaylite.ir.operator import Array
from relaylite.ir.types import TensorType


@dataclass(slots=True)
class Stats:
    """The counts of one call. `peak_bytes` leaves out weights and the caller's arrays."""

    kernels: int = 0
    skipped: int = 0
    copies: int = 0
    copied_bytes: int = 0
    peak_bytes: int = 0


class KernelRecord(NamedTuple):
    """One kernel's part in a profiled call: its `calls`, of which so many were `skipped`."""

    name: str
    span: Span | None
    device: Device
    seconds: float
    operands: tuple[TensorType, ...]
    results: tuple[TensorType, ...]
    calls: int = 1
    skipped: int = 0
    fallbacks: tuple[Diagnostic, ...] = ()  # what of it ran on array code, and why


def owner(array: Array) -> Any:
    """The object whose memory an array uses."""
    while (base := getattr(array, "base", None)) is not None:
        array = base
    return array


def is_whole(array: Array) -> bool:
    """Whether an array is contiguous, can be written, and is all of its memory."""
    flags = array.flags
    plain = flags.c_contiguous and getattr(flags, "writeable", True)  # CuPy has no such flag
    return bool(plain and getattr(owner(array), "nbytes", None) == array.nbytes)


class Session:
    """The state of one call. `profile` is a list only if the caller wants it filled."""

    __slots__ = (
        "_live",
        "_live_bytes",
        "growing",
        "notes",
        "profile",
        "recording_seconds",
        "stats",
    )

    def __init__(self, profile: list[KernelRecord] | None = None) -> None:
        self.stats = Stats()
        self.profile = profile
        self.recording_seconds = 0.0  # spent on filling it
        # For a concatenation: its last result, and the array that this is the start of.
        self.growing: dict[object, tuple[weakref.ref[Array], ...]] = {}
        self.notes: tuple[Diagnostic, ...] = ()  # with a profile: why something had no plan
        self._live: dict[int, tuple[weakref.ref[Array], int]] = {}
        self._live_bytes = [0]  # in a list, so that callbacks need not keep the session alive

    def allocated(self, array: Array) -> None:
        """Count the memory of a new array for as long as it lives."""
        root, live, total = owner(array), self._live, self._live_bytes
        if (key := id(root)) in live or not hasattr(root, "shape"):
            return

        def freed(_: object) -> None:
            total[0] -= live.pop(key)[1]

        live[key] = weakref.ref(root, freed), root.nbytes
        total[0] += root.nbytes

    def disown(self, array: Array) -> bool:
        """Whether this call made the array, whole and contiguous. That is said once for each."""
        key = id(owner(array))
        if key not in self._live or not is_whole(array):
            return False
        del self._live[key]
        return True

    def note_peak(self, scratch_bytes: int = 0) -> None:
        self.stats.peak_bytes = max(self.stats.peak_bytes, self._live_bytes[0] + scratch_bytes)

    def close(self) -> None:
        """Stop watching arrays that outlive the call."""
        self._live.clear()
