"""Working out, for one call, the sizes that a linked plan needs."""

from collections.abc import Callable, Sequence
from operator import itemgetter
from typing import Any, TypeAlias

from relaylite.ir.guards import Guard, formula_of
from relaylite.ir.operator import Array
from relaylite.ir.sizes import Exact, Formula
from relaylite.planning.steps import Symbol

Sizes: TypeAlias = Sequence[int]
# From a segment's input arrays to the sizes; None if a guard fails.
Evaluator: TypeAlias = Callable[[Sequence[Array]], Sizes | None]


class SizeTable:
    """Numbers the formulas of one plan. Each is evaluated once in a call, however often used."""

    def __init__(self) -> None:
        self._positions: dict[Exact, int] = {}

    def __len__(self) -> int:
        return len(self._positions)

    def position(self, size: Exact) -> int:
        return self._positions.setdefault(size, len(self._positions))

    def reader(self, wanted: Sequence[Any]) -> Callable[[Sizes], tuple[int, ...]]:
        """What picks some numbers, formulas or traced sizes out of a call's sizes."""
        exact = tuple([size if isinstance(size, Formula) else formula_of(size) for size in wanted])
        if not any(isinstance(size, Formula) for size in exact):
            return lambda _: exact  # type: ignore[return-value]
        pick = itemgetter(*map(self.position, exact))
        return pick if len(exact) > 1 else lambda sizes: (pick(sizes),)

    def evaluator(
        self,
        symbols: Sequence[Symbol],
        guards: Sequence[Guard],
        rooms: Sequence[tuple[str, Exact]] = (),
    ) -> Evaluator:
        """Formulas are written in Python, of numbers and names that the planner has vetted."""
        lines, seen = ["def evaluate(_arrays):"], set()
        for name, input, axis in symbols:
            size = f"_arrays[{input}].shape[{axis}]"
            lines.append(f" if {name} != {size}: return" if name in seen else f" {name} = {size}")
            seen.add(name)
        lines += [f" if not {guard}: return" for guard in guards]
        lines += [f" {name} = {offset}" for name, offset in rooms]
        lines.append(f" return ({''.join(f'{size}, ' for size in self._positions)})")
        exec("\n".join(lines), names := {"__builtins__": {"max": max}})
        evaluate: Any = names["evaluate"]
        return evaluate  # type: ignore[no-any-return]
