"""Operators that turn out to be no-ops are skipped and counted; their near misses are not."""

import re

import numpy as np
import pytest

import relaylite
from tests.support import assert_same, normal

X, ROW = normal(3, 4), normal(1, 4)
IMAGE = normal(1, 2, 3, 4)
COLUMNS = np.tile(np.arange(4), (3, 1))
NONE = normal(0, 4)


def of(*numbers):
    return np.array(numbers, "int64")


# An expression over %a, %b and %c; operands that make it a no-op; operands that do not.
CASES = [
    ("take(%a, %b, axis=0)", (X, of(0, 1, 2)), (X, of(0, 2, 1))),
    ("take(%a, %b, axis=1)", (X, of(0, 1, 2, 3)), (X, of(0, 1, 2))),
    ("take(%a, %b)", (X, np.arange(12)), (X, np.arange(1, 13))),
    ("take(%a, %b, axis=1)", (X, of([0, 1], [2, 3])), (X, of([0, 2], [1, 3]))),
    ("gather(%a, %b, axis=1)", (X, COLUMNS), (X, COLUMNS[:, ::-1])),
    ("strided_slice(%a, begin=[0], end=[3], strides=[1])", (X,), (X.T,)),
    ("strided_slice(%a, begin=[0], end=[9], strides=[2])", (ROW,), (X,)),
    ("dyn.strided_slice(%a, %b, %c, abs(%c) / %c)", (X, of(0), of(9)), (X, of(9), of(-9))),
    ("slice_like(%a, %b)", (X, X), (X, ROW)),
    ("transpose(%a)", (ROW,), (X,)),
    ("transpose(%a, axes=[1, 2, 0, 3])", (IMAGE,), (normal(2, 2, 3, 4),)),
    ("broadcast_to(%a, shape=[3, 4])", (X,), (ROW,)),
    ("broadcast_to_like(%a, %b)", (X, X), (ROW, X)),
    ("dyn.broadcast_to(%a, %b)", (ROW, of(1, 4)), (ROW, of(3, 4))),
    ("dyn.tile(%a, %b)", (X, of(1, 1)), (X, of(1, 2))),
    ("dyn.nn.pad(%a, %b, 0f)", (X, of([0, 0], [0, 0])), (X, of([1, -1], [0, 0]))),
    ("image.resize2d(%a, size=[3, 4])", (IMAGE,), (normal(1, 2, 4, 3),)),
    ("dyn.image.resize2d(%a, %b, %c)", (IMAGE, of(3, 4), ROW[0]), (IMAGE, of(4, 3), ROW[0])),
    ("concatenate((%a, %b, %c))", (NONE, X, NONE), (NONE, X, ROW)),
    ("scatter_nd(%a, %b, %c)", (X, np.zeros((1, 0), "int64"), NONE), (X, of([1]), ROW)),
    ("scatter_elements(%a, %b, %c)", (X, COLUMNS[:0], NONE), (X, of([0, 1, 2, 0]), ROW)),
]


def compiled(expression, operands, level):
    """Sizes are open, except those that decide a rank."""
    params = []
    for name, array in zip("abc", operands):
        is_open = name == "a" or not expression.startswith("dyn.")
        dims = ["?" if is_open else str(size) for size in array.shape]
        if (name, expression[:10]) == ("b", "scatter_nd"):
            dims[0] = "1"
        params.append(f"%{name}: Tensor[({', '.join(dims)}), {array.dtype}]")
    module = relaylite.parse(f"def @main({', '.join(params)}) {{ {expression} }}")
    return relaylite.compile(module, opt_level=level)


@pytest.mark.parametrize("level", [1, 2])
@pytest.mark.parametrize(
    ("expression", "idle", "busy"), CASES, ids=[re.split(r"\(", case[0])[0] for case in CASES]
)
def test_a_no_op_is_skipped_in_just_those_calls(expression, idle, busy, level):
    exe, reference = compiled(expression, idle, level), compiled(expression, idle, 0)
    launches = set()
    for operands, skipped in [(idle, 1), (busy, 0), (idle, 1), (busy, 0)]:
        result = exe(*operands)
        assert_same(result, reference(*operands), 1e-6)
        assert (exe.stats.skipped, reference.stats.skipped) == (skipped, 0)
        assert not any(np.shares_memory(result, operand) for operand in operands)
        launches.add(exe.stats.kernels + exe.stats.skipped)
    assert len(launches) == 1, "a kernel counts as run or as skipped, never as both"


@pytest.mark.parametrize("level", [1, 2])
def test_a_skipped_operator_leaves_its_operand_to_the_next_kernel(level):
    exe = compiled("nn.dense(take(%a, %b, axis=0), %a)", (X, of(0, 1, 2)), level)
    assert_same(exe(X, of(0, 1, 2)), X @ X.T, 1e-6)
    assert (exe.stats.kernels, exe.stats.skipped) == (1, 1)
    assert_same(exe(X, of(2, 1, 0)), X[::-1] @ X.T, 1e-6)
    assert (exe.stats.kernels, exe.stats.skipped) == (2, 0)


@pytest.mark.parametrize("level", [1, 2])
def test_a_kernel_with_arithmetic_in_it_is_not_skipped(level):
    exe = compiled("take(%a, %b, axis=0) + 1f", (X, of(0, 1, 2)), level)
    assert_same(exe(X, of(0, 1, 2)), X + 1)
    assert (exe.stats.kernels, exe.stats.skipped) == (1, 0)


def test_indices_on_another_device_are_not_inspected():
    with pytest.warns(UserWarning, match="simulated"):
        exe = compiled('on_device(take(%a, %b, axis=0), virtual_device="cuda:99")', (X, of(0)), 1)
    assert_same(exe(X, of(0, 1, 2)), X)
    assert (exe.stats.kernels, exe.stats.skipped) == (1, 0)
