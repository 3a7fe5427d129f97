"""Convolutions whose weights TVM has transformed for Winograd's algorithm.

Along one axis, a tile of m results of a kernel g of r taps is A [(G g) * (B d)], where d is the
m + r - 1 elements under the tile. The three matrices follow from m + r - 2 points at which
polynomials are evaluated, and infinity. Transformed weights mean something only with TVM's points.
"""

import math
from collections.abc import Sequence
from functools import cache, reduce
from typing import Any, ClassVar, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from relaylite.ir.builder import Builder, Value
from relaylite.ir.operator import Fusion, Op, OperandError, Precision
from relaylite.ir.types import TensorType, is_number
from relaylite.ops import rules
from relaylite.ops.axes import regrouped
from relaylite.ops.convolution import Conv3d
from relaylite.ops.registry import operator
from relaylite.ops.repacked_products import RepackedConv, relaid, static_sizes
from relaylite.ops.windows import parse_layout

_TILES, _TAPS = range(2, 9), range(3, 8)
_SEVEN = (0, -1, 1, 1 / 2, -1 / 2, 2, -2)
_POINTS = {
    **{count: (0, -1, 1, 1 / 2, -2, -1 / 2)[:count] for count in range(3, 7)},
    **{count: (*_SEVEN, -1 / 4, 4, 3 / 4, -4 / 3, 1 / 4)[:count] for count in (7, 8, 9, 11, 12)},
    10: (*_SEVEN, -1 / 4, 3 / 4, -4 / 3),
    13: (*_SEVEN, -1 / 4, 4, 1 / 4, -3 / 4, 4 / 3, -4),
}
# How far stored weights may lie from a kernel's transform, in roundings of their greatest.
_MOST_ROUNDINGS = 4
_INVERSE_NOISE = 2.0**-40  # what finding the kernel adds, which only float64 is fine enough to show


class _Matrices(NamedTuple):
    result: NDArray[np.float64]  # A
    kernel: NDArray[np.float64]  # G
    data: NDArray[np.float64]  # B


@cache
def _along_axis(tile: int, taps: int) -> _Matrices:
    points = np.array(_POINTS[tile + taps - 2], "float64")

    def powers(count: int) -> NDArray[np.float64]:
        return np.vstack([np.vander(points, count, increasing=True), np.eye(count)[-1]])

    gaps = (points[:, None] - points + np.eye(len(points))).prod(axis=1)
    scales = np.array([abs(gaps[0]), *gaps[1:], 1])[:, None]
    # Rounding removes the inverse's noise from the many entries that are 0.
    data = np.round(np.linalg.inv(powers(tile + taps - 1)).T * scales, 14)
    return _Matrices(powers(tile).T, powers(taps) / scales, data)


def _matrices(tile: int, kernel: Sequence[int]) -> list[_Matrices]:
    """For each axis. A depth that differs from the height has tiles of one, and is left as is."""
    *depth, height, width = kernel
    rules.require(tile in _TILES, "tile_size", f"expected 2 to 8, found {tile}")
    problem = f"expected a height and an equal width of 3 to 7, found {list(kernel)}"
    rules.require(height == width and width in _TAPS, "kernel_size", problem)
    if not depth or depth == [height]:
        return [_along_axis(tile, taps) for taps in kernel]
    return [_Matrices(np.ones((1, *depth)), *[np.eye(depth[0])] * 2), *_matrices(tile, kernel[1:])]


def _over_all_axes(axes: Sequence[_Matrices]) -> _Matrices:
    """For tiles and kernels that are flattened in row-major order."""
    return _Matrices(*[reduce(np.kron, matrices) for matrices in zip(*axes)])


def _stored_order(kernel: Sequence[int]) -> str:
    return "HW" if len(kernel) == 2 else "DHW" if kernel[0] == kernel[1] else "HWD"


class WeightTransform(Op):
    tile_size: int

    fusion = Fusion.OUT
    precision = Precision.NEVER
    spatial: ClassVar[int]

    def decompose(self, b: Builder, weight: Value) -> Value:
        rules.require_float("weight", weight.type)
        outputs, inputs, *kernel = static_sizes("weight", weight.type, 2 + self.spatial)
        axes = _matrices(self.tile_size, kernel)
        rows = b.op("reshape", weight.widened(), newshape=(outputs * inputs, -1))
        moved = b.op("nn.dense", b.literal(_over_all_axes(axes).kernel, rows.dtype), rows)
        moved = b.op("reshape", moved, newshape=(*[len(a.kernel) for a in axes], outputs, inputs))
        canonical = "DHWOI"[-moved.rank :]
        return relaid(b, moved.cast(weight.dtype), canonical, _stored_order(kernel) + "OI")


