"""Highlighting with Pygments. Its tokens are the grammar's, and its words the operators' own."""

import re
from collections.abc import Iterator
from functools import cache
from typing import Any

from pygments import highlight, token
from pygments.lexer import Lexer

from relaylite.ir.dtypes import SPELLINGS
from relaylite.ops.registry import operators
from relaylite.syntax.lexer import METADATA_MARKER, keywords
from relaylite.syntax.primfns import primfn_end
from relaylite.syntax.tables import tables

CONSTANTS = ("True", "False", "None", "nullptr")
TYPES = ("Tensor", *SPELLINGS)

_STYLES = {
    "marker": token.Comment.Preproc,
    "VERSION": token.Comment.Preproc,
    "COMMENT": token.Comment,
    "nested": token.Comment,
    "graph": token.Name.Variable,
    "VARIABLE": token.Name.Variable,
    "GLOBAL": token.Name.Function,
    "PRIMFN": token.Other,
    "META": token.Name.Constant,
    "FIELD": token.Number,
    "NUMBER": token.Number,
    "STRING": token.String,
    "SPACE": token.Whitespace,
    "key": token.Name.Attribute,
    "operator": token.Operator,
    "punctuation": token.Punctuation,
    "stray": token.Text,  # dumps come with prose around them, which is no error
}
# The JSON is one token however large. It ends at a line that cannot be part of it.
_JSON = re.compile(r'.*(?:\n[ \t{}\]"].*)*')
_COMMENT_EDGE = re.compile(r"/\*|\*/")


def plain_keywords() -> list[str]:
    """The grammar's keywords, less those that are coloured as constants or types."""
    return sorted(keywords() - {*CONSTANTS, *TYPES})


def public_operators() -> list[str]:
    return sorted(name for name in operators() if not name.startswith("lower."))


@cache
def _scanner() -> re.Pattern[str]:
    patterns = {kind: pattern for kind, pattern in tables().patterns.items() if kind != "TARGET"}
    word = patterns.pop("WORD")
    choices = {
        "marker": METADATA_MARKER,
        "graph": r"%[0-9]+\b",  # what follows it is never part of the name
        **patterns,
        "nested": r"/\*",
        "key": rf"(?>{word})(?= *=(?![=>]))",
        "word": rf"match\?|{word}",
        "operator": r"[-+*/<>=!?]",
        "punctuation": r"[()\[\]{},;:]",
        "stray": r"(?s:.)",
    }
    return re.compile("|".join(f"(?P<{kind}>{pattern})" for kind, pattern in choices.items()))


@cache
def _word_styles() -> dict[str, Any]:
    return {
        **dict.fromkeys(operators(), token.Name.Builtin),
        **dict.fromkeys([*plain_keywords(), "match?"], token.Keyword),
        **dict.fromkeys(CONSTANTS, token.Keyword.Constant),
        **dict.fromkeys(TYPES, token.Keyword.Type),
    }


def _comment_end(text: str, start: int) -> int:
    depth = 0
    for edge in _COMMENT_EDGE.finditer(text, start):
        depth += 1 if edge[0] == "/*" else -1
        if depth == 0:
            return edge.end()
    return len(text)


class RelayLexer(Lexer):
    """Relay, the tensor language of Apache TVM."""

    name = "Relay"
    aliases = ("relay", "rly")
    filenames = ("*.rly", "*.relay")
    mimetypes = ("text/x-relay",)

    def get_tokens_unprocessed(self, text: str) -> Iterator[tuple[int, Any, str]]:
        scan, position = _scanner().match, 0
        while found := scan(text, position):
            kind, end = found.lastgroup or "", found.end()
            if kind == "nested":
                end = _comment_end(text, position)
            if kind == "PRIMFN":
                end = primfn_end(text, position) or len(text)
            if kind == "word":
                plain = token.Name.Class if found[0][0].isupper() else token.Name
                yield position, _word_styles().get(found[0], plain), found[0]
            else:
                yield position, _STYLES[kind], text[position:end]
            if kind == "marker" and (body := _JSON.match(text, end)):
                yield end, token.Comment, body[0]
                end = body.end()
            position = end


def to_html(text: str) -> str:
    """Relay text as HTML that needs no style sheet."""
    from pygments.formatters import HtmlFormatter

    # The style's colours are for a light page, so the box keeps its own in a dark notebook.
    formatter = HtmlFormatter(noclasses=True, prestyles="color: #000; background: none")
    return highlight(text, RelayLexer(), formatter)
