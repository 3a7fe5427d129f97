"""The public functions and handles. Everything below this module is internal."""

import numbers
import os
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from relaylite.checker.check import check_program
from relaylite.checker.instances import with_entry
from relaylite.errors import Error, require_kind
from relaylite.formats.tensors import load_tensors
from relaylite.ir.devices import Device
from relaylite.ir.nodes import Program
from relaylite.ir.traversal import nests_deeper
from relaylite.limits import deep_stack
from relaylite.passes.base import ENCLOSING, Context
from relaylite.passes.bind import bind_params
from relaylite.passes.pipeline import parse_pipeline, run_pipeline
from relaylite.runtime.cores import thread_count
from relaylite.syntax.calls import with_added_operators
from relaylite.syntax.printer import print_program
from relaylite.syntax.reader import parse_text, read_bytes
from relaylite.values.session import Session, Stats
from relaylite.workbench.loading import program_in

if TYPE_CHECKING:
    from onnx import ModelProto

    from relaylite.api.pickling import Table
    from relaylite.runtime.runner import Runner
    from relaylite.workbench.values import Value

# A program that nests no deeper runs within any usable recursion limit. Its calls leave the limit
# alone, since changing it takes as long as a small call does.
_SHALLOW = 24


class Module:
    """A Relay program, from `parse`, `load` or an importer. `str` of it is its text."""

    __slots__ = ("_is_checked", "_program")

    def __init__(self, program: Program, *, is_checked: bool = False) -> None:
        self._program, self._is_checked = program, is_checked

    def __str__(self) -> str:
        return to_text(self)

    def __repr__(self) -> str:
        names = [*self._program.patterns, *self._program.functions]
        return f"<relaylite.Module with {', '.join(f'@{name}' for name in names)}>"

    @deep_stack()
    def values(self, *, entry: str = "main") -> "list[Value]":
        """The values of a function in order: its parameters, and then all that it computes.

        A call of a fused, partitioned or plain function stands for the values within that.
        """
        from relaylite.workbench.listing import Listing
        from relaylite.workbench.values import values_of

        require_kind(entry, str, "entry", "a function's name")
        return values_of(Listing(checked_program(self, entry=entry), entry))

    def _repr_html_(self) -> str:
        """What Jupyter shows: the text, highlighted, without the values of large constants."""
        from relaylite.editor.lexer import to_html

        return to_html(to_text(self, metadata=False).partition("\n#[metadata]")[0])

    def __reduce__(self) -> tuple[Any, ...]:
        from relaylite.api.pickling import pack

        return _unpickle_module, (pack(self._program), self._is_checked)


class Executable:
    """A compiled function, from `compile`. Threads may share it, and it can be pickled."""

    def __init__(self, runner: "Runner") -> None:
        self._runner, self._last = runner, threading.local()
        self._is_deep = nests_deeper(runner.program, _SHALLOW)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        """Run it on `(a, b)`, `(x=a, y=b)` or `({"x": a, "y": b})`."""
        session = Session()
        self._last.stats = session.stats
        if self._is_deep:
            with deep_stack():
                return self._runner.call(args, kwargs, session)
        return self._runner.call(args, kwargs, session)

    @property
    def stats(self) -> Stats:
        """The counts of this thread's last call."""
        return getattr(self._last, "stats", None) or Stats()

    def __reduce__(self) -> tuple[Any, ...]:
        from relaylite.api.pickling import pack

        return _unpickle_executable, (pack((self._runner.program, vars(self._runner.options))),)


# Pickles name these two functions. Those of version 1 name the two classes, `Module`'s slots and
# `Executable`'s constructor.
def _unpickle_module(table: "Table", is_checked: bool) -> Module:
    from relaylite.api.pickling import unpack

    return Module(unpack(table), is_checked=is_checked)


def _unpickle_executable(table: "Table") -> Executable:
    from relaylite.api.pickling import unpack
    from relaylite.runtime.runner import Options, Runner

    program, options = unpack(table)
    return Executable(Runner(program, Options(**options)))


def _program_of(module: Module) -> Program:
    require_kind(module, Module, "module", "a Module, as relaylite.parse and relaylite.load give")
    return module._program


@deep_stack()
def checked_program(
    module: Module, params: Mapping[str, Any] | None = None, entry: str = "main"
) -> Program:
    """The IR behind a handle, with `params` bound. For the layers above this one."""
    require_kind(params, Mapping | None, "params", "a dict of arrays by name")
    if (program := with_entry(_program_of(module), entry)) is not module._program:
        module = Module(program)
    return bind_params(check(module)._program, params or {}, entry)


