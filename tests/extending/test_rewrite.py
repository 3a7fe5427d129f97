"""`rewrite`."""

import numpy as np
import pytest

import relaylite
from relaylite.api import checked_program
from tests.passes.harness import assert_well_formed
from tests.support import assert_same, checked, function_of, normal

X, Y, IMAGE = normal(2, 3), normal(2, 3, seed=1), normal(1, 1, 4, 4)


def rewritten(body, pattern, replacement, before=""):
    module = relaylite.parse(before + function_of(body, x=X, y=Y, image=IMAGE))
    result = relaylite.rewrite(module, pattern, replacement)
    assert_well_formed(checked_program(result))
    return result


def ops(module):
    return " ".join(value.op for value in module.values() if value.op)


def result_of(module):
    return relaylite.compile(relaylite.parse(str(module)), opt_level=0)(X, Y, IMAGE)


@pytest.mark.parametrize(
    ("body", "pattern", "replacement", "left"),
    [
        ("-log(exp(%x))", "log(exp(%a))", "%a", "negative"),
        ("log(log(exp(exp(%x))))", "log(exp(%a))", "%a", ""),
        ("let %e = exp(%x); let %f = %e; log((%f, %y).0)", "log(exp(%a))", "%a", ""),
        ("exp(exp(%x))", "exp(%a)", "-exp(%a)", "exp negative exp negative"),
        # A value with other users stays for those.
        ("%0 = exp(%x); log(%0) + %0", "log(exp(%a))", "%a", "exp add"),
        # A variable that occurs twice is one value.
        ("(%x - %x, %x - %y)", "%a-%a", "zeros_like(%a)", "zeros_like subtract"),
        ("exp(%x) - exp(%x)", "%a - %a", "%a", "exp exp subtract"),
        ("(%x * 2f + 2f, %x * 2f + 3f)", "%a * %c + %c", "%a", "multiply add"),
        (
            "%0 = nn.dropout(%x); (%0.0 - %0.0, %0.0 - %0.1)",
            "%a - %a",
            "-%a",
            "nn.dropout negative subtract",
        ),
        ("exp(%x) - exp(%x)", "%e = exp(%a); %e - %e", "%a", "exp exp subtract"),
        # Sums and products commute.
        ("%y + exp(%x)", "exp(%a) + %b", "%b - %a", "subtract"),
        ("%y * %x + %x", "%a * %b + %a", "%a - %b", "subtract"),
        ("%y - exp(%x)", "exp(%a) - %b", "%a", "exp subtract"),
        # Constants are compared bit for bit.
        ("(%x + 0f) + -0f", "%a + -0f", "%a", "add"),
        # Written attributes have to match, and a default equals its spelling.
        (
            "nn.softmax(nn.softmax(%x), axis=0)",
            "nn.softmax(%a, axis=-1)",
            "-%a",
            "negative nn.softmax",
        ),
        ("nn.softmax(nn.softmax(%x), axis=0)", "nn.softmax(%a)", "%a", ""),
        ('cast(cast(%x, dtype="int8"), dtype="float32")', "cast(cast(%a))", "%a", ""),
        (
            "nn.max_pool2d(%image, pool_size=[1])",
            "nn.max_pool2d(%a, pool_size=[1, 1], padding=[0, 0, 0, 0])",
            "%a",
            "",
        ),
        ("nn.leaky_relu(%x, alpha=0.10000000149011612)", "nn.leaky_relu(%a, alpha=0.1)", "%a", ""),
        # Tuples, fields and types.
        ("concatenate((%x, %x))", "concatenate((%a, %a))", "tile(%a, reps=[2, 1])", "tile"),
        ("(nn.dropout(%x).0, nn.dropout(%y).1)", "nn.dropout(%a).0", "%a", "nn.dropout"),
        ("(-%x, -%image)", "fn (%a: Tensor[(?, 3), float32]) { -%a }", "%a", "negative"),
        ("(-%x, -%image)", "free_var %a: Tensor[(n, n), float32]; -%a", "%a", "negative negative"),
        # A replacement may build on inner values, and on the match itself.
        ("log(exp(%x))", "let %e = exp(%a); log(%e)", "%e * %e", "exp multiply"),
        (
            "let %s = nn.softmax(%x, axis=0); %s",
            "%0 = nn.softmax(%a); %0",
            "-%0",
            "nn.softmax negative",
        ),
        ("if (True) { log(exp(%x)) } else { %y }", "log(exp(%a))", "%a", ""),
    ],
)
def test_what_matches(body, pattern, replacement, left):
    assert ops(rewritten(body, pattern, replacement)) == left


def test_the_variables_get_their_values():
    module = rewritten("%y * %x + %x", "%a * %b + %a", "%a - %b - %b")
    assert_same(result_of(module), X - Y - Y)


def test_a_function_chooses_for_each_match():
    seen = []

    def choose(match):
        seen.append(
            (match["call"].attrs["alpha"], match["a"].op, match["a"].shape, match["c"].constant)
        )
        return "nn.relu(%a) * %c" if match["call"].attrs["alpha"] == 0 else None

    body = "nn.leaky_relu(nn.leaky_relu(%x, alpha=0) * 2f) * 3f"
    module = rewritten(body, "let %call = nn.leaky_relu(%a); %call * %c", choose)
    assert seen == [(0, None, (2, 3), 2), (0.25, "multiply", (2, 3), 3)]
    assert ops(module) == "nn.relu multiply nn.leaky_relu multiply"
    assert_same(result_of(module), np.maximum(X, 0) * 2 * 3)


