"""Text to tokens, by the grammar's terminals and the few rules that need more than a pattern."""

import re
from collections.abc import Callable, Iterator
from functools import cache
from typing import TypeAlias

from relaylite.errors import Error, Span
from relaylite.limits import MAX_BRACKET_DEPTH
from relaylite.syntax.primfns import primfn_end
from relaylite.syntax.tables import END, tables
from relaylite.syntax.tree import Dialect, Tree

Token: TypeAlias = tuple[str, int, int]  # its kind, start and end

METADATA_MARKER = r"(?:\#\[metadata\]|METADATA:|/\* meta data \*/(?=\s*\{))"
NESTING = {"(": 1, "[": 1, "{": 1, "TARGET": 1, ")": -1, "]": -1, "}": -1}
_COMMENT_EDGE = re.compile(r"/\*|\*/")
_ASSIGNED = re.compile(r"\s*=(?![=>])")
_PROJECTIONS = re.compile(r"(?:\.[0-9]+)*(?![\w.])")
_NAME_BREAK = re.compile(r"[-./]")
# What a frontend may put in a name beyond the usual, when a type or a device shows where it ends.
_REST_OF_ODD_NAME = re.compile(r"[^\s:,(){}=%*][^\s,(){}=%*]{0,999}?(?=: | \{virtual_device)")
_BEGINS_STATEMENT = {
    *("VARIABLE", "GLOBAL", "WORD", "NUMBER", "META", "(", "True", "False"),
    *("let", "free_var", "if", "fn", "match", "match?", "ref", "ref_read", "ref_write"),
}


@cache
def _scanner() -> re.Pattern[str]:
    patterns = dict(tables().patterns)
    space = patterns.pop("SPACE")
    symbols = sorted(set(tables().literals) - keywords(), key=len, reverse=True)
    choices = {
        "metadata": METADATA_MARKER,
        **patterns,
        "nested": r"/\*",
        "symbol": "|".join(map(re.escape, symbols)),
        "end": r"\Z",
        "stray": r"(?s:.)",
    }
    groups = "|".join(f"(?P<{name}>{pattern})" for name, pattern in choices.items())
    return re.compile(f"(?:{space})?+(?:(?P<common>[(),;\\[\\]])|{groups})")


@cache
def keywords() -> frozenset[str]:
    """The words that cannot be names of operators, constructors, types or sizes."""
    return frozenset(text for text in tables().literals if text.isidentifier())


def unmarked_dialect(text: str) -> Dialect:
    """What a text is if it is not today's Relay. One forgotten `;` among others stays an error."""
    if re.search(r"# *ty=", text):
        return Dialect.OLD
    has_semicolons = re.search(r"(?m)^[^%\n]*%[^=\n]*=[^#\n]*;[^\S\n]*(?:$|#|//)", text)
    return Dialect.UNMARKED if has_semicolons else Dialect.UNPUNCTUATED


