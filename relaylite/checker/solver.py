"""Solving the constraints between types.

There is one constraint: a value of one type *flows* to a place that expects another. Structure,
rank and dtype have to be equal, as in unification. Sizes have a direction. A hole takes the sizes
of the first tensor that flows into it, and `?` wherever a later one leaves a size open, so that
its type is true of every value that it will ever hold. If conclusions have been drawn from the
narrower type by then, the round is `stale`: the next one starts with that size open.

What cannot be decided yet becomes a task that waits for holes. When every task is waiting, one
of them is made to guess, which is how types travel backwards.
"""

import heapq
from collections import Counter, deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from relaylite.checker.sizes import forget, names_in
from relaylite.checker.terms import (
    Guess,
    Hole,
    HoleKey,
    Resolver,
    Site,
    Task,
    TooLargeError,
    follow,
    substitute,
    with_parts,
)
from relaylite.errors import Diagnostic, Span
from relaylite.ir.types import DataType, FunctionType, RefType, TensorType, Type, TypeParam, parts
from relaylite.limits import MAX_TYPE_PARTS


@dataclass(eq=False, slots=True)
class _Demand:
    """A flow as the program has it. The flows between its parts report their failure here."""

    subject: str
    found: Type
    expected: Type
    span: Span | None
    failed: bool = False
    seen: dict[tuple[int, int], tuple[Type, Type]] = field(default_factory=dict)


