"""From one file to another: formatting, drawing, importing and exporting.

Each of them imports what it needs when it is called, since start-up counts.
"""

from collections.abc import Sequence

from relaylite.checker.check import check_program
from relaylite.errors import warn
from relaylite.formats.files import write_atomically
from relaylite.passes.base import Context
from relaylite.passes.pipeline import PassCall, run_pipeline
from relaylite.workbench.loading import STDIN, display_name, load_program, read_file, read_model


def format_file(file: str, *, rewrite: bool) -> tuple[bytes, bool]:
    """The text in the canonical style, and whether the file was out of style."""
    from relaylite.editor.formatting.formatter import format_bytes

    data = read_file(file)
    formatted = format_bytes(data, display_name(file))
    if rewrite and file != STDIN and formatted != data:
        write_atomically(file, formatted)
    return formatted, formatted != data


def draw_file(
    file: str,
    module: str | None,
    outputs: Sequence[str],
    inputs: Sequence[str],
    pipeline: Sequence[PassCall],
    output: str,
    format: str,
) -> None:
    """The part is cut first, since a pass may do away with the values that bound it."""
    from relaylite.view.dot import draw
    from relaylite.workbench.extracting import extract

    program = load_program(file, module=module)
    if outputs or inputs:
        program = extract(program, outputs, inputs)
    program = check_program(run_pipeline(program, pipeline, Context()))
    write_atomically(output, draw(program, format))


def import_file(file: str, output: str) -> None:
    from relaylite.importing.files import save_program

    _note_weights(save_program(output, *read_model(file).apart()))


def export_file(file: str, params: str | None, output: str, module: str | None) -> None:
    from relaylite.onnx.exporting.model import export_program
    from relaylite.onnx.files import save_model

    _note_weights(save_model(output, export_program(load_program(file, params, module=module))))


def _note_weights(path: str | None) -> None:
    if path:
        warn(f"the weights are in {path}", severity="note")
