"""The data that calibration takes, the ranges that it chooses, and what it refuses."""

import weakref

import numpy as np
import pytest

import relaylite
from relaylite.quantizing.ranges import Histogram
from tests.quantizing.harness import error, module_of, operands, quantized, result
from tests.support import function_of, normal

X, W = normal(4, 16), normal(8, 16)
DENSE = "nn.dense(%x, %w)"


def grid_of(*arrays):
    histogram = Histogram()
    for array in arrays:
        histogram.add(np.float32(array))
    return histogram.best_grid()


@pytest.mark.parametrize(
    ("values", "scale", "zero"),
    [([1, 51], 0.2, 0), ([-51, -1], 0.2, 255), ([-10, 41], 0.2, 50), ([0], 1, 0), ([], 1, 0)],
)
def test_a_range_holds_zero_exactly(values, scale, zero):
    assert grid_of(values) == (pytest.approx(scale), zero, 100)


def test_even_values_keep_their_whole_range():
    assert grid_of(np.linspace(0, 255, 200_000), [0]) == (1, 0, 100)


def test_rare_outliers_are_clipped_where_that_loses_less():
    values = np.concatenate([np.random.default_rng(0).uniform(0, 1, 4_000_000), [2]])
    grid = grid_of(*np.array_split(values, 3))
    assert grid.percentile < 100
    assert grid.ends == pytest.approx((0, 1), abs=0.01)
    assert grid_of(values, [50] * 100).ends == pytest.approx((0, 50))


def test_batches_are_read_once_and_not_held():
    alive = []

    def batches():
        for factor in [1] * 10 + [5] + [1] * 10:
            alive.append(weakref.ref(x := X * factor))
            assert sum(ref() is not None for ref in alive) <= 3
            yield {"x": x}

    module = relaylite.quantize(module_of(DENSE, X, w=W), batches())
    assert operands(module, "qnn.quantize")[1] == pytest.approx(5 * np.ptp(X) / 255, rel=0.01)


@pytest.mark.parametrize("shape", [(12, 16), (3, 4, 16), (10, 16)])
def test_stacked_samples_are_cut_into_batches(shape):
    x = np.zeros(shape, "float32")
    x.flat[-1] = 255
    module = relaylite.quantize(module_of(DENSE, X, w=W), [{"%x": x}])
    assert operands(module, "qnn.quantize")[1:] == [1, 0]


def test_token_ids_of_open_sizes():
    text = """def @main(%ids: Tensor[(batch, ?), int64], %table: Tensor[(50, 16), float32],
                        %w: Tensor[(8, 16), float32]) {
      nn.dense(take(%table, %ids, axis=0), %w)
    }"""
    table, ids = normal(50, 16), np.arange(50)
    batches = [{"ids": ids[:20].reshape(2, 10)}, {"ids": ids[20:].reshape(5, 6)}]
    module = relaylite.quantize(relaylite.parse(text), batches, params={"table": table, "w": W})
    assert error(result(module, ids[None]), table[None] @ W.T) < 0.015


@pytest.mark.parametrize(
    ("batches", "message"),
    [
        ([], "there is no calibration data"),
        ([{"x": X[:0]}], "there is no calibration data"),
        ({"x": X}, "found one dict; put it in a list"),
        (None, "batches: expected an iterable of dicts"),
        ([X], "batch 1: expected a dict of inputs by name, found ndarray"),
        ([{"x": X}, {}], "batch 2: no value for %x"),
        ([{"x": X, "y": X}], "batch 1: @main has no parameter named 'y'"),
        ([{"x": X[:3]}], r"batch 1: input %x: expected shape \(4, 16\), found \(3, 16\)"),
        ([{"x": X.astype("float64")}], "expected dtype float32, found float64"),
        ([{"x": X}, {"x": X * np.nan}], "batch 2: the input %x is not finite: it holds nan"),
    ],
)
def test_bad_data(batches, message):
    with pytest.raises(relaylite.Error, match=message):
        relaylite.quantize(module_of(DENSE, X, w=W), batches)


def test_inputs_stacked_to_different_lengths():
    module = relaylite.parse(function_of("nn.dense(%x + %y, %w)", x=X, y=X, w=W))
    with pytest.raises(relaylite.Error, match="found 2 of %x, 3 of %y"):
        relaylite.quantize(module, [{"x": normal(8, 16), "y": normal(12, 16)}], params={"w": W})


@pytest.mark.parametrize(
    ("body", "weights", "message", "line"),
    [
        (
            "%0 = exp(%x * 100f);\nnn.dense(%0, %w)",
            W,
            "the value %0 is not finite: it holds inf",
            2,
        ),
        ("\nlet %y = nn.dense(%x, %w); %y", W * np.nan, "the value %y is not finite", 3),
    ],
)
def test_an_activation_that_is_not_finite(body, weights, message, line):
    with pytest.raises(relaylite.Error, match=f"batch 1: {message}") as caught:
        quantized(body, X, w=weights)
    assert caught.value.line == line


def test_weights_that_are_not_finite_behind_a_clip():
    w = W.copy()
    w[0, 0] = np.inf
    with pytest.raises(relaylite.Error, match="the weights of this layer are not finite"):
        quantized("clip(nn.dense(%x, %w), a_min=0, a_max=6)", X, w=w)


def test_unbound_weights():
    module = relaylite.parse(function_of(f"nn.dense({DENSE}, %v)", x=X, w=W, v=W[:, :8]))
    with pytest.raises(relaylite.Error, match=r"weights %w are not bound.*--params") as caught:
        relaylite.quantize(module, [{"x": X}])
    assert caught.value.line == 1
    with pytest.raises(relaylite.Error, match="the weights %v are not bound"):
        relaylite.quantize(module, [{"x": X}], params={"w": W})


def test_omitted_weights():
    body = "nn.dense(%x, meta[relay.Constant][0] /* ty=Tensor[(8, 16), float32] */)"
    with pytest.raises(relaylite.Error, match="omitted from the text"):
        quantized(body, X)


@pytest.mark.parametrize(("body", "dtype"), [("nn.relu(%x)", "float32"), (DENSE, "float16")])
def test_nothing_to_quantize(body, dtype):
    with pytest.raises(relaylite.Error, match="there is nothing to quantize"):
        quantized(body, X.astype(dtype), w=W.astype(dtype))
