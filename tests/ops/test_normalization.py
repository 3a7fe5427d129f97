import numpy as np
import pytest

from tests.ops.contract import assert_gives, assert_refuses, call, floats, op, typed
from tests.support import assert_same, normal

DATA = normal(2, 4, 3, 6, dtype="float64")


def vectors(axis, count):
    return [normal(DATA.shape[axis], dtype="float64", seed=seed) ** 2 for seed in range(count)]


@pytest.mark.parametrize(("center", "scale"), [(True, True), (False, True), (True, False)])
@pytest.mark.parametrize(
    ("name", "attributes", "peers"),
    [
        ("nn.layer_norm", {"axis": -1}, lambda n, c, h, w: DATA[n, c, h]),
        ("nn.layer_norm", {"axis": 1}, lambda n, c, h, w: DATA[n, :, h, w]),
        ("nn.instance_norm", {"axis": 1}, lambda n, c, h, w: DATA[n, c]),
        ("nn.instance_norm", {"axis": 3}, lambda n, c, h, w: DATA[n, :, :, w]),
        ("nn.group_norm", {"axis": 1, "num_groups": 2}, lambda n, c, h, w: DATA[n, [c, c ^ 1]]),
        (
            "nn.group_norm",
            {"axis": 3, "num_groups": 3},
            lambda n, c, h, w: DATA[n][..., [w, w ^ 1]],
        ),
    ],
)
def test_norms_by_their_own_statistics(name, attributes, peers, center, scale):
    gamma, beta = vectors(axis := attributes["axis"], 2)
    expected = np.zeros_like(DATA)
    for at in np.ndindex(DATA.shape):
        unit = (DATA[at] - peers(*at).mean()) / np.sqrt(peers(*at).var() + 0.1)
        expected[at] = unit * gamma[at[axis]] ** scale + beta[at[axis]] * center
    operator = op(name, epsilon=0.1, center=center, scale=scale, **attributes)
    assert_same(call(operator, DATA, gamma, beta), expected, 1e-12)


@pytest.mark.parametrize(("center", "scale"), [(True, True), (False, False)])
@pytest.mark.parametrize("axis", [1, -1])
def test_batch_norm(axis, center, scale):
    gamma, beta, mean, variance = operands = vectors(axis, 4)
    unit = (DATA.swapaxes(axis, -1) - mean) / np.sqrt(variance + 1e-5)
    expected = (unit * gamma**scale + beta * center).swapaxes(axis, -1)
    found = call(op("nn.batch_norm", axis=axis, center=center, scale=scale), DATA, *operands)
    assert_same(found, (expected, mean, variance), 1e-12)


@pytest.mark.parametrize("data", [floats([1e6 - 1, 1e6 + 1]), floats([-6e4, 6e4], "float16")])
def test_large_values_neither_cancel_nor_overflow(data):
    operator = op("nn.layer_norm", epsilon=0, center=False, scale=False)
    assert_gives(operator, [data, data, data], np.array([-1, 1], data.dtype))


def test_an_empty_batch():
    data, vector = normal(0, 4, 2), normal(4)
    assert_gives(op("nn.group_norm", num_groups=2), [data, vector, vector], data)


def test_l2_normalize_takes_the_greater_of_the_sum_and_eps():
    operator = op("nn.l2_normalize", eps=4, axis=(1,))
    assert_gives(operator, [floats([[3, 4], [1, 0]])], floats([[0.6, 0.8], [0.5, 0]]))


@pytest.mark.parametrize("size", [1, 3, 11])
def test_lrn(size):
    near = abs(np.arange(6) - np.arange(6)[:, None]) <= size // 2
    expected = DATA / (2 + 0.5 / size * DATA**2 @ near) ** 0.75
    assert_same(call(op("nn.lrn", size=size, axis=3, alpha=0.5), DATA), expected, 1e-12)


def test_parameters_are_inferred():
    found = op("nn.batch_norm").infer_operands([typed(1, 8, 2), None, None, None, None])
    assert found[1:] == [typed(8)] * 4


@pytest.mark.parametrize(
    ("operator", "operands", "message"),
    [
        (op("nn.layer_norm"), vectors(1, 2), "gamma: expected shape (6), found (4)"),
        (op("nn.instance_norm", axis=4), vectors(1, 2), "an axis from -4 to 3"),
        (op("nn.group_norm"), vectors(1, 2), "num_groups: expected 1 or more"),
        (op("nn.group_norm", num_groups=3), vectors(1, 2), "divisible by 3, found 4"),
        (op("nn.lrn", size=4), [], "odd"),
        (op("nn.l2_normalize", eps=0, axis=(1, -3)), [], "distinct axes"),
    ],
)
def test_refusals(operator, operands, message):
    assert_refuses(operator, [DATA, *operands], message)
