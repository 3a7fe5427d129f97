"""A graph in Graphviz's language, and from there to a picture."""

import html
import shutil
import subprocess
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import groupby

from relaylite.errors import Error, warn
from relaylite.ir.devices import Device
from relaylite.ir.nodes import Program
from relaylite.ir.types import FunctionType, TensorType, TupleType, Type
from relaylite.view.graph import Box, Edge, Graph, Node, NodeKind, Weight, build_graph
from relaylite.view.weights import fold_weights

FORMATS = ("svg", "png", "dot")

_SLOW = 3_000  # nodes
_LINE = 44  # characters of a label
_NAME = 28
_INK, _FAINT, _FRAME = "#1f2933", "#5f6b7a", "#9aa5b1"
_PLAIN = ("#ffffff", "#7b8794")  # a fill and its outline
_HOST = ("#dbeafe", "#3b76c4")
_ACCELERATORS = [
    ("#d5f2dc", "#2f8f4e"),
    ("#e9dffb", "#7c56c2"),
    ("#cdf1f1", "#1d8a8f"),
    ("#fbdfee", "#b8487f"),
    ("#ebe7d6", "#857a45"),
]
_MARKED = {NodeKind.COPY: ("#ffd9d2", "#cf3b24"), NodeKind.CAST: ("#fff0bd", "#b7800a")}
_DERIVATION_NOTES = {
    NodeKind.OPERATOR: ", derived",
    NodeKind.CAST: f', <font color="{_MARKED[NodeKind.CAST][1]}"><b>cast</b></font>',
    NodeKind.COPY: f', <font color="{_MARKED[NodeKind.COPY][1]}"><b>copied</b></font>',
}
_PREAMBLE = f"""\
digraph relay {{
  graph [fontname=Helvetica, fontsize=10, fontcolor="{_FAINT}", bgcolor=white, pad=0.2,
         ranksep=0.2, nodesep=0.3, newrank=true, labeljust=l, tooltip=" "];
  node [fontname=Helvetica, fontsize=11, fontcolor="{_INK}", shape=box, height=0.3,
        margin="0.12,0.04"];
  edge [fontname=Helvetica, fontsize=9, fontcolor="{_FAINT}", color="{_FAINT}", arrowsize=0.6];"""


def draw(program: Program, format: str) -> bytes:
    """The picture of a checked program, in one of `FORMATS`."""
    graph = build_graph(program)
    fold_weights(graph)
    source = "\n".join(_Writer(graph).lines()).encode()
    if format == "dot":
        return source
    if (dot := shutil.which("dot")) is None:
        raise Error(
            f"a .{format} file needs Graphviz's `dot`: install Graphviz (apt install graphviz, "
            "brew install graphviz or conda install graphviz), or write a .dot file"
        )
    if len(graph.nodes) > _SLOW:
        warn(f"Graphviz may take minutes over {len(graph.nodes):,} nodes", severity="note")
    try:
        done = subprocess.run([dot, f"-T{format}"], input=source, capture_output=True, check=False)
    except OSError as error:
        raise Error(f"cannot run {dot}: {error.strerror or error}") from None
    if done.returncode or not done.stdout:
        reason = done.stderr.decode(errors="replace").strip() or f"status {done.returncode}"
        raise Error(f"Graphviz could not draw the graph: {reason[:500]}")
    return done.stdout


