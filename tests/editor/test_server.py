"""What the language server knows of a text. In these texts, `|` marks the cursor."""

import pytest

import relaylite
from relaylite.editor.server.analysis import Analysis
from relaylite.editor.server.completion import complete
from relaylite.editor.server.describing import hints, hover, outline
from relaylite.editor.server.names import Kind
from relaylite.editor.server.renaming import rename
from relaylite.errors import Error
from tests.editor.test_formatting import CANONICAL
from tests.properties.programs import generate

MAIN = "def @main(%x: Tensor[(2, 3), float32], %n: int32) {\n"


def at_cursor(text):
    return Analysis(text.replace("|", "")), text.index("|")


def renamed(analysis, offset, name):
    text = analysis.text
    for (start, end, _), written in reversed(rename(analysis, offset, name)):
        text = text[:start] + written + text[end:]
    return text


def faults(text):
    return sorted((d.line, d.severity) for d in Analysis(text).diagnostics)


def test_a_syntax_error_does_not_silence_other_definitions():
    text = """def @a(%x: int8) { %x + 1f }
        def @b(%x: int8) { (%x + }
        def @c(%x: int8) { let %y = @b(%x); exp(%y) }
        def @d(%x: int8) { let %y = nn.rleu(%x); exp(%y) }
        def @main(%x: int8) { let %y = %x * 2f;
          %x - 2f }"""
    assert faults(text) == [(line, "error") for line in (1, 2, 4, 5, 6)]


@pytest.mark.parametrize(
    "text",
    [
        "def @main() { match (Nil) { Cons(%h, Nul) => %h, _ => 1 } }",
        "def @main() { let %y = missing(1); (%y.0, %y(1), if (%y) { 1 } else { %y }) }",
    ],
)
def test_one_mistake_gets_one_message(text):
    assert faults(text) == [(1, "error")]


def test_a_text_with_too_many_errors_to_read_is_still_checked():
    text = "def @f() { (@g(), A, 1 + 1f) }\ndef @g() { " + "%y; " * 60 + "1 }\ntype T { A }"
    assert {line for line, _ in faults(text)} == {1, 2}


def test_contradictory_devices_are_reported():
    text = """def @main(%x {virtual_device="cpu:0"}: float32) {
        device_copy(%x, src_virtual_device="cuda:0", dst_virtual_device="cpu:0") }"""
    assert faults(text) == [(2, "error")]


def test_an_unused_graph_binding_has_types_and_only_warnings():
    analysis, offset = at_cursor(MAIN + "%0 = sum(%x);\n%1 = %|0 + %n;\n%x }")
    assert [(d.line, d.severity) for d in analysis.diagnostics] == [(3, "warning")]
    assert "%0: float32" in hover(analysis, offset).markdown


def test_a_byte_order_mark_and_a_paste_keep_their_positions():
    for text in ["\ufeffdef @main() { %y }", "Hello,\n> def @main() {\n>   %y\n> }\n"]:
        (fault,) = Analysis(text).diagnostics
        assert fault.span.start == text.index("%y")


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("su|m(%x, axis=[0])", ["Tensor[(3), float32]", "sum(%data, axis=None"]),
        ("sum(%x, keep|dims=True)", ["`keepdims` is True or False"]),
        ("%x |* 2f", ["Tensor[(2, 3), float32]", "multiply("]),
        ("%0 = (%x, %n); %1 = %0; %|1.1", ["%1: (Tensor[(2, 3), float32], int32)"]),
        ("%0 = (%x, %n); %0.|1", ["\nint32\n"]),
        ("match (Some(%n)) { Some(%v) => %|v, _ => 0 }", ["%v: int32"]),
        ("So|me(%n)", ["Some(A)"]),
        ("@len|gth(Cons(1, Nil))", ["@length: fn [A](List[A]) -> int32"]),
        ('%0 = on_device(exp(%x), virtual_device="cuda:1"); %|0', ["on `cuda:1`"]),
    ],
)
def test_hover(body, words):
    markdown = hover(*at_cursor(MAIN + body + "}")).markdown
    assert [word for word in words if word not in markdown] == []


