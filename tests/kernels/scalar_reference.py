"""What each elementwise operator should give, without the operator's own `compute`.

Integers are computed as Python's, which do not overflow, and floats as long doubles.
"""

import math
import operator

import ml_dtypes
import numpy as np
import pytest

from relaylite.ir.dtypes import DType

WIDE = np.longdouble


def erf(x):
    """By a series of positive terms, since SciPy's erf stops at float64."""
    x = np.clip(x, -7, 7)
    term = total = x
    for n in range(3, 300, 2):
        term = term * 2 * x * x / n
        total = total + term
    return total * np.exp(-x * x) / np.sqrt(np.arctan(WIDE(1)))


def power(x, y):
    """Powers of infinity are exact in float64, and glibc's powl gets (-inf)^(-2^63) wrong."""
    return np.where(np.isinf(x), np.power(x.astype("float64"), y.astype("float64")), x**y)


# The function, and its greatest error in units in the last place: for float32, and for float64.
FUNCTIONS = {
    "exp": (np.exp, 2, 1.5),
    "log": (np.log, 3, 1.5),
    "log2": (np.log2, 4, 3),
    "log10": (np.log10, 1, 3),
    "erf": (erf, 7, 3),
    "tanh": (np.tanh, 7, 3),
    "sigmoid": (lambda x: 1 / (1 + np.exp(-x)), 3, 3),
    "sin": (np.sin, 1, 3),
    "cos": (np.cos, 1, 3),
    "tan": (np.tan, 1, 3),
    "asin": (np.arcsin, 3, 3),
    "acos": (np.arccos, 2, 3),
    "atan": (np.arctan, 2, 3),
    "sinh": (np.sinh, 1, 3),
    "cosh": (np.cosh, 1, 3),
    "asinh": (np.arcsinh, 1, 3),
    "acosh": (np.arccosh, 1, 3),
    "atanh": (np.arctanh, 1, 3),
    "rsqrt": (lambda x: 1 / np.sqrt(x), 1.5, 1.5),
}
_INEXACT = FUNCTIONS | {"power": (power, 1, 3)}
# Any other result is the nearest, but for being rounded to a wider format first.
_NEAREST = 0.501

_ANY_NUMBERS = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "negative": operator.neg,
    "abs": abs,
    "equal": operator.eq,
    "not_equal": operator.ne,
    "less": operator.lt,
    "less_equal": operator.le,
    "greater": operator.gt,
    "greater_equal": operator.ge,
    "copy": lambda a: a,
    "cast_like": lambda a, like: a,
}


def _to_even(a):
    fraction, whole = np.modf(a)
    return whole + ((fraction > 0.5) | ((fraction == 0.5) & (whole % 2 == 1)))


_FLOATS = {
    **_ANY_NUMBERS,
    **{name: function for name, (function, *_) in _INEXACT.items()},
    **{name: getattr(np, name) for name in ("sqrt", "floor", "ceil", "trunc", "sign", "divide")},
    **{name: getattr(np, name) for name in ("isnan", "isinf", "isfinite", "maximum", "minimum")},
    "round": lambda a: np.copysign(np.floor(abs(a)) + (np.modf(abs(a))[0] >= 0.5), a),
    "lower.round_even": lambda a: np.where(np.isfinite(a), np.copysign(_to_even(abs(a)), a), a),
    "mod": np.fmod,
    "trunc_mod": np.fmod,
    "floor_mod": np.remainder,
    "nn.relu": lambda a: np.where(a <= 0, 0, a),
    "nn.leaky_relu": lambda a: np.where(a > 0, a, a / 4),
    "where": lambda a, b, c: np.where(a != 0, b, c),
    "zeros_like": np.zeros_like,
    "ones_like": np.ones_like,
}


def _quotient(a, b):
    return b and abs(a) // abs(b) * (-1 if (a < 0) != (b < 0) else 1)


_INTEGERS = {
    **_ANY_NUMBERS,
    **dict.fromkeys(["floor", "ceil", "trunc", "round"], lambda a: a),
    **dict.fromkeys(["isnan", "isinf", "zeros_like"], lambda a: 0),
    **dict.fromkeys(["isfinite", "ones_like"], lambda a: 1),
    **dict.fromkeys(["divide", "trunc_divide"], _quotient),
    **dict.fromkeys(["mod", "trunc_mod"], lambda a, b: b and a - b * _quotient(a, b)),
    **dict.fromkeys(["logical_and", "bitwise_and"], operator.and_),
    **dict.fromkeys(["logical_or", "bitwise_or"], operator.or_),
    **dict.fromkeys(["logical_xor", "bitwise_xor"], operator.xor),
    "logical_not": operator.not_,
    "bitwise_not": lambda a: not a if isinstance(a, bool) else ~a,
    "sign": lambda a: (a > 0) - (a < 0),
    "maximum": max,
    "minimum": min,
    "nn.relu": lambda a: max(a, 0),
    "floor_divide": lambda a, b: b and a // b,
    "floor_mod": lambda a, b: b and a % b,
    "power": lambda a, b: pow(a, abs(b), 2**64) if b >= 0 or abs(a) == 1 else 0,
    "left_shift": lambda a, b: a << b if 0 <= b < 64 else 0,
    "right_shift": lambda a, b: a >> (b if 0 <= b < 64 else 64),
    "where": lambda a, b, c: b if a else c,
}


