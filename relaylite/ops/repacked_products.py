"""Products whose weights TVM has rearranged for one processor's kernels."""

import math
from collections.abc import Sequence
from typing import ClassVar, Literal

from relaylite.ir.builder import Builder, Value
from relaylite.ir.dtypes import DType
from relaylite.ir.operator import Fusion, Op, OperandError, Precision, printed
from relaylite.ir.types import TensorType, Type
from relaylite.ops import rules, sizes
from relaylite.ops.blocks import LayoutTransform
from relaylite.ops.convolution import Conv, Conv2d
from relaylite.ops.matmul import Dense
from relaylite.ops.quantized_products import QnnDense
from relaylite.ops.registry import operator
from relaylite.ops.windows import parse_layout

_DEPTH_TILES = 4  # Arm's kernels take this many tiles of the inner axis at a time


def static_sizes(subject: str, tensor: TensorType, *ranks: int) -> tuple[int, ...]:
    """The sizes of weights whose shape says how they are arranged."""
    rules.require_rank(subject, tensor, *ranks)
    rules.require(tensor.is_static, subject, f"expected a static shape, found {tensor}")
    rules.require(0 not in tensor.shape, subject, f"expected no size of 0, found {tensor}")
    return tuple(map(int, tensor.sizes))


def relaid(b: Builder, data: Value, source: str, target: str) -> Value:
    if source == target:
        return data
    return b.op(LayoutTransform, data, src_layout=source, dst_layout=target)


class Repacked(Op):
    """A `plain` product of the data and of the weights as they were before they were packed."""

    out_dtype: DType | None = None

    fusion = Fusion.OUT
    precision = Precision.ALWAYS
    heavy = True

    def plain(self) -> Op:
        raise NotImplementedError

    def unpacked_shape(self, data: TensorType, weight: TensorType) -> Sequence[int]:
        """That of the weights which `plain` takes; OperandError if these cannot hold them."""
        raise NotImplementedError

    def unpacked(self, b: Builder, data: TensorType, weight: Value) -> Value:
        raise NotImplementedError

    def plain_type(self, data: TensorType, weight: TensorType, *others: Type) -> TensorType:
        unpacked = weight.with_shape(self.unpacked_shape(data, weight))
        result = self.plain().result_type(data, unpacked, *others)
        assert isinstance(result, TensorType)
        return result

    def infer(self, data: TensorType, weight: TensorType) -> TensorType:
        return self.plain_type(data, weight)

    def multiply_adds(self, result: TensorType, *operands: TensorType) -> int:
        data, weight, *others = operands
        unpacked = weight.with_shape(self.unpacked_shape(data, weight))
        return self.plain().multiply_adds(result, data, unpacked, *others)

    def decompose(self, b: Builder, data: Value, weight: Value, *others: Value) -> Value | None:
        return b.op(self.plain(), data, self.unpacked(b, data.type, weight), *others)


class RepackedDense(Repacked):
    units: int | None = printed(None)
    weight_layout: str = "NC"

    def _layout(self, weight: TensorType) -> str:
        """Old versions state none, and TVM goes by the shape alone."""
        blocks = static_sizes("weight", weight, 3, 4)[2:]
        layout = "NC" + "".join(f"{size}{axis}" for size, axis in zip(blocks, "nc"))
        problem = f'expected "{layout}" for {weight}, found "{self.weight_layout}"'
        rules.require(self.weight_layout in ("NC", "NK", layout), "weight_layout", problem)
        return layout

    def unpacked_shape(self, data: TensorType, weight: TensorType) -> Sequence[int]:
        layout = parse_layout("weight", self._layout(weight), "NC")
        return weight.with_shape(layout.canonical_shape("weight", weight)).sizes

    def unpacked(self, b: Builder, data: TensorType, weight: Value) -> Value:
        return relaid(b, weight, self._layout(weight.type), "NC")


@operator("nn.contrib_dense_pack")
class DensePack(RepackedDense):
    """`nn.dense` with weights in blocks: "NC8n" is (n / 8, k, 8), and "NC16n4c" also cuts k."""

    def plain(self) -> Op:
        return Dense(units=self.units, out_dtype=self.out_dtype)


@operator("qnn.contrib_dense_pack")
class QnnDensePack(RepackedDense):
    """`qnn.dense` with weights in blocks, as `nn.contrib_dense_pack` has them."""

    precision = Precision.NEVER

    def plain(self) -> Op:
        return QnnDense(units=self.units, out_dtype=self.out_dtype)

    def infer(  # type: ignore[override]
        self,
        data: TensorType,
        weight: TensorType,
        data_zero: TensorType,
        weight_zero: TensorType,
        data_scale: TensorType,
        weight_scale: TensorType,
    ) -> TensorType:
        return self.plain_type(data, weight, data_zero, weight_zero, data_scale, weight_scale)

    def literal_operands(self) -> tuple[int, ...]:
        return self.plain().literal_operands()


