"""Transposed convolutions. One of integers is written as a plain one, which has kernels."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from relaylite.importing import shaping
from relaylite.importing.builder import Builder, Refusal
from relaylite.importing.rules import constant_of, static
from relaylite.ir import sizes
from relaylite.ir.builder import Value
from relaylite.tflite.products import layer
from relaylite.tflite.quantized import Activation, activated, zero_of
from relaylite.tflite.reading import Quantization
from relaylite.tflite.rules import imports
from relaylite.tflite.tensors import Output, Tensor
from relaylite.tflite.windows import Padding, Window

_MOST_PHASES = 1024


class _Axis(NamedTuple):
    """Of all that the taps reach, the result has input * `stride` + `extra`, from `start` on."""

    taps: int
    stride: int
    start: int
    extra: int

    @property
    def cropped(self) -> int:
        """How many are left out at the end. If negative, so many are beyond the taps' reach."""
        return self.taps - self.stride - self.start - self.extra

    @property
    def reach(self) -> int:
        """How many inputs an output depends on."""
        return -(-self.taps // self.stride)

    @property
    def overhang(self) -> int:
        """How many strides past the input's end the result goes."""
        return max(-(-(self.start + self.extra) // self.stride), 0)


def _axes(b: Builder, data: Value, shape: Value, window: Window) -> list[_Axis]:
    window.check(data)
    wanted, axes = [shaping.known(size) for size in shaping.entries(b, shape)], []
    for axis, (taps, stride) in enumerate(zip(window.kernel, window.strides), 1):
        extra = sizes.subtract(wanted[axis], sizes.multiply(data.sizes[axis], stride))
        if not isinstance(extra, int):
            raise Refusal("the output's size has to follow from the input's by the stride")
        total = max(-extra % stride + taps - stride, 0) if window.padding == "SAME" else 0
        axes.append(_Axis(taps, stride, total // 2, extra))
    return axes


@imports("TRANSPOSE_CONV", quantized="own")
def _transpose_conv(
    b: Builder,
    shape: Tensor,
    weight: Tensor,
    data: Tensor,
    bias: Tensor | None = None,
    *,
    out: Output,
    padding: Padding,
    stride_h: int,
    stride_w: int,
    fused_activation_function: Activation,
    quantized_bias_type: int = 0,
) -> Value:
    kernel = tuple([static(weight, axis, "a kernel's size") for axis in (1, 2)])
    axes = _axes(b, data, shape, Window(kernel, (stride_h, stride_w), (1, 1), padding))
    write = _in_floats if data.dtype.is_float else _by_phases
    return write(b, (data, weight, bias), out, axes, fused_activation_function)


def _in_floats(
    b: Builder,
    operands: tuple[Tensor, Tensor, Tensor | None],
    out: Output,
    axes: list[_Axis],
    activation: Activation,
) -> Value:
    result = layer(
        b,
        "conv2d_transpose",
        operands,
        out,
        strides=[axis.stride for axis in axes],
        padding=[axis.start for axis in axes] + [max(axis.cropped, 0) for axis in axes],
        output_padding=[max(-axis.cropped, 0) for axis in axes],
        data_layout="NHWC",
        kernel_layout="OHWI",
    )
    batch, *space, _ = operands[0].sizes
    grown = [sizes.add(sizes.multiply(n, axis.stride), axis.extra) for n, axis in zip(space, axes)]
    return activated(b, b.with_sizes(result, [batch, *grown, None]), activation, out)


def _by_phases(
    b: Builder,
    operands: tuple[Tensor, Tensor, Tensor | None],
    out: Output,
    axes: list[_Axis],
    activation: Activation,
) -> Value:
    """Each place within a stride gets output channels of its own, which are then interleaved."""
    data, weight, bias = operands
    if (phases := axes[0].stride * axes[1].stride) > _MOST_PHASES:
        raise Refusal(f"the product of its strides may be at most {_MOST_PHASES:,}")
    filters = b.literal(_phase_filters(weight, axes), name=weight.name)
    scaling = weight.quantization
    if scaling and scaling.scale.ndim:
        scaling = Quantization(np.tile(scaling.scale, phases), scaling.zero, scaling.axis)
    if bias:
        tiled = b.literal(np.tile(constant_of(bias, "the bias"), phases), name=bias.name)
        bias = Tensor.of(tiled, None)
    pads = [axis.reach - 1 for axis in axes] + [axis.overhang for axis in axes]
    layouts: dict[str, Any] = {"data_layout": "NHWC", "kernel_layout": "OHWI"}
    plain = (data, Tensor.of(filters, scaling), bias)
    result = activated(b, layer(b, "conv2d", plain, out, padding=pads, **layouts), activation, out)
    space = [sizes.add(size, axis.overhang) for size, axis in zip(data.sizes[1:], axes)]
    return _interleaved(b, b.with_sizes(result, [data.sizes[0], *space, None]), axes)


def _phase_filters(weight: Tensor, axes: list[_Axis]) -> NDArray[Any]:
    """Weights with both axes' phases ahead of the output channels, and their taps reversed."""
    array, (rows, columns) = constant_of(weight, "the quantized filter"), axes
    widths = [(0, 0), *[(0, -axis.taps % axis.stride) for axis in axes], (0, 0)]
    array = np.pad(array, widths, constant_values=zero_of(weight))
    array = array.reshape(len(array), rows.reach, rows.stride, columns.reach, columns.stride, -1)
    array = array[:, ::-1, :, ::-1].transpose(2, 4, 0, 1, 3, 5)
    return np.ascontiguousarray(array.reshape(-1, *array.shape[3:]))


def _interleaved(b: Builder, data: Value, axes: list[_Axis]) -> Value:
    (batch, *space, _), strides = data.sizes, [axis.stride for axis in axes]
    channels = static(data, 3, "the number of channels") // (strides[0] * strides[1])
    blocks = shaping.reshaped(b, data, [batch, *space, strides[0], strides[1] * channels])
    grown = list(map(sizes.multiply, space, strides))
    whole = shaping.reshaped(b, shaping.moved(b, blocks, 3, 2), [batch, *grown, channels])
    for number, (size, axis) in enumerate(zip(grown, axes), 1):
        spare = axis.overhang * axis.stride - axis.start - axis.extra
        wanted = whole.sizes
        wanted[number] = sizes.subtract(size, axis.start + spare)
        part = shaping.sliced(b, whole, number, axis.start, -spare or shaping.END)
        whole = b.with_sizes(part, wanted)
    return whole
