"""Constant weights for integer_product.c, in the fastest steps that give exact sums.

AVX2's instruction for quads adds each two products in 16 bits, and saturates. Whether it could, for
any data, is known from the weights. The few that would make it are *spilled*: moved to steps of
their own. Where there are too many, the product goes by pairs of 16 bits instead.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from relaylite.ir.dtypes import DType
from relaylite.planning.views import View
from relaylite.targets.cpu import fields
from relaylite.targets.cpu.fields import BY_OCTETS, BY_PAIRS, BY_QUADS
from relaylite.targets.cpu.weights import Weights, aligned_copy

Integers = NDArray[Any]

LENGTHS = {BY_PAIRS: 2, BY_QUADS: 4, BY_OCTETS: 8}  # the elements of a row that a step takes
# What four elements cost where quads saturate, measured on AVX2; and what a spilled quad does.
COSTS, _SPILL_COST = {BY_PAIRS: 1.45, BY_QUADS: 1.0, BY_OCTETS: 0.8}, 1.15
# Weights of one sign that add up to this, times 255, still fit 16 bits.
_MOST_IN_A_HALF = 128


class Packing(NamedTuple):
    """`sums` has the sum of each column's weights, for data whose signedness is changed."""

    step: int
    panels: View
    spills: fields.Spills | None
    sums: Integers


class _Steps(NamedTuple):
    """(panels, runs, quads of a run, columns of a panel, 4) weights, and those that were spilled.

    Each spill has its place in the first three axes, and its weights.
    """

    step: int
    quads: Integers
    places: Integers
    spilled: Integers

    @property
    def cost(self) -> float:
        return COSTS[self.step] * self.quads[..., 0, 0].size + _SPILL_COST * len(self.places)


def in_lanes(weights: Integers, run: int, width: int, lane: int, multiple: int) -> Integers:
    """(batch, columns, *depth) as (all panels, runs, lanes of a run, width, lane), padded."""
    by_run = weights.reshape(*weights.shape[:2], -1, run)
    _, columns, runs, _ = by_run.shape
    padded = np.pad(by_run, [(0, 0), (0, -columns % width), (0, 0), (0, -run % multiple)])
    lanes = padded.reshape(-1, width, runs, padded.shape[3] // lane, lane)
    as_words = np.ascontiguousarray(lanes).view("int32")[..., 0]
    return np.ascontiguousarray(np.moveaxis(as_words, 1, -1))[..., None].view(weights.dtype)


def _half_sums(quads: Integers) -> tuple[Integers, Integers]:
    """For each half of each lane, the sum of its positive weights and that of its negative ones."""
    pairs = quads.view("int16")
    first, second = pairs << 8 >> 8, pairs >> 8
    positive = np.maximum(first, 0) + np.maximum(second, 0)
    return positive, positive - first - second


def _saturates(positive: Integers, negative: Integers) -> Integers:
    """For each step of each panel."""
    greatest = np.maximum(positive, negative).reshape(*positive.shape[:3], -1).max(-1)
    return np.asarray(greatest > _MOST_IN_A_HALF)


def _by_quads(quads: Integers) -> _Steps:
    """Spill every second weight of a step that could saturate, so that each half has one."""
    unsafe = _saturates(*_half_sums(quads))
    spilled, kept = quads[unsafe], np.array([1, 0, 1, 0], "int8")
    quads[unsafe] = spilled * kept
    return _Steps(BY_QUADS, quads, np.argwhere(unsafe), spilled * (1 - kept))


def _by_octets(steps: _Steps) -> _Steps:
    """Join each two quads, and spill the second of those that could saturate together."""
    quads = np.pad(steps.quads, [(0, 0), (0, 0), (0, steps.quads.shape[2] % 2), (0, 0), (0, 0)])
    unsafe = _saturates(*[sums[:, :, ::2] + sums[:, :, 1::2] for sums in _half_sums(quads)])
    places = np.concatenate([steps.places, np.argwhere(unsafe) * (1, 1, 2) + (0, 0, 1)])
    spilled = np.concatenate([steps.spilled, quads[:, :, 1::2][unsafe]])
    quads[:, :, 1::2][unsafe] = 0
    return _Steps(BY_OCTETS, quads, places, spilled)


def _spills(steps: _Steps) -> fields.Spills | None:
    if not len(steps.places):
        return None
    order = np.argsort(steps.places[:, 0], kind="stable")
    starts = np.searchsorted(steps.places[order, 0], np.arange(len(steps.quads) + 1))
    arrays = starts.astype("int32"), (steps.places[order, 1:] * (1, 4)).astype("int32")
    return fields.Spills(
        *[View.of_constant(aligned_copy(a)) for a in (*arrays, steps.spilled[order])]
    )


def _in_bytes(values: Integers, run: int, width: int, saturates: bool) -> _Steps | None:
    """None if pairs are faster."""
    quads = in_lanes(values.astype("int8", copy=False), run, width, 4, 4)
    if not saturates:
        return _Steps(BY_QUADS, quads, np.empty((0, 3), int), quads[:0])
    single = _by_quads(quads)
    best = min(single, _by_octets(single), key=lambda steps: steps.cost)
    pairs = quads[:, :, 0, 0, 0].size * -(-run // 2)
    return best if best.cost <= COSTS[BY_PAIRS] * pairs / 2 else None


def packed(weights: Weights, view: View, run: int, data: DType) -> Packing:
    """For (batch, columns, *depth) weights, and rows of `data` that come in runs of that length."""
    width, takes_bytes = weights.panel_width, data.size == 1 and weights.quads != fields.NO_QUADS

    def pack(values: Integers) -> Packing:
        steps = None
        if takes_bytes and values.min() >= -128 and values.max() <= 127:
            steps = _in_bytes(values, run, width, weights.quads == fields.SATURATING_QUADS)
        lanes = steps.quads if steps else in_lanes(values.astype("int16"), run, width, 2, 2)
        panels = View.of_constant(aligned_copy(lanes.reshape(len(values), -1)))
        sums = values.sum(tuple(range(2, values.ndim)), "int64")
        return Packing(steps.step if steps else BY_PAIRS, panels, steps and _spills(steps), sums)

    return view.derived(("lanes", run, takes_bytes), pack)