class RepackedConv(Repacked):
    strides: tuple[int, ...] = (1, 1)
    padding: tuple[int, ...] = (0, 0)
    dilation: tuple[int, ...] = (1, 1)
    groups: int = 1
    channels: int | None = None
    kernel_size: tuple[int, ...] | None = None
    data_layout: str = "NCHW"
    kernel_layout: str = "OIHW"
    out_layout: str = ""

    convolution: ClassVar[type[Conv]] = Conv2d

    def plain(self) -> Conv:
        """Its weights are in the canonical order."""
        shared = self.convolution.fields().keys() - {"kernel_layout"}
        return self.convolution(**{name: getattr(self, name) for name in shared})

    def stated_shape(self, data: TensorType) -> tuple[int, ...]:
        """The canonical shape of the weights, where padding or a transform hides it."""
        plain = self.plain()
        for name in ("channels", "kernel_size"):
            rules.require(bool(getattr(self, name)), name, "this attribute is required")
        rules.require(self.groups == 1, "groups", f"expected 1, found {self.groups}")
        inputs = plain.layouts()[0].canonical_shape("data", data)[1]
        kernel = plain.per_axis("kernel_size", self.kernel_size or ())
        return static_sizes("data", data.with_shape((self.channels, inputs, *kernel)), 4, 5)


class ConvOfBlocks(RepackedConv):
    def _layout(self, weight: TensorType) -> str:
        """Old versions leave `kernel_layout` as it was before the weights were packed."""
        blocks = static_sizes("weight", weight, 4, 5, 6, 7)[4:]
        if len(blocks) < 2 or not self.kernel_layout.isalpha():
            return self.kernel_layout
        return "OIHW" + "".join(f"{size}{axis}" for size, axis in zip(blocks, "ioi"))

    def unpacked_shape(self, data: TensorType, weight: TensorType) -> Sequence[int]:
        layout = parse_layout("kernel_layout", self._layout(weight), "OIHW")
        return weight.with_shape(layout.canonical_shape("weight", weight)).sizes

    def unpacked(self, b: Builder, data: TensorType, weight: Value) -> Value:
        return relaid(b, weight, self._layout(weight.type), "OIHW")


@operator("nn.contrib_conv2d_NCHWc")
class Conv2dNchwc(ConvOfBlocks):
    """`nn.conv2d` with channels in blocks: data such as "NCHW8c", and weights such as "OIHW8i8o".

    Integer weights may cut the input channels twice, as in "OIHW4i16o4i". If `kernel_layout`
    names no blocks, the weights' shape says which of the two forms they have.
    """


@operator("nn.contrib_depthwise_conv2d_NCHWc")
class DepthwiseConv2dNchwc(ConvOfBlocks):
    """`nn.contrib_conv2d_NCHWc` with a group for each input channel, and weights "OIHW1i8o"."""


def _tile_layout(dtype: DType, columns: int, depth: int) -> str:
    """A tile of bytes has its columns first."""
    is_bytes = dtype in (DType.INT8, DType.UINT8)
    return f"NK{columns}n{depth}k" if is_bytes else f"NK{depth}k{columns}n"


@operator("nn.contrib_conv2d_gemm_weight_transform")
class GemmWeightTransform(Op):
    """Weights (H, W, I, O) as a matrix of K = H * W * I by N = O, in tiles of `tile_K` by `tile_N`.

    The result is (N / tile_N, K / tile_K, tile_K, tile_N), with the last two swapped for 8-bit
    integers. Zeros fill N to whole tiles, and K to whole fours of them.
    """

    tile_N: int
    tile_K: int
    kernel_layout: Literal["HWIO"] = "HWIO"

    fusion = Fusion.OUT

    def decompose(self, b: Builder, weight: Value) -> Value:
        *inner, outputs = static_sizes("weight", weight.type, 4)
        for name in ("tile_N", "tile_K"):
            sizes.require_at_least(name, getattr(self, name), 1)
        spare = -math.prod(inner) % (_DEPTH_TILES * self.tile_K)
        matrix = b.op("reshape", weight, newshape=(-1, outputs))
        matrix = b.op("nn.pad", matrix, pad_width=[(0, spare), (0, 0)])
        return relaid(b, matrix, "KN", _tile_layout(weight.dtype, self.tile_N, self.tile_K))


@operator("nn.contrib_conv2d_gemm_without_weight_transform")
class GemmConv2d(RepackedConv):
    """`nn.conv2d` with weights from `nn.contrib_conv2d_gemm_weight_transform`.

    `channels` and `kernel_size` are required, and say which part of the weights is padding.
    """

    precision = Precision.FOLLOW

    def _layout(self, weight: TensorType) -> str:
        first, second = static_sizes("weight", weight, 4)[2:]
        tile = (first, second) if weight.dtype.size == 1 else (second, first)
        return _tile_layout(weight.dtype, *tile)

    def unpacked_shape(self, data: TensorType, weight: TensorType) -> Sequence[int]:
        outputs, *inner = shape = self.stated_shape(data)
        held = parse_layout("weight", self._layout(weight), "KN").canonical_shape("weight", weight)
        if any(map(sizes.exceeds, needed := (math.prod(inner), outputs), held)):
            problem = f"expected the tiles of a matrix of at least {needed}, found {weight}"
            raise OperandError("weight", problem)
        return shape

    def unpacked(self, b: Builder, data: TensorType, weight: Value) -> Value:
        outputs, inputs, height, width = self.stated_shape(data)
        matrix = relaid(b, weight, self._layout(weight.type), "KN")
        matrix = b.op("strided_slice", matrix, begin=(0, 0), end=(height * width * inputs, outputs))
        kernel = b.op("reshape", matrix, newshape=(height, width, inputs, outputs))
        return relaid(b, kernel, "HWIO", "OIHW")
