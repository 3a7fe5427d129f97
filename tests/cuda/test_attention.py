"""The attention kernel, against the formula in float64."""

import numpy as np
import pytest

import relaylite
from relaylite.targets.cuda import attention
from tests.cuda.support import fetched, on_gpu, result_on_gpu
from tests.kernels.cases import BRAIN, HALF
from tests.planning.support import plans_of
from tests.support import assert_same, normal

TOLERANCES = {"float32": 2e-6, "float16": HALF, "bfloat16": BRAIN}
INF, NAN, LEAST = np.inf, np.nan, np.finfo("float32").min


def formula(q, k, v, bias=0.0, causal=False, clears_nan=False):
    dtype, (_, queries, heads, size), keys = q.dtype, q.shape, k.shape[1]
    q, k, v = (x.astype("float64").repeat(heads // x.shape[2], 2) for x in (q, k, v))
    with np.errstate(all="ignore"):
        scores = np.einsum("bqhf,bkhf->bhqk", q, k) / np.sqrt(size) + np.float64(1) * bias
        scores = np.where(np.tri(queries, keys, dtype=bool) | (not causal), scores, -INF)
        weights = np.exp(scores - scores.max(-1, keepdims=True))
        weights /= weights.sum(-1, keepdims=True)
        weights = np.nan_to_num(weights) if clears_nan else weights
        return np.einsum("bhqk,bkhf->bqhf", weights, v).astype(dtype)


def open_attention(dtype, causal, width="?"):
    heads = f"Tensor[(?, ?, ?, ?), {dtype}]"
    text = f"""def @main(%q: {heads}, %k: {heads}, %v: Tensor[(?, ?, ?, {width}), {dtype}],
                         %b: Tensor[(?, ?, ?, ?), float32]) {{
      nn.attention(%q, %k, %v, %b, causal={causal})
    }}"""
    return relaylite.compile(relaylite.parse(text), device="cuda")


@pytest.fixture(params=["tall blocks", "short blocks", "keys in parts"])
def cut(request, monkeypatch):
    """Has small operands cut as large ones are."""
    if request.param == "tall blocks":
        monkeypatch.setattr(attention, "ENOUGH_BLOCKS", 1)
    if request.param == "keys in parts":
        monkeypatch.setattr(attention, "_LEAST_SHARE", 20)


@pytest.mark.slow
@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize(("dtype", "width"), [("float32", "?"), ("float16", 7), ("bfloat16", 130)])
def test_seeded_shapes(cupy, cut, dtype, width, causal):
    exe, random = open_attention(dtype, causal, width), np.random.default_rng(len(dtype) + causal)

    def pick(*choices):
        return int(random.choice(choices))

    for seed in range(4):
        batch, shared, size = pick(1, 2), pick(1, 2), pick(1, 5, 32, 33)
        heads, queries, keys = shared * pick(1, 3), pick(1, 17, 70), pick(1, 63, 64, 65, 150)
        q = normal(batch, queries, heads, size, dtype=dtype, seed=seed)
        k = normal(batch, keys, shared, size, dtype=dtype, seed=seed + 9)
        v = normal(batch, keys, shared, pick(3, 64, 65) if width == "?" else width, dtype=dtype)
        bias = 4 * normal(*[pick(1, n) for n in (batch, heads, queries, keys)])
        assert_same(fetched(exe(q, k, v, bias)), formula(q, k, v, bias, causal), TOLERANCES[dtype])


def odd_masks(keys):
    """A row for each query."""
    bias = np.zeros((19, keys), "float32")
    bias[1], bias[2], bias[3, :-1], bias[4, 1:], bias[5, :100] = -INF, LEAST, -INF, -INF, LEAST
    bias[6, 3], bias[7, -1], bias[8, 70], bias[9, 0], bias[10, -1] = NAN, INF, 200, 200, -LEAST
    return bias


@pytest.mark.parametrize("clears_nan", [False, True])
def test_masks_and_values_that_are_not_finite(cupy, cut, clears_nan):
    q, k, v = normal(1, 19, 1, 4), normal(1, 140, 1, 4, seed=1), normal(1, 140, 1, 3, seed=2)
    v[0, 101, 0, 1], bias = NAN, odd_masks(140)
    body = f"lower.attention(%q, %k, %v, %b, heads=1, clears_nan={clears_nan})"
    expected = formula(q, k, v, bias, clears_nan=clears_nan)
    assert np.isnan(expected[0, :, 0, 0]).sum() == (0 if clears_nan else 3)
    assert_same(result_on_gpu(body, q=q, k=k, v=v, b=bias), expected, 2e-6)


def test_of_keys_that_no_query_sees_only_the_values_can_spoil_a_result(cupy, cut):
    q, k, v = normal(1, 19, 1, 4), normal(1, 140, 1, 4, seed=1), normal(1, 140, 1, 3, seed=2)
    k[0, 20:], v[0, 139, 0, 0], v[0, 30, 0, 1] = NAN, INF, NAN
    expected = formula(q, k, v, causal=True)
    assert np.isnan(expected).mean((0, 1, 2)).tolist() == [1, 1, 0]
    assert_same(
        result_on_gpu("nn.attention(%q, %k, %v, causal=True)", q=q, k=k, v=v), expected, 2e-6
    )


def test_an_infinite_last_value_gives_infinity(cupy):
    q, v = normal(1, 3, 1, 4), np.float32([1, 2, INF]).reshape(1, 3, 1, 1)
    assert_same(result_on_gpu("nn.attention(%q, %q, %v)", q=q, v=v), np.full_like(v, INF))


def test_scores_past_the_range_of_float16(cupy):
    q, k = (300 * normal(1, 5, 2, 16, seed=seed).astype("float16") for seed in (0, 1))
    assert_same(result_on_gpu("nn.attention(%q, %k, %k)", q=q, k=k), formula(q, k, k), HALF)


SPELLED_OUT = """let %scores = nn.batch_matmul(%q, %k, transpose_b=True);
    nn.batch_matmul(nn.softmax(%scores + %m), %k)"""


@pytest.mark.parametrize(
    ("body", "shape", "dtype", "launches"),
    [
        ("nn.attention(%q, %k, %k, causal=True)", (1, 70, 2, 16), "float16", "attention"),
        (SPELLED_OUT, (2, 70, 16), "float32", "attention map"),  # the map puts the heads first
        (SPELLED_OUT, (2, 70, 16), "float16", "matmul map softmax matmul"),
    ],
)
def test_launches(stand_in, counts, body, shape, dtype, launches):
    arrays = {name: normal(*shape, dtype=dtype, seed=ord(name)) for name in "qk"}
    arrays["m"] = normal(70, dtype=dtype)
    exe = on_gpu(body, **arrays)
    found = fetched(exe(arrays))
    assert " ".join(counts.launched) == launches
    assert_same(found, result_on_gpu(body, 0, **arrays), TOLERANCES[dtype])


def test_decoding_needs_two_plans_for_all_lengths(stand_in, counts):
    text = """def @main(%q: Tensor[(1, 1, 3, 4), float32], %k: Tensor[(1, ?, 1, 4), float32]) {
      nn.attention(%q, %k, %k)
    }"""
    exe, q = relaylite.compile(relaylite.parse(text), device="cuda"), normal(1, 1, 3, 4)
    for keys in (2, 64, 511, 512, 777, 1500):
        k = normal(1, keys, 1, 4)
        assert_same(fetched(exe(q, k)), formula(q, k, k), 2e-6)
    assert len(plans_of(exe)) == 2
    assert counts.launched == ["attention"] * 3 + ["attention", "mergeparts"] * 3
