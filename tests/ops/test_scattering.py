import numpy as np
import pytest

from tests.ops.contract import DTYPES, assert_gives, assert_refuses, floats, ints, op, ramp, typed
from tests.support import assert_same

COMBINE = {
    "update": lambda old, new: new,
    "add": np.add,
    "mul": np.multiply,
    "min": np.minimum,
    "max": np.maximum,
    "mean": lambda old, new: (old + new) / 2,
}
CASES = [(m, d) for m in COMBINE for d in DTYPES if m != "mean" or "float" in d.name]


class AnotherLibrary:
    """NumPy's functions under another identity, which selects the code written for CuPy."""

    def known_bounds(self, array):
        return None

    def __getattr__(self, name):
        return getattr(np, name)


def assert_both_give(operator, operands, expected):
    assert_gives(operator, operands, expected)
    assert_same(operator.evaluate(AnotherLibrary(), *operands), expected)


@pytest.mark.parametrize(("mode", "dtype"), CASES, ids=str)
def test_elements_with_repeated_negative_and_fewer_indices(mode, dtype):
    data, updates = ramp(3, 4).astype(dtype), (ramp(2, 6) % 3 + 1).astype(dtype)
    indices = ints([[1, -3, 1, 1, 0, 1], [3, 2, -1, 0, 0, 2]])
    expected = data.copy()
    for (row, column), index in np.ndenumerate(indices):
        expected[row, index] = COMBINE[mode](expected[row, index], updates[row, column])
    operator = op("scatter_elements", axis=-1, reduction=mode)
    assert_both_give(operator, [data, indices, updates], expected)


@pytest.mark.parametrize("mode", ["update", "add", "mul", "min", "max"])
@pytest.mark.parametrize("depth", [0, 1, 2, 3])
def test_slices(mode, depth):
    random, data = np.random.default_rng(depth), ramp(2, 3, 2)
    indices = random.integers(-2, 2, (depth, 5, 7))
    updates = random.integers(-3, 30, (5, 7, *data.shape[depth:]), "int32") | 1
    expected = data.copy()
    for at in np.ndindex(5, 7):
        where = tuple(indices[:, at[0], at[1]])
        expected[where] = COMBINE[mode](expected[where], updates[at])
    assert_both_give(op("scatter_nd", mode=mode), [data, indices, updates], expected)


@pytest.mark.parametrize(
    ("operator", "operands", "expected"),
    [
        (op("scatter"), [ramp(3), ints([1]), ints([9])], ints([1, 9, 3])),
        (op("scatter_add"), [ramp(3), ints([1]), ints([9])], ints([1, 11, 3])),
        (op("scatter_elements"), [ramp(3), ints([]), ints([])], ramp(3)),
        (
            op("scatter_elements", reduction="max"),
            [floats([1, 2]), ints([0, 0]), floats([np.nan, 5])],
            floats([np.nan, 2]),
        ),
        (
            op("scatter_elements", reduction="add"),
            [floats([2048], "float16"), ints([0, 0]), floats([1, 1], "float16")],
            floats([2050], "float16"),
        ),
        (
            op("sparse_to_dense", output_shape=(2, 2)),
            [ints([[0, 1], [1, 0], [0, 1]]), ints([5, 6, 7]), ints(-1)],
            ints([[-1, 7], [6, -1]]),
        ),
        (op("sparse_to_dense", output_shape=3), [ints([0, 2]), ints(5), ints(0)], ints([5, 0, 5])),
        (op("sparse_to_dense", output_shape=2), [ints(1), ints(5), ints(0)], ints([0, 5])),
    ],
)
def test_values(operator, operands, expected):
    with np.errstate(invalid="ignore"):
        assert_both_give(operator, operands, expected)


def test_no_updates_is_a_no_op():
    assert op("scatter_elements").identity_by_shape(typed(3), typed(0), typed(0)) == 0
    assert op("scatter_nd").identity_by_shape(typed(3, 2), typed(1, 0), typed(0, 2)) == 0
    assert op("scatter_nd").identity_by_shape(typed(3), typed(0, 1), typed(1, 3)) is None


@pytest.mark.parametrize(
    ("operator", "operands", "message"),
    [
        (op("scatter_elements"), [ramp(3), ints([3]), ints([0])], "from -3 to 2, found 3"),
        (op("scatter_elements"), [ramp(3), ints([0, 1]), ramp(1)], "at least the shape (2)"),
        (op("scatter_elements"), [ramp(3, 1), ramp(1, 2), ramp(1, 2)], "at most 1 on axis 1"),
        (op("scatter_elements", reduction="mean"), [ramp(3), ramp(1), ramp(1)], "floating point"),
        (op("scatter_nd"), [ramp(2, 3), ints([0, 3]), ints(0)], "from -3 to 2, found 3"),
        (op("scatter_nd"), [ramp(2, 3), ints([0]), ramp(2)], "expected shape (3)"),
        (op("sparse_to_dense", output_shape=3), [ints([-1]), ints(1), ints(0)], "from 0 to 2"),
        (op("sparse_to_dense", output_shape=(3, 3)), [ramp(2), ints(1), ints(0)], "count of 2"),
    ],
)
def test_refusals(operator, operands, message):
    assert_refuses(operator, operands, message)


def test_updates_beyond_the_indices_are_not_read():
    operands = [-ramp(2, 3), ints([[2, 0]]), ramp(2, 4)]
    assert_both_give(op("scatter_elements", axis=1), operands, ints([[2, -2, 1], [-4, -5, -6]]))


def test_updates_with_a_spare_axis():
    operands = [-ramp(2, 2), ints([[1, 0], [0, 1]]), ramp(2, 1)]
    assert_both_give(op("scatter_nd"), operands, ints([[-1, 2], [1, -4]]))
    assert_refuses(op("scatter_nd"), [*operands[:2], ramp(2, 2)], "expected shape (2, 1)")


def test_a_default_of_another_integer_dtype():
    operands = [ints([1]), ints([300], "int64"), ints(-1, "int8")]
    assert_gives(op("sparse_to_dense", output_shape=(3,)), operands, ints([-1, 300, -1], "int64"))
