"""`relaylite stats`: the work, the weights and the memory of each operator, as it is written."""

import csv
import io
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from relaylite.checker.check import check_program
from relaylite.checker.instances import instance_of
from relaylite.errors import warn
from relaylite.inputs.request import sized_types
from relaylite.inputs.roles import weights_among
from relaylite.ir import nodes as ir
from relaylite.ir.nodes import Program, Var
from relaylite.ir.operator import Op
from relaylite.ir.refinement import is_static
from relaylite.ir.traversal import all_bindings, walk
from relaylite.ir.types import Type, format_shape, tensors_in
from relaylite.ops.annotations import Opaque
from relaylite.ops.foreign import Defined
from relaylite.ops.registered import Registered
from relaylite.passes.derived import element_count
from relaylite.values.display import counted, listed, show_bytes, table
from relaylite.workbench.listing import Item, Listing

_ENTRY = "main"
_HEADER = ["value", "layer", "line", "operator", "shape", "macs", "params", "activation_bytes"]


class Cost(NamedTuple):
    """A number is None if it depends on the data."""

    item: Item
    type: Type
    macs: int | None
    params: int
    nbytes: int | None


class Costs:
    def __init__(self, program: Program, shapes: Mapping[str, tuple[int, ...]]) -> None:
        self._listing = listing = Listing(program)
        self._type_of = sized_types(listing.program, _ENTRY, shapes)
        self._fixed: set[Var] = set()  # the weights, and what is computed from them alone
        # The weights behind a value that no operator has been charged with yet.
        self._owed: dict[Var, int] = {}
        self.weight_bytes = 0
        self._find_weights()
        calls = [item for item in listing.items.values() if isinstance(item.expr, ir.Apply)]
        self._read = {source for item in calls for source in self._listing.read_by(item)}
        self.rows = [self._cost(item) for item in calls]
        self._note_limits()

    def _find_weights(self) -> None:
        """A constant that is written at several places is stored once. A scalar is no weight."""
        weights, stored = weights_among(self._listing.program, _ENTRY, self._type_of), set[object]()
        for var, item in self._listing.items.items():
            if isinstance(expr := item.expr, ir.Constant | ir.Omitted):
                identity: object = (
                    id(expr.value) if isinstance(expr, ir.Constant) else (expr.index,)
                )
            elif var in weights:
                identity = var
            else:
                continue
            self._fixed.add(var)
            if identity not in stored and var.tensor.rank:
                stored.add(identity)
                self._owed[var] = element_count(self._type_of(var))
                self.weight_bytes += self._bytes(var) or 0

    def _bytes(self, var: Var) -> int | None:
        type = self._type_of(var)
        return sum(tensor.nbytes or 0 for tensor in tensors_in(type)) if is_static(type) else None

    def _cost(self, item: Item) -> Cost:
        call = item.expr
        assert isinstance(call, ir.Apply)
        operands, results = self._listing.read_by(item), self._listing.sources(item.var)
        params = sum(self._owed.pop(var, 0) for var in operands)
        if operands and self._fixed.issuperset(operands) and not self._read.isdisjoint(results):
            self._fixed.update(results)
            self._owed[next(var for var in results if var in self._read)], params = params, 0
        types = [self._type_of(var) for var in (item.var, *call.args)]
        return Cost(item, types[0], _multiply_adds(call.op, types), params, self._bytes(item.var))

    def _note_limits(self) -> None:
        items = self._listing.items.values()
        if any(isinstance(item.expr, ir.If | ir.Match | ir.Call) for item in items):
            warn("each operator of a branch or a loop is counted once", severity="note")
        ops = [item.expr.op for item in items if isinstance(item.expr, ir.Apply)]
        if unknown := {op.name for op in ops if isinstance(op, Opaque | Registered)}:
            warn(f"no multiply-adds are counted for {listed(sorted(unknown))}", severity="note")

    def peak(self) -> tuple[int, Item | None]:
        """The most bytes alive at once, in the order of the text, and the operator at which."""
        last_use = {var: row.item for row in self.rows for var in self._listing.read_by(row.item)}
        for function in self._listing.program.functions.values():
            for var in self._listing.sources(function.body.result):
                last_use.pop(var, None)
                self._read.add(var)
        dying = defaultdict[Item, list[Var]](list)
        for var, item in last_use.items():
            dying[item].append(var)
        inputs = self._listing.inputs
        live = self._sizes([var for param in inputs for var in self._listing.sources(param)])
        total, peak, where = (start := sum(live.values())), start, None
        for row in self.rows:
            made = self._sizes(self._listing.sources(row.item.var))
            live.update(made)
            if (total := total + sum(made.values())) > peak:
                peak, where = total, row.item
            unread = [var for var in made if var not in self._read]
            total -= sum(live.pop(var, 0) for var in (*dying[row.item], *unread))
        return peak, where

    def _sizes(self, tensors: Sequence[Var]) -> dict[Var, int]:
        return {var: self._bytes(var) or 0 for var in tensors if var not in self._fixed}


