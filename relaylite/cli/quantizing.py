"""`relaylite quantize`."""

from collections.abc import Sequence
from typing import Annotated

import typer

from relaylite.cli import console, options
from relaylite.workbench.loading import check_text_output

_CALIBRATE = "--calibrate"
_TENSOR_SUFFIXES = (".npz", ".npy", ".safetensors", ".params")


def mend_file_lists(words: Sequence[str]) -> list[str]:
    return options.mend_lists(words, [_CALIBRATE], lambda w: w.lower().endswith(_TENSOR_SUFFIXES))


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
    module: options.Module = None,
    plugins: options.Plugins = None,
) -> None:
    """Turn a program's layers into 8-bit integers.

    It shows the error of each layer, the worst first, under a name that --keep takes.
    """
    from relaylite.workbench.quantizing import quantize_file

    with options.faults_in("-o"):
        check_text_output(output, file, [params, *calibrate, *(plugins or ())])
    console.write(quantize_file(file, params, calibrate, keep or [], output, module))
