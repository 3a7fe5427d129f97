"""Quantized graphs reach the integer operators, however they are spelled."""

import numpy as np
import pytest

import relaylite
from relaylite.planning.steps import Launch
from tests.passes.harness import after, agrees, executable, groups, operators
from tests.planning.support import assert_all_in_c, compiled, plans_of, steps_of
from tests.support import assert_same, function_of

EXACT = "fold-constant,lower.arithmetic,fold-constant,lower.integers,fold-constant"
CHAINS = f"{EXACT},lower.quantized-chains,lower.fold,simplify-expr"
RANDOM = np.random.default_rng(0)
X = RANDOM.integers(0, 256, (1, 8, 9, 9), "uint8")
WEIGHTS = {
    "w": RANDOM.integers(-127, 128, (12, 8, 3, 3), "int8"),
    "s": RANDOM.uniform(0.001, 0.002, 12).astype("float32"),
    "b": RANDOM.normal(size=12).astype("float32"),
}
DATA = "qnn.dequantize(%x, 0.05f, 120)"
CONV = f"nn.conv2d({DATA}, qnn.dequantize(%w, %s, 0, axis=0), padding=[1, 1])"


def quantized(value, scale=0.04, zero=100):
    return f'qnn.quantize({value}, {scale}f, {zero}, out_dtype="uint8")'


def lowered(body, weights=WEIGHTS):
    """The operators after the passes, and how many steps the result is then off."""
    text = function_of(body, x=X, **weights)
    program = after(text, CHAINS, params=weights)
    expected = compiled(text, 0, params=weights)(X).astype("float64")
    return operators(program), np.abs(executable(program)(X) - expected)


@pytest.mark.parametrize(
    "between",
    [
        "{}",
        "nn.bias_add({}, %b)",
        "nn.relu(nn.bias_add({}, %b))",
        "clip(nn.bias_add({}, %b) * -1.5f + 0.25f, a_min=-1.0, a_max=2.0)",
    ],
)
def test_a_chain_becomes_a_product_and_one_requantization(between):
    found, steps = lowered(quantized(between.format(CONV)))
    assert found == ["nn.pad", "nn.conv2d", "add", "lower.requantize"]
    assert steps.max() <= 1
    assert steps.mean() < 0.01


def test_a_product_that_is_not_quantized_again_is_scaled_from_its_sums():
    found, differences = lowered(f"sigmoid({CONV})")
    assert found == ["nn.pad", "nn.conv2d", "add", "cast", "multiply", "sigmoid"]
    assert differences.max() < 1e-5


def test_a_dead_channel_whose_bias_would_overflow_is_requantized_too():
    scales = np.where(np.arange(12) % 2, WEIGHTS["s"], np.float32(2e-9))
    found, steps = lowered(quantized(f"nn.bias_add({CONV}, %b)"), WEIGHTS | {"s": scales})
    assert found[-1] == "lower.requantize"
    assert steps.max() <= 1


@pytest.mark.parametrize(
    "body",
    [
        # The scale is by input channel, and so cannot leave the sum.
        f"nn.conv2d({DATA}, transpose(qnn.dequantize(reshape(%w, newshape=[8, 12, 3, 3]),"
        " strided_slice(%s, begin=[0], end=[8]), 0, axis=0), axes=[1, 0, 2, 3]))",
        # A window that lies in the padding gives -infinity, and a negative scale turns the order.
        f"nn.max_pool2d({DATA}, pool_size=[2, 2], padding=[2, 2])",
        "nn.max_pool2d(qnn.dequantize(%x, -0.05f, 120), pool_size=[2, 2])",
        quantized(DATA, 0.05, 121),
    ],
)
def test_what_has_no_integer_form_keeps_its_own(body):
    agrees(function_of(body, x=X, **WEIGHTS), CHAINS, X, params=WEIGHTS)


