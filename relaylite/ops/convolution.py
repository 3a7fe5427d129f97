"""Convolutions and transposed convolutions, in one to three dimensions."""

import itertools
import math
from collections.abc import Iterator, Sequence

from relaylite.ir.dtypes import DType
from relaylite.ir.operator import Array, ArrayModule, OperandError, require_allocatable
from relaylite.ir.types import Dim, Shape, TensorType, Type, is_number
from relaylite.ops import rules, sizes
from relaylite.ops.arrays import for_sum_of
from relaylite.ops.matmul import Product, multiply_matrices
from relaylite.ops.registry import operator
from relaylite.ops.windows import Layout, Slide, Windowed

# How many elements of unfolded windows exist at a time.
_PATCH_ELEMENTS = 1 << 22


def _positions(tensor: TensorType, layout: Layout) -> int:
    """The elements of one channel."""
    batch, _, *extents = tensor.with_shape(layout.canonical_shape("", tensor)).sizes
    return batch * math.prod(extents)


class Convolution(Product, Windowed):
    """What plain and transposed convolutions share. Subclasses see NC... and OI... shapes only."""

    groups: int = 1
    channels: int | None = None
    kernel_size: tuple[int, ...] | None = None
    data_layout: str
    kernel_layout: str
    out_layout: str = ""

    def layouts(self) -> tuple[Layout, Layout, Layout]:
        """Those of the data, the weights and the result, relative to NC..., OI... and NC...."""
        return (
            self.read_layout("data_layout", self.data_layout),
            self.read_layout("kernel_layout", self.kernel_layout, "OI"),
            self.read_layout("out_layout", self.out_layout or self.data_layout),
        )

    def out_channels(self, channels: Dim, outputs: Dim, inputs: Dim) -> Dim:
        """From the channels of the data, and the O and I sizes of the weights."""
        raise NotImplementedError

    def out_extent(self, axis: int, slide: Slide, extent: Dim, taps: Dim) -> Dim:
        raise NotImplementedError

    def weight_channels(self, channels: Dim) -> Shape:
        """The O and I sizes of weights for data with so many channels."""
        raise NotImplementedError

    def convolve(self, xp: ArrayModule, data: Array, weight: Array, shape: Sequence[int]) -> Array:
        """The result, whose shape is given. Nothing is empty."""
        raise NotImplementedError

    def per_group(self, subject: str, channels: Dim) -> Dim:
        sizes.require_at_least("groups", self.groups, 1)
        return sizes.quotient(f"channels of {subject}", channels, self.groups)

    def out_shape(self, data: Shape, weight: Shape) -> Shape:
        """The canonical shape of the result, from those of the operands."""
        kernel = weight[2:]
        if self.kernel_size is not None:
            stated = self.per_axis("kernel_size", self.kernel_size)
            kernel = tuple(
                rules.same_dim("weight", found, size, "kernel_size")
                for found, size in zip(kernel, stated)
            )
        rules.require(0 not in kernel, "weight", "expected a kernel size of 1 or more, found 0")
        channels = self.out_channels(data[1], weight[0], weight[1])
        if self.channels is not None:
            sizes.require_at_least("channels", self.channels, 0)
            channels = rules.same_dim("weight", channels, self.channels, "channels =")
        self.per_group("weight", channels)
        axes = enumerate(zip(self.slides(), data[2:], kernel))
        return (data[0], channels, *(self.out_extent(axis, *rest) for axis, rest in axes))

    def infer(self, data: TensorType, weight: TensorType) -> TensorType:
        data_layout, kernel_layout, out_layout = self.layouts()
        shape = self.out_shape(
            data_layout.canonical_shape("data", data),
            kernel_layout.canonical_shape("weight", weight),
        )
        dtype = self.result_dtype(data, weight, "weight")
        return TensorType(out_layout.stored_shape("out_layout", shape), dtype)

    def multiply_adds(self, result: TensorType, data: TensorType, weight: TensorType) -> int:
        """Each weight is used at each position of the result, on padding too."""
        return _positions(result, self.layouts()[2]) * math.prod(weight.sizes)

    def infer_operands(self, operands: Sequence[Type | None]) -> Sequence[Type | None]:
        match operands:
            case [TensorType() as data, None, *rest] if self.kernel_size and self.channels:
                data_layout, kernel_layout, _ = self.layouts()
                channels = self.weight_channels(data_layout.canonical_shape("data", data)[1])
                shape = (*channels, *self.per_axis("kernel_size", self.kernel_size))
                if self.channels > 0:
                    weight = data.with_shape(kernel_layout.stored_shape("kernel_layout", shape))
                    return [data, weight, *rest]
        return operands

    def compute(self, xp: ArrayModule, data: Array, weight: Array) -> Array:
        data_layout, kernel_layout, out_layout = self.layouts()
        data, weight = self.factors(xp, data, weight)
        data, weight = data_layout.to_canonical(data), kernel_layout.to_canonical(weight)
        shape = [dim for dim in self.out_shape(data.shape, weight.shape) if is_number(dim)]
        if 0 in shape or not data.size:
            return out_layout.from_canonical(xp.zeros(shape, data.dtype))
        return out_layout.from_canonical(self.convolve(xp, data, weight, shape))


