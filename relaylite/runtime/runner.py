"""A program made ready to be called."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from relaylite.checker.devices import names_devices, placement
from relaylite.interpreter.arguments import Signature
from relaylite.interpreter.machine import Machine
from relaylite.interpreter.session import Session
from relaylite.interpreter.sizes import has_open_sizes
from relaylite.interpreter.spaces import map_tensors, open_spaces
from relaylite.ir.devices import HOST, Device
from relaylite.ir.nodes import Program
from relaylite.passes.base import Context
from relaylite.passes.pipeline import parse_pipeline, run_pipeline


class Runner:
    def __init__(self, program: Program, device: Device, entry: str) -> None:
        places = {}
        if device != HOST or names_devices(program):
            steps = parse_pipeline(f"plan-devices{{default={device}}}")
            program = run_pipeline(program, steps, Context(entry))
            places = placement(program, device)
        spaces = open_spaces(device, set(places.values()))
        self.space_of = lambda var: spaces[places.get(var, device)]
        self.home, self.entry = spaces[device], entry
        self.signature = Signature(program.function(entry), entry)
        self.machine = Machine(program, self.space_of, check_sizes=has_open_sizes(program))

    def call(self, args: Sequence[Any], kwargs: Mapping[str, Any], session: Session) -> Any:
        values = zip(self.signature.params, self.signature.arguments(args, kwargs))
        inputs = [map_tensors(self.space_of(param).adopt, value) for param, value in values]
        with np.errstate(all="ignore"):
            return map_tensors(self.home.copy_in, self.machine.call(self.entry, inputs, session))
