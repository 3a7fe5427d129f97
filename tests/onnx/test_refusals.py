"""What cannot be imported is listed, and a damaged model is an Error and never a crash."""

import random

import numpy as np
import pytest

import relaylite
from tests.onnx.models import ints, one_node, onnx, parsed, refusals
from tests.onnx.test_graphs import HEADS, LOOP
from tests.onnx.test_operators import DRAWS
from tests.support import normal


def test_all_refusals_come_in_one_error():
    model = parsed("""
    g (float[2, 2] x, string[1] text, float16[1] h, float[2, 2] unused) => (a, b, c, d, e, f) {
      [first] a = Det(x)
      [second] square = Det(a)
      [cast] b = Cast<to = 17>(square)
      [pad] c = Pad<mode = "mirror">(square, square)
      [words] d = Identity(text)
      [custom] e = local.Fused(h)
      [branch] f = If(square) <then_branch = t () => (r) { [inner] r = MaxUnpool(x, x) },
                               else_branch = e () => (s) { s = Neg(x) }>
      [dead] nothing = Det(unused)
    }""")
    assert refusals(model) == [
        "cannot import Det: this operator is not supported (nodes 'first', 'second')",
        "cannot import Cast: to: the dtype float8e4m3fn is not supported (node 'cast')",
        "cannot import Pad: mode: expected "
        '"constant" or "reflect" or "edge" or "wrap", found "mirror" (node \'pad\')',
        "cannot import Identity: the input 'text': the dtype string is not supported "
        "(node 'words')",
        "cannot import local.Fused: this operator is not supported (node 'custom')",
        "cannot import MaxUnpool: this operator is not supported (node 'inner')",
    ]


def test_a_refusal_does_not_hide_those_after_it():
    model = parsed("""
    g (float[1, 1, 3, 3] x) => (y, where) {
      [first] refused = Det(x)
      [pool] y, where = MaxPool<kernel_shape = [2, 2]>(refused)
    }""")
    assert (
        refusals(model)[1] == "cannot import MaxPool: its output 1 is not supported (node 'pool')"
    )


IMAGE = normal(1, 2, 4, 4)


def test_what_a_definition_lacks_is_put_down_to_its_operator(monkeypatch):
    from relaylite.onnx.importing.graphs import RULES

    monkeypatch.delitem(RULES, "Exp")
    assert "Exp in its definition" in refusals(one_node("Selu", [IMAGE])[0])[0]


@pytest.mark.parametrize(
    ("kind", "inputs", "options", "message"),
    [
        ("Relu", [IMAGE], {"alpha": 1.0}, "alpha: ONNX has no such attribute"),
        ("Selu", [IMAGE], {"beta": 1.0}, "beta: ONNX has no such attribute"),
        ("Selu", [IMAGE], {"alpha": "big"}, "alpha is missing, or of the wrong kind"),
        ("Concat", [IMAGE], {}, "the attribute axis is missing"),
        ("Concat", [IMAGE], {"axis": 4}, "expected an axis from -4 to 3"),
        ("Add", [IMAGE, None], {}, "the input rhs is missing"),
        ("Add", [IMAGE, normal(3)], {}, "expected shapes that broadcast"),
        ("Cast", [IMAGE], {"opset": 5, "to": "FLOAT"}, "its form in opset 1 is not supported"),
        ("Gelu", [IMAGE], {}, "opset 18 has no such operator"),
        ("Relu", [IMAGE], {"opset": 999}, "opset 999 is newer"),
        ("Squeeze", [IMAGE], {"open_axes": [0]}, "they decide the rank"),
        ("LRN", [IMAGE], {"size": 2}, "odd number"),
        ("Dropout", [IMAGE, None, np.array(True)], {}, "training_mode has to be a constant"),
        ("Multinomial", [IMAGE], {}, "expected a matrix"),
        ("RandomNormalLike", [IMAGE], {"seed": np.inf}, "seed: expected a finite number"),
        ("Resize", [ints(1, 2), None, None, ints(3)], {"mode": "linear"}, "integers"),
        ("Gemm", [ints([1]), ints([1])], {"alpha": 0.5}, "0.5 is not a number of the dtype int64"),
        ("ConstantOfShape", [ints(2**20, 2**20, -1)], {"constant": [0]}, "expected 0 or more"),
    ],
)
def test_one_node(kind, inputs, options, message):
    [found] = refusals(one_node(kind, inputs, **options)[0])
    assert found.startswith(f"cannot import {kind}: ")
    assert found.endswith("(node for 'out0')")
    assert message in found


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("g (float[] x) => (y) { y = Neg(x) }", "its rank has to be declared"),
        ("g (float[1] x) => (y) { y = Neg(z)  z = Neg(x) }", "nothing before its use gives it"),
        ("g (float[1] x) => (y) { z = Neg(x) }", "the value 'y'"),
        ("g (float[1] x) => (int64[1] y) { y = Neg(x) }", "declares another dtype"),
        ("g (float[1] x) => (y) { y = SequenceConstruct(x) }", "'y' is a sequence"),
        ("g (float[1] x, seq(float[1]) s) => (y) { y = Neg(x) }", "only tensors are supported"),
        (
            """g (bool c, float[1] x) => (y) { y = If(c) <
            then_branch = t () => (a) { a = Neg(x) },
            else_branch = e () => (b) { b = Size(x) }> }""",
            "the branches have to agree in rank and dtype",
        ),
    ],
)
def test_one_graph(text, message):
    [found] = refusals(parsed(text))
    assert message in found


def test_a_function_that_calls_itself():
    again = '<domain: "local", opset_import: ["local" : 1]> F (x) => (y) { y = local.F(x) }'
    [found] = refusals(parsed("g (float x) => (y) { y = local.F(x) }", functions=again))
    assert "100 levels" in found


def test_what_is_not_a_model(tmp_path):
    (tmp_path / "text.onnx").write_text("def @main() { 1 }")
    (tmp_path / "empty.onnx").touch()
    assert "not an ONNX model" in refusals(tmp_path / "text.onnx")[0]
    assert "no graph" in refusals(tmp_path / "empty.onnx")[0]
    assert "No such file" in refusals(tmp_path / "absent.onnx")[0]
    assert "expected a file's path or a ModelProto, found int" in refusals(3)[0]


def damaged(seed):
    """A model with some bytes changed, or None if protobuf already refuses it."""
    rng = random.Random(seed)
    if rng.random() < 0.2:
        model = parsed(rng.choice([HEADS, LOOP.replace("COUNT", "most")]))
    else:
        model, _ = rng.choice(list(DRAWS.values()))(rng)
    data = bytearray(model.SerializeToString())
    for _ in range(rng.randint(1, 2)):
        at = rng.randrange(len(data) if rng.random() < 0.5 else min(len(data), 200))
        data[at] = rng.choice([0, 1, 2, 7, 255, data[at] ^ 1, rng.randrange(256)])
    try:
        return onnx.ModelProto.FromString(bytes(data))
    except Exception:
        return None


@pytest.mark.slow
def test_damaged_models():
    outcomes = set()
    for model in filter(None, map(damaged, range(600))):
        try:
            relaylite.parse(str(relaylite.from_onnx(model)))
            outcomes.add("imported")
        except relaylite.Error:
            outcomes.add("refused")
    assert outcomes == {"imported", "refused"}
