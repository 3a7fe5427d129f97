"""What `compare` prints: a table of the error by layer, and where the first departure is."""

from collections.abc import Iterator, Sequence

from relaylite.values.display import counted, listed, table
from relaylite.workbench.comparing.departures import Row
from relaylite.workbench.comparing.measuring import Difference
from relaylite.workbench.comparing.programs import Outcome
from relaylite.workbench.listing import Item

_MOST_ALONE = 40
_LONGEST_EXCERPT = 160
_COLUMNS = {
    **{"value": "<", "layer": "<", "line": ">", "operator": "<"},
    **dict.fromkeys(["absolute", "relative", "cosine", "steps", "own"], ">"),
    "error": "<",
}


def verdict(outcome: Outcome) -> str:
    rows = [row for row in outcome.rows if row.departs or row.item.is_computed]
    alone = [
        f"no partner for {counted(len(titles), 'value')} of {name}: {listed(titles, _MOST_ALONE)}"
        for name, titles in zip(outcome.names, outcome.alone)
        if titles
    ]
    parts = [_table(rows or outcome.rows), "\n".join(alone), "\n".join(_findings(outcome, rows))]
    return "\n\n".join(filter(None, parts))


def _table(rows: Sequence[Row]) -> str:
    """Without the columns that no row has anything for."""
    cells = [list(map(str, column)) for column in zip(*map(_cells, rows))]
    used = [(name, column) for name, column in zip(_COLUMNS, cells) if any(column)]
    lines = zip(*[[name, *column] for name, column in used])
    return table("".join(_COLUMNS[name] for name, _ in used), list(lines))


def _cells(row: Row) -> list[object]:
    item, found = row.item, row.whole or Difference()
    numbers = [f"{found.size:.3g}", f"{found.share:.3g}", f"{found.cosine:.6f}"]
    steps = "" if found.steps is None else f"{found.steps:.3g}"
    own = "" if row.own is None else f"{row.own.share:.3g}"
    blame = "made" if row.makes_error else "inherited" if row.own else "departs"
    words = [blame * (row.departs or row.makes_error), found.mismatch]
    line = item.span.line if item.span else ""
    return [
        row.title,
        item.own_layer,
        line,
        item.kind,
        *numbers,
        steps,
        own,
        ": ".join(filter(None, words)),
    ]


def _findings(outcome: Outcome, rows: Sequence[Row]) -> Iterator[str]:
    compared, (ours, theirs) = counted(len(rows or outcome.rows), "value"), outcome.names
    if not (departing := [row for row in rows if row.departs]):
        worst = max(outcome.rows, key=lambda row: row.whole or Difference())
        is_exact = not (worst.whole and worst.whole.share)
        how = "they are identical" if is_exact else f"the furthest is {worst.title}, {worst.whole}"
        yield f"{theirs} agrees with {ours} in {compared}; {how}"
        return
    first = departing[0]
    yield f"{theirs} departs from {ours} in {len(departing):,} of {compared}"
    turn = f" in turn {first.turn + 1:,}" * bool(first.turn)
    yield f"the first is {_described(first)}{turn}, {first.whole}"
    yield from dict.fromkeys(
        _place(item) for item in (first.item, first.partner) if item and item.span
    )
    yield from outcome.remarks
    if first.is_guess:
        yield "these two are paired by likeness, as the programs differ in form"
    makers = [row for row in rows if row.makes_error and row is not first]
    if not first.item.is_computed:
        yield "nothing computes it: the two were given different values"
    elif first.makes_error:
        yield "it makes that error: from the same operands, the two compute different values"
    elif first.own:
        largest = max(rows[: rows.index(first) + 1], key=lambda row: row.own or Difference())
        yield "it only inherits that error, which grows from smaller ones within the tolerance"
        yield f"the largest of those is made by {_described(largest)}: {largest.own}"
    if makers:
        yield f"errors are also made by {listed([_described(row) for row in makers])}"
    elif first.makes_error and len(departing) > 1:
        yield "all the others inherit it"


def _described(row: Row) -> str:
    layer = row.item.own_layer
    return f"{row.title} ({row.item.kind}{f', layer {layer}' if layer else ''})"


def _place(item: Item) -> str:
    assert item.span
    text = item.span.source.line_text(item.span.line).strip().partition(" /* ty=")[0]
    cut = text if len(text) <= _LONGEST_EXCERPT else f"{text[: _LONGEST_EXCERPT - 3]}..."
    return f"  {item.span.source.name}:{item.span.line}: {cut}"
