"""Constant weights in the order that the micro-kernel reads them, made once for an executable."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from relaylite.ops.blas import no_fork
from relaylite.ops.lowered_integers import FEWEST_NARROW_WEIGHTS
from relaylite.planning.memory import ALIGNMENT
from relaylite.planning.views import View
from relaylite.targets.cpu import fields
from relaylite.targets.cpu.formats import FLOAT32, FORMATS, Blocks, Format

Floats = NDArray[np.float32]

# Where Winograd's polynomials are evaluated, besides infinity; as in winograd.c.
_POINTS = {2: (0.0, 1.0, -1.0), 4: (0.0, 0.625, -0.625, 1.5, -1.5)}
# For tiles along one axis, by the number of pairs of points; as in winograd_1d.c.
_PAIRS = {2: (0.625, 1.5), 3: (0.5, 1.0, 2.0)}
# Output channels that Winograd multiplies at a time: their products stay in the L2 cache.
_GROUP_WIDTH = 64
_HUGE_PAGE = 2 << 20
_PIECE = 1 << 17  # elements that are packed at a time, so that temporaries stay in the cache


def _aligned(shape: tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
    """NumPy asks for huge pages from 4 MiB on, which spare streamed weights their TLB misses."""
    nbytes = np.dtype(dtype).itemsize * math.prod(shape)
    boundary = _HUGE_PAGE if nbytes >= _HUGE_PAGE else ALIGNMENT
    raw = np.empty(nbytes + boundary, "uint8")
    return raw[-raw.ctypes.data % boundary :][:nbytes].view(dtype).reshape(shape)


def aligned_copy(weights: NDArray[Any]) -> NDArray[Any]:
    copy = _aligned(weights.shape, weights.dtype)
    copy[...] = weights
    return copy


def in_panels(weights: NDArray[Any], width: int, multiple: int) -> NDArray[Any]:
    """(batch, columns, *depth) as (batch, panels, *depth, width), zeros filling the last ones."""
    batch, columns, *depth = weights.shape
    if missing := -columns % multiple:
        weights = np.pad(weights, [(0, 0), (0, missing), *[(0, 0)] * len(depth)])
    return np.moveaxis(weights.reshape(batch, -1, width, *depth), 2, -1)


def _pieces(weights: NDArray[Any], width: int) -> Iterator[slice]:
    """Runs of whole panels among the columns of (batch, columns, *depth) weights."""
    step = width * math.ceil(_PIECE / (width * weights[:, 0].size))
    return (slice(start, start + step) for start in range(0, weights.shape[1], step))


def _encoded(weights: NDArray[Any], format: Format, width: int) -> NDArray[np.uint8]:
    """The bytes of (batch, panels, depth, one row)."""
    (batch, columns, *depth), row = weights.shape, width * format.bits // 8
    out = _aligned((batch, math.ceil(columns / width), *depth, row), "uint8")
    for piece in _pieces(weights, width):
        rows = format.rows(in_panels(weights[:, piece], width, width))
        out.view(rows.dtype)[:, piece.start // width : piece.stop // width] = rows
    return out.reshape(*out.shape[:2], -1, row)


def _with_scales(rows: NDArray[np.uint8], blocks: Blocks, width: int) -> NDArray[np.uint8]:
    """The bytes of each panel, with scales and zeros before each block of its rows."""
    (batch, panels, depth, row), count = rows.shape, blocks.scales.shape[2]
    missing = count * blocks.length - depth
    rows = np.pad(rows, [(0, 0), (0, 0), (0, missing), (0, 0)]).reshape(batch, panels, count, -1)
    heads = [
        np.ascontiguousarray(in_panels(a, width, width)) for a in (blocks.scales, blocks.zeros)
    ]
    whole = np.concatenate([*[head.view("uint8") for head in heads], rows], -1)
    whole = whole.reshape(batch, panels, -1)
    return aligned_copy(whole[..., : whole.shape[2] - missing * row])


class Panels(NamedTuple):
    """Packed weights as (batch, bytes), and the fields that say how to read them."""

    view: View
    format: int
    block: int = 0


def _as_panels(data: NDArray[np.uint8], format: Format, block: int = 0) -> Panels:
    return Panels(View.of_constant(data.reshape(len(data), -1)), format.number, block)


def _pack(view: View, width: int) -> Panels:
    """In the narrowest format that holds the weights."""
    encoded, weights = view.buffer.encoded, None
    if encoded and len(encoded.operands) > 1:
        codes, *others = encoded.operands
        spread = [encoded.op.spread(np, array, codes.shape) for array in others]
        if blocks := Blocks.of(*map(view.over, (codes, *spread))):
            format = next(f for f in FORMATS if f.has_scales and f.holds(blocks.codes))
            rows = _encoded(blocks.codes, format, width)
            return _as_panels(_with_scales(rows, blocks, width), format, blocks.length)
    elif encoded:
        weights = view.over(encoded.operands[0])
    weights = view.constant() if weights is None else weights
    formats = FORMATS if weights.size >= FEWEST_NARROW_WEIGHTS else [FLOAT32]
    pieces = [weights[:, piece] for piece in _pieces(weights, width)]
    format = next(f for f in formats if not f.has_scales and all(map(f.holds, pieces)))
    return _as_panels(_encoded(weights, format, width), format)


def _to_points(points: Sequence[float], taps: int) -> NDArray[np.float64]:
    """The matrix from a filter along one axis to its values at the points, and at infinity."""
    scales = [math.prod(p - other for other in points if other != p) for p in points]
    rows = [[p**tap / scale for tap in range(taps)] for p, scale in zip(points, scales)]
    return np.array([*rows, np.eye(taps)[-1]])


def _winograd_matrix(size: int) -> Floats:
    """From the 9 taps of a filter to its (size + 2)^2 points."""
    matrix = _to_points(_POINTS[size], 3)
    return np.kron(matrix, matrix).astype("float32")


def _winograd_matrix_1d(taps: int, parts: int, points: int) -> Floats:
    """From the taps of a filter to (points, parts). The parts start 4 taps apart."""
    finite = [sign * p for p in _PAIRS[(points - 1) // 2] for sign in (1, -1)]
    each = _to_points([*finite, 0.0][: points - 1], points - 3)
    matrix = np.zeros((points, parts, taps), "float32")
    for tap in range(taps):
        part = min(tap // 4, parts - 1)
        matrix[:, part, tap] = each[:, tap - 4 * part]
    return matrix


class Weights:
    def __init__(self) -> None:
        # The columns in a panel: two vectors. Compiled kernels say how many they take.
        self.panel_width = 16
        self.quads = fields.SATURATING_QUADS  # and so they do of their instruction for bytes

    def can_skip_padding(self, view: View, pads: Sequence[tuple[int, int]]) -> bool:
        """Whether zeros surely add nothing. A weight that is not finite makes NaN of them."""
        if not (view.dtype.is_float and any(map(any, pads))):
            return True
        return view.is_constant and view.derived("finite", lambda w: bool(np.isfinite(w).all()))

    def contiguous(self, view: View) -> View:
        return view.packed("contiguous", aligned_copy)

    def packed(self, view: View) -> Panels:
        """For weights that are (batch, columns, *depth)."""
        return view.once("panels", lambda: _pack(view, self.panel_width))

    def packed_wide(self, view: View) -> View:
        """The same, but always in float32."""
        return view.packed("wide panels", lambda w: _encoded(w, FLOAT32, self.panel_width))

    def group_width(self, columns: int) -> int:
        """A whole number of panels, such that the groups waste as few as can be."""
        width = self.panel_width
        panels = math.ceil(columns / width)
        return width * math.ceil(panels / math.ceil(panels * width / _GROUP_WIDTH))

    def transformed(self, view: View, size: int) -> View:
        """(1, columns, 3, 3, channels) as Winograd's (groups, points, panels, channels, width)."""

        def transform(weights: NDArray[Any]) -> Floats:
            width, group = self.panel_width, self.group_width(weights.shape[1])
            panels = in_panels(weights, width, group).reshape(
                -1, group // width, 9, weights.shape[-1] * width
            )
            taps = panels.transpose(0, 2, 1, 3).reshape(len(panels), 9, -1)
            out = _aligned((len(taps), (size + 2) ** 2, taps.shape[2]), "float32")
            with np.errstate(all="ignore"), no_fork():
                return np.matmul(_winograd_matrix(size), taps, out=out)

        return view.packed(size, transform)

    def transformed_1d(self, view: View, parts: int, points: int) -> View:
        """(1, columns, taps, channels) as (groups, points, panels, parts, channels, width)."""

        def transform(weights: NDArray[Any]) -> Floats:
            (_, columns, taps, channels), width = weights.shape, self.panel_width
            group = self.group_width(columns)
            panels = in_panels(weights, width, group)
            panels = panels.reshape(-1, 1, group // width, taps, channels * width)
            out = _aligned(
                (len(panels), points, group // width, parts, panels.shape[-1]), "float32"
            )
            with np.errstate(all="ignore"), no_fork():
                return np.matmul(_winograd_matrix_1d(taps, parts, points)[:, None], panels, out=out)

        return view.packed("points along one axis", transform)
