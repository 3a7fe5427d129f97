"""Integer arithmetic, from the long forms that importers and TVM's own lowering write.

Every rewrite here gives the same bits.
"""

from typing import Any

import numpy as np

from relaylite.ir.builder import Value
from relaylite.ir.dtypes import DType
from relaylite.ir.nodes import Program, Var, Vars
from relaylite.ir.operator import Op
from relaylite.ir.types import TensorType
from relaylite.ops.binary import Add, Equal, Multiply, Subtract, Where
from relaylite.ops.conversion import Cast
from relaylite.ops.integer_products import centred_product, centred_short, narrowest
from relaylite.ops.lowered_integers import (
    BYTES,
    FACTORS,
    SHORT,
    Requantize,
    RequantizeFloat,
    Requantizing,
    RoundEven,
    Saturate,
)
from relaylite.ops.pooling import AvgPool
from relaylite.ops.quantization import FixedPointMultiply
from relaylite.ops.quantized_steps import laid_along
from relaylite.ops.unary import Abs, Clip, Relu, Round, Trunc
from relaylite.passes.base import Context, register
from relaylite.passes.lower.patterns import either_way
from relaylite.passes.lower.quantized import PlainProduct, QuantizedLowering


@register("lower.integers")
def lower_integers(program: Program, context: Context) -> Program:
    """Keep the operands of integer products narrow, and make each requantization one operator."""
    return _Integers().run(program)


