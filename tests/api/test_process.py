"""A call into the library leaves the recursion limit and the collector as it found them."""

import gc
import os
import pickle
import subprocess
import sys
import threading
from contextlib import contextmanager

import pytest

import relaylite
from relaylite import limits
from relaylite.cli import main

SMALL = "def @main(%x: float32) { %x * %x }"
USUAL = (1000, True)


def settings():
    return sys.getrecursionlimit(), gc.isenabled()


@pytest.fixture(autouse=True)
def _usual_settings():
    limit = sys.getrecursionlimit()
    sys.setrecursionlimit(USUAL[0])
    yield
    sys.setrecursionlimit(limit)
    gc.enable()


@contextmanager
def another_thread_at_work():
    started, may_end = threading.Event(), threading.Event()

    def work():
        with limits.deep_stack(), limits.collector_paused():
            started.set()
            may_end.wait()

    thread = threading.Thread(target=work)
    thread.start()
    started.wait()
    try:
        yield
    finally:
        may_end.set()
        thread.join()


def test_importing_changes_nothing():
    script = """if True:
        import gc, sys
        before = sys.getrecursionlimit(), gc.isenabled(), gc.get_threshold()
        import relaylite.api, relaylite.cli, relaylite.runtime.runner
        assert before == (sys.getrecursionlimit(), gc.isenabled(), gc.get_threshold())
    """
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize("collects", [True, False])
def test_every_call_restores_them(collects):
    gc.enable() if collects else gc.disable()
    module = relaylite.transform(relaylite.check(relaylite.parse(SMALL)), "fuse-ops")
    relaylite.to_text(module, types=True)
    pickle.loads(pickle.dumps(relaylite.compile(module, opt_level=1)))(2)
    assert main(["passes", "--list"]) == 0
    assert settings() == (USUAL[0], collects)


@pytest.mark.parametrize("text", ["def @main( {", "def @main() { 1 + 1f }"])
def test_an_error_restores_them(text):
    with pytest.raises(relaylite.Error):
        relaylite.compile(relaylite.parse(text))
    assert settings() == USUAL


def test_the_last_thread_to_leave_restores_them():
    with another_thread_at_work():
        relaylite.parse(SMALL)
        assert sys.getrecursionlimit() > USUAL[0]
    assert settings() == USUAL


def test_a_limit_that_the_user_sets_meanwhile_stays():
    with another_thread_at_work():
        sys.setrecursionlimit(50_000)
    assert sys.getrecursionlimit() == 50_000


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning")
def test_a_forked_child_does_not_wait_for_threads_that_it_lacks():
    with another_thread_at_work():
        if not (child := os.fork()):
            os._exit(settings() != USUAL)
    assert os.waitpid(child, 0)[1] == 0


@pytest.mark.parametrize("level", [0, 1])
def test_a_call_has_the_stack_that_its_program_needs(level):
    depth = 990
    pattern = f"{'Cons(_, ' * depth}Nil{')' * depth}"
    text = f"""
        def @list(%n: int32) -> List[int32] {{
          if (%n == 0) {{ Nil }} else {{ Cons(%n, @list(%n - 1)) }}
        }}
        def @main(%n: int32) {{ match (@list(%n)) {{ {pattern} => 1, _ => 0 }} }}
    """
    assert relaylite.compile(relaylite.parse(text), opt_level=level)(depth) == 1
    assert settings() == USUAL


def test_a_warning_names_the_line_of_the_user():
    body = "on_device(%x + %x, virtual_device=VirtualDevice(device_type=7))"
    text = f"def @main(%x: float32) {{ {body} }}"
    with pytest.warns(UserWarning, match="simulated") as caught:
        relaylite.compile(relaylite.parse(text), opt_level=0)
    assert caught[0].filename == __file__
