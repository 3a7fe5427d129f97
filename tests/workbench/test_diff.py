"""`relaylite diff`."""

import random
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

import relaylite
from tests.cli.harness import SAMPLES, call, written
from tests.properties.programs import examples, generate
from tests.support import checked
from tests.workbench.programs import LAYERED, LOOP, PARTITIONED, W, chain, changed, residual

NET = residual(12)
HEAD = "def @main(%x: float32, %y: float32)"
COUNTER = HEAD + " {{ let %r = ref(%x); {} ref_read(%r) }}"


@pytest.fixture
def diff(tmp_path, monkeypatch):
    """The lines, which exist exactly if the status is 1."""
    monkeypatch.chdir(tmp_path)

    def lines(first, second):
        ending = call(
            "diff", written(tmp_path, first, "a").name, written(tmp_path, second, "b").name
        )
        assert ending.status == bool(ending.out), ending.err
        return ending.out.splitlines()

    return lines


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (
            HEAD + "{ exp(%x) - abs(%y) }",
            "def @main(%y: float32, %x: float32) "
            "{ %7 = abs(%x); let %e = exp(%y); let %f = %e; subtract(%f, %7) }",
        ),
        (
            HEAD + "{ let %e = exp(%x); if (%y > 0f) { %e } else { %y } }",
            HEAD + "{ if (%y > 0f) { exp(%x) } else { %y } }",
        ),
        (HEAD + "{ let %c = 2f; %x * %c + %c }", HEAD + "{ %x * 2f + 2f }"),
        (
            "def @main(%x: Tensor[(n), float32]) { nn.softmax(%x) }",
            "def @main(%x: Tensor[(m), float32]) { nn.softmax(%x, axis=-1) }",
        ),
        (PARTITIONED, "\n".join(reversed(PARTITIONED.replace("npu_0", "other").split("\n\n")))),
        (LOOP, LOOP.replace("%f", "%again").replace("%left", "%k")),
    ],
)
def test_what_makes_no_difference(diff, first, second):
    assert diff(first, second) == []


@pytest.mark.parametrize(
    ("first", "second", "words"),
    [
        (HEAD + "{ %x - %y }", HEAD + "{ %y - %x }", "+b:1: subtract(%y, %x)"),
        (HEAD + "{ %x - %y }", "def @main(%y: float32, %x: float32) { %x - %y }", "+b:1: "),
        (HEAD + "{ %x + 0f }", HEAD + "{ %x + -0f }", "+b:1: add(%x, -0f)"),
        (HEAD + "{ %x }", HEAD + "{ %y }", "{ ... %y }"),
        (
            HEAD + "{ abs(%x) }",
            "def @main(%x: float16, %y: float32) { abs(%x) }",
            "+b:1: parameter %x: float16",
        ),
        (HEAD + "{ exp(%x) + exp(%x) }", HEAD + "{ %0 = exp(%x); %0 + %0 }", "-a:1: exp(%x)"),
        (HEAD + "{ %x }", HEAD + "{ let %dead = exp(%x); %x }", "+b:1: %dead = exp(%x)"),
        (HEAD + "{ %x }", HEAD + "{ %x } def @spare() { 1 }", "+b:1: def @spare()"),
        (
            HEAD + "{ if (%x > 0f) { %x } else { %y } }",
            HEAD + "{ if (%x > 0f) { %y } else { %x } }",
            "if(",
        ),
        (
            COUNTER.format("ref_write(%r, %y); ref_write(%r, 1f);"),
            COUNTER.format("ref_write(%r, 1f); ref_write(%r, %y);"),
            "+b:1: ref_write(%r, %y)  // after ref_write(%r, 1f)",
        ),
        (PARTITIONED, PARTITIONED.replace('"npu"', '"dsp"'), 'Compiler: "npu" -> "dsp"'),
        ("type T { A, B } def @main() { A }", "type T { A, B(int8) } def @main() { A }", "B(int8)"),
        (
            "def @main(%x: Tensor[(?), int8]) { abs(%x) }",
            "def @main(%x: Tensor[(?), int8]) { let %y: Tensor[(2), int8] = abs(%x); %y }",
            "ty=Tensor[(2), int8]",
        ),
    ],
)
def test_what_does(diff, first, second, words):
    assert words in "\n".join(diff(first, second))
    assert diff(second, first)


@pytest.mark.parametrize("pipeline", ["", "fuse-ops"])
def test_one_attribute_is_three_lines_though_every_later_type_changes(diff, pipeline):
    text = NET.replace(", %x);", ", 1f);")
    faulty = changed(text, "%k0, padding=[1, 1, 1, 1]", "%k0, padding=[2, 1, 1, 1]")
    lines = diff(*(str(relaylite.transform(checked(t), pipeline)) for t in (text, faulty)))
    assert len(lines) == 3
    assert lines[2] == "  padding: [1, 1, 1, 1] -> [2, 1, 1, 1]"


def test_a_changed_weight(diff):
    other = W.copy()
    other[1, 2] += 0.5
    lines = diff(
        *(str(relaylite.transform(checked(LAYERED), "", params={"w": w})) for w in (W, other))
    )
    assert len(lines) == 3
    assert "operand 2: 1 of 16 elements differ; off by up to 0.5" in lines[2]


def test_a_block_that_is_left_out(diff):
    lines = diff(NET, changed(changed(NET, "conv2d(%35", "conv2d(%29"), "%39, %35", "%39, %29"))
    assert sorted(line[0] for line in lines) == ["+"] + ["-"] * 7  # six lines go, and one changes


@pytest.mark.parametrize("seed", range(8))
def test_a_few_edits_to_a_long_chain_that_repeats_itself(diff, seed):
    rng = random.Random(seed)
    calls = [rng.choice(["abs({})", "tanh({})", "{} * 2f"]) for _ in range(200)]
    edited = list(calls)
    edited[150] = "sin({})"
    edited.insert(100, "cos({})")
    del edited[50]
    assert 4 <= len(diff(chain(calls), chain(edited))) <= 16


@pytest.mark.parametrize("sample", sorted(SAMPLES.glob("*.rly")), ids=lambda path: path.stem)
def test_a_sample_is_its_own_print(diff, sample):
    assert diff(sample.read_text(), str(relaylite.check(relaylite.load(sample)))) == []


@examples(15)
@given(st.integers(0, 2**32))
def test_a_program_is_its_own_print_and_differs_from_any_mutant(tmp_path_factory, seed):
    folder, text = tmp_path_factory.mktemp("diff"), str(generate(seed).module())
    typed = relaylite.to_text(relaylite.parse(text), types=True)
    assert call("diff", written(folder, text, "a"), written(folder, typed, "b")) == (0, "", "")
    mutant, count = re.subn(r"\b(add|multiply|maximum)\(", "minimum(", text, count=1)
    assert call("diff", folder / "a", written(folder, mutant, "b")).status == count
