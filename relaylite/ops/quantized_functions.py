"""Functions of one quantized tensor. For "TFLITE", see [its guide](tflite.md)."""

import math
from functools import partial
from typing import ClassVar, Literal

import numpy as np

from relaylite.ir.builder import Builder, Value
from relaylite.ir.dtypes import DType
from relaylite.ir.operator import Array, ArrayModule, Fusion
from relaylite.ir.types import TensorType
from relaylite.ops import micro_functions, rules, unary
from relaylite.ops.fixed_point import rescale
from relaylite.ops.lowered_integers import BYTES
from relaylite.ops.quantization import (
    QnnDequantize,
    QnnQuantize,
    QnnRequantize,
    Quantized,
    centred,
    require_parameters,
    require_quantized,
    saturate,
)
from relaylite.ops.registry import operator

_BITS = np.arange(256, dtype="uint8")


class QuantizedUnary(Quantized):
    """With "TFLITE", 8 bits go as in TensorFlow Lite Micro, or where that cannot, as in LiteRT."""

    rounding: Literal["None", "TFLITE"] = "None"

    def check_attributes(self) -> None:
        """Refuse the values that the operator is not defined for."""

    def usual(self, xp: ArrayModule, data: Array, *parameters: Array) -> Array:
        """The result, unless `rounding` is "TFLITE"."""
        raise NotImplementedError

    def in_tflite(self, values: Array, scale: Array, out_scale: Array, dtype: DType) -> Array:
        """The result less its zero, from int64 values less theirs, and float64 scales."""
        raise NotImplementedError

    def infer(
        self,
        data: TensorType,
        scale: TensorType,
        zero: TensorType,
        out_scale: TensorType,
        out_zero: TensorType,
    ) -> TensorType:
        self.check_attributes()
        require_quantized("data", data)
        if self.rounding == "TFLITE":
            rules.require_dtype("data", data, *BYTES)
        require_parameters("", scale, zero)
        require_parameters("out_", out_scale, out_zero)
        return data

    def compute(self, xp: ArrayModule, data: Array, *parameters: Array) -> Array:
        if self.rounding != "TFLITE":
            return self.usual(xp, data, *parameters)
        scale, zero, out_scale, out_zero = (np.asarray(x.item()) for x in parameters)
        values, dtype = centred(_BITS.view(data.dtype), zero), DType.of(data)
        with np.errstate(all="ignore"):
            table = saturate(np, self.in_tflite(values, scale, out_scale, dtype) + out_zero, dtype)
        return xp.take(xp.asarray(table), data.astype("uint8").astype("int64"), axis=0)

    def decompose(self, b: Builder, data: Value, *parameters: Value) -> Value | None:
        """A table, for 8 bits and constants. No other form would round as the array code does."""
        arrays = [parameter.array for parameter in parameters]
        if data.dtype.size > 1 or any(array is None for array in arrays):
            return None
        with np.errstate(all="ignore"):
            table = self.evaluate(np, _BITS.view(data.dtype.numpy), *arrays)
        return b.op("lower.lookup", data, table=table.view("uint8").tolist())


@operator("qnn.leaky_relu")
class QnnLeakyRelu(QuantizedUnary):
    """With r for x requantized: r * alpha + out_zero * (1 - alpha) where x < zero, elsewhere r.

    Each product is a `fixed_point_multiply`, and the result is saturated.
    """

    alpha: float = 0.25

    host_operands = (1, 3)

    def check_attributes(self) -> None:
        problem = f"expected a magnitude below 2^29, found {self.alpha}"
        rules.require(abs(self.alpha) < 2**29, "alpha", problem)

    def in_tflite(self, values: Array, scale: Array, out_scale: Array, dtype: DType) -> Array:
        return micro_functions.leaky_relu(values, scale, out_scale, self.alpha)

    def usual(self, xp: ArrayModule, data: Array, *parameters: Array) -> Array:
        _, zero, _, out_zero = (parameter.reshape(()) for parameter in parameters)
        moved = QnnRequantize(out_dtype=DType.INT32).compute(xp, data, *parameters).astype("int64")
        leaked = rescale(xp, moved, np.float64(self.alpha))
        leaked += rescale(xp, out_zero.astype("int64"), np.float64(1 - self.alpha))
        return saturate(xp, xp.where(data < zero, leaked, moved), DType.of(data))


class QuantizedFunction(QuantizedUnary):
    """Dequantize to float32, apply `function`, and quantize to the dtype of the data."""

    function: ClassVar[type[unary.Unary]]

    def apply(self, xp: ArrayModule, real: Array) -> Array:
        return self.function().compute(xp, real)

    def usual(self, xp: ArrayModule, data: Array, *parameters: Array) -> Array:
        real = self.apply(xp, QnnDequantize().compute(xp, data, *parameters[:2]))
        return QnnQuantize(out_dtype=DType.of(data)).compute(xp, real, *parameters[2:])

    def in_tflite(self, values: Array, scale: Array, out_scale: Array, dtype: DType) -> Array:
        return micro_functions.by_floats(self.in_single, values, scale, out_scale)

    def in_single(self, real: Array) -> Array:
        """`apply`, with the float32 roundings of TensorFlow Lite."""
        return micro_functions.in_single(partial(self.apply, np), real)


