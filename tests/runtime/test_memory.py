"""The arena: what shares it, what is written in place, and what a call allocates."""

import gc
import sys
import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import relaylite
from relaylite.ir.dtypes import DType
from relaylite.ir.types import TensorType
from relaylite.planning.memory import ALIGNMENT, place_in_arena
from relaylite.planning.steps import Launch
from relaylite.planning.views import Storage, View
from tests.runtime.poison import poisoned
from tests.support import assert_same, function_of, normal

X = normal(256, 256)
planned = pytest.mark.parametrize("level", [1, 2])


def apart(*expressions):
    """Each expression is a kernel; `%1` is the value of the first, and the last is the result."""
    *inner, last = expressions
    return "".join(f"%{i} = annotation.stop_fusion({e});\n" for i, e in enumerate(inner, 1)) + last


def peak_in_tensors(body, level):
    """The arena's size in multiples of X, having checked the result."""
    module = relaylite.parse(function_of(body, x=X))
    exe = relaylite.compile(module, opt_level=level)
    with poisoned():
        assert_same(exe(X), relaylite.compile(module, opt_level=0)(X), 1e-5)
    return exe.stats.peak_bytes / X.nbytes


@planned
def test_elementwise_kernels_take_the_place_of_an_input_that_dies(level):
    assert peak_in_tensors(apart("%x * 2f", "%1 + %x", "%2 * %2", "-%3", "sum(%4)"), level) == 1


@planned
@pytest.mark.parametrize(
    "steps",
    [
        ("%1 + 1f", "%2 * %1"),
        ("%1 + transpose(%1)", "-%2"),
        ("%1 + reverse(%1, axis=0)", "-%2"),
        ("%1 - strided_slice(%1, begin=[0], end=[1], strides=[1])", "-%2"),
        ("nn.dense(%1, %x)", "-%2"),
    ],
    ids=["still alive", "transposed", "reversed", "broadcast", "read many times"],
)
def test_an_input_is_not_overwritten_while_it_is_needed(steps, level):
    assert peak_in_tensors(apart("%x * 2f", *steps), level) == 2


@planned
def test_reshapes_are_views(level):
    steps = "-%x", "reshape(%1, newshape=[-1])", "expand_dims(%2, axis=0)", "squeeze(%3)", "sum(%4)"
    assert peak_in_tensors(apart(*steps), level) == 1


@planned
def test_a_chain_of_any_length_needs_two_buffers(level):
    steps = [f"nn.dense(%{i}, %x)" for i in range(1, 9)]
    assert peak_in_tensors(apart("%x * 0.5f", *steps), level) == 2


@given(st.lists(st.tuples(st.integers(0, 300), st.integers(0, 6)), max_size=25))
def test_buffers_that_are_alive_together_never_overlap(buffers):
    """Step i writes buffer i, which is last read some steps later."""
    views = [View.whole(Storage.ARENA, TensorType((size,), DType.INT8)) for size, _ in buffers]
    ends = [min(index + life, len(views) - 1) for index, (_, life) in enumerate(buffers)]
    reads = [[view for view, end in zip(views[:i], ends) if end == i] for i in range(len(views))]
    steps = [Launch("kernel", [*read, view], [view]) for read, view in zip(reads, views)]
    size = place_in_arena(steps).nbytes
    for now in range(len(views)):
        tenants = np.zeros(size, int)
        for view in (view for view, end in zip(views[: now + 1], ends) if end >= now):
            assert view.byte_offset % ALIGNMENT == 0
            assert view.byte_offset + view.size <= size
            tenants[view.byte_offset : view.byte_offset + view.size] += 1
        assert tenants.max(initial=0) <= 1


def traced(work):
    """The bytes that Python and NumPy still hold after `work`, and the most that they held."""
    gc.collect()
    tracemalloc.start()
    try:
        work()
        gc.collect()
        return tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()


@pytest.mark.usefixtures("c_compiler")
def test_a_static_model_allocates_only_its_results():
    image, kernel = normal(1, 16, 64, 64), normal(16, 16, 3, 3)
    body = """
      %0 = nn.relu(nn.conv2d(%x, %w, padding=[1, 1]));
      %1 = nn.max_pool2d(nn.conv2d(%0, %w, padding=[1, 1]) + %x, pool_size=[2, 2], strides=[2, 2]);
      %2 = reshape(%1, newshape=[128, 128]);
      nn.softmax(nn.dense(%2, %2) - mean(%2, axis=[0]))"""
    module = relaylite.parse(function_of(body, x=image, w=kernel))
    exe = relaylite.compile(module, params={"w": kernel})
    result = exe(image)
    assert exe.stats.peak_bytes >= 4 * result.nbytes
    assert result.nbytes <= traced(lambda: exe(image))[1] < result.nbytes + 4096


@planned
def test_buffers_grow_and_are_kept(level):
    text = f"def @main(%x: Tensor[(?, 256), float32]) {{ {apart('-%x', 'max(%1)')} }}"
    exe = relaylite.compile(relaylite.parse(text), opt_level=level)
    for rows in (8, 256, 8):
        assert exe(X[:rows]) == -X[:rows].min()
    assert traced(lambda: [exe(X[:rows]) for rows in (200, 8, 256)])[1] < X.nbytes / 4


@pytest.mark.slow
@planned
def test_ten_thousand_calls_with_changing_shapes_leave_nothing_behind(level):
    body = apart("%x * 2f", "take(%1, %rows, axis=0)", "sum(%2)")
    text = f"def @main(%x: Tensor[(?, ?), float32], %rows: Tensor[(?), int64]) {{ {body} }}"
    exe = relaylite.compile(relaylite.parse(text), opt_level=level)

    def call(count):
        """Every tenth call has shapes that no earlier one had."""
        for n in range(count):
            rows, columns = divmod(n // 10, 32) if n % 10 == 0 else (n % 3, 4)
            exe(X[: rows + 1, : columns + 1], np.arange(rows + 1)[:: 1 if n % 4 else -1])

    def objects_after(count):
        call(count)
        gc.collect()
        return sys.getallocatedblocks()

    assert objects_after(2_000) > objects_after(10_000) - 2_000
