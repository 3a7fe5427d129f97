"""Arguments that several commands take."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Annotated

import typer

from relaylite.errors import Error
from relaylite.ir.devices import Device
from relaylite.passes.pipeline import PassCall, parse_pipeline

if TYPE_CHECKING:
    from relaylite.inputs.request import InputFlags

File = Annotated[
    str,
    typer.Argument(
        metavar="FILE",
        help="Relay text, a notebook, TVM's JSON or archive, an .onnx or .tflite model, or - for "
        "standard input.",
    ),
]
Module = Annotated[
    str | None,
    typer.Option(
        "--module",
        metavar="N|PASS",
        help="Of several modules in a log: the Nth, or the last one printed after that pass. "
        "Of an archive's models: its name.",
    ),
]
Modules = Annotated[
    list[str] | None,
    typer.Option(
        "--module",
        metavar="N|PASS",
        help="Of several modules in a log: the Nth, or the last one printed after that pass. "
        "Given twice, the first is for A and the second for B.",
    ),
]


def _load_plugins(files: list[str] | None) -> list[str]:
    if files:
        from relaylite.workbench.plugins import load_file

        for file in files:
            load_file(file)
    return files or []  # Typer 0.18 takes no None back


# They are loaded before any other flag is read, since `--list` shows what they add.
Plugins = Annotated[
    list[str] | None,
    typer.Option(
        "--plugin",
        metavar="FILE",
        help="A .rly of operators and patterns, or a .py to run, which registers operators and "
        "passes. Repeatable.",
        callback=_load_plugins,
        is_eager=True,
    ),
]
TO = typer.Option("--to", metavar="VALUE...", help="Where the part ends: %37, %conv1 or a layer.")
To = Annotated[list[str] | None, TO]
From = Annotated[
    list[str] | None,
    typer.Option("--from", metavar="VALUE...", help="Values that become the part's inputs."),
]
Params = Annotated[
    str | None,
    typer.Option(
        "--params",
        metavar="FILE",
        help="Parameters to make constants (.npz, .safetensors or TVM's .params). "
        "The default for M.rly is M.safetensors, if it exists.",
    ),
]
Pipeline = Annotated[
    str | None,
    typer.Option(
        "-p",
        metavar="PIPELINE",
        help='Passes between commas, such as "fold-constant,fuse-ops{max_ops=4}".',
    ),
]
Input = Annotated[
    list[str] | None,
    typer.Option(
        "--input",
        metavar="NAME=VALUE",
        help="One input: an .npy file, or a literal such as 3 or [[1, 2], [3, 4]]. Repeatable.",
    ),
]
Inputs = Annotated[
    str | None,
    typer.Option(
        "--inputs", metavar="FILE", help="Inputs by name (.npz, .safetensors or TVM's .params)."
    ),
]
Random = Annotated[bool, typer.Option("--random", help="Draw the inputs that are not given.")]
Seed = Annotated[
    int | None,
    typer.Option(
        "--seed", metavar="N", min=0, help="The seed of drawn values and of random operators."
    ),
]
Shape = Annotated[
    list[str] | None,
    typer.Option(
        "--shape",
        metavar="NAME=2,3",
        help="The shape of an input that is drawn, or the value of a named size. Repeatable.",
    ),
]


@contextmanager
def faults_in(flag: str) -> Iterator[None]:
    """What goes wrong while a flag's value is read is a wrong call, not a fault in the program."""
    try:
        yield
    except Error as error:
        raise typer.BadParameter(error.diagnostics[0].message, param_hint=flag) from None
    except ValueError as error:
        raise typer.BadParameter(str(error), param_hint=flag) from None


def mend_lists(
    words: Sequence[str], flags: Sequence[str], fits: Callable[[str], bool]
) -> list[str]:
    """Repeat a flag before each further word that `fits` it: Typer takes one value."""
    mended: list[str] = []
    for word in words:
        before = [*mended[-2:-1], *(w.partition("=")[0] for w in mended[-1:] if "=" in w)]
        if not word.startswith("-") and fits(word):
            mended += [flag for flag in flags if flag in before][:1]
        mended.append(word)
    return mended


def pipeline(text: str | None) -> list[PassCall]:
    with faults_in("-p"):
        return parse_pipeline(text or "")


def device(text: str) -> Device:
    with faults_in("--device"):
        return Device.parse(text).memory


def input_flags(
    input: list[str] | None,
    inputs: str | None,
    shape: list[str] | None,
    random: bool,
    seed: int | None,
) -> "InputFlags":
    from relaylite.inputs.request import InputFlags

    return InputFlags(assignments("--input", input), inputs, shapes(shape), random, seed)


def assignments(flag: str, words: list[str] | None) -> dict[str, str]:
    """The values of a repeated `NAME=VALUE` flag, by name."""
    found: dict[str, str] = {}
    with faults_in(flag):
        for word in words or ():
            name, _, value = word.partition("=")
            if "=" not in word or not (name := name.strip().removeprefix("%")):
                raise ValueError(f"expected NAME=VALUE, found {word!r}")
            if name in found:
                raise ValueError(f"{name} is given twice")
            found[name] = value
    return found


def shapes(words: list[str] | None) -> dict[str, tuple[int, ...]]:
    with faults_in("--shape"):
        return {name: _shape(text) for name, text in assignments("--shape", words).items()}


def _shape(text: str) -> tuple[int, ...]:
    inner = text.strip(" ()[]").removesuffix(",")
    if not re.fullmatch(r"|[0-9]{1,18}( *[,x] *[0-9]{1,18})*", inner):
        raise ValueError(f"expected sizes between commas, such as 2,3, found {text!r}")
    return tuple(map(int, re.findall("[0-9]+", inner)))
