"""TVM's binary tensor record, and the `.params` file that is a list of them."""

import io
import struct
from collections.abc import Mapping
from typing import IO, Any

from numpy.typing import NDArray

from relaylite.formats.store import ArrayReader, read_array
from relaylite.ir.dtypes import DType
from relaylite.limits import MAX_RANK

PARAMS_MAGIC = struct.pack("<Q", 0xF7E58D4F05049CB7)
_TENSOR_MAGIC = 0xDD5E40F096B4A13F
# Magic, reserved, device type, device number, rank, type code, bits, lanes.
_HEADER = "<QQiiiBBH"
_FAMILIES = {0: "int", 1: "uint", 2: "float", 4: "bfloat"}
_BOOL_CODES = ((1, 1), (6, 8))  # TVM's spelling, and DLPack's own


class _Cursor:
    """Reads bytes in order. Every size that the data states is held to what is really there."""

    def __init__(self, file: IO[bytes], size: int) -> None:
        self._file, self._left = file, size

    def _claim(self, count: int) -> int:
        if count > self._left:
            raise ValueError(f"expected {count:,} more bytes, found {self._left:,}")
        self._left -= count
        return count

    def take(self, count: int) -> bytes:
        if len(taken := self._file.read(self._claim(count))) < count:
            raise ValueError("it was cut short while it was read")
        return taken

    def unpack(self, layout: str) -> tuple[int, ...]:
        return struct.unpack(layout, self.take(struct.calcsize(layout)))

    def count(self) -> int:
        return self.unpack("<Q")[0]

    def finish(self) -> None:
        if self._left:
            raise ValueError(f"{self._left:,} bytes follow the last tensor")

    def tensor(self, read: ArrayReader) -> NDArray[Any]:
        magic, _, _, _, rank, code, bits, lanes = self.unpack(_HEADER)
        if magic != _TENSOR_MAGIC:
            raise ValueError("a tensor does not start with TVM's magic number")
        if not 0 <= rank <= MAX_RANK:
            raise ValueError(f"a tensor has rank {rank}; the limit is {MAX_RANK}")
        dtype, shape = _dtype(code, bits, lanes), self.unpack(f"<{rank}q")
        return read(self._file, self._claim(self.count()), dtype, shape)


def _dtype(code: int, bits: int, lanes: int) -> DType:
    family = _FAMILIES.get(code, f"code{code}_")
    name = "bool" if (code, bits) in _BOOL_CODES else f"{family}{bits}"
    name += f"x{lanes}" * (lanes != 1)
    if name not in list(DType):
        raise ValueError(f"a tensor has the dtype {name}, which relaylite does not have")
    return DType(name)


def decode_tensor(data: bytes) -> NDArray[Any]:
    """The read-only array in one record; ValueError says how it is damaged."""
    cursor = _Cursor(io.BytesIO(data), len(data))
    array = cursor.tensor(read_array)
    cursor.finish()
    array.flags.writeable = False
    return array


def encode_tensor(array: NDArray[Any]) -> bytes:
    dtype = DType.of(array)
    if dtype is DType.BOOL:
        code, bits = _BOOL_CODES[0]
    else:
        code = next(code for code, family in _FAMILIES.items() if dtype.startswith(family))
        bits = 8 * dtype.size
    header = struct.pack(_HEADER, _TENSOR_MAGIC, 0, 1, 0, array.ndim, code, bits, 1)
    sizes = struct.pack(f"<{array.ndim + 1}q", *array.shape, array.nbytes)
    return header + sizes + array.tobytes()


def read_params(file: IO[bytes], size: int, read: ArrayReader) -> dict[str, NDArray[Any]]:
    """The tensors of a `.params` file; ValueError says how it is damaged."""
    cursor = _Cursor(file, size)
    cursor.take(len(PARAMS_MAGIC) + 8)
    names = [str(cursor.take(cursor.count()), "utf-8") for _ in range(cursor.count())]
    if (count := cursor.count()) != len(set(names)) or count != len(names):
        raise ValueError(f"it has {len(set(names))} different names for {count} tensors")
    tensors = {name: cursor.tensor(read) for name in names}
    cursor.finish()
    return tensors


def encode_params(tensors: Mapping[str, NDArray[Any]]) -> bytes:
    count = struct.pack("<Q", len(tensors))
    names = [struct.pack("<Q", len(name.encode())) + name.encode() for name in tensors]
    records = [encode_tensor(array) for array in tensors.values()]
    return b"".join([PARAMS_MAGIC, bytes(8), count, *names, count, *records])
