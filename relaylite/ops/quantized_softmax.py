"""Softmax in integers alone."""

import numpy as np

from relaylite.ir.builder import Builder, Value
from relaylite.ir.dtypes import DType
from relaylite.ir.operator import Array, ArrayModule, Op, Precision
from relaylite.ir.types import TensorType, is_number
from relaylite.ops import micro_functions, rules
from relaylite.ops.arrays import divide_toward_zero, round_half_away
from relaylite.ops.lowered_integers import BYTES
from relaylite.ops.quantization import QnnRequantize, Quantized, require_parameters
from relaylite.ops.registry import operator

_SUM_BITS = 12  # the integer bits of a row's sum
# The sum is 1 or more, and has an integer bit beyond the first for each of these that it reaches.
_DOUBLINGS = 1 << np.arange(32 - _SUM_BITS, 50, dtype="int64")
_MOST_FACTOR = float(np.finfo("float32").max)

_MOST_HALVINGS = 20
_SHARE_STEP = np.array(1 / 128, "float32")


@operator("qnn.softmax")
class QnnSoftmax(Quantized):
    """Softmax of int8 along `axis`, by the shifts of I-ViT. `scale` is at most 1.

    It is TVM's rough approximation, bit for bit: shares come in steps of 1/128, rounded down.
    """

    axis: int = -1

    host_operands = (1, 3)

    def infer(
        self,
        data: TensorType,
        scale: TensorType,
        zero: TensorType,
        out_scale: TensorType,
        out_zero: TensorType,
    ) -> TensorType:
        rules.require_dtype("data", data, DType.INT8)
        rules.normalize_axis(self.axis, data.rank)
        require_parameters("", scale, zero)
        require_parameters("out_", out_scale, out_zero)
        return data

    def compute(self, xp: ArrayModule, data: Array, scale: Array, _: Array, *out: Array) -> Array:
        one, x = _steps_in_one(scale), data.astype("int32")
        if not data.size:
            return data
        x = x - x.max(self.axis, keepdims=True)
        x = x + (x >> 1) - (x >> 4)  # times log2(e)
        halvings = xp.minimum(-x // one, _MOST_HALVINGS)
        doublings = halvings.max(self.axis, keepdims=True) - halvings
        powers = ((x + halvings * one >> 1) + one) << doublings
        total = powers.sum(self.axis, "int32", keepdims=True)
        shares = divide_toward_zero(xp, xp.full_like(total, 1 << 30), total) * powers >> 23
        step = QnnRequantize(out_dtype=DType.INT8)
        return step.evaluate(xp, shares, _SHARE_STEP, xp.zeros((), "int32"), *out)

    def decompose(
        self, b: Builder, data: Value, scale: Value, _: Value, *out: Value
    ) -> Value | None:
        if scale.array is None or not is_number(size := data.shape[self.axis]) or not size:
            return None

        def over_axis(name: str, values: Value) -> Value:
            return b.op(name, values, axis=[self.axis], keepdims=True)

        one, x = _steps_in_one(scale.array), data.cast(DType.INT32)
        x = x - over_axis("max", x)
        x = x + b.op("right_shift", x, 1) - b.op("right_shift", x, 4)
        halvings = b.op("minimum", -x / one, _MOST_HALVINGS)
        fraction = b.op("right_shift", x + halvings * one, 1) + one
        powers = b.op("left_shift", fraction, over_axis("max", halvings) - halvings)
        shares = b.op("right_shift", (1 << 30) / over_axis("sum", powers) * powers, 23)
        return b.op(QnnRequantize, shares, b.literal(_SHARE_STEP), 0, *out, out_dtype=DType.INT8)


def _steps_in_one(scale: Array) -> int:
    step = scale.reshape(())
    rules.require(bool(2.0**-30 <= step <= 1), "scale", f"expected 2^-30 to 1, found {step:g}")
    return int(round_half_away(np, 1 / step))


@operator("qnn.micro_softmax")
class MicroSoftmax(Op):
    """Softmax of `beta` * `scale` * x along the last axis, rounded as in TensorFlow Lite Micro.

    x has 8 bits. The result has the scale 1/256, and the least value of the dtype as its zero.
    """

    scale: float
    beta: float = 1.0

    precision = Precision.NEVER

    def infer(self, data: TensorType) -> TensorType:
        rules.require_dtype("data", data, *BYTES)
        rules.require_min_rank("data", data, 1)
        for name, factor in (("scale", self.scale), ("beta", self.beta)):
            problem = f"expected a float32 of 0 or more, found {factor}"
            rules.require(0 <= factor <= _MOST_FACTOR, name, problem)
        return data

    def decompose(self, b: Builder, data: Value) -> Value:
        step = float(np.float32(self.beta)) * float(np.float32(self.scale))
        table = b.literal(micro_functions.decay(step), DType.INT32)
        peak = b.op("max", data, axis=[-1], keepdims=True)
        powers = b.op("take", table, peak.cast(DType.INT32) - data.cast(DType.INT32), axis=0)
        inverse, bits = _inverse_sum(b, powers)
        shares = b.op("right_shift", powers.cast(DType.INT64) * inverse + (1 << 30), bits + 53)
        steps = b.op("minimum", b.op("right_shift", shares.cast(DType.INT32) + 1, 1), 255)
        return (steps + data.dtype.bounds[0]).cast(data.dtype)


def _inverse_sum(b: Builder, powers: Value) -> tuple[Value, Value]:
    """For each row, a number with no integer bits that is 2^n over the sum, and that n."""
    terms = b.op("right_shift", b.op("right_shift", powers, _SUM_BITS - 1) + 1, 1)
    total = b.op("sum", terms.cast(DType.INT64), axis=[-1], keepdims=True)
    bits = b.op("sum", (total >= b.literal(_DOUBLINGS)).cast(DType.INT64), axis=[-1], keepdims=True)
    fraction = b.op("right_shift", total * (1 << _SUM_BITS), bits) - 2**31
    return b.op("minimum", micro_functions.reciprocal(fraction) * 2, 2**31 - 1), bits
