import numpy as np
import pytest
import scipy.sparse

from tests.ops.contract import assert_gives, assert_refuses, floats, ints, op, ramp
from tests.ops.test_convolution import small


@pytest.mark.parametrize("dtype", ["float32", "float64", "int32"])
@pytest.mark.parametrize("on_left", [False, True])
@pytest.mark.parametrize("block", [None, (2, 3)])
def test_product(block, on_left, dtype):
    matrix = small(6, 9) * np.kron([[1, 0, 1], [0, 0, 0], [0, 1, 0]], np.ones((2, 3), "int32"))
    stored = (
        scipy.sparse.bsr_array(matrix, blocksize=block) if block else scipy.sparse.csr_array(matrix)
    )
    data = small(4, 9)
    operands = [data.astype(dtype), stored.data.astype(dtype), stored.indices, stored.indptr]
    expected = (matrix @ data.T if on_left else data @ matrix.T).astype(dtype)
    assert_gives(op("nn.sparse_dense", sparse_lhs=on_left), operands, expected)


def test_an_absent_weight_does_not_meet_an_infinity():
    operands = [floats([[np.inf, 1, 2]]), floats([3, 4, 5]), ints([1, 1, 2]), ints([0, 1, 3])]
    assert_gives(op("nn.sparse_dense"), operands, floats([[3, 14]]))


@pytest.mark.parametrize("dtype", ["int32", "int64"])
@pytest.mark.parametrize(("wanted", "shape"), [((9, -1), (9, 4)), ((-1,), (36,)), ((2, 2, 9),) * 2])
@pytest.mark.parametrize("count", [0, 5])
def test_reshape(count, wanted, shape, dtype):
    flat = np.arange(count) * 7
    old, new = (np.stack(np.unravel_index(flat, s), 1).astype(dtype) for s in ((2, 3, 6), shape))
    operands = [old, ints([2, 3, 6], dtype), ints(wanted, dtype)]
    assert_gives(op("sparse_reshape"), operands, (new, ints(shape, dtype)))


@pytest.mark.parametrize("dtype", ["int64", "int32", "float32"])
def test_empty_rows_are_filled(dtype):
    places, values = ints([[3, 1], [0, 2], [3, 0]], "int64"), ints([1, 2, 3], dtype)
    expected = [[0, 2], [1, 0], [2, 0], [3, 1], [3, 0], [4, 0]], [2, 9, 9, 1, 3, 9], [0, 1, 1, 0, 1]
    operands = [places, values, ints([5, 3], "int64"), ints([9], dtype)]
    assert_gives(op("sparse_fill_empty_rows"), operands, tuple(ints(x, "int64") for x in expected))


@pytest.mark.parametrize(
    ("name", "operands", "message"),
    [
        ("nn.sparse_dense", [ramp(1, 2), ramp(1), ints([2]), ints([0, 1])], "from 0 to 1, found 2"),
        ("nn.sparse_dense", [ramp(1, 2), ramp(1), ints([0]), ints([0, 2])], "indptr"),
        ("sparse_reshape", [ints([[1]]), ints([6]), ints([4, -1])], "expected 6 elements"),
        ("sparse_reshape", [ints([[6]]), ints([6]), ints([6])], "found 6"),
        ("sparse_fill_empty_rows", [ints([[0]]), floats([0.5]), ints([1]), floats(0)], "whole"),
    ],
)
def test_refusals(name, operands, message):
    assert_refuses(op(name), operands, message)
