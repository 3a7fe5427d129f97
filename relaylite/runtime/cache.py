"""Compiled libraries on disk, private to the user. A cache that fails only costs time."""

import hashlib
import os
import stat
from contextlib import suppress
from pathlib import Path

import platformdirs

from relaylite.errors import Error
from relaylite.formats.files import write_atomically

MAX_CACHE_BYTES = 256 << 20
_SEAL_BYTES = 32


def kernel_directory() -> Path:
    return platformdirs.user_cache_path("relaylite") / "kernels"


def digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()


class KernelCache:
    """An entry is a library followed by a digest of it and its key, so that damage shows.

    Entries are written whole and renamed into place, so processes need no lock.
    """

    def __init__(
        self, directory: Path, max_bytes: int = MAX_CACHE_BYTES, suffix: str = ".so"
    ) -> None:
        self.directory, self._max_bytes, self._suffix = directory, max_bytes, suffix
        self._usable = os.name == "posix" and self._make_private()

    def _make_private(self) -> bool:
        """Its content is run, so a directory that another user can write to is not used."""
        try:
            self.directory.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            self.directory.mkdir(mode=0o700, exist_ok=True)
            status = self.directory.stat()
        except OSError:
            return False
        return status.st_uid == os.getuid() and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)

    def get(self, key: str) -> bytes | None:
        if not self._usable:
            return None
        try:
            entry = (path := self._path(key)).read_bytes()
        except OSError:
            return None
        with suppress(OSError):
            os.utime(path)  # the least recently used go first
        library = entry[:-_SEAL_BYTES]
        return library if entry[-_SEAL_BYTES:] == _seal(key, library) else None

    def find(self, prefix: str) -> str | None:
        """The key of a whole entry, of those that start with the prefix."""
        paths = sorted(self.directory.glob(f"{prefix}*{self._suffix}")) if self._usable else []
        return next((path.stem for path in paths if self.get(path.stem)), None)

    def put(self, key: str, library: bytes) -> None:
        if self._usable:
            with suppress(Error, OSError):
                write_atomically(self._path(key), library + _seal(key, library))
                self._trim()

    def _path(self, key: str) -> Path:
        return self.directory / f"{key}{self._suffix}"

    def _trim(self) -> None:
        entries = []
        for entry in os.scandir(self.directory):
            with suppress(FileNotFoundError):  # another process is trimming too
                status = entry.stat()
                entries.append((status.st_mtime, status.st_size, entry.path))
        excess = sum(size for _, size, _ in entries) - self._max_bytes
        for _, size, path in sorted(entries):
            if excess <= 0:
                break
            Path(path).unlink(missing_ok=True)
            excess -= size


def _seal(key: str, library: bytes) -> bytes:
    return hashlib.sha256(key.encode() + library).digest()
