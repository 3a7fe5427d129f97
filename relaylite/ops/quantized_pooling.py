"""Pools of quantized tensors."""

from relaylite.ir.builder import Builder, Value
from relaylite.ir.dtypes import DType
from relaylite.ir.operator import Fusion
from relaylite.ir.types import TensorType
from relaylite.ops.pooling import AvgPool2d
from relaylite.ops.quantization import (
    QnnRequantize,
    Quantized,
    require_parameters,
    require_quantized,
)
from relaylite.ops.quantized_steps import saturated
from relaylite.ops.registry import operator


@operator("qnn.avg_pool2d")
class QnnAvgPool2d(Quantized):
    """`nn.avg_pool2d` of the data requantized to int32, and then saturated.

    So the average is truncated, and as in TVM padding that counts is the integer 0, not the zero.
    """

    pool_size: tuple[int, ...]
    strides: tuple[int, ...] = (1, 1)
    dilation: tuple[int, ...] = (1, 1)
    padding: tuple[int, ...] = (0, 0)
    layout: str = "NCHW"
    out_layout: str = ""
    ceil_mode: bool = False
    count_include_pad: bool = False

    fusion = Fusion.OUT
    host_operands = (1, 3)

    def _plain(self) -> AvgPool2d:
        return AvgPool2d(**{name: getattr(self, name) for name in self.fields()})

    def infer(
        self,
        data: TensorType,
        scale: TensorType,
        zero: TensorType,
        out_scale: TensorType,
        out_zero: TensorType,
    ) -> TensorType:
        require_quantized("data", data)
        require_parameters("", scale, zero)
        require_parameters("out_", out_scale, out_zero)
        return self._plain().infer(data)

    def decompose(self, b: Builder, data: Value, *parameters: Value) -> Value | None:
        if not all(parameter.type.is_static for parameter in parameters):
            return None
        wide = b.op(QnnRequantize, data, *parameters, out_dtype=_holding(data, *parameters))
        return saturated(b, b.op(self._plain(), wide), data.dtype)


def _holding(data: Value, *parameters: Value) -> DType:
    """A dtype for the requantized data. ONNX can average only the narrower."""
    known = [abs(p.array.item()) for p in parameters if p.array is not None]
    if len(known) < len(parameters) or data.dtype.size > 1:
        return DType.INT32
    scale, zero, out_scale, out_zero = known
    fits = (256 + zero) * scale < (DType.INT16.bounds[1] - 1 - out_zero) * out_scale
    return DType.INT16 if fits else DType.INT32
