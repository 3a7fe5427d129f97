import numpy as np
import pytest

from relaylite.ir.types import TupleType
from tests.ops.contract import assert_gives, assert_refuses, call, floats, ints, op, ramp, typed
from tests.support import assert_same, normal


def product(a, b):
    """Without BLAS, and in Python's own integers if the operands hold those."""
    return (a[..., None] * np.expand_dims(b, -3)).sum(axis=-2)


@pytest.mark.parametrize("rows", [(), (3,), (2, 3), (0,), (2, 0, 3)])
def test_dense_takes_data_of_any_rank(rows):
    data, weight = normal(*rows, 4), normal(5, 4)
    expected = (data[..., None, :] * weight).sum(axis=-1)
    assert_same(call(op("nn.dense", units=5), data, weight), expected, 1e-6)


@pytest.mark.parametrize("transpose_a", [False, True])
@pytest.mark.parametrize("transpose_b", [False, True])
@pytest.mark.parametrize(
    ("name", "batch_a", "batch_b"),
    [
        ("nn.matmul", (), ()),
        ("nn.batch_matmul", (2,), (2,)),
        ("nn.batch_matmul", (1,), (3,)),
        ("nn.batch_matmul", (3,), (1,)),
    ],
)
def test_transposes_and_broadcasts(name, batch_a, batch_b, transpose_a, transpose_b):
    a, b = ramp(*batch_a, 2, 3), ramp(*batch_b, 3, 4)
    operands = [a.mT if transpose_a else a, b.mT if transpose_b else b]
    operator = op(name, transpose_a=transpose_a, transpose_b=transpose_b)
    assert_gives(operator, operands, product(a, b).astype("int32"))


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16", "int32", "uint32", "int64", "uint64"])
def test_integers_are_exact_and_wrap(dtype):
    info, random = np.iinfo(dtype), np.random.default_rng(0)
    a, b = (random.integers(info.min, info.max, (9, 9), dtype) for _ in range(2))
    exact = product(a.astype(object), b.astype(object)) % 2**info.bits
    assert_gives(op("nn.matmul"), [a, b], exact.astype("uint64").astype(dtype))


@pytest.mark.parametrize(
    ("a", "b", "out_dtype", "expected"),
    [
        (ints([200, 100], "uint8"), ints([-100, -3], "int8"), "int32", -20300),
        (floats([300, 300], "float16"), floats([300, 1], "float16"), "float32", 90300),
        (floats([2048, 1, 1], "float16"), floats([1, 1, 1], "float16"), "float16", 2050),
        (floats([2049, -2048]), floats([1, 1]), "float16", 0),  # converted first
        (floats([1.9, 2.9]), floats([1.9, 1.9]), "int32", 3),
        (floats([np.inf, 1]), floats([0, 1]), "float64", np.nan),
        (floats([]), floats([]), "float32", 0),
    ],
)
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_out_dtype(a, b, out_dtype, expected):
    assert_gives(op("nn.dense", out_dtype=out_dtype), [a, b[None]], np.array([expected], out_dtype))


def test_weights_are_inferred_from_units():
    data = typed("n", 4)
    assert op("nn.dense", units=5).infer_operands([data, None])[1] == typed(5, 4)
    assert op("nn.matmul", units=5).infer_operands([data, None])[1] == typed(4, 5)
    assert op("nn.dense").infer_operands([data, None])[1] is None
    assert op("nn.dense", units=5).infer(data, typed(None, None)) == typed("n", 5)


@pytest.mark.parametrize(
    ("operator", "operands", "message"),
    [
        (op("nn.dense"), [ramp(2, 3), ramp(2, 4)], "expected an inner size of 3, found 4"),
        (op("nn.dense", units=4), [ramp(2, 3), ramp(2, 3)], "expected units = 4, found 2"),
        (op("nn.dense"), [ramp(2, 3), normal(2, 3)], "use cast"),
        (op("nn.dense", out_dtype="bool"), [ramp(2, 3), ramp(2, 3)], "found bool"),
        (op("nn.matmul", transpose_a=True), [ramp(3), ramp(3, 3)], "rank 2 or more"),
        (op("nn.batch_matmul"), [ramp(2, 1, 1), ramp(3, 1, 1)], "a batch of 1 or 2, found 3"),
    ],
)
def test_refusals(operator, operands, message):
    assert_refuses(operator, operands, message)


A, B, C = ramp(2, 3), ramp(3, 3), ramp(2, 1, 3)


@pytest.mark.parametrize(
    ("equation", "tensors", "expected"),
    [
        ("ij, jk -> ik", (A, B), product(A, B)),
        ("kj,ji", (A, B), product(A, B).T),
        ("aB", (A,), A.T),  # capitals sort first
        ("ii", (B,), 15),
        ("ii->i", (B,), [1, 5, 9]),
        ("...j,...j->...", (C, B), (C * B).sum(axis=-1)),
        ("i...->...i", (C,), C.transpose(1, 2, 0)),
        ("ij,ij->ij", (A, A[:1]), A * A[:1]),
        ("ij,jk,kl->il", (A, B, B), product(product(A, B), B)),
        ("ij,kj->ik", (A[:, :0], B[:, :0]), np.zeros((2, 3))),
    ],
)
def test_einsum(equation, tensors, expected):
    assert_gives(op("einsum", equation=equation), [tensors], ints(expected))


def test_einsum_keeps_named_sizes():
    tensors = TupleType((typed("b", "q", 4), typed("b", None, 4)))
    assert op("einsum", equation="bqd,bkd->bqk").infer(tensors) == typed("b", "q", None)


@pytest.mark.parametrize(
    ("equation", "tensors", "message"),
    [
        ("i1", (A,), "expected subscripts"),
        ("ij,jk", (A,), "expected 2 for the equation"),
        ("ijk", (A,), "an axis for each"),
        ("ii", (A,), "expected i = 2, found 3"),
        ("ij,ij", (A, B), "expected i = 2, found 3"),
        ("ij->ii", (A,), "distinct letters"),
        ("ij->k", (A,), "distinct letters"),
        ("i...->i", (A,), '"..." in the result'),
    ],
)
def test_einsum_refusals(equation, tensors, message):
    assert_refuses(op("einsum", equation=equation), [tensors], message)
