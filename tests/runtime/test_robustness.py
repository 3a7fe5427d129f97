"""Calls from threads, after fork, and after a call that failed or was interrupted."""

import inspect
import multiprocessing
import os
import signal
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import pytest

import relaylite
from tests.support import LEVELS, assert_same, normal

pytestmark = pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning")
posix = pytest.mark.skipif(os.name != "posix", reason="needs fork and signals")

W = normal(128, 128) / 12
MODEL = """def @main(%x: Tensor[(?, 128), float32], %w: Tensor[(128, 128), float32],
          %order: Tensor[(?, 128), int64]) {
  %0 = nn.relu(nn.dense(%x, %w));
  %1 = gather(%0, %order, axis=1);
  nn.dense(%1, %w) + %x
}"""


@pytest.fixture(params=LEVELS)
def model(request):
    module = relaylite.parse(MODEL)
    return relaylite.compile(module, params={"w": W}, opt_level=request.param, threads=3)


def assert_right(model, seed):
    """Sizes change with the seed, and so does whether the gather is skipped."""
    x = normal([1, 7, 64, 200][seed % 4], 128, seed=seed)
    order = np.arange(128)[:: -1 if seed % 3 else 1]
    expected = np.maximum(x @ W.T, 0)[:, order] @ W.T + x
    assert_same(model(x, np.tile(order, (len(x), 1))), expected, 1e-5)


def test_threads_share_an_executable_from_its_first_call(model):
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(lambda seed: assert_right(model, seed // 4), range(96)))
    finally:
        sys.setswitchinterval(interval)


@posix
def test_a_child_forked_in_the_middle_of_a_call_can_call_too(model):
    x, order, done = normal(200, 128), np.zeros((200, 128), "int64"), threading.Event()
    assert_right(model, 3)

    def keep_calling():
        while not done.is_set():
            model(x, order)

    with ThreadPoolExecutor(1) as pool:
        busy, fork = pool.submit(keep_calling), multiprocessing.get_context("fork")
        children = [fork.Process(target=assert_right, args=(model, seed)) for seed in range(2, 8)]
        for child in children:
            child.start()
        done.set()
    for child in children:
        child.join(60)
        child.kill()
    busy.result()
    assert [child.exitcode for child in children] == [0] * len(children)
    assert_right(model, 3)


def test_a_failure_half_way_leaves_no_trace(model):
    for seed in range(4):
        with pytest.raises(relaylite.Error, match=r"gather.*128") as caught:
            model(normal(7, 128), np.full((7, 128), 128))
        assert caught.value.line == 4
        with pytest.raises(relaylite.Error, match="gather"):
            model(normal(7, 128), np.zeros((8, 128), "int64"))
        assert_right(model, seed)


@pytest.mark.parametrize("level", LEVELS)
def test_an_interrupt_at_any_point_of_a_first_call_leaves_no_trace(level):
    module = relaylite.transform(relaylite.parse(MODEL), "", params={"w": W})
    x, order = normal(7, 128), np.zeros((7, 128), "int64")
    for moment in range(1, 1 << 20, 61):
        exe, left = relaylite.compile(module, opt_level=level), [moment]

        def interrupt(frame, event, argument, left=left):
            # Not within generators: Python drops what is raised while one is being closed.
            left[0] -= event == "call" and not frame.f_code.co_flags & inspect.CO_GENERATOR
            if left[0] == 0:
                raise KeyboardInterrupt

        previous = sys.getprofile()
        try:
            sys.setprofile(interrupt)
            exe(x, order)
            break
        except KeyboardInterrupt:
            pass
        finally:
            sys.setprofile(previous)
        assert_right(exe, 1)
    assert moment > 100


@contextmanager
def stopped_by_ctrl_c(after):
    """Ctrl-C's handler runs after seconds of this process's own time, on a busy machine too."""
    previous = signal.signal(signal.SIGVTALRM, signal.default_int_handler)
    signal.setitimer(signal.ITIMER_VIRTUAL, after)
    try:
        with pytest.raises(KeyboardInterrupt):
            yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, previous)


@posix
@pytest.mark.parametrize("level", LEVELS)
def test_ctrl_c_stops_an_endless_loop(level):
    text = "def @main(%n: int32) -> int32 { if (%n == 0) { 7 } else { @main(%n - 2) } }"
    exe = relaylite.compile(relaylite.parse(text), opt_level=level)
    with stopped_by_ctrl_c(after=0.05):
        exe(1)
    assert exe(4) == 7


@posix
@pytest.mark.parametrize("threads", [1, 3])
def test_ctrl_c_stops_a_run_of_generated_kernels(threads):
    """Left alone, this one call into C would do 10^13 multiplications."""
    x = np.eye(4096, dtype="float32")
    chain = "".join(f"%{i + 1} = nn.dense(%{i}, %x);\n" for i in range(150))
    text = f"def @main(%x: Tensor[(n, n), float32]) {{ %0 = %x;\n{chain} %150 }}"
    exe = relaylite.compile(relaylite.parse(text), threads=threads)
    start = time.process_time()
    with stopped_by_ctrl_c(after=0.3):
        exe(x)
    assert time.process_time() - start < 20, "the interrupt waited for the last kernel"
    assert_same(exe(x[:64, :64]), x[:64, :64])
