"""External data, and the commands that read and write models."""

import sys

import numpy as np
import pytest

import relaylite
from relaylite.cli import main
from tests.onnx.models import one_node, onnx, reference, refusals
from tests.support import assert_same, normal

X, W = normal(2, 5), normal(5, 4)


@pytest.fixture
def model():
    return one_node("MatMul", [X, W], constant=[1], open_axes=[0])[0]


@pytest.fixture
def folder(tmp_path, monkeypatch, model):
    (tmp_path / "here").mkdir()
    monkeypatch.chdir(tmp_path / "here")
    onnx.save(model, "m.onnx")
    np.save("x.npy", X)
    return tmp_path / "here"


def with_external(model, path, **entries):
    [weight] = model.graph.initializer
    weight.ClearField("raw_data")
    weight.data_location = onnx.TensorProto.EXTERNAL
    for key, value in entries.items():
        weight.external_data.add(key=key, value=str(value))
    path.write_bytes(model.SerializeToString())
    return path


def assert_multiplies(source):
    assert_same(relaylite.compile(relaylite.from_onnx(source), opt_level=0)(X), X @ W, 1e-6)


def test_external_data_is_read_from_beside_the_model(model, tmp_path):
    (tmp_path / "parts").mkdir()
    (tmp_path / "parts/w.bin").write_bytes(b"abc" + W.tobytes() + b"more")
    assert_multiplies(with_external(model, tmp_path / "m.onnx", location="parts/w.bin", offset=3))
    assert "give the model's path" in refusals(model)[0]


def test_a_download_cache_links_both_files_into_one_store(model, folder):
    (store := folder.parent / "store").mkdir()
    (store / "2").write_bytes(W.tobytes())
    (folder / "linked.onnx").symlink_to(with_external(model, store / "1", location="w.bin"))
    (folder / "w.bin").symlink_to(store / "2")
    assert_multiplies(folder / "linked.onnx")


@pytest.mark.parametrize(
    ("entries", "message"),
    [
        ({"location": "../outside.bin"}, "outside the model's folder"),
        ({"location": "PARENT/outside.bin"}, "outside the model's folder"),
        ({"location": "link.bin"}, "outside the model's folder"),
        ({"location": "up/outside.bin"}, "outside the model's folder"),
        ({"location": "absent.bin"}, "no such file"),
        ({"location": ""}, "no such file"),
        ({"location": "w\0.bin"}, "damaged"),
        ({"location": "w.bin", "offset": 4}, "cut short"),
        ({"location": "w.bin", "offset": -1}, "an offset of 0 or more"),
        ({"location": "w.bin", "length": 4}, "expected 80 bytes"),
    ],
)
def test_external_data_that_is_refused(model, folder, entries, message):
    for path in (folder / "w.bin", folder.parent / "outside.bin"):
        path.write_bytes(W.tobytes())
    (folder / "link.bin").symlink_to(folder.parent / "outside.bin")
    (folder / "up").symlink_to(folder.parent)
    location = entries["location"].replace("PARENT", str(folder.parent))
    [found] = refusals(with_external(model, folder / "m.onnx", **entries | {"location": location}))
    assert "MatMul: the initializer 'in1'" in found
    assert message in found


def run(file):
    assert main(["run", file, "-O0", "--input", "in0=x.npy", "--output", "y.npz"]) == 0
    return np.load("y.npz")["out.0"]


def test_there_and_back_again(folder, capsys):
    assert main(["import", "m.onnx", "-o", "m.rly"]) == 0
    assert "%in1: Tensor[(5, 4), float32]" in (folder / "m.rly").read_text()
    assert_same(relaylite.load_params("m.safetensors")["in1"], W)
    assert_same(run("m.rly"), X @ W, 1e-6)
    assert main(["export", "m.rly", "-o", "again.onnx"]) == 0
    assert capsys.readouterr().err.count("using the weights in m.safetensors") == 2
    assert_same(reference(onnx.load("again.onnx"), {"in0": X}), X @ W, 1e-6)


def test_commands_take_a_model(folder, capsys):
    assert_same(run("m.onnx"), X @ W, 1e-6)
    assert main(["check", "m.onnx"]) == main(["passes", "m.onnx"]) == 0
    assert "nn.matmul" in capsys.readouterr().out


def test_weights_of_another_model_are_not_overwritten(folder, capsys):
    (folder / "m.safetensors").write_bytes(b"someone else's")
    assert main(["import", "m.onnx", "-o", "m.rly"]) == 1
    assert "m.safetensors exists" in capsys.readouterr().err
    assert (folder / "m.safetensors").read_bytes() == b"someone else's"
    assert not (folder / "m.rly").exists()


def test_weights_of_an_earlier_import_are_replaced(folder):
    assert main(["import", "m.onnx", "-o", "m.rly"]) == 0
    onnx.save(one_node("MatMul", [X, W])[0], "m.onnx")
    assert main(["import", "m.onnx", "-o", "m.rly"]) == 0
    assert relaylite.load_params("m.safetensors") == {}


def test_weights_that_a_model_cannot_hold_go_beside_it(folder, monkeypatch):
    monkeypatch.setattr("relaylite.onnx.files._MOST_INSIDE", 0)
    monkeypatch.setattr("relaylite.onnx.files._LEAST_OUTSIDE", 0)
    assert main(["export", "m.onnx", "-o", "large.onnx"]) == 0
    assert (folder / "large.onnx.data").read_bytes() == W.tobytes()
    assert_same(reference(onnx.load("large.onnx"), {"in0": X}), X @ W, 1e-6)


def test_a_failure_writes_nothing(folder):
    onnx.save(one_node("Det", [X])[0], "bad.onnx")
    (folder / "bad.rly").write_text("def @main(%x: int32) { ref_read(ref(%x)) }")
    before = set(folder.iterdir())
    assert main(["import", "bad.onnx", "-o", "new.rly"]) == 1
    assert main(["export", "bad.rly", "-o", "new.onnx"]) == 1
    assert main(["import", "m.onnx", "-o", "m.onnx"]) == 2
    assert set(folder.iterdir()) == before


def test_without_the_extra(folder, monkeypatch, capsys):
    for name in [name for name in sys.modules if name.startswith("relaylite.onnx")]:
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.setitem(sys.modules, "onnx", None)
    assert main(["check", "m.onnx"]) == 1
    assert "pip install 'relaylite[onnx]'" in capsys.readouterr().err
