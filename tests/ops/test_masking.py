import numpy as np
import pytest

from tests.ops.contract import assert_gives, assert_moves_any_dtype, assert_refuses, ints, op, ramp


@pytest.mark.parametrize("k", [-(2**63), -1, 0, 2, 2**63 - 1])
@pytest.mark.parametrize(("upper", "triangle"), [(True, np.triu), (False, np.tril)])
def test_trilu(k, upper, triangle):
    operator, near = op("trilu", upper=upper), min(max(k, -9), 9)
    assert_moves_any_dtype(operator, lambda x: triangle(x, near), ramp(2, 3, 4), ints(k, "int64"))


@pytest.mark.parametrize(
    ("attributes", "diagonal", "expected"),
    [
        ({}, [1, 2, 3], [[1, 0, 0, 0], [0, 2, 0, 0], [0, 0, 3, 0]]),
        ({"k1": -1, "k2": -1}, [1, 2], [[0, 0, 0, 0], [1, 0, 0, 0], [0, 2, 0, 0]]),
        (
            {"k1": -1, "k2": 2},
            [[9, 1, 2], [3, 4, 5], [6, 7, 8], [1, 2, 9]],
            [[6, 3, 1, 0], [1, 7, 4, 2], [0, 2, 8, 5]],
        ),
        (
            {"k1": -1, "k2": 2, "super_diag_right_align": False, "sub_diag_right_align": True},
            [[1, 2, 9], [3, 4, 5], [6, 7, 8], [9, 1, 2]],
            [[6, 3, 1, 0], [1, 7, 4, 2], [0, 2, 8, 5]],
        ),
    ],
)
def test_matrix_set_diag(attributes, diagonal, expected):
    operands = [np.zeros((2, 3, 4), "int32"), ints([diagonal] * 2)]
    assert_gives(op("matrix_set_diag", **attributes), operands, ints([expected] * 2))


@pytest.mark.parametrize(
    ("operator", "lengths", "expected"),
    [
        (op("sequence_mask", mask_value=-1), [0, 1, 5], [[-1, 2, 3], [-1, -1, 6]]),
        (op("sequence_mask", axis=1), [2, -1], [[1, 2, 0], [0, 0, 0]]),
        (op("reverse_sequence"), [2, 9], [[2, 1, 3], [6, 5, 4]]),
        (op("reverse_sequence", seq_axis=0, batch_axis=1), [2, 0, -1], [[4, 2, 3], [1, 5, 6]]),
    ],
)
def test_sequences(operator, lengths, expected):
    assert_gives(operator, [ramp(2, 3), ints(lengths)], ints(expected))
    assert_gives(operator, [ramp(2, 3, 1), ints(lengths)], ints(expected)[..., None])


@pytest.mark.parametrize(
    ("operator", "other", "message"),
    [
        (op("trilu"), ramp(2), "a scalar"),
        (op("matrix_set_diag"), ramp(3), "expected shape (2)"),
        (op("matrix_set_diag", k1=1), ramp(2), "a range of the diagonals"),
        (op("matrix_set_diag", k1=3, k2=3), ramp(0), "a range of the diagonals"),
        (op("sequence_mask"), ramp(2), "expected size 3"),
        (op("reverse_sequence", seq_axis=0), ramp(2), "distinct axes"),
    ],
)
def test_refusals(operator, other, message):
    assert_refuses(operator, [ramp(2, 3), other], message)
