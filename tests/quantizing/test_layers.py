"""What a quantized program consists of, and how near its results are."""

import re
import runpy
from pathlib import Path

import numpy as np
import pytest

import relaylite
from tests.quantizing.harness import error, module_of, operands, operators, quantized, result
from tests.support import assert_same, normal

X, W, V = normal(32, 16), normal(16, 16), normal(16, 16, seed=1)
PICTURES = normal(2, 4, 8, 8)
NETWORK = """
  %0 = nn.conv2d(%x, %a, padding=[1, 1]);
  %1 = nn.batch_norm(%0, %gamma, %beta, %beta, %gamma);
  %2 = nn.max_pool2d(nn.relu(%1.0), pool_size=[2, 2], strides=[2, 2]);
  %3 = nn.relu(nn.conv2d(%2, %b, padding=[1, 1], groups=2) + %2);
  %4 = concatenate((%3, clip(nn.conv2d(%3, %c), a_min=0.5, a_max=6)), axis=1);
  nn.dense(nn.batch_flatten(transpose(%4, axes=[0, 2, 3, 1])), %d)"""
WEIGHTS = {
    "a": normal(6, 4, 3, 3) / 6,
    "gamma": 0.5 + abs(normal(6)),
    "beta": normal(6, seed=1),
    "b": normal(6, 3, 3, 3) / 5,
    "c": normal(2, 6, 1, 1),
    "d": normal(5, 128),
}


@pytest.fixture(scope="module")
def network():
    return quantized(NETWORK, PICTURES, **WEIGHTS)


def test_a_layer_is_the_documented_arithmetic():
    x, bias = X + 1, normal(16)
    module = quantized("nn.relu(nn.dense(%x, %w) + %b)", x, w=W, b=bias)
    _, scale, zero = operands(module, "qnn.quantize")
    assert -zero * scale <= x.min() < (1 - zero) * scale + (x.max() - x.min()) / 255
    assert (255 - zero) * scale == pytest.approx(x.max(), rel=0.01)
    scales = abs(W).max(axis=1) / 127
    steps = np.rint(W / scales[:, None])
    assert_same(operands(module, "qnn.dense")[1], steps.astype("int8"))
    corrected = bias - (steps * scales[:, None] - W) @ x.mean(axis=0)
    sums = np.rint(x / scale) @ steps.T + np.rint(corrected / (scale * scales))
    assert_same(result(module, x), np.maximum(sums * scale * scales, 0).astype("float32"), 1e-6)
    assert operators(module) == "qnn.quantize qnn.dense qnn.dequantize nn.relu"


def test_values_stay_integers_between_layers(network):
    assert operators(network).split() == [
        *("qnn.quantize", "qnn.conv2d", "qnn.requantize", "nn.max_pool2d"),
        *("qnn.conv2d", "qnn.requantize", "qnn.add", "qnn.conv2d", "qnn.requantize", "clip"),
        *("qnn.concatenate", "transpose", "nn.batch_flatten", "qnn.dense", "qnn.dequantize"),
    ]
    expected = result(module_of(NETWORK, PICTURES, **WEIGHTS), PICTURES)
    assert error(result(network, PICTURES), expected) < 0.03


def test_the_text_has_what_tvm_needs_and_reads_back(network):
    text = str(network)
    for line in re.findall(r"qnn\.conv2d.*", text):
        assert all(word in line for word in ("channels=", "kernel_size=", 'out_dtype="int32"'))
    assert re.search(r'qnn\.dense(?=.*units=5)(?=.*out_dtype="int32")', text)
    again = relaylite.parse(text)
    assert str(again) == text
    assert_same(result(again, PICTURES, level=1), result(network, PICTURES))


def test_onnx_runtime_gives_the_same_result(network):
    onnxruntime = pytest.importorskip("onnxruntime")
    session = onnxruntime.InferenceSession(relaylite.to_onnx(network).SerializeToString())
    assert_same(session.run(None, {"x": PICTURES})[0], result(network, PICTURES))


@pytest.mark.parametrize(
    ("call", "data", "weights"),
    [
        ("nn.conv2d(%x, %w, strides=[2, 1], dilation=[1, 2])", (2, 4, 8, 8), (6, 4, 3, 2)),
        ("nn.conv2d(%x, %w, groups=4)", (2, 4, 8, 8), (4, 1, 3, 3)),
        ("nn.conv2d(%x, %w, groups=4)", (2, 4, 8, 8), (4, 2, 3, 3)),
        ("nn.conv2d(%x, %w, groups=2)", (2, 4, 8, 8), (6, 2, 3, 3)),
        ('nn.conv2d(%x, %w, out_layout="NHWC")', (2, 4, 8, 8), (5, 4, 3, 3)),
        ('nn.conv2d(%x, %w, data_layout="NHWC", kernel_layout="HWIO")', (2, 8, 8, 4), (3, 3, 4, 5)),
        (
            'nn.conv2d(%x, %w, groups=4, data_layout="NHWC", kernel_layout="HWOI")',
            (2, 8, 8, 4),
            (3, 3, 4, 2),
        ),
        ("nn.conv2d(nn.pad(%x, 0f, pad_width=[[0, 0], [0, 0], [1, 0], [0, 2]]), %w)", None, None),
        ("nn.dense(%x, %w)", (2, 9, 16), (5, 16)),
        ("nn.dense(%x, %w)", (16,), (8, 16)),
        ("nn.dense(%x, %w)", (32, 16), (1, 16)),
        ("nn.matmul(%x, %w)", (9, 16), (16, 5)),
        ("nn.matmul(%x, %w, transpose_a=True, transpose_b=True)", (2, 16, 9), (5, 16)),
        ('nn.dense(%x, cast(cast(%w, dtype="float16"), dtype="float32"))', (9, 16), (5, 16)),
        ("(2f * nn.dense(%x, %w) - 1f) / 3f", (9, 16), (5, 16)),
    ],
)
def test_every_form_of_a_layer(call, data, weights):
    x, w = normal(*data or (2, 4, 8, 8)), normal(*weights or (5, 4, 3, 3))
    module = quantized(call, x, w=w)
    pattern = r"qnn.quantize (transpose )?qnn.(conv2d|dense) qnn.dequantize"
    assert re.fullmatch(pattern, operators(module))
    assert error(result(module, x), result(module_of(call, x, w=w), x)) < 0.015


