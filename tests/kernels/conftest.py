import shutil

import pytest

from relaylite.planning.steps import ArrayCode
from relaylite.runtime.linking import Linker


@pytest.fixture(autouse=True)
def _needs_a_compiler(c_compiler):
    pass


@pytest.fixture
def only_generated_kernels(monkeypatch):
    """Falling back to NumPy would give right answers, and test nothing."""

    def action(linker, step):
        if isinstance(step, ArrayCode) and step.writes:  # one that writes nothing names a fault
            pytest.fail(f"{step.op.name} was left to NumPy")
        return usual(linker, step)

    usual = Linker.action
    monkeypatch.setattr(Linker, "action", action)


@pytest.fixture
def use_compiler(monkeypatch):
    def use(command):
        if not shutil.which(name := command.split()[0]):
            pytest.skip(f"{name} is not installed")
        monkeypatch.setenv("CC", command)

    return use
