"""The files that `relaylite import` writes."""

import os
from typing import Any

from numpy.typing import NDArray

from relaylite.errors import Error
from relaylite.formats.files import write_atomically
from relaylite.formats.tensors import load_tensors, save_tensors
from relaylite.ir.nodes import Program
from relaylite.syntax.printer import print_program


def save_program(path: str, program: Program, weights: dict[str, NDArray[Any]]) -> str | None:
    """Write M.rly and M.safetensors, and return the name of the second if it has weights."""
    if os.path.exists(path) and not os.path.isfile(path):
        raise Error(f"cannot write {path}: expected a file, beside which the weights can go")
    beside = os.path.splitext(path)[0] + ".safetensors"
    # A downloaded model.onnx often has a model.safetensors of its own next to it.
    if os.path.exists(beside) and not os.path.exists(path) and not _holds(beside, weights):
        problem = f"{beside} exists, and would be taken for its weights"
        raise Error(f"cannot write {path}: {problem}; choose another name, or remove that file")
    text = print_program(program, names=True).encode()
    if weights or os.path.exists(beside):  # those of an earlier import must not stay
        save_tensors(beside, weights)
    write_atomically(path, text)
    return beside if weights else None


def _holds(path: str, weights: dict[str, NDArray[Any]]) -> bool:
    try:
        found = load_tensors(path)
    except Error:
        return False
    return found.keys() == weights.keys() and all(
        array.tobytes() == weights[name].tobytes() for name, array in found.items()
    )
