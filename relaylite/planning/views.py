"""Tensors as a plan sees them: strided views of buffers that have no address.

Sizes, strides and offsets may be traced. Whether two axes can be merged is asked without a guard,
since "no" is always safe.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np
from numpy.typing import NDArray

from relaylite.formats.store import let_go
from relaylite.ir import sizes
from relaylite.ir.dtypes import DType
from relaylite.ir.guards import formula_of, surely_equal
from relaylite.ir.sizes import Exact
from relaylite.ir.types import TensorType, leaves
from relaylite.ops.lowered_integers import Decode

# A call's arrays are numbered: none for the constants, the arena, then each buffer outside it.
CONSTANT_SLOT, ARENA_SLOT = 0, 1

T = TypeVar("T")


class Storage(Enum):
    ARENA = auto()  # reused once its last reader is done
    RESULT = auto()  # allocated for each call, and handed out
    INPUT = auto()  # the caller's; never written
    CONSTANT = auto()  # never written
    ALIAS = auto()  # owns nothing and is never written: each call points it at one of `sources`
    CURSOR = auto()  # the part of its one source that the current turn of a loop writes


class Encoded(NamedTuple):
    """A constant that is kept as the operands of a `lower.decode`."""

    op: Decode
    operands: tuple[NDArray[Any], ...]


@dataclass(eq=False, slots=True, weakref_slot=True)
class Buffer:
    """Contiguous memory. A finished plan gives it a `slot` and a byte offset in that."""

    storage: Storage
    nbytes: int
    slot: int = CONSTANT_SLOT
    offset: Exact = 0
    sources: tuple["Buffer", ...] = ()
    home: "Buffer | None" = None  # where it was going to be copied to, and so lies from the start
    constant: NDArray[Any] | None = None  # on the host, with any strides
    encoded: Encoded | None = None  # in place of `constant`
    derived: dict[object, Any] = field(default_factory=dict)  # from the constant, for all plans

    def values(self) -> NDArray[Any]:
        """Those of a constant. An encoded one is decoded each time."""
        if self.encoded is None:
            assert self.constant is not None
            return self.constant
        with np.errstate(all="ignore"):
            return np.asarray(self.encoded.op.evaluate(np, *self.encoded.operands))

    def let_go(self) -> None:
        """Give back the memory of a constant that was read, as far as a file has its values."""
        for array in self.encoded.operands if self.encoded else [self.values()]:
            let_go(array)

    def behind(self) -> Iterator["Buffer"]:
        """The buffer, and all whose memory it may use."""
        pending = [self]
        while pending:
            yield (buffer := pending.pop())
            pending.extend((buffer.home,) if buffer.home else buffer.sources)


class _Dense(tuple[int, ...]):
    """Strides that were made for `shape`. Their formulas may not show it, if one was too long."""

    shape: Sequence[int]


def dense_strides(shape: Sequence[int]) -> tuple[int, ...]:
    strides, step = [], 1
    for size in reversed(shape):
        strides.append(step)
        step *= size
    dense = _Dense(reversed(strides))
    dense.shape = shape
    return dense


def merged_axes(shape: Sequence[int], *strides: Sequence[int]) -> list[tuple[int, ...]]:
    """(size, stride in each tensor) for as few axes as give the same order; at least one."""
    axes: list[tuple[int, ...]] = []
    for size, *steps in zip(shape, *strides):
        if surely_equal(size, 1):
            continue
        if axes and all(map(surely_equal, axes[-1][1:], [step * size for step in steps])):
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
        buffer = Buffer(storage, math.prod(shape := type.sizes) * type.dtype.size)
        return cls(buffer, type.dtype, shape, dense_strides(shape))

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
    def byte_offset(self) -> Exact:
        """From the start of its slot, once the plan is finished."""
        within = formula_of(self.offset * self.dtype.size)
        if type(within) is int and type(self.buffer.offset) is int:
            return self.buffer.offset + within
        return sizes.summed([*sizes.terms_of(self.buffer.offset), *sizes.terms_of(within)])

    @property
    def is_contiguous(self) -> bool:
        if isinstance(self.strides, _Dense) and self.strides.shape is self.shape:
            return True
        axes = merged_axes(self.shape, self.strides)
        return (len(axes) == 1 and surely_equal(axes[0][1], 1)) or surely_equal(self.size, 0)

    @property
    def fills_buffer(self) -> bool:
        return surely_equal(self.size * self.dtype.size, self.buffer.nbytes) and self.is_contiguous

    @property
    def is_constant(self) -> bool:
        """Whether it is the same part of a constant in every call."""
        numbers = (*self.shape, *self.strides, self.offset)
        return self.buffer.storage is Storage.CONSTANT and all(type(n) is int for n in numbers)

    def coincides(self, other: "View") -> bool:
        """Whether the two are surely the same elements in the same order."""
        if self.buffer is not other.buffer or len(self.shape) != len(other.shape):
            return False
        mine, theirs = ((*v.shape, *v.strides, v.offset) for v in (self, other))
        return all(map(surely_equal, mine, theirs))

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
        extra = len(shape) - len(self.shape)
        axes = zip(self.shape, shape[extra:], self.strides)
        own = [stride if size == wanted else 0 for size, wanted, stride in axes]
        return self._replace(shape=shape, strides=(*(0,) * extra, *own))

    def sliced(self, axis: int, start: int, length: int, step: int = 1) -> "View":
        shape = (*self.shape[:axis], length, *self.shape[axis + 1 :])
        strides = (*self.strides[:axis], step * self.strides[axis], *self.strides[axis + 1 :])
        offset = self.offset + start * self.strides[axis]
        return self._replace(shape=shape, strides=strides, offset=offset)

    def reshaped(self, shape: tuple[int, ...]) -> "View | None":
        """The same elements in the same order, or None if strides cannot say that."""
        if self.is_contiguous:
            return self._replace(shape=shape, strides=dense_strides(shape))
        axes, strides = merged_axes(self.shape, self.strides), []
        left, stride = 1, 1
        for size in reversed(shape):
            if surely_equal(left, 1) and axes:
                left, stride = axes.pop()
            if sizes.quotient(formula_of(left), formula_of(size)) is None:
                return None
            strides.append(stride)
            left, stride = left // size, stride * size
        return self._replace(shape=shape, strides=tuple(reversed(strides)))

    def constant(self) -> NDArray[Any]:
        """The values of a view of a constant. Traced sizes are pinned."""
        return self.over(self.buffer.values())

    def over(self, array: NDArray[Any]) -> NDArray[Any]:
        """The same positions in an array that has an element for each of the buffer's."""
        shape, strides = tuple(map(int, self.shape)), tuple(map(int, self.strides))
        # Weights are often stored transposed and then seen transposed again; neither is a copy.
        order = sorted(range(len(shape)), key=lambda axis: -strides[axis])
        if (stored := self._replace(shape=shape, strides=strides).transposed(order)).fills_buffer:
            return array.reshape(stored.shape).transpose(np.argsort(order).tolist())
        if 0 in shape:
            return np.empty(shape, array.dtype)
        size, whole = array.itemsize, np.ascontiguousarray(array)
        steps = [stride * size for stride in strides]
        return np.ndarray(shape, array.dtype, whole, int(self.offset) * size, steps)

    def once(self, name: object, make: Callable[[], T]) -> T:
        """What `make` gives for this view of a constant. The buffer keeps it for all plans."""
        made, key = self.buffer.derived, (name, *self[1:])
        if key not in made:
            made.setdefault(key, make())
            self.buffer.let_go()
        found: T = made[key]
        return found

    def derived(self, name: object, make: Callable[[NDArray[Any]], T]) -> T:
        """`once`, for what is made of the view's values."""
        return self.once(name, lambda: make(self.constant()))

    def packed(self, name: object, make: Callable[[NDArray[Any]], NDArray[Any]]) -> "View":
        """`derived`, for another form of the weights."""
        return self.derived(name, lambda weights: View.of_constant(make(weights)))


class Known(NamedTuple):
    """A small tensor that follows from sizes. It is in memory only if some launch reads it."""

    elements: NDArray[Any]  # objects: numbers and traced sizes
    dtype: DType

    @property
    def type(self) -> TensorType:
        return TensorType(self.elements.shape, self.dtype)


def views_in(value: Any) -> list[View]:
    """The views within nested tuples, left to right."""
    return [leaf for leaf in leaves(value) if isinstance(leaf, View)]
