"""Writing a model's folder, without ever replacing what relaylite did not write.

The folder has a list of the files that were written, with their digests. Only a file that still
matches is replaced or removed.
"""

import hashlib
import json
import os
import re
from collections.abc import Mapping
from pathlib import Path

from relaylite.errors import Error
from relaylite.formats.files import reading, write_atomically
from relaylite.standalone.sources import Pieces

LIST = ".relaylite"
_LISTED = re.compile(r"(kernels/)?\w[\w.]*")


def _digest(pieces: Pieces) -> str:
    digest = hashlib.sha256()
    for piece in pieces:
        digest.update(piece)
    return digest.hexdigest()


def _digest_of_file(path: Path) -> str | None:
    if path.is_symlink() or not path.is_file():
        return None
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _listed(folder: Path) -> dict[str, list[str]]:
    """The digests that each file may have. There are two if writing was interrupted."""
    with reading(folder / LIST) as file:
        try:
            listed = dict(json.load(file))
            return {p: list(digests) for p, digests in listed.items() if _LISTED.fullmatch(p)}
        except (ValueError, TypeError, RecursionError):
            raise Error(f"{folder / LIST} is damaged: build into a new folder") from None


def check_folder(folder: Path) -> dict[str, str]:
    """The digests of the files that an earlier build left. Error if one was changed."""
    if not os.path.lexists(folder):
        return {}
    if not folder.is_dir():
        raise Error(f"{folder} exists, and is no folder")
    if not (folder / LIST).exists():
        if any(folder.iterdir()):
            raise Error(f"{folder} holds files that relaylite did not build: name a new folder")
        return {}
    found = {}
    for path, digests in _listed(folder).items():
        if os.path.lexists(file := folder / path):
            if (digest := _digest_of_file(file)) not in digests or digest is None:
                raise Error(f"{file} has changed since it was built: move it away, or delete it")
            found[path] = digest
    return found


def write_folder(folder: Path, files: Mapping[str, Pieces]) -> None:
    """Files that stay the same are left alone, so that make does not compile them again."""
    old, new = check_folder(folder), {path: _digest(pieces) for path, pieces in files.items()}
    for path in new:
        if path not in old and os.path.lexists(folder / path):
            raise Error(f"{folder / path} was not built by relaylite: move it away, or delete it")
    folder.mkdir(parents=True, exist_ok=True)
    _write_list(folder, old, new)
    (folder / "kernels").mkdir(exist_ok=True)
    for path, digest in new.items():
        if old.get(path) != digest:
            write_atomically(folder / path, *files[path])
    for path in old.keys() - new.keys():
        (folder / path).unlink()
    _write_list(folder, new)


def _write_list(folder: Path, *states: Mapping[str, str]) -> None:
    paths = sorted({path for state in states for path in state})
    listed = {path: [state[path] for state in states if path in state] for path in paths}
    write_atomically(folder / LIST, f"{json.dumps(listed, indent=1)}\n".encode())
