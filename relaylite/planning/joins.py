"""Finding the kernels whose results can be written straight into a concatenation."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from relaylite.ir.nodes import Tuple, Var
from relaylite.ops.joining import Concatenate
from relaylite.planning.groups import Group

# One concatenation: its group's variable and its own, since a fused function may be called twice.
Join = tuple[Var, Var]


class Share(NamedTuple):
    """A part's place along the axis of a concatenation, which has `total` positions."""

    join: Join
    axis: int
    start: int
    total: int


def find_shares(groups: Sequence[Group]) -> dict[Var, Share]:
    """For each value that is concatenated, where it goes (in one such use, if it has several)."""
    return {var: share for group in groups for var, share in _shares_in(group)}


def _shares_in(group: Group) -> Iterator[tuple[Var, Share]]:
    outer = dict(zip(group.params, group.args))
    tuples = {b.var: b.expr.args for b in group.bindings if isinstance(b.expr, Tuple)}
    for binding, call in group.calls:
        if type(call.op) is not Concatenate or call.args[0] not in tuples:
            continue
        axis, start = call.op.axis % binding.var.tensor.rank, 0
        parts = tuples[call.args[0]]
        lengths = [size for part in parts if isinstance(size := part.tensor.shape[axis], int)]
        for part, length in zip(parts, lengths) if len(lengths) == len(parts) else ():
            if part in outer:
                yield outer[part], Share((group.var, binding.var), axis, start, sum(lengths))
            start += length
