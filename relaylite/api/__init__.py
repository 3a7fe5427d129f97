"""The public functions and handles. Everything below this module is internal."""

import numbers
import os
import threading
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from relaylite.checker.check import check_program
from relaylite.errors import Error
from relaylite.formats.tensors import load_tensors
from relaylite.ir.devices import Device
from relaylite.ir.nodes import Program
from relaylite.limits import reserve_stack
from relaylite.passes.base import Context
from relaylite.passes.bind import bind_params
from relaylite.passes.pipeline import parse_pipeline, run_pipeline
from relaylite.syntax.printer import print_program
from relaylite.syntax.reader import load_file, parse_text
from relaylite.values.session import Session, Stats

if TYPE_CHECKING:
    from onnx import ModelProto

    from relaylite.runtime.runner import Runner


class Module:
    """A Relay program, from `parse`, `load` or `from_onnx`. `str` of it is its text."""

    __slots__ = ("_is_checked", "_program")

    def __init__(self, program: Program, *, is_checked: bool = False) -> None:
        self._program, self._is_checked = program, is_checked

    def __str__(self) -> str:
        return to_text(self)

    def __repr__(self) -> str:
        return (
            f"<relaylite.Module with {', '.join(f'@{name}' for name in self._program.functions)}>"
        )

    def _repr_html_(self) -> str:
        """What Jupyter shows: the text, highlighted, without the values of large constants."""
        from relaylite.editor.lexer import to_html

        return to_html(to_text(self, metadata=False).partition("\n#[metadata]")[0])


class Executable:
    """A compiled function, from `compile`. Threads may share it, and it can be pickled."""

    def __init__(self, runner: "Runner") -> None:
        self._runner, self._last = runner, threading.local()

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        """Run it on `(a, b)`, `(x=a, y=b)` or `({"x": a, "y": b})`."""
        session = Session()
        self._last.stats = session.stats
        return self._runner.call(args, kwargs, session)

    @property
    def stats(self) -> Stats:
        """The counts of this thread's last call."""
        return getattr(self._last, "stats", None) or Stats()

    def __reduce__(self) -> tuple[Any, ...]:
        return Executable, (self._runner,)


def _require(value: object, kind: Any, what: str, expected: str) -> None:
    if not isinstance(value, kind):
        raise Error(f"{what}: expected {expected}, found {type(value).__name__}")


def _program_of(module: Module) -> Program:
    _require(module, Module, "module", "a Module, as relaylite.parse and relaylite.load give")
    reserve_stack()
    return module._program


def checked_program(
    module: Module, params: Mapping[str, Any] | None = None, entry: str = "main"
) -> Program:
    """The IR behind a handle, with `params` bound. For the layers above this one."""
    _require(params, Mapping | None, "params", "a dict of arrays by name")
    return bind_params(check(module)._program, params or {}, entry)


def parse(text: str) -> Module:
    """Read Relay text: a module, or a dump as it was pasted."""
    _require(text, str, "text", "a string (relaylite.load reads a file)")
    reserve_stack()
    return Module(parse_text(text))


def load(path: str | os.PathLike[str]) -> Module:
    """Read a file of Relay text. Errors name the file."""
    _require(path, str | os.PathLike, "path", "a file's path")
    reserve_stack()
    return Module(load_file(path))


def load_params(path: str | os.PathLike[str]) -> dict[str, NDArray[Any]]:
    """Read the arrays of a .npz, a .safetensors or one of TVM's .params files, by name."""
    _require(path, str | os.PathLike, "path", "a file's path")
    return load_tensors(path)


def check(module: Module) -> Module:
    """Infer types and verify devices. The Error for a faulty program lists all its faults."""
    program = _program_of(module)
    return module if module._is_checked else Module(check_program(program), is_checked=True)


def transform(module: Module, pipeline: str, *, params: Mapping[str, Any] | None = None) -> Module:
    """Make `params` constants of @main, then run passes such as "fold-constant,fuse-ops"."""
    _require(pipeline, str, "pipeline", "a string of passes between commas")
    steps = parse_pipeline(pipeline)
    return check(Module(run_pipeline(checked_program(module, params), steps, Context())))


def to_text(module: Module, *, types: bool = False, metadata: bool = True) -> str:
    """Print a module. `types` adds `ty=` comments; `metadata=False` omits large constants."""
    return print_program(
        _program_of(check(module) if types else module), types=types, metadata=metadata
    )


def compile(
    module: Module,
    *,
    params: Mapping[str, Any] | None = None,
    opt_level: int = 2,
    device: str = "cpu",
    threads: int | None = None,
    entry: str = "main",
    exact: bool = False,
) -> Executable:
    """Make one function callable, with `params` as constants.

    Level 0 interprets, level 1 optimises and plans memory, and level 2 also generates kernels.
    `threads` is for those kernels; by default they use every core that the process may.
    `exact` gives up the shortcuts that round otherwise: Winograd, and scales folded into weights.
    """
    from relaylite.runtime.runner import Options, Runner

    _require(device, str, "device", 'a string such as "cpu" or "cuda:0"')
    _require(entry, str, "entry", "a function's name")
    _require(exact, bool | np.bool_, "exact", "True or False")
    if opt_level not in (0, 1, 2):
        raise Error(f"opt_level: expected 0, 1 or 2, found {opt_level!r}")
    if threads is not None and not (isinstance(threads, numbers.Integral) and threads >= 1):
        raise Error(f"threads: expected 1 or more, found {threads!r}")
    try:
        place = Device.parse(device).memory
    except ValueError as error:
        raise Error(f"device: {error}") from None
    threads = threads and min(int(threads), 1 << 16)
    options = Options(int(opt_level), place, threads, entry, bool(exact))
    return Executable(Runner(checked_program(module, params, entry), options))


def from_onnx(model: "ModelProto | str | os.PathLike[str]") -> Module:
    """Import an ONNX model, with its weights as constants. The Error lists all that it lacks."""
    from relaylite.onnx.importing.model import import_model

    return Module(import_model(model), is_checked=True)


def to_onnx(module: Module) -> "ModelProto":
    """@main as an ONNX model. The Error lists, by line, all that ONNX cannot say."""
    from relaylite.onnx.exporting.model import export_program

    return export_program(checked_program(module))
