"""ONNX Runtime's own operators, other than attention, against ONNX Runtime."""

import numpy as np
import pytest

import relaylite
from tests.onnx.models import (
    assert_imports,
    by_kind,
    codes,
    ints,
    microsoft,
    one_node,
    reference,
    refusals,
)
from tests.support import assert_same, normal

F, U, S = np.float32, np.uint8, np.int8
X, SKIP = normal(2, 3, 8), normal(2, 3, 8, seed=1)
GAMMA, BETA, BIAS = (normal(8, seed=seed) for seed in range(3))
IMAGE, KERNEL = normal(2, 4, 5, 5), normal(6, 4, 3, 3)
IDS, SEGMENTS, MASK = (
    np.int32(x) for x in ([[4, 0, 2], [1, 1, 3]], [[0, 0, 1]] * 2, [[1, 0, 1], [1, 0, 0]])
)
TABLES = [normal(5, 8), normal(6, 8), normal(2, 8)]
CODED = [codes(5, 8), codes(6, 8), codes(2, 8), codes(8), codes(8, seed=1)]
SCALES, ZEROS = list(F([0.1, 0.2, 0.3, 0.01, 0.02])), list(U([128, 100, 7, 30, 200]))
ANGLES = [np.cos(normal(9, 4)), np.sin(normal(9, 4))]
HALF_ANGLES = [np.ascontiguousarray(table[:, :2]) for table in ANGLES]
PLACES = ints([3, 1, 8], [0, 1, 2])
# Of 7 bits, since ONNX Runtime's products saturate on a CPU without VNNI.
WEIGHTS, COLUMN_SCALES = codes(8, 5, dtype="int8", bits=7), np.abs(normal(5)) / 50
GEMM = [normal(3, 4), normal(4, 5), normal(5)]

LSTM = [normal(4, 2, 3), codes(2, 3, 20), codes(2, 5, 20), normal(2, 40), None]
STATE = [normal(2, 2, 5), normal(2, 2, 5, seed=1), normal(2, 15)]
BY_COLUMN = [np.abs(normal(2, 20)) / 200, np.full((2, 20), U(128))]


def halves(*arrays):
    return [array.astype("float16") for array in arrays]


def without_statistics(model):
    if len(model.graph.output) == 4 and "Skip" in model.graph.node[0].op_type:
        model.graph.node[0].output[1:3] = "", ""
        del model.graph.output[1:3]
    return model


