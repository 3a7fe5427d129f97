"""Random nodes cannot be held to another runtime's values, so these look at distributions."""

import numpy as np
import pytest

import relaylite
from tests.onnx.models import one_node, parsed, reference
from tests.support import assert_same, normal

MANY = np.zeros(20000, "float32")


def result_of(kind, *inputs, **options):
    model, arguments = one_node(kind, inputs, **options)
    return relaylite.compile(relaylite.from_onnx(model), opt_level=1)(arguments)


@pytest.mark.parametrize(
    ("kind", "inputs", "options"),
    [
        ("RandomNormal", [], {"shape": [100, 200], "mean": 1.0, "scale": 2.0}),
        ("RandomUniform", [], {"shape": [20000], "low": -3.0, "dtype": 11}),
        ("RandomNormalLike", [MANY.astype("int32")], {"dtype": 1, "open_axes": [0]}),
        ("RandomUniformLike", [MANY], {"high": 4.0, "constant": [0]}),
    ],
)
def test_draws_are_spread_as_in_onnx_runtime(kind, inputs, options):
    model, arguments = one_node(kind, inputs, seed=-2.5, **options)
    module, expected = relaylite.from_onnx(model), reference(model, arguments)
    ours = relaylite.compile(module, opt_level=0)(arguments)
    for found in ours, reference(relaylite.to_onnx(module), arguments):
        assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
        shares = np.linspace(0.1, 0.9, 9)
        assert np.allclose(np.quantile(found, shares), np.quantile(expected, shares), atol=0.1)


def test_bernoulli_gives_ones_with_the_chance():
    chances = np.array([0, 0.2, 0.9, 1], "float16")
    found = result_of("Bernoulli", np.tile(chances, (5000, 1)), dtype=9, seed=1.0)
    assert found.dtype == bool
    assert np.allclose(found.mean(0), chances, atol=[0, 0.02, 0.02, 0])


def test_multinomial_follows_the_softmax():
    shares = np.array([[0, 0.25, 0, 0.75, 0], [0.1, 0.2, 0.3, 0.2, 0.2]], "float32")
    with np.errstate(divide="ignore"):
        logits = np.log(shares) + 1000
    found = result_of("Multinomial", logits, sample_size=8000, seed=1.0, open_axes=[0])
    assert (found.dtype, found.shape) == ("int32", (2, 8000))
    counts = np.array([np.bincount(row, minlength=5) for row in found])
    assert np.allclose(counts / 8000, shares, 0.1, 0)


@pytest.mark.parametrize("rate", [None, np.float32(0.2)])
def test_dropout_in_training(rate):
    data = normal(8000)
    found, kept = result_of("Dropout", data, rate, np.array(True), constant=[2], outputs=2, seed=1)
    assert abs(1 - kept.mean() - (rate or 0.5)) < 0.02
    assert_same(found, data * kept / (1 - (rate or 0.5)), 1e-6)


def test_small_equal_nodes_are_neither_folded_nor_merged_either_way():
    model = parsed("""
    g () => (a, b) <float[2] c = {1, 2}> {
      a = RandomNormalLike<seed = 1.0>(c)
      b = RandomNormalLike<seed = 1.0>(c)
    }""")
    module = relaylite.from_onnx(model)
    executable = relaylite.compile(module, opt_level=0)
    results = [*executable(), *executable(), *reference(relaylite.to_onnx(module), {})]
    assert len(np.unique(results, axis=0)) == 6


def test_a_loop_that_draws_before_its_test_is_not_exported():
    loop = """def @main(%x: float32) -> float32 {
      let %a = random_uniform(%x); if (%a < 0.5f) { @main(%x) } else { %a }
    }"""
    with pytest.raises(relaylite.Error, match="draws before its test"):
        relaylite.to_onnx(relaylite.parse(loop))
    in_turn = "def @main(%x: float32) { if (%x < 0.5f) { @main(random_uniform(%x)) } else { %x } }"
    model = relaylite.to_onnx(relaylite.parse(in_turn))
    assert reference(model, {"x": np.zeros((), "float32")}) >= 0.5
