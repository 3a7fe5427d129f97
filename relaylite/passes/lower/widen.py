"""The CPU's hand-written kernels compute in float32, as half-precision operators are defined to.

Values between such kernels stay in float32 too, rounded wherever the program rounds them. Each
then has the same bits as if it had been stored narrow, and nothing is converted back and forth.
"""

import numpy as np

from relaylite.ir.dtypes import DType
from relaylite.ir.nodes import Program, Tuple, Var, Vars
from relaylite.ir.operator import Movement, Op
from relaylite.ir.types import TensorType
from relaylite.ops.activations import SoftmaxBase
from relaylite.ops.attention import Attention
from relaylite.ops.binary import Add, Divide, Multiply, Subtract
from relaylite.ops.conversion import Cast
from relaylite.ops.convolution import Convolution
from relaylite.ops.joining import Concatenate
from relaylite.ops.lowered import RoundTo
from relaylite.ops.matmul import BatchMatmul, ByMatrix
from relaylite.ops.normalization import LayerNorm
from relaylite.ops.pooling import MaxPool, WindowPool
from relaylite.ops.shapes import Transpose
from relaylite.ops.unary import Clip, Relu
from relaylite.passes.base import Context, register
from relaylite.passes.lower.patterns import Lowering

_Product = Attention | BatchMatmul | ByMatrix | Convolution


@register("lower.widen")
def lower_widen(program: Program, context: Context) -> Program:
    """Run half-precision products, pools, softmax and what links them in float32, and round."""
    return _Widener().run(program)


def _only_selects(op: Op, dtype: DType) -> bool:
    """Whether its results are among its operands and bounds, and so need no rounding."""
    if isinstance(op, Clip):
        with np.errstate(over="ignore"):
            return all(float(dtype.numpy.type(bound)) == bound for bound in op.bounds(dtype))
    moves = op.movement is Movement.RESHAPE or isinstance(op, Concatenate | Transpose)
    return moves or isinstance(op, MaxPool | Relu)


class _Widener(Lowering):
    def __init__(self) -> None:
        super().__init__()
        self._wide: dict[Var, Var] = {}  # for a narrow value, a float32 one that is equal to it

    def lower(self, op: Op, args: Vars, result: TensorType) -> Var | None:
        if isinstance(op, Cast):
            if op.dtype.is_half and args[0].tensor.dtype is DType.FLOAT32:
                self._wide[narrow := self.cast(args[0], op.dtype)] = self._rounded(
                    args[0], op.dtype
                )
                return narrow
            return self._wide.get(args[0]) if op.dtype is DType.FLOAT32 else None
        packed = self.definitions.get(args[0]) if isinstance(op, Concatenate) else None
        tensors = packed.args if isinstance(packed, Tuple) else args
        if not self._is_worth_widening(op, tensors, result.dtype):
            return None
        wide = [self._wide.get(arg) or self.cast(arg, DType.FLOAT32) for arg in tensors]
        wide_op = op.replace(out_dtype=None) if isinstance(op, _Product) else op
        value = self.apply(wide_op, self.pack(*wide)) if packed else self.apply(wide_op, *wide)
        if result.dtype.is_half and not _only_selects(op, result.dtype):
            value = self._rounded(value, result.dtype)
        self._wide[narrow := self.cast(value, result.dtype)] = value
        return narrow

    def _is_worth_widening(self, op: Op, args: Vars, dtype: DType) -> bool:
        if not isinstance(op, _Product | SoftmaxBase | LayerNorm | WindowPool):
            links = isinstance(op, Add | Subtract | Multiply | Divide | Clip)
            follows = dtype.is_half and any(arg in self._wide for arg in args)
            return follows and not op.host_operands and (links or _only_selects(op, dtype))
        dtypes = [var.tensor.dtype for var in args]
        # With a result of the other half dtype, the operands are rounded to that first.
        is_plain = dtype.widened is DType.FLOAT32 and dtype in (dtypes[0], DType.FLOAT32)
        return is_plain and any(found.is_half for found in dtypes)

    def _rounded(self, var: Var, dtype: DType) -> Var:
        return self.apply(RoundTo(dtype=dtype), var)
