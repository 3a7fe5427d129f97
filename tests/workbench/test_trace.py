"""`trace`, and `run --show`, `--dump` and `--save-inputs`."""

import re
import tracemalloc

import numpy as np
import pytest

import relaylite
from tests.cli.harness import call, succeed, written
from tests.support import LEVELS, assert_same, checked, function_of, normal
from tests.workbench.programs import INPUTS, LAYERED, LAYERED_VALUES, LOOP, PARTITIONED, W, X

OMITTING = """def @main(%x: Tensor[(2, 4), float32]) {
  nn.dense(%x, meta[relay.Constant][3] /* ty=Tensor[(4, 4), float32] */)
}"""


@pytest.mark.parametrize("level", LEVELS)
def test_every_tensor_at_every_level(level):
    traced = relaylite.trace(checked(LAYERED), {"x": X}, params={"w": W}, opt_level=level)
    assert traced.keys() == LAYERED_VALUES.keys()
    for key, expected in LAYERED_VALUES.items():
        assert_same(traced[key], expected, 1e-5)
    assert not np.shares_memory(traced["x"], X)


@pytest.mark.parametrize("level", LEVELS)
def test_within_partitioned_functions(level):
    traced = relaylite.trace(checked(PARTITIONED), INPUTS, opt_level=level)
    assert_same(traced["2"], X @ W.T, 1e-5)
    assert_same(traced["0"], np.sin(-X @ W.T), 1e-5)


def test_values_have_the_layout_that_the_user_wrote():
    x, k = normal(1, 8, 8, 8), normal(8, 8, 1, 1)
    text = function_of("%0 = nn.conv2d(%x, %k); nn.conv2d(%0 * 2f, %k)", x=x, k=k)
    traced = relaylite.trace(relaylite.parse(text), {"x": x}, params={"k": k}, opt_level=2)
    assert_same(traced["0"], np.einsum("nchw,oc->nohw", x, k[..., 0, 0]), 1e-5)


@pytest.mark.filterwarnings("ignore:.*simulated on the host")
@pytest.mark.parametrize("level", [0, 1])
def test_on_other_devices(level):
    text = """def @main(%x: Tensor[(2, 4), float32]) {
      %0 = exp(%x);
      %1 = device_copy(%0, src_virtual_device="cpu:0", dst_virtual_device="vulkan:0");
      %2 = negative(%1);
      abs(%2)
    }"""
    assert_same(relaylite.trace(checked(text), {"x": X}, opt_level=level)["2"], -np.exp(X), 1e-6)


@pytest.mark.parametrize("level", LEVELS)
def test_each_turn_of_a_loop_has_a_key(level):
    traced = relaylite.trace(checked(LOOP), {"x": 1, "n": 2}, opt_level=level)
    assert [traced[key] for key in ("y", "y@2", "y@3", "0", "0@2", "out.0")] == [1, 3, 7, 2, 6, 7]
    assert "0@3" not in traced


def test_a_long_loop_is_cut_short_and_needs_no_stack(monkeypatch):
    monkeypatch.setattr("relaylite.workbench.tracing.MAX_TRACED_TURNS", 5)
    monkeypatch.setattr("relaylite.interpreter.machine.MAX_CALL_DEPTH", 10)
    with pytest.warns(UserWarning, match="first 5 turns"):
        traced = relaylite.trace(checked(LOOP), {"x": -1, "n": 50})
    assert ("y@5" in traced, "y@6" in traced, traced["out.0"]) == (True, False, -1)


def test_calls_that_stay_keep_their_checks():
    text = """def @f(%a: Tensor[(n), float32], %b: Tensor[(n), float32]) { %0 = %a + %b; abs(%0) }
    def @main(%x: Tensor[(?), float32], %y: Tensor[(?), float32]) { @f(%x, %y) }"""
    assert relaylite.trace(checked(text), {"x": [1, 2], "y": [3, 4]})["0"].tolist() == [4, 6]
    with pytest.raises(relaylite.Error, match="%b"):
        relaylite.trace(checked(text), {"x": [1, 2], "y": [3]})


