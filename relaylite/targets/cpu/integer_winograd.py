"""When integer_winograd.c is both faster and exact, and its weights."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from relaylite.ops.matmul import multiply_matrices
from relaylite.planning.views import View
from relaylite.targets.cpu import fields
from relaylite.targets.cpu.fields import BY_PAIRS, BY_QUADS
from relaylite.targets.cpu.integer_weights import COSTS, in_lanes
from relaylite.targets.cpu.weights import Weights, aligned_copy

# From a filter's three taps to its points: 2 and 24 times the true matrices, but for the last row
# of the second, of which the kernel applies a factor of 4.
_MATRICES = {
    2: [[2, 0, 0], [1, 1, 1], [1, -1, 1], [0, 0, 2]],
    4: [[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 6]],
}
# Dividing by 4 or by 576 modulo 2^32 leaves the bits for results below these.
_LIMITS = {2: 2**29, 4: 2**25}
# In the units of `COSTS`, for each point: a weight's way from memory, and a channel's transforms.
_STREAMING, _INPUT, _OUTPUT = 12, 10, 25
_STREAMING_WIDE = 30  # 512-bit vectors multiply faster, and memory is no faster for them
# What a direct product costs. VNNI takes a quad in the time of a pair.
_DIRECT = {
    fields.NO_QUADS: COSTS[BY_PAIRS],
    fields.SATURATING_QUADS: COSTS[BY_QUADS],
    fields.UNSIGNED_QUADS: COSTS[BY_PAIRS] / 2,
}
_LEAST_GAIN = 1.25  # since direct weights may go by octets, and take a fraction of the memory


def sizes_worth_trying(weights: Weights, filters: View, shape: Sequence[int]) -> list[int]:
    """The fastest first. Arm has no instruction for pairs that could gain on its quads."""
    if weights.quads == fields.SIGNED_QUADS:
        return []
    (images, height, width, outputs), inputs = shape, filters.shape[-1]
    streaming = _STREAMING_WIDE if weights.panel_width > 16 else _STREAMING

    def cost(size: int) -> float:
        tiles = images * math.ceil(height / size) * math.ceil(width / size)
        products = max(tiles * COSTS[BY_PAIRS], streaming) * inputs * outputs
        return (size + 2) ** 2 * (products + tiles * (inputs * _INPUT + outputs * _OUTPUT))

    direct = 9 * images * height * width * inputs * outputs * _DIRECT[weights.quads]
    return sorted((size for size in _MATRICES if cost(size) * _LEAST_GAIN < direct), key=cost)


def transformed(weights: Weights, view: View, size: int) -> View | None:
    """From (1, columns, 3, 3, channels). None if they or their results could be too large."""
    width, group = weights.panel_width, weights.group_width(view.shape[1])

    def transform(filters: NDArray[Any]) -> View | None:
        _, columns, *_, channels = filters.shape
        taps = filters.reshape(columns, 9, channels).astype("int32")
        # 8-bit data is within 128 of 0 or of 128.
        if 128 * (np.abs(taps).sum((1, 2)) + np.abs(taps.sum((1, 2)))).max() >= _LIMITS[size]:
            return None
        matrix = np.kron(_MATRICES[size], _MATRICES[size]).astype("int32")
        points = multiply_matrices(
            np, matrix, np.pad(taps, [(0, -columns % group), (0, 0), (0, 0)])
        )
        if np.abs(points).max() >= 2**15:
            return None
        by_group = points.astype("int16").reshape(-1, group, len(matrix), channels).swapaxes(1, 2)
        lanes = in_lanes(by_group.reshape(-1, group, channels), channels, width, 2, 2)
        return View.of_constant(aligned_copy(lanes))

    return view.derived(("points", size), transform)
