"""Where values live."""

from relaylite.errors import Diagnostic
from relaylite.ir.devices import Device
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
    return []


def placement(program: Program, default: Device) -> dict[Var, Device]:
    found = {p: default.memory for f in program.functions.values() for p in f.params}
    for binding in all_bindings(program):
        found[binding.var] = default.memory
        found.update({p: default.memory for block in binding.expr.blocks for p in block.params})
    return found
