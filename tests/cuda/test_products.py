"""What reaches cuBLAS, and integer products that are too large for one launch of CuPy's."""

import inspect

import numpy as np
import pytest

from relaylite.values import gpu_arrays
from tests.cuda.support import fetched, on_gpu, result_on_gpu
from tests.kernels.cases import BRAIN, HALF, whole_numbers
from tests.support import LEVELS, assert_same, function_of, normal, run

PRODUCTS = """(nn.dense(%x, %w), nn.batch_matmul(%x, %w2, transpose_b=True),
    nn.conv1d(%x, %w3, groups=2), nn.dense(%x, %w, out_dtype="float32"))"""
SHAPES = {"x": (3, 4, 40), "w": (5, 40), "w2": (3, 6, 40), "w3": (6, 2, 3)}


def operands(dtype):
    return {name: normal(*shape, dtype=dtype) for name, shape in SHAPES.items()}


@pytest.mark.parametrize(("dtype", "tolerance"), [("float16", HALF), ("bfloat16", BRAIN)])
def test_half_precision_stays_narrow(stand_in, counts, dtype, tolerance):
    arrays = operands(dtype)
    exe = on_gpu(PRODUCTS, **arrays)
    expected = run(function_of(PRODUCTS, **arrays), *arrays.values())
    assert_same(fetched(exe(arrays["x"])), expected, tolerance)
    narrow = [("float32", dtype, dtype, batches) for batches in (1, 3, 2)]
    assert sorted(counts.products) == sorted([*narrow, ("float32", dtype, "float32", 1)])
    [engine] = exe._runner._engines.values()
    resident = sum(array.nbytes for array in engine.executor._resident.values())
    assert resident == sum(arrays[name].nbytes for name in ("w", "w2", "w3"))


@pytest.mark.parametrize(
    ("setting", "capability", "dtype", "arithmetic"),
    [
        ("1", "90", "float32", "tf32"),
        ("0", "90", "float32", "float32"),
        ("1", "75", "float32", "float32"),
        ("1", "90", "float16", "float32"),
    ],
)
def test_tf32_is_for_all_float32_products_or_none(
    stand_in, counts, monkeypatch, setting, capability, dtype, arithmetic
):
    monkeypatch.setenv("CUPY_TF32", setting)
    monkeypatch.setattr(stand_in.cuda.Device, "compute_capability", capability)
    result_on_gpu(PRODUCTS, **operands(dtype))
    assert [product.arithmetic for product in counts.products] == [arithmetic] * 4


def test_the_stand_in_has_the_names_and_arguments_of_cupys_binding():
    real = pytest.importorskip("cupy_backends.cuda.libs.cublas", exc_type=ImportError)
    from tests.cuda import blas
    from tests.cuda.arrays import signature_of

    for name in ("create", "destroy", "setMathMode", "gemmEx", "gemmStridedBatchedEx"):
        ours, theirs = inspect.signature(getattr(blas, name)), signature_of(getattr(real, name))
        assert list(ours.parameters) == list(theirs.parameters)
    constants = {name: value for name, value in vars(blas).items() if name.startswith("CUBLAS_")}
    assert constants == {name: getattr(real, name) for name in constants}


def test_a_product_makes_no_array(stand_in, counts):
    made = []
    for layers in (1, 5):
        exe = on_gpu("nn.dense(" * layers + "%x" + ", %w)" * layers, x=normal(3, 4), w=normal(4, 4))
        exe(x := stand_in.array(normal(3, 4)))
        counts.reset()
        exe(x)
        made.append((len(counts.products), counts.arrays))
    assert made == [(1, 2), (5, 2)]  # the result and the arena


@pytest.mark.slow
@pytest.mark.parametrize("level", LEVELS)
def test_an_integer_product_of_nine_million_rows(cupy, level):
    x = (np.arange(18_000_000) % 251).astype("uint8").reshape(-1, 2)
    w = np.array([[3, 5]], "uint8")
    body = '(nn.dense(%x, %w, out_dtype="int32"), einsum((%x, %w), equation="ij,kj->ik"))'
    exact = x[:, :1].astype("int32") * 3 + x[:, 1:].astype("int32") * 5
    assert_same(result_on_gpu(body, level, x=x, w=w), (exact, exact.astype("uint8")))


@pytest.mark.parametrize(
    ("body", "x", "y"),
    [
        ("nn.dense(%x, %y)", (37, 2), (3, 2)),
        ("nn.dense(%x, %y)", (2, 3), (37, 3)),
        ("nn.dense(%x, %y)", (2, 37), (3, 37)),
        ("nn.batch_matmul(%x, %y)", (2, 23, 9), (1, 9, 11)),
        ('einsum((%x, %y), equation="ij,jk")', (23, 3), (3, 31)),
        ('einsum((%x, %y), equation="ij,j->i")', (2, 23), (23,)),
        ('einsum((%x, %y), equation="...j,...j->...")', (5, 1, 3), (13, 3)),
        ('einsum((%x, %y), equation="ii,i->i")', (9, 9), (1,)),
    ],
)
def test_integer_products_in_pieces(cupy, monkeypatch, body, x, y):
    from tests.cuda.arrays import GPU

    monkeypatch.setattr(gpu_arrays, "MAX_INTEGER_ROWS", 8)
    monkeypatch.setattr(gpu_arrays, "MAX_INTEGER_ELEMENTS", 30)
    monkeypatch.setattr(GPU, "integer_rows", 8)
    x, y = (whole_numbers(*shape, dtype="int8") for shape in (x, y))
    assert_same(result_on_gpu(body, 1, x=x, y=y), run(function_of(body, x=x, y=y), x, y))
