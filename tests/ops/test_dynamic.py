import itertools
import math

import numpy as np
import pytest

from relaylite.ir.operator import OperandError
from tests.ops.contract import assert_gives, assert_refuses, floats, ints, op, ramp, typed

X = ramp(2, 3)


@pytest.mark.parametrize(
    ("operator", "operands", "expected"),
    [
        (op("dyn.reshape"), [X, ints([0, -1, 1])], X[..., None]),
        (op("dyn.reshape"), [X, ints([-1], "int64")], ramp(6)),
        (op("dyn.reshape"), [ramp(1), ints([])], ramp()),
        (op("dyn.broadcast_to"), [ramp(3), ints([2, 3])], ints([[1, 2, 3]] * 2)),
        (op("dyn.zeros", dtype="uint8"), [ints([2])], ints([0, 0], "uint8")),
        (op("dyn.ones"), [ints([1, 2])], floats([[1, 1]])),
        (op("dyn.full", dtype="int32"), [floats(2.5), ints([2])], ints([2, 2])),
        (op("dyn.tile"), [X, ints([2])], X[:, [0, 1, 2] * 2]),
        (op("dyn.tile"), [X, ints([1, 1, 1])], X[None]),
        (op("dyn.expand_dims", num_newaxis=2), [X, ints(-1)], X[..., None, None]),
        (op("dyn.squeeze"), [X[None, ..., None], ints([-1])], X[None]),
        (op("dyn.strided_slice"), [X, ints([1]), ints([9]), ints([1])], X[1:]),
        (
            op("dyn.strided_slice", slice_mode="size", axes=(1,)),
            [X, ints([1]), ints([1]), ints([1])],
            X[:, 1:2],
        ),
        (op("dyn.topk"), [X, ints([1])], (ints([[3], [6]]), ints([[2], [2]]))),
        (op("dyn.topk", ret_type="values"), [X, ints(0)], X[:, ::-1]),
        (op("dyn.one_hot", axis=0), [ints([1]), ints(5), ints(0), ints(2)], ints([[0], [5]])),
        (op("dyn.sparse_to_dense"), [ints([1]), ints([5]), ints(0), ints([2])], ints([0, 5])),
        (op("dyn.nn.pad"), [ramp(2), ints([[1, -1]]), floats(7)], ints([7, 1])),
        (op("dyn.nn.pad", pad_mode="edge"), [ramp(2), ints([[0, 1]]), ints(0)], ints([1, 2, 2])),
    ],
)
def test_values(operator, operands, expected):
    assert_gives(operator, operands, expected)


@pytest.mark.parametrize("stride", [-3, -1, 1, 2])
def test_the_extent_of_a_slice_is_rounded_up_after_clamping(stride):
    low, high = (0, 5) if stride > 0 else (-1, 4)
    for bounds in itertools.product(range(-7, 8), repeat=2):
        begin, end = (min(max(i + 5 * (i < 0), low), high) for i in bounds)
        extent = max(math.ceil((end - begin) / stride), 0)
        operands = [ints([n]) for n in (*bounds, stride)]
        found = op("dyn.strided_slice").evaluate(np, ramp(5), *operands)
        assert found.tolist() == [1 + begin + i * stride for i in range(extent)]


@pytest.mark.parametrize(
    ("operator", "others", "expected"),
    [
        (op("dyn.broadcast_to"), [typed(3)], (None, None, 4)),
        (op("dyn.tile"), [typed(1)], ("n", None)),
        (op("dyn.strided_slice"), [typed(1)] * 3, (None, 4)),
        (op("dyn.strided_slice"), [typed(None)] * 3, (None, None)),
        (op("dyn.topk", ret_type="indices"), [typed()], ("n", None)),
        (op("dyn.one_hot", axis=1), [typed()] * 3, ("n", None, 4)),
    ],
)
def test_sizes_that_the_operands_cannot_change_are_kept(operator, others, expected):
    assert operator.result_type(typed("n", 4), *others) == typed(*expected)


def test_the_rank_has_to_be_known():
    with pytest.raises(OperandError, match="static length"):
        op("dyn.zeros").result_type(typed(None))


@pytest.mark.parametrize(
    ("operator", "operands", "message"),
    [
        (op("dyn.reshape"), [X, ints([4])], "6 elements"),
        (op("dyn.reshape"), [X, ints([-2])], "expected it to give 1 axes"),
        (op("dyn.reshape"), [X, ints([-1, -4, 1, 3])], "[-1, -4, 1, 3] gives"),
        (op("dyn.reshape"), [X, ints([-5])], "-4 or more"),
        (op("dyn.tile"), [X, floats([1, 1.5])], "reps: expected whole numbers, found 1.5"),
        (op("dyn.topk"), [X, floats(np.nan)], "k: expected whole numbers, found nan"),
        (op("dyn.reshape"), [X, floats([6])], "expected integers"),
        (op("dyn.zeros"), [ints([-1])], "0 or more"),
        (op("dyn.zeros"), [ints([2**20, 2**20])], "the limit is"),
        (op("dyn.squeeze"), [X, ints([0])], "size 1, found 2"),
        (op("dyn.strided_slice"), [X, ints([0]), ints([1]), ints([0])], "other than 0"),
        (op("dyn.topk"), [X, ints(4)], "size 3, found 4"),
        (op("dyn.topk"), [X, ints([1, 1])], "a scalar"),
        (op("dyn.nn.pad"), [X, ints([[0, 0]]), ints(0)], "expected shape (2, 2)"),
    ],
)
def test_refusals(operator, operands, message):
    assert_refuses(operator, operands, message)


@pytest.mark.parametrize(
    ("entries", "shape"),
    [
        ((-3, 4), (6, 4)),
        ((2, -3), (2, 12)),
        ((-4, 1, -1, -2), (1, 2, 3, 4)),
        ((6, 1, -2), (6, 1, 4)),
    ],
)
def test_reshape_with_special_entries(entries, shape):
    assert_gives(op("dyn.reshape"), [ramp(2, 3, 4), ints(entries)], ramp(*shape))


def test_whole_floats_count():
    assert_gives(op("dyn.tile"), [ramp(2), floats([2, 2])], ints([[1, 2, 1, 2]] * 2))
    assert_gives(op("dyn.topk", ret_type="values"), [ramp(3), floats([2])], ints([3, 2]))
