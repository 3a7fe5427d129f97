"""`relaylite quantize`."""

from collections.abc import Sequence
from typing import Annotated

import typer

from relaylite.cli import console, options

_CALIBRATE = "--calibrate"
_TENSOR_SUFFIXES = (".npz", ".npy", ".safetensors", ".params")


def mend_file_lists(words: Sequence[str]) -> list[str]:
    """Give each further tensor file after --calibrate its own flag: Typer takes one value."""
    mended: list[str] = []
    for word in words:
        follows_data = mended[-2:-1] == [_CALIBRATE] or (
            bool(mended) and mended[-1].startswith(f"{_CALIBRATE}=")
        )
        if follows_data and word.lower().endswith(_TENSOR_SUFFIXES) and not word.startswith("-"):
            mended.append(_CALIBRATE)
        mended.append(word)
    return mended


def quantize(
    file: options.File,
    calibrate: Annotated[
        list[str],
        typer.Option(
            _CALIBRATE,
            metavar="DATA.npz...",
            help="Typical inputs by name: one batch to a file, or several stacked. Repeatable.",
        ),
    ],
    output: Annotated[
        str, typer.Option("-o", metavar="OUT.rly", help="The quantized program, with its weights.")
    ],
    params: options.Params = None,
    keep: Annotated[
        list[str] | None,
        typer.Option(
            "--keep",
            metavar="OP|VALUE",
            help="Leave an operator such as nn.dense, or the layer of a value such as %37, "
            "in float32. Repeatable.",
        ),
    ] = None,
) -> None:
    """Turn a program's layers into 8-bit integers.

    It shows the error of each layer, the worst first, under a name that --keep takes.
    """
    from relaylite.workbench.quantizing import check_output, quantize_file

    with options.faults_in("-o"):
        check_output(output, file, params, calibrate)
    console.write(quantize_file(file, params, calibrate, keep or [], output))
