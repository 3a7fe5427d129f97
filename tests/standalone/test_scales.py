"""The scales of @main's inputs and results: right where there is one, and otherwise None."""

import pickle

import numpy as np
import pytest

import relaylite
from relaylite.api import checked_program
from relaylite.standalone.scales import Scale, scales_of

A, B = Scale(0.25, -3), Scale(0.5, 7)
IMAGE = "Tensor[(1, 2, 4, 4), int8]"
POOL = "pool_size=[2, 2]"


def found(module, params=None):
    return scales_of(checked_program(module, params))


def of_text(body, **params):
    declared = ", ".join(f"%{name}: {type}" for name, type in (params or {"x": IMAGE}).items())
    return found(relaylite.parse(f"def @main({declared}) {{ {body} }}"))


def real(codes, scale="0.25f, -3"):
    return f"qnn.dequantize({codes}, {scale})"


def moved(codes="%x", dtype="int8"):
    return f'qnn.requantize({codes}, 0.25f, -3, 0.5f, 7, out_dtype="{dtype}")'


KEEPING = [
    "{}",
    "reshape({}, newshape=[-1])",
    "transpose({})",
    "strided_slice({}, begin=[0], end=[1], strides=[1], axes=[1])",
    "split({}, indices_or_sections=2, axis=1).1",
    "nn.pad({}, -3, pad_width=[[0, 0], [0, 0], [1, 1], [1, 1]])",
    f"nn.max_pool2d({{}}, {POOL})",
    "clip({}, a_min=0f, a_max=6f)",
    'maximum(3, cast({}, dtype="int32"))',
    "annotation.stop_fusion((1, {})).1",
    f'cast(nn.avg_pool2d(cast({{}}, dtype="int32"), {POOL}), dtype="int8")',
]
CHANGING = [
    "negative({})",
    "sum({})",
    "argmax({})",
    'cast({}, dtype="uint8")',
    'reinterpret({}, dtype="uint8")',
    'take(zeros(shape=[256], dtype="int8"), cast({}, dtype="int32"))',
]


@pytest.mark.parametrize("step", KEEPING + CHANGING)
def test_a_scale_passes_only_what_keeps_the_meaning_of_codes(step):
    keeps = step in KEEPING
    assert of_text(real(step.format("%x"))) == ([A if keeps else None], [None])
    assert of_text(step.format(moved())) == ([A], [B if keeps else None])


@pytest.mark.parametrize(
    ("body", "inputs", "results"),
    [
        ("qnn.add(%x, %y, 0.25f, -3, 0.5f, 7, 2f, 1)", [A, B], [(2, 1)]),
        ("qnn.concatenate((%x, %y), (0.25f, 0.5f), (-3, 7), 2f, 1)", [A, B], [(2, 1)]),
        ("qnn.conv2d(%x, %y, -3, 7, 0.25f, 0.5f, kernel_size=[4, 4], channels=1)", [A, B], [None]),
        ("qnn.conv2d(%x, %y, -3, 7, 1f, 1f, kernel_size=[4, 4], channels=1)", [None] * 2, [None]),
        ("qnn.tanh(%y, 0.25f, -3, 0.5f, 7)", [None, A], [B]),
        (f'qnn.quantize({real("%x")}, 0.5f, 7, out_dtype="uint8")', [A, None], [B]),
        ("qnn.micro_softmax(%x, scale=0.25f)", [None, None], [(1 / 256, -128)]),
        ("qnn.requantize(%x, 0.5f, 0, 1f, 0)", [None, None], [None]),
        (real("concatenate((%x, %y))"), [A, A], [None]),
        (f"concatenate(({moved()}, %y))", [A, None], [None]),
        (f"concatenate(({moved()}, {moved('%y')}))", [A, A], [B]),
        (f"({moved()}, (transpose(%x), %y))", [A, None], [B, A, None]),
        (f"if (True) {{ {real('%x')} }} else {{ {real('%y', '0.5f, 7')} }}", [A, B], [None]),
        ("let %same = fn (%t) { %t }; %same(%x)", [None, None], [None]),
    ],
)
def test_operators_say_the_scales_of_their_operands(body, inputs, results):
    assert of_text(body, x=IMAGE, y=IMAGE) == (inputs, results)


