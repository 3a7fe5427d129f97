"""Writing layers, and the operators between them, in `qnn`."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from relaylite.errors import Error
from relaylite.ir.builder import Builder
from relaylite.ir.dtypes import DType
from relaylite.ir.nodes import Apply, Binding, Var
from relaylite.ir.operator import Op
from relaylite.ir.rewrite import Rewriter
from relaylite.ops.activations import BiasAdd
from relaylite.ops.binary import Add
from relaylite.ops.convolution import Conv2d
from relaylite.ops.joining import Concatenate
from relaylite.ops.quantization import QnnDequantize, QnnQuantize, QnnRequantize
from relaylite.ops.quantized_arithmetic import QnnAdd, QnnConcatenate
from relaylite.ops.quantized_products import QnnConv2d, QnnDense
from relaylite.ops.shapes import Transpose
from relaylite.ops.unary import Clip
from relaylite.quantizing.calibration import Calibration
from relaylite.quantizing.layers import CLAMPS, Layer, Network
from relaylite.quantizing.ranges import LAST_STEP, ChannelMeans, Grid

_LARGEST_WEIGHT = 127
# Rounding at most doubles a weight, and the correction of the bias adds at most as much again.
# So sums that are within this bound beforehand stay within an int32.
_LARGEST_SUM = 7e8
# The ratio of two scales has to fit a 32-bit multiplier and a shift within 64 bits.
_SMALLEST_RATIO, _LARGEST_RATIO = 2.0**-30, 2.0**20
_SMALLEST_SCALE = 1e-36  # a normal float32


class Narrow(NamedTuple):
    """A uint8 tensor, and the numbers that it stands for."""

    var: Var
    grid: Grid


class _Weights(NamedTuple):
    steps: NDArray[Any]  # int8, laid out as the layer's
    scales: NDArray[Any]
    bias: NDArray[Any]  # int32
    sum_scales: NDArray[Any]


def _rounded_weights(layer: Layer, data: Grid, out: Grid | None, means: NDArray[Any]) -> _Weights:
    """A channel's largest weight becomes 127, unless so fine a scale would overflow something."""
    rows = layer.weights.reshape(len(layer.gain), -1) * layer.gain[:, None]
    if not np.isfinite(rows).all():
        raise Error("the weights of this layer are not finite", layer.spans[0])
    magnitudes = np.abs(rows)
    reach = LAST_STEP * magnitudes.sum(axis=1) + np.abs(layer.bias) / data.scale
    finest_sum = max(_SMALLEST_SCALE, out.scale * _SMALLEST_RATIO if out else 0)
    scales = np.maximum(magnitudes.max(axis=1) / _LARGEST_WEIGHT, reach / _LARGEST_SUM)
    scales = scales.clip(min=max(finest_sum / data.scale, _SMALLEST_SCALE)).astype("float32")
    sum_scales = scales * np.float32(data.scale)
    steps = np.rint(rows / scales[:, None])
    bias = layer.bias - _drift(layer, steps * scales[:, None] - rows, means.clip(*data.ends))
    stored = steps.astype("int8").reshape(layer.weights.shape)
    return _Weights(stored, scales, np.rint(bias / sum_scales).astype("int32"), sum_scales)


