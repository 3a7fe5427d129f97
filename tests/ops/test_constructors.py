import numpy as np
import pytest

from relaylite.ir.operator import OperandError
from tests.ops.contract import DTYPES, assert_gives, assert_refuses, floats, ints, op, ramp, typed


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("shape", [(), (2, 0), (2, 3)])
def test_uniform_tensors(shape, dtype):
    twos = np.full(shape, 2).astype(dtype)
    assert_gives(op("zeros", shape=shape, dtype=dtype.name), [], np.zeros(shape, dtype))
    assert_gives(op("ones", shape=shape, dtype=dtype.name), [], np.ones(shape, dtype))
    assert_gives(op("full", shape=shape, dtype=dtype.name), [floats(2)], twos)
    assert_gives(op("full", shape=shape), [ints(2, dtype)], twos)
    assert_gives(op("full_like"), [np.zeros(shape, dtype), ints(2)], twos)


@pytest.mark.parametrize(
    ("operator", "operands", "expected"),
    [
        (op("full", shape=(1,), dtype="int32"), [floats(-2.9)], ints([-2])),
        (op("shape_of"), [ramp(2, 0, 3)], ints([2, 0, 3])),
        (op("shape_of", dtype="int64"), [ramp()], ints([], "int64")),
        (op("ndarray_size", dtype="int64"), [ramp(2, 3)], ints(6, "int64")),
        (op("ndarray_size"), [ramp()], ints(1)),
        (
            op("one_hot", depth=3, dtype="float32"),
            [ints([2, -1, 3, 0]), ints(5), floats(0.5)],
            floats([[0.5, 0.5, 5], [0.5] * 3, [0.5] * 3, [5, 0.5, 0.5]]),
        ),
        (
            op("one_hot", depth=2, axis=0),
            [ints([1, 2**64 - 1, 0], "uint64"), ints(1), ints(0)],
            ints([[0, 0, 1], [1, 0, 0]]),
        ),
        (op("one_hot", depth=2), [ints(1), ints(7), ints(0)], ints([0, 7])),
    ],
)
def test_values(operator, operands, expected):
    assert_gives(operator, operands, expected)


@pytest.mark.parametrize(
    ("bounds", "dtype", "expected"),
    [
        ((7, -3, -2), "int32", [7, 5, 3, 1, -1]),
        ((3, 3, 1), "int32", []),
        ((3, 0, 1), "uint8", []),
        ((-100, 101, 100), "int8", [-100, 0, 100]),
        ((2**62, 2**62 + 3, 2), "int64", [2**62, 2**62 + 2]),
        ((2**64 - 3, 2**64 - 1, 1), "uint64", [2**64 - 3, 2**64 - 2]),
        ((-1, 0.1, 0.25), "float32", [-1, -0.75, -0.5, -0.25, 0]),
        ((1, 0, -0.5), "bfloat16", [1, 0.5]),
    ],
)
def test_arange(bounds, dtype, expected):
    operator, operands = op("arange", dtype=dtype), [np.array(n, dtype) for n in bounds]
    assert_gives(operator, operands, np.array(expected, dtype))
    unknown = typed(None, dtype=dtype)
    assert operator.refine(unknown, operands) == typed(len(expected), dtype=dtype)
    assert operator.refine(unknown, [None, *operands[1:]]) == unknown


@pytest.mark.parametrize(
    ("operator", "operands", "message"),
    [
        (op("zeros", shape=(2, -1)), [], "0 or more"),
        (op("ones", shape=(2**20, 2**20)), [], "4,096 GiB"),
        (op("full", shape=(2,)), [ramp(2)], "rank 0"),
        (op("arange", dtype="int32"), [ints(0), ints(1), ints(0)], "other than 0"),
        (op("arange", dtype="int32"), [floats(0), floats(np.inf), floats(1)], "finite range"),
        (op("arange", dtype="float32"), [floats(0), floats(1), floats(1e-20)], "the limit is"),
        (op("one_hot"), [floats(0), ints(1), ints(0)], "expected integers"),
        (op("one_hot", depth=-1), [ints(0), ints(1), ints(0)], "0 or more"),
    ],
)
def test_refusals(operator, operands, message):
    assert_refuses(operator, operands, message)


@pytest.mark.parametrize("name", ["shape_of", "ndarray_size"])
def test_a_size_never_wraps(name):
    with pytest.raises(OperandError, match="holds 2147483648"):
        op(name).result_type(typed(2**31))
