"""The language: what is read, what it means, and what is refused."""

import numpy as np
import pytest

from relaylite.errors import Error
from relaylite.ir.devices import Device
from relaylite.ir.nodes import Alias, Apply, Constant, If
from relaylite.limits import deep_stack
from relaylite.syntax.printer import print_program
from relaylite.syntax.reader import parse_bytes, parse_text, read_bytes
from tests.support import assert_same, run


def main(body, params="%x, %y, %c"):
    return f"def @main({params}) {{\n{body}\n}}"


def outline(block):
    """The operators of a block in order, with a list for each nested block."""
    found = []
    for binding in block.bindings:
        found += [binding.expr.op.name] if isinstance(binding.expr, Apply) else []
        found += [outline(inner) for inner in binding.expr.blocks]
    return found


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("7", np.int32(7)),
        ("-2147483648", np.int32(-(2**31))),
        ("2147483648", np.int64(2**31)),
        ("-9223372036854775808i64", np.int64(-(2**63))),
        ("7i16", np.int16(7)),
        ("2.5", np.float32(2.5)),
        ("5.f", np.float32(5)),
        (".5f", np.float32(0.5)),
        ("1e-05f", np.float32(1e-5)),
        ("1E+3", np.float32(1000)),
        ("-0f", np.float32(-0.0)),
        ("0.1f16", np.float16(0.1)),
        ("0.1f64", np.float64(0.1)),
        ("-inff16", np.float16("-inf")),
        ("-nanf", -np.float32("nan")),
        ("True", np.True_),
    ],
)
def test_literals(text, expected):
    (binding,) = parse_text(text).functions["main"].body.bindings
    value = binding.expr.value
    assert (value.dtype, value.tobytes()) == (expected.dtype, expected.tobytes())
    assert not value.flags.writeable


@pytest.mark.parametrize(
    ("short", "plain"),
    [
        ("%x + %y * %c", "add(%x, multiply(%y, %c))"),
        ("%x - %y - %c", "subtract(subtract(%x, %y), %c)"),
        ("%x < %y == %c >= %x", "equal(less(%x, %y), greater_equal(%c, %x))"),
        ("-%x.0 * -2", "multiply(negative((%x).0), -2)"),
        ("%x -1", "subtract(%x, 1)"),
        ("%x-%y/%c", "subtract(%x, divide(%y, %c))"),
        ("%x.0-exp(%y)", "subtract((%x).0, exp(%y))"),
        ("%x.0.1", "((%x).0).1"),
        ("%x(%y).0.1", "((%x(%y)).0).1"),
        ("sum(%x, axis=(0, 1i64), keepdims=1)", "sum(%x, axis=[0, 1], keepdims=True)"),
        ("if (%c) {1} else if (%x) {2} else {3}", "if (%c) {1} else { if (%x) {2} else {3} }"),
        ("let %a = let %b = %x; -%b; %a", "let %b = %x; let %a = -%b; %a"),
        ("let %a = { let %b = %x; -%b }; %a", "let %b = %x; let %a = -%b; %a"),
        ("exp(%x);", "exp(%x)"),
        ("%0 = abs(%x); %c(%y); -%0;", "%0 = abs(%x); %c(%y); -%0"),
        ("if (%c) { %x; } else { { %y; } };", "if (%c) { %x } else { %y }"),
        (
            "let %a: (int, uint, Tensor[(2), float]) = %x; %a",
            "let %a: (int32, uint32, Tensor[(2), float32]) = %x; %a",
        ),
        (
            'cast(cast(%x, dtype="float"), dtype=uint)',
            'cast(cast(%x, dtype="float32"), dtype="uint32")',
        ),
        ("%c(exp)", "%c(fn (%x0) { exp(%x0) })"),
        ("%c(Some, Nil())", "%c(fn (%x0) { Some(%x0) }, Nil)"),
        ("/* a /* b */ c */ %x/* d */ // e", "%x"),
        ("exp(%x) /* ty=float32 span=a/*b*/c/*:1:2 */", "exp(%x)"),
    ],
)
def test_spellings_of_one_program(short, plain):
    assert print_program(parse_text(main(short))) == print_program(parse_text(main(plain)))


