"""Between real numbers and integers q that stand for (q - zero) * scale."""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from relaylite.ir.dtypes import DType
from relaylite.ir.operator import Array, ArrayModule, Fusion, Op, OperandError, Precision, printed
from relaylite.ir.scalar import CScalar, c_literal
from relaylite.ir.types import Dim, TensorType, Type
from relaylite.ops import rules
from relaylite.ops.arrays import along, clamp, convert, round_half_away
from relaylite.ops.registry import operator
from relaylite.ops.unary import Unary

_QUANTIZED = (DType.INT8, DType.UINT8, DType.INT16, DType.UINT16, DType.INT32)
_MAX_SHIFT = 30


def _round_and_shift(xp: ArrayModule, product: Array, shift: Array | int) -> Array:
    """(product + 2^(n - 1)) >> n for n = 31 - shift, in a way that cannot overflow."""
    return ((product >> xp.minimum(30 - shift, 63)) + 1) >> 1


@operator("fixed_point_multiply")
class FixedPointMultiply(Unary):
    """int32 x times `multiplier` * 2^(`shift` - 31), in 64 bits. Halves are rounded up."""

    multiplier: int
    shift: int

    def infer(self, data: TensorType) -> TensorType:
        rules.require_dtype("data", data, DType.INT32)
        for name, most in (("multiplier", 2**31 - 1), ("shift", _MAX_SHIFT)):
            problem = f"expected an int32 of at most {most}, found {getattr(self, name)}"
            rules.require(-(2**31) <= getattr(self, name) <= most, name, problem)
        return data

    def compute(self, xp: ArrayModule, data: Array) -> Array:
        return _round_and_shift(xp, data.astype("int64") * self.multiplier, self.shift)

    def scalar(self, c: CScalar, data: str) -> str:
        product = f"((int64_t){data} * {c_literal(self.multiplier, DType.INT64)})"
        return f"(({product} >> {min(30 - self.shift, 63)}) + 1) >> 1"


def scale_ratio(scale: Array, out_scale: Array) -> Array:
    """The float64 quotient of scales on the host, if fixed point can hold it."""
    ratio = np.asarray(scale, "float64") / np.asarray(out_scale, "float64")
    if not (np.abs(ratio) < 2**_MAX_SHIFT - 1).all():
        problem = f"expected scales whose ratio is below 2^{_MAX_SHIFT}"
        raise OperandError("", f"{problem}, found {np.abs(ratio).max():g}")
    return ratio


def rescale(xp: ArrayModule, values: Array, ratio: Array, halves_away: bool = False) -> Array:
    """int64 values times a ratio on the host, of which 31 bits are kept."""
    fraction, shift = np.frexp(ratio)
    multiplier = round_half_away(np, fraction * 2**31).astype("int64")
    product, shift = values * xp.asarray(multiplier), xp.asarray(shift.astype("int64"))
    # Rounding up from just below a negative half rounds it away from zero.
    return _round_and_shift(xp, product - (product < 0) if halves_away else product, shift)


def centred(data: Array, zero: Array, axis: int = -1) -> Array:
    """q - zero, in int64."""
    return data.astype("int64") - along(zero, axis, data.ndim)


def saturate(xp: ArrayModule, values: Array, dtype: DType) -> Array:
    return convert(xp, clamp(xp, values, *dtype.bounds), dtype)


def require_quantized(subject: str, data: TensorType) -> None:
    rules.require_dtype(subject, data, *_QUANTIZED)


def require_parameters(prefix: str, scale: TensorType, zero: TensorType, channels: Dim = 1) -> None:
    """A float32 scale and an int32 zero: each a single value, or one for each channel."""
    for name, operand, dtype in (("scale", scale, DType.FLOAT32), ("zero", zero, DType.INT32)):
        rules.require_dtype(prefix + name, operand, dtype)
        rules.require_rank(prefix + name, operand, 0, 1)
        if operand.shape not in ((), (1,)):
            rules.same_shape(prefix + name, operand.shape, [channels])


def channels_along(data: TensorType, axis: int, subject: str = "axis") -> Dim:
    shape = data.shape or (1,)
    return shape[rules.normalize_axis(axis, len(shape), subject)]


