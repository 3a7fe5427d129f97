"""Layouts, and the arithmetic of windows that slide over spatial axes."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import ClassVar, NamedTuple

from relaylite.ir.attributes import show
from relaylite.ir.operator import Array, ArrayModule, Op, OperandError
from relaylite.ir.types import Dim, Shape, TensorType, is_number
from relaylite.ops import rules
from relaylite.ops.arrays import for_sum_of
from relaylite.ops.sizes import quotient, require_at_least


@dataclass(frozen=True)
class Layout:
    """How a tensor is stored, relative to a canonical order of its axes such as NCHW or OIHW.

    In `NCHW4c` the channel axis is split in two, and the channel is `C * 4 + c`. Of several inner
    parts, as in `OIHW4i16o4i`, the last runs fastest.
    """

    text: str
    # For each canonical axis the stored one, followed by those of its inner parts.
    parts: tuple[tuple[int, ...], ...]
    # For each canonical axis the sizes of its inner parts.
    blocks: tuple[tuple[int, ...], ...]

    @property
    def is_split(self) -> bool:
        return any(self.blocks)

    @property
    def unsplit(self) -> str:
        """The text of the layout in which each axis is whole, at the place of its outer part."""
        return "".join(filter(str.isupper, self.text))

    @property
    def is_channels_last(self) -> bool:
        """Whether it is N...C, with the spatial axes in their canonical order."""
        return self.permutation == (0, len(self.parts) - 1, *range(1, len(self.parts) - 1))

    @property
    def permutation(self) -> tuple[int, ...]:
        """The transposition that puts the stored axes in canonical order."""
        return tuple(axis for part in self.parts for axis in part)

    @property
    def inverse(self) -> tuple[int, ...]:
        """The transposition that undoes `permutation`."""
        return tuple(map(self.permutation.index, range(len(self.permutation))))

    def canonical_shape(self, subject: str, tensor: TensorType) -> Shape:
        if tensor.rank != (rank := len(self.permutation)):
            raise OperandError(subject, f"expected rank {rank} for {self.text}, found {tensor}")
        pairs = list(zip(self.parts, self.blocks))
        for part, block in pairs:
            for axis, size in zip(part[1:], block):
                rules.same_dim(subject, tensor.shape[axis], size, f"{self.text} blocks of")
        return tuple(rules.product([tensor.shape[part[0]], *block]) for part, block in pairs)

    def stored_shape(self, subject: str, canonical: Sequence[Dim]) -> Shape:
        dims: list[Dim] = []
        for dim, block in zip(canonical, self.blocks):
            dims += [quotient(subject, dim, math.prod(block)), *block] if block else [dim]
        return tuple(dims[axis] for axis in self.inverse)

    def to_canonical(self, stored: Array) -> Array:
        shape = [math.prod(stored.shape[axis] for axis in part) for part in self.parts]
        return stored.transpose(self.permutation).reshape(shape)

    def from_canonical(self, canonical: Array) -> Array:
        stored = self.stored_shape("", canonical.shape)
        parted = canonical.reshape([stored[axis] for axis in self.permutation])
        return parted.transpose(self.inverse)


@lru_cache(maxsize=256)
def parse_layout(subject: str, text: str, canonical: str) -> Layout:
    """Read any order of the letters of `canonical`, each of which may be split."""
    axes = re.findall("[A-Z]|[1-9][0-9]{0,8}[a-z]", text)
    letters = [axis[-1] for axis in axes]
    is_whole = sorted(filter(str.isupper, letters)) == sorted(canonical)
    if "".join(axes) != text or not is_whole or set("".join(letters).upper()) != set(canonical):
        raise OperandError(subject, f'expected the letters of "{canonical}", found "{text}"')
    inner = [[at for at, letter in enumerate(letters) if letter == c.lower()] for c in canonical]
    parts = [(letters.index(letter), *places) for letter, places in zip(canonical, inner)]
    blocks = [tuple(int(axes[at][:-1]) for at in places) for places in inner]
    return Layout(text, tuple(parts), tuple(blocks))


class Spatial(Op):
    """An operator over a batch axis, a channel axis and `spatial` further axes."""

    spatial: ClassVar[int]

    def read_layout(self, subject: str, text: str, leading: str = "NC") -> Layout:
        return parse_layout(subject, text, leading + "DHW"[-self.spatial :])

    def per_axis(self, subject: str, values: Sequence[int], least: int = 1) -> tuple[int, ...]:
        """An attribute with a value for each spatial axis, or one that serves them all."""
        _require_count(subject, values, {1, self.spatial})
        require_at_least(subject, tuple(values), least)
        return tuple(values) * (self.spatial // len(values))


def _require_count(subject: str, values: Sequence[int], counts: set[int]) -> None:
    if len(values) not in counts:
        expected = " or ".join(map(str, sorted(counts)))
        raise OperandError(subject, f"expected a list of {expected}, found {show(tuple(values))}")


class Slide(NamedTuple):
    """How windows move along one axis. `begin` and `end` are its padding."""

    stride: int
    dilation: int
    begin: int
    end: int

    def span(self, taps: int) -> int:
        """From the first tap of a window to its last, both included."""
        return (taps - 1) * self.dilation + 1

    def positions(self, extent: Dim, taps: Dim, ceil_mode: bool = False) -> Dim:
        """The number of windows, as far as it is known."""
        if not is_number(taps):
            return None
        growth = self.begin + self.end - self.span(taps)
        if not is_number(extent):
            return extent if self.stride == 1 and growth == -1 else None
        count = (extent + growth + ceil_mode * (self.stride - 1)) // self.stride + 1
        if count < 0:
            found = f"{extent + self.begin + self.end} with the padding"
            raise OperandError(
                "data", f"expected room for a window of {self.span(taps)}, found {found}"
            )
        return count

    def reach(self, tap: int, windows: int, extent: int) -> tuple[slice, slice]:
        """The windows in which one tap is not in the padding, and the elements that it meets."""
        return _within(tap * self.dilation - self.begin, self.stride, windows, extent)

    def cover(self, window: int, taps: int, extent: int) -> slice:
        """The elements that the taps of one window meet."""
        return _within(window * self.stride - self.begin, self.dilation, taps, extent)[1]


def _within(offset: int, step: int, count: int, extent: int) -> tuple[slice, slice]:
    """Those i < count for which `offset + i * step` is in [0, extent), and these values."""
    first = max(0, -(offset // step))
    last = min(count - 1, (extent - 1 - offset) // step)
    if first > last:
        return slice(0, 0), slice(0, 0)
    values = slice(offset + first * step, offset + last * step + 1, min(step, extent))
    return slice(first, last + 1), values


class Windowed(Spatial):
    """`padding` has one value, one for each axis, or all the beginnings and then all the ends."""

    strides: tuple[int, ...] = (1,)
    padding: tuple[int, ...] = (0,)
    dilation: tuple[int, ...] = (1,)

    may_crop: ClassVar[bool] = False  # whether padding may be negative

    def pads(self) -> tuple[tuple[int, int], ...]:
        """The (begin, end) padding of each spatial axis."""
        _require_count("padding", self.padding, {1, self.spatial, 2 * self.spatial})
        if not self.may_crop:
            require_at_least("padding", self.padding, 0)
        sides = self.padding * (2 * self.spatial // len(self.padding))
        return tuple(zip(sides[: self.spatial], sides[self.spatial :]))

    def slides(self) -> list[Slide]:
        """The stride, dilation and padding of each spatial axis."""
        strides = self.per_axis("strides", self.strides)
        dilation = self.per_axis("dilation", self.dilation)
        return [Slide(s, d, *pad) for s, d, pad in zip(strides, dilation, self.pads())]


def fold_windows(
    xp: ArrayModule,
    data: Array,
    axis: int,
    slide: Slide,
    taps: int,
    windows: int,
    lowest: float | None,
) -> Array:
    """The sum of each window along one axis, or its maximum if a `lowest` value is given.

    Padding is left out, and so never stored. The loop is over the taps or the windows, whichever
    are fewer.
    """
    before, extent = (slice(None),) * axis, data.shape[axis]
    shape = (*data.shape[:axis], windows, *data.shape[axis + 1 :])
    data = for_sum_of(taps, data) if lowest is None else data
    result = xp.full(shape, lowest or 0, data.dtype)
    combine, fold = (xp.add, xp.sum) if lowest is None else (xp.maximum, xp.max)
    if taps <= windows:
        for tap in range(taps):
            reached, met = slide.reach(tap, windows, extent)
            part = result[(*before, reached)]
            combine(part, data[(*before, met)], out=part)
    else:
        for window in range(windows):
            covered = data[(*before, slide.cover(window, taps, extent))]
            if covered.size:
                result[(*before, window)] = fold(covered, axis=axis).astype(data.dtype)
    return result