def test_calls_that_double_at_each_level_are_not_all_opened():
    functions = [f"def @f{i}(%x: float32) {{ @f{i + 1}(@f{i + 1}(%x)) }}" for i in range(30)]
    text = (
        "".join(functions) + "def @f30(%x: float32) { abs(%x) } def @main(%x: float32) { @f0(%x) }"
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("relaylite.workbench.opening._SPARE_BINDINGS", 0)
        assert len(relaylite.parse(text).values()) < 3_000


def test_an_entry_that_calls_itself():
    text = "def @main(%n: int32) -> int32 { if (%n == 0) { 7 } else { @main(%n - 1) } }"
    traced = relaylite.trace(checked(text), {"n": 2})
    assert (traced["n"], traced["n#2@3"], traced["out.0"]) == (2, 0, 7)


def test_show_takes_names_layers_and_fields(tmp_path):
    np.savez(tmp_path / "in.npz", **INPUTS)
    words = ("run", written(tmp_path, LAYERED), "--inputs", tmp_path / "in.npz", "-p", "fuse-ops")
    out = succeed(*words, "--show", "net/fc", "--show", "%12", "--show", "12.1", "--show=act").out
    titles = re.findall(r"^(.*): Tensor", out, re.MULTILINE)
    assert titles == [
        "%11 (layer net/fc)",
        "%12.0",
        "%12.1",
        "%12.1",
        "%act (layer net/act)",
        "out.0",
    ]
    assert f"{LAYERED_VALUES['11'][0, 0]:.3f}"[:-1] in out


def test_show_gives_the_ends_of_a_loop_and_tells_of_a_branch_not_taken(tmp_path):
    words = ("run", written(tmp_path, LOOP), "-O1", "--input", "x=1", "--show", "0", "--input")
    assert succeed(*words, "n=3").out.startswith(
        "%0, turn 1: float32\n2.\n%0, turn 3: float32\n14.\n"
    )
    assert succeed(*words, "n=0").out.startswith("%0: not computed")


def test_a_dump_and_saved_inputs_repeat_a_run(tmp_path):
    file, dump, saved = written(tmp_path, LAYERED), tmp_path / "d.npz", tmp_path / "i.npz"
    first = succeed("run", file, "-O1", "--dump", dump, "--save-inputs", saved, "--seed", 5)
    assert succeed("run", file, "-O1", "--inputs", saved) == (0, first.out, "")
    inputs, arrays = np.load(saved), np.load(dump)
    assert set(arrays) == set(LAYERED_VALUES)
    assert_same(arrays["act"], np.tanh(inputs["x"] @ inputs["w"].T + 1), 1e-6)


@pytest.mark.parametrize("level", [0, 1])
def test_a_dump_holds_few_values_at_once(tmp_path, level):
    body = "abs(negative(" * 40 + "%x" + "))" * 40
    file = written(tmp_path, f"def @main(%x: Tensor[(262144), float32]) {{ {body} }}")
    succeed(
        "run", written(tmp_path, LAYERED, "warm.rly"), f"-O{level}", "--dump", tmp_path / "d.npz"
    )
    tracemalloc.start()
    try:
        succeed("run", file, f"-O{level}", "--dump", tmp_path / "d.npz")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert len(np.load(tmp_path / "d.npz")) == 81
    assert peak < 24 << 20  # of which NumPy's writer takes 16 MiB, whatever it writes


def test_a_run_that_fails_leaves_an_older_dump(tmp_path):
    text = "def @main(%x: Tensor[(?), int32]) { %0 = abs(%x); reshape(%0, newshape=[3]) }"
    dump = written(tmp_path, "old", "d.npz")
    assert call("run", written(tmp_path, text), "--input", "x=[1]", "--dump", dump).status == 1
    assert dump.read_text() == "old"
    assert sorted(path.name for path in tmp_path.iterdir()) == ["d.npz", "m.rly"]


def test_omitted_constants_are_given_under_the_name_in_the_note(tmp_path):
    file = written(tmp_path, OMITTING)
    drawn = succeed("run", file, "-O0", "--save-inputs", tmp_path / "i.npz")
    (name,) = re.findall(r"names such as (\S+)", drawn.err)
    assert succeed("run", file, "-O0", "--inputs", tmp_path / "i.npz") == (0, drawn.out, "")
    np.savez(tmp_path / "p.npz", x=X, **{name: W})
    given = succeed("run", file, "--params", tmp_path / "p.npz", "--output", tmp_path / "o.npz")
    assert not given.err
    assert_same(np.load(tmp_path / "o.npz")["out.0"], X @ W.T, 1e-6)
    assert_same(relaylite.compile(checked(OMITTING), params={name: W})(X), X @ W.T, 1e-6)


@pytest.mark.parametrize(
    ("index", "value", "message"),
    [(3, X, r"expected .*\(4, 4\)"), (0, W, "omits no such constant")],
)
def test_a_wrong_value_for_an_omitted_constant(index, value, message):
    with pytest.raises(relaylite.Error, match=message):
        relaylite.transform(checked(OMITTING), "", params={f"meta[relay.Constant][{index}]": value})


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--dump d.safetensors", "an .npz file"),
        ("--dump a.npz --output a.npz", "another flag writes"),
        ("--save-inputs m.rly", "an .npz file"),
        ("--inputs i.npz --dump i.npz", "would be lost"),
    ],
)
def test_refused_files(tmp_path, monkeypatch, words, message):
    monkeypatch.chdir(tmp_path)
    np.savez("i.npz", **INPUTS)
    ending = call("run", written(tmp_path, LAYERED), *words.split())
    assert ending.status == 2
    assert message in ending.err
