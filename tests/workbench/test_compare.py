"""`relaylite compare`."""

import re

import numpy as np
import pytest

import relaylite
from relaylite.ops.unary import Relu
from relaylite.passes import fold_scale_axis
from relaylite.passes.pipeline import STANDARD
from tests.cli.harness import SAMPLES, call, succeed, written
from tests.properties.programs import generate
from tests.support import checked, function_of, normal
from tests.workbench.programs import (
    INPUTS,
    LAYERED,
    LAYERED_VALUES,
    LOOP,
    PARTITIONED,
    W,
    X,
    chain,
    changed,
    residual,
)

NET = residual()
QUANTIZED = """def @main(%x: Tensor[(2, 4), float32]) {
  %0 = qnn.quantize(%x, 0.05f, 3, out_dtype="int8");
  %1 = qnn.requantize(%0, 0.05f, 3, 0.1f, -2, out_dtype="int8");
  qnn.dequantize(%1, 0.1f, -2)
}"""


@pytest.fixture(autouse=True)
def in_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.savez("in.npz", **INPUTS)


def compared(tmp_path, first, second, *words):
    written(tmp_path, first, "a.rly")
    written(tmp_path, second, "b.rly")
    return call("compare", "a.rly", "b.rly", *words)


def against(tmp_path, text, arrays, *words):
    np.savez("board.npz", **arrays)
    return call("compare", written(tmp_path, text, "a.rly").name, "--against", "board.npz", *words)


def places(ending):
    return re.findall(r"^  (\w+\.rly:\d+):", ending.out, re.MULTILINE)


def rows(ending):
    """The cells of the table, by value and by column. A number ends under its column's name."""
    header, *lines = ending.out.partition("\n\n")[0].splitlines()
    ends = {word[0]: word.end() for word in re.finditer(r"\S+", header)}
    numbers = [name for name in ("absolute", "relative", "cosine", "steps", "own") if name in ends]
    return {
        line.split()[0]: {
            name: line.ljust(ends[name])[: ends[name]].split(" ")[-1] for name in numbers
        }
        | {"error": line[header.find("error") :] if "error" in ends else ""}
        for line in lines
    }


def blamed(ending):
    return [value for value, row in rows(ending).items() if row["error"].startswith("made")]


def test_the_first_departure_and_its_figures(tmp_path):
    faulty = "\n\n" + changed(LAYERED, "%10, 1f", "%10, 1.5f")
    ending = compared(tmp_path, LAYERED, faulty, "--inputs", "in.npz")
    assert (ending.status, places(ending)) == (1, ["a.rly:3", "b.rly:5"])
    assert "the first is %11 (add, layer net/fc)" in ending.out
    ours, theirs = (np.tanh(X @ W.T + shift).ravel() for shift in (1, 1.5))
    found = rows(ending)["%act"]
    assert float(found["absolute"]) == pytest.approx(np.abs(ours - theirs).max(), 1e-2)
    assert float(found["relative"]) == pytest.approx(
        np.abs(ours - theirs).max() / np.abs(ours).max(), 1e-2
    )
    assert float(found["cosine"]) == pytest.approx(
        ours @ theirs / np.linalg.norm(ours) / np.linalg.norm(theirs), 1e-5
    )
    assert (found["own"], found["error"], rows(ending)["%10"]["error"]) == ("0", "inherited", "")


def test_a_second_fault_is_told_from_the_error_that_it_inherits(tmp_path):
    faulty = changed(changed(NET, "nn.relu(%2)", "abs(%2)"), "add(%15", "subtract(%15")
    assert blamed(compared(tmp_path, NET, faulty)) == ["%3", "%16"]


def _with_weights(text):
    np.savez(
        "w.npz",
        **{
            v.name: np.abs(normal(*v.shape, seed=i)) / 9 + 0.01
            for i, v in enumerate(checked(NET).values()[1:16])
        },
    )
    return str(relaylite.transform(checked(text), STANDARD, params=relaylite.load_params("w.npz")))


