"""What `build` writes and refuses. No test here compiles more than a line of C."""

import os
import subprocess
import sys

import numpy as np
import pytest

import relaylite
from tests.cli.harness import SAMPLES, call, succeed, written
from tests.standalone.driving import HOST, make, run

HELLO = SAMPLES / "hello.rly"


def contents(folder):
    return {str(p.relative_to(folder)): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


def refusals(text, folder, **options):
    with pytest.raises(relaylite.Error) as caught:
        relaylite.build(relaylite.parse(text), folder / "c", **options)
    assert not (folder / "c").exists()
    return [(problem.line, problem.message) for problem in caught.value.diagnostics]


@pytest.mark.parametrize("cpu", ["native", "x86-64-v3", "x86-64-v4", "aarch64", "generic"])
def test_any_cpu_needs_no_compiler(cpu, tmp_path, monkeypatch):
    monkeypatch.setenv("CC", "/no/such/compiler")
    report = succeed("build", SAMPLES / "mlp.rly", "-o", tmp_path, "--cpu", cpu).out
    for what in ("workspace", "weights"):
        size = report.partition(f"{what}:")[2].split()[0]
        assert f"#define MODEL_{what.upper()}_BYTES {size}\n" in (tmp_path / "model.h").read_text()
    assert ("stack:" in report) == (cpu == "generic")
    assert "needs no compiler" in call("build", HELLO, "-o", tmp_path / "m.so", "--cpu", cpu).err


def test_only_the_kernels_in_use_are_there(tmp_path):
    succeed("build", HELLO, "-o", tmp_path, "--cpu", "generic")
    assert [path.name for path in tmp_path.glob("kernels/*.c")] == ["map.c"]


def test_weights_stay_out_of_the_c_and_are_stored_once(tmp_path):
    weights = np.random.default_rng(0).integers(-128, 128, (300, 70), "int8")
    text = """def @main(%x: Tensor[(1, 70), int8], %y: Tensor[(1, 70), int8], %v, %w) {
      (nn.dense(%x, %v, units=300, out_dtype="int32"),
       nn.dense(%y, %w, units=300, out_dtype="int32"))
    }"""
    params = {"v": weights, "w": weights.copy()}
    relaylite.build(relaylite.parse(text), tmp_path, params=params, cpu="generic")
    assert (tmp_path / "model_weights.bin").read_bytes() == weights.tobytes()
    assert (tmp_path / "model.c").stat().st_size < 5000


def test_the_output_is_the_same_in_every_process(tmp_path):
    for seed in "12":
        words = ["build", SAMPLES / "loop.rly", "--max", "steps=20", "-o", tmp_path / seed]
        environment = os.environ | {"PYTHONHASHSEED": seed}
        subprocess.run([sys.executable, "-m", "relaylite", *words], env=environment, check=True)
    assert contents(tmp_path / "1") == contents(tmp_path / "2")


def test_the_header_describes_each_end(tmp_path):
    text = """def @main(%x: Tensor[(n, 2), int8], %h: float16) {
      (qnn.requantize(concatenate((%x, %x)), 0.5f, 3, 0.25f, -7, out_dtype="uint8"), %h)
    }"""
    relaylite.build(relaylite.parse(text), tmp_path, name="net", max_sizes={"n": 5})
    header = (tmp_path / "net.h").read_text()
    assert "%x: shape (dim_n, 2), int8, scale 0.5, zero point 3 */" in header
    assert "result.0: shape (2 * dim_n, 2), uint8, scale 0.25, zero point -7 */" in header
    assert "#define NET_OUT_0_COUNT 20\n" in header
    assert "#define NET_DIM_N_MAX 5\n" in header
    declared = "void *workspace, int64_t dim_n, const int8_t *in_x, const uint16_t *in_h, uint8_t"
    assert f"int net_run( {declared} *out_0, uint16_t *out_1);" in " ".join(header.split())


def test_names_from_a_program_stay_text_and_the_example_runs(tmp_path):
    onnx = pytest.importorskip("onnx")
    names = ["a*/ b\\", "A_B", "??/", "int", "\u00e9\n#error"]
    values = [onnx.helper.make_tensor_value_info(n, 1, ["*/ $(x)"]) for n in (*names, "y")]
    graph = onnx.helper.make_graph(
        [onnx.helper.make_node("Sum", names, ["y"])], "", values[:-1], values[-1:]
    )
    module = relaylite.check(relaylite.from_onnx(onnx.helper.make_model(graph)))
    [size] = module._program.function("main").params[0].type.shape
    relaylite.build(module, tmp_path, cpu="generic", max_sizes={size: 2})
    make(tmp_path, HOST, "main")
    np.float32([1.5, -2]).tofile(tmp_path / "x.bin")
    assert run("./main", "x.bin", "x.bin", cwd=tmp_path) == "out_0: 3 -4\n"


@pytest.mark.parametrize(
    "name", ["", "2x", "a-b", "a b", "$(shell x)", "../m", "m\n", "Main", "\u00e9"]
)
def test_a_name_has_to_be_an_identifier(name, tmp_path):
    ending = call("build", HELLO, "-o", tmp_path / "c", "--name", name)
    assert (ending.status, "--name" in ending.err) == (2, True)
    assert "name" in refusals("def @main() { 1 }", tmp_path, name=name)[0][1]


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        (["--max", "steps=8", "--cpu", "arch64"], 2, "did you mean aarch64"),
        (["--max", "steps=many"], 2, "expected a whole number for steps"),
        (["--max", "steps"], 2, "expected NAME=VALUE"),
        ([], 1, "loop.rly:3:3: error: the size steps has no bound: give --max steps=N"),
        (["--max", "step=8"], 1, "no size named step; did you mean steps?"),
        (["--max", "steps=0"], 1, "steps: expected a bound from 1 to"),
        (["--max", "steps=2000000000", "--cpu", "generic"], 1, "of 2.0 GiB at most"),
    ],
)
def test_wrong_flags(words, status, message, tmp_path):
    ending = call("build", SAMPLES / "loop.rly", "-o", tmp_path / "c", *words)
    assert (ending.status, message in ending.err) == (status, True), ending.err


