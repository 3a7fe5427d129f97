import numpy as np
import pytest

from relaylite.ir.nodes import Constant
from relaylite.ir.traversal import all_bindings
from relaylite.ir.types import tensors_in
from tests.passes.harness import after, agrees, applications, operators, reasons
from tests.support import function_of, normal

ARRAYS = {"x": normal(4, 4), "w": normal(4, 4, seed=1), "c": np.array(True)}
DENSE = "%0 = nn.dense(%x, %w);"
PASS = "to-mixed-precision"


def mixed(body, options=""):
    text = function_of(body, **ARRAYS)
    return agrees(text, f"{PASS}{{{options}}}", *ARRAYS.values(), tolerance=0.03)


def narrow(program):
    """The operators, casts apart, that take a 16-bit operand."""
    return [
        binding.expr.op.name
        for binding in applications(program)
        if binding.expr.op.name != "cast"
        and any(t.dtype.is_half for arg in binding.expr.args for t in tensors_in(arg.type))
    ]


def casts(program):
    return [b.expr.op.dtype for b in applications(program) if b.expr.op.name == "cast"]


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("nn.relu(%0)", "nn.relu"),
        ("%0 + nn.relu(%0)", "nn.relu add"),
        ("%0 * 2f", "multiply"),
        ("%0 * sqrt(exp(2f))", "multiply"),
        ("%0 * 0f", "multiply"),
        ("maximum(%0, -inff)", "maximum"),
        ("%0 + %x", ""),
        ("%0 + 65505f", ""),
        ("%0 + 300f * 300f", ""),
        ("%0 * 6e-05f", ""),
        ("%0 + -1e+09f", ""),
        ("clip(%0, a_min=0f, a_max=6f)", "clip"),
        ("clip(%0, a_min=1e-12f, a_max=1f)", ""),
        ("full_like(%0, 1e+09f)", ""),
        ("exp(%0)", ""),
        ("nn.softmax(%0)", ""),
        ("cumsum(%0)", ""),
        ("sum(%0)", ""),
        ("max(%0)", "max"),
        ("%0 * %0", "multiply"),
        ("mean(%0 * %0)", ""),
        ("mean(reshape(%0 * %0, newshape=[16]) * 0.5f)", ""),
        ("mean((%0 - 1f) * (%0 - 1f))", "subtract subtract"),
        ("concatenate((%0, %0))", "concatenate"),
        ('concatenate((%0, ones(shape=[1, 4], dtype="float32")))', "concatenate"),
        ("concatenate((%0, %x))", ""),
        ("%1 = split(%0, indices_or_sections=2); %1.0 + %1.1", "split add"),
        ("let %t = (%0, %x); (nn.relu(%t.0), tanh(%t.1), %t)", "nn.relu"),
        ("let %a: Tensor[(4, 4), float32] = %0; nn.relu(%a)", "nn.relu"),
        ("tanh(if (%c) { nn.relu(%0) } else { %0 })", "nn.relu tanh"),
        ("tanh(if (%c) { nn.relu(%0) } else { exp(%0) })", "nn.relu"),
        ("let %f = fn (%a: Tensor[(4, 4), float32]) { tanh(%a) + abs(%0) }; %f(%0)", "abs"),
        ("let %r = ref(%0); ref_write(%r, abs(%0)); tanh(ref_read(%r))", "abs"),
        ("match ((%0, %x)) { (%a, _) => tanh(%a) + abs(%0) }", "abs"),
        ('tanh(cast(%0, dtype="float32"))', ""),
        ("(%0, tanh(cast_like(%x, %0)))", ""),
        ("nn.matmul(%0, %x)", "nn.matmul"),
    ],
)
def test_what_is_narrow_after_a_product(body, expected):
    assert narrow(mixed(DENSE + body)) == ["nn.dense", *expected.split()]


def test_a_program_without_products_is_unchanged():
    assert operators(mixed("tanh(%x) * 2f")) == ["tanh", "multiply"]


@pytest.mark.parametrize(("element", "expected"), [(1, ["nn.conv2d", "add"]), (7e4, ["nn.conv2d"])])
def test_a_bias_is_narrow_if_it_fits(element, expected):
    params = {"w": normal(2, 3, 1, 1), "b": np.array([0.5, element], "float32")}
    x = normal(1, 3, 2, 2)
    text = function_of("nn.conv2d(%x, %w) + reshape(%b, newshape=[2, 1, 1])", x=x, **params)
    program = agrees(text, PASS, x, params=params, tolerance=0.01)
    assert narrow(program) == expected
    assert casts(program) == ["float16", "float16", "float32"]


