"""The TextMate grammars, in VS Code's engine. It comes with `npm install` in editors/vscode."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest

from relaylite.editor.lexer import public_operators
from tests.editors.specimen import SORTS, TEXT, sorts_found

HERE = Path(__file__).parent
ENGINE = HERE.parents[1] / "editors" / "vscode" / "node_modules" / "vscode-textmate"
SCOPES = {
    "comment.block.relay": "comment",
    "comment.block.metadata.relay": "comment",
    "comment.block.type.relay": "comment",
    "comment.line.relay": "comment",
    "constant.language.relay": "constant",
    "constant.numeric.relay": "number",
    "entity.name.function.relay": "global",
    "entity.name.type.relay": "constructor",
    "entity.other.attribute-name.relay": "attribute",
    "keyword.control.directive.relay": "directive",
    "keyword.control.relay": "keyword",
    "string.quoted.relay": "string",
    "support.function.relay": "operator",
    "support.type.relay": "type",
    "variable.other.constant.relay": "constant",
    "variable.other.graph.relay": "variable",
    "variable.other.relay": "variable",
}

pytestmark = pytest.mark.skipif(
    not (shutil.which("node") and ENGINE.is_dir()), reason="vscode-textmate is not installed"
)


def tokens(text, scope="source.relay"):
    command = ["node", HERE / "tokenize.js", scope]
    done = subprocess.run(command, input=text.encode(), capture_output=True, check=True)
    return [tuple(pair) for pair in json.loads(done.stdout)]


def test_the_specimen():
    assert sorts_found([scope for text, scope in tokens(TEXT) for _ in text], SCOPES) == SORTS


def test_every_operator_is_one_token():
    expected = [(name, "support.function.relay") for name in public_operators()]
    assert tokens("\n".join(public_operators())) == expected


def test_a_line_of_metadata_is_one_token():
    line = '  "' + "QUJD/*+9" * 500_000 + '"'
    assert tokens(f"#[metadata]\n{{\n{line}\n}}")[2] == (line, "comment.block.metadata.relay")


def test_markdown_fences_hold_relay_and_end_it():
    page = "let\n```relay\nlet\n\nif /* open\n```\nfn\n```python\ndef\n```\n~~~rly\nelse\n~~~"
    found = tokens(page, "text.html.markdown")
    assert [text for text, scope in found if scope == "keyword.control.relay"] == [
        "let",
        "if",
        "else",
    ]
    assert ("fn", "text.html.markdown") in found