@pytest.mark.parametrize(
    "name",
    ["input.1", "x:0", "onnx::Conv_12", "a/dense-1/BiasAdd:0", "/head/Add", "type", "größe", "0.w"],
)
@pytest.mark.parametrize("suffix", ["", ";b[0]"])
def test_frontend_names(name, suffix):
    name += suffix
    function = parse_text(main(f"%0 = %{name}.1; (%0, %{name})", f"%{name}: _")).functions["main"]
    assert function.params[0].name == name
    project, packed = function.body.bindings
    assert (project.expr.index, project.expr.value) == (1, function.params[0])
    assert packed.expr.args[1] is function.params[0]


def test_a_use_takes_the_longest_name_in_scope():
    body = "let %p = (1, 2); (%p.1, { let %p.1 = (3, 4); %p.1.0 + %p.0 }, %p.1)"
    assert_same(run(main(body, "")), (np.int32(2), np.int32(4), np.int32(2)))


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("if (%c) { %0 = exp(%x); abs(%0) } else { %0 }", ["exp", ["abs"], []]),
        ("%0 = exp(%x); if (%c) { abs(%0) } else { %x }", [["exp", "abs"], []]),
        ("%0 = exp(%x); %1 = abs(%0); fn () { %1 }", [["exp", "abs"]]),
        ("%1 = fn () { %0 = exp(%x); %0 }; (%1, abs(%0))", ["exp", [], "abs"]),
        ("%0 = exp(%x); abs(%x)", ["abs"]),
        ("%0 = exp(%x); %1 = abs(%x); let %z = sin(%x); %1 + %0", ["sin", "abs", "exp", "add"]),
        ("%0 = (let %z = exp(%x); %z); if (%c) { %0 } else { %x }", [["exp"], []]),
        ("exp(%x); let %unused = abs(%x); %x", ["exp", "abs"]),
        ("%0 = exp(%x); match (%y) { Nil => %0, _ => %x }", [["exp"], []]),
    ],
)
def test_a_graph_binding_runs_in_the_innermost_block_of_its_uses(body, expected):
    assert outline(parse_text(main(body)).functions["main"].body) == expected


def test_a_graph_binding_may_serve_several_definitions():
    program = parse_text("def @f() { %0 = exp(1f); %0 } def @main() { %0 + @f() }")
    first, second = (function.body.bindings[1] for function in program.functions.values())
    assert first.expr.op.name == second.expr.op.name == "exp"
    assert first.var is not second.var


def test_a_let_names_its_operation_unless_that_is_shared():
    body = "%0 = exp(%x); let %a: float32 = 1f; let %b = %0; let %d = if (%c) {%a} else {%b}; %d"
    bindings = parse_text(main(body)).functions["main"].body.bindings
    found = [(binding.var.name, type(binding.expr)) for binding in bindings]
    assert found == [("a", Constant), (None, Apply), ("b", Alias), ("d", If)]


@pytest.mark.parametrize(
    ("text", "device"),
    [
        ('"cuda:1"', Device(2, 1)),
        ("VirtualDevice(?)", None),
        ("VirtualDevice(device_type=2, memory_scope='global')", Device(2, scope="global")),
        (
            "VirtualDevice(device_type=1, virtual_device_id=0, target=Target(id=55e1, kind='llvm',"
            " keys={'cpu'}, attrs={'z': 1, 'a': \"b\"}, host=Target(id=0e5f, kind='c')))",
            Device(
                1,
                0,
                "Target(kind='llvm', keys={'cpu'}, attrs={'a': \"b\", 'z': 1}, "
                "host=Target(kind='c'))",
            ),
        ),
    ],
)
def test_devices(text, device):
    program = parse_text(main("%x", f"%x {{virtual_device={text}}}: int8, virtual_device={text}"))
    for read in (program, parse_text(print_program(program))):
        function = read.functions["main"]
        assert (function.params[0].device, function.result_device) == (device, device)


LIST = "Cons(1, Cons(2, Cons(3, Nil)))"
TREE = "Rose(1, Cons(Rose(2, Nil), Cons(Rose(3, Nil), Nil)))"
DOWN = "fn (%n) { if (%n == 0) { None } else { Some((%n - 1, %n)) } }"
RUNNING = "fn (%s, %e) { (%s + %e, %s + %e) }"


