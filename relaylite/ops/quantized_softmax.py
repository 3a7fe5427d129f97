"""Softmax in integers alone."""

import numpy as np

from relaylite.ir.builder import Builder, Value
from relaylite.ir.dtypes import DType
from relaylite.ir.operator import Op, Precision
from relaylite.ir.types import TensorType
from relaylite.ops import micro_functions, rules
from relaylite.ops.lowered_integers import BYTES
from relaylite.ops.registry import operator

_SUM_BITS = 12  # the integer bits of a row's sum
# The sum is 1 or more, and has an integer bit beyond the first for each of these that it reaches.
_DOUBLINGS = 1 << np.arange(32 - _SUM_BITS, 50, dtype="int64")
_MOST_FACTOR = float(np.finfo("float32").max)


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
