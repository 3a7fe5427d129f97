"""Keeping large constants in mapped files, where they take memory only while they are read.

The files are copies that have no name, so nobody can change or shorten one under its arrays.
"""

import errno
import math
import mmap
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import IO, Any, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

from relaylite.ir.dtypes import DType, plain_bools

ArrayReader: TypeAlias = Callable[[IO[bytes], int, DType, tuple[int, ...]], NDArray[Any]]

LEAST_STORED_BYTES = 64 << 10  # of a tensor
MOST_BYTES_IN_MEMORY = 32 << 20  # of a model's large tensors, so that small models need no file
_SPARE_DISK_BYTES = 1 << 30  # a full disk would stop the C compiler, among others
_PIECE_BYTES = 1 << 20
_ALIGNMENT = 64


def read_array(file: IO[bytes], nbytes: int, dtype: DType, shape: tuple[int, ...]) -> NDArray[Any]:
    """The next bytes of a file as a new array; ValueError if they are not of that shape.

    The caller has made sure that the file is long enough, since this allocates before it reads.
    """
    _require_fit(nbytes, dtype, shape)
    array = np.empty(shape, dtype.numpy)
    _fill(_bytes_of(array), file)
    return plain_bools(array) if dtype is DType.BOOL else array


def let_go(array: NDArray[Any]) -> None:
    """Give back the memory of a stored array, or of a view of one. Its values stay readable."""
    if (mapping := _mapping_of(array)) is not None:
        # The whole file's, since reading one array also brings in pages of its neighbours.
        with suppress(OSError):  # a process may have locked its memory
            mapping.madvise(mmap.MADV_DONTNEED)


class Store:
    """Maker of one model's read-only arrays. They outlive it, and the last one frees its file."""

    def __init__(self) -> None:
        self._file: _File | None = None
        self._total = 0  # bytes of large tensors so far
        self._is_usable = hasattr(mmap, "MADV_DONTNEED")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._close()

    def read(
        self, file: IO[bytes], nbytes: int, dtype: DType, shape: tuple[int, ...]
    ) -> NDArray[Any]:
        """`read_array`, for a constant."""
        _require_fit(nbytes, dtype, shape)
        start = file.tell()
        # The bytes of bools have to be looked at, and so pass through memory.
        array = None if dtype is DType.BOOL else self._stored(_read(file, nbytes), dtype, shape)
        if array is None:
            file.seek(start)
            array = read_array(file, nbytes, dtype, shape)
            array.flags.writeable = False
        return array

    def copy(self, array: NDArray[Any]) -> NDArray[Any]:
        """A contiguous array of the same values, which no write to `array` changes."""
        if _mapping_of(array) is not None and array.flags.c_contiguous:
            return array
        if (copy := self._stored(_split(array), DType.of(array), array.shape)) is None:
            copy = np.array(array, order="C")
            copy.flags.writeable = False
        return copy

    def _stored(
        self, pieces: Iterable[memoryview], dtype: DType, shape: tuple[int, ...]
    ) -> NDArray[Any] | None:
        """The array in a file, or None if it is to be in memory."""
        if (nbytes := math.prod(shape) * dtype.size) < LEAST_STORED_BYTES:
            return None
        self._total += nbytes
        if self._total <= MOST_BYTES_IN_MEMORY or not self._is_usable:
            return None
        try:
            if self._file is None or self._file.room < nbytes:
                self._close()
                # Each mapping holds a descriptor, so the files double in size and stay few.
                self._file = _File(self._total)
            return np.ndarray(shape, dtype.numpy, self._file.mapping, self._file.append(pieces))
        except OSError:
            self._is_usable = False
            return None

    def _close(self) -> None:
        if self._file is not None:
            self._file.writer.close()
        self._file = None


class _Mapping(mmap.mmap):
    """A store's own mapping. Dropping the pages of a caller's could lose what was written there."""


class _File:
    """A temporary file that is mapped whole, and takes disk space only as it is written."""

    def __init__(self, size: int) -> None:
        import platformdirs

        folder = platformdirs.user_cache_path("relaylite")  # /tmp is often memory itself
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        if shutil.disk_usage(folder).free < size + _SPARE_DISK_BYTES:
            raise OSError(errno.ENOSPC, "the disk is nearly full")
        self.writer = tempfile.TemporaryFile(buffering=0, dir=folder)  # noqa: SIM115
        try:
            self.writer.truncate(size)
            self.mapping = _Mapping(self.writer.fileno(), size, access=mmap.ACCESS_READ)
        except OSError:
            self.writer.close()
            raise

    @property
    def room(self) -> int:
        return len(self.mapping) - self.writer.tell()

    def append(self, pieces: Iterable[memoryview]) -> int:
        """Write the pieces end to end, and return the offset of the first."""
        start = self.writer.tell()
        for piece in pieces:
            if self.writer.write(piece) != len(piece):
                raise OSError(errno.ENOSPC, "the disk is full")
        self.writer.seek(self.writer.tell() + -self.writer.tell() % _ALIGNMENT)
        return start


def _mapping_of(array: NDArray[Any]) -> _Mapping | None:
    owner: Any = array
    while owner is not None and not isinstance(owner, _Mapping):
        owner = getattr(owner, "base", None)
    return owner


def _require_fit(nbytes: int, dtype: DType, shape: tuple[int, ...]) -> None:
    if min(shape, default=0) < 0 or math.prod(shape) * dtype.size != nbytes:
        raise ValueError(f"a {dtype} tensor of shape {shape} cannot take {nbytes:,} bytes")


def _bytes_of(array: NDArray[Any]) -> memoryview:
    """The array's own memory if it is contiguous, and otherwise that of a copy."""
    return array.ravel().view(np.uint8).data


def _fill(buffer: memoryview, file: Any) -> memoryview:
    if (found := file.readinto(buffer)) != len(buffer):
        raise ValueError(f"expected {len(buffer):,} more bytes, found {found:,}")
    return buffer


def _read(file: IO[bytes], nbytes: int) -> Iterator[memoryview]:
    """The next bytes of a file, in pieces that each overwrite the one before."""
    buffer = memoryview(bytearray(_PIECE_BYTES))
    for start in range(0, nbytes, _PIECE_BYTES):
        yield _fill(buffer[: nbytes - start], file)


def _split(array: NDArray[Any]) -> Iterator[memoryview]:
    data = _bytes_of(array)
    for start in range(0, len(data), _PIECE_BYTES):
        yield data[start : start + _PIECE_BYTES]
