"""Types while they are being inferred: they may have holes, which tasks wait for."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple, TypeAlias

from relaylite.ir.nodes import Binding, Function
from relaylite.ir.types import (
    UNKNOWN,
    DataType,
    FunctionType,
    RefType,
    TensorType,
    TupleType,
    Type,
    TypeParam,
    Unknown,
    parts,
)
from relaylite.limits import MAX_TYPE_DEPTH, MAX_TYPE_PARTS

Site = Binding | Function

# The node that a hole was made for, and its number there. It is the same in every round.
HoleKey: TypeAlias = tuple[object, int]

# A tuple or a function over this many tensors is quicker to look at again than to remember.
_FEW = 8


class Guess(IntEnum):
    """Ways out when every task is waiting, from the first choice to the last."""

    FROM_OPERATOR = 0
    FROM_USE = 1
    GO_AHEAD = 2


@dataclass(eq=False, slots=True)
class Task:
    """`attempt` does the work, or returns holes to wait for. `guess` tries to fill some."""

    site: Site
    attempt: Callable[[], Sequence["Hole"]]
    guess: Callable[[], None] | None
    order: tuple[Guess, int]
    done: bool = False

    def __lt__(self, other: "Task") -> bool:
        return self.order < other.order


class Hole(Unknown):
    """A type to be found. Its `target` is a tensor, a type parameter, or a structure of new holes.

    `names` are the named sizes that mean something where it stands; None allows all. A `derived`
    hole is the result of a computation, so what its users expect says nothing about it.
    """

    __slots__ = ("derived", "key", "kin", "names", "read", "target", "waiting")
    __setattr__ = object.__setattr__
    __eq__ = object.__eq__
    __hash__ = object.__hash__

    def __init__(self, key: HoleKey, names: frozenset[str] | None, derived: bool) -> None:
        self.key = key
        self.names = names
        self.derived = derived
        self.target: Type | None = None
        self.read = False  # whether anything has been concluded from the target
        self.waiting: list[Task] = []
        self.kin: Hole | None = None

    def family(self) -> "Hole":
        """One hole for all those that differ from this one in sizes at most."""
        hole = self
        while hole.kin is not None:
            hole.kin = hole.kin.kin or hole.kin
            hole = hole.kin
        return hole


class TooLargeError(Exception):
    """A type is past the limits."""


def follow(type: Type) -> Type:
    """What a hole stands for, if that is known; otherwise the type itself."""
    if isinstance(type, Hole) and type.target is not None:
        type.read = True
        return type.target
    return type


def with_parts(type: Type, new: Sequence[Type]) -> Type:
    """The same structure over other parts; the very same object if none differs."""
    if all(a is b for a, b in zip(parts(type), new)):
        return type
    match type:
        case FunctionType():
            return FunctionType(tuple(new[:-1]), new[-1], type.type_params)
        case RefType():
            return RefType(new[0])
        case DataType():
            return DataType(type.name, tuple(new))
    return TupleType(tuple(new))


def map_atoms(type: Type, change: Callable[[Type], Type]) -> Type:
    """Change every type that has no parts. Holes under which nothing changes are kept."""
    known = follow(type)
    if inner := parts(known):
        changed = with_parts(known, [map_atoms(part, change) for part in inner])
    else:
        changed = change(known)
    return type if changed is known else changed


def substitute(type: Type, arguments: Mapping[str, Type]) -> Type:
    """Replace type parameters, except where a generic function declares them anew."""
    known = follow(type)
    if isinstance(known, TypeParam):
        return arguments.get(known.name, type)
    if isinstance(known, FunctionType) and known.type_params:
        arguments = {name: arguments[name] for name in arguments if name not in known.type_params}
    changed = with_parts(known, [substitute(part, arguments) for part in parts(known)])
    return type if changed is known else changed


class Resolved(NamedTuple):
    """A type as far as it is known, with `_` for each of the `holes` that are still open."""

    type: Type
    holes: tuple[Hole, ...] = ()
    size: int = 1
    depth: int = 1


class Resolver:
    """Reads types out of their holes, in time that does not grow with shared parts."""

    def __init__(self) -> None:
        # By id. The type is kept too, so that its id is not given to another.
        self._closed: dict[int, tuple[Type, Resolved]] = {}
        self._open: dict[int, tuple[Type, Resolved]] = {}

    def resolve(self, type: Type) -> Resolved:
        """TooLargeError if the type is past the limits."""
        self.forget_open()
        return self.final(type)

    def forget_open(self) -> None:
        self._open.clear()

    def final(self, type: Type, depth: int = 0) -> Resolved:
        """`resolve`, where no hole has been filled since `forget_open`."""
        type = follow(type)
        if isinstance(type, TensorType):
            return Resolved(type)
        if isinstance(type, Hole):
            return Resolved(UNKNOWN, (type,))
        if known := self._closed.get(id(type)) or self._open.get(id(type)):
            return known[1]
        if depth > MAX_TYPE_DEPTH:
            raise TooLargeError
        if 0 < len(flat := parts(type)) <= _FEW and all(isinstance(p, TensorType) for p in flat):
            return Resolved(type, (), 1 + len(flat), 2)
        inner = [self.final(part, depth + 1) for part in flat]
        found = Resolved(
            with_parts(type, [part.type for part in inner]),
            tuple(dict.fromkeys([hole for part in inner for hole in part.holes])),
            1 + sum([part.size for part in inner]),
            1 + max([part.depth for part in inner], default=0),
        )
        if found.size > MAX_TYPE_PARTS or found.depth > MAX_TYPE_DEPTH:
            raise TooLargeError
        (self._open if found.holes else self._closed)[id(type)] = (type, found)
        return found

    def show(self, type: Type) -> str:
        """A type for a message."""
        text = str(self.resolve(type).type)
        return text if len(text) <= 300 else text[:300] + "..."