@pytest.mark.parametrize(
    ("call", "digits"),
    [
        (f"@rev({LIST})", 321),
        (f"@concat({LIST}, @tl({LIST}))", 12323),
        (f"@update({LIST}, 1, @hd({LIST}))", 113),
        (f"@map(@compose(fn (%a) {{ %a + 1 }}, fn (%a) {{ %a * 2 }}), {LIST})", 357),
        (f"@map(@iterate(fn (%a) {{ %a + 2 }}, 3), @id({LIST}))", 789),
        (f"@filter(fn (%a) {{ %a != 2 }}, {LIST})", 13),
        (f"@foldr(Cons, Nil, {LIST})", 123),
        (f"@foldl(@flip(Cons), Nil, {LIST})", 321),
        (f"Cons(@foldr1(subtract, {LIST}), Cons(@nth({LIST}, 2), Nil))", 23),
        (f"Cons(@sum({LIST}), Cons(@length({LIST}), Cons(@size({TREE}), Nil)))", 633),
        (f"@map(fn (%p) {{ %p.0 * %p.1 }}, @zip({LIST}, @tl({LIST})))", 26),
        (f"@map_accuml({RUNNING}, 0, {LIST}).1", 631),
        (f"@map_accumr({RUNNING}, 0, {LIST}).1", 653),
        (f"@unfoldr({DOWN}, 3)", 321),
        (f"@unfoldl({DOWN}, 3)", 123),
        (f"match (@tmap(fn (%a) {{ %a * 3 }}, {TREE})) {{ Rose(%v, _) => Cons(%v, Nil) }}", 3),
    ],
)
def test_prelude(call, digits):
    assert run(f"@foldl(fn (%n, %d) {{ %n * 10 + %d }}, 0, {call})") == digits


def test_the_prelude_adds_only_what_is_used_and_not_defined():
    program = parse_text("def @hd() { 1 } def @main() { (@hd(), @rev(Nil)) }")
    assert (list(program.functions), list(program.types)) == (["hd", "main", "rev"], ["List"])
    assert not program.functions["hd"].params


@pytest.mark.parametrize(
    ("body", "at", "message"),
    [
        ("exp(%x) exp(%y)", "exp(%y)", "expected `;` or `}`, found `exp`"),
        ("add(%x, ; %y", "; %y", "expected an expression or `)`, found `;`"),
        ("%0 = add(%x, exp(%y);\n %0", "(%x", "this `(` is never closed"),
        ("fn (z: int8) { 1 }", ": int8", "did you mean %z?"),
        ("fn (%z: Tensor[2, 3]) { 1 }", "2, 3", "is written Tensor[(2, 3), float32]"),
        ("true", "true", "did you mean True?"),
        ("let %z: = 1; %z", "= 1", "expected a type, found `=`"),
        ("let z = 1; 2", "z = 1", "expected a variable such as %x, found `z`"),
        ("lett %z = 1; %z", "%z = 1", "did you mean let?"),
        ("if (%c) { 1 };", ";", "needs both branches"),
        ('cast(%x, dtype="int8)', '"int8', "a string that is not closed"),
        ("%x /* a /* b */", "/* a", "never closed"),
        ("%z = exp(%x); %z", "%z =", "expected `let %z =`"),
        ("let %count = 1; %cuont", "%cuont", "did you mean %count?"),
        ("exp(x)", "x)", "did you mean %x?"),
        ("({ let %z = 1; %z }, %z)", "%z)", "%z is not in scope here"),
        ("%0 = exp(%nowhere); %x", "%nowhere", "unknown variable %nowhere"),
        ("%1 = fn (%a) { %0 = exp(%a); %0 }; (%1, %0)", "exp", "where %a is not in scope"),
        ("@mian(%x)", "@mian", "did you mean @main?"),
        ("relu(%x)", "relu", "did you mean nn.relu?"),
        ("nn.softmax(%x, axsi=1)", "axsi", "did you mean axis?"),
        ('nn.softmax(%x, axis="last")', "axis", 'expected an integer, found "last"'),
        ("nn.softmax(%x, axis=1, axis=2)", "axis=2", "given twice"),
        ("sum(axis=1, %y)", "%y", "operands come before attributes"),
        ("match (%x) { Nill => 1 }", "Nill", "did you mean Nil?"),
        ("match (%x) { (%a, %a) => 1 }", "%a)", "%a is bound twice"),
        ("let %z: Tensor[(2), flaot32] = %x; %z", "flaot32", "did you mean float32?"),
        ("let %z: Tensor[(-1), int8] = %x; %z", "-1", "expected a size"),
        ("let %z: List[int8, int8] = %x; %z", "List", "expected 1 type argument, found 2"),
        ('let %z {virtual_device="cdua"} = %x; %z', '"cdua"', "did you mean cuda?"),
        ("7i8", "7i8", "other dtypes need `cast`"),
        ("40000i16", "40000", "does not fit in int16"),
        ("9223372036854775808", "92", "does not fit in int64"),
        ("1e39f", "1e39", "does not fit in float32"),
        ("cumsum(%x, meta[relay.attrs.ScanopAttrs][0])", "cumsum", "omitted metadata"),
    ],
)
def test_errors_say_what_and_where(body, at, message):
    with pytest.raises(Error) as caught:
        parse_text(main(body))
    first = caught.value.diagnostics[0]
    assert message in first.message
    assert (first.line, body[first.column - 1 :][: len(at)]) == (2, at)


