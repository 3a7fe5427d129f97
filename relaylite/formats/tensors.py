"""Tensor files: NumPy's .npy and .npz, .safetensors, and TVM's .params.

A file's kind is told from its first bytes. Every size in it is checked against the bytes that are
really there before anything is allocated, and nothing is unpickled.
"""

import io
import json
import math
import os
import re
import warnings
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from tokenize import TokenError
from typing import IO, Any, cast

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from relaylite.errors import Error
from relaylite.formats.files import (
    FilePath,
    is_tar,
    most_unpacked,
    reading,
    write_atomically,
    writing,
)
from relaylite.formats.records import PARAMS_MAGIC, encode_params, read_params
from relaylite.formats.store import ArrayReader, read_array
from relaylite.ir.dtypes import DType, plain_bools
from relaylite.limits import MAX_FILE_BYTES, MAX_TENSOR_BYTES

_SAFETENSORS_DTYPES = {
    "BOOL": DType.BOOL,
    "BF16": DType.BFLOAT16,
    **{f"I{bits}": DType(f"int{bits}") for bits in (8, 16, 32, 64)},
    **{f"U{bits}": DType(f"uint{bits}") for bits in (8, 16, 32, 64)},
    **{f"F{bits}": DType(f"float{bits}") for bits in (16, 32, 64)},
}
_NPY_HEADERS = {
    (1, 0): npy.read_array_header_1_0,
    (2, 0): npy.read_array_header_2_0,
    (3, 0): npy.read_array_header_2_0,  # it differs only in the names of a record's fields
}
# Folders, and what macOS adds to an archive that is made by hand.
_NOT_AN_ARRAY = re.compile(r"/$|^__MACOSX/|(^|/)\.DS_Store$")
# What people hold by mistake, by its first bytes.
_LOOKALIKES = {
    rb"\Z": "an empty file",
    rb"version https://git-lfs": "a Git LFS pointer; `git lfs pull` fetches the real file",
    rb"(?i)\s*<(!doctype|html)": "a web page, as a failed download leaves",
    rb"\x1f\x8b": "a gzip file; unpack it first",
    rb"\x80[\x02-\x05]": "a pickle, which is never loaded",
    rb"PK\x03\x04": "a zip archive, such as an .npz file of named arrays",
    rb"\x89PNG|\xff\xd8\xff|GIF8|BM.{4}\0{4}|RIFF.{4}WEBP|II\*\0|MM\0\*|P[1-6]\s": (
        "a picture; decode, scale and normalise it as the model expects, and save that with "
        "numpy.save"
    ),
    # Printable characters around a separator or a digit, also after a byte order mark.
    rb"\xff\xfe|(?=.*[0-9,;\t])[^\0-\x08\x0e-\x1f]+\Z": (
        "text, such as CSV; read it with numpy.loadtxt, and save the array with numpy.save"
    ),
}
# A name with any other suffix, or none, gets an .npz archive.
_OTHER_SUFFIXES = {
    *(".npy", ".csv", ".tsv", ".txt", ".json", ".jsonl", ".yaml", ".yml", ".xml", ".html", ".md"),
    *(".xls", ".xlsx", ".parquet", ".mat", ".h5", ".hdf5", ".pkl", ".pickle", ".pt", ".pth"),
    *(".png", ".jpg", ".jpeg", ".bmp", ".gif", ".tif", ".tiff", ".svg", ".pdf", ".wav"),
    *(".raw", ".pb", ".onnx", ".tflite", ".gguf", ".rly", ".gz", ".tar", ".c", ".h"),
}
_HEAD_BYTES = 32
_TAR_HEAD_BYTES = 512
_LONGEST_MEMBER_NAME = 16_000  # characters, of up to four bytes
_DAMAGE = (ValueError, EOFError, OverflowError, zipfile.BadZipFile, zlib.error, RuntimeError)


