"""A program made ready to be called: optimised, placed on devices, and compiled."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from relaylite.errors import Error, warn
from relaylite.interpreter.machine import Intrinsic, Machine
from relaylite.ir.devices import HOST, Device
from relaylite.ir.nodes import Program, Var
from relaylite.ir.types import map_leaves
from relaylite.limits import deep_stack
from relaylite.runtime.backend import Unavailable
from relaylite.runtime.preparation import backend_for, optimised, placed, runnable_part
from relaylite.runtime.segment import Segment
from relaylite.runtime.segmenting import Segmenter
from relaylite.values.arguments import Signature
from relaylite.values.session import Session
from relaylite.values.sizes import has_open_sizes
from relaylite.values.spaces import Space, Tensor, bare, device_of, open_spaces


@dataclass(frozen=True)
class Options:
    opt_level: int = 2
    device: Device = HOST
    threads: int | None = None
    entry: str = "main"
    exact: bool = False


class Runner:
    """A compiled entry. Pickles of version 1 call this constructor, and hold an `Options`."""

    @deep_stack()
    def __init__(self, program: Program, options: Options) -> None:
        self.program, self.options = runnable_part(program, options.entry), options
        self.signature = Signature(program.function(options.entry), options.entry)
        self._spaces = open_spaces(options.device, set())
        self._home = self._spaces[options.device]
        self._is_on_host = options.device == HOST
        self._whole: tuple[Segment, list[int]] | None = None
        try:
            self._build(options.opt_level)
        except Unavailable as reason:
            warn(f"{reason}; running at level 1, without generated kernels")
            self._build(1)

    def _build(self, level: int) -> None:
        device, entry = self.options.device, self.options.entry
        program = optimised(self.program, level, device, entry, self.options.exact)
        places = placed(program, device)
        if missing := set(places.values()) - self._spaces.keys():
            self._spaces = open_spaces(device, missing) | self._spaces

        def space_of(var: Var) -> Space:
            return self._spaces[places.get(var, device)]

        check_sizes = has_open_sizes(program)
        self._input_spaces = [space_of(param) for param in program.functions[entry].params]
        if level:
            used = {device, *places.values()}
            backends = {
                place: backend_for(self._spaces[place], level, self.options.threads)
                for place in used
            }
            segmenter = Segmenter(program, lambda var: backends[places.get(var, device)])
            for backend in backends.values():
                backend.build()
            program = segmenter.program
            if used == {device} and not check_sizes:
                self._whole = _only_segment(segmenter, entry)
        self._machine = Machine(program, space_of, check_sizes=check_sizes)

    def call(self, args: Sequence[Any], kwargs: Mapping[str, Any], session: Session) -> Any:
        values = self.signature.arguments(args, kwargs)
        try:
            if self._whole is None:
                return self._interpret(values, session)
            segment, positions = self._whole
            run = segment.run_on_host if self._is_on_host else segment.run_on_device
            return run(session, [values[position] for position in positions])
        except MemoryError as error:
            raise Error(f"out of memory ({error or 'no details'})") from None

    def _interpret(self, values: Sequence[Any], session: Session) -> Any:
        inputs = [map_leaves(space.adopt, v) for space, v in zip(self._input_spaces, values)]

        def hand_out(tensor: Tensor) -> Tensor:
            if device_of(tensor) == self._home.device and session.disown(bare(tensor)):
                return tensor
            return self._home.copy_in(tensor)

        try:
            with np.errstate(all="ignore"):
                return map_leaves(hand_out, self._machine.call(self.options.entry, inputs, session))
        finally:
            session.close()


def _only_segment(segmenter: Segmenter, entry: str) -> tuple[Segment, list[int]] | None:
    """The segment that is the whole program, if one is, and which parameters are its inputs.

    Such a program needs no evaluator, which would take longer than a small one's kernels.
    """
    body = segmenter.program.functions[entry].body
    if len(body.bindings) != 1 or body.bindings[0].var is not body.result:
        return None
    expr = body.bindings[0].expr
    segment = segmenter.segments.get(expr) if isinstance(expr, Intrinsic) else None
    if segment is None or not segment.is_flat:
        return None
    segment.hands_out = True
    positions = {param: position for position, param in enumerate(body.params)}
    return segment, [positions[var] for var in segment.inputs]
