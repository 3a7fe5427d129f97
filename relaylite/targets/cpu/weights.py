"""Constant weights in the order that the micro-kernel reads them, made once for an executable."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from relaylite.ops.blas import no_fork
from relaylite.planning.memory import ALIGNMENT
from relaylite.planning.views import View

Floats = NDArray[np.float32]

# Where Winograd's polynomials are evaluated, besides infinity; as in winograd.c.
_POINTS = {2: (0.0, 1.0, -1.0), 4: (0.0, 0.625, -0.625, 1.5, -1.5)}
# Output channels that Winograd multiplies at a time: their products stay in the L2 cache.
_GROUP_WIDTH = 64
_HUGE_PAGE = 2 << 20


def _aligned(shape: tuple[int, ...]) -> Floats:
    """NumPy asks for huge pages from 4 MiB on, which spare streamed weights their TLB misses."""
    nbytes = 4 * math.prod(shape)
    boundary = _HUGE_PAGE if nbytes >= _HUGE_PAGE else ALIGNMENT
    raw = np.empty(nbytes + boundary, "uint8")
    return raw[-raw.ctypes.data % boundary :][:nbytes].view("float32").reshape(shape)


def _aligned_copy(weights: NDArray[Any]) -> Floats:
    copy = _aligned(weights.shape)
    copy[...] = weights
    return copy


def _in_panels(weights: NDArray[Any], width: int, multiple: int) -> NDArray[Any]:
    """(batch, columns, *depth) as (batch, panels, *depth, width), zeros filling the last ones."""
    batch, columns, *depth = weights.shape
    if missing := -columns % multiple:
        weights = np.pad(weights, [(0, 0), (0, missing), *[(0, 0)] * len(depth)])
    return np.moveaxis(weights.reshape(batch, -1, width, *depth), 2, -1)


def _winograd_matrix(size: int) -> Floats:
    """From the 9 taps of a filter to its (size + 2)^2 points."""
    points = _POINTS[size]
    scales = [math.prod(p - other for other in points if other != p) for p in points]
    rows = [[1 / scale, p / scale, p * p / scale] for p, scale in zip(points, scales)]
    matrix = np.array([*rows, [0, 0, 1]])
    return np.kron(matrix, matrix).astype("float32")


class Weights:
    def __init__(self) -> None:
        # The columns in a panel: two vectors. Compiled kernels say how many they take.
        self.panel_width = 16

    def can_skip_padding(self, view: View, pads: Sequence[tuple[int, int]]) -> bool:
        """Whether zeros surely add nothing. A weight that is not finite makes NaN of them."""
        if not any(map(any, pads)):
            return True
        return view.is_constant and view.derived("finite", lambda w: bool(np.isfinite(w).all()))

    def contiguous(self, view: View) -> View:
        return view.packed("contiguous", _aligned_copy)

    def packed(self, view: View) -> View:
        """Panels, for weights that are (batch, columns, *depth)."""
        width = self.panel_width
        return view.packed("panels", lambda w: _aligned_copy(_in_panels(w, width, width)))

    def group_width(self, columns: int) -> int:
        """A whole number of panels, such that the groups waste as few as can be."""
        width = self.panel_width
        panels = math.ceil(columns / width)
        return width * math.ceil(panels / math.ceil(panels * width / _GROUP_WIDTH))

    def transformed(self, view: View, size: int) -> View:
        """(1, columns, 3, 3, channels) as Winograd's (groups, points, panels, channels, width)."""

        def transform(weights: NDArray[Any]) -> Floats:
            width, group = self.panel_width, self.group_width(weights.shape[1])
            panels = _in_panels(weights, width, group).reshape(
                -1, group // width, 9, weights.shape[-1] * width
            )
            taps = panels.transpose(0, 2, 1, 3).reshape(len(panels), 9, -1)
            out = _aligned((len(taps), (size + 2) ** 2, taps.shape[2]))
            with np.errstate(all="ignore"), no_fork():
                return np.matmul(_winograd_matrix(size), taps, out=out)

        return view.packed(size, transform)
