"""Large tensors go from a model's file to a store, and never through protobuf."""

import io
import os
import pickle
import random

import numpy as np
import pytest

import relaylite
from tests.onnx.models import one_node, onnx, parsed, refusals
from tests.support import assert_same, normal

pytestmark = pytest.mark.usefixtures("stored")

X, W = normal(2, 5), normal(5, 4)
NESTED = """
g (float[2, 5] x, bool c) => (float[2, 4] y) <float[1] w = {0}> {
  y = If(c) <
    then_branch = t () => (float[2, 4] a) { k = Constant<value = float[1] {0}>() a = MatMul(x, k) },
    else_branch = e () => (float[2, 4] b) <float[1] v = {0}> { s = Add(v, w) b = MatMul(x, s) }
  >
}"""


@pytest.fixture
def model():
    return one_node("MatMul", [X, W], constant=[1], open_axes=[0])[0]


@pytest.fixture
def nested():
    model = parsed(NESTED)
    then, otherwise = (attribute.g for attribute in model.graph.node[0].attribute)
    tensors = [model.graph.initializer[0], then.node[0].attribute[0].t, otherwise.initializer[0]]
    for factor, tensor in enumerate(tensors, 1):
        tensor.CopyFrom(onnx.numpy_helper.from_array(factor * W, tensor.name))
    return model


def outline_of(data):
    from relaylite.onnx.importing.outline import Outline

    return Outline(io.BytesIO(data))


def outcome(source):
    try:
        return relaylite.to_text(relaylite.from_onnx(source))
    except relaylite.Error as error:
        return [diagnostic.message for diagnostic in error.diagnostics]


def test_initializers_and_constants_are_left_out_at_any_depth(nested, tmp_path):
    outline = outline_of(data := nested.SerializeToString())
    found = {data[span.start : span.stop] for span in outline.spans.values()}
    assert found == {(factor * W).tobytes() for factor in (1, 2, 3)}
    assert not any(tensor in outline.data for tensor in found)
    (tmp_path / "m.onnx").write_bytes(data)
    executable = relaylite.compile(relaylite.from_onnx(tmp_path / "m.onnx"), opt_level=0)
    assert_same(executable(X, True), X @ (2 * W), 1e-5)
    assert_same(executable(X, False), X @ (4 * W), 1e-5)


@pytest.mark.parametrize("external", [False, True])
@pytest.mark.parametrize("size", [0, 4096, None], ids=["truncated", "overwritten", "deleted"])
def test_a_module_outlives_its_files(model, tmp_path, external, size):
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=external, size_threshold=0)
    module = relaylite.from_onnx(tmp_path / "m.onnx")
    for path in tmp_path.iterdir():
        path.unlink() if size is None else path.write_bytes(bytes(size))
    for found in (module, pickle.loads(pickle.dumps(module))):
        assert_same(relaylite.compile(found, opt_level=1)(X), X @ W, 1e-5)


@pytest.mark.usefixtures("c_compiler")
def test_an_executable_plans_again_and_pickles_after_packing(model):
    executable = relaylite.compile(relaylite.from_onnx(model))
    for x in (X, X[:1], normal(70, 5)):
        assert_same(executable(x), x @ W, 1e-5)
    assert_same(pickle.loads(pickle.dumps(executable))(X), X @ W, 1e-5)


def test_a_model_from_a_pipe(model):
    reader, writer = os.pipe()
    with open(reader, "rb"):
        with open(writer, "wb") as pipe:
            pipe.write(model.SerializeToString())
        assert outcome(f"/dev/fd/{reader}") == outcome(model)


def test_raw_data_of_the_wrong_size(model, tmp_path):
    model.graph.initializer[0].dims[0] = 2**40
    onnx.save(model, tmp_path / "m.onnx")
    assert "cannot take 80 bytes" in refusals(tmp_path / "m.onnx")[0]


def test_raw_data_is_no_way_around_the_rules_for_external_data(model, tmp_path):
    [weight] = model.graph.initializer
    weight.data_location = onnx.TensorProto.EXTERNAL
    weight.external_data.add(key="location", value="../outside.bin")
    (tmp_path / "m.onnx").write_bytes(model.SerializeToString())
    assert "outside the model's folder" in refusals(tmp_path / "m.onnx")[0]


@pytest.mark.parametrize("bound", ["_MOST_FIELDS", "_MOST_DEPTH"])
def test_what_lies_past_a_bound_is_left_to_protobuf(nested, tmp_path, monkeypatch, bound):
    monkeypatch.setattr(f"relaylite.onnx.importing.outline.{bound}", 4)
    onnx.save(nested, tmp_path / "m.onnx")
    assert len(outline_of(nested.SerializeToString()).spans) < 3
    assert outcome(tmp_path / "m.onnx") == outcome(nested)


def test_a_damaged_file_means_what_it_means_to_protobuf(nested, tmp_path):
    from google.protobuf.message import DecodeError

    data, rng, path = nested.SerializeToString(), random.Random(0), tmp_path / "m.onnx"
    unreadable = 0
    for turn in range(400):
        at = rng.randrange(len(data))
        damaged = data[:at] + (rng.randbytes(1) + data[at + 1 :] if turn % 4 else b"")
        path.write_bytes(damaged)
        try:
            expected = outcome(onnx.ModelProto.FromString(damaged))
        except DecodeError:
            expected = [f"cannot read {path}: it is not an ONNX model, or is damaged"]
            unreadable += 1
        if "no graph with named outputs" in expected[0]:
            expected = [expected[0].replace("the model", str(path))]
        assert outcome(path) == expected
    assert 100 < unreadable < 300


def test_the_last_of_two_raw_data_counts(model, tmp_path):
    [weight] = model.graph.initializer
    tensor = weight.SerializeToString() + b"\x4a\x50" + np.ones_like(W).tobytes()
    model.graph.ClearField("initializer")
    lengths = [bytes([size % 128 + 128, size // 128]) for size in (len(tensor) + 3, len(tensor))]
    more = b"\x3a" + lengths[0] + b"\x2a" + lengths[1] + tensor  # merged into the first graph
    (tmp_path / "m.onnx").write_bytes(model.SerializeToString() + more)
    executable = relaylite.compile(relaylite.from_onnx(tmp_path / "m.onnx"), opt_level=0)
    assert_same(executable(X), X @ np.ones_like(W), 1e-5)
