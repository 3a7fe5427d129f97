"""From an ONNX model to a checked program."""

import io
import os
import re
import stat
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import IO, Any

from google.protobuf.message import DecodeError
from numpy.typing import NDArray
from onnx import ModelProto, ValueInfoProto

from relaylite.checker.check import check_program
from relaylite.errors import Error
from relaylite.formats.files import FilePath, reading
from relaylite.formats.store import Store
from relaylite.ir.builder import Value
from relaylite.ir.nodes import Block, Constant, Function, Program, Var
from relaylite.ir.types import Dim, TensorType
from relaylite.limits import MAX_FILE_BYTES, MAX_RANK, collector_paused
from relaylite.onnx.dtypes import ELEMENT_TYPES
from relaylite.onnx.importing.builder import Builder, Refusal
from relaylite.onnx.importing.graphs import Unusable, Walk
from relaylite.onnx.importing.outline import Outline
from relaylite.onnx.importing.tensors import TensorReader, dtype_numbered
from relaylite.passes.dead_code import prune
from relaylite.syntax.lexer import keywords

_MOST_IN_TEXT = 16  # elements of a constant that is not a weight
_RESERVED_WEIGHT_NAME = "__metadata__"  # by safetensors


def import_model(source: ModelProto | FilePath) -> Program:
    """The program of a model or of its file, with the weights as constants."""
    main, _ = _main_of(source)
    return check_program(Program({"main": main}))


def import_apart(source: ModelProto | FilePath) -> tuple[Program, dict[str, NDArray[Any]]]:
    """The program with its weights as parameters after the inputs, and their values."""
    main, names = _main_of(source)
    taken = {_RESERVED_WEIGHT_NAME, *(param.name or "" for param in main.params)}
    params, bindings, weights = list(main.params), [], {}
    for binding in main.body.bindings:
        if isinstance(binding.expr, Constant) and binding.expr.value.size > _MOST_IN_TEXT:
            binding.var.name = name = _unused(str(names[binding.var] or "constant"), taken)
            weights[name] = binding.expr.value
            params.append(binding.var)
        else:
            bindings.append(binding)
    body = Block(tuple(params), tuple(bindings), main.body.result)
    return check_program(Program({"main": replace(main, body=body)})), weights


def _main_of(source: ModelProto | FilePath) -> tuple[Function, dict[Var, str | None]]:
    if not isinstance(source, ModelProto | str | os.PathLike):
        raise Error(f"model: expected a file's path or a ModelProto, found {type(source).__name__}")
    with Store() as store:
        if isinstance(source, ModelProto):
            return _translated(source, TensorReader(store))
        with reading(source) as file:
            model, outline = _read(file, source)
            return _translated(model, TensorReader(store, Path(source), outline))


def _translated(model: ModelProto, tensors: TensorReader) -> tuple[Function, dict[Var, str | None]]:
    graph, path = model.graph, tensors.path
    if not graph.output or not all(output.name for output in graph.output):
        raise Error(f"cannot import {path or 'the model'}: it has no graph with named outputs")
    b = (walk := Walk(model, tensors)).builder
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
    result = b.var_of(results[0] if len(results) == 1 else results)
    params = tuple(b.var_of(value) for value in inputs.values() if isinstance(value, Value))
    body = Block(params, (*[binding for binding, _ in b.constants], *b.bindings), result)
    return prune(Function(body), set()), {binding.var: name for binding, name in b.constants}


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
        size_names[given] = _unused(f"{stem}_" if is_special else stem, set(size_names.values()))
    return size_names[given]


def _unused(stem: str, taken: set[str]) -> str:
    """A name that is not yet `taken`, and now is."""
    names = (f"{stem}_{number}" if number else stem for number in count())
    taken.add(name := next(name for name in names if name not in taken))
    return name
