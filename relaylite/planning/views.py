"""Tensors as a schedule sees them: strided views of buffers that have no address yet."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from relaylite.ir.dtypes import DType
from relaylite.ir.operator import Array
from relaylite.ir.types import TensorType


class Storage(Enum):
    ARENA = auto()  # reused once its last reader is done
    RESULT = auto()  # allocated for each call, and handed out
    INPUT = auto()  # the caller's; never written
    CONSTANT = auto()  # never written
    ALIAS = auto()  # owns nothing and is never written: each call points it at one of `sources`


@dataclass(eq=False, slots=True)
class Buffer:
    """Contiguous memory. A schedule gives it a `slot` among a call's arrays and a byte offset."""

    storage: Storage
    nbytes: int
    slot: int = -1
    offset: int = 0
    sources: tuple["Buffer", ...] = ()
    constant: NDArray[Any] | None = None  # on the host, with any strides
    resident: Array | None = None  # the same, contiguous and on the device, once a step needs it


def dense_strides(shape: Sequence[int]) -> tuple[int, ...]:
    strides, step = [], 1
    for size in reversed(shape):
        strides.append(step)
        step *= size
    return tuple(reversed(strides))


def merged_axes(shape: Sequence[int], *strides: Sequence[int]) -> list[tuple[int, ...]]:
    """(size, stride in each tensor) for as few axes as give the same order; at least one."""
    axes: list[tuple[int, ...]] = []
    for size, *steps in zip(shape, *strides):
        if size == 1:
            continue
        if axes and all(outer == step * size for outer, step in zip(axes[-1][1:], steps)):
            size *= axes.pop()[0]
        axes.append((size, *steps))
    return axes or [(1,) * (1 + len(strides))]


class View(NamedTuple):
    """`strides` and `offset` count elements."""

    buffer: Buffer
    dtype: DType
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int = 0

    @classmethod
    def whole(cls, storage: Storage, type: TensorType) -> Self:
        """A new buffer, and all of it."""
        buffer = Buffer(storage, math.prod(type.sizes) * type.dtype.size)
        return cls(buffer, type.dtype, type.sizes, dense_strides(type.sizes))

    @classmethod
    def of_constant(cls, array: NDArray[Any]) -> Self:
        view = cls.whole(Storage.CONSTANT, TensorType(array.shape, DType.of(array)))
        view.buffer.constant = array
        return view

    @property
    def type(self) -> TensorType:
        return TensorType(self.shape, self.dtype)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def byte_offset(self) -> int:
        """From the start of the call's array that holds the buffer."""
        return self.buffer.offset + self.offset * self.dtype.size

    @property
    def is_contiguous(self) -> bool:
        axes = merged_axes(self.shape, self.strides)
        return self.size == 0 or (len(axes) == 1 and axes[0][1] == 1)

    @property
    def fills_buffer(self) -> bool:
        return self.size * self.dtype.size == self.buffer.nbytes and self.is_contiguous

    def transposed(self, order: Sequence[int]) -> "View":
        shape, strides = (
            tuple(dims[axis] for axis in order) for dims in (self.shape, self.strides)
        )
        return self._replace(shape=shape, strides=strides)

    def moved_last(self, axis: int) -> "View":
        order = list(range(len(self.shape)))
        order.append(order.pop(axis))
        return self.transposed(order)

    def expanded(self, axis: int) -> "View":
        """With a new axis of size 1."""
        shape, strides = (
            (*dims[:axis], new, *dims[axis:]) for dims, new in ((self.shape, 1), (self.strides, 0))
        )
        return self._replace(shape=shape, strides=strides)

    def broadcast_to(self, shape: tuple[int, ...]) -> "View":
        if shape == self.shape:
            return self
        own = (0 if size == 1 else stride for size, stride in zip(self.shape, self.strides))
        return self._replace(shape=shape, strides=(*(0,) * (len(shape) - len(self.shape)), *own))

    def sliced(self, axis: int, start: int, length: int, step: int = 1) -> "View":
        shape = (*self.shape[:axis], length, *self.shape[axis + 1 :])
        strides = (*self.strides[:axis], step * self.strides[axis], *self.strides[axis + 1 :])
        offset = self.offset + start * self.strides[axis]
        return self._replace(shape=shape, strides=strides, offset=offset)

    def reshaped(self, shape: tuple[int, ...]) -> "View | None":
        """The same elements in the same order, or None if strides cannot say that."""
        if self.size <= 1:
            return self._replace(shape=shape, strides=dense_strides(shape))
        axes, strides = merged_axes(self.shape, self.strides), []
        left, stride = 1, 1
        for size in reversed(shape):
            if left == 1 and axes:
                left, stride = axes.pop()
            if left % size:
                return None
            strides.append(stride)
            left, stride = left // size, stride * size
        return self._replace(shape=shape, strides=tuple(reversed(strides)))

    def over(self, base: NDArray[Any]) -> NDArray[Any]:
        """The view as a NumPy array, given the contiguous array that holds its buffer."""
        if 0 in self.shape:
            return np.empty(self.shape, self.dtype.numpy)
        strides = [stride * self.dtype.size for stride in self.strides]
        return np.ndarray(self.shape, self.dtype.numpy, base, self.byte_offset, strides)

    def constant(self) -> NDArray[Any] | None:
        """Its values, if they are known before the call."""
        if (array := self.buffer.constant) is None:
            return None
        # Weights are often stored transposed and then seen transposed again; neither is a copy.
        order = sorted(range(len(self.shape)), key=lambda axis: -self.strides[axis])
        if (stored := self.transposed(order)).fills_buffer:
            return array.reshape(stored.shape).transpose(np.argsort(order).tolist())
        return self.over(np.ascontiguousarray(array))

    def stand_in(self) -> NDArray[Any]:
        """An array with the view's shape and strides, whose elements must never be read."""
        strides = [stride * self.dtype.size for stride in self.strides]
        return np.lib.stride_tricks.as_strided(
            np.empty(1, f"u{self.dtype.size}"), self.shape, strides, writeable=False
        )

    def like(self, derived: NDArray[Any], stand_in: NDArray[Any]) -> "View":
        """The view that is to this one as `derived` is to `stand_in`."""
        size = self.dtype.size
        moved = (derived.ctypes.data - stand_in.ctypes.data) // size if derived.size else 0
        strides = tuple(stride // size for stride in derived.strides)
        return self._replace(shape=derived.shape, strides=strides, offset=self.offset + moved)


def views_in(value: Any) -> list[View]:
    """The views within nested tuples, left to right."""
    if isinstance(value, View):
        return [value]
    return [view for field in value for view in views_in(field)] if type(value) is tuple else []