@pytest.mark.parametrize(
    "other",
    [
        real("transpose(%x)", "0.5f, -3"),
        real("%x", "0.25f, 0"),
        real("%x", "%s, -3"),
        "qnn.micro_softmax(%x, scale=0.5f)",
    ],
)
def test_uses_that_disagree_give_none(other):
    body = f"({real('%x')}, {other}, copy(%x))"
    inputs, results = of_text(body, x=IMAGE, s="float32")
    assert (inputs[0], results[2]) == (None, None)


@pytest.mark.parametrize(("high", "expected"), [(255, B), (256, None)])
def test_a_narrowing_cast_needs_a_clip_before_it(high, expected):
    body = f'cast(clip({moved(dtype="int32")}, a_min=0f, a_max={high}f), dtype="uint8")'
    assert of_text(body) == ([A], [expected])


def test_tuples_are_flattened():
    body = f"({real('%t.1.0')}, %t.1)"
    assert of_text(body, t=f"(float32, ({IMAGE}, {IMAGE}))") == ([None, A, None], [None, A, None])


@pytest.mark.parametrize(
    ("scales", "expected"),
    [([0.1, 0.1], (float(np.float32(0.1)), 0)), ([0.1, 0.2], None), ([0, 0], None)],
)
def test_a_bound_scale_has_to_be_single(scales, expected):
    text = f"def @main(%x: {IMAGE}, %s: Tensor[(2), float32]) {{ {real('%x', '%s, 0, axis=1')} }}"
    assert found(relaylite.parse(text), {"s": np.float32(scales)}) == ([expected], [None])


def test_a_long_chain_needs_no_recursion():
    chain = "".join(f"%{i + 1} = copy(%{i});" for i in range(3000))
    assert of_text(f"%0 = copy(%x); {chain} (%3000, {real('%3000')})") == ([A], [A, None])


@pytest.fixture(name="models")
def tflite_models():
    return pytest.importorskip("tests.tflite.models")


def tflite_model(m, kind, dtype):
    def codes(shape=(), *scaling):
        return m.activations(dtype, shape, *scaling)

    x, y, same, other = (
        codes((1, 4, 4, 2)),
        codes((1, 4, 4, 2), 0.02, 5),
        codes(),
        codes((), 0.1, 3),
    )
    window = {"padding": "SAME", "stride_h": 1, "stride_w": 1}
    pool = ([x], same, "Pool2D", window | {"filter_height": 2, "filter_width": 2})
    cases = {
        "CONV_2D": (*m.layer_tensors(dtype, x.shape, (3, 1, 1, 2)), "Conv2D", window),
        "DEPTHWISE_CONV_2D": (
            *m.layer_tensors(dtype, x.shape, (1, 3, 3, 2), 3),
            *("DepthwiseConv2D", window | {"depth_multiplier": 1}),
        ),
        "FULLY_CONNECTED": (*m.layer_tensors(dtype, x.shape, (3, 32)), "FullyConnected", {}),
        **dict.fromkeys(["ADD", "MUL", "DIV", "SQUARED_DIFFERENCE"], ([x, y], other, None, {})),
        **dict.fromkeys(["AVERAGE_POOL_2D", "MAX_POOL_2D"], pool),
        **dict.fromkeys(["MEAN", "SUM"], ([x, m.ints(1, 2)], other, "Reducer", {})),
        **dict.fromkeys(["RELU", "QUANTIZE"], ([x], other, None, {})),
        "SOFTMAX": ([x], codes((), 1 / 256, -128), "Softmax", {"beta": 1.0}),
        "LOGISTIC": ([x], codes((), 1 / 256, -128), None, {}),
        "TANH": ([x], codes((), 1 / 128, 0), None, {}),
        "CONCATENATION": ([x, y if dtype == "uint8" else x], same, "Concatenation", {}),
        "PAD": ([x, m.ints(*[[0, 1]] * 4)], same, None, {}),
        "RESHAPE": ([x, m.ints(-1)], same, None, {}),
        "DEQUANTIZE": ([x], m.Tensor(), None, {}),
        "LESS": ([x, y], m.Tensor((), "bool"), None, {}),
    }
    inputs, out, options, fields = cases[kind]
    return m.one_node(kind, inputs, out, options, **fields)


