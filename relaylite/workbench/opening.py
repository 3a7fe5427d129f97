"""Opening calls, so that a program is one graph whether or not it is fused or partitioned.

Unlike the `inline` pass this opens sealed functions too, and changes nothing else. The calls that
stay are those of recursive, generic and unknown functions, and those that check a size.
"""

from collections import ChainMap, Counter
from collections.abc import Container, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple, TypeAlias

from relaylite.checker.sizes import forget, names_in, rename, sizes_at_call
from relaylite.ir.names import Names
from relaylite.ir.nodes import Alias, Binding, Block, Call, Expr, Function, Global, Program, Var
from relaylite.ir.refinement import says_more
from relaylite.ir.traversal import all_bindings, callees_of, free_vars
from relaylite.ir.types import Dim
from relaylite.limits import MAX_BLOCK_DEPTH
from relaylite.passes.inline import checks_sizes

# The calls that were opened on the way to a variable, and the variable, all as they were before.
Path: TypeAlias = tuple[Var, ...]

# Functions that call each other twice double a program at each level, so the copies are limited.
_MOST_COPIED_PER_BINDING, _SPARE_BINDINGS = 16, 100_000
_MAX_NESTING = 32


class Opened(NamedTuple):
    """The entry, which nothing calls, and the functions that it still needs."""

    program: Program
    variables: Mapping[Path, Var]


def opened(program: Program, entry: str, only: Container[Path] | None = None) -> Opened:
    """With `only`, the calls at those paths alone are opened."""
    opener = _Opener(program, entry, only)
    return Opened(replace(program, functions=opener.functions()), opener.variables)


@dataclass(frozen=True)
class _Scope:
    variables: ChainMap[Var, Var]
    sizes: Mapping[str, Dim]  # what the entry calls the named sizes of the function at hand
    path: Path


class _Closure(NamedTuple):
    function: Function
    scope: _Scope
    is_recursive: bool


