"""What a pass changed, as a unified diff of the program's text."""

import difflib
import re

from relaylite.ir.nodes import Program
from relaylite.syntax.printer import print_program

_NUMBERING = re.compile(r"%[0-9]+\b|meta\[relay\.Constant\]\[[0-9]+\]")
_CONTEXT = 2  # lines


def diff_programs(before: Program, after: Program, name: str, *, types: bool) -> list[str]:
    """The lines of the diff, or none if the text is the same.

    One binding less renumbers all those after it, so a line that differs only in such numbers
    counts as unchanged, and is shown with its new ones.
    """
    old, new = _lines(before, types), _lines(after, types)
    plain = [[_NUMBERING.sub("%", line) for line in lines] for lines in (old, new)]
    compared = (old, new) if plain[0] == plain[1] else plain
    lines = []
    for hunk in difflib.SequenceMatcher(None, *compared).get_grouped_opcodes(_CONTEXT):
        (_, old_start, _, new_start, _), (_, _, old_end, _, new_end) = hunk[0], hunk[-1]
        lines.append(f"@@ -{_range(old_start, old_end)} +{_range(new_start, new_end)} @@")
        for kind, old_first, old_last, new_first, new_last in hunk:
            if kind != "equal":
                lines += ["-" + line for line in old[old_first:old_last]]
            lines += [" +"[kind != "equal"] + line for line in new[new_first:new_last]]
    return [f"--- before {name}", f"+++ after {name}", *lines] if lines else []


def _lines(program: Program, types: bool) -> list[str]:
    text = print_program(program, types=types, metadata=False)
    return text.partition("\n#[metadata]")[0].rstrip().split("\n")


def _range(start: int, end: int) -> str:
    return f"{start + 1},{end - start}"
