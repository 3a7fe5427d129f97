"""The memory in which one executable runs its plans on one device."""

from collections.abc import Sequence
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from relaylite.ir.operator import Array
from relaylite.planning.memory import ALIGNMENT
from relaylite.planning.target import Target
from relaylite.planning.views import Buffer
from relaylite.values.spaces import Space, bare


class Unavailable(Exception):
    """Kernels cannot be generated on this machine. The message says why."""


class Executor:
    """For NumPy arrays. It keeps constants and arenas."""

    def __init__(self, space: Space, target: Target) -> None:
        self.space, self.target = space, target
        self._resident: WeakKeyDictionary[Buffer, Array] = WeakKeyDictionary()
        self._arenas: list[Array] = []  # one for each call that has been under way at the same time

    def build(self) -> None:
        """Compile the kernels that the target has chosen."""

    def resident(self, buffer: Buffer) -> Array:
        """A constant as kernels read it. It is uploaded once."""
        if (array := self._resident.get(buffer)) is None:
            contiguous = np.require(buffer.values(), requirements=["C", "A"])
            array = self._resident.setdefault(buffer, bare(self.space.keep(contiguous)))
            if array is not buffer.constant:
                buffer.let_go()
        return array

    def array(
        self, base: Array, dtype: Any, shape: Sequence[int], strides: Sequence[int], offset: int
    ) -> Array:
        """Some of a contiguous array's memory. Strides and offset count bytes."""
        return (
            np.empty(shape, dtype)
            if 0 in shape
            else np.ndarray(shape, dtype, base, offset, strides)
        )

    def readable(self, array: Array) -> Array:
        """An input as kernels read it."""
        flags = array.flags
        return array if flags.c_contiguous and flags.aligned else np.array(array, order="C")

    def take_arena(self, nbytes: int) -> Array:
        """An arena that no other call is using. Arenas are kept, and grow by a half at least."""
        try:
            arena = self._arenas.pop()
        except IndexError:
            return _aligned(nbytes)
        if (had := arena.size) >= nbytes:
            return arena
        del arena
        return _aligned(max(nbytes, had + had // 2))

    def return_arena(self, arena: Array) -> None:
        self._arenas.append(arena)


def _aligned(nbytes: int) -> Array:
    raw = np.empty(nbytes + ALIGNMENT, "uint8")
    return raw[-raw.ctypes.data % ALIGNMENT :][:nbytes]
