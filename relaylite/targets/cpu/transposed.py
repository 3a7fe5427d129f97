"""Launching transposed convolution.

With a stride of s, every s-th result meets the same every s-th tap. Each such phase is a plain
convolution with a small kernel, so no multiplication is spent on inserted zeros.
"""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

from relaylite.ops.windows import Slide
from relaylite.planning.draft import Draft
from relaylite.planning.target import Unsupported
from relaylite.planning.views import View
from relaylite.targets.cpu.output import plain_destination
from relaylite.targets.cpu.windows import ConvolutionLauncher, padded, zero_of

_MAX_PHASES = 512  # each is a kernel of its own


class _Phase(NamedTuple):
    """Along one axis: its i-th result is the sum of `data[source + i - j]` times its j-th tap."""

    first_result: int
    results: int
    first_tap: int
    taps: int
    source: int


def _phases(slide: Slide, taps: int, extent: int) -> list[_Phase]:
    phases = []
    for first in range(min(slide.stride, extent)):
        source, tap = divmod(first + slide.begin, slide.stride)
        counts = [-((a - b) // slide.stride) for a, b in ((first, extent), (tap, taps))]
        phases.append(_Phase(first, counts[0], tap, counts[1], source))
    return phases


def _margins(phases: Sequence[_Phase], extent: int) -> tuple[int, int]:
    """How far the phases reach before and after the data."""
    before = max(phase.taps - 1 - phase.source for phase in phases)
    after = max(phase.source + phase.results - extent for phase in phases)
    return max(0, before), max(0, after)


class ConvTransposeLauncher(ConvolutionLauncher):
    def convolve(self, draft: Draft, data: View, weight: View, shape: tuple[int, ...]) -> View:
        slides, groups, (outputs, inputs, *taps) = self.op.slides(), self.op.groups, weight.shape
        if any(s.dilation > 1 for s in slides) or math.prod(s.stride for s in slides) > _MAX_PHASES:
            raise Unsupported(f"its kernel takes no dilation, and up to {_MAX_PHASES} phases")
        axes = [_phases(*axis) for axis in zip(slides, taps, shape[1:])]
        margins = [_margins(*axis) for axis in zip(axes, data.shape[1:])]
        if not self.weights.can_skip_padding(weight, margins):
            raise Unsupported("its kernel pads the data, and so needs constant, finite weights")
        data = draft.with_adjacent_columns(padded(draft, data, margins))
        by_group = draft.reshaped(weight, (outputs, groups, inputs // groups, *taps))
        filters = by_group.transposed((1, 0, *range(3, len(taps) + 3), 2))
        result = draft.allocate(data.type.with_shape(shape))
        for phases in itertools.product(*axes):
            source, kernel, target = data, filters, result
            for axis, (phase, slide, (before, _)) in enumerate(zip(phases, slides, margins), 1):
                source = source.sliced(axis, before + phase.source, phase.results)
                kernel = kernel.sliced(axis + 1, phase.first_tap, phase.taps, slide.stride)
                target = target.sliced(axis, phase.first_result, phase.results, slide.stride)
            part = self._phase(draft, source, kernel, target) if kernel.size else None
            draft.copy(part or zero_of(data.dtype), target)
        return result

    def _phase(self, draft: Draft, data: View, filters: View, target: View) -> View:
        groups, outputs, *taps, inputs = filters.shape
        backwards = [[-i * step for i in range(n)] for n, step in zip(taps, data.strides[1:])]
        rows = data._replace(
            shape=(groups, *data.shape[:-1], inputs), strides=(inputs, *data.strides)
        )
        stored = draft.allocate(target.type)
        out = draft.written_as(stored, (math.prod(stored.shape[:-1]), groups, outputs))
        to = plain_destination(out.transposed((1, 0, 2)), stored)
        return self.multiply(
            draft, rows, list(map(sum, itertools.product(*backwards))), filters, to
        )
