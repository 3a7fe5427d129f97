import math
import pickle
from fractions import Fraction

import numpy as np
import pytest

from tests.ops.contract import assert_gives, assert_refuses, call, floats, ints, op, ramp, typed

BYTES = np.arange(-128, 128).astype("int8")


def fixed(value, ratio):
    """The exact product with a ratio cut to 31 bits, halves rounded up."""
    fraction, shift = math.frexp(ratio)
    return math.floor(
        int(value) * round(fraction * 2**31) * Fraction(2) ** (shift - 31) + Fraction(1, 2)
    )


def ratio(scale, out_scale):
    return float(np.float32(scale)) / float(np.float32(out_scale))


def parameters(*values):
    """Scales and zeros in turn."""
    return [(ints if i % 2 else floats)(value) for i, value in enumerate(values)]


def saturated(values):
    return np.clip(list(values), -128, 127).astype("int8")


@pytest.mark.parametrize("shifts_left", [False, True])
def test_fixed_point_multiply_per_axis(shifts_left):
    data, factors = ints([[[-12, 3, 2**20]] * 2]), [[2**30, 1518500250], [2, 0], [0, 5]]
    expected = [
        [((x << left * shifts_left) * m + 2 ** (30 + right)) >> (31 + right) for x in row]
        for row, m, left, right in zip(data[0].tolist(), *factors)
    ]
    multiply = op("fixed_point_multiply_per_axis", is_lshift_required=shifts_left, axes=(1,))
    assert_gives(multiply, [data, *map(ints, factors)], ints([expected]))
    assert_refuses(multiply.replace(axes=(2,)), [data, *map(ints, factors)], "multiplier: expected")


@pytest.mark.parametrize("multiplier", [2**30, 1518500250, -(2**31)])
@pytest.mark.parametrize("shift", [-70, -31, -3, 0, 1, 30])
def test_fixed_point_multiply(multiplier, shift):
    data, n = [-(2**31), -12, -3, -1, 0, 1, 3, 12, 2**31 - 1], 31 - shift
    expected = ints([(x * multiplier + 2 ** (n - 1)) >> n for x in data], "int64").astype("int32")
    assert_gives(
        op("fixed_point_multiply", multiplier=multiplier, shift=shift), [ints(data)], expected
    )


@pytest.mark.parametrize(
    ("out_dtype", "expected"),
    [
        ("uint8", [0, 0, 2, 3, 255, 0]),
        ("int8", [-128, -2, 2, 3, 127, 0]),
        ("int32", [-(2**31), -2, 2, 3, 2**31 - 1, 0]),
    ],
)
def test_quantize_rounds_halves_away_and_saturates(out_dtype, expected):
    operands = [floats([-1e20, -1.25, 0.25, 0.75, 1e20, np.nan]), *parameters(0.5, 1)]
    assert_gives(op("qnn.quantize", out_dtype=out_dtype), operands, ints(expected, out_dtype))


def test_vectors_lie_along_the_axis():
    real, whole = floats([[1, 2], [8, 12]]), ints([[3, 5], [0, 1]], "int8")
    vectors = parameters([0.5, 4], [1, -2])
    assert_gives(op("qnn.quantize", out_dtype="int8", axis=0), [real, *vectors], whole)
    assert_gives(op("qnn.dequantize", axis=-2), [whole, *vectors], real)
    operands = [whole, *vectors, *parameters(1, 0)]
    assert_gives(op("qnn.requantize", axis=0), operands, real.astype("int8"))


@pytest.mark.parametrize(("scale", "out_scale"), [(0.1, 0.1), (0.03, 0.07), (0.9, 0.2), (0, 1)])
def test_requantize_is_exact(scale, out_scale):
    expected = saturated(fixed(int(x) - 3, ratio(scale, out_scale)) - 5 for x in BYTES)
    assert_gives(op("qnn.requantize"), [BYTES, *parameters(scale, 3, out_scale, -5)], expected)


@pytest.mark.parametrize("compute_dtype", ["None", "float32", "float64"])
@pytest.mark.parametrize(
    ("rounding", "expected"), [("UPWARD", [-1, 0, -1, 1, 2]), ("TONEAREST", [-2, -1, -1, 1, 2])]
)
def test_requantize_halves(rounding, expected, compute_dtype):
    operator = op("qnn.requantize", rounding=rounding, compute_dtype=compute_dtype)
    assert_gives(operator, [ints([-3, -1, -2, 1, 3]), *parameters(1, 0, 2, 0)], ints(expected))