IN_16_BITS = ["MAX_POOL_2D", "CONCATENATION", "PAD", "RESHAPE", "QUANTIZE", "DEQUANTIZE"]
IN_8_BITS = [
    *("CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED", "ADD", "MUL", "DIV", "SQUARED_DIFFERENCE"),
    *("AVERAGE_POOL_2D", "MEAN", "SUM", "RELU", "SOFTMAX", "LOGISTIC", "TANH", "LESS", *IN_16_BITS),
]


@pytest.mark.parametrize(
    ("dtype", "kind"),
    [(dtype, kind) for dtype in ("int8", "uint8") for kind in IN_8_BITS]
    + [("int16", kind) for kind in IN_16_BITS],
)
def test_a_tflite_model_has_the_scales_that_litert_reads(models, dtype, kind):
    content = tflite_model(models, kind, dtype).content()
    kernels = models.litert.OpResolverType.BUILTIN_REF
    lite = models.litert.Interpreter(model_content=content, experimental_op_resolver_type=kernels)
    expected = tuple(
        [end["quantization"] if end["quantization"][0] else None for end in side]
        for side in (lite.get_input_details(), lite.get_output_details())
    )
    module = models.imported(content)
    assert found(module) == expected
    # The text has lost some of them, and has scales that the importer made up.
    for side, wanted in zip(found(relaylite.parse(str(module))), expected):
        assert all(scale in (None, want) for scale, want in zip(side, wanted, strict=True))


def test_the_scales_of_a_file_outlast_pickling_passes_and_binding(models):
    module = pickle.loads(
        pickle.dumps(models.imported(tflite_model(models, "DIV", "int8").content()))
    )
    module = relaylite.transform(module, "fold-constant")
    expected = [(float(np.float32(0.02)), 5)], [(float(np.float32(0.1)), 3)]
    assert found(module, {"t0": np.zeros((1, 4, 4, 2), "int8")}) == expected


@pytest.mark.parametrize("kind", ["RELU6", "TANH"])
def test_a_declared_scale_that_the_result_does_not_have_is_withheld(models, kind):
    model = models.one_node(kind, [models.Tensor((4,), "int8", *A)], models.Tensor((), "int8", *B))
    with pytest.warns(UserWarning, match="not those it declares"):
        assert found(models.imported(model.content())) == ([A], [None])


@pytest.mark.parametrize(
    ("nodes", "expected"),
    [
        ("r = DequantizeLinear(x, a, i) y = QuantizeLinear(r, b, j)", ([A], [B])),
        ("r = DequantizeLinear(x, a) y = QuantizeLinear(r, b, j)", ([(0.25, 0)], [B])),
        ("r = DequantizeLinear(x, each) y = QuantizeLinear(r, b, j)", ([None], [B])),
        ("y = QLinearConv(x, a, i, w, b, j, b, j)", ([A], [B])),
        ("y = QLinearMatMul(x, a, i, w, b, j, b, j)", ([A], [B])),
        ("y = QLinearMatMul(x, a, i, x, b, j, b, j)", ([None], [B])),
        ("y = Neg(x)", ([None], [None])),
    ],
)
def test_an_onnx_model_has_the_scales_of_its_nodes(nodes, expected):
    parsed = pytest.importorskip("tests.onnx.models").parsed
    model = parsed(f"""
        m (int8[1, 2, 1, 1] x) => (int8[?, ?, ?, ?] y)
        <float a = {{0.25}}, int8 i = {{-3}}, float b = {{0.5}}, int8 j = {{7}},
         float[2] each = {{1, 2}}, int8[1, 2, 1, 1] w = {{1, 2}}>
        {{ {nodes} }}
    """)
    assert found(relaylite.from_onnx(model)) == expected
