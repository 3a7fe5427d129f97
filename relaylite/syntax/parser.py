"""Tokens to a syntax tree, by the LALR tables.

This is the textbook shift-reduce loop. Lark has one too, but ours makes no object for punctuation,
is several times faster on long dumps, and lets a run start without importing Lark.
"""

import json
import re
from collections.abc import Iterator
from typing import Any

from relaylite.errors import Diagnostic, Error, Source, Span, did_you_mean
from relaylite.syntax.lexer import Lexer, Token, keywords
from relaylite.syntax.tables import END, tables
from relaylite.syntax.tree import INFIX, Node, Tree

_DEFINITION = re.compile(
    r"^[^\S\n]*(?:def\s+(?P<GLOBAL>@[\w/.]+)|type\s+(?P<WORD>\w+)|#\[metadata\])", re.MULTILINE
)
_WHOLE_ITEMS = ("VERSION", "definition", "type_definition")
_BLANK = re.compile(r"\s*")
_TOKEN_WORDS = {
    END: "the end of the text",
    "VARIABLE": "a variable such as %x",
    "GLOBAL": "a function's name such as @main",
    "WORD": "a name",
}
# Tokens that begin one thing are listed as that thing, which a token peculiar to it gives away.
_PHRASES = {"ref_read": "an expression", "STRING": "a value", "Tensor": "a type", "_": "a pattern"}
_CONTINUATIONS = frozenset([*INFIX.values(), "FIELD", "(", "["])
_BRACKETS = {"(": ")", "[": "]", "{": "}"}


class Parser:
    """Reads one module into a tree."""

    def __init__(self, tree: Tree) -> None:
        self.tree = tree
        self.tables = tables()
        self.lexer = Lexer(tree, self.accepts)
        self.states: list[int] = []
        self.starts: list[int] = []  # for each state, where the text of its symbol starts
        self.nodes: list[Node] = []

    def read_module(self, position: int = 0, recover: bool = True) -> Tree:
        """Syntax errors go into the tree. To `recover` is to go on at the next definition."""
        tree = self.tree
        while True:
            try:
                tree.items += self.run("module", position).children
                self._read_metadata()
                return tree
            except Error as error:
                tree.errors += error.diagnostics
                resume = self._salvage(position, error)
                if not recover or resume is None:
                    return tree
                position = resume

    def run(self, goal: str, position: int) -> Node:
        """The node for one of the grammar's start symbols; Error at the first wrong token."""
        actions, gotos, rules = self.tables.actions, self.tables.gotos, self.tables.rules
        leaves, text = self.tables.patterns, self.tree.text
        state, accepted = self.tables.starts[goal], self.tables.ends[goal]
        self.states, self.starts, self.nodes = [state], [position], []
        states, starts, nodes = self.states, self.starts, self.nodes
        marks = [0]  # for each state, how many nodes came before those of its symbol
        for kind, start, end in self.tokens(position):
            while True:
                action = actions[state].get(kind)
                if action is None:
                    raise self._unexpected((kind, start, end), position)
                if action >= 0:
                    break
                name, length, made = rules[~action]
                if length > 1:
                    del states[1 - length :], starts[1 - length :], marks[1 - length :]
                elif length == 0:
                    states.append(state)
                    starts.append(start)
                    marks.append(len(nodes))
                if made:
                    first = marks[-1]
                    nodes[first:] = [Node(made, min(starts[-1], position), position, nodes[first:])]
                state = states[-1] = gotos[states[-2]][name]
                if state == accepted and kind == END:
                    self.tree.end = end
                    return nodes.pop()
            state, position = action, end
            states.append(state)
            starts.append(start)
            marks.append(len(nodes))
            if kind in leaves:
                nodes.append(Node(kind, start, end, (), text[start:end]))
        raise AssertionError("the last token is END, which is never shifted")

    def accepts(self, kind: str) -> bool:
        """Whether a token of this kind could come next. It leaves the stack as it is."""
        actions, gotos, rules = self.tables.actions, self.tables.gotos, self.tables.rules
        height, state = len(self.states), self.states[-1]
        pushed: list[int] = []
        while (action := actions[state].get(kind)) is not None and action < 0:
            name, length, _ = rules[~action]
            height -= max(0, length - len(pushed))
            del pushed[max(0, len(pushed) - length) :]
            state = gotos[pushed[-1] if pushed else self.states[height - 1]][name]
            if kind == END and state in self.tables.ends.values():
                return True
            pushed.append(state)
        return action is not None

    def tokens(self, position: int) -> Iterator[Token]:
        return self.lexer.tokens(position)

    def _read_metadata(self) -> None:
        tree = self.tree
        if tree.metadata_start is None:
            return
        marker = Span(tree.source, tree.metadata_start, tree.end)
        try:
            tree.metadata, tree.end = _decode_json(tree.text, _skip(tree.text, tree.end))
        except json.JSONDecodeError as error:
            problem = (
                f"{error.msg.removesuffix(' at')} at line {error.lineno}, column {error.colno}"
            )
            raise Error(f"the metadata is damaged or cut short: {problem}", marker) from None
        except (ValueError, RecursionError):
            raise Error(
                "the metadata is damaged: it is not JSON as TVM writes it", marker
            ) from None

    def _salvage(self, position: int, error: Error) -> int | None:
        """Keep the definitions before an error, and return where the next one starts."""
        tree = self.tree
        for node in self.nodes:
            if node.kind not in _WHOLE_ITEMS:
                break
            tree.items.append(node)
            position = node.end
        span = error.diagnostics[0].span
        assert span
        if tree.metadata_start is not None and span.start >= tree.metadata_start:
            tree.end = len(tree.text)
            return None
        name: list[Node] = []
        broken = _DEFINITION.search(tree.text, position)
        if broken and broken.lastgroup and broken.start(broken.lastgroup) <= span.start:
            kind = broken.lastgroup
            name = [Node(kind, *broken.span(kind), (), broken[kind])]
        line_start = tree.text.rfind("\n", 0, span.start) + 1
        following = _DEFINITION.search(
            tree.text, max(line_start, name[0].end if name else position + 1)
        )
        tree.end = following.start() if following else len(tree.text)
        tree.items.append(Node("broken", _skip(tree.text, position), tree.end, name))
        return tree.end if following else None

    def _unexpected(self, token: Token, previous_end: int) -> Error:
        kind, start, end = token
        source, text = self.tree.source, self.tree.text
        expected = {k for k in self.tables.actions[self.states[-1]] if self.accepts(k)}
        found = _describe(kind, text[start:end])
        message = f"expected {_in_words(expected)}, found {found}"
        if kind == "}" and text[previous_end - 1] == ";":
            message += "; a block ends with its result, which has no `;` after it"
        elif expected == {"else"}:
            message += "; an `if` has a value, so it needs both branches"
        elif self.nodes and self.nodes[-1].end == previous_end and self.nodes[-1].kind == "WORD":
            message += did_you_mean(self.nodes[-1].text, keywords())
        # What is missing at the end of a line is missing there, and not on the next.
        unfinished = bool(expected & {";", "else"}) and kind != "stray"
        if previous_end and (kind == END or (unfinished and "\n" in text[previous_end:start])):
            start, end = previous_end, previous_end + 1
        unclosed = self._unclosed_bracket(expected) if kind in (END, ";", "def", *")]}") else ()
        return Error([Diagnostic(message, Span(source, start, end), related=unclosed)])

    def _unclosed_bracket(self, expected: set[str]) -> tuple[Diagnostic, ...]:
        """A note at the innermost bracket that is still open, if it could be closed here."""
        for state, before, start in zip(
            *map(reversed, (self.states, self.states[:-1], self.starts))
        ):
            bracket = self.tree.text[start : start + 1]
            if (
                _BRACKETS.get(bracket) in expected
                and self.tables.actions[before].get(bracket) == state
            ):
                span = Span(self.tree.source, start, start + 1)
                return (Diagnostic(f"this `{bracket}` is still open", span, "note"),)
        return ()


