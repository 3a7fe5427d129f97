"""The evaluator: one loop over bindings, with an explicit stack and tail calls.

It runs operators one by one, and so is the reference for every other way of running them. The
planned runtime uses it too, for what is left between segments.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

from relaylite.errors import Error, Span
from relaylite.interpreter.operators import OperatorCall
from relaylite.interpreter.values import Cell, Closure, Data, matches
from relaylite.ir import nodes
from relaylite.ir.nodes import Binding, Block, Program, Var, Vars
from relaylite.ir.traversal import free_vars, uses
from relaylite.ir.types import Type
from relaylite.limits import MAX_CALL_DEPTH
from relaylite.values.session import Session
from relaylite.values.sizes import size_mismatch
from relaylite.values.spaces import Space, to_host

Env: TypeAlias = dict[Var, Any]
# Types that the current frame's result has to have. Tail calls add to them, and never repeat one.
Promises: TypeAlias = dict[Type, Span | None]
Action: TypeAlias = Callable[[Session, Sequence[Any]], Any]


class _Instruction(NamedTuple):
    binding: Binding
    inputs: Vars  # its operands, then what it captures
    action: Action | None  # None where it enters another block
    last_uses: Vars


class Machine:
    """Runs the functions of one checked program. Calls share nothing that changes."""

    def __init__(
        self,
        program: Program,
        space_of: Callable[[Var], Space],
        *,
        check_sizes: bool,
        special: Callable[[Binding], Action | None] = lambda _: None,
    ) -> None:
        """`special` gives the action for a binding that is to be run in another way."""
        self._special = special
        self._space_of, self._check_sizes = space_of, check_sizes
        self._globals = {name: Closure(f, {}) for name, f in program.functions.items()}
        self._code: dict[Block, list[_Instruction]] = {}

    def call(self, name: str, args: Sequence[Any], session: Session) -> Any:
        promises: Promises = {}
        block, env = self._enter_function(self._globals[name], args, promises, None)
        code, position = self._code_of(block), 0
        stack: list[tuple[Block, int, Env, Promises]] = []
        while True:
            if position == len(code):
                value = env[block.result]
                for promised, span in promises.items():
                    _require_sizes(value, promised, "the result", span)
                if not stack:
                    return value
                block, position, env, promises = stack.pop()
                code = self._code_of(block)
                self._bind(code[position].binding, value, env)
                position += 1
                continue
            binding, inputs, action, last_uses = code[position]
            operands = [env[var] for var in inputs]
            for var in last_uses:
                del env[var]
            if action is not None:
                self._bind(binding, action(session, operands), env)
                position += 1
                continue
            if position + 1 < len(code) or binding.var is not block.result:
                if len(stack) >= MAX_CALL_DEPTH:
                    problem = f"calls nest more than {MAX_CALL_DEPTH:,} deep"
                    raise Error(f"{problem}; does the recursion ever end?", binding.span)
                stack.append((block, position, env, promises))
                promises = {}
            elif self._check_sizes:
                promises[binding.var.type] = binding.span
            block, env = self._enter(binding, inputs, operands, promises)
            code, position = self._code_of(block), 0

    def _bind(self, binding: Binding, value: Any, env: Env) -> None:
        var = binding.var
        if self._check_sizes:
            _require_sizes(value, var.type, var.name and f"%{var.name}", binding.span)
        env[var] = value

    def _enter(
        self, binding: Binding, inputs: Vars, operands: list[Any], promises: Promises
    ) -> tuple[Block, Env]:
        """The block that a call, an `if` or a `match` goes on with, and its variables."""
        expr = binding.expr
        if isinstance(expr, nodes.Call):
            return self._enter_function(operands[0], operands[1:], promises, binding.span)
        if isinstance(expr, nodes.If):
            block, captures = expr.then if to_host(operands[0]) else expr.otherwise, list[Any]()
        else:
            assert isinstance(expr, nodes.Match)
            block, captures = _choose_arm(expr, operands[0], binding.span)
        outer = dict(zip(inputs, operands))
        env = {var: outer[var] for var in free_vars(block)}
        return block, self._with_params(block, captures, env, binding.span)

    def _enter_function(
        self, closure: Closure, args: Sequence[Any], promises: Promises, span: Span | None
    ) -> tuple[Block, Env]:
        function, env = closure.function, dict(closure.captured)
        if closure.itself is not None:
            env[closure.itself] = closure
        if self._check_sizes:
            promises[function.result_type] = function.span or span
        return function.body, self._with_params(function.body, args, env, span)

    def _with_params(self, block: Block, values: Sequence[Any], env: Env, span: Span | None) -> Env:
        if self._check_sizes:
            names: dict[str, int] = {}
            for param, value in zip(block.params, values):
                if problem := size_mismatch(value, param.type, names):
                    raise Error(f"the value for %{param.name}: {problem}", span or param.span)
        env.update(zip(block.params, values))
        return env

    def _code_of(self, block: Block) -> list[_Instruction]:
        if (code := self._code.get(block)) is None:
            code, needed = [], {block.result}
            for binding in reversed(block.bindings):
                inputs = uses(binding)
                last_uses = tuple(set(inputs) - needed)
                code.append(_Instruction(binding, inputs, self._action(binding, inputs), last_uses))
                needed.update(inputs)
            code.reverse()
            self._code[block] = code
        return code

    def _action(self, binding: Binding, inputs: Vars) -> Action | None:
        if action := self._special(binding):
            return action
        match expr := binding.expr:
            case nodes.Apply():
                return OperatorCall(expr.op, self._space_of(binding.var), binding.span).run
            case nodes.Constant():
                tensor = self._space_of(binding.var).keep(expr.value)
                return lambda *_: tensor
            case nodes.Global():
                closure = self._globals[expr.name]
                return lambda *_: closure
            case nodes.Function():
                return lambda _, values: Closure(expr, dict(zip(inputs, values)), binding.var)
            case nodes.Construct():
                return lambda _, values: Data(expr.name, tuple(values))
            case nodes.Project():
                return lambda _, values: values[0][expr.index]
            case nodes.Call() | nodes.If() | nodes.Match():
                return None
        return _PLAIN_ACTIONS[type(expr)]


def _write(_: Session, values: Sequence[Any]) -> tuple[()]:
    values[0].value = values[1]
    return ()


_PLAIN_ACTIONS: dict[type, Action] = {
    nodes.Tuple: lambda _, values: tuple(values),
    nodes.Alias: lambda _, values: values[0],
    nodes.RefNew: lambda _, values: Cell(values[0]),
    nodes.RefRead: lambda _, values: values[0].value,
    nodes.RefWrite: _write,
}


def _require_sizes(value: Any, type: Type, what: str | None, span: Span | None) -> None:
    if problem := size_mismatch(value, type):
        raise Error(f"{what or 'this value'}: {problem}", span)


def _choose_arm(match: nodes.Match, value: Any, span: Span | None) -> tuple[Block, list[Any]]:
    for pattern, arm in zip(match.patterns, match.arms):
        captures: list[Any] = []
        if matches(pattern, value, captures):
            return arm, captures
    found = value.constructor if isinstance(value, Data) else "tuple"
    raise Error(f"no arm of this match fits the value, a {found}", span)
