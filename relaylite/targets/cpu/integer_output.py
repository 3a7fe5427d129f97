"""What was fused onto the result of an integer kernel: the `Finish` of integer_output.h."""

from relaylite.ir.nodes import Binding, Var
from relaylite.ir.types import is_number
from relaylite.ops.binary import Add
from relaylite.ops.lowered_integers import BYTES, Requantize, Requantizing
from relaylite.planning.draft import Draft
from relaylite.planning.maps import Map, call_of, is_reshape
from relaylite.planning.views import View
from relaylite.targets.cpu import fields
from relaylite.targets.cpu.output import AsMatrices, Epilogue
from relaylite.targets.cpu.weights import aligned_copy

_GREATEST_FINE_SHIFT = -2
_ROUNDINGS = {"UPWARD": fields.UP, "TONEAREST": fields.AWAY, "TFLITE": fields.TWICE}


class PoolEpilogue(Epilogue):
    """Leaves all arithmetic to the tail."""

    def absorb(self, binding: Binding, map: Map) -> bool:
        return is_reshape(binding)


class SumsEpilogue(Epilogue):
    """Addends, and then a requantization to bytes with factors for each column or for all."""

    requantizing: Binding | None = None

    def absorb(self, binding: Binding, map: Map) -> bool:
        if self.requantizing or is_reshape(binding):
            return is_reshape(binding)
        call = call_of(binding)
        if isinstance(call.op, Add):  # a product may need an addend of its own
            has_room = len(self.in_registers.terms) < fields.MAX_ADDENDS - 1
            return has_room and self.in_registers.absorb(binding, self.reached, map)
        if not isinstance(call.op, Requantizing) or call.op.dtype not in BYTES:
            return False
        inner, (data, *factors) = {other.var for other in map.bindings}, call.args
        if data is self.reached and all(f not in inner and self._is_by_column(f) for f in factors):
            self.requantizing = binding
        return self.requantizing is not None

    def _is_by_column(self, factor: Var) -> bool:
        *leading, length = factor.tensor.shape or (1,)
        columns = {var.tensor.shape[-1:] for var in (self.anchor, self.reached)}
        fits = length == 1 or (is_number(length) and columns == {(length,)})
        return fits and all(size == 1 for size in leading)

    def requantization(self, draft: Draft, matrices: AsMatrices) -> fields.Requantization | None:
        if self.requantizing is None:
            return None
        op, (_, *factors) = (call := call_of(self.requantizing)).op, call.args
        assert isinstance(op, Requantizing)
        shape = draft.tensor(self.anchor).sizes
        vectors = [_vector(draft, draft.view(factor), shape[-1]) for factor in factors]
        spread = [matrices(vector.broadcast_to(shape)) for vector in vectors]
        rounding, is_fine = fields.EVEN, False
        if isinstance(op, Requantize):
            rounding, shifts = _ROUNDINGS[op.rounding], draft.view(factors[1])
            is_fine = shifts.is_constant and bool(shifts.constant().max() <= _GREATEST_FINE_SHIFT)
        return fields.Requantization(
            spread[0], spread[-1], rounding, is_fine, op.zero, op.low, op.high
        )


def _vector(draft: Draft, factor: View, length: int) -> View:
    """With an element in memory for each column."""
    vector = draft.reshaped(factor, (factor.size,)).broadcast_to((length,))
    return vector.packed("vector", aligned_copy) if vector.is_constant else draft.contiguous(vector)
