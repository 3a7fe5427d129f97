"""Windows that are no plain convolution: morphological, deformed, or over a second image."""

import itertools
from typing import Literal

from relaylite.ir.builder import Builder, Value, make_operator
from relaylite.ir.dtypes import DType
from relaylite.ir.operator import Fusion, Op, Precision
from relaylite.ir.types import Dim, TensorType, is_number
from relaylite.ops import rules, sizes
from relaylite.ops.axes import regrouped, split, steps, unfolded
from relaylite.ops.convolution import Conv2d
from relaylite.ops.pooling import MaxPool2d
from relaylite.ops.registry import operator
from relaylite.ops.repacked_products import relaid
from relaylite.ops.windows import Slide, parse_layout


def _padded(b: Builder, images: Value, slides: list[Slide]) -> Value:
    widths = [(0, 0), (0, 0), *[(slide.begin, slide.end) for slide in slides]]
    return b.op("nn.pad", images, pad_width=widths)


@operator("image.dilation2d")
class Dilation2d(Op):
    """Grayscale dilation: the maximum of window + weights, with weights (C, H, W) for each channel.

    Windows move as for `nn.conv2d`. As in TVM, and unlike TensorFlow, padding counts as zeros.
    """

    strides: tuple[int, ...] = (1, 1)
    padding: tuple[int, ...] = (0, 0)
    dilations: tuple[int, ...] = (1, 1)
    data_layout: str = "NCHW"
    kernel_layout: str = "IHW"
    out_dtype: DType | None = None

    fusion = Fusion.OUT

    def _windows(self) -> Conv2d:
        shared = ("strides", "padding", "data_layout", "out_dtype")
        return Conv2d(dilation=self.dilations, **{name: getattr(self, name) for name in shared})

    def infer(self, data: TensorType, weight: TensorType) -> TensorType:
        layout = (windows := self._windows()).layouts()[0]
        batch, channels, *extents = layout.canonical_shape("data", data)
        kernel_layout = parse_layout("kernel_layout", self.kernel_layout, "IHW")
        inputs, *kernel = kernel_layout.canonical_shape("weight", weight)
        channels = rules.same_dim("weight", inputs, channels, "channels =")
        shape = windows.out_shape((batch, channels, *extents), (channels, channels, *kernel))
        dtype = windows.result_dtype(data, weight, "weight")
        return TensorType(layout.stored_shape("data", shape), dtype)

    def decompose(self, b: Builder, data: Value, weight: Value) -> Value | None:
        dtype, slides = self.out_dtype or data.dtype, self._windows().slides()
        images = relaid(b, data, self.data_layout, "NCHW").cast(dtype)
        if not (weight.type.is_static and all(map(is_number, images.shape[1:]))):
            return None
        weight = relaid(b, weight, self.kernel_layout, "IHW").cast(dtype)
        windows = _padded(b, images, slides)
        for axis, slide, extent, taps in zip(
            (2, 4), slides, images.shape[2:], weight.type.sizes[1:]
        ):
            count = slide.positions(extent, taps)
            assert is_number(count)
            windows = unfolded(b, windows, axis, count, taps, slide.stride, slide.dilation)
        heights = b.op("expand_dims", b.op("expand_dims", weight, axis=2), axis=1)
        return relaid(b, b.op("max", windows + heights, axis=[3, 5]), "NCHW", self.data_layout)


