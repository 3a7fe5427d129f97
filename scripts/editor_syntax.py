"""Write VS Code's grammar, and the word lists of Vim's, from the grammar and the operators.

usage: python scripts/editor_syntax.py
"""

import json
import re
import textwrap
from collections.abc import Iterable
from pathlib import Path

from relaylite.editor.lexer import CONSTANTS, TYPES, plain_keywords, public_operators
from relaylite.ops.registry import operators
from relaylite.syntax.lexer import METADATA_MARKER
from relaylite.syntax.tables import tables

EDITORS = Path(__file__).parents[1] / "editors"
TEXTMATE = EDITORS / "vscode" / "syntaxes" / "relay.json"
VIM = EDITORS / "vim" / "syntax" / "relay.vim"

_VIM_LISTS = re.compile(r'(?s)(?<=editor_syntax.py writes.\n).*(?=" End of what)')


def _any_of(words: Iterable[str]) -> str:
    return rf"(?:{'|'.join(map(re.escape, words))})(?!\w|\.[^\W\d])"


def textmate() -> str:
    """Of the rules that match at one place the first wins, and the last takes any other word."""
    token = tables().patterns
    rules = {
        "comment.block.type": r"/\* ty=[^*]*\*/|/\* (?:ty=[^*=]*)?span=(?:(?! \*/).)* \*/",
        "comment.line": r"//.*|(?<!\S)# .*",
        "keyword.control.directive": token["VERSION"],
        "variable.other.graph": r"%[0-9]+\b",
        "variable.other": token["VARIABLE"],
        "entity.name.function": token["GLOBAL"],
        "variable.other.constant": token["META"],
        "constant.numeric": f"{token['NUMBER']}|{token['FIELD']}",
        "string.quoted": token["STRING"],
        "entity.other.attribute-name": r"[^\W\d]\w*+(?= *=(?![=>]))",
        "keyword.control": _any_of(["match?", *plain_keywords()]),
        "constant.language": _any_of(CONSTANTS),
        "support.type": _any_of(TYPES),
        "support.function": _any_of(public_operators()),
        "entity.name.type": r"[A-Z]\w*",
        "meta.word": token["WORD"],
        "keyword.operator": r"[-=]>|[-+*/<>=!?]",
    }
    patterns: list[object] = [{"name": f"{n}.relay", "match": rule} for n, rule in rules.items()]
    metadata = {  # it has no rules of its own, so its size does not matter
        "begin": METADATA_MARKER,
        "beginCaptures": {"0": {"name": "keyword.control.directive.relay"}},
        "end": r"(?<=^\})",
        "contentName": "comment.block.metadata.relay",
    }
    nested = {"include": "#comment"}
    comment = {"name": "comment.block.relay", "begin": r"/\*", "end": r"\*/", "patterns": [nested]}
    grammar = {
        "comment": "Written by scripts/editor_syntax.py. Change that, not this file.",
        "scopeName": "source.relay",
        "patterns": [metadata, patterns[0], nested, *patterns[1:]],
        "repository": {"comment": comment},
    }
    return json.dumps(grammar, indent=2) + "\n"


def vim() -> str:
    # A keyword wins over every match, so one that also names an attribute has to be a match.
    shared = {name for op in operators().values() for name in op.fields()} & set(operators())
    groups = {
        "relayKeyword": plain_keywords(),
        "relayConstant": CONSTANTS,
        "relayType": TYPES,
        "relayOperator": [name for name in public_operators() if name not in shared],
    }
    lines = [
        f"syntax keyword {group} {line}\n"
        for group, words in groups.items()
        for line in textwrap.wrap(" ".join(words), 70)
    ]
    lines += [f"syntax match relayOperator /\\<{name}\\>/\n" for name in sorted(shared)]
    return _VIM_LISTS.sub(lambda _: "".join(lines), VIM.read_text("utf-8"))


def files() -> dict[Path, str]:
    return {TEXTMATE: textmate(), VIM: vim()}


if __name__ == "__main__":
    for path, text in files().items():
        path.write_text(text, encoding="utf-8")