@pytest.mark.parametrize("body", ["exp(%x,| )", "exp(/* a|b */ %x)"])
def test_no_hover_between_tokens(body):
    assert hover(*at_cursor(MAIN + body + "}")) is None


def test_hints_give_the_types_that_are_not_written():
    text = """def @main(%x: int8) {
      let %f = fn (%y) { (%y,) }; let %z: int8 = %x; let %w = %z;
      %0 = %f(%w); %1 = %0.0 /* ty=int8 */; %1 }"""
    for offset, label in sorted(hints(Analysis(text), 0, len(text)), reverse=True):
        text = f"{text[:offset]}<{label}>{text[offset:]}"
    assert text == (
        """def @main(%x: int8)< -> int8> {
      let %f = fn (%y<: int8>)< -> (int8,)> { (%y,) }; let %z: int8 = %x; let %w<: int8> = %z;
      %0<: (int8,)> = %f(%w); %1 = %0.0 /* ty=int8 */; %1 }"""
    )


@pytest.mark.parametrize(
    ("text", "name", "expected"),
    [
        ("fn (%|a) { let %a = %a; %a }", "b", "fn (%b) { let %a = %b; %a }"),
        ("let %|f = fn () { %f() }; %f", "%g", "let %g = fn () { %g() }; %g"),
        ("fn (%|t, %t.1) { (%t.0, %t.1.0) }", "u", "fn (%u, %t.1) { (%u.0, %t.1.0) }"),
        ("fn (%|n) { %n-1 }", "my input", 'fn (%"my input") { %"my input"-1 }'),
        ("%|0 = 1; %0 = %0; %0", "7", "%7 = 1; %0 = %7; %0"),
        ("def @|f() { @f() }", "g", "def @g() { @g() }"),
        ("type |A { A(A) } def @f[A](%x: A) { 1 }", "T", "type T { A(T) } def @f[A](%x: A) { 1 }"),
        ("type A { |A } match (A) { A => 1 }", "B", "type A { B } match (B) { B => 1 }"),
        ("def @f[A](%x: |A) -> A { %x }", "T", "def @f[T](%x: T) -> T { %x }"),
    ],
)
def test_rename(text, name, expected):
    assert renamed(*at_cursor(text), name) == expected


@pytest.mark.parametrize(
    ("text", "name", "reason"),
    [
        ("fn (%a) { let %|b = 1; %a }", "a", "taken"),
        ("fn (%a, %|b) { 1 }", "a", "taken"),
        ("fn (%t, %|b) { %t.0 }", "t.0", "taken"),
        ("def @|f() { @id(1) }", "id", "taken"),
        ("type T { |A } exp(1f)", "exp", "taken"),
        ("type T { |A }", "let", "cannot be a name"),
        ("def @|f() { 1 }", "a b", "cannot be a name"),
        ("fn (%|a) { 1 }", "", "cannot be a name"),
        ("%|0 = 1; %0", "x", "make it a `let`"),
        ("e|xp(1f)", "x", "only what the program defines"),
        ("def @|f() { 1 }\ndef @g() { @f( }", "h", "syntax error"),
    ],
)
def test_a_rename_that_would_change_the_program_is_refused(text, name, reason):
    with pytest.raises(Error, match=reason):
        rename(*at_cursor(text), name)