@pytest.mark.parametrize(
    ("scale", "expected"),
    [
        (0.25, [-2, -1, -1, 0, 1, 1, 1, 2]),  # 1 / 4 is rounded to a half first, and that to 1
        (0.25 - 2**-40, [-2, -1, -1, 0, 1, 1, 1, 2]),  # its multiplier is rounded up to 2^31
        (0.5, [-3, -2, -1, 0, 1, 1, 2, 3]),  # with no shift, halves go up
    ],
)
def test_requantize_as_tensorflow_lite_does(scale, expected):
    operands = [ints([-6, -5, -2, -1, 1, 2, 3, 5]), floats(scale, "float64"), *parameters(1, 0)]
    operands.insert(2, ints(0))
    assert_gives(op("qnn.requantize", rounding="TFLITE"), operands, ints(expected))


@pytest.mark.parametrize(
    ("name", "combine"),
    [
        ("qnn.add", lambda a, b: fixed(a, ratio(0.03, 0.04)) + fixed(b, ratio(0.05, 0.04))),
        ("qnn.subtract", lambda a, b: fixed(a, ratio(0.03, 0.04)) - fixed(b, ratio(0.05, 0.04))),
        ("qnn.mul", lambda a, b: fixed(a * b, ratio(floats(0.03) * floats(0.05), 0.04))),
    ],
)
def test_arithmetic(name, combine):
    lhs, rhs = BYTES[::37], BYTES[::23]
    expected = saturated([combine(a - 2, b + 7) + 9 for b in rhs.tolist()] for a in lhs.tolist())
    assert_gives(op(name), [lhs[:, None], rhs, *parameters(0.03, 2, 0.05, -7, 0.04, 9)], expected)


def test_concatenate():
    tensors, scales = (ints([3, 200], "uint8"), ints([9], "uint8")), (floats(2), floats(0.5))
    operands = [tensors, scales, (ints(1), ints(4)), *parameters(1, 10)]
    assert_gives(op("qnn.concatenate"), operands, ints([14, 255, 13], "uint8"))


def test_leaky_relu():
    moved = [fixed(x - 4, ratio(0.06, 0.05)) + 9 for x in BYTES.tolist()]
    leaked = [fixed(r, 0.3) + fixed(9, 1 - 0.3) for r in moved]
    expected = saturated(np.where(BYTES < 4, leaked, moved))
    assert_gives(op("qnn.leaky_relu", alpha=0.3), [BYTES, *parameters(0.06, 4, 0.05, 9)], expected)


@pytest.mark.parametrize(
    ("name", "function"),
    [
        ("abs", abs),
        ("elu", lambda x: x),
        ("erf", math.erf),
        ("gelu", lambda x: x * (1 + math.erf(x / math.sqrt(2))) / 2),
        ("exp", math.exp),
        ("hardswish", lambda x: x * min(x + 3, 6) / 6),
        ("log", math.log),
        ("rsqrt", lambda x: x**-0.5),
        ("sigmoid", lambda x: 1 / (1 + math.exp(-x))),
        ("sqrt", math.sqrt),
        ("tanh", math.tanh),
    ],
)
def test_functions(name, function):
    data = BYTES[9::19]
    expected = saturated(round(function((x + 128) / 64) / 0.013) - 20 for x in data.tolist())
    assert_gives(op(f"qnn.{name}"), [data, *parameters(1 / 64, -128, 0.013, -20)], expected)


@pytest.mark.parametrize("name", ["elu", "gelu", "hardswish", "leaky_relu", "sigmoid", "tanh"])
def test_tflite_rounding_is_within_a_step(name):
    """Its exact results are held to the runtimes in tests/tflite."""
    operands = [BYTES, *parameters(1 / 64, 5, 1 / 256 if name == "sigmoid" else 1 / 128, -20)]
    usual, own = (call(op(f"qnn.{name}", rounding=r), *operands) for r in ("None", "TFLITE"))
    assert np.abs(usual.astype(int) - own).max() <= 1
    wide = [BYTES.astype("int16"), *operands[1:]]
    assert_refuses(op(f"qnn.{name}", rounding="TFLITE"), wide, "int8")


