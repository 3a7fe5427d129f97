"""Operators that give the same elements another shape, or another order of axes."""

import math
from collections.abc import Iterator
from typing import Any

from relaylite.ir.attributes import Unused, show
from relaylite.ir.operator import Array, ArrayModule, Fusion, Movement, Op, OperandError, printed
from relaylite.ir.scalar import CScalar
from relaylite.ir.types import Dim, Shape, TensorType, format_shape, is_number, type_of
from relaylite.limits import MAX_RANK
from relaylite.ops import rules, sizes
from relaylite.ops.registry import operator


class Moving(Op):
    """An operator whose every element is a copy of an operand's, or a fill value."""

    fusion = Fusion.INJECTIVE
    widen = False

    def result_shape(self, *operands: Any) -> tuple[int, ...]:
        """The shape that `infer` gives for these arrays."""
        result = self.infer(*map(type_of, operands))
        assert isinstance(result, TensorType)
        return result.sizes


class Reshaping(Moving):
    """The type rule says it all."""

    movement = Movement.RESHAPE

    def compute(self, xp: ArrayModule, data: Array, *others: Array) -> Array:
        return data.reshape(self.result_shape(data, *others))


def _with_same_count(subject: str, data: TensorType, shape: Shape) -> TensorType:
    had, has = rules.product(data.shape), rules.product(shape)
    if is_number(had) and is_number(has) and had != has:
        expected = f"a shape of {had} elements like {format_shape(data.shape)}"
        raise OperandError(subject, f"expected {expected}, found {format_shape(shape)} with {has}")
    return data.with_shape(shape)


