"""What calibration remembers of a tensor, and the 256 values that are chosen to stand for it."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

LAST_STEP = 255
_PERCENTILES = (99.9999, 99.999, 99.99, 99.9)
# The squared error of clipping counts this many times that of rounding. Large activations carry
# more than their share of the signal, clipping is biased, and new inputs go further than samples.
_CLIPPING_WEIGHT = 4
_LEAST_GAIN = 0.05  # of the loss over the whole range, for which anything is clipped
_SMALLEST_SCALE = 1e-30
_BINS = 1 << 16


class Grid(NamedTuple):
    """The numbers (q - zero) * scale for each uint8 q. They cover `percentile` of each tail."""

    scale: float
    zero: int
    percentile: float = 100

    @property
    def ends(self) -> tuple[float, float]:
        return -self.zero * self.scale, (LAST_STEP - self.zero) * self.scale

    def step_of(self, number: float) -> int:
        """The q that is nearest to a number."""
        return round(min(max(number / self.scale + self.zero, 0), LAST_STEP))

    def at_least(self, scale: float) -> "Grid":
        return self._replace(scale=float(np.float32(max(self.scale, scale))))


def _grid_over(low: float, high: float, percentile: float) -> Grid:
    """The finest grid that holds 0 and reaches both ends, of which `low` <= 0 <= `high`."""
    if low == high:
        return Grid(1.0, 0)
    zero = min(max(round(LAST_STEP * low / (low - high)), low < 0), LAST_STEP - (high > 0))
    scale = max(-low / max(zero, 1), high / max(LAST_STEP - zero, 1))
    return Grid(scale, int(zero), percentile).at_least(_SMALLEST_SCALE)


class Histogram:
    """The exact range of float32 values with 0, and their counts by the top 16 of their bits.

    Such bins are under 1% wide at any magnitude, so they need no range in advance.
    """

    def __init__(self) -> None:
        self.low = self.high = 0.0
        self.counts = np.zeros(_BINS, "int64")

    def add(self, values: NDArray[np.float32]) -> None:
        self.low = float(values.min(initial=self.low))
        self.high = float(values.max(initial=self.high))
        self.counts += np.bincount(values.ravel("K").view("uint32") >> 16, minlength=_BINS)

    @property
    def is_finite(self) -> bool:
        return bool(np.isfinite([self.low, self.high]).all())

    def best_grid(self) -> Grid:
        """The grid over the whole range or over a percentile, whichever loses least."""
        bins = np.flatnonzero(self.counts)
        if not bins.size:
            return _grid_over(0, 0, 100)
        # A bin stands at its edge further from 0, so that no clipping goes unseen.
        edges = (bins << 16 | 0xFFFF).astype("uint32").view("float32").astype("float64")
        order = np.argsort(edges)
        values, counts = edges[order].clip(self.low, self.high), self.counts[bins][order]
        grids = [self._grid_at(percentile, values, counts) for percentile in _PERCENTILES]
        whole = _grid_over(self.low, self.high, 100)
        best = min(grids, key=lambda grid: _loss(grid, values, counts))
        gains = _loss(best, values, counts) < (1 - _LEAST_GAIN) * _loss(whole, values, counts)
        return best if gains else whole

    def _grid_at(self, percentile: float, values: NDArray[Any], counts: NDArray[Any]) -> Grid:
        below = counts.cumsum()
        dropped = int(below[-1] * (1 - percentile / 100))
        low, high = values[below.searchsorted([dropped + 1, below[-1] - dropped])]
        # The bin of 0 has an edge that is not quite 0.
        low, high = (0.0 if abs(end) < _SMALLEST_SCALE else float(end) for end in (low, high))
        return _grid_over(min(low, 0), max(high, 0), percentile)


def _loss(grid: Grid, values: NDArray[Any], counts: NDArray[Any]) -> float:
    """An estimate of the squared error. A value that rounds to 0 loses no more than itself."""
    beyond = values - values.clip(*grid.ends)
    rounding = np.minimum(values**2, grid.scale**2 / 12)
    return float((counts * (rounding + _CLIPPING_WEIGHT * beyond**2)).sum())


class ChannelMeans:
    """The mean of a tensor at each position along one axis."""

    def __init__(self, axis: int) -> None:
        self._axis, self._count = axis, 0
        self._sums = np.zeros(1)

    def add(self, values: NDArray[np.float32]) -> None:
        others = tuple(axis for axis in range(values.ndim) if axis != self._axis)
        self._sums = self._sums + values.sum(others, "float64")
        self._count += values.size // values.shape[self._axis]

    @property
    def vector(self) -> NDArray[Any]:
        return self._sums / max(self._count, 1)