class Lexer:
    """The tokens of a tree's text. Comments and the place of the metadata go into the tree.

    `accepts` tells whether the parser could take a kind of token next.
    """

    def __init__(self, tree: Tree, accepts: Callable[[str], bool]) -> None:
        self.tree = tree
        self.text = tree.text
        self.accepts = accepts
        self.depth = 0
        self.binders: set[str] = set()
        self.odd_binders: dict[str, set[str]] = {}  # by the part that the usual pattern matches

    def tokens(self, position: int) -> Iterator[Token]:
        """The tokens from a position on. The last is END."""
        text, scan, words = self.text, _scanner().match, keywords()
        comments, previous = self.tree.comments, position
        self.depth = 0
        while True:
            found = scan(text, position)
            assert found
            assert found.lastgroup
            kind = found.lastgroup
            start, position = found.span(kind)
            if kind == "common" or kind == "symbol":
                kind = text[start:position]
            elif kind == "VARIABLE":
                position = self._variable_end(start, position)
            elif kind == "WORD":
                if (word := text[start:position]) in words and not self._is_key(previous, position):
                    kind = word
            elif kind == "COMMENT" or kind == "nested" or self._is_old_comment(kind, start):
                if kind != "COMMENT":
                    position = self._comment_end(start)
                comments.append((start, position))
                continue
            elif kind == "VERSION" and self.accepts(kind):
                is_old = re.search(r"0\.0\.[0-4]\b", text[start:position])
                self.tree.dialect = Dialect.OLD if is_old else Dialect.CURRENT
            elif kind == "PRIMFN":
                position = self._primfn_end(start, position)
            elif kind == "metadata" or kind == "end":
                self.tree.metadata_start = start if kind == "metadata" else None
                yield END, start, position
                return
            if self.tree.dialect and self._lacks_semicolon(kind, previous, start):
                yield ";", previous, previous
            yield kind, start, position
            previous = position
            if kind in NESTING:
                self.depth += NESTING[kind]
                if self.depth > MAX_BRACKET_DEPTH:
                    problem = f"brackets are nested more than {MAX_BRACKET_DEPTH:,} deep"
                    raise Error(problem, Span(self.tree.source, start, position))

    def _primfn_end(self, start: int, head_end: int) -> int:
        if (end := primfn_end(self.text, start)) is None:
            problem = "this primfn is cut short; expected its body in braces"
            raise Error(problem, Span(self.tree.source, start, head_end))
        return end

    def _variable_end(self, start: int, end: int) -> int:
        """A binder's name is as long as it can be. A use is cut back to a name that was bound."""
        name = self.text[start:end]
        if name[1:].isdigit() or name[1] == '"':
            return end
        if not self.accepts("NUMBER"):  # no expression can stand here, so it is a binder
            if rest := _REST_OF_ODD_NAME.match(self.text, end):
                self.odd_binders.setdefault(name, set()).add(name + rest[0])
                return rest.end()
            self.binders.add(name)
            return end
        longer = [n for n in self.odd_binders.get(name, ()) if self.text.startswith(n, start)]
        if longer or name in self.binders:
            return start + max(map(len, longer), default=len(name))
        return start + self._bound_length(name)

    def _bound_length(self, name: str) -> int:
        """Where a minus or a slash ends the name, as in `%n-1`. Projections stay part of it."""
        for cut in reversed([found.start() for found in _NAME_BREAK.finditer(name, 2, 1000)]):
            if name[:cut] in self.binders or name[1:cut].isdigit():
                fields = _PROJECTIONS.match(name, cut)
                if name[cut] != "." or fields:
                    return fields.end() if fields else cut
        return len(name)

    def _is_key(self, previous: int, end: int) -> bool:
        """Whether a keyword is only the name of an attribute, as in `f(%x, type=1)`."""
        return self.text[previous - 1] in "(," and bool(_ASSIGNED.match(self.text, end))

    def _is_old_comment(self, kind: str, start: int) -> bool:
        if kind != "stray" or not self.tree.dialect or self.text[start] != "#":
            return False
        # Without a version line, this may be one with a slip in it.
        return self.tree.dialect is Dialect.OLD or not self.text.startswith("#[", start)

    def _comment_end(self, start: int) -> int:
        if self.text[start] == "#":
            end = self.text.find("\n", start)
            return end if end >= 0 else len(self.text)
        depth = 0
        for edge in _COMMENT_EDGE.finditer(self.text, start):
            depth += 1 if edge[0] == "/*" else -1
            if depth == 0:
                return edge.end()
        problem = "this comment is never closed; expected `*/` (comments nest)"
        raise Error(problem, Span(self.tree.source, start, start + 2))

    def _lacks_semicolon(self, kind: str, previous: int, start: int) -> bool:
        """Whether a statement ends with its line, as it may in old versions."""
        if kind not in _BEGINS_STATEMENT or self.text.find("\n", previous, start) < 0:
            return False
        if self.tree.dialect is Dialect.UNMARKED:
            line_start = self.text.rfind("\n", 0, previous) + 1
            return self.text.find("free_var", line_start, previous) >= 0 and self.accepts(";")
        return self.accepts(";")
