"""Reading and writing whole files, with failures that a user can act on."""

import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, TypeAlias

from relaylite.errors import Error

FilePath: TypeAlias = str | os.PathLike[str]

# Weights hardly compress and zeros do, a thousandfold. Past this size, an archive that grows more
# than this is taken for a zip bomb.
_FREELY_UNPACKED_BYTES = 1 << 30
_MAX_EXPANSION = 100


def is_tar(head: bytes) -> bool:
    return head.startswith((b"ustar\0", b"ustar  \0"), 257)


def is_archive(head: bytes) -> bool:
    """Whether it starts as a tar or a gzip file does."""
    return is_tar(head) or head.startswith(b"\x1f\x8b")


def most_unpacked(packed: int) -> int:
    return max(_FREELY_UNPACKED_BYTES, packed * _MAX_EXPANSION)


@contextmanager
def reading(path: FilePath) -> Iterator[BinaryIO]:
    """Open a file. Whatever the system refuses, then or while it is read, is an Error."""
    if "\0" in os.fspath(path):
        raise Error(f"cannot read {os.fspath(path)!r}: a file's name has no NUL character")
    try:
        with open(path, "rb") as file:
            yield file
    except OSError as error:
        raise Error(f"cannot read {os.fspath(path)}: {error.strerror or error}") from None


def write_atomically(path: FilePath, *pieces: bytes | memoryview) -> None:
    with writing(path) as file:
        file.writelines(pieces)


@contextmanager
def writing(path: FilePath) -> Iterator[BinaryIO]:
    """Write a file whole or not at all. One that exists keeps its permissions and its links."""
    try:
        given = Path(path)
        is_special = given.exists() and not given.is_file()  # a pipe or a device is not replaced
        with open(given, "wb") if is_special else _replacing(Path(os.path.realpath(given))) as file:
            yield file
    except OSError as error:
        raise Error(f"cannot write {os.fspath(path)}: {error.strerror or error}") from None


@contextmanager
def _replacing(target: Path) -> Iterator[BinaryIO]:
    draft = target.with_name(f".relaylite-{os.urandom(8).hex()}.tmp")
    try:
        with open(draft, "xb") as file:
            with suppress(FileNotFoundError):
                draft.chmod(stat.S_IMODE(target.stat().st_mode))
            yield file
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)
