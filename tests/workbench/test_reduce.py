"""`relaylite reduce`."""

import re
import signal
import time
from functools import partial

import pytest

import relaylite
from relaylite.workbench import reducing
from tests.cli.harness import SAMPLES, call, start, succeed, written
from tests.support import checked, normal
from tests.workbench.programs import LAYERED, LOOP, PARTITIONED, chain, residual


@pytest.fixture
def reduce(tmp_path, monkeypatch):
    """With a function for the test. It gives the result's text, and how often the test ran."""

    def run(text, shows_fault):
        seen = []

        def status(_, candidate):
            seen.append(checked(candidate.decode()))  # every candidate is well-typed
            return int(not shows_fault(candidate.decode()))

        monkeypatch.setattr(reducing.Test, "status", status)
        succeed("reduce", written(tmp_path, text), "--test", "-", "-o", tmp_path / "out.rly")
        result = (tmp_path / "out.rly").read_text()
        assert shows_fault(result)
        return result, len(seen)

    return run


def operators(text):
    return [value.op for value in checked(text).values() if value.op]


def feeds(text, first, second):
    """Whether one operator's result reaches another."""
    reached = set()
    for value in checked(text).values():
        if value.op == first or not reached.isdisjoint(value.args):
            reached.add(value)
    return any(value.op == second for value in reached)


@pytest.mark.parametrize("places", [(170, 171), (13, 288)])
def test_300_operators_come_down_to_two_in_few_tests(reduce, places):
    calls = ["abs({})", "tanh({})", "{} * 2f"] * 100
    calls[places[0]], calls[places[1]] = "sin({})", "erf({})"
    result, tests = reduce(chain(calls), lambda text: feeds(text, "sin", "erf"))
    assert operators(result) == ["sin", "erf"]
    assert tests < 90


def test_a_network_comes_down_to_small_tensors(reduce):
    result, _ = reduce(residual(), lambda text: re.search(r"%7 = nn.batch_norm\(%6,", text))
    assert operators(result) == ["nn.conv2d", "nn.batch_norm"]
    assert max(max(value.shape or [0]) for value in checked(result).values()) == 3


def test_functions_are_opened_or_dropped_or_kept(reduce):
    text = PARTITIONED + "def @spare(%x: int8) { %x }"
    opened, _ = reduce(text, lambda text: "negative(" in text)
    assert (operators(opened), opened.count("def "), "fn" in opened) == (["negative"], 1, False)
    kept, _ = reduce(text, lambda text: 'Compiler="npu"' in text and "sin(" in text)
    assert ("@spare" in kept, "nn.dense" in kept, "abs" in kept) == (False, False, False)


def test_branches_and_loops_go(reduce):
    result, _ = reduce(LOOP, lambda text: "multiply(" in text)
    assert (operators(result), "if" in result, "fn" in result) == (["multiply"], False, False)


def test_data_types_go(reduce):
    text = """def @main(%x: float32) {
      match (Cons(exp(%x), Nil)) { Nil => 0f, Cons(%h, _) => sin(%h) }
    }"""
    result, _ = reduce(text, lambda text: "sin(" in text)
    assert (operators(result), "List" in result) == (["sin"], False)


@pytest.mark.parametrize(("needed", "most"), [("add(", 200), ("meta[relay.Constant]", 1_000)])
def test_constants_shrink(reduce, needed, most):
    text = (
        "def @main(%x: Tensor[(64, 48), float32], %c: Tensor[(64, 48), float32]) { exp(%x + %c) }"
    )
    module = relaylite.transform(checked(text), "", params={"c": normal(64, 48)})
    result, _ = reduce(str(module), lambda text: "add(" in text and needed in text)
    assert len(result) < most < len(str(module)) / 10


@pytest.mark.parametrize("sample", ["closures", "devices", "dynamic", "loop", "transformer"])
def test_every_candidate_of_a_sample_is_well_typed(reduce, sample):
    text = (SAMPLES / f"{sample}.rly").read_text()
    wanted = operators(text)[-2]
    result, _ = reduce(text, lambda text: f"{wanted}(" in text)
    assert len(result) < len(text) / 2


def test_the_command_gets_the_path_last_and_progress_is_shown(tmp_path):
    out = tmp_path / "a b; c.rly"
    ending = succeed("reduce", written(tmp_path, LAYERED), "--test", "grep -q 'tanh('", "-o", out)
    assert operators(out.read_text()) == ["tanh"]
    assert re.search(r"after test \d+: 1 operator", ending.err)


@pytest.mark.parametrize(
    ("test", "said"), [("grep -q cosh", "exits with 1"), ("no-such-tool", "not found")]
)
def test_the_input_has_to_show_the_fault(tmp_path, test, said):
    ending = call("reduce", written(tmp_path, LAYERED), "--test", test, "-o", tmp_path / "out.rly")
    assert (ending.status, (tmp_path / "out.rly").exists()) == (1, False)
    assert "does not show the fault" in ending.err
    assert said in ending.err


def test_a_test_that_hangs_counts_as_no_fault(tmp_path, monkeypatch):
    monkeypatch.setattr(reducing, "_SPARE_SECONDS", 0.3)
    test = 'f() { grep -q abs "$1" || sleep 60; }; f'
    succeed(
        "reduce", written(tmp_path, chain(["abs({})"])), "--test", test, "-o", tmp_path / "out.rly"
    )
    assert operators((tmp_path / "out.rly").read_text()) == ["abs"]


def test_ctrl_c_leaves_the_best_so_far(tmp_path):
    file, out, stuck = (
        written(tmp_path, chain(["sin({})", *["abs({})"] * 63])),
        tmp_path / "out.rly",
        tmp_path / "stuck",
    )
    hang = f"{{ touch {stuck}; sleep 60; }}"
    test = f'f() {{ grep -q sin "$1" || return; [ $(wc -l < "$1") -gt 30 ] || {hang}; }}; f'
    # A shell that runs the tests in the background has them ignore the signal.
    usual = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    process = start("reduce", file, "--test", test, "-o", out, preexec_fn=usual)
    while not stuck.exists() and process.poll() is None:
        time.sleep(0.02)
    process.send_signal(signal.SIGINT)
    assert "has the best so far" in process.communicate(timeout=60)[1]
    assert process.returncode == 130
    assert operators(out.read_text()) == ["sin", *["abs"] * 31]
