"""The spellings of attention that `lower.attention` recognises, and those that it has to leave."""

import numpy as np
import pytest

import relaylite
from tests.passes.harness import agrees, applications, operators
from tests.passes.test_open_sizes import assert_same_outcomes, calls, main
from tests.support import assert_same, function_of, normal

ATTENTION = """
  %0 = nn.batch_matmul(reshape({query}, newshape=[-3, -2]), reshape({key}, newshape=[-3, -2]),
                       transpose_b=True);
  let %s = reshape(%0, newshape=[-4, -1, 4, -2]);
  let %p = nn.softmax({scores});
  %1 = nn.batch_matmul(reshape({weights}, newshape=[-3, -2]), reshape({value}, newshape=[-3, -2]));
  reshape(%1, newshape=[-4, -1, 4, -2])"""
GROUPED = "reshape({}, newshape=[0, -3, -2])"
REPEATED = GROUPED.format("repeat(expand_dims(%x, axis=2), repeats=2, axis=2)")


def attention(heads="%x", **parts):
    """`heads` says how keys and values come from `%x`."""
    key, value = (heads.replace("%x", name) for name in ("%k", "%v"))
    usual = {"query": "%q", "key": key, "value": value, "scores": "%s + %m", "weights": "%p"}
    return ATTENTION.format(**usual | parts)


def operands(shared=4, queries=3):
    keys = {name: normal(2, shared, 5, 16, seed=ord(name)) for name in "kv"}
    return {"q": normal(2, 4, queries, 16), **keys, "m": normal(2, 1, queries, 5, seed=1)}


def lowered(body, arrays):
    text = function_of(body, **arrays)
    return agrees(text, "lower.attention,simplify-expr", *arrays.values(), tolerance=1e-5)


def recognised(program):
    [op] = [b.expr.op for b in applications(program) if b.expr.op.name == "lower.attention"]
    return op


@pytest.mark.parametrize(
    ("heads", "shared"),
    [
        (REPEATED, 2),
        (GROUPED.format("broadcast_to(expand_dims(%x, axis=2), shape=[2, 2, 2, 5, 16])"), 2),
        (GROUPED.format("tile(reshape(%x, newshape=[0, 0, 1, 5, 16]), reps=[2, 1, 1])"), 2),
        ("repeat(%x, repeats=2, axis=1)", 2),
        ("transpose(repeat(transpose(%x), repeats=2, axis=2))", 2),
        ("broadcast_to(%x, shape=[2, 4, 5, 16])", 1),
    ],
)
def test_shared_heads_are_read_where_they_lie(heads, shared):
    program = lowered(attention(heads), operands(shared))
    assert recognised(program).repeats == 4 // shared
    assert not {"repeat", "tile", "broadcast_to", "lower.split_heads"} & {*operators(program)}


@pytest.mark.parametrize(
    "parts",
    [
        {"heads": "tile(%x, reps=[2, 1, 1])"},
        {"heads": GROUPED.format("repeat(expand_dims(%x, axis=1), repeats=2, axis=1)")},
        {"heads": REPEATED, "value": "concatenate((%v, -%v), axis=1)"},
    ],
)
def test_heads_that_are_not_shared_in_runs_stay_repeated(parts):
    assert recognised(lowered(attention(**parts), operands(2))).repeats == 1


def test_the_scales_of_query_key_and_scores_become_one():
    key = f"{REPEATED.replace('%x', '%k')} / 4.0"
    body = attention(REPEATED, query="0.5 * %q", key=key, scores="%s * 2.0 + %m")
    program = lowered(body, operands(2))
    assert recognised(program).scale == 0.25
    assert {*operators(program)} == {"transpose", "lower.attention"}


@pytest.mark.usefixtures("c_compiler")
@pytest.mark.parametrize("queries", [1, 9])
@pytest.mark.parametrize(
    "parts",
    [
        {"scores": "where(%m > 0.0, %s, -1e9)"},
        {"scores": "where(%m > 0.0, log(0.0), %s / 4.0)"},
        {"scores": "where(%m > 0.0, %s, -3.0) + %m"},
        {"scores": "where(%m < -1.0, -2.0, where(%m < 0.5, %m + %s, -3.0))"},
        {"scores": "%s + log(nn.relu(%m - 1.0))", "weights": "where(isnan(%p), 0.0, %p)"},
    ],
)
def test_masks_treat_hidden_keys_as_written(parts, queries):
    arrays = operands(queries=queries)
    arrays["k"][0, 1, 2], arrays["k"][1, 2, 4], arrays["m"][1, 0, 0] = np.nan, np.inf, -1
    recognised(lowered(body := attention(**parts), arrays))
    module = relaylite.parse(function_of(body, **arrays))
    assert_same(*[relaylite.compile(module, opt_level=level)(arrays) for level in (2, 0)], 1e-5)


@pytest.mark.parametrize(
    "parts",
    [
        {"scores": "%s + %m + %m"},
        {"scores": "(%s + %m) * 2.0"},
        {"scores": "where(%s > 0.0, %s, %m)"},
        {"weights": "where(isnan(%p), 1.0, %p)"},
    ],
)
def test_other_work_on_the_scores_is_left_alone(parts):
    assert "lower.attention" not in operators(lowered(attention(**parts), operands()))


@pytest.mark.usefixtures("c_compiler")
@pytest.mark.parametrize(
    ("heads", "shared"), [("%x", "4"), (REPEATED, "2"), ("repeat(%x, repeats=4, axis=1)", "1")]
)
@pytest.mark.parametrize(
    ("shapes", "choices"),
    [
        (("a432", "bh52", "ch52", "d135"), dict.fromkeys("abcd", (0, 1, 2))),
        (("24a2", "2hb2", "2hc2", "11de"), dict.fromkeys("abcde", (1, 3))),
    ],
)
def test_open_sizes_broadcast_and_fail_as_written(heads, shared, shapes, choices):
    shapes = {name: shape.replace("h", shared) for name, shape in zip("qkvm", shapes)}
    module = main(attention(heads, scores="where(%m > 0.0, %s, -2.0)"), **shapes)
    assert "lower.attention(" in str(relaylite.transform(module, "lower.attention"))
    levels = [relaylite.compile(module, opt_level=level) for level in (2, 0)]
    assert_same_outcomes(*levels, calls(shapes, **choices))


UNSPLIT = """
  let %p = nn.softmax(nn.batch_matmul(reshape(%q, newshape=[-3, -2]), {}, transpose_b=True));
  nn.batch_matmul(%p, {})"""


def test_scores_that_are_never_split_take_their_heads_from_the_query():
    merged = [f"reshape(%{name}, newshape=[-3, -2])" for name in "kv"]
    program = lowered(UNSPLIT.format(*merged), operands())
    assert recognised(program).heads == 4
    assert "lower.split_heads" not in operators(program)


@pytest.mark.usefixtures("c_compiler")
@pytest.mark.parametrize("heads", "12")
def test_open_stacks_beside_a_query_with_heads_broadcast_and_fail_as_written(heads):
    shapes = {"q": f"a{heads}32", "k": "b52", "v": "c52"}
    module = main(UNSPLIT.format("%k", "%v"), **shapes)
    assert "lower.attention(" in str(relaylite.transform(module, "lower.attention"))
    levels = [relaylite.compile(module, opt_level=level) for level in (2, 0)]
    assert_same_outcomes(*levels, calls(shapes, a=range(3), b=range(5), c=range(5)))
