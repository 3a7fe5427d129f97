"""`relaylite run`."""

import os
from collections.abc import Iterable
from typing import Annotated

import typer

from relaylite.cli import console, options
from relaylite.errors import warn
from relaylite.formats.tensors import encoder_for, save_tensors
from relaylite.ir.devices import Device
from relaylite.ir.types import leaves
from relaylite.passes.base import Context
from relaylite.passes.pipeline import parse_pipeline, run_pipeline
from relaylite.values.session import Session
from relaylite.values.spaces import real_space, to_host
from relaylite.workbench.loading import load_program, weights_beside


def run(
    file: options.File,
    input: options.Input = None,
    inputs: options.Inputs = None,
    params: options.Params = None,
    random: options.Random = False,
    seed: options.Seed = 0,
    shape: options.Shape = None,
    output: Annotated[
        str | None,
        typer.Option("--output", metavar="FILE.npz", help="Save the results as out.0, out.1, ..."),
    ] = None,
    level: Annotated[
        int,
        typer.Option(
            "-O",
            metavar="LEVEL",
            min=0,
            max=2,
            help="0 interprets, 1 optimises and plans memory, 2 also generates kernels.",
        ),
    ] = 2,
    exact: Annotated[
        bool, typer.Option("--exact", help="Use no Winograd, and fold no scale into weights.")
    ] = False,
    pipeline: options.Pipeline = None,
    device: Annotated[
        str, typer.Option("--device", metavar="DEVICE", help="cpu, cuda or cuda:N.")
    ] = "cpu",
    threads: Annotated[
        int | None,
        typer.Option(
            "--threads",
            metavar="N",
            min=1,
            max=1 << 16,
            help="By default, one for each usable core.",
        ),
    ] = None,
    entry: Annotated[
        str, typer.Option("--entry", metavar="NAME", help="The function to call.")
    ] = "main",
    profile: Annotated[
        bool, typer.Option("--profile", help="Show each kernel's time, the copies and the memory.")
    ] = False,
) -> None:
    """Run a program and show its results.

    With no values given, its inputs are drawn at random. The passes of -p run before those of -O.
    """
    from relaylite.inputs.drawing import with_stand_ins
    from relaylite.inputs.request import Request, complete, read_values
    from relaylite.runtime.runner import Options, Runner
    from relaylite.values.display import show_tensor

    texts, shapes = options.assignments("--input", input), options.shapes(shape)
    with options.faults_in("-p"):
        steps = parse_pipeline(pipeline or "")
    with options.faults_in("--device"):
        place = Device.parse(device).memory
    if output is not None:
        _check_output(output, [file, inputs, params or weights_beside(file), *texts.values()])
    real_space(place)  # before any long work, and any note about it
    entry, given = entry.removeprefix("@"), read_values(texts, inputs)
    program = load_program(file, params, entry, inputs=given)
    may_draw = random or not (texts or inputs is not None or params is not None)
    arguments, stand_ins = complete(program, entry, Request(given, shapes, may_draw, seed))
    program = run_pipeline(with_stand_ins(program, stand_ins), steps, Context(entry))
    runner = Runner(program, Options(level, place, threads, entry, exact))
    tensors = leaves(runner.call(arguments, {}, Session()))
    results = {f"out.{index}": to_host(tensor) for index, tensor in enumerate(tensors)}
    if output is not None:
        save_tensors(output, results)
    console.write("\n".join(show_tensor(*result) for result in results.items()) or "()")
    if profile:
        from relaylite.workbench import profiling

        console.write("\n" + profiling.profile(runner, arguments))
        if level and (names := profiling.unbound_weights(program, entry)):
            advice = "bind them with --params, to have them folded and packed ahead"
            warn(f"weights such as %{names[0]} are inputs here; {advice}", severity="note")


def _check_output(output: str, sources: Iterable[str | None]) -> None:
    with options.faults_in("--output"):
        if output in ("", "-"):
            raise ValueError(f"expected the name of an .npz file, found {output!r}")
        encoder_for(output)
        for source in filter(None, sources):
            if (
                os.path.isfile(output)
                and os.path.isfile(source)
                and os.path.samefile(output, source)
            ):
                raise ValueError(f"{output} is read by this command, and would be lost")
