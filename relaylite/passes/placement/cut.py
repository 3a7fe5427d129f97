"""Labelling nodes with devices so that the fewest bytes cross.

A value and all its users form a *net*. Since a value is copied once for each destination, a net
costs its weight once for every label in it but the first. With two labels the cheapest labelling
is a minimum cut. With more, the nodes of two labels at a time are divided again by such a cut,
which never costs more, until that changes nothing.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

DEFAULT = 0
_MAX_SWEEPS = 4
# Keeps the sum of all weights within int64. No tensor that can be allocated is this large.
_MAX_WEIGHT = 1 << 40
# SciPy's capacities are int32, and it adds those of opposite edges.
_CAPACITY_BITS = 29


class Net(NamedTuple):
    weight: int
    nodes: tuple[int, ...]


def cheapest_labels(count: int, fixed: Mapping[int, int], nets: Sequence[Net]) -> list[int]:
    """A label for each of `count` nodes, keeping the `fixed` ones. Ties go to the lower label."""
    labels = [fixed.get(node, DEFAULT) for node in range(count)]
    in_use = {DEFAULT, *fixed.values()}
    for _ in range(_MAX_SWEEPS if len(in_use) > 2 else len(in_use) - 1):
        before = list(labels)
        for low, high in sorted(_neighbours(labels, nets)):
            _divide(labels, low, high, fixed, nets)
        if labels == before:
            break
    return labels


def _neighbours(labels: list[int], nets: Sequence[Net]) -> set[tuple[int, int]]:
    """The pairs of labels that meet in some net."""
    mixes = {frozenset([labels[node] for node in net.nodes]) for net in nets}
    return {pair for mix in mixes for pair in combinations(sorted(mix), 2)}


def _divide(
    labels: list[int], low: int, high: int, fixed: Mapping[int, int], nets: Sequence[Net]
) -> None:
    """Divide the nodes that have either label between the two, at the least cost."""
    source, sink = len(labels), len(labels) + 1
    terminals = {high: source, low: sink}
    open_nets = []
    for net in nets:
        members = [node for node in net.nodes if labels[node] in terminals]
        nodes = {terminals[labels[node]] if node in fixed else node for node in members}
        if len(nodes) > 1 and not (source in nodes and sink in nodes):
            open_nets.append(Net(min(net.weight, _MAX_WEIGHT), tuple(nodes)))
    side = _connected(open_nets, source, sink)
    if sink in side:  # otherwise nothing has to be cut, and SciPy need not be loaded
        side = _source_side(open_nets, source, sink)
    for node, label in enumerate(labels):
        if label in terminals and node not in fixed:
            labels[node] = high if node in side else low


def _connected(nets: Sequence[Net], source: int, sink: int) -> set[int]:
    nets_of = defaultdict(list)
    for number, net in enumerate(nets):
        for node in net.nodes:
            nets_of[node].append(number)
    reached, crossed, pending = {source}, set[int](), [source]
    while pending and sink not in reached:
        for number in nets_of[pending.pop()]:
            if number not in crossed:
                crossed.add(number)
                pending += [node for node in nets[number].nodes if node not in reached]
                reached.update(nets[number].nodes)
    return reached


def _source_side(nets: Sequence[Net], source: int, sink: int) -> set[int]:
    """The smallest source side of a minimum cut."""
    from scipy.sparse import csgraph

    residual = _capacities(nets, sink + 1)
    # Weights may be too large for SciPy. So the flow is found in large units first, which leaves
    # less than one unit unused on each edge of some cut, and then what remains in smaller ones.
    at_most = sum(net.weight for net in nets)
    while at_most:
        shift = max(0, at_most.bit_length() - _CAPACITY_BITS)
        units = residual.copy()
        units.data = np.minimum(units.data, at_most) >> shift
        flow = csgraph.maximum_flow(units.astype(np.int32), source, sink).flow
        residual = residual - flow.astype(np.int64) * (1 << shift)
        at_most = units.nnz << shift if shift else 0
    residual.eliminate_zeros()
    return set(csgraph.breadth_first_order(residual, source, return_predecessors=False).tolist())


def _capacities(nets: Sequence[Net], count: int) -> Any:
    """A graph in which parting a net's nodes costs its weight once, however many they are."""
    from scipy.sparse import csr_array

    edges: list[tuple[int, int, int]] = []
    for weight, nodes in nets:
        if len(nodes) == 2:
            edges += [(nodes[0], nodes[1], weight), (nodes[1], nodes[0], weight)]
            continue
        # Every way from one of its nodes to another leads through the same edge.
        way_in, way_out, count = count, count + 1, count + 2
        edges.append((way_in, way_out, weight))
        for node in nodes:
            edges += [(node, way_in, weight + 1), (way_out, node, weight + 1)]
    starts, ends, weights = np.array(edges, np.int64).T
    return csr_array((weights, (starts.astype(np.int32), ends.astype(np.int32))), (count, count))