@pytest.mark.parametrize(("dtype", "zero"), [("int8", -128), ("uint8", 0)])
def test_micro_softmax_is_within_a_step(dtype, zero):
    data = BYTES.astype(dtype).reshape(8, 32).T
    powers = np.exp(0.02 * 1.5 * data.astype(float))
    expected = np.minimum(256 * powers / powers.sum(1, keepdims=True), 255) + zero
    found = call(op("qnn.micro_softmax", scale=0.02, beta=1.5), data)
    assert found.dtype == dtype
    assert np.abs(found - expected).max() < 1


@pytest.mark.parametrize(
    ("name", "attributes", "data", "weight", "zeros"),
    [
        ("dense", {}, (2, 3), (2, 3), [[1], [2]]),
        ("dense", {}, (2, 3), (4, 3), 7),
        ("batch_matmul", {"transpose_b": True}, (2, 2, 3), (2, 2, 3), [[1], [2]]),
        ("conv2d", {"padding": 1}, (1, 3, 3, 3), (2, 3, 2, 2), ramp(2, 1, 1, 1)),
        ("conv2d", {"groups": 2}, (1, 2, 3, 3), (2, 3, 2, 2), ramp(2, 3, 1, 1)),
        ("conv2d", {"kernel_layout": "HWIO"}, (1, 3, 3, 3), (2, 2, 3, 4), ramp(4)),
        ("conv2d_transpose", {"groups": 2}, (1, 2, 3, 3), (2, 3, 2, 2), ramp(2, 3, 1, 1)),
    ],
)
def test_products_subtract_their_zeros_first(name, attributes, data, weight, zeros):
    data, weight, zeros = ramp(*data) * 9, ramp(*weight) - 9, ints(zeros)
    expected = call(op(f"nn.{name}", **attributes), data - 200, weight - zeros)
    operands = [data.astype("uint8"), weight.astype("int8"), ints(200), zeros.ravel()]
    operator = op(f"qnn.{name}", out_dtype="int32", **attributes)
    assert_gives(operator, [*operands, floats(0.1), floats(0.2)], expected)


def test_operands_are_inferred():
    found = op("qnn.dense", units=5).infer_operands([typed(2, 3, dtype="int8"), *[None] * 5])
    scale = typed(dtype="float32")
    assert found[1:] == [typed(5, 3, dtype="int8"), typed(), typed(), scale, scale]


@pytest.mark.parametrize(
    ("operator", "operands", "message"),
    [
        (op("qnn.dequantize"), [floats([1]), *parameters(1, 0)], "data: expected int8 or"),
        (op("qnn.dequantize"), [BYTES, ints(1), ints(0)], "scale: expected float32"),
        (op("qnn.dequantize"), [BYTES, *parameters([1, 2], 0)], "scale: expected shape (256)"),
        (op("qnn.quantize", out_dtype="float32"), [floats(1), *parameters(1, 0)], "out_dtype"),
        (op("qnn.requantize"), [BYTES, *parameters(1, 0, 1e-12, 0)], "ratio is below 2^30"),
        (op("qnn.leaky_relu", alpha=math.inf), [BYTES, *parameters(1, 0, 1, 0)], "alpha"),
        (op("fixed_point_multiply", multiplier=1, shift=31), [ints(1)], "shift"),
    ],
)
def test_refusals(operator, operands, message):
    assert_refuses(operator, operands, message)


def test_a_sum_that_was_pickled_before_it_had_a_rounding():
    old = op("qnn.add", lhs_axis=0)
    del vars(old)["rounding"]
    assert pickle.loads(pickle.dumps(old)) == op("qnn.add", lhs_axis=0)


@pytest.mark.parametrize(
    "name",
    ["abs", "erf", "exp", "hardswish", "leaky_relu", "log", "rsqrt", "sigmoid", "sqrt", "tanh"],
)
def test_functions_are_where_pickles_of_version_1_name_them(name):
    stored = f"crelaylite.ops.quantized_arithmetic\nQnn{name.title().replace('_', '')}\n."
    assert pickle.loads(stored.encode()) is type(op(f"qnn.{name}"))
