"""Tensor files: what we write, what others write, and what is damaged."""

import io
import os
import random
import struct
import zipfile

import numpy as np
import pytest

from relaylite.errors import Error
from relaylite.formats.files import write_atomically
from relaylite.formats.tensors import load_array, load_tensors, save_tensors
from relaylite.ir.dtypes import DType

SUFFIXES = [".npz", ".safetensors", ".params"]
PARAMS = (
    struct.pack("<QQQQ", 0xF7E58D4F05049CB7, 0, 1, 3)
    + b"w.0"
    + struct.pack("<QQQiiiBBH", 1, 0xDD5E40F096B4A13F, 0, 1, 0, 2, 2, 32, 1)
    + struct.pack("<qqq2f", 1, 2, 8, 1.5, -2)
)


def npy(array):
    buffer = io.BytesIO()
    np.save(buffer, array)
    return buffer.getvalue()


def npz(data, name="w.npy"):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr(name, data)
    return buffer.getvalue()


def stating(size, archive):
    """The archive with another unpacked size in its directory."""
    at = archive.index(b"PK\1\2") + 24
    return archive[:at] + struct.pack("<I", size) + archive[at + 4 :]


def safetensors(shape):
    header = b'{"w":{"dtype":"F32","shape":[%d],"data_offsets":[0,%d]}}' % (shape, 4 * shape)
    return struct.pack("<Q", len(header)) + header + bytes(4)


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_every_dtype_and_shape_survives(tmp_path, suffix):
    tensors = {f"a/{d}:0": np.arange(6).reshape(2, 3).astype(d.numpy).T for d in DType}
    tensors |= {"file": np.array(2.5), "é": np.zeros((0, 3), "int8"), "flag": np.array(True)}
    save_tensors(tmp_path / f"t{suffix}", tensors)
    found = load_tensors((tmp_path / f"t{suffix}").rename(tmp_path / "no suffix"))
    assert found.keys() == tensors.keys()
    for name, array in tensors.items():
        assert (found[name].dtype, found[name].shape) == (array.dtype, array.shape)
        assert found[name].tobytes() == array.tobytes()
        assert found[name].flags.writeable


def test_params_are_in_tvms_layout(tmp_path):
    save_tensors(tmp_path / "w.params", {"w.0": np.array([[1.5, -2]], "float32")})
    assert (tmp_path / "w.params").read_bytes() == PARAMS


def test_numpys_own_files(tmp_path):
    array = np.asfortranarray(np.arange(6, dtype=">i4").reshape(2, 3))
    np.save(tmp_path / "a.npy", array)
    np.savez_compressed(tmp_path / "a.npz", a=array)
    for found in (load_array(tmp_path / "a.npy"), load_tensors(tmp_path / "a.npz")["a"]):
        assert (found.dtype, found.tolist()) == (np.dtype("=i4"), [[0, 1, 2], [3, 4, 5]])
    save_tensors(tmp_path / "b.npz", {"out.0": array})
    with np.load(tmp_path / "b.npz") as archive:
        assert archive["out.0"].tolist() == array.tolist()


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "expected an .npz, .safetensors or TVM .params file"),
        (npy(np.ones(2)), "has no name"),
        (PARAMS[:-1], "expected 8 more bytes, found 7"),
        (PARAMS + b"\0", "follow the last tensor"),
        (PARAMS[:16] + struct.pack("<Q", 2**60) + PARAMS[24:], "more bytes"),
        (PARAMS[:-32] + struct.pack("<q", 2**40) + PARAMS[-24:], "cannot take 8 bytes"),
        (npz(npy(np.array([print], object))), "never unpickled"),
        (npz(npy(np.ones(1)).replace(b"(1,), }" + b" " * 12, b"(1000000000000,), }")), "cannot"),
        (stating(2**32 - 2, npz(npy(np.ones(1)))), "would unpack to"),
        (npz(b"", "archive/data.pkl"), "expected an archive of .npy files"),
        (npz(npy(np.ones(9)))[:-30], "not a zip file"),
        (safetensors(2**40), "deserializing"),
    ],
    ids=range(12),
)
def test_damage_is_refused(tmp_path, data, message):
    (tmp_path / "bad").write_bytes(data)
    with pytest.raises(Error, match=f"cannot read .*bad: .*{message}"):
        load_tensors(tmp_path / "bad")