@pytest.mark.parametrize(
    ("between", "expected"),
    [
        ("tanh(%0)", "qnn.dequantize tanh qnn.quantize"),
        ("%0 + %x", "qnn.requantize qnn.add"),
        ("%0 + tanh(%x)", "qnn.dequantize tanh add qnn.quantize"),
        ("%0 + %c", "qnn.dequantize add qnn.quantize"),
        ("1f - %0", "qnn.dequantize subtract qnn.quantize"),
        ("nn.relu(%0) + %0", "qnn.requantize clip qnn.add"),
        ("nn.relu(%0) * 2f", "qnn.dequantize nn.relu multiply qnn.quantize"),
        ("nn.dropout(nn.relu(%0)).0", "qnn.requantize"),
    ],
)
def test_what_lies_between_two_layers(between, expected):
    body, weights = f"%0 = nn.dense(%x, %w); nn.dense({between}, %v)", {"w": W, "v": V, "c": X}
    module = quantized(body, X, **weights)
    assert operators(module) == f"qnn.quantize qnn.dense {expected} qnn.dense qnn.dequantize"
    assert error(result(module, X), result(module_of(body, X, **weights), X)) < 0.04


def test_a_value_with_users_of_both_kinds():
    module = quantized("%0 = nn.dense(%x, %w); (%0, nn.dense(%0, %v))", X, w=W, v=V)
    hidden, last = result(module, X)
    assert error(hidden, X @ W.T) < 0.02
    assert error(last, X @ W.T @ V.T) < 0.02


def test_each_channel_has_a_scale_of_its_own():
    w = W * np.logspace(-12, 12, 16, dtype="float32")[:, None]
    found, expected = result(quantized("nn.dense(%x, %w)", X, w=w), X), X @ w.T
    assert max(map(error, found.T, expected.T)) < 0.02


@pytest.mark.parametrize("tail", ["%0", "nn.dense(%0, %v)"])
@pytest.mark.parametrize("factor", [0, 1e-9, 1e-42])
def test_a_large_bias_beside_tiny_weights(tail, factor):
    w, bias = W.copy(), 10 * normal(16)
    w[:8] *= np.float32(factor)
    bias[0] = 0
    module = quantized(f"%0 = nn.dense(%x, %w) + %b; {tail}", X, w=w, b=bias, v=V)
    expected = X @ w.T + bias
    assert error(result(module, X), expected if tail == "%0" else expected @ V.T) < 0.02


def test_long_sums_do_not_overflow():
    x, w = np.ones((1, 70_000), "float32"), np.ones((1, 70_000), "float32")
    assert 70_000 * 255 * 127 > 2**31
    assert result(quantized("nn.dense(%x, %w)", x, w=w), x).item() == pytest.approx(70_000, 0.01)


def test_activations_that_are_always_zero():
    body = "nn.dense(nn.relu(nn.dense(%x, %w) - 1000f), %v) + 1f"
    assert error(result(quantized(body, X, w=W, v=V), X), np.ones((32, 16))) < 0.01


def test_layers_in_functions_are_inlined_and_those_in_branches_stay():
    text = """def @layer(%a: Tensor[(32, 16), float32], %w: Tensor[(16, 16), float32]) {
      nn.dense(%a, %w)
    }
    def @main(%x: Tensor[(32, 16), float32], %w: Tensor[(16, 16), float32]) {
      let %h = @layer(@layer(%x, %w), %w);
      if (max(%x) > 0f) { nn.dense(%h, %w) } else { %h }
    }"""
    with pytest.warns(UserWarning, match=":6:27: this nn.dense is not quantized"):
        module = relaylite.quantize(relaylite.parse(text), [{"x": X}], params={"w": W})
    assert operators(module).count("qnn.dense") == 2
    assert error(result(module, X), X @ W.T @ W.T @ W.T) < 0.03


def test_the_sample(capsys):
    runpy.run_path(str(Path(__file__).parents[2] / "samples" / "quantize.py"), run_name="__main__")
    errors = [float(found) for found in re.findall(r"([0-9.]+)%$", capsys.readouterr().out, re.M)]
    assert 3 > errors[0] > errors[1] > errors[2] > 0
