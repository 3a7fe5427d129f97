"""Wrapping each match of a compiler's patterns in a function, as TVM's MergeComposite does."""

from collections import Counter, defaultdict
from dataclasses import replace
from itertools import count

from relaylite.errors import Error, warn
from relaylite.ir.nodes import Binding, Block, Constant, Library, Program, Var
from relaylite.ir.types import is_plain
from relaylite.ops.registry import ADDED
from relaylite.passes.base import Context, register
from relaylite.passes.dead_code import without_dead_code
from relaylite.passes.matching.matcher import Match, Matcher
from relaylite.passes.matching.patterns import Pattern, kind_of
from relaylite.passes.offloading.outline import Offloader, Outline, require_compiler
from relaylite.passes.sweep import has_check


@register("merge-composite", "MergeComposite")
def merge_composite(program: Program, context: Context, *, compiler: str) -> Program:
    """Wrap each match of a definition `@COMPILER.*` in a function with `Composite=`.

    The patterns with the most operators go first, and equals in the order of their text.
    """
    require_compiler(compiler, "merge-composite")
    if not (patterns := _patterns(program, compiler)):
        return program
    merger = _Merger(program, context, compiler, patterns)
    return without_dead_code(replace(merger.program, functions=merger.functions()))


def _patterns(program: Program, compiler: str) -> list[Pattern]:
    own = program.templates
    sources = own | {name: found for name, found in ADDED.items() if name not in own}
    patterns, names = [], [name for name in sources if name.startswith(f"{compiler}.")]
    for name in names:
        try:
            if isinstance(source := sources[name], Library):
                patterns.append(Pattern(source, name, expands=True))
        except Error as error:
            fault = error.diagnostics[0]
            warn(f"@{name} is not used as a pattern: {fault.message}", fault.span, "note")
    if not names:
        warn(f"merge-composite: neither the program nor a plugin has a definition @{compiler}.*")
    return sorted(patterns, key=lambda pattern: -len(pattern.operators))


class _Merger(Offloader):
    def __init__(
        self, program: Program, context: Context, compiler: str, patterns: list[Pattern]
    ) -> None:
        super().__init__(program, context, compiler)
        self._patterns, self._numbers = patterns, count()
        barriers = self.pinned | {var for var, b in self.originals.items() if has_check(b)}
        self._matcher = Matcher({var: b.expr for var, b in self.originals.items()}, barriers)

    def offload(self, block: Block) -> None:
        free = {binding.var for binding in block.bindings}
        matches = self._matches(block, free)
        for binding in block.bindings:
            if binding.var in matches:
                self._wrap(*matches[binding.var])
            elif binding.var in free:
                self.leave(binding)

    def _matches(self, block: Block, free: set[Var]) -> dict[Var, tuple[Pattern, Match]]:
        """By their roots. What they take is no longer `free`."""
        roots = defaultdict[object, list[Binding]](list)
        for binding in reversed(block.bindings):
            roots[kind_of(binding.expr)].append(binding)
        matches = {}
        for pattern in self._patterns:
            for root in (binding for binding in roots[pattern.root_kind] if binding.var in free):
                found = self._matcher.match(pattern, root.var)
                obstacle = self._obstacle(pattern, found, free) if found else self._matcher.miss
                if obstacle:
                    self.context.explain(root.span, f"{pattern.name} does not match: {obstacle}")
                elif found:
                    matches[root.var] = pattern, found
                    free -= _computed(pattern, found)
        return matches

    def _obstacle(self, pattern: Pattern, found: Match, free: set[Var]) -> str:
        root, members = found[pattern.root], _computed(pattern, found)
        if root in self.pinned:
            return "its value is tied to a device"
        if not members <= free:
            return "a part of it is in another composite, or outside this branch or function"
        if not all(is_plain(var.type) for var in found.values()):
            return "it takes more than tensors"
        within = Counter(arg for var in members for arg in self.originals[var].expr.operands)
        taken = {found[param] for param in pattern.params}
        for var in found.values():
            is_shared = var in taken or within[var] < self.use_count[var]
            if var in members and var is not root and is_shared:
                kind = kind_of(self.originals[var].expr)
                return f"its {kind if isinstance(kind, str) else 'tuple'} has other users"
        return ""

    def _wrap(self, pattern: Pattern, found: Match) -> None:
        """The function has the form of the pattern, so that a back end can rely on that."""
        outline, stem = Outline(), f"FunctionVar_{next(self._numbers)}"
        inner = {p: outline.take(found[p], f"{stem}_{i}") for i, p in enumerate(pattern.params)}
        for own, step in pattern.steps.items():
            operands = tuple([inner[operand] for operand in step.operands])
            inner[own] = outline.copy(self.originals[found[own]], operands)
        parts = "".join(f"{name}_" for name in pattern.operators)
        attributes = ("PartitionedFromPattern", parts), ("Composite", pattern.name)
        function = outline.function(inner[pattern.root], attributes)
        self.replaced[found[pattern.root]] = self.call(function, function, outline.args)


def _computed(pattern: Pattern, found: Match) -> set[Var]:
    """The values that move into the function. Constants are only copied."""
    return {found[own] for own, step in pattern.steps.items() if not isinstance(step, Constant)}
