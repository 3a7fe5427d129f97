"""The fields of every CUDA kernel, and the constants that CUDA and Python share.

The header "fields.cuh" is written from this file (see planning/fields.py). Strides count elements.
"""

from collections.abc import Sequence
from typing import Annotated, NamedTuple

from relaylite.planning.fields import Ref, Room
from relaylite.planning.target import Unsupported
from relaylite.planning.views import View, merged_axes
from relaylite.targets.operands import Heads

BLOCK, WARP = 256, 32  # threads
BATCH = 4  # loads that a thread has under way at once
KEPT = 8  # values of a row that a thread keeps in registers; it computes others anew
TENSOR_AXES, WALK_AXES = 6, 9  # once they are merged
# What a position in a walk stands for: coordinates in the image, and offsets into data and weights.
Z, Y, X, DATA, WEIGHT, PLACES = range(6)
DEPTHWISE, MAXIMUM, AVERAGE = range(3)  # what becomes of a window
CLIP, WRAP, CHECK = range(3)  # what becomes of an index outside its axis
MAX_INDICES = 4  # tensors, in one gather
SIDE, TILE_KEYS = 16, 64  # attention's threads form a square, and take so many keys at a time
# Kernels count positions in 32 bits, with room to step past the end.
MAX_POSITIONS = 2**31 - 1


def positions(count: int) -> int:
    if count > MAX_POSITIONS:
        raise Unsupported(f"its kernel takes up to {MAX_POSITIONS} elements")
    return count


def _axes(room: int, shape: Sequence[int], *strides: Sequence[int]) -> list[tuple[int, ...]]:
    """As `merged_axes`, but the innermost first."""
    if len(axes := merged_axes(shape, *strides)) > room:
        raise Unsupported(f"more than {room} of its axes cannot be merged")
    return axes[::-1]


# ---- Tensors and maps: map.cuh


class Divisor(NamedTuple):
    """Division by multiplication. `reciprocal` is 2^62 / value + 1: exact for all positions."""

    value: int
    reciprocal: int

    @classmethod
    def of(cls, value: int) -> "Divisor":
        return cls(value, 2**62 // positions(value) + 1)


class TensorAxis(NamedTuple):
    """An axis of a tensor."""

    size: Divisor
    stride: int


class Tensor(NamedTuple):
    """A strided tensor. Its `inner` axes are all but the outermost, the innermost first."""

    data: Ref
    outermost: int
    inner_count: int
    inner: Annotated[Sequence[TensorAxis], Room(TENSOR_AXES - 1)]

    @classmethod
    def of(cls, view: View) -> "Tensor":
        *inner, (_, outermost) = _axes(TENSOR_AXES, view.shape, view.strides)
        return cls(view, outermost, len(inner), [TensorAxis(Divisor.of(n), s) for n, s in inner])


class MapFields(NamedTuple):
    """Where a map's values go."""

    out: Tensor


# ---- Reductions and rows: reduction.cuh and rows.cuh


class ReduceFields(NamedTuple):
    """Each row is cut into `parts` of `share` positions. With several, `totals` is written."""

    rows: Divisor
    length: int
    parts: int
    share: int
    team_size: int
    terms: int  # what a mean is divided by
    totals: Ref
    out: Ref


class Rows(NamedTuple):
    """A map's positions as `total` rows, each for a team of threads."""

    total: int
    length: int
    team_size: int


class RowsFields(NamedTuple):
    """A softmax or a norm. `gamma` and `beta` are null where they are not used."""

    rows: Rows
    out: Tensor
    epsilon: float
    gamma: Ref
    beta: Ref


class TopKFields(NamedTuple):
    """The first k of each row in sorted order."""

    rows: Rows
    k: int
    values: Tensor
    indices: Tensor


# ---- Windows: window.cuh

Places = Annotated[Sequence[int], Room(PLACES)]


class WalkAxis(NamedTuple):
    """An axis of a walk, and how far one step along it moves each place."""

    size: Divisor
    steps: Places


class Walk(NamedTuple):
    """From a position to its places. The axes are as those of a `Tensor`."""

    origin: Places
    outermost: Places
    inner_count: int
    inner: Annotated[Sequence[WalkAxis], Room(WALK_AXES - 1)]

    @classmethod
    def of(cls, origin: Sequence[int], axes: Sequence[Sequence[int]]) -> "Walk":
        """Each axis is a size and then its steps."""
        *inner, (_, *outermost) = _axes(WALK_AXES, *zip(*axes))
        return cls(origin, outermost, len(inner), [WalkAxis(Divisor.of(n), s) for n, *s in inner])


class UnfoldFields(NamedTuple):
    """Every window of an image, with zeros for its padding."""

    data: Ref
    walk: Walk
    extent: Annotated[Sequence[int], Room(3)]
    out: Ref


class Taps(NamedTuple):
    """A window along one axis. An average counts some of the padding as elements."""

    extent: int
    taps: int
    dilation: int
    data_step: int
    weight_step: int
    counted_before: int
    counted_after: int


class WindowFields(NamedTuple):
    """Depthwise convolution or pooling."""

    data: Ref
    weights: Ref
    walk: Walk
    axis: Annotated[Sequence[Taps], Room(3)]
    out: Ref


# ---- Gathers: gather.cuh


class Index(NamedTuple):
    """Indices, and the axis of the data that they stand for."""

    values: Tensor
    extent: int
    stride: int


class GatherFields(NamedTuple):
    """`starts` has the elements that indices of 0 give. An index that is a fault sets `fault`."""

    starts: Tensor
    index_count: int
    indices: Annotated[Sequence[Index], Room(MAX_INDICES)]
    fault: Ref
    out: Ref


# ---- Attention: attention.cuh


class Mixture(NamedTuple):
    """Where attention's results go. If keys are cut into `parts`, each adds up in `partial` first.

    A row of that has the sums of the weighted values, the peak score, and the sum of the weights.
    """

    value_size: Divisor
    parts: Divisor
    clears_nan: bool
    partial: Ref
    out: Ref


class AttentionFields(NamedTuple):
    """The masks are null where they are not used. Each part has a `share` of the keys."""

    query: Heads
    key: Heads
    value: Heads
    bias: Heads
    seen: Heads  # where it is 0, the bias alone is the score
    mixture: Mixture
    shared_heads: Divisor
    heads_per_key: Divisor
    row_tiles: Divisor
    value_tiles: Divisor
    queries: int
    keys: int
    share: int
    size: int
    causal: bool
    scale: float