FORMS = {
    "renumbered": lambda text: str(checked(text.replace("%1", "%91"))),
    "lets": lambda text: re.sub(r"(?m)^%v", "let %v", re.sub(r"%(\d)", r"%vv\1", text)),
    "renamed inputs": lambda text: text.replace("%k", "%kernel").replace("%x", "%image"),
    "fused": lambda text: str(relaylite.transform(checked(text), "fuse-ops")),
    "simplified": lambda text: str(relaylite.transform(checked(text), STANDARD)),
    "channels last": lambda text: str(
        relaylite.transform(checked(text), "simplify-inference,lower.layout")
    ),
    "bound": _with_weights,
}


@pytest.mark.parametrize("form", FORMS)
def test_values_are_matched_whatever_the_form(tmp_path, form):
    words = ("--params", "w.npz", "--random") if form == "bound" else ()
    same = compared(tmp_path, NET, FORMS[form](NET), *words)
    assert same.status == 0, same.out
    assert {"%0", "%9", "%17"} <= rows(same).keys()
    faulty = changed(NET, "%k1, padding=[1, 1, 1, 1]", "%k1, padding=[0, 0, 2, 2]")
    ending = compared(tmp_path, NET, FORMS[form](faulty), *words)
    assert (ending.status, places(ending)[0], blamed(ending)) == (1, "a.rly:8", ["%6"])


def test_the_line_within_a_partitioned_function(tmp_path):
    ending = compared(tmp_path, PARTITIONED, changed(PARTITIONED, "negative(%2)", "exp(%2)"))
    assert places(ending) == ["a.rly:10", "b.rly:10"]


def test_the_turn_of_a_loop(tmp_path):
    faulty = changed(LOOP, "%y * 2f", "%y * %y")
    ending = compared(tmp_path, LOOP, faulty, "--input", "x=2", "--input", "n=3")
    assert "the first is %0 (multiply) in turn 2" in ending.out
    assert blamed(ending) == ["%0"]


def test_a_fault_that_the_results_hide_is_still_found(tmp_path):
    first, second = (chain([f"{{}} + {n}f", "nn.softmax({})"]) for n in (1, 2))
    assert places(compared(tmp_path, first, second)) == ["a.rly:2", "b.rly:2"]


@pytest.mark.filterwarnings("ignore:.*simulated on the host")
@pytest.mark.parametrize("seed", [338, 498, 652, 1101])
def test_names_that_the_printer_makes_up_raise_no_alarm(tmp_path, seed):
    sample = generate(seed)
    np.savez("in.npz", **sample.inputs)
    texts = str(sample.module()), str(relaylite.transform(sample.module(), STANDARD))
    assert compared(tmp_path, *texts, "--inputs", "in.npz").status == 0


def test_a_scale_that_has_moved_is_no_fault(tmp_path):
    ending = compared(
        tmp_path, chain(["{} * 2f", "{} * 3f", "abs({})"]), chain(["{} * 6f", "abs({})"])
    )
    assert ending.status == 0
    assert "no partner for 2 values of a.rly: %0, %1" in ending.out


@pytest.mark.parametrize(
    ("call_", "message"),
    [
        ("log({} - 9f)", "wrong in 8 of 8 elements (nan"),
        ("transpose({})", "of shape (4, 2), not (2, 4)"),
    ],
)
def test_what_a_number_cannot_say(tmp_path, call_, message):
    ending = compared(tmp_path, chain(["abs({})"]), chain([call_]), "--atol", "100")
    assert ending.status == 1
    assert message in ending.out


@pytest.mark.parametrize(
    ("words", "status"),
    [("", 1), ("--rtol 0.02", 0), ("--rtol 0.005", 1), ("--atol 1", 0), ("--atol 0.5", 1)],
)
def test_tolerances(tmp_path, words, status):
    first, second = (f"def @main(%x: Tensor[(2), float32]) {{ %x * {n}f }}" for n in (1, 1.01))
    assert (
        compared(tmp_path, first, second, "--input", "x=[1, 90]", *words.split()).status == status
    )


