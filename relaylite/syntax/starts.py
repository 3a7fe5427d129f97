"""Where a module, or more of one, may start in a text that holds other things too.

Most starts are the first of their line, after a label or a quote mark at most. Mail archives and
issue trackers also join lines, so that one line may hold any number of modules.
"""

import re
from collections.abc import Iterator
from itertools import groupby
from typing import NamedTuple

from relaylite.syntax.lexer import METADATA_MARKER

FENCES = ("```", "~~~")
ESCAPED_LINE_END = r"[{};\]](?:\\r)?\\n"  # of code, within a string as Python or JSON shows it
CONTEXT = 400  # characters before a start that say what it is

# Compiled on first use, by `re`'s own cache: most files are plain and never need them.
_GENERIC = r"\s* (?: \[[\w\s,]*\] \s* )?"
_OPENING = rf"""
    (?P<version> \#\[\s*version\s*=[^\]\n]*\] (?= [^\S\n]* (?:$|/[/*]|def\b|type\b|fn\b|free_|%) )
        | \bv0\.0\.[0-9]+ (?= [^\S\n]* (?:$|def\s+@|fn\s*\(|free_var) ) )
  | (?P<metadata> {METADATA_MARKER.replace(" ", "[ ]")} (?= [^\S\n]* (?:$|\{{) ) )
  | (?P<definition> \bdef\s+@[^\s(\[]+ {_GENERIC} \( (?= [^\S\n]* (?:[%)]|\w+=|$) )
        | \b(?:extern\s+)? type\s+\w+ {_GENERIC} \{{ | \bextern\s+type\s+\w+
        | (?:@[\w./:-]+\s*=\s*)? \bprimfn\( (?= \s* (?:[\w.]+:|\)) ) )
  | (?P<bare> \bfn {_GENERIC} \( (?= [^\S\n]* (?:[%)]|$) ) | \bfree_var\s+% )
"""
FIRST_OF_LINE = rf"""(?mx) ^ (?P<prefix> [^\n]{{0,{CONTEXT}}}? ) (?: {_OPENING}
  | (?P<misspelt> (?<![^\s>]) (?: \w+[ ]+ )?
        (?: @\w+[ ]*\([ ]*[%)] | (?!fn\b)\w+[ ]*\([ ]*% ) [^\n]* \{{ )
  | (?P<statement> \blet\s+% | %[0-9]+\s*= )
)"""
# Searching for these words is many times faster than trying `_OPENING` at every character.
_OPENING_WORDS = r"#\[\s*version|v0\.0\.|def\s|type\s|fn\b|free_var"
_LABEL = r"""[0-9]:[0-9]\S*(?:\s+\S+){0,3}$|(?:\b[A-Z]{4,}|[:\]>|)]|[:=] ?["']|["'`]{3})$"""
_LEADING_MARKS = r"^(?:[>\s]|#(?!\[)|//)*"
_FENCE_BEFORE = r"(?:```|~~~)\w*\s*\Z"
_WORD_AND_COLON = r"(?<![%\w./:-])\w+:[\s`]*\Z"
_WANTS_OPERAND = r"(?:[=(\[{,;]|=>|\*/)\s*\Z"
# After its bracket, a function has a typed parameter or goes on to a body; a mention has neither.
_SIGNATURE = r"\s*%[^\s,)]+\s*[:{]|\s*%[^`{}\n]{0,999}?\)\s*(?:->[^`{}\n]{0,999})?\{|\)\s*\{"


class Start(NamedTuple):
    """`prefix` is what its line begins with, which the module's other lines may repeat."""

    kind: str
    offset: int
    prefix: str
    follows_fence: bool = False  # one within its line


def find_starts(text: str) -> list[Start]:
    """The starts, in the order of the text."""
    firsts = [
        Start(kind, match.start(kind), match["prefix"])
        for match in re.finditer(FIRST_OF_LINE, text)
        if (kind := match.lastgroup) and _is_start(match, kind)
    ]
    by_offset = {start.offset: start for start in [*_within_lines(text, firsts), *firsts]}
    found = [by_offset[offset] for offset in sorted(by_offset)]
    # What is commented out, or is a mere statement, counts only where there is nothing better.
    live = [start for start in found if not start.prefix.lstrip().startswith(("//", "#"))]
    for candidates in (live, found):
        firm = [start for start in candidates if start.kind != "statement"]
        if any(start.kind not in ("metadata", "version") for start in firm):
            return firm
    return [start for start in found if start.kind != "statement"] or (live or found)[:1]


def holds_function(text: str) -> bool:
    return any(start.kind in ("definition", "bare") for start in find_starts(text))


def wants_operand(before: str) -> bool:
    """Whether a `fn` after this text would be a part of the code around it."""
    return bool(re.search(_WANTS_OPERAND, before))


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


def _within_lines(text: str, firsts: list[Start]) -> Iterator[Start]:
    """The starts of joined lines. Once one is sure, so is each other whole function of its line."""
    sure = {start.offset for start in firsts}
    for line, openings in groupby(_openings(text), key=lambda pair: pair[0]):
        end = text.find("\n", line) % (len(text) + 1)
        if re.compile(ESCAPED_LINE_END).search(text, line, end):
            continue  # its own lines are searched once it is unescaped
        marks = re.findall(_LEADING_MARKS, text[line : min(end, line + CONTEXT)])[0]
        starts, is_joined = [], False
        for _, match in openings:
            kind, offset = match.lastgroup or "", match.start()
            before = text[max(line + len(marks), offset - CONTEXT) : offset]
            follows_fence = bool(re.search(_FENCE_BEFORE, before))
            if not follows_fence and _is_within_code(kind, before):
                continue
            is_sure = offset in sure or follows_fence or bool(re.search(_WORD_AND_COLON, before))
            if is_sure or kind == "version" or _is_whole(match):
                starts.append(Start(kind, offset, marks, follows_fence))
            is_joined |= is_sure
        yield from starts if is_joined else ()


def _openings(text: str) -> Iterator[tuple[int, re.Match[str]]]:
    """Whatever could open a module, and where its line starts."""
    opening, line, searched = re.compile(_OPENING, re.MULTILINE | re.VERBOSE), 0, 0
    for word in re.finditer(_OPENING_WORDS, text):
        if match := opening.match(text, word.start()):
            line, searched = text.rfind("\n", searched, word.start()) + 1 or line, word.start()
            yield line, match


def _is_within_code(kind: str, before: str) -> bool:
    in_comment = before.rfind("/*") > before.rfind("*/") or re.search(r"(?<!:)//", before)
    return bool(in_comment) or (kind == "bare" and wants_operand(before))


def _is_whole(opening: re.Match[str]) -> bool:
    if not opening[0].endswith("("):
        return not opening[0].startswith("free_var")  # which may stand anywhere in an expression
    pattern = _SIGNATURE + r"|\)\s*->" * (opening.lastgroup == "definition")
    return bool(re.compile(pattern).match(opening.string, opening.end()))
