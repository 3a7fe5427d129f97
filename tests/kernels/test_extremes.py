"""Values at the edges of float32, for which every level has to give the one right answer."""

import subprocess
import sys

import numpy as np
import pytest

import relaylite
from tests.kernels.cases import case
from tests.support import LEVELS, assert_same, function_of, normal, run

pytestmark = pytest.mark.filterwarnings("error::relaylite.errors.Notice")
every_level = pytest.mark.parametrize("level", LEVELS)


@every_level
@pytest.mark.parametrize("bound", [False, True])
def test_any_byte_but_zero_is_true(level, bound):
    given = {"x": np.uint8([255, 2, 0, 1]).view(bool), "y": np.uint8([1, 128, 7, 0]).view(bool)}
    body = (
        '(cast(%x, dtype="int32"), logical_and(%x, %y), %x == %y, reinterpret(%x, dtype="uint8"))'
    )
    module = relaylite.parse(function_of(body, **given))
    exe = relaylite.compile(module, params=given if bound else None, opt_level=level)
    found = exe() if bound else exe(*given.values())
    assert [array.astype(int).tolist() for array in found] == [
        *([1, 1, 0, 1], [1, 1, 0, 0], [1, 1, 0, 0], [1, 1, 0, 1])
    ]
    assert given["x"].view("uint8")[0] == 255


@every_level
def test_softmax_and_attention_keep_subnormal_probabilities(level):
    scores = np.float32([0, *np.linspace(-110, -80, 36), -1e4, -np.inf])
    expected = np.exp(scores.astype("float64"))
    many = len(scores)
    picks = np.eye(many, dtype="float32").reshape(1, many, 1, many)
    body = "(nn.softmax(%s), nn.attention(%q, %k, %v, %s), nn.attention(%q2, %k, %v, %s))"
    keys, queries = np.zeros((1, many, 1, 2), "float32"), normal(1, 9, 1, 2)
    for found in case(body, s=scores, q=queries, q2=queries[:, :1], k=keys, v=picks).result(level):
        np.testing.assert_allclose(found, np.broadcast_to(expected, found.shape), 1e-6, 2**-149)


@every_level
@pytest.mark.parametrize("gap", [1, 5, 20, 60])
def test_log_softmax_keeps_the_small_terms_beside_a_peak(level, gap):
    x = np.float32([0, *[-gap] * 40])
    expected = x.astype("float64") - np.log1p(40 * np.exp(-gap))
    np.testing.assert_allclose(case("nn.log_softmax(%x)", x=x).result(level), expected, 1e-6)


@every_level
@pytest.mark.parametrize("length", [7, 1024, 5003])
def test_layer_norm_of_values_whose_sum_of_squares_overflows(level, length):
    x = np.stack([np.resize(np.float32([1e19, -1e19, 3e18]), length), normal(length) * 1e18])
    wide = x.astype("float64")
    expected = (wide - wide.mean(1, keepdims=True)) / wide.std(1, keepdims=True)
    body = "nn.layer_norm(%x, %y, %y, center=False)"
    found = case(body, x=x, y=np.ones(length, "float32")).result(level)
    assert_same(found, expected.astype("float32"), 1e-6)


@every_level
def test_layer_norm_of_a_row_whose_sum_overflows(level):
    x, y = np.full((1, 256), 2.0**127, "float32"), normal(256)
    assert_same(case("nn.layer_norm(%x, %y, %y)", x=x, y=y).result(level), y[None])


@every_level
@pytest.mark.parametrize("source", ["%x", 'nn.max_pool2d(%x, pool_size=[1, 2], layout="NHWC")'])
@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_a_zero_that_meets_a_bound_of_zero_becomes_that_bound(level, source, dtype):
    clamps = ["nn.relu({})", "clip({}, a_min=0f, a_max=6f)", "clip({}, a_min=-1f, a_max=0f)"]
    sources = [source.replace("%x", f"%{name}") for name in "xyz"]
    body = f"({', '.join(map(str.format, clamps, sources))})"
    zeros = np.full((1, 2, 9, 37), -0.0, dtype)
    for found in case(body, x=zeros, y=zeros, z=zeros).result(level):
        assert not found.any()
        assert not np.signbit(found).any()


@every_level
@pytest.mark.parametrize("pool", ["nn.global_avg_pool2d", "nn.global_max_pool2d"])
def test_a_global_pool_refuses_an_open_axis_that_is_empty(level, pool):
    text = f"def @main(%x: Tensor[(?, 2, ?, 3), float32]) {{\n{pool}(nn.relu(%x)) }}"
    exe = relaylite.compile(relaylite.parse(text), opt_level=level)
    with pytest.raises(relaylite.Error, match="expected elements to pool") as caught:
        exe(normal(1, 2, 0, 3))
    assert caught.value.line == 2
    assert exe(normal(0, 2, 4, 3)).shape == (0, 2, 1, 1)
    assert_same(exe(np.full((1, 2, 4, 3), 5, "float32")), np.full((1, 2, 1, 1), 5, "float32"))


