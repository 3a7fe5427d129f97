import numpy as np
import pytest

from tests.ops.contract import assert_gives, assert_refuses, call, floats, op
from tests.support import assert_same

CODES = np.uint8([[[0x21, 0x43], [0xF5, 0]]])


@pytest.mark.parametrize(
    ("bits", "weights"),
    [
        (8, [32, 66, 2450]),
        (4, [0, 1, 2, 3, 50, 150]),
        (2, [0, -1, 1, -1, 2, -1, -1, 0, 10, 10, 30]),
    ],
)
@pytest.mark.parametrize("dtype", ["uint8", "float32"])
def test_codes_are_unpacked_from_the_low_bits_up(bits, weights, dtype):
    operands = [np.eye(len(weights), dtype="float32"), CODES, floats([[1, 10]])]
    operands.append(np.array([[1, 0]], dtype))
    assert_gives(op("qnn.dense_nbits", bits=bits), operands, floats(weights)[:, None])


@pytest.mark.parametrize(
    ("depth", "scales", "message"),
    [
        (4, [[1, 1]], "data: expected rows that end in the last of 2 blocks of 4, found 4"),
        (9, [[1, 1]], "found 9"),
        (8, [[1]], "scales: expected"),
    ],
)
def test_sizes_that_do_not_fit(depth, scales, message):
    operands = [np.ones(depth, "float32"), CODES, floats(scales), np.array(8, "uint8")]
    assert_refuses(op("qnn.dense_nbits"), operands, message)


def test_data_is_rounded_to_127ths_of_its_block():
    data, codes = np.zeros(33, "float32"), np.full((1, 2, 16), 0x11, "uint8")
    data[:3], data[32] = [254, 2.9, -0.9], 1e-3
    found = call(op("lower.dense_of_bytes"), data, codes, floats([[1, 1000]]), np.array(0, "uint8"))
    assert_same(found, floats([254 + 2 - 0 + 1]), 1e-6)