def test_pools_moves_and_concatenations_stay_integers():
    pooled = (
        f"transpose(nn.max_pool2d({DATA}, pool_size=[3, 3], padding=[1, 1]), axes=[0, 1, 3, 2])"
    )
    found, steps = lowered(quantized(f"concatenate(({pooled}, {DATA}), axis=1)", 0.05, 120))
    assert (found, steps.max()) == (["nn.max_pool2d", "transpose", "concatenate"], 0)


def test_a_product_of_two_dequantized_inputs():
    matrices = f"reshape({DATA}, newshape=[8, 9, 9])"
    found, steps = lowered(quantized(f"nn.batch_matmul({matrices}, {matrices})", 2.0))
    assert found[-2:] == ["nn.batch_matmul", "lower.requantize"]
    assert steps.max() <= 1


@pytest.mark.usefixtures("c_compiler")
@pytest.mark.parametrize("exact", [False, True])
def test_exact_keeps_the_written_form(exact):
    program = compiled(function_of(quantized(CONV), x=X, **WEIGHTS), params=WEIGHTS, exact=exact)
    program(X)
    kernels = {step.kernel for step in steps_of(program, Launch)}
    assert ("rl_product" in kernels, "rl_integer_product" in kernels) == (exact, not exact)


TVM_REQUANTIZE = """
  %r = fixed_point_multiply(cast(%sums, dtype="int32"), multiplier=1518500250, shift=-9);
  cast(clip(cast(3, dtype="int32") + %r, a_min=0f, a_max=255f), dtype="uint8")"""


@pytest.mark.parametrize(
    "sums",
    [
        # Canonicalized: the data is padded with its zero, whose share is subtracted.
        """nn.conv2d(nn.pad(%x, 120, pad_width=[[0, 0], [0, 0], [1, 1], [1, 1]]), %w,
          out_dtype="int32") - reshape(120 * sum(cast(%w, dtype="int32"), axis=[1, 2, 3]),
          newshape=[1, 12, 1, 1])""",
        # Legalized for a CPU without fast instructions.
        """nn.conv2d(cast(%x, dtype="int16") - cast(120, dtype="int16"), cast(%w, dtype="int16"),
          padding=[1, 1], out_dtype="int32")""",
    ],
)
def test_the_forms_of_tvm_are_read_back_exactly(sums):
    bias = 'nn.bias_add(%0, cast(%b * 999f, dtype="int32"))'
    body = f"%0 = {sums}; %1 = {bias}; {TVM_REQUANTIZE}".replace("%sums", "%1").replace("%r", "%2")
    text = function_of(body, x=X, **WEIGHTS)
    program = agrees(text, f"simplify-expr,{EXACT},lower.fold", X, params=WEIGHTS)
    assert operators(program) == ["nn.pad", "nn.conv2d", "add", "lower.requantize"]


def test_a_group_ends_at_its_bytes_and_not_after_they_are_widened():
    one = 'qnn.requantize(qnn.conv2d(%x, %w, 0, 0, 1f, 1f), 0.001f, 0, 1f, 9, out_dtype="uint8")'
    body = f"qnn.add({one}, {one}, 0.35f, 9, 0.7f, 9, 0.6f, 5)"
    text = function_of(body, x=X, **WEIGHTS)
    first, second = groups(agrees(text, f"{EXACT},fuse-ops", X, params=WEIGHTS))
    assert first == "nn.conv2d lower.requantize"
    assert second.count("right_shift") == 6


@pytest.mark.usefixtures("c_compiler")
def test_one_plan_serves_every_size_of_an_integer_network():
    weights = {"w": RANDOM.integers(-99, 99, (32, 32, 3, 3), "int8")}
    text = """def @main(%x: Tensor[(n, 32, h, 14), int8], %w: Tensor[(32, 32, 3, 3), int8]) {
      %0 = qnn.conv2d(%x, %w, -3, 0, 1f, 1f, padding=[1, 1]);
      %1 = qnn.requantize(%0, 0.001f, 0, 1f, 2, out_dtype="int8");
      %2 = nn.conv2d(nn.max_pool2d(%1, pool_size=[2, 2]), %w, strides=[2, 2], out_dtype="int32");
      %3 = reshape(%1, newshape=[0, 32, -1]);
      (%2, qnn.batch_matmul(%3, %3, 2, 2, 1f, 1f, transpose_b=True))
    }"""
    fast, plain = (compiled(text, level, params=weights) for level in (2, 0))
    for images, height in [(2, 15), (3, 8), (5, 21), (2, 9)]:
        x = RANDOM.integers(-128, 128, (images, 32, height, 14), "int8")
        assert_same(fast(x), plain(x))
    assert_all_in_c(fast)
    assert len(plans_of(fast)) == 1


