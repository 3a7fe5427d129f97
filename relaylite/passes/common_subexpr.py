"""Computing each value once."""

from collections.abc import Hashable

from relaylite.checker.devices import names_devices
from relaylite.ir.nodes import (
    Apply,
    Binding,
    Block,
    Call,
    Constant,
    Construct,
    Global,
    Program,
    Project,
    RefNew,
    RefRead,
    RefWrite,
    Tuple,
    Var,
)
from relaylite.ir.types import Type
from relaylite.ops.annotations import Annotation
from relaylite.ops.foreign import Foreign
from relaylite.passes.base import Context, register
from relaylite.passes.effects import effectful
from relaylite.passes.sweep import Sweep

# Larger constants are weights, which are seldom equal and slow to compare.
_MAX_COMPARED_BYTES = 1024


@register("eliminate-common-subexpr", "EliminateCommonSubexpr")
def eliminate_common_subexpr(program: Program, context: Context) -> Program:
    """Merge equal operators, calls and small constants that have no effect."""
    return _Merger(program).run(program)


class _Merger(Sweep):
    def __init__(self, program: Program) -> None:
        super().__init__()
        self._stateful = effectful(program, (RefNew, RefRead, RefWrite))
        self._has_devices = names_devices(program)
        self._seen: dict[Hashable, Var] = {}

    def typed_block(self, block: Block, declared: Type) -> Block:
        visible = len(self._seen)
        rewritten = super().typed_block(block, declared)
        while len(self._seen) > visible:
            self._seen.popitem()
        return rewritten

    def rewrite(self, binding: Binding) -> Var | None:
        if (key := self._key(binding)) is None:
            return None
        first = self._seen.setdefault(key, binding.var)
        return None if first is binding.var else first

    def _key(self, binding: Binding) -> Hashable:
        """What two bindings of one value have in common; None for one that stands for itself."""
        expr = binding.expr
        if binding.var in self._stateful or (
            self._has_devices and not _lives_with_operands(binding)
        ):
            return None
        match expr:
            case Apply() if not isinstance(expr.op, Annotation | Foreign):
                return expr.op, expr.args
            case Constant(value=value) if value.nbytes <= _MAX_COMPARED_BYTES:
                return value.dtype, value.shape, value.tobytes()  # bytes tell 0 from -0
            case Project():
                return expr.value, expr.index
            case Tuple():
                return Tuple, expr.args
            case Global():
                return expr.name
            case Construct():
                return expr.name, expr.args, binding.var.type
            case Call():
                return Call, expr.operands, binding.var.type
        return None


def _lives_with_operands(binding: Binding) -> bool:
    """Whether the operands decide its device. If its users do, two copies may be needed."""
    expr = binding.expr
    if isinstance(expr, Apply):
        return len(expr.args) > len({*expr.op.host_operands, *expr.op.type_only_operands})
    return isinstance(expr, Project | Tuple) and bool(expr.operands)
