"""Operators in their forms from before opset 11."""

import numpy as np
import pytest

import relaylite
from tests.onnx.models import (
    assert_imports,
    by_kind,
    ints,
    one_node,
    onnx,
    parsed,
    reference,
    refusals,
)
from tests.support import assert_same, normal

F = np.float32
X, MATRIX = normal(2, 3, 5, 7), normal(4, 6)
STATISTICS = [normal(3), normal(3, seed=1), normal(3, seed=2), np.abs(normal(3))]
BOXES = [np.abs(normal(1, 6, 4)), normal(1, 2, 6), ints(3), F([0.2])]
SCALES = [[1, 1, 2, 3], [1, 1, 1.5, 2.6], [1, 1, 0.6, 0.5], [1, 1, 0.75, 1.7]]
POOL = {"kernel_shape": [3, 2], "strides": [2, 2], "pads": [1, 0, 1, 1]}
REDUCTIONS = "L1 L2 LogSum LogSumExp Max Mean Min Prod Sum SumSquare".split()  # noqa: SIM905


@by_kind(
    [
        *[(kind, [X], {"opset": 7, "axis": 2, "keepdims": 0}) for kind in ("ArgMax", "ArgMin")],
        *[(f"Reduce{kind}", [np.abs(X)], {"opset": 9, "axes": [1, 3]}) for kind in REDUCTIONS],
        *[(kind, [X], {"opset": 9}) for kind in ("Softmax", "LogSoftmax", "Hardmax", "Flatten")],
        *[
            (kind, [X, X[::-1]], {"opset": 7})
            for kind in ("Max", "Min", "Sum", "Mean", "Less", "Greater")
        ],
        *[(kind, [X], {"opset": 7, **POOL}) for kind in ("MaxPool", "AveragePool", "LpPool")],
        *[
            (kind, [X], {"opset": 10, "ceil_mode": 1, **POOL})
            for kind in ("MaxPool", "AveragePool")
        ],
        ("BatchNormalization", [X, *STATISTICS], {"opset": 7, "spatial": 1, "epsilon": 0.1}),
        (
            "BatchNormalization",
            [X, *np.abs(normal(4, 3, 5, 7))],
            {"opset": 8, "spatial": 0, "open_axes": [0]},
        ),
        ("Cast", [X * 9], {"opset": 7, "to": onnx.TensorProto.INT32}),
        ("Clip", [X], {"opset": 7, "min": -0.5, "max": 0.25}),
        ("Clip", [F([-np.inf, 1, np.inf])], {"opset": 10, "min": 0.0}),
        ("Compress", [X, np.array([True, False, True])], {"opset": 9, "axis": 1}),
        ("Concat", [X, X], {"opset": 7, "axis": 2}),
        ("Conv", [X, normal(4, 3, 3, 2), normal(4)], {"opset": 7, **POOL}),
        (
            "Conv",
            [X, normal(4, 3, 2, 2)],
            {"opset": 10, "auto_pad": "SAME_LOWER", "strides": [2, 3]},
        ),
        (
            "ConvTranspose",
            [X, normal(3, 2, 3, 3)],
            {"opset": 9, "auto_pad": "SAME_UPPER", "strides": [2, 2]},
        ),
        (
            "ConvTranspose",
            [X, normal(3, 2, 3, 3)],
            {"opset": 9, "output_shape": [10, 14], "strides": [2, 2]},
        ),
        ("DepthToSpace", [normal(1, 8, 2, 3)], {"opset": 9, "blocksize": 2}),
        ("Dropout", [X], {"opset": 7, "ratio": 0.3}),
        ("Equal", [ints(1, 2), ints([1], [2])], {"opset": 7}),
        ("Gather", [X, ints(2, -1)], {"opset": 7, "axis": 1}),
        ("Gemm", [MATRIX, MATRIX, normal(4)], {"opset": 7, "transB": 1, "beta": 0.5}),
        ("MatMul", [X, normal(7, 2)], {"opset": 7}),
        ("NonMaxSuppression", BOXES, {"opset": 10}),
        ("OneHot", [ints(0, 2, -1, 5), ints(3), F([0, 1])], {"opset": 9}),
        (
            "Pad",
            [X.astype("float64")],
            {"opset": 7, "pads": [0, 0, 1, -1, 0, 1, 2, 0], "value": 1.5},
        ),
        ("Pad", [X], {"opset": 10, "pads": [0, 0, 1, 2] * 2, "mode": "reflect"}),
        ("PRelu", [X, normal(7)], {"opset": 7}),
        ("Reshape", [X], {"opset": 4, "shape": [0, -1], "open_axes": [0]}),
        ("Scatter", [MATRIX, ints([1, 0]), F([[5, 6]])], {"opset": 9, "axis": 1}),
        (
            "Slice",
            [X],
            {"opset": 9, "starts": [1, -3], "ends": [2**62, -1], "axes": [3, 2], "open_axes": [2]},
        ),
        ("Slice", [X], {"opset": 7, "starts": [1], "ends": [2]}),
        ("Slice", [X, ints(-1), ints(0), ints(3), ints(-2)], {"opset": 10}),
        ("Split", [X], {"opset": 7, "axis": 2, "split": [2, 3], "outputs": 2}),
        ("Squeeze", [X[:1]], {"opset": 7, "axes": [0]}),
        ("TopK", [X], {"opset": 9, "k": 2, "axis": 2, "outputs": 2}),
        ("TopK", [X, ints(3)], {"opset": 10, "outputs": 2}),
        ("Unsqueeze", [X], {"opset": 7, "axes": [0, 3]}),
        *[
            case
            for mode in ("nearest", "linear")
            for case in [
                ("Upsample", [X], {"opset": 7, "mode": mode, "scales": [1.0, 1.0, 2.0, 1.5]}),
                *[
                    ("Upsample", [X, F(s)], {"opset": 9, "mode": mode, "constant": [1]})
                    for s in SCALES[:2]
                ],
                *[
                    ("Resize", [X, F(s)], {"opset": 10, "mode": mode, "constant": [1]})
                    for s in SCALES
                ],
                ("Resize", [X, F(SCALES[3])], {"opset": 10, "mode": mode}),
            ]
        ],
    ]
)
def test_against_onnx_runtime(kind, inputs, options):
    assert_imports(*one_node(kind, inputs, **options))


