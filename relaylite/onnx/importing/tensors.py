"""Reading a model's tensors, from the model itself or from a file beside it."""

import io
import math
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import TensorProto, numpy_helper

from relaylite.errors import Error
from relaylite.formats.files import reading
from relaylite.formats.store import Store, let_go
from relaylite.importing.builder import Refusal
from relaylite.ir.dtypes import DType
from relaylite.limits import MAX_RANK
from relaylite.onnx.dtypes import DTYPES
from relaylite.onnx.importing.outline import Outline

# Relay has no dtypes of 4 bits. These hold their values.
NIBBLE_DTYPES: dict[int, DType] = {TensorProto.INT4: DType.INT8, TensorProto.UINT4: DType.UINT8}


def dtype_numbered(number: int) -> DType:
    if number not in DTYPES:
        known = number in TensorProto.DataType.values()
        name = TensorProto.DataType.Name(number).lower() if known else f"number {number}"
        raise Refusal(f"the dtype {name} is not supported")
    return DTYPES[number]


@dataclass(frozen=True)
class TensorReader:
    """Reader of one model's tensors into a store. A model in memory has no path and no outline."""

    store: Store
    path: Path | None = None
    outline: Outline | None = None

    def read(self, tensor: TensorProto) -> NDArray[Any]:
        dtype, shape = dtype_numbered(tensor.data_type), _shape_of(tensor)
        with _refusing_damage():
            if (array := self._from_bytes(tensor, dtype, shape)) is not None:
                return array
            return self.store.copy(np.asarray(numpy_helper.to_array(tensor), dtype.numpy))

    def read_nibbles(self, tensor: TensorProto) -> NDArray[Any]:
        """A tensor of 4-bit integers, with a byte for each."""
        dtype, count = NIBBLE_DTYPES[tensor.data_type], math.prod(shape := _shape_of(tensor))
        length = (count + 1) // 2
        with _refusing_damage():
            if (pairs := self._from_bytes(tensor, dtype, (length,))) is None:
                pairs = np.array(tensor.int32_data, np.int32).astype(dtype.numpy).reshape(length)
            # Shifting down from the top of a byte extends the sign, if there is one.
            values = np.stack([pairs << 4, pairs], axis=1) >> 4
            let_go(pairs)
            return self.store.copy(values.ravel()[:count].reshape(shape))

    def _from_bytes(
        self, tensor: TensorProto, dtype: DType, shape: tuple[int, ...]
    ) -> NDArray[Any] | None:
        """None if the tensor has a list of numbers instead."""
        if tensor.data_location == TensorProto.EXTERNAL:
            return self._external(tensor, dtype, shape)
        return self._raw(tensor.raw_data, dtype, shape) if tensor.HasField("raw_data") else None

    def _raw(self, data: bytes, dtype: DType, shape: tuple[int, ...]) -> NDArray[Any]:
        if self.outline is None or (span := self.outline.spans.get(data)) is None:
            return self.store.read(io.BytesIO(data), len(data), dtype, shape)
        self.outline.file.seek(span.start)
        return self.store.read(self.outline.file, len(span), dtype, shape)

    def _external(self, tensor: TensorProto, dtype: DType, shape: tuple[int, ...]) -> NDArray[Any]:
        entries = {entry.key: entry.value for entry in tensor.external_data}
        location, size = str(entries.get("location", "")), math.prod(shape) * dtype.size
        if self.path is None:
            advice = "give the model's path, or load the data first"
            raise Refusal(f"its data is in {location!r}; {advice}")
        offset = int(entries.get("offset") or 0)
        if offset < 0 or int(entries.get("length") or size) != size:
            raise ValueError(f"expected {size:,} bytes, from an offset of 0 or more")
        try:
            with reading(_beside(self.path, location)) as file:
                if offset + size > os.fstat(file.fileno()).st_size:
                    raise ValueError(f"{location!r} is cut short")
                file.seek(offset)
                return self.store.read(file, size, dtype, shape)
        except Error as error:
            raise Refusal(error.diagnostics[0].message) from None


def _shape_of(tensor: TensorProto) -> tuple[int, ...]:
    if min(tensor.dims, default=0) < 0 or len(tensor.dims) > MAX_RANK:
        raise Refusal(f"no tensor has the shape {list(tensor.dims)}")
    return tuple(tensor.dims)


@contextmanager
def _refusing_damage() -> Iterator[None]:
    try:
        yield
    except (ValueError, TypeError, OverflowError) as damage:
        raise Refusal(f"its data is damaged ({damage})") from None


def _beside(model: Path, location: str) -> Path:
    """The file at `location`, if that lies in the model's folder once links are followed.

    A download cache keeps a model and its data as links into one store, so the folder that the
    model's own link leads to counts as well.
    """
    relative = PurePosixPath(location)
    path = Path(os.path.realpath(model.parent / relative))
    folder, store = Path(os.path.realpath(model.parent)), Path(os.path.realpath(model)).parent
    is_inside = path.is_relative_to(folder) or path.parent == store
    if relative.is_absolute() or ".." in relative.parts or not is_inside:
        raise Refusal(f"its data is in {location!r}, which is outside the model's folder")
    if not os.path.isfile(path):
        raise Refusal(f"its data is in {location!r}, and there is no such file beside the model")
    return path
