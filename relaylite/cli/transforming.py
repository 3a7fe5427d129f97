"""`relaylite passes`."""

import os
import re
from collections.abc import Sequence
from itertools import pairwise
from typing import Annotated

import typer

from relaylite.cli import console, options
from relaylite.errors import did_you_mean
from relaylite.passes import pipeline as pipelines
from relaylite.workbench.loading import load_program


def mend_optional_values(words: Sequence[str]) -> list[str]:
    """Give each bare --print-after and --print-before a value: Typer has no optional ones."""
    from relaylite.workbench.watching import EVERY_PASS

    mended = list(words)
    # The passes of plugins are not loaded yet, but a pipeline names those that are meant.
    texts = [b for a, b in pairwise(words) if a == "-p"] + [w[2:] for w in words if w[:2] == "-p"]
    named = {name for text in texts for name in re.findall(r"(?:^|,)\s*([\w.-]+)", text)}
    for position, word in enumerate(words):
        following = words[position + 1 : position + 2]
        if word == "--":
            break
        is_moment = word in ("--print-after", "--print-before")
        if is_moment and not any(name in named or _means_a_pass(name) for name in following):
            mended[position] = f"{word}={EVERY_PASS}"
    return mended


def _means_a_pass(word: str) -> bool:
    """A misspelt one counts too, so that it gets a hint and is not taken for a file."""
    could_be_other = word.startswith("-") or "/" in word or os.path.exists(word)
    is_near = not could_be_other and not word.endswith((".rly", ".onnx", ".tflite"))
    return bool(pipelines.find_pass(word) or (is_near and did_you_mean(word, pipelines.passes())))


def _list_passes(wanted: bool) -> None:
    if wanted:
        from relaylite.workbench.catalogue import describe_passes

        console.write(describe_passes())
        raise typer.Exit


def _switch(flag: str, help: str) -> object:
    return typer.Option(flag, help=help)


def _moment(when: str) -> object:
    help = f"Print the program {when} this pass, or {when} every pass. Repeatable."
    return typer.Option(f"--print-{when}", metavar="[PASS]", help=help)


def passes(
    file: options.File,
    pipeline: options.Pipeline = None,
    params: options.Params = None,
    print_after: Annotated[list[str] | None, _moment("after")] = None,
    print_before: Annotated[list[str] | None, _moment("before")] = None,
    diff: Annotated[bool, _switch("--diff", "Show what each pass changes.")] = False,
    types: Annotated[bool, _switch("--types", "Print the type of every value.")] = False,
    metadata: Annotated[bool, _switch("--metadata", "Print large constants too.")] = False,
    explain: Annotated[
        bool,
        _switch(
            "--explain",
            "Give the reason for each copy, wide operator, boundary and use of array code.",
        ),
    ] = False,
    timed: Annotated[bool, _switch("--time", "Show how long each pass takes.")] = False,
    output: Annotated[
        str | None,
        typer.Option("-o", metavar="FILE", help="Write the result here, with all its constants."),
    ] = None,
    verify: Annotated[
        bool, _switch("--verify", "Run the program after each pass, with these inputs:")
    ] = False,
    input: options.Input = None,
    inputs: options.Inputs = None,
    random: options.Random = False,
    seed: options.Seed = None,
    shape: options.Shape = None,
    module: options.Module = None,
    plugins: options.Plugins = None,
    _: Annotated[
        bool,
        typer.Option("--list", help="List the passes.", callback=_list_passes),
    ] = False,
) -> None:
    """Run passes on a program and print the result.

    With no -p, the standard pipeline runs.
    """
    from relaylite.workbench.watching import Watch, chosen_passes, standard_pipeline

    flags = options.input_flags(input, inputs, shape, random, seed)
    with options.faults_in("--verify"):
        if flags.is_used and not verify:
            raise ValueError("it is needed with --input, --inputs, --random, --seed and --shape")
    calls, request = options.pipeline(pipeline), flags.request()
    program = load_program(file, params, inputs=request.values, module=module)
    if pipeline is None:
        calls = standard_pipeline(program)
    with options.faults_in("--print-before"):
        before = chosen_passes(print_before or [], calls)
    with options.faults_in("--print-after"):
        after = chosen_passes(print_after or [], calls)
    values = request if verify else None
    watch = Watch(console, before, after, diff, types, metadata, explain, timed, values)
    watch.run(program, calls, output)
