"""Groups: a fused function at its call, or one binding that was left unfused."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from relaylite.errors import Span
from relaylite.ir.nodes import Apply, Binding, Call, Function, Var, Vars
from relaylite.ir.types import UNKNOWN, Type
from relaylite.planning.maps import values_read
from relaylite.planning.target import Choice


@dataclass(eq=False)
class Group:
    """`var` is `result`, computed by `bindings` with `args` for `params`."""

    var: Var
    args: Vars
    params: Vars
    bindings: Sequence[Binding]
    result: Var
    result_type: Type = UNKNOWN
    # Made before kernels are compiled, unless the group was to be worked out while planning.
    choices: Sequence[Choice] | None = None

    @classmethod
    def of_call(cls, var: Var, call: Call, function: Function) -> "Group":
        body = function.body
        return cls(var, call.args, body.params, body.bindings, body.result, function.result_type)

    @classmethod
    def of_binding(cls, binding: Binding) -> "Group":
        operands = binding.expr.operands
        return cls(binding.var, operands, operands, [binding], binding.var)

    @cached_property
    def calls(self) -> list[tuple[Binding, Apply]]:
        return [(b, b.expr) for b in self.bindings if isinstance(b.expr, Apply)]

    def outer(self, variables: Sequence[Var]) -> list[Var]:
        """The variables, with its arguments in place of its parameters."""
        given = dict(zip(self.params, self.args)) if variables else {}
        return [given.get(var, var) for var in variables]

    @property
    def sole_call(self) -> Apply | None:
        """The call that is all of the group, over variables from outside it and constants."""
        if len(self.calls) != 1 or self.calls[0][0].var is not self.result:
            return None
        call = self.calls[0][1]
        return Apply(call.op, tuple(self.outer(call.args)))

    def reads(self) -> list[Var]:
        """The arguments of which more than the type matters."""
        read = {self.result, *(var for binding in self.bindings for var in values_read(binding))}
        return [arg for arg, param in zip(self.args, self.params) if param in read]

    def host_operands(self) -> list[Var]:
        return self.outer([call.args[i] for _, call in self.calls for i in call.op.host_operands])

    @property
    def name(self) -> str:
        return "+".join(call.op.name for _, call in self.calls)

    @cached_property
    def span(self) -> Span | None:
        """That of its heaviest operator."""
        heaviest = max(self.calls, key=lambda pair: pair[1].op.fusion, default=None)
        return heaviest[0].span if heaviest else None
