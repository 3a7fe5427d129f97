"""The hand-written C that a model needs, found by following names as a linker does."""

import posixpath
import re
from collections.abc import Iterable
from functools import cache

from relaylite.planning.fields import header
from relaylite.planning.steps import walk
from relaylite.standalone.model import Model
from relaylite.targets.cpu import fields
from relaylite.targets.cpu.source import LIBRARIES, kernel_text

_DEFINED = re.compile(r"^(?!static|RL_INLINE|typedef)\w[\w ]*[ *](\w+)\([^;{}]*\) \{", re.MULTILINE)
_OPAQUE = re.compile(r"^OPAQUE \w+ (\w+)", re.MULTILINE)
_INCLUDED = re.compile(r'^#include "([\w./]+)"', re.MULTILINE)
_HOSTED = ("threads.c", "plan.c")  # they need an operating system, and no kernel calls them


@cache
def _definers() -> dict[str, str]:
    """The file that defines each function with external linkage."""
    files = [f for files in (*LIBRARIES.values(), ["direct.c"]) for f in files if f not in _HOSTED]
    return {name: file for file in files for name in _DEFINED.findall(kernel_text(file))}


def is_hand_written(name: str) -> bool:
    return name in _definers()


def _reached(names: Iterable[str], files: Iterable[str], is_small: bool) -> set[str]:
    found, pending = set[str](), [*map(_definers().__getitem__, names), *files]
    while pending:
        if (file := pending.pop()) in found or (is_small and file == "stream.c"):
            continue
        found.add(file)
        pending += _INCLUDED.findall(text := kernel_text(file))
        if file.endswith(".c"):
            called = re.findall(r"(\w+)\(", text)
            pending += [_definers()[name] for name in called if name in _definers()]
    return found


def _has_halves(model: Model) -> bool:
    steps = [step for plan in model.plans for step in walk(plan.steps)]
    return any(view.dtype.is_half for s in steps for view in (*s.reads, *s.streams, *s.writes))


def _settings(model: Model, files: set[str]) -> str:
    machine = model.machine
    names = [name for name, file in _definers().items() if file in files]
    names += _OPAQUE.findall(kernel_text("scalar.h"))
    return "\n".join(
        [
            f"/* The weights are packed for {machine.name}, and these have to match. */",
            "#pragma once",
            f"#define SMALL {machine.is_small:d}",
            f"#define HALVES {not machine.is_small or _has_halves(model):d}",
            f"#define LANES {machine.lanes}",
            f"#define QUADS {machine.quads}",
            "#define RL_EXPORT",
            "",
            "/* Another model in the same program has its own kernels. */",
            *(f"#define {name} {model.interface.name}_own_{name}" for name in sorted(names)),
            "",
        ]
    )


def kernel_files(model: Model, names: Iterable[str], files: Iterable[str]) -> dict[str, str]:
    """For one folder: those files, those that define those names, and all that they need."""
    found = _reached(names, files, model.machine.is_small)
    texts = {
        posixpath.basename(file): _INCLUDED.sub(_from_same_folder, kernel_text(file))
        for file in sorted(found)
    }
    declared = header(fields, CHUNK=model.library.chunk)
    return texts | {"settings.h": _settings(model, found), "fields.h": declared}


def _from_same_folder(include: re.Match[str]) -> str:
    return f'#include "{posixpath.basename(include[1])}"'
