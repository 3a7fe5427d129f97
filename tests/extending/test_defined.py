"""Operators that are written in Relay."""

import pickle
import re

import numpy as np
import pytest

import relaylite
from relaylite.limits import MAX_DEFINITION_DEPTH
from tests.cli.harness import call, succeed, written
from tests.support import LEVELS, assert_same, checked, function_of, normal, run

pytestmark = pytest.mark.usefixtures("registry")

X = normal(2, 3)
SHIFTED = "def @npu.shifted(%x, %by) { nn.relu(%x + %by) }\n"
DUMP = """def @main(%x: Tensor[(2, 3), float32], %w: Tensor[(4, 3), float32]) {
  %0 = npu.shifted(%x, by=0.5f) /* ty=Tensor[(2, 3), float32] span=first:0:0 */;
  %1 = npu.layer(%0, %w) /* ty=Tensor[(2, 4), float32] */;
  npu.shifted(%1, by=-1f)
}"""
PLUGIN = SHIFTED + "def @npu.layer(%x, %w) { @twice(nn.dense(%x, %w)) }\ndef @twice(%x) { %x + %x }"
W = normal(4, 3)
EXPECTED = np.maximum(2 * (np.maximum(X + 0.5, 0) @ W.T) - 1, 0)


def faults(text):
    with pytest.raises(relaylite.Error) as caught:
        checked(text)
    return [(fault.line, fault.message) for fault in caught.value.diagnostics]


@pytest.mark.parametrize("level", LEVELS)
def test_definitions_in_the_same_file(level):
    assert_same(run(PLUGIN + DUMP, X, W, level=level), EXPECTED, 1e-6)


@pytest.mark.parametrize("above", ["", '#[version = "0.0.5"]\n'])
def test_definitions_above_the_version_line_of_a_dump(above):
    assert_same(run(f'{above}{PLUGIN}\n#[version = "0.0.5"]\n{DUMP}', X, W), EXPECTED, 1e-6)


def test_a_call_stays_an_operator_through_passes_and_printing():
    module = relaylite.transform(relaylite.parse(PLUGIN + DUMP), "inline,fold-constant,fuse-ops")
    text = str(module)
    assert "npu.shifted(%x, by=0.5f)" in text
    assert "def @npu.shifted(%x, %by) {" in text
    assert str(checked(text)) == text
    values = [value for value in module.values() if value.op]
    assert [(v.op, dict(v.attrs)) for v in values[:2]] == [
        ("npu.shifted", {"by": 0.5}),
        ("npu.layer", {}),
    ]
    assert (values[0].name, values[0].layer) == ("0", "first")
    assert_same(relaylite.trace(module, {"x": X, "w": W})["0"], np.maximum(X + 0.5, 0))


def test_a_vendors_dump_with_a_plugin_under_every_command(tmp_path, monkeypatch, c_compiler):
    monkeypatch.chdir(tmp_path)
    written(tmp_path, DUMP), written(tmp_path, PLUGIN, "npu.rly")
    np.savez("in.npz", x=X, w=W)
    assert call("check", "m.rly").status == 1
    for words in (
        "check m.rly",
        "compare m.rly --inputs in.npz",
        "diff m.rly m.rly",
        "passes m.rly --verify --explain",
        "extract m.rly --to 1 -o part.rly",
        "view m.rly -o m.dot",
        "emit m.rly --target plan",
        "build m.rly -o m.so",
    ):
        succeed(*words.split(), "--plugin", "npu.rly")
    assert_same(relaylite.load_library("m.so")(X, W), EXPECTED, 1e-6)
    assert "array code" not in succeed("run", "m.rly", "--profile").out
    assert ',npu.layer,"(2, 4)",24,12,' in succeed("stats", "m.rly", "--csv").out
    part = (tmp_path / "part.rly").read_text()
    assert "def @npu" not in part
    assert "npu.layer(%0, %w) /* ty=Tensor[(2, 4), float32] */" in part


def test_export():
    runtime = pytest.importorskip("onnxruntime")
    model = relaylite.to_onnx(relaylite.parse(PLUGIN + DUMP))
    (found,) = runtime.InferenceSession(model.SerializeToString()).run(None, {"x": X, "w": W})
    assert_same(found, EXPECTED, 1e-6)


