"""Operators that cut axes into blocks and move the blocks to other axes."""

import math
from typing import Literal

from relaylite.ir.builder import Builder, Value
from relaylite.ir.dtypes import DType
from relaylite.ir.operator import Array, ArrayModule
from relaylite.ir.types import Dim, Shape, TensorType, is_number
from relaylite.ops import rules, sizes
from relaylite.ops.axes import regrouped, split
from relaylite.ops.padding import Pad, Widths, require_pairs
from relaylite.ops.registry import operator
from relaylite.ops.shapes import COPY, Moving
from relaylite.ops.windows import Layout, parse_layout


@operator("layout_transform")
class LayoutTransform(Moving):
    """Reorder axes that are named by letters, as from "NCHW" to "NHWC".

    In "NCHW4c" the channel is C * 4 + c. A last block that is not full is padded with zeros.
    """

    src_layout: str
    dst_layout: str

    def layouts(self) -> tuple[Layout, Layout]:
        letters = "".join(dict.fromkeys(filter(str.isupper, self.src_layout)))
        source = parse_layout("src_layout", self.src_layout, letters)
        return source, parse_layout("dst_layout", self.dst_layout, letters)

    def infer(self, data: TensorType) -> TensorType:
        source, target = self.layouts()
        shape = source.canonical_shape("data", data)
        whole = map(sizes.total, zip(shape, _missing(shape, target)))
        return data.with_shape(target.stored_shape("data", list(whole)))

    def compute(self, xp: ArrayModule, data: Array) -> Array:
        source, target = self.layouts()
        canonical = source.to_canonical(data)
        if any(missing := _missing(canonical.shape, target)):
            canonical = Pad(pad_width=tuple((0, n) for n in missing)).compute(xp, canonical)
        return target.from_canonical(canonical)

    def identity_by_shape(self, data: TensorType) -> int | None:
        return 0 if self.src_layout == self.dst_layout else None

    def decompose(self, b: Builder, data: Value) -> Value | None:
        source, target = self.layouts()
        shape = source.canonical_shape("data", data.type)
        checked = [data.shape[axis] for part in source.parts for axis in part[1:]]
        padded = [dim for dim, block in zip(shape, target.blocks) if block]
        if not all(map(is_number, checked + padded)):
            return None
        data = regrouped(b, data, source.parts)
        if any(missing := _missing(shape, target)):
            data = b.op(Pad, data, pad_width=[(0, count) for count in missing])
        for axis, block in reversed(list(enumerate(target.blocks))):
            data = split(b, data, axis, [-1, *block])
        return regrouped(b, data, [[axis] for axis in target.inverse])


def _missing(shape: Shape, layout: Layout) -> list[int]:
    """How many elements each axis lacks to fill its last block."""
    pairs = zip(shape, layout.blocks)
    return [-dim % math.prod(block) if block and is_number(dim) else 0 for dim, block in pairs]


class DepthAndSpace(Moving):
    block_size: int = 1
    layout: Literal["NCHW", "NHWC"] = "NCHW"

    def _layout(self) -> Layout:
        return parse_layout("layout", self.layout, "NCHW")

    def resized(self, channels: Dim, height: Dim, width: Dim) -> Shape:
        raise NotImplementedError

    def spread(self, data: Array) -> Array:
        """NCHW data with the blocks on axes of their own, in the order of the result."""
        raise NotImplementedError

    def cut(self, b: Builder, data: Value) -> tuple[Value, list[tuple[int, ...]]]:
        """NCHW data with the blocks on axes of their own, and the axes that make each new one."""
        raise NotImplementedError

    def infer(self, data: TensorType) -> TensorType:
        sizes.require_at_least("block_size", self.block_size, 1)
        batch, *image = self._layout().canonical_shape("data", data)
        return data.with_shape(self._layout().stored_shape("data", (batch, *self.resized(*image))))

    def compute(self, xp: ArrayModule, data: Array) -> Array:
        if data.size == 0:
            return data.reshape(self.result_shape(data))
        images = self._layout().to_canonical(data)
        shape = (images.shape[0], *self.resized(*images.shape[1:]))
        return self._layout().from_canonical(self.spread(images).reshape(shape))

    def identity_by_shape(self, data: TensorType) -> int | None:
        return 0 if self.block_size == 1 else None

    def decompose(self, b: Builder, data: Value) -> Value:
        layout = self._layout()
        blocks, groups = self.cut(b, regrouped(b, data, layout.parts))
        return regrouped(b, blocks, [groups[axis] for axis in layout.inverse])


