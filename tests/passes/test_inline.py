import numpy as np
import pytest

import relaylite
from relaylite.ir.nodes import Call
from tests.passes.harness import after, agrees, applications, count, executable, operators
from tests.support import normal

X = np.float32(0.5)
LARGE = "sin(" * 40 + "%a" + ")" * 40


def calls_left(body, functions=""):
    return count(agrees(f"{functions} def @main(%x: float32) {{ {body} }}", "inline", X), Call)


@pytest.mark.parametrize(
    ("body", "left"),
    [
        ("let %f = fn (%a: float32) { %a * %x }; %f(%f(%x))", 0),
        (f"let %f = fn (%a: float32) {{ {LARGE} }}; %f(%x)", 0),
        (f"let %f = fn (%a: float32) {{ {LARGE} }}; %f(%f(%x))", 2),
        ("let %add = fn (%a: float32) { fn (%b: float32) { %a + %b } }; %add(%x)(%add(1f)(%x))", 0),
        ("let %two = fn (%f: fn (float32) -> float32) { %f(%f(%x)) }; %two(fn (%a) { -%a })", 0),
        (
            "let %f = fn (%a) -> float32 { if (%a < 9f) { %f(%a * 2f) } else { %a } }; %f(%x)",
            2,
        ),
        ("let %f = fn (%a: float32, Primitive=1) { exp(%a) }; %f(%x)", 1),
        (
            "let %r = ref(%x); let %f = fn () { ref_write(%r, ref_read(%r) * 3f) };"
            "%f(); %f(); ref_read(%r)",
            0,
        ),
    ],
)
def test_local_functions(body, left):
    assert calls_left(body) == left


def test_global_functions_go_with_their_last_use():
    text = f"""
      def @small(%a: float32) {{ exp(%a) }}
      def @once(%a: float32) {{ @small({LARGE}) }}
      def @twice(%a: float32) {{ @small({LARGE}) }}
      def @unused(%a: float32) {{ @small(%a) }}
      def @main(%x: float32) {{ @twice(@twice(@once(@small(%x)))) }}"""
    program = agrees(text, "inline", X)
    assert list(program.functions) == ["twice", "unused", "main"]
    assert count(program, Call) == 2


def test_recursive_globals_stay():
    functions = """
      def @f(%a: float32) -> float32 { if (%a < 9f) { @g(%a * 2f) } else { %a } }
      def @g(%a: float32) -> float32 { if (%a < 1f) { @f(9f) } else { @g(%a - 1f) + @f(10f) } }"""
    assert calls_left("@f(%x)", functions) == 5


def test_doubling_does_not_explode():
    functions = "def @f0(%a: float32) -> float32 { sin(%a) }" + "".join(
        f"def @f{i + 1}(%a: float32) -> float32 {{ @f{i}(@f{i}(%a)) }}" for i in range(40)
    )
    assert len(operators(after(functions + "def @main(%x: float32) { @f40(%x) }", "inline"))) < 99


def test_a_long_chain_of_calls():
    functions = "def @f0(%a: float32) -> float32 { %a }" + "".join(
        f"def @f{i + 1}(%a: float32) -> float32 {{ sin(@f{i}(%a)) }}" for i in range(300)
    )
    assert calls_left("@f300(%x)", functions) < 10


@pytest.mark.parametrize("level", ["sin((fn () {{ {} }})())", "sin(@call(fn () {{ {} }}))"])
def test_nested_functions_are_not_copied_over_and_over(level):
    body = "%x"
    for _ in range(40):
        body = level.format(body)
    assert calls_left(f"@call(fn () {{ {body} }})", "def @call(%f: fn () -> float32) { %f() }") == 0


def test_the_body_learns_the_sizes_of_the_arguments():
    text = """
      def @f(%a: Tensor[(n), float32], %b: Tensor[(n), float32]) { exp(%a) + %b }
      def @main(%x: Tensor[(2), float32], %y: Tensor[(3), float32]) { (@f(%x, %x), @f(%y, %y)) }"""
    program = agrees(text, "inline", normal(2), normal(3))
    assert [b.var.type.shape for b in applications(program)] == [(2,), (2,), (3,), (3,)]


@pytest.mark.parametrize(
    "signature",
    [
        "(%a: Tensor[(2), float32], %b: Tensor[(?), float32])",
        "(%a: Tensor[(n), float32], %b: Tensor[(n), float32])",
        "(%a: Tensor[(?), float32], %b: Tensor[(?), float32]) -> Tensor[(2), float32]",
    ],
)
def test_size_checks_survive(signature):
    text = f"""def @f{signature} {{ exp(%a) }}
      def @main(%x: Tensor[(?), float32], %y: Tensor[(?), float32]) {{ @f(%x, %y) }}"""
    program = agrees(text, "inline", normal(2), normal(2))
    with pytest.raises(relaylite.Error, match="expected shape"):
        executable(program)(normal(1), normal(2))


def test_branches_of_two_sizes_keep_their_type():
    text = """
      def @f(%c: bool) -> Tensor[(?), int32] { if (%c) { stack((1,)) } else { stack((1, 2)) } }
      def @main(%c: bool) { sum(@f(%c)) }"""
    assert count(agrees(text, "inline", False), Call) == 0


def test_a_function_with_devices_stays():
    text = """def @f(%a {virtual_device="cuda:0"}: float32) { exp(%a) }
      def @main(%x: float32) { @f(%x) }"""
    assert count(after(text, "inline"), Call) == 1


def test_recursion_whose_first_step_names_the_function():
    spin = "def @f(%a: float32) -> float32 { @f(%a) }"
    main = "def @main(%x: float32) { if (%x > 1f) { @f(%x) } else { %x } }"
    assert count(agrees(f"{spin} {main}", "inline", X), Call) == 2
