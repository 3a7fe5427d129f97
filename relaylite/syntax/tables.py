"""The LALR tables that Lark builds from the grammar, kept as JSON between runs.

Importing Lark and analysing the grammar take longer than a whole small run may. Lark's own cache
is a pickle, which runs code when it is loaded; plain data cannot.
"""

import json
import zlib
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from relaylite.errors import Error
from relaylite.formats.files import write_atomically

END = "$END"
_LAYOUT = 1  # of the cached file; raise it when `Tables` changes


class Tables(NamedTuple):
    """A keyword or a piece of punctuation is called by its text, any other terminal by its name.

    An action is the state to shift to, or the complement of the number of the rule to reduce by.
    A rule is its name, its length, and the kind of node that it makes, if it makes one.
    """

    actions: list[dict[str, int]]
    gotos: list[dict[str, int]]
    rules: list[tuple[str, int, str | None]]
    starts: dict[str, int]
    ends: dict[str, int]
    patterns: dict[str, str]  # of the named terminals, by falling priority
    literals: list[str]


def grammar_text() -> str:
    here = Path(__file__).parent
    packaged, checkout = here / "relay.lark", here.parents[1] / "grammar" / "relay.lark"
    return (packaged if packaged.exists() else checkout).read_text("utf-8")


@cache
def tables() -> Tables:
    import platformdirs

    return load_tables(platformdirs.user_cache_path("relaylite"))


def load_tables(folder: Path) -> Tables:
    """The tables, from the folder if they are there and whole. Otherwise they are put there."""
    grammar = grammar_text()
    key = zlib.crc32(grammar.encode(), _LAYOUT)
    path = folder / f"grammar-{key:08x}.json"
    with suppress(OSError, ValueError):
        checksum, _, stored = path.read_bytes().partition(b"\n")
        if int(checksum) == zlib.crc32(stored, key):
            return Tables(*json.loads(stored))
    built = _build(grammar)
    stored = json.dumps(built, separators=(",", ":")).encode()
    with suppress(OSError, Error):  # with nowhere to write, every run builds them
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        write_atomically(path, b"%d\n%s" % (zlib.crc32(stored, key), stored))
    return built


def _build(grammar: str) -> Tables:
    from lark import Lark
    from lark.parsers.lalr_analysis import Shift

    lark = Lark(grammar, parser="lalr", lexer="basic", start=["module", "type"])
    table = lark.parse_interactive("", start="module").parser_state.parse_conf.parse_table
    terminals = sorted(lark.terminals, key=lambda terminal: -terminal.priority)
    patterns = {t.name: t.pattern.to_regexp() for t in terminals if t.pattern.type == "re"}
    literals = {t.name: t.pattern.value for t in terminals if t.pattern.type == "str"}
    numbers = {rule: number for number, rule in enumerate(lark.rules)}
    nonterminals = {rule.origin.name for rule in lark.rules}
    actions, gotos = [], []
    for state in range(len(table.states)):
        row = {
            symbol: target if action is Shift else ~numbers[target]
            for symbol, (action, target) in table.states[state].items()
        }
        actions.append({literals.get(s, s): n for s, n in row.items() if s not in nonterminals})
        gotos.append({s: n for s, n in row.items() if s in nonterminals})
    rules = [(str(r.origin.name), len(r.expansion), _node_kind(r)) for r in lark.rules]
    starts, ends = dict(table.start_states), dict(table.end_states)
    return Tables(actions, gotos, rules, starts, ends, patterns, list(literals.values()))


def _node_kind(rule: Any) -> str | None:
    if rule.alias:
        return str(rule.alias)
    transparent = rule.options.expand1 or rule.origin.name.startswith("_")
    return None if transparent else str(rule.origin.name)
