"""What a built .so says of itself, so that it can be checked before any of its code runs.

After the library come JSON, its length and a checksum of all before them as two little-endian
uint64, and a mark. The system's loader ignores them.
"""

import json
import mmap
import os
import struct
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from relaylite.errors import Error
from relaylite.ir.dtypes import DType
from relaylite.ir.types import TensorType, TupleType, Type

_VERSION = 1
_MARK = b"relaylite library\n"
_END = struct.Struct(f"<QQ{len(_MARK)}s")


class Manifest(NamedTuple):
    """`features` are those that the CPU needs, and `sizes` has the bound of each named size."""

    cpu: str
    family: str
    features: list[str]
    params: dict[str, Type]
    result: Type
    sizes: dict[str, int]
    arena_bytes: int
    slots: int


def _as_json(type: Type) -> Any:
    if isinstance(type, TensorType):
        return {"shape": type.shape, "dtype": str(type.dtype)}
    assert isinstance(type, TupleType)
    return list(map(_as_json, type.fields))


def _as_type(value: Any) -> Type:
    if isinstance(value, list):
        return TupleType(tuple(map(_as_type, value)))
    return TensorType(tuple(value["shape"]), DType.of(np.empty(0, value["dtype"])))


def _checksum(data: bytes | mmap.mmap, nbytes: int) -> int:
    """The sum of 64-bit words. It finds damage in a tenth of the time that a CRC takes."""
    return int(np.frombuffer(data, "<u8", nbytes // 8).sum())


def appended(library: bytes, manifest: Manifest) -> list[bytes]:
    """The pieces of the whole file."""
    params = {name: _as_json(type) for name, type in manifest.params.items()}
    fields = manifest._asdict() | {"params": params, "result": _as_json(manifest.result)}
    text = json.dumps({"version": _VERSION, **fields}).encode()
    pieces = [piece + b" " * (-len(piece) % 8) for piece in (library, text)]
    checksum = sum(_checksum(piece, len(piece)) for piece in pieces) % 2**64
    return [*pieces, _END.pack(len(pieces[1]), checksum, _MARK)]


def is_ours(file: BinaryIO) -> bool:
    file.seek(max(0, file.seek(0, os.SEEK_END) - _END.size))
    return len(end := file.read(_END.size)) == _END.size and end.endswith(_MARK)


def read_manifest(file: BinaryIO, path: str) -> Manifest:
    if not is_ours(file):
        hint = "or was cut short or stripped since"
        raise Error(f"{path} is not a library that `relaylite build` made, {hint}")
    with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        end = len(data) - _END.size
        length, checksum, _ = _END.unpack_from(data, end)
        if not 0 < length <= end or end % 8 or _checksum(data, end) != checksum:
            raise Error(f"{path} is damaged: its checksum is wrong")
        fields = json.loads(data[end - length : end])
    if fields.pop("version") > _VERSION:
        raise Error(f"{path} was built by a newer relaylite: upgrade, or build it again")
    params = {name: _as_type(value) for name, value in fields["params"].items()}
    return Manifest(**fields | {"params": params, "result": _as_type(fields["result"])})
