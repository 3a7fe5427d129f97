"""Finding which node of one graph is which of another, in about linear time.

Partners spread from pair to pair, to operands and to users. The surest way is exhausted first:

1. to nodes that are the same in all but their computed operands;
2. to nodes of the same kind;
3. across a few nodes that only one graph has, or that differ in kind.

The first alone pairs every node of two graphs that are the same.
"""

from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Iterable, Iterator
from itertools import product
from typing import TypeAlias

from relaylite.ir.types import TensorType
from relaylite.workbench.graphs import Graph, Node

Pair: TypeAlias = tuple[Node, Node]

_WIDEST_GAP = 8  # nodes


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
                self._around(*loose.popleft(), lambda node: node.kind)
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
            trials = product(enumerate(self._upstream(a)), enumerate(self._upstream(b)))
            found = [(i + j, x, y) for (i, x), (j, y) in trials if _alike(x) == _alike(y)]
            if found:
                self.pair(*min(found, key=lambda trial: trial[0])[1:])
            if a.expr and b.expr and shape_of(a) == shape_of(b):
                self.pair(a, b)

    def _upstream(self, node: Node) -> Iterator[Node]:
        for _ in range(_WIDEST_GAP):
            if not (self._is_free(node) and node.operands):
                return
            yield node
            node = next(
                (operand for operand in node.operands if self._is_free(operand)), node.operands[0]
            )

    def _pair_groups(self, key: Callable[[Node], Hashable], most: int, ways: int) -> None:
        """Where both graphs have as many nodes left with one key, they are taken in order."""
        groups: defaultdict[Hashable, tuple[list[Node], list[Node]]] = defaultdict(lambda: ([], []))
        for side, graph in enumerate(self.graphs):
            for node in graph.nodes:
                if node not in self.partners and node.expr:
                    groups[key(node)][side].append(node)
        for ours, theirs in groups.values():
            for pair in zip(ours, theirs) if len(ours) == len(theirs) <= most else ():
                self.pair(*pair)
                self._spread(ways)


def _exactly(node: Node, inputs: dict[Node, int]) -> Hashable:
    leaves = [
        operand.detail if operand.is_constant else inputs.get(operand) for operand in node.operands
    ]
    return node.kind, node.detail, *leaves


def _alike(node: Node) -> Hashable:
    return node.kind, node.detail, shape_of(node)


def shape_of(node: Node) -> Hashable:
    """A tensor's sizes without their names, or else the kind of its type."""
    if not isinstance(found := node.var.type, TensorType):
        return type(found).__name__
    return tuple([dim if isinstance(dim, int) else None for dim in found.shape])
