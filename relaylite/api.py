"""The public functions and handles. Everything below this module is internal."""

import os
import threading
from collections.abc import Mapping
from typing import Any

from numpy.typing import NDArray

from relaylite import limits
from relaylite.checker.check import check_program
from relaylite.formats.tensors import load_tensors
from relaylite.interpreter.session import Session, Stats
from relaylite.ir.devices import Device
from relaylite.ir.nodes import Program
from relaylite.passes.base import Context
from relaylite.passes.bind import bind_params
from relaylite.passes.pipeline import parse_pipeline, run_pipeline
from relaylite.syntax.printer import print_program
from relaylite.syntax.reader import load_file, parse_text


class Module:
    """A Relay program. It is immutable, and `str` of it is its text."""

    def __init__(self, program: Program, *, checked: bool = False) -> None:
        self._program, self._checked = program, checked

    def __str__(self) -> str:
        return to_text(self)


class Executable:
    def __init__(self, runner: Any) -> None:
        self._runner, self._local = runner, threading.local()

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        session = Session()
        self._local.stats = session.stats
        return self._runner.call(args, kwargs, session)

    @property
    def stats(self) -> Stats:
        return getattr(self._local, "stats", None) or Stats()


def parse(text: str) -> Module:
    limits.reserve_stack()
    return Module(parse_text(text))


def load(path: str | os.PathLike[str]) -> Module:
    limits.reserve_stack()
    return Module(load_file(path))


def check(module: Module) -> Module:
    limits.reserve_stack()
    return module if module._checked else Module(check_program(module._program), checked=True)


def transform(module: Module, pipeline: str, *, params: Mapping[str, Any] | None = None) -> Module:
    steps = parse_pipeline(pipeline)
    program = bind_params(check(module)._program, params or {}, "main")
    return check(Module(run_pipeline(program, steps, Context())))


def to_text(module: Module, *, types: bool = False, metadata: bool = True) -> str:
    limits.reserve_stack()
    program = (check(module) if types else module)._program
    return print_program(program, types=types, metadata=metadata)


def load_params(path: str | os.PathLike[str]) -> dict[str, NDArray[Any]]:
    return load_tensors(path)


def compile(
    module: Module,
    *,
    params: Mapping[str, Any] | None = None,
    opt_level: int = 2,
    device: str = "cpu",
    threads: int | None = None,
    entry: str = "main",
) -> Executable:
    from relaylite.runtime.runner import Runner

    program = bind_params(check(module)._program, params or {}, entry)
    return Executable(Runner(program, Device.parse(device).memory, entry))
