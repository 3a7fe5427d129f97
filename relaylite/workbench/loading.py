"""From the FILE argument of a command to a program, and to the weights that go with it."""

import os
import sys
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from relaylite.checker.check import check_program
from relaylite.errors import Error, warn
from relaylite.formats.store import Store
from relaylite.formats.tensors import load_tensors
from relaylite.ir.nodes import Program
from relaylite.limits import MAX_FILE_BYTES
from relaylite.passes.bind import bind_params, printed_names
from relaylite.syntax.reader import load_file, parse_bytes

if TYPE_CHECKING:
    from relaylite.importing.program import Imported

STDIN = "-"
MODEL_SUFFIXES = (".onnx", ".tflite")


def display_name(file: str) -> str:
    return "<stdin>" if file == STDIN else file


def read_stdin() -> bytes:
    """Standard input, cut just past the limit so that the reader refuses an endless one."""
    if sys.stdin is None:
        raise Error("cannot read standard input: it is closed")
    data = bytearray()
    try:
        while len(data) <= MAX_FILE_BYTES and (piece := sys.stdin.buffer.read(1 << 24)):
            data += piece
    except OSError as error:
        raise Error(f"cannot read standard input: {error.strerror or error}") from None
    return bytes(data)


def read_program(file: str) -> Program:
    """The program in Relay text, in a model or on standard input, not yet checked."""
    if file == STDIN:
        return parse_bytes(read_stdin(), display_name(file))
    return read_model(file).whole() if is_model(file) else load_file(file)


def is_model(file: str) -> bool:
    return Path(file).suffix.lower() in MODEL_SUFFIXES


def read_model(file: str) -> "Imported":
    """A file of any name but M.tflite is taken for ONNX."""
    if Path(file).suffix.lower() == ".tflite":
        from relaylite.tflite.model import import_model as import_tflite

        return import_tflite(file)
    from relaylite.onnx.importing.model import import_model

    return import_model(file)


def check_file(file: str) -> Program:
    return check_program(read_program(file))


def load_program(
    file: str, params: str | None = None, entry: str = "main", inputs: Collection[str] = ()
) -> Program:
    """A checked program, with the tensors of `params`, or else of M.safetensors, as constants.

    The parameters named in `inputs` stay parameters, whatever the file holds.
    """
    program = check_file(file)
    if (source := weights_beside(file) if params is None else params) is None:
        return program
    with Store() as store:
        tensors = {n.removeprefix("%"): x for n, x in load_tensors(source, store.read).items()}
    tensors = printed_names(program, tensors, entry)
    if params is None:
        tensors = _wanted(tensors, program, entry, source)
    kept = printed_names(program, dict.fromkeys(inputs), entry)
    try:
        return bind_params(program, {n: t for n, t in tensors.items() if n not in kept}, entry)
    except Error as error:
        raise Error(
            replace(d, message=f"{source}: {d.message}") for d in error.diagnostics
        ) from None


def _wanted(tensors: dict[str, Any], program: Program, entry: str, source: str) -> dict[str, Any]:
    """Nobody asked for this file, so it is no error if it was meant for another function."""
    names = {param.name for param in program.function(entry).params}
    if wanted := {name: tensor for name, tensor in tensors.items() if name in names}:
        warn(f"using the weights in {source}", severity="note")
    if unused := [name for name in tensors if name not in names]:
        more = f" or {len(unused) - 1} more" if len(unused) > 1 else ""
        warn(f"not used from {source}: @{entry} has no parameter named {unused[0]!r}{more}")
    return wanted


def weights_beside(file: str) -> str | None:
    if file == STDIN or is_model(file):
        return None
    weights = os.path.splitext(file)[0] + ".safetensors"
    return weights if os.path.isfile(weights) else None
