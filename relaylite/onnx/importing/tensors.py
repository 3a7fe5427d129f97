"""Reading a model's tensors, from the model itself or from a file beside it."""

import io
import math
import os
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import TensorProto, numpy_helper

from relaylite.errors import Error
from relaylite.formats.files import reading
from relaylite.formats.store import Store
from relaylite.importing.builder import Refusal
from relaylite.ir.dtypes import DType
from relaylite.limits import MAX_RANK
from relaylite.onnx.dtypes import DTYPES
from relaylite.onnx.importing.outline import Outline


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
        dtype, shape = dtype_numbered(tensor.data_type), tuple(tensor.dims)
        if min(shape, default=0) < 0 or len(shape) > MAX_RANK:
            raise Refusal(f"no tensor has the shape {list(shape)}")
        try:
            if tensor.data_location == TensorProto.EXTERNAL:
                return self._external(tensor, dtype, shape)
            if tensor.HasField("raw_data"):
                return self._raw(tensor.raw_data, dtype, shape)
            return self.store.copy(np.asarray(numpy_helper.to_array(tensor), dtype.numpy))
        except (ValueError, TypeError, OverflowError) as damage:
            raise Refusal(f"its data is damaged ({damage})") from None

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
