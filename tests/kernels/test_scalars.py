"""Operators' generated C against exact references and against their array code."""

import itertools

import ml_dtypes
import numpy as np
import pytest
from scipy import special

from relaylite.ir.attributes import show
from relaylite.ir.dtypes import DType
from relaylite.ir.operator import OperandError
from relaylite.ir.types import TensorType
from relaylite.ops.registry import operators
from relaylite.ops.unary import Elementwise
from tests.kernels.cases import on_x86
from tests.kernels.scalar_reference import FUNCTIONS, assert_accurate
from tests.support import function_of, run

pytestmark = pytest.mark.usefixtures("only_generated_kernels")

ELEMENTWISE = {name: kind for name, kind in operators().items() if issubclass(kind, Elementwise)}
ATTRIBUTES = {
    "lower.round_to": [{"dtype": "float16"}, {"dtype": "bfloat16"}],
    "lower.saturate": [
        {"dtype": dtype, "low": low, "high": high}
        for dtype, low, high in [("uint8", 0, 255), ("int8", -128, -3), ("int16", 2, 32767)]
    ],
    "lower.requantize": [
        {"dtype": "int8", "zero": 3, "low": -100, "high": 127, "rounding": "TONEAREST"},
        {"dtype": "int16", "zero": 3, "low": -30000, "high": 30000, "rounding": "TFLITE"},
        {"dtype": "int32", "zero": -7, "low": -(2**31), "high": 2**31 - 1},
    ],
    "lower.requantize_float": [{"dtype": "uint8", "zero": 3, "low": 1, "high": 250}],
    "lower.lookup": [{"table": tuple(range(255, -1, -1))}],
    "clip": [
        {"a_min": low, "a_max": high} for low, high in [(1.5, 100.0), (0.0, 6.0), (-1.0, -0.0)]
    ],
    "cast": [{"dtype": dtype.value} for dtype in DType],
    "reinterpret": [{"dtype": dtype.value} for dtype in DType],
    "fixed_point_multiply": [
        {"multiplier": multiplier, "shift": shift}
        for multiplier, shift in [(2**30, 0), (2**31 - 1, 30), (-(2**31), -3), (12345, -70)]
    ],
}
COMPILERS = [
    "cc",
    pytest.param("cc -march=x86-64", marks=[on_x86, pytest.mark.slow]),
    pytest.param("clang", marks=pytest.mark.slow),
]


def awkward_values(dtype):
    if dtype is DType.BOOL:
        return np.array([False, True])
    if not dtype.is_float:
        limits = np.iinfo(dtype.numpy)
        small = np.array([0, 1, 2, 3, 7, 31, 32, 64, 100, -1, -2, -7]).astype(dtype.numpy)
        return np.append(small, np.array([limits.min, limits.max], dtype.numpy))
    limits = ml_dtypes.finfo(dtype.numpy)
    ordinary = [0, 0.1, 0.49999997, 0.5, 1, 1.5, 2.5, 3, 11.25, 90, 300, 70000, 3e9, 1e19, np.inf]
    ordinary += [2, 1e-4, 88, 104, 709.5, 740, 2**24 - 1, 2**31, 2**32, 2**63, 2**64]
    extreme = [limits.smallest_subnormal, limits.smallest_normal, limits.max]
    positive = np.array([*ordinary, *map(float, extreme)])
    with np.errstate(over="ignore"):
        return np.concatenate([positive, -positive, [np.nan]]).astype(dtype.numpy)


def operators_for(dtype):
    """Each elementwise operator that takes operands of the dtype, and its attributes."""
    for name, kind in ELEMENTWISE.items():
        for attributes in ATTRIBUTES.get(name, [{}]):
            op = kind.from_attributes(attributes)
            try:
                result = op.result_type(*[TensorType((1,), dtype)] * len(op.operands()))
            except OperandError:
                continue
            # Only array code, where it is a view, keeps the bits of a half that is NaN.
            if not (name == "reinterpret" and (dtype.is_half or result.dtype.is_half)):
                yield op, attributes


