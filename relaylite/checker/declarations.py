"""What a program declares about types: its data types, their constructors, and annotations."""

from collections.abc import Iterator, Mapping

from relaylite.checker.solver import Solver
from relaylite.checker.terms import parts, with_parts
from relaylite.errors import Span, did_you_mean
from relaylite.ir.nodes import TypeDefinition
from relaylite.ir.types import DataType, FunctionType, RefType, TensorType, Type, Unknown


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"


def holds_only_values(definitions: Mapping[str, TypeDefinition]) -> bool:
    """Whether no generic type has a reference or a function, through which a value could enter."""
    pending = [f for d in definitions.values() if d.params for f in _field_types(d)]
    while pending:
        if isinstance(type := pending.pop(), RefType | FunctionType):
            return False
        pending.extend(parts(type))
    return True


def _field_types(definition: TypeDefinition) -> Iterator[Type]:
    for fields in definition.constructors.values():
        yield from fields


class Declarations:
    def __init__(self, definitions: Mapping[str, TypeDefinition], solver: Solver) -> None:
        self.definitions = definitions
        self.solver = solver
        self.type_names = {c: name for name, d in definitions.items() for c in d.constructors}
        self.owners = {c: definitions[name] for c, name in self.type_names.items()}
        self._complete: dict[int, Type] = {}  # annotations without `_`, which are often shared

    def check_definitions(self) -> None:
        for definition in self.definitions.values():
            pending = list(_field_types(definition))
            while pending:
                if problem := self._problem(type := pending.pop()):
                    self.solver.fail(problem, definition.span)
                elif isinstance(type, Unknown):
                    self.solver.fail("expected the type of a field, found _", definition.span)
                pending.extend(parts(type))

    def annotation(self, type: Type, names: frozenset[str] | None, span: Span | None) -> Type:
        """A written type, with a hole that admits `names` for each `_`."""
        if isinstance(type, TensorType) or id(type) in self._complete:
            return type
        if isinstance(type, Unknown):
            return self.solver.hole(names)
        if problem := self._problem(type):
            self.solver.fail(problem, span)
            return self.solver.hole(names, derived=True)
        found = with_parts(type, [self.annotation(part, names, span) for part in parts(type)])
        if found is type:
            self._complete[id(type)] = type
        return found

    def _problem(self, type: Type) -> str | None:
        if not isinstance(type, DataType):
            return None
        if type.name not in self.definitions:
            return f"there is no type {type.name}{did_you_mean(type.name, self.definitions)}"
        if len(type.args) != (wanted := len(self.definitions[type.name].params)):
            expected = counted(wanted, "type argument")
            return f"{type.name}: expected {expected}, found {len(type.args)}"
        return None

    def has_constructor(self, name: str, count: int, span: Span | None) -> bool:
        """Whether there is such a constructor with that many fields. If not, that is reported."""
        if name not in self.owners:
            self.solver.fail(
                f"there is no constructor {name}{did_you_mean(name, self.owners)}", span
            )
            return False
        if count != (wanted := len(self.owners[name].constructors[name])):
            self.solver.fail(f"{name}: expected {counted(wanted, 'field')}, found {count}", span)
        return count == wanted