TABLE = RANDOM.integers(-8, 8, (256, 128), "int8")
NARROW = {"w": TABLE, "s": RANDOM.normal(size=256).astype("float32")}
DECODED = "qnn.dequantize(%w, %s, 1, axis=0)"


@pytest.mark.usefixtures("c_compiler")
@pytest.mark.parametrize(
    ("weights", "arrays", "bits"),
    [
        (DECODED, NARROW, 4),
        (DECODED, NARROW | {"w": TABLE * 9}, 8),
        ('cast(%w, dtype="float32")', {"w": (TABLE / 7).astype("float16")}, 16),
        ("%w", {"w": (TABLE / 7).astype("bfloat16").astype("float32")}, 16),
        ("%w", {"w": (TABLE / 7).astype("float16").astype("float32")}, 16),
        ("%w", {"w": (TABLE / 7).astype("float32")}, 32),
    ],
)
def test_weights_are_packed_no_wider_than_they_need_and_change_no_result(weights, arrays, bits):
    text = function_of(f"nn.dense(%x, {weights})", x=np.empty((1, 128), "float32"), **arrays)
    program = compiled(text.replace("(1, 128)", "(n, 128)"), params=arrays)
    wide = compiled(function_of(weights, **arrays), 0)(arrays)
    # One more row, which no narrow format holds, keeps the same weights in float32.
    wide = {"w": np.vstack([wide, np.full((1, 128), 0.1, "float32")])}
    text = function_of("nn.dense(%x, %w)", x=np.empty((1, 128), "float32"), **wide)
    reference = compiled(text.replace("(1, 128)", "(n, 128)"), params=wide)
    for rows in (1, 2, 5, 40):
        x = RANDOM.normal(size=(rows, 128)).astype("float32")
        assert_same(program(x), reference(x)[:, :-1])
    for launch in steps_of(program, Launch):
        assert bits <= 8 * launch.fields.right.buffer.nbytes / TABLE.size < bits + 0.5


def test_rows_are_taken_from_a_narrow_table_before_they_are_widened():
    indices = np.array([[3, -1], [0, 255]], "int32")
    text = function_of(f'take({DECODED}, %i, axis=0, mode="wrap")', i=indices, **NARROW)
    program = agrees(text, f"{EXACT},lower.narrow,lower.fold", indices, params=NARROW)
    assert operators(program) == ["take", "cast", "subtract", "take", "multiply"]


@pytest.mark.usefixtures("c_compiler")
def test_narrow_weights_serve_a_loop_and_operators_that_cannot_decode_them():
    x = RANDOM.normal(size=(1, 128)).astype("float32")
    body = f"""let %d = {DECODED};
      let %turn = fn (%i: int32, %h: Tensor[(1, 128), float32]) -> Tensor[(1, 128), float32] {{
        if (%i < 3) {{ %turn(%i + 1, tanh(nn.matmul(nn.dense(%h, %d), %d) / 999f)) }} else {{ %h }}
      }};
      (%turn(0, %x), nn.conv1d(ones(shape=[1, 256, 130], dtype="float32") * sum(%x),
        expand_dims(%d, axis=1), groups=256))"""
    module = relaylite.parse(function_of(body, x=x, **NARROW))
    fast, plain = (relaylite.compile(module, params=NARROW, opt_level=n) for n in (2, 0))
    assert_same(fast(x), plain(x), 1e-4)
    assert_all_in_c(fast)
