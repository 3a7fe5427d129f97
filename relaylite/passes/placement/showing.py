"""Where each value of a program is, for showing it."""

from relaylite.checker.devices import names_devices
from relaylite.ir.devices import HOST, Device
from relaylite.ir.nodes import Program, Var
from relaylite.passes.placement.choice import Placement


def shown_devices(program: Program) -> dict[Var, Device]:
    """The devices of a checked program: its own, or else the one for a default of the CPU.

    There are none if it names no device, since it then runs wherever it is asked to.
    """
    if not names_devices(program):
        return {}
    placement = Placement(program, "main", HOST)
    return {
        var: placement.device(placement.label(domain))
        for var, domain in placement.wiring.domains.items()
    }
