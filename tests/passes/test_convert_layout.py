"""`convert-layout`."""

import numpy as np
import pytest

import relaylite
from tests.passes.harness import after, agrees, applications, operators, reasons
from tests.support import function_of, normal

X = normal(2, 4, 5, 6)
WEIGHTS = {
    "w": normal(4, 4, 3, 3),
    "d": normal(4, 2, 3, 3),
    "v": abs(normal(4)),
    "c": normal(4, 1, 1),
}
CONV = "nn.conv2d({}, %w, padding=[1, 1])"


def converted(body, pipeline="convert-layout"):
    return agrees(function_of(body, x=X, **WEIGHTS), pipeline, X, params=WEIGHTS, tolerance=1e-5)


@pytest.mark.parametrize(
    "between",
    [
        "nn.relu(nn.bias_add(%0, %v)) * %c + %0",
        "nn.prelu(nn.batch_norm(%0, %v, %v, %v, %v).0, %v)",
        "nn.instance_norm(nn.layer_norm(%0, %v, %v, axis=1), %v, %v)",
        "nn.softmax(nn.lrn(nn.dropout(%0).0), axis=-2)",
        "%1 = split(%0, indices_or_sections=2, axis=1); concatenate((%1.1, %1.0), axis=1)",
        "nn.pad(%0, 1f, pad_width=[[0, 0], [0, 0], [1, 2], [0, 1]])",
        "%0 * nn.global_avg_pool2d(%0) - mean(%0, axis=[1], keepdims=True)",
        "nn.max_pool2d(nn.upsampling(%0, scale_h=2, scale_w=3), pool_size=[2, 3])",
        "nn.adaptive_avg_pool2d(image.resize2d(%0, size=[7, 9]), output_size=[3, 4])",
        "nn.conv2d_transpose(%0, %w, strides=[2, 1])",
    ],
)
def test_one_transpose_is_left_at_each_end(between):
    program = converted(f"%0 = {CONV.format('%x')}; %9 = {{ {between} }}; {CONV.format('%9')}")
    names = operators(program)
    assert [i for i, name in enumerate(names) if name == "transpose"] == [0, len(names) - 1]
    for op in (binding.expr.op for binding in applications(program)):
        assert getattr(op, "data_layout", getattr(op, "layout", "NHWC")) == "NHWC"


def test_kernels_get_tvms_layouts_and_the_way_back_restores_them():
    body = f"nn.conv2d({CONV.format('%x')}, %d, groups=4)"
    ops = [b.expr.op for b in applications(converted(body, "ConvertLayout{layout=NHWC}"))]
    assert [op.kernel_layout for op in ops[1:3]] == ["HWIO", "HWOI"]
    back = converted(body, "convert-layout,convert-layout,convert-layout{layout=NCHW}")
    assert [b.expr.op.kernel_layout for b in applications(back)] == ["OIHW", "OIHW"]


@pytest.mark.parametrize(("axes", "count"), [("[2, 3]", 1), ("[1]", 1), ("[2]", 2)])
def test_a_reduction_that_drops_axes(axes, count):
    program = converted(f"sum({CONV.format('%x')}, axis={axes})")
    assert operators(program).count("transpose") == count


def test_weights_that_are_parameters_and_an_input_with_two_users():
    text = function_of(f"{CONV.format('%x')} + {CONV.format('%x')}", x=X, w=WEIGHTS["w"])
    program = agrees(text, "convert-layout", X, WEIGHTS["w"], tolerance=1e-5)
    assert operators(program).count("transpose") == 3


def test_a_quantized_network_keeps_every_integer():
    body = f"""%0 = nn.relu(nn.bias_add({CONV.format("%x")}, %v));
    %1 = concatenate(({CONV.format("%0")} + %0, %0), axis=1);
    nn.conv2d(nn.max_pool2d(%1, pool_size=[2, 2]), reshape(%d, newshape=[8, 1, 3, 3]), groups=8)"""
    module = relaylite.parse(function_of(body, x=X, **WEIGHTS))
    text = str(relaylite.quantize(module, [{"x": X}], params=WEIGHTS))
    names = operators(agrees(text, "convert-layout", X))
    assert {"qnn.add", "qnn.concatenate", "qnn.requantize", "qnn.dequantize"} < set(names)
    assert names.count("transpose") == 2


def test_scales_for_each_channel_follow_their_axes():
    q, row = (
        np.arange(96, dtype="int8").reshape(1, 4, 4, 6),
        np.arange(24, dtype="int8").reshape(4, 1, 6),
    )
    body = """%0 = qnn.avg_pool2d(%q, 1f, 0, 1f, 0, pool_size=[1, 1]);
    %1 = qnn.add(%0, %row, %v, 1, %v, 2, 2f, 0, lhs_axis=2, rhs_axis=0);
    qnn.tanh(qnn.requantize(%1, %v, 0, 4f, 0, axis=-3), 0.1f, 0, 0.01f, 0)"""
    arrays = {"q": q, "row": row, "v": WEIGHTS["v"]}
    names = operators(agrees(function_of(body, **arrays), "convert-layout", *arrays.values()))
    assert names[-3:] == ["qnn.requantize", "qnn.tanh", "transpose"]


@pytest.mark.parametrize(
    "body",
    [
        f'on_device({CONV.format("%x")}, virtual_device="cpu")',
        'fn (%p, %q, Composite="npu.conv") { nn.conv2d(%p, %q) }(%x, %w)',
    ],
)
def test_what_is_sealed_or_tied_to_a_device_stays(body):
    assert "transpose" not in operators(converted(body))


def test_open_sizes_reasons_and_a_bad_layout():
    text = """def @main(%x: Tensor[(n, 4, ?, ?), float32], %w: Tensor[(4, 4, 3, 3), float32]) {
      nn.batch_flatten(nn.conv2d(%x, %w))
    }"""
    agrees(text, "convert-layout", X, WEIGHTS["w"], tolerance=1e-5)
    assert reasons(text, "convert-layout") == [
        (2, "nn.batch_flatten takes its data in the old layout")
    ]
    with pytest.raises(relaylite.Error, match='expected "NHWC" or "NCHW"'):
        after(text, "convert-layout{layout=NCHW8c}")
