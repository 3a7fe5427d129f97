"""Between real numbers and integers q that stand for (q - zero) * scale."""

from collections.abc import Sequence
from typing import Literal

from relaylite.ir.builder import Builder, Value
from relaylite.ir.dtypes import DType
from relaylite.ir.operator import Array, ArrayModule, Fusion, Op, Precision, printed
from relaylite.ir.scalar import CScalar, c_literal
from relaylite.ir.types import Dim, TensorType, Type, is_number
from relaylite.ops import rules
from relaylite.ops.arrays import along, clamp, convert, round_half_away
from relaylite.ops.fixed_point import (
    MAX_SHIFT,
    Rounding,
    rescale,
    round_and_shift,
    scale_ratio,
)
from relaylite.ops.quantized_steps import (
    channels_along,
    constant_along,
    fit_surely,
    is_moderate,
    laid_along,
    less_zero,
    requantized,
    saturated,
)
from relaylite.ops.registry import operator
from relaylite.ops.unary import Unary

_QUANTIZED = (DType.INT8, DType.UINT8, DType.INT16, DType.UINT16, DType.INT32)


@operator("fixed_point_multiply")
class FixedPointMultiply(Unary):
    """int32 x times `multiplier` * 2^(`shift` - 31), in 64 bits. Halves are rounded up."""

    multiplier: int
    shift: int

    def infer(self, data: TensorType) -> TensorType:
        rules.require_dtype("data", data, DType.INT32)
        for name, most in (("multiplier", 2**31 - 1), ("shift", MAX_SHIFT)):
            problem = f"expected an int32 of at most {most}, found {getattr(self, name)}"
            rules.require(-(2**31) <= getattr(self, name) <= most, name, problem)
        return data

    def compute(self, xp: ArrayModule, data: Array) -> Array:
        return round_and_shift(xp, data.astype("int64") * self.multiplier, self.shift)

    def scalar(self, c: CScalar, data: str) -> str:
        product = f"((int64_t){data} * {c_literal(self.multiplier, DType.INT64)})"
        return f"(({product} >> {min(30 - self.shift, 63)}) + 1) >> 1"


@operator("fixed_point_multiply_per_axis")
class FixedPointMultiplyPerAxis(Op):
    """int32 x << `left`, times `multiplier`, >> (31 + `right`), in 64 bits. Halves are rounded up.

    The three have the sizes of the `axes` of x. `left` counts only with `is_lshift_required`.
    """

    is_lshift_required: bool = printed(False)
    is_rshift_required: bool = printed(False)
    axes: tuple[int, ...]

    fusion = Fusion.BROADCAST
    precision = Precision.NEVER

    def infer(
        self, data: TensorType, multiplier: TensorType, left: TensorType, right: TensorType
    ) -> TensorType:
        rules.require_dtype("data", data, DType.INT32)
        axes = [rules.normalize_axis(axis, data.rank, "axes") for axis in self.axes]
        rules.require(axes == sorted(set(axes)), "axes", "expected them to increase")
        for name, operand in (("multiplier", multiplier), ("left", left), ("right", right)):
            rules.require_dtype(name, operand, DType.INT32)
            rules.same_shape(name, operand.shape, [data.shape[axis] for axis in axes])
        return data

    def aligned(self, shape: Sequence[int], rank: int) -> list[int]:
        """The shape in which one of the three operands broadcasts against the data."""
        sizes = dict(zip([axis % rank for axis in self.axes], shape))
        return [sizes.get(axis, 1) for axis in range(rank)]

    def compute(self, xp: ArrayModule, data: Array, *factors: Array) -> Array:
        aligned = [factor.reshape(self.aligned(factor.shape, data.ndim)) for factor in factors]
        multiplier, left, right = (factor.astype("int64") for factor in aligned)
        wide = data.astype("int64")
        wide = wide << xp.clip(left, 0, 63) if self.is_lshift_required else wide
        return round_and_shift(xp, wide * multiplier, -xp.maximum(right, -MAX_SHIFT))

    def decompose(self, b: Builder, data: Value, *factors: Value) -> Value | None:
        is_static = all(factor.type.is_static for factor in factors)
        if not (is_static and all(is_number(data.shape[axis]) for axis in self.axes)):
            return None
        shape = self.aligned(factors[0].type.sizes, data.rank)
        multiplier, left, right = (
            b.op("reshape", f, newshape=shape, allowzero=True) for f in factors
        )
        shifts_left = self.is_lshift_required and (
            factors[1].array is None or factors[1].array.any()
        )
        # With such shifts no result wraps, and so it may as well saturate.
        if not shifts_left and factors[2].array is not None and (factors[2].array > 0).all():
            low, high = DType.INT32.bounds
            ends = {"dtype": DType.INT32, "zero": 0, "low": low, "high": high}
            return b.op("lower.requantize", data, multiplier, -right, **ends)
        wide = data.cast(DType.INT64)
        if shifts_left:
            wide = b.op("left_shift", wide, b.op("clip", left.cast(wide.dtype), a_min=0, a_max=63))
        bits = b.op("clip", right.cast(wide.dtype) + 30, a_min=0, a_max=63)
        halves = b.op("right_shift", wide * multiplier.cast(wide.dtype), bits)
        return b.op("right_shift", halves + 1, 1).cast(DType.INT32)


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

    def decompose(self, b: Builder, data: Value, scale: Value, zero: Value) -> Value | None:
        if not fit_surely(data, self.axis, scale, zero):
            return None
        real = data.widened()
        steps = b.op("round", real / laid_along(b, scale, self.axis, data.rank).cast(real.dtype))
        steps = (
            steps if is_moderate(zero) and self.out_dtype.size < 4 else steps.cast(DType.FLOAT64)
        )
        offset = laid_along(b, zero, self.axis, data.rank).cast(steps.dtype)
        return saturated(b, steps + offset, self.out_dtype)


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

    def decompose(self, b: Builder, data: Value, scale: Value, zero: Value) -> Value | None:
        if not fit_surely(data, self.axis, scale, zero):
            return None
        steps = less_zero(b, data, zero, self.axis)[0].cast(self.out_dtype.widened)
        real = steps * laid_along(b, scale, self.axis, data.rank).cast(steps.dtype)
        return real.cast(self.out_dtype)


