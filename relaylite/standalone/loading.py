"""Calling a built .so. Nothing here needs the parser, the passes or a compiler."""

import _ctypes
import ctypes
import itertools
import os
import platform
import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from relaylite.errors import Error, require_kind
from relaylite.formats.files import reading
from relaylite.ir.nodes import Block, Function, Var
from relaylite.ir.types import leaves, nested_like, tensors_in
from relaylite.runtime.cores import available_cores, thread_count
from relaylite.standalone.manifest import Manifest, read_manifest
from relaylite.values.arguments import Signature
from relaylite.values.processors import family_of, has_feature
from relaylite.values.spaces import to_host

_BAD_INDEX = 2  # as in the model's header
_ALIGNMENT = 64
_LOADS = itertools.count()


def _require_cpu(manifest: Manifest, path: str) -> None:
    if manifest.family != (family := family_of(platform.machine())):
        raise Error(f"{path} was built for {manifest.family}, but this CPU is {family}")
    if lacking := [feature for feature in manifest.features if not has_feature(feature)]:
        problem = f"{path} was built for {manifest.cpu}, and this CPU lacks {', '.join(lacking)}"
        raise Error(f"{problem}: build it again here, or with an older --cpu")


def _opened(path: str) -> ctypes.CDLL:
    """The system's loader knows libraries by name, and would hand back what that name was before a
    rebuild. So each load spells the path in a way of its own."""
    folder, file = os.path.split(os.path.abspath(path))
    detour = f"{next(_LOADS):b}".replace("1", "./").replace("0", ".//")
    try:
        return ctypes.CDLL(f"{folder}/{detour}{file}")
    except OSError as error:
        raise Error(f"cannot load {path}: {str(error).replace(detour + file, file)}") from None


class Library:
    """A built model, from `load_library`. It is called as an `Executable` is, from any threads."""

    def __init__(self, path: str, threads: int | None) -> None:
        with reading(path) as file:
            manifest = self._manifest = read_manifest(file, path)
        _require_cpu(manifest, path)
        self._code, self._threads = _opened(path), ctypes.c_int64(threads or available_cores())
        weakref.finalize(self, _ctypes.dlclose, self._code._handle).atexit = False
        params = tuple(Var(name, type) for name, type in manifest.params.items())
        self._signature = Signature(Function(Block(params, (), Var())), "main")
        types = [tensor for param in params for tensor in tensors_in(param.type)]
        places = {d: (n, axis) for n, t in enumerate(types) for axis, d in enumerate(t.shape)}
        self._places = [places[name] for name in manifest.sizes]
        self._results = list(tensors_in(manifest.result))
        self._shapes: tuple[list[int] | None, Any, list[tuple[int, ...]]] = None, None, []
        self._arenas: list[tuple[NDArray[Any], int]] = []  # one for each call at the same time

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        """Run it on `(a, b)`, `(x=a, y=b)` or `({"x": a, "y": b})`."""
        values = leaves(tuple(self._signature.arguments(args, kwargs)))
        inputs = [np.require(to_host(value), requirements=["C", "A"]) for value in values]
        sizes = [inputs[input].shape[axis] for input, axis in self._places]
        if (last := self._shapes)[0] != sizes:
            last = self._shapes = sizes, *self._shapes_for(sizes)
        try:
            results = [np.empty(s, type.dtype.numpy) for s, type in zip(last[2], self._results)]
            fault = self._run(last[1], [*inputs, *results])
        except MemoryError as error:
            raise Error(f"out of memory ({error})") from None
        if fault:
            raise Error("an index is out of range" if fault == _BAD_INDEX else "out of memory")
        return nested_like(self._manifest.result, results)

    def _shapes_for(self, sizes: Sequence[int]) -> tuple[Any, list[tuple[int, ...]]]:
        """The sizes as C takes them, and the shapes of the results."""
        named = list(zip(self._manifest.sizes.items(), sizes))
        for (name, most), size in named:
            if size > most:
                raise Error(
                    f"the size {name} is {size}, but the library was built for up to {most}"
                )
        given = (ctypes.c_int64 * len(sizes))(*sizes)
        shapes = [(ctypes.c_int64 * type.rank)() for type in self._results]
        pointers = (ctypes.c_void_p * len(shapes))(*map(ctypes.addressof, shapes))
        if self._code.relaylite_shapes(given, pointers):
            listed = ", ".join(f"{name} = {size}" for (name, _), size in named)
            raise Error(f"the program does not take {listed}")
        return given, list(map(tuple, shapes))

    def _run(self, sizes: Any, arrays: Sequence[NDArray[Any]]) -> int:
        try:
            arena = self._arenas.pop()
        except IndexError:
            memory = np.empty(self._manifest.arena_bytes + _ALIGNMENT, "uint8")
            arena = memory, memory.ctypes.data + -memory.ctypes.data % _ALIGNMENT
        addresses = 0, arena[1], *[array.ctypes.data for array in arrays]
        slots = (ctypes.c_size_t * self._manifest.slots)(*addresses)
        fault: int = self._code.relaylite_run(sizes, slots, self._threads)
        self._arenas.append(arena)
        return fault


def load_library(path: str | os.PathLike[str], *, threads: int | None = None) -> Library:
    """Load a .so that `build` made. That runs its native code, so load only what you trust.

    By default its kernels use every core that the process may.
    """
    require_kind(path, str | os.PathLike, "path", "a file's path")
    return Library(os.fsdecode(path), thread_count(threads))