def _drift(layer: Layer, errors: NDArray[Any], means: NDArray[Any]) -> Any:
    """How far the errors of the rounded weights move each output channel, on average."""
    groups = layer.product.groups if isinstance(layer.product, Conv2d) else 1
    by_input = errors.reshape(groups, len(errors) // groups, len(means) // groups, -1).sum(axis=3)
    return (by_input * means.reshape(groups, 1, -1)).sum(axis=2).reshape(-1)


class QnnBuilder(Builder):
    """Builder of the `qnn` calls that stand for float ones."""

    def __init__(self, means: Mapping[Layer, ChannelMeans]) -> None:
        super().__init__()
        self._means = means

    def quantized(self, var: Var, grid: Grid) -> Narrow:
        return Narrow(self.apply(QnnQuantize(out_dtype=DType.UINT8), var, *self._pair(grid)), grid)

    def dequantized(self, data: Narrow) -> Var:
        return self.apply(QnnDequantize(), data.var, *self._pair(data.grid))

    def float_layer(self, layer: Layer, data: Narrow) -> Var:
        """The layer's result in float32, straight from its sums."""
        sums, scales = self._sums(layer, data, None)
        result = self.apply(QnnDequantize(axis=layer.axis), sums, *self._without_zero(scales))
        return self.apply(layer.clamp, result) if layer.clamp else result

    def narrow_layer(self, layer: Layer, data: Narrow, grid: Grid) -> Narrow:
        sums, scales = self._sums(layer, data, grid)
        grid = grid.at_least(float(scales.max()) / _LARGEST_RATIO)
        op = QnnRequantize(axis=layer.axis, out_dtype=DType.UINT8)
        result = Narrow(self.apply(op, sums, *self._without_zero(scales), *self._pair(grid)), grid)
        return self.clamped(layer.clamp, result) if layer.clamp else result

    def clamped(self, op: Op, data: Narrow) -> Narrow:
        """A relu or a clip. It is left out where the grid ends at its bounds anyway."""
        bounds = op.bounds(DType.FLOAT32) if isinstance(op, Clip) else (0, math.inf)
        low, high = map(data.grid.step_of, bounds)
        if (low, high) == (0, LAST_STEP):
            return data
        return Narrow(self.apply(Clip(a_min=low, a_max=high), data.var), data.grid)

    def joined(self, op: Op, parts: Sequence[Narrow], grid: Grid) -> Narrow:
        """A sum or a concatenation."""
        grid = grid.at_least(max(part.grid.scale for part in parts) / _LARGEST_RATIO)
        tensors, pairs = [part.var for part in parts], [self._pair(part.grid) for part in parts]
        if isinstance(op, Concatenate):
            packed = [self.pack(*fields) for fields in (tensors, *zip(*pairs))]
            result = self.apply(QnnConcatenate(axis=op.axis), *packed, *self._pair(grid))
        else:
            result = self.apply(QnnAdd(), *tensors, *pairs[0], *pairs[1], *self._pair(grid))
        return Narrow(result, grid)

    def _pair(self, grid: Grid) -> tuple[Var, Var]:
        return self.constant(np.float32(grid.scale)), self.constant(np.int32(grid.zero))

    def _without_zero(self, scales: NDArray[Any]) -> tuple[Var, Var]:
        return self.constant(scales), self.constant(np.int32(0))

    def _sums(self, layer: Layer, data: Narrow, out: Grid | None) -> tuple[Var, NDArray[Any]]:
        """The layer's int32 sums with its bias, and the scale of each of their channels."""
        weights = _rounded_weights(layer, data.grid, out, self._means[layer].vector)
        op, tensor, steps = self._product(layer, data.var, weights.steps)
        # The operator ignores these scales, of which older TVMs want one or O * I with groups.
        is_grouped = isinstance(op, QnnConv2d) and op.groups > 1 and weights.steps.shape[1] > 1
        stated = np.array(weights.scales.max()) if is_grouped else weights.scales
        (scale, zero), (scales, no_zero) = self._pair(data.grid), self._without_zero(stated)
        stored = self.constant(np.ascontiguousarray(steps))
        sums = self.apply(op, tensor, stored, zero, no_zero, scale, scales)
        if weights.bias.any():
            sums = self.apply(BiasAdd(axis=layer.axis), sums, self.constant(weights.bias))
        return sums, weights.sum_scales

    def _product(self, layer: Layer, data: Var, steps: NDArray[Any]) -> tuple[Op, Var, Any]:
        """The layer's `qnn` operator, with the data and the weights laid out for it."""
        plain, channels = layer.product, len(steps)
        if isinstance(plain, Conv2d):
            attributes = {name: getattr(plain, name) for name in QnnConv2d.fields()}
            attributes.update(channels=channels, kernel_size=steps.shape[2:], out_dtype=DType.INT32)
            return QnnConv2d(**attributes), data, plain.layouts()[1].from_canonical(steps)
        if plain.transposes()[0]:
            *batch, rows, columns = range(data.tensor.rank)
            data = self.apply(Transpose(axes=(*batch, columns, rows)), data)
        return QnnDense(units=channels, out_dtype=DType.INT32), data, steps


class Quantizer(QnnBuilder, Rewriter):
    """Rewriter that gives each value of a network a float32 form, and some an 8-bit one too.

    The forms that nothing uses are left to the elimination of dead code.
    """

    def __init__(self, network: Network, calibration: Calibration) -> None:
        super().__init__(calibration.means)
        self._network = network
        self._grids = {var: counts.best_grid() for var, counts in calibration.histograms.items()}
        self.narrow: dict[Var, Narrow] = {}  # by the variables of the float program

    def rewrite(self, binding: Binding) -> Var | None:
        var, network = binding.var, self._network
        if layer := network.layers.get(var):
            self.span, data = layer.spans[0], self._narrowed(layer.data)
            if var not in network.narrow:
                return self.float_layer(layer, data)
            self.narrow[var] = self.narrow_layer(layer, data, self._grids[network.narrow[var]])
        elif var in network.narrow:
            assert isinstance(binding.expr, Apply)
            self.narrow[var] = self._link(var, binding.expr)
        else:
            return None
        return self.dequantized(self.narrow[var])

    def substitute(self, old: Var, new: Var) -> None:
        """A value's name goes to its codes, since its float32 form is seldom needed."""
        self.replaced[old] = new
        if old not in self._network.clamped_early:  # whose codes stand for other numbers
            self.heirs.hand_on(old, self.narrow[old].var if old in self.narrow else new)

    def _narrowed(self, var: Var) -> Narrow:
        if var not in self.narrow:
            self.narrow[var] = self.quantized(self.replaced.get(var, var), self._grids[var])
        return self.narrow[var]

    def _link(self, var: Var, call: Apply) -> Narrow:
        op, parts = call.op, [self._narrowed(operand) for operand in self._network.links[var]]
        if type(op) in (Add, Concatenate):
            return self.joined(op, parts, self._grids[self._network.narrow[var]])
        if type(op) in CLAMPS:
            return self.clamped(op, parts[0])
        return Narrow(self.apply(op, parts[0].var, *call.args[1:]), parts[0].grid)
