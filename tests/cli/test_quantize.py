"""`relaylite quantize`."""

import io
import re
from contextlib import redirect_stderr

import numpy as np
import pytest
from safetensors.numpy import save_file

import relaylite
from tests.cli.harness import call, succeed, written
from tests.quantizing.harness import error, operators, result
from tests.support import function_of, normal

X, W = normal(4, 16), normal(16, 16)
# One large weight in each row, on an input that is always 0, leaves few steps for the others.
COARSE = np.concatenate([np.full((16, 1), 60, "float32"), W[:, 1:]], axis=1)
X[:, 0] = 0
WEIGHTS = {"w": COARSE, "v": W}
BODY = """%0 = nn.dense(%x, %v);
let %coarse = tanh(%0) * 0f + nn.dense(%x, %w);
let %fine = nn.relu(nn.matmul(%coarse, %v));
nn.dense(%fine, %v)"""
COMMAND = ("quantize", "m.rly", "--calibrate", "a.npz", "-o", "q.rly")


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    written(tmp_path, function_of(BODY, x=X, **WEIGHTS))
    save_file(WEIGHTS, "m.safetensors")
    np.savez("a.npz", x=X)
    np.savez("b.npz", x=np.concatenate([X, X / 2]))


def rows(report):
    return [line.split() for line in report.partition("\n\n")[0].splitlines()[1:]]


def test_the_report_has_each_layers_own_error_and_the_whole_one():
    report = succeed(*COMMAND).out
    assert {row[1]: row[2] for row in rows(report)} == {
        "%0": "2",
        "3:31": "3",
        "%fine": "4",
        "5:1": "5",
    }
    errors = [float(row[0].rstrip("%")) for row in rows(report)]
    assert errors == sorted(errors, reverse=True)
    assert rows(report)[0][1:] == ["3:31", "3", "nn.dense", "range", "float32"]
    alone = relaylite.parse(function_of("nn.dense(%x, %w)", x=X, w=COARSE))
    alone = relaylite.quantize(alone, [{"x": X}], params={"w": COARSE})
    assert errors[0] == pytest.approx(100 * error(result(alone, X), X @ COARSE.T), abs=0.01)
    expected = np.maximum(X @ COARSE.T @ W, 0) @ W.T
    assert f"out.0: {error(result(relaylite.load('q.rly'), X), expected):.2%}" in report


def test_the_output_runs_with_no_other_file():
    succeed(*COMMAND)
    ran = succeed("run", "q.rly", "--inputs", "a.npz", "-O0")
    assert (ran.out.splitlines()[0], ran.err) == ("out.0: Tensor[(4, 16), float32]", "")


@pytest.mark.parametrize("file", ["m.rly", "m.onnx"])
def test_keep_takes_every_name_of_the_report(file):
    if file == "m.onnx":
        pytest.importorskip("onnx")
        succeed("export", "m.rly", "-o", file)
    command = ("quantize", file, *COMMAND[2:])
    names = {row[1] for row in rows(succeed(*command).out)}
    assert len(names) == 4
    for name in names:
        assert {row[1] for row in rows(succeed(*command, "--keep", name).out)} == names - {name}
        assert operators(relaylite.load("q.rly")).count("qnn.dense") == 3


@pytest.mark.parametrize(
    "words",
    [
        "m.rly --calibrate a.npz b.npz",
        "m.rly --calibrate=a.npz b.npz --params m.safetensors",
        "--calibrate a.npz b.npz m.rly",
        "--calibrate a.npz m.rly --calibrate b.npz",
    ],
)
def test_several_files(words):
    assert "calibrated on 3 batches" in succeed("quantize", *words.split(), "-o", "q.rly").out


def test_a_long_file_for_an_open_batch_is_run_in_parts(tmp_path):
    written(tmp_path, function_of(BODY, x=X, **WEIGHTS).replace("(4, 16)", "(batch, 16)"))
    np.savez("a.npz", x=normal(5000, 16))
    assert "calibrated on 3 batches" in succeed(*COMMAND).out


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        ("m.rly -o q.rly", 2, "--calibrate"),
        ("m.rly --calibrate a.npz -o ./m.rly", 2, "would be lost"),
        ("m.rly --calibrate a.npz -o m.safetensors", 2, "expected a name such as OUT.rly"),
        ("m.rly --calibrate a.npz -o none/q.rly", 2, "there is no folder none"),
        ("m.rly --calibrate a.npz c.npz -o q.rly", 1, "cannot read c.npz"),
        ("m.rly --calibrate a.npz nan.npz -o q.rly", 1, "nan.npz: the input %x is not finite"),
        ("m.rly --calibrate empty.npz -o q.rly", 1, "there is no calibration data"),
        ("m.rly --calibrate a.npz --keep %fin -o q.rly", 1, "did you mean %fine?"),
        ("bare.rly --calibrate a.npz -o q.rly", 1, "the weights %w are not bound"),
    ],
)
def test_a_fault_writes_nothing(tmp_path, words, status, message):
    np.savez("nan.npz", x=X * np.nan)
    np.savez("empty.npz", x=X[:0])
    written(tmp_path, (tmp_path / "m.rly").read_text(), "bare.rly")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    ending = call("quantize", *words.split())
    assert (ending.status, message in ending.err) == (status, True), ending.err
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_progress_is_shown_on_a_terminal_only():
    class Terminal(io.StringIO):
        def isatty(self):
            return True

    assert succeed(*COMMAND).err == "note: using the weights in m.safetensors\n"
    with redirect_stderr(Terminal()) as terminal:
        relaylite.quantize(relaylite.load("m.rly"), [{"x": X}], params=WEIGHTS)
    assert re.fullmatch(r"\r\033\[Kcalibrating: batch 1, \d+ s\r\033\[K", terminal.getvalue())
