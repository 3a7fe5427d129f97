"""Formatting a module.

Only the space between tokens changes, and the comma that may end a list. A comment stays between
the same two tokens. Nothing is returned until it has been parsed again and found to be the same.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

from relaylite.editor.formatting import style
from relaylite.editor.formatting.layout import LineBreaker
from relaylite.editor.formatting.style import CLOSERS, NEW_LINE, Bracket, Gap, Word
from relaylite.errors import Error, Source, Span, collect_notices
from relaylite.limits import collector_paused
from relaylite.syntax.annotations import commented_text
from relaylite.syntax.lexer import NESTING, Token, unmarked_dialect
from relaylite.syntax.parser import Parser
from relaylite.syntax.reader import decode, read_tree
from relaylite.syntax.tables import END
from relaylite.syntax.tree import Dialect, Node, Tree

_BEFORE_ITEM = ("(", "[", "{", ",", ";")


def format_bytes(data: bytes, name: str) -> bytes:
    """`format_text` for UTF-8. Other encodings are only guessed at, so they are not rewritten."""
    text = decode(data)
    if text.encode() != data:
        raise Error(f"{name} is not in UTF-8, and only that is formatted")
    return format_text(text, name).encode()


def format_text(text: str, name: str = "<string>") -> str:
    """The text in the canonical style, with its own kind of line ends; Error if it is not Relay."""
    newline = "\r\n" if re.match(r"[^\r\n]*\r\n", text) else "\n"
    plain = re.sub(r"\r\n?", "\n", text.removeprefix("\ufeff"))
    with collector_paused():
        reader = _read(plain, name)
        tree = reader.tree
        if tree.errors or plain[tree.end :].strip():
            raise _refusal(tree)
        if not tree.items:  # comments alone, which may be a pasted module
            return text
        code = _Formatter(tree).format(reader.taken)
        again = _read(code, name).tree
        if again.errors or _outline(again) != _outline(tree):
            raise Error(f"formatting would change how {name} is read, so it is left as it is")
    if tree.metadata_start is not None:
        code += f"\n{plain[tree.metadata_start : tree.end]}\n"
    return code.replace("\n", newline)


def _read(text: str, name: str) -> "_Reader":
    current = _Reader(text, name, Dialect.CURRENT)
    if not current.read_module(recover=False).errors:
        return current
    early = _Reader(text, name, unmarked_dialect(text))
    tree = early.read_module(recover=False)
    return early if tree.items and not tree.errors else current


def _refusal(plain: Tree) -> Error:
    with collect_notices():
        tree = read_tree(plain.text, plain.source.name)
    if tree.errors:
        return Error(tree.errors)
    span = plain.errors[0].span if plain.errors else Span(plain.source, plain.end, plain.end)
    return Error("this is a pasted dump, and only plain Relay is formatted", span)


def _outline(tree: Tree) -> list[object]:
    """All that lowering reads of a tree, and its comments."""
    nodes = [
        (
            node.kind,
            len(node.children),
            style.spelling(node.kind, node.text),
            node.kind in ("call", "META") and (commented_text(tree, node) or "").strip(),
        )
        for item in tree.items
        for node in item.walk()
    ]
    return [nodes, [tree.text[start:end].rstrip() for start, end in tree.comments]]


class _Reader(Parser):
    """Keeps the tokens, since the tree has no punctuation."""

    def __init__(self, text: str, name: str, dialect: Dialect) -> None:
        super().__init__(Tree(Source(name, text), text, dialect=dialect))
        self.taken: list[Token] = []

    def tokens(self, position: int) -> Iterator[Token]:
        for token in super().tokens(position):
            self.taken.append(token)
            yield token


class _Comment(NamedTuple):
    text: str
    line_breaks: int  # between it and what comes before

    @property
    def is_block(self) -> bool:
        return self.text.startswith("/*")


class _Visit(NamedTuple):
    """A node that is being written, and its children that are still to come, the next one last."""

    node: Node
    waiting: list[Node]
    is_group: bool


class _Formatter:
    def __init__(self, tree: Tree) -> None:
        self.text = tree.text
        self.layout = LineBreaker()
        module = Node("module", 0, len(tree.text) + 1)
        self.path = [_Visit(module, tree.items[::-1], is_group=False)]
        self.brackets: list[Bracket] = []
        self.comments = tree.comments[::-1]
        self.previous = Word("", 0, 0, module)
        self.previous_item: Node | None = None

    def format(self, tokens: list[Token]) -> str:
        for token, following in zip(tokens, [*tokens[1:], tokens[-1]]):
            if not self._is_spare_comma(token, following):
                self._write(*token)
        return self.layout.render().strip() + "\n"

    def _is_spare_comma(self, token: Token, following: Token) -> bool:
        """One with a comment after it stays, or a `ty=` there would come to belong to the item."""
        if token[0] != "," or following[0] not in CLOSERS:
            return False
        has_comment = self.text[token[2] : following[1]].strip()
        return not has_comment and not style.is_single(self.brackets[-1].owner)

    def _write(self, kind: str, start: int, end: int) -> None:
        self._leave_nodes(start)
        item = self._starting_item(start)
        entered = self._enter_nodes(start)
        word = Word(kind, start, end, self.path[-1].node)
        if item or kind == END:
            self._separate(word, NEW_LINE, between_items=True, apart=self._stands_apart(item))
            self.previous_item = item
        elif self.previous.kind in ("=", "=>") and entered and entered[0].node.kind == "sequence":
            # With no brackets around them, an indent has to show where these bindings end.
            self.layout.open()
            self.path[-len(entered)] = entered[0]._replace(is_group=True)
            self._separate(word, NEW_LINE)
        else:
            inside = self.brackets[-1] if self.brackets else None
            self._separate(word, style.gap(self.previous, word, inside))
        for visit in entered:
            if visit.is_group:
                self.layout.open()
        if kind != END:
            self._token(word)

    def _leave_nodes(self, start: int) -> None:
        while self.path[-1].node.end <= start:
            if self.path.pop().is_group:
                self.layout.close()

    def _starting_item(self, start: int) -> Node | None:
        waiting = self.path[0].waiting
        return waiting[-1] if waiting and waiting[-1].start == start else None

    def _enter_nodes(self, start: int) -> list[_Visit]:
        """The nodes that begin with a token, outermost first."""
        height = len(self.path)
        while (waiting := self.path[-1].waiting) and waiting[-1].start <= start:
            node = waiting.pop()
            if node.end > start and not node.text:
                is_group = style.is_group(node, self.path[-1].node)
                self.path.append(_Visit(node, list(node.children)[::-1], is_group))
        return self.path[height:]

    def _stands_apart(self, item: Node | None) -> bool:
        if item is None or self.previous_item is None or self.previous_item.kind == "VERSION":
            return False
        return not {"definition", "PRIMFN"}.isdisjoint((item.kind, self.previous_item.kind))

    def _token(self, word: Word) -> None:
        nesting = NESTING.get(word.kind, 0)
        in_head = word.owner.kind == "function" and word.kind != "{"
        if word.owner.kind == "function" and word.kind == "{":
            self.layout.close()  # the parameters break before the result type does
        if nesting > 0:
            is_definition = len(self.path) == 3 and self.path[1].node.kind == "definition"
            self.brackets.append(bracket := style.bracket(word, is_definition and not in_head))
            if bracket.style:
                self.layout.open(bracket.style)
        self.layout.text(style.spelling(word.kind, self.text[word.start : word.end]))
        if nesting < 0 and self.brackets.pop().style and not in_head:
            self.layout.close()
        self.previous = word

    def _take_comments(self, word: Word) -> tuple[list[_Comment], int]:
        """The comments before a token, and the line breaks between the last of them and it."""
        found, position = [], self.previous.end
        while self.comments and self.comments[-1][0] < word.start:
            start, end = self.comments.pop()
            breaks = self.text.count("\n", position, start)
            found.append(_Comment(self.text[start:end].rstrip(), breaks))
            position = end
        return found, self.text.count("\n", position, word.start)

    def _separate(
        self, word: Word, gap: Gap, *, between_items: bool = False, apart: bool = False
    ) -> None:
        """Write what goes before a token. `apart` asks for a blank line somewhere in it."""
        comments, breaks = self._take_comments(word)
        is_last = word.kind in CLOSERS or word.kind == END
        starts_item = (between_items or self.previous.kind in _BEFORE_ITEM) and not is_last
        leading = ""
        while starts_item and not breaks and comments and comments[-1].is_block:
            leading, breaks = f"{comments[-1].text} {leading}", comments.pop().line_breaks
        # A comment that ends the line of the item before must not run into the next one.
        forced = gap.forced or (starts_item and bool(comments))
        forced |= (has_lines := self._write_trailing(comments))
        if forced and gap.depth is None:
            gap = Gap("", 0 if word.kind == "else" else 2)
        keeps_blanks = between_items or self.previous.kind in (",", ";")
        if apart and max([breaks, *(comment.line_breaks for comment in comments)]) > 1:
            apart = False
        for comment in comments:
            blank = apart or (comment.line_breaks > 1 and keeps_blanks)
            self.layout.line("", max(gap.depth or 0, is_last), forced=True, blank=blank)
            self.layout.aside(comment.text)
            keeps_blanks, apart = True, False
        if gap.depth is None:
            self.layout.text(gap.flat)
        else:
            blank = apart or (breaks > 1 and keeps_blanks and not is_last)
            comma = gap.comma and not has_lines
            self.layout.line(gap.flat, gap.depth, forced=forced or blank, blank=blank, comma=comma)
        if leading:
            self.layout.aside(leading)

    def _write_trailing(self, comments: list[_Comment]) -> bool:
        """Write those that follow the last token on its line, and tell if the line has to end."""
        while comments and self.previous.kind and not comments[0].line_breaks:
            self.layout.aside(" " + comments[0].text)
            if not comments.pop(0).is_block:
                return True
        return bool(comments)
