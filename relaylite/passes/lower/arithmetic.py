"""Spelling operators that the target has no kernel for in those that it has."""

from relaylite.ir.decomposition import has_decomposition
from relaylite.ir.dtypes import DType
from relaylite.ir.nodes import Apply, Binding, Program, Var
from relaylite.ir.refinement import says_more
from relaylite.ops.pooling import WindowPool
from relaylite.passes.base import Context, register
from relaylite.passes.lower.patterns import Lowering

_SEPARATION_GAIN = 2  # in taps; less would not pay for a second pass over memory


@register("lower.arithmetic")
def lower_arithmetic(program: Program, context: Context) -> Program:
    """Decompose the operators that have no kernel, and separate large pools."""
    return _Speller(context).run(program)


class _Speller(Lowering):
    def __init__(self, context: Context) -> None:
        super().__init__()
        self._context = context

    def lower_call(self, binding: Binding, call: Apply) -> Var | None:
        op, type = call.op, binding.var.type
        if isinstance(op, WindowPool) and op.spatial == 2:
            is_float32 = binding.var.tensor.dtype is DType.FLOAT32
            return self._separated(op, call.args[0]) if is_float32 else None
        if not has_decomposition(op) or self._context.has_kernel(binding):
            return None
        value = self.decomposed(call)
        # The steps may know other sizes than the operator's own type rule, which its users go by.
        if value and (says_more(value.type, type) or says_more(type, value.type)):
            return self.annotated("decomposed", value, type)
        return value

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
