"""The fields of every C kernel, and the constants that C and Python share.

The header "fields.h" is written from this file (see planning/fields.py). Strides count elements.
"""

from collections.abc import Sequence
from typing import Annotated, Any, NamedTuple

from relaylite.ir.dtypes import DType
from relaylite.ir.guards import surely_equal
from relaylite.planning.fields import Code, Opaque, Ref, Room
from relaylite.planning.target import Unsupported
from relaylite.planning.views import merged_axes
from relaylite.targets.operands import Heads

MAX_RANK = 6  # of a layout, once its axes are merged
CHUNK = 1024  # elements of a map at a time: with a few operands, about half of the L1 cache
MAX_ADDENDS = 3
MAX_K = 64
# What decides the kernels' scratch memory, and so scratch.py. Their reasons are where C uses them.
PANEL_BLOCK_BYTES, PACK_COLUMNS = 96 << 10, 128
INPUT_BLOCK_BYTES, PLANE_GAP, FEWEST_RESULTS = 192 << 10, 16, 48
# How elements are stored: their size in bytes, or one of these, which a body sees as floats.
FLOAT16, BFLOAT16 = -1, -2
WEIGHTED, MAXIMUM, AVERAGE = range(3)  # what becomes of a window
SOFTMAX, LOG_SOFTMAX, LAYER_NORM, RMS_NORM = range(4)  # what becomes of a row
CHECK, CLIP, WRAP = range(3)  # what becomes of an index outside its axis
# How a coordinate is rounded, or a half. The first three are numbered as `rl_requantize` has them.
UP, AWAY, TWICE, EVEN, DOWN = range(5)
FLOATS_32, FLOATS_16, BFLOATS_16, CODES_8, CODES_4 = range(5)  # of packed weights: see formats.py
INT8, UINT8, INT16, INT32 = range(4)  # the elements of the integer kernels
BY_PAIRS, BY_QUADS, BY_OCTETS = range(3)  # what a step of an integer product takes of a row
# The CPU's instruction for quads: none, one that may saturate, or an exact one. The middle two
# take unsigned data.
NO_QUADS, SATURATING_QUADS, UNSIGNED_QUADS, SIGNED_QUADS = range(4)


def element_format(dtype: DType) -> int:
    return {DType.FLOAT16: FLOAT16, DType.BFLOAT16: BFLOAT16}.get(dtype, dtype.size)


# ---- Running a plan: plan.c


class Step(NamedTuple):
    """A kernel and its fields."""

    kernel: Annotated[str | None, Code("Kernel")]
    fields: Annotated[Any, Opaque]


class Block(NamedTuple):
    """Steps in order, which stand for so many groups that run or are skipped."""

    ran: int
    skipped: int
    steps: list[Step]


class Branch(NamedTuple):
    """One of two blocks."""

    condition: Ref
    then: Block
    otherwise: Block


class Cursor(NamedTuple):
    """A slot that moves on by `stride` bytes after each turn."""

    slot: int
    start: Ref
    stride: int


class Loop(NamedTuple):
    """A block, until it leaves or has taken `turns` turns. They are counted in `taken`, if any."""

    body: Block
    turns: int
    taken: Ref
    cursors: list[Cursor]


class Point(NamedTuple):
    """A slot that is to start at `target`."""

    slot: int
    target: Ref


class HostStep(NamedTuple):
    """The number of a step that whoever runs the plan has to take."""

    number: int


class Checked(NamedTuple):
    """A step that may find a fault in its operands, and the host's step that then reports it."""

    step: Step
    report: HostStep


class Timed(NamedTuple):
    """A step, which adds its seconds and a 1 to two doubles."""

    step: Step
    totals: Ref


class Patch(NamedTuple):
    """A word of a program that holds one of a call's sizes."""

    word: int
    size: int


class Program(NamedTuple):
    """A linked plan. It lies at word `position` of an image, and its block at word `block`."""

    ran: int  # a call leaves its counts here
    skipped: int
    position: int
    block: int
    threads: int
    arrays: int  # slots that a call is given. The others are aliases and cursors
    slots: list[int]
    patches: list[Patch]


# ---- Maps, reductions and copies


class Layout(NamedTuple):
    """Row-major positions in a strided tensor. The rank is at least 1."""

    rank: int
    sizes: Annotated[Sequence[int], Room(MAX_RANK)]
    strides: Annotated[Sequence[int], Room(MAX_RANK)]

    @classmethod
    def of(cls, shape: Sequence[int], strides: Sequence[int]) -> "Layout":
        if len(axes := merged_axes(shape, strides)) > MAX_RANK:
            raise Unsupported(f"more than {MAX_RANK} of its axes cannot be merged")
        return cls(len(axes), *zip(*axes))

    def __str__(self) -> str:
        """As a printed plan has it. One position needs no words."""
        is_single = self.rank == 1 and surely_equal(self.sizes[0], 1)
        return "" if is_single else f"{list(self.sizes)} by {list(self.strides)}"


