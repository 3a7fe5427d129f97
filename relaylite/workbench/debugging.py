"""From the files that `compare`, `diff` and `extract` are given to what they print."""

from collections.abc import Sequence

from relaylite.errors import Error, warn
from relaylite.formats.files import write_atomically
from relaylite.inputs.request import InputFlags
from relaylite.ir.nodes import Program
from relaylite.ir.traversal import count_operators
from relaylite.passes.bind import printed_names, weight_names
from relaylite.runtime.runner import Options
from relaylite.syntax.printer import print_program
from relaylite.values.display import counted, listed
from relaylite.values.spaces import real_space
from relaylite.workbench import loading
from relaylite.workbench.comparing.boards import compare_with_arrays
from relaylite.workbench.comparing.measuring import Tolerance
from relaylite.workbench.comparing.programs import Outcome, Side, compare_programs
from relaylite.workbench.extracting import extract
from relaylite.workbench.structure.diffing import structural_diff

_ENTRY = "main"


def compare_files(
    files: Sequence[str],
    modules: Sequence[str],
    against: str | None,
    params: str | None,
    flags: InputFlags,
    options: Sequence[Options],
    tolerance: Tolerance,
) -> Outcome:
    """There are `options` for each run: one beside `against`, and else two."""
    real_space(options[-1].device)
    request = flags.request(draws_by_default=params is None)
    programs = _with_weights(files, modules, params, list(request.values))
    names = _names(files, modules)
    if against is not None:
        side = Side(names[0], programs[0], options[0])
        return compare_with_arrays(side, against, request, tolerance)
    if len(files) == 1 or any(run != Options(0, seed=run.seed) for run in options):
        names = [
            f"{name} at -O{run.opt_level}" for name, run in zip((names[0], names[-1]), options)
        ]
    first, second = map(Side, names, (programs[0], programs[-1]), options)
    return compare_programs(first, second, request, tolerance)


def _names(files: Sequence[str], modules: Sequence[str]) -> list[str]:
    names = [loading.display_name(file) for file in files]
    return [f"{n} (module {m})" for n, m in zip(names, modules)] if len(modules) > 1 else names


def _with_weights(
    files: Sequence[str], modules: Sequence[str], params: str | None, inputs: Sequence[str]
) -> list[Program]:
    """A program that has no weights beside it takes those of the other."""
    programs = list(map(loading.check_file, files, loading.modules_for(files, modules)))
    sources = [loading.weights_beside(file) if params is None else params for file in files]
    sources = [source or next(filter(None, sources), None) for source in sources]
    stored = {source: loading.read_weights(source) for source in set(sources) if source is not None}
    unused = {source: dict.fromkeys(tensors) for source, tensors in stored.items()}
    for index, (program, source) in enumerate(zip(programs, sources)):
        if source is not None:
            tensors = printed_names(program, stored[source], _ENTRY)
            known = weight_names(program, _ENTRY)
            for name, spelt in zip(stored[source], tensors):
                if spelt in known:
                    unused[source].pop(name, None)
            wanted = {name: tensor for name, tensor in tensors.items() if name in known}
            programs[index] = loading.with_weights(program, wanted, source, _ENTRY, inputs)
    for source, names in unused.items():
        if params is not None and names:
            raise Error(f"{source}: no @{_ENTRY} has a parameter named {next(iter(names))!r}")
        if params is None and len(names) < len(stored[source]):
            warn(f"using the weights in {source}", severity="note")
    return programs


def diff_files(files: Sequence[str], modules: Sequence[str]) -> list[str]:
    return structural_diff(*_with_weights(files, modules, None, ()))


def extract_file(
    file: str,
    module: str | None,
    params: str | None,
    outputs: Sequence[str],
    inputs: Sequence[str],
    output: str,
) -> str:
    """Write the part, with the weights that it needs in its text, and return a summary."""
    part = extract(loading.load_program(file, params, module=module), outputs, inputs)
    write_atomically(output, print_program(part, names=True).encode())
    names = listed([f"%{param.name}" for param in part.function(_ENTRY).params]) or "nothing"
    return f"{output}: {counted(count_operators(part), 'operator')}, from {names}"
