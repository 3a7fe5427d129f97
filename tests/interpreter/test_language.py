"""What programs mean: scope, closures, calls, data types and references."""

import numpy as np
import pytest

import relaylite
from relaylite.interpreter import machine

DEFINITIONS = """
type Term { Number(int32), Sum(Term, Term), Minus(Term) }
def @value(%term: Term) -> int32 {
  match (%term) {
    Minus(Minus(_)) => 1000,
    Minus(%a) => -@value(%a),
    Sum(%a, %b) => @value(%a) + @value(%b),
    Number(%n) => %n,
  }
}
def @twice[A](%f: fn (A) -> A, %x: A) -> A { %f(%f(%x)) }
def @even(%n: int32) -> bool { if (%n == 0) { True } else { @odd(%n - 1) } }
def @odd(%n: int32) -> bool { if (%n == 0) { False } else { @even(%n - 1) } }
def @counter() {
  let %count = ref(0);
  fn () { ref_write(%count, ref_read(%count) + 1); ref_read(%count) }
}
"""
# The body of a function of %n, and its value for 5.
CASES = {
    "shadowing": ("let %a = %n; let %a = %a + 1; ({ let %a = %a * 2; %a }, %a)", (12, 6)),
    "lexical scope": ("let %f = fn () { %n }; let %n = 0; (%f(), %n)", (5, 0)),
    "each closure has its own captures": (
        """let %adder = fn (%a: int32) { fn (%b: int32) { %a + %b } };
        let %f = %adder(%n); let %g = %adder(100); (%f(1), %g(1), %f(2))""",
        (6, 101, 7),
    ),
    "a branch gives a function": ("(if (%n > 9) { add } else { subtract })(%n, 2)", 3),
    "polymorphism": (
        "(@twice(fn (%a) { %a * %n }, 1), @twice(fn (%p) { (%p.1, %p.0) }, (1, 2)))",
        (25, (1, 2)),
    ),
    "recursion keeps each frame's values": (
        """let %fib = fn (%k: int32) -> int32 {
          if (%k < 2) { %k } else { %fib(%k - 1) + %fib(%k - 2) }
        };
        %fib(%n + %n)""",
        55,
    ),
    "mutual recursion": ("(@even(%n), @odd(%n))", (False, True)),
    "tail calls swap their arguments at once": (
        """let %go = fn (%k: int32, %a: int32, %b: int32) -> (int32, int32) {
          if (%k == 0) { (%a, %b) } else { %go(%k - 1, %b, %a + %b) }
        };
        %go(%n, 0, 1)""",
        (5, 8),
    ),
    "the first arm that fits": (
        "(@value(Sum(Number(%n), Minus(Number(7)))), @value(Minus(Minus(Number(%n)))))",
        (-2, 1000),
    ),
    "tuple patterns": (
        """match ((Some(%n), (None, 2))) {
          (Some(%a), (Some(%b), _)) => %b,
          (Some(%a), (_, %c)) => %a * %c,
          _ => 0,
        }""",
        10,
    ),
    "constructors are functions": (
        "@value(@twice(fn (%t) { Sum(%t, %t) }, @hd(@map(Number, Cons(%n, Nil)))))",
        20,
    ),
    "the other branch does not run": ("if (%n > 0) { %n } else { @hd(Nil) }", 5),
    "an unused graph binding does not run": (
        "let %r = ref(%n); %0 = ref_write(%r, 0); ref_read(%r)",
        5,
    ),
    "an unused let does run": ("let %r = ref(%n); let %u = ref_write(%r, 0); ref_read(%r)", 0),
    "a graph binding runs once": (
        "let %next = @counter(); %0 = %next(); (%0 + %0, %next())",
        (2, 2),
    ),
    "arguments run left to right": (
        "let %next = @counter(); (%next() - %next(), %next())",
        (-1, 3),
    ),
    "equal cells are not one cell": (
        "let %f = @counter(); let %g = @counter(); %f(); %f(); (%f(), %g())",
        (3, 1),
    ),
    "a cell is shared by all that hold it": (
        """let %r = ref(%n); let %held = (Some(%r), %r);
        match? (%held.0) { Some(%s) => ref_write(%s, 9) };
        (ref_read(%r), ref_read(%held.1))""",
        (9, 9),
    ),
    "a read keeps its value": (
        """let %r = ref(%n * 2); let %old = ref_read(%r);
        ref_write(%r, %old + 1); (%old, ref_read(%r))""",
        (10, 11),
    ),
    "recursion through a cell": (
        """let %r = ref(fn (%k: int32) { 0 });
        ref_write(%r, fn (%k: int32) { if (%k == 0) { 1 } else { %k * ref_read(%r)(%k - 1) } });
        ref_read(%r)(%n)""",
        120,
    ),
}


@pytest.mark.parametrize(("body", "expected"), CASES.values(), ids=CASES)
def test_meaning(build, body, expected):
    exe = build(f"{DEFINITIONS} def @main(%n: int32) {{ {body} }}")
    assert exe(5) == expected
    assert exe(5) == expected, "no state outlasts a call"


@pytest.mark.parametrize(
    "step",
    [
        "@loop(%n - 1, %x)",
        "let %y = @loop(%n - 1, %x); %y",
        "match (Some(%n - 1)) { Some(%m) => @loop(%m, %x), None => %x }",
        "(fn (%m: int32) { @loop(%m, %x) })(%n - 1)",
    ],
)
def test_tail_calls_take_no_stack(build, monkeypatch, step):
    monkeypatch.setattr(machine, "MAX_CALL_DEPTH", 10)
    vector = "Tensor[(?), int32]"
    exe = build(f"""
      def @loop(%n: int32, %x: {vector}) -> {vector} {{ if (%n == 0) {{ %x }} else {{ {step} }} }}
      def @main(%n: int32, %x: {vector}) {{ @loop(%n, %x) }}""")
    assert exe(100, [1, 2]).tolist() == [1, 2]


def test_a_loop_frees_each_turns_values(build):
    exe = build("""def @main(%n: int32, %x: Tensor[(1000), int32]) -> Tensor[(1000), int32] {
      if (%n == 0) { %x } else { @main(%n - 1, %x + %n) }
    }""")
    assert (exe(100, np.zeros(1000, "int32")) == 5050).all()
    assert exe.stats.peak_bytes < 3 * 4000


def test_a_match_with_no_arm_for_the_value_fails_at_its_line(build):
    exe = build("""def @main(%c: bool) {
      let %maybe = if (%c) { Some(1) } else { None };
      match? (%maybe) { Some(%n) => %n }
    }""")
    with pytest.raises(relaylite.Error, match=r"no arm .* None") as caught:
        exe(False)
    assert caught.value.line == 3
    assert exe(True) == 1
