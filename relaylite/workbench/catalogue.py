"""The passes in words, from their definitions."""

import inspect
import textwrap

from relaylite.ir.devices import HOST
from relaylite.passes.base import Pass
from relaylite.passes.options import options_of
from relaylite.passes.pipeline import STANDARD, passes
from relaylite.runtime.preparation import pipeline_for

_WIDTH = 96
_INDENT = "    "


def describe_passes() -> str:
    known = sorted(passes().values(), key=lambda found: found.name)
    internal = [found for found in known if found.name.startswith("lower.")]
    sections = [
        "\n".join(_describe(found) for found in known if found not in internal),
        "These serve code generation, and are free to change:",
        "\n".join(map(_describe, internal)),
        f"The standard pipeline (-O1):\n{_INDENT}{STANDARD}",
        f"What -O2 runs for the CPU:\n{_INDENT}{pipeline_for(2, HOST)}",
    ]
    return "\n\n".join(sections)


def _describe(definition: Pass) -> str:
    settings = [_setting(option) for option in options_of(definition).values()]
    head = definition.name + (f"{{{', '.join(settings)}}}" if settings else "")
    if definition.aliases:
        head += f"  (also {', '.join(definition.aliases)})"
    summary = (inspect.getdoc(definition.declaration) or "").partition("\n\n")[0]
    return f"{head}\n{textwrap.indent(textwrap.fill(summary, _WIDTH), _INDENT)}".rstrip()


def _setting(option: inspect.Parameter) -> str:
    is_open = option.default is option.empty or str(option.default) in ("None", "")
    return f"{option.name}={'...' if is_open else option.default}"
