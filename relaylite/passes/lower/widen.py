"""The CPU's hand-written kernels compute in float32, as half-precision operators are defined to."""

from relaylite.ir.dtypes import DType
from relaylite.ir.nodes import Program, Var, Vars
from relaylite.ir.operator import Op
from relaylite.ir.types import TensorType
from relaylite.ops.activations import Exponential
from relaylite.ops.attention import Attention
from relaylite.ops.convolution import Convolution
from relaylite.ops.matmul import BatchMatmul, ByMatrix
from relaylite.ops.normalization import LayerNorm
from relaylite.ops.pooling import WindowPool
from relaylite.passes.base import Context, register
from relaylite.passes.lower.patterns import Lowering


@register("lower.widen")
def lower_widen(program: Program, context: Context) -> Program:
    """Run half-precision products, pools and softmax in float32, between casts that then fuse."""
    return _Widener().run(program)


class _Widener(Lowering):
    def lower(self, op: Op, args: Vars, result: TensorType) -> Var | None:
        is_product = isinstance(op, Attention | BatchMatmul | ByMatrix | Convolution)
        if not (is_product or isinstance(op, Exponential | LayerNorm | WindowPool)):
            return None
        dtypes = [var.tensor.dtype for var in args]
        if not any(dtype.is_half for dtype in dtypes) or result.dtype.widened is not DType.FLOAT32:
            return None
        if result.dtype not in (dtypes[0], DType.FLOAT32):
            return None  # the operands are rounded to the other half dtype first
        wide = [self.cast(arg, DType.FLOAT32) for arg in args]
        return self.cast(
            self.apply(op.replace(out_dtype=None) if is_product else op, *wide), result.dtype
        )
