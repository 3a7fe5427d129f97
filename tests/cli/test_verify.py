import re
from dataclasses import replace

import pytest

from relaylite.ir.nodes import Apply
from relaylite.ir.rewrite import Rewriter
from relaylite.ops.registry import operators
from relaylite.passes.base import Pass
from relaylite.passes.pipeline import passes
from tests.cli.harness import SAMPLES, call, succeed, written

LOOP = """def @main(%x: Tensor[(3), float32], %n: int32) {
  let %f = fn (%y: Tensor[(3), float32], %left: int32) -> Tensor[(3), float32] {
    %0 = sin(%y);
    %1 = maximum(%0, 0.5f);
    if (%left == 0) { %y } else { %f(exp(%1), %left - 1) }
  };
  %f(abs(%x), %n)
}"""
OVERFLOWING = """def @main(%x: Tensor[(4, 64), float32], %w, %v) {
  %0 = nn.dense(%x * 1000f, %w, units=64);
  %1 = %0 * 1000f;
  %2 = nn.relu(%1);
  nn.matmul(%2, %v, units=8) * 0.5f
}"""


@pytest.fixture
def sabotage(monkeypatch):
    """Adds a pass `swap`, which puts one operator in the place of another."""

    def add(old, new):
        class Swap(Rewriter):
            def rewrite(self, binding):
                if isinstance(expr := binding.expr, Apply) and expr.op.name == old:
                    return self.keep(replace(binding, expr=Apply(operators()[new](), expr.args)))
                return None

        monkeypatch.setitem(passes(), "swap", Pass("swap", lambda p, context: Swap().run(p), ()))

    return add


@pytest.mark.parametrize("sample", ["cnn", "closures", "transformer", "devices", "dynamic"])
def test_sound_passes_are_found_sound(sample):
    ending = succeed("passes", SAMPLES / f"{sample}.rly", "--verify")
    assert "verify: after fuse-ops the results are identical" in ending.err


@pytest.mark.parametrize("first", ["inline", "fuse-ops"])
def test_the_first_pass_and_line_to_depart_are_named(tmp_path, sabotage, first):
    sabotage("maximum", "minimum")
    inputs = ("--input", "x=[0, 0, 0]", "--input", "n=1")
    words = ("-p", f"{first},swap,fold-constant", "--verify", *inputs, "-o", tmp_path / "out.rly")
    ending = call("passes", written(tmp_path, LOOP), *words)
    assert ending.status == 1
    assert "m.rly:4:10: error: swap is the first pass" in ending.err
    assert "that of maximum, off by up to 0.5 (100.00% of the peak)" in ending.err
    assert "fold-constant" not in ending.err
    assert not (tmp_path / "out.rly").exists()


def test_integers_have_to_be_exact(tmp_path, sabotage):
    sabotage("add", "subtract")
    file = written(tmp_path, "def @main(%n: int64) { %n + 1i64 }")
    assert call("passes", file, "-p", "swap", "--verify", "--input", f"n={2**62}").status == 1


def test_a_pass_that_breaks_the_types(tmp_path, sabotage):
    sabotage("add", "less")
    file = written(tmp_path, "def @main(%x: float32) { %x + %x }")
    ending = call("passes", file, "-p", "swap", "--verify")
    assert ending.status == 1
    assert "after swap the program fails" in ending.err


def test_an_overflow_comes_with_a_keep_that_cures_it(tmp_path):
    file = written(tmp_path, OVERFLOWING)
    ending = call("passes", file, "-p", "to-mixed-precision", "--verify")
    assert ending.status == 1
    assert re.findall(r":(\d+):\d+: note: (\S+) overflows", ending.err) == [("3", "multiply")]
    (keep,) = re.findall(r"with (keep=\S+) the results", ending.err)
    assert keep == "keep=multiply+nn.matmul"
    succeed("passes", file, "-p", f"to-mixed-precision{{{keep}}}", "--verify")


def test_losses_within_the_tolerance_are_listed_and_pass():
    file = SAMPLES / "mixed_precision.rly"
    err = succeed("passes", file, "-p", "to-mixed-precision", "--verify").err
    assert ":5:8: note: nn.dense loses precision" in err


def test_omitted_constants_stay_omitted(tmp_path):
    body = "nn.dense(%x, meta[relay.Constant][2], units=4)"
    file = written(tmp_path, f"def @main(%x: Tensor[(2, 3), float32]) {{ {body} }}")
    assert succeed("passes", file, "--verify").out == succeed("passes", file).out
