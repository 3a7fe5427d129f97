"""TVM's Model Library Format: a tar archive with Relay text and parameters for each model.

It is read in memory. No name in it is ever used as a path.
"""

import gzip
import io
import json
import posixpath
import re
import tarfile
import zlib
from typing import Any, NamedTuple

from numpy.typing import NDArray

from relaylite.errors import Error
from relaylite.formats.files import is_tar, most_unpacked
from relaylite.formats.records import PARAMS_MAGIC, read_params
from relaylite.formats.store import read_array
from relaylite.limits import MAX_ARCHIVE_MEMBERS, MAX_FILE_BYTES

_INDEX = "metadata.json"
_TEXT = re.compile(r"src/(?:(?P<name>[^/]+)\.relay|relay\.txt)")
_DAMAGE = (ValueError, EOFError, OSError, RecursionError, tarfile.TarError, zlib.error)


class ArchivedModel(NamedTuple):
    name: str
    path: str  # of its text, within the archive
    text: bytes
    params: dict[str, NDArray[Any]]


def read_archive(data: bytes, name: str) -> list[ArchivedModel]:
    """Its models, in the order of their names. There is one at least."""
    try:
        return _models(_files(data if is_tar(data) else _unzipped(data)))
    except _DAMAGE as damage:
        raise Error(f"cannot read {name} as a Model Library Format archive: {damage}") from None


def archived_params(data: bytes) -> dict[str, NDArray[Any]]:
    """Those of a tar file's only model, or ValueError."""
    if len(data) > MAX_FILE_BYTES:
        raise ValueError(f"it is larger than the limit of {MAX_FILE_BYTES >> 30} GiB")
    try:
        model, *others = _models(_files(data))
    except tarfile.TarError as damage:
        raise ValueError(str(damage)) from None
    if others:
        raise ValueError(f"expected an archive of one model, found {1 + len(others)}")
    return model.params


def _unzipped(data: bytes) -> bytes:
    most, unzipped = min(most_unpacked(len(data)), MAX_FILE_BYTES), io.BytesIO()
    stated = int.from_bytes(data[-4:], "little")  # a file that is cut short states any size
    with gzip.open(io.BytesIO(data)) as file:
        while max(stated, unzipped.tell()) <= most and (piece := file.read(1 << 24)):
            unzipped.write(piece)
    if max(stated, unzipped.tell()) > most:
        raise ValueError(f"it is cut short, or would unpack to more than {most:,} bytes")
    return unzipped.getvalue()


def _files(data: bytes) -> dict[str, memoryview]:
    """The plain files, by their paths from the folder that holds the index."""
    if not is_tar(data):
        raise ValueError("it is a gzip file that holds no tar archive; unpack it first")
    files = {}
    with tarfile.open(fileobj=io.BytesIO(data), mode="r:") as archive:
        for number, member in enumerate(archive, 1):
            if number > MAX_ARCHIVE_MEMBERS:
                raise ValueError(f"it has more than {MAX_ARCHIVE_MEMBERS:,} members")
            if member.isfile() and not member.issparse():
                content = memoryview(data)[member.offset_data :][: member.size]
                files[posixpath.normpath(member.name)] = content
        # tarfile takes a damaged header for the end.
        if not data.startswith(bytes(tarfile.BLOCKSIZE), archive.offset):
            raise ValueError("it is damaged or cut short")
    indices = [path for path in files if posixpath.basename(path) == _INDEX]
    if not indices:
        raise ValueError(f"it has no {_INDEX}")
    folder = min(indices, key=len).removesuffix(_INDEX)
    return {path.removeprefix(folder): x for path, x in files.items() if path.startswith(folder)}


def _models(files: dict[str, memoryview]) -> list[ArchivedModel]:
    try:
        index = dict(json.loads(bytes(files[_INDEX])))
    except (ValueError, TypeError):
        raise ValueError(f"its {_INDEX} is damaged") from None
    models = []
    for path in sorted(files):
        if (found := _TEXT.fullmatch(path)) and not path.startswith("src/._"):  # macOS adds those
            name = found["name"] or str(index.get("model_name", "default"))
            params = _params(files, f"parameters/{name}.params")
            models.append(ArchivedModel(name, path, bytes(files[path]), params))
    if not models:
        raise ValueError("it has no Relay text, which would be src/NAME.relay or src/relay.txt")
    return models


def _params(files: dict[str, memoryview], path: str) -> dict[str, NDArray[Any]]:
    if (data := files.get(path)) is None:
        return {}
    try:
        if data[: len(PARAMS_MAGIC)] != PARAMS_MAGIC:
            raise ValueError("it does not start with TVM's magic number")
        return read_params(io.BytesIO(data), len(data), read_array)
    except ValueError as damage:
        raise ValueError(f"{path!r}: {damage}") from None
