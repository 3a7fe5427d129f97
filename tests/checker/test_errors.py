import pytest

from relaylite.limits import deep_stack
from tests.checker.programs import check, errors, spelled

MAIN = "def @main(%x: F[4], %y: F[3], %c: bool)"
LIGHT = "type Light { Red, Amber, Green }"


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("%x + %y", "add: expected shapes that broadcast, found (4) and (3)"),
        ("exp((%x, %x))", "expected a tensor, found (F[4], F[4])"),
        ("let %v: F[3] = %x; %v", "the value of %v: expected F[3], found F[4]"),
        ("if (%x) { %x } else { %x }", "the condition: expected bool, found F[4]"),
        ("if (%c) { 1f } else { 1 }", "expected float32, found int32"),
        ("%x(%y)", "%x: expected a function to call, found F[4]"),
        ("@id(%x, %y)", "@id: expected 1 argument, found 2"),
        ("(%x, %y).2", "field 2: expected a tuple of 3 fields or more, found (F[4], F[3])"),
        ("ref_read(%x)", "ref_read: expected ref(_), found F[4]"),
        ("ref_write(ref(%x), %c)", "ref_write: value: expected F[4], found bool"),
        ("Some(%x, %y)", "Some: expected 1 field, found 2"),
        ("Cons(%x, Cons(%c, Nil))", "Cons: field 2: expected List[F[4]], found List[bool]"),
        ("match (%x) { Some(%a) => %a, _ => %x }", "the pattern Some: expected Option[_], found"),
        ("match (Some(%x)) { Some(%a, %b) => %a }", "Some: expected 1 field, found 2"),
        ("match (%x, %y) { (%a, %b, %d) => %a }", "expected (_, _, _), found (F[4], F[3])"),
        ("match (%x) { %a: bool => %a }", "the value of %a: expected bool, found F[4]"),
        ("let %f = fn [A](%a: A) -> A { 1f }; %f(%x)", "expected A, found float32"),
        ("let %f = fn [A](%a: A) { exp(%a) }; %f(%x)", "expected a tensor, found A"),
        ("let %f = fn (%g) { %g(%g) }; %x", "would have to contain itself"),
        ("let %f = fn (%a) { %f((%a, %a)) }; %x", "would have to contain itself"),
        ("let %r = ref(Nil); ref_write(%r, Cons(%r, Nil))", "would have to contain itself"),
        ("let %f = fn (%a) { exp(%a) }; %x", "cannot infer the type of %a"),
        ("%x + meta[relay.Constant][2]", "cannot infer the type of meta[relay.Constant][2]"),
    ],
)
def test_one_fault_gives_one_message_at_its_line(body, message):
    (error,) = errors(f"{MAIN} {{\n{body}\n}}")
    assert spelled(message) in error.message
    assert error.line == 2


def test_several_errors_come_in_source_order_without_cascades():
    found = errors(
        f"""def @late(%a) {{ transpose(%a, axes=[1, 0]) }}
        {MAIN} {{
          let %bad = %x + %y;
          let %more = nn.dense(exp(%bad), %bad, units=2).0(%bad);
          let %other = cast(%x, dtype="int32") * %x;
          if (%bad) {{ %more }} else {{ @late(%x) + %other }}
        }}"""
    )
    assert [error.line for error in found] == [1, 3, 5]


def test_entry_parameter_needs_a_type():
    found = errors("def @main(%x: F[4],\n%unused,\n%w) { %x + %w }")
    assert [(error.line, error.message.split(";")[0]) for error in found] == [
        (2, "cannot infer the type of %unused"),
        (3, "cannot infer the type of %w"),
    ]


def test_wrong_argument_of_a_returned_closure_is_blamed_on_the_call():
    (error,) = errors(f"def @make() {{ fn (%a: F[4]) {{ %a }} }}\n{MAIN} {{ @make()(%y) }}")
    assert error.line == 2


@pytest.mark.parametrize(
    ("value", "patterns", "missing"),
    [
        ("Red", ["Red", "Amber"], "Green"),
        ("Red", ["Red", "Amber", "Green"], None),
        ("Red", ["Red", "%other"], None),
        ("Cons(Red, Nil)", ["Nil", "Cons(_, Nil)"], "Cons(_, Cons(_, _))"),
        ("Some(Red)", ["None", "Some(Red)", "Some(Green)"], "Some(Amber)"),
        ("(Some(1), Some(1))", ["(None, _)", "(_, None)"], "(Some(_), Some(_))"),
        ("(Some(1), Some(1))", ["(None, _)", "(_, None)", "(Some(_), Some(_))"], None),
    ],
)
def test_match_has_to_cover_every_value(value, patterns, missing):
    arms = ", ".join(f"{pattern} => 1" for pattern in patterns)
    text = f"{LIGHT} def @main() {{ let %v = {value}; match (%v) {{ {arms} }} }}"
    check(text.replace("match", "match?"))
    if missing is None:
        check(text)
    else:
        assert f"found none for {missing};" in errors(text)[0].message


@pytest.mark.parametrize(
    "step",
    [
        "(%{0}, %{0})",
        "(%{0},)",
        pytest.param("@twin(%{0})", marks=pytest.mark.slow),
    ],
)
@deep_stack()
def test_type_that_keeps_growing_is_refused(step):
    lines = "".join(f"%{i + 1} = {step.format(i)};" for i in range(1100))
    text = f"def @twin[A](%a: A) {{ (%a, %a) }} def @main() {{ %0 = 1; {lines} %1100 }}"
    assert "too large" in errors(text)[0].message