class Operand(NamedTuple):
    """What a map reads. Its values repeat after `period` positions."""

    data: Ref
    format: int
    period: int
    layout: Layout


class Map(NamedTuple):
    """Fused elementwise operators. With no body, the values are those of the one operand."""

    body: Annotated[str | None, Code("Body")]
    size: int
    chunk: int
    format: int
    is_plain: bool  # whether all operands are contiguous, and none is of half precision
    is_light: bool  # whether memory, not arithmetic, sets its pace
    out: Ref
    operands: list[Operand]


class Reduction(NamedTuple):
    """The map's positions are an (outer, folded, inner) tensor, of which the middle axis goes."""

    map: Map
    fold: Annotated[str | None, Code("const Fold")]
    outer: int
    folded: int
    inner: int
    format: int
    out: Ref


class Scan(NamedTuple):
    """Running totals along the middle axis of the map's (outer, length, inner) positions."""

    map: Map
    running: Annotated[str | None, Code("Running")]
    outer: int
    length: int
    inner: int
    out: Ref


class Copy(NamedTuple):
    """A copy of many `rows` x `columns` planes. The layouts say where each plane starts."""

    source: Ref
    target: Ref
    size: int
    planes: int
    rows: int
    columns: int
    source_row: int
    source_column: int
    target_row: int
    target_column: int
    source_planes: Layout
    target_planes: Layout


class Progression(NamedTuple):
    """start, start + step and so on, as `length` integers or floats of `size` bytes."""

    out: Ref
    size: int
    is_float: bool
    length: int
    start: int
    step: int


class Recast(NamedTuple):
    """A copy that widens bytes to INT16, or adds 128 to give them the other signedness."""

    data: Ref
    out: Ref
    length: int
    source: int
    target: int


# ---- What is fused onto a result: output.h


class Matrices(NamedTuple):
    """A (batch, row, column) tensor whose columns are adjacent. A bias has strides of 0."""

    data: Ref
    batch_stride: int
    row_stride: int


class Term(NamedTuple):
    """An addition or a multiplication, whose result may be rounded."""

    multiplies: bool
    rounds: bool
    operand: Matrices


class Rounded(NamedTuple):
    """Round to `format`, apply the terms, and clamp."""

    format: int
    low: float
    high: float
    terms: list[Term]


class Requantization(NamedTuple):
    """From int32 sums to bytes. With EVEN `rounding`, the factors are floats, without shifts."""

    factors: Matrices
    shifts: Matrices
    rounding: int
    is_fine: bool  # whether every shift is -2 or less
    zero: int
    low: int
    high: int


class Output(NamedTuple):
    """Where results go: addends and a clamp, `rounded`, then `tail` over a contiguous `out`.

    Integers have a `requantization` in place of the clamp and `rounded`.
    """

    out: Matrices
    rounded: Rounded | None
    tail: Map | None
    low: float
    high: float
    addends: list[Matrices]
    requantization: Requantization | None = None


# ---- Products: product.c, winograd.c and attention.c


class Depth(NamedTuple):
    """The terms of a row: a run of `run_length` at each of some offsets."""

    runs: list[int]
    run_length: int


class Product(NamedTuple):
    """out[batch] = left[batch] x right[batch]. Convolution groups are batches."""

    left: Ref
    right: Ref
    batches: int
    rows: int
    columns: int
    left_batches: Layout
    right_batches: Layout
    left_rows: Layout
    depth: Depth
    is_packed: bool
    depth_stride: int  # the strides of `right`, unless it is packed
    column_stride: int
    format: int  # of packed floats, whose `right_batches` count bytes
    block: int  # rows that share their scales
    output: Output


class Winograd(NamedTuple):
    """A 3 x 3 convolution in tiles of `size` x `size` results."""

    data: Ref
    weights: Ref  # (groups, points, panels of a group, channels, PANEL)
    direct_weights: Ref  # packed as for a direct convolution
    size: int
    group_width: int
    images: int
    height: int
    width: int
    channels: int
    top: int
    left: int
    out_height: int
    out_width: int
    out_channels: int
    output: Output


class Winograd1d(NamedTuple):
    """A convolution along one axis of the data's leaky ReLU, in tiles of 4 results."""

    data: Ref
    weights: Ref  # (groups, points, panels of a group, parts, channels, PANEL)
    direct_weights: Ref  # packed as for a direct convolution
    multiply: Annotated[str | None, Code("void")]  # product.c is in another library
    points: int
    parts: int
    depth: Depth  # of a point's product: a run for each part of the filter
    taps: Depth  # of the direct convolution
    group_width: int
    images: int
    length: int
    channels: int
    before: int
    dilation: int
    out_length: int
    outputs: int
    slope: float
    output: Output


class Attention(NamedTuple):
    """Only key and value may have their features apart."""

    query: Heads
    key: Heads
    value: Heads
    bias: Heads
    seen: Heads  # where it is 0, the bias alone is the score
    out: Heads
    batches: int
    heads: int
    heads_per_key: int
    queries: int
    keys: int
    size: int
    value_size: int
    masks: int  # none, the bias, or `seen` too
    causal: bool
    clears_nan: bool
    scale: float


