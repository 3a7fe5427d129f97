"""An inferred size has to be true of every value, so each program is also run."""

import numpy as np
import pytest

from relaylite.ir.types import leaves, tensors_in
from tests.checker.programs import errors, main_type, spelled
from tests.support import run

MAIN = "def @main(%four: F[4], %three: F[3], %any: F[?], %n: F[n], %c: bool)"
SAME = "def @same(%a: F[k], %b: F[k]) -> F[k] { %a + %b }"
PICK = "def @pick[A](%c: bool, %a: A, %b: A) -> A { if (%c) { %a } else { %b } }"

CASES = [
    ("", "if (%c) { %four } else { %any }", "F[?]"),
    ("", "if (%c) { %any } else { %four }", "F[?]"),
    ("", "if (%c) { %four } else { %n }", "F[?]"),
    ("", "if (%c) { %n } else { -%n }", "F[n]"),
    ("", "if (%c) { (%four, %any) } else { (%four, %three) }", "(F[4], F[?])"),
    ("", "let %v: F[?] = if (%c) { %four } else { %three }; %v", "F[?]"),
    ("def @f(%c: bool, %a: F[4], %b: F[3]) -> F[?] { if (%c) { %a } else { %b } }",
     "@f(%c, %four, %three)", "F[?]"),
    ("", "match (Some(%any)) { None => %four, Some(%a) => %a }", "F[?]"),
    ("", "let %f = fn (%a) { exp(%a) }; (%f(%four), %f(%any))", "(F[?], F[?])"),
    ("", "let %f = fn (%a) { -%a }; (%f(%four), %f(%three), %f(%any)).1", "F[?]"),
    ("", "let %go = fn (%a, %more) { if (%more) { %go(concatenate((%a, %any)), False) }"
     " else { %a } }; %go(%four, %c)", "F[?]"),
    (PICK, "(@pick(%c, %four, %any), @pick(%c, %four, %four))", "(F[?], F[4])"),
    ("", "@nth(Cons(%four, Cons(%any, Nil)), 1)", "F[?]"),
    ("", "@hd(@map(fn (%a) { exp(%a) }, Cons(%any, Cons(%four, Nil))))", "F[?]"),
    ("", "@foldl(fn (%a, %b) { concatenate((%a, %b)) }, %four, Cons(%any, Nil))", "F[?]"),
    ("", "let %r = ref(%four); let %old = ref_read(%r); ref_write(%r, %any); ref_read(%r)", "F[?]"),
    ("def @set(%r: ref(F[?]), %v: F[?]) { ref_write(%r, %v) }",
     "let %r = ref(%four); @set(%r, %three); ref_read(%r)", "F[?]"),
    ("type Box[A] { Box(ref(A)) }"
     "def @set(%b: Box[F[?]], %v: F[?]) { match (%b) { Box(%r) => ref_write(%r, %v) } }",
     "let %r = ref(%four); @set(Box(%r), %three); ref_read(%r)", "F[?]"),
    ("", "let %f = fn (%a) { %a }; let %g = if (%c) { %f } else { fn (%b) { -%b } };"
     "(%f(%four), %g(%any))", "(F[?], F[?])"),
    ("def @make() { fn (%a: F[?]) { sum(%a) } }", "let %f = @make(); %f(%four) + %f(%three)",
     "float32"),
    (SAME, "(@same(%four, %four), @same(%three, %three), @same(%any, %any), @same(%n, %n))",
     "(F[4], F[3], F[?], F[n])"),
    ("def @f(%a: F[n]) { exp(%a) }", "(@f(%any), @f(%three))", "(F[?], F[3])"),
    ("def @f(%a: F[n], %b) { %b }", "@f(%three, %n)", "F[?]"),
    ("def @f(%a: F[?]) -> F[n] { %a }", "@f(%any)", "F[?]"),
    ("def @f(%a: F[n]) { %a }", "@hd(@map(@f, Cons(%any, Nil)))", "F[?]"),
    ("def @f(%a: F[m]) { fn () { %a } }", "@f(%three)()", "F[3]"),
    ("", "let %f = fn () { %n }; %f()", "F[n]"),
]  # fmt: skip


@pytest.mark.parametrize(("definitions", "body", "expected"), CASES)
def test_sizes_are_true_of_every_value(definitions, body, expected):
    text = f"{definitions} {MAIN} {{ {body} }}"
    result = main_type(text).result
    assert str(result) == spelled(expected)
    for condition in (True, False):
        inputs = [np.ones(size, "float32") for size in (4, 3, 7, 5)]
        values = leaves(run(spelled(text), *inputs, condition))
        for value, type in zip(values, tensors_in(result), strict=True):
            for size, dim in zip(value.shape, type.shape, strict=True):
                assert dim is None or size == (5 if dim == "n" else dim)


@pytest.mark.parametrize(
    ("definitions", "body", "message"),
    [
        ("", "if (%c) { %four } else { %three }", "expected F[4], found F[3]"),
        ("", "let %f = fn (%a) { %a }; (%f(%four), %f(%three))", "expected F[4], found F[3]"),
        (PICK, "@pick(%c, %four, %three)", "@pick: argument 3: expected F[4], found F[3]"),
        (SAME, "@same(%four, %three)", "@same: size k: expected 4 as earlier, found 3"),
    ],
)
def test_two_static_sizes_are_an_error(definitions, body, message):
    (error,) = errors(f"{definitions} {MAIN} {{ {body} }}")
    assert spelled(message) in error.message


def test_an_annotation_may_fix_an_open_size():
    assert str(main_type(f"{MAIN} {{ let %v: F[4] = %any; %v }}").result) == spelled("F[4]")


def test_a_long_chain_of_joins_settles():
    lets = "".join(f"let %v{i + 1} = @pick(%c, %four, %v{i});" for i in range(200))
    text = f"{PICK} {MAIN} {{ let %v0 = %any; {lets} %v200 }}"
    assert str(main_type(text).result) == spelled("F[?]")
