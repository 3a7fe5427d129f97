"""From dequantize, operator, quantize to the same operator on the integers.

The sums of a product are then exact, where floats would round at each term, and a bias is rounded
to their scale. So a quantized result may differ by a step: a documented change of rounding.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from relaylite.ir.builder import Value
from relaylite.ir.dtypes import DType
from relaylite.ir.nodes import Apply, Binding, Program, Tuple, Var, Vars
from relaylite.ir.operator import Op
from relaylite.ir.types import TensorType, is_number
from relaylite.ops.binary import Add, Divide, Multiply
from relaylite.ops.convolution import Conv
from relaylite.ops.fixed_point import fixed_point
from relaylite.ops.integer_products import (
    by_channel,
    centred_product,
    centred_short,
    narrowest,
)
from relaylite.ops.joining import Concatenate
from relaylite.ops.lowered_integers import Requantize, RequantizeFloat, RoundEven, Saturate
from relaylite.ops.matmul import BatchMatmul
from relaylite.ops.pooling import MaxPool
from relaylite.ops.unary import Clip, Relu, Round
from relaylite.passes.base import Context, register
from relaylite.passes.lower.patterns import either_way
from relaylite.passes.lower.quantized import PlainProduct, QuantizedLowering, is_rearranging

_MOST_CENTRED = 255  # the magnitude of an 8-bit integer less a zero of its dtype
# Scales within these bounds make no value of a chain overflow, or become subnormal.
_LEAST_SCALE, _GREATEST_SCALE = 1e-15, 1e12


@register("lower.quantized-chains")
def lower_quantized_chains(program: Program, context: Context) -> Program:
    """Compute products and max pools of dequantized operands on their integers."""
    return _Chains().run(program)


class _Dequantized(NamedTuple):
    codes: Var
    zero: int
    scale: float


class _Real(NamedTuple):
    """A float value as clip(sums * scale + bias, low, high). No sum is past its `bound`."""

    sums: Var
    bound: NDArray[Any]
    scale: NDArray[Any]
    bias: NDArray[Any] = np.zeros(())
    low: float = -math.inf
    high: float = math.inf


def _is_moderate(scale: Any) -> bool:
    return bool(np.all((np.abs(scale) >= _LEAST_SCALE) & (np.abs(scale) <= _GREATEST_SCALE)))


def _meets_data(pool: MaxPool) -> bool:
    """Whether each window surely does. One that does not gives -infinity, which no integer is."""
    overhangs = [(s.stride - 1) * pool.ceil_mode for s in pool.slides()]
    axes = zip(pool.slides(), pool.window(), overhangs)
    return all(s.dilation == 1 and max(s.begin, s.end + over) < taps for s, taps, over in axes)


class _Chains(QuantizedLowering):
    def __init__(self) -> None:
        super().__init__()
        self._reals: dict[Var, _Real] = {}

    def lower_call(self, binding: Binding, call: Apply) -> Var | None:
        follows = any(arg in self._reals for arg in call.args)
        if follows and (real := self._followed(call, binding.var)):
            self._reals[binding.var] = real
        return super().lower_call(binding, call)

    def lower(self, op: Op, args: Vars, result: TensorType) -> Var | None:
        if isinstance(op, Saturate):
            return self._quantized(op, args[0])
        if result.dtype is not DType.FLOAT32:
            return None
        if isinstance(op, PlainProduct):
            return self._product(op, args[0], args[1], result)
        selects = is_rearranging(op) or (isinstance(op, MaxPool) and _meets_data(op))
        if selects and len(args) == 1 and (found := self._dequantized(args[0])):
            codes = self.wrap(self.apply(op, found.codes)).cast(DType.INT32)
            return self.var_of((codes - found.zero).cast(DType.FLOAT32) * found.scale)
        return None

    def _dequantized(self, var: Var) -> _Dequantized | None:
        """With one constant zero, and one positive scale."""
        if var.tensor.dtype is not DType.FLOAT32 or self.sources(var):
            return None
        found = self.producer(var, Multiply)
        for steps, factor in either_way(found[1]) if found else [(var, None)]:
            scale = self.number(factor, steps.tensor.rank) if factor else 1.0
            centred = self.centred(steps) if scale and scale > 0 and _is_moderate(scale) else None
            if (
                scale
                and centred
                and centred.zero.array is not None
                and centred.zero.array.size == 1
            ):
                return _Dequantized(centred.codes, centred.zero.array.item(), scale)
        return None

    def _product(self, op: Any, data: Var, weight: Var, result: TensorType) -> Var | None:
        if not (left := self._dequantized(data)):
            return None
        found = self._constant_weights(op, weight, result) or self._given_weights(op, weight)
        if found is None:
            return None
        weights, magnitudes, scales = found
        scale, bound = scales * left.scale, magnitudes * _MOST_CENTRED
        if not (_is_moderate(scales) and _is_moderate(scale) and (bound < 2**31).all()):
            return None
        zero = self.literal(left.zero, left.codes.tensor.dtype)
        if not (sums := centred_product(self, op, self.wrap(left.codes), zero, weights)):
            return None
        var = self.var_of(sums.cast(DType.FLOAT32) * self.literal(scale, DType.FLOAT32))
        self._reals[var] = _Real(self.var_of(sums), bound, scale)
        return var

    def _constant_weights(
        self, op: Any, var: Var, result: TensorType
    ) -> tuple[Value, NDArray[Any], NDArray[Any]] | None:
        """The integers, and for each output channel the sum of their magnitudes and their scale."""
        if not (coded := self.coded(var)) or coded.codes.itemsize > 1:
            return None
        codes, zeros, scales = coded.completed()
        integers = narrowest(codes.astype("int16") - zeros if zeros.any() else codes)
        assert integers is not None
        magnitudes = by_channel(op, np.abs(integers, dtype="int16"), result, np.sum)
        least, greatest = (by_channel(op, scales, result, fold) for fold in (np.min, np.max))
        if magnitudes is None or least is None or (least != greatest).any():
            return None
        return self.literal(integers), magnitudes, least.astype("float64")

    def _given_weights(self, op: Any, var: Var) -> tuple[Value, NDArray[Any], NDArray[Any]] | None:
        """The same for a matrix that is dequantized in each call."""
        if isinstance(op, Conv) or not (found := self._dequantized(var)):
            return None
        transposed = op.transpose_b if isinstance(op, BatchMatmul) else op.transposes()[1]
        codes, depth = self.wrap(found.codes), var.tensor.shape[-1 if transposed else -2]
        short = centred_short(self, codes, self.literal(found.zero, codes.dtype))
        if not (short and is_number(depth)):
            return None
        return short, np.array(depth * _MOST_CENTRED), np.array(found.scale)

    def _followed(self, call: Apply, result: Var) -> _Real | None:
        """What a bias, a constant factor or a clamp makes of a product."""
        op = call.op
        for data, other in either_way(call.args) if isinstance(op, Add | Multiply) else ():
            real, values = self._reals.get(data), self.value(other)
            if real and values is not None and data.type == result.type:
                if (real.low, real.high) != (-math.inf, math.inf):
                    return None
                if isinstance(op, Add):
                    return real._replace(bias=real.bias + values)
                scale, bias = real.scale * values, real.bias * values
                return real._replace(scale=scale, bias=bias) if _is_moderate(scale) else None
        if not isinstance(op, Relu | Clip):
            return None
        real = self._reals[call.args[0]]
        low, high = op.bounds(DType.FLOAT32) if isinstance(op, Clip) else (0, math.inf)
        low, high = (max(min(end, high), low) for end in (real.low, real.high))
        return real._replace(low=low, high=high)

    def _quantized(self, op: Saturate, var: Var, may_split: bool = True) -> Var | None:
        """For saturate(round(x / scale) + zero)."""
        rounded, zero = self.before_zero(var)
        to_even = self.operand(rounded, RoundEven)
        if not (steps := to_even or self.operand(rounded, Round)):
            return None
        quotient = self.producer(steps, Divide)
        x, scale = (
            (quotient[1][0], self.number(quotient[1][1], steps.tensor.rank))
            if quotient
            else (steps, 1.0)
        )
        if not (scale and scale > 0 and _is_moderate(scale)) or x.type != var.type:
            return None
        if may_split and (joined := self.sole_producer(x, Concatenate)):
            return self._by_part(op, joined, RoundEven() if to_even else Round(), scale, zero)
        if real := self._reals.get(x):
            return self._requantized(op, real, scale, zero, bool(to_even))
        found = self._dequantized(x)
        if found and (found.codes.tensor.dtype, *found[1:]) == (op.dtype, zero, scale):
            is_whole = (op.low, op.high) == op.dtype.bounds
            return (
                found.codes
                if is_whole
                else self.apply(Clip(a_min=op.low, a_max=op.high), found.codes)
            )
        return None

    def _by_part(
        self, op: Saturate, joined: tuple[Op, Vars], rounding: Op, scale: float, zero: int
    ) -> Var | None:
        """Quantize the parts of a concatenation, and join the integers."""
        if not isinstance(packed := self.definitions.get(joined[1][0]), Tuple):
            return None
        parts = []
        for part in map(self.wrap, packed.args):
            steps = self.var_of(self.op(rounding, part / scale) + zero)
            parts.append(self._quantized(op, steps, False) or self.apply(op, steps))
        return self.apply(joined[0], self.pack(*parts))

    def _requantized(
        self, op: Saturate, real: _Real, scale: float, zero: int, to_even: bool
    ) -> Var | None:
        with np.errstate(all="ignore"):
            # A dead channel's scale may be too small for its bias. Its sums hardly count, then.
            growth = np.maximum(np.abs(real.bias / real.scale) / (2**31 - 1 - real.bound), 1)
            unit = real.scale * growth
            ratio, bias = unit / scale, np.rint(real.bias / unit)
            error = np.abs(bias * unit - real.bias) + np.abs(unit - real.scale) * real.bound
        if not ((error < scale / 2) & (np.abs(ratio) < 2**20)).all():
            return None
        with np.errstate(over="ignore"):
            ends = np.array([real.low, real.high], "float32") / np.float32(scale)
        ends = np.rint(ends) if to_even else np.trunc(ends + np.copysign(0.5, ends.astype(float)))
        low, high = np.clip(ends + zero, op.low, op.high).astype(int).tolist()
        sums = self.plus(real.sums, bias.astype("int32")) if bias.any() else real.sums
        shared = {"dtype": op.dtype, "zero": zero, "low": low, "high": high}
        if to_even:
            return self.apply(RequantizeFloat(**shared), sums, self.constant(np.float32(ratio)))
        factors = [self.constant(np.asarray(factor, "int32")) for factor in _within_int32(ratio)]
        return self.apply(Requantize(rounding="TONEAREST", **shared), sums, *factors)


def _within_int32(ratio: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
    multiplier, shift = fixed_point(ratio)
    return np.minimum(multiplier, 2**31 - 1), shift
