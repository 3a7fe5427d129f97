"""Draws are fresh, repeat under a seed, and come through every pass and level as they are."""

import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import relaylite
from relaylite.ir.types import leaves
from relaylite.passes.pipeline import STANDARD
from tests.cli.harness import succeed, written
from tests.passes.harness import agrees
from tests.support import assert_same, normal, run

DRAW = "random_uniform(shape=[3], seed=7)"
MAIN = "def @main(%x: Tensor[(n), float32], %turns: int32) { "
# Each ends with a draw, whose values show whether those before it were made just as written.
PROGRAMS = {
    "equal calls": f"({DRAW}, {DRAW})",
    "one used twice": f"%0 = {DRAW}; (%0 - %0, {DRAW})",
    "used out of turn": f"let %a = {DRAW}; let %b = {DRAW}; (exp(%b), %a)",
    "unused": f"{DRAW}; let %f = fn () {{ let %a = {DRAW}; 1 }}; %f(); {DRAW}",
    "like": "%0 = ones(shape=[4, 9], dtype=float32); (random_normal(%x, seed=7),"
    " nn.dense(random_normal(%0, seed=7), %0), shape_of(random_normal(%0, seed=7)), " + DRAW + ")",
    "function": f"let %f = fn () {{ {DRAW} }}; (%f(), %f())",
    "branch": f"let %a = {DRAW}; (if (%turns > 9) {{ %a }} else {{ {DRAW} }}, {DRAW})",
    "size": "%0 = cast(random_uniform(shape=[1], high=50, seed=7), dtype=int32);"
    f" (dyn.zeros(%0, dtype=int8), {DRAW})",
    "loop": f"""let %f = fn (%i: int32, %all: Tensor[(?), float32]) -> Tensor[(?), float32] {{
        if (%i < %turns) {{ %f(%i + 1, concatenate((%all, {DRAW}))) }} else {{ %all }}
      }}; (%f(0, %x), {DRAW})""",
    "counted loop": f"""let %f = fn (%i: int32, %sum: Tensor[(3), float32]) {{
        let %a = {DRAW}; if (%i < 20) {{ %f(%i + 1, %sum + %a) }} else {{ %sum - %a }}
      }}; (%f(0, {DRAW}), {DRAW})""",
    "loop that a draw ends": f"""let %f = fn (%all: Tensor[(?), float32]) -> Tensor[(?), float32] {{
        let %a = {DRAW}; if (max(%a) < 0.97f) {{ %f(concatenate((%all, %a))) }} else {{ %all }}
      }}; (%f(%x), {DRAW})""",
}
ARGS = normal(5), np.int32(4)


def compiled(body, level=0):
    return relaylite.compile(relaylite.parse(f"{MAIN}{body} }}"), opt_level=level)


def drawn(call):
    return run(f"def @main() {{ {call} }}")


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64"])
def test_moments(dtype):
    common = f"shape=[40000], dtype={dtype}, seed=1"
    flat = drawn(f"random_uniform(low=-1, high=5, {common})")
    bell = drawn(f"random_normal(mean=2, scale=3, {common})")
    assert flat.dtype.name == bell.dtype.name == dtype
    assert -1 <= flat.min() < flat.max() <= 5
    for values, deviation, kurtosis in (flat, 3**0.5, 1.8), (bell, 3, 3):
        standard = (values.astype("float64") - 2) / deviation
        moments = [np.mean(standard**power) for power in (1, 2, 3, 4)]
        assert np.allclose(moments, [0, 1, 0, kurtosis], 0.04, 0.04)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("random_normal()", "either this attribute or an operand"),
        ("random_normal(1f, shape=[2])", "either this attribute or an operand"),
        ("random_normal(1)", "dtype: expected floating point"),
        ("random_normal(shape=[-1])", "shape: expected 0 or more"),
        ("random_uniform(1f, seed=-1)", "seed: expected 0 or more"),
        ("random_uniform(1f, high=inf)", "high: expected a finite number"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(relaylite.Error, match=message):
        drawn(call)


@pytest.mark.parametrize("name", ["equal calls", "function", "loop"])
@pytest.mark.parametrize("seed", [", seed=7", ""])
def test_no_value_comes_twice(name, seed):
    executable = compiled(PROGRAMS[name].replace(", seed=7", seed), 1)
    empty = np.zeros(0, "float32")
    rows = np.concatenate(leaves(tuple(executable(empty, ARGS[1]) for _ in range(3)))).reshape(
        -1, 3
    )
    assert len(np.unique(rows, axis=0)) == len(rows)


@pytest.mark.parametrize("level", [1, pytest.param(2, marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", PROGRAMS)
def test_every_level_draws_the_same(name, level):
    reference, executable = compiled(PROGRAMS[name]), compiled(PROGRAMS[name], level)
    for _ in range(3):
        assert_same(executable(*ARGS), reference(*ARGS), 1e-6)


@pytest.mark.parametrize("name", PROGRAMS)
def test_passes_and_printing_keep_every_draw(name):
    for pipeline in "", STANDARD:
        agrees(f"{MAIN}{PROGRAMS[name]} }}", pipeline, *ARGS)


@pytest.mark.slow
@pytest.mark.parametrize("name", PROGRAMS)
def test_each_pass_alone_keeps_every_draw(name):
    text = f"{MAIN}{PROGRAMS[name]} }}"
    for pipeline in *STANDARD.split(","), "lower.loops,lower.hoist", "plan-devices", "lower.fold":
        agrees(text, pipeline, *ARGS)
    agrees(text, "to-mixed-precision", *ARGS, tolerance=1e-2)


def test_seeds_are_apart_and_no_seed_is_any():
    first, second = (drawn(f"random_normal(shape=[8], seed={seed})") for seed in (0, 1))
    unseeded = [drawn("random_normal(shape=[8])") for _ in range(2)]
    assert len(np.unique([first, second, *unseeded], axis=0)) == 4
    _, beside = drawn("(random_normal(shape=[8]), random_normal(shape=[8], seed=1))")
    assert_same(beside, second)


def test_threads_share_out_the_calls_and_a_pickle_starts_again():
    executable = compiled(f"({DRAW}, {DRAW})", 1)
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda _: np.array(executable(*ARGS)).tobytes(), range(40)))
    copy = pickle.loads(pickle.dumps(executable))
    assert sorted(found) == sorted(np.array(copy(*ARGS)).tobytes() for _ in range(40))


def test_the_command_line_seeds_and_verifies(tmp_path):
    file = written(tmp_path, "def @main() { random_normal(shape=[4]) - random_normal(shape=[4]) }")
    flags = [("--seed", "0"), ("--seed", "0", "-O0"), ("--seed", "1"), (), ()]
    shown = [succeed("run", file, "-O1", *words).out for words in flags]
    assert shown[0] == shown[1]
    assert len(set(shown)) == 4
    assert "after fuse-ops the results are identical" in succeed("passes", file, "--verify").err


@pytest.mark.slow
def test_a_seed_holds_in_another_process(tmp_path):
    file = written(tmp_path, f"def @main() {{ {DRAW} }}")
    command = [sys.executable, "-m", "relaylite", "run", file, "-O0"]
    other = subprocess.run(command, capture_output=True, text=True, check=True)
    assert other.stdout == succeed("run", file, "--seed", "3").out
