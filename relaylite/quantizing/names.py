"""The names that the user's file gives its values, and what `keep` selects by them.

The IR has no name for `%37` or for an ONNX node's output, so those are read from the text at a
binding's span. Passes hand spans on, which is how a name still finds its value after them.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence

from relaylite.errors import Error, Span, did_you_mean, warn
from relaylite.ir.builder import Builder
from relaylite.ir.nodes import Alias, Apply, Binding, Program, Project, Var
from relaylite.ir.traversal import all_bindings, all_variables

_NUMBER_BEFORE = re.compile(r"%([0-9]+)\s*=\s*\Z")
_LAYER_AFTER = re.compile(r"\s*/\*[^*]*?\bspan=([^*]+?)(?::[0-9]+:[0-9]+)?\s*\*/")
_IMPORTED_NODE = re.compile(r"(.+?) = \w+\(.*\)")  # a line of an importer's listing
_REACH = 80  # characters from a graph binding's number to its expression


class Names:
    """The words for the values of a program: `%name`, a layer's name, or `line:column`."""

    def __init__(self, program: Program) -> None:
        self.spans: defaultdict[str, set[Span]] = defaultdict(set)
        self.spans.update({f"%{var.name}": set() for var in all_variables(program) if var.name})
        self._names: defaultdict[Span, list[str]] = defaultdict(list)
        bindings = list(all_bindings(program))
        # In `%3 = f(%x) + %y` both operators start after the `=`, and the later one is `%3`.
        outermost = {binding.span[:2]: binding for binding in bindings if binding.span}
        origins: dict[Var, Span | None] = {}
        for binding in bindings:
            span, expr = binding.span, binding.expr
            # Passes forward aliases and fields, so their names go to the call behind them.
            is_forwarded = isinstance(expr, Alias | Project)
            origin = origins[binding.var] = origins.get(expr.operands[0]) if is_forwarded else span
            if span is None or origin is None:
                continue
            for name in filter(None, _value_names(binding, span, outermost[span[:2]] is binding)):
                self.spans[f"%{name}"].add(origin)
                self._names[origin].append(f"%{name}")
            if layer := _LAYER_AFTER.match(span.source.text, span.end):
                self.spans[layer[1]].add(origin)
            if isinstance(expr, Apply) and expr.op.heavy:
                self.spans[_position(span)].add(span)

    def of(self, spans: Sequence[Span]) -> str:
        """The first name of these values that no other value has, or the first one's position."""
        names = (name for span in spans for name in self._names[span])
        return next((name for name in names if len(self.spans[name]) == 1), _position(spans[0]))


def _value_names(binding: Binding, span: Span, is_outermost: bool) -> Sequence[str | None]:
    text = span.source.text
    if span.column == 1 and (node := _IMPORTED_NODE.fullmatch(text, span.start, span.end)):
        return node[1].split(", ")
    number = _NUMBER_BEFORE.search(text, max(span.start - _REACH, 0), span.start)
    return [binding.var.name, number[1] if number and is_outermost else None]


def _position(span: Span) -> str:
    return f"{span.line}:{span.column}"


class Keep:
    """The operators and values that are to stay float32."""

    def __init__(self, words: Iterable[str], names: Names) -> None:
        self._spans = {word: _spans_named(word, names) for word in words}
        self._idle = dict.fromkeys(self._spans)

    def selects(self, operator: str, spans: Sequence[Span | None] = ()) -> bool:
        """Whether a word names the operator, or one of the values at `spans`."""
        words = [w for w, own in self._spans.items() if w == operator or not own.isdisjoint(spans)]
        for word in words:
            self._idle.pop(word, None)
        return bool(words)

    def warn_of_idle_words(self) -> None:
        for word in self._idle:
            warn(f"keeping {word} changes nothing: it names no part of what would be quantized")


def _spans_named(word: str, names: Names) -> set[Span]:
    operators, bare = Builder.operators(), word.removeprefix("%")
    found = [names.spans[key] for key in (f"%{bare}", bare) if key in names.spans]
    if not found and word not in operators:
        known = [*names.spans, *([] if word.startswith("%") else operators)]
        raise Error(f"keep: there is no operator or value {word}{did_you_mean(word, known)}")
    return set().union(*found)
