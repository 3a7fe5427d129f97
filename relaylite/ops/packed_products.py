"""Products by weights of a few bits, which are packed into bytes and scaled in blocks."""

import math
from typing import Literal

from relaylite.ir.builder import Builder, Value
from relaylite.ir.dtypes import DType
from relaylite.ir.operator import Array, ArrayModule, Fusion, Op, Precision, printed
from relaylite.ir.types import TensorType, is_number
from relaylite.ops import rules
from relaylite.ops.matmul import Dense
from relaylite.ops.registry import operator

DATA_BLOCK = 32  # the elements of a row that share a scale, where rows are quantized


class PackedProduct(Op):
    """Float data by the transpose of weights that are (codes - zeros) * scales."""

    bits: Literal[2, 4, 8] = printed(4)

    fusion = Fusion.OUT
    precision = Precision.NEVER
    heavy = True

    def block_of(self, codes: TensorType) -> int:
        return codes.sizes[2] * 8 // self.bits

    def infer(
        self, data: TensorType, codes: TensorType, scales: TensorType, zeros: TensorType
    ) -> TensorType:
        rules.require_float("data", data)
        rules.require(data.rank > 0, "data", "expected 1 or more axes, found a scalar")
        rules.require_dtype("codes", codes, DType.UINT8)
        rules.require_rank("codes", codes, 3)
        is_static = all(
            x.is_static for x in (codes, scales, zeros, data.with_shape(data.shape[-1:]))
        )
        rules.require(is_static, "", "expected static sizes, but for the leading ones of the data")
        rules.require(0 not in codes.shape, "codes", "expected no empty axis")
        (units, blocks, _), block = codes.sizes, self.block_of(codes)
        depth = data.with_shape(data.shape[-1:]).sizes[0]
        problem = f"expected rows that end in the last of {blocks} blocks of {block}, found {depth}"
        rules.require((blocks - 1) * block < depth <= blocks * block, "data", problem)
        rules.require_same_dtype("scales", scales, data)
        rules.require_dtype("zeros", zeros, DType.UINT8, data.dtype)
        rules.same_shape("scales", scales.shape, (units, blocks))
        rules.same_shape("zeros", zeros.shape, (units, blocks) if zeros.rank else ())
        return data.with_shape((*data.shape[:-1], units))

    def multiply_adds(self, result: TensorType, data: TensorType, *packed: TensorType) -> int:
        return math.prod(data.sizes) * result.sizes[-1]

    def weights(self, xp: ArrayModule, codes: Array, scales: Array, zeros: Array) -> Array:
        """(units, depth) floats, in whole blocks."""
        parts = [codes >> shift & (1 << self.bits) - 1 for shift in range(0, 8, self.bits)]
        steps = xp.stack(parts, -1).reshape(*scales.shape, -1).astype(scales.dtype)
        steps -= zeros[..., None].astype(scales.dtype)
        return (steps * scales[..., None]).reshape(len(codes), -1)

    def compute(self, xp: ArrayModule, data: Array, *packed: Array) -> Array:
        return Dense().compute(xp, data, self.weights(xp, *packed)[:, : data.shape[-1]])


@operator("qnn.dense_nbits")
class QnnDenseNbits(PackedProduct):
    """`nn.dense` by weights that are (codes - zeros) * scales, as in ONNX Runtime's `MatMulNBits`.

    `codes` is (units, blocks, bytes), and each byte holds 8 / `bits` of them from its low bits up.
    `scales` is (units, blocks), and so is `zeros` unless it is a scalar. `may_quantize_data` lets
    -O2 round the data to 8 bits, in blocks that each have a scale.
    """

    may_quantize_data: bool = False

    # Else they would be derived from the decomposition, which checks less.
    infer, compute = PackedProduct.infer, PackedProduct.compute

    def decompose(
        self, b: Builder, data: Value, codes: Value, scales: Value, zeros: Value
    ) -> Value | None:
        if not (codes.type.is_static and is_number(data.shape[-1])):
            return None
        (units, blocks, _), real = codes.type.sizes, data.widened()
        if self.bits < 8:
            shifted = [b.op("right_shift", codes, n) for n in range(0, 8, self.bits)]
            parts = [b.op("bitwise_and", part, (1 << self.bits) - 1) for part in shifted]
            codes = b.op("reshape", b.op("stack", parts, axis=-1), newshape=(units, blocks, -1))
        zeros, scales = (b.op("expand_dims", x, axis=-1).cast(real.dtype) for x in (zeros, scales))
        weights = b.op("reshape", (codes.cast(real.dtype) - zeros) * scales, newshape=(units, -1))
        if weights.shape[1] != data.shape[-1]:
            weights = b.op("strided_slice", weights, begin=[0], end=data.shape[-1:], axes=[1])
        return b.op(Dense, real, weights).cast(data.dtype)


@operator("lower.dense_of_bytes")
class DenseOfBytes(PackedProduct):
    """`qnn.dense_nbits` of data in which each 32 elements are rounded to 127ths of the greatest."""

    def compute(self, xp: ArrayModule, data: Array, *packed: Array) -> Array:
        *leading, depth = data.shape
        blocks = -(-depth // DATA_BLOCK)
        padded = xp.pad(data, [(0, 0)] * len(leading) + [(0, -depth % DATA_BLOCK)])
        by_block = padded.reshape(*leading, blocks, DATA_BLOCK)
        step = xp.abs(by_block).max(-1, keepdims=True) / 127
        steps = xp.clip(xp.rint(by_block / xp.where(step == 0, 1, step)), -127, 127)
        return super().compute(xp, (steps * step).reshape(padded.shape)[..., :depth], *packed)