@pytest.mark.parametrize("data", [PARAMS, npz(npy(np.ones(1))), safetensors(1), npy(np.ones(1))])
def test_a_changed_byte_gives_tensors_or_an_error(tmp_path, data):
    rng, refused = random.Random(0), 0
    load = load_array if data.startswith(b"\x93") else load_tensors
    for at in range(len(data)):
        (tmp_path / "bad").write_bytes(data[:at] + rng.randbytes(1) + data[at + 1 :])
        try:
            load(tmp_path / "bad")
        except Error:
            refused += 1
    assert refused > len(data) / 3


def test_writing_keeps_links_and_permissions_and_leaves_no_draft(tmp_path):
    target, link = tmp_path / "target", tmp_path / "link"
    target.write_bytes(b"old")
    target.chmod(0o640)
    link.symlink_to(target)
    write_atomically(link, b"new")
    assert (target.read_bytes(), target.stat().st_mode & 0o777) == (b"new", 0o640)
    with pytest.raises(Error, match="cannot write"):
        write_atomically(tmp_path / "absent" / "file", b"")
    assert sorted(tmp_path.iterdir()) == [link, target]


@pytest.mark.filterwarnings("error")
def test_npy_files_of_other_versions_and_of_python_2(tmp_path):
    array, newest = np.arange(6.0).reshape(2, 3), io.BytesIO()
    np.lib.format.write_array(newest, array, version=(3, 0))
    oldest = npy(array).replace(b"(2, 3), }  ", b"(2L, 3L), }")
    for data in (newest.getvalue(), oldest):
        (tmp_path / "x.npy").write_bytes(data)
        assert load_array(tmp_path / "x.npy").tolist() == array.tolist()


def test_an_archive_that_was_zipped_on_a_mac(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.npz", "w") as archive:
        archive.writestr("x.npy", npy(np.arange(2)))
        archive.writestr("__MACOSX/._x.npy", b"\0\5\26\7")
        archive.writestr(".DS_Store", b"\0")
    assert {k: v.tolist() for k, v in load_tensors(tmp_path / "a.npz").items()} == {"x": [0, 1]}


@pytest.mark.parametrize(
    ("data", "found"),
    [
        (b"", "an empty file"),
        (b"version https://git-lfs.github.com/spec/v1\n", "a Git LFS pointer"),
        (b"\n<!DOCTYPE html>", "a web page"),
        (b"\x1f\x8b\x08", "a gzip file"),
        (b"\x80\x04\x95", "a pickle"),
    ],
)
@pytest.mark.parametrize("load", [load_array, load_tensors])
def test_a_file_of_another_kind_is_named(tmp_path, load, data, found):
    (tmp_path / "other").write_bytes(data)
    with pytest.raises(Error, match=f"found {found}"):
        load(tmp_path / "other")


def test_an_archive_member_with_no_name(tmp_path):
    (tmp_path / "a.npz").write_bytes(npz(npy(np.ones(1)), "x.npy").replace(b"x.npy", b"\0.npy"))
    with pytest.raises(Error, match="expected an archive"):
        load_tensors(tmp_path / "a.npz")


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_tensors_from_a_pipe(tmp_path, suffix):
    save_tensors(tmp_path / f"t{suffix}", {"w": np.arange(3)})
    reader, writer = os.pipe()
    with open(reader, "rb"):
        with open(writer, "wb") as pipe:
            pipe.write((tmp_path / f"t{suffix}").read_bytes())
        assert load_tensors(f"/dev/fd/{reader}")["w"].tolist() == [0, 1, 2]


@pytest.mark.parametrize("data", [PARAMS, npz(npy(np.ones(1))), safetensors(1)], ids=range(3))
def test_a_file_that_is_cut_anywhere_is_refused(tmp_path, data):
    for size in range(len(data)):
        (tmp_path / "cut").write_bytes(data[:size])
        with pytest.raises(Error, match="cannot read"):
            load_tensors(tmp_path / "cut")