def test_names_and_lines_are_kept():
    body = "let %a = sigmoid(%x) /* span=gate:0:0 */;\n%7 = sigmoid(%a);\n%8 = -%7;\n-%8"
    module = rewritten(body, "sigmoid(%a)", "let %e = exp(-%a); 1f / (1f + %e)")
    found = [(v.name, v.op, v.line, v.layer) for v in module.values()[3:] if v.name]
    assert found[:2] == [("a", "divide", 2, "gate"), ("7", "divide", 3, None)]
    assert {v.line for v in module.values() if v.op == "exp"} == {2, 3}
    assert "let %a: " in str(module)
    traced = relaylite.trace(
        relaylite.rewrite(module, "-(-%a)", "%a"), {"x": X, "y": Y, "image": IMAGE}
    )
    assert_same(traced["a"], 1 / (1 + np.exp(-X)), 1e-6)
    assert "e" not in traced


@pytest.mark.parametrize(
    ("body", "pattern"),
    [
        ('log(on_device(exp(%x), virtual_device="cpu:1"))', "log(exp(%a))"),
        ('let %e {virtual_device="cpu:1"} = exp(%x); log(%e)', "log(exp(%a))"),
        ('on_device(log(exp(%x)), virtual_device="cpu:1")', "log(exp(%a))"),
        ("log(annotation.stop_fusion(exp(%x)))", "log(exp(%a))"),
        ("let %r = ref(exp(%x)); ref_write(%r, %y); log(ref_read(%r))", "log(exp(%a))"),
        (
            "let %r = ref(%x); let %p = ref_read(%r); ref_write(%r, %y); %p - ref_read(%r)",
            "%a - %a",
        ),
        ("random_uniform(shape=[2]) - random_uniform(shape=[2])", "%a - %a"),
        ("fn (%p, Primitive=1) { log(exp(%p)) }(%x)", "log(exp(%a))"),
    ],
)
def test_what_it_never_crosses(body, pattern):
    assert str(rewritten(body, pattern, "%a")) == str(rewritten(body, "sin(%a)", "%a"))


def test_checks_of_sizes_stay():
    text = """def @main(%x: Tensor[(?), float32]) {
      let %e: Tensor[(2), float32] = exp(%x); let %n: Tensor[(2), float32] = -%x; (log(%e), %n)
    }"""
    assert ops(relaylite.rewrite(checked(text), "log(exp(%a))", "%a")) == "exp negative log"
    text = "def @main(%x: Tensor[(?), float32]) { let %n: Tensor[(2), float32] = -%x; %n }"
    with pytest.raises(relaylite.Error):
        relaylite.compile(relaylite.rewrite(checked(text), "-%a", "%a"), opt_level=0)(X[0])


def test_unknown_and_defined_operators_and_the_programs_functions():
    with pytest.warns(UserWarning, match="cannot be run"):
        module = rewritten(
            'npu.act(npu.act(%x, kind="abs") /* ty=Tensor[(2, 3), float32] */, kind="neg")'
            " /* ty=Tensor[(2, 3), float32] */",
            'npu.act(%a, kind="abs")',
            "my.shift(@f(%a), by=1f)",
            "def @my.shift(%x, %by) { %x + %by } def @f(%v: Tensor[(2, 3), float32]) { abs(%v) }",
        )
    module = relaylite.rewrite(module, "npu.act(%a)", "-abs(%a)")
    assert_same(result_of(relaylite.rewrite(module, "abs(%a)", "@f(%a)")), -(abs(X) + 1))


@pytest.mark.parametrize(
    ("pattern", "replacement", "words"),
    [
        ("exp(%a)", "sum(%a)", r"<string>:2:1: .*gives float32, but this match is Tensor"),
        ("exp(%a)", "%a + 1", r"<string>:2:1: .*does not fit this match: add"),
        ("sin(%a)", "%b", r"<replacement>:1:1: .*no variable %b \(it has %a\)"),
        ("sin(%a)", "cos(%a", "<replacement>:1:"),
        ("epx(%a)", "%a", "<pattern>:1:1: .*did you mean exp"),
        ("exp(%a, %b)", "%a", "expected 1 operand"),
        ("nn.softmax(%a, axes=1)", "%a", "did you mean axis"),
        ("%a", "%a", "with an operator in it"),
        ("", "%a", "expected a Relay expression"),
        ("ref_read(%r)", "%r", "only operators"),
        ("on_device(%a)", "%a", "crosses no effect or device"),
        ("random_uniform()", "1f", "crosses no effect or device"),
        ("exp(%a)", lambda match: match["b"], r"<string>:2:1: .*raised KeyError at .*test_rewrite"),
        ("exp(%a)", lambda match: 1, "Relay text or None, found int"),
        ("exp(%a)", lambda match: "%b", "(?s)no variable %b.*<string>:2:1"),
        ("exp(%a)", None, "replacement: expected"),
    ],
)
def test_faults(pattern, replacement, words):
    with pytest.raises(relaylite.Error, match=words):
        rewritten("exp(%x)", pattern, replacement)


def test_a_long_chain_and_a_pattern_with_many_readings():
    lines = "".join(f"%{i + 1} = log(exp(%{i}));" for i in range(3000))
    assert ops(rewritten(f"%0 = -%x; {lines} %3000", "log(exp(%a))", lambda _: "%a")) == "negative"
    body, pattern = "%x", "sin(%a)"
    for number in range(60):
        body, pattern = f"({body} + %y * %x)", f"({pattern} + %b{number} * %c{number})"
    assert ops(rewritten(body, pattern, "%a")).count("add") == 60
    with pytest.raises(relaylite.Error, match="at most 1,000 steps"):
        rewritten(body, "-" * 1001 + "%a", "%a")
