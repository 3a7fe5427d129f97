"""From a checked program to a folder of C, or to a shared library."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from relaylite.errors import Error
from relaylite.ir.nodes import Program
from relaylite.standalone.folder import check_folder, write_folder
from relaylite.standalone.linking import check_library, write_library
from relaylite.standalone.model import planned
from relaylite.standalone.sources import Sources, sources_of
from relaylite.targets.cpu.machines import Machine

_OTHER_FILES = (".c", ".h", ".a", ".o", ".dll", ".dylib", ".SO")  # nobody means a folder by these


def is_library(path: str) -> bool:
    return path.endswith(".so")


@contextmanager
def _writing(path: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise Error(f"cannot write {path}: {error.strerror or error}") from None


def check_output(path: str, machine: Machine) -> None:
    """Refuse ahead of time what could not be written."""
    if path in ("", "-") or "\0" in path or path.endswith(_OTHER_FILES):
        raise Error(f"expected the name of a folder or of a .so, found {path!r}")
    with _writing(path):
        _ = check_library(Path(path), machine) if is_library(path) else check_folder(Path(path))


def build_program(
    program: Program, path: str, name: str, machine: Machine, bounds: Mapping[str, int]
) -> Sources:
    """`name` has passed `check_name`. Nothing is written unless all can be built."""
    model = planned(program, name, machine, bounds)
    sources = sources_of(model, is_shared=is_library(path))
    with _writing(path):
        if is_library(path):
            write_library(Path(path), model, sources)
        else:
            write_folder(Path(path), sources.files)
    return sources


def report(path: str, machine: Machine, sources: Sources) -> str:
    sizes = {
        "workspace": sum(sources.workspace),
        "weights": sources.weights,
        "stack": sources.stack,
    }
    rows = [
        f"{what + ':':<11}{count:>11} bytes" for what, count in sizes.items() if count is not None
    ]
    return "\n".join([f"built {path} for {machine.name}", *rows])
