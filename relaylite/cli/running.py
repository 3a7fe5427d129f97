"""`relaylite run`."""

from typing import Annotated

import typer

from relaylite.cli import console, options


def run(
    file: options.File,
    input: options.Input = None,
    inputs: options.Inputs = None,
    params: options.Params = None,
    random: options.Random = False,
    seed: options.Seed = None,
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
        bool, typer.Option("--exact", help="Take no shortcut that rounds otherwise.")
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
    show: Annotated[
        list[str] | None,
        typer.Option(
            "--show", metavar="VALUE", help="Also show %37, %conv1 or a layer. Repeatable."
        ),
    ] = None,
    dump: Annotated[
        str | None,
        typer.Option("--dump", metavar="FILE.npz", help="Save every tensor, under its name."),
    ] = None,
    save_inputs: Annotated[
        str | None,
        typer.Option(
            "--save-inputs", metavar="FILE.npz", help="Save the inputs, drawn or not, for --inputs."
        ),
    ] = None,
    module: options.Module = None,
    plugins: options.Plugins = None,
) -> None:
    """Run a program and show its results.

    With no values given, its inputs are drawn at random. The passes of -p run before those of -O.
    """
    from relaylite.runtime.runner import Options
    from relaylite.workbench.running import Wanted, check_output, run_file

    flags = options.input_flags(input, inputs, shape, random, seed)
    calls, place = options.pipeline(pipeline), options.device(device)
    written: list[str] = []
    for flag, path in {"--output": output, "--dump": dump, "--save-inputs": save_inputs}.items():
        if path is not None:
            with options.faults_in(flag):
                check_output(path, file, params, flags, written, only_npz=flag == "--dump")
            written.append(path)
    chosen = Options(level, place, threads, entry.removeprefix("@"), exact)
    done = run_file(
        file, module, params, flags, calls, chosen, Wanted(show or [], dump, save_inputs)
    )
    if output is not None:
        done.save(output)
    console.write(done.shown())
    if profile:
        console.write("\n" + done.profile())
        done.note_unbound_weights()
