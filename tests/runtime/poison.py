"""Running a plan so that a read of freed memory shows in the results."""

from contextlib import contextmanager

import pytest
from relaylite.runtime.backend import Backend
from relaylite.targets.cpu.backend import CpuBackend

from relaylite.planning.memory import tenancies

POISON = 0xFF  # NaN in every float dtype, and -1 in every signed integer


def _poison(buffers):
    def action(frame):
        for buffer in buffers:
            frame.bases[0][buffer.offset : buffer.offset + buffer.nbytes] = POISON

    return action


def _poisoning(link):
    def link_one_by_one(backend, steps, slot_count):
        lives = tenancies(steps)
        actions = [_poison([life.buffers[0] for life in lives])]
        for index, step in enumerate(steps):
            actions += link(backend, [step], slot_count)
            actions.append(_poison([life.buffers[0] for life in lives if life.last == index]))
        return actions

    return link_one_by_one


@contextmanager
def poisoned():
    """Plans made in here overwrite each buffer before its first step and after its last."""
    with pytest.MonkeyPatch.context() as patch:
        for backend in (Backend, CpuBackend):
            patch.setattr(backend, "link", _poisoning(backend.link))
        yield