class _ShapeReader:
    """Reads the entries of a `newshape`, with a cursor on the sizes of the operand."""

    def __init__(self, shape: Shape, allowzero: bool) -> None:
        self.shape, self.allowzero = shape, allowzero
        self.cursor = 0
        self.result: list[Dim] = []
        self.inferred_at: int | None = None
        # A size that is carried over cancels when -1 is worked out, even if it is open or 0.
        self.carried: set[int] = set()
        self.stated = 1

    def read(self, entries: Iterator[int]) -> Shape:
        for entry in entries:
            if entry == -4:
                self.result += self._split(next(entries, 0), next(entries, 0))
            elif entry == -3:
                self.result.append(rules.product(self._carry(entry, 2)))
            elif entry == -2:
                self.result += self._carry(entry, max(len(self.shape) - self.cursor, 0))
            elif entry == 0 and not self.allowzero:
                self.result += self._carry(entry, 1)
            else:
                self._state(entry)
        if self.inferred_at is not None:
            self.result[self.inferred_at] = self._left_over()
        return tuple(self.result)

    def _state(self, entry: int) -> None:
        if entry == -1:
            rules.require(self.inferred_at is None, "newshape", "expected one -1, found several")
            self.inferred_at = len(self.result)
        else:
            sizes.require_at_least("newshape", entry, -4)
            self.stated *= entry
        self.result.append(entry)
        self.cursor += 1

    def _carry(self, entry: int, count: int) -> Shape:
        axes = range(self.cursor, self.cursor + count)
        if axes and axes[-1] >= len(self.shape):
            problem = f"{entry} refers to axis {axes[-1]}, which {format_shape(self.shape)} lacks"
            raise OperandError("newshape", problem)
        self.carried.update(axes)
        self.cursor += count
        return self.shape[axes.start : axes.stop]

    def _split(self, first: int, second: int) -> Shape:
        (dim,) = self._carry(-4, 1)
        low, high = sorted((first, second))
        problem = "expected two positive sizes after -4, or one and a -1"
        rules.require(high > 0 and (low > 0 or low == -1), "newshape", problem)
        if low > 0:
            rules.same_dim("newshape", first * second, dim, "the two sizes after -4 to multiply to")
            return first, second
        rest = sizes.quotient("newshape", dim, high)
        return (rest, second) if first == -1 else (first, rest)

    def _left_over(self) -> Dim:
        rules.require(self.stated != 0, "newshape", "-1 cannot be inferred beside a size of 0")
        dims = [dim for axis, dim in enumerate(self.shape) if axis not in self.carried]
        known = math.prod(dim for dim in dims if is_number(dim))
        unknown = [dim for dim in dims if not is_number(dim)]
        if known % self.stated == 0:
            return rules.product([known // self.stated, *unknown])
        if not unknown:
            problem = f"{self.stated} does not divide {known}, from {format_shape(self.shape)}"
            raise OperandError("newshape", f"-1 cannot be inferred: {problem}")
        return None


@operator("reshape")
class Reshape(Reshaping):
    """The same elements in the shape `newshape`, read with a cursor on the operand's sizes.

    A positive entry is that size, 0 copies the size at the cursor (it is a real 0 with
    `allowzero`), and -1 is inferred; each moves the cursor by one. -2 copies all remaining sizes,
    -3 is the product of the next two, and -4 splits the next into the two entries that follow, of
    which one may be -1. `reverse`, from old versions of TVM, reads both from right to left.
    """

    newshape: tuple[int, ...]
    allowzero: bool = False
    reverse: bool = False

    def infer(self, data: TensorType) -> TensorType:
        step = -1 if self.reverse else 1
        shape = _ShapeReader(data.shape[::step], self.allowzero).read(iter(self.newshape[::step]))
        return _with_same_count("newshape", data, shape[::step])


@operator("contrib_reverse_reshape")
class ReverseReshape(Reshaping):
    """`reshape`, with `newshape` and the operand's sizes read from right to left."""

    newshape: tuple[int, ...]
    allowzero: bool = False

    def infer(self, data: TensorType) -> TensorType:
        return Reshape(newshape=self.newshape, allowzero=self.allowzero, reverse=True).infer(data)


@operator("reshape_like")
class ReshapeLike(Reshaping):
    """Replace the sizes `[lhs_begin:lhs_end]` by the sizes `[rhs_begin:rhs_end]` of `like`."""

    lhs_begin: int = 0
    lhs_end: int | None = None
    rhs_begin: int = 0
    rhs_end: int | None = None

    type_only_operands = (1,)

    def infer(self, data: TensorType, like: TensorType) -> TensorType:
        old = _span("lhs", self.lhs_begin, self.lhs_end, data.rank)
        new = _span("rhs", self.rhs_begin, self.rhs_end, like.rank)
        shape = data.shape[: old.start] + like.shape[new] + data.shape[old.stop :]
        return _with_same_count("like", data, shape)


def _span(side: str, begin: int, end: int | None, rank: int) -> slice:
    start, stop = (i + rank if i < 0 else i for i in (begin, rank if end is None else end))
    if not 0 <= start <= stop <= rank:
        problem = f"expected a range of the {rank} axes, found {begin} to {end}"
        raise OperandError(f"{side}_begin and {side}_end", problem)
    return slice(start, stop)


@operator("squeeze")
class Squeeze(Reshaping):
    """Drop the listed axes, which have size 1. None drops all such, and needs a static shape."""

    axis: tuple[int, ...] | None = None

    def infer(self, data: TensorType) -> TensorType:
        if self.axis is None:
            if not data.is_static:
                problem = f"expected a list, since any open size of {data} might be 1"
                raise OperandError("axis", problem)
            return data.with_shape(dim for dim in data.shape if dim != 1)
        axes = rules.normalize_axes(self.axis, data.rank)
        for axis in axes:
            rules.same_dim("axis", data.shape[axis], 1, f"axis {axis} to have size")
        return data.with_shape(dim for axis, dim in enumerate(data.shape) if axis not in axes)


@operator("expand_dims")
class ExpandDims(Reshaping):
    """Insert `num_newaxis` axes of size 1 before `axis`; -1 puts them last."""

    axis: int
    num_newaxis: int = 1

    fusion = Fusion.BROADCAST

    def infer(self, data: TensorType) -> TensorType:
        if not 0 <= self.num_newaxis <= MAX_RANK:
            raise OperandError("num_newaxis", f"expected 0 to {MAX_RANK}, found {self.num_newaxis}")
        axis = rules.normalize_axis(self.axis, data.rank + 1)
        return data.with_shape(data.shape[:axis] + (1,) * self.num_newaxis + data.shape[axis:])


@operator("nn.batch_flatten")
class BatchFlatten(Reshaping):
    """A matrix of the first axis by all the others."""

    def infer(self, data: TensorType) -> TensorType:
        rules.require_min_rank("data", data, 1)
        return data.with_shape((data.shape[0], rules.product(data.shape[1:])))


@operator("transpose")
class Transpose(Moving):
    """Axis i of the result is axis `axes[i]` of the operand. None reverses the axes."""

    axes: tuple[int, ...] | None = printed(None)

    movement = Movement.VIEW

    def order(self, rank: int) -> tuple[int, ...]:
        """The permutation, with no negative entries."""
        if self.axes is None:
            return tuple(reversed(range(rank)))
        if len(self.axes) != rank:
            raise OperandError("axes", f"expected an order of {rank} axes, found {show(self.axes)}")
        return rules.normalize_axes(self.axes, rank, "axes")

    def infer(self, data: TensorType) -> TensorType:
        return data.with_shape(data.shape[axis] for axis in self.order(data.rank))

    def compute(self, xp: ArrayModule, data: Array) -> Array:
        return data.transpose(self.order(data.ndim))

    def identity_by_shape(self, data: TensorType) -> int | None:
        moved = [axis for axis in self.order(data.rank) if data.shape[axis] != 1]
        return 0 if moved == sorted(moved) else None


class Resizing(Moving):
    """An operator that only adds elements or only drops them, so that as many means the same."""

    def identity_by_shape(self, data: TensorType, *others: TensorType) -> int | None:
        result = self.infer(data, *others)
        assert isinstance(result, TensorType)
        return 0 if result.nbytes == data.nbytes else None


class Broadcasting(Resizing):
    fusion = Fusion.BROADCAST
    movement = Movement.VIEW

    def scalar(self, c: CScalar, data: str, *others: str) -> str:
        return data


@operator("broadcast_to")
class BroadcastTo(Broadcasting):
    """Repeat along new leading axes, and along those of size 1, to fill `shape`."""

    shape: tuple[int, ...]
    dtype: Unused = None

    def infer(self, data: TensorType) -> TensorType:
        sizes.require_at_least("shape", self.shape, 0)
        return data.with_shape(sizes.stretched("data", data.shape, self.shape))

    def compute(self, xp: ArrayModule, data: Array) -> Array:
        return xp.broadcast_to(data, self.shape)


@operator("broadcast_to_like")
class BroadcastToLike(Broadcasting):
    """`broadcast_to` the shape of `like`."""

    type_only_operands = (1,)

    def infer(self, data: TensorType, like: TensorType) -> TensorType:
        return data.with_shape(sizes.stretched("data", data.shape, like.shape))

    def compute(self, xp: ArrayModule, data: Array, like: Array) -> Array:
        return xp.broadcast_to(data, like.shape)
