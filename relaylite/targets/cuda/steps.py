"""Steps that run on the GPU, and the fields of the structs that kernels take (see loop.cuh)."""

import struct
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np

from relaylite.ir.operator import Array, ArrayModule
from relaylite.planning.steps import Action, Frame, Step
from relaylite.planning.views import Buffer, View, merged_axes
from relaylite.runtime.backend import Unsupported

# Nested tuples and lists of integers, floats and views. A view stands for its address.
Fields: TypeAlias = Sequence[Any]

BLOCK, BATCH = 256, 4  # as in loop.cuh
_TENSOR_AXES = 6  # as in loop.cuh
# Kernels count positions in 32 bits, with room to step past the end. CuPy takes larger tensors.
MAX_POSITIONS = 2**31 - 1
# CUDA passes 4096 bytes to a kernel. A tensor takes 144, and a kernel's other fields under 800.
MAX_TENSORS = 22


def blocks_for(count: int, each: int = BLOCK) -> int:
    """The blocks that cover `count` things, of which one block takes `each`."""
    return -(-positions(count) // each)


def positions(count: int) -> int:
    if count > MAX_POSITIONS:
        raise Unsupported
    return count


def divisor(value: int) -> Fields:
    return (value, 2**63 // positions(value) + 1)


def layout(room: int, shape: Sequence[int], *strides: Sequence[int]) -> Fields:
    """A `Layout` with room for that many axes."""
    (_, *outermost), *inner = merged_axes(shape, *strides)
    if len(inner) >= room:
        raise Unsupported
    used = [(divisor(size), steps) for size, *steps in reversed(inner)]
    return (outermost, len(inner), used, [0] * (2 + len(strides)) * (room - 1 - len(inner)))


def tensor(view: View) -> Fields:
    return (view, layout(_TENSOR_AXES, view.shape, view.strides))


def loop_over(count: int, operands: Sequence[View]) -> Fields:
    """`Read`, or a generated loop."""
    return (positions(count), [tensor(view) for view in operands])


def _flattened(fields: Fields) -> Iterator[int | View]:
    for field in fields:
        if isinstance(field, View):
            yield field
        elif isinstance(field, tuple | list):
            yield from _flattened(field)
        elif isinstance(field, float):
            yield int.from_bytes(struct.pack("<d", field), "little")
        else:
            yield int(field) % 2**64


class GpuStep(Step):
    """The host takes longer to start a small step than the GPU to run it, so it does little."""

    def linked(self, resident: Callable[[Buffer], Array]) -> Action:
        """An action that only has to fill in the addresses of a call's own arrays."""
        raise NotImplementedError


class KernelStep(GpuStep):
    """One launch. Each view among its fields is read, unless `writes` or `streams` has it."""

    def __init__(
        self,
        function: Any,
        blocks: int,
        fields: Fields,
        writes: Sequence[View],
        streams: Sequence[View] = (),
    ) -> None:
        self._function, self._grid, self._words = function, (blocks,), list(_flattened(fields))
        reads = [word for word in self._words if isinstance(word, View)]
        for view in (*writes, *streams):
            reads.remove(view)
        super().__init__(reads, writes, streams)

    def linked(self, resident: Callable[[Buffer], Array]) -> Action:
        template, relative = np.zeros(len(self._words), "uint64"), []
        for index, word in enumerate(self._words):
            if not isinstance(word, View):
                template[index] = word
            elif word.buffer.slot < 0:
                template[index] = resident(word.buffer).data.ptr + word.byte_offset
            else:
                relative.append((index, word.buffer.slot, word.byte_offset))
        function, grid, whole = self._function, self._grid, np.dtype(f"V{template.nbytes}")

        def launch(frame: Frame) -> None:
            words, bases = template.copy(), frame.bases
            for index, slot, offset in relative:
                words[index] = bases[slot].data.ptr + offset
            # CuPy passes a NumPy array of one element by value.
            function(grid, (BLOCK,), (words.view(whole),))

        return launch


class MatmulStep(GpuStep):
    """A product of matrices, or of equally many in stacks, which CuPy hands to cuBLAS."""

    def __init__(self, xp: ArrayModule, left: View, right: View, out: View) -> None:
        super().__init__([left, right], [out])
        self._xp, self._views = xp, (left, right, out)

    def linked(self, resident: Callable[[Buffer], Array]) -> Action:
        matmul = self._xp.matmul
        left, right, out = (opener(self._xp, view, resident) for view in self._views)
        return lambda frame: matmul(left(frame.bases), right(frame.bases), out=out(frame.bases))


def opener(
    xp: ArrayModule, view: View, resident: Callable[[Buffer], Array]
) -> Callable[[list[Array]], Array]:
    """What makes a CuPy array of a view that is not empty, given a call's arrays."""
    ndarray, slot, offset = xp.ndarray, view.buffer.slot, view.byte_offset
    shape, dtype = view.shape, view.dtype.numpy
    strides = tuple([stride * dtype.itemsize for stride in view.strides])
    if slot >= 0:
        return lambda bases: ndarray(shape, dtype, bases[slot].data + offset, strides)
    constant = ndarray(shape, dtype, resident(view.buffer).data + offset, strides)
    return lambda _: constant
