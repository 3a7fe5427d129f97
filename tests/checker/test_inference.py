import pytest

from relaylite.checker.check import check_program, infer_types
from relaylite.ir.nodes import Omitted
from relaylite.ir.traversal import all_bindings
from relaylite.syntax.printer import print_program
from relaylite.syntax.reader import parse_text
from tests.checker.programs import check, main_type, spelled

MAIN = "def @main(%x: F[4], %y: F[3], %i: int32, %c: bool)"

# Definitions, the body of MAIN, and its type.
CASES = [
    ("", "(%x + %x, %i, ())", "(F[4], int32, ())"),
    ("", "let %t = (%x, (%y, %c)); %t.1.0", "F[3]"),
    ("", "let %t: (_, F[3]) = (%x, %y); %t", "(F[4], F[3])"),
    ("", "let %f = fn (%a, %b) { %a * %b }; %f(%x, 2f)", "F[4]"),
    ("", "let %f = fn (%t) { %t.1 }; %f((%x, %y))", "F[3]"),
    ("", "let %ap = fn (%f, %v) { %f(%v) }; %ap(fn (%a) { sum(%a) }, %x)", "float32"),
    ("", "let %add = fn (%a) { fn (%b) { %a + %b } }; %add(%x)(1f)", "F[4]"),
    ("", "let %go = fn (%n, %a) { if (%n > 0) { %go(%n - 1, exp(%a)) } else { %a } }; %go(%i, %y)",
     "F[3]"),
    ("", "let %id = fn [A](%a: A) { %a }; (%id(%x), %id(%c))", "(F[4], bool)"),
    ("def @id[A](%a: A) { %a }", "let %f = @id; (%f(%x), %f(%f)(%y))", "(F[4], F[3])"),
    ("def @swap[A, B](%p: (A, B)) { (%p.1, %p.0) }", "@swap(@swap((%x, %c)))", "(F[4], bool)"),
    ("def @len[A](%l: List[A]) { match (%l) { Cons(_, %t) => 1 + @len(%t), Nil => 0 } }",
     "(@len(Cons(%x, Nil)), @len(Cons(%c, Nil)))", "(int32, int32)"),
    ("def @even(%n) { if (%n == 0) { True } else { @odd(%n - 1) } }"
     "def @odd(%n) { if (%n == 0) { False } else { @even(%n - 1) } }", "@odd(%i)", "bool"),
    ("", "@map(fn (%a) { %a > 0f }, Cons(%x, Nil))", "List[Tensor[(4), bool]]"),
    ("", "@foldl(fn (%s, %a) { %s + sum(%a) }, 0f, Cons(%x, Nil))", "float32"),
    ("", "match (Some(%x), %y) { (Some(%a), _) => sum(%a), (None, %b) => sum(%b) }", "float32"),
    ("", "let %f = fn (%o) { match? (%o) { Some(%a) => %a } }; %f(Some(%y))", "F[3]"),
    ("", "let %r = ref(Nil); ref_write(%r, Cons(%x, Nil)); ref_read(%r)", "List[F[4]]"),
    ("", "let %get = fn (%r) { ref_read(%r) }; %get(ref(%y))", "F[3]"),
    ("", "let %r = ref(fn (%a) { %a }); ref_write(%r, fn (%a) { -%a }); ref_read(%r)(%x)", "F[4]"),
    ("", "Nil", "List[_]"),
]  # fmt: skip


@pytest.mark.parametrize(("definitions", "body", "expected"), CASES)
def test_result_type(definitions, body, expected):
    main = f"{MAIN} {{ {body} }}"
    for text in (definitions + main, main + definitions):
        assert str(main_type(text).result) == spelled(expected)


@pytest.mark.parametrize(("definitions", "body", "expected"), CASES)
def test_checking_again_changes_nothing(definitions, body, expected):
    once = check(f"{definitions} {MAIN} {{ {body} }}")
    text = print_program(once, types=True)
    assert print_program(check_program(once), types=True) == text
    assert print_program(check(text), types=True) == text


def test_input_is_left_alone():
    program = parse_text(spelled(f"{MAIN} {{ let %f = fn (%a) {{ exp(%a) }}; %f(%x) }}"))
    before = print_program(program, types=True)
    check_program(program)
    assert print_program(program, types=True) == before


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("nn.dense(%x, %w, units=5)", "F[5, 3]"),
        ("nn.bias_add(nn.relu(%x), %w)", "F[3]"),
        ("let %f = fn (%a, %b) { nn.dense(%a, %b, units=7) }; %f(%x, %w)", "F[7, 3]"),
        ("let %f = fn (%a: (F[6], bool)) { %a.0 }; %f(%w)", "(F[6], bool)"),
        ("let %f = fn (%g, %p) { %g(%p.0) }; %f(fn (%a: F[6]) { %a }, (%w, 1))", "F[6]"),
        ("let %f = fn (%p) { nn.dense(%x, %p.1.0, units=7) }; %f((1, (%w,)))", "F[7, 3]"),
        ("let %f = fn (%p) { %p.0 }; nn.dense(%x, %f((%w,)), units=7)", "F[7, 3]"),
        ("let %f = fn (%p) { fn () { %p.0 } }; let %y: F[6] = %f((%w,))(); %y", "F[6]"),
        ("if (%w) { %x } else { -%x }", "bool"),
        ("if (True) { %w } else { %x }", "F[2, 3]"),
    ],
)
def test_parameter_is_inferred_from_its_use(body, expected):
    assert str(main_type(f"def @main(%x: F[2, 3], %w) {{ {body} }}").params[1]) == spelled(expected)


def test_omitted_constant_has_one_type_in_all_its_uses():
    program = check(
        """def @main(%x: F[2, 3]) {
          (exp(meta[relay.Constant][0]), nn.dense(%x, meta[relay.Constant][0], units=5))
        }"""
    )
    types = {str(b.expr.type) for b in all_bindings(program) if isinstance(b.expr, Omitted)}
    assert types == {spelled("F[5, 3]")}
    assert str(program.functions["main"].result_type) == spelled("(F[5, 3], F[2, 5])")


def test_constant_operands_make_sizes_static():
    assert str(
        main_type('def @main() { let %n = 5f; arange(0f, %n, 1f, dtype="float32") }').result
    ) == spelled("F[5]")


def test_types_are_found_around_an_error():
    text = f"{MAIN} {{ let %bad = %x + %y; let %good = sum(%x); (%bad, %good) }}"
    program, found = infer_types(parse_text(spelled(text)))
    assert len(found) == 1
    assert str(program.functions["main"].result_type) == "(_, float32)"


def test_long_chain_of_waiting_operators_does_not_recurse():
    lines = "".join(f"%{i + 1} = exp(%{i});" for i in range(3000))
    text = f"def @f(%a) {{ %0 = exp(%a); {lines} %3000 }} def @main(%x: F[4]) {{ @f(%x) }}"
    assert str(main_type(text).result) == spelled("F[4]")
