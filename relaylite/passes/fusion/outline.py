"""Moving a group of operators into a Primitive function."""

from relaylite.checker.sizes import nameless
from relaylite.ir.nodes import Apply, Binding, Block, Call, Constant, Function, Tuple, Var
from relaylite.ir.refinement import is_static, says_more
from relaylite.passes.fusion.graph import Graph, Node, checked_type

_PRIMITIVE = (("Primitive", 1),)


def _hides_a_size(binding: Binding) -> bool:
    """Whether a let's annotation leaves open what the checker would otherwise go on to rely on."""
    var, call = binding.var, binding.expr
    if var.name is None or not isinstance(call, Apply) or is_static(var.type):
        return False
    return says_more(call.op.result_type(*[arg.type for arg in call.args]), var.type)


class Outliner:
    """Builds the function of one group."""

    def __init__(self, graph: Graph) -> None:
        self._graph, self._scalars = graph, graph.scalars
        self._inner: dict[Var, Var] = {}
        self._params: dict[Var, Var] = {}
        self._bindings: list[Binding] = []

    def outline(self, members: list[Node]) -> tuple[Binding, Binding]:
        """The function, and its call, which binds the variable of the group's last operator."""
        for node in members:
            result = self._copy(node.binding)
        last = members[-1]
        result.origins = ()  # the call has them
        if own := checked_type(last.binding, self._scalars):
            result.type = nameless(own)  # the check is left to the call's variable
        body = Block(tuple(self._params.values()), tuple(self._bindings), result)
        span = last.binding.span
        function = Function(body, result.type, attributes=_PRIMITIVE, span=span)
        callee = Var(None, function.type)
        call = Call(callee, tuple(self._params))
        return Binding(callee, function, span), Binding(last.binding.var, call, span)

    def _copy(self, binding: Binding) -> Var:
        inside = self._graph.literal_operands(binding.expr)
        operands = [
            self._literal(var) if position in inside else self._operand(var)
            for position, var in enumerate(binding.expr.operands)
        ]
        expr = binding.expr.rebuilt(tuple(operands))
        name = binding.var.name if _hides_a_size(binding) else None
        var = self._inner[binding.var] = Var(name, nameless(binding.var.type))
        if not isinstance(expr, Constant):  # every group has its own copy of a scalar
            var.origins = binding.var.origins
        self._bindings.append(Binding(var, expr, binding.span))
        return var

    def _literal(self, var: Var) -> Var:
        """A copy for one use. For any other, a constant that is no scalar stays a parameter."""
        binding = self._graph.literals[var]
        fields = tuple([self._literal(field) for field in binding.expr.operands])
        copy = Var(None, nameless(var.type))
        self._bindings.append(Binding(copy, binding.expr.rebuilt(fields), binding.span))
        return copy

    def _operand(self, var: Var) -> Var:
        if var in self._inner:
            return self._inner[var]
        if var in self._scalars:
            return self._copy(self._scalars[var])
        wire = self._graph.wiring.get(var)
        if wire and (isinstance(wire.expr, Tuple) or self._is_inside(var)):
            return self._copy(wire)
        param = Var(f"p{len(self._params)}", nameless(var.type))
        self._inner[var] = self._params[var] = param
        return param

    def _is_inside(self, projection: Var) -> bool:
        return self._graph.source[projection].joined is not None
