"""From the graph that the text describes to blocks that run in order.

`%3 = E;` is not a step: it names a node, which runs once, in the innermost block that holds all
its uses, when it is first needed there. Only lets are steps. So lowering first builds the graph,
and this module then finds each node's block and emits the nodes in the order of demand.

Neither sweep recurses, since a chain of nodes is as long as the program.
"""

from collections.abc import Generator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import count
from typing import Any, TypeAlias, TypeVar

from relaylite.errors import Diagnostic, Error, Span
from relaylite.ir.nodes import Apply, Binding, Block, Expr, Function, Var
from relaylite.limits import MAX_BLOCK_DEPTH

T = TypeVar("T")
# A recursive function, written as a generator that yields its calls and is sent their results.
Task: TypeAlias = Generator[Any, Any, T]


def finish(task: Task[T]) -> T:
    """Run a task and those that it calls, on a stack of our own."""
    stack, result = [task], None
    while True:
        try:
            stack.append(stack[-1].send(result))
            result = None
        except StopIteration as done:
            result = done.value
            stack.pop()
            if not stack:
                return done.value  # type: ignore[no-any-return]


@dataclass(eq=False, slots=True)
class Region:
    """What will be a block: a function's body, a branch or a match arm."""

    params: Sequence[Var]
    result: "Term"


_serials = count()


@dataclass(eq=False, slots=True)
class Vertex:
    """One operation: `expr`, once it is rebuilt over `inputs` and `regions`.

    With no `expr` it is a sequence, which runs its inputs in order and has the value of the last.
    A let has a `var`, and its uses refer to that and not to the vertex: they do not place it.
    """

    expr: Expr | None
    inputs: Sequence["Term"]
    span: Span
    regions: Sequence[Region] = ()
    var: Var | None = None
    other_names: tuple[str, ...] = ()  # than the one in its span
    serial: int = field(default_factory=_serials.__next__)  # greater than those of its inputs

    @property
    def terms(self) -> tuple["Term", ...]:
        return (*self.inputs, *[region.result for region in self.regions])

    def named(self, name: str) -> None:
        if self.span.name is None:
            self.span = self.span._replace(name=name)
        else:
            self.other_names += (name,)

    @property
    def origins(self) -> tuple[Span, ...]:
        """A literal with no name is only a part of its user."""
        if not (self.inputs or self.span.name or self.other_names or isinstance(self.expr, Apply)):
            return ()
        return (self.span, *[self.span._replace(name=name) for name in self.other_names])


Term: TypeAlias = Vertex | Var


@dataclass(eq=False, slots=True)
class _Place:
    """A block under construction."""

    parent: "_Place | None"
    depth: int
    bindings: list[Binding] = field(default_factory=list)


def _common(first: _Place, second: _Place) -> _Place:
    """The innermost place that holds both."""
    while first is not second:
        if first.depth < second.depth:
            first, second = second, first
        assert first.parent
        first = first.parent
    return first


def schedule(root: Vertex) -> Function:
    """The global function of a vertex. Its variables are new, since two may share vertices."""
    scheduler = _Scheduler(root)
    finish(scheduler.emit(root))
    *_, binding = scheduler.top.bindings
    assert isinstance(binding.expr, Function)
    return binding.expr


