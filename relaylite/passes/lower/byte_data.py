"""Products by 4-bit weights on the integer instructions, where a program permits that."""

from relaylite.ir.dtypes import DType
from relaylite.ir.nodes import Program, Var, Vars
from relaylite.ir.operator import Op
from relaylite.ir.types import TensorType
from relaylite.ops.lowered_integers import FEWEST_NARROW_WEIGHTS
from relaylite.ops.packed_products import DATA_BLOCK, DenseOfBytes, QnnDenseNbits
from relaylite.passes.base import Context, register
from relaylite.passes.lower.patterns import Lowering


@register("lower.byte-data")
def lower_byte_data(program: Program, context: Context) -> Program:
    """Round the data of `qnn.dense_nbits` to 8 bits, where it has `may_quantize_data`."""
    return _ByteData().run(program)


class _ByteData(Lowering):
    def lower(self, op: Op, args: Vars, result: TensorType) -> Var | None:
        if not (isinstance(op, QnnDenseNbits) and op.may_quantize_data and op.bits == 4):
            return None
        data, codes, scales, zeros = map(self.wrap, args)
        if codes.array is None or scales.array is None or zeros.array is None:
            return None
        if op.block_of(codes.type) % DATA_BLOCK or 2 * codes.array.size < FEWEST_NARROW_WEIGHTS:
            return None
        if zeros.dtype is not DType.UINT8 or result.dtype.widened is not DType.FLOAT32:
            return None
        wide = (
            scales if scales.dtype is DType.FLOAT32 else self.literal(scales.array, DType.FLOAT32)
        )
        return self.var_of(
            self.op(DenseOfBytes, data.widened(), codes, wide, zeros).cast(data.dtype)
        )
