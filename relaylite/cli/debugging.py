"""`relaylite compare`, `diff`, `extract`, `reduce` and `stats`."""

import math
import os
import re
from collections.abc import Sequence
from typing import Annotated

import typer

from relaylite.cli import console, options
from relaylite.workbench.loading import STDIN, check_text_output, display_name, load_program

DIFFERENT = 1
_PROGRAM_SUFFIXES = (".rly", ".onnx", ".tflite", ".ipynb", ".log", ".txt")

First = Annotated[str, typer.Argument(metavar="A", help="The reference: a FILE, as for run.")]
Text = Annotated[
    str, typer.Option("-o", metavar="OUT.rly", help="The new program, with its weights.")
]


def mend_value_lists(words: Sequence[str]) -> list[str]:
    """FILE may follow such a list too, as the only word that names a program's file."""
    files = [
        word for word in words if word.lower().endswith(_PROGRAM_SUFFIXES) or os.path.isfile(word)
    ]
    is_first = not words[1:] or not words[1].startswith("-") or words[1] == STDIN
    return options.mend_lists(words, ["--to", "--from"], lambda word: is_first or word not in files)


def _levels(text: str | None, runs: int, programs: int) -> list[int]:
    if text is None:
        return [0, 2] if runs > programs else [0] * runs
    if not re.fullmatch(rf" *[012] *(, *[012] *){{{runs - 1}}}", text):
        expected = (
            "two levels from 0 to 2, such as 0,2"
            if runs > 1
            else "one level from 0 to 2 beside --against"
        )
        raise typer.BadParameter(f"expected {expected}, found {text!r}", param_hint="--levels")
    return list(map(int, text.split(",")))


def _require_files(files: Sequence[str], modules: Sequence[str], most: int) -> None:
    if len(modules) > most:
        raise typer.BadParameter(
            f"it is given {len(modules)} times, for {most} program(s)", param_hint="--module"
        )
    if list(files).count(STDIN) > 1:
        raise typer.BadParameter("standard input can be read only once", param_hint="B")


def _bound(flag: str, help: str) -> object:
    def require_finite(value: float | None) -> float | None:
        if value is not None and not math.isfinite(value):
            raise typer.BadParameter(f"expected a finite number, found {value}")
        return value

    return typer.Option(flag, metavar="X", min=0, help=help, callback=require_finite)


def compare(
    first: First,
    second: Annotated[
        str | None, typer.Argument(metavar="[B]", help="The program to hold to it.")
    ] = None,
    against: Annotated[
        str | None,
        typer.Option(
            "--against", metavar="FILE.npz", help="In place of B: arrays by value or by layer."
        ),
    ] = None,
    levels: Annotated[
        str | None,
        typer.Option(
            "--levels",
            metavar="0,2",
            help="Those of the two runs. By default 0,2 for A alone, and else 0.",
        ),
    ] = None,
    atol: Annotated[
        float | None, _bound("--atol", "The error allowed; for integers, in steps.")
    ] = None,
    rtol: Annotated[float | None, _bound("--rtol", "More, as a share of each element.")] = None,
    device: Annotated[
        str,
        typer.Option(
            "--device", metavar="DEVICE", help="That of the last run: cpu, cuda or cuda:N."
        ),
    ] = "cpu",
    input: options.Input = None,
    inputs: options.Inputs = None,
    params: options.Params = None,
    random: options.Random = False,
    seed: options.Seed = None,
    shape: options.Shape = None,
    module: options.Modules = None,
    plugins: options.Plugins = None,
) -> None:
    """Find the first value at which two programs depart, or two levels, or a program and a board.

    It shows the error of each layer, and exits with 1 if any is past the tolerance.
    """
    from relaylite.runtime.runner import Options
    from relaylite.workbench.comparing.measuring import Tolerance
    from relaylite.workbench.comparing.verdicts import verdict
    from relaylite.workbench.debugging import compare_files

    if second is not None and against is not None:
        raise typer.BadParameter(
            "it takes the place of B, so give only one", param_hint="--against"
        )
    modules, runs = module or [], 2 if against is None else 1
    files = [first] * min(len(modules) or 1, runs) if second is None else [first, second]
    _require_files(files, modules, runs)
    *others, last = _levels(levels, runs, len(files))
    place = options.device(device)
    chosen = [
        *(Options(level, seed=seed or 0) for level in others),
        Options(last, place, seed=seed or 0),
    ]
    flags = options.input_flags(input, inputs, shape, random, seed)
    outcome = compare_files(
        files, modules, against, params, flags, chosen, Tolerance(0, atol, rtol)
    )
    console.write(verdict(outcome))
    if any(row.departs for row in outcome.rows):
        raise typer.Exit(DIFFERENT)


def diff(
    first: Annotated[str, typer.Argument(metavar="A", help="A FILE, as for run.")],
    second: Annotated[str, typer.Argument(metavar="B", help="Another.")],
    module: options.Modules = None,
    plugins: options.Plugins = None,
) -> None:
    """Show where two programs differ in structure, and exit with 1 if they do.

    Names, numbers, the order of lines, and let or graph form make no difference.
    """
    from relaylite.workbench.debugging import diff_files

    _require_files([first, second], module or [], 2)
    if lines := diff_files([first, second], module or []):
        console.write_diff(lines)
        raise typer.Exit(DIFFERENT)


def extract(
    file: options.File,
    outputs: Annotated[list[str], options.TO],
    output: Text,
    inputs: options.From = None,
    params: options.Params = None,
    module: options.Module = None,
    plugins: options.Plugins = None,
) -> None:
    """Write the part of a program between some values as a program of its own."""
    from relaylite.workbench.debugging import extract_file

    with options.faults_in("-o"):
        check_text_output(output, file, [params, *(plugins or ())])
    console.write(extract_file(file, module, params, outputs, inputs or [], output))


def reduce(
    file: options.File,
    test: Annotated[
        str,
        typer.Option(
            "--test",
            metavar="COMMAND",
            help="It gets a candidate's path last, and exits with 0 if that still shows the fault.",
        ),
    ],
    output: Text,
    params: options.Params = None,
    module: options.Module = None,
    plugins: options.Plugins = None,
) -> None:
    """Cut a program down to the least that still shows a fault.

    OUT.rly always has the best so far, so Ctrl-C loses nothing.
    """
    from relaylite.workbench.reducing import reduce_program

    if not test.strip():
        raise typer.BadParameter("expected a command", param_hint="--test")
    with options.faults_in("-o"):
        check_text_output(output, file, [params, *(plugins or ())])
    program = load_program(file, params, module=module)
    console.write(reduce_program(program, display_name(file), test, output, console.remark))


def stats(
    file: options.File,
    csv: Annotated[bool, typer.Option("--csv", help="Only the operators' rows, as CSV.")] = False,
    shape: options.Shape = None,
    params: options.Params = None,
    module: options.Module = None,
    plugins: options.Plugins = None,
) -> None:
    """Count each operator's multiply-adds, parameters and activation bytes."""
    from relaylite.workbench.costs import Costs, as_csv, as_tables

    shapes = options.shapes(shape)
    costs = Costs(load_program(file, params, module=module), shapes)
    console.write(as_csv(costs) if csv else as_tables(costs))
