"""The plugin, in headless Vim and Neovim."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest

from relaylite.editor.lexer import public_operators
from tests.editor.test_formatting import CANONICAL
from tests.editors.specimen import SORTS, TEXT, sorts_found

PLUGIN = Path(__file__).parents[2] / "editors" / "vim"
GROUPS = {
    **{f"relay{sort.title()}": sort for sort in SORTS.values()},
    **dict.fromkeys(["relayLineComment", "relayTypeComment", "relayMetadata"], "comment"),
    "relayMeta": "constant",
    "relayVersion": "directive",
}
GROUP_AT = "synIDattr(synID({}, {}, 1), 'name')"


@pytest.fixture(params=["vim", "nvim"])
def evaluate(request, tmp_path):
    """Opens a text, runs commands, and gives the value of an expression."""
    if not shutil.which(request.param):
        pytest.skip(f"{request.param} is not installed")

    def run(text, expression, *commands):
        (tmp_path / "a.rly").write_text(text)
        script = [
            f"let &runtimepath = '{PLUGIN},' . &runtimepath",
            *("filetype plugin indent on", "syntax on", "edit a.rly", *commands),
            f"call writefile([json_encode({expression})], 'value.json')",
            "qall!",
        ]
        (tmp_path / "test.vim").write_text("\n".join(script))
        command = [request.param, "-N", "-n", "-u", "NONE", "-i", "NONE", "-es", "-S", "test.vim"]
        subprocess.run(command, cwd=tmp_path, stdin=subprocess.DEVNULL, check=True, timeout=60)
        return json.loads((tmp_path / "value.json").read_text())

    return run


def test_the_specimen(evaluate):
    columns = f"map(range(1, len(getline(n))), {{_, c -> {GROUP_AT.format('n', 'c')}}})"
    lines = evaluate(TEXT, f"map(range(1, line('$')), {{_, n -> {columns}}})")
    assert sorts_found([group for line in lines for group in line], GROUPS) == SORTS


def test_every_operator_is_known_to_its_end(evaluate):
    ends = f"map(range(1, line('$')), {{_, n -> {GROUP_AT.format('n', 'len(getline(n))')}}})"
    assert set(evaluate("\n".join(public_operators()), ends)) == {"relayOperator"}


def test_metadata_is_known_far_from_its_start(evaluate):
    text = "#[metadata]\n{\n" + '  "data": [1, 2],\n' * 50_000 + "}"
    assert evaluate(text, GROUP_AT.format(49_000, 12)) == "relayMetadata"


def test_indenting_agrees_with_the_formatter(evaluate):
    # Bindings with no brackets around them are beyond a rule that reads one line.
    text = CANONICAL.replace("  let %inner =\n    let %y = (%pair).0;\n    %y;\n", "")
    text += '\ndef @f() {\n  %a\n    + g(\n      %b, k="(" // (\n    )\n    - %c;\n  %d\n}\n'
    flush_left = "\n".join(line.lstrip() for line in text.splitlines())
    assert evaluate(flush_left, "getline(1, '$')", "normal! gg=G") == text.splitlines()


def test_the_file_type_and_its_comments(evaluate):
    assert evaluate("", "[&filetype, &commentstring]") == ["relay", "// %s"]
