"""Every operator on the GPU, at every level, held to the results that tests/ops holds NumPy to."""

import numpy as np
import pytest

import relaylite
from relaylite.ir.types import leaves
from relaylite.ops.annotations import Annotation
from relaylite.ops.registry import operators
from tests.cuda.support import fetched, result_on_gpu
from tests.recording import assert_reproduced, module_of, recorded_calls, spread
from tests.support import LEVELS, assert_same, function_of, run

TINY = float(np.finfo("float32").tiny)


def has_subnormal_floats(call):
    """CuPy's own kernels take those for zero."""
    arrays = leaves((call.operands, call.result))
    singles = [a.astype("float32") for a in arrays if a.dtype.name in ("float32", "bfloat16")]
    return any(((array != 0) & (np.abs(array) < TINY)).any() for array in singles)


@pytest.mark.slow
def test_the_recording_has_every_operator_that_computes(stand_in):
    lacking = set(operators()) - {call.op.name for call in recorded_calls()}
    computing = {name for name in lacking if not issubclass(operators()[name], Annotation)}
    assert {name for name in computing if not name.startswith(("lower.", "random_"))} == set()


@pytest.mark.parametrize("level", LEVELS)
def test_draws_are_those_of_the_host(cupy, level):
    body = "(%x + random_normal(%x, seed=1), random_uniform(shape=[], dtype=float16, seed=1))"
    x = np.arange(6, dtype="float32")
    assert_same(result_on_gpu(body, level, x=x), run(function_of(body, x=x), x))


@pytest.mark.slow
@pytest.mark.parametrize("level", LEVELS)
def test_every_operator(cupy, level, request):
    # Each new dtype or rank is a kernel to compile: by CuPy on a device, and by us at level 2.
    is_compiled = level == 2 or request.node.get_closest_marker("gpu")
    calls = [call for call in recorded_calls() if not has_subnormal_floats(call)]
    calls = spread(calls, 2 if is_compiled else 8)
    exe = relaylite.compile(module_of(calls), opt_level=level, device="cuda")
    results = fetched(exe(*[operand for call in calls for operand in call.operands]))
    assert_reproduced(calls, results)


BIG, LEAST = 2**62 + 1, -(2**63)
INF, NAN = np.inf, np.nan
# (operator, dtype, lhs, rhs, result): where CuPy's function of that name answers otherwise.
DIFFERENCES = [
    ("mod", "int64", [BIG, -BIG, LEAST, 7], [2, 2, -1, 0], [1, -1, 0, 0]),
    ("mod", "uint64", [2**64 - 1], [10], [5]),
    ("divide", "int64", [BIG, -BIG, LEAST, 7], [2, 2, -1, 0], [2**61, -(2**61), LEAST, 0]),
    ("floor_divide", "int32", [-(2**31), -7], [-1, 2], [-(2**31), -4]),
    ("floor_mod", "int32", [-(2**31), -7], [-1, 2], [0, 1]),
    ("floor_mod", "float32", [2.0**30, 1, -1, 1], [3, INF, INF, 0], [1, 1, INF, NAN]),
    ("left_shift", "int32", [1, 1, 1], [31, 32, -1], [-(2**31), 0, 0]),
    ("right_shift", "int64", [-8, 8, -8], [64, 2**32, 1], [-1, 0, -4]),
    ("right_shift", "uint8", [255, 255], [7, 200], [1, 0]),
]


@pytest.mark.parametrize("level", LEVELS)
def test_where_cupy_differs_from_numpy(cupy, level):
    arrays = {"rows": np.array([[1, NAN, NAN, 2], [1, 3, 3, 0]], "float32")}
    arrays["zero"] = np.array(-0.0, "float32")
    calls = ["argmax(%rows, axis=[1])", "argmin(%rows, axis=[1])", "1.0 / %zero"]
    expected = [np.array([1, 1], "int32"), np.array([1, 3], "int32"), np.float32(-INF)]
    for i, (name, dtype, lhs, rhs, result) in enumerate(DIFFERENCES):
        arrays |= {f"a{i}": np.array(lhs, dtype), f"b{i}": np.array(rhs, dtype)}
        calls.append(f"{name}(%a{i}, %b{i})")
        expected.append(np.array(result, dtype))
    assert_same(result_on_gpu(f"({', '.join(calls)})", level, **arrays), tuple(expected))
