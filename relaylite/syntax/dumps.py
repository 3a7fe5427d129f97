"""Finding the module in a file that holds other text too: a mail, a log, a Markdown page.

A file is first read as plain Relay. Only if that fails do we look for lines on which a module
starts, blank out what each line is prefixed with, and let the parser say where the module ends.
Nothing is dropped from inside a definition, and neither is a line next to one that looks like
code, so a program with a mistake in it still gets its error.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from relaylite.errors import Source, Span, warn
from relaylite.syntax.lexer import METADATA_MARKER, Token
from relaylite.syntax.parser import Parser
from relaylite.syntax.pastes import (
    prefix_pattern,
    rejoined,
    unescaped,
    unhyphenated,
    without_prefixes,
)
from relaylite.syntax.tables import END
from relaylite.syntax.tree import Node, Tree

# Compiled on first use, by `re`'s own cache: most files are plain and never need them.
_GENERIC = r"\s* (?: \[[\w\s,]*\] \s* )?"
_START = rf"""(?mx) ^ (?P<prefix> [^\n]{{0,400}}? ) (?:
    (?P<version> \#\[\s*version\s*=[^\]\n]*\] (?= [^\S\n]* (?:$|/[/*]|def\b|type\b|fn\b|free_|%) )
        | \bv0\.0\.[0-9]+ (?= [^\S\n]*$ ) )
  | (?P<metadata> {METADATA_MARKER.replace(" ", "[ ]")} (?= [^\S\n]* (?:$|\{{) ) )
  | (?P<definition> \bdef\s+@[^\s(\[]+ {_GENERIC} \( (?= [^\S\n]* (?:[%)]|\w+=|$) )
        | \b(?:extern\s+)? type\s+\w+ {_GENERIC} \{{ | \bextern\s+type\s+\w+ )
  | (?P<bare> \bfn {_GENERIC} \( (?= [^\S\n]* (?:[%)]|$) ) | \bfree_var\s+% )
  | (?P<misspelt> (?<![^\s>]) (?: \w+[ ]+ )?
        (?: @\w+[ ]*\([ ]*[%)] | (?!fn\b)\w+[ ]*\([ ]*% ) [^\n]* \{{ )
  | (?P<statement> \blet\s+% | %[0-9]+\s*= )
)"""
_CODE = r"""(?x)
    [)\]};] | [-+*/<>=!,(]* [^\S\n]* (?:
        %[^\s;]+ [^\S\n]* (?: [-+*/=;,()] | \n | \Z ) | [0-9.]+f\b
      | [\w.?]+ [ ]* \( \s* (?: [%@] | meta\[ | -?[0-9.]+[fi] ) )
  | (?: def | let | free_var | extern ) \b [^\n]* [%@] | def \s* (?: \w+ \s* \( [^\n]* \{ | \Z )
  | type \s+ \w+ [^\n]* \{ | else \s* (?: \{ | if \s* \( ) | (?: \w+ [ ]+ )? @\w+ [ ]* [(\[]
"""
_LABEL = r"""[0-9]:[0-9]\S*(?:\s+\S+){0,3}$|(?:\b[A-Z]{4,}|[:\]>|)]|[:=] ?["']|["'`]{3})$"""
# One word or a few symbols on a line are neither a sentence nor a rule between parts of a log.
_STRAY = r"(?:[a-z0-9_]\S*|[^\w\s=*#.~>`-][^\w\n]*)[^\S\n]*(?:\n|\Z)"
_PREAMBLE = r"(?:\s++|//[^\n]*\n)*+(?:/\*(?s:.*)\*/(?:\s++|//[^\n]*\n)*+)?"  # only comments
_ENDS_IN_CODE = r"(?:%[^\n]*;|%[^}]*\})\s*\Z"
_CLOSERS = ("`", '"', "'", "</")  # of inline code, a string or an HTML element


class _Start(NamedTuple):
    kind: str
    offset: int
    prefix: str


@dataclass
class _Reading:
    """One attempt at a text. What it has to tell the user waits until it has proved right."""

    tree: Tree
    modules: int = 1
    unmarked_ends: list[int] = field(default_factory=list)


def find_module(source: Source) -> Tree:
    """The last module in a source, with its syntax errors if it has any."""
    text = source.text
    plain = Parser(Tree(source, text)).read_module(recover=False)
    if plain.items and not plain.errors and not text[plain.end :].strip():
        return _announced(_Reading(plain))
    first = _read(source, text)
    if first is None or first.tree.errors:
        for repair in (unescaped, unhyphenated, rejoined):
            again = _read(source, repaired) if (repaired := repair(text)) != text else None
            if again and not again.tree.errors:
                if repair is rejoined:
                    warn(
                        f"{source.name} has lines cut at a fixed width; joining them", None, "note"
                    )
                return _announced(again)
    return _announced(first) if first else Parser(Tree(source, text)).read_module()


def _announced(reading: _Reading) -> Tree:
    tree = reading.tree
    if tree.errors or all(item.kind == "VERSION" for item in tree.items):
        return tree
    reading.modules += _drop_earlier_prints(tree)
    if reading.modules > 1:
        first = tree.items[0]
        message = f"the file holds {reading.modules} modules; reading the last, which starts here"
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
    position = {"definition": 0, "type_definition": 1}.get(item.kind)
    return None if position is None else item.children[position].text


def _starts(text: str) -> list[_Start]:
    """The lines on which a module, or more of one, may start."""
    found = [
        _Start(kind, match.start(kind), match["prefix"])
        for match in re.finditer(_START, text)
        if (kind := match.lastgroup) and _is_start(match, kind)
    ]
    # What is commented out, or is a mere statement, counts only where there is nothing better.
    live = [start for start in found if not start.prefix.lstrip().startswith(("//", "#"))]
    for candidates in (live, found):
        firm = [start for start in candidates if start.kind != "statement"]
        if any(start.kind not in ("metadata", "version") for start in firm):
            return firm
    return [start for start in found if start.kind != "statement"] or (live or found)[:1]


def _is_start(match: re.Match[str], kind: str) -> bool:
    """Whether it is program text, and not a mention in a sentence or a part of other code."""
    prefix = match["prefix"].strip()
    if re.search(r"(?<![\w.])[%@]\w|/\*", prefix):
        return False
    if match[kind].startswith("#[") or not re.search(r"[a-z]", prefix):
        return True
    opens_body = re.compile(r"[^\n]*\{[^\S\n]*\n").match(match.string, match.end() - 1)
    if opens_body and kind in ("definition", "bare"):
        return True
    return bool(re.search(_LABEL, prefix))


def _read(source: Source, text: str) -> _Reading | None:
    """None if no module starts anywhere, or if the first start is in the middle of code."""
    starts = _starts(text)
    versions = [at for at, start in enumerate(starts) if start.kind == "version"]
    # A version line begins a module, so what is before the last one need not even be whole. One
    # with nothing after it is only being talked about.
    ends_with_version = len(starts) > 1 and starts[-1].kind == "version"
    if ends_with_version and len(_read_from(source, text, starts[-1:]).tree.items) == 1:
        starts, versions = starts[:-1], versions[:-1]
    if not starts or (not versions and re.search(_ENDS_IN_CODE, text[: starts[0].offset][-400:])):
        return None
    reading = _read_from(source, text, starts[versions[-1] if versions else 0 :])
    if versions:
        unversioned = any(start.kind == "definition" for start in starts[: versions[0]])
        reading.modules += len(versions) - 1 + unversioned
    return reading


def _read_from(source: Source, text: str, starts: list[_Start]) -> _Reading:
    """Read piece after piece. One that defines a name again begins another module."""
    reading = _Reading(Tree(source, text), modules=0)
    masked, pattern, defined = text, "", set[str]()
    for start in starts:
        module = reading.tree
        if start.offset < module.end:
            continue
        next_line = text[start.offset : start.offset + 100_000].partition("\n")[2][:400]
        if (wanted := prefix_pattern(start.prefix, next_line)) != pattern:
            first_line, newline, rest = text[start.offset :].partition("\n")
            masked = masked[: start.offset] + first_line + newline + without_prefixes(rest, wanted)
            pattern = wanted
        opens_file = not module.items and bool(re.fullmatch(_PREAMBLE, text[: start.offset]))
        parser = _PieceParser(Tree(source, masked, old=module.old, pasted=True), opens_file)
        piece = parser.read_module(start.offset)
        if module.items and defined.isdisjoint(_defined(piece)):
            _append(module, piece)
        else:
            reading, defined = _Reading(piece, reading.modules + 1), set()
        defined |= _defined(piece)
        if parser.stopped_at is not None and parser.opens_file:
            reading.unmarked_ends.append(parser.stopped_at)
    return reading


def _defined(tree: Tree) -> set[str]:
    """A bare expression defines @main."""
    return {_name(item) or "@main" for item in tree.items if item.kind != "VERSION"}


def _append(module: Tree, piece: Tree) -> None:
    module.items += piece.items
    module.comments += piece.comments
    module.errors += piece.errors
    module.text, module.end = piece.text, piece.end
    if piece.metadata_start is not None:
        module.metadata, module.metadata_start = piece.metadata, piece.metadata_start


class _PieceParser(Parser):
    """Stops where the module could end, and what follows is not more of it."""

    def __init__(self, tree: Tree, opens_file: bool) -> None:
        super().__init__(tree)
        self.opens_file = opens_file  # so that nothing yet says that this is a paste
        self.stopped_at: int | None = None  # if at text that is not the end of a fence

    def tokens(self, position: int) -> Iterator[Token]:
        previous, begun = position, False
        tokens = super().tokens(position)
        for token in tokens:
            # A semicolon that the lexer supplies is wanted only if the module goes on.
            group = [token, next(tokens)] if token[0] == ";" and token[1] == token[2] else [token]
            kind, start, end = group[-1]
            could_end = start > position and kind != END and self.lexer.depth == 0
            if could_end and self.accepts(END) and self._ends_at(kind, previous, start, begun):
                yield END, start, start
            yield from group
            previous, begun = end, begun or kind != "VERSION"

    def _ends_at(self, kind: str, previous: int, start: int, begun: bool) -> bool:
        text = self.tree.text
        if kind == "VERSION" or text.startswith(("```", "~~~"), start):
            return True
        if text.startswith(_CLOSERS, start) and not self.opens_file:
            return True
        if text.find("\n", previous, start) < 0:
            return False
        line = text[start : start + 1000]
        if (found := re.match(_START, line)) and not found["prefix"]:
            if found.lastgroup in ("bare", "definition"):
                return begun if found.lastgroup == "bare" else not self.accepts(kind)
            return False
        if re.match(_CODE, line) or (self.opens_file and re.match(_STRAY, line)):
            return False
        if not begun and kind in ("NUMBER", "(", "META", "True", "False", "ref"):
            return False
        self.stopped_at = start
        return True