@pytest.mark.parametrize(
    ("text", "lines"),
    [
        ("def @f() { %a }\ndef @g() {\n@h(\nnope(1)) }", [1, 3, 4]),
        ("def @f() { 1 + }\ndef @g() { 2 }\ndef @h( { 3 }", [1, 3]),
        ("def @f() { 1 }\ndef @f() { 2 }\ntype T { A }\ntype U { A }", [2, 4]),
        ("type Stack { Nil }\ndef @main() { @length(Nil) }", [1]),
        ("// nothing", [1]),
    ],
)
def test_errors_are_reported_together(text, lines):
    with pytest.raises(Error) as caught:
        parse_text(text)
    assert [diagnostic.line for diagnostic in caught.value.diagnostics] == lines


@pytest.mark.parametrize(
    "body",
    [
        pytest.param("abs(" * 200_000 + "%x" + ")" * 200_000, id="calls"),
        pytest.param("fn () { " * 1_001 + "%x" + "}" * 1_001, id="functions"),
        pytest.param("let %z: " + "ref(" * 1_002 + "_" + ")" * 1_002 + " = %x; %z", id="types"),
        pytest.param("match (%x) { " + "(" * 1_002 + "_" + ",)" * 1_002 + " => 1 }", id="patterns"),
        pytest.param("sum(%x, axis=" + "[" * 100 + "]" * 100 + ")", id="attributes"),
        pytest.param(
            "%0 = %x;"
            + "".join(f"%{n + 1} = if (%c) {{ %{n} }} else {{ %x }};" for n in range(1_001))
            + "%1001",
            id="sunk branches",
        ),
    ],
)
@deep_stack()
def test_nesting_past_the_limits_is_refused(body):
    with pytest.raises(Error, match="nested more than"):
        parse_text(main(body))


@pytest.mark.slow
@pytest.mark.parametrize(
    "body",
    [
        pytest.param("abs(" * 19_000 + "%x" + ")" * 19_000, id="calls"),
        pytest.param(" + ".join(["%x"] * 20_000), id="infix"),
        pytest.param("let %a = " * 20_000 + "%x" + "; -%a" * 20_000, id="lets"),
        pytest.param("fn () { " * 998 + "%x" + "}" * 998, id="functions"),
    ],
)
@deep_stack()
def test_nesting_within_the_limits_is_read_and_printed(body):
    text = print_program(parse_text(main(body)))
    assert print_program(parse_text(text)) == text


def test_a_programs_own_int_is_not_the_dtype():
    text = "type int { float } def @f(%a: int) { 7 } def @main() { @f(float) }"
    assert_same(run(text), np.int32(7))


@pytest.mark.parametrize("level", [0, 1])
def test_a_slices_bound_may_be_none(level):
    x = np.arange(12, dtype="int32").reshape(3, 4)
    body = "strided_slice(%x, begin=[None, 2], end=[2, None], strides=[1, -1])"
    text = print_program(parse_text(main(body, "%x: Tensor[(?, 4), int32]")))
    assert_same(run(text, x, level=level), x[:2, 2::-1])


def test_files_that_are_not_programs(tmp_path):
    with pytest.raises(Error, match=r"cannot read .*absent\.rly: No such file"):
        read_bytes(tmp_path / "absent.rly")
    with pytest.raises(Error, match="is not text"):
        parse_bytes(b"\x08\x07\x12\x00\x00\x00\xff\x13onnx model", "model.onnx")
    with open(tmp_path / "huge.rly", "wb") as sparse:
        sparse.truncate(3 << 30)
    with pytest.raises(Error, match="larger than the limit"):
        read_bytes(tmp_path / "huge.rly")