def _multiply_adds(op: Op, types: Sequence[Type]) -> int | None:
    """From the types of the result and of the operands."""
    if not isinstance(op, Defined):
        return op.multiply_adds(*types) if not op.heavy or all(map(is_static, types)) else None
    function, helpers = instance_of(op, types[1:], check_program)
    counts = [
        _multiply_adds(b.expr.op, [var.type for var in (b.var, *b.expr.args)])
        for b in (*walk(function.body), *all_bindings(helpers))
        if isinstance(b.expr, ir.Apply)
    ]
    return None if None in counts else sum(filter(None, counts))


def as_csv(costs: Costs) -> str:
    """One row for each operator, and no totals."""
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(_HEADER)
    for row in costs.rows:
        writer.writerow([*map(_as_text, _words(row)), row.macs, row.params, row.nbytes])
    return text.getvalue().removesuffix("\n")


def _as_text(cell: str) -> str:
    """A spreadsheet would take these for formulas."""
    return f"'{cell}" if cell.lstrip().startswith(("=", "+", "-", "@")) else cell


def _words(row: Cost) -> list[str]:
    item, shapes = row.item, [format_shape(tensor.shape) for tensor in tensors_in(row.type)]
    line = str(item.span.line) if item.span else ""
    return [item.title, item.layer or "", line, item.kind, shapes[0] if shapes else ""]


def as_tables(costs: Costs) -> str:
    rows = [_HEADER, *([*_words(row), *_numbers([row])] for row in costs.rows)]
    alignments = "<<><<>>>"
    if not any(row.item.own_layer for row in costs.rows):
        rows, alignments = [[row[0], *row[2:]] for row in rows], alignments[1:]
    kinds = defaultdict[str, list[Cost]](list)
    for cost in costs.rows:
        kinds[cost.item.kind].append(cost)
    groups = sorted(kinds.items(), key=lambda pair: [-total for total in _totals(pair[1])])
    totals = [
        [name, f"{len(own):,}", *_numbers(own)] for name, own in (*groups, ("total", costs.rows))
    ]
    peak, where = costs.peak()
    at_least = "at least " * any(row.nbytes is None for row in costs.rows)
    summary = (
        f"weights: {_both(costs.weight_bytes)}\n"
        f"peak of live activations: {at_least}{_both(peak)}{f', at {where.title}' if where else ''}"
    )
    by_kind = table("<>>>>", [["operator", "count", *_HEADER[-3:]], *totals])
    return "\n\n".join([table(alignments, rows), by_kind, summary])


def _both(nbytes: int) -> str:
    return counted(nbytes, "byte") + f" ({show_bytes(nbytes)})" * (nbytes >= 1024)


def _totals(rows: Sequence[Cost]) -> list[int]:
    return [sum(getattr(row, name) or 0 for row in rows) for name in ("macs", "params", "nbytes")]


def _numbers(rows: Sequence[Cost]) -> list[str]:
    """A `+` marks a sum of which some terms depend on the data."""
    is_open = [any(getattr(row, n) is None for row in rows) for n in ("macs", "params", "nbytes")]
    return [
        f"{total:,}{'+' * more}" if total or not more else "?"
        for total, more in zip(_totals(rows), is_open)
    ]
