"""How windows slide over images, and pooling."""

from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from relaylite.importing import shaping
from relaylite.importing.builder import Builder, Refusal
from relaylite.importing.rules import Ints, Node
from relaylite.ir.builder import Value
from relaylite.ir.dtypes import DType
from relaylite.tflite.quantized import Activation, activated, per_tensor, rescaled
from relaylite.tflite.rules import imports
from relaylite.tflite.tensors import Output, Tensor

Padding: TypeAlias = Literal["SAME", "VALID"]


class Window(NamedTuple):
    """Each entry but the padding has a number for each spatial axis."""

    kernel: Ints
    strides: Ints
    dilations: Ints
    padding: Padding

    def check(self, data: Value) -> None:
        rank = len(self.kernel) + 2
        if data.rank != rank or min(*self.kernel, *self.strides, *self.dilations) < 1:
            raise Refusal(
                f"expected an input of {rank} axes, and a window and strides of 1 or more"
            )

    def pads(self, b: Builder, data: Value) -> list[Value]:
        """Those before each axis, then those after. An odd one goes at the end."""
        self.check(data)
        totals = []
        for axis, (taps, stride, dilation) in enumerate(zip(*self[:3]), 1):
            span = (taps - 1) * dilation + 1 if self.padding == "SAME" else 1
            if span == 1 or stride == 1:
                totals.append(b.integers(span - 1))
            else:
                left_over = b.op("floor_mod", b.size(data, axis) - 1, stride) + 1
                totals.append(b.op("maximum", span - left_over, 0))
        halves = [total // 2 for total in totals]
        return halves + [total - half for total, half in zip(totals, halves)]

    def padded(self, b: Builder, data: Value, fill: float) -> tuple[Value, list[int]]:
        """The data and a `padding` attribute. Where that follows open sizes, it is in the data."""
        count = len(self.kernel)
        if (fixed := shaping.numbers(pads := self.pads(b, data))) is not None:
            return data, fixed if any(fixed) else [0] * count
        none = (b.integers(0), b.integers(0))
        widths = [none, *[pads[axis::count] for axis in range(count)], none]
        return shaping.padded(b, data, widths, b.literal(fill, data.dtype)), [0] * count


@imports("MAX_POOL_2D", "AVERAGE_POOL_2D", quantized="own")
def _pool(
    b: Builder,
    data: Tensor,
    *,
    node: Node,
    out: Output,
    padding: Padding,
    stride_h: int,
    stride_w: int,
    filter_height: int,
    filter_width: int,
    fused_activation_function: Activation,
) -> Value:
    window = Window((filter_height, filter_width), (stride_h, stride_w), (1, 1), padding)
    if node.kind == "MAX_POOL_2D":
        result = _pooled(b, "max", *window.padded(b, data, data.dtype.bounds[0]), window)
    elif (pads := shaping.numbers(window.pads(b, data))) is None:
        raise Refusal("SAME padding with strides is not supported on open sizes")
    elif data.dtype.is_float:
        result = _pooled(b, "avg", data, pads, window)
    else:
        per_tensor(data)
        # Relay's average truncates. That of twice the data keeps the half, to round it by.
        halves = _pooled(b, "avg", data.cast(DType.INT16) * 2, pads, window)
        result = rescaled(b, halves, np.float32(0.5), data.dtype, rounding="TONEAREST")
    return activated(b, result, fused_activation_function, out)


def _pooled(b: Builder, kind: str, data: Value, pads: list[int], window: Window) -> Value:
    sliding = {"pool_size": window.kernel, "strides": window.strides, "padding": pads}
    return b.op(f"nn.{kind}_pool2d", data, layout="NHWC", **sliding)
