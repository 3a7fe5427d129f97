"""Spelling operators in the elementwise ones and the reductions that have generated code."""

import numpy as np

from relaylite.ir.dtypes import DType
from relaylite.ir.nodes import Program, Var, Vars
from relaylite.ir.operator import Op
from relaylite.ir.types import TensorType
from relaylite.ops.activations import BiasAdd, Prelu
from relaylite.ops.binary import Add, Greater, Multiply, Subtract, Where
from relaylite.ops.lowered import NonEmpty
from relaylite.ops.pooling import BinPool, WindowPool
from relaylite.ops.reductions import Max, Mean, Variance
from relaylite.passes.base import Context, register
from relaylite.passes.lower.patterns import Lowering

_SEPARATION_GAIN = 2  # in taps; less would not pay for a second pass over memory


@register("lower.arithmetic")
def lower_arithmetic(program: Program, context: Context) -> Program:
    """Write bias_add, prelu, variance and large pools in simpler operators."""
    return _Speller().run(program)


class _Speller(Lowering):
    def lower(self, op: Op, args: Vars, result: TensorType) -> Var | None:
        match op:
            case BiasAdd() | Prelu() if _has_fixed_length(op.axis, *args):
                vector = self.along(args[1], op.axis, result.rank)
                if isinstance(op, BiasAdd):
                    return self.apply(Add(), args[0], vector)
                positive = self.apply(
                    Greater(), args[0], self.constant(np.zeros((), result.dtype.numpy))
                )
                return self.apply(
                    Where(), positive, args[0], self.apply(Multiply(), args[0], vector)
                )
            case Variance() if (
                result.dtype.is_float and not op.unbiased and self._is_mean(op, *args)
            ):
                wide = [self.cast(arg, result.dtype.widened) for arg in args]
                gap = self.apply(Subtract(), *wide)
                mean = Mean(axis=op.axis, keepdims=op.keepdims, exclude=op.exclude)
                return self.cast(self.apply(mean, self.apply(Multiply(), gap, gap)), result.dtype)
            case BinPool() if result.dtype.is_float:
                return self._global_pool(op, args[0], result)
            case WindowPool() if result.dtype is DType.FLOAT32 and op.spatial == 2:
                return self._separated(op, args[0])
        return None

    def _separated(self, op: WindowPool, data: Var) -> Var | None:
        """Large windows that overlap, as a pool down the columns and one along the lines."""
        (height, width), (y, x) = op.window(), op.slides()
        if height * width < _SEPARATION_GAIN * (height * x.stride + width):
            return None
        down = op.replace(
            pool_size=(height, 1),
            strides=(y.stride, 1),
            padding=(y.begin, 0, y.end, 0),
            out_layout="",
        )
        along = op.replace(
            pool_size=(1, width), strides=(1, x.stride), padding=(0, x.begin, 0, x.end)
        )
        return self.apply(along, self.apply(down, data))

    def _is_mean(self, op: Variance, data: Var, mean: Var) -> bool:
        """Whether `mean` surely has the shape that `variance` checks it to have."""
        found, rank = self.producer(mean, Mean), data.tensor.rank
        if found and found[1][0] is data and found[0].axes(rank) == op.axes(rank):
            return True
        return data.tensor.is_static and mean.tensor.is_static

    def _global_pool(self, op: BinPool, data: Var, result: TensorType) -> Var | None:
        layout, out_layout = op.layouts()
        axes = tuple(sorted(layout.permutation[2:]))
        if layout != out_layout or layout.is_split or any(result.shape[axis] != 1 for axis in axes):
            return None
        if any(data.tensor.shape[axis] == 0 for axis in axes):
            return None
        if not all(isinstance(data.tensor.shape[axis], int) for axis in axes):
            data = self.apply(NonEmpty(axis=axes), data)
        return self.apply((Mean if op.averages else Max)(axis=axes, keepdims=True), data)


def _has_fixed_length(axis: int, data: Var, vector: Var) -> bool:
    """Otherwise the length is checked at run time, where arithmetic would broadcast a 1."""
    return isinstance(data.tensor.shape[axis], int) and bool(vector.tensor.nbytes)
