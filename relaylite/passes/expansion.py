"""Putting instances of templates in the place of calls."""

from collections.abc import Iterable
from dataclasses import replace

from relaylite.checker.check import check_program
from relaylite.checker.instances import Instance, instance_of
from relaylite.errors import Error
from relaylite.ir.names import Names
from relaylite.ir.nodes import Alias, Apply, Binding, Block, Function, Global, Program, Var, Vars
from relaylite.ir.operator import OperandError
from relaylite.ir.refinement import says_more
from relaylite.ir.rewrite import Rewriter, clone
from relaylite.ir.traversal import all_operators, walk
from relaylite.ops.foreign import Defined


def expanded(program: Program) -> Program:
    """The program without operators that are written in Relay. Its variables stay the same."""
    ops = all_operators(program)
    return _Expander().run(program) if any(isinstance(op, Defined) for op in ops) else program


class Instancing(Rewriter):
    """Rewriter that writes instances. The functions that those call join the program."""

    def run(self, program: Program) -> Program:
        self._names, self._types = Names(program.functions), dict(program.types)
        self._helper_names: dict[Function, dict[str, str]] = {}  # for each instance
        self._helpers: list[tuple[str, Function]] = []
        functions = dict(super().run(program).functions)
        for name, helper in self._helpers:  # which grows
            functions[name] = self.helper(helper)
        return replace(program, functions=functions, types=self._types)

    def helper(self, function: Function) -> Function:
        return function

    def written(self, instance: Instance, args: Vars, call: Binding) -> Block:
        """The instance over these operands, at the call's line. It ends in the call's variable."""
        function, var = instance.function, call.var
        body = self._copy(replace(function.body, params=()), instance, zip(function.params, args))
        for binding in walk(body):
            binding.span = call.span
        bindings, result = list(body.bindings), body.result
        if says_more(var.type, result.type) or says_more(result.type, var.type):
            bindings.append(Binding(result := Var("held", var.type), Alias(body.result), call.span))
        if bindings and bindings[-1].var is result and result.name is None:
            bindings[-1].var = var
        else:
            bindings.append(Binding(var, Alias(result), call.span))
        return Block((), tuple(bindings), var)

    def _copy(self, block: Block, instance: Instance, operands: Iterable[tuple[Var, Var]]) -> Block:
        """A template's values are none of the user's program."""
        names, renamed = self._names_for(instance), dict(operands)
        outer, block = set(renamed), clone(block, renamed)
        for own in renamed.keys() - outer:
            renamed[own].origins = ()
        for binding in walk(block):
            if isinstance(expr := binding.expr, Global):
                binding.expr = Global(names.get(expr.name, expr.name))
        return block

    def _names_for(self, instance: Instance) -> dict[str, str]:
        if instance.function not in self._helper_names:
            helpers = instance.helpers.functions
            names = {name: self._names.unused(name) for name in helpers}
            self._helper_names[instance.function] = names
            self._types = {**instance.helpers.types, **self._types}
            for name, helper in helpers.items():
                body = self._copy(helper.body, instance, ())
                self._helpers.append((names[name], replace(helper, body=body)))
        return self._helper_names[instance.function]


class _Expander(Instancing):
    def helper(self, function: Function) -> Function:
        return self.function(function)

    def rewrite(self, binding: Binding) -> Var | None:
        if not (isinstance(call := binding.expr, Apply) and isinstance(call.op, Defined)):
            return None
        try:
            instance = instance_of(call.op, [arg.type for arg in call.args], check_program)
        except OperandError as error:  # a pass has found sizes that the checker left open
            at_call = Error(f"{call.op.name}: {error}", binding.span)
            raise Error([*at_call.diagnostics, *error.related]) from None
        return self.splice(self.written(instance, call.args, binding))
