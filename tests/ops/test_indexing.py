import numpy as np
import pytest

from tests.ops.contract import (
    assert_gives,
    assert_moves_any_dtype,
    assert_refuses,
    floats,
    ints,
    op,
    ramp,
)

HUGE = ints([2**64 - 1], "uint64")


@pytest.mark.parametrize(
    ("operator", "indices", "reference"),
    [
        (op("take"), ints([-1, 5, 99]), lambda x: x.ravel()[[0, 5, 23]]),
        (op("take", axis=1), ints(2), lambda x: x[:, 2]),
        (op("take", axis=1), ints([]), lambda x: x[:, :0]),
        (op("take", axis=1), HUGE, lambda x: x[:, 2:]),
        (op("take", axis=-1, mode="wrap"), ints([[-1, 9]]), lambda x: x[..., [[3, 1]]]),
        (op("take", axis=-1, mode="wrap"), HUGE, lambda x: x[..., 3:]),
        (op("take", axis=0, mode="fast"), ints([-1, 0], "int8"), lambda x: x[::-1]),
        (
            op("take", axis=2, batch_dims=1, mode="fast"),
            ints([[3, 0], [1, 1]]),
            lambda x: np.stack([x[0][:, [3, 0]], x[1][:, [1, 1]]]),
        ),
        (op("take", axis=1, batch_dims=1), ints([2, 0]), lambda x: np.stack([x[0, 2], x[1, 0]])),
        (op("gather"), ints([-1, 1]), lambda x: x.ravel()[[23, 1]]),
        (op("gather_nd"), ints([[1, 0], [-1, 1]]), lambda x: np.stack([x[1, 2], x[0, 1]])),
        (op("gather_nd"), ints([1, 2, 3]), lambda x: x[1, 2, 3]),
        (op("gather_nd"), ramp(0, 2), lambda x: np.stack([x, x])),
        (
            op("gather_nd", batch_dims=1),
            ints([[[2], [0]], [[1], [3]]]),
            lambda x: np.array([[x[0, 2, 1]], [x[1, 0, 3]]]),
        ),
    ],
)
def test_reading(operator, indices, reference):
    assert_moves_any_dtype(operator, reference, ramp(2, 3, 4), indices)


@pytest.mark.parametrize(
    ("operator", "operands", "expected"),
    [
        (op("take"), [ramp(300), ints([-1, 127], "int8")], ints([1, 128])),
        (op("take", mode="wrap"), [ramp(300), ints([-1], "int8")], ints([300])),
        (op("take", axis=0), [ramp(0, 2), ints([])], ramp(0, 2)),
        (op("gather", axis=1), [ramp(2, 3), ints([[2, 0], [-1, 1]])], ints([[3, 1], [6, 5]])),
        (op("gather", axis=0), [ramp(2, 3), ints([[1, 0, 1]], "uint64")], ints([[4, 2, 6]])),
        (op("adv_index"), [(ramp(2, 3), ints([[-1], [0]]), ints([0, -1]))], ints([[4, 6], [1, 3]])),
        (op("adv_index"), [(ramp(2, 3), ints(1))], ints([4, 5, 6])),
        (op("unravel_index"), [ints([7, 23]), ints([2, 3, 4])], ints([[0, 1], [1, 2], [3, 3]])),
        (op("unravel_index"), [ints(5, "int8"), ints([300, 2])], ints([2, 1], "int8")),
        (op("invert_permutation"), [ints([2, 0, 1], "uint8")], ints([1, 2, 0], "uint8")),
        (op("invert_permutation"), [ints([])], ints([])),
    ],
)
def test_values(operator, operands, expected):
    assert_gives(operator, operands, expected)


@pytest.mark.parametrize(
    ("operator", "indices", "repeats"),
    [
        (op("take", axis=1), [0, 1, 2], True),
        (op("take", axis=1), [[0], [1], [2]], True),
        (op("take", axis=1), [0, 2, 1], False),
        (op("take"), [[0, 1], [2, 3], [4, 5]], True),
        (op("take", axis=1, batch_dims=1), [[0, 1, 2], [0, 1, 2]], True),
        (op("take", axis=1, batch_dims=1), [[0, 1, 2], [0, 1, 1]], False),
        (op("gather", axis=0), [[0, 0, 0], [1, 1, 1]], True),
        (op("gather", axis=1), [[0, 0, 0], [1, 1, 1]], False),
    ],
)
def test_no_ops(operator, indices, repeats):
    assert operator.identity_by_value(ramp(2, 3), ints(indices)) is repeats


@pytest.mark.parametrize(
    ("operator", "operands", "message"),
    [
        (op("take"), [ramp(3), floats([0])], "expected integers"),
        (op("take"), [ramp(0), ints([0])], "elements to take"),
        (op("take", mode="fast"), [ramp(3), ints([3])], "from -3 to 2, found 3"),
        (op("take", axis=0, batch_dims=1), [ramp(3), ramp(3)], "batch_dims: expected 0 to 0"),
        (op("take", axis=1, batch_dims=-3), [ramp(3, 3), ramp(3)], "found -3"),
        (op("gather", axis=0), [ramp(3), ints([-4])], "found -4"),
        (op("gather", axis=0), [ramp(3), HUGE], f"found {2**64 - 1}"),
        (op("gather", axis=0), [ramp(3, 2), ints([0])], "expected rank 2"),
        (op("gather", axis=0), [ramp(3, 2), ints([[0]])], "expected shape (1, 2)"),
        (op("gather_nd"), [ramp(2, 3), ints([0, 3])], "from -3 to 2, found 3"),
        (op("gather_nd"), [ramp(2), ints([0, 0])], "rank 2 or more"),
        (op("gather_nd", index_rank=1), [ramp(2, 3), ints([0, 0])], "index_rank"),
        (op("adv_index"), [(ramp(2, 3), ints([2]))], "from -2 to 1, found 2"),
        (op("adv_index"), [(ramp(5, 5), ramp(2), ramp(3))], "shapes that broadcast"),
        (op("unravel_index"), [ints([6]), ints([2, 3])], "from 0 to 5, found 6"),
        (op("invert_permutation"), [ints([0, 0, 2])], "lacks 1"),
    ],
)
def test_refusals(operator, operands, message):
    assert_refuses(operator, operands, message)
