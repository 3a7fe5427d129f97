"""Loops and branches inside plans."""

import numpy as np
import pytest

import relaylite
from relaylite.planning.steps import Branch, Launch, Loop, walk
from tests.planning.loops import COLLATZ, GCD, RECURRENT, Writer, calls_of_written
from tests.planning.support import assert_all_in_c, compiled, plans_of, steps_of
from tests.runtime.poison import poisoned
from tests.support import assert_same, normal

pytestmark = pytest.mark.usefixtures("c_compiler")
planned = pytest.mark.parametrize("level", [1, 2])


def kernels_in(steps):
    return [step.kernel for step in walk(steps) if isinstance(step, Launch)]


def test_a_function_that_calls_itself_last_is_one_loop_in_c():
    exe = compiled(GCD)
    assert [exe(*pair) for pair in [(1071, 462), (7, 0), (832040, 514229)]] == [21, 7, 1]
    assert_all_in_c(exe)
    assert len(steps_of(exe, Loop)) == len(plans_of(exe)) == 1


def test_a_recurrent_layer_is_one_plan_with_its_input_product_in_front():
    w, r = normal(7, 5), normal(7, 7) / 3
    exe = compiled(RECURRENT, params={"w": w, "r": r})
    for steps, batch in [(9, 2), (30, 5), (2, 3)]:
        xs, state, expected = normal(steps, batch, 5), (h := normal(batch, 7)), []
        for x in xs:
            expected.append(state := np.tanh(x @ w.T + state @ r.T))
        assert_same(exe(xs, h), np.stack(expected), 1e-5)
    assert_all_in_c(exe)
    [plan], [loop] = plans_of(exe), steps_of(exe, Loop)
    assert [kernels_in(steps).count("rl_product") for steps in (plan.steps, loop.body)] == [2, 1]
    assert (str(loop.turns), len(loop.cursors)) == ("steps", 1)
    assert exe(normal(0, 2, 5), normal(2, 7)).shape == (0, 2, 7)


