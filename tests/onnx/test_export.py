"""Exported programs pass ONNX's checker, and give in ONNX Runtime what the interpreter gives."""

import re
from pathlib import Path

import numpy as np
import pytest

import relaylite
from relaylite.ir.types import leaves
from tests.onnx.models import ints, onnx, reference
from tests.support import assert_same, function_of, normal

SAMPLES = Path(__file__).parents[2] / "samples"


def assert_exports(module, *calls):
    model = relaylite.to_onnx(module)
    onnx.checker.check_model(model, full_check=True)
    interpreter = relaylite.compile(module, opt_level=0)
    for arguments in calls:
        expected = tuple(leaves(interpreter(arguments)))
        assert_same(tuple(leaves(reference(model, arguments))), expected, 1e-5)


ARRAYS = {
    "x": normal(2, 4, 5, 6),
    "w": normal(4, 2, 3, 3),
    "m": normal(3, 4),
    "v": normal(4),
    "f": np.array([2.5, -0.5, np.nan, np.inf, -np.inf, 3e9, 0.49999997, -1.5], "float32"),
    "i": np.array([7, -7, 0, -(2**31), 2**31 - 1, -1], "int32"),
    "j": np.array([2, 2, 0, -1, 40, -3], "int32"),
    "k": ints(-1, 0, 7),
    "q": (normal(1, 4, 5, 5) * 40).astype("int8"),
}
QUANTIZED = 'qnn.quantize(%w, 0.03f, 0, out_dtype="int8")'
# Each is tried with fixed sizes, and with the first size of every operand open.
EXPRESSIONS = [
    '(round(%f), trunc(%f), sign(%f), cast(%f, dtype="int32"), cast(%f, dtype="uint8"))',
    "(max(%f), argmax(%f), argmin(%f), isfinite(%f), nn.relu(%f), maximum(%f, 1f))",
    '(argsort(%f), topk(%f, k=3, ret_type="both"), sort(%i, is_ascend=False))',
    "(%i / %j, floor_divide(%i, %j), mod(%i, %j), floor_mod(%i, %j), %i * %i, sum(abs(%i)))",
    "(left_shift(%i, %j), right_shift(%i, %j), bitwise_not(%i), power(%j, 3), mean(%i))",
    '(take(%v, %k, axis=0), take(%m, %k, mode="wrap"), one_hot(%k, 1f, 0f, depth=3, axis=0))',
    "(reshape(%x, newshape=[-3, 0, -4, 2, -1]), nn.batch_flatten(%x), expand_dims(%m, axis=-1))",
    "strided_slice(%x, begin=[-9, 3], end=[-9, 0], strides=[-1, -2])",
    "dyn.strided_slice(%x, %k, -%k, %k * 2i64 - 1i64)",
    "(split(%x, indices_or_sections=[1], axis=0), tile(%v, reps=[2, 2]), repeat(%m, repeats=2))",
    'nn.conv2d(%x, %w, groups=2, strides=[2, 1], padding=[1, 0, 2, 1], out_layout="NHWC")',
    "nn.conv2d_transpose(%x, %w, strides=[2, 3], padding=[0, 1], output_padding=[1, 2])",
    "nn.max_pool2d(%x, pool_size=[2, 2], strides=[3, 3], padding=[1, 1], ceil_mode=True)",
    "nn.avg_pool2d(%x, pool_size=[3, 3], strides=[2, 2], padding=[1, 1], ceil_mode=True,"
    " count_include_pad=True)",
    "(nn.adaptive_avg_pool2d(%x, output_size=[3, 4]), nn.global_max_pool2d(%x))",
    '(image.resize2d(%x, size=[7, 4], method="nearest_neighbor"), image.resize2d(%x, size=[3, 9]))',
    'nn.pad(%x, pad_width=[[0, 0], [0, 0], [1, 7], [-1, 2]], pad_mode="reflect")',
    "(nn.batch_norm(%x, %v, %v, %v, abs(%v)).0, nn.group_norm(%x, %v, %v, num_groups=2))",
    "(nn.layer_norm(%m, %v, %v), nn.log_softmax(nn.dense(%m, %m), axis=0), nn.lrn(%m, size=3))",
    "nn.attention(%x, %x, %x, %v, causal=True)",
    "lower.attention(tile(%x, reps=[2, 1]), %x, %x, %v, nn.relu(%v), heads=10, repeats=2,"
    " clears_nan=True)",
    "lower.rms_norm(%m, %v, %v)",
    "sort(strided_slice(%m, begin=[0, 0], end=[9, 0]))",
    "(cumprod(%m, axis=1, exclusive=True), searchsorted(sort(%f), %f), cumsum(%i))",
    "sliding_window(%x, axis=2, window_shape=[2, 3], strides=[2, 1])",
    "strided_set(%x, 5f, abs(%k) - 1i64, %k + 3i64, abs(%k) + 1i64)",
    "(sparse_to_dense(%k + 1i64, 2f, 0f, output_shape=[9]), unravel_index(%k + 1i64, %k + 3i64))",
    "image.affine_grid(reshape(%m, newshape=[2, 2, 3]), target_shape=[3, 4])",
    "nn.batch_norm(transpose(%x, axes=[0, 2, 3, 1]), %v, %v, %v, abs(%v), axis=3).0",
    'layout_transform(%x, src_layout="NCHW", dst_layout="NCHW3c")',
    '(cast(%q, dtype="int8") * %q, cast(erf(cast(%m, dtype="float16")), dtype="bool"))',
    f"qnn.requantize(qnn.conv2d(%q, {QUANTIZED}, 3, -2, 0.1f, 0.03f, groups=2, padding=[1, 1]),"
    ' 0.003f, 0, 0.7f, 5, out_dtype="uint8")',
    f'qnn.conv2d(%q, {QUANTIZED}, 3, take(%j, arange(0, 4, 1, dtype="int32")), 0.1f, 0.03f,'
    " groups=4, channels=8)",
    "(scatter_elements(%j, minimum(%k, 5i64), %i), nn.bias_add(%m, max(%v, keepdims=True)))",
    'scatter_nd(%v, ones(shape=[1, 1], dtype="int32"), max(%m, keepdims=True))',
    "qnn.softmax(%q, 0.05f, 0, 0.00390625f, -128)",
    "qnn.avg_pool2d(%q, 0.5f, 1, 0.25f, -3, pool_size=[2, 3], padding=[1, 0])",
    "(qnn.add(%q, %q, 0.5f, 1, 0.25f, -3, 0.6f, 2), qnn.tanh(%q, 0.02f, 1, 0.01f, 0))",
    *[
        f'qnn.{name}, 0.6f, 2, rounding="TFLITE")'
        for name in [
            "requantize(%q, 0.15f64, 1",
            "subtract(%q, -%q, 0.1f, 1, 0.25f, -3",
            "mul(%q, %q, 0.1f, 1, 0.25f, -3",
        ]
    ],
]


