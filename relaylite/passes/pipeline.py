"""The pipeline syntax, `name{option=value, ...},name`, and running a pipeline."""

import importlib
import pkgutil
import re
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import cache
from typing import Any

import relaylite.passes
from relaylite.errors import Error, did_you_mean
from relaylite.ir.devices import HOST, Device
from relaylite.ir.nodes import Program
from relaylite.limits import collector_paused
from relaylite.passes.base import PASSES, Context, Pass
from relaylite.passes.options import parse_options

SIMPLIFYING = (
    "inline,simplify-inference,fold-constant,dynamic-to-static,simplify-expr,fold-constant,"
    "eliminate-common-subexpr,eliminate-dead-code"
)
STANDARD = f"{SIMPLIFYING},fuse-ops"

_CALL = re.compile(r"\s*([\w.-]+)\s*(?:\{([^{}]*)\})?\s*(?:,|$)")


@dataclass(frozen=True)
class PassCall:
    """A pass with the values of its options."""

    definition: Pass
    options: Mapping[str, Any]

    @property
    def name(self) -> str:
        return self.definition.name

    def __call__(self, program: Program, context: Context) -> Program:
        with nullcontext() if self.definition.given else collector_paused():
            return self.definition.run(program, context, **self.options)


def around_planning(
    passes: Sequence[str], device: Device = HOST, *, names_devices: bool = False
) -> str:
    """A pipeline of some passes and fusion; with no passes, only what a program needs to run.

    Named devices are planned first, while every value is still where its author pinned it. They
    are planned again before fusion, for the values that the other passes have made.
    """
    planning = [f"plan-devices{{default={device}}}"]
    last = planning if names_devices or device != HOST else []
    return ",".join([*planning * names_devices, *passes, *last, "fuse-ops"] if passes else last)


def passes() -> Mapping[str, Pass]:
    """Every pass, by its own name."""
    _import_passes()
    return PASSES


@cache
def _import_passes() -> None:
    for module in pkgutil.walk_packages(relaylite.passes.__path__, "relaylite.passes."):
        importlib.import_module(module.name)


def find_pass(name: str) -> Pass | None:
    """The pass with this name, or with this as TVM's spelling."""
    return next((p for p in passes().values() if name == p.name or name in p.aliases), None)


def parse_pipeline(text: str) -> list[PassCall]:
    calls, position = [], 0
    while text[position:].strip():
        if not (found := _CALL.match(text, position)):
            raise Error(
                f"cannot read the pipeline at {text[position:].strip()!r}; expected passes "
                "between commas, such as fold-constant,fuse-ops{max_ops=4}"
            )
        if (definition := find_pass(found[1])) is None:
            hint = did_you_mean(found[1], passes()) or " (`relaylite passes --list` shows them)"
            raise Error(f"there is no pass {found[1]}{hint}")
        calls.append(PassCall(definition, parse_options(definition, found[2] or "")))
        position = found.end()
    return calls


def run_pipeline(program: Program, calls: Sequence[PassCall], context: Context) -> Program:
    for call in calls:
        program = call(program, context)
    return program
