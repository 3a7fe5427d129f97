"""Fusing an operator that has several users, with everything up to where they meet."""

from relaylite.passes.fusion.graph import OUT, Boundary, Limits, Node, clash, stretches


def contract_diamonds(nodes: list[Node], limits: Limits) -> None:
    """Leave a forest: each group either ends, or has all its users in one other group."""
    meeting = _post_dominators(nodes, limits.max_ops)
    for node in nodes:
        if len(node.users) < 2 or node.boundary or node.joined:
            continue
        if len({user.root() for user in node.users}) > 1:
            sink = meeting.get(node)
            if reason := _contract(node, sink.root(), limits) if sink else Boundary.FORKS:
                node.end(reason, sink.op.name if sink else "")


def _post_dominators(nodes: list[Node], reach: int) -> dict[Node, Node]:
    """For each node the first one on all its paths, if that is near enough to be in its group."""
    meeting: dict[Node, Node] = {}
    height: dict[Node, int] = {}  # the longest path from a node to the end of a group
    for node in reversed(nodes):
        height[node] = 0
        if node.users and not node.boundary:
            height[node] = 1 + max([height[user] for user in node.users])
            sink = _common(node.users, meeting, reach)
            if sink is not None and height[node] - height[sink] < reach:
                meeting[node] = sink
    return meeting


def _common(users: list[Node], meeting: dict[Node, Node], reach: int) -> Node | None:
    """The users' nearest common ancestor. Each step passes a node that the group would need."""
    first = users[0]
    for second in users[1:]:
        steps = 0
        while first is not second:
            if first.position > second.position:
                first, second = second, first
            if first not in meeting or (steps := steps + 1) > reach:
                return None
            first = meeting[first]
    return first


def _contract(source: Node, sink: Node, limits: Limits) -> Boundary | None:
    """Join the groups from `source` to `sink`, or say why not."""
    parts, seen = [source], {source, sink}
    holds, size = sink.holds, sink.size
    for part in parts:  # it grows
        if part.holds and (reason := clash(holds, part.holds)):
            return reason
        if part.holds & OUT and stretches(part, sink):
            return Boundary.STRETCHED
        holds, size = holds | part.holds, size + part.size
        if size > limits.max_ops:
            return Boundary.MAX_OPS
        for user in part.users:
            if (group := user.root() if user.joined else user) not in seen:
                seen.add(group)
                parts.append(group)
    if limits.max_args is not None:
        args = {
            key: producer
            for part in (*parts, sink)
            for key, producer in part.args.items()
            if producer not in seen
        }
        if len(args) > limits.max_args:
            return Boundary.MAX_ARGS
        sink.args = args
    sink.holds, sink.size = holds, size
    for part in parts:
        part.joined = sink
    return None