class _Writer:
    def __init__(self, graph: Graph) -> None:
        self.nodes = graph.nodes
        self.names = {node: f"n{number}" for number, node in enumerate(graph.nodes)}
        self.colours = _colours(graph.nodes)
        self.contents: dict[Box | None, dict[Node | Box, None]] = defaultdict(dict)
        for node in graph.nodes:
            self.contents[node.box][node] = None
            box = node.box
            while box and box not in self.contents[box.parent]:
                self.contents[box.parent][box] = None
                box = box.parent
        self.boxes = 0

    def lines(self) -> Iterator[str]:
        yield _PREAMBLE
        yield from self._contents(None)
        for node in self.nodes:
            yield from (self._edge(edge, node) for edge in dict.fromkeys(node.inputs))
        if self.colours:  # last, or the boxes would inherit it
            cells = "".join(
                f'<td bgcolor="{fill}" border="1" color="{outline}">{_escaped(str(place))}</td>'
                for place, (fill, outline) in self.colours.items()
            )
            table = f'<table border="0" cellspacing="5" cellpadding="4"><tr>{cells}</tr></table>'
            yield f'  graph [labelloc=t, fontcolor="{_INK}", label=<{table}>];'
        yield "}\n"

    def _contents(self, box: Box | None) -> Iterator[str]:
        for item in self.contents[box]:
            if isinstance(item, Node):
                yield self._node(item)
                continue
            self.boxes += 1
            style, fill = ("filled", "#f3f5f8") if item.is_kernel else ("dashed", "white")
            frame = self.colours[item.compiler][1] if item.compiler in self.colours else _FRAME
            yield f"  subgraph cluster_{self.boxes} {{"
            label = "<br/>".join(_escaped(_cut(line, _LINE)) for line in (item.label, *item.marks))
            yield (
                f'  graph [label=<{label}>, style="rounded,{style}", '
                f'fillcolor="{fill}", color="{frame}"];'
            )
            yield from self._contents(item)
            yield "  }"

    def _node(self, node: Node) -> str:
        fill, outline = _MARKED.get(node.kind) or self.colours.get(_place(node), _PLAIN)
        title = _escaped(_cut(node.title, _LINE))
        if is_bold := node.kind in (NodeKind.HEAVY, *_MARKED):
            title = f"<b>{title}</b>"
        names = [node.name, node.layer * (f"%{node.layer}" != node.name)]
        details = [
            *(_escaped(_cut(name, 2 * _LINE)) for name in names),
            _summary(node),
            *_weight_lines(node.weights),
        ]
        rows = f"<tr><td>{title}</td></tr>" + "".join(
            f'<tr><td><font point-size="9" color="{_FAINT}">{line}</font></td></tr>'
            for line in details
            if line
        )
        is_end = node.kind in (NodeKind.PARAMETER, NodeKind.CONSTANT, NodeKind.RESULT)
        shape = "ellipse" if is_end else "box"
        style = "filled" if is_end or node.kind in _MARKED else "rounded,filled"
        operands = [f"{weight.name}: {weight.type}" for weight in node.weights]
        tooltip = _quoted([node.title, *filter(None, names), *node.attributes, *operands])
        return (
            f'  {self.names[node]} [shape={shape}, style="{style}", fillcolor="{fill}", '
            f'color="{outline}", penwidth={1.6 if is_bold else 1}, tooltip={tooltip}, '
            f'label=<<table border="0" cellspacing="0" cellpadding="1">{rows}</table>>];'
        )

    def _edge(self, edge: Edge, user: Node) -> str:
        label = _cut(" ".join(filter(None, [edge.role, edge.path, _short(edge.type)])), _LINE)
        settings = f"label=<  {_escaped(label)} >"
        if NodeKind.COPY in (edge.source.kind, user.kind):
            settings += f', color="{_MARKED[NodeKind.COPY][1]}", penwidth=1.6'
        elif isinstance(edge.type, FunctionType):
            settings += ", style=dashed"
        return f"  {self.names[edge.source]} -> {self.names[user]} [{settings}];"


def _place(node: Node) -> Device | str:
    """The compiler whose region it is in, or else its device, if it has one."""
    return (node.box and node.box.compiler) or node.device or ""


def _colours(nodes: Sequence[Node]) -> dict[Device | str, tuple[str, str]]:
    """The host has the same colour in every picture."""
    ordered = sorted({_place(node) for node in nodes} - {""}, key=str)
    colours = dict.fromkeys([place for place in ordered if str(place) == "cpu:0"][:1], _HOST)
    for number, place in enumerate([place for place in ordered if place not in colours]):
        colours[place] = _ACCELERATORS[number % len(_ACCELERATORS)]
    return colours


def _summary(node: Node) -> str:
    """As many attributes as fit on a line; the tooltip has them all."""
    if node.kind is NodeKind.COPY and node.inputs:
        return _escaped(f"{node.inputs[0].source.device} \N{RIGHTWARDS ARROW} {node.device}")
    shown = ""
    for attribute in node.attributes:
        compact = attribute.replace(", ", ",").replace('"', "")
        if len(shown) + len(compact) > _LINE:
            return _escaped(f"{shown}\N{HORIZONTAL ELLIPSIS}")
        shown += f"{compact}  "
    return _escaped(shown.strip())


def _weight_lines(weights: Sequence[Weight]) -> Iterator[str]:
    """Neighbours of one type share a line, as the four of a batch norm do."""
    for (type, derivation, role), group in groupby(
        weights, lambda weight: (weight.type, weight.derivation, weight.role)
    ):
        names = [_cut(weight.name, _NAME) for weight in group]
        named = ", ".join(names)
        if len(named) > _NAME:
            named = f"{names[0]} and {len(names) - 1} more"
        is_literal = not named.startswith(("%", "constant"))
        line = _escaped(named if is_literal else f"{named}: {_cut(_short(type), _LINE)}")
        yield (
            f"{role} " * bool(role)
            + line
            + "".join(note for kind, note in _DERIVATION_NOTES.items() if kind in derivation)
        )


def _short(type: Type) -> str:
    if isinstance(type, TensorType):
        sizes = "\N{MULTIPLICATION SIGN}".join("?" if n is None else str(n) for n in type.shape)
        return f"{type.dtype}[{sizes}]" if sizes else str(type.dtype)
    if isinstance(type, TupleType):
        return f"({', '.join(map(_short, type.fields))})"
    return "fn" if isinstance(type, FunctionType) else str(type)


def _cut(text: str, most: int) -> str:
    half = most // 2
    return text if len(text) <= most else f"{text[: half - 1]}\N{HORIZONTAL ELLIPSIS}{text[-half:]}"


def _escaped(text: str) -> str:
    """Text from a program, safe in a label. Graphviz gives backslashes a meaning even there."""
    printable = "".join(char if char.isprintable() else " " for char in text)
    return html.escape(printable).replace("\\", "\\\\")


def _quoted(lines: Sequence[str]) -> str:
    return '"' + "&#10;".join(_escaped(_cut(line, 200)) for line in lines[:20]) + '"'
