"""Operators on quantized values that only the `lower.*` passes make."""

import math
from typing import Any, get_args

import numpy as np
from numpy.typing import NDArray

from relaylite.ir.dtypes import DType
from relaylite.ir.operator import Array, ArrayModule, Fusion, Op, Precision
from relaylite.ir.scalar import CScalar, c_literal
from relaylite.ir.types import TensorType, is_number
from relaylite.ops import rules
from relaylite.ops.arrays import clamp, convert
from relaylite.ops.fixed_point import MAX_SHIFT, Rounding, round_and_shift
from relaylite.ops.registry import operator
from relaylite.ops.unary import Elementwise, FloatFunction, Unary

BYTES = (DType.INT8, DType.UINT8)
FACTORS = (*BYTES, DType.INT16)  # what the integer kernels multiply
SHORT = (*FACTORS, DType.UINT16)
# Zeros up to this magnitude leave room in int32, and are exact in float32.
MOST_ZERO = 1 << 16
# Fewer weights than this stay in the cache, where decoding them would cost more than it saves.
FEWEST_NARROW_WEIGHTS = 1 << 14


def _require_bounds(low: int, high: int, dtype: DType) -> None:
    problem = f"expected low <= high, both of {dtype}, found {low} and {high}"
    rules.require(dtype.bounds[0] <= low <= high <= dtype.bounds[1], "low", problem)


@operator("lower.round_even")
class RoundEven(FloatFunction):
    """The nearest whole number, with halves to the even one."""

    ufunc, c_name = "rint", "rint"


@operator("lower.saturate")
class Saturate(Unary):
    """`clip` of float32 to [`low`, `high`], and then `cast` to a `dtype` of up to 16 bits."""

    dtype: DType
    low: int
    high: int

    precision = Precision.NEVER

    def infer(self, data: TensorType) -> TensorType:
        rules.require_dtype("data", data, DType.FLOAT32)
        rules.require_dtype("dtype", result := data.with_dtype(self.dtype), *SHORT)
        _require_bounds(self.low, self.high, self.dtype)
        return result

    def compute(self, xp: ArrayModule, data: Array) -> Array:
        return convert(xp, clamp(xp, data, self.low, self.high), self.dtype)

    def scalar(self, c: CScalar, data: str) -> str:
        return f"(int32_t)rl_saturatef({data}, {c.literal(self.low)}, {c.literal(self.high)})"


class Requantizing(Elementwise):
    """int32 data times factors that broadcast, rounded, plus `zero`, within [`low`, `high`]."""

    dtype: DType
    zero: int
    low: int
    high: int

    fusion = Fusion.BROADCAST
    precision = Precision.NEVER

    def result(self, data: TensorType, dtype: DType, **factors: TensorType) -> TensorType:
        rules.require_dtype("data", data, DType.INT32)
        for name, factor in factors.items():
            rules.require_dtype(name, factor, dtype)
        shape = rules.broadcast_shapes(data.shape, *[factor.shape for factor in factors.values()])
        rules.require_dtype("dtype", result := TensorType(shape, self.dtype), *SHORT, DType.INT32)
        _require_bounds(self.low, self.high, self.dtype)
        rules.require(abs(self.zero) <= MOST_ZERO, "zero", f"expected 16 bits, found {self.zero}")
        return result


@operator("lower.requantize")
class Requantize(Requantizing):
    """Requantize by `multiplier` * 2^(`shift` - 31), exactly. A shift above 30 counts as 30."""

    rounding: Rounding = "UPWARD"

    def infer(self, data: TensorType, multiplier: TensorType, shift: TensorType) -> TensorType:
        return self.result(data, DType.INT32, multiplier=multiplier, shift=shift)

    def compute(self, xp: ArrayModule, data: Array, multiplier: Array, shift: Array) -> Array:
        shift = xp.minimum(shift.astype("int64"), MAX_SHIFT)
        whole = round_and_shift(xp, data.astype("int64") * multiplier, shift, self.rounding)
        return clamp(xp, whole + self.zero, self.low, self.high)

    def scalar(self, c: CScalar, data: str, multiplier: str, shift: str) -> str:
        ends = ", ".join(c_literal(n, DType.INT32) for n in (self.zero, self.low, self.high))
        rounding = get_args(Rounding).index(self.rounding)
        return f"rl_requantize({data}, {multiplier}, {shift}, {rounding}, {ends})"


