"""Reading a function that calls itself last as a loop."""

from collections.abc import Callable, Container, Iterator, Sequence
from typing import Any, NamedTuple

from numpy.typing import NDArray

from relaylite.ir.nodes import Apply, Binding, Block, Call, Function, If, Var
from relaylite.ir.traversal import count_uses
from relaylite.ir.types import TensorType
from relaylite.ops.binary import (
    Add,
    Equal,
    Greater,
    GreaterEqual,
    Less,
    LessEqual,
    NotEqual,
    Subtract,
)

# For `counter <op> bound`: the signs of counter - bound for which it holds.
_SIGNS: dict[type, set[int]] = {
    **{Less: {-1}, LessEqual: {-1, 0}, Equal: {0}},
    **{Greater: {1}, GreaterEqual: {0, 1}, NotEqual: {-1, 1}},
}


def last_binding(block: Block) -> Binding | None:
    """The binding in tail position, if the block has one."""
    return last if block.bindings and (last := block.bindings[-1]).var is block.result else None


def _tail_calls(block: Block) -> Iterator[Call]:
    pending = [block]
    while pending:
        if last := last_binding(pending.pop()):
            if isinstance(last.expr, Call):
                yield last.expr
            elif isinstance(last.expr, If):
                pending += last.expr.blocks


def self_calls(function: Function, itself: Container[Var]) -> list[Call]:
    """The function's calls of itself, if it is a loop: it has some, and names itself only there."""
    calls = [call for call in _tail_calls(function.body) if call.callee in itself]
    if not calls or function.type_params or function.is_sealed:
        return []
    uses = sum(count for var, count in count_uses(function.body).items() if var in itself)
    return calls if uses == len(calls) else []


def is_invariant(function: Function, calls: Sequence[Call], position: int) -> bool:
    """Whether every turn hands a parameter on as it is."""
    return all(call.args[position] is function.params[position] for call in calls)


class While(NamedTuple):
    """A loop with one test: `head`, then `turn` if `condition` is `goes_on`, and else `exit`.

    The last binding of `turn` is `again`.
    """

    function: Function
    head: Sequence[Binding]
    condition: Var
    goes_on: bool
    turn: Block
    exit: Block
    again: Call

    @classmethod
    def of(cls, function: Function, calls: Sequence[Call]) -> "While | None":
        last = last_binding(function.body)
        if len(calls) != 1 or not last or not isinstance(test := last.expr, If):
            return None
        for goes_on, turn, exit in (
            (True, test.then, test.otherwise),
            (False, test.otherwise, test.then),
        ):
            if (tail := last_binding(turn)) and tail.expr is calls[0]:
                head = function.body.bindings[:-1]
                return cls(function, head, test.condition, goes_on, turn, exit, calls[0])
        return None

    def uses(self) -> dict[Var, int]:
        """How often each variable is used on the way through a turn."""
        return count_uses(Block((), (*self.head, *self.turn.bindings), self.condition))


class Count(NamedTuple):
    """A parameter that moves by `step`, while its difference from `bound` has one of `signs`."""

    position: int
    step: int
    bound: Var
    signs: set[int]

    def turns(self, start: int, bound: int) -> int | None:
        """None if the counter misses its bound, and so would have to wrap around."""
        direction = 1 if self.step > 0 else -1
        gap, step = (bound - start) * direction, abs(self.step)
        before, at, after = (sign * direction in self.signs for sign in (-1, 0, 1))
        if before and not after:
            return max(0, (gap - (not at)) // step + 1)
        if before and not at and gap >= 0 and gap % step == 0:
            return gap // step
        holds = before if gap > 0 else at if gap == 0 else after
        return None if holds else 0


def count_of(
    loop: While,
    call_of: Callable[[Var], Apply | None],
    constant_of: Callable[[Var], NDArray[Any] | None],
) -> Count | None:
    """The counter that the loop's test reads. The caller sees to it that its bound is invariant."""
    params, test = loop.function.params, call_of(loop.condition)
    if test is None or (signs := _SIGNS.get(type(test.op))) is None:
        return None
    signs = signs if loop.goes_on else {-1, 0, 1} - signs
    left, right = test.args
    for counter, bound, side in ((left, right, 1), (right, left, -1)):
        if counter in params and _is_integer(counter):
            position = params.index(counter)
            if step := _step(call_of(loop.again.args[position]), counter, constant_of):
                return Count(position, step, bound, {sign * side for sign in signs})
    return None


def _is_integer(var: Var) -> bool:
    return isinstance(var.type, TensorType) and var.type.dtype.is_integer and not var.type.shape


def _step(
    call: Apply | None, counter: Var, constant_of: Callable[[Var], NDArray[Any] | None]
) -> int:
    if call is None or type(call.op) not in (Add, Subtract):
        return 0
    adds = type(call.op) is Add
    first, second = call.args[::-1] if adds and call.args[1] is counter else call.args
    if first is not counter or (step := constant_of(second)) is None:
        return 0
    return int(step) if adds else -int(step)
