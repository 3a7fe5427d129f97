"""From a program's file and files of calibration data to the file of a quantized program."""

from collections.abc import Sequence

from relaylite.formats.files import write_atomically
from relaylite.formats.tensors import load_tensors
from relaylite.quantizing.batches import Data
from relaylite.quantizing.program import quantize_program
from relaylite.quantizing.report import report
from relaylite.syntax.printer import print_program
from relaylite.workbench.loading import load_program


def quantize_file(
    file: str,
    params: str | None,
    data: Sequence[str],
    keep: Sequence[str],
    output: str,
    module: str | None,
) -> str:
    """Write the quantized program, with its weights in its text, and return the report."""
    files = (Data(path, load_tensors(path), is_file=True) for path in data)
    done = quantize_program(load_program(file, params, module=module), files, keep)
    write_atomically(output, print_program(done.result, names=True).encode())
    return report(done)
