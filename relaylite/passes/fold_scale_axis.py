"""Folding a constant scale for each channel into the weights beside it.

This changes rounding, so it is kept to finite scales of a moderate size, and to float32 and
float64. On its way to the weights a scale passes biases, and if it is positive, relus.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from relaylite.errors import Span
from relaylite.ir.dtypes import DType
from relaylite.ir.nodes import Apply, Binding, Program, Var, Vars
from relaylite.ir.operator import Op
from relaylite.ir.types import TensorType
from relaylite.ops.activations import BiasAdd
from relaylite.ops.arrays import along
from relaylite.ops.binary import Add, Multiply
from relaylite.ops.convolution import Conv
from relaylite.ops.matmul import ByMatrix, Product
from relaylite.ops.quantization import QnnDequantize
from relaylite.ops.repacked_products import Repacked
from relaylite.ops.unary import LeakyRelu, Relu
from relaylite.passes.base import Context, register
from relaylite.passes.derived import Deriving
from relaylite.passes.lower.patterns import Lowering, are_single, either_way
from relaylite.passes.sweep import Sweep

Array: TypeAlias = NDArray[Any]

# Scales within these bounds move no ordinary weight out of float32's normal range.
_SMALLEST_SCALE, _LARGEST_SCALE = 1e-15, 1e6


@register("fold-scale-axis", "FoldScaleAxis")
def fold_scale_axis(program: Program, context: Context) -> Program:
    """Fold a constant scale before or after a convolution or a dense layer into its weights.

    One after `qnn.dequantize` goes into its scales.
    """
    return _BothWays(context).run(Sweep().run(program))


class Passed(NamedTuple):
    """A call that a scale can pass: a relu, or a sum with a `bias` that broadcasts."""

    var: Var
    op: Op
    data: Var
    bias: Array | None = None


class ScaleFolder(Lowering):
    """Folds a scale into the product before it, through at most `reach` steps."""

    reach = 1

    def __init__(self) -> None:
        super().__init__()
        self._spans: dict[Var, Span | None] = {}

    def keep(self, binding: Binding) -> Var:
        self._spans[binding.var] = binding.span
        return super().keep(binding)

    def known(self, var: Var) -> Array | None:
        return self.value(var)

    def lower(self, op: Op, args: Vars, result: TensorType) -> Var | None:
        if not (isinstance(op, Multiply) and (found := self.scaling(args, result))):
            return None
        data, scale = found
        for source, steps in self.paths_to(data):
            if scaled := self.scaled(source, scale):
                return self.repeated(steps, scaled, scale)
        return None

    def scaling(self, factors: Vars, result: TensorType) -> tuple[Var, Array] | None:
        """The data of a product with a constant, and that constant with as many axes."""
        for data, factor in either_way(factors) if _is_wide(result) else ():
            scale = self.known(factor) if data.type == result else None
            if scale is not None and _is_moderate(scale):
                scale = scale.reshape((1,) * (result.rank - scale.ndim) + scale.shape)
                if all(size in (1, dim) for size, dim in zip(scale.shape, result.shape)):
                    return data, scale
        return None

    def paths_to(self, var: Var) -> Iterator[tuple[Var, list[Passed]]]:
        """The value and those before it that only lead to it, each with the steps between."""
        steps: list[Passed] = []
        yield var, steps
        while len(steps) < self.reach and (step := self.step(var)):
            var, steps = step.data, [step, *steps]
            yield var, steps

    def step(self, var: Var) -> Passed | None:
        found = self.sole_producer(var, Add)
        for data, addend in either_way(found[1]) if found else ():
            if data.type == var.type and (bias := self.known(addend)) is not None:
                return Passed(var, Add(), data, bias)
        return None

    def repeated(self, steps: list[Passed], data: Var, scale: Array) -> Var | None:
        """What the steps give, times the scale, from data that has been multiplied by it."""
        for var, op, _, bias in steps:
            if bias is None:
                if not (scale > 0).all():
                    return None
                data = self.in_place_of(var, op, data)
                continue
            if (scaled := _times(bias, scale)) is None or scaled.size > max(bias.size, scale.size):
                return None
            if isinstance(op, BiasAdd) and scaled.size == bias.size:
                data = self.in_place_of(var, op, data, self.constant(scaled.reshape(-1)))
            else:
                data = self.in_place_of(var, Add(), data, self.constant(scaled))
        return data

    def in_place_of(self, var: Var, op: Op, *args: Var) -> Var:
        return self.keep(Binding(Var(None, var.type), Apply(op, args), self._spans[var]))

    def scaled(self, var: Var, scale: Array) -> Var | None:
        """The value times the scale, if it is a product that nothing else uses."""
        if not (found := self.sole_producer(var, Product)) or len(found[1]) != 2:
            return None
        op, (data, weight) = found
        if not (axes := _output_axes(op, var.tensor.rank)) or not _lies_along(scale, axes[0]):
            return None
        if scale.size not in (1, weight.tensor.shape[axes[1]]):
            return None
        weights = self.scaled_weights(op, weight, _laid(scale, axes[1], weight.tensor.rank))
        return weights and self.in_place_of(var, op, data, weights)

    def scaled_weights(self, op: Product, weight: Var, scale: Array) -> Var | None:
        weights = self.known(weight) if weight.tensor.dtype is DType.of(scale) else None
        scaled = None if weights is None else _times(weights, scale)
        return None if scaled is None else self.constant(scaled)


class _BothWays(Deriving, ScaleFolder):
    is_public, reach = True, 4

    def __init__(self, context: Context) -> None:
        super().__init__()
        self._context = context

    def known(self, var: Var) -> Array | None:
        """What follows from constants counts too, unless it is narrow weights made wide."""
        found = self.sources(var)
        is_widened = found and found.has_weights and (var.tensor.nbytes or 0) > found.nbytes
        return None if is_widened else self.evaluated(var)

    def lower(self, op: Op, args: Vars, result: TensorType) -> Var | None:
        if not isinstance(op, Product) or len(args) != 2:
            return super().lower(op, args, result)
        for source, steps in self.paths_to(args[0]):
            found = self.sole_producer(source, Multiply)
            if found and (scaling := self.scaling(found[1], source.tensor)):
                data, scale = scaling
                spread = _over_inputs(op, scale, args[1].tensor)
                weights = None if spread is None else self.scaled_weights(op, args[1], spread)
                unscaled = weights and self.repeated(steps, data, 1 / scale)
                return unscaled and weights and self.apply(op, unscaled, weights)
        return None

    def step(self, var: Var) -> Passed | None:
        match self.sole_producer(var, Op):
            case (Relu() | LeakyRelu() as op, (data,)):
                return Passed(var, op, data)
            case (BiasAdd() as op, (data, vector)) if data.type == var.type:
                bias, rank = self.known(vector), var.tensor.rank
                if bias is not None and bias.size in (1, var.tensor.shape[op.axis]):
                    return Passed(var, op, data, along(bias, op.axis, rank))
        return super().step(var)

    def scaled(self, var: Var, scale: Array) -> Var | None:
        is_sole = self.sole_producer(var, QnnDequantize)
        return self._dequantized(var, scale) if is_sole else super().scaled(var, scale)

    def scaled_weights(self, op: Product, weight: Var, scale: Array) -> Var | None:
        if self.producer(weight, QnnDequantize):
            return self._dequantized(weight, scale)
        if not self.sources(weight):
            reason = f"no scale is folded into {op.name}: its weights are no constants (--params)"
            self._context.explain(self.span, reason)
        return super().scaled_weights(op, weight, scale)

    def _dequantized(self, var: Var, scale: Array) -> Var | None:
        """Other tools take only positive scales, and those along one axis."""
        found = self.producer(var, QnnDequantize)
        assert found
        op, (codes, own, zero) = found
        axis = int(np.argmax(scale.shape)) if are_single(own, zero) and scale.size > 1 else op.axis
        scales = self.known(own) if var.tensor.dtype is DType.of(scale) is DType.FLOAT32 else None
        if scales is None or not _lies_along(scale, axis) or not (scale > 0).all():
            return None
        scales = _times(scales, scale.reshape(-1 if scale.size > 1 else ()))
        if scales is None or (scales < np.finfo("float32").tiny).any():
            return None
        return self.in_place_of(var, op.replace(axis=axis), codes, self.constant(scales), zero)


def _is_wide(type: TensorType) -> bool:
    return type.dtype in (DType.FLOAT32, DType.FLOAT64)


def _is_moderate(scale: Array) -> bool:
    magnitude = np.abs(scale)
    return bool(
        scale.size and ((magnitude >= _SMALLEST_SCALE) & (magnitude <= _LARGEST_SCALE)).all()
    )


def _times(values: Array, scale: Array) -> Array | None:
    with np.errstate(all="ignore"):
        scaled = np.asarray(values * scale)
    return scaled if np.isfinite(scaled).all() else None


def _lies_along(scale: Array, axis: int) -> bool:
    return scale.size == 1 or scale.shape[axis] == scale.size


def _laid(scale: Array, axis: int, rank: int) -> Array:
    return scale.reshape([-1 if other == axis % rank else 1 for other in range(rank)])


def _is_plain_convolution(op: Op) -> bool:
    is_conv = isinstance(op, Conv) and not any(layout.is_split for layout in op.layouts())
    return is_conv and not isinstance(op, Repacked)


def _output_axes(op: Any, rank: int) -> tuple[int, int] | None:
    """The axis of the output channels in the result, and in the weights."""
    if isinstance(op, ByMatrix):
        return rank - 1, 0 if op.transposes()[1] else 1
    if _is_plain_convolution(op):
        _, kernel, out = op.layouts()
        return out.permutation[1], kernel.permutation[0]
    return None


def _over_inputs(op: Any, scale: Array, weight: TensorType) -> Array | None:
    """A scale of the data's channels, laid out to broadcast against the weights."""
    if isinstance(op, ByMatrix):
        fits = weight.is_static and _lies_along(scale, -2 if op.transposes()[0] else -1)
        return _laid(scale, int(op.transposes()[1]), 2) if fits else None
    if not (_is_plain_convolution(op) and weight.is_static):
        return None
    layout, kernel, _ = op.layouts()
    if scale.size == 1 or not _lies_along(scale, layout.permutation[1]):
        return scale if scale.size == 1 else None
    outputs = weight.sizes[kernel.permutation[0]]
    matrix = np.repeat(scale.reshape(op.groups, -1), outputs // op.groups, axis=0)
    matrix = matrix[:1] if op.groups == 1 else matrix
    return matrix.reshape(*matrix.shape, *(1,) * op.spatial).transpose(kernel.inverse)
