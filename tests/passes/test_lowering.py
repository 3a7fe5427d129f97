"""The steps that serve code generation: each keeps the result, and knows when to hold back."""

import numpy as np
import pytest

from tests.passes.harness import agrees, applications, operators
from tests.support import function_of, normal


def lowered(pipeline, body, tolerance=1e-6, **arrays):
    """Parameters named w, w2, ... are constants."""
    weights = {name: array for name, array in arrays.items() if name[0] == "w"}
    inputs = [array for name, array in arrays.items() if name[0] != "w"]
    text = function_of(body, **arrays)
    return agrees(text, pipeline, *inputs, tolerance=tolerance, params=weights)


def test_layout_leaves_one_transpose_at_each_end():
    body = """
      %0 = nn.relu(nn.conv2d(%x, %w, padding=[1]) + %w2);
      %1 = concatenate((%0, nn.pad(nn.max_pool2d(%0, pool_size=[2, 2]), 0f,
                                   pad_width=[[0, 0], [0, 0], [1, 0], [0, 1]])), axis=1);
      %2 = nn.upsampling(%1 * mean(%1, axis=[2, 3], keepdims=True), scale_h=2f, scale_w=3f);
      nn.avg_pool2d(image.resize2d(%2, size=[7, 9]), pool_size=[2, 2])"""
    arrays = {"x": normal(2, 3, 5, 6), "w": normal(9, 3, 3, 3), "w2": normal(9, 1, 1)}
    found = operators(lowered("lower.layout,fold-constant", body, **arrays))
    assert [i for i, name in enumerate(found) if name == "transpose"] == [0, len(found) - 1]


def test_few_channels_stay_first():
    body = "nn.max_pool2d(nn.conv2d(%x, %w, groups=3), pool_size=[2, 2])"
    program = lowered("lower.layout", body, x=normal(1, 3, 5, 6), w=normal(3, 1, 3, 3))
    assert "transpose" not in operators(program)


@pytest.mark.parametrize(
    "pool", ["max_pool2d(%x", "avg_pool2d(%x", "avg_pool2d(%x, count_include_pad=1"]
)
def test_large_pools_are_separated(pool):
    window = (
        "pool_size=[9, 8], strides=[3, 2], dilation=[1, 2], padding=[4, 3, 2, 1], ceil_mode=True"
    )
    body = f'nn.{pool}, {window}, out_layout="NHWC")'
    assert len(operators(lowered("lower.arithmetic", body, x=normal(2, 3, 20, 23)))) == 2


def test_a_scale_is_folded_into_the_weights_and_the_bias():
    arrays = {"x": normal(3, 5), "w": normal(4, 5), "w2": normal(4), "w3": normal(4, seed=1)}
    program = lowered("lower.fold-scales", "(nn.dense(%x, %w) + %w2) * %w3", **arrays)
    assert operators(program) == ["nn.dense", "add"]


@pytest.mark.parametrize("odd", [0, np.inf, 1e-30, 1e30])
def test_a_scale_that_could_change_more_than_rounding_stays(odd):
    arrays = {"x": normal(3, 5), "w": normal(4, 5), "w2": np.array([1, 2, odd, 3], "float32")}
    program = lowered("lower.fold-scales", "nn.dense(%x, %w) * %w2", **arrays)
    assert operators(program) == ["nn.dense", "multiply"]


NORM = """%0 = %x - mean(%x, axis=[-1], keepdims=True);
          %0 / sqrt(mean(%0 * %0, axis=[{axis}], keepdims=True) + 1e-5) * %w + %w2"""
SOFTMAX = """%0 = exp(%x - max(%x, axis=[-1], keepdims=True));
             %0 / sum(%0, axis=[{axis}], keepdims=True)"""


@pytest.mark.parametrize(("body", "name"), [(NORM, "nn.layer_norm"), (SOFTMAX, "nn.softmax")])
def test_spelled_out_rows_are_recognised_only_along_one_axis(body, name):
    arrays = {"x": normal(6, 6), "w": normal(6), "w2": normal(6, seed=1)}
    assert operators(lowered("lower.recognise-rows", body.format(axis=1), **arrays)) == [name]
    assert name not in operators(lowered("lower.recognise-rows", body.format(axis=0), **arrays))


@pytest.mark.parametrize(
    "body",
    [
        "%x * rsqrt({squares} + 1e-5) * %w",
        "%w * (1.0 / sqrt(1e-5 + {squares}) * %x)",
        "%x / sqrt({squares} + 1e-5) * %w + %w",
        "%x * power({squares} + 1e-5, -0.5)",
    ],
)
@pytest.mark.parametrize("square", ["%x * %x", "power(%x, 2.0)", "%x * %y", "%y * %y"])
def test_rms_norm_is_recognised_only_over_the_squares_of_its_operand(body, square):
    body = body.format(squares=f"mean({square}, axis=[-1], keepdims=True)")
    arrays = {"x": normal(5, 6), "y": 2 * normal(5, 6), "w": normal(6)}
    found = operators(lowered("simplify-expr,lower.recognise-rows", body, **arrays))
    assert found == ["lower.rms_norm"] if "%y" not in square else "mean" in found


