"""Loops and branches in plans for the GPU."""

import numpy as np
import pytest

import relaylite
from relaylite.planning.steps import Loop
from tests.cuda.support import fetched
from tests.planning.loops import COLLATZ, RECURRENT, Writer, calls_of_written
from tests.planning.support import compiled, steps_of
from tests.support import assert_same, normal

pytestmark = pytest.mark.parametrize("level", [1, 2])


def on_gpu(text, level, **params):
    return relaylite.compile(relaylite.parse(text), params=params, opt_level=level, device="cuda")


def test_a_recurrent_layer_is_one_loop_for_all_lengths(cupy, level):
    w, r = normal(7, 5), normal(7, 7) / 3
    exe = on_gpu(RECURRENT, level, w=w, r=r)
    for steps, batch in [(9, 2), (30, 5), (2, 3)]:
        xs, state, expected = normal(steps, batch, 5), (h := normal(batch, 7)), []
        for x in xs:
            expected.append(state := np.tanh(x @ w.T + state @ r.T))
        assert_same(fetched(exe(xs, h)), np.stack(expected), 1e-5)
    assert len(steps_of(exe, Loop)) == 1


def test_a_loop_with_a_constant_count_does_not_wait(stand_in, counts, level):
    text = """def @main(%x: Tensor[(?), float32]) {
      let %loop = fn (%i: int32, %y: Tensor[(?), float32]) {
        if (%i < 10) { %loop(%i + 1, %y * 2f) } else { %y }
      };
      %loop(0, %x)
    }"""
    exe, x = on_gpu(text, level), normal(6)
    exe(given := stand_in.array(x))
    counts.reset()
    result = exe(given)
    assert counts.waits == 0
    assert_same(fetched(result), x * 1024)


def test_a_loop_collects_for_as_long_as_its_data_says(cupy, level):
    assert fetched(on_gpu(COLLATZ, level)(6)).tolist() == [1, 2, 4, 8, 16, 5, 10, 3, 6]


@pytest.mark.parametrize("seed", range(4))
def test_generated_loops_and_branches_agree_with_the_cpu(cupy, seed, level):
    text = Writer(seed).program()
    exe, reference = on_gpu(text, level), compiled(text, 0)
    for given in calls_of_written(seed):
        assert_same(fetched(exe(*given)), reference(*given))
