import numpy as np
import pytest

from relaylite.ops import attention
from tests.ops.contract import assert_refuses, call, op
from tests.support import assert_same, normal


def reference(query, key, value, bias=0.0, scale=None, causal=False):
    (batch, queries, heads, size), (_, keys, shared, width) = query.shape, value.shape
    bias = np.broadcast_to(bias, (batch, heads, queries, keys))
    result = np.zeros((batch, queries, heads, width))
    for b, i, h in np.ndindex(batch, queries, heads):
        seen, source = slice(i + 1 if causal else keys), h * shared // heads
        scores = key[b, seen, source].astype("float64") @ query[b, i, h]
        weights = np.exp(scores * (scale or size**-0.5) + bias[b, h, i, seen])
        result[b, i, h] = weights @ value[b, seen, source] / weights.sum()
    return result.astype("float32")


@pytest.mark.parametrize("attributes", [{}, {"scale": 0.3}, {"causal": True}])
@pytest.mark.parametrize("bias", [None, (5,), (2, 1, 1, 5), (4, 3, 5)])
@pytest.mark.parametrize("shared", [1, 2, 4])
def test_against_loops(attributes, bias, shared):
    operands = [normal(2, 3, 4, 6), normal(2, 5, shared, 6), normal(2, 5, shared, 2)]
    operands += [normal(*bias)] if bias else []
    found = call(op("nn.attention", **attributes), *operands)
    assert_same(found, reference(*operands, **attributes), 1e-6)


def test_queries_are_taken_a_few_at_a_time(monkeypatch):
    monkeypatch.setattr(attention, "_SCORE_ELEMENTS", 20)
    operands = [normal(1, 7, 2, 3), normal(1, 5, 1, 3), normal(1, 5, 1, 2), normal(7, 5)]
    found = call(op("nn.attention", causal=True), *operands)
    assert_same(found, reference(*operands, causal=True), 1e-6)


def test_a_wide_mask_beside_half_operands():
    half, mask = normal(1, 2, 1, 4, dtype="float16"), np.array([0, -1e9], "float32")
    found = call(op("nn.attention", out_dtype="float32"), half, half, half, mask)
    assert_same(found, half[:, [0, 0]].astype("float32"))


def test_no_keys_give_zeros():
    found = call(op("nn.attention"), normal(1, 2, 1, 3), normal(1, 0, 1, 3), normal(1, 0, 1, 4))
    assert_same(found, np.zeros((1, 2, 1, 4), "float32"))


@pytest.mark.parametrize(
    ("key", "value", "bias", "message"),
    [
        ((1, 5, 3, 2), (1, 5, 3, 2), (), "divides the query's 4, found 3"),
        ((1, 5, 4, 3), (1, 5, 4, 2), (), "a head size of 2, found 3"),
        ((1, 5, 4, 2), (1, 6, 4, 2), (), "a sequence of 5, found 6"),
        ((2, 5, 4, 2), (2, 5, 4, 2), (), "a batch of 1, found 2"),
        ((1, 5, 4, 2), (1, 5, 4, 2), (2, 1, 1, 5), "broadcasts to (1, 4, 3, 5)"),
    ],
)
def test_refusals(key, value, bias, message):
    operands = [normal(1, 3, 4, 2), normal(*key), normal(*value), np.zeros(bias, "float32")]
    assert_refuses(op("nn.attention"), operands, message)
