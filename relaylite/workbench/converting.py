"""From one file to another: formatting, drawing, importing and exporting.

Each of them imports what it needs when it is called, since start-up counts.
"""

from collections.abc import Sequence

from relaylite.checker.check import check_program
from relaylite.errors import warn
from relaylite.formats.files import write_atomically
from relaylite.passes.base import Context
from relaylite.passes.pipeline import PassCall, run_pipeline
from relaylite.syntax.reader import read_bytes
from relaylite.workbench.loading import STDIN, display_name, load_program, read_model, read_stdin


def format_file(file: str, *, rewrite: bool) -> tuple[bytes, bool]:
    """The text in the canonical style, and whether the file was out of style."""
    from relaylite.editor.formatting.formatter import format_bytes

    data = read_stdin() if file == STDIN else read_bytes(file)
    formatted = format_bytes(data, display_name(file))
    if rewrite and file != STDIN and formatted != data:
        write_atomically(file, formatted)
    return formatted, formatted != data


def draw_file(file: str, pipeline: Sequence[PassCall], output: str, format: str) -> None:
    from relaylite.view.dot import draw

    program = check_program(run_pipeline(load_program(file), pipeline, Context()))
    write_atomically(output, draw(program, format))


def import_file(file: str, output: str) -> None:
    from relaylite.importing.files import save_program

    _note_weights(save_program(output, *read_model(file).apart()))


def export_file(file: str, params: str | None, output: str) -> None:
    from relaylite.onnx.exporting.model import export_program
    from relaylite.onnx.files import save_model

    _note_weights(save_model(output, export_program(load_program(file, params))))


def _note_weights(path: str | None) -> None:
    if path:
        warn(f"the weights are in {path}", severity="note")
