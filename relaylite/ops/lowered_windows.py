"""Windows that do the work of the operator before them, whose result then needs no memory."""

from relaylite.ir.dtypes import DType
from relaylite.ir.operator import Array, ArrayModule
from relaylite.ir.types import TensorType
from relaylite.ops import rules
from relaylite.ops.constructors import filled, number
from relaylite.ops.convolution import Conv
from relaylite.ops.lowered_integers import BYTES
from relaylite.ops.pooling import AvgPool
from relaylite.ops.registry import operator


@operator("lower.filled_conv2d")
class FilledConv2d(Conv):
    """`nn.conv2d` whose padding holds the whole number `fill`, and not 0."""

    fill: int = 0

    spatial, data_layout, kernel_layout = 2, "NCHW", "OIHW"
    strides = dilation = (1, 1)
    padding = (0, 0)

    def infer(self, data: TensorType, weight: TensorType) -> TensorType:
        rules.require_dtype("data", data, *BYTES)
        low, high = data.dtype.bounds
        rules.require(low <= self.fill <= high, "fill", f"expected {data.dtype}, found {self.fill}")
        return super().infer(data, weight)

    def compute(self, xp: ArrayModule, data: Array, weight: Array) -> Array:
        layout, pads = self.layouts()[0], self.pads()
        data = layout.to_canonical(data)
        extents = [size + sum(pad) for size, pad in zip(data.shape[2:], pads)]
        whole = filled(xp, (*data.shape[:2], *extents), number(xp, self.fill), DType.of(data))
        whole[(..., *[slice(pad[0], pad[0] + n) for n, pad in zip(data.shape[2:], pads)])] = data
        return Conv.compute(self.replace(padding=(0, 0)), xp, layout.from_canonical(whole), weight)


@operator("lower.doubled_avg_pool2d")
class DoubledAvgPool2d(AvgPool):
    """`nn.avg_pool2d` of twice some bytes, as int16. The extra bit lets the result be rounded."""

    spatial, layout = 2, "NCHW"
    strides = dilation = (1, 1)
    padding = (0, 0)

    def infer(self, data: TensorType) -> TensorType:
        rules.require_dtype("data", data, *BYTES)
        return super().infer(data).with_dtype(DType.INT16)

    def pool(self, xp: ArrayModule, data: Array, sizes: tuple[int, ...]) -> Array:
        return super().pool(xp, 2 * data, sizes)
