"""Sizes that only a call decides: one executable serves all, and a wrong one fails at its line."""

import numpy as np
import pytest

import relaylite
from tests.support import assert_same, normal

OPEN = "Tensor[(?, ?), float32]"


def program(expression):
    """The expression is on line 4, between operators that it may be fused with."""
    return f"""def @main(%x: {OPEN}, %y: {OPEN}) {{
      let %a = -%x;
      let %b =
        {expression};
      abs(%b)
    }}"""


@pytest.mark.parametrize(
    ("expression", "fits", "expected"),
    [
        ("%a + %y", (1, 3), lambda a, y: a + y),
        ("nn.dense(%a, %y)", (5, 3), lambda a, y: a @ y.T),
        ("concatenate((%a, %y))", (4, 3), lambda a, y: np.concatenate([a, y])),
        ("reshape_like(%a, %y)", (3, 2), lambda a, y: a.reshape(3, 2)),
        ("reshape(%y, newshape=[-1, 3]) + %a", (3, 2), lambda a, y: y.reshape(2, 3) + a),
        ("squeeze(%y, axis=[0])", (1, 3), lambda a, y: y[0]),
        ("broadcast_to_like(%y, %a)", (2, 1), lambda a, y: np.tile(y, 3)),
        ("nn.bias_add(%a, max(%y, axis=[0]))", (4, 3), lambda a, y: a + y.max(0)),
        ("split(%y, indices_or_sections=2).1", (2, 3), lambda a, y: y[1:]),
        ('dyn.reshape(%a, shape_of(%y, dtype="int32"))', (6, 1), lambda a, y: a.reshape(6, 1)),
        (
            'dyn.topk(%a, cast(max(%y * 0f, axis=[0]) + 1f, dtype="int32"), ret_type="values")',
            (4, 1),
            lambda a, y: a.max(1, keepdims=True),
        ),
        ("{ let %z: Tensor[(2, 3), float32] = %y; %z }", (2, 3), lambda a, y: y),
        ("(fn (%z: Tensor[(2, ?), float32]) { %z })(%y)", (2, 9), lambda a, y: y),
        ("(fn () -> Tensor[(2, ?), float32] { %y })()", (2, 9), lambda a, y: y),
        (
            "(fn (%p: Tensor[(n, ?), float32], %q: Tensor[(n, ?), float32]) { %q })(%a, %y)",
            (2, 9),
            lambda a, y: y,
        ),
    ],
)
def test_a_wrong_size_fails_at_its_line(build, expression, fits, expected):
    exe, x, y = build(program(expression)), normal(2, 3), normal(*fits, seed=1)
    with pytest.raises(relaylite.Error) as caught:
        exe(x, normal(5, 7))
    assert caught.value.line == 4
    assert_same(exe(x, y), abs(expected(-x, y)), 1e-6)


def test_open_sizes_broadcast_in_either_direction_and_may_be_zero(build):
    exe = build(program("%a + %y"))
    for shapes in [((1, 3), (2, 1)), ((2, 3), (1, 1)), ((1, 1), (4, 5)), ((0, 3), (1, 3))]:
        x, y = (normal(*shape) for shape in shapes)
        assert_same(exe(x, y), abs(y - x))


def test_equal_names_are_equal_sizes_within_one_call(build):
    exe = build("def @main(%x: Tensor[(n), int32], %y: Tensor[(n), int32]) { %x + %y }")
    assert exe([1], [2]).tolist() == [3]
    assert exe([1, 2], [3, 4]).tolist() == [4, 6]
    with pytest.raises(relaylite.Error, match=r"input %y: .* n is already 2"):
        exe([1, 2], [3])


def test_a_size_may_depend_on_data_and_change_in_a_loop(build):
    exe = build("""def @main(%x: Tensor[(?), int32]) -> Tensor[(?), int32] {
      let %kept = take(%x, squeeze(argwhere(%x > 1), axis=[1]));
      let %count = ndarray_size(%kept, dtype="int32");
      if (%count == 0) { %x } else { concatenate((%x, @main(%kept / 2))) }
    }""")
    assert exe([9, 0, 2]).tolist() == [9, 0, 2, 4, 1, 2, 1]
    assert exe([]).tolist() == []
