"""Operators' scalar expressions against their array code, and the functions behind them."""

import inspect
import itertools

import ml_dtypes
import numpy as np
import pytest
from scipy import special

from relaylite.ir.dtypes import DType
from relaylite.ir.operator import Op, OperandError
from relaylite.ir.types import TensorType
from relaylite.ops.registry import operators
from relaylite.ops.unary import Elementwise
from tests.kernels.cases import on_x86
from tests.support import function_of, run

ATTRIBUTES = {
    "lower.round_to": [{"dtype": "float16"}, {"dtype": "bfloat16"}],
    "clip": [
        {"a_min": low, "a_max": high} for low, high in [(1.5, 100.0), (0.0, 6.0), (-1.0, -0.0)]
    ],
    "cast": [{"dtype": dtype.value} for dtype in DType],
}


def awkward_values(dtype):
    if dtype is DType.BOOL:
        return np.array([False, True])
    if not dtype.is_float:
        limits = np.iinfo(dtype.numpy)
        small = np.array([0, 1, 2, 3, 7, 31, 32, 64, 100, -1, -2, -7]).astype(dtype.numpy)
        return np.append(small, np.array([limits.min, limits.max], dtype.numpy))
    limits = ml_dtypes.finfo(dtype.numpy)
    ordinary = [0, 0.1, 0.49999997, 0.5, 1, 1.5, 2.5, 3, 11.25, 90, 300, 70000, 3e9, 1e19, np.inf]
    extreme = [limits.smallest_subnormal, limits.smallest_normal, limits.max]
    positive = np.array([*ordinary, *map(float, extreme)])
    with np.errstate(over="ignore"):
        return np.concatenate([positive, -positive, [np.nan]]).astype(dtype.numpy)


def calls_for(dtype):
    """The text of each elementwise call that the dtype allows, on %a and %b."""
    for name, kind in operators().items():
        if not issubclass(kind, Elementwise) or kind.scalar is Op.scalar:
            continue
        arity = len(inspect.signature(kind.infer).parameters) - 1
        for attributes in ATTRIBUTES.get(name, [{}]) if arity <= 2 else ():
            try:
                kind.from_attributes(attributes).result_type(*[TensorType((1,), dtype)] * arity)
            except OperandError:
                continue
            written = [f"{key}={value!r}".replace("'", '"') for key, value in attributes.items()]
            yield f"{name}({', '.join(['%a', '%b'][:arity] + written)})"


@pytest.mark.parametrize("dtype", DType, ids=str)
def test_scalar_expressions_agree_with_array_code(dtype):
    values = awkward_values(dtype)
    a, b = map(np.array, zip(*itertools.product(values, values)))
    calls = list(calls_for(dtype))
    assert len(calls) > 20
    text = function_of(f"({', '.join(calls)})", a=a, b=b)
    for call, found, expected in zip(calls, run(text, a, b, level=2), run(text, a, b)):
        assert found.dtype == expected.dtype, call
        if "float" not in found.dtype.name:
            np.testing.assert_array_equal(found, expected, call)
            continue
        zeros = (found == 0) & (expected == 0)
        np.testing.assert_array_equal(np.signbit(found[zeros]), np.signbit(expected[zeros]), call)
        limits = ml_dtypes.finfo(found.dtype)
        units = 1 if found.itemsize == 2 else 6
        found, expected = found.astype("float64"), expected.astype("float64")
        tolerances = units * float(limits.eps), float(limits.smallest_normal)
        np.testing.assert_allclose(found, expected, *tolerances, err_msg=call)


@pytest.mark.usefixtures("only_generated_kernels")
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


@pytest.mark.usefixtures("only_generated_kernels")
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