@deep_stack()
def parse(text: str) -> Module:
    """Read Relay text: a module, or a dump as it was pasted."""
    require_kind(text, str, "text", "a string (relaylite.load reads a file)")
    return Module(parse_text(text))


@deep_stack()
def load(path: str | os.PathLike[str], *, module: int | str | None = None) -> Module:
    """Read Relay text, a module from `tvm.ir.save_json`, or a Model Library Format archive.

    Of several modules in a log, `module` is the Nth from 1, or the last one printed after a pass.
    Of several models in an archive, it is a name. Errors name the file.
    """
    require_kind(path, str | os.PathLike, "path", "a file's path")
    require_kind(module, numbers.Integral | str | None, "module", "a number or a pass's name")
    return Module(
        program_in(read_bytes(path), os.fspath(path), None if module is None else str(module))
    )


def load_params(path: str | os.PathLike[str]) -> dict[str, NDArray[Any]]:
    """Read the arrays of a .npz, a .safetensors or one of TVM's .params files, by name."""
    require_kind(path, str | os.PathLike, "path", "a file's path")
    return load_tensors(path)


@deep_stack()
def check(module: Module) -> Module:
    """Infer types and verify devices. The Error for a faulty program lists all its faults."""
    program = with_added_operators(_program_of(module))
    is_done = module._is_checked and program is module._program
    return module if is_done else Module(check_program(program), is_checked=True)


@deep_stack()
def transform(module: Module, pipeline: str, *, params: Mapping[str, Any] | None = None) -> Module:
    """Make `params` constants of @main, then run passes such as "fold-constant,fuse-ops"."""
    require_kind(pipeline, str, "pipeline", "a string of passes between commas")
    steps, context = parse_pipeline(pipeline), ENCLOSING.get() or Context()
    return check(Module(run_pipeline(checked_program(module, params), steps, context)))


@deep_stack()
def rewrite(
    module: Module, pattern: str, replacement: "str | Callable[[dict[str, Value]], str | None]"
) -> Module:
    """Replace each match of a Relay expression, such as "log(exp(%a))", by another, such as "%a".

    `replacement` may be a function from the match's values, by name, to Relay text, or to None to
    leave that match.
    """
    from relaylite.workbench.rewriting import rewritten

    require_kind(pattern, str, "pattern", 'a Relay expression such as "log(exp(%a))"')
    require_kind(replacement, str | Callable, "replacement", "a Relay expression or a function")
    result = rewritten(program := checked_program(module), pattern, replacement)
    return check(Module(result, is_checked=result is program))


@deep_stack()
def to_text(module: Module, *, types: bool = False, metadata: bool = True) -> str:
    """Print a module. `types` adds `ty=` comments; `metadata=False` omits large constants."""
    return print_program(
        _program_of(check(module) if types else module), types=types, metadata=metadata
    )