@pytest.mark.parametrize(("dtype", "count"), [("float32", 2), ("float16", 0)])
def test_a_cube_is_two_products_unless_that_would_show(dtype, count):
    body = f'power(%x, cast(3.0, dtype="{dtype}"))'
    program = lowered("fold-constant,lower.powers", body, x=normal(50, dtype=dtype))
    assert operators(program).count("multiply") == count


@pytest.mark.parametrize(("axis", "is_attention"), [(-1, True), (2, False)])
def test_attention_is_recognised_with_its_scale_and_mask(axis, is_attention):
    body = f"""
      %0 = reshape(nn.batch_matmul(%q, %k, transpose_b=True), newshape=[2, 3, 5, 5]);
      %1 = reshape(nn.softmax(%0 / 2.0 + %mask, axis={axis}), newshape=[6, 5, 5]);
      nn.batch_matmul(%1, %v, transpose_b=False)"""
    arrays = {name: normal(6, 5, 4, seed=ord(name)) for name in "qkv"}
    program = lowered("lower.attention", body, **arrays, mask=normal(2, 1, 1, 5))
    assert ("lower.attention" in operators(program)) == is_attention


@pytest.mark.parametrize(
    ("channels", "side", "stride", "tile"),
    [(32, 24, 1, 4), (64, 6, 1, 2), (3, 24, 1, None), (32, 24, 2, None), (64, 2, 1, None)],
)
def test_winograd_is_chosen_where_it_saves_work(channels, side, stride, tile):
    arrays = {"x": normal(1, channels, side, side), "w": normal(64, channels, 3, 3)}
    body = f"nn.conv2d(%x, %w, padding=[1], strides=[{stride}, {stride}])"
    [convolution] = applications(lowered("lower.winograd", body, **arrays))
    assert getattr(convolution.expr.op, "tile", None) == tile


SIGNAL = "lower.fold-scales,lower.layout,fold-constant,lower.winograd-1d"
TILED = "lower.winograd_conv1d"
APART = [TILED, "nn.leaky_relu", TILED]


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("nn.conv1d(nn.leaky_relu(nn.conv1d(%x, %w)), %w, dilation=[3])", [TILED, TILED]),
        ("nn.conv1d(nn.leaky_relu(nn.conv1d(%x, %w), alpha=0), %w)", APART),
        ("nn.conv1d(nn.leaky_relu(nn.conv1d(%x, %w), alpha=2), %w)", APART),
        ('nn.conv1d(%x, %w, kernel_layout="IOW")', [TILED]),
        ("nn.conv1d(%x, %w, strides=[2])", ["nn.conv1d"]),
        ("nn.conv1d(%x, %w, dilation=[17])", ["nn.conv1d"]),
        ("nn.conv1d(%x, abs(%w))", ["nn.conv1d"]),
        ("nn.conv1d(%x, %w3) * %w2", ["nn.conv1d", "multiply"]),
        ("nn.conv1d_transpose(%x, %w, strides=[2]) + %w2", [TILED, "add"]),
        ("nn.conv1d_transpose(%x, %w, strides=[2], padding=[0, 1])", [TILED, "strided_slice"]),
        ("nn.conv1d_transpose(%x, %w, strides=[2], padding=[1, 0])", [TILED, "strided_slice"]),
        ("nn.conv1d_transpose(%x, %w, strides=[3])", ["nn.conv1d_transpose"]),
        ("nn.conv1d_transpose(%x, %w, strides=[2], output_padding=[1])", ["nn.conv1d_transpose"]),
    ],
)
def test_winograd_along_one_axis(body, expected):
    arrays = {"x": normal(2, 24, 60), "w": normal(24, 24, 4), "w2": normal(24, 1)}
    found = operators(lowered(SIGNAL, body, 1e-5, w3=np.round(arrays["w"]), **arrays))
    assert [name for name in found if name not in ("transpose", "reshape")] == expected


def test_half_precision_products_are_computed_in_float32():
    arrays = {"x": normal(3, 50, dtype="float16"), "y": normal(4, 50, dtype="float16")}
    program = lowered("lower.widen", "nn.relu(nn.dense(%x, %y))", 0, **arrays)
    assert operators(program) == ["cast", "cast", "nn.dense", "lower.round_to", "nn.relu", "cast"]


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_values_that_stay_wide_keep_every_rounding(dtype):
    body = f"""
      %0 = nn.dense(cast(%x, dtype="{dtype}"), %y);
      %1 = concatenate((clip(%0, a_min=-0.1f, a_max=3f), %0 * %0 - %0 / (%0 + %0)), axis=1);
      (nn.dense(transpose(%1), transpose(%0)), cast(%1, dtype="float32"), exp(%1))"""
    lowered("lower.widen", body, 0, x=30 * normal(3, 50), y=normal(4, 50, dtype=dtype))


def test_composite_operators_become_arithmetic():
    body = "nn.global_max_pool2d(nn.prelu(nn.bias_add(%x, %y), %y))"
    program = lowered("lower.arithmetic", body, 0, x=normal(2, 3, 4, 5), y=normal(3))
    assert not any(name.startswith("nn.") for name in operators(program))
