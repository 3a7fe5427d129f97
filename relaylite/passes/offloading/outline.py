"""What `merge-composite` and `partition` share: moving values into functions."""

import re
from collections.abc import Iterable
from dataclasses import replace

from relaylite.checker.sizes import nameless
from relaylite.errors import Error
from relaylite.ir.attributes import Attributes
from relaylite.ir.nodes import Apply, Binding, Block, Call, Expr, Function, Program, Var, Vars
from relaylite.ir.refinement import is_static
from relaylite.ir.rewrite import Rewriter, clone
from relaylite.ir.traversal import all_bindings
from relaylite.passes.base import Context
from relaylite.passes.dead_code import without_dead_code
from relaylite.passes.sweep import Sweep, pinned_values


def require_compiler(compiler: str, subject: str) -> None:
    if not re.fullmatch(r"[A-Za-z][\w-]*", compiler, re.ASCII):
        raise Error(f"{subject}: compiler: expected a name such as npu, found {compiler!r}")


class Offloader(Rewriter):
    """Rewriter of whole blocks. A subclass overrides `offload`.

    It leaves the insides of sealed functions alone, and the compiler's own patterns.
    """

    def __init__(self, program: Program, context: Context, compiler: str) -> None:
        super().__init__()
        self.program = program = without_dead_code(Sweep().run(program))
        self.context, self.compiler, self._is_sealed = context, compiler, False
        self.originals = {binding.var: binding for binding in all_bindings(program)}
        self.pinned = pinned_values(program)

    def offload(self, block: Block) -> None:
        """Emit what stands for a block's bindings."""
        raise NotImplementedError

    def is_own(self, name: object) -> bool:
        return isinstance(name, str) and name.startswith(f"{self.compiler}.")

    def functions(self) -> dict[str, Function]:
        functions = dict(self.program.functions)
        for name, function in functions.items():
            if not (function.is_sealed or self.is_own(name)):
                self.function_name = name
                functions[name] = self.function(function)
        return functions

    def splice(self, block: Block) -> Var:
        if self._is_sealed:
            return super().splice(block)
        self.offload(block)
        return self.replaced.get(block.result, block.result)

    def leave(self, binding: Binding) -> None:
        """Keep a binding where it is."""
        expr = binding.expr
        self._is_sealed = isinstance(expr, Function) and expr.is_sealed
        super().splice(Block((), (binding,), binding.var))
        self._is_sealed = False

    def call(self, callee: Expr, function: Function, args: Iterable[Var]) -> Var:
        self.span = function.span
        operands = tuple([self.replaced.get(arg, arg) for arg in args])
        return self.emit(Call(self.emit(callee, function.type), operands), function.result_type)


class Outline:
    """A function under construction. `inner` has what it calls each value that it has so far."""

    def __init__(self) -> None:
        self.inner: dict[Var, Var] = {}
        self.bindings: list[Binding] = []
        self.params: list[Var] = []
        self.args: list[Var] = []

    def take(self, value: Var, name: str) -> Var:
        self.params.append(Var(name, nameless(value.type)))
        self.args.append(value)
        return self.params[-1]

    def copy(self, binding: Binding, operands: Vars) -> Var:
        """A variable has a name only where its type may say more, or less, than its operands do."""
        var, expr = binding.var, binding.expr
        is_held = var.name and not all(is_static(value.type) for value in (var, *operands))
        is_held = is_held or (isinstance(expr, Apply) and expr.op.data_dependent)
        copy = Var((var.name or "sized") if is_held else None, nameless(var.type), span=var.span)
        copy.origins = var.origins if operands and var not in self.inner else ()
        if isinstance(expr, Function):
            expr, copy.type = replace(expr, body=clone(expr.body, {})), var.type
        self.bindings.append(Binding(copy, expr.rebuilt(operands, expr.blocks), binding.span))
        self.inner[var] = copy
        return copy

    def function(self, result: Var, attributes: Attributes) -> Function:
        body = Block(tuple(self.params), tuple(self.bindings), result)
        return Function(body, result.type, attributes=attributes, span=self.bindings[-1].span)
