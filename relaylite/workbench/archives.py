"""From a Model Library Format archive to a program that has its parameters."""

from relaylite.checker.check import check_program
from relaylite.errors import Error, did_you_mean, warn
from relaylite.formats.archives import ArchivedModel, read_archive
from relaylite.ir.nodes import Program
from relaylite.passes.bind import bind_params, printed_names, weight_names
from relaylite.syntax.reader import parse_bytes
from relaylite.values.display import counted, listed


def archived_program(data: bytes, file: str, module: str | None) -> Program:
    """`module` is a model's name, or its number from 1."""
    return program_of(_chosen(read_archive(data, file), file, module), file)


def _chosen(models: list[ArchivedModel], file: str, module: str | None) -> ArchivedModel:
    names = [model.name for model in models]
    if module is None and len(models) > 1:
        raise Error(f"{file} holds the models {listed(names)}; choose one with --module")
    by_key = {str(number): m for number, m in enumerate(models, 1)} | dict(zip(names, models))
    if (key := module or "1") not in by_key:
        hint = did_you_mean(key, names) or f" (it holds {listed(names)})"
        raise Error(f"{file} has no model {key}{hint}")
    return by_key[key]


def program_of(model: ArchivedModel, file: str) -> Program:
    """Parameters go by name alone: `relay.build` rearranges them, and a shape would not show it."""
    program = parse_bytes(model.text, f"{file}/{model.path}")
    if not model.params or "main" not in program.functions:
        return program
    tensors = printed_names(program, model.params, "main")
    known = weight_names(program, "main")
    if unused := [name for name in tensors if name not in known]:
        problem = f"{file}: its Relay text does not name {counted(len(unused), 'tensor')} in it"
        cause = "relay.build renames and rearranges weights, so give the originals with --params"
        warn(f"{problem}, such as {unused[0]!r}; {cause}")
    named = {name: tensor for name, tensor in tensors.items() if name in known}
    return bind_params(check_program(program), named, "main") if named else program
