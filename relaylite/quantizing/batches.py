"""From the user's calibration data to the inputs of single calls."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from relaylite.errors import Error
from relaylite.inputs.roles import unbound_weights
from relaylite.ir.nodes import Program, Var
from relaylite.ir.types import TensorType, map_leaves
from relaylite.passes.bind import printed_names
from relaylite.values.arguments import Signature

# A call keeps every layer's result, so a file's samples along an open axis go in groups: of this
# many at least, and of more while they have no more than so many elements.
_FEWEST_ROWS, _MOST_ELEMENTS = 8, 1 << 15


class Data(NamedTuple):
    """Inputs by name, for one call or stacked for several, and what messages call them."""

    label: str
    inputs: Mapping[str, Any]
    is_file: bool = False


def calls_for(program: Program, data: Data) -> Iterator[list[Any]]:
    """The arguments of each call of @main. They are copies, so a generator may reuse its arrays."""
    signature = Signature(program.function("main"), "main")
    given = {str(name).removeprefix("%"): value for name, value in data.inputs.items()}
    given = printed_names(program, given, "main")
    params = signature.by_name
    pieces = {name: _pieces(value, params.get(name)) for name, value in given.items()}
    if data.is_file and given.keys() == params.keys() and _has_open_batch(given, params):
        pieces = _row_groups(given)
    for index in range(_common_length(pieces)):
        batch = {name: own[index % len(own)] for name, own in pieces.items()}
        values = signature.on_host(batch)
        if missing := [param for param in signature.params if param not in values]:
            refuse_unbound_weights(program, missing)
            problem = f"no value for %{missing[0].name}"
            hint = "an input belongs in the calibration data, and a weight in the params"
            raise Error(f"{problem}; {hint}", missing[0].span)
        yield [map_leaves(np.array, values[param]) for param in signature.params]


def refuse_unbound_weights(program: Program, params: Sequence[Var]) -> None:
    """Error if a product takes one of these parameters of @main as its weights."""
    names = unbound_weights(program, "main")
    if found := [param for param in params if param.name in names]:
        more = f", nor are {len(found) - 1} more" if len(found) > 1 else ""
        problem = f"the weights %{found[0].name} are not bound{more}"
        hint = "give their values with --params, or with params= in Python"
        raise Error(f"{problem}; {hint}", found[0].span)


def _pieces(value: Any, param: Var | None) -> Sequence[Any]:
    """An input's values, of which it has several if they are stacked on its leading axis."""
    if not (param and isinstance(param.type, TensorType) and isinstance(value, np.ndarray)):
        return [value]
    if value.ndim == param.type.rank + 1:
        return list(value)
    size = param.type.shape[0] if value.ndim == param.type.rank > 0 else None
    if not isinstance(size, int) or not (0 < size < len(value) or len(value) == 0 < size):
        return [value]
    # The last batch reaches back into the one before, so that no sample is left out.
    starts = [min(start, len(value) - size) for start in range(0, len(value), size)]
    return [value[start : start + size] for start in starts]


def _has_open_batch(given: Mapping[str, Any], params: Mapping[str, Var]) -> bool:
    """Whether all inputs lead with one open size, which none of their other axes shares."""
    lengths = set()
    for name, array in given.items():
        type = params[name].type
        if not (isinstance(type, TensorType) and type.rank == array.ndim > 0):
            return False
        leading, *others = type.shape
        if isinstance(leading, int) or (leading is not None and leading in others):
            return False
        lengths.add(len(array))
    return len(lengths) == 1


def _row_groups(given: Mapping[str, Any]) -> dict[str, Sequence[Any]]:
    sample = sum(array[:1].size for array in given.values())
    rows = max(_FEWEST_ROWS, _MOST_ELEMENTS // max(sample, 1))
    return {
        name: [array[start : start + rows] for start in range(0, len(array), rows)]
        for name, array in given.items()
    }


def _common_length(pieces: Mapping[str, Sequence[Any]]) -> int:
    """The number of calls. An input with one value has that in all of them."""
    lengths = {name: len(own) for name, own in pieces.items() if len(own) != 1}
    if len(set(lengths.values())) > 1:
        found = ", ".join(f"{length:,} of %{name}" for name, length in lengths.items())
        raise Error(f"expected as many batches of each input, found {found}")
    return max(lengths.values(), default=1)