def _wide(array):
    return (array.astype("float32") if DType.of(array).is_half else array).astype(WIDE)


def _wrapped(numbers, dtype):
    if dtype is DType.BOOL:
        return np.array([number != 0 for number in numbers])
    return np.array([number % 2**64 for number in numbers], "uint64").astype(dtype.numpy)


def _saturated(value, dtype):
    """A float on its way to an integer dtype, as the docstring of `cast` has it."""
    via = "int32" if dtype.size < 4 else "int64" if dtype is DType.UINT32 else dtype.numpy
    limits = np.iinfo(via)
    return 0 if math.isnan(value) else int(min(max(value, limits.min), limits.max))


def _cast(a, dtype):
    if dtype.is_float:
        return _wide(a)
    numbers = a.tolist()
    if DType.of(a).is_float and dtype.is_integer:
        numbers = [_saturated(number, dtype) for number in numbers]
    return _wrapped(numbers, dtype)


def _of_floats(op, dtype, a, *others):
    match op.name:
        case "clip":
            return np.clip(a, op.a_min, op.a_max)
        case "lower.round_to":
            return _wide(a.astype("float32").astype(op.dtype.numpy))
        case "floor_divide" | "trunc_divide":  # of the quotient as `divide` would round it
            quotient = (a / others[0]).astype(dtype.widened.numpy).astype(WIDE)
            return np.floor(quotient) if op.name == "floor_divide" else np.trunc(quotient)
    return _FLOATS[op.name.removeprefix("fast_")](a, *others)


def _of_integers(op, dtype, a, *others):
    match op.name:
        case "clip":
            low, high = (max(int(bound), dtype.bounds[0]) for bound in (op.a_min, op.a_max))
            return min(max(a, low), high)
        case "fixed_point_multiply":
            return (a * op.multiplier + 2 ** (30 - op.shift)) // 2 ** (31 - op.shift)
        case "lower.lookup":
            return op.table[a % 256]
        case "lower.requantize":
            product, unit = a * others[0], 2 ** (31 - min(max(others[1], -99), 30))
            if op.rounding == "TFLITE" and unit > 2**31:
                product = (product + 2**30) // 2**31 * 2**31
            is_upward = op.rounding == "UPWARD" or (op.rounding == "TFLITE" and unit <= 2**31)
            whole = _quotient(2 * product + unit * (1 if product > 0 else -1), 2 * unit)
            whole = (2 * product + unit) // (2 * unit) if is_upward else whole
            return min(max(whole + op.zero, op.low), op.high)
    return _INTEGERS[op.name](a, *others)


def _reference(op, operands, result):
    dtype = DType.of(operands[0])
    if op.name == "cast":
        return _cast(operands[0], result)
    if op.name == "lower.saturate":
        return _cast(np.clip(operands[0], op.low, op.high), result)
    if dtype.is_float:
        return _of_floats(op, dtype, *map(_wide, operands))
    rows = zip(*[operand.tolist() for operand in operands])
    return _wrapped([_of_integers(op, dtype, *row) for row in rows], result)


def _allowed_units(name, dtype):
    if name not in _INEXACT:
        return _NEAREST
    _, single, double = _INEXACT[name]
    return {DType.FLOAT32: single, DType.FLOAT64: double}.get(dtype, _NEAREST)


def _units_off(found, exact, name):
    """The errors of finite results, in units in the last place."""
    limits = ml_dtypes.finfo(found.dtype)
    least = WIDE(float(limits.smallest_normal))
    _, exponent = np.frexp(np.maximum(abs(exact), least))
    errors = abs(_wide(found) - exact) / np.ldexp(WIDE(float(limits.eps)), exponent - 1)
    # The sigmoid may be 0 where it would be subnormal, since exp(-x) overflows there.
    return np.where((name == "sigmoid") & (found == 0) & (exact < least), 0, errors)


@np.errstate(all="ignore")
def assert_accurate(found, op, *operands):
    """Integers, NaNs and infinities are the reference's, and other floats within their bound."""
    dtype, name = DType.of(found), op.name.removeprefix("fast_")
    if name == "reinterpret":
        assert found.tobytes() == operands[0].tobytes(), op
        return
    exact = _reference(op, operands, dtype)
    if not dtype.is_float:
        np.testing.assert_array_equal(found, exact, repr(op))
        return
    if dtype is DType.FLOAT64 and np.finfo(WIDE).nmant < 63:
        pytest.skip("long double is no wider than float64 here")
    rounded = exact.astype(dtype.widened.numpy).astype(dtype.numpy)
    finite = np.isfinite(rounded)
    np.testing.assert_array_equal(_wide(found[~finite]), _wide(rounded[~finite]), repr(op))
    errors = np.where(finite, _units_off(found, exact, name), 0)
    worst = errors.argmax()
    at = [operand[worst] for operand in operands]
    assert errors[worst] <= _allowed_units(name, dtype), f"{op} of {at} gave {found[worst]}"