@operator("nn.contrib_conv2d_winograd_weight_transform")
class WinogradWeightTransform2d(WeightTransform):
    """Weights (O, I, r, r) as (a, a, O, I), where a = `tile_size` + r - 1.

    `tile_size` is 2 to 8, and r is 3 to 7.
    """

    spatial = 2


@operator("nn.contrib_conv3d_winograd_weight_transform")
class WinogradWeightTransform3d(WeightTransform):
    """Weights (O, I, r, r, r) as (a, a, a, O, I), or with another depth d as (a, a, d, O, I)."""

    spatial = 3


class TransformedConv(RepackedConv):
    """A convolution with strides and dilations of 1, in tiles."""

    tile_size: int

    precision = Precision.NEVER

    def channel_order(self, data: TensorType, weight: TensorType) -> str:
        """The end of the weights' layout, after their spatial axes."""
        return "OI"

    def _layout(self, data: TensorType, weight: TensorType) -> str:
        return _stored_order(self.stated_shape(data)[2:]) + self.channel_order(data, weight)

    def unpacked_shape(self, data: TensorType, weight: TensorType) -> Sequence[int]:
        outputs, inputs, *_ = shape = self.stated_shape(data)
        rules.require_float("data", data)
        for name in ("strides", "dilation"):
            rules.require(set(getattr(self, name)) == {1}, name, "expected 1 on every axis")
        if weight.shape != (outputs, inputs, 8, 8):  # NNPACK's form, which only running refuses
            self._require_transformed(data, weight)
        return shape

    def _require_transformed(self, data: TensorType, weight: TensorType) -> None:
        outputs, inputs, *kernel = self.stated_shape(data)
        extents = [len(axis.kernel) for axis in _matrices(self.tile_size, kernel)]
        canonical = "DHWOI"[-2 - len(kernel) :]
        layout = parse_layout("weight", self._layout(data, weight), canonical)
        stored = layout.stored_shape("weight", (*extents, outputs, inputs))
        rules.same_shape("weight", weight.shape, stored)

    def _by_element(self, b: Builder, data: TensorType, weight: Value) -> Value:
        """The weights as (elements of a transformed tile, O, I)."""
        try:
            self._require_transformed(data, weight.type)
        except OperandError:
            raise OperandError("weight", "these are NNPACK's, which cannot be run") from None
        outputs, inputs, *kernel = self.stated_shape(data)
        moved = relaid(b, weight, self._layout(data, weight.type), "DHWOI"[-2 - len(kernel) :])
        return b.op("reshape", moved, newshape=(-1, outputs, inputs))

    def kernel_of(self, data: TensorType, weight: NDArray[Any]) -> NDArray[Any] | None:
        """The weights of `plain`, or None if these are the transform of none."""
        shape, type = self.stated_shape(data), data.with_shape(weight.shape)
        if weight.shape == (*shape[:2], 8, 8):
            return None
        layout = parse_layout("weight", self._layout(data, type), "DHWOI"[-len(shape) :])
        transform = _over_all_axes(_matrices(self.tile_size, shape[2:])).kernel
        stored = layout.to_canonical(weight).reshape(len(transform), -1).astype("float64")
        with np.errstate(all="ignore"):
            kernel = np.linalg.pinv(transform) @ stored
            step = max(float(np.spacing(weight.dtype.type(1))), _INVERSE_NOISE)
            room = _MOST_ROUNDINGS * step * (np.abs(transform) @ np.abs(kernel)).max(axis=0)
            fits = (np.abs(transform @ kernel - stored) <= room).all()
        return kernel.T.reshape(shape).astype(weight.dtype) if fits else None

    def decompose(self, b: Builder, data: Value, weight: Value, *others: Value) -> Value | None:
        plain, result = self.plain(), self.plain_type(data.type, weight.type)
        layout, _, out_layout = plain.layouts()
        extents = result.with_shape(out_layout.canonical_shape("", result)).sizes[2:]
        if not all(map(is_number, extents)):
            return None
        weights, dtype = self._by_element(b, data.type, weight), result.dtype
        canonical = "NC" + "DHW"[-plain.spatial :]
        images = relaid(b, data, layout.text, canonical).cast(dtype).widened()
        tiled = self._in_tiles(b, images, weights.cast(dtype).widened(), extents)
        return relaid(b, tiled.cast(dtype), canonical, out_layout.text)

    def _in_tiles(self, b: Builder, data: Value, weights: Value, extents: Sequence[int]) -> Value:
        """Winograd's algorithm itself, on the canonical layout."""
        plain, (elements, outputs, inputs) = self.plain(), weights.type.sizes
        axes = _matrices(self.tile_size, plain.per_axis("kernel_size", self.kernel_size or ()))
        whole, tile = _over_all_axes(axes), [len(axis.result) for axis in axes]
        counts = [max(-(-extent // size), 1) for extent, size in zip(extents, tile)]
        begins, ends = zip(*plain.pads())
        ends = tuple(end + n * m - size for end, n, m, size in zip(ends, counts, tile, extents))
        filters = b.literal(whole.data.reshape(-1, 1, *[len(a.data) for a in axes]), data.dtype)
        planes = b.op("expand_dims", b.op("reshape", data, newshape=(-3, -2)), axis=1)
        spectra = b.op(self.convolution, planes, filters, strides=tile, padding=begins + ends)
        spectra = b.op("reshape", spectra, newshape=(-1, inputs, elements, math.prod(counts)))
        spectra = regrouped(b, spectra, [[2], [0, 3], [1]])
        products = b.op("nn.batch_matmul", spectra, weights, transpose_b=True)
        tiles = b.op(
            "nn.dense", regrouped(b, products, [[1, 2], [0]]), b.literal(whole.result, data.dtype)
        )
        tiles = b.op("reshape", tiles, newshape=(-1, *counts, outputs, *tile))
        spatial = range(1, 1 + len(axes))
        joined = regrouped(
            b, tiles, [[0], [spatial.stop], *[[a, a + spatial.stop] for a in spatial]]
        )
        within = [axis + 1 for axis in spatial]
        return b.op("strided_slice", joined, begin=[0] * len(axes), end=extents, axes=within)


@operator("nn.contrib_conv2d_winograd_without_weight_transform")
class TransformedConv2d(TransformedConv):
    """`nn.conv2d` with weights from `nn.contrib_conv2d_winograd_weight_transform`.

    `channels` and `kernel_size` are required, and strides and dilations are 1. TVM's schedules
    [differ in the order of O and I](dumps.md#after-tvms-optimiser). Where the shape does not show
    it, `weight_layout` does, which TVM lacks; by default O is first only for channels last.
    """

    weight_layout: Literal["", "HWOI", "HWIO"] = ""

    def _is_ambiguous(self, data: TensorType, weight: TensorType) -> bool:
        return not self.weight_layout and weight.rank == 4 and weight.shape[2] == weight.shape[3]

    def channel_order(self, data: TensorType, weight: TensorType) -> str:
        first, *_, last = static_sizes("weight", weight, 4, 5)[2:]
        if weight.rank == 5:  # Adreno's schedules also put the data in blocks, and Arm's do not
            return f"{'OI' if self.data_layout.isalpha() else 'IO'}{last}o"
        if self._is_ambiguous(data, weight):
            return "OI" if self.data_layout == "NHWC" else "IO"
        return self.weight_layout[2:] or ("OI" if first == self.channels else "IO")

    def caveat(self, data: TensorType, weight: TensorType) -> str | None:
        if self.data_layout != "NHWC" or not self._is_ambiguous(data, weight):
            return None
        guess = "its weights are taken to be (H, W, O, I), as TVM's auto-schedulers leave them"
        return f'{guess}; after AutoTVM for CUDA or Adreno, add weight_layout="HWIO"'


@operator("nn.contrib_conv3d_winograd_without_weight_transform")
class TransformedConv3d(TransformedConv):
    """`nn.conv3d` with weights from `nn.contrib_conv3d_winograd_weight_transform`."""

    convolution, data_layout, kernel_layout = Conv3d, "NCDHW", "OIDHW"
    strides = dilation = (1, 1, 1)
    padding = (0, 0, 0)
