"""Constants in mapped files: their values, their lifetime, and disks that will not take them."""

import gc
import io
import mmap
import os
import pickle
import tempfile
from types import SimpleNamespace

import numpy as np
import pytest

import relaylite
from relaylite.formats.store import Store, let_go
from relaylite.formats.tensors import load_tensors, save_tensors
from relaylite.ir.dtypes import DType
from relaylite.ir.nodes import Constant
from relaylite.ir.traversal import all_bindings
from relaylite.workbench.loading import load_program
from tests.support import assert_same, normal

pytestmark = pytest.mark.usefixtures("stored")

X, W = normal(3, 8), normal(5, 8)
DENSE = """def @main(%x: Tensor[(?, 8), float32], %w: Tensor[(5, 8), float32]) {
  nn.dense(%x, %w)
}"""


def is_mapped(array):
    return isinstance(array.base, mmap.mmap)


def read(store, array):
    file = io.BytesIO(b"head" + array.tobytes() + b"tail")
    file.seek(4)
    found = store.read(file, array.nbytes, DType.of(array), array.shape)
    assert file.read() == b"tail"
    return found


def descriptors():
    gc.collect()
    return len(os.listdir("/dev/fd"))


@pytest.mark.parametrize("keep", [Store.copy, read])
def test_every_dtype_and_layout_keeps_its_values_after_letting_go(keep):
    arrays = [np.arange(3 * 67).reshape(3, 67).astype(dtype.numpy) for dtype in DType]
    arrays += [W.T, W[::2], W.ravel()[::-2], np.broadcast_to(W[0], (9, 8)), W[:0], np.array(2.5)]
    with Store() as store:
        kept = [keep(store, array) for array in arrays]
    for found, array in zip(kept, arrays):
        let_go(found[..., None].T)
        assert (found.dtype, found.shape) == (array.dtype, array.shape)
        assert found.tobytes() == array.tobytes()
        assert found.flags.c_contiguous
        assert not found.flags.writeable
        if array.nbytes >= 64 and array.dtype != bool:
            assert is_mapped(found)
            assert found.ctypes.data % 64 == 0


def test_letting_go_reaches_the_mapping_through_views(monkeypatch):
    advice = []
    monkeypatch.setattr("relaylite.formats.store._Mapping.madvise", advice.append)
    with Store() as store:
        array = store.copy(W)
    let_go(np.ndarray((2,), "float32", array, 8))
    let_go(np.broadcast_to(array.T[1], (2, 5)))
    let_go(array.copy())
    assert advice == [mmap.MADV_DONTNEED] * 2


def test_letting_go_leaves_a_callers_mapping_alone(tmp_path):
    np.save(tmp_path / "w.npy", W)
    private = np.load(tmp_path / "w.npy", mmap_mode="c")
    private[...] = 7
    let_go(private)
    assert (private == 7).all()


def test_small_models_and_small_tensors_stay_in_memory(monkeypatch):
    monkeypatch.setattr("relaylite.formats.store.MOST_BYTES_IN_MEMORY", W.nbytes)
    with Store() as store:
        assert [is_mapped(store.copy(array)) for array in (W, W, W[0])] == [False, True, False]


def test_few_descriptors_are_held_and_only_while_arrays_live(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    before = descriptors()
    with Store() as store:
        arrays = [store.copy(W) for _ in range(500)]
    assert before < descriptors() <= before + 12
    assert not [path for path in tmp_path.rglob("*") if path.is_file()]
    del arrays
    assert descriptors() == before


def block_the_folder(monkeypatch, tmp_path):
    (tmp_path / "file").touch()
    monkeypatch.setattr("platformdirs.user_cache_path", lambda name: tmp_path / "file" / name)


def leave_no_room(monkeypatch, tmp_path):
    monkeypatch.setattr("shutil.disk_usage", lambda folder: SimpleNamespace(free=10))


def fill_the_disk_midway(monkeypatch, tmp_path):
    class Filling(io.FileIO):
        def write(self, data):
            return super().write(data[: 100 - self.tell()])

    monkeypatch.setattr(tempfile, "TemporaryFile", lambda **_: Filling(tmp_path / "file", "w+"))


def forbid_mapping(monkeypatch, tmp_path):
    monkeypatch.setattr(tempfile, "TemporaryFile", lambda **_: io.FileIO(tmp_path / "file", "w"))


@pytest.mark.parametrize("keep", [Store.copy, read])
@pytest.mark.parametrize(
    "spoil", [block_the_folder, leave_no_room, fill_the_disk_midway, forbid_mapping]
)
def test_without_a_file_weights_stay_in_memory(monkeypatch, tmp_path, spoil, keep):
    spoil(monkeypatch, tmp_path)
    with Store() as store:
        for found in (keep(store, W), keep(store, W)):
            assert not is_mapped(found)
            assert_same(found, W)


def test_a_file_that_ends_early_gives_no_array():
    with Store() as store, pytest.raises(ValueError, match="more bytes"):
        store.read(io.BytesIO(W.tobytes()[:-1]), W.nbytes, DType.FLOAT32, W.shape)


@pytest.mark.parametrize("protocol", [4, 5])
def test_bound_parameters_are_copies_that_can_be_pickled(protocol):
    weights = W.copy()
    executable = relaylite.compile(relaylite.parse(DENSE), params={"w": weights}, opt_level=1)
    weights[...] = 0
    assert_same(executable(X), X @ W.T, 1e-5)
    assert_same(pickle.loads(pickle.dumps(executable, protocol))(X[:1]), X[:1] @ W.T, 1e-5)


@pytest.mark.parametrize("suffix", [".npz", ".safetensors", ".params"])
def test_a_command_holds_its_weights_whatever_happens_to_their_file(tmp_path, suffix):
    (tmp_path / "m.rly").write_text(DENSE)
    save_tensors(path := tmp_path / f"w{suffix}", {"w": W})
    program, own = load_program(str(tmp_path / "m.rly"), str(path)), load_tensors(path)["w"]
    path.write_bytes(b"")
    [weights] = [b.expr.value for b in all_bindings(program) if isinstance(b.expr, Constant)]
    assert is_mapped(weights)
    assert_same(own, W)
    own[...] = 0
    let_go(weights)
    assert_same(weights, W)
