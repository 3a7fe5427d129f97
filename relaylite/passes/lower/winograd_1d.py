"""Choosing the convolutions along one axis that Winograd's algorithm makes faster.

The kernel pads the data as it reads it, and applies a leaky ReLU before it too. Signals are long,
so each of those would otherwise take about as long as the convolution.

A transposed convolution of stride s is a plain one with s times the output channels and 1/s of the
taps, whose results are then read as s positions each. It gets the same kernel in that form.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from relaylite.ir.dtypes import DType
from relaylite.ir.nodes import Program, Var, Vars
from relaylite.ir.operator import Op
from relaylite.ir.types import TensorType
from relaylite.ops.binary import Add
from relaylite.ops.convolution import Conv1d, Conv1dTranspose
from relaylite.ops.lowered import WinogradConv1d
from relaylite.ops.shapes import Reshape
from relaylite.ops.slicing import StridedSlice
from relaylite.ops.unary import LeakyRelu
from relaylite.passes.base import Context, register
from relaylite.passes.lower.patterns import Lowering, either_way
from relaylite.passes.lower.winograd import MIN_CHANNELS, expects_exact_zeros

TILE = 4  # results, and taps in a part of a filter
_FEWEST_RESULTS = 48  # as in winograd_1d.c
_FEWEST_TERMS = 96  # of a result; with fewer, the transforms cost more than they save
_MOST_REACH = 64  # parts times dilation: the tiles that a block transforms beyond its own
_MOST_PADDING = 1 << 20
_LEAST_SLOPE = float(np.finfo("float32").tiny)  # 0 would make NaN of an infinity


@register("lower.winograd-1d")
def lower_winograd_1d(program: Program, context: Context) -> Program:
    """Give Winograd's algorithm to convolutions along one axis whose channels are last."""
    return _Chooser().run(program)


class Cut(NamedTuple):
    """A filter as `parts` that start 4 taps apart, each transformed to so many `points`."""

    parts: int
    points: int

    @classmethod
    def of(cls, taps: int) -> "Cut":
        parts = math.ceil((taps - 1) / TILE)  # the last may have a fifth tap
        longest = taps if parts == 1 else max(TILE, taps - TILE * (parts - 1))
        return cls(parts, longest + TILE - 1)


def fits_kernel(op: WinogradConv1d, weight_shape: Sequence[int]) -> bool:
    outputs, channels, taps = weight_shape
    if taps < 2 or channels < MIN_CHANNELS or not outputs or max(op.padding) > _MOST_PADDING:
        return False
    return Cut.of(taps).parts * op.dilation <= _MOST_REACH and _LEAST_SLOPE <= op.slope <= 1


def _gains(op: WinogradConv1d, data: Var, filters: NDArray[Any]) -> bool:
    length = data.tensor.shape[1]
    if isinstance(length, int) and length < max(_FEWEST_RESULTS, TILE * op.dilation):
        return False
    return fits_kernel(op, filters.shape) and not expects_exact_zeros(filters)


class _Spread(NamedTuple):
    """How the result of a plain convolution is read as that of a transposed one."""

    plain: Var
    stride: int
    crop: tuple[int, int]


class _Chooser(Lowering):
    def __init__(self) -> None:
        super().__init__()
        self._spreads: dict[Var, _Spread] = {}

    def lower(self, op: Op, args: Vars, result: TensorType) -> Var | None:
        if isinstance(op, Add):
            return self._with_bias(args, result)
        if not isinstance(op, Conv1d | Conv1dTranspose) or op.groups != 1:
            return None
        layout, kernel_layout, out_layout = op.layouts()
        is_float32 = {result.dtype, *(arg.tensor.dtype for arg in args)} == {DType.FLOAT32}
        is_in_order = layout.permutation == out_layout.permutation == (0, 2, 1)
        if any(each.is_split for each in op.layouts()) or not (is_float32 and is_in_order):
            return None
        if (weights := self.value(args[1])) is None:
            return None
        filters, [slide] = kernel_layout.to_canonical(weights), op.slides()
        if isinstance(op, Conv1dTranspose):
            return self._transposed(op, args[0], filters)
        tiled = WinogradConv1d(dilation=slide.dilation, padding=(slide.begin, slide.end))
        is_deep = math.prod(filters.shape[1:]) >= _FEWEST_TERMS
        if slide.stride > 1 or not is_deep or not _gains(tiled, args[0], filters):
            return None
        is_as_given = kernel_layout.permutation == (0, 1, 2)
        return self._tiled(tiled, args[0], args[1] if is_as_given else self.constant(filters))

    def _tiled(self, op: WinogradConv1d, data: Var, weight: Var) -> Var:
        if found := self.producer(data, LeakyRelu):
            leaky = op.replace(slope=float(found[0].alpha))
            if fits_kernel(leaky, weight.tensor.sizes):
                return self.apply(leaky, found[1][0], weight)
        return self.apply(op, data, weight)

    def _transposed(self, op: Conv1dTranspose, data: Var, filters: NDArray[Any]) -> Var | None:
        [(stride, dilation, begin, end)], (outputs, inputs, taps) = op.slides(), filters.shape
        end -= op.extras()[0]
        crops_little = min(begin, end) >= 0 and begin + end <= taps - stride
        if stride == 1 or dilation > 1 or taps % stride or not crops_little:
            return None
        if not (filters.size and np.isfinite(filters).all()):
            return None  # the plain form multiplies its padding by the weights
        by_phase = filters.reshape(outputs, inputs, -1, stride).transpose(3, 0, 1, 2)[..., ::-1]
        filters = by_phase.reshape(stride * outputs, inputs, -1)
        if not _gains(tiled := WinogradConv1d(padding=(taps // stride - 1,) * 2), data, filters):
            return None
        plain = self._tiled(tiled, data, self.constant(filters))
        return self._spread(_Spread(plain, stride, (begin, end)))

    def _spread(self, spread: _Spread) -> Var:
        plain, stride, (begin, end) = spread
        var = self.apply(Reshape(newshape=(0, 0, -4, stride, -1)), plain)
        var = self.apply(Reshape(newshape=(0, -3, 0)), var)
        if begin or end:
            crop = StridedSlice(begin=(begin,), end=(-end or 2**62,), strides=(1,), axes=(1,))
            var = self.apply(crop, var)
        self._spreads[var] = spread
        return var

    def _with_bias(self, args: Vars, result: TensorType) -> Var | None:
        """A bias goes in front of the crop, where the kernel can add it."""
        for data, addend in either_way(args):
            spread, bias = self._spreads.get(data), self.value(addend)
            if spread is None or bias is None or self.use_count[data] > 1 or data.type != result:
                continue
            if bias.size == result.shape[-1] and bias.shape[-1:] == result.shape[-1:]:
                repeated = self.constant(np.tile(bias.reshape(-1), spread.stride))
                return self._spread(
                    spread._replace(plain=self.apply(Add(), spread.plain, repeated))
                )
        return None