CHANNELS = STATISTICS[0][:, None, None]


@pytest.mark.parametrize(
    ("kind", "inputs", "options", "later"),
    [
        *[
            (kind, [X, STATISTICS[0]], {"opset": 6, "broadcast": 1, "axis": 1}, [X, CHANNELS])
            for kind in ("Add", "Sub", "Mul", "Div", "Greater", "Less")
        ],
        # A size that would also fit the last axis.
        (
            "Add",
            [X[..., :3], STATISTICS[0]],
            {"opset": 6, "broadcast": 1, "axis": 1},
            [X[..., :3], CHANNELS],
        ),
        ("Pow", [np.abs(X), normal(7)], {"opset": 6, "broadcast": 1, "open_axes": [0]}, None),
        ("PRelu", [X, STATISTICS[0]], {"opset": 6}, [X, CHANNELS]),
        (
            "Gemm",
            [MATRIX, MATRIX.T, normal(4)],
            {"opset": 6, "broadcast": 1, "open_axes": [0]},
            None,
        ),
        ("BatchNormalization", [X, *STATISTICS], {"opset": 6, "is_test": 1}, None),
        ("Dropout", [X], {"opset": 6, "is_test": 1}, None),
        *[
            (
                kind,
                [np.abs(X) if kind in ("Log", "Sqrt") else X],
                {"opset": 5, "consumed_inputs": [0]},
                None,
            )
            for kind in ("Relu", "LeakyRelu", "Elu", "HardSigmoid", "Sigmoid", "Log", "Sqrt")
        ],
    ],
)
def test_forms_that_onnx_runtime_lacks(kind, inputs, options, later):
    """They agree with the same operator in opset 13."""
    model, arguments = one_node(kind, inputs, **options)
    found = relaylite.compile(relaylite.from_onnx(model), opt_level=0)(arguments)
    assert_same(found, reference(*one_node(kind, later or inputs, opset=13)), 1e-5)


