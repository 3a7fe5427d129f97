"""eliminate-dead-code and eliminate-common-subexpr."""

import numpy as np
import pytest

from relaylite.ir.nodes import Call, Constant
from tests.passes.harness import after, agrees, count, operators
from tests.support import function_of

ARRAYS = {"x": np.array([0, 2], "float32"), "c": np.array(True)}
DEAD, COMMON = "eliminate-dead-code", "eliminate-common-subexpr"
WRITER = "let %r = ref(1f); let %bump = fn () { ref_write(%r, ref_read(%r) + 1f) };"


def run(body, pipeline):
    return agrees(function_of(body, **ARRAYS), pipeline, *ARRAYS.values())


@pytest.mark.parametrize(
    ("body", "left"),
    [
        ("let %a = exp(%x); let %b = sin(%a); cos(%x)", "cos"),
        ("let %a = exp(%x); if (%c) { let %b = sin(%a); %x } else { %x }", ""),
        ("let %f = fn (%i: int32) -> int32 { %f(%i + 1) }; %x", ""),
        ("let %f = fn () { exp(%x) }; let %a = %f(); %x", ""),
        (WRITER + "let %f = fn () { exp(%x) }; let %a = %f(); %x", ""),
    ],
)
def test_dead_code_goes(body, left):
    assert operators(run(body, DEAD)) == left.split()


@pytest.mark.parametrize(
    "statement",
    [
        "%bump()",
        "if (%c) { %bump() } else { () }",
        "match ((%c,)) { (_,) => %bump() }",
        "let %outer = fn () { %bump() }; %outer()",
        "let %apply = fn (%f: fn () -> ()) { %f() }; %apply(%bump)",
        "let %cell = ref(%bump); ref_read(%cell)()",
        "let %t = (%bump,); %t.0()",
    ],
)
def test_writes_are_neither_dropped_nor_merged(statement):
    body = f"{WRITER} let %a = ref_read(%r); {statement}; {statement}; (%a, ref_read(%r))"
    run(body, f"{COMMON},{DEAD}")


def test_writes_are_found_through_mutual_recursion():
    text = """
      def @main() { let %r = ref(0); let %unused = @even(%r, 4); ref_read(%r) }
      def @even(%r: ref(int32), %n: int32) -> () { if (%n > 0) { @odd(%r, %n - 1) } else { () } }
      def @odd(%r: ref(int32), %n: int32) -> () { ref_write(%r, %n); @even(%r, %n - 1) }"""
    assert count(agrees(text, DEAD), Call) == 3


@pytest.mark.parametrize(
    ("body", "left"),
    [
        ("sin(%x * 2f) + sin(%x * 2f)", "multiply sin add"),
        ("stack((%x, %x)) + stack((%x, %x))", "stack add"),
        ("(%x + nanf, %x + nanf)", "add"),
        ("let %a = exp(%x); if (%c) { exp(%x) } else { %a }", "exp"),
        ("let %a = if (%c) { exp(%x) } else { exp(%x) }; %a + exp(%x)", "exp exp exp add"),
        ("(clip(%x, a_min=1e-12f, a_max=1f), clip(%x, a_min=1e-20f, a_max=1f))", "clip clip"),
        ("(%x / 0f, %x / -0f)", "divide divide"),
        ("(negative(0), negative(0f))", "negative negative"),
        ('(zeros(shape=[3], dtype="int32"), zeros(shape=[3], dtype="float32"))', "zeros zeros"),
    ],
)
def test_common_subexpressions(body, left):
    assert operators(run(body, COMMON)) == left.split()


def test_only_calls_that_touch_no_reference_are_merged():
    assert count(run(WRITER + "let %f = fn () { exp(%x) }; (%f(), %f())", COMMON), Call) == 1
    fresh = "let %new = fn () { ref(1) }; let %a = %new(); let %b = %new(); ref_write(%a, 2);"
    assert count(run(fresh + "ref_read(%b)", COMMON), Call) == 2


def test_copies_meant_for_two_devices_stay_apart():
    body = """(on_device(exp(%x) * 2f, virtual_device="cpu:0"),
               on_device(exp(%x) * 2f, virtual_device="cuda:0"))"""
    program = after(function_of(body, **ARRAYS), COMMON)
    assert operators(program).count("multiply") == count(program, Constant) == 2