class Solver:
    """One round. `open_axes` is what earlier rounds learnt, and this one adds to it."""

    def __init__(self, open_axes: dict[HoleKey, set[int]], covariant_data: bool) -> None:
        self.types = Resolver()
        self.errors: list[Diagnostic] = []
        self.stale = False
        self.site: Site
        self._open_axes = open_axes
        self._covariant_data = covariant_data
        self._holes_made: Counter[Site] = Counter()
        self._ready: deque[Task] = deque()
        self._stuck: list[Task] = []
        self._tasks_made = 0

    def fail(
        self, message: str, span: Span | None = None, related: tuple[Diagnostic, ...] = ()
    ) -> None:
        self.errors.append(Diagnostic(message, span or self.site.span, related=related))

    def hole(self, names: frozenset[str] | None = None, derived: bool = False) -> Hole:
        number = self._holes_made[self.site] = self._holes_made[self.site] + 1
        if number > 2 * MAX_TYPE_PARTS:
            raise TooLargeError
        return Hole((self.site, number), names, derived)

    def schedule(
        self,
        attempt: Callable[[], Sequence[Hole]],
        guess: Callable[[], None] | None = None,
        kind: Guess = Guess.GO_AHEAD,
    ) -> Task:
        """Attempt something now, and again whenever a hole that it waits for is filled."""
        self._tasks_made += 1
        task = Task(self.site, attempt, guess, (kind, self._tasks_made))
        self._attempt(task)
        return task

    def when_known(self, type: Type, action: Callable[[], None]) -> None:
        """Act once the type has no open hole, or once there is no more to be learnt."""
        acted = False

        def act() -> None:
            nonlocal acted
            if not acted:
                acted = True
                action()

        def attempt() -> Sequence[Hole]:
            if not (holes := self.types.resolve(type).holes):
                act()
            return () if acted else holes[-1:]

        self.schedule(attempt, act)

    def _attempt(self, task: Task) -> None:
        holes = task.attempt()
        task.done = not holes
        for hole in holes:
            hole.waiting.append(task)
        if holes and task.guess:
            heapq.heappush(self._stuck, task)

    def propagate(self) -> None:
        """Do all that can be done without guessing."""
        while self._ready:
            task = self._ready.popleft()
            if not task.done:
                self.site = task.site
                self._attempt(task)

    def finish(self) -> None:
        self.propagate()
        while self._stuck:
            task = heapq.heappop(self._stuck)
            if task.guess and not task.done:
                self.site = task.site
                task.guess()
                self.propagate()

    def flow(self, found: Type, expected: Type, subject: str, span: Span | None = None) -> None:
        """Let a value go where `expected` is wanted. `subject` starts the message if it cannot."""
        if found is expected or (isinstance(found, TensorType) and found == expected):
            return
        self.types.resolve(found)  # what is within the limits is quick to walk
        self._flow(found, expected, _Demand(subject, found, expected, span or self.site.span))

    def _flow(self, found: Type, expected: Type, demand: _Demand, is_param: bool = False) -> None:
        if found is expected:
            return
        source = follow(found)
        target = (expected.target or expected) if isinstance(expected, Hole) else expected
        if isinstance(source, Hole):
            self._flow_from_hole(source, expected, demand, is_param)
        elif isinstance(source, FunctionType) and source.type_params:
            self.when_known(source, lambda: self._flow(self.instantiate(source), expected, demand))
        elif isinstance(target, Hole):
            if self._fill(target, source, demand) and parts(source):
                self._flow(source, target, demand, is_param)
        elif isinstance(source, TensorType) and isinstance(target, TensorType):
            if not _compatible(source, target):
                self._refuse(demand)
            elif isinstance(expected, Hole):
                self._widen(expected, target, source)
        elif same_structure(source, target):
            self._flow_parts(source, target, demand, is_param)
        else:
            self._refuse(demand)

    def _flow_parts(self, source: Type, target: Type, demand: _Demand, is_param: bool) -> None:
        if isinstance(source, FunctionType) and isinstance(target, FunctionType):
            for param, arg in zip(source.params, target.params):
                self._flow(arg, param, demand, is_param=True)
            self._flow_result(source, target.result, demand)
            return
        # What can be written to has to have one type under both names.
        both_ways = isinstance(source, RefType) or (
            isinstance(source, DataType) and not self._covariant_data
        )
        for found, expected in zip(parts(source), parts(target)):
            self._flow_once(found, expected, demand, is_param)
            if both_ways:
                self._flow_once(expected, found, demand, is_param)

    def _flow_once(self, found: Type, expected: Type, demand: _Demand, is_param: bool) -> None:
        """Without this, references within references would double the work at each level."""
        if (pair := (id(found), id(expected))) not in demand.seen:
            demand.seen[pair] = (found, expected)
            self._flow(found, expected, demand, is_param)

    def _flow_result(self, function: FunctionType, expected: Type, demand: _Demand) -> None:
        """A function's own named sizes mean nothing to whoever gets the function as a value."""
        if own := names_in(function.params):
            result = function.result
            self.when_known(result, lambda: self._flow(forget(result, own), expected, demand))
        else:
            self._flow(function.result, expected, demand)

    def _flow_from_hole(self, hole: Hole, expected: Type, demand: _Demand, is_param: bool) -> None:
        """Structure travels backwards at once. Sizes do so only as a guess, or from a parameter."""

        def take_expected() -> None:
            target = follow(expected)
            if isinstance(target, TensorType):
                target = forget(target, names_in([target]))
            if not isinstance(target, Hole) and not (hole.derived and _is_leaf(target)):
                self._fill(hole, target, demand)

        def attempt() -> Sequence[Hole]:
            target = (expected.target or expected) if isinstance(expected, Hole) else expected
            if hole.target is None and isinstance(target, Hole):
                if hole.family() is not target.family():
                    hole.family().kin = target.family()
                return (hole, target)
            if hole.target is None and (is_param or not _is_leaf(target)):
                take_expected()
            if hole.target is None:
                return () if demand.failed else (hole,)
            self._flow(hole, expected, demand, is_param)
            return ()

        self.schedule(attempt, take_expected, Guess.FROM_USE)

    def _fill(self, hole: Hole, model: Type, demand: _Demand) -> bool:
        """Give a hole a tensor's type or another type's structure, unless it is a part of that."""
        if isinstance(model, TensorType):
            self._bind(hole, self._admitted(hole, model))
        elif any(inner.family() is hole.family() for inner in self.types.resolve(model).holes):
            self._refuse(demand, " (the type would have to contain itself)")
            return False
        else:
            self.expand(hole, model)
        return True

    def expand(self, hole: Hole, model: Type) -> Type:
        """Give a hole the outermost structure of `model`, with a new hole for each part."""
        if isinstance(model, FunctionType):
            model = FunctionType(model.params, model.result)
        target = with_parts(model, [self.hole(hole.names) for _ in parts(model)])
        self._bind(hole, target)
        return target

    def let_uses_decide(self, hole: Hole) -> None:
        """For a derived hole that has turned out only to hand on another. Its users guess anew."""
        hole.derived = False
        self._wake(hole)

    def _bind(self, hole: Hole, target: Type) -> None:
        hole.target = target
        self._wake(hole)

    def _wake(self, hole: Hole) -> None:
        self._ready.extend(hole.waiting)
        hole.waiting.clear()

    def _admitted(self, hole: Hole, tensor: TensorType) -> TensorType:
        if hole.names is not None:
            foreign = [d for d in tensor.shape if isinstance(d, str) and d not in hole.names]
            if foreign:
                tensor = tensor.with_shape(None if d in foreign else d for d in tensor.shape)
        if axes := self._open_axes.get(hole.key):
            return tensor.with_shape(None if i in axes else d for i, d in enumerate(tensor.shape))
        return tensor

    def _widen(self, hole: Hole, held: TensorType, found: TensorType) -> None:
        pairs = enumerate(zip(held.shape, found.shape))
        if axes := [axis for axis, (a, b) in pairs if a is not None and a != b]:
            self._open_axes.setdefault(hole.key, set()).update(axes)
            hole.target = self._admitted(hole, held)
            # An error so far may be about two sizes that this one now covers.
            self.stale |= hole.read or bool(self.errors)

    def instantiate(self, function: FunctionType) -> FunctionType:
        """A generic function's type at one use."""
        arguments = {name: self.hole() for name in function.type_params}
        params = tuple([substitute(param, arguments) for param in function.params])
        return FunctionType(params, substitute(function.result, arguments))

    def _refuse(self, demand: _Demand, why: str = "") -> None:
        if not demand.failed:
            demand.failed = True
            expected, found = self.types.show(demand.expected), self.types.show(demand.found)
            self.fail(f"{demand.subject}: expected {expected}, found {found}{why}", demand.span)


def _is_leaf(type: Type) -> bool:
    return isinstance(type, TensorType | TypeParam)


def _compatible(a: TensorType, b: TensorType) -> bool:
    sizes = zip(a.shape, b.shape)
    differ = any(isinstance(m, int) and isinstance(n, int) and m != n for m, n in sizes)
    return a.dtype is b.dtype and a.rank == b.rank and not differ


def same_structure(a: Type, b: Type) -> bool:
    same_name = getattr(a, "name", None) == getattr(b, "name", None)
    return type(a) is type(b) and same_name and len(parts(a)) == len(parts(b))
