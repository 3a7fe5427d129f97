"""Files and the command line: names, refusals, and damage."""

import re
import sys
import warnings
from dataclasses import replace

import numpy as np
import pytest

import relaylite
from tests.cli.harness import ROOT, call, succeed
from tests.tflite.models import (
    Model,
    Tensor,
    activations,
    constant,
    imported,
    in_micro,
    ints,
    layer_tensors,
    one_node,
    refusals,
    slow,
)
from tests.tflite.networks import mobilenet, transformer, unet

importer = pytest.importorskip("relaylite.tflite.model")


@pytest.fixture
def small(tmp_path):
    """A file with a dense layer and a function, and its model."""
    model, ((data, weight, bias), out) = Model(), layer_tensors("int8", (2, 8), (20, 8))
    data.name, weight.name, bias.name = "serving_default_x:0", "net/dense/MatMul", "net/dense/bias"
    out.name = "net/dense/BiasAdd;net/dense/MatMul"
    model.add("FULLY_CONNECTED", [data, weight, bias], out, "FullyConnected")
    model.add("HARD_SWISH", [out], replace(out, name="Identity"))
    (path := tmp_path / "m.tflite").write_bytes(model.content())
    return path, model


def test_import_keeps_names(small):
    path, _ = small
    succeed("import", path, "-o", path.with_suffix(".rly"))
    text = path.with_suffix(".rly").read_text()
    for name in ("serving_default_x:0", "net/dense/MatMul", "net_dense_BiasAdd", "Identity"):
        assert f"%{name}" in text
    weights = relaylite.load_params(path.with_suffix(".safetensors"))
    assert {"net/dense/MatMul", "net/dense/bias"} <= set(weights)


def test_an_input_is_given_by_its_name(small):
    path, model = small
    executable, [x] = relaylite.compile(relaylite.from_tflite(path), opt_level=0), model.arguments()
    assert np.array_equal(executable(**{"serving_default_x:0": x}), in_micro(model, [x])[0])


def test_the_file_and_its_import_run_alike(small, tmp_path):
    (path, model), text = small, tmp_path / "m.rly"
    np.savez(tmp_path / "in.npz", **{"serving_default_x:0": model.arguments()[0]})
    succeed("import", path, "-o", text)
    for file in (path, text):
        succeed(
            "run", file, "-O0", "--inputs", tmp_path / "in.npz", "--output", tmp_path / "out.npz"
        )
        [found] = np.load(tmp_path / "out.npz").values()
        assert np.array_equal(found, in_micro(model, model.arguments())[0])


@pytest.mark.slow
def test_other_commands_take_a_model(small, tmp_path):
    path, _ = small
    assert succeed("check", path).out.endswith("ok\n")
    assert "qnn.hardswish" in succeed("passes", path, "-p", "eliminate-dead-code").out
    succeed("view", path, "-o", tmp_path / "m.dot")
    assert "qnn.dense" in (tmp_path / "m.dot").read_text()


def test_a_missing_package_is_named(small, monkeypatch):
    for name in [name for name in sys.modules if name.startswith("relaylite.tflite")]:
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.setitem(sys.modules, "tflite", None)
    ending = call("check", small[0])
    assert ending.status == 1
    assert "pip install 'relaylite[tflite]'" in ending.err


def test_the_guide_lists_the_operators():
    section = (ROOT / "docs/tflite.md").read_text().split("## Operators")[1].split("\n## ")[0]
    rows = "".join(line for line in section.splitlines() if line.startswith("|"))
    assert sorted(re.findall(r"`(\w+)`", rows)) == sorted(importer.RULES)
    assert f"these {len(importer.RULES)}" in section


def test_one_error_lists_everything():
    model = Model()
    x = model.add("SVDF", [Tensor((2, 4))], Tensor(name="first"))
    x = model.add("SVDF", [model.add("RELU", [x], Tensor())], Tensor(name="second"))
    x = model.add("Mine", [x], Tensor(name="third"))
    model.add("ADD", [x, x], Tensor(name="sum"), "Add", fused_activation_function="SIGN_BIT")
    model.add("SIN", [activations("int8", (3,))], replace(activations("int8"), name="sine"))
    model.add("RESHAPE", [Tensor((2,), "string", name="words"), ints(2)], Tensor())
    expected = [
        "SVDF: this operator is not supported (nodes for 'first', for 'second')",
        "custom 'Mine': this operator is not supported (node for 'third')",
        "ADD: fused_activation_function: expected",
        "SIN: quantized tensors are not supported (node for 'sine')",
        "the input 'words': the dtype string is not supported",
    ]
    for found, start in zip(refusals(model.content()), expected, strict=True):
        assert found.startswith(f"cannot import {start}")