def test_pickles_carry_a_plugins_definitions(tmp_path):
    relaylite.load_plugin(path := written(tmp_path, PLUGIN))
    module = checked(DUMP)
    stored = [pickle.dumps(x) for x in (module, relaylite.compile(module, opt_level=1))]
    relaylite.load_plugin(written(tmp_path, "def @other(%x) { %x }", path.name))
    module, executable = map(pickle.loads, stored)
    assert_same(relaylite.compile(module, opt_level=0)(X, W), EXPECTED, 1e-6)
    assert_same(executable(X, W), EXPECTED, 1e-6)


def test_a_module_that_was_read_before_its_plugin(tmp_path):
    with pytest.warns(UserWarning, match="cannot be run"):
        module = checked(
            function_of("npu.shifted(%x, by=1f) /* ty=Tensor[(2, 3), float32] */", x=X)
        )
    relaylite.load_plugin(written(tmp_path, SHIFTED))
    assert_same(relaylite.compile(module, opt_level=0)(X), np.maximum(X + 1, 0))


def test_the_files_own_definition_comes_first_and_a_built_in_before_that(tmp_path):
    relaylite.load_plugin(written(tmp_path, SHIFTED))
    own = "def @npu.shifted(%x, %by) { %x - %by }\ndef @abs(%x: float32) { %x }"
    assert_same(run(own + function_of("abs(npu.shifted(%x, by=1f))", x=X), X), abs(X - 1))


@pytest.mark.parametrize(
    ("dtype", "by", "number"),
    [
        ("float16", "0.5f", 0.5),
        ("float64", "0.1f", 0.1),
        ("float32", "2", 2),
        ("int8", "3", 3),
        ("float32", "[1f, 2f, 3f]", [1, 2, 3]),
    ],
)
def test_an_attribute_takes_the_dtype_of_the_data_if_its_own_does_not_check(dtype, by, number):
    x = (X * 9).astype(dtype)
    found = run(SHIFTED + function_of(f"npu.shifted(%x, by={by})", x=x), x)
    assert_same(found, np.maximum(x + np.array(number, dtype), 0))


@pytest.mark.parametrize("level", LEVELS)
def test_each_call_has_its_own_types_and_sizes_stay_open(level):
    text = """def @npu.both(%x, %name, %shape) { (dyn.reshape(%x, %shape), %x * %x) }
    def @main(%x: Tensor[(n, 3), float32], %k: Tensor[(4), int32]) {
      (npu.both(%x, shape=[-1], name="any").1, npu.both(%k, shape=[2, 2]).0)
    }"""
    assert "-> (Tensor[(n, 3), float32], Tensor[(?, ?), int32])" in str(checked(text))
    k = np.arange(4, dtype="int32")
    assert_same(run(text, X, k, level=level), (X * X, k.reshape(2, 2)))


@pytest.mark.parametrize("level", LEVELS)
def test_a_definition_may_branch_loop_and_be_called_as_a_function_too(level):
    text = """def @power(%x, %n: int32) { if (%n == 1) { %x } else { %x * @power(%x, %n - 1) } }
    def @main(%x: Tensor[(2, 3), float32], %s: float32) {
      (power(%x, 2f), npu.power(%x, n=3), npu.power(%s, 2), @power(%s, 3))
    }
    def @npu.power(%x, %n) { @power(%x, %n) }"""
    expected = X * X, X * (X * X), np.float32(9), np.float32(27)
    assert_same(run(text, X, 3, level=level), expected, 1e-6)
    assert_same(run(str(checked(text)), X, 3, level=level), expected, 1e-6)


def test_a_size_that_the_definition_fixes_is_checked_at_run_time():
    text = """def @npu.row(%x: Tensor[(n, 3), float32]) -> Tensor[(n, 3), float32] { -%x }
    def @main(%x: Tensor[(rows, ?), float32]) {
      npu.row(%x)
    }"""
    assert "-> Tensor[(rows, 3), float32]" in str(checked(text))
    assert_same(run(text, X), -X)
    with pytest.raises(relaylite.Error) as caught:
        run(text, X.T)
    assert caught.value.line == 3


