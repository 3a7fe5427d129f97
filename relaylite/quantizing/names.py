"""The words by which `keep` selects operators and values, and by which the report names layers."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from relaylite.errors import Error, Span, did_you_mean, warn
from relaylite.ir.builder import Builder
from relaylite.ir.nodes import Alias, Apply, Program, Project, Var
from relaylite.ir.traversal import all_bindings, all_variables


class Names:
    """The calls that `%name`, a layer's name or `line:column` stands for, by their spans."""

    def __init__(self, program: Program) -> None:
        self.spans: defaultdict[str, set[Span]] = defaultdict(set)
        self.spans.update({f"%{var.name}": set() for var in all_variables(program) if var.name})
        self._names: defaultdict[Span, list[str]] = defaultdict(list)
        calls: dict[Var, Span | None] = {}
        for binding in all_bindings(program):
            var, expr = binding.var, binding.expr
            # An alias or a field stands for the call behind it.
            is_wire = isinstance(expr, Alias | Project)
            span = calls[var] = calls.get(expr.operands[0]) if is_wire else binding.span
            if span is None:
                continue
            for name in var.names:
                self.spans[f"%{name}"].add(span)
                self._names[span].append(f"%{name}")
            if binding.layer:
                self.spans[binding.layer].add(span)
            if isinstance(expr, Apply) and expr.op.heavy:
                self.spans[span.position].add(span)

    def of(self, spans: Sequence[Span]) -> str:
        """The first name of these values that no other value has, or the first one's position."""
        names = (name for span in spans for name in self._names[span])
        return next((name for name in names if len(self.spans[name]) == 1), spans[0].position)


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
