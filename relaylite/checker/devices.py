"""The checks on devices: constraints that contradict each other, and finished plans."""

from relaylite.checker.places import completed
from relaylite.checker.wiring import Wiring
from relaylite.errors import Diagnostic, Error
from relaylite.ir.devices import HOST, Device
from relaylite.ir.nodes import Apply, Function, Program, Var
from relaylite.ir.traversal import all_bindings
from relaylite.ops.annotations import DeviceCopy, OnDevice


def names_devices(program: Program) -> bool:
    """Whether the program says anything about devices."""
    if any(_has_devices(function) for function in program.functions.values()):
        return True
    for binding in all_bindings(program):
        expr = binding.expr
        if binding.var.device is not None:
            return True
        if isinstance(expr, Apply) and isinstance(expr.op, OnDevice | DeviceCopy):
            return True
        if isinstance(expr, Function) and _has_devices(expr):
            return True
    return False


def _has_devices(function: Function) -> bool:
    return function.result_device is not None or any(p.device is not None for p in function.params)


def contradictions(program: Program) -> list[Diagnostic]:
    """The pairs of explicit constraints in a typed program that no plan can meet."""
    return Wiring(program).clashes if names_devices(program) else []


def forbid_copies(wiring: Wiring) -> None:
    """Tie every computed value to its users, so that what would need a copy is a clash."""
    for binding in wiring.host_results:
        wiring.pin(wiring.domains[binding.var], HOST, "a shape's place on the host", binding.span)
    for use in wiring.uses:
        if use.value not in wiring.constants:
            wiring.tie(wiring.domains[use.value], use.place)


def placement(program: Program, default: Device) -> dict[Var, Device]:
    """The physical device of every variable of a planned program; Error if a copy is missing.

    A function's entry is the device of its result. What nothing ties to a named device is on the
    host if an operator reads it there, and on `default` otherwise.
    """
    wiring = Wiring(program)
    forbid_copies(wiring)
    for use in wiring.uses:
        if use.value in wiring.constants:
            wiring.tie(wiring.domains[use.value], use.place)
    if wiring.clashes:
        hint = Diagnostic("plan-devices writes the copies that a program needs", None, "note")
        raise Error([*dict.fromkeys(wiring.clashes), hint])
    read = {wiring.place(var) for var in wiring.host_reads}
    places = {var: wiring.place(var) for var in wiring.domains}
    devices = {
        place: completed(place.device, HOST if place in read and not place.pins else default).memory
        for place in set(places.values())
    }
    return {var: devices[place] for var, place in places.items()}
