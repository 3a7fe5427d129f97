import itertools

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
    typed,
)


@pytest.mark.parametrize("size", [1, 2, 4])
@pytest.mark.parametrize(
    ("name", "attributes", "mode"),
    [
        ("nn.pad", {}, "constant"),
        ("nn.pad", {"pad_mode": "edge"}, "edge"),
        ("nn.pad", {"pad_mode": "reflect"}, "reflect"),
        ("nn.mirror_pad", {"mode": "REFLECT"}, "reflect"),
        ("nn.mirror_pad", {}, "symmetric"),
    ],
)
def test_any_widths_are_a_part_of_numpys_padding(name, attributes, mode, size):
    data = ramp(2, size)
    wide = np.pad(data, ((1, 0), (9, 9)), mode)
    for before, after in itertools.product((-5, -1, 0, 2, 9), repeat=2):
        if before + size + after >= 0:
            operator = op(name, pad_width=((1, 0), (before, after)), **attributes)
            assert_gives(operator, [data], wide[:, 9 - before : 9 + size + after])


def test_every_dtype():
    operator = op("nn.pad", pad_width=((1, 2),))
    assert_moves_any_dtype(operator, lambda x: x[[1, 0, 1, 1, 1]], ramp(2), floats(2))


@pytest.mark.parametrize(
    ("operator", "operands", "expected"),
    [
        (op("nn.pad", pad_width=((1, 0),)), [ramp(1), floats(-1.5)], ints([-1, 1])),
        (op("nn.pad", pad_width=((0, 1),), pad_value=7), [ramp(1)], ints([1, 7])),
        (op("nn.pad", pad_width=((1, 1),)), [ramp(0), ints([3])], ints([3, 3])),
        (op("nn.pad", pad_width=()), [ramp()], ramp()),
        (
            op("nn.dilate", strides=(2, 3), dilation_value=9),
            [ramp(2, 2)],
            ints([[1, 9, 9, 2], [9, 9, 9, 9], [3, 9, 9, 4]]),
        ),
        (op("nn.dilate", strides=(3, 3)), [ramp(0, 1)], ramp(0, 1)),
        (
            op("nn.dilate", strides=(2,), dilation_value=2**62 + 1),
            [ramp(2, dtype="int64")],
            ints([1, 2**62 + 1, 2], "int64"),
        ),
    ],
)
def test_values(operator, operands, expected):
    assert_gives(operator, operands, expected)


def test_a_shift_keeps_the_size_but_is_no_no_op():
    shift = op("nn.pad", pad_width=((1, -1),))
    assert shift.result_type(typed("n")) == typed("n")
    assert shift.identity_by_shape(typed(3), typed()) is None
    assert op("nn.pad", pad_width=((0, 0),)).identity_by_shape(typed(3), typed()) == 0


@pytest.mark.parametrize(
    ("operator", "operands", "message"),
    [
        (op("nn.pad", pad_width=((1, 1),)), [ramp(2, 2)], "each axis (2), found 1"),
        (op("nn.pad", pad_width=((1,),)), [ramp(2)], "pairs [before, after]"),
        (op("nn.pad", pad_width=((-2, -1),)), [ramp(2)], "crop at most 2"),
        (op("nn.pad", pad_width=((1, 1),)), [ramp(2), ramp(2)], "a scalar"),
        (op("nn.pad", pad_width=((1, 1),), pad_value=1), [ramp(2), ramp()], "found both"),
        (op("nn.mirror_pad", pad_width=((1, 1),)), [ramp(0)], "elements to copy"),
        (op("nn.dilate", strides=(0,)), [ramp(2)], "1 or more"),
    ],
)
def test_refusals(operator, operands, message):
    assert_refuses(operator, operands, message)
