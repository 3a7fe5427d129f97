"""Compiled kernels on disk, and machines where they cannot be kept or cannot be built."""

import os
import shlex
import shutil
import stat
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import numpy as np
import pytest

import relaylite
from relaylite.runtime import toolchain
from relaylite.runtime.cache import KernelCache
from relaylite.runtime.executor import Unavailable
from relaylite.runtime.toolchain import Toolchain, Unit
from tests.support import run

COMPILER = next(filter(None, map(shutil.which, ["cc", "gcc", "clang"])), None)
pytestmark = [
    pytest.mark.skipif(os.name != "posix" or not COMPILER, reason="needs a C compiler"),
    pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning"),
]


class Machine:
    """A cache of its own, and a compiler that counts its runs."""

    def __init__(self, folder, monkeypatch):
        self._patch, self._log, self.compiler = monkeypatch, folder / "runs", folder / "cc"
        self._log.touch()
        self.compiler.write_text(
            f'#!/bin/sh\necho >> {shlex.quote(str(self._log))}\nexec {COMPILER} "$@"\n'
        )
        self.compiler.chmod(0o700)
        self.home = folder / "cache" / "relaylite"
        monkeypatch.setenv("CC", shlex.quote(str(self.compiler)))
        monkeypatch.setattr("platformdirs.user_cache_path", lambda _: self.home)

    @property
    def compilations(self):
        return len(self._log.read_text())

    def entries(self):
        return list(self.home.glob("kernels/*"))

    def load(self, number=7):
        """As a new process would."""
        self._patch.setattr(toolchain, "_LOADED", {})
        assert answer(number) == number


def answer(number):
    source = f'__attribute__((visibility("default"))) int answer(void) {{ return {number}; }}'
    return Toolchain().load([Unit(source, contracts=False)])[0].answer()


@pytest.fixture
def machine(tmp_path, monkeypatch):
    return Machine(tmp_path, monkeypatch)


def test_the_key_is_the_source_the_compiler_and_the_processor(machine, monkeypatch):
    changes = [
        lambda: None,
        lambda: monkeypatch.setenv("CC", os.environ["CC"] + " -O1"),
        lambda: machine.compiler.write_text(machine.compiler.read_text() + "# upgraded\n"),
        lambda: monkeypatch.setattr(toolchain, "_processor", lambda: "another"),
    ]
    for count, change in enumerate(changes, 1):
        change()
        machine.load()
        machine.load()
        assert machine.compilations == count
    machine.load(8)
    assert machine.compilations == len(machine.entries()) == 5


def test_only_the_user_can_reach_the_cache(machine):
    umask = os.umask(0)
    try:
        machine.load()
    finally:
        os.umask(umask)
    assert stat.S_IMODE((machine.home / "kernels").stat().st_mode) == 0o700


@pytest.mark.parametrize("fault", ["others may write", "another owner"])
def test_a_cache_that_is_not_private_is_neither_read_nor_written(tmp_path, monkeypatch, fault):
    KernelCache(folder := tmp_path / "kernels").put("old", b"code")
    if fault == "others may write":
        folder.chmod(0o777)
    else:
        monkeypatch.setattr(os, "getuid", lambda: folder.stat().st_uid + 1)
    cache = KernelCache(folder)
    cache.put("new", b"code")
    assert cache.get("old") is None
    assert len(list(folder.iterdir())) == 1


@pytest.mark.parametrize(
    "damage",
    [
        lambda entry, other: b"",
        lambda entry, other: entry[: len(entry) // 2],
        lambda entry, other: entry[:999] + bytes([entry[999] ^ 1]) + entry[1000:],
        lambda entry, other: other,
    ],
    ids=["empty", "cut short", "one bit", "another's content"],
)
def test_a_damaged_entry_is_rebuilt(machine, damage):
    machine.load(7)
    machine.load(8)
    entry, other = machine.entries()
    entry.write_bytes(damage(entry.read_bytes(), other.read_bytes()))
    for number in (7, 8, 7, 8):
        machine.load(number)
    assert machine.compilations == 3


def test_the_least_recently_used_entries_make_room(tmp_path):
    cache = KernelCache(tmp_path / "kernels", max_bytes=3500)
    for age, key in enumerate("abc"):
        cache.put(key, bytes(1000))
        os.utime(cache.directory / f"{key}.so", (age, age))
    assert cache.get("a")
    cache.put("d", bytes(1000))
    assert [key for key in "abcd" if cache.get(key)] == ["a", "c", "d"]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("fault", ["no folder", "full disk"])
def test_an_unwritable_cache_only_costs_time(machine, monkeypatch, fault):
    def refuse(*_):
        raise OSError("No space left on device")

    if fault == "no folder":
        machine.home.parent.write_text("a file, where the folder should be")
    else:
        monkeypatch.setattr(os, "replace", refuse)
    machine.load()
    machine.load()
    assert (machine.compilations, machine.entries()) == (2, [])


def test_processes_may_fill_the_cache_at_once(machine):
    with ProcessPoolExecutor(4, get_context("fork")) as pool:
        assert list(pool.map(answer, [1, 1, 1, 1, 2, 2, 2, 2])) == [1, 1, 1, 1, 2, 2, 2, 2]
    compilations = machine.compilations
    machine.load(1)
    machine.load(2)
    assert (machine.compilations, len(machine.entries())) == (compilations, 2)


def churn(folder):
    """The entries that were found, of those that several processes write, read and evict."""
    cache, found = KernelCache(folder, max_bytes=250_000), set()
    for turn in range(40):
        cache.put(f"key{turn % 4}", bytes([turn % 4]) * 100_000)
        found.add((turn % 3, cache.get(f"key{turn % 3}")))
    return {(key, content) for key, content in found if content}


def test_no_process_sees_half_an_entry(tmp_path):
    with ProcessPoolExecutor(3, get_context("fork")) as pool:
        found = set().union(*pool.map(churn, [tmp_path / "kernels"] * 3))
    assert found
    assert all(content == bytes([key]) * 100_000 for key, content in found)


@pytest.mark.parametrize(
    ("compiler", "reason"),
    [("", "no C compiler"), ("absent-cc", "absent-cc was not found"), ("false", "false failed")],
)
def test_no_compiler_means_level_1_and_one_warning(machine, monkeypatch, compiler, reason):
    monkeypatch.setenv("CC", compiler)
    if not compiler:
        monkeypatch.setenv("PATH", "")
    text = "def @main(%x: Tensor[(?), float32]) { sum(%x * %x) }"
    with pytest.warns(UserWarning, match=f"{reason}.*running at level 1") as caught:
        exe = relaylite.compile(relaylite.parse(text))
    assert [warning.filename for warning in caught] == [__file__]
    assert exe(np.arange(4, dtype="float32")) == 14


@pytest.mark.filterwarnings("error")
def test_a_warm_cache_needs_no_compiler(machine, monkeypatch):
    monkeypatch.delenv("CC")
    machine.load(7)
    monkeypatch.setenv("PATH", "")
    machine.load(7)
    with pytest.raises(Unavailable, match="no C compiler"):
        machine.load(8)
    monkeypatch.setattr(toolchain, "_processor", lambda: "another")
    with pytest.raises(Unavailable, match="no C compiler"):
        machine.load(7)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("level", [0, 1])
def test_the_lower_levels_need_no_compiler(machine, level):
    assert run("def @main(%x: float32) { %x * %x + %x }", 3, level=level) == 12
    assert machine.compilations == 0
