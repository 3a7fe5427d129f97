"""Following the values of two versions of a program, line by line.

Passes keep the source position of each operator, so a position names a value in both versions.
The first version's values are recorded; those of the second are compared as they are made.
"""

import math
import weakref
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from relaylite.errors import Span
from relaylite.interpreter.machine import Action, Machine
from relaylite.ir.devices import HOST
from relaylite.ir.dtypes import DType
from relaylite.ir.nodes import Apply, Binding, Block, Constant, Program, Tuple, Var
from relaylite.ir.traversal import all_bindings, map_blocks
from relaylite.ir.types import leaves
from relaylite.ops.randomness import drawing
from relaylite.values.display import show_share
from relaylite.values.session import Session
from relaylite.values.sizes import has_open_sizes
from relaylite.values.spaces import Space

# How many values of one position are recorded, and compared. A loop may make millions.
_MOST_RECORDED, _MOST_COMPARED = 256, 32

# It is given a binding, its first tensor, and the tensors of its operands.
Watcher: TypeAlias = Callable[[Binding, NDArray[Any], Sequence[NDArray[Any]]], None]


class Difference(NamedTuple):
    """`share` is `size` over the peak of the expected values."""

    share: float = 0
    size: float = 0
    is_exact_type: bool = False  # integers or truth values differ, which no rounding excuses
    mismatch: str = ""  # what differs, if it is more than a number can say

    def __str__(self) -> str:
        if self.mismatch:
            return self.mismatch
        return f"off by up to {self.size:.3g} ({show_share(self.share)} of the peak)"


def difference(found: NDArray[Any], expected: NDArray[Any]) -> Difference:
    if found.shape != expected.shape:
        return Difference(math.inf, mismatch=f"of shape {found.shape}, not {expected.shape}")
    differs = (found != expected) & ((found == found) | (expected == expected))
    if not differs.any():
        return Difference()
    ours, theirs = found[differs].astype(np.float64), expected[differs].astype(np.float64)
    if (lost := np.flatnonzero(~np.isfinite(ours) | ~np.isfinite(theirs))).size:
        where = f"in {lost.size:,} of {found.size:,} elements"
        example = f"{ours[lost[0]]:g} for {theirs[lost[0]]:g}"
        return Difference(math.inf, math.inf, mismatch=f"wrong {where} ({example})")
    is_exact_type = not DType.of(expected).is_float
    size = max(float(np.abs(ours - theirs).max()), is_exact_type)  # float64 may hide a 1
    peak = float(np.abs(expected[np.isfinite(expected)].astype(np.float64)).max())
    return Difference(size / (peak or size), size, is_exact_type)


def evaluate(
    program: Program, entry: str, arguments: Sequence[Any], watcher: Watcher | None = None
) -> list[NDArray[Any]]:
    """The results on the reference interpreter, with every device taken for the host.

    Draws are those of a first call with one fixed seed, so that two versions can be compared.
    """
    host, check_sizes = Space(HOST), has_open_sizes(program)
    if watcher:
        program = map_blocks(program, partial(_watched, watcher))
    with np.errstate(all="ignore"), drawing(0, 0):
        machine = Machine(program, lambda _: host, check_sizes=check_sizes, special=_probing)
        return leaves(machine.call(entry, arguments, Session()))


@dataclass(eq=False, slots=True)
class _Probe(Tuple):
    """Shows its operands to a watcher."""

    action: Action


def _probing(binding: Binding) -> Action | None:
    return binding.expr.action if isinstance(binding.expr, _Probe) else None


def _watched(watcher: Watcher, block: Block) -> Block:
    def watch(binding: Binding, _: Session, values: Sequence[Any]) -> None:
        if made := _tensors(values[0]):
            watcher(binding, made[0], _tensors(tuple(values[1:])))

    bindings = []
    for binding in block.bindings:
        bindings.append(binding)
        if isinstance(binding.expr, Apply | Constant):
            probe = _Probe((binding.var, *binding.expr.operands), partial(watch, binding))
            bindings.append(Binding(Var(), probe, binding.span))
    return replace(block, bindings=tuple(bindings))


def _tensors(value: Any) -> list[NDArray[Any]]:
    return [leaf for leaf in leaves(value) if isinstance(leaf, np.ndarray)]


@dataclass(frozen=True)
class Departure:
    """`inherited` is the largest share by which an operand was off already."""

    span: Span
    name: str
    difference: Difference
    inherited: float


def departures(
    before: Program, after: Program, entry: str, arguments: Sequence[Any]
) -> list[Departure]:
    """The values of `after` that differ from those of `before`, in the order that they are made."""
    comparison = _Comparison(after)
    evaluate(before, entry, arguments, comparison.record)
    evaluate(after, entry, arguments, comparison.compare)
    return comparison.found


class _Comparison:
    def __init__(self, after: Program) -> None:
        self.found: list[Departure] = []
        self._expected: defaultdict[Span | None, list[NDArray[Any]]] = defaultdict(list)
        self._names: dict[Span | None, str] = {}
        self._compared = Counter[Span]()
        self._shares: dict[int, float] = {}  # by the identity of each live array
        self._helpers = _helpers(after)

    def record(self, binding: Binding, value: NDArray[Any], _: Sequence[NDArray[Any]]) -> None:
        if len(values := self._expected[binding.span]) < _MOST_RECORDED:
            values.append(value)
            expr = binding.expr
            self._names[binding.span] = expr.op.name if isinstance(expr, Apply) else "this constant"

    def compare(
        self, binding: Binding, value: NDArray[Any], operands: Sequence[NDArray[Any]]
    ) -> None:
        share = inherited = max((self._shares.get(id(o), 0) for o in operands), default=0)
        if (span := binding.span) and (nearest := self._nearest(binding, span, value)):
            share = nearest.share
            if share:
                self.found.append(Departure(span, self._names[span], nearest, inherited))
        if id(value) not in self._shares:
            weakref.finalize(value, self._shares.pop, id(value))
        self._shares[id(value)] = share

    def _nearest(self, binding: Binding, span: Span, value: NDArray[Any]) -> Difference | None:
        """A position has several values if it is in a function, and passes drop and merge some."""
        if binding.var in self._helpers or self._compared[span] >= _MOST_COMPARED:
            return None
        self._compared[span] += 1
        alike = [expected for expected in self._expected[span] if expected.shape == value.shape]
        return min((difference(value, expected) for expected in alike), default=None)


def _helpers(program: Program) -> set[Var]:
    """The values on the way to that of their position, where one operator has become several."""
    spans = {binding.var: binding.span for binding in all_bindings(program)}
    return {
        operand
        for binding in all_bindings(program)
        if isinstance(binding.expr, Apply)
        for operand in binding.expr.operands
        if spans.get(operand) == binding.span
    }
