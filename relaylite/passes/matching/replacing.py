"""Replacing each match of a pattern, in one sweep."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import TypeAlias

from relaylite.checker.check import check_program
from relaylite.checker.instances import Instance, instantiated
from relaylite.errors import Diagnostic, Error, Span, hint_among
from relaylite.ir.nodes import (
    Alias,
    Apply,
    Binding,
    Function,
    Library,
    Program,
    Project,
    Tuple,
    Var,
)
from relaylite.ir.refinement import fits
from relaylite.ir.traversal import callees_of, reached
from relaylite.ir.types import Type
from relaylite.passes.dead_code import without_dead_code
from relaylite.passes.expansion import Instancing
from relaylite.passes.matching.matcher import Matcher
from relaylite.passes.matching.patterns import Pattern, kind_of
from relaylite.passes.sweep import has_check, pinned_values, sealed_values
from relaylite.syntax.snippets import ENTRY, Snippets

# From the values of a match, by the pattern's names, to Relay text, or to None to leave it.
Choice: TypeAlias = Callable[[Mapping[str, Var], Binding], str | None]


class Replacer(Instancing):
    """A replacement is never the root of a match, so the sweep ends. It may be inside the next."""

    def __init__(self, program: Program, pattern: str, choose: Choice) -> None:
        super().__init__()
        self._program, self._choose, self._snippets = program, choose, Snippets(program)
        self._pattern = Pattern(self._snippets.read(pattern, is_pattern=True), ENTRY)
        self._pinned, self._sealed = pinned_values(program), sealed_values(program)
        self._barriers = set(self._pinned)
        self._matcher = Matcher(self.definitions, self._barriers)
        self._templates: dict[str, tuple[Library, set[Function]]] = {}
        self._instances: dict[tuple[str, tuple[Type, ...]], Instance] = {}
        self._has_changed = False

    def result(self) -> Program:
        rewritten = self.run(self._program)
        return without_dead_code(rewritten) if self._has_changed else self._program

    def function(self, function: Function) -> Function:
        self._function = function
        return super().function(function)

    def keep(self, binding: Binding) -> Var:
        var, expr, sources = binding.var, binding.expr, self._matcher.sources
        if has_check(binding):
            self._barriers.add(var)
        elif isinstance(expr, Alias | Project) and var not in self._barriers:
            source = sources.get(expr.value, expr.value)
            packed = None if source in self._barriers else self.definitions.get(source)
            if isinstance(expr, Alias):
                sources[var] = source
            elif isinstance(packed, Tuple):
                sources[var] = sources.get(field := packed.args[expr.index], field)
        return super().keep(binding)

    def rewrite(self, binding: Binding) -> Var | None:
        var, pattern = binding.var, self._pattern
        if kind_of(binding.expr) != pattern.root_kind or var in self._sealed:
            return None
        self.definitions[var] = binding.expr
        if (found := self._matcher.match(pattern, var)) is None:
            return None
        values = {name: found[own] for name, own in pattern.names.items()}
        if (text := self._choose(values, binding)) is None:
            return None
        template, called = self.template(text, binding.span)
        if self._function in called:  # the function would call itself for ever
            return None
        args = [values[param.name or ""] for param in template.functions[ENTRY].params]
        return self._replace(binding, self._instance(text, args, binding), args)

    def template(self, text: str, span: Span | None = None) -> tuple[Library, set[Function]]:
        """A replacement, and the functions of the program that it calls."""
        if text not in self._templates:
            try:
                library = self._snippets.read(text, is_pattern=False)
                self._require_names(library.functions[ENTRY])
            except Error as error:
                note = Diagnostic("that is the replacement for this match", span, "note")
                raise Error([*error.diagnostics, *[note] * bool(span)]) from None
            named = {name for f in library.functions.values() for name in callees_of(f)}
            called = reached(self._program, *(named - library.functions.keys())).functions
            self._templates[text] = library, set(called.values())
        return self._templates[text]

    def _require_names(self, template: Function) -> None:
        known = [f"%{name}" for name in self._pattern.names]
        for param in template.params:
            if (name := f"%{param.name}") not in known:
                hint = hint_among(name, known)
                raise Error(f"the pattern has no variable {name}{hint}", param.span)

    def _instance(self, text: str, args: list[Var], root: Binding) -> Instance:
        types, library = tuple([arg.type for arg in args]), self._templates[text][0]
        if (text, types) not in self._instances:
            try:
                found = instantiated(library, ENTRY, types, check_program, outside=self._program)
            except Error as error:
                problem = f"the replacement does not fit this match: {error.diagnostics[0].message}"
                raise Error([Diagnostic(problem, root.span), *error.diagnostics]) from None
            self._instances[text, types] = found
        if not fits(root.var.type, (instance := self._instances[text, types]).type):
            problem = f"the replacement gives {instance.type}, but this match is {root.var.type}"
            note = Diagnostic("the replacement is this", instance.function.span, "note")
            raise Error([Diagnostic(problem, root.span, related=(note,))])
        return instance

    def _replace(self, root: Binding, instance: Instance, args: list[Var]) -> Var | None:
        """A value that is tied to a device is not replaced by one that may be elsewhere."""
        var, own = root.var, Var(None, root.var.type)
        block = self.written(instance, tuple([own if arg is var else arg for arg in args]), root)
        *steps, last = block.bindings
        if var in self._pinned and not isinstance(last.expr, Apply):
            return None
        self._has_changed = True
        if var in args:  # the replacement builds on the match itself
            own.name = var.name and "matched"
            self.keep(replace(root, var=own))
        for binding in steps:
            self.keep(binding)
        if isinstance(last.expr, Alias) and var.name is None:
            return last.expr.value
        return self.keep(last)
