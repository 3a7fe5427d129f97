"""Arithmetic and joins of quantized tensors. For "TFLITE", see [its guide](tflite.md)."""

from collections.abc import Sequence
from typing import ClassVar, Literal, NamedTuple, TypeAlias

import numpy as np

from relaylite.ir.builder import Builder, Value
from relaylite.ir.dtypes import DType
from relaylite.ir.operator import Array, ArrayModule, Fusion
from relaylite.ir.types import TensorType, TupleType
from relaylite.ops import rules
from relaylite.ops.arrays import along
from relaylite.ops.fixed_point import rescale, rescaled, scale_ratio
from relaylite.ops.joining import Concatenate
from relaylite.ops.lowered_integers import BYTES
from relaylite.ops.quantization import (
    QnnRequantize,
    Quantized,
    centred,
    require_parameters,
    require_quantized,
    saturate,
)
from relaylite.ops.quantized_functions import (  # noqa: F401  (pickles of version 1 name them here)
    QnnAbs,
    QnnErf,
    QnnExp,
    QnnHardswish,
    QnnLeakyRelu,
    QnnLog,
    QnnRsqrt,
    QnnSigmoid,
    QnnSqrt,
    QnnTanh,
)
from relaylite.ops.quantized_steps import (
    channels_along,
    constant_along,
    fit_surely,
    less_zero,
    plus_zero,
    requantized,
    saturated,
)
from relaylite.ops.registry import operator

# An operand less its zero, with a bound on its magnitude.
_Centred: TypeAlias = tuple[Value, float]
_HEADROOM = 20  # the bits by which TensorFlow Lite shifts the terms of a sum


class QuantizedBinary(Quantized):
    """Two operands that broadcast. Their vectors of scales and zeros lie along their own axes."""

    lhs_axis: int = -1
    rhs_axis: int = -1
    rounding: Literal["UPWARD", "TFLITE"] = "UPWARD"

    fusion = Fusion.BROADCAST
    host_operands = (2, 4, 6)

    def combine(self, xp: ArrayModule, values: list[Array], scales: list[Array]) -> Array:
        """The result less its zero, from the operands less theirs. The last scale is its own."""
        raise NotImplementedError

    def combined(
        self, b: Builder, values: list[_Centred], scales: list[Array], zero: Value, dtype: DType
    ) -> Value | None:
        """The whole result in a decomposition."""
        raise NotImplementedError

    def infer(
        self,
        lhs: TensorType,
        rhs: TensorType,
        lhs_scale: TensorType,
        lhs_zero: TensorType,
        rhs_scale: TensorType,
        rhs_zero: TensorType,
        out_scale: TensorType,
        out_zero: TensorType,
    ) -> TensorType:
        require_quantized("lhs", lhs)
        rules.require_same_dtype("rhs", rhs, lhs)
        if self.rounding == "TFLITE":
            rules.require_dtype("lhs", lhs, *BYTES)
        require_parameters(
            "lhs_", lhs_scale, lhs_zero, channels_along(lhs, self.lhs_axis, "lhs_axis")
        )
        require_parameters(
            "rhs_", rhs_scale, rhs_zero, channels_along(rhs, self.rhs_axis, "rhs_axis")
        )
        require_parameters("out_", out_scale, out_zero)
        return lhs.with_shape(rules.broadcast_shapes(lhs.shape, rhs.shape))

    def compute(self, xp: ArrayModule, lhs: Array, rhs: Array, *parameters: Array) -> Array:
        lhs_scale, lhs_zero, rhs_scale, rhs_zero, out_scale, out_zero = parameters
        values = [centred(lhs, lhs_zero, self.lhs_axis), centred(rhs, rhs_zero, self.rhs_axis)]
        scales = [
            along(lhs_scale, self.lhs_axis, lhs.ndim),
            along(rhs_scale, self.rhs_axis, rhs.ndim),
            out_scale.reshape(()),
        ]
        result = self.combine(xp, values, scales)
        return saturate(xp, result + out_zero.reshape(()), DType.of(lhs))

    def decompose(self, b: Builder, lhs: Value, rhs: Value, *parameters: Value) -> Value | None:
        """The scales have to be constants."""
        axes, ranks = (self.lhs_axis, self.rhs_axis, -1), (lhs.rank, rhs.rank, 0)
        sides = list(zip((lhs, rhs), parameters[::2], parameters[1::2], axes))
        scales = [
            constant_along(scale.array, axis, rank)
            for scale, axis, rank in zip(parameters[::2], axes, ranks)
            if scale.array is not None
        ]
        fits = all(fit_surely(data, axis, scale, zero) for data, scale, zero, axis in sides)
        if len(scales) < 3 or not (fits and parameters[5].type.is_static):
            return None
        values = [less_zero(b, data, zero, axis) for data, _, zero, axis in sides]
        return self.combined(b, values, scales, parameters[5], lhs.dtype)


class SumSteps(NamedTuple):
    """Each term is shifted `left` and rescaled by its ratio, and their sum by `last`, if any."""

    left: int
    ratios: list[Array]
    last: Array | None