def test_a_definition_that_draws_has_an_effect():
    text = """def @npu.noise(%x) { %x + @draw() }
    def @draw() { random_uniform(shape=[2, 3]) }
    def @main(%x: Tensor[(2, 3), float32]) { npu.noise(%x); npu.noise(%x) - npu.noise(%x) }"""
    module = relaylite.transform(
        relaylite.parse(text), "eliminate-common-subexpr,eliminate-dead-code"
    )
    assert [value.op for value in module.values()].count("npu.noise") == 3
    assert relaylite.compile(module, opt_level=1)(X).all()


@pytest.mark.parametrize(
    ("definition", "use", "words"),
    [
        ("(%x) { sum(%x) }", "(%x) /* ty=Tensor[(2, 3), float32] */", "definition gives float32"),
        ("(%x) { exp(npu.f(%x)) }", "(%x)", "expands for ever"),
        ("(%x) { @g(%x) } def @g(%x) { npu.f(%x) }", "(%x)", "expands for ever"),
        ("(%x) { %x + 1 }", "(%x)", "does not take .*add"),
        ("(%x: Tensor[(2, 4), float32]) { %x }", "(%x)", r"%x: expected Tensor\[\(2, 4\)"),
        ("(%x, %by) { %x + %by }", "(%x)", r"expected 2 operands \(x, by\), found 1"),
        ("(%x, %by) { %x + %by }", "(%x, bye=1f)", "did you mean by"),
        ("(%x, %by) { %x + %by }", '(%x, by="a")', "by: expected numbers"),
        ("(%x, %by: int8) { (%x, %by) }", "(%x, by=300)", "300 is no tensor of int8"),
        ("(%x, %by: int32) { (%x, %by) }", "(%x, by=0.5)", "0.5 is no tensor of int32"),
        ("(%x) { cast(%x) }", "(%x)", "dtype: this attribute is required"),
        ("(%x) { ref(%x) }", "(%x)", "expected a tensor or a tuple"),
        ("(%x) { @main(%x) }", "(%x)", "cannot call @main"),
    ],
)
def test_a_fault_is_an_error_at_both_places(definition, use, words):
    found = faults(f"def @npu.f{definition}\n" + function_of(f"npu.f{use}", x=X))
    assert [line for line, _ in found] == [3, 1]
    assert re.search(words, found[0][1]), found


@pytest.mark.parametrize(
    ("body", "count", "words"),
    [
        ("n.f{}(%x)", 2000, f"more than {MAX_DEFINITION_DEPTH} deep"),
        ("n.f{0}(n.f{0}(%x))", 30, "values"),
    ],
)
def test_definitions_past_a_limit(body, count, words):
    lines = [f"def @n.f{i + 1}(%x) {{ {body.format(i)} }}" for i in range(count)]
    text = "\n".join(["def @n.f0(%x) { -%x }", *lines, function_of(f"n.f{count}(%x)", x=X)])
    assert words in faults(text)[0][1]


def test_a_file_of_definitions_checks_and_keeps_what_is_written():
    text = str(checked("def @npu.soft(%x) { clip(nn.softmax(%x, axis=-1)) }"))
    assert "nn.softmax(%x, axis=-1)" in text
    assert "clip(%0)" in text
    assert "cast(%x)" in str(checked("def @npu.narrow(%x: float32) { cast(%x) }"))


@pytest.mark.parametrize("type", ["", ": Tensor[(4, 3), float32]"])
def test_a_function_with_a_dot_can_be_the_entry(tmp_path, type):
    text = f"""def @my.f(%x: Tensor[(2, 3), float32], %w{type}) {{ @g(nn.dense(%x, %w, units=4)) }}
    def @g(%y) {{ -%y }}"""
    assert_same(run(text, X, W, entry="my.f"), -X @ W.T, 1e-6)
    assert "(2, 4)" in succeed("run", written(tmp_path, text), "--entry", "my.f", "-O0").out


def test_an_operator_of_the_users_is_no_value():
    assert "can only be called" in faults(SHIFTED + "let %f = npu.shifted; 1")[0][1]


def test_diff_sees_a_change_in_a_definition(tmp_path):
    other = PLUGIN.replace("nn.relu", "abs")
    files = written(tmp_path, PLUGIN + DUMP), written(tmp_path, other + DUMP, "other.rly")
    assert call("diff", files[0], files[0]).status == 0
    ending = call("diff", *files)
    assert ending.status == 1
    assert "nn.relu" in ending.out