DEEP = 1_000_000


@pytest.mark.parametrize("level", [0, 2])
@pytest.mark.parametrize(
    ("body", "x", "other", "terms"),
    [
        ("nn.dense(%x, %w)", (1, DEEP), (3, DEEP), DEEP),
        ("nn.dense(%x, %y)", (9, DEEP), (2, DEEP), DEEP),
        ("nn.dense(%x, %y)", (1, DEEP), (2, DEEP), DEEP),
        ("nn.matmul(%x, %y)", (1, DEEP), (DEEP, 3), DEEP),
        ("nn.conv2d(%x, %w)", (1, 1, 1000, 1002), (4, 1, 1000, 1000), DEEP),
        ("nn.conv1d(%x, %w)", (1, 1, 200_002), (1, 1, 200_000), 200_000),
        ("nn.avg_pool2d(%x, pool_size=[999, 999], strides=[999, 999])", (1, 1, 999, 999), (), 1),
        ('nn.avg_pool1d(%x, pool_size=[200000], layout="NWC")', (1, 200_001, 8), (), 1),
    ],
)
def test_a_long_sum_does_not_drift(level, body, x, other, terms):
    ones = {"w" if "%w" in body else "y": np.ones(other, "float32")}
    found = case(body, x=np.full(x, 0.1, "float32"), **ones).result(level)
    np.testing.assert_allclose(found, 0.1 * terms, rtol=5e-4)


FAST_MATH = """
import warnings, numpy as np, relaylite
warnings.simplefilter("error")
text = "def @main(%x: Tensor[(3), float32]) { (isnan(%x), isinf(%x), %x + 1e30f - 1e30f, -%x) }"
x = np.float32([np.nan, np.inf, 1e-40])
print(*(array.tolist() for array in relaylite.compile(relaylite.parse(text))(x)[:3]), x[2] * 2 > 0)
"""


@pytest.mark.parametrize(
    "command",
    [
        "gcc -Ofast",
        *(
            pytest.param(command, marks=pytest.mark.slow)
            for command in ("gcc -ffast-math", "gcc -funsafe-math-optimizations", "clang -Ofast")
        ),
    ],
)
def test_fast_math_in_cc_is_overruled(command, use_compiler):
    """In a process of its own, since such a library would flush subnormal numbers in all of it."""
    use_compiler(command)
    done = subprocess.run([sys.executable, "-c", FAST_MATH], capture_output=True, text=True)
    expected = "[True, False, False] [False, True, False] [nan, inf, 0.0] True\n"
    assert done.stdout == expected, done.stderr


def correlated(x, w):
    """`nn.conv2d` without padding, in float64."""
    windows = np.lib.stride_tricks.sliding_window_view(x.astype("float64"), (3, 3), axis=(2, 3))
    return np.einsum("nchwij,ocij->nohw", windows, w.astype("float64"))


FILTERS = normal(16, 16, 3, 3)


@pytest.mark.parametrize(
    "w", [np.ones_like(FILTERS), np.abs(FILTERS), -np.abs(FILTERS), np.rint(3 * FILTERS)]
)
@pytest.mark.parametrize("scaled", ["", " * %w2"])
def test_weights_that_count_or_blur_keep_exact_zeros(w, scaled):
    x = np.zeros((1, 16, 18, 18), "float32")
    x[:, :, 5, 6] = 1 + normal(16) ** 2
    found = case(f"nn.conv2d(%x, %w){scaled}", x=x, w=w, w2=(16, 1, 1)).result(2)
    np.testing.assert_array_equal(found == 0, correlated(x, w) == 0)


def test_exact_keeps_a_huge_input_to_the_results_that_read_it():
    x = normal(1, 16, 18, 18)
    x[0, 0, 5, 6] = 1e12
    expected = correlated(x, FILTERS)
    far = np.abs(expected) < 1e3
    text = function_of("nn.conv2d(%x, %w)", x=x, w=FILTERS)
    for exact in (True, False):
        found = run(text, x, level=2, params={"w": FILTERS}, exact=exact)
        assert (np.abs(found - expected)[far].max() < 1e-4) == exact


def test_exact_folds_no_scale_into_weights():
    x, w, scale = np.rint(4 * normal(5, 40)), np.rint(4 * normal(9, 40)), normal(9)
    text = function_of("nn.dense(%x, %w) * %s", x=x, w=w, s=scale)
    for exact in (True, False):
        found = run(text, x, level=2, params={"w": w, "s": scale}, exact=exact)
        assert np.array_equal(found, x @ w.T * scale) == exact