@planned
@pytest.mark.parametrize("start", [1, 6, 93_571_393_692_802])
def test_a_loop_collects_for_as_long_as_its_data_says(start, level):
    expected = [start]
    while (n := expected[0]) != 1:
        expected.insert(0, 3 * n + 1 if n % 2 else n // 2)
    assert compiled(COLLATZ, level)(start).tolist() == expected


@planned
@pytest.mark.parametrize("turns", [1023, 1024, 1025, 2049])
def test_collecting_goes_on_past_the_room_of_one_call(turns, level):
    text = """def @main(%n: int32) {
      let %loop = fn (%i: int32, %all: Tensor[(?), int32]) {
        if (%i < %n) { %loop(%i + 1, concatenate((%all, stack((%i, -%i))))) } else { %all }
      };
      %loop(0, zeros(shape=[0], dtype="int32"))
    }"""
    assert compiled(text, level)(turns).tolist() == [s * i for i in range(turns) for s in (1, -1)]


def test_a_loop_updates_its_state_in_place():
    text = """def @main(%x: Tensor[(500, 64), float32]) {
      let %loop = fn (%i: int32, %rows: Tensor[(500, 64), float32]) {
        if (%i == 500) { %rows } else {
          let %row = take(%rows, %i - 1, axis=0) + take(%rows, %i, axis=0);
          %loop(%i + 1, scatter_nd(%rows, expand_dims(%i, axis=0), %row))
        }
      };
      %loop(1, %x)
    }"""
    exe, x = compiled(text), normal(500, 64)
    assert_same(exe(x), np.cumsum(x, axis=0))
    assert exe.stats.peak_bytes < x.nbytes / 10


@planned
def test_a_fault_within_a_loop_has_its_line_and_leaves_no_trace(level):
    text = """def @main(%x: Tensor[(4), float32], %n: int32) {
      let %loop = fn (%i: int32, %sum: float32) {
        if (%i < %n) { %loop(%i + 1, %sum + take(%x, %i, mode="fast")) } else { %sum }
      };
      %loop(0, 0f)
    }"""
    exe, x = compiled(text, level), np.float32([1, 2, 4, 8])
    with pytest.raises(relaylite.Error, match="expected an index from -4 to 3, found 4") as caught:
        exe(x, 9)
    assert (caught.value.line, exe(x, 3), exe(x, 0)) == (3, 7, 0)


@planned
def test_what_would_fail_in_a_turn_that_is_never_taken_is_no_error(level):
    text = """def @main(%x: Tensor[(?), float32], %y: Tensor[(?), float32], %n: int32) {
      let %loop = fn (%i: int32, %sum: float32) {
        if (%i < %n) { %loop(%i + 1, %sum + sum(%x + %y) + take(%x, 5, mode="fast")) } else { %sum }
      };
      %loop(0, 1f)
    }"""
    exe = compiled(text, level)
    assert exe(normal(2), normal(3), 0) == 1
    with pytest.raises(relaylite.Error, match="add"):
        exe(normal(2), normal(3), 1)


@planned
def test_a_loop_whose_sizes_change_is_interpreted(level):
    text = """def @main(%x: Tensor[(?), float32]) {
      let %loop = fn (%y: Tensor[(?), float32]) {
        if (sum(%y) > 20f) { %y } else { %loop(concatenate((%y, %y * 2f))) }
      };
      %loop(%x)
    }"""
    assert compiled(text, level)(np.float32([1, 2])).tolist() == [1, 2, 2, 4, 2, 4, 4, 8]


@planned
def test_loops_within_loops_and_branches_read_views_as_they_are(level):
    text = """def @main(%x: Tensor[(3, 3), int32], %n: int32) {
      let %y = reverse(%x, axis=0);
      let %later = cast(ndarray_size(argwhere(%x)), dtype="int32");
      let %inner = fn (%j: int32, %all: Tensor[(?, 3), int32], %z: Tensor[(3, 3), int32]) {
        if (%j < %n) { %inner(%j + 1, concatenate((%all, %z)), %z + %y) } else { %all }
      };
      let %outer = fn (%i: int32, %sum: Tensor[(3), int32]) {
        if (%i < %later) { %outer(%i + 1, %sum + take(%inner(0, %x, %y), 6, axis=0)) } else { %sum }
      };
      if (%n > 0) { %outer(0, take(%x, 0, axis=0)) } else { take(%y, 0, axis=0) }
    }"""
    x = np.arange(9, dtype="int32").reshape(3, 3)
    assert_same(compiled(text, level)(x, 2), x[0] + 16 * 2 * x[2])


def test_a_branch_on_data_is_a_step_and_one_on_sizes_is_a_guard():
    text = """def @main(%x: Tensor[(n), float32]) {
      let %y = if (take(shape_of(%x), 0) > 4) { %x * 2f } else { -%x };
      if (sum(%y) > 0f) { %y } else { %y + 100f }
    }"""
    exe = compiled(text)
    for x, expected in [([1] * 5, [2] * 5), ([-1] * 6, [98] * 6), ([1] * 3, [99] * 3)]:
        assert exe(np.float32(x)).tolist() == expected
    assert_all_in_c(exe)
    assert len(steps_of(exe, Branch)) == len(plans_of(exe)) == 2


def test_sizes_stay_known_after_an_operator_whose_size_depends_on_data():
    text = """def @main(%x: Tensor[(n, m), float32]) {
      let %swapped = reverse(shape_of(%x), axis=0);
      let %count = cast(ndarray_size(argwhere(dyn.reshape(%x, %swapped) > 0f)), dtype="float32");
      dyn.reshape(%x * %count, %swapped) + 1f
    }"""
    exe = compiled(text)
    for x in (normal(2, 3), normal(5, 4)):
        assert_same(exe(x), (x * np.float32(2 * (x > 0).sum())).reshape(x.T.shape) + 1, 1e-6)
    assert len(plans_of(exe)) == 2


@planned
@pytest.mark.parametrize(
    "seed", [*range(6), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(6, 40))]
)
def test_generated_loops_and_branches_agree_with_level_0(seed, level):
    text = Writer(seed).program()
    exe, reference = compiled(text, level), compiled(text, 0)
    with poisoned():
        for given in calls_of_written(seed):
            assert_same(exe(*given), reference(*given))
