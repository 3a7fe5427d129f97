"""Holding a program's values to those of another run, and finding which layers are to blame.

The reference runs twice. The first time gives each value's whole error. The second time, each value
that has been measured is replaced by the other run's. Every layer then works on the very operands
that the other run had, so what is still wrong with its result is its own doing.
"""

import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from relaylite.errors import Error, warn
from relaylite.ir.dtypes import DType
from relaylite.ir.nodes import Scale, Var
from relaylite.standalone.scales import scales_within
from relaylite.workbench.comparing.measuring import (
    Difference,
    Tolerance,
    difference,
    fitted,
    real_values,
    stored_as,
)
from relaylite.workbench.listing import Item
from relaylite.workbench.tracing import Subject


@dataclass(eq=False)
class Row:
    """A tensor of the reference, and the other program's `partner` for it, if there is one.

    `whole` is its first error past the tolerance, made in that `turn`, or else its largest.
    """

    item: Item
    title: str
    partner: Item | None = None
    partner_scale: Scale | None = None
    is_guess: bool = False  # then the other value may be another, or in another layout
    whole: Difference | None = None
    turn: int = 0
    own: Difference | None = None

    @property
    def departs(self) -> bool:
        return bool(self.whole and self.whole.departs)

    @property
    def makes_error(self) -> bool:
        return bool(self.own and self.own.departs)


# The other run's array for a row in a turn, which is to have the shape of the reference's.
Fetch: TypeAlias = Callable[[Row, int, tuple[int, ...]], NDArray[Any] | None]


@dataclass
class Judge:
    reference: Subject
    tolerance: Tolerance

    @cached_property
    def _scales(self) -> Mapping[Var, Scale]:
        return scales_within(self.reference.listing.program)

    def measure(self, rows: Sequence[Row], fetch: Fetch) -> list[Row]:
        """The rows that both runs have a value for. Those that depart are in the order of that."""
        seen: dict[Row, None] = {}

        def note(row: Row, turn: int, found: Difference) -> None:
            if not row.departs and (row.whole is None or found > row.whole):
                row.whole, row.turn = found, turn
                if found.departs:
                    seen.pop(row, None)
            seen.setdefault(row)

        self._run(rows, fetch, note, forcing=False)
        return list(seen)

    def blame(self, rows: Sequence[Row], fetch: Fetch) -> None:
        """Give each row its `own` error."""

        def note(row: Row, _: int, found: Difference) -> None:
            row.own = max(row.own or found, found)

        try:
            self._run(rows, fetch, note, forcing=True)
        except Error as error:
            fault = error.diagnostics[0]
            problem = "own errors are not known from here on: on the other run's values"
            warn(f"{problem}, {fault.message}", fault.span)

    def _run(
        self,
        rows: Sequence[Row],
        fetch: Fetch,
        note: Callable[[Row, int, Difference], None],
        *,
        forcing: bool,
    ) -> None:
        by_var = defaultdict[Var, list[Row]](list)
        for row in rows:
            by_var[row.item.var].append(row)

        def watch(var: Var, turn: int, expected: NDArray[Any]) -> NDArray[Any] | None:
            forced = None
            for row in by_var[var]:
                if (found := fetch(row, turn, expected.shape)) is not None:
                    measured, forced = self._compared(row, found, expected)
                    note(row, turn, measured)
            return forced

        self.reference.watch(by_var, watch, forcing=forcing)

    def _compared(
        self, row: Row, found: NDArray[Any], expected: NDArray[Any]
    ) -> tuple[Difference, NDArray[Any] | None]:
        """The error, and the other run's value as the reference would hold it."""
        dtype, scale = DType.of(expected), self._scales.get(row.item.var)
        is_real = found.dtype != expected.dtype and bool(
            row.partner_scale or DType.of(found).is_float
        )
        if is_real:
            found, expected = real_values(found, row.partner_scale), real_values(expected, scale)
        measured = difference(
            found, expected, self.tolerance, scale or (row.partner_scale if is_real else None)
        )
        fits = found.shape == expected.shape
        return measured, stored_as(found, dtype, scale if is_real else None) if fits else None


@contextmanager
def recorded(subject: Subject, rows: Sequence[Row]) -> Iterator[Fetch]:
    """Run the other program, and keep its values in a temporary file."""
    places: dict[tuple[Var, int], tuple[int, np.dtype[Any], tuple[int, ...]]] = {}
    with tempfile.TemporaryFile() as file:

        def keep(var: Var, turn: int, array: NDArray[Any]) -> None:
            places[var, turn] = file.tell(), array.dtype, array.shape
            file.write(array.tobytes())

        def fetch(row: Row, turn: int, wanted: tuple[int, ...]) -> NDArray[Any] | None:
            if row.partner is None or (row.partner.var, turn) not in places:
                return None
            offset, dtype, shape = places[row.partner.var, turn]
            array = np.empty(shape, dtype)
            file.seek(offset)
            file.readinto(array.reshape(-1).view("uint8").data)
            return fitted(array, wanted)[0] if row.is_guess else array

        subject.watch({row.partner.var for row in rows if row.partner}, keep)
        yield fetch
