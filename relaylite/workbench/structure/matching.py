"""Finding which node of one graph is which of another, in about linear time.

Partners spread from pair to pair, to operands and to users. The surest way is exhausted first:

1. to nodes that are the same in all but their computed operands;
2. to nodes of the same kind, once convolutions and products have been paired in their order;
3. across a few nodes that only one graph has, or that differ in kind.

The first alone pairs every node of two graphs that are the same.
"""

from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from itertools import product, takewhile
from typing import TypeAlias

from relaylite.ir.nodes import Apply, Var
from relaylite.ir.types import TensorType
from relaylite.workbench.structure.graphs import Graph, Node

Pair: TypeAlias = tuple[Node, Node]

_WIDEST_GAP, _LONGEST_RUN = 8, 8  # nodes that are skipped, and that are looked at beyond those


def inputs_by_name(ours: Sequence[Var], theirs: Sequence[Var]) -> dict[Var, Var]:
    """The parameters of one name. Those that are left go in order, if they are as many."""
    named = {param.name: param for param in theirs}
    pairs = {param: named.pop(param.name) for param in ours if param.name in named}
    left = [param for param in ours if param not in pairs]
    return pairs | dict(zip(left, named.values())) if len(left) == len(named) else pairs


class Matching:
    """`partners` has each pair in both directions. `inputs` are the parameters known to be one."""

    def __init__(self, first: Graph, second: Graph, inputs: Iterable[Pair]) -> None:
        self.graphs, self.partners = (first, second), dict[Node, Node]()
        self._queues: list[deque[Pair]] = [deque(), deque(), deque()]  # one for each way
        numbers: dict[Node, int] = {}
        for number, pair in enumerate(inputs):
            self.pair(*pair)
            numbers.update(dict.fromkeys(pair, number))
        known: dict[Hashable, int] = {}
        self._exact = {
            node: known.setdefault(_exactly(node, numbers), len(known))
            for node in (*first.nodes, *second.nodes)
        }
        if "main" in first.functions and "main" in second.functions:
            self.pair(first.functions["main"], second.functions["main"])
        self._spread(1)
        self._pair_groups(self._exact.__getitem__, most=1, ways=1)

    def pair(self, one: Node, other: Node) -> None:
        if self._is_free(one) and self._is_free(other):
            self.partners[one], self.partners[other] = other, one
            for queue in self._queues:
                queue.append((one, other))

    def complete(self, hints: Iterable[Pair]) -> None:
        """Pair what the `hints` say, where that is still open, and then all else that fits."""
        for hint in hints:
            self.pair(*hint)
        # Passes keep convolutions and products, where they add and remove other operators.
        self._pair_groups(
            lambda node: _is_heavy(node) and _kin(node), most=len(self._exact), ways=1
        )
        self._spread(3)
        self._pair_groups(_alike, most=len(self._exact), ways=3)

    def operands_agree(self, one: Node, other: Node, *, by_value: bool) -> bool:
        """Whether each is the other's partner, or both are constants: equal ones, if `by_value`."""
        return len(one.operands) == len(other.operands) and all(
            a.detail == b.detail or not by_value
            if a.is_constant and b.is_constant
            else self.partners.get(a) is b
            for a, b in zip(one.operands, other.operands)
        )

    def _is_free(self, node: Node) -> bool:
        return not (node.is_constant or node in self.partners)

    def _spread(self, ways: int) -> None:
        exact, loose, across = self._queues
        while any(self._queues[:ways]):
            if exact:
                self._around(*exact.popleft(), self._exact.get)
            elif loose:
                self._around(*loose.popleft(), _form)
            else:
                self._across(*across.popleft())

    def _around(self, one: Node, other: Node, key: Callable[[Node], Hashable]) -> None:
        for a, b in zip(one.operands, other.operands):
            if key(a) == key(b):
                self.pair(a, b)
        users: defaultdict[Hashable, tuple[list[Node], list[Node]]] = defaultdict(lambda: ([], []))
        for side, node in enumerate((one, other)):
            for user, position in node.users:
                if user not in self.partners:
                    users[key(user), position][side].append(user)
        for ours, theirs in users.values():
            if len(ours) == len(theirs) == 1:
                self.pair(ours[0], theirs[0])

    def _across(self, one: Node, other: Node) -> None:
        """Operands that are still alone are partners, unless one has its like further up."""
        for a, b in zip(one.operands, other.operands) if one.kind == other.kind else ():
            ours, theirs = list(self._upstream(a)), list(self._upstream(b))
            if gaps := _best_gaps([*map(_alike, ours)], [*map(_alike, theirs)]):
                self.pair(ours[gaps[0]], theirs[gaps[1]])
            if a.expr and b.expr and sizes_of(a) == sizes_of(b):
                self.pair(a, b)

    def _upstream(self, node: Node) -> Iterator[Node]:
        for _ in range(_WIDEST_GAP + _LONGEST_RUN):
            if not (self._is_free(node) and node.operands):
                return
            yield node
            node = next(
                (operand for operand in node.operands if self._is_free(operand)), node.operands[0]
            )

    def _pair_groups(self, key: Callable[[Node], Hashable], most: int, ways: int) -> None:
        """Where both graphs have as many nodes left with one key, they are taken in order.

        A node whose key is False is left out.
        """
        groups: defaultdict[Hashable, tuple[list[Node], list[Node]]] = defaultdict(lambda: ([], []))
        for side, graph in enumerate(self.graphs):
            for node in graph.nodes:
                if node not in self.partners and node.expr and (own := key(node)) is not False:
                    groups[own][side].append(node)
        for ours, theirs in groups.values():
            for pair in zip(ours, theirs) if len(ours) == len(theirs) <= most else ():
                self.pair(*pair)
                self._spread(ways)


def _best_gaps(ours: list[Hashable], theirs: list[Hashable]) -> tuple[int, int] | None:
    """How many to skip of each. In a network that repeats itself, one like node proves little."""

    def run(gaps: tuple[int, int]) -> int:
        pairs = zip(ours[gaps[0] :], theirs[gaps[1] :], range(_LONGEST_RUN))
        return sum(1 for _ in takewhile(lambda pair: pair[0] == pair[1], pairs))

    trials = filter(run, product(range(len(ours))[:_WIDEST_GAP], range(len(theirs))[:_WIDEST_GAP]))
    return max(trials, key=lambda gaps: 2 * run(gaps) - sum(gaps), default=None)


def _exactly(node: Node, inputs: dict[Node, int]) -> Hashable:
    leaves = [
        operand.detail if operand.is_constant else inputs.get(operand) for operand in node.operands
    ]
    return node.kind, node.detail, *leaves


def _form(node: Node) -> Hashable:
    """Adding a bias is not adding two layers."""
    return node.kind, *[operand.is_constant or not operand.expr for operand in node.operands]


def _alike(node: Node) -> Hashable:
    return _form(node), node.detail, sizes_of(node)


def _kin(node: Node) -> Hashable:
    """What a change of layout leaves."""
    return node.kind, sizes_of(node)


def _is_heavy(node: Node) -> bool:
    return isinstance(node.expr, Apply) and node.expr.op.heavy


def sizes_of(node: Node) -> Hashable:
    """`shape_of`, in any order."""
    return tuple(sorted(shape, key=str)) if isinstance(shape := shape_of(node), tuple) else shape


def shape_of(node: Node) -> Hashable:
    """A tensor's sizes without their names, or else the kind of its type."""
    if not isinstance(found := node.var.type, TensorType):
        return type(found).__name__
    return tuple([dim if isinstance(dim, int) else None for dim in found.shape])