def parse_type(text: str) -> Node:
    """The tree of a type that stands alone, as in a `ty=` comment."""
    return Parser(Tree(Source("<type>", text), text)).run("type", 0)


def _decode_json(text: str, start: int) -> tuple[Any, int]:
    """The value and where it ends."""
    try:
        return json.JSONDecoder().raw_decode(text, start)
    except json.JSONDecodeError:  # mail programs break long lines, even in the middle of a string
        text = text.replace("\u00a0", " ")
        end = json.JSONDecoder(strict=False).raw_decode(text, start)[1]
        return json.loads("".join(line.strip() for line in text[start:end].split("\n"))), end


def _skip(text: str, position: int) -> int:
    """The first offset from `position` on that is not blank."""
    blank = _BLANK.match(text, position)
    return blank.end() if blank else position


def _describe(kind: str, text: str) -> str:
    if kind == END:
        return "the metadata" if text else _TOKEN_WORDS[END]
    if kind == "stray" and text in "\"'":
        return "a string that is not closed on its line"
    if not text.isprintable():
        return f"the character U+{ord(text):04X}" if len(text) == 1 else repr(text[:40])
    return f"`{text[:40]}`" if text else "the end of the line"


def _in_words(expected: set[str]) -> str:
    """A short list of what could come next."""
    if "def" in expected:
        return "a definition (`def` or `type`)"
    phrase = next((words for kind, words in _PHRASES.items() if kind in expected), None)
    if phrase:
        expected = expected & set(")]}")
    elif expected - _CONTINUATIONS:  # nearly anything could go on; say how it could end
        expected = expected - _CONTINUATIONS if len(expected) > 2 else expected
    if ";" in expected:
        expected = expected - {"="}
    words = [phrase] * bool(phrase) + [_TOKEN_WORDS.get(k, f"`{k}`") for k in sorted(expected)]
    return " or ".join(filter(None, [", ".join(map(str, words[:-1])), words[-1]]))
