"""Functions of 8-bit integers, step by step as TensorFlow Lite Micro computes them.

A function takes int64 values less their zero, then scales in float64, and gives the result less its
zero. On the way, a number with n integer bits is an int32 that stands for itself times 2^(n - 31).
`product`, `reciprocal` and `inverse_root` take such numbers, as arrays or as a builder's values.
"""

import math
from collections.abc import Callable

import numpy as np

from relaylite.ir.operator import Array
from relaylite.ops.arrays import round_half_away
from relaylite.ops.fixed_point import fixed_point, rescale, scale_ratio

_ONE = 2**31 - 1  # as near as a number with no integer bits comes
_INPUT_BITS = 4
# Each of these that a number is below takes a factor of 4 to bring it into [2^27, 2^29).
ROOT_THRESHOLDS = 1 << np.arange(1, 28, 2, dtype="int64")


def _fixed(real: float, integer_bits: int = 0) -> int:
    return round(math.ldexp(real, 31 - integer_bits))


def product(a: Array, b: Array, bits: int = 31) -> Array:
    """The product, whose integer bits are those of both."""
    return (a * b + (1 << bits - 1)) // (1 << bits)


def _shifted(x: Array, bits: Array) -> Array:
    """x * 2^bits, with halves away from zero."""
    left, right = np.clip(bits, 0, 31), np.clip(-bits, 0, 62)
    return np.sign(x) * ((np.abs(x) << left) + (1 << right >> 1) >> right)


def _rescaled(x: Array, ratio: Array) -> Array:
    return rescale(np, x, scale_ratio(ratio, 1), "TFLITE")


