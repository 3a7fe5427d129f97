"""A model as a .so, and `load_library`."""

import gc
import os
import platform
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import relaylite
from relaylite.standalone import loading
from tests.support import assert_same, normal

TEXT = """def @main(%x: Tensor[(n, 4), float32], %p: (Tensor[(2), int32], Tensor[(n), float32])) {
  (take(%x, %p.0, axis=0, mode="fast"),
   (reshape(%x + expand_dims(%p.1, axis=1), newshape=[-1, 8]),))
}"""
PICKS = np.int32([1, 0])


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    if not shutil.which("cc"):
        pytest.skip("there is no C compiler")
    path = tmp_path_factory.mktemp("library") / "model.so"
    relaylite.build(relaylite.parse(TEXT), path, max_sizes={"n": 50_000})
    return path


def arguments(n):
    return normal(4, n).T, (PICKS, normal(n, seed=1))


def assert_right(library, n):
    x, (_, y) = given = arguments(n)
    assert_same(library(*given), (x[PICKS], ((x + y[:, None]).reshape(-1, 8),)))


def test_it_is_called_as_an_executable_is(path):
    library = relaylite.load_library(path, threads=3)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda n: assert_right(library, n), [2, 50_000, 6, 30_000] * 3))
    rows = [[1, 2, 3, 4], [5, 6, 7, 8]]
    assert library({"x": rows, "p": ([1, 1], [0, 0])})[0].tolist() == [rows[1]] * 2
    assert library(rows, p=([0, -1], [0, 0]))[0].tolist() == rows


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ((normal(2, 4),), "no value for %p"),
        ((np.ones((2, 4)), (PICKS, normal(2))), "input %x: expected dtype float32, found float64"),
        ((normal(2, 4), (PICKS, normal(4))), "but n is already 2"),
        (arguments(50_002), "the size n is 50002, but the library was built for up to 50000"),
        (arguments(3), "the program does not take n = 3"),
        ((normal(2, 4), ([0, 2], normal(2))), "an index is out of range"),
    ],
)
def test_wrong_inputs_leave_it_usable(path, given, message):
    library = relaylite.load_library(path)
    with pytest.raises(relaylite.Error, match=message):
        library(*given)
    assert_right(library, 4)


def test_loading_needs_no_compiler_parser_or_pass(path):
    script = f"""if True:
        import sys, relaylite
        print(relaylite.load_library({str(path)!r})([[1] * 4] * 2, ([0, 0], [1, 1]))[1][0].sum())
        print(*sys.modules)"""
    command, bare = [sys.executable, "-c", script], os.environ | {"PATH": "", "CC": "none"}
    total, *modules = subprocess.check_output(command, env=bare, text=True).split()
    assert total == "16.0"
    assert not {"onnx", "lark", "relaylite.passes", "relaylite.planning"} & set(modules)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda data: b"", "not a library that `relaylite build` made"),
        (lambda data: data[: len(data) // 2], "not a library that `relaylite build` made"),
        (lambda data: Path(np._core._multiarray_umath.__file__).read_bytes(), "not a library"),
        (lambda data: data[:5000] + bytes([data[5000] ^ 1]) + data[5001:], "is damaged"),
        (lambda data: data[8:], "is damaged"),
    ],
)
def test_a_file_that_is_not_ours_is_never_loaded(path, change, message, tmp_path):
    (other := tmp_path / "other.so").write_bytes(change(path.read_bytes()))
    with pytest.raises(relaylite.Error, match=message):
        relaylite.load_library(other)


def test_another_cpu_is_refused(path, monkeypatch):
    if platform.machine() == "x86_64" and loading.has_feature("AVX2"):
        monkeypatch.setattr(loading, "has_feature", lambda name: name != "AVX2")
        with pytest.raises(relaylite.Error, match="this CPU lacks AVX2"):
            relaylite.load_library(path)
    monkeypatch.setattr(platform, "machine", lambda: "riscv64")
    with pytest.raises(relaylite.Error, match="but this CPU is riscv64"):
        relaylite.load_library(path)


def test_a_compiler_for_another_cpu_is_refused(path):
    other = "aarch64" if platform.machine() == "x86_64" else "x86-64-v3"
    with pytest.raises(relaylite.Error, match="set CC to one for"):
        relaylite.build(relaylite.parse("def @main() { 1 }"), path.with_name("a.so"), cpu=other)


def test_a_rebuilt_file_is_loaded_anew_and_the_old_one_lives_on(path, tmp_path):
    old = relaylite.load_library(copy := shutil.copy(path, tmp_path))
    relaylite.build(relaylite.parse("def @main() { 7 }"), copy, cpu="generic")
    assert relaylite.load_library(copy)() == 7
    assert_right(old, 2)


@pytest.mark.skipif(not os.path.isdir("/proc/self/task"), reason="needs /proc")
def test_a_library_that_is_dropped_is_unloaded_with_its_threads(path, tmp_path):
    library = relaylite.load_library(copy := shutil.copy(path, tmp_path), threads=3)
    before = set(os.listdir("/proc/self/task"))
    assert_right(library, 50_000)
    assert len(set(os.listdir("/proc/self/task")) - before) == 2
    del library
    gc.collect()
    assert str(copy) not in Path("/proc/self/maps").read_text()
