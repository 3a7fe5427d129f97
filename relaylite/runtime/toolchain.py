"""The system's C compiler: from source to a loaded library."""

import ctypes
import os
import platform
import shlex
import shutil
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from functools import cache, cached_property
from pathlib import Path
from typing import NamedTuple

from relaylite.runtime.cache import KernelCache, digest, kernel_directory
from relaylite.runtime.executor import Unavailable
from relaylite.runtime.progress import progress

LANGUAGE_FLAGS = ("-std=gnu11", "-fopenmp-simd", "-fno-strict-aliasing", "-fwrapv")
LIBRARY_FLAGS = ("-O2", "-fPIC", "-fvisibility=hidden", "-pthread")
# Fast math would lose NaN, and flush subnormal numbers in the whole process, so these overrule CC.
# Without -fno-trapping-math, a loop with a comparison of floats is not vectorised.
FLOAT_FLAGS = ("-fno-fast-math", "-fno-math-errno", "-fno-trapping-math")
KEEP_SUBNORMALS = "-fno-unsafe-math-optimizations"  # it goes first, and makes Clang warn
_QUIET_SECONDS = 1.0  # compiling shows its progress on a terminal after this long

# Libraries stay loaded, by their keys: kernels of earlier executables may still be running.
_LOADED: dict[str, ctypes.PyDLL] = {}


class Unit(NamedTuple):
    """One library's source. `contracts` allows fused multiply-add where none was written."""

    source: str
    contracts: bool


def contraction_flag(contracts: bool) -> str:
    return f"-ffp-contract={'fast' if contracts else 'off'}"


@cache
def _processor() -> str:
    """What `-march=native` depends on. A home directory may be shared by unlike machines."""
    with suppress(OSError), open("/proc/cpuinfo", encoding="utf-8") as file:
        first = file.read(8192).partition("\n\n")[0].splitlines()
        wanted = ("model", "flags", "Features", "CPU part", "isa")
        return "\n".join(line for line in first if line.startswith(wanted))
    return platform.node()


def _machine_flags() -> list[str]:
    if platform.machine() == "x86_64":
        return ["-march=native", "-mprefer-vector-width=512"]
    return ["-mcpu=native"] if platform.machine() in ("aarch64", "arm64") else []


class Toolchain:
    """The compiler that `CC` names, or else the first of cc, gcc and clang.

    If it is not there, what it built earlier is still loaded from the cache.
    """

    def __init__(self) -> None:
        if os.name != "posix":
            raise Unavailable("generated kernels need Linux or macOS")
        try:
            self._name, *options = shlex.split(os.environ.get("CC", "")) or [""]
        except ValueError as error:
            raise Unavailable(f"CC cannot be read: {error}") from None
        names = [self._name] if self._name else ["cc", "gcc", "clang"]
        self._path = next(filter(None, map(shutil.which, names)), None)
        # The options of CC come after the machine's, so that they can name another instruction set.
        self.options = ["-O3" if option == "-Ofast" else option for option in options]
        self._flags = [*LANGUAGE_FLAGS, *LIBRARY_FLAGS, "-shared", *_machine_flags()]
        self._flags += [*self.options, KEEP_SUBNORMALS, *FLOAT_FLAGS]
        self._cache = KernelCache(kernel_directory())

    def compiler(self) -> str:
        """Its path; Unavailable if it is not there."""
        if self._path is None:
            missing = f"the C compiler {self._name} was not" if self._name else "no C compiler was"
            raise Unavailable(f"{missing} found")
        return self._path

    @cached_property
    def _compiler_digest(self) -> str:
        status = os.stat(path := os.path.realpath(self.compiler()))
        return digest(path, status.st_size, status.st_mtime_ns)[:16]

    def _key(self, unit: Unit) -> str:
        """A digest of what is asked for, and then one of the compiler that answers."""
        request = digest(self._name, self._flags, platform.machine(), _processor(), unit)
        if self._path is None and (cached := self._cache.find(request)):
            return cached
        return f"{request}-{self._compiler_digest}"

    def load(self, units: Sequence[Unit]) -> list[ctypes.PyDLL]:
        """The libraries, from memory, from the cache or from the compiler."""
        keys = [self._key(unit) for unit in units]
        if wanted := {key: unit for key, unit in zip(keys, units) if key not in _LOADED}:
            try:
                self._load_new(wanted)
            except OSError as error:
                raise Unavailable(f"kernels cannot be built or loaded: {error}") from None
        return [_LOADED[key] for key in keys]

    def _load_new(self, units: dict[str, Unit]) -> None:
        # What is loaded is a private copy, so nothing can change it after it has been verified.
        with tempfile.TemporaryDirectory(
            prefix="relaylite-", dir=self._scratch_parent()
        ) as scratch:
            paths = {key: Path(scratch, f"{key}.so") for key in units}
            missing = {}
            for key, unit in units.items():
                if library := self._cache.get(key):
                    paths[key].write_bytes(library)
                else:
                    missing[paths[key]] = unit
            if missing:
                self._compile_all(missing)
            for key, path in paths.items():
                _LOADED.setdefault(key, ctypes.PyDLL(str(path)))
                if path in missing:
                    self._cache.put(key, path.read_bytes())

    def _scratch_parent(self) -> Path | None:
        """The usual temporary directory, unless it is mounted so that no code can run from it."""
        forbidden = os.statvfs(tempfile.gettempdir()).f_flag & getattr(os, "ST_NOEXEC", 0)
        return self._cache.directory.parent if forbidden else None

    def _compile_all(self, units: dict[Path, Unit]) -> None:
        commands = []
        for library, unit in units.items():
            (source := library.with_suffix(".c")).write_text(unit.source, encoding="utf-8")
            flags = [*self._flags, contraction_flag(unit.contracts)]
            commands.append([*flags, str(source), "-o", str(library), "-lm"])
        self.run_all(commands)
        if not all(library.exists() for library in units):
            raise Unavailable(f"{self.compiler()} failed (it gave no reason)")

    def run_all(self, commands: Sequence[Sequence[str]], folder: Path | None = None) -> None:
        """`run` for each, side by side."""
        from concurrent.futures import ThreadPoolExecutor, wait

        showing = progress("compiling kernels", _QUIET_SECONDS)
        with showing as show, ThreadPoolExecutor(len(commands)) as pool:
            jobs = [pool.submit(self.run, arguments, folder) for arguments in commands]
            while pending := wait(jobs, timeout=0.25).not_done:
                show(f"{len(jobs) - len(pending)} of {len(jobs)} files")
        for job in jobs:
            job.result()

    def run(self, arguments: Sequence[str], folder: Path | None = None) -> str:
        """What the compiler prints for those arguments; Unavailable if it fails."""
        import subprocess

        command = [os.path.abspath(self.compiler()), *arguments]
        done = subprocess.run(command, capture_output=True, text=True, errors="replace", cwd=folder)
        if done.returncode:
            lines = done.stderr.splitlines()
            cause = next((line for line in lines if "error" in line), lines[0] if lines else "")
            raise Unavailable(f"{command[0]} failed ({cause or 'it gave no reason'})")
        return done.stdout
