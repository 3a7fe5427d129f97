"""A program made ready to be called: optimised, placed on devices, and compiled."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial
from itertools import count
from typing import Any

import numpy as np

from relaylite.errors import Error, warn
from relaylite.interpreter.machine import Action, Machine
from relaylite.ir.devices import HOST, Device
from relaylite.ir.nodes import Apply, Binding, Program, Var, draws
from relaylite.ir.traversal import all_bindings
from relaylite.ir.types import map_leaves
from relaylite.limits import deep_stack
from relaylite.ops.randomness import drawing
from relaylite.planning.segments import Segment, Segmenter, whole_segment
from relaylite.runtime.eager import EagerCall
from relaylite.runtime.executor import Unavailable
from relaylite.runtime.preparation import engine_for, optimised, placed, runnable_part
from relaylite.runtime.segment import ChunkedCall, SegmentCall, Unplanned
from relaylite.values.arguments import Signature
from relaylite.values.session import Session
from relaylite.values.sizes import has_open_sizes
from relaylite.values.spaces import Space, Tensor, bare, device_of, open_spaces, to_host


@dataclass(frozen=True)
class Options:
    opt_level: int = 2
    device: Device = HOST
    threads: int | None = None
    entry: str = "main"
    exact: bool = False
    seed: int | None = None  # for draws that have none


class Runner:
    """A compiled entry. Pickles of version 1 call this constructor, and hold an `Options`."""

    @deep_stack()
    def __init__(self, program: Program, options: Options) -> None:
        self.program, self.options = runnable_part(program, options.entry), options
        self.signature = Signature(program.function(options.entry), options.entry)
        self._spaces = open_spaces(options.device, set())
        self._home = self._spaces[options.device]
        self._is_on_host = options.device == HOST
        self._draws = any(draws(binding.expr) for binding in all_bindings(self.program))
        self._call_numbers = count()
        try:
            self._build(options.opt_level)
        except Unavailable as reason:
            warn(f"{reason}; running at level 1, without generated kernels")
            self._build(1)

    def _build(self, level: int) -> None:
        device, entry = self.options.device, self.options.entry
        program = optimised(self.program, level, device, entry, self.options.exact)
        self._places = placed(program, device)
        if missing := set(self._places.values()) - self._spaces.keys():
            self._spaces = open_spaces(device, missing) | self._spaces
        self._input_spaces = [self._space_of(param) for param in program.functions[entry].params]
        self.calls: dict[Segment, SegmentCall] = {}
        self._whole: tuple[SegmentCall, list[int]] | None = None
        check_sizes = has_open_sizes(program)
        if not level:
            self._machine = Machine(program, self._space_of, check_sizes=check_sizes)
            return
        self._engines = {
            place: engine_for(self._spaces[place], level, self.options.threads)
            for place in {device, *self._places.values()}
        }
        self._segmenter = Segmenter(
            program, lambda var: self._engines[self._places.get(var, device)].executor.target
        )
        for engine in self._engines.values():
            engine.executor.build()
        self._machine = self._planning_machine(self._segmenter.program, check_sizes)
        self._whole = self._only_segment() if len(self._engines) == 1 else None

    def _space_of(self, var: Var) -> Space:
        return self._spaces[self._places.get(var, self.options.device)]

    def _planning_machine(self, program: Program, check_sizes: bool) -> Machine:
        return Machine(program, self._space_of, check_sizes=check_sizes, special=self._special)

    def _special(self, binding: Binding) -> Action | None:
        if isinstance(expr := binding.expr, Segment):
            return self._call_of(expr).run
        if isinstance(expr, Apply) and expr.op.data_dependent:
            return EagerCall(binding, self._space_of(binding.var)).run
        return None

    def _call_of(self, segment: Segment) -> SegmentCall:
        if segment not in self.calls:
            kind, engine = (
                ChunkedCall if segment.in_chunks else SegmentCall,
                self._engines[segment.target.device],
            )
            interpreted = cache(partial(self._interpreted, segment))
            self.calls.setdefault(
                segment, kind(segment, self._segmenter.catalog, engine, interpreted)
            )
        return self.calls[segment]

    @deep_stack()
    def _interpreted(self, segment: Segment, refused: Var) -> Action:
        function = self._segmenter.without(segment, refused)
        machine = self._planning_machine(Program({"segment": function}), True)
        return lambda session, values: machine.call("segment", values, session)

    def _only_segment(self) -> tuple[SegmentCall, list[int]] | None:
        """The segment that is the whole program, if one is, and which parameters are its inputs.

        Such a program needs no evaluator, which would take longer than a small one's kernels.
        """
        function = self._segmenter.program.functions[self.options.entry]
        if (segment := whole_segment(function)) is None:
            return None
        (call := self._call_of(segment)).hands_out = True
        positions = {param: position for position, param in enumerate(function.params)}
        return call, [positions[var] for var in segment.inputs]

    def call(self, args: Sequence[Any], kwargs: Mapping[str, Any], session: Session) -> Any:
        values = self.signature.arguments(args, kwargs)
        if not self._draws:
            return self._call(values, session)
        with drawing(next(self._call_numbers), self.options.seed):
            return self._call(values, session)

    def _call(self, values: Sequence[Any], session: Session) -> Any:
        try:
            if self._whole is not None:
                call, positions = self._whole
                arrays = [values[position] for position in positions]
                run = self._run_on_host if self._is_on_host else self._run_on_device
                if type(result := run(call, arrays, session)) is not Unplanned:
                    return result
            return self._interpret(values, session)
        except MemoryError as error:
            raise Error(f"out of memory ({error or 'no details'})") from None

    def _run_on_host(self, call: SegmentCall, arrays: list[Any], session: Session) -> Any:
        for index, array in enumerate(arrays):
            if type(array) is not np.ndarray or not array.flags.carray:
                arrays[index] = call.readable(to_host(array))
        return call.run_arrays(session, arrays)

    def _run_on_device(self, call: SegmentCall, tensors: list[Any], session: Session) -> Any:
        with self._home.activate():
            return call.run_arrays(session, [call.readable(self._home.adopt(t)) for t in tensors])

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
