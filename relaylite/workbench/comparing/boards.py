"""A program against arrays that were computed elsewhere, as on a board."""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from numpy.typing import NDArray

from relaylite.errors import Error, did_you_mean, warn
from relaylite.formats.tensors import load_tensors
from relaylite.inputs.request import Request, complete
from relaylite.ir.dtypes import DType
from relaylite.ir.nodes import Var
from relaylite.passes.bind import omitted_constants, omitted_name
from relaylite.values.display import listed
from relaylite.workbench.comparing.departures import Judge, Row
from relaylite.workbench.comparing.measuring import Tolerance, fitted, rounding_in
from relaylite.workbench.comparing.programs import Outcome, Side, require_some, subject_of
from relaylite.workbench.listing import Listing, named_parts

_ENTRY = "main"
_TURN = re.compile(r"(.+)@([1-9][0-9]{0,8})")
_RESULT = re.compile(r"out\.[0-9]+")


def compare_with_arrays(side: Side, file: str, request: Request, tolerance: Tolerance) -> Outcome:
    """Inputs that the file has, and that the user has not given, are taken from it."""
    arrays = load_tensors(file)
    dtypes = {_dtype(name, array, file) for name, array in arrays.items()}
    if taken := _take_inputs(side, arrays, request):
        warn(f"{listed(list(taken))} taken from {file}", severity="note")
    request = replace(request, values={**taken, **request.values})
    subject = subject_of(side, complete(side.program, _ENTRY, request))
    turns, unknown = _rows_for(subject.listing, arrays)
    rearranged: dict[str, list[str]] = {}

    def fetch(row: Row, turn: int, shape: tuple[int, ...]) -> NDArray[Any] | None:
        if (array := turns[row].get(turn)) is None:
            return None
        array, how = fitted(array, shape)
        if how and row.whole is None:
            rearranged.setdefault(how, []).append(row.title)
        return array

    judge = Judge(subject, tolerance._replace(rounding=rounding_in([side.program], dtypes)))
    rows = judge.measure(list(turns), fetch) if turns else []
    require_some(rows, _why_none(subject.listing, unknown, side.name, file))
    if any(row.departs for row in rows):
        judge.blame(rows, fetch)
    for how, titles in rearranged.items():
        warn(f"{how}: {listed(titles)}", severity="note")
    missed = _without_arrays(subject.listing, rows)
    unknown += [row.title for row in turns if row.whole is None]
    return Outcome((side.name, file), rows, [missed, unknown])


def _without_arrays(listing: Listing, rows: list[Row]) -> list[str]:
    """The computed tensors that a dump would have, but for the fields of tuples."""
    seen = {row.item.var for row in rows}
    items = (
        listing.items[var] for var in dict.fromkeys(listing.tensors.values()) if var not in seen
    )
    return [item.title for item in items if item.is_computed and not item.whole]


def _dtype(name: str, array: NDArray[Any], file: str) -> DType:
    try:
        return DType.of(array)
    except ValueError:
        raise Error(f"{file}: {name!r} has the dtype {array.dtype}, which Relay lacks") from None


def _take_inputs(side: Side, arrays: dict[str, NDArray[Any]], request: Request) -> dict[str, Any]:
    """Move them out of `arrays`, under the names that the program has for them."""
    listing = Listing(side.program)
    names = {
        var: name
        for param in listing.inputs
        for name, var in named_parts(param.name or "", listing.items[param].parts)
    }
    omitted = {omitted_name(expr.index) for _, expr in omitted_constants(side.program)}
    taken = {key: arrays.pop(key) for key in [*arrays] if key in omitted}
    for key in [key for key in arrays if not _RESULT.fullmatch(key)]:
        var = _tensor_for(listing, key)
        if var and var in names and names[var] not in taken and not _is_given(names[var], request):
            shape = var.tensor.sizes if var.tensor.is_static else arrays[key].shape
            taken[names[var]] = fitted(arrays.pop(key), shape)[0]
    return taken


def _is_given(name: str, request: Request) -> bool:
    """Under its own name, under the number that it was cut at, or as a field of a tuple."""
    spellings = {
        name,
        name.removeprefix("v") if name[1:].isdigit() else name,
        name.partition(".")[0],
    }
    return not spellings.isdisjoint(request.values)


def _tensor_for(listing: Listing, key: str) -> Var | None:
    found = listing.keyed(key)
    return found[0].parts if len(found) == 1 and isinstance(found[0].parts, Var) else None


def _rows_for(
    listing: Listing, arrays: Mapping[str, NDArray[Any]]
) -> tuple[dict[Row, dict[int, NDArray[Any]]], list[str]]:
    """A row for each key that names a tensor, with its arrays by turn; and the other keys."""
    rows: dict[str, Row] = {}
    turns: dict[Row, dict[int, NDArray[Any]]] = {}
    unknown = []
    # Arrays for which there is no value may be those of a larger program, with other results.
    named = {
        _tensor_for(listing, key)
        for key in arrays
        if not (_RESULT.fullmatch(key) or _TURN.fullmatch(key))
    }
    for key, array in arrays.items():
        later = None if listing.keyed(key) else _TURN.fullmatch(key)
        word, turn = (later[1], int(later[2]) - 1) if later else (key, 0)
        if (var := _tensor_for(listing, word)) is None:
            unknown.append(key + " (ambiguous)" * (len(listing.keyed(word)) > 1))
        elif _RESULT.fullmatch(key) and {None, var} <= named:
            unknown.append(key)
        else:
            is_second = _RESULT.fullmatch(word) and var in named  # the file has it by name too
            title = word if is_second else listing.keyed(word)[0].title_for(word)
            row = rows.setdefault(word, Row(listing.items[var], title))
            turns.setdefault(row, {})[turn] = array
    return turns, unknown


def _why_none(listing: Listing, unknown: list[str], name: str, file: str) -> str:
    if not unknown:
        return f"{file} holds no value that {name} computes"
    hint = did_you_mean(unknown[0], [*listing.tensors, *listing.layer_outputs][:20_000])
    return f"no array of {file} ({listed(unknown)}) is named after a value of {name}{hint}"
