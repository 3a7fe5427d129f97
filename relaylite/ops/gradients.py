"""The backward steps of convolutions and pools, which TVM's `gradient` pass writes."""

from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from relaylite.ir.builder import Builder, Value
from relaylite.ir.dtypes import DType
from relaylite.ir.operator import Fusion, Op, Precision, printed
from relaylite.ir.types import TensorType, is_number
from relaylite.ops import rules
from relaylite.ops.axes import LONGEST_TABLE, regrouped, split, steps, unfolded
from relaylite.ops.convolution import Conv2d
from relaylite.ops.pooling import AvgPool2d, MaxPool2d, WindowPool
from relaylite.ops.registry import operator
from relaylite.ops.repacked_products import relaid
from relaylite.ops.windows import Slide


@operator("nn.conv2d_backward_weight")
class Conv2dBackwardWeight(Op):
    """The gradient of the weights of `nn.conv2d`, from that of its result and from its data.

    As in TVM, `data_layout` is that of `grad`, `kernel_layout` that of `data`, and `out_layout`
    that of the result, which is (O, I/groups, H, W).
    """

    strides: tuple[int, ...] = (1, 1)
    padding: tuple[int, ...] = (0, 0)
    dilation: tuple[int, ...] = (1, 1)
    groups: int = 1
    channels: int | None = None
    kernel_size: tuple[int, ...]
    data_layout: str = "NCHW"
    kernel_layout: str = printed("NCHW")
    out_layout: str = printed("OIHW")
    out_dtype: DType | None = None

    fusion = Fusion.OUT
    heavy = True

    def _forward(self) -> Conv2d:
        shared = ("strides", "padding", "dilation", "groups", "kernel_size", "out_dtype")
        return Conv2d(**{name: getattr(self, name) for name in shared})

    def infer(self, grad: TensorType, data: TensorType) -> TensorType:
        forward = self._forward()
        given = forward.read_layout("data_layout", self.data_layout).canonical_shape("grad", grad)
        shape = forward.read_layout("kernel_layout", self.kernel_layout).canonical_shape(
            "data", data
        )
        kernel = forward.per_axis("kernel_size", self.kernel_size)
        weight = (given[1], forward.per_group("data", shape[1]), *kernel)
        rules.same_shape("grad", given, forward.out_shape(shape, weight))
        rules.require(0 not in given[2:], "grad", f"expected a result of the window, found {grad}")
        stored = forward.read_layout("out_layout", self.out_layout, "OI").stored_shape("", weight)
        return TensorType(stored, forward.result_dtype(grad, data, "data"))

    def multiply_adds(self, result: TensorType, grad: TensorType, data: TensorType) -> int:
        forward = self._forward().replace(out_layout=self.data_layout)
        return forward.multiply_adds(grad, data, result)

    def decompose(self, b: Builder, grad: Value, data: Value) -> Value | None:
        """A convolution in which the images are the channels, and the gradient is the kernel."""
        grad = relaid(b, grad, self.data_layout, "NCHW")
        data = relaid(b, data, self.kernel_layout, "NCHW")
        if not all(map(is_number, grad.shape[1:] + data.shape[1:])):
            return None
        forward = self._forward()
        backward = forward.replace(strides=self.dilation, dilation=self.strides, kernel_size=None)
        images = regrouped(b, split(b, data, 1, [self.groups, -1]), [[2], [1, 0], [3], [4]])
        sums = b.op(backward, images, relaid(b, grad, "NCHW", "CNHW"))
        kernel = forward.per_axis("kernel_size", self.kernel_size)
        sums = b.op("strided_slice", sums, begin=(0, 0), end=kernel, axes=(2, 3))
        return relaid(b, sums, "IOHW", self.out_layout)


class PoolGradient(Op):
    """Each element of the data takes its share from each window that covers it."""

    pool_size: tuple[int, ...]
    strides: tuple[int, ...] = (1, 1)
    dilation: tuple[int, ...] = ()
    padding: tuple[int, ...] = (0, 0)
    layout: str = "NCHW"
    out_layout: str = ""
    ceil_mode: bool = False

    fusion = Fusion.OUT
    precision = Precision.NEVER
    pool: ClassVar[type[WindowPool]]

    def forward(self) -> WindowPool:
        shared = self.fields().keys() - {"dilation"}
        return self.pool(**{name: getattr(self, name) for name in shared})

    def shares(self, b: Builder, grad: Value, data: Value) -> Value:
        """The result, from operands in NCHW with static extents."""
        raise NotImplementedError

    def infer(self, grad: TensorType, data: TensorType) -> TensorType:
        rules.require_float("data", data)
        rules.require_same_dtype("grad", grad, data)
        rules.require(set(self.dilation) <= {1}, "dilation", "expected none, or 1 on every axis")
        rules.same_shape("grad", grad.shape, self.forward().infer(data).shape)
        return data

    def decompose(self, b: Builder, grad: Value, data: Value) -> Value | None:
        if None in data.shape or grad.shape != self.forward().infer(data.type).shape:
            return None
        grad = relaid(b, grad, self.out_layout or self.layout, "NCHW")
        images = relaid(b, data, self.layout, "NCHW")
        if not all(is_number(size) and size <= LONGEST_TABLE for size in images.shape[2:]):
            return None
        if 0 in grad.shape[2:] + images.shape[2:]:
            return b.op("zeros_like", data)
        shares = self.shares(b, grad.widened(), images.widened())
        return relaid(b, shares.cast(data.dtype), "NCHW", self.layout)


