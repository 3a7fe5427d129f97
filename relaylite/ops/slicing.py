"""Operators that pick, or overwrite, evenly spaced elements."""

from itertools import zip_longest
from typing import Literal, NamedTuple

from relaylite.ir.operator import Array, ArrayModule, Fusion, Movement, OperandError, printed
from relaylite.ir.types import Dim, TensorType, is_number
from relaylite.ops import positions, rules, sizes
from relaylite.ops.registry import operator
from relaylite.ops.shapes import Moving, Resizing

# No axis is this long, so a slice that keeps all of such an axis keeps all of any.
_LONGEST = 2**63 - 1


class Kept(NamedTuple):
    """Evenly spaced positions on an axis. Unlike a `range`, they may be traced.

    If there are none, `start` may lie just outside the axis.
    """

    start: int
    step: int
    length: int

    def as_slice(self) -> slice:
        """A slice with no bound out of range, so that no library has anything to clamp."""
        if self.length <= 1:
            return slice(self.start, self.start + 1) if self.length else slice(0, 0)
        stop = self.start + (self.length - 1) * self.step + (1 if self.step > 0 else -1)
        return slice(self.start, stop if stop >= 0 else None, self.step)

    def is_all_of(self, size: int) -> bool:
        """Whether they are all positions of an axis, in order."""
        return self.length == size and (self.step > 0 or size <= 1)


def _sliced(size: int, start: int | None, stop: int | None, step: int) -> Kept:
    """`range(size)[start:stop:step]`."""
    first, end = (0, size) if step > 0 else (size - 1, -1)
    low, high = (first, end) if step > 0 else (end, first)

    def clamped(bound: int | None, default: int) -> int:
        if bound is None:
            return default
        if bound < 0:
            return bound + size if bound >= low - size else low
        return min(bound, high)

    first, end = clamped(start, first), clamped(stop, end)
    return Kept(first, step, sizes.steps_between(first, end, step))


@operator("strided_slice")
class StridedSlice(Moving):
    """Python's `begin:end:stride`, clamped, on each of `axes` or else on the leading axes.

    A bound of None is left open, and a missing stride is 1. With `slice_mode="size"`, `end` holds
    lengths, where -1 means all that remains, and the strides are ignored.
    """

    begin: tuple[int | None, ...]
    end: tuple[int | None, ...]
    strides: tuple[int, ...] | None = printed(None)
    slice_mode: Literal["end", "size"] = "end"
    axes: tuple[int, ...] | None = printed(None)

    movement = Movement.VIEW

    def slices(self, rank: int) -> dict[int, slice]:
        """The bounds as written, for each axis that has some."""
        strides = () if self.slice_mode == "size" else self.strides or ()
        rules.require(0 not in strides, "strides", "expected strides other than 0")
        bounds = [slice(*three) for three in zip_longest(self.begin, self.end, strides)]
        if self.axes is None:
            if len(bounds) > rank:
                problem = f"expected bounds for at most {rank} axes, found {len(bounds)}"
                raise OperandError("begin, end and strides", problem)
            return dict(enumerate(bounds))
        for subject, items in (("begin", self.begin), ("end", self.end), ("strides", bounds)):
            sizes.require_count(subject, items, len(self.axes), "of axes")
        return dict(zip(rules.normalize_axes(self.axes, rank, "axes"), bounds))

    def kept(self, bounds: slice, size: int) -> Kept:
        """The positions that one entry of `slices` keeps of an axis."""
        if self.slice_mode == "end":
            return _sliced(size, bounds.start, bounds.stop, bounds.step or 1)
        rest = _sliced(size, bounds.start, None, 1)
        if bounds.stop is None or bounds.stop < 0:
            return rest
        return rest._replace(length=min(bounds.stop, rest.length))

    def _extent(self, bounds: slice, dim: Dim) -> Dim:
        if is_number(dim):
            return self.kept(bounds, dim).length
        return dim if self.kept(bounds, _LONGEST).length == _LONGEST else None

    def infer(self, data: TensorType) -> TensorType:
        shape = list(data.shape)
        for axis, bounds in self.slices(data.rank).items():
            shape[axis] = self._extent(bounds, shape[axis])
        return data.with_shape(shape)

    def compute(self, xp: ArrayModule, data: Array) -> Array:
        index = [slice(None)] * data.ndim
        for axis, bounds in self.slices(data.ndim).items():
            index[axis] = self.kept(bounds, data.shape[axis]).as_slice()
        return data[(*index, ...)]

    def identity_by_shape(self, data: TensorType) -> int | None:
        whole = all(
            self.kept(bounds, data.sizes[axis]).is_all_of(data.sizes[axis])
            for axis, bounds in self.slices(data.rank).items()
        )
        return 0 if whole else None


