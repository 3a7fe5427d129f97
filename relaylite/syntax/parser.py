"""Tokens to a syntax tree, by the LALR tables.

This is the textbook shift-reduce loop. Lark has one too, but ours makes no object for punctuation,
is several times faster on long dumps, and lets a run start without importing Lark.
"""

import json
import re
from collections.abc import Iterator
from typing import Any

from relaylite.errors import Error, Source, Span
from relaylite.syntax.lexer import NESTING, Lexer, Token
from relaylite.syntax.mistakes import Stop, explain
from relaylite.syntax.tables import END, tables
from relaylite.syntax.tree import Node, Tree

_HEAD = re.compile(r"def\s+(?P<GLOBAL>@[\w/.]+)|type\s+(?P<WORD>\w+)|#\[metadata\]")
_DEFINITION = re.compile(rf"^[^\S\n]*(?:{_HEAD.pattern})", re.MULTILINE)
MAX_ERRORS = 50  # more would tell the user nothing
_WHOLE_ITEMS = ("VERSION", "definition", "type_definition", "PRIMFN")
_BLANK = re.compile(r"\s*")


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
                if len(tree.errors) >= MAX_ERRORS:
                    tree.end = self.reach_of_error(resume)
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

    def reach_of_error(self, offset: int) -> int:
        """Where the module ends at the latest, if it has an error at this offset."""
        return len(self.tree.text)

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
        limit, start = self.reach_of_error(span.start), _skip(tree.text, position)
        if tree.metadata_start is not None and span.start >= tree.metadata_start:
            tree.end = limit
            return None
        name: list[Node] = []
        broken = _HEAD.match(tree.text, start) or _DEFINITION.search(tree.text, position, limit)
        if broken and broken.lastgroup and broken.start(broken.lastgroup) <= span.start:
            kind = broken.lastgroup
            name = [Node(kind, *broken.span(kind), (), broken[kind])]
        line_start = tree.text.rfind("\n", 0, span.start) + 1
        following = _DEFINITION.search(
            tree.text, max(line_start, name[0].end if name else position + 1), limit
        )
        tree.end = following.start() if following else limit
        tree.items.append(Node("broken", start, tree.end, name))
        return tree.end if following else None

    def _unexpected(self, token: Token, previous_end: int) -> Error:
        # Of the tokens in the state's row, LALR has merged in some that would fail further on.
        expected = {kind for kind in self.tables.actions[self.states[-1]] if self.accepts(kind)}
        last = self.nodes[-1] if self.nodes and self.nodes[-1].end == previous_end else None
        stop = Stop(token, expected or {END}, previous_end, last, self._open_bracket())
        return explain(stop, self.tree)

    def _open_bracket(self) -> int | None:
        """The offset of the innermost bracket that is on the stack, and not yet closed there."""
        depth = 0
        for height in range(len(self.states) - 1, 0, -1):
            start = self.starts[height]
            symbol = self.tree.text[start : start + 1]
            if self.tables.actions[self.states[height - 1]].get(symbol) == self.states[height]:
                depth += NESTING.get(symbol, 0)
                if depth > 0:
                    return start
        return None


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
