"""The names by which operators and layers are kept in float32."""

import pytest

import relaylite
from tests.quantizing.harness import operators, quantized, result
from tests.support import assert_same, normal

X, W, G = normal(32, 8), normal(8, 8), 1 + abs(normal(8))
BODY = """%0 = nn.dense(%x, %w) /* ty=Tensor[(32, 8), float32] span=/fc1/Gemm:0:0 */;
%1 = nn.batch_norm(%0, %g, %g, %g, %g);
%2 = %1.0;
%3 = nn.relu(%2);
let %middle = nn.matmul(%3, %w) + %g;
%4 = %middle + %3;
nn.dense(%4, %w)"""


def products(*keep):
    names = operators(quantized(BODY, X, keep, w=W, g=G)).split()
    return " ".join(name for name in names if name.endswith(("dense", "matmul")))


@pytest.mark.parametrize("word", ["%0", "0", "%1", "%2", "%3", "/fc1/Gemm", "2:6"])
def test_any_value_of_a_layer_keeps_it(word):
    assert products(word) == "nn.dense qnn.dense qnn.dense"


@pytest.mark.parametrize("word", ["%middle", "middle", "nn.matmul"])
def test_a_let_or_an_operator(word):
    assert products(word) == "qnn.dense nn.matmul qnn.dense"


@pytest.mark.parametrize("keep", [["add"], ["%4"], "add"])
def test_an_operator_between_layers(keep):
    names = operators(quantized(BODY, X, keep, w=W, g=G))
    assert names.endswith(" add qnn.quantize qnn.dense qnn.dequantize")


def test_a_number_names_only_the_outermost_operator():
    body = "%0 = nn.dense(%x, %w) + nn.dense(-%x, %w); nn.dense(%0, %w)"
    assert "qnn.add" not in (names := operators(quantized(body, X, ["%0"], w=W)))
    assert names.count("qnn.dense") == 3


def test_keeping_every_layer_leaves_the_results_alone():
    with pytest.warns(UserWarning, match="every layer is kept"):
        module = quantized("nn.dense(%x, %w)", X, ["nn.dense"], w=W)
    assert_same(result(module, X), X @ W.T, 1e-6)


@pytest.mark.parametrize("word", ["nn.softmax", "%x"])
def test_a_word_that_changes_nothing(word):
    with pytest.warns(UserWarning, match=f"keeping {word} changes nothing"):
        assert products(word) == "qnn.dense qnn.dense qnn.dense"


@pytest.mark.parametrize(
    ("word", "message"),
    [
        ("%midle", "there is no operator or value %midle; did you mean %middle?"),
        ("dense", "did you mean nn.dense?"),
        ("%99", "there is no operator or value %99"),
        (3, "keep: expected names such as"),
    ],
)
def test_an_unknown_word(word, message):
    with pytest.raises(relaylite.Error, match=message):
        products(word)