class Quantized(Op):
    """The operands whose names end in "scale" or "zero" are single values unless known better."""

    precision = Precision.NEVER

    def infer_operands(self, operands: Sequence[Type | None]) -> Sequence[Type | None]:
        usual = {"scale": TensorType((), DType.FLOAT32), "zero": TensorType((), DType.INT32)}
        return [known or usual.get(role) for known, role in zip(operands, self._roles())]

    def literal_operands(self) -> tuple[int, ...]:
        return tuple(
            i for i, role in enumerate(self._roles()) if role.startswith(("scale", "zero"))
        )

    def _roles(self) -> list[str]:
        return [operand.name.rpartition("_")[2] for operand in self.operands()]


@operator("qnn.quantize")
class QnnQuantize(Quantized):
    """round(x / scale) + zero, saturated, with halves away from zero; NaN becomes 0.

    Scales are float32 and zeros int32 in all `qnn` operators. Vectors lie along `axis`.
    """

    out_dtype: DType
    axis: int = -1

    fusion = Fusion.ELEMENTWISE

    def infer(self, data: TensorType, scale: TensorType, zero: TensorType) -> TensorType:
        rules.require_float("data", data)
        require_parameters("", scale, zero, channels_along(data, self.axis))
        require_quantized("out_dtype", result := data.with_dtype(self.out_dtype))
        return result

    def compute(self, xp: ArrayModule, data: Array, scale: Array, zero: Array) -> Array:
        steps = round_half_away(xp, data / along(scale, self.axis, data.ndim))
        return saturate(
            xp, steps.astype("float64") + along(zero, self.axis, data.ndim), self.out_dtype
        )


@operator("qnn.dequantize")
class QnnDequantize(Quantized):
    """(x - zero) * scale. Vectors lie along `axis`."""

    out_dtype: DType = printed(DType.FLOAT32)  # old versions had no choice
    axis: int = -1

    fusion = Fusion.ELEMENTWISE

    def infer(self, data: TensorType, scale: TensorType, zero: TensorType) -> TensorType:
        require_quantized("data", data)
        require_parameters("", scale, zero, channels_along(data, self.axis))
        rules.require_float("out_dtype", result := data.with_dtype(self.out_dtype))
        return result

    def compute(self, xp: ArrayModule, data: Array, scale: Array, zero: Array) -> Array:
        steps = centred(data, zero, self.axis).astype(self.out_dtype.widened.numpy)
        return steps * along(scale, self.axis, data.ndim)


@operator("qnn.requantize")
class QnnRequantize(Quantized):
    """Move to another scale and zero by `fixed_point_multiply`, and saturate to `out_dtype`.

    Halves are rounded up, or with "TONEAREST" away from zero. The arithmetic is exact unless
    `compute_dtype` names a float. Vectors lie along `axis`.
    """

    axis: int = -1
    rounding: Literal["None", "UPWARD", "TONEAREST"] = "None"
    compute_dtype: Literal["None", "int64", "float32", "float64"] = "None"
    out_dtype: DType | None = None

    fusion = Fusion.ELEMENTWISE
    host_operands = (1, 3)

    def infer(
        self,
        data: TensorType,
        scale: TensorType,
        zero: TensorType,
        out_scale: TensorType,
        out_zero: TensorType,
    ) -> TensorType:
        require_quantized("data", data)
        channels = channels_along(data, self.axis)
        require_parameters("", scale, zero, channels)
        require_parameters("out_", out_scale, out_zero, channels)
        require_quantized("out_dtype", result := data.with_dtype(self.out_dtype or data.dtype))
        return result

    def compute(
        self,
        xp: ArrayModule,
        data: Array,
        scale: Array,
        zero: Array,
        out_scale: Array,
        out_zero: Array,
    ) -> Array:
        ratio = along(scale_ratio(scale, out_scale), self.axis, data.ndim)
        values, out_zero = centred(data, zero, self.axis), along(out_zero, self.axis, data.ndim)
        halves_away, dtype = self.rounding == "TONEAREST", self.compute_dtype
        if dtype.startswith("float"):
            real = values.astype(dtype) * xp.asarray(ratio.astype(dtype)) + out_zero.astype(dtype)
            whole = round_half_away(xp, real) if halves_away else xp.floor(real + 0.5)
            result = whole.astype("float64")
        else:
            result = rescale(xp, values, ratio, halves_away) + out_zero
        return saturate(xp, result, self.out_dtype or DType.of(data))
