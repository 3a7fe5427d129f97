"""What happens to a program before it is run."""

from collections.abc import Sequence
from typing import Any

from relaylite.checker.devices import names_devices, placement
from relaylite.errors import Diagnostic, Error, warn
from relaylite.ir.devices import HOST, Device
from relaylite.ir.nodes import Apply, Function, Omitted, Program, Var
from relaylite.ir.traversal import all_bindings, reached
from relaylite.ir.types import is_plain
from relaylite.ops.annotations import Opaque
from relaylite.passes.base import Context
from relaylite.passes.expansion import expanded
from relaylite.passes.pipeline import SIMPLIFYING, around_planning, parse_pipeline, run_pipeline
from relaylite.planning.moves import is_move
from relaylite.planning.target import Target
from relaylite.runtime.executor import Executor
from relaylite.runtime.linking import Linker
from relaylite.runtime.segment import Engine
from relaylite.values.spaces import CUDA, SimulatedSpace, Space

# These compute other products than the written ones, and not only in another order.
_INEXACT = (
    *("lower.winograd", "lower.winograd-1d", "lower.fold-scales"),
    *("lower.quantized-chains", "lower.byte-data"),
)


def require_entry(program: Program, entry: str) -> Function:
    """The function of that name; Error if it takes or gives what a caller cannot hold."""
    function = program.function(entry)
    ends = [(f"%{param.name}", param.type, param.span) for param in function.params]
    for what, type, span in [*ends, ("the result", function.result_type, function.span)]:
        if not is_plain(type):
            problem = f"only tensors and tuples of them go in and out, but {what} is {type}"
            raise Error(f"@{entry} cannot be the entry: {problem}", span)
    return function


def runnable_part(program: Program, entry: str) -> Program:
    """The entry and the functions that it reaches, expanded; Error if they cannot be run."""
    require_entry(program, entry)
    part = expanded(reached(program, entry))
    if problems := _missing_pieces(part):
        raise Error(problems)
    warn_of_guesses(part)
    return part


def warn_of_guesses(program: Program) -> None:
    for binding in all_bindings(program):
        call = binding.expr
        if isinstance(call, Apply) and (guess := call.op.caveat(*[x.type for x in call.args])):
            return warn(f"{call.op.name}: {guess}", binding.span)


def _missing_pieces(program: Program) -> list[Diagnostic]:
    problems, omitted = [], []
    for binding in all_bindings(program):
        if isinstance(expr := binding.expr, Omitted):
            omitted.append(binding)
        elif isinstance(expr, Apply) and isinstance(expr.op, Opaque):
            problem = Diagnostic(f"{expr.op.name} cannot be run: {expr.op.reason}", binding.span)
            if expr.op.is_lowered:
                return [problem]  # all the others would say the same
            problems.append(problem)
    if omitted:
        others = f", like that of {len(omitted) - 1} more" if len(omitted) > 1 else ""
        lack = f"the value of this constant was omitted from the text{others}"
        hint = "print the module with its metadata, give it as a parameter under the name that it"
        hint += " has here, or let `relaylite run` draw stand-ins"
        problems.append(Diagnostic(f"{lack}; {hint}", omitted[0].span))
    return problems


def target_class(level: int, device: Device) -> type[Target]:
    if level < 2:
        return Target
    if device.kind == CUDA:
        from relaylite.targets.cuda.target import CudaTarget

        return CudaTarget
    from relaylite.targets.cpu.target import CpuTarget

    return CpuTarget


def _pipeline(passes: Sequence[str], device: Device, names_devices: bool) -> str:
    first = ("lower.unseal", "inline", "lower.loops", SIMPLIFYING, "lower.hoist")
    return around_planning([*first, *passes], device, names_devices=names_devices)


def pipeline_for(
    level: int, device: Device, *, names_devices: bool = False, exact: bool = False
) -> str:
    """The passes that a level runs."""
    if not level:
        return around_planning([], device, names_devices=names_devices)
    lowering = target_class(level, device).lowering
    return _pipeline([p for p in lowering if not (exact and p in _INEXACT)], device, names_devices)


def optimised(
    program: Program, level: int, device: Device, entry: str, exact: bool = False
) -> Program:
    pipeline = pipeline_for(level, device, names_devices=names_devices(program), exact=exact)
    return _after(pipeline, program, target_class(level, device), entry)


def lowered(program: Program, target: Target, entry: str) -> Program:
    """`optimised`, for a target that no level has."""
    pipeline = _pipeline(target.lowering, target.device, names_devices(program))
    return _after(pipeline, program, type(target), entry)


def _after(pipeline: str, program: Program, target: type[Target], entry: str) -> Program:
    context = Context(entry, has_kernel=lambda b: is_move(b) or target.has_kernel(b))
    return reached(run_pipeline(program, parse_pipeline(pipeline), context), entry)


def placed(program: Program, device: Device) -> dict[Var, Device]:
    """The device of each variable of an optimised program; empty if all are on the host."""
    return placement(program, device) if device != HOST or names_devices(program) else {}


def engine_for(space: Space, level: int, threads: int | None) -> Engine:
    """A simulated device computes with the host's kernels."""
    is_gpu = space.device.kind == CUDA and not isinstance(space, SimulatedSpace)
    target: Any = target_class(level, space.device if is_gpu else HOST)(space.device)
    if is_gpu:
        from relaylite.runtime.cuda import CudaExecutor, CudaLinker

        return Engine(CudaExecutor(space, target), CudaLinker)
    if level < 2:
        return Engine(Executor(space, target), Linker)
    from relaylite.runtime.native import NativeExecutor, NativeLinker

    return Engine(NativeExecutor(space, target, threads), NativeLinker)