@operator("nn.depth_to_space")
class DepthToSpace(DepthAndSpace):
    """Spread channels over blocks of pixels.

    With C channels in the result, "DCR" reads channel (row * block + column) * C + c, and "CRD"
    reads (c * block + row) * block + column.
    """

    mode: Literal["DCR", "CRD"] = "DCR"

    def resized(self, channels: Dim, height: Dim, width: Dim) -> Shape:
        pixels = (rules.product((dim, self.block_size)) for dim in (height, width))
        return sizes.quotient("data", channels, self.block_size**2), *pixels

    def spread(self, data: Array) -> Array:
        (batch, _, height, width), block = data.shape, self.block_size
        if self.mode == "DCR":
            return data.reshape(batch, block, block, -1, height, width).transpose(0, 3, 4, 1, 5, 2)
        return data.reshape(batch, -1, block, block, height, width).transpose(0, 1, 4, 2, 5, 3)

    def cut(self, b: Builder, data: Value) -> tuple[Value, list[tuple[int, ...]]]:
        block = self.block_size
        if self.mode == "DCR":
            return split(b, data, 1, [block, block, -1]), [(0,), (3,), (4, 1), (5, 2)]
        return split(b, data, 1, [-1, block, block]), [(0,), (1,), (4, 2), (5, 3)]


