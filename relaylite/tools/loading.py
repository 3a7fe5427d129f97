"""From the FILE argument of a command to a program, and to the weights that go with it."""

import sys
from pathlib import Path

from relaylite.checker.check import check_program
from relaylite.errors import Error, warn
from relaylite.formats.tensors import load_tensors
from relaylite.ir.nodes import Program
from relaylite.limits import MAX_FILE_BYTES
from relaylite.passes.bind import bind_params
from relaylite.syntax.reader import load_file, parse_bytes

STDIN = "-"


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
    """The program in Relay text, in an .onnx model or on standard input, not yet checked."""
    if file == STDIN:
        return parse_bytes(read_stdin(), display_name(file))
    if Path(file).suffix.lower() == ".onnx":
        raise Error("the ONNX importer has not landed")
    return load_file(file)


def load_program(file: str, params: str | None = None, entry: str = "main") -> Program:
    """A checked program, with the tensors of `params`, or else of M.safetensors, as constants."""
    program = check_program(read_program(file))
    if params is None and (params := _weights_beside(file)):
        warn(f"using the weights in {params}", severity="note")
    return program if params is None else bind_params(program, load_tensors(params), entry)


def _weights_beside(file: str) -> str | None:
    if file == STDIN or Path(file).suffix.lower() == ".onnx":
        return None
    weights = Path(file).with_suffix(".safetensors")
    return str(weights) if weights.is_file() else None