@operator("nn.deformable_conv2d")
class DeformableConv2d(Op):
    """`nn.conv2d` in which each tap of each window is moved by an offset, and read bilinearly.

    The offsets have the result's extents, and a channel for each of `deformable_groups`, each tap,
    and y then x. A tap at a place below 0, or at the extent or beyond, gives 0.
    """

    strides: tuple[int, ...] = (1, 1)
    padding: tuple[int, ...] = (0, 0)
    dilation: tuple[int, ...] = (1, 1)
    deformable_groups: int = 1
    groups: int = 1
    channels: int | None = None
    kernel_size: tuple[int, ...] | None = None
    data_layout: str = "NCHW"
    kernel_layout: str = "OIHW"
    out_layout: str = ""
    out_dtype: DType | None = None

    fusion = Fusion.OUT
    precision = Precision.NEVER
    heavy = True

    def _plain(self) -> Conv2d:
        return Conv2d(**{name: getattr(self, name) for name in Conv2d.fields()})

    def infer(self, data: TensorType, offsets: TensorType, weight: TensorType) -> TensorType:
        rules.require_float("data", data)
        rules.require_same_dtype("offsets", offsets, data)
        sizes.require_at_least("deformable_groups", self.deformable_groups, 1)
        layout, kernel_layout, out_layout = (plain := self._plain()).layouts()
        channels = layout.canonical_shape("data", data)[1]
        sizes.quotient("channels of data", channels, self.deformable_groups)
        _, inputs, *kernel = kernel_layout.canonical_shape("weight", weight)
        rules.same_dim("weight", inputs, plain.per_group("data", channels), "input channels =")
        batch, _, *extents = out_layout.canonical_shape("", result := plain.infer(data, weight))
        moves = (batch, rules.product([2 * self.deformable_groups, *kernel]), *extents)
        rules.same_shape("offsets", offsets.shape, layout.stored_shape("offsets", moves))
        return result

    def multiply_adds(self, result: TensorType, *operands: TensorType) -> int:
        return self._plain().multiply_adds(result, operands[0], operands[2])

    def decompose(self, b: Builder, data: Value, offsets: Value, weight: Value) -> Value | None:
        images, offsets = (relaid(b, x, self.data_layout, "NCHW") for x in (data, offsets))
        if not all(map(is_number, images.shape[1:] + offsets.shape[1:] + weight.shape)):
            return None
        weight, plain = relaid(b, weight, self.kernel_layout, "OIHW"), self._plain()
        places = self._places(b, offsets.widened(), weight.type.sizes[2:])
        groups = split(b, images.widened(), 1, [self.deformable_groups, -1])
        taps = regrouped(b, _sampled(b, groups, *places), [[0], [1, 6, 2, 3], [4], [5]])
        filters = b.op("expand_dims", regrouped(b, weight, [[0], [1, 2, 3]]), axis=2, num_newaxis=2)
        product = make_operator(Conv2d, {"groups": self.groups, "out_dtype": self.out_dtype})
        result = b.op(product, taps.cast(data.dtype), filters)
        return relaid(b, result, "NCHW", plain.layouts()[2].text)

    def _places(self, b: Builder, offsets: Value, kernel: tuple[int, ...]) -> list[Value]:
        """The y and the x of each tap, as (N, groups, *kernel, *extents)."""
        moves, places = split(b, offsets, 1, [-1, *kernel, 2]), []
        for axis, (slide, taps) in enumerate(zip(self._plain().slides(), kernel)):
            starts = steps(b, offsets.type.sizes[2 + axis], slide.stride).along(4 + axis, 6)
            usual = starts + steps(b, taps, slide.dilation).along(2 + axis, 6) - slide.begin
            move = b.op("take", moves, b.literal(axis, DType.INT32), axis=4)
            places.append(usual.cast(move.dtype) + move)
        return places


def _sampled(b: Builder, groups: Value, y: Value, x: Value) -> Value:
    """Images (N, groups, C, H, W) at places (N, groups, ...), with C last."""
    height, width = groups.type.sizes[3:]
    # A row and a column of zeros are the neighbours of the last, and stand for all that is outside.
    framed = b.op("nn.pad", groups, pad_width=[(0, 0)] * 3 + [(0, 2)] * 2)
    pixels = regrouped(b, framed, [[0], [1], [3, 4], [2]])
    rows, columns, terms = _neighbours(b, y, height), _neighbours(b, x, width), []
    for (row, row_share), (column, column_share) in itertools.product(rows, columns):
        places = b.op("expand_dims", row * (width + 2) + column, axis=0)
        share = b.op("expand_dims", row_share * column_share, axis=-1)
        terms.append(b.op("gather_nd", pixels, places, batch_dims=2) * share)
    return sum(terms[1:], terms[0])


