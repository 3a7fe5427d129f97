import numpy as np
import pytest

from tests.ops.contract import assert_moves_any_dtype, assert_refuses, op, ramp, typed


@pytest.mark.parametrize(
    ("operator", "shape", "expected"),
    [
        (op("reshape", newshape=(4, 0, -1)), (2, 3, 4), (4, 3, 2)),
        (op("reshape", newshape=(-3, -2)), (2, 3, 4, 5), (6, 4, 5)),
        (op("reshape", newshape=(-2, 1, 1)), (2, 3), (2, 3, 1, 1)),
        (op("reshape", newshape=(-4, 1, 2, -2)), (2, 3), (1, 2, 3)),
        (op("reshape", newshape=(0, -4, 2, 3, -1)), (2, 6, 2, 2), (2, 2, 3, 4)),
        (op("reshape", newshape=(-4, -1, 3, -4, 2, -1)), (6, 8), (2, 3, 2, 4)),
        (op("reshape", newshape=()), (1, 1), ()),
        (op("reshape", newshape=(-1,)), (), (1,)),
        (op("reshape", newshape=(0, -1)), (0, 3, 2), (0, 6)),
        (op("reshape", newshape=(3, 0), allowzero=True), (0, 5), (3, 0)),
        (op("reshape", newshape=(-1, 0), reverse=True), (2, 5, 4), (10, 4)),
        (op("contrib_reverse_reshape", newshape=(-1, 0)), (2, 5, 4), (10, 4)),
        (op("squeeze"), (1, 3, 1), (3,)),
        (op("squeeze", axis=(-1,)), (1, 3, 1), (1, 3)),
        (op("squeeze", axis=()), (1, 3), (1, 3)),
        (op("expand_dims", axis=-1, num_newaxis=2), (2, 3), (2, 3, 1, 1)),
        (op("expand_dims", axis=-3, num_newaxis=2), (2, 3), (1, 1, 2, 3)),
        (op("expand_dims", axis=0, num_newaxis=0), (), ()),
        (op("nn.batch_flatten"), (3,), (3, 1)),
        (op("nn.batch_flatten"), (0, 2, 3), (0, 6)),
    ],
)
def test_reshapes(operator, shape, expected):
    assert_moves_any_dtype(operator, lambda x: x.reshape(expected), ramp(*shape))


@pytest.mark.parametrize(
    ("operator", "others", "reference"),
    [
        (op("reshape_like"), [ramp(4, 2)], lambda x: x.reshape(4, 2)),
        (
            op("reshape_like", lhs_begin=-2, rhs_begin=1, rhs_end=-1),
            [ramp(7, 2, 2, 9)],
            lambda x: x.reshape(2, 2, 2),
        ),
        (op("transpose"), [], lambda x: x.T),
        (op("transpose", axes=(1, -1, 0)), [], lambda x: np.einsum("ijk->jki", x)),
        (op("broadcast_to", shape=(1, 2, 3, 4)), [], lambda x: x[None][:, :, [0, 0, 0]]),
        (op("broadcast_to_like"), [ramp(2, 0, 4)], lambda x: x[:, :0]),
    ],
)
def test_rearrangements(operator, others, reference):
    assert_moves_any_dtype(operator, reference, ramp(2, 1, 4), *others)


@pytest.mark.parametrize(
    ("operator", "shape", "expected"),
    [
        (op("reshape", newshape=(0, -1)), (None, 4, 6), (None, 24)),
        (op("reshape", newshape=(-1, 24)), ("n", 4, 6), ("n", 24)),
        (op("reshape", newshape=(-1, 6)), ("n", 4, 6), (None, 6)),
        (op("reshape", newshape=(0, 0, 2, -1)), ("b", "s", 8), ("b", "s", 2, 4)),
        (op("reshape", newshape=(-1, 5)), ("n", 4), (None, 5)),
        (op("nn.batch_flatten"), ("n", 1, "m"), ("n", "m")),
        (op("squeeze", axis=(0,)), (None, "n"), ("n",)),
    ],
)
def test_what_is_known_of_open_sizes_is_kept(operator, shape, expected):
    assert operator.result_type(typed(*shape)) == typed(*expected)


@pytest.mark.parametrize(
    ("operator", "shape", "repeats"),
    [
        (op("transpose", axes=(1, 0, 2)), (2, 1, 4), 0),
        (op("transpose", axes=(2, 1, 0)), (4, 1, 4), None),
        (op("broadcast_to", shape=(1, 2, 3)), (2, 3), 0),
        (op("broadcast_to", shape=(2, 3)), (1, 3), None),
    ],
)
def test_no_ops(operator, shape, repeats):
    assert operator.identity_by_shape(typed(*shape)) == repeats


@pytest.mark.parametrize(
    ("operator", "message"),
    [
        (op("reshape", newshape=(4, 2)), "expected a shape of 6 elements"),
        (op("reshape", newshape=(-1, -1)), "expected one -1"),
        (op("reshape", newshape=(-1, 4)), "4 does not divide 6"),
        (op("reshape", newshape=(0, -3)), "-3 refers to axis 2"),
        (op("reshape", newshape=(-4, 2)), "two positive sizes after -4"),
        (op("reshape", newshape=(-4, 2, 2, -2)), "to multiply to 2, found 4"),
        (op("reshape", newshape=(-5,)), "expected -4 or more"),
        (op("reshape", newshape=(0, -1), allowzero=True), "beside a size of 0"),
        (op("squeeze", axis=(0,)), "axis 0 to have size 1, found 2"),
        (op("expand_dims", axis=3), "an axis from -3 to 2"),
        (op("expand_dims", axis=0, num_newaxis=2**60), "expected 0 to 32"),
        (op("transpose", axes=(0,)), "an order of 2 axes"),
        (op("transpose", axes=(1, -1)), "distinct axes"),
        (op("broadcast_to", shape=(2, 1)), "broadcasts to (2, 1)"),
        (op("broadcast_to", shape=(2**40, 2, 3)), "the limit is"),
        (op("broadcast_to", shape=(0, 2**62, 2, 3)), "past the limit"),
    ],
)
def test_refusals(operator, message):
    assert_refuses(operator, [ramp(2, 3)], message)


def test_transposing_a_scalar():
    assert_moves_any_dtype(op("transpose"), np.asarray, ramp())
