"""One call of the program in a file, with the values that a command was given."""

import os
from collections.abc import Iterable
from dataclasses import replace
from typing import Any, NamedTuple

from numpy.typing import NDArray

from relaylite.errors import warn
from relaylite.formats.tensors import encoder_for, save_tensors
from relaylite.inputs.drawing import with_stand_ins
from relaylite.inputs.request import InputFlags, complete
from relaylite.inputs.roles import unbound_weights
from relaylite.ir.nodes import Program
from relaylite.ir.types import leaves
from relaylite.passes.base import Context
from relaylite.passes.pipeline import PassCall, run_pipeline
from relaylite.runtime.runner import Options, Runner
from relaylite.values.display import show_tensor
from relaylite.values.session import Session
from relaylite.values.spaces import real_space, to_host
from relaylite.workbench.loading import load_program, weights_beside


class Run(NamedTuple):
    """A finished call, and what it takes to repeat it. `results` are out.0, out.1 and so on."""

    program: Program
    runner: Runner
    arguments: list[Any]
    results: dict[str, NDArray[Any]]

    def save(self, output: str) -> None:
        save_tensors(output, self.results)

    def shown(self) -> str:
        return "\n".join(show_tensor(*result) for result in self.results.items()) or "()"

    def profile(self) -> str:
        from relaylite.workbench.profiling import profile

        return profile(self.runner, self.arguments)

    def note_unbound_weights(self) -> None:
        options = self.runner.options
        if options.opt_level and (names := unbound_weights(self.program, options.entry)):
            advice = "bind them with --params, to have them folded and packed ahead"
            warn(f"weights such as %{names[0]} are inputs here; {advice}", severity="note")


def run_file(
    file: str, params: str | None, flags: InputFlags, pipeline: list[PassCall], options: Options
) -> Run:
    """Run the entry after `pipeline`. Values are drawn unasked only if no weights are named."""
    real_space(options.device)  # before any long work, and any note about it
    entry, request = options.entry, flags.request(draws_by_default=params is None)
    program = load_program(file, params, entry, inputs=request.values)
    arguments, stand_ins = complete(program, entry, request)
    program = run_pipeline(with_stand_ins(program, stand_ins), pipeline, Context(entry))
    runner = Runner(program, replace(options, seed=flags.seed))
    tensors = leaves(runner.call(arguments, {}, Session()))
    results = {f"out.{index}": to_host(tensor) for index, tensor in enumerate(tensors)}
    return Run(program, runner, arguments, results)


def check_output(output: str, file: str, params: str | None, flags: InputFlags) -> None:
    """Refuse a name that results cannot be saved under, or that of a file which the run reads."""
    if output in ("", "-"):
        raise ValueError(f"expected the name of an .npz file, found {output!r}")
    encoder_for(output)
    sources = [file, flags.file, params or weights_beside(file), *flags.texts.values()]
    refuse_overwriting(output, sources)


def refuse_overwriting(output: str, sources: Iterable[str | None]) -> None:
    for source in filter(None, sources):
        if os.path.isfile(output) and os.path.isfile(source) and os.path.samefile(output, source):
            raise ValueError(f"{output} is read by this command, and would be lost")