def load_tensors(path: FilePath, read: ArrayReader = read_array) -> dict[str, NDArray[Any]]:
    """The named arrays of a tensor file or of a model's archive. They belong to the caller.

    `read` makes those of .safetensors and .params, whose bytes lie in the file as they are.
    """
    with _opened(path) as file:
        head = file.read(_HEAD_BYTES)
        file.seek(0)
        if head.startswith(PARAMS_MAGIC):
            return read_params(file, _size(file), read)
        if head.startswith((b"PK\3\4", b"PK\5\6")):
            return _read_npz(file)
        if head.startswith(npy.MAGIC_PREFIX):
            raise ValueError("expected named tensors, found an .npy file, whose array has no name")
        if head[8:9] == b"{":
            return _read_safetensors(file, read)
        if is_tar(file.read(_TAR_HEAD_BYTES)):
            from relaylite.formats.archives import archived_params

            file.seek(0)
            return archived_params(file.read(MAX_FILE_BYTES + 1))
        raise ValueError(f"expected an .npz, .safetensors or TVM .params file{_found(head)}")


def load_array(path: FilePath) -> NDArray[Any]:
    """The array of an .npy file."""
    with _opened(path) as file:
        return _read_npy(file, _size(file))


def save_tensors(path: FilePath, tensors: Mapping[str, NDArray[Any]]) -> None:
    arrays = {name: np.asarray(array, order="C") for name, array in tensors.items()}
    write_atomically(path, encoder_for(path)(arrays))


@contextmanager
def streaming_npz(path: FilePath) -> Iterator[Callable[[str, NDArray[Any]], None]]:
    """Gives the function that adds an array to an .npz file. None of them is held in memory."""
    with writing(path) as file, zipfile.ZipFile(file, "w") as archive:
        yield partial(_add_member, archive)


def encoder_for(path: FilePath) -> Callable[[Mapping[str, NDArray[Any]]], bytes]:
    """By the name's suffix. Error for one that would promise a format that we do not write."""
    encoders = {".safetensors": _encode_safetensors, ".params": encode_params}
    if (suffix := Path(path).suffix.lower()) in _OTHER_SUFFIXES:
        problem = "expected the name of an .npz file, or of a .safetensors or .params one"
        raise Error(f"{problem}, found {os.fspath(path)!r}")
    return encoders.get(suffix, _encode_npz)


@contextmanager
def _opened(path: FilePath) -> Iterator[IO[bytes]]:
    with reading(path) as file:
        try:
            yield file if file.seekable() else io.BytesIO(file.read())
        except _DAMAGE as damage:
            raise Error(
                f"cannot read {os.fspath(path)}: {str(damage) or 'it is cut short'}"
            ) from None
        except MemoryError:
            raise Error(f"cannot read {os.fspath(path)}: it does not fit in memory") from None


def _found(head: bytes) -> str:
    kinds = (what for start, what in _LOOKALIKES.items() if re.match(start, head, re.DOTALL))
    return next((f", found {what}" for what in kinds), "")


def _size(file: IO[bytes]) -> int:
    size = file.seek(0, os.SEEK_END)
    file.seek(0)
    return size


def _read_npz(file: IO[bytes]) -> dict[str, NDArray[Any]]:
    packed, tensors = _size(file), {}
    with zipfile.ZipFile(file) as archive:
        members = [m for m in archive.infolist() if not _NOT_AN_ARRAY.search(m.filename)]
        unpacked = sum(member.file_size for member in members)
        if unpacked > most_unpacked(packed):
            raise ValueError(f"its {packed:,} bytes would unpack to {unpacked:,}")
        for member in members:
            name = member.filename.removesuffix(".npy")
            if name == member.filename:
                raise ValueError(f"expected an archive of .npy files, found {name!r} in it")
            if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                raise ValueError(f"{name!r} is compressed in a way that NumPy does not use")
            if name in tensors:
                raise ValueError(f"it holds {name!r} twice")
            with archive.open(member) as stream:
                try:
                    tensors[name] = _read_npy(stream, member.file_size)
                except ValueError as damage:
                    raise ValueError(f"{name!r}: {damage}") from None
    return tensors