class _Scheduler:
    def __init__(self, root: Vertex) -> None:
        self.top = _Place(None, 0)
        self.places: dict[Vertex, _Place] = {root: self.top}
        self.insides: dict[Region, _Place] = {}
        self.emitted: dict[Term, Var] = {}
        self.homes: dict[Var, _Place] = {}  # where each named variable can be seen
        # All users of a vertex come before it, so its place is final when its turn comes.
        for vertex in sorted(reachable(root), key=lambda v: v.serial, reverse=True):
            place = self.places[vertex]
            for term in vertex.inputs:
                self._use(term, place)
            for region in vertex.regions:
                if place.depth >= MAX_BLOCK_DEPTH:
                    problem = f"blocks are nested more than {MAX_BLOCK_DEPTH:,} deep"
                    raise Error(problem, vertex.span)
                self.insides[region] = _Place(place, place.depth + 1)
                self._use(region.result, self.insides[region])

    def _use(self, term: Term, place: _Place) -> None:
        if isinstance(term, Vertex):
            self.places[term] = _common(self.places.get(term, place), place)

    def emit(self, vertex: Vertex) -> Task[None]:
        place = self.places[vertex]
        operands = []
        for term in vertex.inputs:
            if isinstance(term, Vertex) and term not in self.emitted:
                yield self.emit(term)
            operands.append(self._variable(term, place, vertex))
        if vertex.expr is None:
            self.emitted[vertex] = operands[-1]
            return
        var = self.emitted[vertex] = replace(vertex.var) if vertex.var else Var()
        var.origins = (*vertex.origins, *var.origins)
        blocks = []
        for region in vertex.regions:
            inside = self.insides[region]
            params = [self._bind(param, replace(param), inside) for param in region.params]
            if vertex.var and isinstance(vertex.expr, Function):
                self._bind(vertex.var, var, inside)
            if isinstance(region.result, Vertex) and region.result not in self.emitted:
                yield self.emit(region.result)
            result = self._variable(region.result, inside, vertex)
            blocks.append(Block(tuple(params), tuple(inside.bindings), result))
        if vertex.var:
            self._bind(vertex.var, var, place)
        expr = vertex.expr.rebuilt(tuple(operands), tuple(blocks))
        place.bindings.append(Binding(var, expr, vertex.span))

    def _bind(self, written: Var, var: Var, place: _Place) -> Var:
        self.emitted[written] = var
        self.homes[written] = place
        return var

    def _variable(self, term: Term, place: _Place, user: Vertex) -> Var:
        """The variable that holds a term, if it can be seen from a place."""
        if isinstance(term, Var):
            home = self.homes.get(term)
            if home is None or _common(home, place) is not home:
                problem = f"this graph binding is also used where %{term.name} is not in scope"
                note = Diagnostic(f"%{term.name} is bound here", term.span, "note")
                raise Error([Diagnostic(problem, user.span, related=(note,))])
        return self.emitted[term]


def reachable(root: Term) -> set[Vertex]:
    pending = [root] if isinstance(root, Vertex) else []
    found = set(pending)
    while pending:
        vertex = pending.pop()
        for term in vertex.terms:
            if isinstance(term, Vertex) and term not in found:
                found.add(term)
                pending.append(term)
    return found


def variables_in(root: Term) -> set[Var]:
    terms = [root, *(term for vertex in reachable(root) for term in vertex.terms)]
    return {term for term in terms if isinstance(term, Var)}


def rebound(root: Term, reached: set[Vertex], variables: Mapping[Var, Var]) -> Term:
    """The term over other variables, given all that is `reachable` from it.

    What depends on them is copied, since it may be shared.
    """
    vertices = sorted(reached, key=lambda vertex: vertex.serial)
    copies: dict[Any, Any] = dict(variables)
    known = 0
    while known < (known := len(copies)):  # a copied function's own parameters are new too
        for vertex in vertices:
            if vertex not in copies and any(term in copies for term in vertex.terms):
                bound = [vertex.var, *(p for region in vertex.regions for p in region.params)]
                copies |= {var: replace(var) for var in bound if var and var not in copies}
                copies[vertex] = vertex

    def copied(terms: Sequence[Any]) -> list[Any]:
        return [copies.get(term, term) for term in terms]

    for vertex in filter(copies.__contains__, vertices):
        regions = [Region(copied(r.params), *copied([r.result])) for r in vertex.regions]
        inputs, var = copied(vertex.inputs), copies.get(vertex.var)
        copies[vertex] = Vertex(vertex.expr, inputs, vertex.span, regions, var, vertex.other_names)
    return copies.get(root, root)  # type: ignore[no-any-return]
