"""`relaylite emit`."""

from enum import StrEnum
from typing import Annotated

import typer

from relaylite.cli import console, options
from relaylite.ir.devices import HOST, Device
from relaylite.workbench.loading import load_program


class Target(StrEnum):
    C = "c"
    CUDA = "cuda"
    PLAN = "plan"


def emit(
    file: options.File,
    target: Annotated[
        Target, typer.Option("--target", help="The kernels' language, or plan.")
    ] = Target.C,
    module: options.Module = None,
    plugins: options.Plugins = None,
) -> None:
    """Print the kernels that -O2 generates, as one file, or the plans that launch them.

    It needs no compiler and no GPU.
    """
    from relaylite.runtime.emit import emit_plans, emit_source

    program = load_program(file, module=module)
    if target is Target.PLAN:
        console.write(emit_plans(program))
        return
    device = HOST if target is Target.C else Device.parse("cuda:0")
    console.write(emit_source(program, device).removesuffix("\n"))