FLOATS = [
    ("Gelu", [X], {}),
    ("BiasGelu", [X, BIAS], {}),
    ("FastGelu", [X], {}),
    ("FastGelu", [X, BIAS], {}),
    ("QuickGelu", [X], {}),
    ("QuickGelu", [X], {"alpha": 1.0}),
    ("FusedMatMul", [X, SKIP], {"transB": 1, "alpha": 0.25, "open_axes": [0, 1]}),
    ("FusedMatMul", [X, normal(3, 5)], {"transA": 1}),
    ("FusedMatMul", [BIAS, normal(5, 8)], {"transA": 1, "transB": 1}),
    ("FusedMatMul", [normal(5, 2, 3, 4), normal(2, 3, 4, 6)], {"transBatchA": 1}),
    ("FusedMatMul", [normal(2, 3, 5, 4), normal(6, 2, 3, 4)], {"transBatchB": 1, "transB": 1}),
    (
        "FusedMatMul",
        [normal(4, 2, 5), normal(4, 2, 6)],
        {"transBatchA": 1, "transBatchB": 1, "transA": 1},
    ),
    *[
        ("FusedGemm", GEMM, {"activation": name})
        for name in ("Relu", "Tanh", "Sigmoid", "Softplus", "Softsign")
    ],
    *[
        (
            "FusedGemm",
            GEMM,
            {"activation": name, "activation_alpha": 0.3, "alpha": 2.0, "beta": 0.5},
        )
        for name in ("LeakyRelu", "Elu", "ThresholdedRelu")
    ],
    (
        "FusedGemm",
        GEMM,
        {"activation": "HardSigmoid", "activation_alpha": 0.3, "activation_beta": 0.4},
    ),
    ("FusedGemm", GEMM, {"activation": "Selu", "activation_alpha": 0.3, "activation_gamma": 1.4}),
    ("FusedGemm", [normal(4, 3), normal(5, 4)], {"activation": "Relu", "transA": 1, "transB": 1}),
    (
        "FusedConv",
        [IMAGE, KERNEL],
        {"activation": "Relu", "strides": [2, 1], "auto_pad": "SAME_UPPER"},
    ),
    ("FusedConv", [IMAGE, KERNEL, normal(6), normal(2, 6, 3, 3)], {"activation": "Relu"}),
    ("FusedConv", [IMAGE, KERNEL, None, normal(2, 6, 3, 3)], {}),
    (
        "FusedConv",
        [IMAGE, normal(6, 2, 2, 2)],
        {"activation": "Tanh", "group": 2, "dilations": [2, 1], "pads": [1, 0, 0, 1]},
    ),
    *[
        (
            "FusedConv",
            [IMAGE, KERNEL, normal(6)],
            {"activation": name, "activation_params": numbers},
        )
        for name, numbers in [
            ("Clip", [0.0, 6.0]),
            ("LeakyRelu", [0.1]),
            ("HardSigmoid", [0.1, 0.3]),
        ]
    ],
    ("SkipLayerNormalization", [X, SKIP, GAMMA], {}),
    ("SkipLayerNormalization", [X, SKIP[:1], GAMMA, BETA], {"epsilon": 0.1}),
    ("SkipLayerNormalization", [X, SKIP[0], GAMMA, None, BIAS], {"outputs": 4}),
    ("SkipLayerNormalization", [X, SKIP, GAMMA, BETA, BIAS], {"outputs": 4, "open_axes": [0, 1]}),
    ("SkipSimplifiedLayerNormalization", [X, SKIP, GAMMA], {"epsilon": 0.1}),
    ("SkipSimplifiedLayerNormalization", [X, SKIP, GAMMA, BIAS], {"outputs": 4}),
    (
        "EmbedLayerNormalization",
        [IDS, SEGMENTS, *TABLES, GAMMA, BETA, MASK],
        {"outputs": 3, "open_axes": [0, 1]},
    ),
    (
        "EmbedLayerNormalization",
        [IDS, None, *TABLES[:2], None, GAMMA, BETA],
        {"outputs": 2, "epsilon": 0.1},
    ),
    (
        "EmbedLayerNormalization",
        [IDS, SEGMENTS, *TABLES, GAMMA, BETA, None, IDS[::-1]],
        {"outputs": 2},
    ),
    (
        "EmbedLayerNormalization",
        [IDS, SEGMENTS, *TABLES, GAMMA, BETA, MASK, IDS[:1]],
        {"outputs": 2},
    ),
    ("QEmbedLayerNormalization", [IDS, SEGMENTS, *CODED, MASK, *SCALES, *ZEROS], {"outputs": 2}),
    ("RotaryEmbedding", [normal(2, 3, 16), PLACES, *ANGLES], {"open_axes": [0, 1]}),
    (
        "RotaryEmbedding",
        [normal(2, 3, 16), ints(4), *ANGLES],
        {"interleaved": 1, "open_axes": [0, 1]},
    ),
    ("RotaryEmbedding", [normal(2, 5, 3, 8), PLACES, *ANGLES], {"scale": 1.0}),
    *[
        (
            "RotaryEmbedding",
            [normal(2, 3, 16), PLACES, *HALF_ANGLES],
            {"rotary_embedding_dim": 4, "num_heads": 2, "interleaved": flag},
        )
        for flag in (0, 1)
    ],
    ("DynamicQuantizeMatMul", [X, WEIGHTS, F(0.1)], {}),
    ("DynamicQuantizeMatMul", [X, WEIGHTS, COLUMN_SCALES, S([0] * 5), normal(5)], {}),
    ("DynamicQuantizeMatMul", [X, codes(8, 5), COLUMN_SCALES, codes(5)], {"open_axes": [0, 1]}),
    ("MatMulIntegerToFloat", [codes(2, 3, 8), WEIGHTS, F(0.1), F([0.2])], {}),
    (
        "MatMulIntegerToFloat",
        [codes(3, 8), codes(8, 5), F([0.1]), COLUMN_SCALES, U([9]), codes(5), normal(5)],
        {},
    ),
    ("MatMulIntegerToFloat", [codes(2, 3, 8), codes(2, 8, 5), F(0.1), F(0.2), U(9), U(99)], {}),
    ("QGemm", [codes(3, 8), F(0.1), U(9), WEIGHTS, F(0.2), S(0)], {"alpha": 0.5}),
    (
        "QGemm",
        [
            codes(8, 3),
            F(0.1),
            U(9),
            codes(5, 8),
            COLUMN_SCALES,
            codes(5),
            codes(5, dtype="int32", bits=12),
        ],
        {"transA": 1, "transB": 1, "alpha": 2.0},
    ),
    (
        "DynamicQuantizeLSTM",
        [*LSTM, *STATE, *BY_COLUMN, F([0.01, 0.005]), U([120, 130])],
        {"direction": "bidirectional", "hidden_size": 5, "outputs": 3, "open_axes": [0, 1]},
    ),
    (
        "DynamicQuantizeLSTM",
        [LSTM[0], LSTM[1][:1], LSTM[2][:1], *[None] * 5, *[F([0.01]), U([120])] * 2],
        {"direction": "reverse", "hidden_size": 5, "input_forget": 1, "clip": 1.0},
    ),
    ("QuantizeLinear", [X, F(0.001), np.int16(5)], {}),
    ("QuantizeLinear", [X, F([0.1, 0.2, 0.01]), U([1, 100, 200])], {}),
    ("DequantizeLinear", [codes(2, 5, dtype="uint16", bits=16), F(0.1), np.uint16(900)], {}),
    ("DequantizeLinear", [WEIGHTS, COLUMN_SCALES, codes(5, dtype="int8")], {"axis": -1}),
    *[
        (
            "GatherBlockQuantized",
            [codes(5, 6 * bits), ints([4, -2], [0, 0]), normal(5, 3), *zeros],
            {"bits": bits, "block_size": 16, "constant": [0, 2, 3]},
        )
        for bits in (2, 4, 8)
        for zeros in ([], [codes(5, -(-3 * bits // 8))])
    ],
]


@by_kind(FLOATS)
def test_floats(kind, inputs, options):
    model, arguments = microsoft(kind, inputs, **options)
    assert_imports(without_statistics(model), arguments)


@by_kind(
    [
        ("FastGelu", halves(X, BIAS), {}),
        ("SkipLayerNormalization", halves(X, SKIP, GAMMA, BETA, BIAS), {"outputs": 4}),
        ("SkipSimplifiedLayerNormalization", halves(X * 300, SKIP, GAMMA), {}),
        ("RotaryEmbedding", [*halves(X), PLACES, *halves(*ANGLES)], {}),
    ]
)
def test_half_precision(kind, inputs, options):
    model, arguments = microsoft(kind, inputs, **options)
    assert_imports(without_statistics(model), arguments, tolerance=2e-3)


@by_kind(
    [
        ("LayerNormalization", [X, GAMMA, BETA], {"opset": 11, "epsilon": 0.1}),
        ("LayerNormalization", [X, normal(3, 8)], {"opset": 16, "axis": 1, "outputs": 3}),
        ("SimplifiedLayerNormalization", [X, GAMMA], {"opset": 14, "stash_type": 1}),
        ("SimplifiedLayerNormalization", [X, normal(3, 8)], {"opset": 21, "axis": -2}),
    ]
)
def test_norms_in_the_default_domain(kind, inputs, options):
    assert_imports(*one_node(kind, inputs, **options))


def quantized_cases(dtype):
    def coded(*shape, scale=0.037, zero=100, seed=0):
        return [codes(*shape, dtype=dtype, seed=seed), *given(scale, zero)]

    def given(scale, zero):
        return [F(scale), np.array(zero - 128 * (dtype == "int8"), dtype)]

    out, unit, image = given(0.071, 120), given(1 / 256, 0), coded(2, 3, 7, 6)
    pool = {"kernel_shape": [3, 2], "strides": [2, 2]}
    return [
        ("QLinearAdd", [*coded(4, 50), *coded(50, scale=0.0213, zero=9), *out], {}),
        ("QLinearAdd", [*coded(4, 50), *coded(4, 1), F(0.091)], {}),
        ("QLinearMul", [*coded(4, 50), *coded(4, 50, seed=1), *out], {}),
        ("QLinearSigmoid", [*coded(200), *unit], {}),
        ("QLinearLeakyRelu", [*coded(200), *out], {"alpha": 0.3}),
        ("QLinearLeakyRelu", [*coded(200)[:2], None, F(0.05), None], {}),
        ("QLinearSoftmax", [*coded(9, 4, 5), *unit], {"opset": 13}),
        ("QLinearSoftmax", [*coded(9, 4, 5), *given(1 / 200.9, 0)], {"opset": 13, "axis": 1}),
        ("QLinearSoftmax", [*coded(9, 4, 5), *unit], {"opset": 11, "axis": 1}),
        ("QLinearSoftmax", [*coded(9, 4, 5), *unit], {"opset": 11}),
        ("QLinearAveragePool", [*image, *out], {**pool, "pads": [1, 1, 1, 0]}),
        (
            "QLinearAveragePool",
            [*image, *out],
            {**pool, "pads": [1, 1, 1, 0], "count_include_pad": 1},
        ),
        (
            "QLinearAveragePool",
            [*image, *out],
            {**pool, "auto_pad": "SAME_LOWER", "channels_last": 1},
        ),
        ("QLinearAveragePool", [*coded(2, 3, 8, 7), *out], {**pool, "ceil_mode": 1}),
        ("QLinearGlobalAveragePool", [*image, *out], {}),
        ("QLinearGlobalAveragePool", [*image, *out], {"channels_last": 1}),
        (
            "QLinearConcat",
            [*out, *coded(9, 4), codes(9, 2, dtype=dtype), *out],
            {"axis": -1, "constant": [0, 1, 6, 7]},
        ),
        ("QLinearWhere", [normal(9, 4) > 0, *coded(9, 4), *coded(4, zero=9), *out], {}),
        (
            "QGemm",
            [*coded(30, 8), WEIGHTS, COLUMN_SCALES, S([0] * 5), codes(5, dtype="int32"), *out],
            {"alpha": 0.7},
        ),
    ]


@by_kind([*quantized_cases("uint8"), *quantized_cases("int8")])
def test_integers(kind, inputs, options):
    """Float32 in another order may take a value that is almost a tie to the other side."""
    attributes = {name: value for name, value in options.items() if name != "opset"}
    model, arguments = microsoft(kind, inputs, **attributes)
    if "opset" in options:
        model.graph.node[0].attribute.add(name="opset", i=options["opset"], type="INT")
    found = relaylite.compile(relaylite.from_onnx(model), opt_level=0)(arguments)
    expected = reference(model, arguments)
    assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
    steps = np.abs(found.astype(int) - expected)
    assert steps.max() <= 1
    assert steps.mean() <= 0.02


@pytest.mark.parametrize(
    ("kind", "inputs", "options", "message"),
    [
        ("NoSuchThing", [X], {}, "this operator is not supported"),
        ("Gelu", [X], {"approximate": "tanh"}, "approximate: this attribute is not supported"),
        ("FusedGemm", GEMM, {"activation": "Mish"}, "activation: Mish with 0 parameters"),
        ("FusedConv", [IMAGE, KERNEL], {"activation": "Clip"}, "Clip with 0 parameters"),
        ("SkipLayerNormalization", [X, SKIP, GAMMA], {"outputs": 2}, "its output 1 is not"),
        ("EmbedLayerNormalization", [IDS, SEGMENTS, *TABLES], {}, "the input gamma is missing"),
        ("RotaryEmbedding", [X, PLACES, *ANGLES], {"scale": 2.0}, "scale: expected 1"),
        ("RotaryEmbedding", [X, PLACES, *ANGLES], {"is_packed_batching": 1}, "is_packed_batching"),
        ("RotaryEmbedding", [X, PLACES, *HALF_ANGLES], {"num_heads": 1}, "expected a width of 4"),
        (
            "QLinearAveragePool",
            [codes(1, 1, 5), F(1), U(0), F(1)],
            {"kernel_shape": [2], "ceil_mode": 1, "count_include_pad": 1},
            "ceil_mode together with",
        ),
        (
            "DynamicQuantizeLSTM",
            [*LSTM[:4], np.int32([4, 2])],
            {},
            "sequence_lens is not supported",
        ),
        ("QLinearAdd", [codes(3), F(1), U(0), codes(3), F(1)], {}, "y_scale is missing"),
        (
            "GatherBlockQuantized",
            [codes(5, 8), ints(0), normal(1, 8)],
            {"quantize_axis": 0},
            "last",
        ),
    ],
)
def test_refusals(kind, inputs, options, message):
    [found] = refusals(microsoft(kind, inputs, **options)[0])
    assert found.startswith(f"cannot import com.microsoft.{kind}: ")
    assert message in found


@pytest.mark.parametrize("positions", [PLACES - 1, PLACES + 1, PLACES[:, :1]])
def test_a_token_without_a_position_in_the_table_is_an_error(positions):
    model, arguments = microsoft("RotaryEmbedding", [X, PLACES, *ANGLES], open_sizes={1: "bn"})
    executable = relaylite.compile(relaylite.from_onnx(model), opt_level=0)
    assert_same(executable(arguments), reference(model, arguments), 1e-5)
    with pytest.raises(relaylite.Error):
        executable({**arguments, "in1": positions})