def _neighbours(b: Builder, place: Value, extent: int) -> list[tuple[Value, Value]]:
    """The two elements around a place on one axis, each with its share. NaN gives NaN shares."""
    is_outside = b.op("logical_or", place < 0, place >= extent)
    place = b.op("where", is_outside, extent, place)
    whole = b.op("floor", place)
    first, rest = whole.cast(DType.INT64), place - whole
    return [(first, 1 - rest), (first + 1, rest)]


@operator("nn.correlation")
class Correlation(Op):
    """FlowNet's comparison of the patches of two images, with a channel for each displacement.

    Displacements go up to `max_displacement` in steps of `stride2`, y before x, and patches of
    `kernel_size` move by `stride1`. Each result is the mean over a patch and all channels of the
    products, or without `is_multiply` of the absolute differences.
    """

    kernel_size: int = 1
    max_displacement: int = 1
    stride1: int = 1
    stride2: int = 1
    padding: tuple[int, ...] = (0, 0)
    is_multiply: bool = True
    layout: Literal["NCHW"] = "NCHW"

    fusion = Fusion.OUT
    precision = Precision.NEVER

    def _slides(self) -> list[Slide]:
        pool = MaxPool2d(
            pool_size=(1,), strides=(self.stride1,), padding=self.padding, layout="NCHW"
        )
        return pool.slides()

    @property
    def _displacements(self) -> int:
        """Along one axis."""
        return 2 * (self.max_displacement // self.stride2) + 1

    def infer(self, first: TensorType, second: TensorType) -> TensorType:
        rules.require_float("first", first)
        rules.require_rank("first", first, 4)
        rules.require_same_dtype("second", second, first)
        batch, _, *extents = rules.same_shape("second", second.shape, first.shape)
        for name, least in (("max_displacement", 0), ("stride1", 1), ("stride2", 1)):
            sizes.require_at_least(name, getattr(self, name), least)
        problem = f"expected an odd number of 1 or more, found {self.kernel_size}"
        rules.require(self.kernel_size > 0 and self.kernel_size % 2 == 1, "kernel_size", problem)
        span = 2 * self.max_displacement + self.kernel_size
        counts: list[Dim] = [s.positions(n, span) for s, n in zip(self._slides(), extents)]
        rules.require(0 not in counts, "first", f"expected room for a window of {span}")
        return first.with_shape((batch, self._displacements**2, *counts))

    def decompose(self, b: Builder, first: Value, second: Value) -> Value | None:
        if None in first.shape or first.shape != second.shape:
            return None  # the products would broadcast a size of 1
        if not all(map(is_number, first.shape[2:])):
            return None
        fixed, moving = (_padded(b, x.widened(), self._slides()) for x in (first, second))
        reach, count = self.max_displacement, self._displacements
        height, width = (size - 2 * reach for size in fixed.type.sizes[2:])
        fixed = b.op("nn.pad", fixed, pad_width=[(0, 0), (0, 0), *[(-reach, -reach)] * 2])
        spare = reach % self.stride2
        moving = b.op("nn.pad", moving, pad_width=[(0, 0), (0, 0), *[(-spare, -spare)] * 2])
        shifted = unfolded(b, moving, 3, count, width, self.stride2)
        fixed = b.op("expand_dims", fixed, axis=3)
        # One y at a time: all at once would take count^2 times the images' memory.
        rows = [
            self._compared(
                b, fixed, b.op("strided_slice", shifted, begin=y, end=y + height, axes=2)
            )
            for y in range(0, count * self.stride2, self.stride2)
        ]
        pixels = b.op("transpose", b.op("concatenate", rows, axis=2), axes=(0, 2, 1, 3))
        patches = b.op("nn.avg_pool2d", pixels, pool_size=self.kernel_size, strides=self.stride1)
        return patches.cast(first.dtype)

    def _compared(self, b: Builder, fixed: Value, moved: Value) -> Value:
        terms = fixed * moved if self.is_multiply else b.op("abs", fixed - moved)
        return b.op("mean", terms, axis=[1])
