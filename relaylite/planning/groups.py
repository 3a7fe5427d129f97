"""Kernels: a fused function at its call, or one binding that was left unfused."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

from relaylite.errors import Span
from relaylite.ir.nodes import Apply, Binding, Call, Function, Var, Vars
from relaylite.ir.types import UNKNOWN, Type
from relaylite.planning.maps import values_read
from relaylite.planning.stages import Stage
from relaylite.runtime.backend import Launch


@dataclass(eq=False)
class Kernel:
    """`var` is `result`, computed by `bindings` with `args` for `params`."""

    var: Var
    args: Vars
    params: Vars
    bindings: Sequence[Binding]
    result: Var
    result_type: Type = UNKNOWN
    # Whether it follows from shapes and constants alone, and so is computed once for each schedule.
    is_known: bool = False
    stages: list[tuple[Stage, Launch | None]] = field(default_factory=list)

    @classmethod
    def of_call(cls, var: Var, call: Call, function: Function) -> "Kernel":
        body = function.body
        return cls(var, call.args, body.params, body.bindings, body.result, function.result_type)

    @classmethod
    def of_binding(cls, binding: Binding) -> "Kernel":
        operands = binding.expr.operands
        return cls(binding.var, operands, operands, [binding], binding.var)

    def calls(self) -> list[tuple[Binding, Apply]]:
        return [(b, b.expr) for b in self.bindings if isinstance(b.expr, Apply)]

    def reads(self) -> list[Var]:
        """The arguments of which more than the type matters."""
        read = {self.result, *(var for binding in self.bindings for var in values_read(binding))}
        return [arg for arg, param in zip(self.args, self.params) if param in read]

    @property
    def name(self) -> str:
        return "+".join(call.op.name for _, call in self.calls())

    @cached_property
    def span(self) -> Span | None:
        """That of its heaviest operator."""
        heaviest = max(self.calls(), key=lambda pair: pair[1].op.fusion, default=None)
        return heaviest[0].span if heaviest else None
