"""Writing branches and loops."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from relaylite.importing import shaping
from relaylite.importing.builder import Builder, Refusal
from relaylite.ir import nodes as ir
from relaylite.ir import sizes
from relaylite.ir.builder import Value
from relaylite.ir.dtypes import DType
from relaylite.ir.nodes import Block, Var
from relaylite.ir.types import UNKNOWN, TensorType, TupleType

# From the iteration's number and the state: whether to go on (None if that is left to the count),
# the next state, and the outputs to stack.
Turn: TypeAlias = Callable[[Value, list[Any]], tuple[Value | None, list[Any], list[Value]]]

_MOST_UNROLLED = 8


def _tensors(values: Sequence[Any]) -> list[Value]:
    if not all(isinstance(value, Value) for value in values):
        raise Refusal("a sequence whose contents are decided at run time is not supported")
    return list(values)


def _common_type(first: TensorType, second: TensorType, what: str) -> TensorType:
    if (first.rank, first.dtype) != (second.rank, second.dtype):
        found = " and ".join(str(Builder.public(type)) for type in (first, second))
        raise Refusal(f"{what} have to agree in rank and dtype, but are {found}")
    return first.with_shape(a if a == b else None for a, b in zip(first.shape, second.shape))


def _unnamed(type: TensorType) -> TensorType:
    return type.with_shape(dim if isinstance(dim, int) else None for dim in type.shape)


def _fields(b: Builder, name: str, expr: ir.Expr, types: Sequence[TensorType]) -> list[Value]:
    whole = b.let(name, expr, TupleType(tuple(map(_unnamed, types))))
    return [b.variable(b.emit(ir.Project(whole, i)), type) for i, type in enumerate(types)]


def _block(b: Builder, write: Callable[[], Var], params: Sequence[Value] = ()) -> Block:
    with b.nested() as bindings:
        result = write()
    return Block(tuple(map(b.var_of, params)), tuple(bindings), result)


def branch(
    b: Builder, condition: Value, then: Callable[[], list[Any]], otherwise: Callable[[], list[Any]]
) -> list[Any]:
    """The values of one of two pieces of code. A known condition leaves out the other."""
    condition = shaping.scalar(b, condition)
    if condition.array is not None:
        return then() if condition.array else otherwise()
    sides: list[list[Value]] = []

    def side(write: Callable[[], list[Any]]) -> Block:
        def packed() -> Var:
            sides.append(_tensors(write()))
            return b.var_of(sides[-1])

        return _block(b, packed)

    expr = ir.If(b.var_of(condition), side(then), side(otherwise))
    types = [_common_type(x.type, y.type, "the branches") for x, y in zip(*sides, strict=True)]
    return _fields(b, "chosen", expr, types)


def repeat(
    b: Builder, count: Value | None, goes_on: Value | None, state: list[Any], step: Turn
) -> tuple[list[Any], list[Value]]:
    """The last state and the stacked outputs of at most `count` steps, while `goes_on` holds."""
    if unrolled := _unrolled(b, count, goes_on, state, step):
        return unrolled
    types = [value.type for value in _tensors(state)]
    while True:
        # A size that a step changes is open in all steps.
        loop = _TailFunction(b, count, types, step)
        found = zip(types, loop.state, loop.following, strict=True)
        wider = [
            _common_type(old, _common_type(now.type, new.type, "a loop's variables"), "")
            for old, now, new in found
        ]
        if wider == types:
            return loop.run(goes_on, state)
        types = wider


def _unrolled(
    b: Builder, count: Value | None, goes_on: Value | None, state: list[Any], step: Turn
) -> tuple[list[Any], list[Value]] | None:
    times, rows = shaping.known(count) if count else None, []
    if not isinstance(times, int) or not 0 < times <= _MOST_UNROLLED:
        return None
    for number in range(times):
        if goes_on and not _is_true(goes_on):
            return None
        goes_on, state, outputs = step(b.integers(number), state)
        rows.append(_tensors(outputs))
    return state, [b.op("stack", column) for column in zip(*rows)]


class _TailFunction:
    """A local function that calls itself last.

    Its parameters are the iteration's number, whether to go on, the state, and two for each
    output: the elements of all iterations so far in a flat buffer, and the last one's shape.
    """

    def __init__(
        self, b: Builder, count: Value | None, types: list[TensorType], step: Turn
    ) -> None:
        self.b, self.count, self.types = b, count, types
        self.outer_symbols = set(b.bearers)
        self.itself = Var("loop", UNKNOWN)
        self.number = b.parameter("i", TensorType((), DType.INT64))
        self.goes_on = b.parameter("goes_on", TensorType((), DType.BOOL))
        self.state = [b.variable(Var("state", _unnamed(type)), type) for type in types]
        self.buffers: list[Value] = []
        self.body = _block(b, lambda: self._iteration(step))

    def _iteration(self, step: Turn) -> Var:
        b = self.b
        goes_on, following, outputs = step(self.number, list(self.state))
        self.following, self.outputs = _tensors(following), _tensors(outputs)
        self.always_goes_on = goes_on is None or _is_true(goes_on)
        args = [self.number + 1, goes_on or self.goes_on, *self.following]
        for output in self.outputs:
            flat, shape = TensorType((None,), output.dtype), TensorType((output.rank,), DType.INT64)
            self.buffers += map(b.parameter, ("collected", "shape"), (flat, shape))
            collected, last_shape = self.buffers[-2:]
            args.append(b.op("concatenate", [collected, shaping.reshaped(b, output, [None])]))
            is_measured = any(_is_inner(size, self.outer_symbols) for size in output.sizes)
            args.append(b.integers(output.sizes) if is_measured else last_shape)
        return b.emit(ir.Call(self.itself, tuple(map(b.var_of, args))))

    def run(self, goes_on: Value | None, state: list[Value]) -> tuple[list[Any], list[Value]]:
        b, params = self.b, [self.number, self.goes_on, *self.state, *self.buffers]
        tests = goes_on is not None and not (self.always_goes_on and _is_true(goes_on))

        def choice() -> Var:
            test = self.goes_on
            if self.count:
                within = self.number < self.count
                test = b.op("logical_and", within, test) if tests else within
            return b.emit(ir.If(b.var_of(test), self.body, _block(b, lambda: b.var_of(params))))

        result = TupleType(tuple(_unnamed(param.type) for param in params))
        function = ir.Function(_block(b, choice, params), result)
        b.bindings.append(ir.Binding(self.itself, function, b.span))
        start = [b.integers(0), goes_on or b.literal(True), *state]
        for output in self.outputs:
            shape = [dim if isinstance(dim, int) else 0 for dim in output.shape]
            start += [b.literal(np.zeros(0), output.dtype), b.integers(shape)]
        types = [self.number.type, self.goes_on.type, *self.types]
        types += [_unnamed(buffer.type) for buffer in self.buffers]
        call = ir.Call(self.itself, tuple(map(b.var_of, start)))
        steps, _, *fields = _fields(b, "last", call, types)
        if not tests and self.count and sizes.at_least(shaping.known(self.count), 0):
            steps = self.count
        last, buffers = fields[: len(state)], fields[len(state) :]
        return last, [
            self._stacked(steps, output, *buffers[2 * i : 2 * i + 2])
            for i, output in enumerate(self.outputs)
        ]

    def _stacked(self, steps: Value, output: Value, whole: Value, shape: Value) -> Value:
        b = self.b
        extents = [steps] + [
            measured if _is_inner(size, self.outer_symbols) else b.integers(size)
            for size, measured in zip(output.sizes, shaping.entries(b, shape))
        ]
        known = [*map(shaping.known, extents)]
        result = b.op("dyn.reshape", whole, shaping.vector_of(b, extents), allowzero=True)
        return b.with_sizes(result, known)


def _is_true(condition: Value) -> bool:
    return condition.array is not None and bool(condition.array)


def _is_inner(size: sizes.Size, outer_symbols: set[str]) -> bool:
    return isinstance(size, sizes.Formula) and not size.symbols <= outer_symbols
