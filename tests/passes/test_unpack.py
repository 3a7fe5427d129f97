"""Programs as `relay.optimize` leaves them get back to plain operators."""

import numpy as np
import pytest

import relaylite
from relaylite.errors import Notice
from tests.ops.contract import op
from tests.passes import harness
from tests.support import LEVELS, assert_same, function_of, normal

PIPELINE = "lower.unseal,inline,lower.unpack,fold-constant"
X = normal(1, 8, 6, 6)
CONV = """nn.contrib_conv2d_NCHWc({}, %w, padding=[1, 1], channels=8, kernel_size=[3, 3],
  data_layout="NCHW4c", kernel_layout="OIHW4i4o", out_layout="NCHW4c")"""
WEIGHTS = {"w": normal(2, 2, 3, 3, 4, 4), "b": normal(2, 1, 1, 4)}
WINOGRAD = """nn.contrib_conv2d_winograd_without_weight_transform(%x, %w, tile_size=4,
  padding=[1, 1], channels=8, kernel_size=[3, 3]{})"""


def between_convolutions(middle, x=X):
    body = f"""%0 = layout_transform(%x, src_layout="NCHW", dst_layout="NCHW4c");
      %1 = {CONV.format("%0")}; %2 = {middle};
      layout_transform({CONV.format("%2")}, src_layout="NCHW4c", dst_layout="NCHW")"""
    return function_of(body, x=x, **WEIGHTS)


@pytest.mark.parametrize(
    "middle",
    [
        "nn.relu(%1 + %b) * 2f + %0",
        "%1 - ones(shape=[6, 1, 1])",
        'nn.max_pool2d(%1, pool_size=[2, 2], layout="NCHW4c")',
        'nn.upsampling(%1, scale_h=2f, scale_w=2f, layout="NCHW4c")',
        "nn.pad(%1, 1f, pad_width=[[0, 0], [0, 0], [1, 0], [0, 1], [0, 0]])",
        "concatenate((%1, %0), axis=2)",
        'layout_transform(layout_transform(%1, src_layout="NCHW4c", dst_layout="NCHW2c"),'
        ' src_layout="NCHW2c", dst_layout="NCHW4c")',
        'fn (%p, Primitive=1, hash="5e") { tanh(%p) }(%1)',
    ],
)
def test_no_block_is_left(middle):
    program = harness.agrees(
        between_convolutions(middle), PIPELINE, X, params=WEIGHTS, tolerance=1e-5
    )
    names = harness.operators(program)
    assert names.count("nn.conv2d") == 2
    assert "layout_transform" not in names


@pytest.mark.parametrize("level", LEVELS)
@pytest.mark.parametrize(
    ("middle", "channels"),
    [
        ("%1 * sum(%b, axis=[0], keepdims=True)", 8),
        ("nn.bias_add(%1, sum(%b, axis=[0, 1, 2]), axis=4)", 8),
        ("%0 + 1f", 6),
    ],
)
def test_blocks_stay_where_they_matter(middle, channels, level):
    """A value for each place in a block, and the zeros that fill the last one."""
    module = relaylite.parse(between_convolutions(middle, x := X[:, :channels]))
    found, expected = (
        relaylite.compile(module, params=WEIGHTS, opt_level=n)(x) for n in (level, 0)
    )
    assert_same(found, expected, 1e-5)


def test_open_sizes():
    text = between_convolutions("%1 + %b").replace("(1, 8, 6, 6)", "(?, 8, h, ?)")
    program = harness.agrees(text, PIPELINE, X, params=WEIGHTS, tolerance=1e-5)
    assert harness.operators(program) == ["nn.conv2d", "add", "nn.conv2d"]


def test_winograds_weights_give_their_kernel_back():
    transform = op("nn.contrib_conv2d_winograd_weight_transform", tile_size=4)
    stored = transform.evaluate(np, kernel := normal(8, 8, 3, 3)).mT
    text = function_of(WINOGRAD.format(""), x=X, w=stored)
    program = harness.after(text, PIPELINE, params={"w": stored})
    assert harness.operators(program) == ["nn.conv2d"]
    expected = op("nn.conv2d", padding=1).evaluate(np, X, kernel)
    assert_same(harness.executable(program)(X), expected, 1e-5)


def test_weights_that_were_trained_transformed_keep_their_algorithm():
    text = function_of(WINOGRAD.format(""), x=X, w=(stored := normal(6, 6, 8, 8)))
    program = harness.agrees(text, PIPELINE, X, params={"w": stored}, tolerance=1e-5)
    assert "nn.batch_matmul" in harness.operators(program)


def test_an_order_that_has_to_be_guessed_is_announced():
    arrays = {"x": normal(1, 6, 6, 8), "w": normal(6, 6, 8, 8)}
    text = function_of(WINOGRAD.format(', data_layout="NHWC"'), **arrays)
    with pytest.warns(Notice, match='add weight_layout="HWIO"'):
        relaylite.compile(relaylite.parse(text), opt_level=0)


def test_a_target_shows_the_order():
    device = "VirtualDevice(device_type=4, target=Target(kind='opencl', keys={'bifrost', 'gpu'}))"
    text = f"def @main(%x, %w, virtual_device={device}) {{ {WINOGRAD.format('')} }}"
    assert 'weight_layout="HWOI"' in str(relaylite.parse(text))


def test_the_last_group_is_opened_though_its_result_has_a_device():
    text = """def @main(%x: Tensor[(4), float32], virtual_device="cpu:0") {
      %0 = fn (%p, Primitive=1, hash="5e") { tanh(%p) + %p }; %0(-%x) }"""
    assert "fn (" not in str(relaylite.transform(relaylite.parse(text), "lower.unseal,inline"))