def _covering(
    b: Builder, slide: Slide, taps: int, windows: int, extent: int
) -> tuple[Value, Value]:
    """For each element, the windows that cover it and their taps that meet it.

    Both are (extent, most windows on an element). A spare entry has the window after the last.
    """
    places = b.op("expand_dims", steps(b, extent) + slide.begin, axis=1)
    last = b.op("minimum", places // slide.stride, windows - 1)
    window = last - steps(b, min(-(-taps // slide.stride), windows))
    tap = places - window * slide.stride
    covers = b.op("logical_and", window >= 0, tap < taps)
    return b.op("where", covers, window, windows), tap


def _gathered(b: Builder, values: Value, axis: int, windows: Value) -> Value:
    """A value for each window, at each element that it covers. Spare entries get 0."""
    widths = [(0, int(other == axis)) for other in range(values.rank)]
    return b.op("take", b.op("nn.pad", values, pad_width=widths), windows, axis=axis)


def _axes(pool: WindowPool, grad: Value, data: Value) -> Sequence[tuple[Slide, int, int, int]]:
    """For H and W: how windows move, their taps, their number, and the data's extent."""
    return list(zip(pool.slides(), pool.window(), grad.type.sizes[2:], data.type.sizes[2:]))


@operator("nn.avg_pool2d_grad")
class AvgPool2dGrad(PoolGradient):
    """The gradient of the data of `nn.avg_pool2d`, from that of its result.

    With `count_include_pad` every window divides by its whole size, even with `ceil_mode`.
    """

    count_include_pad: bool = False

    pool = AvgPool2d

    def shares(self, b: Builder, grad: Value, data: Value) -> Value:
        axes = _axes(pool := self.forward(), grad, data)
        assert isinstance(pool, AvgPool2d)
        counts = [axis[1] if self.count_include_pad else pool.counts(*axis) for axis in axes]
        rows, columns = (b.literal(np.maximum(count, 1), grad.dtype) for count in counts)
        grad = grad / (rows.along(2, 4) * columns)
        for axis, geometry in enumerate(axes, 2):
            grad = b.op(
                "sum", _gathered(b, grad, axis, _covering(b, *geometry)[0]), axis=[axis + 1]
            )
        return grad


@operator("nn.max_pool2d_grad")
class MaxPool2dGrad(PoolGradient):
    """The gradient of the data of `nn.max_pool2d`. Of equal maxima, the first takes it all."""

    pool = MaxPool2d

    def shares(self, b: Builder, grad: Value, data: Value) -> Value:
        axes = _axes(self.forward(), grad, data)
        (rows, row_taps), (columns, column_taps) = (_covering(b, *axis) for axis in axes)

        def at_elements(values: Value) -> Value:
            return _gathered(b, _gathered(b, values, 3, columns), 2, rows)

        taps = b.op("expand_dims", row_taps * axes[1][1], axis=2, num_newaxis=2) + column_taps
        has_won = b.op("equal", at_elements(_winners(b, data, axes)), taps.cast(DType.INT32))
        return b.op("sum", b.op("where", has_won, at_elements(grad), 0), axis=[3, 5])


def _winners(b: Builder, data: Value, axes: Sequence[tuple[Slide, int, int, int]]) -> Value:
    """The tap of each window's maximum, counted in row-major order."""
    widths = [
        (slide.begin, max((windows - 1) * slide.stride + taps - slide.begin - extent, 0))
        for slide, taps, windows, extent in axes
    ]
    data = b.op("nn.pad", data, -np.inf, pad_width=[(0, 0), (0, 0), *widths])
    for axis, (slide, taps, windows, _) in zip((2, 4), axes):
        data = unfolded(b, data, axis, windows, taps, slide.stride)
    return b.op("argmax", regrouped(b, data, [[0], [1], [2], [4], [3, 5]]), axis=[4])