class _Opener:
    def __init__(self, program: Program, entry: str, only: Container[Path] | None) -> None:
        self.variables: dict[Path, Var] = {}
        self._program, self._entry, self._only = program, entry, only
        self._recursive = _recursive_functions(program)
        size = sum(1 for _ in all_bindings(program))
        self._budget = _MOST_COPIED_PER_BINDING * size + _SPARE_BINDINGS
        self._bindings: list[Binding] = []
        self._closures: dict[Var, _Closure] = {}
        self._used: set[Var] = set()
        self._depth = 0  # of the block under construction
        self._names: dict[str, str] = {}  # the global functions, and their new names
        self._pending: list[str] = []

    def functions(self) -> dict[str, Function]:
        main = self._program.function(self._entry)
        if self._entry in self._recursive:
            main = _calling(main, self._entry)
        done = {self._entry: self._function(main, _Scope(ChainMap(), {}, ()))}
        for name in self._pending:  # which grows
            function = self._program.functions[name]
            done[self._names[name]] = self._function(function, _Scope(ChainMap(), {}, ()))
        return done

    def _function(self, function: Function, outer: _Scope) -> Function:
        own = names_in([param.type for param in function.params])
        sizes = {name: dim for name, dim in outer.sizes.items() if name not in own}
        body = self._block(function.body, replace(outer, sizes=sizes))
        return replace(function, body=body, result_type=rename(function.result_type, sizes))

    def _block(self, block: Block, scope: _Scope) -> Block:
        outer, self._bindings = self._bindings, []
        self._depth += 1
        params = tuple([self._copy(param, scope) for param in block.params])
        result = self._use(self._splice(block, scope))
        # A function is copied only if something still uses it, and it can only use earlier ones.
        kept = [binding for binding in reversed(self._bindings) if self._completed(binding)]
        self._bindings, self._depth = outer, self._depth - 1
        return Block(params, tuple(reversed(kept)), result)

    def _completed(self, binding: Binding) -> bool:
        """Give a function that is used its new body or name. False for one that is not."""
        if not isinstance(expr := binding.expr, Function | Global):
            return True
        if binding.var in self._used:
            scope = self._closures[binding.var].scope
            binding.expr = (
                self._global(expr) if isinstance(expr, Global) else self._function(expr, scope)
            )
        return binding.var in self._used

    def _splice(self, block: Block, scope: _Scope) -> Var:
        self._budget -= len(block.bindings)
        for binding in block.bindings:
            expr = binding.expr
            operands = [scope.variables[var] for var in expr.operands]
            if isinstance(expr, Function | Global):
                self._define(binding, expr, scope)
            elif isinstance(expr, Call) and self._can_open(binding, operands, scope):
                self._open(binding, self._closures[operands[0]], operands[1:], scope)
            else:
                blocks = tuple([self._block(inner, scope) for inner in expr.blocks])
                self._emit(binding, expr.rebuilt(tuple(map(self._use, operands)), blocks), scope)
        return scope.variables[block.result]

    def _copy(self, var: Var, scope: _Scope) -> Var:
        copy = Var(var.name, rename(var.type, scope.sizes), var.device, var.span, var.origins)
        scope.variables[var] = self.variables[*scope.path, var] = copy
        return copy

    def _emit(self, binding: Binding, expr: Expr, scope: _Scope) -> Binding:
        self._bindings.append(copy := Binding(self._copy(binding.var, scope), expr, binding.span))
        return copy

    def _use(self, var: Var) -> Var:
        self._used.add(var)
        return var

    def _define(self, binding: Binding, expr: Function | Global, scope: _Scope) -> None:
        copy = self._emit(binding, expr, scope)
        if isinstance(expr, Function):
            self._closures[copy.var] = _Closure(expr, scope, binding.var in free_vars(expr.body))
        else:
            function, empty = self._program.functions[expr.name], _Scope(ChainMap(), {}, ())
            self._closures[copy.var] = _Closure(function, empty, expr.name in self._recursive)

    def _global(self, expr: Global) -> Global:
        name = expr.name
        if name not in self._names:
            is_taken = name == self._entry
            self._names[name] = Names(self._program.functions).unused(name) if is_taken else name
            self._pending.append(name)
        return Global(self._names[name])

    def _can_open(self, call: Binding, operands: list[Var], scope: _Scope) -> bool:
        closure = self._closures.get(operands[0])
        if closure is None or (
            self._only is not None and (*scope.path, call.var) not in self._only
        ):
            return False
        function = closure.function
        return not (
            closure.is_recursive
            or function.type_params
            or self._budget < 0
            or len(scope.path) >= _MAX_NESTING
            or self._depth > MAX_BLOCK_DEPTH // 2
            or checks_sizes(function.params, tuple(operands[1:]))
            or says_more(function.result_type, function.body.result.type)
        )

    def _open(self, call: Binding, closure: _Closure, args: list[Var], outer: _Scope) -> None:
        function, first = closure.function, len(self._bindings)
        given = sizes_at_call([param.type for param in function.params], [a.type for a in args])
        sizes = {name: dim if isinstance(dim, str) else None for name, dim in given.items()}
        variables = closure.scope.variables.new_child()
        scope = _Scope(variables, {**closure.scope.sizes, **sizes}, (*outer.path, call.var))
        for param, arg in zip(function.params, args):
            variables[param] = arg
            if param.device or says_more(arg.type, param.type):  # the body relies on its types
                held = Var("argument", forget(param.type, sizes), param.device, param.span)
                self._bindings.append(Binding(held, Alias(self._use(arg)), call.span))
                variables[param] = held
        result = self._splice(function.body, scope)
        is_inner = any(binding.var is result for binding in reversed(self._bindings[first:]))
        type, device = call.var.type, call.var.device or function.result_device
        if is_inner and not (
            device or says_more(type, result.type) or says_more(result.type, type)
        ):
            result.origins = tuple(dict.fromkeys([*call.var.origins, *result.origins]))
            result.type = rename(type, outer.sizes)
            outer.variables[call.var] = self.variables[scope.path] = result
        else:
            held = self._emit(call, Alias(self._use(result)), outer).var
            held.name, held.device = held.name or "result", device


def _calling(function: Function, name: str) -> Function:
    """A function that only calls the global of that name."""
    params = tuple([replace(param) for param in function.params])
    callee, result = Var(None, function.type), Var(None, function.result_type)
    bindings = Binding(callee, Global(name)), Binding(result, Call(callee, params), function.span)
    return replace(function, body=Block(params, bindings, result))


def _recursive_functions(program: Program) -> set[str]:
    """The globals that are on a cycle, or between two."""
    callees = {name: callees_of(function) for name, function in program.functions.items()}
    callers: dict[str, set[str]] = {name: set() for name in callees}
    for name, called in callees.items():
        for callee in called:
            callers[callee].add(name)
    return _reached_from_cycles(callees) & _reached_from_cycles(callers)


def _reached_from_cycles(edges: Mapping[str, set[str]]) -> set[str]:
    entering = Counter(target for targets in edges.values() for target in targets)
    free = [name for name in edges if not entering[name]]
    for name in free:  # which grows
        entering.subtract(edges[name])
        free += [target for target in edges[name] if not entering[target]]
    return edges.keys() - free
