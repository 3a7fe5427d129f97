"""Finding the module in a file that holds other text too: a mail, a log, a Markdown page.

A file is first read as plain Relay. Only if that fails do we look for places where a module
starts, blank out what each line is prefixed with, and let the parser say where the module ends.
Nothing is dropped from inside a definition, and neither is a line next to one that looks like
code, so a program with a mistake in it still gets its error.
"""

import re
from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import dataclass, field

from relaylite.errors import Source, Span, warn
from relaylite.syntax import notebooks
from relaylite.syntax.lexer import Token, unmarked_dialect
from relaylite.syntax.logs import Printed, printed_modules
from relaylite.syntax.mistakes import other_language
from relaylite.syntax.parser import MAX_ERRORS, Parser
from relaylite.syntax.pastes import (
    prefix_pattern,
    rejoined,
    unescaped,
    unhyphenated,
    without_prefixes,
)
from relaylite.syntax.primfns import primfn_name
from relaylite.syntax.starts import (
    CONTEXT,
    ESCAPED_LINE_END,
    FENCES,
    FIRST_OF_LINE,
    Start,
    find_starts,
    holds_function,
    wants_operand,
)
from relaylite.syntax.tables import END
from relaylite.syntax.tree import Dialect, Node, Tree

_CODE = r"""(?x)
    [)\]};] | [-+*/<>=!,(]* [^\S\n]* (?:
        %[^\s;]+ [^\S\n]* (?: [-+*/=;,()] | \n | \Z ) | [0-9.]+f\b
      | [\w.?]+ [ ]* \( \s* (?: [%@] | meta\[ | -?[0-9.]+[fi] ) )
  | (?: def | let | free_var | extern ) \b [^\n]* [%@] | def \s* (?: \w+ \s* \( [^\n]* \{ | \Z )
  | type \s+ \w+ [^\n]* \{ | else \s* (?: \{ | if \s* \( ) | (?: \w+ [ ]+ )? @\w+ [ ]* [(\[]
"""
# One word or a few symbols on a line are neither a sentence nor a rule between parts of a log.
_STRAY = r"(?:[a-z0-9_]\S*|[^\w\s=*#.~>`-][^\w\n]*)[^\S\n]*(?:\n|\Z)"
_PREAMBLE = r"(?:\s++|//[^\n]*\n)*+(?:/\*(?s:.*)\*/(?:\s++|//[^\n]*\n)*+)?"  # only comments
_ENDS_IN_CODE = r"(?:%[^\n]*;|%[^}]*\})\s*\Z"
_CLOSERS = ("`", '"', "'", "</")  # of inline code, a string or an HTML element


@dataclass
class _Reading:
    """One attempt at a text. What it has to tell the user waits until it has proved right."""

    tree: Tree
    modules: int = 1
    unmarked_ends: list[int] = field(default_factory=list)
    is_rejoined: bool = False
    is_last: bool = True

    @property
    def reach(self) -> int:
        """How far it got before its first error."""
        span = self.tree.errors[0].span if self.tree.errors else None
        return span.start if span else len(self.tree.text) + 1


def find_module(source: Source, chosen: Printed | None = None) -> Tree:
    """A module of a source, by default the last, with its syntax errors if it has any."""
    text = source.text
    if chosen:
        reading = _in_part(source, chosen.offset, chosen.text)
        reading.modules, reading.unmarked_ends = 1, []
    elif notebooks.is_notebook(text):
        reading = _in_notebook(source)
    else:
        reading = _plainly(source, text) or _under_definitions(source) or _in_log(source)
    tree = reading.tree
    is_lost = tree.errors or not tree.items
    if is_lost and (refusal := other_language(source)) and not holds_function(tree.text):
        tree.errors = [refusal]
    return _announced(reading)


def _under_definitions(source: Source) -> _Reading | None:
    """A dump with the definitions of its operators pasted above its version line."""
    head, line, rest = source.text.rpartition('#[version = "0.0.5"]')
    if "@main" in head or "def @main" not in rest or not re.search(r"def @[\w-]+\.\w", head):
        return None
    return _plainly(source, head + " " * len(line) + rest)


def _in_notebook(source: Source) -> _Reading:
    dumps = [part for part in notebooks.sections(source) if holds_function(unescaped(part.text))]
    if not dumps:
        return _Reading(Tree(source, source.text))
    reading = _in_part(source, *dumps[-1])
    reading.modules += len(dumps) - 1
    return reading


def _in_log(source: Source) -> _Reading:
    """Where a pass announces the last module, nothing before that is looked at.

    A build goes on to print modules of kernels alone, which are passed over.
    """
    modules = printed_modules(source)
    last = modules[-1]
    if not last.has_relay and "primfn(" in source.text:
        last = next((module for module in reversed(modules) if module.has_relay), last)
    if last is modules[-1] and not (len(modules) > 1 and last.is_announced):
        return _in_any_dialect(source, source.text)
    reading = _in_part(source, last.offset, last.text)
    reading.modules += len(modules) - 1
    reading.is_last = last is modules[-1]
    return reading


