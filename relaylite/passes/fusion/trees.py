"""The fewest groups of a forest, by dynamic programming from the leaves up.

For each node we list the ways to finish the group that contains it, as far as it lies below. A way
takes in some children, each in one of its own ways, and leaves the others as arguments. Only the
ways with the fewest groups below need be kept: one with a group more is no better than ending
the group at this node, which costs the parent one argument and no operator. That way costs an
argument too, since the extra group's result is one. Of those kept, we drop any that another beats.
"""

from collections import Counter, defaultdict
from collections.abc import Hashable
from typing import NamedTuple

from relaylite.ir.types import TensorType
from relaylite.ops.lowered_integers import BYTES
from relaylite.passes.fusion.graph import GATHER, OUT, Boundary, Limits, Node, clash, stretches

# Bounds the partial ways of one node. It takes an operator with dozens of fusable operands under
# max_args to reach it; the groups are then valid, but perhaps not the fewest.
_MAX_WAYS = 256


class _Way(NamedTuple):
    groups: int  # below, counted from what ending every child's group would give
    size: int
    private: int  # arguments that no other node reads
    holds: int
    shared: frozenset[Hashable]  # the other arguments
    taken: "tuple[Node, _Way, _Way] | None"  # the last child taken in, its way, and the way before

    @property
    def args(self) -> int:
        return self.private + len(self.shared)

    def beats(self, other: "_Way") -> bool:
        """Whether it fits into every group that the other fits into."""
        return (
            self.size <= other.size
            and not self.holds & ~other.holds
            and self.private + len(self.shared - other.shared) <= other.private
        )


def _rank(way: _Way) -> tuple[int, int, int]:
    return way.groups, way.size, way.args


def _gives_bytes(node: Node) -> bool:
    type = node.binding.var.type
    return isinstance(type, TensorType) and type.dtype in BYTES


def partition_forest(nodes: list[Node], limits: Limits) -> None:
    """Join each node, or group from a diamond, to its parent where the best partition does."""
    _Forest([node for node in nodes if node.joined is None], limits).partition()


class _Forest:
    def __init__(self, nodes: list[Node], limits: Limits) -> None:
        self._nodes, self._limits = nodes, limits
        self._readers = Counter([key for node in nodes for key in node.args])
        self._children: defaultdict[Node, list[Node]] = defaultdict(list)
        for node in nodes:
            if node.users and not node.boundary:
                self._children[node.users[0].root()].append(node)
        self._best: dict[Node, _Way] = {}  # if the group ends at the node
        self._open: dict[Node, list[_Way]] = {}  # if it goes on; the smallest comes first

    def partition(self) -> None:
        for node in self._nodes:
            self._solve(node)
        chosen: dict[Node, _Way] = {}
        plain = {node: node.size for node in self._nodes if not node.holds}
        for node in reversed(self._nodes):
            way = chosen.get(node) or self._best[node]
            if node.joined is None:
                node.holds, node.size = way.holds, way.size
            while way.taken is not None:
                child, chosen[child], way = way.taken
                child.joined = node
        for parent, children in self._children.items() if self._limits.max_args is None else ():
            for child in children:
                if child.joined is None and child.holds == OUT:
                    self._cut_at_bytes(child, parent, plain)
        for parent, children in self._children.items():
            for child in children:
                if child.joined is None:
                    child.end(self._why_apart(child, parent.root()), child.users[0].op.name)

    def _cut_at_bytes(self, last: Node, parent: Node, plain: dict[Node, int]) -> None:
        """End a group at its last 8-bit value, and leave it to the next group to widen that.

        `plain` has the sizes of the nodes that hold elementwise operators alone.
        """
        node, moved, group = last, 0, parent
        while group.joined is not None:  # `root` would shorten the links, which may yet be cut
            group = group.joined
        while not _gives_bytes(node):
            inside = [child for child in self._children.get(node, ()) if child.joined is not None]
            if node not in plain or len(inside) != 1:
                return
            node, moved = inside[0], moved + plain[node]
        if moved and group.size + moved <= self._limits.max_ops and not stretches(node, parent):
            node.joined, last.joined = None, parent
            node.holds, node.size, group.size = last.holds, last.size - moved, group.size + moved

    def _solve(self, node: Node) -> None:
        shared = frozenset([key for key in node.args if self._readers[key] > 1])
        alone = _Way(0, node.size, len(node.args) - len(shared), node.holds, shared, None)
        ways = self._combine(node, alone)
        # Among equals a convolution keeps its epilogue. One operator is a group whatever it reads.
        best = min(ways, key=lambda way: (way.groups, not way.holds & OUT), default=alone)
        self._best[node] = best
        kept: list[_Way] = []
        for way in ways:
            if way.groups == best.groups and not any(other.beats(way) for other in kept):
                kept.append(way)
        self._open[node] = sorted(kept, key=lambda way: way.size)

    def _combine(self, node: Node, alone: _Way) -> list[_Way]:
        """The ways that are within the limits, best first."""
        max_args = self._limits.max_args
        offers = [(child, self._offers(child, node)) for child in self._children.get(node, ())]
        offers = sorted([pair for pair in offers if pair[1]], key=lambda pair: pair[1][0].size)
        # Taking the smallest children first is best when only their sizes matter.
        width = 1 if max_args is None and node.holds & GATHER else _MAX_WAYS
        supplied = Counter(node.args.values())
        # A child that reads less than it supplies lowers the count of arguments.
        savings = [max(0, supplied[child] - min(w.private for w in its)) for child, its in offers]
        slack, ways = sum(savings), [alone]
        for (child, its), saving in zip(offers, savings):
            slack -= saving
            ways += [
                self._take(way, child, offer, supplied[child])
                for way in ways
                for offer in its
                if way.size + offer.size <= self._limits.max_ops
                and not clash(way.holds, offer.holds)
            ]
            ways = self._distinct(ways, slack)[:width]
        return ways if max_args is None else [way for way in ways if way.args <= max_args]

    def _offers(self, child: Node, parent: Node) -> list[_Way]:
        ways = self._open[child]
        if any(way.holds & OUT for way in ways) and stretches(child, parent):
            return [way for way in ways if not way.holds & OUT]
        return ways

    def _take(self, way: _Way, child: Node, offer: _Way, supplied: int) -> _Way:
        return _Way(
            way.groups + offer.groups - self._best[child].groups - 1,
            way.size + offer.size,
            way.private + offer.private - supplied,
            way.holds | offer.holds,
            way.shared | offer.shared,
            (child, offer, way),
        )

    def _distinct(self, ways: list[_Way], slack: int) -> list[_Way]:
        """The smallest way of each sort, of those that may still come within max_args."""
        max_args, smallest = self._limits.max_args, dict[Hashable, _Way]()
        for way in sorted(ways, key=_rank):
            if max_args is None or way.args - slack <= max_args:
                smallest.setdefault((way.groups, way.private, way.holds, way.shared), way)
        return list(smallest.values())

    def _why_apart(self, child: Node, group: Node) -> Boundary:
        if reason := clash(child.holds, group.holds):
            return reason
        if child.holds & OUT and stretches(child, child.users[0].root()):
            return Boundary.STRETCHED
        too_many = child.size + group.size > self._limits.max_ops
        return Boundary.MAX_OPS if too_many or self._limits.max_args is None else Boundary.MAX_ARGS
