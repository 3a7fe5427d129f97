"""What all commands share: streams, statuses and signals. And the two small commands."""

import io
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
import tomllib

import pytest

from relaylite.cli import checking, main
from tests.cli.harness import ROOT, SAMPLES, call, start, succeed, written

HELLO = SAMPLES / "hello.rly"


def test_check_goes_on_after_a_faulty_file(tmp_path):
    ending = call("check", written(tmp_path, "def @main() {\n  nn.rleu(1f)\n}"), HELLO)
    assert (ending.status, ending.out) == (1, f"{HELLO}: ok\n")
    assert re.search(r"m.rly:2:3: error: .*did you mean nn.relu\?\n 2 \| ", ending.err)


def test_emit_gives_one_file_that_compiles(tmp_path):
    source = succeed("emit", HELLO, "--target", "c").out
    assert "/* nn.relu */" in source
    assert call("emit", HELLO, "--target", "rust").status == 2
    if not shutil.which("cc"):
        pytest.skip("no C compiler")
    subprocess.run(["cc", "-fsyntax-only", written(tmp_path, source, "m.c")], check=True)


def test_emit_for_cuda_needs_no_gpu():
    assert "__global__" in succeed("emit", HELLO, "--target", "cuda").out


def test_emit_prints_a_plan_over_the_names_of_sizes():
    plan = succeed("emit", SAMPLES / "loop.rly", "--target", "plan").out
    before, _, inside = plan.partition("\nloop steps turns {\n")
    assert "guard steps >= 2" in before
    assert re.search(r"// line 7: nn.dense .*\nrl_product\(left=%xs, .* rows=steps,", before)
    assert "  rl_gather(" in inside


@pytest.mark.usefixtures("c_compiler")
@pytest.mark.parametrize("command", ["passes --explain", "run --profile", "emit --target plan"])
def test_what_runs_on_array_code_is_named_with_its_reason(tmp_path, command):
    text = """def @main(%x: Tensor[(n, 4), float32], %i: Tensor[(4, 4), int32]) {
      (sort(sin(%x * 2f) + 1f), nn.dense(%i, %i), argwhere(%x))
    }"""
    ending = succeed(*command.split(), written(tmp_path, text))
    assert set(re.findall(r"(\S+) runs on array code: (.*)", ending.out + ending.err)) == {
        ("sort", "it has no kernel"),
        ("nn.dense", "its kernel takes integers of 8 bits or int16, not int32"),
        ("argwhere", "the size of its result depends on data"),
    }


def test_our_own_bug_is_called_so(monkeypatch):
    monkeypatch.setattr(checking, "check_file", lambda *_: 1 / 0)
    ending = call("check", HELLO)
    assert ending.status == 70
    assert "ZeroDivisionError" in ending.err
    assert "bug in relaylite" in ending.err


def test_a_name_cannot_drive_the_terminal(tmp_path):
    file = written(tmp_path, 'def @main(%"a\\u001b[2J": float32) { 1 }')
    assert "%a\\x1b[2J" in succeed("run", file, "-O0").err


@pytest.mark.parametrize(("no_color", "coloured"), [("", True), ("1", False)])
def test_colour_on_a_terminal(monkeypatch, no_color, coloured):
    plain, terminal = succeed("passes", HELLO, "--diff").out, io.StringIO()
    terminal.isatty = lambda: True
    monkeypatch.setattr(sys, "stdout", terminal)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("NO_COLOR", no_color)
    assert main(["passes", str(HELLO), "--diff"]) == 0
    assert ("\x1b[" in terminal.getvalue()) == coloured
    assert re.sub(r"\x1b\[[\d;]*m", "", terminal.getvalue()) == plain


def test_a_closed_pipe_ends_quietly():
    reader, writer = os.pipe()
    os.close(reader)
    process = start("passes", HELLO, stdout=writer)
    os.close(writer)
    assert (process.communicate()[1], process.returncode) == ("", 141)


@pytest.mark.slow
@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
@pytest.mark.parametrize("words", [("passes", HELLO), ("--help",)])
def test_a_full_disk(words):
    with open("/dev/full", "w") as full:
        process = start(*words, stdout=full)
    assert re.fullmatch("error: .*No space left on device\n", process.communicate()[1])
    assert process.returncode == 1


def test_the_version():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert succeed("--version").out == f"relaylite {project['version']}\n"


@pytest.mark.parametrize("unbuffered", ["1", ""])
@pytest.mark.parametrize("words", [("passes", HELLO), ("fmt", "-"), ("--help",)])
def test_a_write_that_is_cut_short_fails(tmp_path, words, unbuffered):
    resource = pytest.importorskip("resource")
    with open(tmp_path / "out", "w") as out, open(HELLO) as source:
        process = start(
            *words,
            stdin=source,
            stdout=out,
            env=os.environ | {"PYTHONUNBUFFERED": unbuffered, "PYTHONDONTWRITEBYTECODE": "1"},
            preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (20, 20)),
        )
    assert re.fullmatch("error: .*File too large\n", process.communicate()[1])
    assert process.returncode == 1


def test_ctrl_c_during_the_imports_ends_quietly(tmp_path):
    written(tmp_path, "import signal; signal.raise_signal(signal.SIGINT)", "numpy.py")
    path = os.pathsep.join([str(tmp_path), os.environ.get("PYTHONPATH", "")])
    process = start(
        *("run", HELLO),
        env=os.environ | {"PYTHONPATH": path},
        preexec_fn=lambda: signal.signal(2, signal.SIG_DFL),
    )
    assert (process.communicate()[1], process.returncode) == ("", 130)


def test_a_missing_argument_is_a_wrong_call():
    for command in ("run", "check", "passes", "emit", "build", "fmt", "view", "import", "export"):
        ending = call(command)
        assert (ending.status, "Missing argument" in ending.err) == (2, True)


@pytest.mark.slow
def test_ctrl_c_ends_quietly(tmp_path):
    file = written(tmp_path, "def @main(%n: int32) -> int32 { @main(%n) }")
    # A shell that runs the tests in the background has them ignore the signal.
    with start("run", file, "-O0", preexec_fn=lambda: signal.signal(2, signal.SIG_DFL)) as process:
        assert "drew random values" in process.stderr.readline()
        process.send_signal(signal.SIGINT)
        assert (process.stderr.read(), process.wait()) == ("", 130)


@pytest.mark.slow
@pytest.mark.parametrize("sample", sorted(SAMPLES.glob("*.rly")), ids=lambda path: path.stem)
def test_every_sample_runs_bare_and_as_its_comments_say(sample, monkeypatch):
    monkeypatch.chdir(ROOT)
    assert not re.search(r"\b(nan|inf)\b", succeed("run", sample).out)
    for command in re.findall(r"^// +relaylite (.*)", sample.read_text(), re.MULTILINE):
        assert succeed(*shlex.split(command)).out
