"""Walking a program, and writing what it does as one ONNX graph.

The walk is an evaluation whose tensors are names in the graph. Tuples and functions exist only
during the walk, so every call is inlined; `if` becomes If, and a function that calls itself last
becomes Loop.
"""

from collections import ChainMap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from importlib.metadata import version
from typing import Any, TypeAlias

from onnx import ModelProto, NodeProto, helper, numpy_helper

from relaylite.errors import Diagnostic, Error, Span
from relaylite.ir import nodes as ir
from relaylite.ir.dtypes import DType
from relaylite.ir.operator import OperandError
from relaylite.ir.traversal import walk
from relaylite.ir.types import TensorType, TupleType, Type, is_plain, leaves, map_leaves, tensors_in
from relaylite.onnx.exporting import (  # noqa: F401  (they register their rules)
    elementwise,
    indexing,
    movement,
    products,
    quantized,
    randomness,
    reductions,
    windows,
)
from relaylite.onnx.exporting.graph import Graph, Tensor, names_read
from relaylite.passes.dead_code import without_dead_code
from relaylite.passes.effects import may_draw
from relaylite.passes.expansion import expanded
from relaylite.runtime.preparation import warn_of_guesses

# The oldest that have every operator written here, so that most runtimes load the model.
OPSET, IR_VERSION = 20, 9
_MAX_CALLS = 100_000
_MAX_CALL_DEPTH = 500
_MAX_NESTING = 24  # protobuf does not read graphs that nest much deeper

Scope: TypeAlias = ChainMap[ir.Var, Any]


@dataclass(frozen=True, eq=False)
class _Closure:
    function: ir.Function
    scope: Scope


def export_program(program: ir.Program) -> ModelProto:
    """The model of a checked program's @main, or an Error with all that ONNX cannot say."""
    program = without_dead_code(expanded(program))
    main = program.function("main")
    warn_of_guesses(program)
    for type, span in [*((p.type, p.span) for p in main.params), (main.result_type, main.span)]:
        if not is_plain(type):
            raise Error(f"an ONNX model takes and gives only tensors, but this is {type}", span)
    arguments = [_parameter(param.name or "", param.type) for param in main.params]
    inputs = leaves(tuple(arguments))
    types = list(tensors_in(main.result_type))
    outputs = [f"out.{position}" for position in range(len(types))]
    names = [tensor.name for tensor in inputs] + outputs
    if len(set(names)) < len(names) or not all(names) or not outputs:
        problem = "an ONNX model needs a result, and inputs and results of distinct names"
        raise Error(f"{problem}, but @main has {', '.join(map(repr, names)) or 'none'}", main.span)

    writer = _Walk(program, graph := Graph(names))
    try:
        results = leaves(writer.call(writer.globals["main"], arguments, main.span))
    except Error as error:
        writer.refusals += error.diagnostics
    if writer.refusals:
        raise Error(dict.fromkeys(writer.refusals))

    results = [result.of_shape(type.shape) for result, type in zip(results, types)]
    model = helper.make_model(
        graph.close(graph.nodes, inputs, results, outputs),
        opset_imports=[helper.make_opsetid("", OPSET)],
        ir_version=IR_VERSION,
        producer_name="relaylite",
        producer_version=version("relaylite"),
    )
    model.graph.name = "main"
    for name in dict.fromkeys(names_read(model.graph.node)):
        if name in graph.constants:
            model.graph.initializer.append(numpy_helper.from_array(graph.constants[name], name))
    return model


def _parameter(name: str, type: Type) -> Any:
    if isinstance(type, TupleType):
        return tuple(_parameter(f"{name}.{i}", field) for i, field in enumerate(type.fields))
    assert isinstance(type, TensorType)
    return Tensor(name, type.dtype, type.shape)


def _unnamed(tensor: Tensor) -> Tensor:
    """A named size is only equal to its namesakes within one call."""
    return tensor.of_shape(dim if isinstance(dim, int) else None for dim in tensor.shape)


def _nested_like(value: Any, tensors: Iterator[Tensor]) -> Any:
    return map_leaves(lambda _: next(tensors), value)


@dataclass(frozen=True)
class _Recursion:
    """A function that calls itself last, while one of its two parts is being written.

    The loop's body gives whether to go on and the next arguments. What follows the loop runs the
    function once more, on the arguments for which it does not call itself.
    """

    closure: _Closure
    state: tuple[Any, ...] | None  # the body's parameters; None after the loop


