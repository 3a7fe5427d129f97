import numpy as np
import pytest

import relaylite
from tests.passes.harness import agrees, executable, operators
from tests.support import function_of, normal

PASS = "simplify-inference"
NORMS = [
    "nn.batch_norm(%x, %g, %b, %m, %v)",
    "nn.batch_norm(%x, %g, %b, %m, %v, axis=-1, center=False, epsilon=0.5f).0",
    "nn.batch_norm(%x, %g, %b, %m, %v, scale=False).0",
    "nn.layer_norm(%x, %g, %b)",
    "nn.layer_norm(%x, %g, %b, axis=1, center=False, scale=False)",
    "nn.instance_norm(%x, %g, %b)",
    "nn.instance_norm(%x, %g, %b, axis=3)",
    "nn.group_norm(%x, %g, %b, num_groups=2)",
    "nn.group_norm(%x, %g, %b, num_groups=2, axis=-1)",
    "nn.l2_normalize(%x, eps=1e-06f, axis=[1, -1])",
    "nn.l2_normalize(%x, eps=1e+09f)",
    "nn.dropout(%x)",
]


def arrays(dtype="float32", scale=1):
    found = {name: normal(4, seed=i) for i, name in enumerate("gbm")}
    found = {"x": normal(2, 4, 3, 4) * scale, **found, "v": np.abs(normal(4))}
    return {name: array.astype(dtype) for name, array in found.items()}


@pytest.mark.parametrize("body", NORMS)
@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-6), ("float16", 1e-3)])
def test_norms_become_arithmetic(body, dtype, tolerance):
    given = arrays(dtype, scale=500)  # whose squares overflow float16
    program = agrees(function_of(body, **given), PASS, *given.values(), tolerance=tolerance)
    assert not [name for name in operators(program) if name.startswith("nn.")]


@pytest.mark.parametrize("body", NORMS)
def test_open_sizes(body):
    text = function_of(body, **arrays()).replace("(2, 4, 3, 4)", "(?, 4, n, 4)")
    program = agrees(text, PASS, *arrays().values(), tolerance=1e-6)
    assert not [name for name in operators(program) if name.startswith("nn.")]


def test_the_vectors_of_a_batch_norm_fold():
    params = arrays()
    x = params.pop("x")
    text = function_of(NORMS[0] + ".0", x=x, **params)
    program = agrees(text, f"{PASS},fold-constant", x, params=params, tolerance=1e-6)
    assert operators(program) == ["multiply", "add"]


def test_dropout_leaves_nothing():
    x = normal(3)
    assert operators(agrees(function_of("nn.dropout(%x).0", x=x), PASS, x)) == []


def test_a_vector_of_the_wrong_length_is_still_refused():
    text = """def @main(%x: Tensor[(2, 4), float32], %g: Tensor[(?), float32]) {
      nn.layer_norm(%x, %g, %g) }"""
    program = agrees(text, PASS, normal(2, 4), normal(4))
    with pytest.raises(relaylite.Error, match="gamma"):
        executable(program)(normal(2, 4), normal(1))