def require_bounds(rank: int, begin: TensorType, end: TensorType, strides: TensorType) -> None:
    """For the bounds of a slice of at most `rank` axes, given as operands."""
    for subject, vector in (("begin", begin), ("end", end), ("strides", strides)):
        sizes.require_integer_vector(subject, vector)
        if sizes.exceeds(vector.shape[0], rank):
            problem = f"expected bounds for at most {rank} axes, found {vector.shape[0]}"
            raise OperandError(subject, problem)


@operator("strided_set")
class StridedSet(Moving):
    """A copy of `data` with `value` broadcast over the part that `strided_slice` would pick."""

    host_operands = (2, 3, 4)

    def infer(
        self,
        data: TensorType,
        value: TensorType,
        begin: TensorType,
        end: TensorType,
        strides: TensorType,
    ) -> TensorType:
        rules.require_same_dtype("value", value, data)
        rules.require_rank("value", value, *range(data.rank + 1))
        require_bounds(data.rank, begin, end, strides)
        return data

    def compute(self, xp: ArrayModule, data: Array, value: Array, *bounds: Array) -> Array:
        begin, end, strides = (tuple(vector.tolist()) for vector in bounds)
        result = data.copy()
        part = StridedSlice(begin=begin, end=end, strides=strides).compute(xp, result)
        sizes.stretched("value", value.shape, part.shape)
        part[...] = value
        return result


@operator("slice_like")
class SliceLike(Resizing):
    """The first elements, as many as `like` has, on each of `axes`; None is all that both have."""

    axes: tuple[int, ...] | None = printed(None)

    movement = Movement.VIEW
    type_only_operands = (1,)

    def infer(self, data: TensorType, like: TensorType) -> TensorType:
        rules.require(self.axes != (), "axes", "expected some axes or None, found []")
        axes = self.axes or range(min(data.rank, like.rank))
        shape = list(data.shape)
        for axis in rules.normalize_axes(axes, data.rank, "axes"):
            rules.require_min_rank("like", like, axis + 1)
            if sizes.exceeds(like.shape[axis], shape[axis]):
                expected = f"a size of at most {shape[axis]} on axis {axis}"
                raise OperandError("like", f"expected {expected}, found {like.shape[axis]}")
            shape[axis] = like.shape[axis]
        return data.with_shape(shape)

    def compute(self, xp: ArrayModule, data: Array, like: Array) -> Array:
        return data[(*map(slice, self.result_shape(data, like)), ...)]


@operator("reverse")
class Reverse(Moving):
    """The elements in the opposite order along an axis; None is all axes."""

    axis: int | None = None

    movement = Movement.VIEW

    def _reverses(self, axis: int, rank: int) -> bool:
        return self.axis is None or axis == self.axis % rank

    def infer(self, data: TensorType) -> TensorType:
        if self.axis is not None:
            rules.normalize_axis(self.axis, data.rank)
        return data

    def compute(self, xp: ArrayModule, data: Array) -> Array:
        steps = [-1 if self._reverses(axis, data.ndim) else 1 for axis in range(data.ndim)]
        return data[(*(slice(None, None, step) for step in steps), ...)]

    def identity_by_shape(self, data: TensorType) -> int | None:
        lengths = [n for axis, n in enumerate(data.sizes) if self._reverses(axis, data.rank)]
        return 0 if all(length <= 1 for length in lengths) else None


@operator("sliding_window")
class SlidingWindow(Moving):
    """All windows over the axes from `axis` on.

    The result has the leading axes, then the windows' positions, then their contents.
    """

    axis: int
    window_shape: tuple[int, ...]
    strides: tuple[int, ...]

    fusion = Fusion.OPAQUE

    def infer(self, data: TensorType) -> TensorType:
        axis = rules.normalize_axis(self.axis, data.rank)
        for subject, values in (("window_shape", self.window_shape), ("strides", self.strides)):
            sizes.require_count(subject, values, data.rank - axis, f"axis from {axis} on")
            sizes.require_at_least(subject, values, 1)
        counts = map(_window_count, data.shape[axis:], self.window_shape, self.strides)
        return data.with_shape((*data.shape[:axis], *counts, *self.window_shape))

    def compute(self, xp: ArrayModule, data: Array) -> Array:
        shape, first = self.result_shape(data), self.axis % data.ndim
        index = [
            positions.counting(xp, shape, axis) * min(stride, data.shape[axis])
            + positions.counting(xp, shape, axis + len(self.strides))
            for axis, stride in enumerate(self.strides, first)
        ]
        return data[(..., *(where.reshape(where.shape[first:]) for where in index))]


def _window_count(dim: Dim, window: int, stride: int) -> Dim:
    if not is_number(dim):
        return dim if window == stride == 1 else None
    if window > dim:
        raise OperandError("window_shape", f"expected a window of at most {dim}, found {window}")
    return (dim - window) // stride + 1