@operator("nn.space_to_depth")
class SpaceToDepth(DepthAndSpace):
    """Gather blocks of pixels into channels: the inverse of `nn.depth_to_space` with "DCR"."""

    mode: Literal["DCR", ""] = "DCR"

    def resized(self, channels: Dim, height: Dim, width: Dim) -> Shape:
        pixels = (sizes.quotient("data", dim, self.block_size) for dim in (height, width))
        return rules.product((channels, self.block_size**2)), *pixels

    def spread(self, data: Array) -> Array:
        (batch, channels, height, width), block = data.shape, self.block_size
        blocked = data.reshape(batch, channels, height // block, block, width // block, block)
        return blocked.transpose(0, 3, 5, 1, 2, 4)

    def cut(self, b: Builder, data: Value) -> tuple[Value, list[tuple[int, ...]]]:
        for axis in (3, 2):
            data = split(b, data, axis, [-1, self.block_size])
        return data, [(0,), (3, 5, 1), (2,), (4,)]


@operator("vision.yolo_reorg")
class YoloReorg(Moving):
    """Darknet's reorganisation of (N, C, H, W) into (N, C * s * s, H / s, W / s), for a stride s.

    It is `nn.space_to_depth` of the elements taken as (N, C / s / s, H * s, W * s), reshaped.
    """

    stride: int = 1

    def infer(self, data: TensorType) -> TensorType:
        rules.require_rank("data", data, 4)
        sizes.require_at_least("stride", self.stride, 1)
        sizes.quotient("data", data.shape[1], self.stride**2)
        return SpaceToDepth(block_size=self.stride).infer(data)

    def decompose(self, b: Builder, data: Value) -> Value | None:
        if not all(map(is_number, data.shape[1:])):
            return None
        if 0 in data.shape[1:]:
            return b.op(SpaceToDepth, data, block_size=self.stride)
        (_, _, height, width), step = data.type.sizes, self.stride
        spread = b.op("reshape", data, newshape=(COPY, -1, height * step, width * step))
        gathered = b.op(SpaceToDepth, spread, block_size=step)
        return b.op("reshape", gathered, newshape=(COPY, -1, height // step, width // step))


class BatchAndSpace(Moving):
    block_shape: tuple[int, ...] = (1, 1)

    def margins(self, subject: str, widths: Widths, rank: int, sign: int) -> Pad:
        """What adds `widths` to the spatial axes, or with a negative sign takes them off."""
        sizes.require_at_least("block_shape", self.block_shape, 1)
        require_pairs(subject, widths, len(self.block_shape), "of block_shape")
        for pair in widths:
            sizes.require_at_least(subject, pair, 0)
        signed = [(sign * before, sign * after) for before, after in widths]
        return Pad(pad_width=((0, 0), *signed, *[(0, 0)] * (rank - 1 - len(widths))))

    def blocks(self, data: TensorType) -> tuple[int, ...]:
        """The block's size on each axis after the first."""
        rules.require_min_rank("data", data, 1 + len(self.block_shape))
        return self.block_shape + (1,) * (data.rank - 1 - len(self.block_shape))

    def order(self, rank: int) -> list[int]:
        """From (batch, position, block, position, block, ..., rest) to (blocks, batch, ...)."""
        end = 1 + 2 * len(self.block_shape)
        rest = range(end, rank + len(self.block_shape))
        return [*range(2, end, 2), 0, *range(1, end, 2), *rest]


@operator("nn.space_to_batch_nd")
class SpaceToBatchNd(BatchAndSpace):
    """Pad the axes after the first, and move blocks of `block_shape` from them into the batch.

    The position within the block is the outer part of the new batch index.
    """

    paddings: Widths
    pad_value: float = 0.0

    def infer(self, data: TensorType) -> TensorType:
        blocks = self.blocks(data)
        batch, *padded = self.margins("paddings", self.paddings, data.rank, 1).infer(data).shape
        space = [sizes.quotient("data", dim, block) for dim, block in zip(padded, blocks)]
        return data.with_shape((rules.product((batch, *blocks)), *space))

    def compute(self, xp: ArrayModule, data: Array) -> Array:
        shape, end = self.result_shape(data), 1 + len(self.block_shape)
        if 0 in shape:
            return xp.empty(shape, data.dtype)
        pad = self.margins("paddings", self.paddings, data.ndim, 1)
        padded = pad.replace(pad_value=self.pad_value).compute(xp, data)
        space = [size for pair in zip(shape[1:], self.block_shape) for size in pair]
        blocked = padded.reshape(data.shape[0], *space, *shape[end:])
        return blocked.transpose(self.order(data.ndim)).reshape(shape)

    def decompose(self, b: Builder, data: Value) -> Value:
        pad, count = self.margins("paddings", self.paddings, data.rank, 1), len(self.block_shape)
        order = self.order(data.rank)
        data = b.op(pad, data, pad_value=self.pad_value)
        for axis in range(count, 0, -1):
            data = split(b, data, axis, [-1, self.block_shape[axis - 1]])
        return regrouped(b, data, [order[: count + 1], *[[axis] for axis in order[count + 1 :]]])


@operator("nn.batch_to_space_nd")
class BatchToSpaceNd(BatchAndSpace):
    """The inverse of `nn.space_to_batch_nd`, with `crops` in place of `paddings`."""

    crops: Widths

    def _uncropped(self, data: TensorType) -> TensorType:
        blocks = self.blocks(data)
        batch = sizes.quotient("data", data.shape[0], math.prod(blocks))
        return data.with_shape((batch, *map(rules.product, zip(data.shape[1:], blocks))))

    def infer(self, data: TensorType) -> TensorType:
        crop = self.margins("crops", self.crops, data.rank, -1)
        whole = self._uncropped(data)
        for dim, pair in zip(whole.shape[1:], self.crops):
            problem = f"expected to crop at most {dim}, found {list(pair)}"
            rules.require(not sizes.exceeds(sum(pair), dim), "crops", problem)
        return crop.infer(whole)

    def compute(self, xp: ArrayModule, data: Array) -> Array:
        shape, order = self.result_shape(data), self.order(data.ndim)
        if 0 in shape:
            return xp.empty(shape, data.dtype)
        blocked = data.reshape(*self.block_shape, shape[0], *data.shape[1:])
        moved = blocked.transpose([order.index(axis) for axis in range(len(order))])
        whole = moved.reshape(self._uncropped(TensorType(data.shape, DType.of(data))).sizes)
        kept = [slice(before, before + size) for (before, _), size in zip(self.crops, shape[1:])]
        return whole[(slice(None), *kept)]

    def decompose(self, b: Builder, data: Value) -> Value:
        count, blocks = len(self.block_shape), split(b, data, 0, [*self.block_shape, -1])
        space = [(count + 1 + axis, axis) for axis in range(count)]
        rest = [(axis,) for axis in range(2 * count + 1, blocks.rank)]
        whole = regrouped(b, blocks, [(count,), *space, *rest])
        return b.op(self.margins("crops", self.crops, data.rank, -1), whole)