INT8, UNSCALED = activations("int8", (4, 4)), Tensor((4, 4), "int8")
ONES, STATE = np.ones((4, 4)), Tensor((4, 4), extra={"isVariable": True})


@pytest.mark.parametrize(
    ("kind", "inputs", "out", "reason"),
    [
        ("ADD", [UNSCALED] * 2, UNSCALED, "int8 with no scale"),
        ("MUL", [INT8, replace(INT8, scale=0)], INT8, "int8 with no scale"),
        ("LESS", [UNSCALED] * 2, Tensor((), "bool"), "int8 with no scale"),
        ("RELU", [UNSCALED], UNSCALED, "int8 with no scale"),
        ("DEQUANTIZE", [replace(INT8, scale=0)], Tensor(), "int8 with no scale"),
        ("QUANTIZE", [Tensor((4,))], UNSCALED, "int8 with no scale"),
        ("TANH", [activations("int16", (4,))], activations("int16"), "quantized int16"),
        ("FULLY_CONNECTED", [Tensor((1, 4)), constant(ONES, "int8", 0)], Tensor(), "no scale"),
        ("FULLY_CONNECTED", [Tensor((1, 4)), constant(ONES, "uint8", 1)], Tensor(), "signed"),
        ("FULLY_CONNECTED", [INT8, constant(ONES, "int8", [1] * 4, 3)], INT8, "zero point of 0"),
        ("CONCATENATION", [INT8, replace(INT8, scale=1)], INT8, "the scale and the zero point"),
        ("REDUCE_MAX", [INT8, ints(0)], replace(INT8, zero=1), "the scale and the zero point"),
        ("MEAN", [INT8, Tensor((1,), "int32")], INT8, "has to be a constant"),
        ("SLICE", [INT8, ints(0, 3), ints(4, 2)], INT8, "does not lie within axis 1"),
        ("PAD", [INT8, ints([0, 0], [0, -1])], INT8, "of 0 or more"),
        ("TANH", [STATE], Tensor(), "state that lasts"),
        ("EXP", [Tensor((4,))], Tensor((), "int32"), "int32"),
    ],
)
def test_refusal(kind, inputs, out, reason):
    [message] = refusals(one_node(kind, inputs, replace(out)).content())
    assert reason in message


def test_an_error_at_run_time_quotes_the_node():
    inputs = [constant(ONES, "float32"), Tensor((1,), "int32", name="ids")]
    model = one_node("GATHER", inputs, Tensor(name="rows"), "Gather")
    with pytest.raises(relaylite.Error, match=re.escape("rows = GATHER(t0, ids)")):
        relaylite.compile(imported(model.content()), opt_level=0)(np.int32([4]))


def damaged(content, count, seed):
    """Cut short, or with a few bytes changed."""
    random = np.random.default_rng(seed)
    for turn in range(count):
        data = np.frombuffer(content, "uint8").copy()
        places = random.integers(len(data), size=1 + turn % 3)
        data[places] ^= random.choice(np.uint8([1, 2, 4, 128, 255]), len(places))
        yield data[: places[0] if turn % 10 == 0 else None].tobytes()


def outcome(content, arguments):
    try:
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            relaylite.compile(imported(content), opt_level=0)(*arguments)
    except relaylite.Error:
        return "error"
    return "success"


def test_a_small_damaged_file_is_an_error_or_a_model(small):
    path, model = small
    outcomes = {outcome(data, model.arguments()) for data in damaged(path.read_bytes(), 60, 0)}
    assert outcomes == {"error", "success"}


@pytest.mark.parametrize("network", [slow(mobilenet), slow(unet), slow(transformer)])
def test_a_damaged_network_is_an_error_or_a_model(network):
    model = network("int8")
    outcomes = {outcome(data, model.arguments()) for data in damaged(model.content(), 30, 0)}
    assert outcomes == {"error", "success"}


def calls_to_import(count, folder):
    model, x, calls = Model(), activations("int8", (1, 20)), [0]
    for turn in range(count):
        inputs = [x, replace(constant(np.full(20, turn % 100), "int8", 0.1), name="weight")]
        x = model.add("ADD", inputs, replace(activations("int8"), name="sum"), "Add")
    (path := folder / "m.tflite").write_bytes(model.content())
    sys.setprofile(lambda *_: calls.__setitem__(0, calls[0] + 1))
    try:
        importer.import_model(path).apart()
    finally:
        sys.setprofile(None)
    return calls[0]


@pytest.mark.slow
def test_the_work_of_importing_is_linear(tmp_path):
    calls_to_import(1, tmp_path)  # the first also loads modules
    assert calls_to_import(200, tmp_path) < 4.05 * calls_to_import(50, tmp_path)
