"""What a program declares about types: its data types, their constructors, and annotations."""

from collections.abc import Iterator, Mapping, Sequence

from relaylite.checker.sizes import forget, names_in
from relaylite.checker.solver import Solver
from relaylite.checker.terms import substitute, with_parts
from relaylite.errors import Span
from relaylite.ir.nodes import TypeDefinition
from relaylite.ir.types import FunctionType, RefType, TensorType, Type, Unknown, parts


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
                if isinstance(type := pending.pop(), Unknown):
                    self.solver.fail("expected the type of a field, found _", definition.span)
                pending.extend(parts(type))

    def annotation(self, type: Type, names: frozenset[str] | None = None) -> Type:
        """A written type, with a hole that admits `names` for each `_`."""
        if isinstance(type, TensorType) or id(type) in self._complete:
            return type
        if isinstance(type, Unknown):
            return self.solver.hole(names)
        found = with_parts(type, [self.annotation(part, names) for part in parts(type)])
        if found is type:
            self._complete[id(type)] = type
        return found

    def has_fields(self, constructor: str, count: int, span: Span | None) -> bool:
        """Whether a constructor has that many fields. If not, that is reported."""
        if constructor not in self.owners:  # an editor checks programs that were only partly read
            self.solver.fail(f"unknown constructor {constructor}", span)
            return False
        if count != (wanted := len(self.owners[constructor].constructors[constructor])):
            expected = counted(wanted, "field")
            self.solver.fail(f"{constructor}: expected {expected}, found {count}", span)
        return count == wanted

    def fields(self, constructor: str, args: Sequence[Type]) -> list[Type]:
        """The types of a constructor's fields, for these arguments of its data type."""
        definition = self.owners[constructor]
        arguments = dict(zip(definition.params, args))
        fields = definition.constructors[constructor]
        return [substitute(forget(field, names_in([field])), arguments) for field in fields]
