"""Keeps a test run away from the user's kernel cache, and Hypothesis's files out of the tree."""

import tempfile
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings
from hypothesis.configuration import set_hypothesis_home_dir

from relaylite.ops.registry import ADDED, operators
from relaylite.passes.pipeline import passes
from relaylite.runtime.executor import Unavailable
from relaylite.runtime.toolchain import Toolchain

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=[*HealthCheck]
)
settings.register_profile(
    "search", settings.get_profile("seeded"), derandomize=False, max_examples=5000
)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--kernel-cache", metavar="DIR", help="keep compiled kernels for later runs")


def pytest_configure(config):
    scratch = tempfile.TemporaryDirectory(prefix="relaylite-tests-")
    config.add_cleanup(scratch.cleanup)
    set_hypothesis_home_dir(Path(scratch.name, "hypothesis"))
    if hasattr(config, "workerinput"):  # pytest-xdist's workers inherit the cache that is set below
        return
    # In the environment, so that the processes that tests start share the cache too.
    patch = pytest.MonkeyPatch()
    config.add_cleanup(patch.undo)
    cache = config.getoption("--kernel-cache", None) or Path(scratch.name, "cache")
    patch.setenv("XDG_CACHE_HOME", str(Path(cache).resolve()))


@pytest.fixture
def c_compiler():
    """Skips a test of generated kernels where they cannot be built."""
    try:
        Toolchain().compiler()
    except Unavailable as reason:
        pytest.skip(str(reason))


@pytest.fixture
def registry():
    """Forgets the operators and the passes that a test registers."""
    tables = [(table, dict(table)) for table in (operators(), ADDED, passes())]
    yield
    for table, known in tables:
        table.clear()
        table.update(known)


@pytest.fixture
def stored(monkeypatch):
    """Has tensors of 64 bytes or more kept in files, as a large model's are."""
    monkeypatch.setattr("relaylite.formats.store.LEAST_STORED_BYTES", 64)
    monkeypatch.setattr("relaylite.formats.store.MOST_BYTES_IN_MEMORY", 0)
    monkeypatch.setattr("relaylite.formats.store._SPARE_DISK_BYTES", 0)
    monkeypatch.setattr("relaylite.formats.store._PIECE_BYTES", 48)
