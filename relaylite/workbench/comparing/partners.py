"""Which values of two programs ought to be equal: by structure, by name and by layer."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from relaylite.ir.nodes import Var
from relaylite.standalone.scales import scales_within
from relaylite.workbench.comparing.departures import Row
from relaylite.workbench.listing import Item, Listing
from relaylite.workbench.structure.graphs import Graph, Node
from relaylite.workbench.structure.matching import Matching, Pair, shape_of, sizes_of


class Partners:
    """`rows` has one for each pair of tensors. `inputs` are the parameters that get one value."""

    def __init__(self, ours: Listing, theirs: Listing, inputs: Sequence[tuple[Var, Var]]) -> None:
        self._listings = ours, theirs
        self._graphs = first, second = _graph(ours), _graph(theirs)
        self._matching = Matching(first, second, [(first.of[a], second.of[b]) for a, b in inputs])
        self._partners = self._matching.partners
        self._matching.complete(self._hints(list(self._same_names())))
        self._scales = scales_within(ours.program), scales_within(theirs.program)
        pairs = [(node, self._partners[node]) for node in first.nodes if node in self._partners]
        results = self._results()
        # A name makes no pair sure, since printers make names up.
        self._sure = {(a.var, b.var) for a, b in self._same_so_far(pairs)} | {*results}
        tensors = [(a.var, b.var) for a, b in pairs if self._are_comparable(a, b)]
        self.rows = [self._row(*pair) for pair in dict.fromkeys([*tensors, *results])]

    def _row(self, one: Var, other: Var) -> Row:
        item, partner = self._listings[0].items[one], self._listings[1].items[other]
        is_guess = (one, other) not in self._sure
        return Row(item, item.title, partner, self._scales[1].get(other), is_guess)

    def _results(self) -> list[tuple[Var, Var]]:
        ours, theirs = (listing.results for listing in self._listings)
        return [(a, b) for a, b in zip(ours, theirs) if a and b] * (len(ours) == len(theirs))

    def _same_names(self) -> Iterator[tuple[str, Pair]]:
        ours, theirs = map(_by_name, self._listings, self._graphs)
        return ((name, (ours[name], theirs[name])) for name in ours if name in theirs)

    def _hints(self, named: Sequence[tuple[str, Pair]]) -> list[Pair]:
        """Numbers count only if nothing shows that either program was numbered anew."""
        numbered = [pair for name, pair in named if name.isdigit()]
        is_kept = all(
            shape_of(a) == shape_of(b)
            and self._partners.get(a, b) is b
            and self._partners.get(b, a) is a
            for a, b in numbered
        )
        ours, theirs = (listing.layer_outputs for listing in self._listings)
        first, second = self._graphs
        layers = [
            (first.of[ours[name]], second.of[theirs[name]]) for name in ours if name in theirs
        ]
        words = [pair for name, pair in named if not name.isdigit()]
        hints = [*words, *layers, *numbered * is_kept]
        return [(a, b) for a, b in hints if sizes_of(a) == sizes_of(b)]

    def _same_so_far(self, pairs: Sequence[Pair]) -> Iterator[Pair]:
        """The pairs up to which, and just after which, the two graphs have one form."""
        unsure = set[Node]()
        for a, b in pairs:
            is_fed_alike = self._matching.operands_agree(a, b, by_value=False)
            is_used_alike = all(
                user in self._partners or _is_idle(user) for user, _ in (*a.users, *b.users)
            )
            if is_fed_alike and is_used_alike and unsure.isdisjoint(a.operands):
                yield a, b
            else:
                unsure.add(a)

    def _are_comparable(self, a: Node, b: Node) -> bool:
        """Codes are compared with real numbers only if it is known what they stand for."""
        if not all(map(_is_tensor_of, self._listings, (a, b))):
            return False
        dtypes = [node.var.tensor.dtype for node in (a, b)]
        if (a.var, b.var) in self._sure:
            return True
        is_real = [
            d.is_float or n.var in known for d, n, known in zip(dtypes, (a, b), self._scales)
        ]
        return dtypes[0] is dtypes[1] or all(is_real)

    def confirmed(self, rows: Sequence[Row]) -> list[Row]:
        """Without the pairs that were only guessed, and whose difference leads nowhere.

        A pass that folds a scale into weights, say, leaves a convolution with other values.
        """
        by_var = defaultdict[Var, list[Row]](list)
        for row in rows:
            by_var[row.item.var].append(row)
        # For each node: whether the nearest values from it on depart. None if none is compared.
        spreads: dict[Node, bool | None] = {}
        dropped, has_results = set[Row](), bool(self._results())
        for node in reversed(self._graphs[0].nodes):
            later = {spreads.get(user) for user, _ in node.users} - {None}
            own = by_var.get(node.var, [])
            later |= {row.departs for row in own if not row.is_guess}
            if False in later or (not later and has_results):
                dropped.update(row for row in own if row.departs and row.is_guess)
            kept = {row.departs for row in own if row not in dropped} or later
            spreads[node] = any(kept) if kept else None
        return [row for row in rows if row not in dropped]

    def alone(self, rows: Sequence[Row]) -> list[list[Item]]:
        """For each program, the tensors that it computes and that are in none of the rows."""
        seen = {item.var for row in rows for item in (row.item, row.partner) if item}
        return [
            [
                listing.items[n.var]
                for n in graph.nodes
                if _is_tensor_of(listing, n) and n.expr and n.var not in seen
            ]
            for listing, graph in zip(self._listings, self._graphs)
        ]


def _is_tensor_of(listing: Listing, node: Node) -> bool:
    item = listing.items.get(node.var)
    return item is not None and item.parts is node.var and not _is_idle(node)


def _is_idle(node: Node) -> bool:
    """A field that nothing reads, such as the mean that a batch norm hands back."""
    return node.kind.startswith(".") and not node.users


def _graph(listing: Listing) -> Graph:
    def source(var: Var) -> Var:
        parts = listing.items[var].parts
        return parts if isinstance(parts, Var) else var

    return Graph(listing.program, source)


def _by_name(listing: Listing, graph: Graph) -> Mapping[str, Node]:
    """The names that only one computed tensor has."""
    bearers = defaultdict[str, set[Node]](set)
    for item in listing.items.values():
        if (
            isinstance(item.parts, Var)
            and (node := graph.of[item.var]).expr
            and not node.is_constant
        ):
            for name in item.names:
                bearers[name].add(node)
    return {name: nodes.pop() for name, nodes in bearers.items() if len(nodes) == 1}
