"""Cutting a log into the modules that were printed to it.

Nothing is parsed here, so a module that cannot be read hides no other. One begins at a version
line, under a line that announces a pass, or where a name is defined again.
"""

import re
from dataclasses import dataclass, field

from relaylite.errors import Error, Source, did_you_mean
from relaylite.syntax import notebooks
from relaylite.syntax.pastes import unescaped
from relaylite.syntax.starts import CONTEXT, ESCAPED_LINE_END, Start, find_starts

_PASS = r"(?P<name>[A-Za-z_][\w.-]*?)(?=opt_level|[^\w.-]|\.?$)"
# What TVM's instruments write above a module. Its tutorial's "Running pass" comes before the pass.
_ANNOUNCEMENTS = (
    rf"(?im)(?P<when>after|before)?[ ]?running[ ]pass\b\W*(?:[^\n]*?pass[ ]name:[ ]*)?{_PASS}",
    r"PrintIR\((?P<when>)(?P<name>[^\n)]*)\)",
    rf"(?im)IR[ ]dump[ ](?P<when>after|before)\W+{_PASS}",
)
# What people write, and `relaylite passes`. A sentence may look the same, so it begins nothing.
_HEADING = rf"(?im)\b(?P<when>after|before)(?:[ ]+the)?(?:[ ]+pass\b)?[ :'\"`\[]+{_PASS}"
_UNCHANGED = r"(?m)// (after|before) ([\w.-]+): unchanged[^\S\n]*$"
_DEFINED = r"(?:(?:def|(?:extern\s+)?type)\s+|(?=@))(@?[^\s(\[{=]+)"
_RELAY = ("bare", "misspelt", "statement")
_CODE_LINE_END = r"(?:[;}]|\*/)[^\S\n]*\n"
_LEADS_ON = r"(?:(?<!=)=|[(\[{,;]|=>|(?:free_var|%[0-9]+\s*=)[^\n}]*)\s*\Z"


@dataclass
class Printed:
    """One module. Its `text` goes on to the next, and stands at `offset` in the file."""

    offset: int
    start: int  # of its first word
    text: str = ""
    titles: list[tuple[str, str]] = field(default_factory=list)  # "after" or "before", and a pass
    is_announced: bool = False
    has_relay: bool = False  # and not only kernels and types

    @property
    def title(self) -> str:
        more = len(self.titles) - 1
        return (
            " ".join(self.titles[0]) + f" (and {more} unchanged)" * (more > 0)
            if self.titles
            else ""
        )

    @property
    def after(self) -> list[str]:
        return [name for when, name in self.titles if when == "after"]


def printed_modules(source: Source) -> list[Printed]:
    """In the order of the file. There is at least one, though it may be no Relay."""
    text = source.text
    sections = notebooks.sections(source) if notebooks.is_notebook(text) else [(0, text)]
    found = [module for offset, part in sections for module in _modules_in(part, offset)]
    return found or [Printed(0, 0, text)]


def chosen_module(source: Source, choice: int | str, spellings: tuple[str, ...] = ()) -> Printed:
    """The Nth from 1, or the last one printed after a pass, which may have other `spellings`."""
    modules = printed_modules(source)
    if isinstance(choice, int):
        if not 1 <= choice <= len(modules):
            held = "only one" if len(modules) == 1 else f"{len(modules):,}, counted from 1"
            raise Error(f"there is no module {choice}: {source.name} holds {held}")
        return modules[choice - 1]
    wanted = set(map(_plain, (choice, *spellings)))
    for module in reversed(modules):
        if not wanted.isdisjoint(map(_plain, module.after)):
            return module
    names = [name for module in modules for name in module.after]
    hint = did_you_mean(choice, names) or " (`relaylite check --list-modules` shows what it holds)"
    raise Error(f"{source.name} has no module that was printed after {choice}{hint}")


def _plain(name: str) -> str:
    return re.sub(r"[\W_]", "", name).lower()


def _modules_in(text: str, offset: int) -> list[Printed]:
    text = unescaped(text) if re.search(ESCAPED_LINE_END, text) else text
    modules: list[Printed] = []
    first, defined, previous = Start("", 0, ""), set[str](), 0
    for start in find_starts(text):
        if start.kind == "metadata":
            continue
        gap = text[max(previous, start.offset - CONTEXT) : start.offset]
        title, is_announced = _title(re.split(_CODE_LINE_END, gap)[-1])
        is_inside = defined and start.kind == "bare" and _is_inside(gap, start, first)
        name = None if is_inside and not is_announced else _defined_at(text, start)
        if not modules or start.kind == "version" or (defined and is_announced) or name in defined:
            line = text.rfind("\n", previous, start.offset) + 1
            begin = line if line or not modules else start.offset
            modules.append(Printed(begin, start.offset, "", title, is_announced))
            first, defined = start, set()
        if name:
            defined.add(name)
        modules[-1].has_relay |= start.kind in _RELAY or text.startswith("def", start.offset)
        previous = start.offset
    for module, end in zip(modules, [*(module.offset for module in modules[1:]), len(text)]):
        module.text = text[module.offset : end]
        module.titles += re.findall(_UNCHANGED, module.text)
        module.offset, module.start = module.offset + offset, module.start + offset
    # A version line with no code after it is only being talked about.
    return [module for module in modules if re.search(r"[(%{]", module.text)]


def _defined_at(text: str, start: Start) -> str | None:
    """A bare function or expression is @main."""
    if start.kind == "bare":
        return "@main"
    found = re.compile(_DEFINED).match(text, start.offset)
    return found[1] if found else None


def _is_inside(gap: str, start: Start, first: Start) -> bool:
    """Whether a `fn` or a `free_var` is a part of the code before it."""
    is_indented = start.prefix.endswith("  ") and len(start.prefix) > len(first.prefix)
    return is_indented or bool(re.search(_LEADS_ON, gap.removesuffix(start.prefix)))


def _title(above: str) -> tuple[list[tuple[str, str]], bool]:
    """What the text above a module says of it, and whether that surely begins one."""
    above = re.sub(_UNCHANGED, "", above)
    for pattern in (*_ANNOUNCEMENTS, _HEADING):
        if found := list(re.finditer(pattern, above))[-1:]:
            when, name = found[0]["when"], found[0]["name"].strip()
            title = ("before" if when is None else when.lower() or "after", name)
            return [title] * bool(name), pattern is not _HEADING
    return [], False
