"""Operators that only the `lower.*` passes make."""

from typing import Literal

from relaylite.ir.dtypes import DType
from relaylite.ir.operator import Array, ArrayModule, Fusion
from relaylite.ir.scalar import CScalar
from relaylite.ir.types import TensorType
from relaylite.ops import rules
from relaylite.ops.activations import LogSoftmax, Softmax
from relaylite.ops.arrays import convert
from relaylite.ops.convolution import Conv2d
from relaylite.ops.registry import operator
from relaylite.ops.unary import Unary


@operator("lower.winograd_conv2d")
class WinogradConv2d(Conv2d):
    """`nn.conv2d`, to be computed in Winograd tiles of `tile` x `tile` results."""

    tile: Literal[2, 4] = 4


@operator("lower.softmax")
class RowSoftmax(Softmax):
    """`nn.softmax`, fused with what comes before it rather than with what comes after."""

    fusion = Fusion.REDUCE


@operator("lower.log_softmax")
class RowLogSoftmax(LogSoftmax):
    """`nn.log_softmax`, fused with what comes before it rather than with what comes after."""

    fusion = Fusion.REDUCE


@operator("lower.round_to")
class RoundTo(Unary):
    """Round float32 to the nearest value of a half-precision `dtype`, and keep it in float32."""

    dtype: DType

    def infer(self, data: TensorType) -> TensorType:
        rules.require(data.dtype is DType.FLOAT32, "data", f"expected float32, found {data.dtype}")
        rules.require(self.dtype.is_half, "dtype", "expected float16 or bfloat16")
        return data

    def compute(self, xp: ArrayModule, data: Array) -> Array:
        return convert(xp, convert(xp, data, self.dtype), DType.FLOAT32)

    def scalar(self, c: CScalar, data: str) -> str:
        return f"rl_to_{self.dtype}({data})"
