"""From an ONNX model, or its file, to a function."""

import io
import os
import re
import stat
from pathlib import Path
from typing import IO, Any

from google.protobuf.message import DecodeError
from onnx import ModelProto, ValueInfoProto

from relaylite.errors import Error
from relaylite.formats.files import FilePath, reading
from relaylite.formats.store import Store
from relaylite.importing.builder import Builder, Refusal
from relaylite.importing.program import Imported
from relaylite.importing.report import Report, reporting
from relaylite.ir.builder import Value
from relaylite.ir.names import Names
from relaylite.ir.types import Dim, TensorType
from relaylite.limits import MAX_FILE_BYTES, MAX_RANK, collector_paused
from relaylite.onnx.dtypes import ELEMENT_TYPES
from relaylite.onnx.importing.graphs import Unusable, Walk
from relaylite.onnx.importing.outline import Outline
from relaylite.onnx.importing.tensors import TensorReader, dtype_numbered
from relaylite.syntax.lexer import keywords


def import_model(source: ModelProto | FilePath) -> Imported:
    if not isinstance(source, ModelProto | str | os.PathLike):
        raise Error(f"model: expected a file's path or a ModelProto, found {type(source).__name__}")
    name = "<onnx>" if isinstance(source, ModelProto) else str(Path(source))
    with Store() as store, reporting(name) as report:
        if isinstance(source, ModelProto):
            return _translated(source, TensorReader(store), report)
        with reading(source) as file:
            model, outline = _read(file, source)
            return _translated(model, TensorReader(store, Path(source), outline), report)


def _translated(model: ModelProto, tensors: TensorReader, report: Report) -> Imported:
    graph, path = model.graph, tensors.path
    if not graph.output or not all(output.name for output in graph.output):
        raise Error(f"cannot import {path or 'the model'}: it has no graph with named outputs")
    b = (walk := Walk(model, tensors, report)).builder
    initialized = {tensor.name for tensor in graph.initializer}
    size_names: dict[str, str] = {}
    declared = [value for value in graph.input if value.name not in initialized]
    inputs = {value.name: _input(b, value, size_names) for value in declared}
    if len(inputs) < len(declared) or not all(name and isinstance(name, str) for name in inputs):
        raise Error("cannot import the model: its inputs need distinct names")
    with collector_paused():
        results = walk.run(inputs)
    for output, value in zip(graph.output, results):
        if output.type.tensor_type.elem_type not in (0, ELEMENT_TYPES[value.dtype]):
            problem = f"the model gives it as {value.dtype}, but declares another dtype"
            raise Error(f"cannot import the output {output.name!r}: {problem}")
    return Imported.of(b, [value for value in inputs.values() if isinstance(value, Value)], results)


def _read(file: IO[bytes], path: FilePath) -> tuple[ModelProto, Outline]:
    try:
        outline = Outline(_seekable(file))
        return ModelProto.FromString(outline.data), outline
    except DecodeError:
        raise Error(
            f"cannot read {os.fspath(path)}: it is not an ONNX model, or is damaged"
        ) from None


def _seekable(file: IO[bytes]) -> IO[bytes]:
    """The file, or the content of a pipe or a device, cut just past the limit."""
    if stat.S_ISREG(os.fstat(file.fileno()).st_mode):
        return file
    content = io.BytesIO()
    while content.tell() <= MAX_FILE_BYTES and (piece := file.read(1 << 26)):
        content.write(piece)
    return content


def _input(b: Builder, declared: ValueInfoProto, size_names: dict[str, str]) -> Value | Unusable:
    tensor = declared.type.tensor_type
    try:
        if not declared.type.HasField("tensor_type"):
            raise Refusal("only tensors are supported")
        dtype = dtype_numbered(tensor.elem_type)
        if not tensor.HasField("shape") or len(tensor.shape.dim) > MAX_RANK:
            raise Refusal(f"its rank has to be declared, and at most {MAX_RANK}")
    except Refusal as problem:
        return Unusable(f"the input {declared.name!r}: {problem}")
    shape = tuple(_size(dim, size_names) for dim in tensor.shape.dim)
    return b.parameter(declared.name, TensorType(shape, dtype))


def _size(dim: Any, size_names: dict[str, str]) -> Dim:
    """Exporters also write -1, "?" and "None" for a size that has no name."""
    if dim.HasField("dim_value"):
        return int(dim.dim_value) if dim.dim_value >= 0 else None
    given = str(dim.dim_param)
    if given in ("", "?", "None", "-1"):
        return None
    if given not in size_names:
        stem = re.sub(r"^(?![A-Za-z_])|\W+", "_", given, flags=re.ASCII)
        is_special = (
            re.fullmatch(r"_|meta|True|False|Any|(inf|nan)f\d*", stem) or stem in keywords()
        )
        size_names[given] = Names(size_names.values()).unused(f"{stem}_" if is_special else stem)
    return size_names[given]