# ---- Windows: window.c and planes.c


class Axis(NamedTuple):
    """How windows slide along one axis. An average counts some of the padding as elements."""

    size: int
    out_size: int
    taps: int
    stride: int
    dilation: int
    before: int
    counted_before: int
    counted_after: int


class Window(NamedTuple):
    """Depthwise convolution or pooling, channels last. Weights are (taps, channels)."""

    data: Ref
    weights: Ref
    kind: int
    images: int
    channels: int
    y: Axis
    x: Axis
    output: Output


class Planes(NamedTuple):
    """Convolution or pooling, channels first. Each output reads the `inputs` of its group."""

    data: Ref
    out: Ref
    weights: Ref  # (outputs, inputs, taps)
    kind: int
    images: int
    channels: int
    outputs: int
    inputs: int
    groups: int
    y: Axis
    x: Axis


# ---- Products and windows without packing: direct.c


class Sweep(NamedTuple):
    """A spatial axis, with the strides of the data and of the taps along it."""

    axis: Axis
    data_bytes: int
    weight_bytes: int


class Direct(NamedTuple):
    """Channels last. The strides that count bytes are those of an image, and of a pixel of `out`.

    The `tail` follows each pixel. `padding` is what a pixel outside the data holds, if it counts.
    """

    summing: Annotated[str | None, Code("const Summing")]
    data: Ref
    weights: Ref  # (images, groups, outputs, *taps, inputs)
    padding: Ref
    totals: Ref
    out: Ref
    pixels: int
    groups: int
    inputs: int
    outputs: int
    output_stride: int
    data_bytes: int
    weight_bytes: int
    out_bytes: int
    has_padding: bool
    is_transposed: bool
    sweeps: list[Sweep]
    tail: Map | None


# ---- Integers: integer_product.c, integer_winograd.c and integer_window.c


class Spills(NamedTuple):
    """Quads of weights that would saturate in their places, and are taken in steps of their own."""

    starts: Ref  # the first of each panel, and the end of the last
    places: Ref  # for each, a run and an offset in it
    weights: Ref


class IntegerProduct(NamedTuple):
    """Pairs are int16, and quads bytes. Runs are padded from `run` to whole steps."""

    product: Product
    step: int
    run: int
    spills: Spills | None


class Nibbles(NamedTuple):
    """The product's `format` is that of the scales. `data` is room for its rows as bytes."""

    product: Product
    zero: int  # of all blocks, or -1 if each has its own
    data: Ref


class IntegerWinograd(NamedTuple):
    """The weights are pairs, (groups, points, panels of a group, channels / 2, PANEL, 2)."""

    winograd: Winograd
    element: int


class IntegerWindow(NamedTuple):
    """Weights are int32 lanes, each with the pair (weight, 0)."""

    window: Window
    element: int


# ---- Rows: rows.c and top_k.c


class Rows(NamedTuple):
    """A softmax or a norm along the last axis of what `map` computes."""

    map: Map
    tail: Map | None
    out: Ref
    kind: int
    rows: int
    length: int
    epsilon: float
    gamma: Ref
    beta: Ref


class TopK(NamedTuple):
    """The first k of each row in sorted order, with positions of int32, or of int64 if wide."""

    data: Ref
    values: Ref
    indices: Ref
    rows: int
    length: int
    k: int
    ascending: bool
    is_wide: bool


# ---- Indices: indexing.h, sampling.c and resize.c


class Index(NamedTuple):
    """Positions on an axis of `extent` and `stride`. `mode` says what becomes of others."""

    values: Map
    is_signed: bool
    mode: int
    extent: int
    stride: int


class Indexing(NamedTuple):
    """A contiguous (planes, runs, run) tensor, whose elements lie in `indexed` too.

    There a run starts at its offset in `starts` plus what each index adds, in every plane alike.
    """

    indexed: Ref
    dense: Ref
    size: int
    planes: int
    plane_stride: int
    runs: int
    run: int
    run_stride: int
    starts: Layout
    indices: list[Index]


class InOrder(NamedTuple):
    """Whether each index is its own offset in `positions`."""

    index: Index  # type: ignore[assignment]
    positions: Layout
    flag: Ref


class Sampling(NamedTuple):
    """(taps, outputs) tables of what each output of a resize reads. One tap has no weight.

    Output i lies at (i + shift) * numerator / denominator + offset, and `bias` before rounding.
    """

    positions: Ref
    weights: Ref
    taps: int
    outputs: int
    extent: int
    shift: float
    numerator: int
    denominator: int
    offset: float
    bias: float
    rounding: int
    alpha: float
    excludes_outside: bool


class Interpolation(NamedTuple):
    """From (outer, extent, inner) floats to (outer, outputs, inner), by a `Sampling`."""

    data: Ref
    out: Ref
    positions: Ref
    weights: Ref
    taps: int
    outer: int
    extent: int
    outputs: int
    inner: int
