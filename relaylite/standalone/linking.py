"""Compiling a model's sources into one shared library."""

import os
import tempfile
from pathlib import Path

from relaylite.errors import Error
from relaylite.formats.files import reading, write_atomically
from relaylite.runtime.executor import Unavailable
from relaylite.runtime.toolchain import KEEP_SUBNORMALS, LIBRARY_FLAGS, Toolchain, contraction_flag
from relaylite.standalone.interface import param_types
from relaylite.standalone.manifest import Manifest, appended, is_ours
from relaylite.standalone.model import Model
from relaylite.standalone.sources import Sources, model_flags
from relaylite.targets.cpu.machines import Machine
from relaylite.values.processors import family_of


def _cannot_compile(reason: object) -> Error:
    return Error(f"a .so cannot be built: {reason}. A folder of sources needs no compiler")


def check_library(path: Path, machine: Machine) -> str:
    """The family of CPUs that the compiler is for. Error if the library could not be written."""
    if os.path.lexists(path):
        if not path.is_file():
            raise Error(f"{path} exists, and is no file")
        with reading(path) as file:
            if not is_ours(file):
                raise Error(f"{path} was not built by relaylite: move it away, or delete it")
    try:
        toolchain = Toolchain()
        family = family_of(toolchain.run([*toolchain.options, "-dumpmachine"]).strip())
    except Unavailable as reason:
        raise _cannot_compile(reason) from None
    if machine.family not in (None, family):
        hint = f"set CC to one for {machine.family}"
        raise _cannot_compile(f"the C compiler is for {family}; {hint}")
    return family


def _compiled(model: Model, sources: Sources, folder: Path) -> bytes:
    (folder / "kernels").mkdir()
    for path, pieces in sources.files.items():
        write_atomically(folder / path, *pieces)
    toolchain, units = Toolchain(), [path for path in sources.files if path.endswith(".c")]
    flags = [*LIBRARY_FLAGS, *toolchain.options, KEEP_SUBNORMALS, *model_flags(model)]
    contractions = [contraction_flag(unit.startswith("kernels/")) for unit in units]
    objects = [f"{unit}.o" for unit in units]
    commands = [[*flags, c, "-c", u, "-o", o] for c, u, o in zip(contractions, units, objects)]
    toolchain.run_all(commands, folder)
    # Without this, another library's weights of the same name could be bound in their place.
    own = [] if os.uname().sysname == "Darwin" else ["-Wl,-Bsymbolic"]
    toolchain.run([*flags, "-shared", *own, *objects, "-o", "library", "-lm"], folder)
    return (folder / "library").read_bytes()


def write_library(path: Path, model: Model, sources: Sources) -> None:
    family, machine, interface = check_library(path, model.machine), model.machine, model.interface
    with tempfile.TemporaryDirectory(prefix="relaylite-") as scratch:
        try:
            library = _compiled(model, sources, Path(scratch))
        except Unavailable as reason:
            raise _cannot_compile(reason) from None
    manifest = Manifest(
        cpu=machine.name,
        family=family,
        features=list(machine.features),
        params=param_types(interface.function),
        result=interface.function.result_type,
        sizes={size.name: size.most for size in interface.sizes},
        arena_bytes=sources.workspace.arena,
        slots=sources.slots,
    )
    path.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(path, *appended(library, manifest))
