"""Quantization that is only simulated: the numbers stay floats, and lose their precision."""

from typing import Literal

from relaylite.ir.attributes import Unused
from relaylite.ir.builder import Builder, Value
from relaylite.ir.dtypes import DType
from relaylite.ir.operator import Fusion, Op, Precision, printed
from relaylite.ir.types import TensorType
from relaylite.ops import rules, sizes
from relaylite.ops.quantization import require_parameters
from relaylite.ops.quantized_steps import channels_along, fit_surely, laid_along
from relaylite.ops.registry import operator

_SIMULATED = (DType.INT8, DType.UINT8, DType.INT32)  # those of the codes 1, 2 and 3


class SimulatedConversion(Op):
    axis: int = -1

    fusion = Fusion.ELEMENTWISE
    precision = Precision.NEVER

    def converted(self, b: Builder, data: Value, code: Value, scale: Value, zero: Value) -> Value:
        """For one of the three codes, and a scale and a zero that broadcast against the data."""
        raise NotImplementedError

    def infer(
        self, data: TensorType, code: TensorType, scale: TensorType, zero: TensorType
    ) -> TensorType:
        rules.require_float("data", data)
        rules.require_integer("code", code)
        sizes.require_single("code", code)
        require_parameters("", scale, zero, channels_along(data, self.axis))
        return data

    def decompose(self, b: Builder, data: Value, code: Value, *parameters: Value) -> Value | None:
        if not fit_surely(data, self.axis, *parameters):
            return None
        real, code = data.widened(), b.op("reshape", code, newshape=[])
        laid = [laid_along(b, p, self.axis, data.rank).cast(real.dtype) for p in parameters]
        is_known = b.op("logical_and", code > 0, code <= len(_SIMULATED))
        return b.op("where", is_known, self.converted(b, real, code, *laid).cast(data.dtype), data)


@operator("qnn.simulated_quantize")
class SimulatedQuantize(SimulatedConversion):
    """`qnn.quantize` that gives floats. The `code` 1 is int8, 2 is uint8, and 3 is int32.

    With any other code the result is the data.
    """

    def converted(self, b: Builder, data: Value, code: Value, scale: Value, zero: Value) -> Value:
        tables = [b.literal(ends, data.dtype) for ends in zip(*[d.bounds for d in _SIMULATED])]
        low, high = (b.op("take", table, code - 1, axis=0) for table in tables)
        return b.op("maximum", b.op("minimum", b.op("round", data / scale) + zero, high), low)


@operator("qnn.simulated_dequantize")
class SimulatedDequantize(SimulatedConversion):
    """`qnn.dequantize` of floats. A `code` other than 1, 2 or 3 leaves the data as it is."""

    out_dtype: Unused = printed("")

    def converted(self, b: Builder, data: Value, code: Value, scale: Value, zero: Value) -> Value:
        return (data - zero) * scale


@operator("relay.op.annotation.simulated_quantize")
class SimulatedRounding(Op):
    """round(x / scale, clipped from `low` to `high`) * scale, as `relay.quantize` marks a value.

    With `kind=0` the result is the data.
    """

    kind: int
    sign: bool = True
    rounding: Literal["round"] = "round"

    fusion = Fusion.ELEMENTWISE
    precision = Precision.NEVER

    def infer(
        self, data: TensorType, scale: TensorType, low: TensorType, high: TensorType
    ) -> TensorType:
        rules.require_float("data", data)
        for name, operand in (("scale", scale), ("low", low), ("high", high)):
            rules.require_float(name, operand)
            rules.require_rank(name, operand, 0)
        return data

    def decompose(self, b: Builder, data: Value, *parameters: Value) -> Value:
        if not self.kind:
            return data
        real = data.widened()
        scale, low, high = (parameter.cast(real.dtype) for parameter in parameters)
        steps = b.op("round", b.op("maximum", b.op("minimum", real / scale, high), low))
        return (steps * scale).cast(data.dtype)