def _read_npy(file: IO[bytes], size: int) -> NDArray[Any]:
    """The array that `size` bytes hold, in this machine's byte order."""
    magic = file.read(npy.MAGIC_LEN)
    if not magic.startswith(npy.MAGIC_PREFIX) or tuple(magic[-2:]) not in _NPY_HEADERS:
        raise ValueError(
            f"expected an .npy file of numbers{_found(magic + file.read(_HEAD_BYTES))}"
        )
    try:
        with warnings.catch_warnings(action="ignore"):  # NumPy grumbles at Python 2's headers
            shape, column_major, dtype = _NPY_HEADERS[magic[-2], magic[-1]](file)
    except (SyntaxError, TokenError, TypeError, IndexError):
        raise ValueError("its header is damaged") from None
    if dtype.hasobject:
        raise ValueError("it holds Python objects, which are never unpickled")
    stated, left = math.prod(shape) * dtype.itemsize, size - file.tell()
    if min(shape, default=0) < 0 or stated != left or stated > MAX_TENSOR_BYTES:
        raise ValueError(f"a {dtype} array of shape {shape} cannot take {left:,} bytes")
    # Read in pieces, so that memory grows only with the bytes that an archive really yields.
    data = bytearray()
    while len(data) < stated and (piece := file.read(min(stated - len(data), 1 << 24))):
        data += piece
    if len(data) != stated:
        raise ValueError(f"expected {stated:,} bytes, found {len(data):,}")
    if dtype == np.dtype("V2"):  # all that NumPy can say of bfloat16
        dtype = DType.BFLOAT16.numpy
    array = np.frombuffer(data, dtype).reshape(shape, order="F" if column_major else "C")
    if dtype.kind == "b":
        return cast(NDArray[Any], plain_bools(array))
    return array if dtype.isnative else array.astype(dtype.newbyteorder("="))


def _encode_npz(tensors: Mapping[str, NDArray[Any]]) -> bytes:
    # np.savez takes the names as keywords, and so cannot write `file` or `allow_pickle`.
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, array in tensors.items():
            _add_member(archive, name, array)
    return buffer.getvalue()


def _add_member(archive: zipfile.ZipFile, name: str, array: NDArray[Any]) -> None:
    if re.search(r"[\0\ud800-\udfff]", name) or len(name) > _LONGEST_MEMBER_NAME:
        raise Error(f"an .npz file cannot hold an array named {name[:60]!r}")
    with archive.open(zipfile.ZipInfo(f"{name}.npy"), "w", force_zip64=True) as stream:
        npy.write_array(stream, np.asarray(array, order="C"), allow_pickle=False)


def _read_safetensors(file: IO[bytes], read: ArrayReader) -> dict[str, NDArray[Any]]:
    """The library checks the file. Its own arrays would each be a copy of a mapped original."""
    import safetensors

    try:
        _check_safetensors(file)
    except safetensors.SafetensorError as damage:
        raise ValueError(str(damage)) from None
    size, tensors = _size(file), {}
    start = 8 + int.from_bytes(file.read(8), "little")
    header = json.loads(file.read(min(start, size) - 8))
    header.pop("__metadata__", None)
    for name, entry in sorted(header.items()):
        match entry:
            case {"dtype": str(kind), "shape": [*shape], "data_offsets": [int(begin), int(end)]}:
                if kind not in _SAFETENSORS_DTYPES:
                    raise ValueError(f"{name!r} has the dtype {kind}, which relaylite lacks")
                file.seek(start + begin)
                tensors[name] = read(file, end - begin, _SAFETENSORS_DTYPES[kind], tuple(shape))
            case _:
                raise ValueError(f"its header is damaged at {name!r}")
    return tensors


def _check_safetensors(file: IO[bytes]) -> None:
    """By the header alone, unless the file is a pipe's content or cannot be mapped."""
    import safetensors

    if not isinstance(file, io.BytesIO):
        with suppress(OSError), safetensors.safe_open(file.name, "numpy"):
            return
    safetensors.deserialize(file.read())  # type: ignore[no-untyped-call]


def _encode_safetensors(tensors: Mapping[str, NDArray[Any]]) -> bytes:
    from safetensors.numpy import save

    return save(dict(tensors))
