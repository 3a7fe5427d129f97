"""The language server, as a real client sees it over standard input and output."""

import sys
from pathlib import Path

import pytest

from relaylite.cli import main

lsp = pytest.importorskip("lsprotocol.types")
exceptions = pytest.importorskip("pygls.exceptions")

# The emoji is two units of UTF-16, and neither U+2028 nor a form feed ends a line.
TEXT = """\
// \u2028 \x0c\r
type Pair { Both(int8, int8) }
def @main(%x: Tensor[(2), float32]) {
  /* \U0001f600 */ let %é = exp(%x); @id(%é)
}
"""
USE = lsp.Position(3, 34)  # of the second %é


@pytest.fixture(scope="module")
def editor():
    from tests.editor.client import Editor

    yield (started := Editor())
    started.close()


def place(found):
    return found.start.line, found.start.character, found.end.character


def test_diagnostics_follow_the_text(editor):
    assert editor.write(TEXT) == []
    (fault,) = editor.write(TEXT[:-9], TEXT[:-5], TEXT.replace("exp(%x)", "exp(%y)"))
    assert (place(fault.range), fault.severity) == ((3, 24, 26), lsp.DiagnosticSeverity.Error)
    assert "unknown variable %y" in fault.message
    (fault,) = editor.write("type T { A }\ntype U { A }")
    assert place(fault.related_information[0].location.range) == (0, 9, 10)
    assert editor.write("") == []


def test_hover_and_hints(editor):
    editor.write(TEXT)
    found = editor.ask("hover", lsp.HoverParams, position=USE)
    assert found.contents.value == "```relay\n%é: Tensor[(2), float32]\n```"
    assert place(found.range) == (3, 33, 35)
    assert editor.ask("hover", lsp.HoverParams, position=lsp.Position(99, 99)) is None
    line = lsp.Range(lsp.Position(3, 0), lsp.Position(4, 0))
    (hint,) = editor.ask("inlay_hint", lsp.InlayHintParams, range=line)
    assert (hint.position, hint.label) == (lsp.Position(3, 17), ": Tensor[(2), float32]")


def test_definitions_and_references(editor):
    editor.write(TEXT)
    assert place(editor.ask("definition", lsp.DefinitionParams, position=USE).range) == (3, 15, 17)
    for declared, expected in [(True, [(3, 15, 17), (3, 33, 35)]), (False, [(3, 33, 35)])]:
        context = lsp.ReferenceContext(include_declaration=declared)
        found = editor.ask("references", lsp.ReferenceParams, position=USE, context=context)
        assert [place(location.range) for location in found] == expected


def test_a_definition_may_be_in_the_prelude(editor):
    from pygls.uris import to_fs_path

    editor.write(TEXT)
    found = editor.ask("definition", lsp.DefinitionParams, position=lsp.Position(3, 30))
    line, start, end = place(found.range)
    assert Path(to_fs_path(found.uri)).read_text().split("\n")[line][start:end] == "@id"


def test_rename(editor):
    editor.write(TEXT)
    assert place(editor.ask("prepare_rename", lsp.PrepareRenameParams, position=USE)) == (3, 33, 35)
    (edits,) = editor.ask("rename", lsp.RenameParams, position=USE, new_name="y").changes.values()
    assert [(place(e.range), e.new_text) for e in edits] == [
        ((3, 15, 17), "%y"),
        ((3, 33, 35), "%y"),
    ]
    with pytest.raises(exceptions.JsonRpcException, match="belongs to the Prelude"):
        editor.ask("rename", lsp.RenameParams, position=lsp.Position(3, 30), new_name="f")


def test_completion(editor):
    editor.write("def @main() {\n  /* \U0001f600 */ nn.re")
    items = editor.ask("completion", lsp.CompletionParams, position=lsp.Position(1, 16))
    (relu,) = [item for item in items if item.label == "nn.relu"]
    assert place(relu.text_edit.range) == (1, 11, 16)
    assert "nn.relu(%data)" in editor.resolve(relu).documentation.value


def test_symbols(editor):
    editor.write(TEXT + "def @broken( {")
    found = editor.ask("document_symbol", lsp.DocumentSymbolParams)
    outline = [(symbol.name, [child.name for child in symbol.children]) for symbol in found]
    assert outline == [("Pair", ["Both"]), ("@main", ["%é"]), ("@broken", [])]


def test_formatting(editor):
    options = lsp.FormattingOptions(tab_size=8, insert_spaces=False)
    editor.write("def @main(){1}//\U0001f600")
    (edit,) = editor.ask("formatting", lsp.DocumentFormattingParams, options=options)
    assert (place(edit.range), edit.new_text) == (
        (0, 0, 18),
        "def @main() {\n  1\n} //\U0001f600\n",
    )
    editor.write("def @main(){1")
    assert not editor.ask("formatting", lsp.DocumentFormattingParams, options=options)


@pytest.mark.slow
def test_a_client_may_count_in_utf8():
    from tests.editor.client import Editor

    editor = Editor("utf-8")
    (fault,) = editor.write(TEXT.replace("exp(%x)", "exp(%y)"))
    editor.close()
    assert place(fault.range) == (3, 27, 29)


def test_without_pygls_the_message_says_what_to_install(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "pygls", None)
    assert main(["lsp"]) == 1
    assert "relaylite[lsp]" in capsys.readouterr().err


def test_a_plugin_gives_its_operators_types_and_places(tmp_path):
    from tests.editor.client import Editor

    (plugin := tmp_path / "npu.rly").write_text("\ndef @npu.total(%x) { sum(%x) }")
    text, use = "def @main(%x: Tensor[(2), int8]) {{\nnpu.total({})\n}}", lsp.Position(1, 5)
    editor = Editor(flags=["--plugin", str(plugin)])
    try:
        assert editor.write(text.format("%x")) == []
        hover = editor.ask("hover", lsp.HoverParams, position=use).contents.value
        assert "```relay\nint8\n```" in hover
        assert "sum(%x)" in hover
        items = editor.ask("completion", lsp.CompletionParams, position=use)
        assert "npu.total" in [item.label for item in items]
        found = editor.ask("definition", lsp.DefinitionParams, position=use)
        assert (found.uri, found.range.start.line) == (plugin.as_uri(), 1)
        (fault,) = editor.write(text.format("%x, %x"))
        assert fault.related_information[0].location == found
    finally:
        editor.close()
