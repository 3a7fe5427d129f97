"""`register_pass`, `load_plugin` and `--plugin`."""

import re
import runpy
import subprocess
import sys

import pytest
import typer

import relaylite
from relaylite.cli import app
from tests.cli.harness import ROOT, SAMPLES, call, succeed, written
from tests.support import checked, run

pytestmark = pytest.mark.usefixtures("registry")

TEXT = "def @main(%x: Tensor[(2), float32]) {\n  sigmoid(%x)\n}"
PLUGIN = '''from __future__ import annotations
import relaylite

@relaylite.register_pass("to-exp")
def to_exp(module: relaylite.Module, *, one: float = 1.0) -> relaylite.Module:
    """Spell sigmoid out."""
    return relaylite.rewrite(module, "sigmoid(%a)", f"1f / ({one}f + exp(-%a))")
'''


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    written(tmp_path, TEXT), written(tmp_path, PLUGIN, "mine.py")


def test_a_pass_that_is_registered_after_a_compile_gets_its_options():
    relaylite.compile(module := checked(TEXT), opt_level=1)
    seen = []

    @relaylite.register_pass("note")
    def note(module, *, name: str, count=1, rate=0.5, on=False, other=None):
        seen.append((name, count, rate, on, other))
        return relaylite.parse(str(module))

    steps = "note{name=7},fuse-ops,note{name=a, count=-2, rate=3, on=true, other=1e-3}"
    assert "Primitive" in str(relaylite.transform(module, steps))
    assert repr(seen) == repr([("7", 1, 0.5, False, None), ("a", -2, 3.0, True, 0.001)])
    for text, words in (("note", "needs the option name"), ("note{name=a, count=x}", "an integer")):
        with pytest.raises(relaylite.Error, match=words):
            relaylite.transform(module, text)


@pytest.mark.parametrize("name", ["fuse-ops", "FuseOps", "lower.mine", "to-exp", "a,b", "", len])
def test_a_name_that_is_taken_or_is_none(name):
    relaylite.load_plugin("mine.py")
    with pytest.raises(relaylite.Error):
        relaylite.register_pass(name)(lambda module: module)


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (lambda module: module.nothing, r"the pass bad raised AttributeError at .*test_plugins"),
        (lambda module: None, "the result of bad: expected a Module, found NoneType"),
        (lambda module: relaylite.parse("1f + 1"), "(?s)add: .*in the pass bad"),
    ],
)
def test_a_fault_in_a_pass(function, words):
    relaylite.register_pass("bad")(function)
    with pytest.raises(relaylite.Error, match=words):
        relaylite.transform(checked(TEXT), "bad")


def test_the_list_has_it_wherever_the_flag_stands():
    for words in (["--list", "--plugin", "mine.py"], ["--plugin", "mine.py", "--list"]):
        command = [sys.executable, "-m", "relaylite", "passes", *words]
        listed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
        assert "to-exp{one=1.0}\n    Spell sigmoid out." in listed


def test_it_is_watched_like_any_other():
    words = "passes --print-after to-exp m.rly -p to-exp,fuse-ops --diff --time --verify"
    ending = succeed(*words.split(), "--plugin", "mine.py")
    assert "// after to-exp" in ending.out
    assert "// after fuse-ops" not in ending.out
    assert "-  sigmoid(%x)" in ending.out
    assert "verify: after to-exp" in ending.err
    assert "\nto-exp " in ending.err
    ending = call("passes", "m.rly", "-p", "to-exp{one=2}", "--verify")
    assert ending.status == 1
    assert "m.rly:2:3: error: to-exp is the first pass to change the results" in ending.err


def test_every_command_that_reads_a_program_takes_plugins():
    for name, command in typer.main.get_group(app).commands.items():
        flags = {flag for param in command.params for flag in param.opts}
        assert ("--plugin" in flags) == (name not in ("fmt", "import")), name


def test_a_plugin_is_loaded_whole_or_not_at_all_and_may_be_loaded_again(tmp_path):
    written(tmp_path, PLUGIN + "raise ValueError('late')", "mine.py")
    with pytest.raises(relaylite.Error, match=r"mine\.py raised ValueError at mine\.py:8: late"):
        relaylite.load_plugin("mine.py")
    assert "to-exp" not in succeed("passes", "--list").out
    for name in ("to-exp", "to-exp", "renamed"):
        relaylite.load_plugin(written(tmp_path, PLUGIN.replace("to-exp", name), "mine.py"))
    assert "to-exp" not in (listed := succeed("passes", "--list").out)
    assert "renamed" in listed


@pytest.mark.parametrize(
    ("name", "text", "words"),
    [
        ("a.py", "def f(:", "a.py raised SyntaxError"),
        ("a.py", "raise SystemExit(0)", "a.py raised SystemExit"),
        ("a.rly", "def @npu.f(%x) { nn.rleu(%x) }", "a.rly:1:18: error: unknown operator"),
        ("a.rly", "\ndef @nn.relu(%x) { %x }", "a.rly:2:1: error: there is an operator nn.relu"),
        ("a.rly", TEXT, "has no definition"),
        ("a.txt", "", "ends in .py or .rly"),
        ("missing/../b.py", None, "cannot read"),
    ],
)
def test_a_bad_plugin(tmp_path, name, text, words):
    if text is not None:
        written(tmp_path, text, name)
    ending = call("check", "m.rly", "--plugin", name)
    assert (ending.status, ending.out) == (1, "")
    assert words in ending.err


def test_a_program_cannot_have_code_loaded(tmp_path):
    written(tmp_path, "open('ran', 'w')", "m.py")
    written(tmp_path, '// plugin: m.py\ndef @main(%x: float32, plugin="m.py") { m.f(%x) }')
    assert call("run", "m.rly").status == 1
    assert call("lsp", "--plugin", "m.py").status != 0
    assert not (tmp_path / "ran").exists()


def test_the_accelerator_sample(tmp_path, capfd):
    assert runpy.run_path(str(SAMPLES / "accelerator" / "run.py"))["main"](tmp_path) == 0
    assert "partitioned.rly agrees with quantized.rly" in capfd.readouterr().out
    text = (tmp_path / "partitioned.rly").read_text()
    assert (text.count('Compiler="npu"'), text.count('Composite="npu.conv2d"')) == (2, 2)
    relaylite.load_plugin(SAMPLES / "accelerator" / "npu.rly")
    words = ["passes", "quantized.rly", "-p", "to-npu", "--explain", "--plugin"]
    explained = succeed(*words, SAMPLES / "accelerator" / "npu.py").err
    assert "npu.conv2d does not match: qnn.conv2d has dilation=[2, 2]" in explained
    assert "nn.softmax stays on the host" in explained


def test_the_examples_in_the_guide():
    page, names = (ROOT / "docs" / "extending.md").read_text(), {}
    for code in re.findall(r"(?s)```python\n(.*?)```", page):
        exec(code, names)
    (text,) = re.findall(r"(?s)```relay\n(.*?)```", page)
    assert run(text, [[-1, 0, 1]]).tolist() == [[0, 0.5, 1.5]]
