"""Maps: fused elementwise operators, and their statements in the C that CUDA also reads."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from numpy.typing import NDArray

from relaylite.ir.dtypes import DType
from relaylite.ir.nodes import Apply, Binding, Var
from relaylite.ir.operator import Movement
from relaylite.ir.scalar import CScalar, c_literal, c_type
from relaylite.ir.types import TensorType
from relaylite.ops.reductions import Reduction

_CALLED = re.compile(r"\b([a-z]\w*)\(")


def call_of(binding: Binding) -> Apply:
    assert isinstance(binding.expr, Apply)
    return binding.expr


def values_read(binding: Binding) -> list[Var]:
    """The operands of which more than the type matters."""
    expr = binding.expr
    ignored = expr.op.type_only_operands if isinstance(expr, Apply) else ()
    return [operand for index, operand in enumerate(expr.operands) if index not in ignored]


def is_reshape(binding: Binding) -> bool:
    expr = binding.expr
    reshapes = isinstance(expr, Apply) and expr.op.movement is Movement.RESHAPE
    return reshapes and isinstance(binding.var.type, TensorType)


def _expression(binding: Binding, names: Sequence[str]) -> str | None:
    call = call_of(binding)
    dtypes = tuple(arg.tensor.dtype for arg in call.args)
    return call.op.scalar(CScalar(dtypes, binding.var.tensor.dtype), *names)


def is_elementwise(binding: Binding) -> bool:
    """Whether the binding has a scalar expression."""
    expr = binding.expr
    if not isinstance(expr, Apply):
        return False
    if not all(isinstance(var.type, TensorType) for var in (binding.var, *expr.args)):
        return False
    return _expression(binding, ["x"] * len(expr.args)) is not None


def _calls_a_function(binding: Binding) -> bool:
    return bool(_CALLED.search(_expression(binding, ["x"] * len(binding.expr.operands)) or ""))


def converted(expression: str, dtype: DType) -> str:
    """An expression as a local of that dtype holds it. Half precision rounds at every step."""
    if dtype is DType.BOOL:
        return f"({expression}) != 0"
    return f"rl_to_{dtype}({expression})" if dtype.is_half else f"({c_type(dtype)})({expression})"


def total_dtype(op: Reduction, dtype: DType) -> DType:
    """What a reduction accumulates in: float sums in float64, so that long ones stay accurate."""
    return DType.FLOAT64 if dtype.is_float and op.combine.symbol == "+" else dtype.widened


class Leaf(NamedTuple):
    """A tensor that a map reads. Broadcast to the shape of `frame`, it is in the map's order."""

    var: Var
    frame: Var


class Map:
    """Elementwise operators and reshapes that give `root`, one position at a time.

    Reshapes keep the order of elements, so they only change the shape that leaves are broadcast
    to. With no bindings the root is the one leaf.
    """

    def __init__(
        self, bindings: Sequence[Binding], root: Var, scalars: Mapping[Var, NDArray[Any]]
    ) -> None:
        self.bindings, self.root, self.scalars = bindings, root, scalars
        self._frames = {root: root}
        inner = {binding.var for binding in bindings}
        leaves = {} if bindings else {Leaf(root, root): None}
        for binding in reversed(bindings):
            for operand in reversed(values_read(binding)):
                if operand in inner:
                    self._frames[operand] = self._frame_of(operand, binding)
                elif operand not in scalars:
                    leaves[Leaf(operand, self._frame_of(operand, binding))] = None
        self.leaves = list(reversed(leaves))

    def _frame_of(self, operand: Var, reader: Binding) -> Var:
        return operand if is_reshape(reader) else self._frames[reader.var]

    @property
    def is_light(self) -> bool:
        """Whether it does so little for each leaf that memory, not arithmetic, sets its pace."""
        work = [b for b in self.bindings if not is_reshape(b)]
        return 0 < len(work) <= 3 * len(self.leaves) and not any(map(_calls_a_function, work))

    def statements(self) -> tuple[list[str], str]:
        """C statements over the locals x0, x1, ... (one for each leaf), and the root's local."""
        inputs = {leaf: f"x{index}" for index, leaf in enumerate(self.leaves)}
        names: dict[Var, str] = {}
        lines: list[str] = []

        def local(operand: Var, reader: Binding) -> str:
            if operand in self.scalars:
                return c_literal(self.scalars[operand].item(), operand.tensor.dtype)
            return names.get(operand) or inputs[Leaf(operand, self._frame_of(operand, reader))]

        for binding in self.bindings:
            read, call = values_read(binding), call_of(binding)
            operands = [local(arg, binding) if arg in read else "0" for arg in call.args]
            if is_reshape(binding):
                names[binding.var] = operands[0]
                continue
            dtype, expression = binding.var.tensor.dtype, _expression(binding, operands)
            assert expression is not None
            names[binding.var] = name = f"t{len(lines)}"
            statement = f"const {c_type(dtype)} {name} = {converted(expression, dtype)};"
            lines.append(f"{statement} /* {call.op.name} */")
        return lines, names.get(self.root, "x0")
