"""The base of operators whose attributes arrive as operands."""

from collections.abc import Sequence
from typing import Any

from relaylite.ir.operator import Array, ArrayModule, Op
from relaylite.ir.types import Type, type_of


class DynamicOp(Op):
    """It becomes a static operator once the values of its `host_operands` are known.

    The interpreter, the planned runtime and `dynamic-to-static` all go through `resolved`, so
    a subclass has no array code. Nothing fuses with it: its size is not known in time.
    """

    data_dependent = True
    widen = False

    def specialise(self, *args: Any, **kwargs: Any) -> Op:
        """The static operator over the remaining operands, or OperandError.

        It gets one NumPy array for each of `host_operands`.
        """
        raise NotImplementedError

    def resolved(self, first: Type, values: Sequence[Array]) -> Op:
        """`specialise`, checked against the type of the first operand where that matters."""
        return self.specialise(*values)

    def remaining(self, operands: Sequence[Any]) -> list[Any]:
        """Those of the operands that the static operator takes."""
        return [operand for i, operand in enumerate(operands) if i not in self.host_operands]

    def compute(self, xp: ArrayModule, *operands: Array) -> Any:
        static = self.resolved(type_of(operands[0]), [operands[i] for i in self.host_operands])
        return static.evaluate(xp, *self.remaining(operands))