def test_a_small_element_counts_under_rtol_alone(tmp_path):
    first, second = (f"def @main(%x: Tensor[(2), float32]) {{ %x + {n}f }}" for n in (0, 0.5))
    assert compared(tmp_path, first, second, "--input", "x=[1, 900]", "--rtol", "0.01").status == 1


def test_large_integers_are_exact(tmp_path):
    first, second = (f"def @main(%n: int64) {{ %n + {n}i64 }}" for n in (0, 1))
    assert compared(tmp_path, first, second, "--input", f"n={2**62}").status == 1


def test_quantized_errors_are_in_steps(tmp_path):
    faulty = changed(QUANTIZED, "0.1f, -2, out", "0.1f, 0, out")
    ending = compared(tmp_path, QUANTIZED, faulty)
    assert [(row["steps"], row["absolute"]) for row in rows(ending).values()] == [
        ("0", "0"),
        ("2", "0.2"),
        ("2", "0.2"),
    ]
    assert blamed(ending) == ["%1"]
    assert compared(tmp_path, QUANTIZED, faulty, "--atol", "2").status == 0


def test_a_float_network_against_its_quantized_form(tmp_path):
    text = function_of("%7 = nn.dense(%x, %w); nn.dense(%7, %w)", **INPUTS)
    np.savez("w.npz", w=W)
    np.savez("x.npz", x=X)
    succeed(
        "quantize",
        written(tmp_path, text),
        "--params",
        "w.npz",
        "--calibrate",
        "x.npz",
        "-o",
        "q.rly",
    )
    words = ("compare", "m.rly", "q.rly", "--params", "w.npz", "--inputs", "x.npz")
    assert 0 < float(rows(call(*words))["%7"]["steps"]) < 3
    assert call(*words, "--atol", "0.2").status == 0


def test_a_copy_takes_the_weights_beside_the_original(tmp_path):
    from safetensors.numpy import save_file

    save_file({"w": W}, "a.safetensors")
    ending = compared(tmp_path, LAYERED, LAYERED)
    assert (ending.status, ending.err.count("using the weights in a.safetensors")) == (0, 1)
    assert "they are identical" in ending.out


def test_draws_and_stand_ins_are_the_same_on_both_sides(tmp_path):
    text = chain(
        ["nn.dense({}, meta[relay.Constant][0], units=4)", "{} + random_normal(shape=[2, 4])"]
    )
    assert compared(tmp_path, text, text, "--levels", "0,1").status == 0


def test_inputs_that_do_not_fit_both(tmp_path):
    ending = compared(tmp_path, chain(["abs({})"]), "def @main(%x: int8) { %x }")
    assert ending.status == 1
    assert "b.rly cannot take the inputs of a.rly" in ending.err


@pytest.mark.parametrize("sample", ["cnn", "closures", "loop", "dynamic"])
def test_the_levels_agree(sample):
    assert "at -O2 agrees with" in succeed("compare", SAMPLES / f"{sample}.rly").out


def test_a_fault_in_a_kernel(tmp_path, monkeypatch, c_compiler):
    monkeypatch.setattr(Relu, "scalar", lambda self, c, data: data)
    ending = call(
        "compare", written(tmp_path, chain(["exp({}) - 1f", "nn.relu({})", "{} * 2f"])).name
    )
    assert (ending.status, places(ending), blamed(ending)) == (1, ["m.rly:3"], ["%1"])


def test_a_fault_that_shows_only_when_operators_are_fused(tmp_path, monkeypatch, c_compiler):
    real = fold_scale_axis._laid
    monkeypatch.setattr(fold_scale_axis, "_laid", lambda *args: real(*args)[::-1])
    text = """def @main(%x: Tensor[(2, 4), float32], %w, %s: Tensor[(4), float32]) {
      %0 = abs(%x); %1 = nn.dense(%0, %w, units=4);
      %2 = %1 * %s;
      %3 = abs(%2); %4 = %3 + %0; abs(%4)
    }"""
    np.savez("w.npz", w=W, s=np.float32([1, 2, 3, 4]))
    ending = call("compare", written(tmp_path, text).name, "--params", "w.npz", "--random")
    assert (ending.status, places(ending)) == (1, ["m.rly:3"])
    assert "only when it is fused" in ending.out