def test_all_that_cannot_be_built_is_in_one_error(tmp_path):
    text = """def @fact(%n: int32) -> int32 { if (%n < 2) { 1 } else { %n * @fact(%n - 1) } }
    def @main(%x: Tensor[(4), float32], %y: Tensor[(?), int8], %k: int32, %c: bool) {
      let %sorted = argsort(%x);
      let %found = argwhere(%x);
      let %f = if (%c) { fn (%a: int32) { %a + %k } } else { fn (%a: int32) { %a } };
      let %cell = ref(%k);
      (%sorted, %found, %f(%k), ref_read(%cell), @fact(%k))
    }"""
    found = refusals(text, tmp_path)
    for line, words in [
        (1, "this call cannot be built"),
        (2, "the size y.0 has no bound: give --max y.0=N"),
        (3, "argsort cannot be built: it has no kernel"),
        (4, "argwhere cannot be built: the size of its result depends on data"),
        (5, "this closure cannot be built"),
        (6, "a reference cannot be built"),
    ]:
        assert any(at == line and message.startswith(words) for at, message in found), found


def test_branches_of_unequal_sizes_do_not_hide_other_refusals(tmp_path):
    text = """def @main(%x: Tensor[(4), float32], %c: bool) {
      let %y: Tensor[(?), float32] = if (%c) { %x } else { concatenate((%x, %x)) };
      (%y, sort(%x))
    }"""
    assert refusals(text, tmp_path) == [
        (2, "this branch cannot be built: the sizes of its result depend on the way taken"),
        (3, "sort cannot be built: it has no kernel"),
    ]