class QuantizedSum(QuantizedBinary):
    sign: ClassVar[int]

    def steps(self, scales: list[Array]) -> SumSteps:
        *own, out = scales
        if self.rounding != "TFLITE":
            return SumSteps(0, [scale_ratio(scale, out) for scale in own], None)
        common = 2 * np.maximum(*map(np.abs, own)).astype("float64")
        last = scale_ratio(common / 2**_HEADROOM, out)
        return SumSteps(_HEADROOM, [scale_ratio(scale, common) for scale in own], last)

    def combine(self, xp: ArrayModule, values: list[Array], scales: list[Array]) -> Array:
        left, ratios, last = self.steps(scales)
        a, b = (rescale(xp, x << left, ratio, self.rounding) for x, ratio in zip(values, ratios))
        total = a + self.sign * b
        return total if last is None else rescale(xp, total, last, self.rounding)

    def combined(
        self, b: Builder, values: list[_Centred], scales: list[Array], zero: Value, dtype: DType
    ) -> Value | None:
        left, ratios, last = self.steps(scales)
        terms = [rescaled(b, *x, ratio, self.rounding, left) for x, ratio in zip(values, ratios)]
        wide = max((term.dtype for term in terms), key=lambda dtype: dtype.size)
        total = b.op("add" if self.sign > 0 else "subtract", *[term.cast(wide) for term in terms])
        if last is not None:  # each term's ratio is at most a half
            bound = max(bound for _, bound in values) * 2**left
            total = rescaled(b, total, bound, last, self.rounding)
        return saturated(b, plus_zero(b, total, zero), dtype)


@operator("qnn.add")
class QnnAdd(QuantizedSum):
    """The sum of the two operands, each requantized to the result's scale first; saturated.

    "TFLITE" adds 8-bit operands at 2^-19 of the greater scale, and then requantizes the sum.
    """

    sign = 1


@operator("qnn.subtract")
class QnnSubtract(QuantizedSum):
    """The difference of the operands, which are rescaled as in `qnn.add`."""

    sign = -1


@operator("qnn.mul")
class QnnMul(QuantizedBinary):
    """(a - a's zero) * (b - b's zero), requantized from the float32 product of the scales.

    "TFLITE" takes their exact product, and rounds as `qnn.requantize` then does.
    """

    def ratio(self, scales: list[Array]) -> Array:
        lhs, rhs, out = scales
        with np.errstate(all="ignore"):
            return scale_ratio(
                lhs * (rhs.astype("float64") if self.rounding == "TFLITE" else rhs), out
            )

    def combine(self, xp: ArrayModule, values: list[Array], scales: list[Array]) -> Array:
        product = values[0].astype("float64") * values[1]
        # Two 16-bit operands stay within these bounds, and `rescale` overflows beyond them.
        product = xp.clip(product, 1 - 2**32, 2**32 - 1).astype("int64")
        return rescale(xp, product, self.ratio(scales), self.rounding)

    def combined(
        self, b: Builder, values: list[_Centred], scales: list[Array], zero: Value, dtype: DType
    ) -> Value | None:
        (lhs, lhs_bound), (rhs, rhs_bound) = values
        if (bound := lhs_bound * rhs_bound) < 2**31:
            product = lhs * rhs
        else:
            real = lhs.cast(DType.FLOAT64) * rhs.cast(DType.FLOAT64)
            product = b.op("clip", real, a_min=1 - 2**32, a_max=2**32 - 1).cast(DType.INT64)
        ratio = self.ratio(scales)
        return requantized(b, (product, bound), ratio, zero, dtype, rounding=self.rounding)


@operator("qnn.concatenate")
class QnnConcatenate(Quantized):
    """`concatenate`, after requantizing each tensor from its own scale and zero."""

    axis: int = 0

    fusion = Fusion.INJECTIVE
    host_operands = (1, 3)

    def infer(
        self,
        tensors: TupleType,
        scales: TupleType,
        zeros: TupleType,
        out_scale: TensorType,
        out_zero: TensorType,
    ) -> TensorType:
        result = Concatenate(axis=self.axis).infer(tensors)
        require_quantized("tensors", result)
        for name, operand in (("scales", scales), ("zeros", zeros)):
            problem = f"expected one for each of {len(tensors.fields)} tensors, found {operand}"
            rules.require(len(operand.fields) == len(tensors.fields), name, problem)
        for pair in zip(rules.tensor_fields("scales", scales), rules.tensor_fields("zeros", zeros)):
            require_parameters("", *pair)
        require_parameters("out_", out_scale, out_zero)
        return result

    def compute(
        self, xp: ArrayModule, tensors: Array, scales: Array, zeros: Array, *target: Array
    ) -> Array:
        parts = [
            QnnRequantize().compute(xp, *part, *target) for part in zip(tensors, scales, zeros)
        ]
        return xp.concatenate(parts, axis=self.axis)

    def decompose(
        self,
        b: Builder,
        tensors: Sequence[Value],
        scales: Sequence[Value],
        zeros: Sequence[Value],
        *target: Value,
    ) -> Value | None:
        if not all(value.type.is_static for value in (*scales, *zeros, *target)):
            return None
        parts = [b.op(QnnRequantize, *part, *target) for part in zip(tensors, scales, zeros)]
        return b.op(Concatenate, parts, axis=self.axis)