def test_control_flow():
    text = """
    g (bool c, int64 n, float[3, 4] x) => (a, b, d, e) {
      a = If(c) <then_branch = t () => (float[1, 4] r) { r = Slice<starts = [0], ends = [1]>(x) },
                 else_branch = f () => (float[1, 4] s) { s = Slice<starts = [2], ends = [3]>(x) }>
      b = Loop(n, c, x) <body = l (int64 i, bool go, float[3, 4] v) => (bool more, float[3, 4] w) {
        more = Identity(go)  twice = Add(v, v)  w = Clip<max = 3.0>(twice) }>
      row = ReduceSum<axes = [0], keepdims = 0>(x)
      d, e = Scan(row, x) <num_scan_inputs = 1,
        body = s (float[4] t, float[4] u) => (float[4] p, float[4] q) { p = Add(t, u)  q = Neg(p) }>
    }"""
    calls = [{"c": np.array(c), "n": np.array(2), "x": normal(3, 4)} for c in (True, False)]
    assert_imports(parsed(text, opset=9), *calls)


@pytest.mark.parametrize("external", [False, True])
def test_a_file_with_large_weights_among_its_inputs_and_another_domain(external, tmp_path):
    model = parsed(
        """g (float[2, 200] x, float[200, 100] w) => (y) {
          p = MatMul(x, w)  q = com.microsoft.Gelu(p)  r = Slice<starts = [1], ends = [9]>(w)
          s = Slice<starts = [0], ends = [1]>(q)  y = Add(r, s) }""",
        opset=9,
    )
    model.ir_version = 3
    model.opset_import.add(domain="com.microsoft", version=1)
    model.graph.initializer.append(onnx.numpy_helper.from_array(normal(200, 100), "w"))
    expected = reference(model, arguments := {"x": normal(2, 200)})
    onnx.save(model, path := tmp_path / "m.onnx", save_as_external_data=external)
    found = relaylite.compile(relaylite.from_onnx(path), opt_level=0)(arguments)
    assert_same(found, expected, 1e-5)


@pytest.mark.parametrize(
    ("kind", "inputs", "options", "message"),
    [
        ("Tile", [X, ints(2), ints(0)], {"opset": 5}, "its form in opset 1 is not supported"),
        ("Slice", [X], {"opset": 9, "starts": [0]}, "'ends' is missing"),
        ("Slice", [X], {"opset": 9, "starts": [0], "ends": [1], "axes": [7]}, "expected an axis"),
        ("TopK", [X], {"opset": 9, "k": 1.5, "outputs": 2}, "Mismatched attribute type"),
        ("Dropout", [X], {"opset": 6}, "training is not supported"),
        ("Dropout", [X], {"opset": 7, "outputs": 2}, "its output 1 is not supported"),
        ("BatchNormalization", [X, *STATISTICS], {"opset": 6}, "training is not supported"),
        ("Add", [X, MATRIX], {"opset": 6, "broadcast": 1, "axis": 3}, "2 axes do not fit"),
        ("MaxPool", [X], {"opset": 9, "ceil_mode": 1, **POOL}, "ONNX has no such attribute"),
    ],
)
def test_refusals_name_the_users_node(kind, inputs, options, message):
    [found] = refusals(one_node(kind, inputs, name="mine", **options)[0])
    assert found.startswith(f"cannot import {kind}: ")
    assert found.endswith("(node 'mine')")
    assert message in found
