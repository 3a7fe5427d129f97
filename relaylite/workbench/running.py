"""One call of the program in a file, with the values that a command was given."""

import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from numpy.typing import NDArray

from relaylite.errors import warn
from relaylite.formats.tensors import encoder_for, save_tensors
from relaylite.inputs.request import InputFlags, complete
from relaylite.inputs.roles import unbound_weights
from relaylite.ir.nodes import Program
from relaylite.ir.types import leaves
from relaylite.passes.base import Context
from relaylite.passes.bind import with_constants
from relaylite.passes.pipeline import PassCall, run_pipeline
from relaylite.runtime.runner import Options, Runner
from relaylite.values.display import show_tensor
from relaylite.values.session import Session
from relaylite.values.spaces import real_space, to_host
from relaylite.workbench.loading import load_program, refuse_overwriting, weights_beside


class Wanted(NamedTuple):
    """What a run is to give besides its results: values to show, and the names of two files."""

    shown: Sequence[str] = ()
    dump: str | None = None
    inputs: str | None = None


class Run(NamedTuple):
    """A finished call, and what it takes to repeat it. `results` are out.0, out.1 and so on."""

    program: Program
    runner: Callable[[], Runner]  # without probes
    arguments: list[Any]
    results: dict[str, NDArray[Any]]
    values: list[str]  # those that were asked for, as they are shown
    options: Options

    def save(self, output: str) -> None:
        save_tensors(output, self.results)

    def shown(self) -> str:
        results = "\n".join(show_tensor(*result) for result in self.results.items()) or "()"
        return "\n".join([*self.values, results])

    def profile(self) -> str:
        from relaylite.workbench.profiling import profile

        return profile(self.runner(), self.arguments)

    def note_unbound_weights(self) -> None:
        if self.options.opt_level and (names := unbound_weights(self.program, self.options.entry)):
            advice = "bind them with --params, to have them folded and packed ahead"
            warn(f"weights such as %{names[0]} are inputs here; {advice}", severity="note")


def run_file(
    file: str,
    module: str | None,
    params: str | None,
    flags: InputFlags,
    pipeline: list[PassCall],
    options: Options,
    wanted: Wanted,
) -> Run:
    """Run the entry after `pipeline`. Values are drawn unasked only if no weights are named."""
    real_space(options.device)  # before any long work, and any note about it
    entry, request = options.entry, flags.request(draws_by_default=params is None)
    program = load_program(file, params, entry, request.values, module)
    arguments, stand_ins = values = complete(program, entry, request)
    if wanted.inputs is not None:  # before the run, since one that fails is worth repeating
        save_tensors(wanted.inputs, values.by_name(program.function(entry)))
    program, options = with_constants(program, stand_ins), replace(options, seed=flags.seed)

    def compiled(program: Program) -> Runner:
        return Runner(run_pipeline(program, pipeline, Context(entry)), options)

    if wanted.shown or wanted.dump is not None:
        from relaylite.workbench.showing import watched

        with watched(program, entry, wanted.shown, wanted.dump) as (probed, shown):
            result = compiled(probed).call(arguments, {}, Session())
        return Run(program, lambda: compiled(program), arguments, _named(result), shown, options)
    runner = compiled(program)
    result = runner.call(arguments, {}, Session())
    return Run(program, lambda: runner, arguments, _named(result), [], options)


def _named(result: Any) -> dict[str, NDArray[Any]]:
    return {f"out.{index}": to_host(tensor) for index, tensor in enumerate(leaves(result))}


def check_output(
    output: str,
    file: str,
    params: str | None,
    flags: InputFlags,
    others: Sequence[str],
    *,
    only_npz: bool,
) -> None:
    """Refuse a name that arrays cannot be saved under, or that of another file of the run."""
    if output in ("", "-") or (only_npz and encoder_for(output) is not encoder_for("any.npz")):
        raise ValueError(f"expected the name of an .npz file, found {output!r}")
    encoder_for(output)
    if os.path.realpath(output) in map(os.path.realpath, others):
        raise ValueError(f"another flag writes {output} too")
    sources = [file, flags.file, params or weights_beside(file), *flags.texts.values()]
    refuse_overwriting(output, sources)