def call_text(op, attributes):
    written = [f"{key}={show(value)}" for key, value in attributes.items()]
    return f"{op.name}({', '.join(['%a', '%b', '%c'][: len(op.operands())] + written)})"


def assert_agrees_with_array_code(found, expected, call):
    assert found.dtype == expected.dtype, call
    if "float" not in found.dtype.name:
        np.testing.assert_array_equal(found, expected, call)
        return
    zeros = (found == 0) & (expected == 0)
    np.testing.assert_array_equal(np.signbit(found[zeros]), np.signbit(expected[zeros]), call)
    limits = ml_dtypes.finfo(found.dtype)
    units = 1 if found.itemsize == 2 else 6
    found, expected = found.astype("float64"), expected.astype("float64")
    tolerances = units * float(limits.eps), float(limits.smallest_normal)
    np.testing.assert_allclose(found, expected, *tolerances, err_msg=call)


def test_every_elementwise_operator_is_tried():
    tried = {op.name for dtype in DType for op, _ in operators_for(dtype)}
    assert tried | {"lower.requantize_float"} == set(ELEMENTWISE)


def test_the_operator_of_mixed_dtypes_on_awkward_values():
    pairs = itertools.product(awkward_values(DType.INT32), awkward_values(DType.FLOAT32))
    a, b = map(np.array, zip(*pairs))
    [attributes] = ATTRIBUTES[name := "lower.requantize_float"]
    text = function_of(
        call_text(ELEMENTWISE[name].from_attributes(attributes), attributes), a=a, b=b
    )
    np.testing.assert_array_equal(run(text, a, b, level=2), run(text, a, b))


@pytest.mark.parametrize("dtype", DType, ids=str)
def test_every_operator_on_awkward_values(dtype):
    values = awkward_values(dtype)
    a, b = map(np.array, zip(*itertools.product(values, values)))
    operands = a, b, np.roll(b, 1)
    calls = {call_text(op, attributes): op for op, attributes in operators_for(dtype)}
    assert len(calls) > 20
    text = function_of(f"({', '.join(calls)})", **dict(zip("abc", operands)))
    results = zip(run(text, *operands, level=2), run(text, *operands), strict=True)
    for (call, op), (found, expected) in zip(calls.items(), results, strict=True):
        assert_agrees_with_array_code(found, expected, call)
        assert_accurate(found, op, *operands[: len(op.operands())])


def spread_values(dtype):
    """Random bits, for every exponent; ordinary sizes; and the neighbours of hard points."""
    rng, count = np.random.default_rng(0), 8000
    patterns = np.frombuffer(rng.bytes(count * dtype.size), dtype.numpy)
    ordinary = [rng.uniform(-size, size, count) for size in (1, 10, 120, 750)]
    near_one = 1 + rng.standard_normal(count) * 2.0 ** rng.integers(-50, 0, count)
    quarter_turns = np.pi / 2 * rng.integers(0, 2**20, count)
    # Two float32 values that are within 1e-8 of a multiple of pi / 2.
    closest = [float.fromhex("0x1.f37c8ap95"), float.fromhex("0x1.47d0fep34")]
    others = np.concatenate([*ordinary, near_one, quarter_turns, closest]).astype(dtype.numpy)
    return np.concatenate([patterns[np.isfinite(patterns)], others, awkward_values(dtype)])


@pytest.mark.parametrize("compiler", COMPILERS)
@pytest.mark.parametrize("dtype", [DType.FLOAT32, DType.FLOAT64], ids=str)
def test_functions_keep_their_bounds_over_the_whole_range(dtype, compiler, use_compiler):
    use_compiler(f"{compiler} -Werror=all -Wno-unused-function")
    a = spread_values(dtype)
    b = np.random.default_rng(1).permutation(a)
    ops = [ELEMENTWISE[name]() for name in (*FUNCTIONS, "power")]
    text = function_of(f"({', '.join(call_text(op, {}) for op in ops)})", a=a, b=b)
    for op, found in zip(ops, run(text, a, b, level=2), strict=True):
        assert_accurate(found, op, *(a, b)[: len(op.operands())])


