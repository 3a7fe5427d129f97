"""Folding weights into the nodes that use them. They are most of a network's nodes otherwise.

Relay does not say which parameters are weights. We take for data the first parameter, those of its
type, scalars and tuples, and those from which a chain of first operands leads to a heavy operator
or to the result. A wrong guess loses nothing, since a weight is still named in each of its users.
"""

from collections import defaultdict

from relaylite.ir.types import TensorType
from relaylite.view.graph import Edge, Graph, Node, NodeKind, Weight

# Past this many operators, those that compute only on weights are folded away with them.
_LARGE = 60
_COMPUTING = (NodeKind.OPERATOR, NodeKind.CAST, NodeKind.COPY)


def fold_weights(graph: Graph) -> None:
    users: dict[Node, list[Node]] = defaultdict(list)
    for node in graph.nodes:
        for edge in node.inputs:
            users[edge.source].append(node)
    weights = _weights(graph, users)
    for node in graph.nodes:
        folded = [edge for edge in node.inputs if edge.source in weights]
        node.inputs = [edge for edge in node.inputs if edge.source not in weights]
        node.weights = [_weight(edge) for edge in folded]
    graph.nodes = [
        node
        for node in graph.nodes
        if node not in weights and (node.kind is not NodeKind.CONSTANT or users[node])
    ]


def _weights(graph: Graph, users: dict[Node, list[Node]]) -> set[Node]:
    parameters = set(graph.parameters) - _data(graph)
    is_large = sum(node.kind in (*_COMPUTING, NodeKind.HEAVY) for node in graph.nodes) > _LARGE
    found: set[Node] = set()
    for node in graph.nodes:
        is_derived = node.kind in _COMPUTING and all(e.source in found for e in node.inputs)
        is_fixed = node.kind is NodeKind.CONSTANT or node in parameters or (is_large and is_derived)
        if is_fixed and users[node] and not any(map(_needs_edges, users[node])):
            found.add(node)
    return found


def _needs_edges(node: Node) -> bool:
    """Whether it matters by which way a value comes in."""
    return node.kind is NodeKind.RESULT or node.title in ("if", "match")


def _data(graph: Graph) -> set[Node]:
    """The parameters that are no weights, among other nodes."""
    pending = graph.parameters[:1]
    first = {edge.type for node in graph.nodes for edge in node.inputs if edge.source in pending}
    for node in graph.nodes:
        if node.kind is NodeKind.HEAVY:  # its second operand is a weight, whatever its type
            pending.append(node)
            continue
        for source, type, *_ in node.inputs:
            is_odd = type in first or not (isinstance(type, TensorType) and type.shape)
            if node.kind is NodeKind.RESULT or (source.kind is NodeKind.PARAMETER and is_odd):
                pending.append(source)
    found: set[Node] = set()
    while pending:
        if (node := pending.pop()) not in found:
            found.add(node)
            pending += [edge.source for edge in node.inputs[:1]]
    return found


def _weight(edge: Edge) -> Weight:
    """A computed weight goes by the name of the first that it was computed from."""
    source = edge.source
    if source.kind not in _COMPUTING:
        return Weight(source.title + edge.path, edge.type, role=edge.role)
    derivation = frozenset([source.kind]).union(*(weight.derivation for weight in source.weights))
    names = [weight.name for weight in source.weights if weight.name.startswith("%")]
    return Weight(names[0] if names else "constant", edge.type, derivation, edge.role)
