import itertools

import numpy as np
import pytest

from tests.ops.contract import (
    assert_gives,
    assert_moves_any_dtype,
    assert_refuses,
    ints,
    op,
    ramp,
    typed,
)

BOUNDS = (-(2**63), -5, -4, -1, 0, 1, 3, 4, 2**63 - 1)


def sliced(begin, end, strides=None, **attributes):
    return op("strided_slice", begin=begin, end=end, strides=strides, **attributes)


@pytest.mark.parametrize("size", [0, 1, 4])
@pytest.mark.parametrize("stride", [-(2**63), -3, -1, 1, 2])
def test_slices_are_those_of_python(size, stride):
    data = ramp(size)
    for begin, end in itertools.product(BOUNDS, BOUNDS):
        expected = ints(data.tolist()[begin:end:stride])
        assert_gives(sliced(begin, end, stride), [data], expected)


@pytest.mark.parametrize(
    ("operator", "others", "reference"),
    [
        (sliced((0, 1), (3, 9), (2,)), [], lambda x: x[::2, 1:]),
        (sliced((-1,), (-9,), (-2,), axes=(-1,)), [], lambda x: x[:, ::-2]),
        (sliced((1, -2), (-1, 2), (0, 5), slice_mode="size"), [], lambda x: x[1:, 2:]),
        (sliced((1,), (9,), slice_mode="size"), [], lambda x: x[1:]),
        (op("slice_like"), [ramp(2)], lambda x: x[:2]),
        (op("slice_like", axes=(-1,)), [ramp(9, 3)], lambda x: x[:, :3]),
        (op("reverse", axis=-2), [], lambda x: x[[2, 1, 0]]),
        (op("reverse"), [], np.flip),
        (
            op("sliding_window", axis=-1, window_shape=(2,), strides=(2,)),
            [],
            lambda x: x[:, [[0, 1], [2, 3]]],
        ),
        (
            op("sliding_window", axis=0, window_shape=(2, 3), strides=(1, 2)),
            [],
            lambda x: np.array([[x[0:2, :3]], [x[1:3, :3]]]),
        ),
    ],
)
def test_picking(operator, others, reference):
    assert_moves_any_dtype(operator, reference, ramp(3, 4), *others)


@pytest.mark.parametrize("operator", [sliced((), ()), op("reverse")])
def test_a_scalar_stays_a_view(operator):
    assert_gives(operator, [ramp()], ramp())


def test_strided_set():
    bounds = [ints([0, -1]), ints([2, -9]), ints([1, -2])]
    expected = ints([[8, 2, 7], [8, 5, 7], [7, 8, 9]])
    assert_gives(op("strided_set"), [ramp(3, 3), ints([7, 8]), *bounds], expected)
    assert_refuses(op("strided_set"), [ramp(3, 3), ramp(3), *bounds], "broadcasts to (2, 2)")


def test_only_a_slice_of_everything_keeps_a_name():
    operator = sliced((0, 0, 0), (2**63 - 1, 2**31 - 1, 2))
    assert operator.result_type(typed("a", "b", "c", "d")) == typed("a", None, None, "d")


@pytest.mark.parametrize(
    ("operator", "repeats"),
    [
        (sliced((-9, 0), (9, 1), (1, 5)), 0),
        (sliced((9,), (-9,), (-1,)), None),
        (sliced((0,), (2,)), None),
        (op("reverse", axis=1), 0),
        (op("reverse", axis=0), None),
    ],
)
def test_no_ops(operator, repeats):
    assert operator.identity_by_shape(typed(3, 1)) == repeats


@pytest.mark.parametrize(
    ("operator", "others", "message"),
    [
        (sliced((0,), (1,), (0,)), [], "other than 0"),
        (sliced((0, 0, 0), (1, 1, 1)), [], "at most 2 axes"),
        (sliced((0,), (1,), axes=(0, 1)), [], "one entry for each of axes (2), found 1"),
        (sliced((0, 0), (1, 1), axes=(1, -1)), [], "distinct axes"),
        (op("slice_like"), [ramp(4)], "at most 3 on axis 0"),
        (op("slice_like", axes=(1,)), [ramp(2)], "rank 2 or more"),
        (op("sliding_window", axis=1, window_shape=(5,), strides=(1,)), [], "at most 4"),
        (op("sliding_window", axis=0, window_shape=(1,), strides=(1,)), [], "one entry for each"),
    ],
)
def test_refusals(operator, others, message):
    assert_refuses(operator, [ramp(3, 4), *others], message)