def test_a_board_by_names_and_layers_with_its_inputs(tmp_path):
    act = LAYERED_VALUES["act"] + np.float32(0.25)
    arrays = {
        **INPUTS,
        "net/fc": LAYERED_VALUES["11"],
        "%act": act,
        "14": act[:, 2:] * 3,
        "stray": X,
    }
    ending = against(tmp_path, LAYERED, arrays)
    assert (ending.status, places(ending), blamed(ending)) == (1, ["a.rly:4"], ["%act"])
    assert rows(ending)["%14"]["error"] == "inherited"
    assert "no partner for 1 value of board.npz: stray" in ending.out
    assert "of a.rly: %10, " in ending.out


def test_a_result_that_also_has_a_name_is_compared_under_both(tmp_path):
    ending = against(tmp_path, chain(["abs({})"]), {"x": X, "0": np.abs(X), "out.0": X})
    assert (ending.status, places(ending)) == (1, ["a.rly:2"])


def test_a_board_that_had_another_input(tmp_path):
    ending = against(tmp_path, LAYERED, {**LAYERED_VALUES, "x": X + 1}, "--inputs", "in.npz")
    assert "the first is %x (input)" in ending.out


def test_flat_and_channels_last_arrays_fit_and_a_note_says_so(tmp_path):
    x = normal(1, 2, 3, 4)
    text = "def @main(%x: Tensor[(1, 2, 3, 4), float32]) { %0 = abs(%x); %1 = exp(%0); -%1 }"
    arrays = {"x": x.ravel(), "0": np.abs(x).ravel(), "1": np.exp(np.abs(x)).transpose(0, 2, 3, 1)}
    ending = against(tmp_path, text, arrays)
    assert ending.status == 0
    assert "taken to have their channels last: %1" in ending.err
    assert against(tmp_path, text, {"x": x, "0": np.abs(x).reshape(4, 6)}).status == 1


def test_a_dump_serves_its_own_program_a_loop_and_a_part(tmp_path):
    for text in (LOOP, LAYERED):
        succeed("run", written(tmp_path, text), "--dump", "d.npz", "--seed", 4, "-O1")
        assert "no partner" not in succeed("compare", "m.rly", "--against", "d.npz").out
    succeed("extract", "m.rly", "--from", "10", "--to", "act", "-o", "part.rly")
    assert rows(succeed("compare", "part.rly", "--against", "d.npz")).keys() == {"%11", "%act"}


@pytest.mark.parametrize("arrays", [{}, INPUTS, {**INPUTS, "net/fx": X}])
def test_comparing_nothing_is_an_error(tmp_path, arrays):
    ending = against(tmp_path, LAYERED, arrays)
    assert (ending.status, ending.out) == (1, "")
    assert "nothing was compared" in ending.err
    assert ("did you mean net/fc?" in ending.err) == (len(arrays) == 3)


def test_programs_with_nothing_in_common(tmp_path):
    ending = compared(tmp_path, chain(["abs({})"]), "def @main(%y: int8) { (%y, -%y) }")
    assert (ending.status, "nothing was compared" in ending.err) == (1, True)


@pytest.mark.parametrize(
    "words",
    [
        "b.rly --against in.npz",
        "--levels 0",
        "--levels 0,3",
        "--atol -1",
        "--rtol nan",
        "--against in.npz --levels 0,2",
    ],
)
def test_wrong_calls(tmp_path, words):
    assert call("compare", written(tmp_path, LAYERED), *words.split()).status == 2


def test_a_result_that_a_board_gives_under_both_its_keys_has_a_row_for_each(tmp_path):
    text = "def @main(%x: Tensor[(2), float32]) { let %y = -%x; %y }"
    x = np.float32([1, 2])
    ending = against(tmp_path, text, {"x": x, "y": -x, "out.0": x})
    assert {value: row["absolute"] for value, row in rows(ending).items()} == {
        "%y": "0",
        "out.0": "4",
    }
