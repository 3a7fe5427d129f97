"""What a log holds: a row for each module that was printed to it."""

from dataclasses import replace

from relaylite.checker.check import check_program
from relaylite.errors import Error, Source, collect_notices
from relaylite.ir.nodes import Program
from relaylite.ir.traversal import count_operators
from relaylite.syntax.logs import Printed, printed_modules
from relaylite.syntax.reader import decode, parse_text, source_of
from relaylite.values.display import counted, table
from relaylite.workbench.loading import check_file, display_name, is_model, read_file

_MARGIN = 4  # characters before a module, in which the reader marks it as a part of a larger text


def describe_modules(file: str) -> str:
    rows = [["module", "line", "printed", "holds"]]
    if is_model(file):
        return table(">><<", [*rows, ["1", "-", "-", _contents(check_file(file))]])
    source = source_of(decode(read_file(file)), display_name(file))
    for number, module in enumerate(printed_modules(source), 1):
        line = source.position(module.start)[0]
        rows.append([str(number), str(line), module.title or "-", _verdict(source, module)])
    return table(">><<", rows)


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