class _Walk:
    def __init__(self, program: ir.Program, graph: Graph) -> None:
        self.graph, self.refusals = graph, list[Diagnostic]()
        self.globals = {name: _Closure(f, ChainMap()) for name, f in program.functions.items()}
        self._drawing = may_draw(program)
        self._active: list[_Closure] = []
        self._calls = self._nesting = 0

    def call(self, closure: _Closure, arguments: Sequence[Any], span: Span | None) -> Any:
        self._calls += 1
        if closure in self._active:
            raise Error("ONNX cannot say recursion, unless a function calls itself last", span)
        if self._calls > _MAX_CALLS or len(self._active) > _MAX_CALL_DEPTH:
            limits = f"{_MAX_CALLS:,} calls, {_MAX_CALL_DEPTH} deep"
            raise Error(f"too many calls to inline for ONNX; the limits are {limits}", span)
        self._active.append(closure)
        loops = self._calls_itself_last(closure, closure.function.body)
        result = self._loop(closure, arguments, span) if loops else self._body(closure, arguments)
        self._active.pop()
        return result

    def _body(
        self, closure: _Closure, arguments: Sequence[Any], loop: _Recursion | None = None
    ) -> Any:
        scope = closure.scope.new_child(dict(zip(closure.function.params, arguments)))
        return self._block(closure.function.body, scope, loop)

    def _calls_itself_last(self, closure: _Closure, block: ir.Block) -> bool:
        last = block.bindings[-1] if block.bindings else None
        if last is None or last.var is not block.result:
            return False
        if isinstance(last.expr, ir.If):
            return any(self._calls_itself_last(closure, inner) for inner in last.expr.blocks)
        if not isinstance(last.expr, ir.Call):
            return False
        callee = last.expr.callee
        named = (b.expr for b in walk(closure.function.body) if b.var is callee)
        if isinstance(expr := next(named, None), ir.Global):
            return self.globals[expr.name] is closure
        return closure.scope.get(callee) is closure

    def _block(self, block: ir.Block, scope: Scope, loop: _Recursion | None = None) -> Any:
        """The block's value. With `loop` it ends a function, and gives what `_Recursion` says."""
        for binding in block.bindings:
            expr = binding.expr
            if loop and binding is block.bindings[-1] and binding.var is block.result:
                if isinstance(expr, ir.If):
                    self._require_repeatable(block.bindings[:-1])
                    return self._branch(expr, scope, binding.span, loop)
                if isinstance(expr, ir.Call) and scope[expr.callee] is loop.closure:
                    following = tuple(scope[arg] for arg in expr.args)
                    return None if loop.state is None else (self.graph.constant(True), following)
            scope[binding.var] = self._value(binding, scope)
        if loop and loop.state is not None:
            return self.graph.constant(False), loop.state
        return scope[block.result]

    def _require_repeatable(self, head: Sequence[ir.Binding]) -> None:
        """What comes before a loop's test runs twice in the last turn."""
        for binding in head:
            if binding.var in self._drawing:
                raise Error("a loop that draws before its test cannot be exported", binding.span)

    def _value(self, binding: ir.Binding, scope: Scope) -> Any:
        span = binding.span
        match expr := binding.expr:
            case ir.Apply():
                return self._apply(binding, expr, [scope[arg] for arg in expr.args])
            case ir.Constant():
                return self.graph.constant(expr.value)
            case ir.Tuple():
                return tuple(scope[arg] for arg in expr.args)
            case ir.Project():
                return scope[expr.value][expr.index]
            case ir.Alias():
                return _annotated(scope[expr.value], binding.var.type)
            case ir.Global():
                return self.globals[expr.name]
            case ir.Function():
                return _Closure(expr, scope)
            case ir.Call():
                return self.call(scope[expr.callee], [scope[arg] for arg in expr.args], span)
            case ir.If():
                return self._branch(expr, scope, span)
            case ir.Omitted():
                raise Error("the value of this constant was omitted from the text", span)
            case ir.Construct() | ir.Match():
                raise Error("ONNX cannot say data types or `match`", span)
        raise Error("ONNX cannot say references", span)

    def _apply(self, binding: ir.Binding, call: ir.Apply, operands: list[Any]) -> Any:
        try:
            return _annotated(self.graph.apply(call.op, *operands), binding.var.type)
        except OperandError as problem:
            refusal = Diagnostic(f"{call.op.name}: {problem}", binding.span)
        except MemoryError:
            refusal = Diagnostic(f"{call.op.name}: out of memory for its tables", binding.span)
        if not is_plain(binding.var.type):
            raise Error([refusal])
        # Go on with a stand-in, so that the user hears of every refusal at once.
        self.refusals.append(refusal)
        return _parameter("refused", binding.var.type)

    def _branch(
        self, expr: ir.If, scope: Scope, span: Span | None, loop: _Recursion | None = None
    ) -> Any:
        condition = scope[expr.condition]
        if condition.value is not None:
            return self._block(expr.then if condition.value else expr.otherwise, scope, loop)
        arms = [self._nested_block(block, scope, span, loop) for block in expr.blocks]
        for (_, unreached), (nodes, value) in (arms, arms[::-1]):
            if unreached is None:
                self.graph.nodes += nodes
                return value
        sides = [_tensors(value, span) for _, value in arms]
        if not sides[0]:
            return arms[0][1]
        shapes = [[a if a == b else None for a, b in zip(x.shape, y.shape)] for x, y in zip(*sides)]
        then, otherwise = (
            self.graph.close(nodes, [], [x.of_shape(shape) for x, shape in zip(side, shapes)])
            for (nodes, _), side in zip(arms, sides)
        )
        dtypes = [tensor.dtype for tensor in sides[0]]
        results = self.graph.node(
            "If", [condition], dtypes, then_branch=then, else_branch=otherwise
        )
        return _nested_like(arms[0][1], map(Tensor.of_shape, results, shapes))

    def _nested_block(
        self, block: ir.Block, scope: Scope, span: Span | None, loop: _Recursion | None
    ) -> tuple[list[NodeProto], Any]:
        if self._nesting >= _MAX_NESTING:
            raise Error(f"ONNX files cannot nest over {_MAX_NESTING} branches and loops", span)
        self._nesting += 1
        with self.graph.nested() as nodes:
            value = self._block(block, scope, loop)
        self._nesting -= 1
        return nodes, value

    def _loop(self, closure: _Closure, arguments: Sequence[Any], span: Span | None) -> Any:
        graph, function = self.graph, closure.function
        initial = _tensors(tuple(arguments), span)
        declared = TupleType(tuple(param.type for param in function.params))
        if not (is_plain(declared) and initial):
            raise Error("ONNX cannot say a loop unless its variables are tensors", span)
        state = [
            _unnamed(Tensor(graph.fresh_name("state"), type.dtype, type.shape))
            for type in tensors_in(declared)
        ]
        loop = _Recursion(closure, _nested_like(tuple(arguments), iter(state)))
        scope = closure.scope.new_child(dict(zip(function.params, loop.state or ())))
        nodes, value = self._nested_block(function.body, scope, span, loop)
        goes_on, *following = leaves(value)
        counters = [Tensor(graph.fresh_name("loop"), d, ()) for d in (DType.INT64, DType.BOOL)]
        following = [new.of_shape(old.shape) for new, old in zip(following, state)]
        body = graph.close(nodes, [*counters, *state], [goes_on, *following])
        inputs = [None, graph.constant(True), *initial]
        results = graph.node("Loop", inputs, [tensor.dtype for tensor in state], body=body)
        last = (result.of_shape(tensor.shape) for result, tensor in zip(results, state))
        result = self._body(
            closure, _nested_like(tuple(arguments), last), _Recursion(closure, None)
        )
        if result is None:
            raise Error("this loop never ends", span)
        return result


def _tensors(value: Any, span: Span | None) -> list[Tensor]:
    if not all(isinstance(leaf, Tensor) for leaf in leaves(value)):
        raise Error("ONNX cannot say a function that is chosen at run time", span)
    return leaves(value)


def _annotated(value: Any, type: Type) -> Any:
    """The value, with any sizes that its variable's type fixes."""
    if isinstance(value, tuple) and isinstance(type, TupleType):
        return tuple(map(_annotated, value, type.fields))
    if isinstance(value, Tensor) and isinstance(type, TensorType):
        pairs = zip(value.shape, type.shape)
        return value.of_shape(
            b if isinstance(b, int) and not isinstance(a, int) else a for a, b in pairs
        )
    return value
