"""`fold-scale-axis`."""

import numpy as np
import pytest

from tests.passes.harness import agrees, operators, reasons
from tests.support import function_of, normal

X = normal(2, 4, 4, 4)
CONSTANTS = {
    "w": normal(4, 4, 3, 3),
    "g": normal(6, 2, 3, 3),
    "d": normal(4, 2, 3, 3),
    "m": normal(3, 4),
    "q": (normal(4, 4, 3, 3) * 30).astype("int8"),
    "v": abs(normal(4)) + 1,
    "signed": np.float32([1, -2, 3, 4]).reshape(4, 1, 1),
    "s": np.float32([1, 2, 3, 4]).reshape(4, 1, 1),
    "zero": np.float32([1, 0, 3, np.inf]).reshape(4, 1, 1),
}


def folded(body, pipeline="fold-scale-axis"):
    text = function_of(body, x=X, **CONSTANTS)
    return " ".join(operators(agrees(text, pipeline, X, params=CONSTANTS, tolerance=1e-5)))


@pytest.mark.parametrize(
    ("body", "left"),
    [
        ("nn.conv2d(%x, %w) * %signed", "nn.conv2d"),
        ("2f * nn.bias_add(nn.conv2d(%x, %w), %v) * %signed", "nn.conv2d nn.bias_add"),
        ("nn.relu(nn.conv2d(%x, %w) + 1f) * sqrt(%s)", "nn.conv2d add nn.relu"),
        ('nn.conv2d(%x, %w, data_layout="NHWC") * %v', "nn.conv2d"),
        ("nn.conv2d(%x * %signed, %w, padding=[1, 1])", "nn.conv2d"),
        (
            "nn.conv2d(nn.leaky_relu(%x * %s + %signed), %g, groups=2)",
            "add nn.leaky_relu nn.conv2d",
        ),
        ("nn.conv2d(%x * %signed, %d, groups=4)", "nn.conv2d"),
        ("nn.dense(%x * %v, %m) * 3f", "nn.dense"),
        ("nn.matmul(%x * %v, transpose(%m))", "nn.matmul"),
        ("nn.conv2d(%x, qnn.dequantize(%q, 0.1f, 1)) * %s", "qnn.dequantize nn.conv2d"),
        ("nn.conv2d(%x * %s, qnn.dequantize(%q, 0.1f, 1))", "qnn.dequantize nn.conv2d"),
        (
            'qnn.dequantize(cast(%x * 9f, dtype="int8"), %v, 2, axis=1) * %s',
            "multiply cast qnn.dequantize",
        ),
    ],
)
def test_what_is_folded(body, left):
    assert folded(body) == left


@pytest.mark.parametrize(
    "body",
    [
        "nn.relu(nn.conv2d(%x, %w)) * %signed",
        "nn.conv2d(nn.relu(%x * %signed), %w)",
        "nn.conv2d(%x, %w) * %zero",
        "nn.conv2d(%x, %w, padding=[1, 1]) * %v",
        "nn.conv2d(%x * %v, %w)",
        "%0 = nn.conv2d(%x, %w); %0 * %s + %0",
        "%0 = %x * %s; (nn.conv2d(%0, %w), %0)",
        "nn.conv2d(%x, qnn.dequantize(%q, 0.1f, 1)) * %signed",
        "nn.conv2d(%x * %s, qnn.dequantize(%q, %v, 1, axis=0))",
        'nn.conv2d(%x, cast(%q, dtype="float32")) * %s',
        'on_device(nn.conv2d(%x, %w) * %s, virtual_device="cpu")',
        "fn (%p, Primitive=1) { nn.conv2d(%p, ones(shape=[1, 4, 1, 1], dtype=float32)) * 2f }(%x)",
    ],
)
def test_what_is_not(body):
    assert "multiply" in folded(body)


def test_a_batch_norm_after_simplify_inference():
    body = "nn.batch_norm(nn.conv2d(%x, %w), %v, %v, %v, %v).0"
    assert folded(body, "SimplifyInference,FoldScaleAxis,FoldConstant") == "nn.conv2d add"


def test_weights_that_are_not_bound_are_explained():
    text = function_of("nn.dense(%x, %m) * 2f", x=X, m=CONSTANTS["m"])
    assert [reason for _, reason in reasons(text, "fold-scale-axis")] == [
        "no scale is folded into nn.dense: its weights are no constants (--params)"
    ]


@pytest.mark.parametrize(("bias", "left"), [("%s", "add"), ("1f", "add multiply")])
def test_level_two_folds_only_what_a_norm_leaves_behind(bias, left):
    assert folded(f"(nn.conv2d(%x, %w) + {bias}) * %s", "lower.fold-scales") == f"nn.conv2d {left}"
