"""Convolutions and pooling."""

import math
from collections.abc import Sequence
from typing import Literal, NamedTuple, TypeAlias

from relaylite.importing import shaping
from relaylite.importing.builder import Builder, Refusal
from relaylite.importing.rules import Ints, Node, static
from relaylite.importing.shaping import numbers
from relaylite.ir.builder import Value
from relaylite.onnx.importing.rules import imports

AutoPad: TypeAlias = Literal["NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID"]


class Window(NamedTuple):
    """How a kernel slides, with an entry for each spatial axis (and for `pads` two)."""

    kernel: Ints
    strides: Ints
    dilations: Ints
    pads: Ints
    auto_pad: str

    @property
    def spans(self) -> list[int]:
        return [(taps - 1) * step + 1 for taps, step in zip(self.kernel, self.dilations)]

    @property
    def is_same(self) -> bool:
        return self.auto_pad.startswith("SAME")

    def shared(self, totals: Sequence[Value]) -> list[Value]:
        """Each axis's padding as beginnings and ends. An odd one goes where `auto_pad` says."""
        halves = [total // 2 for total in totals]
        rests = [total - half for total, half in zip(totals, halves)]
        return halves + rests if self.auto_pad == "SAME_UPPER" else rests + halves

    def padding(self, b: Builder, data: Value) -> list[Value]:
        if not self.is_same:
            return [b.integers(pad) for pad in self.pads]
        totals = []
        for axis, (span, stride) in enumerate(zip(self.spans, self.strides), 2):
            left_over = b.op("floor_mod", b.size(data, axis) - 1, stride) + 1
            totals.append(b.op("maximum", span - left_over, 0))
        return self.shared(totals)


def window_of(
    data: Value, kernel: Ints, strides: Ints, dilations: Ints, pads: Ints, auto_pad: str
) -> Window:
    count = data.rank - 2
    if count not in (1, 2, 3):
        raise Refusal(f"expected 1 to 3 spatial axes, found {count}")
    if auto_pad != "NOTSET" and any(pads):
        raise Refusal("expected pads or auto_pad, found both")
    ones = (1,) * count
    window = Window(kernel, strides or ones, dilations or ones, pads or (0, 0) * count, auto_pad)
    if {len(kernel), len(window.strides), len(window.dilations), len(window.pads) / 2} != {count}:
        raise Refusal(f"expected a kernel, strides, dilations and pads for {count} axes")
    return window


def kernel_of(weight: Value, kernel_shape: Ints) -> Ints:
    return kernel_shape or tuple(
        static(weight, i, "a kernel's size") for i in range(2, weight.rank)
    )


def _padded(b: Builder, data: Value, pads: Sequence[Value], fill: float) -> Value:
    none, count = b.integers(0), data.rank - 2
    widths = [(none, none)] * 2 + list(zip(pads[:count], pads[count:]))
    return shaping.padded(b, data, widths, b.literal(fill, data.dtype))


def convolved(b: Builder, data: Value, weight: Value, window: Window, group: int) -> Value:
    pads = window.padding(b, data)
    if (fixed := numbers(pads)) is None:
        data, fixed = _padded(b, data, pads, 0), [0] * len(pads)
    options = {"strides": window.strides, "dilation": window.dilations, "groups": group}
    name = f"nn.conv{data.rank - 2}d"
    return b.op(name, data, weight, padding=fixed, kernel_size=window.kernel, **options)


@imports("Conv")
def conv(
    b: Builder,
    data: Value,
    weight: Value,
    bias: Value | None = None,
    *,
    auto_pad: AutoPad = "NOTSET",
    dilations: Ints = (),
    group: int = 1,
    kernel_shape: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Value:
    window = window_of(data, kernel_of(weight, kernel_shape), strides, dilations, pads, auto_pad)
    result = convolved(b, data, weight, window, group)
    return b.op("nn.bias_add", result, bias) if bias else result


@imports("ConvTranspose")
def _conv_transpose(
    b: Builder,
    data: Value,
    weight: Value,
    bias: Value | None = None,
    *,
    auto_pad: AutoPad = "NOTSET",
    dilations: Ints = (),
    group: int = 1,
    kernel_shape: Ints = (),
    output_padding: Ints = (),
    output_shape: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Value:
    window = window_of(data, kernel_of(weight, kernel_shape), strides, dilations, pads, auto_pad)
    count, padding = data.rank - 2, list(window.pads)
    extra, cuts = output_padding or (0,) * count, None
    if output_shape or window.is_same:
        cuts = _transposed_padding(b, data, window, extra, output_shape[-count:])
        padding = [0] * (2 * count)
    if cuts and (fixed := numbers(cuts)):
        padding, cuts = [max(cut, 0) for cut in fixed], None
        extra = tuple(more - min(cut, 0) for more, cut in zip(extra, fixed[count:]))
    result = b.op(
        f"nn.conv{count}d_transpose",
        data,
        weight,
        strides=window.strides,
        padding=padding,
        dilation=window.dilations,
        groups=group,
        kernel_size=window.kernel,
        output_padding=extra,
    )
    if cuts:
        result = _padded(b, result, [-cut for cut in cuts], 0)
        result = b.with_sizes(result, [*result.sizes[:2], *output_shape[-count:]])
    return b.op("nn.bias_add", result, bias) if bias else result


def _transposed_padding(
    b: Builder, data: Value, window: Window, extra: Ints, wanted: Ints
) -> list[Value]:
    """What is cut from the products, to leave the `wanted` sizes or else data times stride.

    A result that is to be larger than the products reach grows at its end, whose cut is negative.
    """
    totals = []
    for i, (span, stride, more) in enumerate(zip(window.spans, window.strides, extra, strict=True)):
        total = span + more - stride
        if total < 0 and not wanted:  # runtimes and the standard disagree on the size
            problem = "is not supported for strides above the kernel"
            raise Refusal(f"auto_pad: {window.auto_pad} {problem}")
        totals.append(
            b.size(data, 2 + i) * stride + (total - wanted[i]) if wanted else b.integers(total)
        )
    beginnings = window.shared([b.op("maximum", total, 0) for total in totals])[: len(totals)]
    return [*beginnings, *(total - cut for total, cut in zip(totals, beginnings))]


def _pooled(
    b: Builder, kind: str, data: Value, window: Window, ceil_mode: bool, **options: bool
) -> Value:
    """Relay keeps a last window that starts in the padding, where ONNX drops it."""
    pads, count = window.padding(b, data), data.rank - 2
    ceil_mode = ceil_mode and not window.is_same

    def pool(x: Value, padding: list[int]) -> Value:
        sliding = {"pool_size": window.kernel, "strides": window.strides, "padding": padding}
        name = f"nn.{kind}_pool{count}d"
        return b.op(name, x, dilation=window.dilations, ceil_mode=ceil_mode, **sliding, **options)

    if (fixed := numbers(pads)) is None:
        result = pool(_padded(b, data, pads, data.dtype.bounds[0] if kind == "max" else 0), [0])
        if kind == "max" or options["count_include_pad"]:
            return result
        return result / pool(_padded(b, b.op("ones_like", data), pads, 0), [0])
    result = pool(data, fixed)
    for i, (span, stride) in enumerate(zip(window.spans, window.strides) if ceil_mode else ()):
        if stride + fixed[count + i] > span:
            starts = (b.size(data, 2 + i) + (fixed[i] + stride - 1)) // stride
            result = shaping.sliced(b, result, 2 + i, 0, starts)
    return result


@imports("MaxPool")
def _max_pool(
    b: Builder,
    data: Value,
    *,
    kernel_shape: Ints,
    auto_pad: AutoPad = "NOTSET",
    ceil_mode: bool = False,
    dilations: Ints = (),
    pads: Ints = (),
    storage_order: bool = False,  # of the indices, which are not supported
    strides: Ints = (),
) -> Value:
    window = window_of(data, kernel_shape, strides, dilations, pads, auto_pad)
    return _pooled(b, "max", data, window, ceil_mode)


@imports("AveragePool")
def average_pool(
    b: Builder,
    data: Value,
    *,
    kernel_shape: Ints,
    auto_pad: AutoPad = "NOTSET",
    ceil_mode: bool = False,
    count_include_pad: bool = False,
    dilations: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Value:
    window = window_of(data, kernel_shape, strides, dilations, pads, auto_pad)
    if ceil_mode and count_include_pad and max(window.dilations) > 1:
        # ONNX's own test counts what hangs over the padding, and ONNX Runtime does not.
        raise Refusal("dilations together with ceil_mode and count_include_pad are not supported")
    return _pooled(b, "avg", data, window, ceil_mode, count_include_pad=count_include_pad)


@imports("LpPool", wide=True)
def _lp_pool(
    b: Builder,
    data: Value,
    *,
    kernel_shape: Ints,
    auto_pad: AutoPad = "NOTSET",
    ceil_mode: Literal[0] = 0,
    dilations: Ints = (),
    p: int = 2,
    pads: Ints = (),
    strides: Ints = (),
) -> Value:
    """A window's sum is its average with the padding counted, unless it overhangs that."""
    window = window_of(data, kernel_shape, strides, dilations, pads, auto_pad)
    powers = b.op("power", b.op("abs", data), p)
    mean = _pooled(b, "avg", powers, window, False, count_include_pad=True)
    return b.op("power", mean * math.prod(kernel_shape), 1 / p)


@imports("GlobalAveragePool", "GlobalMaxPool")
def global_pool(b: Builder, data: Value, *, node: Node) -> Value:
    averages = node.kind == "GlobalAveragePool"
    if data.rank == 4:
        return b.op(f"nn.global_{'avg' if averages else 'max'}_pool2d", data)
    return b.op("mean" if averages else "max", data, axis=range(2, data.rank), keepdims=True)


@imports("GlobalLpPool", wide=True)
def _global_lp_pool(b: Builder, data: Value, *, p: int = 2) -> Value:
    powers = b.op("power", b.op("abs", data), p)
    return b.op("power", b.op("sum", powers, axis=range(2, data.rank), keepdims=True), 1 / p)
