"""Whether one operator is narrowed."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from relaylite.ir.dtypes import DType
from relaylite.ir.nodes import Alias, Apply, Constant, Expr, Program, Project, Tuple, Var
from relaylite.ir.operator import Op, Precision
from relaylite.ir.traversal import all_bindings
from relaylite.ops.binary import Multiply
from relaylite.ops.normalization import Norm

# The least normal and the greatest finite magnitude.
_RANGES = {
    DType.FLOAT16: (2.0**-14, 65504.0),
    DType.BFLOAT16: (2.0**-126, (2 - 2.0**-7) * 2.0**127),
}


class Candidate(NamedTuple):
    """A tensor that was float32 or float64, and that its operator would take narrow."""

    is_narrow: bool
    value: Any  # its array, if it is computed from constants alone
    type_only: bool


@dataclass(frozen=True)
class Policy:
    dtype: DType
    keep: frozenset[str]

    def why_wide(self, op: Op, operands: Sequence[Candidate]) -> str | None:
        if op.name in self.keep:
            return "it is listed in keep"
        if op.precision is Precision.NEVER:
            return "it needs the range or the precision"
        follows = op.precision is Precision.FOLLOW
        if follows and not any(operand.is_narrow for operand in operands):
            return f"no operand is {self.dtype}"
        wide = [operand for operand in operands if not (operand.is_narrow or operand.type_only)]
        for operand in wide:
            if operand.value is not None and (problem := self._misfit(operand.value)):
                return f"a constant operand {problem}"
        if follows and any(operand.value is None for operand in wide):
            return "another operand is wide"
        return self._attribute_misfit(op) if follows else None

    def _attribute_misfit(self, op: Op) -> str | None:
        """Bounds and fill values end up in the result. A norm's epsilon is added in float32."""
        for name, value in () if isinstance(op, Norm) else op.attributes():
            if isinstance(value, float) and (problem := self._misfit(np.array(value))):
                return f"its attribute {name} {problem}"
        return None

    def _misfit(self, array: Any) -> str | None:
        """Infinities and NaN are the same in every dtype, so only finite elements count."""
        peak = float(np.max(np.abs(array), initial=0, where=np.isfinite(array)))
        least, greatest = _RANGES[self.dtype]
        if peak > greatest:
            return f"reaches {peak:g}, which overflows {self.dtype}"
        if 0 < peak < least:
            return f"is at most {peak:g}, below the normal numbers of {self.dtype}"
        return None


def squares_for_statistics(program: Program, entry: str) -> set[Var]:
    """The squares that may reach an operator that is never narrow, such as a mean.

    A value that leaves through a call, a branch or a reference may reach anything.
    """
    bindings = list(all_bindings(program))
    definitions = {binding.var: binding.expr for binding in bindings}
    pending = [f.body.result for name, f in program.functions.items() if name != entry]
    for expr in definitions.values():
        pending += [block.result for block in expr.blocks]
        if _needs_range(expr):
            pending += expr.operands
    reached = set[Var]()
    while pending:
        if (var := pending.pop()) not in reached and var in definitions:
            reached.add(var)
            expr = definitions[var]
            if not (isinstance(expr, Apply) and expr.op.precision is Precision.ALWAYS):
                pending += expr.operands
    return {var for var in reached if _is_square(definitions[var], definitions)}


def _needs_range(expr: Expr) -> bool:
    if isinstance(expr, Apply):
        return expr.op.precision is Precision.NEVER
    return not isinstance(expr, Tuple | Project | Alias)


def _is_square(expr: Expr, definitions: Mapping[Var, Expr]) -> bool:
    if not (isinstance(expr, Apply) and isinstance(expr.op, Multiply)):
        return False
    first, second = [definitions.get(arg) for arg in expr.args]
    if not (isinstance(first, Apply) and isinstance(second, Apply)):
        return expr.args[0] is expr.args[1]
    # It may be written out twice, as in (x - 1f) * (x - 1f).
    return first.op == second.op and all(
        a is b or all(isinstance(definitions.get(var), Constant) for var in (a, b))
        for a, b in zip(first.args, second.args)
    )