@pytest.mark.parametrize("scale", [1e5, 1e-6])
def test_weights_that_do_not_fit_keep_their_product_wide(scale):
    text, params = function_of(DENSE + "%0", **ARRAYS), {"w": ARRAYS["w"] * np.float32(scale)}
    assert narrow(after(text, PASS, params=params)) == []
    assert narrow(after(text, f"{PASS}{{dtype=bfloat16}}", params=params)) == ["nn.dense"]


def test_the_wide_weights_are_gone():
    text = function_of("nn.dense(%x, transpose(%w))", **ARRAYS)
    program = after(text, PASS, params={"w": ARRAYS["w"]})
    constants = [b.expr for b in all_bindings(program) if isinstance(b.expr, Constant)]
    assert [constant.value.dtype for constant in constants] == ["float16"]


def test_each_value_is_cast_once_for_all_branches():
    body = "if (%c) { nn.dense(%x, %w) } else { nn.dense(%w, %x) }"
    assert casts(mixed(body, "out_dtype=float16")) == ["float16", "float16", "float32"]
    both = DENSE + '(exp(%0), erf(%0), cast(%0, dtype="float32"))'
    assert casts(mixed(both, "out_dtype=float16")) == ["float16", "float16", "float32"]


@pytest.mark.parametrize(
    ("options", "operands", "sums"),
    [
        ("", "float16", "float32"),
        ("dtype=bfloat16", "bfloat16", "float32"),
        ("out_dtype=float16", "float16", "float16"),
    ],
)
def test_products_accumulate_wide_and_are_stored_narrow(options, operands, sums):
    found = {b.expr.op.name: b for b in applications(mixed(DENSE + "nn.relu(%0)", options))}
    assert [arg.type.dtype for arg in found["nn.dense"].expr.args] == [operands] * 2
    assert found["nn.dense"].var.type.dtype == sums
    assert found["nn.relu"].var.type.dtype == operands


def test_keep():
    body = DENSE + "nn.matmul(tanh(nn.relu(%0)), %w)"
    assert narrow(mixed(body, "keep=nn.matmul+tanh")) == ["nn.dense", "nn.relu"]


def test_the_bias_of_attention_stays_wide():
    arrays = {"q": normal(1, 3, 2, 4), "m": np.array([0, 0, -1e9], "float32")}
    text = function_of("nn.attention(%q, %q, %q, %m)", **arrays)
    program = agrees(text, PASS, arrays["q"], params={"m": arrays["m"]}, tolerance=0.01)
    [attention] = [b.expr for b in applications(program) if b.expr.op.name == "nn.attention"]
    assert [arg.type.dtype for arg in attention.args] == ["float16"] * 3 + ["float32"]


def test_a_norm_of_large_activations_is_right():
    body = "%0 = nn.dense(%x * 300f, %w); %0 / sqrt(mean(%0 * %0, axis=[1], keepdims=True))"
    assert narrow(mixed(body)) == ["nn.dense"]


def test_a_loop_keeps_its_signature():
    body = """
      let %loop = fn (%i: int32, %h: Tensor[(4, 4), float32]) -> Tensor[(4, 4), float32] {
        if (%i < 3) { %loop(%i + 1, tanh(nn.dense(%h, %w))) } else { %h }
      };
      %loop(0, %x)"""
    assert narrow(mixed(body)) == ["nn.dense", "tanh"]


def test_a_pinned_product_stays_pinned():
    body = 'nn.relu(on_device(nn.dense(%x, %w), virtual_device="cuda:0"))'
    program = after(function_of(body, **ARRAYS), PASS)
    assert operators(program)[2:5] == ["nn.dense", "on_device", "cast"]


def test_a_second_run_changes_nothing():
    text = function_of(DENSE + "exp(nn.relu(%0) * 2f)", **ARRAYS)
    assert operators(after(text, f"{PASS},{PASS}")) == operators(after(text, PASS))


def test_each_wide_operator_is_explained():
    body = DENSE + "\n%1 = %0 + 70000f;\n%2 = %1 * %0;\n%3 = tanh(%2);\nexp(%3)"
    assert reasons(function_of(body, **ARRAYS), PASS) == [
        (3, "add stays wide: a constant operand reaches 70000, which overflows float16"),
        (4, "multiply stays wide: another operand is wide"),
        (5, "tanh stays wide: no operand is float16"),
        (6, "exp stays wide: it needs the range or the precision"),
    ]


def test_a_constant_of_open_size_keeps_that_type_when_it_is_narrowed():
    program = mixed("nn.dense(dyn.ones(full(4, shape=[2], dtype=int32), dtype=float32), %w)")
    assert narrow(program) == ["nn.dense"]