def _taps(kernel: Sequence[int]) -> Iterator[tuple[int, ...]]:
    return itertools.product(*map(range, kernel))


class Conv(Convolution):
    """Cross-correlation with weights (O, I/groups, ...), in the order of `kernel_layout`."""

    def out_channels(self, channels: Dim, outputs: Dim, inputs: Dim) -> Dim:
        each = self.per_group("data", channels)
        could_be_depthwise = self.groups > 1 and all(
            dim == self.groups or not is_number(dim) for dim in (channels, outputs)
        )
        if not could_be_depthwise:
            rules.same_dim("weight", inputs, each, "input channels (of a group) =")
            return outputs
        # In the depthwise form the I axis holds a channel multiplier.
        if inputs == 1 or (is_number(channels) and is_number(outputs)):
            return rules.product([outputs, inputs])
        return None

    def is_depthwise(self, data: TensorType) -> bool:
        """Whether the type shows that each input channel is a group of its own."""
        return self.layouts()[0].canonical_shape("data", data)[1] == self.groups > 1

    def out_extent(self, axis: int, slide: Slide, extent: Dim, taps: Dim) -> Dim:
        return slide.positions(extent, taps)

    def weight_channels(self, channels: Dim) -> Shape:
        return self.channels, self.per_group("data", channels)

    def convolve(self, xp: ArrayModule, data: Array, weight: Array, shape: Sequence[int]) -> Array:
        windows = _windows(xp, data, self.slides(), weight.shape[2:], shape[2:])
        filters = weight.reshape(self.groups, shape[1] // self.groups, -1)
        if data.shape[1] == self.groups > 1:
            return _depthwise(xp, windows, filters, weight.shape[2:]).reshape(shape)
        return _by_matmul(xp, windows, filters, shape)


def _windows(
    xp: ArrayModule, data: Array, slides: list[Slide], kernel: Sequence[int], extents: Sequence[int]
) -> Array:
    """A view (N, C, *kernel, *extents) of the padded data."""
    if any(slide.begin or slide.end for slide in slides):
        padded = [slide.begin + extent + slide.end for slide, extent in zip(slides, data.shape[2:])]
        require_allocatable(TensorType((*data.shape[:2], *padded), DType.of(data)))
        data = xp.pad(data, [(0, 0), (0, 0), *((slide.begin, slide.end) for slide in slides)])
    # A step that is never taken may be too large for a stride in bytes.
    steps = list(zip(slides, data.shape[2:], data.strides[2:]))
    taps = [min(slide.dilation, extent) * stride for slide, extent, stride in steps]
    moves = [min(slide.stride, extent) * stride for slide, extent, stride in steps]
    shape = (*data.shape[:2], *kernel, *extents)
    return xp.lib.stride_tricks.as_strided(data, shape, (*data.strides[:2], *taps, *moves))


def _depthwise(xp: ArrayModule, windows: Array, filters: Array, kernel: Sequence[int]) -> Array:
    """(N, C, multiplier, ...), from filters (C, multiplier, taps)."""
    filters = filters.reshape(*filters.shape, *(1,) * len(kernel))
    terms = (
        windows[(slice(None), slice(None), None, *tap)] * filters[:, :, number]
        for number, tap in enumerate(_taps(kernel))
    )
    result = for_sum_of(filters.shape[2], next(terms))
    for term in terms:
        xp.add(result, term, out=result)
    return result


def _by_matmul(xp: ArrayModule, windows: Array, filters: Array, shape: Sequence[int]) -> Array:
    """Unfold a few images, or a few rows of one, and multiply by filters (groups, O, depth)."""
    batch, channels, height, *rest = shape
    groups, _, depth = filters.shape
    rows = max(1, _PATCH_ELEMENTS // (groups * depth * math.prod(rest)))
    images = max(1, rows // height)

    def block(image: int, row: int) -> Array:
        patches = windows[image : image + images, ..., row : row + rows, *[slice(None)] * len(rest)]
        count = patches.shape[0]
        products = multiply_matrices(xp, filters, patches.reshape(count, groups, depth, -1))
        return products.reshape(count, channels, -1, *rest)

    if images >= batch and rows >= height:
        return block(0, 0)
    result = xp.empty(shape, windows.dtype)
    for image, row in itertools.product(range(0, batch, images), range(0, height, rows)):
        result[image : image + images, :, row : row + rows] = block(image, row)
    return result


@operator("nn.conv1d")
class Conv1d(Conv):
    """`nn.conv2d` over one spatial axis."""

    spatial, data_layout, kernel_layout = 1, "NCW", "OIW"
    padding = (0, 0)


@operator("nn.conv2d")
class Conv2d(Conv):
    """Cross-correlation with weights (O, I/groups, H, W), in the order of `kernel_layout`.

    `padding` has one value, one for each axis, or all the beginnings and then all the ends. Where
    groups = input channels = O > 1, the I axis may hold a multiplier m instead: output channel
    o * m + i uses `weight[o, i]`. `channels` and `kernel_size` have to agree with the weights.
    """

    spatial, data_layout, kernel_layout = 2, "NCHW", "OIHW"
    strides = dilation = (1, 1)
    padding = (0, 0)


@operator("nn.conv3d")
class Conv3d(Conv):
    """`nn.conv2d` over three spatial axes."""

    spatial, data_layout, kernel_layout = 3, "NCDHW", "OIDHW"
    strides = dilation = (1, 1, 1)
    padding = (0, 0, 0)


class ConvTranspose(Convolution):
    """Each element adds its product with the kernel to a window of the result."""

    output_padding: tuple[int, ...] = (0,)

    may_crop = True

    def multiply_adds(self, result: TensorType, data: TensorType, weight: TensorType) -> int:
        return _positions(data, self.layouts()[0]) * math.prod(weight.sizes)

    def extras(self) -> tuple[int, ...]:
        """`output_padding` for each axis. Over one axis, TVM ignores a second entry."""
        has_spare = self.spatial == 1 and len(self.output_padding) == 2
        stated = self.output_padding[:1] if has_spare else self.output_padding
        return self.per_axis("output_padding", stated, least=0)

    def out_channels(self, channels: Dim, outputs: Dim, inputs: Dim) -> Dim:
        self.per_group("data", rules.same_dim("weight", inputs, channels, "input channels ="))
        return rules.product([outputs, self.groups])

    def out_extent(self, axis: int, slide: Slide, extent: Dim, taps: Dim) -> Dim:
        extra = self.extras()[axis]
        if not is_number(taps):
            return None
        growth = slide.span(taps) - slide.begin - slide.end + extra
        if not is_number(extent):
            return extent if slide.stride == growth == 1 else None
        if (size := (extent - 1) * slide.stride + growth) < 0:
            raise OperandError("padding", f"expected it to leave a size of 0 or more, found {size}")
        return size

    def weight_channels(self, channels: Dim) -> Shape:
        return self.per_group("weight", self.channels), channels

    def convolve(self, xp: ArrayModule, data: Array, weight: Array, shape: Sequence[int]) -> Array:
        (batch, _, *extents), (outputs, _, *kernel) = data.shape, weight.shape
        columns = data.reshape(batch, self.groups, -1, math.prod(extents))
        filters = weight.reshape(outputs, self.groups, columns.shape[2], -1).transpose(3, 1, 0, 2)
        axes = list(zip(self.slides(), extents, shape[2:]))
        result = for_sum_of(math.prod(kernel), xp.zeros(shape, data.dtype))
        for tap, matrices in zip(_taps(kernel), xp.ascontiguousarray(filters)):
            sources, targets = zip(*(slide.reach(t, n, m) for t, (slide, n, m) in zip(tap, axes)))
            products = multiply_matrices(xp, matrices, columns).reshape(*shape[:2], *extents)
            part = result[(..., *targets)]
            xp.add(part, products[(..., *sources)], out=part)
        return result


@operator("nn.conv1d_transpose")
class Conv1dTranspose(ConvTranspose):
    """`nn.conv2d_transpose` over one spatial axis."""

    spatial, data_layout, kernel_layout = 1, "NCW", "IOW"


@operator("nn.conv2d_transpose")
class Conv2dTranspose(ConvTranspose):
    """The transpose of `nn.conv2d`, with weights (I, O/groups, H, W) in `kernel_layout`'s order.

    An extent n becomes (n - 1) * stride + the dilated kernel - both paddings + `output_padding`.
    """

    spatial, data_layout, kernel_layout = 2, "NCHW", "IOHW"
    strides = dilation = (1, 1)
    padding = output_padding = (0, 0)


@operator("nn.conv3d_transpose")
class Conv3dTranspose(ConvTranspose):
    """`nn.conv2d_transpose` over three spatial axes."""

    spatial, data_layout, kernel_layout = 3, "NCDHW", "IODHW"
    strides = dilation = (1, 1, 1)
    padding = output_padding = (0, 0, 0)
