"""fold-constant and dynamic-to-static."""

import numpy as np
import pytest

import relaylite
from relaylite.ir.nodes import Constant, If
from relaylite.ir.traversal import all_bindings
from tests.passes.harness import after, agrees, applications, count, executable, operators
from tests.support import assert_same, function_of, normal

X = normal(2, 3)
OPEN = "def @main(%x: Tensor[(?, 3), float32], %c: bool) {{ {} }}"


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("4096f16 + 1f16 - 4096f16", np.float16(0)),
        ("300i16 * 200i16", np.int16(60000 - 65536)),
        ("(-9 / 4, mod(-9, 4))", (np.int32(-2), np.int32(-1))),
        ("(1f / 0f, 0f / 0f)", (np.float32("inf"), np.float32("nan"))),
        ('full(2, shape=[2], dtype="int8")', np.array([2, 2], "int8")),
        ("zeros_like(exp(%x))", np.zeros((2, 3), "float32")),
        ("shape_of(exp(%x))", np.array([2, 3], "int32")),
        ("let %t = (1, 2); let %u = %t; %u.0 + %u.1", np.int32(3)),
        ("split(stack((1, 2)), indices_or_sections=2).1", np.array([2], "int32")),
        ('arange(1, 2 + 2, 1, dtype="int32")', np.array([1, 2, 3], "int32")),
        ("if (1 < 2) { 3 * 3 } else { argmax(%x) } + 1", np.int32(10)),
        ("let %f = fn () { 2 * 3 }; %f()", np.int32(6)),
    ],
)
def test_folded_values(body, expected):
    program = after(function_of(body, x=X), "fold-constant")
    assert operators(program) == []
    assert count(program, If) == 0
    assert_same(executable(program)(X), expected)


@pytest.mark.parametrize(
    ("body", "left"),
    [
        ('zeros(shape=[100000, 100000], dtype="int8")', "zeros"),
        ('dyn.zeros(stack((100000, 100000)), dtype="int8")', "dyn.zeros"),
        ('arange(0, 1000000000, 1, dtype="int32")', "arange"),
        ("shape_of(%x)", "shape_of"),
        ("take(shape_of(%x), 0)", "shape_of take"),
        ("exp(annotation.stop_fusion(1f))", "annotation.stop_fusion exp"),
        ('exp(on_device(exp(1f), virtual_device="cpu:0"))', "exp on_device exp"),
        ('let %a {virtual_device="cpu:0"} = 1f; exp(%a)', "exp"),
    ],
)
def test_what_is_left_for_the_run_time(body, left):
    assert operators(after(OPEN.format(body), "fold-constant")) == left.split()


def test_the_static_part_of_an_open_shape():
    body = "%0 = shape_of(%x); (take(%0, 1), strided_slice(%0, begin=[-1], end=[2]))"
    assert operators(agrees(OPEN.format(body), "fold-constant", X, True)) == []


def test_large_weights_fold_and_are_read_only():
    w = np.ones((1024, 512), "float32")
    text = function_of('cast(transpose(%w), dtype="float16")', w=w)
    [binding] = all_bindings(after(text, "fold-constant", params={"w": w}))
    assert binding.expr.value.shape == (512, 1024)
    assert not binding.expr.value.flags.writeable


@pytest.mark.parametrize("growth", ['cast(%w, dtype="float32")', "repeat(%w, repeats=2, axis=1)"])
def test_weights_are_not_folded_into_more_bytes_until_lowering(growth):
    w, v = np.ones((64, 8), "int8"), np.ones((512, 1), "int8")
    text = function_of(f"({growth}, {growth.replace('%w', '%v')})", w=w, v=v)
    kept = operators(after(text, "fold-constant", params={"w": w, "v": v}))
    assert kept == [growth.partition("(")[0]]
    assert operators(after(text, "lower.fold", params={"w": w, "v": v})) == []


def test_weights_that_are_widened_on_the_way_to_a_small_result_are_folded():
    w = np.ones((1024, 512), "int8")
    text = function_of('sum(cast(%w, dtype="int32") - 3, axis=[1])', w=w)
    [binding] = all_bindings(after(text, "fold-constant", params={"w": w}))
    assert_same(binding.expr.value, np.full(1024, -1024, "int32"))


def test_repeated_doubling_stops():
    steps = "".join(f"%{i + 1} = concatenate((%{i}, %{i}));" for i in range(30))
    program = after(f"def @main() {{ %0 = stack((1,)); {steps} %30 }}", "fold-constant")
    sizes = [b.expr.value.size for b in all_bindings(program) if isinstance(b.expr, Constant)]
    assert sizes == [2**18]


@pytest.mark.parametrize(
    "failing",
    [
        "sum(dyn.reshape(%x, stack((7, 7))))",
        "sum(dyn.reshape(stack((1f, 2f)), stack((7,))))",
        'sum(arange(0f, 1f, 1f - 1f, dtype="float32"))',
        'sum(dyn.zeros(stack((2,)), dtype="float32") + %x)',
        'let %a: Tensor[(3), float32] = dyn.ones(stack((2,)), dtype="float32"); sum(%a)',
        "(fn (%a: Tensor[(3), float32]) { sum(%a) })(dyn.full(1f, stack((2,))))",
        "sum((fn () -> Tensor[(3), float32] { dyn.full(1f, stack((2,))) })())",
    ],
)
def test_a_failure_waits_for_its_branch(failing):
    text = OPEN.format(f"if (%c) {{ {failing} }} else {{ 0f }}")
    program = agrees(text, "fold-constant,dynamic-to-static,inline,simplify-expr", X, False)
    with pytest.raises(relaylite.Error):
        executable(program)(X, True)


def test_sizes_that_become_static_flow_on():
    body = """
      %0 = dyn.reshape(%x, stack((3, -1)));
      let %e = exp(%0);
      dyn.broadcast_to(sum(%e), shape_of(dyn.tile(%e, stack((2, 1))))) + 1f"""
    program = agrees(function_of(body, x=X), "DynamicToStatic", X)
    assert operators(program) == ["reshape", "exp", "sum", "broadcast_to", "add"]
    assert applications(program)[-1].var.type.shape == (6, 2)


@pytest.mark.parametrize(
    "body",
    [
        "sum(if (%c) { %0 } else { %1 })",
        "let %r = ref(%0); ref_write(%r, %1); ref_read(%r)",
        "match (Cons(%0, Cons(%1, Nil))) { Cons(_, Cons(%a, _)) => %a, _ => %0 }",
    ],
)
def test_sizes_that_differ_still_meet(body):
    sized = "%0 = dyn.full(sum(%x), stack((2,))); %1 = dyn.full(sum(%x), stack((3,)));"
    program = agrees(OPEN.format(sized + body), "dynamic-to-static", X, False)
    assert "dyn.full" not in operators(program)


def test_sizes_known_only_at_run_time_stay_dynamic():
    program = agrees(OPEN.format("dyn.reshape(%x, shape_of(%x))"), "dynamic-to-static", X, True)
    assert operators(program) == ["shape_of", "dyn.reshape"]
