"""From a program's file and files of calibration data to the file of a quantized program."""

import os
from collections.abc import Sequence
from pathlib import Path

from relaylite.formats.files import write_atomically
from relaylite.formats.tensors import load_tensors
from relaylite.quantizing.batches import Data
from relaylite.quantizing.program import quantize_program
from relaylite.quantizing.report import report
from relaylite.syntax.printer import print_program
from relaylite.workbench.loading import STDIN, load_program, weights_beside
from relaylite.workbench.running import refuse_overwriting

_OTHER_SUFFIXES = (".onnx", ".tflite", ".safetensors", ".npz", ".npy", ".params")


def check_output(output: str, file: str, params: str | None, data: Sequence[str]) -> None:
    """Refuse a name that Relay text cannot have, or that of a file which is read, ahead of time."""
    if output in ("", STDIN) or Path(output).suffix.lower() in _OTHER_SUFFIXES:
        raise ValueError(f"expected a name such as OUT.rly, found {output!r}")
    if not os.path.isdir(folder := os.path.dirname(output) or "."):
        raise ValueError(f"there is no folder {folder}")
    refuse_overwriting(output, [file, params or weights_beside(file), *data])


def quantize_file(
    file: str, params: str | None, data: Sequence[str], keep: Sequence[str], output: str
) -> str:
    """Write the quantized program, with its weights in its text, and return the report."""
    files = (Data(path, load_tensors(path), is_file=True) for path in data)
    done = quantize_program(load_program(file, params), files, keep)
    write_atomically(output, print_program(done.result, names=True).encode())
    return report(done)