@operator("qnn.hardswish")
class QnnHardswish(QuantizedFunction):
    """x * clip(x + 3, 0, 6) / 6 of the dequantized data, quantized again."""

    def apply(self, xp: ArrayModule, real: Array) -> Array:
        return real * xp.clip(real + 3, 0, 6) / 6

    def in_tflite(self, values: Array, scale: Array, out_scale: Array, dtype: DType) -> Array:
        if dtype is DType.UINT8:  # LiteRT divides these in float32
            scale, out_scale = np.float32(scale), np.float32(out_scale)
        return micro_functions.hardswish(values, scale, out_scale)


@operator("qnn.abs")
class QnnAbs(QuantizedFunction):
    """`abs` of the dequantized data, quantized again."""

    function = unary.Abs

    def in_tflite(self, values: Array, scale: Array, out_scale: Array, dtype: DType) -> Array:
        return micro_functions.magnitude(values, scale, out_scale)


@operator("qnn.elu")
class QnnElu(QuantizedFunction):
    """exp(x) - 1 of the dequantized data where that is negative, and elsewhere x; quantized."""

    def apply(self, xp: ArrayModule, real: Array) -> Array:
        return xp.where(real < 0, xp.exp(xp.minimum(real, 0)) - 1, real)

    def in_single(self, real: Array) -> Array:
        return np.where(real < 0, micro_functions.in_single(np.exp, real) - 1, real)


@operator("qnn.gelu")
class QnnGelu(QuantizedFunction):
    """x * (1 + erf(x / sqrt(2))) / 2 of the dequantized data, or its form by tanh; quantized."""

    approximate: bool = False

    def _gate(self, xp: ArrayModule, real: Array) -> Array:
        if self.approximate:
            return xp.tanh(math.sqrt(2 / math.pi) * (real + 0.044715 * real**3))
        return unary.Erf().compute(xp, real / math.sqrt(2))

    def apply(self, xp: ArrayModule, real: Array) -> Array:
        return real * (1 + self._gate(xp, real)) / 2

    def in_single(self, real: Array) -> Array:
        if self.approximate:
            return real / 2 * (1 + micro_functions.in_single(partial(self._gate, np), real))
        return real / 2 * micro_functions.in_single(lambda x: 1 + self._gate(np, x), real)


@operator("qnn.erf")
class QnnErf(QuantizedFunction):
    """`erf` of the dequantized data, quantized again."""

    function = unary.Erf


@operator("qnn.exp")
class QnnExp(QuantizedFunction):
    """`exp` of the dequantized data, quantized again."""

    function = unary.Exp


@operator("qnn.log")
class QnnLog(QuantizedFunction):
    """`log` of the dequantized data, quantized again."""

    function = unary.Log


@operator("qnn.rsqrt")
class QnnRsqrt(QuantizedFunction):
    """`rsqrt` of the dequantized data, quantized again."""

    function = unary.Rsqrt

    def in_tflite(self, values: Array, scale: Array, out_scale: Array, dtype: DType) -> Array:
        return micro_functions.rsqrt(values, scale, out_scale)


@operator("qnn.sigmoid")
class QnnSigmoid(QuantizedFunction):
    """`sigmoid` of the dequantized data, quantized again."""

    function = unary.Sigmoid

    def in_tflite(self, values: Array, scale: Array, out_scale: Array, dtype: DType) -> Array:
        if dtype is DType.INT8 and out_scale == 1 / 256:
            return micro_functions.sigmoid(values, scale)
        return super().in_tflite(values, scale, out_scale, dtype)


@operator("qnn.sqrt")
class QnnSqrt(QuantizedFunction):
    """`sqrt` of the dequantized data, quantized again."""

    function = unary.Sqrt

    def in_tflite(self, values: Array, scale: Array, out_scale: Array, dtype: DType) -> Array:
        return micro_functions.sqrt(values, scale, out_scale)


@operator("qnn.tanh")
class QnnTanh(QuantizedFunction):
    """`tanh` of the dequantized data, quantized again."""

    function = unary.Tanh
    fusion = Fusion.ELEMENTWISE

    def in_tflite(self, values: Array, scale: Array, out_scale: Array, dtype: DType) -> Array:
        if dtype is DType.INT8 and out_scale == 1 / 128:
            return micro_functions.tanh(values, scale)
        return super().in_tflite(values, scale, out_scale, dtype)
