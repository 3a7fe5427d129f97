"""Choosing the convolutions that Winograd's algorithm makes faster, and its tile size."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from relaylite.ir.dtypes import DType
from relaylite.ir.nodes import Program, Var, Vars
from relaylite.ir.operator import Op
from relaylite.ir.types import TensorType
from relaylite.ops.convolution import Conv2d
from relaylite.ops.lowered import WinogradConv2d
from relaylite.passes.base import Context, register
from relaylite.passes.derived import Deriving
from relaylite.passes.lower.patterns import Lowering

# A transform of one point of one channel costs about as much as this many multiplications.
_TRANSFORM_COST = 6
# Weights come from main memory, which takes as long as multiplying this many rows by them.
_STREAMING_ROWS = 12
MIN_CHANNELS = 16  # one vector, on the widest CPU
_ASSUMED_EXTENT = 32  # for a height or a width that is open


@register("lower.winograd")
def lower_winograd(program: Program, context: Context) -> Program:
    """Mark 3x3 convolutions of stride 1 for Winograd's algorithm, where it saves time."""
    return _Chooser().run(program)


def _cost(tile: int, images: int, height: int, width: int, inputs: int, outputs: int) -> float:
    """In multiplications. A tile of 1 is the direct convolution."""
    tiles = images * math.ceil(height / tile) * math.ceil(width / tile)
    transforms = 0 if tile == 1 else tiles * (inputs + outputs) * _TRANSFORM_COST
    return (tile + 2) ** 2 * (max(tiles, _STREAMING_ROWS) * inputs * outputs + transforms)


def expects_exact_zeros(filters: NDArray[Any]) -> bool:
    """Whether they are weights that count or blur, whose results get compared with 0 or rooted.

    The direct sums keep a 0, a sign and a whole number. Winograd's transforms leave noise.
    """
    is_whole = all((np.rint(taps) == taps).all() for taps in filters)
    return is_whole or all(taps.min() >= 0 or taps.max() <= 0 for taps in filters)


class _Chooser(Deriving, Lowering):
    def lower(self, op: Op, args: Vars, result: TensorType) -> Var | None:
        if type(op) is not Conv2d or op.groups != 1 or not self.sources(args[1]):
            return None
        if (
            any(var.tensor.dtype is not DType.FLOAT32 for var in args)
            or result.dtype is not DType.FLOAT32
        ):
            return None
        _, kernel_layout, out_layout = op.layouts()
        outputs, inputs, *taps = (
            args[1].tensor.with_shape(kernel_layout.canonical_shape("", args[1].tensor)).sizes
        )
        plain = all(slide.stride == slide.dilation == 1 for slide in op.slides())
        if not plain or taps != [3, 3] or inputs < MIN_CHANNELS:
            return None
        images, _, *extents = out_layout.canonical_shape("", result)
        height, width = (size if isinstance(size, int) else _ASSUMED_EXTENT for size in extents)
        sizes = (images if isinstance(images, int) else 1, height, width, inputs, outputs)
        tile = min((1, 2, 4), key=lambda tile: _cost(tile, *sizes))
        if tile == 1 or (weights := self.evaluated(args[1])) is None:
            return None
        if expects_exact_zeros(kernel_layout.to_canonical(weights)):
            return None
        attributes = {name: getattr(op, name) for name in op.fields()}
        return self.apply(WinogradConv2d.from_attributes(attributes | {"tile": tile}), *args)