def _in_part(source: Source, offset: int, part: str) -> _Reading:
    # A fence says that this is a paste, so that the part may go on with other text.
    text = ("```\n" * (offset >= 4)).rjust(offset) + part
    return _plainly(source, text) or _in_any_dialect(source, text)


def _plainly(source: Source, text: str) -> _Reading | None:
    tree = Parser(Tree(source, text)).read_module(recover=False)
    return (
        _Reading(tree) if tree.items and not tree.errors and not text[tree.end :].strip() else None
    )


def _in_any_dialect(source: Source, text: str) -> _Reading:
    """A text that is not today's Relay may be an early print that has lost its version line."""
    current = _repaired(source, text, Dialect.CURRENT)
    current = current or _Reading(Parser(Tree(source, text)).read_module())
    if not current.tree.errors or any(item.kind == "VERSION" for item in current.tree.items):
        return current
    early = _repaired(source, text, unmarked_dialect(text))
    return early if early and early.reach > current.reach else current


def _repaired(source: Source, text: str, dialect: Dialect) -> _Reading | None:
    first = _read(source, text, dialect)
    if first and not first.tree.errors:  # a later module may yet hide in an escaped string
        escaped = re.search(ESCAPED_LINE_END, text) and _read(source, unescaped(text), dialect)
        return escaped if escaped and escaped.modules > first.modules else first
    for repair in (unescaped, unhyphenated, rejoined):
        again = _read(source, fixed, dialect) if (fixed := repair(text)) != text else None
        if again and not again.tree.errors:
            again.is_rejoined = repair is rejoined
            return again
    return first


def _announced(reading: _Reading) -> Tree:
    tree = reading.tree
    if tree.errors or all(item.kind == "VERSION" for item in tree.items):
        return tree
    if reading.is_rejoined:
        warn(f"{tree.source.name} has lines cut at a fixed width; joining them", None, "note")
    reading.modules += _drop_earlier_prints(tree)
    if reading.modules > 1:
        first = tree.items[0]
        which = "the last" if reading.is_last else "the last with Relay in it"
        message = f"the file holds {reading.modules} modules; reading {which}, which starts here"
        message += " (--list-modules shows them, and --module chooses)"
        warn(message, Span(tree.source, first.start, first.start + 1), "note")
    for offset in reading.unmarked_ends[:1]:
        message = "this line is not Relay; it is ignored, up to the next definition"
        warn(message, Span(tree.source, offset, offset + 1), "note")
    return tree


def _drop_earlier_prints(tree: Tree) -> int:
    """Keep the last of several `print(mod)` in a row, and count the others.

    Nothing stands between them, so only TVM's `ty=` comments tell them from a repeated name.
    """
    names = [_name(item) for item in tree.items]
    if None in names or len(set(names)) == len(names) or "/* ty=" not in tree.text:
        return 0
    kept: set[str | None] = set()
    while (name := names[-len(kept) - 1]) not in kept:
        kept.add(name)
    tree.items, tree.pasted = tree.items[-len(kept) :], True
    return names.count(name) - 1


def _name(item: Node) -> str | None:
    if item.kind == "broken":
        return item.children[0].text if item.children else f"at {item.start}"
    if item.kind == "PRIMFN":
        return primfn_name(item.text)
    position = {"definition": 0, "type_definition": 1}.get(item.kind)
    return None if position is None else item.children[position].text


def _read(source: Source, text: str, dialect: Dialect) -> _Reading | None:
    """None if no module starts anywhere, or if the first start is in the middle of code."""
    starts, empty = find_starts(text), Tree(source, text, dialect=dialect)
    versions = [at for at, start in enumerate(starts) if start.kind == "version"]
    # A version line begins a module, so what is before the last one need not even be whole. One
    # with nothing after it is only being talked about.
    ends_with_version = len(starts) > 1 and starts[-1].kind == "version"
    if ends_with_version and len(_read_from(empty, starts[-1:]).tree.items) == 1:
        starts, versions = starts[:-1], versions[:-1]
    if not starts or (not versions and _is_after_code(text, starts[0])):
        return None
    reading = _read_from(empty, starts[versions[-1] if versions else 0 :])
    if versions:
        unversioned = any(start.kind in ("definition", "bare") for start in starts[: versions[0]])
        reading.modules += len(versions) - 1 + unversioned
    return reading


def _is_after_code(text: str, start: Start) -> bool:
    return bool(re.search(_ENDS_IN_CODE, _before(text, start)))


def _before(text: str, start: Start) -> str:
    return text[max(0, start.offset - CONTEXT) : start.offset]


