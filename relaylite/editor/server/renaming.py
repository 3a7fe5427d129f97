"""Renaming, which is refused wherever it would change what a name refers to."""

import re

from relaylite.editor.server.analysis import Analysis
from relaylite.editor.server.names import Kind, Mention, Names, Symbol
from relaylite.errors import Error, collect_notices
from relaylite.syntax.lowering import lower
from relaylite.syntax.reader import read_tree
from relaylite.syntax.spelling import spell_variable
from relaylite.syntax.tables import tables


def renamable(analysis: Analysis, offset: int) -> Mention:
    """The name at an offset, or an Error that says why it has to stay."""
    if (mention := analysis.names.at(offset)) is None:
        raise Error("only what the program defines can be renamed")
    symbol = mention.symbol
    if symbol.tree is not analysis.tree:
        raise Error(f"{symbol.name.text} belongs to the Prelude")
    if analysis.tree.errors and symbol.kind not in (Kind.VARIABLE, Kind.TYPE_PARAMETER):
        raise Error(f"a definition with a syntax error may use {symbol.name.text}; mend it first")
    return mention


def rename(analysis: Analysis, offset: int, wanted: str) -> list[tuple[Mention, str]]:
    """The places to change, and what to write at each. An operator's call has no `@`."""
    symbol = renamable(analysis, offset).symbol
    name, mentions = _spelt(symbol, wanted.strip()), analysis.names.of(symbol)
    text, kept, position = analysis.text, [], 0
    edits = [(m, name if text[m.start] == "@" else name.removeprefix("@")) for m in mentions]
    for (start, end, _), written in edits:
        kept += [text[position:start], written]
        position = end
    with collect_notices():
        tree = read_tree("".join([*kept, text[position:]]))
        has_new_errors = len(lower(tree)[1]) > len(lower(analysis.tree)[1])
    if has_new_errors or _links(Names(tree)) != _links(analysis.names):
        raise Error(f"{name} is taken, or would hide another name")
    return edits


def _spelt(symbol: Symbol, wanted: str) -> str:
    """The new name as the text has it. The user may leave out its `%` or `@`."""
    if symbol.kind is Kind.GRAPH_BINDING:
        if not re.fullmatch("%?[0-9]+", wanted):
            raise Error("a graph binding has a number; to give it a name, make it a `let`")
        return "%" + wanted.removeprefix("%")
    if symbol.kind is Kind.VARIABLE and wanted.removeprefix("%"):
        name = wanted if wanted.startswith("%") else "%" + wanted
        is_plain = re.fullmatch(r'%(?!\d+$)\w+|%".*"', name)
        name = name if is_plain else spell_variable(name[1:])
    else:
        name = "@" + wanted.removeprefix("@") if symbol.kind is Kind.FUNCTION else wanted
    if not re.fullmatch(tables().patterns[symbol.name.kind], name) or name in tables().literals:
        raise Error(f"{wanted!r} cannot be a name here")
    return name


def _links(names: Names) -> list[int]:
    """For each name in the text, the number of the first that means the same."""
    first: dict[Symbol, int] = {}
    return [first.setdefault(m.symbol, number) for number, m in enumerate(names.mentions)]