def test_a_program_that_fits_no_size_says_why(tmp_path):
    text = "def @main(%x: Tensor[(n), float32]) {\n reshape(%x, newshape=[3, 4]) }"
    [(line, message)] = refusals(text, tmp_path, max_sizes={"n": 11})
    assert (line, "11" in message) == (2, True)
    relaylite.build(relaylite.parse(text), tmp_path, max_sizes={"n": 1000})
    assert "if (dim_n >= 2 && dim_n == 12) return 0;" in (tmp_path / "model.c").read_text()


def test_sizes_that_do_not_suit_a_branch_are_left_out_with_a_note(tmp_path):
    text = """def @main(%x: Tensor[(n), int8], %y: Tensor[(?), int8], %c: bool) {
      if (%c) { sum(%x * %y) } else { sum(%x) } }"""
    words = "-o", tmp_path / "c", "--max", "n=9", "--max", "y.0=9"
    note = succeed("build", written(tmp_path, text), *words).err
    assert "m.rly:2:7: note: where n = 8, y.0 = 9, this branch cannot be built: multiply" in note


def test_a_size_that_needs_a_plan_for_each_value_is_refused_quickly(tmp_path):
    text = """def @main(%x: Tensor[(n), float32]) {
      dyn.zeros(cast(sqrt(cast(shape_of(%x), dtype="float32")), dtype="int32"), dtype="int8") }"""
    [(_, message)] = refusals(text, tmp_path, max_sizes={"n": 10**9})
    assert message == "the program needs another plan for each n, so its bound can be at most 63"


def test_too_many_sizes_are_refused_at_once(tmp_path):
    bounds = {f"x.{axis}": 9 for axis in range(6)}
    text = "def @main(%x: Tensor[(?, ?, ?, ?, ?, ?), int8]) { -%x }"
    assert "more than 512 plans" in refusals(text, tmp_path, max_sizes=bounds)[0][1]


def test_a_rebuild_replaces_only_its_own_files(tmp_path):
    succeed("build", SAMPLES / "mlp.rly", "-o", tmp_path / "c", "--name", "old")
    succeed("build", HELLO, "-o", tmp_path / "fresh")
    (tmp_path / "c/notes.txt").write_text("mine")
    succeed("build", HELLO, "-o", tmp_path / "c")
    assert contents(tmp_path / "c") == contents(tmp_path / "fresh") | {"notes.txt": b"mine"}


@pytest.mark.parametrize(
    ("mine", "output", "message"),
    [
        ("c/main.c", "c", "has changed since it was built"),
        ("c/kernels/product.c", "c", "was not built by relaylite"),
        ("c/.relaylite", "c", "is damaged"),
        ("d/model.c", "d", "holds files that relaylite did not build"),
        ("d/file", "d/file", "is no folder"),
        ("d/file", "d/file/c", "cannot write"),
        ("d/file", "d/m.c", "expected the name of a folder or of a .so"),
        ("d/m.so", "d/m.so", "was not built by relaylite"),
        ("d.so/file", "d.so", "is no file"),
    ],
)
def test_what_is_not_ours_is_never_overwritten(mine, output, message, tmp_path):
    succeed("build", HELLO, "-o", tmp_path / "c")
    (tmp_path / mine).parent.mkdir(exist_ok=True)
    (tmp_path / mine).write_text("mine")
    before = contents(tmp_path)
    ending = call("build", SAMPLES / "mlp.rly", "-o", tmp_path / output)
    assert (ending.status, message in ending.err) == (1, True), ending.err
    assert contents(tmp_path) == before


@pytest.mark.parametrize("target", ["c", "cuda"])
def test_emit_names_what_it_has_no_code_for(target, tmp_path):
    path = written(tmp_path, "def @main(%x: Tensor[(4), float32]) {\n exp(sort(%x)) }")
    ending = succeed("emit", path, "--target", target)
    assert "line 2: sort runs on array code: it has no kernel" in ending.out.partition("*/")[0]
    assert "m.rly:2:6: note: sort runs on array code" in ending.err
