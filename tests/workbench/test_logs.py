"""`--list-modules` and `--module`."""

import json
import re

import pytest

import relaylite
from tests.cli.harness import SAMPLES, call, succeed, written

VERSION = '#[version = "0.0.5"]\n'
OPS = ["abs", "exp", "sin"]
FORMS = {
    "definition": "def @main(%x: float32) {{\n  {}(%x) /* ty=float32 */\n}}\n",
    "versioned": VERSION + "def @main(%x: float32) {{\n  {}(%x)\n}}\n",
    "function": "fn (%x: float32) {{\n  %0 = fn (%y: float32) {{\n    {}(%y)\n  }};\n"
    "  %0(%x)\n}} /* ty=fn (float32) -> float32 */\n",
    "two": "def @aux(%y: float32) {{\n  {}(%y)\n}}\n\ndef @main(%x: float32) {{\n  @aux(%x)\n}}\n",
}
VERBOSE = "After Running Pass: The meta data of the pass"
TITLES = [
    "After Running Pass: {}",
    VERBOSE + " - pass name: {}, opt_level: 0, required passes: []\n",
    VERBOSE + ": pass name: {}opt_level: 2required passes: [\nInferType, ]\n",
    "[14:02:07] src/ir/transform.cc:565: PrintIR({}):",
    "// after {}",
    "=== After pass {} ===",
]
PASSES = ["InferType", "FoldConstant", "InferType"]


def log(form="definition", title=TITLES[0], ops=OPS):
    return "".join(
        f"{title.format(name)}\n{FORMS[form].format(op)}\n" for name, op in zip(PASSES, ops)
    )


def op_of(file, module=None):
    return next(value.op for value in relaylite.load(file, module=module).values() if value.op)


@pytest.mark.parametrize("title", TITLES)
@pytest.mark.parametrize("form", FORMS)
def test_by_number_and_by_pass(tmp_path, form, title):
    file = written(tmp_path, "building...\n" + log(form, title) + "All done in 3 s.\n")
    assert [op_of(file, number) for number in (1, 2, "3")] == OPS
    assert [op_of(file, name) for name in ("FoldConstant", "fold-constant", "InferType")] == [
        "exp",
        "exp",
        "sin",
    ]


@pytest.mark.parametrize(
    "dress",
    [
        lambda text: re.sub("(?m)^", "[12:00:01] log.cc:4: ", text),
        lambda text: text.replace("\n", "\r\n"),
        lambda text: json.dumps({"cells": [{"source": "x", "outputs": [{"text": text}]}]}),
    ],
)
def test_logs_as_people_keep_them(tmp_path, dress):
    (file := tmp_path / "log").write_bytes(dress(log()).encode())
    assert [op_of(file, choice) for choice in (1, "FoldConstant", 3)] == OPS


@pytest.mark.parametrize("form", FORMS)
def test_prints_with_nothing_between_them(tmp_path, form):
    file = written(tmp_path, "".join(map(FORMS[form].format, OPS)))
    assert [op_of(file, number) for number in (1, 2, 3)] == OPS


@pytest.mark.parametrize(
    "slip", ["nn.relux(%y) + abs", "abs((", "/* abs", "primfn(a: handle) -> () { abs"]
)
@pytest.mark.parametrize("where", range(3))
def test_a_module_that_cannot_be_read_hides_no_other(tmp_path, slip, where):
    file = written(tmp_path, log(ops=[slip if i == where else op for i, op in enumerate(OPS)]))
    lines = succeed("check", file, "--list-modules").out.splitlines()[1:]
    for number, line in enumerate(lines):
        assert line.split()[:4] == [str(number + 1), str(5 * number + 2), "after", PASSES[number]]
        if number != where:
            assert (op_of(file, number + 1), line.endswith("1 function, 1 operator")) == (
                OPS[number],
                True,
            )
    with pytest.raises(relaylite.Error) as raised:
        relaylite.load(file, module=where + 1)
    assert f"error in line {raised.value.line}: " in lines[where]
    assert (len(lines), call("check", file).status) == (3, where == 2)


def test_a_file_that_is_one_expression(tmp_path):
    out = succeed("check", written(tmp_path, "1 + 2"), "--list-modules").out
    assert out.endswith("1 function, 1 operator\n")


def test_a_pass_that_adds_a_function(tmp_path):
    text = log(ops=["abs"]) + "After Running Pass: LambdaLift\n" + FORMS["two"].format("exp")
    with pytest.warns(UserWarning, match="holds 2 modules"):
        assert op_of(written(tmp_path, text)) == "exp"


def test_what_is_printed_before_a_pass_is_not_after_it(tmp_path):
    file = written(tmp_path, log(title="Running pass: {}"))
    assert "before FoldConstant" in succeed("check", file, "--list-modules").out
    assert (
        "no module that was printed after FoldConstant"
        in call("check", file, "--module", "FoldConstant").err
    )


@pytest.mark.parametrize(
    ("module", "message"),
    [
        (0, "counted from 1"),
        (4, "holds 3"),
        ("FoldConstnt", "did you mean FoldConstant"),
        (1.5, "a number or"),
    ],
)
def test_a_module_that_is_not_there(tmp_path, module, message):
    with pytest.raises(relaylite.Error, match=message):
        relaylite.load(written(tmp_path, log()), module=module)


@pytest.mark.parametrize(
    "words",
    [
        "run --show 8:3 -O0",
        "passes",
        "emit",
        "stats",
        "view -o g.dot",
        "extract --to out.0 -o p.rly",
        "build -o c",
        "compare --levels 0,1",
        "check",
    ],
)
def test_every_command_takes_a_module(tmp_path, monkeypatch, words):
    monkeypatch.chdir(tmp_path)
    command, *flags = words.split()
    file = written(tmp_path, log(ops=["abs", "exp", "broken("]))
    assert "modules" not in succeed(command, file, *flags, "--module", "2").err


def test_two_modules_of_one_log_or_one_against_a_plain_file(tmp_path):
    file, plain = (
        written(tmp_path, log()),
        written(tmp_path, FORMS["definition"].format("exp"), "p.rly"),
    )
    assert call("diff", file, file, "--module", "1", "--module", "2").out.count("\n") == 2
    assert call("diff", file, plain, "--module", "2") == (0, "", "")
    assert (
        "m.rly (module 3) departs from"
        in call("compare", file, "--module", "1", "--module", "3").out
    )


def test_our_own_log(tmp_path):
    out = succeed("passes", SAMPLES / "cnn.rly", "--print-after").out
    assert (out.count("def @main"), out.count(": unchanged")) == (3, 6)
    assert max(map(len, out.splitlines())) < 120
    lines = [line.strip() for line in out.splitlines()]
    ends = [at for at, line in enumerate(lines) if line == "};"]
    starts = [line.split()[0] for line in lines if " = fn (" in line]
    assert [re.search(r"(%\d+)\(", lines[at + 1])[1] for at in ends] == starts
    file = written(tmp_path, out)
    ops = [value.op for value in relaylite.load(file, module="SimplifyExpr").values()]
    assert ("nn.batch_norm" in ops, "sqrt" in ops) == (False, True)


def test_equal_reasons_are_one_line(tmp_path):
    body = "%0 = nn.dense(%x, %x);\n%1 = nn.dense(%0, %x);\nnn.dense(%1, %x)"
    file = written(tmp_path, f"def @main(%x: Tensor[(4, 4), float32]) {{\n{body}\n}}")
    (line,) = re.findall(".*a group ends.*", succeed("passes", file, "--explain").err)
    assert line.endswith("reads its operands from memory [kernel nn.dense at %0, %1]")
