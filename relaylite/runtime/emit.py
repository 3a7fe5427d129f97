"""The source that level 2 generates for a program. Nothing is compiled, and no GPU is needed."""

from relaylite.ir.devices import Device
from relaylite.ir.nodes import Program
from relaylite.runtime.preparation import backend_for, optimised
from relaylite.runtime.segmenting import Segmenter
from relaylite.values.spaces import Space


def emit_source(program: Program, device: Device, entry: str = "main") -> str:
    """One file with the kernels of a checked program, as if all of it ran on that device."""
    program.function(entry)
    backend = backend_for(Space(device), 2, None)
    Segmenter(optimised(program, 2, device, entry), lambda _: backend)
    return backend.source()
