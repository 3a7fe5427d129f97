"""Calling C: kernel arguments as words of memory, and one call for a run of kernels."""

import ctypes
import struct
from array import array
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from relaylite.ir.dtypes import DType
from relaylite.ir.operator import Array
from relaylite.planning.steps import Frame, Step
from relaylite.planning.views import Buffer, View, merged_axes
from relaylite.runtime.backend import Unsupported

# These mirror call.h and map.h.
MAX_RANK = 6
NO_REF = (-1, 0)
_OUT_OF_MEMORY = 2
_HALF_FORMATS = {DType.FLOAT16: -1, DType.BFLOAT16: -2}

# The fields of a C struct, in order. A number is one word and a View is a `Ref`; a tuple is a
# struct within it, and a list is a pointer to one.
Fields = Sequence[Any]


def element_format(dtype: DType) -> int:
    return _HALF_FORMATS.get(dtype, dtype.size)


def layout(shape: Sequence[int], strides: Sequence[int]) -> Fields:
    """A `Layout`."""
    axes = merged_axes(shape, strides)
    if len(axes) > MAX_RANK:
        raise Unsupported
    unused = (0,) * (MAX_RANK - len(axes))
    return (len(axes), *(size for size, _ in axes), *unused, *(step for _, step in axes), *unused)


def _views(fields: Fields) -> Iterator[View]:
    for field in fields:
        if isinstance(field, View):
            yield field
        elif isinstance(field, tuple | list):
            yield from _views(field)


class NativeStep(Step):
    """A C kernel. It reads every view among its arguments, other than `writes` and `streams`."""

    def __init__(
        self, kernel: int, arguments: Fields, writes: Sequence[View], streams: Sequence[View] = ()
    ) -> None:
        reads = list(_views(arguments))
        for view in (*writes, *streams):
            reads.remove(view)
        super().__init__(reads, writes, streams)
        self.kernel, self.arguments = kernel, list(arguments)


def address_of(function: Any) -> int:
    return ctypes.cast(function, ctypes.c_void_p).value or 0


def start(core: ctypes.PyDLL) -> None:
    """Tell the core library how to reach Python, and where an array keeps its address.

    Reading that in C saves microseconds for each array in each call.
    """
    offset, probe = object.__basicsize__, np.empty(1)
    assert ctypes.c_void_p.from_address(id(probe) + offset).value == probe.ctypes.data
    api = ctypes.pythonapi
    functions = (api.PyEval_SaveThread, api.PyEval_RestoreThread, api.PyErr_CheckSignals)
    core.rl_start(struct.pack("4q", *map(address_of, functions), offset))


class NativeRun:
    """Consecutive C kernels, with their arguments laid out once for all calls."""

    def __init__(
        self,
        core: ctypes.PyDLL,
        steps: Sequence[NativeStep],
        threads: int,
        slot_count: int,
        resident: Callable[[Buffer], Array],
    ) -> None:
        self._resident = resident
        self._kept: list[Any] = []  # everything that the words point to
        launches = [(step.kernel, step.arguments) for step in steps]
        self._program = ctypes.c_void_p(self._place([threads, slot_count, len(steps), *launches]))
        self._pack = struct.Struct(f"{slot_count}Q").pack
        self._run = core.rl_run

    def __call__(self, frame: Frame) -> None:
        if self._run(self._program, self._pack(*map(id, frame.bases))) == _OUT_OF_MEMORY:
            raise MemoryError("no room for a kernel's scratch memory")

    def _place(self, fields: Fields) -> int:
        self._kept.append(words := array("q"))
        self._write(fields, words)
        return words.buffer_info()[0]

    def _write(self, fields: Fields, words: "array[int]") -> None:
        for field in fields:
            if isinstance(field, int):
                words.append(field)
            elif isinstance(field, float):
                words.frombytes(struct.pack("d", field))
            elif isinstance(field, View):
                words.extend((field.buffer.slot, field.byte_offset + self._base(field.buffer)))
            elif isinstance(field, list):
                words.append(self._place(field))
            else:
                self._write(field, words)

    def _base(self, buffer: Buffer) -> int:
        if buffer.slot >= 0:
            return 0
        self._kept.append(constant := self._resident(buffer))
        return int(constant.ctypes.data)
