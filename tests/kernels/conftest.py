import shutil

import pytest

from relaylite.planning.steps import LibraryStep


@pytest.fixture(autouse=True)
def _needs_a_compiler(c_compiler):
    pass


@pytest.fixture
def only_generated_kernels(monkeypatch):
    """Falling back to NumPy would give right answers, and test nothing."""

    def refuse(step, frame):
        pytest.fail(f"{step.op.name} was left to NumPy")

    monkeypatch.setattr(LibraryStep, "run", refuse)


@pytest.fixture
def use_compiler(monkeypatch):
    def use(command):
        if not shutil.which(name := command.split()[0]):
            pytest.skip(f"{name} is not installed")
        monkeypatch.setenv("CC", command)

    return use
