import re

import numpy as np
import pytest

import relaylite
from relaylite.passes.pipeline import STANDARD, passes
from tests.cli.harness import SAMPLES, call, succeed, written
from tests.support import assert_same, normal

MLP, FUSION = SAMPLES / "mlp.rly", SAMPLES / "fusion.rly"
TWO = ("-p", "fold-constant,FuseOps")


def titles(text):
    return re.findall(r"^// ((?:before|after|the) .*)", text, re.MULTILINE)


def test_the_standard_pipeline_is_the_default():
    expected = relaylite.transform(relaylite.load(MLP), STANDARD)
    assert succeed("passes", MLP) == (0, str(expected), "")
    assert "Primitive" not in succeed("passes", MLP, "-p", "").out


def test_the_list_has_every_pass_and_needs_no_file():
    listed = succeed("passes", "--list").out
    assert set(re.findall(r"^[\w.-]+", listed, re.MULTILINE)) >= set(passes())
    assert "fuse-ops{max_ops=256, max_args=...}  (also FuseOps)" in listed


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        (["--print-after", MLP], ["after fold-constant", "after fuse-ops"]),
        ([MLP, "--print-after"], ["after fold-constant", "after fuse-ops"]),
        (["--print-after", "FoldConstant", MLP], ["after fold-constant", "the result"]),
        (
            ["--print-before", "--print-after=fuse-ops", MLP],
            ["before fold-constant", "before fuse-ops: unchanged", "after fuse-ops"],
        ),
    ],
)
def test_printing_around_passes(words, expected):
    assert titles(succeed("passes", *TWO, *words).out) == expected


@pytest.mark.filterwarnings("ignore::relaylite.errors.Notice")
@pytest.mark.parametrize(
    "flags", ["--print-after --metadata", "--diff", "--types --explain --time"]
)
def test_whatever_is_printed_reads_back_as_the_result(tmp_path, flags):
    np.savez(tmp_path / "b.npz", b2=normal(10))
    words = ("passes", MLP, "--params", tmp_path / "b.npz")
    assert str(relaylite.parse(succeed(*words, *flags.split()).out)) == succeed(*words).out


def test_large_constants_are_printed_on_request_and_always_written(tmp_path):
    x, w = normal(4, 8), normal(8, 8)
    types = "%x: Tensor[(4, 8), float32], %w: Tensor[(8, 8), float32]"
    file = written(tmp_path, f"def @main({types}) {{ nn.dense(%x, %w) }}")
    np.savez(tmp_path / "w.npz", w=w)
    words = ("passes", file, "--params", tmp_path / "w.npz")
    assert "#[metadata]" not in succeed(*words).out
    assert succeed(*words, "-o", tmp_path / "out.rly").out == ""
    assert (tmp_path / "out.rly").read_text() == succeed(*words, "--metadata").out
    executable = relaylite.compile(relaylite.load(tmp_path / "out.rly"), opt_level=0)
    assert_same(executable(x), x @ w.T, 1e-6)


def test_a_diff_leaves_out_lines_that_were_only_renumbered(tmp_path):
    file = written(tmp_path, "def @main(%x: float32) { sin(cos(tan(exp(log(abs(%x * 1f)))))) }")
    out = succeed("passes", file, "-p", "simplify-expr,inline", "--diff").out
    assert re.findall(r"^[-+] .*", out, re.MULTILINE) == [
        "-  %0 = multiply(%x, 1f);",
        "-  %1 = abs(%0);",
        "+  %0 = abs(%x);",
    ]
    assert "// inline changes nothing" in out


def test_times_come_with_operator_counts(tmp_path):
    file = written(tmp_path, "def @main(%x: float32) { %x + exp(1f) }")
    err = succeed("passes", file, "-p", "fold-constant", "--time").err
    assert re.search(r"\(as read\) +2\nfold-constant +[\d.]+ ms +1\n", err)


@pytest.mark.parametrize(
    ("sample", "pipeline", "reason"),
    [
        ("fusion", "fuse-ops", r":12:8: note: a group ends at max: a reduction"),
        ("mixed_precision", "to-mixed-precision", r":8:8: note: where stays wide: .* overflows"),
        ("devices", "plan-devices{default=cuda:0}", r":14:18: note: .* copied from cuda:0"),
    ],
)
def test_each_reason_is_one_line(sample, pipeline, reason):
    file = SAMPLES / f"{sample}.rly"
    err = succeed("passes", file, "-p", pipeline, "--explain").err
    assert re.search(reason, err)
    assert all(line.startswith(f"{file}:") for line in err.splitlines())


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        ("-p fold-constnt", 2, "did you mean fold-constant?"),
        ("-p fuse-ops{max_op=1}", 2, "did you mean max_ops?"),
        ("--print-after fold-constnt", 2, "did you mean fold-constant?"),
        ("-p inline --print-before fuse-ops", 2, "not in the pipeline"),
        ("--input x=1", 2, "--verify"),
        ("--verify --input b=1,2,3,4,5,6,7,8", 1, "no value for %x, %w"),
        ("-o /dev/null/out.rly", 1, "cannot write"),
    ],
)
def test_refusals(words, status, message):
    ending = call("passes", FUSION, *words.split())
    assert (ending.status, ending.out) == (status, "")
    assert message in ending.err
