"""From the FILE argument of a command to a program, and to the weights that go with it."""

import os
import re
import sys
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from relaylite.checker.check import check_program
from relaylite.checker.instances import with_entry
from relaylite.errors import Error, warn
from relaylite.formats.files import is_archive
from relaylite.formats.store import Store
from relaylite.formats.tensors import load_tensors
from relaylite.ir.nodes import Program
from relaylite.limits import MAX_FILE_BYTES
from relaylite.passes.bind import bind_params, printed_names, weight_names
from relaylite.passes.pipeline import find_pass
from relaylite.syntax.logs import chosen_module, printed_modules
from relaylite.syntax.reader import Chooser, decode, parse_bytes, read_bytes, source_of

if TYPE_CHECKING:
    from relaylite.importing.program import Imported

STDIN = "-"
MODEL_SUFFIXES = (".onnx", ".tflite")
_OTHER_SUFFIXES = (*MODEL_SUFFIXES, ".safetensors", ".npz", ".npy", ".params")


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


def read_file(file: str) -> bytes:
    return read_stdin() if file == STDIN else read_bytes(file)


def read_program(file: str, module: str | None = None) -> Program:
    """The program in Relay text, in a model or on standard input, not yet checked."""
    if not is_model(file):
        return program_in(read_file(file), display_name(file), module)
    if module not in (None, "1"):
        raise Error(f"there is no module {module}: {file} is one model, and no log")
    return read_model(file).whole()


def program_in(data: bytes, name: str, module: str | None) -> Program:
    """The program in the bytes of Relay text, of a saved module or of an archive."""
    if not is_archive(data):
        return parse_bytes(data, name, chooser(module))
    from relaylite.workbench.archives import archived_program

    return archived_program(data, name, module)


def chooser(module: str | None) -> Chooser | None:
    """For a module's number, or for a pass under TVM's name or ours."""
    if module is None:
        return None
    if re.fullmatch(r"-?[0-9]{1,18}", module):
        return partial(chosen_module, choice=int(module))
    ours = find_pass(module)
    return partial(
        chosen_module, choice=module, spellings=(ours.name, *ours.aliases) if ours else ()
    )


def modules_for(files: Sequence[str], modules: Sequence[str]) -> list[str | None]:
    """One for each file. A single one is for the files that are logs."""
    if len(modules) != 1 or len(files) == 1:
        return [*modules] or [None] * len(files)
    are_logs = [file == STDIN or (not is_model(file) and _is_log(file)) for file in files]
    return [modules[0] if is_log or not any(are_logs) else None for is_log in are_logs]


def _is_log(file: str) -> bool:
    """A pipe can be read only once, so it is taken for one."""
    if not os.path.isfile(file) or is_archive(data := read_bytes(file)):
        return True
    return len(printed_modules(source_of(decode(data), file))) > 1


def is_model(file: str) -> bool:
    return Path(file).suffix.lower() in MODEL_SUFFIXES


def read_model(file: str) -> "Imported":
    """A file of any name but M.tflite is taken for ONNX."""
    if Path(file).suffix.lower() == ".tflite":
        from relaylite.tflite.model import import_model as import_tflite

        return import_tflite(file)
    from relaylite.onnx.importing.model import import_model

    return import_model(file)


def check_file(file: str, module: str | None = None, entry: str = "main") -> Program:
    return check_program(with_entry(read_program(file, module), entry))


def load_program(
    file: str,
    params: str | None = None,
    entry: str = "main",
    inputs: Collection[str] = (),
    module: str | None = None,
) -> Program:
    """A checked program, with the tensors of `params`, or else of M.safetensors, as constants.

    The parameters named in `inputs` stay parameters, whatever the file holds.
    """
    program = check_file(file, module, entry)
    if (source := weights_beside(file) if params is None else params) is None:
        return program
    tensors = printed_names(program, read_weights(source), entry)
    if params is None:
        tensors = _wanted(tensors, program, entry, source)
    return with_weights(program, tensors, source, entry, inputs)


def read_weights(source: str) -> dict[str, Any]:
    with Store() as store:
        return {n.removeprefix("%"): x for n, x in load_tensors(source, store.read).items()}


def with_weights(
    program: Program, tensors: dict[str, Any], source: str, entry: str, inputs: Collection[str]
) -> Program:
    kept = printed_names(program, dict.fromkeys(inputs), entry)
    try:
        return bind_params(program, {n: t for n, t in tensors.items() if n not in kept}, entry)
    except Error as error:
        raise Error(
            replace(d, message=f"{source}: {d.message}") for d in error.diagnostics
        ) from None


def _wanted(tensors: dict[str, Any], program: Program, entry: str, source: str) -> dict[str, Any]:
    """Nobody asked for this file, so it is no error if it was meant for another function."""
    names = weight_names(program, entry)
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


def refuse_overwriting(output: str, sources: Iterable[str | None]) -> None:
    for source in filter(None, sources):
        if os.path.isfile(output) and os.path.isfile(source) and os.path.samefile(output, source):
            raise ValueError(f"{output} is read by this command, and would be lost")


def check_text_output(output: str, file: str, others: Sequence[str | None] = ()) -> None:
    """Refuse a name that Relay text cannot have, or that of a file which is read, ahead of time."""
    if output in ("", STDIN) or Path(output).suffix.lower() in _OTHER_SUFFIXES:
        raise ValueError(f"expected a name such as OUT.rly, found {output!r}")
    if not os.path.isdir(folder := os.path.dirname(output) or "."):
        raise ValueError(f"there is no folder {folder}")
    refuse_overwriting(output, [file, weights_beside(file), *others])
