"""What a log holds: a row for each module that was printed to it."""

from dataclasses import replace

from relaylite.checker.check import check_program
from relaylite.errors import Error, Source, collect_notices
from relaylite.formats.archives import read_archive
from relaylite.formats.files import is_archive
from relaylite.ir.nodes import Program
from relaylite.ir.traversal import count_operators
from relaylite.syntax.logs import Printed, printed_modules
from relaylite.syntax.reader import decode, parse_text, source_of
from relaylite.values.display import counted, table
from relaylite.workbench.archives import program_of
from relaylite.workbench.loading import check_file, display_name, is_model, read_file

_MARGIN = 4  # characters before a module, in which the reader marks it as a part of a larger text


def describe_modules(file: str) -> str:
    rows = [["module", "line", "printed", "holds"]]
    if is_model(file):
        return table(">><<", [*rows, ["1", "-", "-", _contents(check_file(file))]])
    if is_archive(data := read_file(file)):
        return _describe_archive(data, display_name(file))
    source = source_of(decode(data), display_name(file))
    for number, module in enumerate(printed_modules(source), 1):
        line = source.position(module.start)[0]
        rows.append([str(number), str(line), module.title or "-", _verdict(source, module)])
    return table(">><<", rows)


def _describe_archive(data: bytes, name: str) -> str:
    rows = [["module", "name", "holds"]]
    for number, model in enumerate(read_archive(data, name), 1):
        rows.append([str(number), model.name, _contents(check_program(program_of(model, name)))])
    return table("><<", rows)


def _verdict(source: Source, module: Printed) -> str:
    """The module is read apart from the log, whose length would otherwise count each time."""
    margin = min(module.offset, _MARGIN)
    text = " " * margin + module.text
    try:
        with collect_notices():
            program = parse_text(text, source.name, lambda _: replace(module, offset=margin))
            return _contents(check_program(program))
    except Error as error:
        fault = error.diagnostics[0]
        within = max(fault.span.start - margin, 0) if fault.span else 0
        return f"error in line {source.position(module.offset + within)[0]}: {fault.message}"


def _contents(program: Program) -> str:
    functions = counted(len(program.functions), "function")
    return f"{functions}, {counted(count_operators(program), 'operator')}"