@pytest.mark.parametrize("seed", range(1, 4))
def test_names_are_resolved_as_lowering_does(seed):
    """A use that was missed, or taken for another's, would keep a name that is no longer bound."""
    text = relaylite.to_text(generate(seed).module())
    names = Analysis(text).names.mentions
    numbers = {m.symbol: n for n, m in enumerate(names) if m.symbol.kind is Kind.GRAPH_BINDING}
    variables = {m.symbol: n for n, m in enumerate(names) if m.symbol.kind is Kind.VARIABLE}
    new = text
    for start, end, symbol in reversed(names):
        if symbol in numbers:
            new = f"{new[:start]}%{9000 + numbers[symbol]}{new[end:]}"
        elif symbol in variables:
            new = f"{new[:start]}{symbol.name.text}_new{new[end:]}"
    assert new != text
    assert str(relaylite.parse(new)).replace("_new", "") == text


@pytest.mark.parametrize(
    ("text", "offered", "withheld"),
    [
        (MAIN + "let %a = { let %b = 1; %b }; exp(%|", ["%a", "%x"], ["%b", "exp"]),
        (MAIN + "ref_write(%|", ["%x"], []),
        (MAIN + "let %a = if (%|\n}", ["%x", "%n"], ["%a"]),
        (MAIN + "match (Some(1)) { Some(%v) => 1, %w => %|", ["%w"], ["%v"]),
        (MAIN + "%0 = nn.|;\n%x }", ["nn.relu", "if", "Cons"], ["def", "lower.conv2d"]),
        (MAIN + "sum(%x, axis=[0], |)}", ["keepdims=", "exclude="], ["axis=", "%x"]),
        (MAIN + "sum(exp(%x), ke|", ["keepdims=", "%x"], []),
        (MAIN + "sum((%x, |", ["%x"], ["axis="]),
        (MAIN + 'take(%x, %n, mode="|")}', ['"clip"', '"wrap"'], ["%x"]),
        (MAIN + "cast(%x, dtype=|", ['"float16"'], ["exp"]),
        (MAIN + "@|\n}\ndef @later() { 1 }", ["@later", "@main", "@map"], ["exp"]),
        (MAIN + "match (%x) { |", ["Cons", "_"], ["exp"]),
        (MAIN + "let %a = ) ; %|", ["%a", "%x"], []),
        (MAIN + "let %|", [], ["%x"]),
        (MAIN + "// %|", [], ["%x"]),
        ("def @f(%x: |", ["Tensor", "int8", "List"], ["exp"]),
        ("def @f(%x: Tensor[(2), f|", ["float32"], ["List"]),
        ("def @f() { %0 = 1; %0 }\ndef @g(%y: int8) { %|", ["%y"], ["%0"]),
        ("|", ["def", "type"], []),
    ],
)
def test_completion(text, offered, withheld):
    found = {suggestion.text for suggestion in complete(*at_cursor(text))[1]}
    assert found >= set(offered)
    assert found.isdisjoint(withheld)


def test_variables_are_offered_with_their_types_and_the_latest_first():
    start, found = complete(*at_cursor(text := MAIN + "%0 = sum(%x);\nlet %a = add(%x, %|"))
    assert start == text.rindex("%")
    assert [(s.text, s.detail) for s in found[:2]] == [("%0", "float32"), ("%n", "int32")]


@pytest.mark.slow
def test_every_stage_of_typing_is_answered():
    for end in range(0, len(CANONICAL), 5):
        for text in (CANONICAL[:end], CANONICAL[:end] + CANONICAL[end + 2 :]):
            analysis = Analysis(text)
            found = hover(analysis, max(0, end - 1))
            assert found is None or found.start < end <= found.end
            assert complete(analysis, end)[0] <= end
            assert all(offset <= len(text) for offset, _ in hints(analysis, 0, len(text)))
            assert all(entry.name.text for entry in outline(analysis))


def test_an_operator_that_the_file_defines_is_found_and_renamed():
    text = "def @npu.f(%x) { -%x } def @main(%x: float32) { npu.|f(%x) }"
    analysis, offset = at_cursor(text)
    assert analysis.diagnostics == []
    assert "def @npu.f(%x) { -%x }" in hover(analysis, offset).markdown
    assert renamed(analysis, offset, "npu.g") == text.replace("|", "").replace("npu.f", "npu.g")
