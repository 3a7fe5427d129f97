"""`relaylite build`."""

import re
from typing import Annotated

import typer

from relaylite.cli import console, options
from relaylite.workbench.loading import load_program


def _bounds(words: list[str] | None) -> dict[str, int]:
    bounds = options.assignments("--max", words)
    with options.faults_in("--max"):
        for name, text in bounds.items():
            if not re.fullmatch(r" *[0-9]{1,18} *", text):
                raise ValueError(f"expected a whole number for {name}, found {text!r}")
    return {name: int(text) for name, text in bounds.items()}


def build(
    file: options.File,
    output: Annotated[
        str,
        typer.Option(
            "-o", metavar="DIR|LIB.so", help="A folder for the sources, or a library for Python."
        ),
    ],
    params: options.Params = None,
    name: Annotated[
        str, typer.Option("--name", metavar="NAME", help="How its files and C names start.")
    ] = "model",
    cpu: Annotated[
        str,
        typer.Option(
            "--cpu",
            metavar="CPU",
            help="native, x86-64-v3, x86-64-v4, aarch64, or generic for microcontrollers.",
        ),
    ] = "native",
    bounds: Annotated[
        list[str] | None,
        typer.Option("--max", metavar="NAME=N", help="The bound of a named size. Repeatable."),
    ] = None,
    module: options.Module = None,
    plugins: options.Plugins = None,
) -> None:
    """Write a program as C that needs no runtime, or as a shared library.

    A folder of sources needs no compiler, whatever the CPU.
    """
    from relaylite.standalone.building import build_program, check_output, report
    from relaylite.standalone.interface import check_name
    from relaylite.targets.cpu.machines import machine_named

    with options.faults_in("--name"):
        check_name(name)
    with options.faults_in("--cpu"):
        machine = machine_named(cpu)
    most = _bounds(bounds)
    check_output(output, machine)
    sources = build_program(load_program(file, params, module=module), output, name, machine, most)
    console.write(report(output, machine, sources))
