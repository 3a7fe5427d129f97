"""Dividing a block into the fewest regions that have no cycle between them.

A value's *wave* is the most times that a path to it has left a region. A path that leaves a region
and comes back would be a cycle, so there are at least as many regions as waves; and the offloaded
values of one wave can be one region, since no path between two of them leaves it. A region may
therefore hold branches that never meet.
"""

from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from typing import NamedTuple

from relaylite.ir.nodes import Var


class Node(NamedTuple):
    """A value, with those that have to come before it.

    Only values of one `place` share a region; the host's have none. One that `follows` stays in
    the region of its operand.
    """

    sources: Sequence[Var]
    place: Hashable
    follows: bool = False


def waves_of(nodes: Mapping[Var, Node]) -> dict[Var, int]:
    """The host's values of a wave come before its regions. `nodes` are in order."""
    waves: dict[Var, int] = {}
    users = defaultdict[Var, list[Var]](list)
    for var, node in nodes.items():
        waves[var] = 0
        for source in filter(nodes.__contains__, node.sources):
            leaves = nodes[source].place not in (None, node.place)
            waves[var] = max(waves[var], waves[source] + leaves)
            users[source].append(var)
    # What only later regions use, such as a weight's transpose, joins the first of them.
    for var, node in reversed(list(nodes.items())):
        is_inner = users[var] and all(nodes[user].place == node.place for user in users[var])
        if node.place is not None and is_inner and not node.follows:
            waves[var] = min(waves[user] for user in users[var])
    return waves