def _read_from(empty: Tree, starts: list[Start]) -> _Reading:
    """Read piece after piece. One that defines a name again begins another module."""
    reading, text = _Reading(empty, modules=0), empty.text
    masked, pattern, defined = text, "", set[str]()
    for index, start in enumerate(starts):
        module = reading.tree
        if start.offset < _claimed(module, start):
            continue
        next_line = text[start.offset : start.offset + 100_000].partition("\n")[2][:CONTEXT]
        if (wanted := prefix_pattern(start.prefix, next_line)) != pattern:
            first_line, newline, rest = text[start.offset :].partition("\n")
            masked = masked[: start.offset] + first_line + newline + without_prefixes(rest, wanted)
            pattern = wanted
        opens_file = not module.items and bool(re.fullmatch(_PREAMBLE, text[: start.offset]))
        piece = Tree(empty.source, masked, dialect=module.dialect, pasted=True)
        parser = _PieceParser(piece, starts, index, opens_file)
        names = _defined(parser.read_module(start.offset), start)
        if module.items and defined.isdisjoint(names):
            _append(module, piece)
        else:
            reading, defined = _Reading(piece, reading.modules + 1), set()
        defined |= names
        if parser.stopped_at is not None and parser.opens_file:
            reading.unmarked_ends.append(parser.stopped_at)
    return reading


def _claimed(module: Tree, start: Start) -> int:
    """Where a module ends. On a joined line, a `//` after it would hide the fence of the next."""
    is_code_last = module.items and module.metadata_start is None
    return module.items[-1].end if start.follows_fence and is_code_last else module.end


def _defined(piece: Tree, start: Start) -> set[str]:
    """A bare expression defines @main, with a slip in it too."""
    names = {_name(item) or "@main" for item in piece.items if item.kind != "VERSION"}
    return names | {"@main"} if start.kind == "bare" else names


def _append(module: Tree, piece: Tree) -> None:
    module.items += piece.items
    module.comments += piece.comments
    module.errors = [*module.errors, *piece.errors][:MAX_ERRORS]
    module.text, module.end = piece.text, piece.end
    if piece.metadata_start is not None:
        module.metadata, module.metadata_start = piece.metadata, piece.metadata_start


class _PieceParser(Parser):
    """Reads from one of `starts`, to where the module could end and no more of it follows."""

    def __init__(self, tree: Tree, starts: list[Start], index: int, opens_file: bool) -> None:
        super().__init__(tree)
        self.all_starts, self.own_start = starts, starts[index]
        self.opens_file = opens_file  # so that nothing yet says that this is a paste
        self.stopped_at: int | None = None  # if at text that is not the end of a fence

    def tokens(self, position: int) -> Iterator[Token]:
        previous: Token = ("", position, position)
        begun = False
        tokens = super().tokens(position)
        for token in tokens:
            # A semicolon that the lexer supplies is wanted only if the module goes on.
            group = [token, next(tokens)] if token[0] == ";" and token[1] == token[2] else [token]
            kind, start, _ = group[-1]
            could_end = start > position and kind != END and self.lexer.depth == 0
            if could_end and self.accepts(END) and self._ends_at(kind, previous, start, begun):
                yield END, start, start
            yield from group
            previous, begun = group[-1], begun or kind != "VERSION"

    def _ends_at(self, kind: str, previous: Token, start: int, begun: bool) -> bool:
        text = self.tree.text
        if kind == "VERSION" or text.startswith(FENCES, start):
            return True
        if text.startswith(_CLOSERS, start) and not self.opens_file:
            return True
        if previous[0] == ";" and self.accepts(kind):
            return False
        if text.find("\n", previous[2], start) < 0 and not self._may_end_in_line(kind, previous):
            return False
        line = text[start : start + 1000]
        if (found := re.match(FIRST_OF_LINE, line)) and not found["prefix"]:
            if found.lastgroup in ("bare", "definition"):
                return begun if found.lastgroup == "bare" else not self.accepts(kind)
            return False
        if re.match(_CODE, line) or (self.opens_file and re.match(_STRAY, line)):
            return False
        if not begun and kind in ("NUMBER", "(", "META", "True", "False", "ref"):
            return False
        self.stopped_at = start
        return True

    def _may_end_in_line(self, kind: str, previous: Token) -> bool:
        """Whether a sentence may go on from a function's last brace, as on a joined line."""
        is_apart = kind in ("WORD", "fn") or not self.accepts(kind)
        is_apart &= not re.compile(ESCAPED_LINE_END).match(self.tree.text, previous[1])
        return previous[0] == "}" and is_apart and not self.opens_file

    def reach_of_error(self, offset: int) -> int:
        """Up to the next start that cannot be more of this piece."""
        starts = self.all_starts
        offset = max(offset, self.own_start.offset + 1)
        for index in range(bisect_left(starts, offset, key=lambda s: s.offset), len(starts)):
            if self._stands_apart(starts[index]):
                return starts[index].offset
        return len(self.tree.text)

    def _stands_apart(self, start: Start) -> bool:
        before = _before(self.tree.text, start)
        if start.kind == "definition":
            return not before.rstrip().endswith("}")
        indent = before.rpartition("\n")[2]
        is_nested = not indent.strip() and len(indent) > len(self.own_start.prefix)
        return start.kind == "bare" and not is_nested and not wants_operand(before)
