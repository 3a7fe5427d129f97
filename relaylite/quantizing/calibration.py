"""One pass of the float program over the user's data, which leaves a histogram of each value."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np

from relaylite.checker.check import check_program
from relaylite.errors import Error
from relaylite.ir.nodes import Binding, Block, Function, Program, Tuple, Var
from relaylite.ir.rewrite import clone
from relaylite.ir.types import leaves
from relaylite.quantizing.batches import Data, calls_for
from relaylite.quantizing.layers import Network
from relaylite.quantizing.names import Names
from relaylite.quantizing.ranges import ChannelMeans, Histogram
from relaylite.runtime.progress import progress
from relaylite.runtime.runner import Options, Runner
from relaylite.values.session import Session
from relaylite.values.spaces import to_host

Arguments: TypeAlias = list[Any]

# Errors are measured on the first batches: so many, or fewer once they have this many elements.
_MOST_SAMPLES, _ENOUGH_ELEMENTS = 4, 1 << 19
_PROBE = "main, observed"  # no program can have a function of this name


def probe(
    program: Program, results: Sequence[Var], extra: Sequence[Binding] = ()
) -> Callable[[Arguments], list[Any]]:
    """A function from the arguments of @main to the tensors of some of its values, or of `extra`.

    It runs at level 1, where nothing waits for a C compiler and no product is rounded otherwise.
    """
    body, packed = program.function("main").body, Binding(Var(), Tuple(tuple(results)))
    block = clone(Block(body.params, (*body.bindings, *extra, packed), packed.var), {})
    whole = replace(program, functions={**program.functions, _PROBE: Function(block)})
    runner = Runner(check_program(whole), Options(opt_level=1, entry=_PROBE))
    return lambda arguments: list(map(to_host, leaves(runner.call(arguments, {}, Session()))))


class Calibration:
    """The `histograms` of a network's values, and the `means` of its layers' data.

    `samples` are the arguments of the first calls.
    """

    def __init__(self, program: Program, network: Network, names: Names) -> None:
        values = network.observed()
        self.histograms = {var: Histogram() for var in values}
        self.means = {layer: ChannelMeans(layer.data_axis) for layer in network.layers.values()}
        self.samples: list[Arguments] = []
        self.batches = 0
        self._program, self._names, self._run = program, names, probe(program, values)

    def read(self, data: Iterable[Data]) -> None:
        with progress("calibrating") as show:
            for item in data:
                try:
                    for arguments in calls_for(self._program, item):
                        show(f"batch {self.batches + 1:,}")
                        self._add(arguments)
                except Error as error:
                    raise Error(
                        replace(d, message=f"{item.label}: {d.message}") for d in error.diagnostics
                    ) from None
        if not self.samples:
            raise Error("there is no calibration data: expected at least one sample")

    def _add(self, arguments: Arguments) -> None:
        arrays = dict(zip(self.histograms, self._run(arguments)))
        for var, histogram in self.histograms.items():
            histogram.add(arrays[var])
            if not histogram.is_finite:
                raise self._not_finite(var, arrays[var], arguments)
        for layer, means in self.means.items():
            means.add(arrays[layer.data])
        self.batches += 1
        held = sum(array.size for sample in self.samples for array in leaves(tuple(sample)))
        is_wanted = len(self.samples) < _MOST_SAMPLES and held < _ENOUGH_ELEMENTS
        is_empty = bool(arrays) and not any(array.size for array in arrays.values())
        if is_wanted and not is_empty:
            self.samples.append(arguments)

    def _not_finite(self, var: Var, array: Any, arguments: Arguments) -> Error:
        body = self._program.function("main").body
        span = next((binding.span for binding in body.bindings if binding.var is var), None)
        subject = f"the value {self._names.of([span])}" if span else f"the input %{var.name}"
        problem = f"{subject} is not finite: it holds {array[~np.isfinite(array)][0]}"
        causes = [
            f", and the input %{param.name} is not finite either"
            for param, value in zip(body.params, arguments)
            if span and not all(np.isfinite(to_host(leaf)).all() for leaf in leaves(value))
        ]
        hint = "8 bits cannot stand for that, so mend the data or keep the layer in float32"
        return Error(f"{problem}{''.join(causes[:1])}; {hint}", span or var.span)
