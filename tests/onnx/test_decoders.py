"""A decoder's layer as PyTorch exports it, with a cache of open length."""

import re

import pytest

import relaylite
from tests.onnx.models import assert_imports, parsed
from tests.support import normal

LAYER = """
g (float[BATCH, new, 32] x, float[BATCH, 2, past, 8] cache, float[BATCH, 1, new, total] mask,
   float[32] gain) => (y, present)
<float two = {2}, float one = {1}, float epsilon = {1e-5}, float[1] scale = {0.6},
 int64[1] last = {-1}, int64[1] third = {2}, int64[4] split = {0, 0, -1, 8},
 int64[2] groups = {2, 2}, int64[1] heads = {4}, int64[1] size = {8}> {
  squares = Pow(x, two)  mean = ReduceMean(squares, last)  shifted = Add(mean, epsilon)
  root = Sqrt(shifted)  inverse = Div(one, root)  unit = Mul(x, inverse)  normed = Mul(gain, unit)
  parts = Reshape(normed, split)
  q = Transpose<perm = [0, 2, 1, 3]>(parts)
  first, second = Split<axis = 1, num_outputs = 2>(q)
  present = Concat<axis = 2>(cache, second)
  b = Shape<end = 1>(present)  n = Shape<start = 2, end = 3>(present)
  grouped = Concat<axis = 0>(b, groups, n, size)  merged = Concat<axis = 0>(b, heads, n, size)
  lone = Unsqueeze(present, third)  repeated = Expand(lone, grouped)  v = Reshape(repeated, merged)
  k = Transpose<perm = [0, 1, 3, 2]>(v)
  qs = Mul(q, scale)  ks = Mul(k, scale)
  scores = MatMul(qs, ks)  masked = Add(scores, mask)  weights = Softmax(masked)
  y = MatMul(weights, v)
}
"""


@pytest.mark.parametrize("batch", ["1", "batch"])
def test_attention_reads_the_cache_itself(batch):
    module = relaylite.from_onnx(parsed(LAYER.replace("BATCH", batch)))
    assert not re.search(r"shape_of|dyn\.|let ", str(module))
    text = str(relaylite.transform(module, "simplify-expr,lower.recognise-rows,lower.attention"))
    assert "heads=4, repeats=2)" in text
    assert "lower.rms_norm(%x, %gain" in text
    assert not re.search(r"repeat\(|multiply|split_heads|-3", text)


@pytest.mark.parametrize("level", [0, pytest.param(2, marks=pytest.mark.slow)])
@pytest.mark.parametrize(("batch", "b"), [("1", 1), ("batch", 3)])
def test_a_prompt_and_then_tokens(batch, b, level):
    calls = [
        {
            "x": normal(b, new, 32),
            "cache": normal(b, 2, past, 8),
            "mask": normal(b, 1, new, past + new),
            "gain": normal(32),
        }
        for past, new in [(0, 1), (0, 7), (7, 1), (40, 2)]
    ]
    assert_imports(parsed(LAYER.replace("BATCH", batch)), *calls, level=level)


def test_rows_become_a_batch_of_sequences_again_without_shape_arithmetic():
    """GPT-2 flattens the two around each of its products."""
    model = parsed("""
    g (float[batch, new, 4] x, float[4, 6] w) => (y) <int64[2] flat = {-1, 4}, int64[1] six = {6}> {
      rows = Reshape(x, flat)  product = Gemm(rows, w)
      leading = Shape<end = 2>(x)  shape = Concat<axis = 0>(leading, six)
      y = Reshape(product, shape)
    }""")
    assert "dyn." not in str(relaylite.from_onnx(model))
    assert_imports(model, *[{"x": normal(b, n, 4), "w": normal(4, 6)} for b, n in [(1, 1), (2, 3)]])