def test_power_of_literal_exponents():
    x, exponents = spread_values(DType.FLOAT32), [3.0, 0.5, -0.5, -1.0, 0.0, 4.0]
    text = function_of(f"({', '.join(f'power(%x, {y}f)' for y in exponents)})", x=x)
    for y, found in zip(exponents, run(text, x, level=2), strict=True):
        assert_accurate(found, ELEMENTWISE["power"](), x, np.full_like(x, y))


def test_whole_results_are_exact():
    pairs = [(x, y) for x in range(-15, 16) for y in range(7)]
    x, y = np.float32(pairs).T.copy()
    tens = np.float32([10**n for n in range(11)])
    text = function_of("(power(%x, %y), log10(%tens), cos(%x - %x))", x=x, y=y, tens=tens)
    powers, digits, ones = run(text, x, y, tens, level=2)
    assert powers.tolist() == [x**y for x, y in pairs]
    assert digits.tolist() == list(range(11))
    assert (ones == 1).all()


def test_float64_is_rounded_to_float16_once():
    halves = np.arange(0x7C00, dtype="uint16").view("float16")
    ties = (halves[:-1].astype("float64") + halves[1:]) / 2
    x = np.stack([np.nextafter(ties, 0), ties, np.nextafter(ties, np.inf)])
    even = np.where(np.arange(ties.size) % 2, halves[1:], halves[:-1])
    text = function_of('(cast(%x, dtype="float16"), cast(-%x, dtype="float16"))', x=x)
    positive, negative = run(text, x, level=2)
    np.testing.assert_array_equal(positive, [halves[:-1], even, halves[1:]])
    np.testing.assert_array_equal(negative, -positive)


def test_functions_are_within_a_few_units_in_the_last_place():
    functions = {
        "exp": (np.exp, 2),
        "log": (np.log, 3),
        "log2": (np.log2, 4),
        "erf": (special.erf, 6),
        "tanh": (np.tanh, 6),
        "sigmoid": (special.expit, 3),
    }
    x = np.arange(0, 2**32, 4099, dtype="uint32").view("float32")
    results = run(function_of(f"({', '.join(f'{f}(%x)' for f in functions)})", x=x), x, level=2)
    for (name, (exact, units)), found in zip(functions.items(), results):
        with np.errstate(all="ignore"):
            expected = exact(x.astype("float64"))
            finite = np.isfinite(rounded := expected.astype("float32"))
            error = np.abs(found - expected) / np.spacing(np.maximum(np.abs(rounded), 2**-103))
        np.testing.assert_array_equal(found[~finite], rounded[~finite], name)
        assert error[finite].max() <= units, name


@pytest.mark.parametrize("flags", ["", pytest.param("-march=x86-64", marks=on_x86)])
def test_erf_and_tanh_rise_to_exactly_one_and_stay(flags, use_compiler):
    use_compiler(f"cc {flags}")
    x = np.arange(*np.float32([3, 10]).view("int32"), dtype="int32").view("float32")
    for found in run(function_of("(erf(%x), tanh(%x), -erf(-%x))", x=x), x, level=2):
        assert found.max() == 1
        assert (found[found.argmax() :] == 1).all()


@pytest.mark.parametrize("half", ["float16", "bfloat16"])
def test_every_half_value_and_every_tie_converts_exactly(half):
    every = np.arange(2**16, dtype="uint16").view(half)
    with np.errstate(all="ignore"):
        wide = every.astype("float32")
        ties = wide[:-1] + (wide[1:] - wide[:-1]) / 2
        near = np.concatenate([ties, np.nextafter(ties, np.inf), np.nextafter(ties, -np.inf)])
        expected = near.astype(half).astype("float32")
    body = f'(cast(%h, dtype="float32"), cast(%x, dtype="{half}"))'
    widened, narrowed = run(function_of(body, h=every, x=near), every, near, level=2)
    np.testing.assert_array_equal(widened, wide)
    np.testing.assert_array_equal(narrowed.astype("float32"), expected)