@operator("lower.requantize_float")
class RequantizeFloat(Requantizing):
    """Requantize by a float32 `factor`, with halves to even, as ONNX does. NaN gives `low`."""

    def infer(self, data: TensorType, factor: TensorType) -> TensorType:
        result = self.result(data, DType.FLOAT32, factor=factor)
        rules.require_dtype("dtype", result, *SHORT)
        return result

    def compute(self, xp: ArrayModule, data: Array, factor: Array) -> Array:
        whole = xp.rint(data.astype("float32") * factor) + self.zero
        return xp.where(whole > self.low, xp.minimum(whole, self.high), self.low)

    def scalar(self, c: CScalar, data: str, factor: str) -> str:
        zero, low, high = (c_literal(n, DType.FLOAT32) for n in (self.zero, self.low, self.high))
        return f"(int32_t)rl_withinf(rl_rintf((float){data} * {factor}) + {zero}, {low}, {high})"


@operator("lower.lookup")
class Lookup(Unary):
    """The entry of `table` for each 8-bit integer. Both go by their bits, from 0 to 255."""

    table: tuple[int, ...]

    def infer(self, data: TensorType) -> TensorType:
        rules.require_dtype("data", data, *BYTES)
        fits = len(self.table) == 256 and all(0 <= entry < 256 for entry in self.table)
        rules.require(fits, "table", "expected 256 numbers from 0 to 255")
        return data

    def compute(self, xp: ArrayModule, data: Array) -> Array:
        table = xp.asarray(np.array(self.table, "uint8").view(data.dtype))
        return xp.take(table, data.astype("uint8").astype("int64"), axis=0)

    def scalar(self, c: CScalar, data: str) -> str:
        entries = "".join(f"\\{entry:o}" for entry in self.table)
        return f'"{entries}"[(uint8_t){data}]'


@operator("lower.decode")
class Decode(Op):
    """Narrow weights as float32: `codes`, or with the other two (codes - zeros) * scales.

    Those two have the rank of the codes and broadcast. But along `axis`, each of their elements
    serves `block` positions.
    """

    axis: int = 0
    block: int = 1

    precision = Precision.NEVER
    widen = False

    def infer(
        self, codes: TensorType, zeros: TensorType | None = None, scales: TensorType | None = None
    ) -> TensorType:
        rules.require(self.block > 0, "block", f"expected 1 or more, found {self.block}")
        rules.require(all(map(is_number, codes.shape)), "codes", "expected static sizes")
        rules.require((zeros is None) == (scales is None), "scales", "expected both or neither")
        if zeros and scales:
            rules.require_dtype("codes", codes, *BYTES)
            rules.require_same_dtype("zeros", zeros, codes)
            rules.require_dtype("scales", scales, DType.FLOAT32)
            full, axis = list(codes.sizes), rules.normalize_axis(self.axis, codes.rank)
            full[axis] = -(-full[axis] // self.block)
            for name, operand in (("zeros", zeros), ("scales", scales)):
                rules.require_rank(name, operand, codes.rank)
                for found, size in zip(operand.shape, full):
                    rules.same_dim(name, found, 1 if found == 1 else size, "1 or")
        return codes.with_dtype(DType.FLOAT32)

    def spread(self, xp: ArrayModule, parameter: Array, shape: tuple[int, ...]) -> Any:
        """Zeros or scales, with one for each code."""
        if self.block > 1 and parameter.shape[self.axis] > 1:
            parameter = xp.take(parameter, xp.arange(shape[self.axis]) // self.block, self.axis)
        return xp.broadcast_to(parameter, shape)

    def compute(
        self, xp: ArrayModule, codes: Array, zeros: Array | None = None, scales: Array | None = None
    ) -> Array:
        values = convert(xp, codes, DType.FLOAT32)
        if zeros is None:
            return values
        return (values - self.spread(xp, zeros, codes.shape)) * self.spread(xp, scales, codes.shape)


def block_along(axis: int, *arrays: NDArray[Any]) -> int:
    """The greatest length of blocks, from the start of an axis, within which no array changes."""
    length, block = arrays[0].shape[axis], 0
    for array in arrays:
        if array.strides[axis]:  # bits tell 0 from -0, and make a NaN equal to itself
            bits = np.moveaxis(array.view(f"u{array.itemsize}"), axis, 0)
            changes = (bits[1:] != bits[:-1]).any(tuple(range(1, array.ndim)))
            block = math.gcd(block, *(np.flatnonzero(changes) + 1).tolist())
    return block or length