class _Integers(QuantizedLowering):
    def lower(self, op: Op, args: Vars, result: TensorType) -> Var | None:
        match op:
            case Where():
                return self._round_even(*args)
            case Cast() if result.dtype in SHORT:
                return self._narrowed(args[0], result.dtype)
            case Clip() | Relu() if result.dtype.is_integer:
                return self._clamped(op, args[0])
            case Add() | Subtract() if result.dtype is DType.INT32 and result.rank > 1:
                return self._with_bias(op, args, result)
            case AvgPool() if result.dtype is DType.INT32:
                return self._average(op, args[0])
        if not (
            isinstance(op, PlainProduct) and result.dtype.is_integer and result.dtype.size <= 4
        ):
            return None
        if result.dtype is DType.INT32:
            return self._product(op, *args)
        # Sums wrap, so those of another dtype are the low bits of int32 ones.
        if all(arg.tensor.dtype in FACTORS for arg in args):
            return self.cast(self.apply(op.replace(out_dtype=DType.INT32), *args), result.dtype)
        return None

    def _round_even(self, is_half: Var, on_half: Var, otherwise: Var) -> Var | None:
        """where(abs(x - trunc(x)) == 0.5, round(x * 0.5) * 2, round(x))."""
        if not (found := self.producer(otherwise, Round)):
            return None
        [x] = found[1]
        if x.tensor.dtype.is_half:
            return None
        distance = self.operand(self.beside(is_half, Equal, 0.5), Abs)
        difference = self.producer(distance, Subtract)
        if (
            not difference
            or difference[1][0] is not x
            or self.operand(difference[1][1], Trunc) is not x
        ):
            return None
        halved = self.operand(self.beside(on_half, Multiply, 2), Round)
        return self.apply(RoundEven(), x) if self.beside(halved, Multiply, 0.5) is x else None

    def _narrowed(self, var: Var, dtype: DType) -> Var | None:
        """A cast of what has been clamped to the range of `dtype`."""
        least, most = dtype.bounds
        if found := self.sole_producer(var, Requantizing):
            # The kernels requantize to bytes in registers, so those are not widened.
            fits = least <= found[0].low and found[0].high <= most
            fits &= dtype.size <= found[0].dtype.size
            return self.apply(found[0].replace(dtype=dtype), *found[1]) if fits else None
        if not (clip := self.producer(var, Clip)) or var.tensor.dtype is not DType.FLOAT32:
            return None
        (low, high), [data] = clip[0].bounds(DType.FLOAT32), clip[1]
        if not (least <= low <= high <= most and low == int(low) and high == int(high)):
            return None
        ends: dict[str, Any] = {"dtype": dtype, "low": int(low), "high": int(high)}
        return self._scaled_sums(data, ends) or self.apply(Saturate(**ends), data)

    def _scaled_sums(self, var: Var, ends: dict[str, Any]) -> Var | None:
        """round_even(cast(sums) * factor) + zero, as ONNX's QLinear operators have it."""
        rounded, zero = self.before_zero(var)
        product = self.sole_producer(self.operand(rounded, RoundEven), Multiply)
        for real, factor in either_way(product[1]) if product else ():
            sums, values = self.operand(real, Cast), self.value(factor)
            is_finite = values is not None and np.isfinite(values).all()
            if sums and sums.tensor.dtype is DType.INT32 and is_finite:
                return self.apply(RequantizeFloat(zero=zero, **ends), sums, factor)
        return None

    def _clamped(self, op: Clip | Relu, var: Var) -> Var | None:
        dtype = var.tensor.dtype
        low, high = op.bounds(dtype) if isinstance(op, Clip) else (0, dtype.bounds[1])
        if found := self.sole_producer(var, Requantizing):
            ends = [max(min(end, high), low) for end in (found[0].low, found[0].high)]
            return self.apply(found[0].replace(low=ends[0], high=ends[1]), *found[1])
        if dtype is not DType.INT32 or low > high:
            return None
        scaled, zero = self.before_zero(var)
        if not (factors := self._small_product(scaled)):
            return None
        return self.apply(
            Requantize(dtype=dtype, zero=zero, low=int(low), high=int(high)), *factors
        )

    def _small_product(self, var: Var) -> Vars | None:
        """The data, multiplier and shift of a ratio below a half, with which no sum wraps."""
        if single := self.sole_producer(var, FixedPointMultiply):
            factors = [self.constant(np.int32(n)) for n in (single[0].multiplier, single[0].shift)]
            return (*single[1], *factors) if single[0].shift < 0 else None
        if not (found := self.sole_producer(var, Requantize)):
            return None
        op, shifts = found[0], self.value(found[1][2])
        is_bare = (op.rounding, op.zero, op.low, op.high) == ("UPWARD", 0, *DType.INT32.bounds)
        return found[1] if is_bare and shifts is not None and (shifts < 0).all() else None

    def _with_bias(self, op: Op, args: Vars, result: TensorType) -> Var | None:
        for data, other in either_way(args) if isinstance(op, Add) else [args]:
            bias = self.value(other)
            if bias is None or data.type != result:
                continue
            if isinstance(op, Subtract) and self.producer(data, Cast):
                return None  # a zero, which a product may be about to take
            if isinstance(op, Subtract) or self.sole_producer(data, Add):
                return self.plus(data, bias if isinstance(op, Add) else np.negative(bias))
        return None

    def _average(self, op: Op, var: Var) -> Var | None:
        """The average of widened integers fits their own dtype."""
        source = self.operand(var, Cast)
        fits = source and source.tensor.dtype in FACTORS
        return self.cast(self.apply(op, source), DType.INT32) if source and fits else None

    def _product(self, op: Any, data: Var, weight: Var) -> Var | None:
        if not all(var.tensor.dtype.is_integer for var in (data, weight)):
            return None
        if data.tensor.dtype in BYTES and weight.tensor.dtype in BYTES:
            return None
        if not (weights := self._short(weight)):
            return None
        centred = self.centred(data)
        if centred and set(centred.zero.shape) <= {1}:
            zero = laid_along(self, centred.zero, 0, 0)
            sums = centred_product(self, op, self.wrap(centred.codes), zero, weights)
        else:
            short = self._short(data)
            sums = short and self.op(op, short, weights, out_dtype=DType.INT32)
        return self.var_of(sums) if sums else None

    def _short(self, var: Var) -> Value | None:
        """The same integers in at most 16 bits."""
        if (values := self.evaluated(var)) is not None:
            narrow = values if var.tensor.dtype in BYTES else narrowest(values)
            return None if narrow is None else self.literal(narrow)
        if found := self.centred(var):
            return centred_short(self, self.wrap(found.codes), found.zero)
        return self.wrap(var) if var.tensor.dtype is DType.INT16 else None
