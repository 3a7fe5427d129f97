"""Operators whose sizes depend on data: they run on their own, between segments."""

from collections.abc import Sequence
from typing import Any

from relaylite.interpreter.operators import OperatorCall, failure, tensor_types
from relaylite.ir.nodes import Binding
from relaylite.ir.operator import Movement, Op, OperandError
from relaylite.ir.types import TensorType, leaves, map_leaves, type_of
from relaylite.ops.registered import Registered
from relaylite.ops.specialise import DynamicOp
from relaylite.planning.maps import call_of
from relaylite.planning.planner import fallback_note
from relaylite.values.session import KernelRecord, Session
from relaylite.values.spaces import Space, to_host


def why_unplanned(op: Op) -> str:
    """For an operator whose result has a size that no plan can work out."""
    if isinstance(op, Registered):
        return "it is a function in Python"
    return "the size of its result depends on data"


class EagerCall(OperatorCall):
    """It is skipped if its run-time attributes make it a no-op.

    The result is then its operand. That is safe because no value outside a segment is ever
    written, and results are copied on their way out unless the call made them.
    """

    def __init__(self, binding: Binding, space: Space) -> None:
        super().__init__(call_of(binding).op, space, binding.span)
        self.fallbacks = (fallback_note(binding, why_unplanned(self.op)),)

    def run(self, session: Session, operands: Sequence[Any]) -> Any:
        if not isinstance(op := self.op, DynamicOp):
            return super().run(session, operands)
        # Sizes are fetched from the device once, here.
        operands = [
            map_leaves(to_host, v) if i in op.host_operands else v for i, v in enumerate(operands)
        ]
        remaining = tuple(op.remaining(operands))
        try:
            given = [type_of(operand) for operand in operands]
            op.result_type(*given)  # `resolved` relies on the type rule
            static = op.resolved(given[0], [operands[i] for i in op.host_operands])
            types = op.remaining(given)
            result = static.result_type(*types)
            reshapes = static.movement is Movement.RESHAPE
            index = 0 if reshapes else static.identity_by_shape(*types)
            if index is None or not isinstance(result, TensorType):
                return super().run(session, operands)
            source = self.space.open(leaves(remaining)[index])
        except OperandError as error:
            raise failure(op, error, self.span) from None
        if not reshapes:
            session.stats.skipped += 1
            if session.profile is not None:
                kept, device = tensor_types([source]), self.space.device
                record = KernelRecord(op.name, self.span, device, 0, kept, kept, skipped=1)
                session.profile.append(record)
        with self.space.activate():
            return self.space.wrap(source.reshape(result.sizes))
