"""Sets of values that have to share a device, and what the program demands of each set."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from relaylite.errors import Diagnostic, Span
from relaylite.ir.devices import Device
from relaylite.ir.types import FunctionType, Type


class Pin(NamedTuple):
    """An explicit constraint. `source` names what makes it, as the subject of a sentence."""

    device: Device
    source: str
    span: Span | None

    def __str__(self) -> str:
        return f"{self.source} at line {self.span.line}" if self.span else self.source


class Place:
    """A set of values on one device, as a node of a union-find. Only a root's fields count."""

    __slots__ = ("_parent", "device", "pins")

    def __init__(self) -> None:
        self._parent: Place | None = None
        self.device = Device()  # all that the pins say
        self.pins: tuple[Pin, ...] = ()  # those that said something new

    def root(self) -> "Place":
        place = self
        while place._parent is not None:
            place._parent = place._parent._parent or place._parent
            place = place._parent
        return place

    def clash(self, pins: tuple[Pin, ...]) -> tuple[Pin, Pin] | None:
        """One of this place's pins and one of these that contradict each other."""
        for mine in self.root().pins:
            for other in pins:
                if mine.device.join(other.device) is None:
                    return mine, other
        return None

    def pin(self, pin: Pin) -> None:
        """Add a constraint that does not clash."""
        root = self.root()
        if (joined := root.device.join(pin.device)) and joined != root.device:
            root.device, root.pins = joined, (*root.pins, pin)

    def absorb(self, other: "Place") -> None:
        """Become one with a place that does not clash."""
        if (root := self.root()) is not (other := other.root()):
            other._parent = root
            for pin in other.pins:
                root.pin(pin)


@dataclass(eq=False, slots=True)
class FunctionPlaces:
    """Where a function takes its arguments and leaves its result, the same at every call."""

    params: tuple["Domain", ...]
    result: "Domain"
    is_primitive: bool = False


# A function inside a tuple, a data type or a reference has one place for all of its signature.
Domain: TypeAlias = Place | FunctionPlaces


def domain_for(type: Type) -> Domain:
    if isinstance(type, FunctionType):
        return FunctionPlaces(tuple([domain_for(p) for p in type.params]), domain_for(type.result))
    return Place()


def final_place(domain: Domain) -> Place:
    """What a device annotation is about: the value, or the result if that is a function."""
    while isinstance(domain, FunctionPlaces):
        domain = domain.result
    return domain


def paired_places(a: Domain, b: Domain) -> Iterator[tuple[Place, Place]]:
    """The places that are the same if two domains are."""
    pending = [(a, b)]
    while pending:
        a, b = pending.pop()
        if a is b:
            continue
        if (
            isinstance(a, FunctionPlaces)
            and isinstance(b, FunctionPlaces)
            and len(a.params) == len(b.params)
        ):
            pending.extend(zip((*a.params, a.result), (*b.params, b.result)))
        elif isinstance(a, FunctionPlaces):
            pending.extend((part, b) for part in (*a.params, a.result))
        elif isinstance(b, FunctionPlaces):
            pending.append((b, a))
        else:
            yield a, b


def completed(device: Device, default: Device) -> Device:
    """The device with an open kind or number taken from the default, where that fits."""
    default = default.memory
    kind = default.kind if device.kind is None else device.kind
    number = default.index if kind == default.kind else 0
    return Device(
        kind, number if device.index is None else device.index, device.target, device.scope
    )


def contradiction(one: Pin, other: Pin) -> Diagnostic:
    """The error for two pins that clash: it stands at the later one, and shows the earlier."""
    first, last = sorted((one, other), key=lambda pin: pin.span.start if pin.span else -1)
    detail = " with another target" * (str(first.device) == str(last.device))
    message = (
        f"contradictory devices: {last.source} says {last.device}{detail}, but {first} says "
        f"{first.device}, and no copy may go between them"
    )
    note = Diagnostic(f"{first.source} says {first.device} here", first.span, "note")
    return Diagnostic(message, last.span, related=(note,))
