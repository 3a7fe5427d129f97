"""The syntax tree that editors work on, and the tables behind it."""

import pytest
from lark import Lark, Token

from relaylite.syntax.definitions import prelude
from relaylite.syntax.lowering import lower
from relaylite.syntax.reader import read_tree
from relaylite.syntax.tables import grammar_text, load_tables, tables


def test_nodes_keep_their_text_and_comments_their_places():
    text = "// é\ndef @main(%x: int8) { (%x + 1) /* a /* b */ */ * -%x }"
    tree = read_tree(text)
    spelt = {node.kind: text[node.start : node.end] for node in tree.items[0].walk()}
    assert spelt["group"] == "(%x + 1)"
    assert spelt["add"] == "%x + 1"
    assert spelt["binder"] == "%x: int8"
    assert spelt["parameters"] == "%x: int8"
    assert [text[start:end] for start, end in tree.comments] == ["// é", "/* a /* b */ */"]


def test_a_broken_definition_leaves_the_others_readable():
    tree = read_tree("def @f() { 1 }\ndef @g() { (1 + }\ndef @main() { @g(@f()) }")
    assert [item.kind for item in tree.items] == ["definition", "broken", "definition"]
    program, errors = lower(tree)
    assert list(program.functions) == ["f", "main"]
    assert [error.line for error in errors] == [2]


def test_lark_itself_reads_the_same_tree():
    def ours(node):
        return node.text or (node.kind, [ours(child) for child in node.children])

    def theirs(node):
        return str(node) if isinstance(node, Token) else (node.data, [*map(theirs, node.children)])

    tree = prelude().tree
    expected = Lark(grammar_text(), parser="lalr", start="module").parse(tree.text)
    assert [ours(item) for item in tree.items] == theirs(expected)[1]


@pytest.mark.slow
def test_a_damaged_or_unwritable_cache_only_costs_time(tmp_path):
    load_tables(tmp_path)
    (path,) = tmp_path.iterdir()
    path.write_bytes(path.read_bytes().replace(b'"def"', b'"fed"'))
    for folder in (tmp_path, path / "not a folder"):
        assert sorted(load_tables(folder).literals) == sorted(tables().literals)
    assert b'"fed"' not in path.read_bytes()