@pytest.mark.parametrize("is_open", [False, True])
@pytest.mark.parametrize("body", EXPRESSIONS)
def test_operators(body, is_open):
    arrays = {name: array for name, array in ARRAYS.items() if re.search(f"%{name}\\b", body)}
    text = function_of(body, **arrays)
    if is_open:
        text = re.sub(r"(%[xmfijq]: Tensor\[\()\d+", r"\1?", text)
    assert_exports(relaylite.parse(text), arrays)


@pytest.mark.parametrize("name", ["mlp", "cnn", "transformer", "devices", "fusion"])
@pytest.mark.parametrize("pipeline", ["", "simplify-inference,fuse-ops"])
def test_samples(name, pipeline):
    module = relaylite.transform(relaylite.load(SAMPLES / f"{name}.rly"), pipeline)
    arguments = {}
    for seed, value in enumerate(relaylite.to_onnx(module).graph.input):
        tensor = value.type.tensor_type
        array = abs(normal(*[dim.dim_value or 2 for dim in tensor.shape.dim], seed=seed)) / 8
        arguments[value.name] = np.asarray(
            array, onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)
        )
    assert_exports(module, arguments)


def test_names_and_sizes_are_kept():
    text = "def @main(%Add_0: Tensor[(batch, ?), float32], %t: (int32, bool)) { (%Add_0 + 1f, %t) }"
    graph = relaylite.to_onnx(relaylite.parse(text)).graph
    assert [value.name for value in graph.input] == ["Add_0", "t.0", "t.1"]
    assert [value.name for value in graph.output] == ["out.0", "out.1", "out.2"]
    assert [dim.dim_param for dim in graph.output[0].type.tensor_type.shape.dim] == ["batch", ""]


def test_branches_closures_and_loops():
    module = relaylite.parse("""
    def @twice(%f, %x: Tensor[(?), float32]) { %f(%f(%x)) }
    def @main(%x: Tensor[(?), float32], %n: int32) {
      let %grow = fn (%all: Tensor[(?), float32], %left: int32) {
        if (%left <= 0) { (%all, %left) }
        else if (%left == 2) { %grow(%all * 2f, %left - 1) }
        else { %grow(concatenate((%all, @twice(fn (%y) { %y + %x }, %x))), %left - 1) }
      };
      if (%n > 5) { (%x, %n) } else { %grow(%x, %n) }
    }""")
    assert_exports(module, *[{"x": normal(2), "n": np.array(n, "int32")} for n in (-1, 1, 4, 9)])


@pytest.mark.parametrize(
    ("body", "lines", "message"),
    [
        ('%0 = unique(%x).0;\nreinterpret(%0, dtype="int32")', [2, 3], "unique: it cannot be"),
        ("let %r = ref(%x);\nref_read(%r)", [2], "references"),
        ("match (Some(%x)) { Some(%y) => %y, None => %x }", [2], "data types"),
        (
            "let %f = fn (%y) {\nif (sum(%y) < 0f) { %y } else { -%f(%y) } };\n%f(%x)",
            [3],
            "recursion",
        ),
        ("(if (sum(%x) < 0f) { fn (%y) { %y } } else { fn (%y) { -%y } })(%x)", [2], "run time"),
        ("%x +\nmeta[relay.Constant][0] /* ty=float32 */", [3], "omitted"),
        ("()", [1], "needs a result"),
    ],
)
def test_refusals_have_their_lines(body, lines, message):
    with pytest.raises(relaylite.Error, match=message) as caught:
        relaylite.to_onnx(relaylite.parse(function_of(body, x=normal(3))))
    assert [diagnostic.line for diagnostic in caught.value.diagnostics] == lines
