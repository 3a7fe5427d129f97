import numpy as np
import pytest

from relaylite.ir.types import TupleType
from tests.ops.contract import (
    DTYPES,
    assert_gives,
    assert_moves_any_dtype,
    assert_refuses,
    ints,
    op,
    ramp,
    typed,
)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_joining(dtype):
    a, b = ints([[1], [0]], dtype), ints([[0], [1]], dtype)
    assert_gives(op("concatenate", axis=-1), [(a, b[:, :0], a)], ints([[1, 1], [0, 0]], dtype))
    assert_gives(op("concatenate"), [(a[:0], b)], b)
    assert_gives(op("stack", axis=-1), [(a, b)], ints([[[1, 0]], [[0, 1]]], dtype))
    assert_gives(op("stack"), [(a[0, 0], a[1, 0])], ints([1, 0], dtype))


@pytest.mark.parametrize(
    ("operator", "reference"),
    [
        (op("split", indices_or_sections=1), lambda x: (x,)),
        (op("split", indices_or_sections=2, axis=-1), lambda x: (x[:, :2], x[:, 2:])),
        (op("split", indices_or_sections=(1,), axis=1), lambda x: (x[:, :1], x[:, 1:])),
        (op("split", indices_or_sections=(0, 2)), lambda x: (x[:0], x, x[:0])),
        (op("tile", reps=(2,)), lambda x: x[:, [0, 1, 2, 3] * 2]),
        (op("tile", reps=(2, 2, 1)), lambda x: x[[[0, 1, 0, 1]] * 2, :]),
        (op("tile", reps=(0, 1)), lambda x: x[:0]),
        (op("tile", reps=()), lambda x: x),
        (op("repeat", repeats=2, axis=-2), lambda x: x[[0, 0, 1, 1]]),
        (op("repeat", repeats=3), lambda x: x.ravel()[np.arange(24) // 3]),
    ],
)
def test_cutting_and_repeating(operator, reference):
    assert_moves_any_dtype(operator, reference, ramp(2, 4))


@pytest.mark.parametrize("indexing", ["ij", "xy"])
@pytest.mark.parametrize("count", [1, 2, 4])
def test_meshgrid(indexing, count):
    vectors = (ramp(2), ramp(3), ramp(), ramp(4))[:count]
    expected = tuple(np.meshgrid(*vectors, indexing=indexing))
    assert_gives(op("meshgrid", indexing=indexing), [vectors], expected)


def test_what_is_known_of_open_sizes_is_kept():
    parts = TupleType((typed(None, "n", 0), typed(3, None, "m")))
    assert op("concatenate", axis=2).result_type(parts) == typed(3, "n", "m")
    cut = op("split", indices_or_sections=(1, 4)).result_type(typed("n", "m"))
    assert cut.fields == (typed(1, "m"), typed(3, "m"), typed(None, "m"))
    assert op("tile", reps=(1, 2)).result_type(typed("n", "m")) == typed("n", None)


def test_no_ops():
    assert op("concatenate").identity_by_shape(TupleType((typed(0), typed(3), typed(0)))) == 1
    assert op("concatenate").identity_by_shape(TupleType((typed(1), typed(3)))) is None
    assert op("tile", reps=(1, 1, 1)).identity_by_shape(typed(2, 3)) == 0
    assert op("repeat", repeats=2).identity_by_shape(typed(2, 3)) is None


@pytest.mark.parametrize(
    ("operator", "operand", "message"),
    [
        (op("concatenate"), (), "a tuple of tensors"),
        (op("concatenate"), (ramp(), ramp()), "no axis for a scalar"),
        (op("concatenate"), (ramp(2), ramp(2, 1)), "expected rank 1"),
        (op("concatenate"), (ramp(2, 2), ramp(1, 3)), "expected shape (1, 2), found (1, 3)"),
        (op("concatenate"), (ramp(2), ramp(2, dtype="int8")), "expected int32"),
        (op("stack"), (ramp(2), ramp(3)), "expected shape (2)"),
        (op("split", indices_or_sections=2), ramp(5), "divisible by 2"),
        (op("split", indices_or_sections=0), ramp(5), "parts, found 0"),
        (op("split", indices_or_sections=2**40), ramp(0), "parts, found"),
        (op("split", indices_or_sections=(3, 2)), ramp(5), "ascending positions"),
        (op("split", indices_or_sections=(6,)), ramp(5), "from 0 to 5"),
        (op("tile", reps=(-1,)), ramp(5), "0 or more"),
        (op("repeat", repeats=2**40), ramp(5), "the limit is"),
        (op("meshgrid"), (ramp(2, 2),), "rank 0 or 1"),
    ],
)
def test_refusals(operator, operand, message):
    assert_refuses(operator, [operand], message)