@operator("qnn.requantize")
class QnnRequantize(Quantized):
    """Move to another scale and zero by `fixed_point_multiply`, and saturate to `out_dtype`.

    Halves are rounded up, or with "TONEAREST" away from zero. The arithmetic is exact unless
    `compute_dtype` names a float. Vectors lie along `axis`. "TFLITE" rounds twice, as TensorFlow
    Lite Micro does. `scale` may be a float64, which holds the product of two others exactly.
    """

    axis: int = -1
    rounding: Literal["None", "UPWARD", "TONEAREST", "TFLITE"] = "None"
    compute_dtype: Literal["None", "int64", "float32", "float64"] = "None"
    out_dtype: DType | None = None

    fusion = Fusion.ELEMENTWISE
    host_operands = (1, 3)

    @property
    def integer_rounding(self) -> Rounding:
        return "UPWARD" if self.rounding == "None" else self.rounding

    def infer(
        self,
        data: TensorType,
        scale: TensorType,
        zero: TensorType,
        out_scale: TensorType,
        out_zero: TensorType,
    ) -> TensorType:
        require_quantized("data", data)
        if self.rounding == "TFLITE":
            is_exact = not self.compute_dtype.startswith("float")
            rules.require(is_exact, "compute_dtype", 'expected no float with rounding="TFLITE"')
        scale = scale.with_dtype(DType.FLOAT32) if scale.dtype is DType.FLOAT64 else scale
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
            result = rescale(xp, values, ratio, self.integer_rounding) + out_zero
        return saturate(xp, result, self.out_dtype or DType.of(data))

    def decompose(self, b: Builder, data: Value, *parameters: Value) -> Value | None:
        """The scales have to be constants."""
        scale, zero, out_scale, out_zero = parameters
        if scale.array is None or out_scale.array is None:
            return None
        if not fit_surely(data, self.axis, *parameters):
            return None
        ratio = constant_along(scale_ratio(scale.array, out_scale.array), self.axis, data.rank)
        values, dtype = less_zero(b, data, zero, self.axis), self.out_dtype or data.dtype
        if not self.compute_dtype.startswith("float"):
            same = zero.array is not None and (zero.array == out_zero.array).all()
            if same and dtype is data.dtype and (ratio == 1).all():
                return data
            return requantized(b, values, ratio, out_zero, dtype, self.axis, self.integer_rounding)
        via = DType(self.compute_dtype)
        offset = laid_along(b, out_zero, self.axis, data.rank).cast(via)
        real = values[0].cast(via) * b.literal(ratio, via) + offset
        whole = b.op("round", real) if self.rounding == "TONEAREST" else b.op("floor", real + 0.5)
        return saturated(b, whole if dtype.size < 4 else whole.cast(DType.FLOAT64), dtype)
