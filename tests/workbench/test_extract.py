"""`extract`, and `view --from --to`."""

import numpy as np
import pytest

import relaylite
from tests.cli.harness import call, succeed, written
from tests.support import assert_same, checked
from tests.workbench.programs import LAYERED, LAYERED_VALUES, LOOP, PARTITIONED, W, X


def part(text, outputs, inputs=()):
    """By way of its text, as a user would hand it on."""
    module = relaylite.extract(relaylite.parse(text), outputs, inputs=inputs)
    return relaylite.compile(relaylite.parse(str(module)), opt_level=0), str(module)


@pytest.mark.parametrize(
    ("outputs", "inputs", "given", "expected"),
    [
        (["%act"], [], ["x", "w"], "act"),
        (["net/fc"], ["%10"], ["10"], "11"),
        (["14"], ["12.1"], ["13"], "14"),
        (["12.0"], ["net/act"], ["act"], "12.0"),
        (["out.0"], ["14", "11"], ["14", "11"], "out.0"),
        ("10", ["w"], ["w", "x"], "10"),
        (["11"], ["11"], ["11"], "11"),
    ],
)
def test_the_part_between_values(outputs, inputs, given, expected):
    exe, _ = part(LAYERED, outputs, inputs)
    assert_same(exe(*[LAYERED_VALUES[key] for key in given]), LAYERED_VALUES[expected], 1e-6)


def test_several_outputs_and_an_input_by_its_old_name():
    exe, text = part(LAYERED, ["14", "act"], ["11"])
    assert "%v11: Tensor[(2, 4), float32]" in text
    assert "nn.dense" not in text
    assert_same(
        exe({"11": LAYERED_VALUES["11"]}), (LAYERED_VALUES["14"], LAYERED_VALUES["act"]), 1e-6
    )


def test_a_function_stays_whole_unless_the_cut_goes_through_it():
    assert 'Compiler="npu"' in part(PARTITIONED, ["1"])[1]
    assert "@npu_0" not in part(PARTITIONED, ["1"], ["0"])[1]
    exe, text = part(PARTITIONED, ["4"])
    assert ("Composite" in text, "Compiler" in text) == (True, False)
    assert_same(exe(X, W), -X @ W.T, 1e-6)
    assert_same(part(PARTITIONED, ["1"], ["2"])[0](X), np.abs(np.sin(-X)), 1e-6)


def test_a_value_in_a_loop_takes_the_parameters_of_that():
    assert part(LOOP, ["0"])[0](y=4) == 8


def test_earlier_writes_come_along():
    text = """def @main(%x: float32) {
      let %r = ref(%x); ref_write(%r, %x * 3f); let %seen = ref_read(%r);
      ref_write(%r, 0f); %seen + ref_read(%r)
    }"""
    assert part(text, ["seen"])[0](2) == 6


@pytest.mark.parametrize(
    ("text", "outputs", "inputs", "message"),
    [
        (LAYERED, ["10"], ["act"], "the outputs do not depend on it"),
        (LAYERED, ["act"], ["10", "%10"], "given twice"),
        (LAYERED, [], [], "at least one value"),
        (LAYERED, [10], [], "expected names such as"),
        (LOOP, ["out.0"], ["f"], "only tensors and tuples"),
    ],
)
def test_refusals(text, outputs, inputs, message):
    with pytest.raises(relaylite.Error, match=message):
        relaylite.extract(checked(text), outputs, inputs=inputs)


def test_the_command_keeps_names_and_takes_its_weights_along(tmp_path):
    np.savez(tmp_path / "w.npz", w=W)
    file, out = written(tmp_path, LAYERED), tmp_path / "part.rly"
    succeed("extract", "--to", "11", "%14", file, "--params", tmp_path / "w.npz", "-o", out)
    traced = relaylite.trace(relaylite.load(out), {"x": X})
    for key, original in {"10": "10", "act": "act", "out.0": "11", "out.1": "14"}.items():
        assert_same(traced[key], LAYERED_VALUES[original], 1e-6)
    assert call("extract", file, "--to", "11", "-o", file).status == 2


@pytest.mark.parametrize(
    ("words", "drawn"), [("--from 10 --to act", ["add", "tanh"]), ("--from act", ["split", "exp"])]
)
def test_a_picture_of_a_part(tmp_path, words, drawn):
    succeed("view", written(tmp_path, LAYERED), *words.split(), "-o", tmp_path / "g.dot")
    picture = (tmp_path / "g.dot").read_text()
    assert [
        op for op in ("nn.dense", "add", "tanh", "split", "exp") if f">{op}<" in picture
    ] == drawn
