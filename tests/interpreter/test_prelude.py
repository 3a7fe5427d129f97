"""The Prelude's functions, against Python's lists."""

from functools import reduce
from itertools import accumulate

import pytest

import relaylite

HELPERS = """
def @digits(%list: List[int32]) -> int32 {
  match (%list) { Cons(%head, %tail) => %head + 10 * @digits(%tail), Nil => 0 }
}
def @tree_digits(%tree: Tree[int32]) -> int32 {
  match (%tree) { Rose(%n, %trees) => @digits(Cons(%n, @map(@tree_digits, %trees))) }
}
def @carry(%state: int32, %n: int32) { (%state + %n, %state) }
def @halve(%n: int32) { if (%n == 0) { None } else { Some((%n / 2, %n)) } }
"""
ITEMS = [3, 1, 4]


def digits(items):
    return sum(item * 10**place for place, item in enumerate(items))


# %l is ITEMS, and %t is a tree of 3 over 1 and 2.
CASES = {
    "@id(%n)": 3,
    "@compose(negative, fn (%a) { %a + 1 })(%n)": -4,
    "@flip(subtract)(%n, 10)": 7,
    "(@iterate(fn (%a) { %a * 2 }, %n)(1), @iterate(negative, 0)(1))": (8, 1),
    "(@hd(%l), @digits(@tl(%l)), @nth(%l, 2))": (ITEMS[0], digits(ITEMS[1:]), ITEMS[2]),
    "@digits(@update(%l, 1, 9))": digits([3, 9, 4]),
    "(@length(%l), @sum(%l), @sum(Nil))": (len(ITEMS), sum(ITEMS), 0),
    "@digits(@rev(%l))": digits(ITEMS[::-1]),
    "@digits(@concat(%l, @tl(%l)))": digits(ITEMS + ITEMS[1:]),
    "@digits(@map(fn (%a) { %a + %n }, %l))": digits([item + 3 for item in ITEMS]),
    "@digits(@filter(fn (%a) { %a > 1 }, %l))": digits([3, 4]),
    "@foldl(subtract, 20, %l)": reduce(int.__sub__, ITEMS, 20),
    "@foldr(subtract, 20, %l)": 3 - (1 - (4 - 20)),
    "@foldr1(subtract, %l)": 3 - (1 - 4),
    "@digits(@map(fn (%p) { %p.0 * 2 + %p.1 }, @zip(%l, @tl(%l))))": digits([7, 6]),
    "{ let %p = @map_accuml(@carry, 1, %l); (%p.0, @digits(@rev(%p.1))) }": (
        9,
        digits(accumulate(ITEMS[:-1], initial=1)),
    ),
    "{ let %p = @map_accumr(@carry, 1, %l); (%p.0, @digits(@rev(%p.1))) }": (
        9,
        digits(accumulate(ITEMS[:0:-1], initial=1)),
    ),
    "@digits(@unfoldr(@halve, %n * 3))": digits([9, 4, 2, 1]),
    "@digits(@unfoldl(@halve, %n * 3))": digits([1, 2, 4, 9]),
    "(@size(%t), @tree_digits(@tmap(fn (%a) { %a * 2 }, %t)))": (3, digits([6, 2, 4])),
}


def program(expression):
    return f"""def @main(%n: int32) {{
      let %l = Cons(%n, Cons(1, Cons(4, Nil)));
      let %t = Rose(%n, Cons(Rose(1, Nil), Cons(Rose(2, Nil), Nil)));
      {expression}
    }} {HELPERS}"""


def test_every_function(build):
    results = build(program(f"({', '.join(CASES)})"))(3)
    assert dict(zip(CASES, results)) == CASES


@pytest.mark.parametrize("expression", ["@nth(%l, %n)", "@hd(@tl(@tl(@tl(%l))))"])
def test_running_off_a_list_is_an_error(build, expression):
    with pytest.raises(relaylite.Error, match=r"no arm .* Nil"):
        build(program(expression))(3)


def test_a_programs_own_definition_wins(build):
    exe = build(program("(@rev(%n), @length(%l))") + "def @rev(%n: int32) { -%n }")
    assert exe(3) == (-3, 3)