def _exp(x: Array, integer_bits: int) -> Array:
    """exp(x) for x <= 0: a series about -1/8, times a constant for each bit of the quarters."""
    quarter = 1 << 29 - integer_bits
    quarters, rest = -(x // quarter) - 1, x % quarter - quarter
    t = (rest << integer_bits) + _fixed(1 / 8)
    square = product(t, t)
    higher = _shifted(product(square, square), -2) + product(square, t)
    series = t + _shifted(product(higher, _fixed(1 / 3)) + square, -1)
    result = _fixed(math.exp(-1 / 8)) + product(series, _fixed(math.exp(-1 / 8)))
    for bit in range(integer_bits + 2):
        factor = _fixed(math.exp(-(2**bit) / 4))
        result = np.where(quarters >> bit & 1, product(result, factor), result)
    return np.where(x == 0, _ONE, result)


def reciprocal(x: Array) -> Array:
    """1 / (1 + x) for x in [0, 1], with one integer bit, by Newton's method."""
    half = (x + 2**31) // 2
    guess = _fixed(48 / 17, 2) + product(half, _fixed(-32 / 17, 2))
    for _ in range(3):
        guess = guess + product(guess, _fixed(1, 2) - product(half, guess)) * 4
    return guess


def inverse_root(x: Array) -> Array:
    """2^42 / sqrt(x) for x in [2^27, 2^29), by Newton's method."""
    half, guess = (x // 2 + 1) // 2, _fixed(1, 3)
    for _ in range(5):
        cube = product(product(guess, guess), guess) * 64
        guess = (product(guess, _fixed(1.5, 3)) - product(half, cube)) * 8
    return product(guess, _fixed(math.sqrt(0.5)))


def _widened(x: Array, scale: Array, integer_bits: int) -> tuple[Array, Array]:
    """x * scale with so many integer bits, and the magnitude of x from which that may overflow."""
    multiplier, shift = fixed_point(np.minimum(scale * 2 ** (31 - integer_bits), _ONE), "TFLITE")
    left, right = np.maximum(shift, 0), np.minimum(shift, 0)
    radius = _fixed(2**integer_bits - 1, integer_bits) >> left
    return _shifted(product(_shifted(x, left), multiplier), right), radius


def _saturating(x: Array, scale: Array, function: Callable[[Array], Array]) -> Array:
    """A function of x in fixed point, or the ends of any range where x is too large for that."""
    real, radius = _widened(x, scale, _INPUT_BITS)
    return np.where(x <= -radius, -256, np.where(x >= radius, 256, function(real)))


def decay(step: float) -> Array:
    """exp(-n * step) for n up to 255, with no integer bits: the terms of a softmax."""
    counts = np.arange(256, dtype="int64")
    real, radius = _widened(-counts, step, _INPUT_BITS + 1)
    return np.where(counts <= radius, _exp(real, _INPUT_BITS + 1), 0)


def tanh(x: Array, scale: Array) -> Array:
    """In steps of 1/128."""

    def function(real: Array) -> Array:
        decayed = _exp(-np.abs(real), _INPUT_BITS + 1)
        return np.sign(real) * _shifted(reciprocal(decayed) - _fixed(1, 2), -22)

    return _saturating(x, scale, function)


def sigmoid(x: Array, scale: Array) -> Array:
    """In steps of 1/256."""

    def function(real: Array) -> Array:
        upper = np.minimum(2 * reciprocal(_exp(-np.abs(real), _INPUT_BITS)), _ONE)
        return _shifted(np.where(real < 0, _ONE - upper, upper), -23)

    return _saturating(x, scale, function)


def _short_factor(ratio: Array) -> tuple[Array, int]:
    """`fixed_point` in 16 bits."""
    multiplier, shift = fixed_point(scale_ratio(ratio, 1), "TFLITE")
    return np.minimum(multiplier + (1 << 15) >> 16, 2**15 - 1), int(shift)


def hardswish(x: Array, scale: Array, out_scale: Array) -> Array:
    """x times a gate, both in 16 bits."""

    def short(values: Array) -> Array:
        return np.clip(values, -(2**15), 2**15 - 1)

    fine, fine_scale = x * 128, scale / 128
    factor, shift = _short_factor(fine_scale / (3 / 2**15))
    third = product(short(_shifted(fine, max(shift - 1, 0))), factor, 15)
    gate = short(_shifted(third, min(shift, 1))) + 2**15 >> 1
    factor, shift = _short_factor(fine_scale / out_scale)
    gated = gate * product(fine, factor, 15)
    return _shifted(np.sign(gated) * (np.abs(gated) >> 15), shift)


def leaky_relu(x: Array, scale: Array, out_scale: Array, alpha: float) -> Array:
    leaked = _rescaled(x, scale * np.float32(alpha) / out_scale)
    return np.where(x < 0, leaked, _rescaled(x, scale / out_scale))


def magnitude(x: Array, scale: Array, out_scale: Array) -> Array:
    return _rescaled(np.abs(x), scale / out_scale)


def rsqrt(x: Array, scale: Array, out_scale: Array) -> Array:
    """Zero gives the greatest result, as do the negative values that Micro refuses."""
    fours = (x[:, None] < ROOT_THRESHOLDS).sum(1)
    root = product(1 << 9 + fours, inverse_root(x << 2 * fours))  # times 2^20
    return np.where(x > 0, _rescaled(root, 2**-20 / (np.sqrt(scale) * out_scale)), 256)


def quotient(a: Array, b: Array, ratio: Array) -> Array:
    """a / b * ratio, by way of a reciprocal. Micro refuses a b of 0, which here saturates."""
    numerator, divisor = np.where(b < 0, -a, a), np.maximum(np.abs(b), 1)
    bits = np.frexp(divisor)[1].astype("int64") - 1
    inverse = np.minimum(2 * reciprocal((divisor << 31 - bits) - 2**31), _ONE)
    headroom = 31 - np.frexp(np.where(numerator < 0, ~numerator, numerator))[1].astype("int64")
    multiplier, shift = fixed_point(scale_ratio(ratio, 1), "TFLITE")
    scaled = product(product(numerator << headroom, inverse), multiplier)
    return np.where(b == 0, 256 * np.sign(a), _shifted(scaled, shift - bits - headroom))


def in_single(function: Callable[[Array], Array], real: Array) -> Array:
    """A function in float32. Rounding from float64 is nearer to the C library than NumPy is."""
    return function(real.astype("float64")).astype("float32")


def by_floats(
    function: Callable[[Array], Array], x: Array, scale: Array, out_scale: Array
) -> Array:
    """As the runtimes fill their tables: in float32, by the inverse of the scale. NaN is least."""
    real = function(x.astype("float32") * np.float32(scale))
    return _bounded(round_half_away(np, real * (1 / np.float32(out_scale))))


def sqrt(x: Array, scale: Array, out_scale: Array) -> Array:
    """LiteRT truncates this one."""
    return _bounded(np.sqrt(x.astype("float32") * np.float32(scale)) / np.float32(out_scale))


def _bounded(steps: Array) -> Array:
    return np.clip(np.nan_to_num(steps, nan=-256), -256, 256).astype("int64")
