"""Devices that the machine lacks are simulated: memory spaces of their own, with real copies."""

import numpy as np
import pytest

import relaylite
from relaylite.api import checked_program
from relaylite.interpreter.machine import Machine
from relaylite.ir.devices import HOST, Device
from relaylite.values.session import Session
from relaylite.values.spaces import SimulatedSpace, Space
from tests.support import assert_same, normal

VECTOR = "Tensor[(8), float32]"
HERE, THERE, ELSEWHERE = (f'virtual_device="{name}"' for name in ("cpu", "cuda:98", "cuda:99"))
X = normal(8)


@pytest.fixture
def simulated(build):
    def simulated(text):
        with pytest.warns(UserWarning, match="simulated on the host") as caught:
            exe = build(text)
        # Without a C compiler, -O2 also says that it falls back.
        assert len([w for w in caught if "running at level 1" not in str(w.message)]) == 1
        return exe

    return simulated


def test_copies_are_counted_with_their_bytes(simulated):
    exe = simulated(f"""def @main(%x {{{HERE}}}: {VECTOR}) {{
      %0 = on_device(%x * %x, {THERE});
      %1 = on_device(max(%0), {THERE});
      on_device(-%1, {ELSEWHERE})
    }}""")
    assert_same(exe(X), -(X * X).max())
    assert (exe.stats.copies, exe.stats.copied_bytes) == (2, X.nbytes + 4)


def test_handing_inputs_in_and_results_out_is_no_copy(simulated):
    exe = simulated(f"def @main(%x {{{THERE}}}: {VECTOR}, {THERE}) {{ (%x, -%x) }}")
    same, negated = exe(X)
    assert_same((same, negated), (X, -X))
    assert type(same) is np.ndarray
    assert not np.shares_memory(same, X)
    assert (exe.stats.copies, exe.stats.copied_bytes) == (0, 0)


def test_only_the_copies_that_run_are_counted(simulated):
    exe = simulated(f"""def @main(%n: int32, %x {{{HERE}}}: {VECTOR}, {HERE}) -> {VECTOR} {{
      if (%n == 0) {{ %x }} else {{ @main(%n - 1, on_device(%x + %x, {THERE})) }}
    }}""")
    for turns in (3, 0, 1):
        assert_same(exe(turns, X), X * 2**turns)
        assert (exe.stats.copies, exe.stats.copied_bytes) == (2 * turns, 2 * turns * X.nbytes)


def test_an_operand_in_another_space_fails_as_on_real_hardware():
    """Planning never leaves a copy out, so this gives the evaluator a placement directly."""
    program = checked_program(relaylite.parse(f"def @main(%x: {VECTOR}) {{\n-%x }}"))
    there = SimulatedSpace(Device.parse("cuda:99"))
    machine = Machine(program, lambda _: there, check_sizes=False)
    with pytest.raises(
        relaylite.Error, match="runs on cuda:99, but an operand is on cpu"
    ) as caught:
        machine.call("main", [X], Session())
    assert caught.value.line == 2
    assert_same(Space(HOST).adopt(machine.call("main", [there.adopt(X)], Session())), -X)