@deep_stack()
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
    `exact` gives up the shortcuts that round otherwise: Winograd in floats, scales folded into
    weights, and integers in place of dequantized operands or of float data.
    """
    from relaylite.runtime.runner import Options, Runner

    require_kind(device, str, "device", 'a string such as "cpu" or "cuda:0"')
    require_kind(entry, str, "entry", "a function's name")
    require_kind(exact, bool | np.bool_, "exact", "True or False")
    level, threads = _level(opt_level), thread_count(threads)
    try:
        place = Device.parse(device).memory
    except ValueError as error:
        raise Error(f"device: {error}") from None
    options = Options(level, place, threads, entry, bool(exact))
    return Executable(Runner(checked_program(module, params, entry), options))


def _level(opt_level: int) -> int:
    if opt_level not in (0, 1, 2):
        raise Error(f"opt_level: expected 0, 1 or 2, found {opt_level!r}")
    return int(opt_level)


def _words(given: Iterable[str], what: str, examples: str) -> list[str]:
    require_kind(given, Iterable, what, "a list of names")
    words = [given] if isinstance(given, str) else list(given)
    for word in words:
        require_kind(word, str, what, f"names such as {examples}")
    return words


@deep_stack()
def trace(
    module: Module,
    inputs: Mapping[str, Any],
    *,
    params: Mapping[str, Any] | None = None,
    opt_level: int = 0,
) -> dict[str, NDArray[Any]]:
    """Run @main, and give every tensor in it by its name, without the `%`.

    A value with no name goes by its line and column, and the results are also `out.0` and so on.
    """
    from relaylite.runtime.runner import Options
    from relaylite.workbench.listing import Listing
    from relaylite.workbench.tracing import Subject, every_tensor

    require_kind(inputs, Mapping, "inputs", "a dict of arrays by name")
    options, listing = Options(_level(opt_level)), Listing(checked_program(module, params))
    return every_tensor(Subject.of(listing, [inputs], options))


@deep_stack()
def extract(module: Module, outputs: Iterable[str], *, inputs: Iterable[str] = ()) -> Module:
    """The part of @main that computes `outputs`, such as "%37" or a layer, from `inputs`.

    Those are its first parameters, followed by the parameters of @main that it still needs.
    """
    from relaylite.workbench import extracting

    ends = [
        _words(*given, '"%37" or "conv1"') for given in ((outputs, "outputs"), (inputs, "inputs"))
    ]
    if not ends[0]:
        raise Error("outputs: expected at least one value")
    return Module(extracting.extract(checked_program(module), *ends), is_checked=True)


@deep_stack()
def quantize(
    module: Module,
    batches: Iterable[Mapping[str, Any]],
    *,
    params: Mapping[str, Any] | None = None,
    keep: Iterable[str] = (),
) -> Module:
    """@main with its layers in 8-bit `qnn` operators. Its inputs and results keep their types.

    `batches` are dicts of typical inputs, and are read once. `keep` names operators such as
    "nn.dense", and values such as "%37", that are to stay float32.
    """
    from relaylite.quantizing.batches import Data
    from relaylite.quantizing.program import quantize_program

    def labelled() -> Iterator[Data]:
        for number, batch in enumerate(batches, 1):
            require_kind(batch, Mapping, f"batch {number}", "a dict of inputs by name")
            yield Data(f"batch {number}", batch)

    if isinstance(batches, Mapping):
        raise Error("batches: expected an iterable of dicts, found one dict; put it in a list")
    require_kind(batches, Iterable, "batches", "an iterable of dicts of inputs")
    words = _words(keep, "keep", '"nn.dense" or "%37"')
    done = quantize_program(checked_program(module, params), labelled(), words)
    return Module(done.result, is_checked=True)


@deep_stack()
def build(
    module: Module,
    path: str | os.PathLike[str],
    *,
    params: Mapping[str, Any] | None = None,
    name: str = "model",
    cpu: str = "native",
    max_sizes: Mapping[str, int] | None = None,
) -> None:
    """Write @main as a folder of C that needs no runtime or, if `path` ends in .so, as a library.

    `cpu` may also be "x86-64-v3", "x86-64-v4", "aarch64" or "generic". `max_sizes` has the bound
    of each named size. The Error lists, by line, all that cannot be built.
    """
    from relaylite.standalone.building import build_program, check_output
    from relaylite.standalone.interface import check_name
    from relaylite.targets.cpu.machines import machine_named

    require_kind(path, str | os.PathLike, "path", "the path of a folder or of a .so")
    require_kind(name, str, "name", "a string")
    require_kind(cpu, str, "cpu", "a string")
    require_kind(max_sizes, Mapping | None, "max_sizes", "a dict of bounds by name")
    for size, most in (max_sizes or {}).items():
        require_kind(size, str, "max_sizes", "the names of sizes as its keys")
        require_kind(most, numbers.Integral, f"max_sizes: {size}", "a whole number")
    check_name(name)
    check_output(path := os.fsdecode(path), machine := machine_named(cpu))
    bounds = {size: int(most) for size, most in (max_sizes or {}).items()}
    build_program(checked_program(module, params), path, name, machine, bounds)


@deep_stack()
def from_onnx(model: "ModelProto | str | os.PathLike[str]") -> Module:
    """Import an ONNX model, with its weights as constants. The Error lists all that it lacks."""
    from relaylite.onnx.importing.model import import_model

    return Module(import_model(model).whole(), is_checked=True)


@deep_stack()
def from_tflite(path: str | os.PathLike[str]) -> Module:
    """Import a .tflite file, with its weights as constants. The Error lists all that it lacks."""
    from relaylite.tflite.model import import_model

    require_kind(path, str | os.PathLike, "path", "a file's path")
    return Module(import_model(path).whole(), is_checked=True)


@deep_stack()
def to_onnx(module: Module) -> "ModelProto":
    """@main as an ONNX model. The Error lists, by line, all that ONNX cannot say."""
    from relaylite.onnx.exporting.model import export_program

    return export_program(checked_program(module))
