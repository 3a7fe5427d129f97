"""The editors' files against what they are made from."""

import json
import re
import runpy
import tomllib
from pathlib import Path

import pytest

from relaylite.syntax.reader import read_tree

ROOT = Path(__file__).parents[2]
EXTENSION = ROOT / "editors" / "vscode"
SNIPPETS = json.loads((EXTENSION / "snippets.json").read_text())


def test_the_word_lists_are_up_to_date():
    script = runpy.run_path(str(ROOT / "scripts" / "editor_syntax.py"))
    for path, text in script["files"]().items():
        assert path.read_text("utf-8") == text, "run python scripts/editor_syntax.py"


def test_the_extension_has_the_version_of_the_package():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert json.loads((EXTENSION / "package.json").read_text())["version"] == project["version"]


@pytest.mark.parametrize("name", SNIPPETS)
def test_snippets_are_relay(name):
    body = SNIPPETS[name]["body"]
    text = body if isinstance(body, str) else "\n".join(body)
    while found := re.search(r"\$\{(\d):([^$}]*)\}", text):
        text = text.replace(found[0], found[2]).replace(f"${found[1]}", found[2])
    text = f"let %x: {text} = 1;" if text.startswith("Tensor") else text
    tree = read_tree(text + " 0" * text.endswith(";"))
    assert (tree.errors, tree.pasted) == ([], False)
