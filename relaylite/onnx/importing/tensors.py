"""Reading a model's tensors, from the model itself or from a file beside it."""

import math
import os
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import TensorProto, numpy_helper

from relaylite.errors import Error
from relaylite.formats.files import reading
from relaylite.formats.records import array_from_bytes
from relaylite.ir.dtypes import DType
from relaylite.limits import MAX_RANK
from relaylite.onnx.dtypes import DTYPES
from relaylite.onnx.importing.builder import Refusal


def dtype_numbered(number: int) -> DType:
    if number not in DTYPES:
        known = number in TensorProto.DataType.values()
        name = TensorProto.DataType.Name(number).lower() if known else f"number {number}"
        raise Refusal(f"the dtype {name} is not supported")
    return DTYPES[number]


def read_tensor(tensor: TensorProto, model: Path | None) -> NDArray[Any]:
    """`model` is the file that the tensor came from, if it came from one."""
    dtype, shape = dtype_numbered(tensor.data_type), tuple(tensor.dims)
    if min(shape, default=0) < 0 or len(shape) > MAX_RANK:
        raise Refusal(f"no tensor has the shape {list(shape)}")
    try:
        if tensor.data_location == TensorProto.EXTERNAL:
            data = _external_bytes(tensor, model, math.prod(shape) * dtype.size)
        elif tensor.HasField("raw_data"):
            data = tensor.raw_data
        else:
            return np.asarray(numpy_helper.to_array(tensor), dtype.numpy)
        return array_from_bytes(memoryview(data), dtype, shape)
    except (ValueError, TypeError, OverflowError) as damage:
        raise Refusal(f"its data is damaged ({damage})") from None


def _external_bytes(tensor: TensorProto, model: Path | None, size: int) -> bytes:
    entries = {entry.key: entry.value for entry in tensor.external_data}
    location = str(entries.get("location", ""))
    if model is None:
        raise Refusal(f"its data is in {location!r}; give the model's path, or load the data first")
    offset = int(entries.get("offset") or 0)
    if offset < 0 or int(entries.get("length") or size) != size:
        raise ValueError(f"expected {size:,} bytes, from an offset of 0 or more")
    try:
        with reading(_beside(model, location)) as file:
            if offset + size > os.fstat(file.fileno()).st_size:
                raise ValueError(f"{location!r} is cut short")
            file.seek(offset)
            return file.read(size)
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
